//! Brings a live consumer to where it belongs: after a reset, or in a topic that was created anew.

use gimbal_store::record::{Consumption, Doubt, Slot, SubscriptionId, TopicId};

use super::consumer::Consumer;
use crate::notes::SinceMove;
use crate::{ReadUnder, Refusal, State, Turn};

/// A consumer that was moved back soon pulls as far as its old offset, ahead of its application. One
/// that is polled has committed where it really is by this time.
const CATCH_UP_MS: u64 = 12_000;

/// A move must hold for every consumer of the topic, live or restarted.
pub(in crate::dispatcher) fn check_movable(
    id: SubscriptionId,
    state: &State,
) -> Result<(), Refusal> {
    let topic = &state.topics[id.topic].definition.name;
    match state.crews.get(&id.group) {
        Some(crew) if crew.broadcasts(topic) => Err(Refusal::KeepsOwnOffsets),
        Some(crew) if crew.subgroups_in(topic).nth(1).is_some() => Err(Refusal::MembersDisagree),
        _ => Ok(()),
    }
}

pub(super) fn read_under(topic: TopicId, consumer: Consumer, state: &State) -> ReadUnder {
    ReadUnder {
        created: state.topics[topic].definition.created,
        filter: consumer.filter,
        redelivery: None,
    }
}

/// Whether the consumer's offset is of no use here, so that going on from it would pass messages.
pub(super) fn is_astray(
    topic: TopicId,
    consumer: Consumer,
    earlier: Option<ReadUnder>,
    state: &State,
) -> bool {
    let now = read_under(topic, consumer, state);
    let offsets = consumer.subscription.and_then(|id| state.subscriptions[&id].offsets.as_ref());
    let has_changed_filter = |earlier: ReadUnder| {
        let changed = earlier.filter.zip(now.filter).filter(|(old, new)| old != new);
        changed.zip(offsets).is_some_and(|((_, new), it)| it.by_filter.contains_key(&new))
    };
    earlier.is_some_and(|it| it.created != now.created || has_changed_filter(it))
        // Its question for the offset made a subscription, which has gone with the earlier topic.
        || consumer.is_push() && consumer.subscription.is_none()
}

/// For a subscription that is new, though push consumers may hold offsets from an earlier topic.
pub(super) fn move_all(id: SubscriptionId, turn: &mut Turn<'_>) {
    for (queue, offset) in (0..).zip(turn.state.cursors(id).to_vec()) {
        turn.consume(id, Consumption::Moved(Slot { queue, offset }));
    }
}

/// Whether a consumer has heard of the queue's last reset.
pub(super) fn was_told(id: SubscriptionId, queue: u16, state: &State) -> bool {
    let told = state.notes.pulling.get(&id).and_then(|it| it.told.get(&queue));
    told == Some(&state.subscriptions[&id].generation)
}

/// A consumer that asks for the offset forgets the one that it had.
pub(super) fn note_question(id: SubscriptionId, queue: u16, turn: &mut Turn<'_>) {
    let Some(offsets) = &turn.state.subscriptions[&id].offsets else { return };
    let is_moved = offsets.moved.contains(&queue);
    if offsets.doubts.get(&queue) == Some(&Doubt::Moved) {
        turn.consume(id, Consumption::Doubted { queue, doubt: None });
    }
    if is_moved {
        note_told(id, queue, turn);
    }
}

fn note_told(id: SubscriptionId, queue: u16, turn: &mut Turn<'_>) {
    let generation = turn.state.subscriptions[&id].generation;
    turn.state.notes.pulling_mut(id).told.insert(queue, generation);
}

/// Gives the offset to which the consumer is sent.
pub(super) fn send_to_its_offset(
    id: SubscriptionId,
    consumer: Consumer,
    Slot { queue, offset }: Slot,
    turn: &mut Turn<'_>,
) -> u64 {
    note_told(id, queue, turn);
    let since = SinceMove { left: offset, at_ms: turn.now_ms, pulled: 0 };
    turn.state.notes.pulling_mut(id).since_move.insert(queue, since);
    let offsets = turn.state.subscriptions[&id].offsets.as_ref();
    if !consumer.is_push() && offsets.is_some_and(|it| it.doubts.get(&queue) != Some(&Doubt::Moved))
    {
        turn.consume(id, Consumption::Doubted { queue, doubt: Some(Doubt::Moved) });
    }
    turn.state.subscriptions[&id].offset_for(consumer.filter, queue)
}

/// Where the consumer must go, if it cannot go on from where it is.
pub(super) fn correct(
    id: SubscriptionId,
    consumer: Consumer,
    from @ Slot { queue, offset }: Slot,
    turn: &mut Turn<'_>,
) -> Option<u64> {
    let (subscription, (_, end)) =
        (&turn.state.subscriptions[&id], turn.state.topics[id.topic].bounds(queue));
    let (cursor, offsets) =
        (subscription.cursors[usize::from(queue)], subscription.offsets.as_ref());
    let is_moved = offsets.is_some_and(|it| it.moved.contains(&queue));
    let is_unplaced = offsets.is_some_and(|it| it.unplaced.contains(&queue));
    // One that stands at the new place by chance may still hold messages from before it.
    let has_followed = offset == cursor && was_told(id, queue, turn.state);
    if is_moved && !has_followed || offset > end && consumer.is_push() {
        return Some(send_to_its_offset(id, consumer, from, turn));
    }
    if offset > end {
        return Some(end);
    }
    let has_gone_back = match offsets.and_then(|it| it.doubts.get(&queue)) {
        Some(Doubt::Moved) => offset < cursor,
        Some(Doubt::Redelivered { resume, .. }) => offset < *resume,
        None => false,
    };
    if has_gone_back {
        turn.consume(id, Consumption::Doubted { queue, doubt: None });
    }
    if is_moved || is_unplaced {
        turn.consume(id, Consumption::Committed(from));
    }
    None
}

pub(super) fn note_pulled(id: SubscriptionId, Slot { queue, offset }: Slot, turn: &mut Turn<'_>) {
    let offsets = turn.state.subscriptions[&id].offsets.as_ref();
    if offsets.is_some_and(|it| it.doubts.get(&queue) == Some(&Doubt::Moved)) {
        let since = turn.state.notes.pulling_mut(id).since_move.entry(queue).or_default();
        since.pulled = offset.max(since.pulled);
    }
}

/// Whether a consumer that was moved can have got this far since.
pub(super) fn is_reached(
    id: SubscriptionId,
    Slot { queue, offset }: Slot,
    turn: &Turn<'_>,
) -> bool {
    let since = turn.state.notes.pulling.get(&id).and_then(|it| it.since_move.get(&queue));
    offset > turn.state.subscriptions[&id].cursors[usize::from(queue)]
        && since.is_some_and(|since| {
            offset <= since.pulled
                && (offset != since.left || since.at_ms + CATCH_UP_MS <= turn.now_ms)
        })
}
