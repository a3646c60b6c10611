//! Reads that never wait for the disk, and the few that may.

use std::ops::Range;

use bytes::Bytes;

use super::Store;
use crate::record::{Location, QueueId};
use crate::warmth::{Extent, HOT_BYTES};
use crate::{Batch, Cold, Entries, Position, Seek, Snapshot, StoreError};

impl Store {
    /// Some of a queue's entries from `offset` on; none only at the queue's end.
    pub fn entries(&self, queue: QueueId, offset: u64) -> Result<Entries<'_>, Cold> {
        let (entries, segment) = self.index.entries(queue, offset);
        let on_disk = segment.filter(|segment| self.index.sealed[segment].saved);
        self.warmth.borrow_mut().require(on_disk.map(Extent::Index))?;
        Ok(entries)
    }

    /// As [`Self::entries`], but it may wait for the disk, and leaves no trace.
    pub fn peek_entries(&self, queue: QueueId, offset: u64) -> Entries<'_> {
        self.index.entries(queue, offset).0
    }

    /// The offset of a queue's first message at or after `target`.
    pub fn seek(&self, queue: QueueId, target: Seek) -> Result<u64, Cold> {
        match target {
            Seek::Position(position) => {
                let first = self.index.run_reaching(queue, position);
                Ok(first + self.entries(queue, first)?.count_before(position) as u64)
            }
            Seek::Time(from_ms) => self.first_stored_in(queue, 0, from_ms..u64::MAX),
            Seek::Span { offset, from_ms, until_ms } => {
                self.first_stored_in(queue, offset, from_ms..until_ms)
            }
        }
    }

    fn first_stored_in(
        &self,
        queue: QueueId,
        mut offset: u64,
        span: Range<u64>,
    ) -> Result<u64, Cold> {
        loop {
            offset = self.index.skip_outside(queue, offset, &span);
            let entries = self.entries(queue, offset)?;
            match entries.iter().position(|entry| span.contains(&entry.stored_ms)) {
                Some(passed) => return Ok(offset + passed as u64),
                None if entries.count() == 0 => return Ok(offset),
                None => offset += entries.count() as u64,
            }
        }
    }

    /// Whether reading from here is unlikely to wait for the disk.
    pub fn is_hot(&self, position: Position) -> bool {
        position >= self.hot_from.max(self.written().saturating_sub(HOT_BYTES))
    }

    /// Has the bytes fetched in the background, unless they are at hand.
    pub fn warm(&self, range: Range<Position>) -> Result<(), Cold> {
        if self.is_hot(range.start) {
            return Ok(());
        }
        self.warmth.borrow_mut().require(Extent::covering(range))
    }

    /// A record's bytes, untouched: unless they are hot or warmed, read them off the loop.
    pub fn record(&self, at: Location) -> Bytes {
        if let Some(open) = self.open.as_ref().filter(|open| at.position >= open.header.position) {
            return open.copy_record(at);
        }
        let range = at.position..at.position + u64::from(at.length);
        let staged = self.staged.iter().rfind(|batch| batch.header.position <= at.position);
        match staged.or_else(|| self.log.recent_batch(at.position)) {
            Some(batch) => slice(batch, range),
            None => self.view(range),
        }
    }

    /// The written bytes of `range`, or as many of its first ones as lie together.
    pub fn read(&self, range: Range<Position>) -> Result<Bytes, Cold> {
        if let Some(batch) = self.log.recent_batch(range.start) {
            return Ok(slice(batch, range.start..range.end.min(batch.end())));
        }
        self.warm(range.clone())?;
        // A truncation would take uncommitted bytes from under whoever still holds the view.
        let is_settled = range.end <= self.committed;
        let view = self.view(range);
        Ok(if is_settled { view } else { Bytes::copy_from_slice(&view) })
    }

    fn view(&self, range: Range<Position>) -> Bytes {
        self.warmth.borrow_mut().reads.note(range.start);
        self.log.view(range)
    }

    /// The written batch that starts at `position`. It may wait for the disk.
    pub fn batch(&self, position: Position) -> Result<Batch, StoreError> {
        if let Some(batch) = self.log.recent_batch(position) {
            assert_eq!(batch.header.position, position, "batches are read from their start");
            return Ok(batch.clone());
        }
        let bytes = self.log.view(position..self.written());
        Batch::parse(&bytes, position).map_err(|_| StoreError::Corrupt(position))
    }

    /// Loads the newest intact snapshot when it is called, which may wait for the disk.
    pub fn snapshot_loader(
        &self,
    ) -> impl FnOnce() -> Result<Option<Snapshot>, StoreError> + Send + use<> {
        let disk = self.disk.clone();
        move || Ok(Snapshot::load(&*disk)?)
    }
}

fn slice(batch: &Batch, range: Range<Position>) -> Bytes {
    let base = batch.header.position;
    batch.bytes.slice((range.start - base) as usize..(range.end - base) as usize)
}
