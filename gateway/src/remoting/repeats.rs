//! Tells a message that an application sends again from a retry by its client. The two are alike to
//! the byte, since the id stays with the `Message` object. But no client retries a send that has
//! succeeded, and none gives up on an answer within half a second.

use std::collections::HashMap;
use std::time::Duration;

use tokio::time::Instant;

pub const WITHIN: Duration = Duration::from_millis(500);
/// As long as the master knows a retry.
const RETRIED_WITHIN: Duration = Duration::from_secs(60);
const MAX_REMEMBERED: usize = 1 << 18;

/// One connection's recent sends, by a hash of their content.
#[derive(Default)]
pub struct Repeats {
    recent: HashMap<u64, Recent>,
    /// What is too old is cleared out at this many.
    clear_at: usize,
}

struct Recent {
    until: Instant,
    /// Of the next send with this content, and of that send's retries.
    next: u64,
}

impl Repeats {
    /// A number that sets the send apart from the earlier ones with its content, or 0.
    pub fn number(&mut self, content: u64, now: Instant) -> u64 {
        match self.recent.get_mut(&content) {
            Some(recent) if now < recent.until => {
                recent.until = now + RETRIED_WITHIN;
                recent.next
            }
            _ => 0,
        }
    }

    /// `until` is [`WITHIN`] after the send came.
    pub fn note_success(&mut self, content: u64, until: Instant, now: Instant) {
        if self.recent.len() >= self.clear_at {
            self.recent.retain(|_, recent| now < recent.until);
            if self.recent.len() >= MAX_REMEMBERED / 2 {
                self.recent.clear();
            }
            self.clear_at = 2 * self.recent.len() + 64;
            self.recent.shrink_to(self.clear_at);
        }
        self.recent.insert(content, Recent { until, next: fresh_number() });
    }
}

pub fn fresh_number() -> u64 {
    fastrand::u64(1..)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_send_is_new_only_soon_after_a_success_and_its_retry_is_not_new_again() {
        let (mut repeats, start) = (Repeats::default(), Instant::now());
        let at = |ms| start + Duration::from_millis(ms);
        assert_eq!([0, 1].map(|ms| repeats.number(7, at(ms))), [0, 0], "no answer yet");
        repeats.note_success(7, at(0) + WITHIN, at(2));
        assert_eq!(repeats.number(8, at(3)), 0, "other content");

        let second = repeats.number(7, at(499));
        assert_ne!(second, 0);
        assert_eq!(repeats.number(7, at(3499)), second, "its retry");
        repeats.note_success(7, at(3499) + WITHIN, at(3500));
        assert!(![0, second].contains(&repeats.number(7, at(3501))), "a third");

        repeats.note_success(7, at(3501) + WITHIN, at(3502));
        assert_eq!(repeats.number(7, at(4001)), 0, "the client may have given up");
    }
}
