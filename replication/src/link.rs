use gimbal_store::Position;

use crate::{Condition, Fault, Node, Progress, STALL_MS};

/// Names one connection. Never reused within a process.
pub type LinkId = u64;

/// What a master knows of one connected slave.
pub(crate) struct Link {
    pub node: Node,
    pub phase: Phase,
    pub sent: Position,
    pub acked: Progress,
    pub heard_ms: u64,
    pub condition: Condition,
    /// Not a member yet, but close enough that the master waits for it.
    pub joining: bool,
    /// A position that the master had synced and the slave had not, and since when.
    debt: Option<(Position, u64)>,
    /// It paid its last debt quickly.
    pub close: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Phase {
    Welcomed,
    AwaitingSeed,
    Following,
}

/// A joining slave holds commits back for about this long, once.
const CLOSE_MS: u64 = 200;

impl Link {
    pub fn new(node: Node, now_ms: u64) -> Self {
        Self {
            node,
            phase: Phase::Welcomed,
            sent: 0,
            acked: Progress::default(),
            heard_ms: now_ms,
            condition: Condition::default(),
            joining: false,
            debt: None,
            close: false,
        }
    }

    pub fn acknowledge(&mut self, progress: Progress) -> Result<(), Fault> {
        if progress.written > self.sent || progress.synced > progress.written {
            return Err(Fault::AckBeyondSent);
        }
        self.acked = progress;
        Ok(())
    }

    /// The debt is measured against the master's own sync, so that a slow disk under all the
    /// replicas is blamed on none of them.
    pub fn settle_debt(&mut self, master_synced: Position, now_ms: u64) {
        if let Some((_, since)) = self.debt.take_if(|(owed, _)| self.acked.synced >= *owed) {
            self.close = now_ms - since <= CLOSE_MS;
        }
        if self.acked.synced < master_synced {
            self.debt.get_or_insert((master_synced, now_ms));
        } else {
            self.close = self.phase == Phase::Following;
        }
    }

    pub fn is_stalled(&self, now_ms: u64) -> bool {
        let waiting_since = self.debt.map_or(self.heard_ms, |(_, since)| since.min(self.heard_ms));
        now_ms - waiting_since >= STALL_MS
    }

    /// The master itself stood still, so the silence was not the slave's.
    pub fn forgive(&mut self, now_ms: u64) {
        self.heard_ms = now_ms;
        self.debt = self.debt.map(|(owed, _)| (owed, now_ms));
    }
}
