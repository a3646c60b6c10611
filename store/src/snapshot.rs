use std::io;

use bytes::Bytes;

use crate::disk::{numbered, numbers_in};
use crate::{Disk, Epoch, EpochStart, Position, envelope};

pub(crate) const FOLDER: &str = "snapshots";
const KIND: &[u8; 4] = b"GSNP";
/// The older one stands in if the newer is damaged.
const KEPT: usize = 2;

/// The delivery state after every record before `position`. Only committed ones are saved.
#[derive(Clone, Debug)]
pub struct Snapshot {
    /// The version in which `state` is encoded.
    pub format: u8,
    /// Of the last batch that it covers.
    pub epoch: Epoch,
    pub position: Position,
    /// The state refers to no record before this.
    pub retained_from: Position,
    pub state: Bytes,
}

/// An encoded one that comes in pieces, and is too large to be checked in one step.
#[derive(Default)]
pub struct ArrivingSnapshot(envelope::Arriving);

impl ArrivingSnapshot {
    /// Says whether it may still be a snapshot of at most `max_bytes`.
    pub fn push(&mut self, piece: &[u8], max_bytes: usize) -> bool {
        self.0.push(piece, max_bytes)
    }

    pub fn decode(self) -> Option<Snapshot> {
        let (format, (epoch, position, retained_from), state) = self.0.unwrap(KIND)?;
        Some(Snapshot { format, epoch, position, retained_from, state })
    }
}

impl Snapshot {
    pub fn encode(&self) -> Vec<u8> {
        [&self.head(), &self.state[..]].concat()
    }

    fn head(&self) -> Vec<u8> {
        envelope::wrap_as(
            self.format,
            KIND,
            &(self.epoch, self.position, self.retained_from),
            &self.state,
        )
    }

    pub fn decode(mut file: Bytes) -> Option<Self> {
        let format = envelope::format_of(&file)?;
        let ((epoch, position, retained_from), state) = envelope::unwrap(KIND, &mut file)?;
        Some(Self { format, epoch, position, retained_from, state })
    }

    /// The newest intact snapshot.
    pub(crate) fn load(disk: &dyn Disk) -> io::Result<Option<Self>> {
        for position in numbers_in(disk, FOLDER)?.into_iter().rev() {
            if let Some(snapshot) = disk.read(&numbered(FOLDER, position))?.and_then(Self::decode) {
                return Ok(Some(snapshot));
            }
            tracing::warn!(position, "passing over a damaged snapshot");
        }
        Ok(None)
    }

    pub(crate) fn save(&self, disk: &dyn Disk) -> io::Result<()> {
        // The state may be tens of megabytes, so it is not copied.
        disk.replace_with_parts(&numbered(FOLDER, self.position), &[&self.head(), &self.state])?;
        // A crash may have left drafts behind too.
        let mut names = disk.list(FOLDER)?;
        let kept = numbers_in(disk, FOLDER)?.into_iter().rev().take(KEPT);
        let kept: Vec<_> = kept.map(|position| numbered(FOLDER, position)).collect();
        names.iter_mut().for_each(|name| *name = format!("{FOLDER}/{name}"));
        names.iter().filter(|path| !kept.contains(path)).try_for_each(|path| disk.remove(path))
    }

    pub(crate) fn remove_beyond(disk: &dyn Disk, cut: Position) -> io::Result<()> {
        for position in numbers_in(disk, FOLDER)?.into_iter().filter(|position| *position > cut) {
            disk.remove(&numbered(FOLDER, position))?;
        }
        disk.sync_folder(FOLDER)
    }

    /// Whether it was taken from a log with these epochs.
    pub fn belongs_to(&self, epochs: &[EpochStart]) -> bool {
        let covered = epochs.iter().rfind(|start| start.position < self.position);
        covered.is_some_and(|start| start.epoch == self.epoch)
    }
}
