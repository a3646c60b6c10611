//! What a router and a master say to each other. New variants go at the end of their enum.

use gimbal_delivery::{Refusal, Reply, Request};
use serde::{Deserialize, Serialize};

/// The id of a request that wants no answer.
pub(crate) const NOBODY: u64 = 0;

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Forward {
    Request {
        id: u64,
        /// How long the master may hold it while it cannot commit.
        hold_ms: u32,
        request: Request,
    },
    Cancel(u64),
}

#[derive(Debug, Serialize, Deserialize)]
#[allow(clippy::large_enum_variant, reason = "nearly every one is an answer")]
pub(crate) enum Returned {
    Answer(u64, Outcome),
    /// Shows the master alive, and says why it cannot commit, if it cannot.
    Pulse(Option<String>),
}

pub type Outcome = Result<Reply, Denial>;

/// This copy of the request had no effect.
#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Denial {
    Refused(Refusal),
    Blocked(String),
    Overloaded,
}
