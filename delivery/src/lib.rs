//! Who gets which message, and when. `docs/delivery.md` states the rules.
//!
//! The master's [`Dispatcher`] decides, and writes each decision as a record. Every replica's
//! [`State`] is a fold over those records. This crate is pure: it is handed the time, and reaches
//! the log through [`Journal`].

mod catalog;
mod classic;
mod clock;
mod counting;
mod crew;
mod dispatcher;
pub mod effort;
mod filter;
mod followers;
mod history;
mod journal;
mod losses;
mod notes;
mod producers;
mod queue_activity;
mod refusals;
mod reply;
mod report;
mod request;
mod salvage;
mod signature;
mod snapshot;
mod sorted;
mod space;
mod state;
mod subscription;
mod subscriptions;
#[cfg(test)]
mod tests;
mod timers;
mod transactions;
mod window;

pub use catalog::{DEAD_LETTER_PREFIX, RETRY_PREFIX};
pub use classic::{
    Bounds, ClassicReply, Commit, CrewRequest, Line, Progress, Pull, Pulled, QueueRequest,
    ReadUnder, Retry, Roll, SendBack,
};
pub use dispatcher::{Dispatcher, Retention, Settings};
pub use filter::{Attributes, Filter, FilterError};
pub use journal::{Clocks, Journal, Turn};
pub use losses::{Casualty, Loss};
pub use refusals::RefusedClient;
pub use reply::{
    Answer, Delivery, KeyReport, Receipt, Refusal, Release, ReplicaReport, Reply, Stored, Survey,
    Undecided,
};
pub use report::{
    CountedBy, Counts, Fate, Found, GroupReport, GroupWithoutProgress, LagCause, LockReport, Move,
    Place, QueueReport, ResetCounts, SubscriptionReport, TopicDetails, TopicReport,
};
pub use request::{
    Browse, CallerId, Decision, GroupRequest, Half, Handle, Hold, Lifetime, Member, Outgoing,
    Receive, Request, Sequence, Sign, Target, TopicRequest,
};
pub use salvage::Salvaging;
pub use signature::Signature;
pub use snapshot::BadSnapshot;
pub use space::{CopyEstimate, SegmentCopies, TimerSweep};
pub use state::{FrozenState, State, Summary};

/// The hash by which the log knows a message group, a tag or a client; 0 for none.
pub fn mark(text: &str) -> u64 {
    if text.is_empty() { 0 } else { xxhash_rust::xxh3::xxh3_64(text.as_bytes()).max(1) }
}
