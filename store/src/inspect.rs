//! Reads a stopped broker's log without changing anything.

use std::ops::Range;

use bytes::{Buf, Bytes};

use crate::disk::{numbered, numbers_in};
use crate::record::Record;
use crate::{
    BadBatch, Batch, Disk, Logged, Position, Snapshot, StoreError, StoredRecord, checkpoint, log,
};

/// What `inspect` found.
#[derive(Debug, Default)]
pub struct Inspection {
    pub segments: usize,
    pub batches: u64,
    pub records: u64,
    /// Of the last sound batch.
    pub end: Position,
    /// How far the broker knew its log to be synced; anything unsound beyond is a torn tail.
    pub synced: Position,
    /// Stretches that are unsound or missing, each to the next sound batch.
    pub gaps: Vec<Range<Position>>,
}

/// Checks every batch, and shows each sound record, with its message's content, to `visit`.
pub fn inspect<E: From<StoreError>>(
    disk: &dyn Disk,
    mut visit: impl FnMut(Record, Logged, Bytes) -> Result<(), E>,
) -> Result<Inspection, E> {
    let marks = checkpoint::read(disk).map_err(StoreError::from)?;
    let snapshot = Snapshot::load(disk).map_err(StoreError::from)?;
    let (covered, start) = snapshot.map_or((0, 0), |it| (it.position, it.retained_from));
    let synced = marks.unwrap_or_default().synced.max(covered);
    let (mut found, mut last_byte) =
        (Inspection { synced, end: start, ..Inspection::default() }, synced);
    let bases = numbers_in(disk, log::FOLDER).map_err(StoreError::from)?;
    for base in bases.into_iter().filter(|base| *base >= start) {
        let mut bytes =
            disk.read(&numbered(log::FOLDER, base)).map_err(StoreError::from)?.unwrap_or_default();
        let segment_end = base + bytes.len() as u64;
        (found.segments, last_byte) = (found.segments + 1, last_byte.max(segment_end));
        while !bytes.is_empty() {
            let position = segment_end - bytes.len() as u64;
            let batch = match Batch::parse(&bytes, position) {
                Ok(batch) => batch,
                Err(BadBatch::OtherFormat(version)) => {
                    return Err(StoreError::OtherFormat(version.into()).into());
                }
                // A batch names its own position, so the next sound one can be found.
                Err(_) => {
                    bytes.advance(1);
                    continue;
                }
            };
            found.gaps.extend((found.end < position).then_some(found.end..position));
            for item in batch.records() {
                let (_, logged) = item?;
                let start = (logged.at.position - position) as usize;
                let stored = StoredRecord::parse(&bytes.slice(start..))
                    .ok_or(StoreError::Corrupt(position))?;
                visit(stored.record, logged, stored.content)?;
                found.records += 1;
            }
            (found.batches, found.end) = (found.batches + 1, batch.end());
            bytes.advance(batch.bytes.len());
        }
    }
    if marks.is_none() {
        found.synced = found.synced.max(found.end);
    }
    found.gaps.extend((found.end < last_byte).then_some(found.end..last_byte));
    Ok(found)
}
