//! Keeps idle sockets known to be empty, at no cost for each.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use tokio::task::AbortHandle;
use tokio::time::{Instant, sleep};

use super::moment::Moment;

const TICK: Duration = Duration::from_millis(50);
/// The runtime asks the system for ready sockets before it fires timers. But the answer before the
/// next tick may be older than this one, or be cut short by the signal that ends a freeze.
const TICKS_BEHIND: usize = 2;

/// It stops when it is dropped.
pub struct Ticker {
    /// The runtime has woken the reader of every socket that had input by then.
    pub(super) reported: Arc<Moment>,
    task: AbortHandle,
}

impl Ticker {
    /// On the runtime of the sockets, none of which is older than `first`.
    pub fn start(first: Instant) -> Self {
        let reported = Arc::new(Moment::new(first));
        let task = tokio::spawn(tick(reported.clone())).abort_handle();
        Self { reported, task }
    }
}

impl Drop for Ticker {
    fn drop(&mut self) {
        self.task.abort();
    }
}

async fn tick(reported: Arc<Moment>) {
    let mut ticks = VecDeque::new();
    loop {
        ticks.push_back(Instant::now());
        if ticks.len() > TICKS_BEHIND
            && let Some(oldest) = ticks.pop_front()
        {
            reported.advance(oldest);
        }
        sleep(TICK).await;
    }
}
