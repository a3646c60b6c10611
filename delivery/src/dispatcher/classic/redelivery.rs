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
use crate::{RETRY_PREFIX, ReadUnder, State, Turn, effort};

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
    if turn.state.topics[id.topic].definition.name.starts_with(RETRY_PREFIX) {
        turn.state.notes.retry_takers.entry(id.group).or_default().from_retry_queue = Some(client);
    } else if takes_retries {
        turn.state.notes.retry_takers.entry(id.group).or_default().from_own_queues = Some(client);
        if applies(id.group, turn.state) && !retries::take_back_unread(id.group, turn)? {
            return Err(Stop::Tired);
        }
    }
    Ok(())
}

/// Whether the group's retries stay out of its retry queue, in all of its topics.
pub(super) fn applies(group: GroupId, state: &State) -> bool {
    let Some((takers, crew)) = state.notes.retry_takers.get(&group).zip(state.crews.get(&group))
    else {
        return false;
    };
    let is_live = |taker: Option<ClientKey>| taker.is_some_and(|it| crew.members.contains_key(&it));
    is_live(takers.from_own_queues)
        && !is_live(takers.from_retry_queue)
        && !crew.has_push_consumer()
}

/// Has the pulls looked at again for which something is due.
pub(super) fn wake_pulls(id: SubscriptionId, turn: &mut Turn<'_>) {
    for Slot { queue, .. } in turn.state.subscriptions[&id].due_by(turn.now_ms).take(MAX_LOOKED_AT)
    {
        turn.state.spend(effort::LOOKUP);
        turn.changes.queues.insert(QueueId { topic: id.topic, queue });
    }
}

pub(super) struct Redelivery {
    pub at: Location,
    pub ticket: Ticket,
    pub shown_offset: u64,
    pub failures: u32,
}

/// The commit by which a consumer shows that it has polled this message. It would be the one that it
/// repeats anyway if the message is the last that it had, so that is shown one place earlier.
pub(super) fn proof_of(offset: u64, stale: u64) -> u64 {
    if offset + 1 == stale { offset } else { offset + 1 }
}

/// Whether the message is leased to the consumer, and its gateway has passed that on.
pub(super) fn has_arrived(
    id: SubscriptionId,
    slot: Slot,
    read_under: Option<ReadUnder>,
    turn: &Turn<'_>,
) -> bool {
    turn.state.subscriptions[&id].open.get(&slot).is_some_and(|open| {
        matches!(open.phase, Phase::Leased { until_ms, .. } if until_ms > turn.now_ms)
            && read_under.is_some_and(|it| it.redelivery == Some(open.ticket))
    })
}

/// Gives a message that is due before the consumer's place.
pub(super) fn lease(
    id: SubscriptionId,
    client: ClientKey,
    Slot { queue, offset: resume }: Slot,
    read_under: ReadUnder,
    turn: &mut Turn<'_>,
) -> Option<Redelivery> {
    let subscription = &turn.state.subscriptions[&id];
    if subscription.open.is_empty()
        || turn.journal.room() < Room::Consuming
        || !applies(id.group, turn.state)
    {
        return None;
    }
    let (mut first, mut stale) = (0, subscription.cursors[usize::from(queue)]);
    match subscription.offsets.as_ref()?.doubts.get(&queue) {
        // One commit acknowledges all that are out, so they must rise, with nothing else between them.
        Some(&Doubt::Redelivered { last, resume: earlier, stale: repeated })
            if has_arrived(id, Slot { queue, offset: last }, Some(read_under), turn) =>
        {
            (first, stale) = ((earlier == resume).then_some(last + 1)?, repeated);
        }
        doubt => {
            if let Some(&Doubt::Redelivered { last, resume: earlier, stale: repeated }) = doubt
                && earlier == resume
            {
                let is_settled = !subscription.open.contains_key(&Slot { queue, offset: last });
                stale = if is_settled { proof_of(last, repeated) } else { repeated };
            }
            // They may never have reached it, and no later commit must pass for their acknowledgement.
            for slot in held_by(id, client, queue, turn) {
                turn.consume(id, Consumption::Failed { slot, retry_ms: 0 });
            }
        }
    }
    let subscription = &turn.state.subscriptions[&id];
    let due = subscription.due_by(turn.now_ms).take(MAX_LOOKED_AT);
    let fits = |slot: &Slot| slot.queue == queue && (first..resume).contains(&slot.offset);
    let slot = due.inspect(|_| turn.spend(effort::VISIT)).find(fits)?;
    let proof = proof_of(slot.offset, stale);
    // The one before it may have the same proof.
    if first > 0 && proof != slot.offset + 1 {
        return None;
    }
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
    let doubt = Some(Doubt::Redelivered { last: slot.offset, resume, stale });
    turn.consume(id, Consumption::Doubted { queue, doubt });
    // Clients read offsets as signed numbers.
    Some(Redelivery {
        at: open.at,
        ticket,
        shown_offset: proof.wrapping_sub(1),
        failures: open.attempt,
    })
}

/// Acknowledges what the client holds of the queue, and says whether that was all.
pub(super) fn acknowledge(
    id: SubscriptionId,
    client: ClientKey,
    queue: u16,
    turn: &mut Turn<'_>,
) -> bool {
    let slots = held_by(id, client, queue, turn);
    let is_all = slots.len() < MAX_LOOKED_AT;
    if !slots.is_empty() {
        turn.consume(id, Consumption::Acknowledged { slots });
    }
    is_all
}

fn held_by(id: SubscriptionId, client: ClientKey, queue: u16, turn: &Turn<'_>) -> Vec<Slot> {
    let subscription = &turn.state.subscriptions[&id];
    let tickets =
        subscription.leases.by_holder.range((client, Ticket(0))..=(client, Ticket(u64::MAX)));
    let held = tickets.inspect(|_| turn.spend(2 * effort::LOOKUP));
    let held = held.flat_map(|(_, ticket)| subscription.leased_under(*ticket));
    held.map(|it| it.0).filter(|slot| slot.queue == queue).take(MAX_LOOKED_AT).collect()
}
