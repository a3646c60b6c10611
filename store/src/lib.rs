//! The CommitLog and all that is derived from it. `docs/storage.md` describes the files.
//!
//! Nothing here starts a thread or reads a clock. Slow work is handed out as a [`Job`].

pub mod backup;
mod batch;
mod bearings;
mod checkpoint;
mod disk;
mod envelope;
mod error;
mod heartbeat;
mod identity;
mod index;
mod inspect;
mod job;
mod log;
mod lookup;
#[cfg(any(test, feature = "memory-disk"))]
mod memory_disk;
mod open_files;
mod os_disk;
mod read_ahead;
pub mod record;
mod recovery;
mod salvage;
mod segment;
mod set_aside;
mod shape;
mod snapshot;
mod store;
#[cfg(test)]
mod tests;
pub mod v1;
mod warmth;

pub use batch::{BadBatch, Batch, Logged, OPEN_MS, StoredRecord, Times};
pub use bearings::Bearings;
pub use disk::{Disk, File};
pub use error::StoreError;
pub use heartbeat::Heartbeat;
pub use identity::{Identity, Owner, format_of};
pub use index::{Entries, Entry, Seek};
pub use inspect::{Inspection, inspect};
pub use job::{Done, Job};
pub use log::MAX_SEGMENT_BYTES;
pub use lookup::Terms;
#[cfg(any(test, feature = "memory-disk"))]
pub use memory_disk::MemoryDisk;
pub use open_files::MAX_OPEN_FILES;
pub use os_disk::OsDisk;
pub use salvage::{LostEntry, Salvage, Salvaged};
pub use shape::{Epoch, EpochStart, LogShape, Position, Room, Space};
pub use snapshot::{ArrivingSnapshot, Snapshot};
pub use store::{Destroyed, Diagnosis, LogTail, Patch, Records, SealedSegment, Spot, Store};
pub use warmth::Cold;

/// The version of every file that is written to a broker's data directory.
pub const FORMAT_VERSION: u8 = 2;
/// The versions that are read.
const KNOWN_FORMATS: std::ops::RangeInclusive<u8> = 1..=FORMAT_VERSION;
