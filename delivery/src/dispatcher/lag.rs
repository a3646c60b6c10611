//! How far a group is behind in a topic, and why.

use gimbal_store::Cold;
use gimbal_store::record::{FilterKey, Slot, SubscriptionId};

use super::queue_progress;
use crate::journal::every;
use crate::subscription::{Open, Stage, Subscription};
use crate::{LagCause, RETRY_PREFIX, State, SubscriptionReport, Turn, effort};

/// Without its members.
pub(super) fn report(id: SubscriptionId, turn: &Turn<'_>) -> Result<SubscriptionReport, Cold> {
    let (topic, subscription) = (&turn.state.topics[id.topic], &*turn.state.subscriptions[&id]);
    let Subscription { keys, tally, .. } = subscription;
    turn.spend(effort::REQUEST + effort::VISIT * topic.ends.len() as u64);
    let unread = topic.ends.iter().zip(turn.state.cursors(id)).map(|(end, cursor)| end - cursor);
    let mut report = SubscriptionReport {
        group: turn.state.groups[id.group].definition.name.clone(),
        topic: topic.definition.name.clone(),
        backlog: unread.sum::<u64>() + keys.backlogs.sum(),
        in_flight: tally.in_flight,
        retrying: tally.retrying,
        parked_keys: subscription.parked(),
        oldest: oldest(id, turn)?,
        counts: subscription.counts,
        member_count: member_count(id, turn.state),
        ..SubscriptionReport::default()
    };
    for (filter, count) in &tally.untried {
        if has_rival(*filter, subscription) {
            report.set_aside += count;
        } else {
            report.backlog += count;
        }
    }
    if subscription.offsets.is_some() {
        queue_progress::add(id, &mut report, turn)?;
    }
    Ok(report)
}

fn member_count(id: SubscriptionId, state: &State) -> u32 {
    let topic = &state.topics[id.topic].definition.name;
    let classic =
        state.crews.get(&id.group).map_or(0, |crew| match topic.starts_with(RETRY_PREFIX) {
            true => crew.members.len(),
            false => crew.count_readers(topic),
        });
    (state.subscriptions[&id].members.clients.len() + classic) as u32
}

fn has_rival(filter: FilterKey, Subscription { members, .. }: &Subscription) -> bool {
    members.filters.len() > 1 && members.filters.contains_key(&filter)
}

fn cause_of(open: &Open, subscription: &Subscription) -> LagCause {
    match open.stage() {
        Stage::InFlight => LagCause::InFlight,
        Stage::Parked => LagCause::Parked,
        Stage::Retrying => LagCause::Retrying,
        Stage::Untried if has_rival(open.filter, subscription) => LagCause::SetAside,
        Stage::Untried => LagCause::Behind,
    }
}

/// Each queue's oldest offset that is not settled.
pub(super) fn first_unsettled(id: SubscriptionId, turn: &Turn<'_>) -> Vec<u64> {
    let cursors = turn.state.cursors(id).to_vec();
    let (offsets, spent) = turn.state.subscriptions[&id].first_unsettled(cursors);
    turn.spend(spent);
    offsets
}

fn oldest(id: SubscriptionId, turn: &Turn<'_>) -> Result<Option<(u64, LagCause)>, Cold> {
    let (topic, subscription) = (&turn.state.topics[id.topic], &*turn.state.subscriptions[&id]);
    let slots = (0..).zip(first_unsettled(id, turn)).map(|(queue, offset)| Slot { queue, offset });
    let stored = |slot: Slot| {
        let (start, end) =
            (topic.starts[usize::from(slot.queue)], topic.ends[usize::from(slot.queue)]);
        // A redriven letter may have outlived its first place.
        let retained = Slot { offset: slot.offset.max(start), ..slot };
        let stored_ms = (retained.offset < end).then(|| turn.entry(id.topic, retained));
        Some(stored_ms?.map(|entry| (entry.stored_ms, slot)))
    };
    let Some((stored_ms, slot)) = every(slots.filter_map(stored))?.into_iter().min() else {
        return Ok(None);
    };
    let cause =
        subscription.open.get(&slot).map_or(LagCause::Behind, |it| cause_of(it, subscription));
    let is_deserted = member_count(id, turn.state) == 0 && cause != LagCause::Parked;
    Ok(Some((stored_ms, if is_deserted { LagCause::NoConsumer } else { cause })))
}
