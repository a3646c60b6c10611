use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use tokio::time::Instant;

/// An instant that threads share without a lock. It only moves forward.
pub struct Moment {
    first: Instant,
    nanos_later: AtomicU64,
}

impl Moment {
    pub fn new(first: Instant) -> Self {
        Self { first, nanos_later: AtomicU64::new(0) }
    }

    pub fn get(&self) -> Instant {
        self.first + Duration::from_nanos(self.nanos_later.load(Ordering::Acquire))
    }

    pub fn advance(&self, to: Instant) {
        let nanos = to.saturating_duration_since(self.first).as_nanos() as u64;
        self.nanos_later.fetch_max(nanos, Ordering::AcqRel);
    }
}
