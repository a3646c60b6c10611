//! What the controllers' leader has said of its clock, and when.

use std::collections::VecDeque;

use gimbal_proto::v1::{ChangeOrigin, ControllerTime};
use tokio::time::Instant;

use crate::Deadline;

/// Minutes of them, as there are about five a second.
const KEPT: usize = 2048;

/// The oldest first.
#[derive(Default)]
pub(super) struct Readings(VecDeque<Reading>);

#[derive(Clone, Copy)]
struct Reading {
    received: Instant,
    time: ControllerTime,
    view_version: u64,
}

impl Readings {
    pub fn add(&mut self, received: Instant, time: ControllerTime, view_version: u64) {
        if self.0.len() == KEPT {
            self.0.pop_front();
        }
        self.0.push_back(Reading { received, time, view_version });
    }

    pub fn last(&self) -> Option<ControllerTime> {
        self.0.back().map(|reading| reading.time)
    }

    /// Only what had come by `deadline.since` counts: the machine may have been paused after that,
    /// for a time that its own clock does not show.
    pub fn origin(&self, deadline: Deadline) -> Option<ChangeOrigin> {
        let Deadline { since, at } = deadline;
        let wait_ms = ms_between(since, at);
        // A greeting comes before the first view.
        let mut versions = self.0.iter().map(|reading| reading.view_version);
        let first_version = versions.find(|version| *version > 0).unwrap_or(0);
        let earlier = self.0.iter().take_while(|reading| reading.received <= since);
        let Some(newest) = earlier.clone().last() else {
            // The call came before the broker had reached a controller.
            let first = self.0.front()?;
            let ms = first.time.ms.saturating_sub(ms_between(since, first.received));
            let since = Some(ControllerTime { ms, ..first.time });
            return Some(ChangeOrigin { since, wait_ms, seen_version: first_version });
        };
        // Each was on its way for a while, so the one that gives the latest time is the closest.
        let mut time = newest.time;
        for reading in earlier.filter(|reading| reading.time.era == newest.time.era) {
            let ms = reading.time.ms.saturating_add(ms_between(reading.received, since));
            time.ms = time.ms.max(ms);
        }
        let seen_version = newest.view_version.max(first_version);
        Some(ChangeOrigin { since: Some(time), wait_ms, seen_version })
    }
}

fn ms_between(from: Instant, to: Instant) -> u64 {
    to.saturating_duration_since(from).as_millis() as u64
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    /// Each reading is the broker's time, the controllers' time and the view's version.
    fn origin(heard: &[(u64, u64, u64)], since_ms: u64) -> (u64, u64) {
        let start = Instant::now();
        let at = |ms| start + Duration::from_millis(ms);
        let mut readings = Readings::default();
        for &(received, ms, version) in heard {
            readings.add(at(received), ControllerTime { era: 1, ms }, version);
        }
        let origin = readings.origin(Deadline { since: at(since_ms), at: at(since_ms + 3000) });
        let origin = origin.unwrap();
        assert_eq!(origin.wait_ms, 3000);
        (origin.since.unwrap().ms, origin.seen_version)
    }

    #[test]
    fn a_pause_that_the_brokers_clock_hides_does_not_make_a_call_young() {
        assert_eq!(origin(&[(0, 5000, 7), (110, 65_000, 9)], 100), (5100, 7));
    }

    #[test]
    fn an_update_that_lay_in_a_socket_does_not_make_a_call_old() {
        assert_eq!(origin(&[(0, 5000, 7), (60_000, 5200, 7)], 60_010), (65_010, 7));
    }

    #[test]
    fn a_call_from_before_the_first_update_counts_back_from_it() {
        assert_eq!(origin(&[(1000, 5000, 0), (1010, 5010, 7)], 200), (4200, 7));
    }
}
