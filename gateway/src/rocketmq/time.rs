//! Between protobuf's times and milliseconds.

use std::time::SystemTime;

use prost_types::{Duration, Timestamp};

pub fn now() -> Timestamp {
    SystemTime::now().into()
}

pub fn timestamp(unix_ms: u64) -> Timestamp {
    let Duration { seconds, nanos } = duration(unix_ms);
    Timestamp { seconds, nanos }
}

pub fn duration(millis: u64) -> Duration {
    Duration { seconds: (millis / 1000) as i64, nanos: (millis % 1000) as i32 * 1_000_000 }
}

/// `None` before 1970.
pub fn unix_ms(time: Timestamp) -> Option<u64> {
    millis(Duration { seconds: time.seconds, nanos: time.nanos })
}

/// Rounded up, so that nothing happens early. `None` if negative.
pub fn millis(duration: Duration) -> Option<u64> {
    let nanos = i128::from(duration.seconds) * 1_000_000_000 + i128::from(duration.nanos);
    let millis = u128::try_from(nanos).ok()?.div_ceil(1_000_000);
    Some(millis.try_into().unwrap_or(u64::MAX))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn odd_durations_neither_wrap_nor_vanish() {
        assert_eq!(millis(duration(12_345)), Some(12_345));
        assert_eq!(millis(Duration { seconds: 0, nanos: 1 }), Some(1));
        assert_eq!(millis(Duration { seconds: 0, nanos: -1 }), None);
        assert_eq!(millis(Duration { seconds: i64::MAX, nanos: i32::MAX }), Some(u64::MAX));
    }
}
