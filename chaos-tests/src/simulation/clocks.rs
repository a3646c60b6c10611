//! Each machine's two clocks, and the freezes that stop a process or its whole machine.

use gimbal_broker::simulation::Now;

use super::World;
use super::network::Host;

const UNIX_ORIGIN_MS: u64 = 1_800_000_000_000;
/// A master takes clocks that are this close for equal.
const TOLERANCE_MS: u64 = 1000;

#[derive(Default)]
pub(super) struct Clock {
    /// How far the wall clock is ahead of the truth.
    offset_ms: i64,
    /// The same, for a moment only.
    leap_ms: i64,
    /// The true time of which the monotonic clock shows nothing.
    missed_ms: u64,
    /// With when it began.
    freeze: Option<(Freeze, u64)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Freeze {
    /// As by SIGSTOP: the clocks go on.
    Process,
    /// As a paused virtual machine, whose clocks stand still too.
    Machine,
}

/// How far a master's wall time may have been from the truth, by the rules of `docs/time.md`.
#[derive(Default)]
pub(super) struct WallError {
    ahead_ms: u64,
    behind_ms: u64,
    /// Nothing while every clock has been exact.
    tolerance_ms: u64,
    /// A step within the tolerance is followed, and from there a clock that is a little further off.
    second_step_ms: u64,
}

impl WallError {
    pub fn ahead_ms(&self) -> u64 {
        self.ahead_ms + self.tolerance_ms + self.second_step_ms
    }

    pub fn behind_ms(&self) -> u64 {
        self.behind_ms + self.tolerance_ms + self.second_step_ms
    }

    fn allow_second_step(&mut self, step_ms: u64) {
        if step_ms <= TOLERANCE_MS {
            self.second_step_ms = self.second_step_ms.max(step_ms);
        }
    }

    fn allow(&mut self, offset_ms: i64) {
        let side = if offset_ms > 0 { &mut self.ahead_ms } else { &mut self.behind_ms };
        *side = offset_ms.unsigned_abs().max(*side);
    }
}

/// What a process has heard of the wall time.
#[derive(Default)]
pub(super) struct Hearsay {
    /// From a master, or as one: how old that news was when it came.
    age_ms: Option<u64>,
    /// How wrong each slave's clock was that it has been told.
    errors_ms: Vec<i64>,
}

impl Clock {
    pub fn is_frozen(&self) -> bool {
        self.freeze.is_some()
    }

    pub fn has_been_paused(&self) -> bool {
        self.missed_ms > 0
    }

    pub fn missed_ms(&self) -> u64 {
        self.missed_ms
    }

    pub fn is_right(&self) -> bool {
        self.offset_ms == 0 && !matches!(self.freeze, Some((Freeze::Machine, _)))
    }
}

pub(super) fn unix_ms(true_ms: u64) -> u64 {
    UNIX_ORIGIN_MS + true_ms
}

impl World {
    pub(super) fn clock_of(&self, index: Host) -> Now {
        let clock = &self.brokers[index].clock;
        Now {
            steady_ms: self.now_ms - clock.missed_ms,
            unix_ms: unix_ms(self.now_ms).saturating_add_signed(clock.offset_ms + clock.leap_ms),
        }
    }

    pub(super) fn set_clock(&mut self, index: Host, offset_ms: i64) {
        if self.brokers[index].clock.offset_ms == offset_ms {
            return;
        }
        self.note(format_args!("b{index}'s clock is off by {offset_ms} ms"));
        self.brokers[index].clock.offset_ms = offset_ms;
        let mut offsets: Vec<_> = self.brokers.iter().map(|it| it.clock.offset_ms).collect();
        offsets.sort_unstable();
        self.wall_error.allow(offsets[offsets.len() / 2]);
        self.wall_error.tolerance_ms = TOLERANCE_MS;
        self.wall_error.allow_second_step(offset_ms.unsigned_abs().saturating_sub(TOLERANCE_MS));
        self.allow_for_leap_of_wrong_clock(index);
    }

    /// A leap that is too large to follow may land a wrong clock within the tolerance.
    fn allow_for_leap_of_wrong_clock(&mut self, index: Host) {
        let Clock { offset_ms, leap_ms, .. } = self.brokers[index].clock;
        if leap_ms != 0 {
            self.wall_error.allow_second_step((offset_ms + leap_ms).unsigned_abs());
        }
    }

    pub(super) fn hear_master_s_time(&mut self, index: Host, told_ms: u64) {
        let age_ms = self.now_ms - told_ms;
        let Some(process) = self.running(index) else { return };
        process.hearsay.age_ms = Some(age_ms);
    }

    pub(super) fn hear_slave_s_time(&mut self, index: Host, told_unix_ms: u64) {
        let error_ms = told_unix_ms as i64 - unix_ms(self.now_ms) as i64;
        if let Some(process) = self.running(index).filter(|it| it.hearsay.age_ms.is_none()) {
            process.hearsay.errors_ms.push(error_ms);
        }
    }

    /// A master goes on from what the last one told it. If none has, it cannot wait out a leap, and
    /// believes the clocks that it sees first.
    pub(super) fn allow_for_first_impression(&mut self, master: Host) {
        let Clock { offset_ms, leap_ms, .. } = self.brokers[master].clock;
        let Some(process) = &mut self.brokers[master].process else { return };
        match process.hearsay.age_ms {
            Some(age_ms) => self.wall_error.allow(-(age_ms as i64)),
            None => self.wall_error.allow(offset_ms + leap_ms),
        }
        process.hearsay.errors_ms.drain(..).for_each(|error_ms| self.wall_error.allow(error_ms));
    }

    /// A leap that is under way is not prolonged.
    pub(super) fn leap(&mut self, index: Host, by_ms: i64, for_ms: u64) {
        if self.brokers[index].clock.leap_ms != 0 {
            return;
        }
        self.note(format_args!("b{index}'s clock leaps by {by_ms} ms for {for_ms} ms"));
        self.brokers[index].clock.leap_ms = by_ms;
        self.wall_error.tolerance_ms = TOLERANCE_MS;
        self.wall_error.allow_second_step(by_ms.unsigned_abs());
        // A clock that is a little off may have been followed, and from there this is a small step.
        let is_near = |offset_ms: i64| {
            offset_ms != 0
                && offset_ms.unsigned_abs() <= TOLERANCE_MS
                && offset_ms.abs_diff(by_ms) <= TOLERANCE_MS
        };
        if self.brokers.iter().any(|broker| is_near(broker.clock.offset_ms)) {
            self.wall_error.allow_second_step(by_ms.unsigned_abs().saturating_sub(TOLERANCE_MS));
        }
        self.allow_for_leap_of_wrong_clock(index);
        self.after(for_ms, move |world| world.brokers[index].clock.leap_ms = 0);
    }

    pub(super) fn freeze(&mut self, index: Host, freeze: Freeze, for_ms: u64) {
        if self.running(index).is_none() {
            return;
        }
        self.note(format_args!("b{index} freezes for {for_ms} ms: {freeze:?}"));
        let begun = Some((freeze, self.now_ms));
        self.brokers[index].clock.freeze = begun;
        self.after(for_ms, move |world| {
            if world.brokers[index].clock.freeze == begun {
                world.thaw(index);
            }
        });
    }

    pub(super) fn thaw(&mut self, index: Host) {
        let Some((freeze, since_ms)) = self.brokers[index].clock.freeze.take() else { return };
        self.note(format_args!("b{index} wakes"));
        if freeze == Freeze::Machine {
            let (missed_ms, clock) = (self.now_ms - since_ms, &mut self.brokers[index].clock);
            clock.missed_ms += missed_ms;
            let offset_ms = clock.offset_ms - missed_ms as i64;
            // The time that it keeps to has stood still too, so the true one comes as a leap.
            let hearsay = self.running(index).and_then(|it| it.hearsay.age_ms.as_mut());
            hearsay.into_iter().for_each(|age_ms| *age_ms += missed_ms);
            self.set_clock(index, offset_ms);
            let noticed_ms = self.random.u64(..3000);
            self.after(noticed_ms, move |world| world.set_clock(index, 0));
        }
        self.read_backlog(index);
    }
}
