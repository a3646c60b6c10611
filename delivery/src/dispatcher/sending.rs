use gimbal_planted::Bug;
use gimbal_store::record::{Cause, Fingerprint, Marks, Record, Slot, TopicId, Withheld};

use super::Settings;
use crate::{CallerId, Half, Outgoing, Receipt, Refusal, Release, Reply, Turn};

const MAX_TIMERS: usize = 10_000_000;
const MAX_TRANSACTIONS: usize = 200_000;

/// Stores each message that is no repeat, and answers the caller.
pub(super) fn send(
    caller: CallerId,
    topic: TopicId,
    messages: &[Outgoing],
    half: Option<Half>,
    spot: bool,
    settings: &Settings,
    turn: &mut Turn<'_>,
) -> Result<(), Refusal> {
    check_room(topic, messages, half, turn)?;
    let definition = &turn.state.topics[topic].definition;
    let (sync_acks, sync_flush) = (definition.sync_acks, definition.sync_flush);
    let mut release = Release::Send { sync_acks, sync_flush };
    let mut receipts = Vec::with_capacity(messages.len());
    for &Outgoing { fingerprint, marks, spread, due_ms, born_ms, ref content } in messages {
        let fingerprint = within(topic, fingerprint);
        let first = turn
            .state
            .first_receipt(&fingerprint, born_ms, turn.now_ms)
            .filter(|_| !Bug::ForgetRepeats.is_planted());
        if first.is_none() && half.is_none() && due_ms <= turn.now_ms {
            let cause = Cause::Sent { fingerprint, early: !(sync_acks && sync_flush) };
            receipts.push(Receipt::Queued(publish(topic, spread, marks, cause, content, turn)));
            continue;
        }
        // Only a plain send is answered early.
        release = Release::Committed;
        receipts.push(first.unwrap_or_else(|| {
            let message = Withheld {
                ticket: turn.state.last_ticket.next(),
                topic,
                spread,
                marks,
                fingerprint,
            };
            let record = match half {
                Some(Half { producer, by_group, first_check_ms }) => {
                    let check_ms = turn.now_ms + first_check_ms.unwrap_or(settings.first_check_ms);
                    Record::Prepared { message, producer, by_group, check_ms }
                }
                None => Record::Scheduled { message, due_ms },
            };
            turn.log(record, content);
            Receipt::Withheld(message.ticket)
        }));
    }
    if spot {
        receipts.iter_mut().for_each(|receipt| add_spot(topic, receipt, turn));
    }
    turn.answer_at(release, caller, Ok(Reply::Sent(receipts)));
    Ok(())
}

/// A repeat goes without, rather than wait for an index on disk.
fn add_spot(topic: TopicId, receipt: &mut Receipt, turn: &Turn<'_>) {
    if let Receipt::Queued(slot) = *receipt
        && slot.offset >= turn.state.topics[topic].starts[usize::from(slot.queue)]
        && let Ok(entry) = turn.entry(topic, slot)
    {
        *receipt = Receipt::Spotted(slot, turn.journal.spot(entry.at));
    }
}

/// What was sent to a deleted topic is new to the next one of its name.
fn within(topic: TopicId, fingerprint: Fingerprint) -> Fingerprint {
    (u128::from_le_bytes(fingerprint) ^ u128::from(topic)).to_le_bytes()
}

/// A repeat needs no room, and must not be told that it was not stored.
fn check_room(
    topic: TopicId,
    messages: &[Outgoing],
    half: Option<Half>,
    turn: &Turn<'_>,
) -> Result<(), Refusal> {
    let (held, limit, what) = match half {
        Some(_) => (
            turn.state.transactions.pending.len(),
            MAX_TRANSACTIONS,
            "undecided or exhausted transactions",
        ),
        None => (turn.state.timers.count, MAX_TIMERS, "delayed messages"),
    };
    let needs_room = |message: &Outgoing| {
        (half.is_some() || message.due_ms > turn.now_ms)
            && turn
                .state
                .first_receipt(&within(topic, message.fingerprint), message.born_ms, turn.now_ms)
                .is_none()
    };
    if held >= limit && messages.iter().any(needs_room) {
        Err(Refusal::limit(limit, what))
    } else {
        Ok(())
    }
}

/// Gives a message the next offset of its queue.
pub(super) fn publish(
    topic: TopicId,
    spread: u16,
    marks: Marks,
    cause: Cause,
    content: &[u8],
    turn: &mut Turn<'_>,
) -> Slot {
    let ends = &turn.state.topics[topic].ends;
    let queue = usize::from(spread) % ends.len();
    let slot = Slot { queue: queue as u16, offset: ends[queue] };
    turn.log(Record::Published { topic, slot, marks, stored_ms: turn.now_ms, cause }, content);
    slot
}
