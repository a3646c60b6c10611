//! Since when a request has been on this node.
//!
//! The moment of reading does not tell: a frozen node wakes with old requests in its accept queue,
//! its sockets and its own buffers. So a request counts from the last moment at which those were
//! known to be empty.

mod frames;
mod inlet;
mod moment;
#[cfg(test)]
mod tests;
mod ticker;
mod watch;

use std::time::Duration;

use gimbal_broker::Deadline;
use tokio::time::Instant;

pub use self::frames::frames;
pub use self::inlet::{Inlet, Intake};
pub use self::ticker::Ticker;
pub use self::watch::Watch;

/// How far a healthy node's knowledge of a socket may be behind. This much is not taken from a
/// client's timeout.
const USUAL_LAG: Duration = Duration::from_millis(250);

#[derive(Clone, Copy, Debug)]
pub struct Arrival {
    since: Instant,
    /// When the client's timeout is taken to have begun.
    counted_from: Instant,
}

impl Arrival {
    /// Of a request that has just been read, and was not here before `since`.
    pub fn since(since: Instant) -> Self {
        Self { since, counted_from: Instant::now().min(since + USUAL_LAG) }
    }

    /// Of a request that took from this until `last` to arrive. A slow link costs it none of its time.
    fn until(self, last: Self) -> Self {
        Self { counted_from: last.counted_from, ..self }
    }

    /// For a request that may be held for `hold`.
    pub fn deadline(self, hold: Duration) -> Deadline {
        Deadline { since: self.since, at: self.counted_from + hold }
    }
}
