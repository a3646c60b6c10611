//! The start of the log: segments that expire, and a log that begins where a master's does.

use std::io;
use std::ops::Range;

use super::Store;
use crate::index::Index;
use crate::job::Outcome;
use crate::record::QueueId;
use crate::recovery::{self, SUPERSEDED_FOLDER};
use crate::{Disk, Job, Position, Snapshot, StoreError};

pub(super) struct Expiry {
    /// What the older and the newer saved snapshot need of the log.
    needed_from: [Position; 2],
    /// Until this snapshot is saved, the log would not outlive a restart.
    awaited_snapshot: Option<Position>,
    has_superseded: bool,
}

pub struct SealedSegment {
    pub range: Range<Position>,
    /// Of its last message; 0 if it has none.
    pub newest_ms: u64,
    /// With the files that are derived from it.
    pub bytes: u64,
    pub messages: u64,
}

impl Expiry {
    pub fn new(disk: &dyn Disk, retained_from: Position) -> io::Result<Self> {
        let has_superseded = !disk.list(SUPERSEDED_FOLDER)?.is_empty();
        Ok(Self { needed_from: [0, retained_from], awaited_snapshot: None, has_superseded })
    }

    pub fn on_snapshot_saved(&mut self, position: Position, retained_from: Position) {
        self.needed_from = [self.needed_from[1].min(retained_from), retained_from];
        self.awaited_snapshot.take_if(|awaited| *awaited <= position);
    }

    pub fn on_snapshot_discarded(&mut self) {
        self.needed_from[1] = self.needed_from[0];
    }
}

impl Store {
    /// Those from `position` on, the oldest first.
    pub fn sealed_segments(&self, position: Position) -> impl Iterator<Item = SealedSegment> {
        let indexes = self.index.sealed.range(position..).map(|(_, index)| index);
        indexes.zip(self.log.segments_from(position)).map(|(index, segment)| {
            let range = index.range().clone();
            let bytes = range.end - range.start + index.file_bytes() + segment.lookup_bytes;
            SealedSegment { range, newest_ms: index.newest_ms(), bytes, messages: index.messages() }
        })
    }

    /// Where the last segment starts, and when it got its first message.
    pub fn tail(&self) -> (Position, Option<u64>) {
        (self.index.tail_start, self.index.tail_times_ms.map(|(first_ms, _)| first_ms))
    }

    /// For the queues after `after`, the offset after their last message in the sealed segment that
    /// starts here.
    pub fn queue_ends_after(
        &self,
        segment: Position,
        after: Option<QueueId>,
    ) -> impl Iterator<Item = (QueueId, u64)> {
        self.index.sealed[&segment].queue_ends(after)
    }

    /// Of each topic in the sealed segment that starts here, its first queue with its offsets.
    pub fn first_queues(&self, segment: Position) -> impl Iterator<Item = (QueueId, Range<u64>)> {
        let after = move |queue| self.index.sealed[&segment].queue_offsets(queue).next();
        std::iter::successors(after(None), move |(id, _)| {
            after(Some(QueueId { queue: u16::MAX, ..*id }))
        })
    }

    /// Removes the segments that neither saved snapshot needs.
    pub fn expiry_job(&mut self) -> Option<Job> {
        let start = Some(self.expiry.needed_from[0]).filter(|start| *start > self.start())?;
        self.log.forget_before(start);
        self.index.expire(start);
        self.scrub.forget_before(start);
        let (disk, checkpoint) = (self.disk.clone(), self.checkpoint.file());
        Some(Job::new(self.generation, move || {
            // A recovery tells an expired start from a torn one by the checkpoint.
            checkpoint.sync().map_err(StoreError::SyncFailed)?;
            recovery::remove_before(&*disk, start)?;
            Ok(Outcome::Nothing)
        }))
    }

    /// Sets the whole log aside, because what would continue it has expired on the master.
    pub fn start_over(&mut self) -> Result<(), StoreError> {
        self.make_room_for_small_files()?;
        self.begin_copying()?;
        recovery::supersede(&*self.disk, &mut self.log)?;
        self.expiry = Expiry::new(&*self.disk, 0)?;
        self.begin_at(0)
    }

    /// Has an empty log begin with the first segment that a master's snapshot needs.
    pub fn begin_with(&mut self, snapshot: &Snapshot) -> Result<(), StoreError> {
        assert_eq!(self.end(), 0, "only an empty log moves its start");
        self.expiry.awaited_snapshot = (snapshot.retained_from > 0).then_some(snapshot.position);
        self.begin_at(snapshot.retained_from)
    }

    fn begin_at(&mut self, start: Position) -> Result<(), StoreError> {
        self.generation += 1;
        (self.log.start, self.index) = (start, Index::starting_at(start));
        (self.synced, self.committed, self.hot_from) = (start, start, start);
        (self.indexes_saved, self.lookups_ready) = (start, start);
        self.scrub.forget_before(Position::MAX);
        self.rebuilt.on_cut(0);
        self.warmth.take();
        self.checkpoint.write_durably(self.watermarks())?;
        self.write_checkpoint()
    }

    /// How far the log would outlive a restart, or else a position short of any commit point.
    pub fn durable(&self) -> Position {
        let synced = self.replayable_synced();
        self.expiry.awaited_snapshot.map_or(synced, |awaited| synced.min(awaited - 1))
    }

    /// Whether the snapshot that stands in for the log's start has yet to be saved.
    pub fn lacks_start(&self) -> bool {
        self.expiry.awaited_snapshot.is_some()
    }

    pub fn awaits_snapshot(&self) -> bool {
        self.lacks_start() || self.uncovered().is_some()
    }

    /// Deletes what was set aside for a master's log.
    pub fn superseded_job(&mut self) -> Option<Job> {
        let disk = std::mem::take(&mut self.expiry.has_superseded).then(|| self.disk.clone())?;
        Some(Job::new(self.generation, move || {
            for name in disk.list(SUPERSEDED_FOLDER)? {
                disk.remove(&format!("{SUPERSEDED_FOLDER}/{name}"))?;
            }
            disk.sync_folder(SUPERSEDED_FOLDER)?;
            Ok(Outcome::Nothing)
        }))
    }
}
