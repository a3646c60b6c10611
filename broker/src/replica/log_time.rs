//! A master's log time, on which every duration and every request's deadline runs.

use gimbal_delivery::{Lifetime, State};
use gimbal_planted::Bug;

use super::Now;
use crate::peer::LogDeadline;

/// How much of the last master's silence a new one counts. An election then costs a lease next to
/// nothing, and a long outage does not use up the duplicate window.
const MAX_SILENCE_MS: u64 = 2000;

pub(super) struct LogClock {
    now_ms: u64,
    seen: Now,
}

impl LogClock {
    /// `silent_ms` has passed since this node last heard of the master before it.
    pub fn resume(state: &State, now: Now, silent_ms: u64) -> Self {
        let now_ms = state.resume_log_time(now.unix_ms, silent_ms.min(MAX_SILENCE_MS));
        Self { now_ms, seen: now }
    }

    pub fn at(&self, now: Now) -> u64 {
        if Bug::LeasesOnWallClock.is_planted() {
            return self.now_ms.max(now.unix_ms);
        }
        if Bug::WindowOnWallClock.is_planted() {
            return self.now_ms + now.unix_ms.saturating_sub(self.seen.unix_ms);
        }
        self.now_ms + (now.steady_ms - self.seen.steady_ms)
    }

    pub fn advance(&mut self, now: Now) -> u64 {
        (self.now_ms, self.seen) = (self.at(now), now);
        self.now_ms
    }
}

pub(super) fn lifetime(deadline: LogDeadline, state: &State) -> Lifetime {
    let since_ms = state.carry_over(deadline.since.epoch, deadline.since.ms);
    Lifetime {
        since_ms,
        until_ms: deadline.until_ms.min(since_ms.saturating_add(deadline.within_ms)),
    }
}
