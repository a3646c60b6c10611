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

/// What a disk still has space for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Room {
    Nothing,
    /// Only what makes room: expiry, and the snapshots that it waits for.
    Upkeep,
    /// Consumers' progress, a snapshot, and copies of messages that are stored already.
    Reserve,
    #[default]
    Everything,
}
