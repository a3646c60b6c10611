//! What a router has heard of a replica group's log time, from which it makes deadlines.
//!
//! It is pure. Local times are milliseconds on this node's monotonic clock.

use std::collections::VecDeque;

use crate::peer::{LogDeadline, LogTime};

/// Over three minutes' worth, which is longer than any call waits.
const MAX_PULSES: usize = 1024;
/// How far the log time is taken to have run on unheard. It stands still while there is no master,
/// so counting a longer silence would give a request more time than it has.
const MAX_UNHEARD_MS: u64 = 5000;

#[derive(Default)]
pub struct MasterClock {
    /// Each with the local time at which it came.
    pulses: VecDeque<(u64, LogTime)>,
}

impl MasterClock {
    pub fn on_pulse(&mut self, local_ms: u64, time: LogTime) {
        if self.pulses.len() == MAX_PULSES {
            self.pulses.pop_front();
        }
        self.pulses.push_back((local_ms, time));
    }

    /// For a request that its client sent after `since_ms` and gives up at `at_ms`, on its way to the
    /// master that pulsed last. `None` before the first pulse.
    pub fn deadline(&self, since_ms: u64, at_ms: u64) -> Option<LogDeadline> {
        let &(last_ms, last) = self.pulses.back()?;
        let until_ms = (last.ms + at_ms).saturating_sub(last_ms);
        let timeout_ms = at_ms.saturating_sub(since_ms);
        // A pulse of the same millisecond may have come after a pause that no clock shows.
        let heard = self.pulses.partition_point(|(local_ms, _)| *local_ms < since_ms);
        let (heard_ms, time) = self.pulses[heard.saturating_sub(1)];
        let since =
            LogTime { ms: time.ms.saturating_sub(heard_ms.saturating_sub(since_ms)), ..time };
        let unheard_ms = since_ms.saturating_sub(heard_ms).min(MAX_UNHEARD_MS);
        Some(LogDeadline { since, within_ms: timeout_ms + unheard_ms, until_ms })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn end_ms(clock: &MasterClock, since_ms: u64, at_ms: u64) -> u64 {
        let LogDeadline { since, within_ms, until_ms } = clock.deadline(since_ms, at_ms).unwrap();
        until_ms.min(since.ms + within_ms)
    }

    #[test]
    fn a_pause_that_the_local_clock_does_not_show_gives_an_old_request_no_new_time() {
        let mut clock = MasterClock::default();
        assert_eq!(clock.deadline(0, 3000), None);
        clock.on_pulse(1000, LogTime { epoch: 1, ms: 50_000 });
        assert_eq!(end_ms(&clock, 1100, 4100), 53_100);
        clock.on_pulse(1200, LogTime { epoch: 1, ms: 118_200 });
        assert_eq!(end_ms(&clock, 1100, 4100), 53_100);
        assert_eq!(end_ms(&clock, 1300, 4300), 121_300);
    }

    #[test]
    fn a_request_that_came_before_any_pulse_has_what_is_left_of_its_time() {
        let mut clock = MasterClock::default();
        clock.on_pulse(1000, LogTime { epoch: 1, ms: 50_000 });
        assert_eq!(end_ms(&clock, 400, 3400), 52_400);
    }
}
