//! Keeps one request from ending a whole replica group.
//!
//! A master that panics over a request names it to the other replicas before it aborts. They refuse
//! it for a while, whichever router or client repeats it.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Once;

use gimbal_delivery::{Request, TopicRequest};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

const QUARANTINE_MS: u64 = 600_000;
const MAX_QUARANTINED: usize = 1000;

/// The same for a request and its repeats.
pub type Signature = u64;
type Report = Box<dyn Fn(Signature)>;

thread_local! {
    static DECIDING: RefCell<Option<Rc<Request>>> = const { RefCell::new(None) };
    static REPORT: RefCell<Option<Report>> = const { RefCell::new(None) };
}

/// Each with when it ends.
#[derive(Default)]
pub(super) struct Quarantine(BTreeMap<Signature, u64>);

impl Quarantine {
    pub fn add(&mut self, signature: Signature, now_ms: u64) {
        tracing::error!(
            "a master aborted over a request, which is refused for ten minutes; report that master's log as a bug"
        );
        if self.0.len() < MAX_QUARANTINED {
            self.0.insert(signature, now_ms + QUARANTINE_MS);
        }
    }

    pub fn holds(&mut self, request: &Request, now_ms: u64) -> bool {
        self.0.retain(|_, until_ms| now_ms < *until_ms);
        !self.0.is_empty() && self.0.contains_key(&signature(request))
    }
}

pub(super) fn signature(request: &Request) -> Signature {
    if let Request::Topic { request: TopicRequest::Send { messages, .. }, .. } = request {
        return messages.iter().fold(0, |sum, it| xxh3_64_with_seed(&it.fingerprint, sum));
    }
    let mut request = request.clone();
    if let Some(wait_ms) = request.wait_ms() {
        *wait_ms = 0;
    }
    // Only what a master asks of itself cannot be encoded.
    xxh3_64(&postcard::to_stdvec(&request).unwrap_or_default())
}

/// Blames `request` for any panic in `decide`.
pub(super) fn deciding(request: Request, decide: impl FnOnce(&Request)) {
    let request = Rc::new(request);
    DECIDING.set(Some(request.clone()));
    decide(&request);
    DECIDING.set(None);
}

/// A panic over a request on this thread calls `report`, before the process ends.
pub(crate) fn report_panics(report: impl Fn(Signature) + 'static) {
    static HOOK: Once = Once::new();
    REPORT.set(Some(Box::new(report)));
    HOOK.call_once(|| {
        let earlier = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            if let (Some(request), Some(report)) = (DECIDING.take(), REPORT.take()) {
                report(signature(&request));
            }
            earlier(panic);
        }));
    });
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_panic_names_the_request_that_was_being_decided_and_no_other() {
        for (in_decision, expected) in
            [(true, Some(signature(&Request::ListGroups))), (false, None)]
        {
            let (sender, reported) = std::sync::mpsc::channel();
            let thread = std::thread::spawn(move || {
                report_panics(move |signature| sender.send(signature).unwrap());
                deciding(Request::ListGroups, |_| assert!(!in_decision, "a broken invariant"));
                panic!("another");
            });
            assert!(thread.join().is_err());
            assert_eq!(reported.try_recv().ok(), expected);
        }
    }
}
