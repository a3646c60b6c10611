//! Makes do without the bytes that no replica has, so that the log around them can be read, copied
//! and backed up again.

use std::io;
use std::ops::Range;

use bytes::Bytes;

use super::Store;
use crate::batch::Remains;
use crate::record::QueueId;
use crate::recovery::keep_damaged;
use crate::segment::Segment;
use crate::{Batch, Cold, Disk, Entry, Position, Seek};

const LOOKUPS_AT_ONCE: usize = 512;

/// What to write over some damage, with [`Store::repair_job`].
pub type Patch = Bytes;

pub enum Diagnosis {
    Patched(Patch),
    /// What the records of this stretch did is unknown, so it has to be rebuilt.
    Destroyed(Range<Position>),
    /// Nothing can be said now.
    Unknown,
}

/// A stretch that is to be rebuilt from the index.
pub struct Destroyed {
    pub range: Range<Position>,
    /// Where the search for its entries goes on.
    next: Option<(QueueId, u64)>,
    entries: Vec<(QueueId, u64, Entry)>,
}

impl Destroyed {
    pub fn new(range: Range<Position>) -> Self {
        Self { range, next: None, entries: Vec::new() }
    }
}

impl Store {
    /// Looks at the damage here when it is called, which waits for the disk, and keeps its bytes for
    /// an operator. Sectors that cannot be read are left alone unless `gives_up_sectors`.
    pub fn diagnoser(
        &self,
        position: Position,
        gives_up_sectors: bool,
    ) -> impl FnOnce() -> Diagnosis + Send + use<> {
        let (disk, segment) = (self.disk.clone(), self.log.segment_at(position).clone());
        let range = position..segment.range.end.min(self.committed).min(self.synced);
        move || {
            if segment.has_unreadable_pages() && !gives_up_sectors {
                return Diagnosis::Unknown;
            }
            diagnose(&*disk, &segment, range).unwrap_or_else(|error| {
                tracing::warn!(position, "cannot read the damaged part of the log: {error}");
                Diagnosis::Unknown
            })
        }
    }

    /// A stretch that is rebuilt cannot be replayed, so a snapshot must cover it first.
    pub fn has_snapshot_from(&self, position: Position) -> bool {
        self.snapshot_position >= position
    }

    /// Of the newest snapshot that was saved.
    pub fn snapshot_position(&self) -> Position {
        self.snapshot_position
    }

    /// Finds some more of the stretch's index entries, and says whether it has them all.
    pub fn collect_entries(&self, destroyed: &mut Destroyed) -> Result<bool, Cold> {
        let Destroyed { range, next, entries } = destroyed;
        let segment = self.log.segment_at(range.start).range.start;
        for _ in 0..LOOKUPS_AT_ONCE {
            if let Some((queue, offset)) = next
                && let Some(entry) = self.entries(*queue, *offset)?.iter().next()
                && range.contains(&entry.at.position)
            {
                entries.push((*queue, *offset, entry));
                *offset += 1;
            } else if let Some(queue) = self.index.queue_after(segment, next.map(|it| it.0)) {
                *next = Some((queue, self.seek(queue, Seek::Position(range.start))?));
            } else {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Rebuilds a stretch from all its entries when it is called, which waits for the disk.
    pub fn rebuilder(
        &self,
        Destroyed { range, entries, .. }: Destroyed,
    ) -> impl FnOnce() -> Diagnosis + Send + use<> {
        let segment = self.log.segment_at(range.start).clone();
        let remains = Remains {
            start: range.start,
            starts_segment: range.start == segment.range.start,
            lineage: self.index.lineage.expect("a log with batches has one"),
            epochs: self.index.epochs.clone(),
            entries,
        };
        move || {
            let rebuilt = segment.try_read(range).ok().and_then(|bytes| remains.rebuild(&bytes));
            rebuilt.map_or(Diagnosis::Unknown, |bytes| Diagnosis::Patched(bytes.into()))
        }
    }

    /// Reads the sound batch here when it is called, which waits for the disk.
    pub fn batch_reader(
        &self,
        position: Position,
    ) -> impl FnOnce() -> Option<Batch> + Send + use<> {
        let segment = self.log.segment_at(position).clone();
        move || segment.batches_from(position).next_batch().ok()?.ok()
    }
}

fn diagnose(disk: &dyn Disk, segment: &Segment, range: Range<Position>) -> io::Result<Diagnosis> {
    let mut batches = segment.batches_from(range.start);
    // A disk may fail a read only once.
    if let Ok(batch) = batches.next_batch()? {
        return Ok(Diagnosis::Patched(batch.bytes));
    }
    let (end, diagnosis) = match segment.patched_batch(range.clone())? {
        Some(batch) => (batch.end(), Diagnosis::Patched(batch.bytes)),
        None => {
            batches.skip_damage(range.end)?;
            (batches.position, Diagnosis::Destroyed(range.start..batches.position))
        }
    };
    keep_damaged(disk, range.start, &segment.try_read(range.start..end)?);
    Ok(diagnosis)
}
