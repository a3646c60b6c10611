//! The work that the store hands out, and what it makes of the results.

use std::ops::Range;

use bytes::Bytes;

use super::Store;
use super::space::has_room_for;
use crate::disk::numbered;
use crate::error::is_out_of_space;
use crate::index::{self, SegmentIndex};
use crate::job::Outcome;
use crate::record::Digest;
use crate::segment::Segment;
use crate::warmth::{Extent, HOT_BYTES};
use crate::{Disk, Done, Epoch, FORMAT_VERSION, Job, Position, Snapshot, StoreError, log};

/// The step in which the page cache is freed.
const EVICTED_BYTES: u64 = 8 << 20;

impl Store {
    /// Syncs all that is written. One sync runs at a time, so writes gather behind it.
    pub fn sync_job(&mut self) -> Option<Job> {
        let (from, to) = (self.synced, self.written());
        if self.syncing || from == to {
            return None;
        }
        self.syncing = true;
        let segments = self.log.segments_from(from);
        let has_new_file = segments.iter().any(|segment| segment.range.start >= from);
        let disk = has_new_file.then(|| self.disk.clone());
        let files: Vec<_> = segments.iter().map(|segment| segment.file.clone()).collect();
        Some(Job::new(self.generation, move || {
            files.iter().try_for_each(|file| file.sync()).map_err(StoreError::SyncFailed)?;
            if let Some(disk) = disk {
                disk.sync_folder(log::FOLDER).map_err(StoreError::SyncFailed)?;
            }
            Ok(Outcome::Synced(to))
        }))
    }

    /// Stands in for a sync when nothing is written, to show that the disk still works.
    pub fn probe_job(&mut self) -> Result<Job, StoreError> {
        assert!(!self.syncing, "one sync runs at a time");
        self.syncing = true;
        let (file, synced) = (self.checkpoint.rewrite()?, self.synced);
        Ok(Job::new(self.generation, move || {
            file.sync().map_err(StoreError::SyncFailed)?;
            Ok(Outcome::Synced(synced))
        }))
    }

    pub fn is_syncing(&self) -> bool {
        self.syncing
    }

    /// Fetches what was found cold, and saves the indexes of finished segments.
    pub fn background_jobs(&mut self) -> Vec<Job> {
        let (mut jobs, mut extents, mut parts) = (Vec::new(), Vec::new(), Vec::new());
        for extent in std::mem::take(&mut self.warmth.get_mut().wanted) {
            match extent {
                Extent::Index(start) => match self.index.sealed.get(&start) {
                    Some(index) => jobs.push(self.check_index_job(index)),
                    None => extents.push(extent),
                },
                Extent::Log(start) => {
                    extents.push(extent);
                    parts.extend(self.parts_of(Extent::log_range(start)));
                }
            }
        }
        if !extents.is_empty() {
            jobs.push(Job::new(self.generation, move || {
                // This leaves them in the page cache, and finds the bad sectors among them.
                parts.into_iter().for_each(|(segment, range)| _ = segment.read(range));
                Ok(Outcome::Warmed(extents))
            }));
        }

        // No truncation reaches a committed segment, so none can race with its file.
        let settled = self.committed.min(self.synced);
        let sealed = self.index.sealed.range(self.indexes_saved..).map(|(_, index)| index);
        for index in sealed.take_while(|index| index.range().end < settled) {
            // It can stay in memory.
            if !index.is_saved() && self.space().spare_bytes < index.file_bytes() {
                break;
            }
            self.indexes_saved = index.range().end;
            if let Some(encode) = index.encoder() {
                let (disk, range) = (self.disk.clone(), index.range().clone());
                jobs.push(Job::new(self.generation, move || save_index(&*disk, &encode(), &range)));
                break;
            }
        }
        self.index.catch_up();
        for garbage in self.index.garbage.drain(..) {
            jobs.push(Job::new(self.generation, move || {
                drop(garbage);
                Ok(Outcome::Nothing)
            }));
        }
        jobs
    }

    /// Frees the page cache of a log that nobody reads. The next writes then reuse those pages, which
    /// costs far less than taking fresh ones, above all in a virtual machine.
    pub fn eviction_job(&mut self, kept_bytes: u64) -> Option<Job> {
        let (settled, kept_bytes) = (self.committed.min(self.synced), kept_bytes.max(HOT_BYTES));
        let read_from = self.warmth.get_mut().reads.oldest(settled, kept_bytes);
        // A segment is read once more, for its lookup file.
        let to = settled.checked_sub(kept_bytes)?.min(read_from).min(self.lookups_ready);
        let from = self.hot_from;
        if to < from + EVICTED_BYTES {
            return None;
        }
        self.hot_from = to;
        let segments = self.log.segments_from(from).iter().take_while(|it| it.range.start < to);
        let mut parts = Vec::new();
        for segment in segments {
            let range = segment.range.start..to.min(segment.range.end);
            parts.push((segment.file.clone(), range.end - range.start));
            self.warmth.get_mut().forget(range);
        }
        Some(Job::new(self.generation, move || {
            parts.into_iter().for_each(|(file, end)| file.evict(end));
            Ok(Outcome::Nothing)
        }))
    }

    /// Only committed bytes: a truncation may take the others from under the job.
    fn parts_of(&self, range: Range<Position>) -> Vec<(Segment, Range<Position>)> {
        let (mut parts, end) = (Vec::new(), range.end.min(self.committed));
        for segment in self.log.segments_from(range.start) {
            let part = range.start.max(segment.range.start)..end.min(segment.range.end);
            if part.is_empty() {
                break;
            }
            parts.push((segment.clone(), part));
        }
        parts
    }

    fn check_index_job(&self, index: &SegmentIndex) -> Job {
        let (disk, segment) = (self.disk.clone(), self.log.segment_at(index.range().start).clone());
        Job::new(self.generation, move || {
            let range = &segment.range;
            if let Some(index) = SegmentIndex::open(&*disk, range)?.filter(SegmentIndex::is_intact)
            {
                return Ok(Outcome::IndexReady(index));
            }
            match SegmentIndex::rebuild(&segment) {
                Ok(file) => {
                    tracing::warn!(segment = range.start, "rebuilt a damaged index");
                    save_index(&*disk, &file, range)
                }
                Err(error) => Ok(Outcome::IndexLost { segment: range.start, error }),
            }
        })
    }

    /// How much log should lie between two snapshots, so that they cost little beside it.
    pub fn snapshot_interval(&self) -> u64 {
        self.segment_bytes.max(16 * self.snapshot_bytes)
    }

    pub fn is_saving_snapshot(&self) -> bool {
        self.is_saving_snapshot
    }

    /// The last snapshot did not fit on the disk.
    pub fn lacked_room_for_snapshot(&self) -> bool {
        self.lacked_room_for_snapshot
    }

    /// Of the last one saved.
    pub fn snapshot_bytes(&self) -> u64 {
        self.snapshot_bytes
    }

    pub fn snapshot_job(
        &mut self,
        epoch: Epoch,
        position: Position,
        retained_from: Position,
        encode_state: impl FnOnce() -> Bytes + Send + 'static,
    ) -> Job {
        assert!(position <= self.committed.min(self.synced), "a snapshot outran its log");
        self.is_saving_snapshot = true;
        let disk = self.disk.clone();
        Job::new(self.generation, move || {
            let (format, state) = (FORMAT_VERSION, encode_state());
            let snapshot = Snapshot { format, epoch, position, retained_from, state };
            if !has_room_for(&*disk, snapshot.state.len())? {
                return Ok(Outcome::NoRoomForSnapshot);
            }
            match snapshot.save(&*disk) {
                Err(error) if is_out_of_space(&error) => return Ok(Outcome::NoRoomForSnapshot),
                saved => saved?,
            }
            let digest = Digest { position, checksum: crc32fast::hash(&snapshot.state) };
            Ok(Outcome::SnapshotSaved { bytes: snapshot.state.len() as u64, digest, retained_from })
        })
    }

    pub fn discard_snapshots_from(&mut self, position: Position) -> Result<(), StoreError> {
        self.expiry.on_snapshot_discarded();
        self.snapshot_position = 0;
        Ok(Snapshot::remove_beyond(&*self.disk, position - 1)?)
    }

    /// Of the snapshot that was saved last, once.
    pub fn take_digest(&mut self) -> Option<Digest> {
        self.digest.take()
    }

    /// After an error the store must not be used again.
    pub fn finish(&mut self, done: Done) -> Result<(), StoreError> {
        let current = done.generation == self.generation;
        match done.result {
            Ok(Outcome::Synced(position)) => {
                self.syncing = false;
                if current {
                    self.synced = position;
                }
            }
            Ok(Outcome::Nothing) => {}
            Ok(Outcome::Scrubbed(scrubbed)) => self.on_scrubbed(scrubbed),
            Ok(Outcome::Repaired(mended)) => self.on_repaired(mended),
            Ok(Outcome::LookupReady { segment, bytes }) => self.on_lookup_ready(segment, bytes),
            Ok(Outcome::SnapshotSaved { bytes, digest, retained_from }) => {
                // Otherwise it is of a log that has been set aside since.
                if retained_from >= self.start() && digest.position <= self.synced {
                    self.expiry.on_snapshot_saved(digest.position, retained_from);
                    self.rebuilt.on_snapshot_saved(digest.position);
                    self.snapshot_position = digest.position;
                }
                (self.snapshot_bytes, self.is_saving_snapshot) = (bytes, false);
                self.digest = Some(digest);
                self.lacked_room_for_snapshot = false;
            }
            Ok(Outcome::NoRoomForSnapshot) => {
                (self.lacked_room_for_snapshot, self.is_saving_snapshot) = (true, false);
            }
            Ok(Outcome::NoRoomForLookup) => {
                self.is_making_lookup = false;
                self.on_write_refused();
            }
            Ok(Outcome::Warmed(extents)) => {
                extents.into_iter().for_each(|extent| self.warmth.get_mut().mark(extent));
            }
            Ok(Outcome::IndexReady(index)) => {
                self.warmth.get_mut().mark(Extent::Index(index.range().start));
                if !index.is_saved() {
                    self.indexes_saved = self.indexes_saved.min(index.range().start);
                    self.on_write_refused();
                }
                self.index.replace(index);
            }
            Ok(Outcome::IndexLost { segment, error }) => {
                // Otherwise the segment has expired under the job.
                if self.index.sealed.contains_key(&segment) {
                    return Err(error);
                }
                self.warmth.get_mut().forget_index(segment);
            }
            Err(error @ StoreError::SyncFailed(_)) => {
                // The page cache may now show bytes that the disk lacks.
                self.identity.lost_synced_data = true;
                self.identity.save(&*self.disk)?;
                return Err(error);
            }
            Err(error) => return Err(error),
        }
        Ok(())
    }
}

fn save_index(
    disk: &dyn Disk,
    file: &[u8],
    range: &Range<Position>,
) -> Result<Outcome, StoreError> {
    let path = numbered(index::FOLDER, range.start);
    match disk.replace(&path, file) {
        Err(error) if is_out_of_space(&error) => {
            return Ok(Outcome::IndexReady(SegmentIndex::in_memory(Bytes::copy_from_slice(file))));
        }
        saved => saved?,
    }
    Ok(match SegmentIndex::open(disk, range)? {
        Some(index) => Outcome::IndexReady(index),
        None => {
            Outcome::IndexLost { segment: range.start, error: StoreError::Corrupt(range.start) }
        }
    })
}
