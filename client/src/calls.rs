//! Which calls are unanswered, which to write next, and what to tell a caller whose call fails.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::Duration;

use gimbal_proto::v1::{Answer, Call, Calls, Reply, Request, Reset};
use tokio::sync::{OwnedSemaphorePermit, oneshot};
use tokio::time::Instant;

use crate::client::millis;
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
    /// A sorted hash for each message group of a send.
    pub keys: Vec<u64>,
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
    /// It was refused and has not been written since, so a later call may have passed it.
    lost_its_place: bool,
}

impl Pending {
    fn bytes(&self) -> usize {
        self.call.room.num_permits()
    }

    fn shares_a_key_with(&self, other: &Self) -> bool {
        self.call.keys.iter().any(|key| other.call.keys.binary_search(key).is_ok())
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
    /// The newest send that was stored for each key, while an older send is unanswered.
    newest_stored: HashMap<u64, u64>,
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
            newest_stored: HashMap::new(),
            margin: MAX_ANSWER_MARGIN.min(timeout / 4),
            link_failure: None,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.pending.is_empty()
    }

    pub fn add(&mut self, id: u64, call: NewCall) {
        self.pending.insert(
            id,
            Pending { call, written: false, in_doubt: false, refusal: None, lost_its_place: false },
        );
        self.unwritten.insert(id);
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
        let mut frame_bytes = 0;
        while let Some(id) = self.next_to_write() {
            if self.fail_if_overtaken(id) {
                continue;
            }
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
            (pending.written, pending.lost_its_place) = (true, false);
            self.written_bytes += pending.bytes();
            let request = Some(pending.call.request.clone());
            frame.calls.push(Call { id, timeout_ms: millis(left) as u32, request });
        }
        frame
    }

    /// Repeating a refused send behind a later one of its key would store them out of order.
    fn fail_if_overtaken(&mut self, id: u64) -> bool {
        let pending = &self.pending[&id];
        let is_passed = |key| self.newest_stored.get(key).is_some_and(|&newest| newest > id);
        if !pending.lost_its_place || !pending.call.keys.iter().any(is_passed) {
            return false;
        }
        let mut pending = self.remove(id).expect("it was just found");
        let refusal = pending.refusal.take().expect("only a refusal costs a call its place");
        let cause = format!(
            "{refusal}; it was not repeated, since a later message of its message group is stored"
        );
        pending.finish(Err(Error::new(refusal.kind(), cause)));
        true
    }

    /// Whether a refused send must wait to learn if a later one of its key has passed it.
    fn is_order_in_doubt(&self) -> bool {
        let unwritten = self.unwritten.iter().map(|id| (id, &self.pending[id]));
        unwritten.filter(|(_, it)| it.lost_its_place && !it.call.keys.is_empty()).any(
            |(id, refused)| {
                let mut later = self.pending.range(id..).map(|(_, later)| later);
                later.any(|later| later.written && later.shares_a_key_with(refused))
            },
        )
    }

    pub fn answered(&mut self, answer: Answer, now: Instant) {
        let Some(mut pending) = self.remove(answer.id) else { return };
        let error = match answer.reply {
            Some(Reply::Failure(failure)) => Error::from_failure(failure),
            Some(reply) => {
                if self.pending.first_key_value().is_some_and(|(&oldest, _)| oldest < answer.id) {
                    for &key in &pending.call.keys {
                        let newest = self.newest_stored.entry(key).or_default();
                        *newest = answer.id.max(*newest);
                    }
                }
                return pending.finish(Ok(reply));
            }
            None => Error::unreadable_answer(),
        };
        // A broker that is stopping gives up early, and another may do better.
        let passing = match error.kind() {
            ErrorKind::OutcomeUnknown => is_safe_to_repeat(&pending.call.request),
            kind => kind == ErrorKind::Unavailable,
        };
        if !passing || now + 2 * self.margin >= pending.call.deadline {
            return pending.finish(Err(error));
        }
        (pending.written, pending.lost_its_place) = (false, true);
        pending.in_doubt |= error.kind() == ErrorKind::OutcomeUnknown;
        pending.refusal = Some(error);
        self.pending.insert(answer.id, pending);
        self.unwritten.insert(answer.id);
        self.paused = true;
    }

    pub fn link_broke(&mut self, cause: String) {
        for id in self.ids_where(|it| it.written && !is_safe_to_repeat(&it.call.request)) {
            let cause = format!("lost the broker ({cause}); see whether the call took effect");
            let pending = self.remove(id).expect("it was just found");
            pending.finish(Err(Error::new(ErrorKind::OutcomeUnknown, cause)));
        }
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
        for id in self.ids_where(|pending| pending.call.deadline <= now) {
            let mut pending = self.remove(id).expect("it was just found");
            let error = self.timeout_error(&mut pending);
            pending.finish(Err(error));
        }
        self.paused = self.paused && self.is_order_in_doubt();
        let oldest_ordered = self.pending.iter().find(|(_, it)| !it.call.keys.is_empty());
        let oldest_ordered = oldest_ordered.map_or(u64::MAX, |(&id, _)| id);
        self.newest_stored.retain(|_, newest| *newest > oldest_ordered);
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

/// The key may be parked again by then, and a second skip would take another message.
fn is_safe_to_repeat(request: &Request) -> bool {
    !matches!(request, Request::Unpark(_))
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
