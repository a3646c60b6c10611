//! Which calls are unanswered, which to write next, and what to tell a caller whose call fails.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use gimbal_proto::v1::{Answer, Call, Calls, Code, Reply, Request, Reset, Sequence};
use tokio::sync::{OwnedSemaphorePermit, oneshot};
use tokio::time::Instant;

use crate::client::millis;
use crate::session::{Batch, Session};
use crate::{Error, ErrorKind, Result};

/// For the connection's own calls, which nobody awaits.
pub(crate) const UNTRACKED_CALL_ID: u64 = 0;
pub(crate) const FIRST_CALL_ID: u64 = 1;

/// No call is written while this much is on the link unanswered.
const MAX_WRITTEN_BYTES: usize = 32 << 20;
/// A frame goes past this only when it holds a single call.
const FRAME_BYTES: usize = 4 << 20;
/// The broker's deadline is earlier than ours, so that its reason reaches the caller.
const MAX_ANSWER_MARGIN: Duration = Duration::from_millis(250);

pub(crate) struct NewCall {
    pub request: Request,
    pub batch: Batch,
    pub deadline: Instant,
    pub reply: oneshot::Sender<Result<Reply>>,
    /// One permit for each byte.
    pub room: OwnedSemaphorePermit,
}

struct Pending {
    call: NewCall,
    written: bool,
    /// An earlier attempt may have taken effect.
    in_doubt: bool,
    refusal: Option<Error>,
    /// Of a send's first message.
    number: u64,
    /// Of the first attempt that may have taken effect.
    written_at: Option<Instant>,
    /// An earlier send of its key has failed, so it is not written again, and fails with this.
    follows_failure: Option<Error>,
    /// The application still holds its future.
    is_awaited: bool,
}

impl Pending {
    fn bytes(&self) -> usize {
        self.call.room.num_permits()
    }

    /// Gives the age of a repeat. A copy of what was refused is as good as new.
    fn note_attempt(&mut self, now: Instant) -> u64 {
        self.written = true;
        match self.written_at {
            Some(first) if self.in_doubt => millis(now - first).max(1),
            _ => {
                self.written_at = Some(now);
                0
            }
        }
    }

    fn finish(self, outcome: Result<Reply>) {
        let outcome = match outcome {
            Err(error) if self.in_doubt => Err(error.after_unknown_attempt()),
            outcome => outcome,
        };
        // The caller may have stopped waiting.
        let _ = self.call.reply.send(outcome);
    }
}

/// Ids rise in the order in which calls were made, and calls are written in that order.
pub(crate) struct CallTable {
    pending: BTreeMap<u64, Pending>,
    unwritten: BTreeSet<u64>,
    written_bytes: usize,
    cancelled: Vec<u64>,
    /// A call was refused for now. Nothing is written until the next tick, so that no later call
    /// overtakes it.
    paused: bool,
    session: Session,
    margin: Duration,
    /// Why there is no link, while there is none.
    link_failure: Option<String>,
}

impl CallTable {
    pub fn new(timeout: Duration) -> Self {
        Self {
            pending: BTreeMap::new(),
            unwritten: BTreeSet::new(),
            written_bytes: 0,
            cancelled: Vec::new(),
            paused: false,
            session: Session::new(),
            margin: MAX_ANSWER_MARGIN.min(timeout / 4),
            link_failure: None,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.pending.is_empty()
    }

    pub fn add(&mut self, id: u64, call: NewCall) {
        let (number, follows_failure) = self.session.add(id, &call.batch);
        let pending = Pending {
            call,
            written: false,
            in_doubt: false,
            refusal: None,
            number,
            written_at: None,
            follows_failure,
            is_awaited: true,
        };
        if let Some(error) = pending.follows_failure.clone() {
            return self.fail(id, pending, error);
        }
        self.pending.insert(id, pending);
        self.unwritten.insert(id);
    }

    /// For a send that the client itself has refused.
    pub fn add_refused(&mut self, id: u64, batch: &Batch, error: &Error) {
        self.session.add(id, batch);
        self.session.failed(id, batch, &error.for_followers(), true);
    }

    /// The application has got this send's error, or has dropped its future.
    pub fn release(&mut self, id: u64) {
        match self.pending.get_mut(&id) {
            Some(pending) => pending.is_awaited = false,
            None => self.session.seen(id),
        }
    }

    pub fn cancel(&mut self, id: u64) {
        if self.remove(id).is_some_and(|pending| pending.written) {
            self.cancelled.push(id);
        }
    }

    /// Fails the calls that only wait for something to come.
    pub fn end_waits(&mut self) {
        for id in self.ids_where(|pending| waiting_time(&pending.call.request).is_some()) {
            let pending = self.remove(id).expect("it was just found");
            self.cancelled.extend(pending.written.then_some(id));
            pending.finish(Err(Error::closed()));
        }
    }

    pub fn can_write(&self) -> bool {
        !self.cancelled.is_empty() || self.next_to_write().is_some()
    }

    fn next_to_write(&self) -> Option<u64> {
        let open = !self.paused && self.written_bytes < MAX_WRITTEN_BYTES;
        self.unwritten.first().copied().filter(|_| open)
    }

    pub fn next_frame(&mut self, now: Instant) -> Calls {
        self.link_failure = None;
        let mut frame = Calls { calls: Vec::new(), cancelled: std::mem::take(&mut self.cancelled) };
        let (mut frame_bytes, lowest_awaited) = (0, self.lowest_awaited());
        while let Some(id) = self.next_to_write() {
            let pending = self.pending.get_mut(&id).expect("an unwritten call is pending");
            frame_bytes += pending.bytes();
            if frame_bytes > FRAME_BYTES && !frame.calls.is_empty() {
                break;
            }
            self.unwritten.remove(&id);
            let left = pending.call.deadline.saturating_duration_since(now + self.margin);
            if left < Duration::from_millis(1) {
                // Writing it now would only turn "not stored" into "unknown". The tick fails it.
                continue;
            }
            self.written_bytes += pending.bytes();
            let age_ms = pending.note_attempt(now);
            let mut request = pending.call.request.clone();
            if let Request::Send(send) = &mut request {
                let sequence = self.session.sequence(id, &pending.call.batch);
                send.sequence =
                    Some(Sequence { first: pending.number, lowest_awaited, age_ms, ..sequence });
            }
            frame.calls.push(Call { id, timeout_ms: millis(left) as u32, request: Some(request) });
        }
        frame
    }

    /// Numbers rise with ids.
    fn lowest_awaited(&self) -> u64 {
        let oldest_send = self.pending.values().find(|it| it.call.batch.messages > 0);
        oldest_send.map_or(1, |send| send.number)
    }

    /// Whether a send behind a refused one is still to be answered. It will be refused too, and so
    /// would all of its key that were written meanwhile, without end.
    fn are_refusals_to_come(&self) -> bool {
        self.unwritten.iter().any(|&id| {
            let mut successors = self.session.successors(id, &self.pending[&id].call.batch);
            successors.any(|successor| self.pending[&successor].written)
        })
    }

    pub fn answered(&mut self, answer: Answer, now: Instant) {
        let Some(mut pending) = self.remove(answer.id) else { return };
        let (code, error) = match answer.reply {
            Some(Reply::Failure(failure)) => (failure.code(), Error::from_failure(failure)),
            Some(reply) => {
                self.session.stored(answer.id, &pending.call.batch);
                return pending.finish(Ok(reply));
            }
            None => (Code::Internal, Error::unreadable_answer()),
        };
        if let Some(followed) = pending.follows_failure.clone() {
            let error = if code == Code::OutOfOrder { followed } else { error };
            return self.fail(answer.id, pending, error);
        }
        // A broker that is stopping gives up early, and another may do better.
        let passing = matches!(code, Code::Unavailable | Code::OutcomeUnknown | Code::OutOfOrder);
        if !passing || now + 2 * self.margin >= pending.call.deadline {
            return self.fail(answer.id, pending, error);
        }
        pending.written = false;
        pending.in_doubt |= code == Code::OutcomeUnknown;
        pending.refusal = Some(error);
        self.pending.insert(answer.id, pending);
        self.unwritten.insert(answer.id);
        self.paused = true;
    }

    /// Fails a call that is out of the table, and the later sends of its keys. Those that are
    /// written wait for their answers: if this one is stored after all, they may be too.
    fn fail(&mut self, id: u64, pending: Pending, error: Error) {
        if pending.call.batch.keys.is_empty() {
            return pending.finish(Err(error));
        }
        let followed = pending.follows_failure.clone().unwrap_or_else(|| error.for_followers());
        let mut failing = vec![(id, pending, error)];
        while let Some((id, pending, error)) = failing.pop() {
            for id in self.session.failed(id, &pending.call.batch, &followed, pending.is_awaited) {
                let Some(follower) = self.pending.get_mut(&id) else { continue };
                follower.follows_failure = Some(followed.clone());
                if !follower.written {
                    let follower = self.remove(id).expect("it was just found");
                    failing.push((id, follower, followed.clone()));
                }
            }
            pending.finish(Err(error));
        }
    }

    pub fn link_broke(&mut self, cause: String) {
        for (&id, pending) in self.pending.iter_mut().filter(|(_, pending)| pending.written) {
            pending.written = false;
            pending.in_doubt |= has_effect(&pending.call.request);
            self.unwritten.insert(id);
        }
        for id in self.ids_where(|pending| pending.follows_failure.is_some()) {
            let Some(pending) = self.remove(id) else { continue };
            let error = pending.follows_failure.clone().expect("it was just found");
            self.fail(id, pending, error);
        }
        self.written_bytes = 0;
        self.cancelled.clear();
        self.paused = false;
        self.link_failure = Some(cause);
    }

    /// Ends a pause, and fails the calls whose time is up.
    pub fn tick(&mut self, now: Instant) {
        for id in self.ids_where(|pending| pending.call.deadline <= now) {
            // It may have failed with an earlier one.
            let Some(mut pending) = self.remove(id) else { continue };
            let error = self.timeout_error(&mut pending);
            self.fail(id, pending, error);
        }
        self.paused = self.paused && self.are_refusals_to_come();
    }

    fn ids_where(&self, wanted: impl Fn(&Pending) -> bool) -> Vec<u64> {
        self.pending.iter().filter(|(_, pending)| wanted(pending)).map(|(&id, _)| id).collect()
    }

    fn timeout_error(&self, pending: &mut Pending) -> Error {
        if pending.written && has_effect(&pending.call.request) {
            let cause = "the broker did not answer in time, so the call may have taken effect";
            return Error::new(ErrorKind::OutcomeUnknown, cause);
        }
        let unavailable = |cause| Error::new(ErrorKind::Unavailable, cause);
        match (&self.link_failure, pending.refusal.take()) {
            (Some(cause), _) => {
                unavailable(format!("lost the broker ({cause}) and reached no other in time"))
            }
            (None, Some(refusal)) => refusal,
            (None, None) => unavailable("the broker did not serve the call in time".to_owned()),
        }
    }

    fn remove(&mut self, id: u64) -> Option<Pending> {
        let pending = self.pending.remove(&id)?;
        if pending.written {
            self.written_bytes -= pending.bytes();
        } else {
            self.unwritten.remove(&id);
        }
        Some(pending)
    }
}

fn has_effect(request: &Request) -> bool {
    !matches!(
        request,
        Request::Status(_)
            | Request::ListGroups(_)
            | Request::Usage(_)
            | Request::DescribeGroup(_)
            | Request::ListKeys(_)
            | Request::ListHotKeys(_)
            | Request::ListDeadLetters(_)
            | Request::ListTransactions(_)
            | Request::DescribeTopic(_)
            | Request::Measure(_)
            | Request::Find(_)
            | Request::ListClients(_)
            | Request::Reset(Reset { preview: true, .. })
    )
}

/// How long a poll waits for something to come. Only polls can be cancelled.
pub(crate) fn waiting_time(request: &Request) -> Option<Duration> {
    match request {
        Request::Receive(receive) => Some(Duration::from_millis(receive.wait_ms.into())),
        Request::PollChecks(poll) => Some(Duration::from_millis(poll.wait_ms.into())),
        _ => None,
    }
}

#[cfg(test)]
mod tests;
