//! The clock that the controllers keep together, by which they tell that a request is late.
//!
//! Each runs it on its monotonic clock, and moves it up to the time in every Raft message. So it
//! goes on through a change of leader, and a machine that was paused learns how long that lasted.

use std::sync::{Arc, Mutex, MutexGuard};

use gimbal_proto::v1::ControllerTime;
use tokio::time::Instant;

use crate::storage::random_id;

/// A broker leaves a leader that is silent for half as long, so an older report lay in a socket.
const MAX_REPORT_AGE_MS: u64 = 3000;

/// A time, and when it was that time. It is absent until a leader starts the clock.
#[derive(Clone, Default)]
pub struct Clock(Arc<Mutex<Option<(ControllerTime, Instant)>>>);

impl Clock {
    pub fn now(&self) -> Option<ControllerTime> {
        self.setting().map(read)
    }

    /// For a new leader, once a majority has answered it. Has no effect if the clock runs.
    pub fn start(&self, term: u64) {
        // The term orders one cluster's eras. The rest tells them from those of lost controllers.
        let era = term << 32 | random_id() >> 32;
        self.setting().get_or_insert((ControllerTime { era, ms: 0 }, Instant::now()));
    }

    pub fn advance_to(&self, time: Option<ControllerTime>) {
        let Some(time) = time else { return };
        let mut setting = self.setting();
        if setting.map(read).is_none_or(|now| (now.era, now.ms) < (time.era, time.ms)) {
            *setting = Some((time, Instant::now()));
        }
    }

    /// How long ago `time` was, if it is of this era.
    pub fn ms_since(&self, time: ControllerTime) -> Option<u64> {
        let now = self.now().filter(|now| now.era == time.era)?;
        Some(now.ms.saturating_sub(time.ms))
    }

    /// Whether a broker that had last `heard` this time has spoken just now.
    pub fn is_recent(&self, heard: Option<ControllerTime>) -> bool {
        heard.and_then(|time| self.ms_since(time)).is_some_and(|age| age <= MAX_REPORT_AGE_MS)
    }

    fn setting(&self) -> MutexGuard<'_, Option<(ControllerTime, Instant)>> {
        self.0.lock().expect("no holder of the lock panics")
    }
}

fn read((time, at): (ControllerTime, Instant)) -> ControllerTime {
    ControllerTime { ms: time.ms.saturating_add(at.elapsed().as_millis() as u64), ..time }
}
