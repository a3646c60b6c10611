//! How far long work has come, on standard error. Work that ends within a second shows nothing.

use std::io::{self, IsTerminal, Write};
use std::time::{Duration, Instant};

use crate::output;

const ERASE_LINE: &str = "\r\x1b[K";

/// On a terminal it is one line that is redrawn, and erased on drop. A log gets a line every 10 s.
pub struct Progress {
    label: String,
    amount: fn(u64) -> String,
    on_terminal: bool,
    next_report: Instant,
    must_erase: bool,
}

impl Progress {
    pub fn items(label: impl Into<String>) -> Self {
        Self::new(label.into(), |count| count.to_string())
    }

    pub fn bytes(label: impl Into<String>) -> Self {
        Self::new(label.into(), output::size)
    }

    fn new(label: String, amount: fn(u64) -> String) -> Self {
        let on_terminal = io::stderr().is_terminal();
        let next_report = Instant::now() + Duration::from_secs(if on_terminal { 1 } else { 10 });
        Self { label, amount, on_terminal, next_report, must_erase: false }
    }

    /// Cheap enough to call for every item.
    pub fn update(&mut self, done: u64, total: Option<u64>) {
        let now = Instant::now();
        if now < self.next_report {
            return;
        }
        let text = self.text(done, total);
        if self.on_terminal {
            let _ = write!(io::stderr(), "{ERASE_LINE}{text}");
            self.must_erase = true;
            self.next_report = now + Duration::from_millis(100);
        } else {
            output::note(&text);
            self.next_report = now + Duration::from_secs(10);
        }
    }

    fn text(&self, done: u64, total: Option<u64>) -> String {
        let Self { label, amount, .. } = self;
        match total.filter(|total| *total > 0 && done <= *total) {
            Some(total) => {
                let percent = u128::from(done) * 100 / u128::from(total);
                format!("{label}: {} of {} ({percent}%)", amount(done), amount(total))
            }
            None => format!("{label}: {}", amount(done)),
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        if self.must_erase {
            let _ = write!(io::stderr(), "{ERASE_LINE}");
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_share_is_shown_only_of_a_total_that_holds() {
        let progress = Progress::bytes("Copying");
        assert_eq!(progress.text(1023, Some(1024)), "Copying: 1023 B of 1.0 KiB (99%)");
        for total in [None, Some(0), Some(4)] {
            assert_eq!(progress.text(5, total), "Copying: 5 B");
        }
    }
}
