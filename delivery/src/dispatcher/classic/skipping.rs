//! Takes away the message that holds up a queue of classic consumers: for an operator, or because it
//! is out of attempts.

use gimbal_store::Room;
use gimbal_store::record::{
    ClientKey, Consumption, Location, QueueId, Reason, Slot, SubscriptionId,
};

use super::{Named, check_movable, check_queue, named, retries};
use crate::dispatcher::queue_progress::{self, HEAD_SEARCH_EFFORT, Head};
use crate::dispatcher::{Stop, dead_letters};
use crate::{Refusal, Reply, Stored, Turn};

pub(in crate::dispatcher) fn skip_head(
    known: Option<SubscriptionId>,
    queue: u16,
    seen: u64,
    request: u64,
    turn: &mut Turn<'_>,
) -> Result<Reply, Stop> {
    if turn.state.ending(request, turn.now_ms).is_some() {
        return Ok(Reply::Done);
    }
    let id = known.filter(|id| turn.state.subscriptions[id].offsets.is_some());
    let id = id.ok_or(Refusal::HeadMoved)?;
    check_queue(id.topic, queue, turn)?;
    check_movable(id, turn.state)?;
    let (start, _) = turn.state.topics[id.topic].bounds(queue);
    let from = Slot { queue, offset: queue_progress::live_offset(id, queue, turn).max(start) };
    let (head, at) =
        match queue_progress::head(id, from, turn.state.effort() + HEAD_SEARCH_EFFORT, turn)? {
            Head::At(head, entry) if Stored::from(entry.at).version() == seen => (head, entry.at),
            _ => return Err(Refusal::HeadMoved.into()),
        };
    take_away(id, head, at, 1, Reason::Skipped(request), turn)
}

/// A repeat finds the queue moved.
pub(super) fn give_up(
    known: Option<SubscriptionId>,
    client: ClientKey,
    slot: Slot,
    attempts: u32,
    turn: &mut Turn<'_>,
) -> Result<Reply, Stop> {
    let state = &*turn.state;
    let is_stuck_there = |id: &SubscriptionId| {
        let (queue, offsets) =
            (QueueId { topic: id.topic, queue: slot.queue }, &state.subscriptions[id].offsets);
        state
            .crews
            .get(&id.group)
            .is_some_and(|it| it.owners(queue, turn.now_ms).any(|it| it == client))
            && offsets.as_ref().is_some_and(|it| !it.moved.contains(&slot.queue))
            && queue_progress::live_offset(*id, slot.queue, turn) <= slot.offset
            && state.topics[id.topic].retains(slot)
    };
    let id = known.filter(is_stuck_there).ok_or(Refusal::HeadMoved)?;
    check_movable(id, state)?;
    take_away(id, slot, turn.entry(id.topic, slot)?.at, attempts, Reason::Failed, turn)
}

/// `attempts` are those made in this queue.
fn take_away(
    id: SubscriptionId,
    head @ Slot { queue, .. }: Slot,
    at: Location,
    attempts: u32,
    reason: Reason,
    turn: &mut Turn<'_>,
) -> Result<Reply, Stop> {
    let named = named(turn.journal.spot(at), turn)?.ok_or(Refusal::HeadMoved)?;
    // A retry becomes a dead letter of its first topic, unless that has been deleted.
    let is_read_by_offsets = |id: &SubscriptionId| {
        turn.state.subscriptions.get(id).is_some_and(|it| it.offsets.is_some())
    };
    let retry_of = named.retry_of.clone();
    let retry_of = retry_of.filter(|origin| {
        origin.subscription.group == id.group && is_read_by_offsets(&origin.subscription)
    });
    let (origin, message, failures) = retries::first_place(&Named { retry_of, ..named }, id.group);
    // One of the group's own dead letters stays where it is.
    if !dead_letters::are_its_own(origin, turn.state) {
        // Read first, since nothing may be cold between the records.
        let content = turn.read_to_copy(at, Room::Settling)?.content;
        let sent_back = Consumption::SentBack {
            message,
            attempts: failures.saturating_add(attempts),
            retry_ms: 0,
            request: retries::request_id(origin, message, turn),
        };
        turn.consume(origin, sent_back);
        let first = super::first_spot(message.at, turn);
        dead_letters::add_read(origin, message.slot, reason, &content, first, turn);
    }
    turn.consume(id, Consumption::Moved(Slot { queue, offset: head.offset + 1 }));
    Ok(Reply::Done)
}
