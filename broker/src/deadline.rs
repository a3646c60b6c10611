use std::time::Duration;

use tokio::time::Instant;

/// For how long a call may still take effect.
///
/// This node's clock is not enough to tell: a paused machine wakes with old requests, and its clock
/// may show nothing. So the master also counts, in log time, from what this node had heard of it by
/// `since`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Deadline {
    /// The client cannot have sent the call before this.
    pub since: Instant,
    pub at: Instant,
}

impl Deadline {
    /// For a call that this node makes by itself, now.
    pub fn after(wait: Duration) -> Self {
        let since = Instant::now();
        Self { since, at: since + wait }
    }

    /// The same, but no further away than `wait`.
    #[must_use]
    pub fn within(self, wait: Duration) -> Self {
        Self { at: self.at.min(Instant::now() + wait), ..self }
    }
}
