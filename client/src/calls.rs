//! Which calls are unanswered, which to write next, and what to tell a caller whose call fails.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use gimbal_proto::v1::{Answer, Call, Calls, Reply, Request};
use tokio::sync::{OwnedSemaphorePermit, oneshot};
use tokio::time::Instant;

use crate::client::millis;
use crate::{Error, ErrorKind, Result};

pub(crate) const DISCOVERY_CALL_ID: u64 = 0;
pub(crate) const FIRST_CALL_ID: u64 = 1;

/// No call is written while this much is on the link unanswered.
const MAX_WRITTEN_BYTES: usize = 32 << 20;
/// A frame goes past this only when it holds a single call.
const FRAME_BYTES: usize = 4 << 20;
/// The broker's deadline is earlier than ours, so that its reason reaches the caller.
const MAX_ANSWER_MARGIN: Duration = Duration::from_millis(250);

pub(crate) struct NewCall {
    pub request: Request,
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
}

impl Pending {
    fn bytes(&self) -> usize {
        self.call.room.num_permits()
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
            margin: MAX_ANSWER_MARGIN.min(timeout / 4),
            link_failure: None,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.pending.is_empty()
    }

    pub fn add(&mut self, id: u64, call: NewCall) {
        self.pending.insert(id, Pending { call, written: false, in_doubt: false, refusal: None });
        self.unwritten.insert(id);
    }

    pub fn cancel(&mut self, id: u64) {
        if self.remove(id).is_some_and(|pending| pending.written) {
            self.cancelled.push(id);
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
        let mut frame_bytes = 0;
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
            pending.written = true;
            self.written_bytes += pending.bytes();
            let request = Some(pending.call.request.clone());
            frame.calls.push(Call { id, timeout_ms: millis(left) as u32, request });
        }
        frame
    }

    pub fn answered(&mut self, answer: Answer, now: Instant) {
        let Some(mut pending) = self.remove(answer.id) else { return };
        let error = match answer.reply {
            Some(Reply::Failure(failure)) => Error::from_failure(failure),
            Some(reply) => return pending.finish(Ok(reply)),
            None => Error::unreadable_answer(),
        };
        // A broker that is stopping gives up early, and another may do better.
        let passing = matches!(error.kind(), ErrorKind::Unavailable | ErrorKind::OutcomeUnknown);
        if !passing || now + 2 * self.margin >= pending.call.deadline {
            return pending.finish(Err(error));
        }
        pending.written = false;
        pending.in_doubt |= error.kind() == ErrorKind::OutcomeUnknown;
        pending.refusal = Some(error);
        self.pending.insert(answer.id, pending);
        self.unwritten.insert(answer.id);
        self.paused = true;
    }

    pub fn link_broke(&mut self, cause: String) {
        for (&id, pending) in self.pending.iter_mut().filter(|(_, pending)| pending.written) {
            pending.written = false;
            pending.in_doubt |= has_effect(&pending.call.request);
            self.unwritten.insert(id);
        }
        self.written_bytes = 0;
        self.cancelled.clear();
        self.paused = false;
        self.link_failure = Some(cause);
    }

    /// Ends a pause, and fails the calls whose time is up.
    pub fn tick(&mut self, now: Instant) {
        self.paused = false;
        let overdue = self.pending.iter().filter(|(_, pending)| pending.call.deadline <= now);
        for id in overdue.map(|(&id, _)| id).collect::<Vec<_>>() {
            let mut pending = self.remove(id).expect("it was just found");
            let error = self.timeout_error(&mut pending);
            pending.finish(Err(error));
        }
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
    !matches!(request, Request::Status(_) | Request::ListGroups(_) | Request::Usage(_))
}

#[cfg(test)]
mod tests;
