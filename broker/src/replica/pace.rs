//! When a master writes what it has decided. Each commit costs every replica an fsync and several
//! wake-ups, so few large ones are cheaper than many that overlap.

use gimbal_replication::{Durability, Master};
use gimbal_store::{Position, Store};

use super::waiting::Unreleased;

/// This much is written whatever else is under way.
const FULL_BYTES: u64 = 128 << 10;
/// How long records wait for the slaves to sync the last write.
const SLAVES_MS: u64 = 10;
/// Records also wait for the callers that were just answered to come back: for a multiple of the time
/// that their write took, so that fast disks keep their latency.
const LINGER_FACTOR: u64 = 3;
pub const MAX_LINGER_MS: u64 = 4;
/// This many share a commit's cost well enough. Waiting for more would leave the disks idle.
const ENOUGH_CALLERS: usize = 32;

#[derive(Default)]
pub(super) struct Pace {
    /// Since the last write.
    requests: usize,
    /// The callers that were answered last, less the requests that have come since. A lone caller
    /// thus never waits.
    expected: usize,
    linger_until_ms: u64,
    written_ms: u64,
    /// The slaves have been asked to say when they have written up to here.
    reported_to: Position,
}

impl Pace {
    pub fn on_request(&mut self) {
        self.requests += 1;
        self.expected = self.expected.saturating_sub(1);
    }

    pub fn on_answered(&mut self, callers: usize, now_ms: u64) {
        if callers > 0 {
            self.expected = if callers < ENOUGH_CALLERS { callers } else { 0 };
            let linger_ms = MAX_LINGER_MS.min(LINGER_FACTOR * (now_ms - self.written_ms));
            self.linger_until_ms = now_ms + linger_ms;
        }
    }

    pub fn on_written(&mut self, end: Position, is_reported: bool, now_ms: u64) {
        (self.requests, self.written_ms) = (0, now_ms);
        if is_reported {
            self.reported_to = end;
        }
    }

    /// In how many milliseconds the staged records are due. `None` if there are none, or if they
    /// wait for an event.
    pub fn due_in_ms(
        &self,
        store: &Store,
        master: &Master,
        unreleased: &Unreleased,
        now_ms: u64,
    ) -> Option<u64> {
        let staged_bytes = store.end() - store.written();
        if staged_bytes == 0 {
            return None;
        }
        if staged_bytes >= FULL_BYTES || unreleased.awaits(Durability::WrittenHere) {
            return Some(0);
        }
        let is_busy = if unreleased.awaits(Durability::WrittenEverywhere) {
            // A send that waits only for the master's fsync must not wait for a slave.
            master.reached(Durability::WrittenEverywhere) < self.reported_to
                && !unreleased.awaits(Durability::SyncedHere)
        } else {
            store.is_syncing()
                || master.committed() < store.written()
                    && now_ms < self.written_ms + SLAVES_MS
                    && !unreleased.awaits(Durability::SyncedHere)
        };
        let expects_more = self.expected > 0 && self.requests < ENOUGH_CALLERS;
        let linger_ms = if expects_more { self.linger_until_ms.saturating_sub(now_ms) } else { 0 };
        (!is_busy).then_some(linger_ms)
    }
}
