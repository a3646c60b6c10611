//! Limits the clusters that one test process runs at once.

use std::sync::{Condvar, Mutex};
use std::thread;

static TAKEN: Mutex<usize> = Mutex::new(0);
static FREED: Condvar = Condvar::new();

/// The right to run one cluster. There is one for each core, since starved nodes look dead to
/// each other, and at most four, since all share a disk.
pub(crate) struct Slot(());

impl Slot {
    pub fn take() -> Self {
        let limit = thread::available_parallelism().map_or(1, usize::from).min(4);
        *FREED.wait_while(TAKEN.lock().unwrap(), |taken| *taken >= limit).unwrap() += 1;
        Self(())
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        *TAKEN.lock().unwrap() -= 1;
        FREED.notify_one();
    }
}
