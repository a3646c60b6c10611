//! Retries and redriven letters for a consumer that reads no retry queue.
//!
//! Such a message is leased to it in a pull of the message's own queue. The consumer then commits the
//! offset after that message, which acknowledges it, and must not take the group back there.

use gimbal_store::Room;
use gimbal_store::record::{
    ClientKey, Consumption, Doubt, GroupId, Handout, Location, QueueId, Slot, SubscriptionId,
    Ticket,
};

use super::consumer::Consumer;
use super::retries;
use crate::dispatcher::Stop;
use crate::dispatcher::selection::last_attempt;
use crate::subscription::{Phase, UNCLAIMED};
use crate::{RETRY_PREFIX, State, Turn, effort};

/// The message waits in the client until the application polls, and is committed 5 s later.
const LEASE_MS: u64 = 60_000;
const MAX_LOOKED_AT: usize = 1024;

/// Notes who takes the group's retries. What waits in a retry queue that nobody reads comes back.
pub(super) fn note_pull(
    consumer: Consumer,
    takes_retries: bool,
    turn: &mut Turn<'_>,
) -> Result<(), Stop> {
    let Some((id, client)) = consumer.subscription.zip(consumer.client) else { return Ok(()) };
    if !turn.state.topics[id.topic].definition.name.starts_with(RETRY_PREFIX) {
        if !takes_retries || reads_retry_queue(id.group, turn.state) {
            return Ok(());
        }
        if !retries::take_back_unread(id.group, turn)? {
            return Err(Stop::Tired);
        }
    }
    turn.state.notes.pulling_mut(id).retry_taker = Some(client);
    Ok(())
}

fn has_retry_taker(id: SubscriptionId, state: &State) -> bool {
    let taker = state.notes.pulling.get(&id).and_then(|it| it.retry_taker);
    taker.zip(state.crews.get(&id.group)).is_some_and(|(it, crew)| crew.members.contains_key(&it))
}

fn reads_retry_queue(group: GroupId, state: &State) -> bool {
    let topic =
        || state.topic_id(&format!("{RETRY_PREFIX}{}", state.groups[group].definition.name));
    state.crews.get(&group).is_some_and(|crew| crew.has_push_consumer())
        || topic().is_some_and(|topic| has_retry_taker(SubscriptionId { group, topic }, state))
}

pub(super) fn applies(id: SubscriptionId, state: &State) -> bool {
    has_retry_taker(id, state) && !reads_retry_queue(id.group, state)
}

/// Has the pulls looked at again for which something is due.
pub(super) fn wake_pulls(id: SubscriptionId, turn: &mut Turn<'_>) {
    for Slot { queue, .. } in turn.state.subscriptions[&id].due_by(turn.now_ms).take(MAX_LOOKED_AT)
    {
        turn.state.spend(effort::LOOKUP);
        turn.changes.queues.insert(QueueId { topic: id.topic, queue });
    }
}

/// Gives the message, its offset and its failures, if one is due before the consumer's place.
pub(super) fn lease(
    id: SubscriptionId,
    client: ClientKey,
    Slot { queue, offset: resume }: Slot,
    turn: &mut Turn<'_>,
) -> Option<(Location, u64, u32)> {
    let subscription = &turn.state.subscriptions[&id];
    if subscription.due.is_empty()
        || turn.journal.room() < Room::Consuming
        || !applies(id, turn.state)
    {
        return None;
    }
    let is_out = |offset| {
        let phase = subscription.open.get(&Slot { queue, offset }).map(|open| open.phase);
        matches!(phase, Some(Phase::Leased { until_ms, .. }) if until_ms > turn.now_ms)
    };
    // One commit acknowledges all that are out, so they must rise, with nothing else between them.
    let first = match subscription.offsets.as_ref()?.doubts.get(&queue) {
        Some(&Doubt::Redelivered { last, resume: earlier }) if is_out(last) => {
            (earlier == resume).then_some(last + 1)?
        }
        _ => 0,
    };
    let due = subscription.due_by(turn.now_ms).take(MAX_LOOKED_AT);
    let fits = |slot: &Slot| slot.queue == queue && (first..resume).contains(&slot.offset);
    let slot = due.inspect(|_| turn.spend(effort::VISIT)).find(fits)?;
    let (open, ticket) = (subscription.open[&slot], turn.state.last_ticket.next());
    let handout = Handout {
        ticket,
        request: ticket.0,
        until_ms: turn.now_ms + LEASE_MS,
        holder: Some(client),
        filter: UNCLAIMED,
        last_attempt: last_attempt(&turn.state.groups[id.group].definition.policy),
        leased: vec![open.placed(slot)],
        ..Handout::default()
    };
    turn.consume(id, Consumption::HandedOut(handout));
    let doubt = Some(Doubt::Redelivered { last: slot.offset, resume });
    turn.consume(id, Consumption::Doubted { queue, doubt });
    Some((open.at, slot.offset, open.attempt))
}

/// Acknowledges what the client holds of the queue, and says whether that was all.
pub(super) fn acknowledge(
    id: SubscriptionId,
    client: ClientKey,
    queue: u16,
    turn: &mut Turn<'_>,
) -> bool {
    let subscription = &turn.state.subscriptions[&id];
    let tickets =
        subscription.leases.by_holder.range((client, Ticket(0))..=(client, Ticket(u64::MAX)));
    let held = tickets.inspect(|_| turn.spend(2 * effort::LOOKUP));
    let held = held.flat_map(|(_, ticket)| subscription.leased_under(*ticket));
    let slots = held.map(|it| it.0).filter(|slot| slot.queue == queue).take(MAX_LOOKED_AT);
    let slots = Vec::from_iter(slots);
    let is_all = slots.len() < MAX_LOOKED_AT;
    if !slots.is_empty() {
        turn.consume(id, Consumption::Acknowledged { slots });
    }
    is_all
}
