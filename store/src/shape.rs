use serde::{Deserialize, Serialize};

/// A byte offset in the log, the same on every replica.
pub type Position = u64;

/// One master's term. Epochs start at 1, and only that master writes in it.
pub type Epoch = u32;

/// Enough about a log to find where another parts from it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct LogShape {
    /// In rising order.
    pub epochs: Vec<EpochStart>,
    /// What comes before has expired.
    pub start: Position,
    pub end: Position,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct EpochStart {
    pub epoch: Epoch,
    pub position: Position,
}

/// What a disk still has space for. Each includes those before it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Room {
    Nothing,
    /// What makes room: deletions, resets, expiry, and the snapshots that it waits for.
    Upkeep,
    /// What ends a message, such as an acknowledgement.
    Settling,
    /// Receives and retries.
    Consuming,
    /// Copies of messages that are stored already: timers, commits and dead letters.
    Copies,
    #[default]
    Everything,
}

/// How full a disk is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Space {
    pub room: Room,
    /// It has room for everything, and is not about to lose that.
    pub has_plenty: bool,
    /// What may be written in order to free more.
    pub spare_bytes: u64,
    /// Of a disk without plenty: how long a log would leave it plenty.
    pub capacity_bytes: u64,
}

impl Default for Space {
    fn default() -> Self {
        Self { room: Room::Everything, has_plenty: true, spare_bytes: u64::MAX, capacity_bytes: 0 }
    }
}

impl Space {
    /// What an expiry keeps free on top of its copies, for their index and what consumers write
    /// meanwhile.
    pub fn margin_for_copies(copied_bytes: u64) -> u64 {
        copied_bytes / 16
    }

    /// What both disks have.
    pub fn least(self, other: Self) -> Self {
        Self {
            room: self.room.min(other.room),
            has_plenty: self.has_plenty && other.has_plenty,
            spare_bytes: self.spare_bytes.min(other.spare_bytes),
            capacity_bytes: self.capacity_bytes.min(other.capacity_bytes),
        }
    }

    /// Rounded down by at most a sixteenth, so that it seldom changes.
    pub fn rounded(self) -> Self {
        let round = |bytes: u64| {
            let dropped_bits = bytes.checked_ilog2().unwrap_or(0).saturating_sub(4);
            bytes >> dropped_bits << dropped_bits
        };
        let (spare_bytes, capacity_bytes) = (round(self.spare_bytes), round(self.capacity_bytes));
        Self { spare_bytes, capacity_bytes, ..self }
    }
}
