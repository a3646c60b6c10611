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
    /// Until then a copy cannot be the retry of a send that is still under way.
    unanswered_until: Option<Instant>,
}

impl Repeats {
    /// A number that sets the send apart from the earlier ones with its content, or 0. `until` is
    /// [`WITHIN`] after the send came.
    pub fn number(&mut self, content: u64, until: Instant, now: Instant) -> u64 {
        let unanswered_until = Some(until);
        match self.recent.get_mut(&content).filter(|recent| now < recent.until) {
            Some(recent) if recent.unanswered_until.is_some_and(|it| now < it) => fresh_number(),
            Some(recent) => {
                (recent.until, recent.unanswered_until) = (now + RETRIED_WITHIN, unanswered_until);
                recent.next
            }
            None => {
                self.insert(content, Recent { until, next: 0, unanswered_until }, now);
                0
            }
        }
    }

    pub fn note_success(&mut self, content: u64, until: Instant, now: Instant) {
        self.insert(content, Recent { until, next: fresh_number(), unanswered_until: None }, now);
    }

    /// Its client retries at once.
    pub fn note_failure(&mut self, content: u64) {
        self.recent.entry(content).and_modify(|recent| recent.unanswered_until = None);
    }

    fn insert(&mut self, content: u64, recent: Recent, now: Instant) {
        if self.recent.len() >= self.clear_at {
            self.recent.retain(|_, recent| now < recent.until);
            if self.recent.len() >= MAX_REMEMBERED / 2 {
                self.recent.clear();
            }
            self.clear_at = 2 * self.recent.len() + 64;
            self.recent.shrink_to(self.clear_at);
        }
        self.recent.insert(content, recent);
    }
}

pub fn fresh_number() -> u64 {
    fastrand::u64(1..)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn number(repeats: &mut Repeats, content: u64, now: Instant) -> u64 {
        repeats.number(content, now + WITHIN, now)
    }

    #[test]
    fn a_send_is_new_only_soon_after_a_success_and_its_retry_is_not_new_again() {
        let (repeats, start) = (&mut Repeats::default(), Instant::now());
        let at = |ms| start + Duration::from_millis(ms);
        assert_eq!(number(repeats, 7, at(0)), 0);
        repeats.note_success(7, at(0) + WITHIN, at(2));
        assert_eq!(number(repeats, 8, at(3)), 0, "other content");

        let second = number(repeats, 7, at(499));
        assert_ne!(second, 0);
        assert_eq!(number(repeats, 7, at(3499)), second, "its retry");
        repeats.note_success(7, at(3499) + WITHIN, at(3500));
        assert!(![0, second].contains(&number(repeats, 7, at(3501))), "a third");

        repeats.note_success(7, at(3501) + WITHIN, at(3502));
        assert_eq!(number(repeats, 7, at(4001)), 0, "the client may have given up");
    }

    #[test]
    fn a_copy_that_comes_before_the_answer_is_new_unless_the_client_may_have_given_up() {
        let (repeats, start) = (&mut Repeats::default(), Instant::now());
        let at = |ms| start + Duration::from_millis(ms);
        assert_eq!(number(repeats, 7, at(0)), 0);
        assert_ne!(number(repeats, 7, at(1)), 0);
        assert_eq!(number(repeats, 7, at(3000)), 0, "after a timeout");
        repeats.note_failure(7);
        assert_eq!(number(repeats, 7, at(3001)), 0, "after a refusal");
    }
}
