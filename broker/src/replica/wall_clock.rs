//! The Unix time that a master trusts, for due times, stamps and retention.
//!
//! It is the median of the replica group's clocks, and a leap of that counts only once it has lasted.
//! Every clock is kept as its offset from this node's monotonic one.

use std::collections::BTreeMap;

use gimbal_planted::Bug;

use super::Now;

/// Clocks that are this close agree, and a step this small is no leap.
const TOLERANCE_MS: u64 = 1000;
/// How long a leap must last if other nodes confirm it, and if there is none to ask.
const CONFIRMED_LEAP_MS: u64 = 10_000;
const LONE_LEAP_MS: u64 = 30_000;
/// After a restart there is no time to keep to, so timers wait this long for the first to prove a leap.
const PROBATION_MS: u64 = 1000;
/// A slave's last word counts for this long after its link has broken.
const SAMPLE_MS: u64 = 120_000;

/// Unix time less this node's monotonic time.
pub(super) type Offset = i64;

pub(super) struct WallClock {
    trusted: Offset,
    /// Until then `trusted` is only where the log left off, and the first median replaces it.
    is_settled: bool,
    /// By broker, each with when it came.
    slaves: BTreeMap<String, (Offset, u64)>,
    /// Where the median has leapt to, and since when.
    leap: Option<(Offset, u64)>,
    /// Where the log left off, and when the first median replaced that.
    probation: Option<(Offset, u64)>,
    is_own_off: bool,
}

pub(super) fn offset_of(unix_ms: u64, steady_ms: u64) -> Offset {
    // A peer's number is not to overflow anything.
    unix_ms.min(1 << 62) as i64 - steady_ms as i64
}

impl WallClock {
    /// Goes on from the last master's time if this node knows that, and otherwise from the log's.
    pub fn resume(last_master: Option<Offset>, last_record_ms: u64, now: Now) -> Self {
        let logged_ms = if last_record_ms == 0 { now.unix_ms } else { last_record_ms };
        let logged = offset_of(logged_ms, now.steady_ms);
        Self {
            trusted: last_master.unwrap_or(logged),
            probation: None,
            is_settled: last_master.is_some(),
            slaves: BTreeMap::new(),
            leap: None,
            is_own_off: false,
        }
    }

    pub fn on_slave(&mut self, broker: &str, unix_ms: u64, now: Now) {
        self.slaves.insert(broker.into(), (offset_of(unix_ms, now.steady_ms), now.steady_ms));
    }

    /// A clock that was off may have been put right since, and must not confirm another's error.
    pub fn on_slave_gone(&mut self, broker: &str) {
        if self.slaves.get(broker).is_some_and(|(offset, _)| !agree(*offset, self.trusted)) {
            self.slaves.remove(broker);
        }
    }

    /// `awaited` slaves must have told their time before there is one to trust.
    pub fn advance(&mut self, now: Now, awaited: usize) {
        let own = offset_of(now.unix_ms, now.steady_ms);
        if Bug::TrustClockLeaps.is_planted() {
            (self.trusted, self.is_settled) = (own, true);
            return;
        }
        self.slaves.retain(|_, (_, heard_ms)| now.steady_ms < *heard_ms + SAMPLE_MS);
        // A master that waits for its slaves is not alone, and must not go by its own clock.
        if self.slaves.len() < if self.is_settled { awaited.min(1) } else { awaited } {
            self.leap = None;
            return;
        }
        let median = self.median(own);
        if !self.is_settled {
            self.probation = Some((self.trusted, now.steady_ms));
        }
        self.probation.take_if(|(_, since_ms)| now.steady_ms >= *since_ms + PROBATION_MS);
        if !self.is_settled || agree(median, self.trusted) || self.has_lasted(median, now) {
            (self.trusted, self.is_settled, self.leap) = (median, true, None);
        }
        let is_own_off = !agree(own, median);
        if is_own_off && !self.is_own_off {
            tracing::warn!(
                ahead_ms = own - median,
                "this machine's clock differs from the other replicas', so theirs is used; set it right"
            );
        }
        self.is_own_off = is_own_off;
    }

    /// Of two in the middle, the one that is nearer to the time so far. This node's own clock stands
    /// for any that it agrees with, since the others are known only through the network.
    fn median(&self, own: Offset) -> Offset {
        let is_own = |(offset, _): &(Offset, u64)| agree(*offset, own);
        if self.slaves.values().all(is_own) {
            return own;
        }
        let mut all = Vec::from_iter(self.slaves.values().map(|(offset, _)| *offset).chain([own]));
        all.sort_unstable();
        let (lower, upper) = (all[(all.len() - 1) / 2], all[all.len() / 2]);
        let median = if lower.abs_diff(self.trusted) <= upper.abs_diff(self.trusted) {
            lower
        } else {
            upper
        };
        if agree(median, own) { own } else { median }
    }

    fn has_lasted(&mut self, median: Offset, now: Now) -> bool {
        let wait_ms = if self.slaves.is_empty() { LONE_LEAP_MS } else { CONFIRMED_LEAP_MS };
        if let Some((_, since_ms)) = self.leap.filter(|(leapt_to, _)| agree(*leapt_to, median)) {
            return now.steady_ms >= since_ms + wait_ms;
        }
        self.leap = Some((median, now.steady_ms));
        tracing::warn!(
            leap_ms = median - self.trusted,
            wait_ms,
            "the clock has leapt; due times and stamps follow only if that lasts, so check it"
        );
        false
    }

    pub fn trusted(&self) -> Option<Offset> {
        self.is_settled.then_some(self.trusted)
    }

    pub fn is_in_doubt(&self) -> bool {
        self.leap.is_some()
    }

    pub fn now_ms(&self, now: Now) -> u64 {
        now.steady_ms.saturating_add_signed(self.trusted)
    }

    /// While a leap is in doubt, a timer must be due by either time.
    pub fn due_ms(&self, now: Now) -> u64 {
        let others = [self.leap, self.probation].into_iter().flatten().map(|(other, _)| other);
        let earlier =
            others.filter(|other| !agree(*other, self.trusted)).fold(self.trusted, i64::min);
        now.steady_ms.saturating_add_signed(earlier)
    }

    /// How far a slave's clock is ahead of the trusted time.
    pub fn ahead_ms(&self, broker: &str) -> Option<i64> {
        self.slaves.get(broker).map(|(offset, _)| offset - self.trusted)
    }
}

fn agree(one: Offset, other: Offset) -> bool {
    one.abs_diff(other) <= TOLERANCE_MS
}

#[cfg(test)]
mod tests {
    use super::*;

    const ORIGIN_MS: u64 = 1_800_000_000_000;
    const DAY_MS: i64 = 86_400_000;

    /// Shows the clock its own error and its slaves', and gives those of its stamps and due times.
    fn errors_at(clock: &mut WallClock, steady_ms: u64, own: i64, slaves: &[i64]) -> (i64, i64) {
        let unix_ms = |error| (ORIGIN_MS + steady_ms).saturating_add_signed(error);
        let now = Now { steady_ms, unix_ms: unix_ms(own) };
        for (index, error) in slaves.iter().enumerate() {
            clock.on_slave(&index.to_string(), unix_ms(*error), now);
        }
        clock.advance(now, slaves.len());
        let error = |time_ms: u64| time_ms as i64 - unix_ms(0) as i64;
        (error(clock.now_ms(now)), error(clock.due_ms(now)))
    }

    fn right_clock() -> WallClock {
        WallClock::resume(Some(ORIGIN_MS as i64), 0, Now { steady_ms: 0, unix_ms: ORIGIN_MS })
    }

    #[test]
    fn alone_it_trusts_only_a_leap_that_lasts() {
        let clock = &mut right_clock();
        assert_eq!(errors_at(clock, 100, DAY_MS, &[]), (0, 0));
        assert_eq!(errors_at(clock, 400, 0, &[]), (0, 0));
        assert_eq!(errors_at(clock, 500, -DAY_MS, &[]), (0, -DAY_MS));
        assert_eq!(errors_at(clock, 600, DAY_MS, &[]), (0, 0));
        assert_eq!(errors_at(clock, 599 + LONE_LEAP_MS, DAY_MS, &[]), (0, 0));
        assert_eq!(errors_at(clock, 600 + LONE_LEAP_MS, DAY_MS, &[]), (DAY_MS, DAY_MS));
    }

    #[test]
    fn one_wrong_clock_never_counts_beside_a_right_one() {
        for (own, slaves) in
            [(DAY_MS, &[0, 0][..]), (-DAY_MS, &[0]), (0, &[DAY_MS]), (0, &[-DAY_MS, 0])]
        {
            let clock = &mut right_clock();
            for steady_ms in [100, 100_000] {
                assert_eq!(errors_at(clock, steady_ms, own, slaves), (0, 0), "{own} {slaves:?}");
            }
        }
    }

    #[test]
    fn a_master_that_waits_for_its_slaves_does_not_go_by_its_own_clock() {
        let clock = &mut right_clock();
        for steady_ms in [100, 100_000] {
            clock.advance(Now { steady_ms, unix_ms: ORIGIN_MS + DAY_MS as u64 + steady_ms }, 1);
        }
        assert_eq!(errors_at(clock, 100_100, DAY_MS, &[0]), (0, 0));
    }

    #[test]
    fn a_slave_that_has_long_gone_holds_back_no_correction() {
        let clock = &mut right_clock();
        errors_at(clock, 100, 0, &[0]);
        errors_at(clock, 100 + SAMPLE_MS, DAY_MS, &[]);
        assert_eq!(errors_at(clock, 100 + SAMPLE_MS + LONE_LEAP_MS, DAY_MS, &[]), (DAY_MS, DAY_MS));
    }

    #[test]
    fn a_slave_that_went_during_a_leap_confirms_no_later_one() {
        let clock = &mut right_clock();
        errors_at(clock, 100, 0, &[0, DAY_MS]);
        clock.on_slave_gone("1");
        for steady_ms in [200, 60_000] {
            assert_eq!(errors_at(clock, steady_ms, DAY_MS, &[0]), (0, 0));
        }
    }

    #[test]
    fn after_a_restart_the_first_median_counts_for_stamps_and_soon_for_timers() {
        let now = Now { steady_ms: 0, unix_ms: ORIGIN_MS };
        let clock = &mut WallClock::resume(None, ORIGIN_MS - 3_600_000, now);
        clock.advance(now, 2);
        assert_eq!(clock.trusted(), None);
        assert_eq!(errors_at(clock, 10, DAY_MS, &[DAY_MS, DAY_MS]), (DAY_MS, -3_600_000));
        assert_eq!(errors_at(clock, 310, DAY_MS, &[0, 0]), (DAY_MS, -3_600_000));
        assert_eq!(errors_at(clock, 10 + PROBATION_MS, DAY_MS, &[0, 0]), (DAY_MS, 0));
        assert_eq!(errors_at(clock, 310 + CONFIRMED_LEAP_MS, DAY_MS, &[0, 0]), (0, 0));
    }
}
