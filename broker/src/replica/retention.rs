//! When a master lets segments expire, ends one, and has snapshots taken.
//!
//! A segment is unlinked two snapshots after it expires, so a size limit leaves room for those.

use std::collections::BTreeMap;

use gimbal_delivery::{Retention, State};
use gimbal_store::record::QueueId;
use gimbal_store::{Position, Store};

use super::Now;

/// Segments of one expiry, which bounds the work that it begins with.
const MAX_SEGMENTS: usize = 64;
const MAX_CHECKPOINT_WAIT_MS: u64 = 60_000;

/// A size limit holds at least this many segments.
pub(crate) const MIN_SEGMENTS: u64 = 16;

/// Expiry cannot be undone, and a clock that is wrong would expire everything at once. So after a
/// leap in time, or a long stop, nothing expires by age for a while.
pub(super) struct Leaps {
    seen: Now,
    wary_until_ms: u64,
}

impl Leaps {
    pub fn new(state: &State, now: Now) -> Self {
        let unix_ms = Some(state.last_record_ms()).filter(|ms| *ms > 0).unwrap_or(now.unix_ms);
        Self { seen: Now { unix_ms, ..now }, wary_until_ms: 0 }
    }

    pub fn temper(&mut self, retention: Retention, now: Now) -> Retention {
        let (seen, span_ms) = (std::mem::replace(&mut self.seen, now), retention.age_ms / 8);
        let leap_ms = now.unix_ms.saturating_sub(seen.unix_ms + (now.steady_ms - seen.steady_ms));
        if leap_ms > span_ms {
            self.wary_until_ms = now.steady_ms + span_ms;
            tracing::warn!(
                leap_ms,
                wait_ms = span_ms,
                "the clock has leapt, or the log has rested for long; expiry by age waits, so \
                 check this machine's clock"
            );
        }
        let is_wary = now.steady_ms < self.wary_until_ms;
        Retention { age_ms: if is_wary { u64::MAX } else { retention.age_ms }, ..retention }
    }
}

/// Where the log should start, if not where it does, and where its queues then do.
pub(super) fn due(
    retention: Retention,
    store: &Store,
    state: &State,
    now_ms: u64,
) -> Option<(Position, BTreeMap<QueueId, u64>)> {
    let from = state.retained_from();
    let mut excess = retention.bytes.map_or(0, |limit| {
        let sealed: u64 = store.sealed_segments(from).map(|segment| segment.bytes).sum();
        let per_log_byte = (sealed + 1) as f64 / (store.tail().0 - from + 1) as f64;
        let budget = budget(limit, per_log_byte, store, state);
        (sealed + store.end() - store.tail().0).saturating_sub(budget)
    });
    let due = store.sealed_segments(from).take(MAX_SEGMENTS).take_while(|segment| {
        let is_due = excess > 0 || segment.newest_ms.saturating_add(retention.age_ms) <= now_ms;
        excess = excess.saturating_sub(segment.bytes);
        is_due
    });
    let cut = due.last()?.range.end;
    Some((cut, store.queue_ends(from..cut).collect()))
}

/// What must be carried forward gets twice its size, or it would be copied round and round.
fn budget(limit: u64, per_log_byte: f64, store: &Store, state: &State) -> u64 {
    let interval = store.snapshot_interval().min(longest_interval(limit, store));
    let on_disk = |log_bytes: u64| (log_bytes as f64 * per_log_byte) as u64;
    let headroom = on_disk(2 * (interval + store.segment_bytes())) + 3 * store.snapshot_bytes();
    let kept = on_disk(2 * (state.withheld_bytes() + store.segment_bytes()));
    limit.saturating_sub(headroom).max(limit / 4).max(kept)
}

fn longest_interval(limit: u64, store: &Store) -> u64 {
    (limit / 8).max(store.segment_bytes())
}

/// A quiet log would otherwise keep its last segment, and the messages in it, for ever.
pub(super) fn ends_segment(retention: Retention, store: &Store, now_ms: u64) -> bool {
    store.tail().1.is_some_and(|first_ms| now_ms.saturating_sub(first_ms) >= retention.age_ms / 8)
}

/// `bytes` and `waited_ms` count from the last checkpoint.
pub(super) fn wants_checkpoint(
    retention: Retention,
    store: &Store,
    state: &State,
    bytes: u64,
    waited_ms: u64,
) -> bool {
    let awaits_unlinking = store.start() < state.retained_from();
    retention.bytes.is_some_and(|limit| bytes >= longest_interval(limit, store))
        || awaits_unlinking && waited_ms >= MAX_CHECKPOINT_WAIT_MS.min(retention.age_ms / 16)
}
