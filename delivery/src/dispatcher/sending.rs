use gimbal_planted::Bug;
use gimbal_store::record::{
    Cause, Fingerprint, Marks, Numbered, Record, SendId, SendOutcome, Slot, TopicId, Withheld,
};

use super::unfinished::Progress;
use super::{Settings, Stop, sequences};
use crate::{CallerId, Half, Outgoing, Receipt, Refusal, Release, Reply, Sequence, Turn, effort};

const MAX_TIMERS: usize = 10_000_000;
const MAX_TRANSACTIONS: usize = 200_000;

/// One request's messages for one topic.
pub(super) struct Send<'a> {
    pub topic: TopicId,
    pub messages: &'a [Outgoing],
    pub half: Option<Half>,
    pub sequence: Option<Sequence>,
    pub spot: bool,
    /// The log time before which its client cannot have sent it.
    pub since_ms: u64,
}

#[derive(Default)]
struct Storing {
    /// One for each message that is done.
    receipts: Vec<Receipt>,
    must_commit: bool,
    /// The wall time and the log time at which it was checked.
    began_ms: (u64, u64),
}

pub(super) fn has_stored(progress: &mut Progress) -> bool {
    !progress.get::<Storing>().receipts.is_empty()
}

impl Send<'_> {
    /// Stores each message that is no repeat, and answers the caller.
    pub fn store(
        &self,
        caller: CallerId,
        settings: &Settings,
        progress: &mut Progress,
        turn: &mut Turn<'_>,
    ) -> Result<(), Stop> {
        let Storing { receipts, must_commit, began_ms } = progress.get();
        if receipts.is_empty() {
            self.check(turn)?;
            receipts.reserve_exact(self.messages.len());
            *began_ms = (turn.wall_ms, turn.now_ms);
        }
        // The clocks may have leapt since the check.
        let wall_ms = match *began_ms {
            (wall_ms, log_ms) if turn.is_clock_in_doubt => wall_ms + (turn.now_ms - log_ms),
            _ => turn.wall_ms,
        };
        let definition = &turn.state.topics[self.topic].definition;
        let (sync_acks, sync_flush) = (definition.sync_acks, definition.sync_flush);
        for (index, message) in self.messages[receipts.len()..].iter().enumerate() {
            if index > 0 && turn.is_tired() {
                return Err(Stop::Tired);
            }
            turn.spend(effort::LOOKUP);
            let send = self.id_of(message);
            let outcome = match self.first_outcome(message, turn) {
                None if !self.is_withheld(message, turn) => {
                    let Outgoing { marks, spread, ref content, .. } = *message;
                    let cause = Cause::Sent { send, early: !(sync_acks && sync_flush) };
                    let slot = publish(self.topic, spread, marks, cause, content, turn);
                    receipts.push(self.receipt(message, SendOutcome::Queued(slot), turn));
                    continue;
                }
                None => self.withhold(message, send, wall_ms, settings, turn),
                Some(first) => {
                    // The session must know it too, for later repeats and for its key's next send.
                    if let Some(number) =
                        send.number.filter(|it| sequences::outcome(it, turn).is_none())
                    {
                        turn.log(Record::Repeated { number, receipt: first }, &[]);
                    }
                    first
                }
            };
            // Only a plain send is answered early.
            *must_commit = true;
            receipts.push(self.receipt(message, outcome, turn));
        }
        let release =
            if *must_commit { Release::Committed } else { Release::Send { sync_acks, sync_flush } };
        turn.answer_at(release, caller, Ok(Reply::Sent(std::mem::take(receipts))));
        Ok(())
    }

    fn check(&self, turn: &Turn<'_>) -> Result<(), Refusal> {
        if let Some(sequence) = self.sequence {
            sequences::check(sequence, self.messages, self.since_ms, turn)?;
        }
        // An earlier copy may have been stored, and have left the window since.
        let forgotten_ms = turn.now_ms.saturating_sub(turn.state.duplicates.span_ms(turn.now_ms));
        let is_new = |message| self.first_outcome(message, turn).is_none();
        let is_windowed = self.sequence.is_none_or(|sequence| sequence.has_chosen_ids);
        if is_windowed && self.since_ms < forgotten_ms && self.messages.iter().any(is_new) {
            return Err(Refusal::Late);
        }
        // Counted from the wrong one of the two times, it would end at once or far too late.
        if turn.is_clock_in_doubt && self.messages.iter().any(|it| it.delay_ms > 0 && is_new(it)) {
            return Err(Refusal::ClockInDoubt);
        }
        let (held, limit, what) = match self.half {
            Some(_) => (
                turn.state.transactions.pending.len(),
                MAX_TRANSACTIONS,
                "undecided or exhausted transactions",
            ),
            None => (turn.state.timers.count, MAX_TIMERS, "delayed messages"),
        };
        // A repeat needs no room, and must not be told that it was not stored.
        let needs_room = |message| self.is_withheld(message, turn) && is_new(message);
        if held >= limit && self.messages.iter().any(needs_room) {
            return Err(Refusal::limit(limit, what));
        }
        Ok(())
    }

    fn id_of(&self, message: &Outgoing) -> SendId {
        let is_windowed = self.sequence.is_none_or(|sequence| sequence.has_chosen_ids);
        SendId {
            fingerprint: is_windowed.then(|| within(self.topic, message.fingerprint)),
            number: self.sequence.map(|Sequence { session, lowest_awaited, .. }| Numbered {
                session,
                sequence: message.number,
                lowest_awaited,
            }),
        }
    }

    fn first_outcome(&self, message: &Outgoing, turn: &Turn<'_>) -> Option<SendOutcome> {
        if Bug::ForgetRepeats.is_planted() {
            return None;
        }
        let SendId { fingerprint, number } = self.id_of(message);
        let in_session = number.and_then(|number| sequences::outcome(&number, turn));
        in_session.or_else(|| turn.state.first_receipt(&fingerprint?, message.born_ms, turn.now_ms))
    }

    fn is_withheld(&self, message: &Outgoing, turn: &Turn<'_>) -> bool {
        self.half.is_some() || message.delay_ms > 0 || message.due_ms > turn.due_ms
    }

    fn withhold(
        &self,
        outgoing: &Outgoing,
        send: SendId,
        wall_ms: u64,
        settings: &Settings,
        turn: &mut Turn<'_>,
    ) -> SendOutcome {
        let Outgoing { marks, spread, delay_ms, ref content, .. } = *outgoing;
        let ticket = turn.state.last_ticket.next();
        let message = Withheld { ticket, topic: self.topic, spread, marks };
        if let Some(Half { producer, by_group, first_check_ms }) = self.half {
            let check_ms = turn.now_ms + first_check_ms.unwrap_or(settings.first_check_ms);
            turn.log(Record::Prepared { message, send, producer, by_group, check_ms }, content);
            return SendOutcome::Withheld(ticket);
        }
        let is_relative = delay_ms > 0;
        // The clock shows only whole milliseconds, so this rounds up.
        let due_ms = if is_relative { wall_ms + delay_ms + 1 } else { outgoing.due_ms };
        turn.log(Record::Scheduled { message, send, due_ms, is_relative }, content);
        if is_relative {
            SendOutcome::Delayed { ticket, due_ms }
        } else {
            SendOutcome::Withheld(ticket)
        }
    }

    fn receipt(&self, message: &Outgoing, outcome: SendOutcome, turn: &Turn<'_>) -> Receipt {
        let scheduled = |ticket, due_ms| {
            let timer = turn.state.timers.get(due_ms, ticket).filter(|_| self.spot)?;
            Some(Receipt::Scheduled { ticket, due_ms, spot: turn.journal.spot(timer.at) })
        };
        let slot = match outcome {
            SendOutcome::Queued(slot) => slot,
            SendOutcome::Withheld(ticket) => {
                return scheduled(ticket, message.due_ms).unwrap_or(Receipt::Withheld(ticket));
            }
            SendOutcome::Delayed { ticket, due_ms } => {
                return scheduled(ticket, due_ms).unwrap_or(Receipt::Delayed { ticket, due_ms });
            }
        };
        // A repeat goes without its spot, rather than wait for an index on disk.
        if self.spot
            && turn.state.topics[self.topic].retains(slot)
            && let Ok(entry) = turn.entry(self.topic, slot)
        {
            return Receipt::Spotted(slot, turn.journal.spot(entry.at));
        }
        Receipt::Queued(slot)
    }
}

/// What was sent to a deleted topic is new to the next one of its name.
fn within(topic: TopicId, fingerprint: Fingerprint) -> Fingerprint {
    (u128::from_le_bytes(fingerprint) ^ u128::from(topic)).to_le_bytes()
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
    turn.log(Record::Published { topic, slot, marks, stored_ms: turn.wall_ms, cause }, content);
    slot
}
