//! Reads many records or batches at once, on any thread.

use bytes::Bytes;

use super::Store;
use crate::record::Location;
use crate::segment::Segment;
use crate::{Batch, Position, StoreError};

/// Copying this much that nobody wants costs about as much as another system call.
const GAP_BYTES: u64 = 4096;

/// Written records that are yet to be read.
pub struct Records {
    /// In the order of the log, each with its place in the order in which they were asked for.
    wanted: Vec<(Location, usize)>,
    segments: Vec<Segment>,
}

/// Written batches that are yet to be read.
pub struct LogTail {
    from: Position,
    segments: Vec<Segment>,
}

impl Store {
    pub fn batches_from(&self, from: Position) -> LogTail {
        LogTail { from, segments: self.log.segments_from(from).to_vec() }
    }

    pub fn records(&self, locations: impl Iterator<Item = Location>) -> Records {
        let mut wanted: Vec<_> = locations.zip(0..).collect();
        wanted.sort_unstable_by_key(|(at, _)| at.position);
        let mut segments: Vec<Segment> = Vec::new();
        for (at, _) in wanted.iter().filter(|(at, _)| at.position >= self.start()) {
            if segments.last().is_none_or(|last| last.range.end <= at.position) {
                self.warmth.borrow_mut().reads.note(at.position);
                segments.push(self.log.segment_at(at.position).clone());
            }
        }
        Records { wanted, segments }
    }
}

impl Records {
    /// Their bytes, unchecked; none for one that has expired. Unless they are hot, it waits for the
    /// disk.
    pub fn read(self) -> Vec<Bytes> {
        let mut records = vec![Bytes::new(); self.wanted.len()];
        for segment in &self.segments {
            let index_of = |position| self.wanted.partition_point(|(at, _)| at.position < position);
            let inside = &self.wanted[index_of(segment.range.start)..index_of(segment.range.end)];
            for run in
                inside.chunk_by(|(at, _), (next, _)| next.position <= at.range().end + GAP_BYTES)
            {
                let start = run[0].0.position;
                let bytes = segment.read(start..run[run.len() - 1].0.range().end);
                for (at, place) in run {
                    let offset = (at.position - start) as usize;
                    records[*place] = bytes.slice(offset..offset + at.length as usize);
                }
            }
        }
        records
    }
}

impl LogTail {
    /// Waits for the disk. A damaged batch is patched for `visit` if it can be.
    pub fn replay(
        self,
        mut visit: impl FnMut(&Batch) -> Result<(), StoreError>,
    ) -> Result<(), StoreError> {
        for segment in &self.segments {
            let mut batches = segment.batches_from(self.from.max(segment.range.start));
            while !batches.is_at_end() {
                let batch = batches.next_or_patched(segment.range.end)?;
                visit(&batch.map_err(|_| StoreError::Corrupt(batches.position))?)?;
            }
        }
        Ok(())
    }
}
