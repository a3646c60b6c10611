//! How much a master may have uncommitted. Replicas that are given more than they can sync in a
//! second look as if they hung, so the limit follows their pace, and the excess waits or is refused.

use std::collections::VecDeque;

use gimbal_replication::STALL_MS;
use gimbal_store::Position;

const MIN_BYTES: u64 = 256 << 10;
const MAX_BYTES: u64 = 32 << 20;
/// The limit is what gets committed in this time.
const SPAN_MS: u64 = STALL_MS / 2;

#[derive(Default)]
pub(super) struct Throttle {
    /// When the commit point moved, and where to. Only the first is older than the span.
    commits: VecDeque<(u64, Position)>,
}

impl Throttle {
    pub fn note(&mut self, committed: Position, now_ms: u64) {
        match self.commits.back_mut() {
            Some((_, last)) if *last >= committed => return,
            Some((last_ms, last)) if *last_ms == now_ms => *last = committed,
            _ => self.commits.push_back((now_ms, committed)),
        }
        while self.commits.get(1).is_some_and(|(time_ms, _)| time_ms + SPAN_MS <= now_ms) {
            self.commits.pop_front();
        }
    }

    /// While the replicas keep up, each commit raises it by its own size, so it doubles quickly.
    pub fn limit_bytes(&self) -> u64 {
        let (Some((from_ms, from)), Some((to_ms, to))) =
            (self.commits.front(), self.commits.back())
        else {
            return MIN_BYTES;
        };
        let on_average = (to - from) * SPAN_MS / (to_ms - from_ms).max(SPAN_MS);
        // The first may be from before a lull, which says nothing about the pace.
        let within_span = self.commits.get(1).map_or(0, |(_, second)| to - second);
        on_average.max(within_span).clamp(MIN_BYTES, MAX_BYTES)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_limit_opens_quickly_after_a_lull_and_closes_when_the_disks_slow_down() {
        let (mut throttle, mut committed, mut now_ms) = (Throttle::default(), 100, 60_000);
        throttle.note(committed, 0);
        let mut commit_all = |bytes_per_ms: u64| {
            let bytes = throttle.limit_bytes();
            (committed, now_ms) = (committed + bytes, now_ms + 1 + bytes / bytes_per_ms);
            throttle.note(committed, now_ms);
            throttle.limit_bytes()
        };
        assert_eq!([(); 9].map(|()| commit_all(1 << 20))[8], MAX_BYTES);
        assert!((900_000..=1_000_000).contains(&commit_all(2000)));
        assert_eq!(commit_all(10), MIN_BYTES);
    }
}
