//! How a delivery ends: acknowledged, retried, parked or dead-lettered.

use gimbal_planted::Bug;
use gimbal_store::Cold;
use gimbal_store::record::{Consumption, OnExhausted, Reason, Slot, SubscriptionId, Ticket};

use super::unfinished::Progress;
use super::{Stop, dead_letters};
use crate::subscription::{Cause, Phase, Standing, own_key};
use crate::{Handle, Refusal, Reply, State, Turn, effort};

/// `None` is a group that has never read the topic.
type Known = Option<SubscriptionId>;

fn standing(known: Known, handle: Handle, state: &State) -> Standing<'_> {
    match known {
        Some(id) if handle.ticket <= state.last_ticket => state.subscriptions[&id].standing(handle),
        _ => Standing::Stale,
    }
}

pub(super) fn confirm(known: Known, ticket: Ticket, turn: &mut Turn<'_>) -> Reply {
    let is_provisional = |id: &SubscriptionId| {
        let subscription = &turn.state.subscriptions[id];
        subscription.is_held(ticket)
            && subscription.leased_under(ticket).any(|(.., until_ms)| until_ms != u64::MAX)
    };
    if let Some(id) = known.filter(is_provisional) {
        turn.consume(id, Consumption::Confirmed { ticket });
    }
    Reply::Done
}

#[derive(Default)]
struct Acknowledging {
    done: usize,
    refused: Vec<u32>,
}

/// A repeat succeeds, since its first answer may have been lost in a failover.
pub(super) fn acknowledge(
    known: Known,
    handles: &[Handle],
    progress: &mut Progress,
    turn: &mut Turn<'_>,
) -> Result<Reply, Stop> {
    let Acknowledging { done, refused } = progress.get();
    let weight = known.map_or(1, |id| turn.state.subscriptions[&id].weight());
    let count = (handles.len() - *done).min(turn.slice.div_ceil(effort::CHANGE * weight) as usize);
    turn.spend(count as u64 * effort::LOOKUP);
    let mut slots = Vec::with_capacity(count);
    for (index, handle) in (*done as u32..).zip(&handles[*done..][..count]) {
        match standing(known, *handle, turn.state) {
            Standing::Current(open)
                if Bug::ForgetAcknowledgements.is_planted() && open.attempt == 2 => {}
            Standing::Current(_) => slots.push(handle.slot),
            Standing::Settled => {}
            Standing::Superseded(_) | Standing::Stale => refused.push(index),
        }
    }
    if let Some(id) = known.filter(|_| !slots.is_empty()) {
        turn.consume(id, Consumption::Acknowledged { slots });
    }
    *done += count;
    if *done < handles.len() {
        return Err(Stop::Tired);
    }
    Ok(Reply::Acked(std::mem::take(refused)))
}

pub(super) fn nack(
    known: Known,
    handle: Handle,
    give_up: bool,
    turn: &mut Turn<'_>,
) -> Result<Reply, Stop> {
    match (known, standing(known, handle, turn.state)) {
        (Some(id), Standing::Current(open)) if matches!(open.phase, Phase::Leased { .. }) => {
            fail(id, handle.slot, if give_up { Reason::GaveUp } else { Reason::Failed }, turn)?;
        }
        (_, Standing::Superseded(Cause::Taken) | Standing::Stale) => {
            return Err(Refusal::StaleHandle.into());
        }
        // A repeat. After a failover it may well arrive later than the retry that it caused.
        _ => {}
    }
    Ok(Reply::Done)
}

pub(super) fn change_invisible(
    known: Known,
    handle: Handle,
    invisible_ms: u64,
    turn: &mut Turn<'_>,
) -> Result<Reply, Stop> {
    let (id, open) = match (known, standing(known, handle, turn.state)) {
        (Some(id), Standing::Current(open)) => (id, open),
        // Repeats of giving it back, which the next delivery has overtaken.
        (_, Standing::Superseded(Cause::Failed)) => return Ok(Reply::Done),
        (_, Standing::Superseded(Cause::Taken)) if invisible_ms == 0 => return Ok(Reply::Done),
        _ => return Err(Refusal::StaleHandle.into()),
    };
    match open.phase {
        // A held message has no time to change: its consumer is giving it back.
        Phase::Leased { .. } if turn.state.subscriptions[&id].is_held(handle.ticket) => {
            fail(id, handle.slot, Reason::Failed, turn)?;
        }
        Phase::Leased { .. } => {
            turn.consume(
                id,
                Consumption::LeaseChanged {
                    slot: handle.slot,
                    until_ms: turn.now_ms + invisible_ms,
                },
            );
        }
        Phase::Waiting { .. } => {}
        Phase::Parked { .. } => return Err(Refusal::StaleHandle.into()),
    }
    Ok(Reply::Done)
}

/// Retries the message, or does what its group has chosen for one that is out of attempts.
pub(super) fn fail(
    id: SubscriptionId,
    slot: Slot,
    reason: Reason,
    turn: &mut Turn<'_>,
) -> Result<(), Cold> {
    let (subscription, policy) =
        (&turn.state.subscriptions[&id], &turn.state.groups[id.group].definition.policy);
    let open = subscription.open[&slot];
    // One that went out behind others of its key is not the one to park the key at.
    let is_first =
        open.marks.key == 0 || subscription.keys.head((open.marks.key, slot.queue)) == Some(slot);
    let is_exhausted =
        is_first && (reason == Reason::GaveUp || open.attempt >= policy.max_attempts);
    match policy.on_exhausted {
        OnExhausted::Park if is_exhausted && own_key(open.marks.key) != 0 => {
            turn.consume(id, Consumption::Parked { slot, reason })
        }
        OnExhausted::Park | OnExhausted::DeadLetter
            if is_exhausted && !dead_letters::are_its_own(id, turn.state) =>
        {
            dead_letters::add(id, slot, reason, turn)?;
        }
        _ => {
            let rung = (open.attempt as usize).clamp(1, policy.retry_delays_ms.len()) - 1;
            let delay_ms =
                if reason == Reason::NotAcknowledged { 0 } else { policy.retry_delays_ms[rung] };
            turn.consume(id, Consumption::Failed { slot, retry_ms: turn.now_ms + delay_ms });
        }
    }
    Ok(())
}

pub(super) fn unpark(
    known: Known,
    key: u64,
    skip: bool,
    request: u64,
    seen: Option<u64>,
    turn: &mut Turn<'_>,
) -> Result<Reply, Stop> {
    if turn.state.ending(request, turn.now_ms).is_some() {
        return Ok(Reply::Done);
    }
    let id = known.ok_or(Refusal::NotParked)?;
    let subscription = &turn.state.subscriptions[&id];
    let queues = subscription.keys.by_id.range((key, 0)..=(key, u16::MAX));
    let heads = queues.filter_map(|(key, _)| subscription.keys.head(*key));
    let mut parked = heads
        .filter(|slot| matches!(subscription.open[slot].phase, Phase::Parked { .. }))
        .peekable();
    parked.peek().ok_or(Refusal::NotParked)?;
    let slot = parked
        .find(|slot| seen.is_none_or(|seen| seen == subscription.open[slot].version()))
        .ok_or(Refusal::ParkedAnew)?;
    if skip {
        dead_letters::add(id, slot, Reason::Skipped(request), turn)?;
    } else {
        turn.consume(id, Consumption::Released { slot, request });
    }
    Ok(Reply::Done)
}
