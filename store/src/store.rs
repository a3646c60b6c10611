mod background;
pub(crate) mod copying;
mod expiry;
mod patching;
mod reading;
mod rebuilt;
mod records;
mod repair;
mod searching;
mod space;
mod spots;

use std::cell::RefCell;
use std::sync::Arc;

use self::expiry::Expiry;
pub use self::expiry::SealedSegment;
pub use self::patching::{Destroyed, Diagnosis, Patch};
use self::rebuilt::Rebuilt;
pub use self::records::{LogTail, Records};
use self::repair::Scrub;
pub(crate) use self::repair::Scrubbed;
use self::space::FreeSpace;
pub use self::spots::Spot;
use crate::batch::{Header, OpenBatch};
use crate::checkpoint::{Checkpoint, Watermarks};
use crate::error::is_out_of_space;
use crate::index::Index;
use crate::log::Log;
use crate::record::{Cause, Digest, Record};
use crate::recovery::{self, Recovered};
use crate::warmth::Warmth;
use crate::{Batch, Disk, Epoch, Identity, LogShape, Logged, Owner, Position, StoreError, Times};

pub(crate) const DISCARDED_FOLDER: &str = "discarded";
const MAX_DISCARDED_FILES: usize = 64;

/// One replica's log. Its positions keep this order: synced ≤ written ≤ end, where the bytes
/// between written and end are staged in memory.
pub struct Store {
    disk: Arc<dyn Disk>,
    identity: Identity,
    checkpoint: Checkpoint,
    log: Log,
    index: Index,
    segment_bytes: u64,
    /// Where the log ended when that was last set to another value.
    segment_bytes_since: Option<Position>,
    staged: Vec<Batch>,
    open: Option<OpenBatch>,
    last_batch_bytes: usize,
    synced: Position,
    committed: Position,
    /// Rises with each truncation, so that an earlier sync vouches for nothing.
    generation: u64,
    syncing: bool,
    /// The index files of segments before this are saved, or being saved.
    indexes_saved: Position,
    is_saving_snapshot: bool,
    /// Of the last one saved.
    snapshot_position: Position,
    snapshot_bytes: u64,
    digest: Option<Digest>,
    lacked_room_for_snapshot: bool,
    free_space: FreeSpace,
    scrub: Scrub,
    expiry: Expiry,
    rebuilt: Rebuilt,
    is_copying: bool,
    /// The lookup files of segments before this are in order.
    lookups_ready: Position,
    is_making_lookup: bool,
    ends_segment: bool,
    hot_from: Position,
    warmth: RefCell<Warmth>,
}

impl Store {
    pub fn open(disk: Arc<dyn Disk>, owner: Owner, segment_bytes: u64) -> Result<Self, StoreError> {
        Self::recover(disk, owner, segment_bytes, true)
    }

    /// Fails with [`StoreError::Corrupt`] where [`Self::open`] would set a part of the log aside.
    pub fn open_whole(
        disk: Arc<dyn Disk>,
        owner: Owner,
        segment_bytes: u64,
    ) -> Result<Self, StoreError> {
        Self::recover(disk, owner, segment_bytes, false)
    }

    fn recover(
        disk: Arc<dyn Disk>,
        owner: Owner,
        segment_bytes: u64,
        may_lose: bool,
    ) -> Result<Self, StoreError> {
        crate::set_aside::carry_out(&*disk)?;
        let mut identity = Identity::load(&*disk, owner)?;
        let free_space = FreeSpace::open(&*disk)?;
        let mut checkpoint = Checkpoint::open(&*disk)?;
        let mut log = Log::open(disk.clone())?;
        let Recovered {
            index,
            read_from,
            retained_from,
            snapshot: (snapshot_position, snapshot_bytes),
        } = recovery::recover(&*disk, &mut identity, &mut log, &mut checkpoint, may_lose)?;
        let mut store = Self {
            free_space,
            expiry: Expiry::new(&*disk, retained_from)?,
            rebuilt: Rebuilt::default(),
            is_copying: copying::open(&*disk, &identity)?,
            lookups_ready: 0,
            is_making_lookup: false,
            ends_segment: false,
            synced: checkpoint.marks.synced,
            committed: checkpoint.marks.committed,
            disk,
            identity,
            checkpoint,
            log,
            index,
            segment_bytes,
            segment_bytes_since: None,
            staged: Vec::new(),
            open: None,
            last_batch_bytes: 0,
            generation: 0,
            syncing: false,
            indexes_saved: 0,
            is_saving_snapshot: false,
            snapshot_position,
            snapshot_bytes,
            lacked_room_for_snapshot: false,
            digest: None,
            scrub: Scrub::default(),
            hot_from: read_from,
            warmth: RefCell::default(),
        };
        store.measure_space()?;
        Ok(store)
    }

    pub fn identity(&self) -> &Identity {
        &self.identity
    }

    /// The cluster that this directory or its log belongs to; 0 if none yet.
    pub fn cluster_id(&self) -> u64 {
        let from_log = self.index.lineage.map(|lineage| self.identity.toggle_lineage(lineage));
        from_log.unwrap_or(self.identity.cluster_id)
    }

    /// Whether the log is a backup's, and no master has gone on with it yet.
    pub fn is_restored(&self) -> bool {
        self.identity.restored_epoch == Some(self.last_epoch())
    }

    /// The next start finds an empty directory. Gives the folder that the log is in from then on.
    pub fn set_aside_at_next_start(&self) -> Result<String, StoreError> {
        Ok(crate::set_aside::order(&*self.disk)?)
    }

    /// Durably notes that the controllers know this incarnation and have named `epoch`.
    pub fn registered(&mut self, cluster_id: u64, epoch: Epoch) -> Result<(), StoreError> {
        if ![0, cluster_id].contains(&self.cluster_id()) {
            return Err(StoreError::OtherCluster);
        }
        let epoch = epoch.max(self.identity.epoch);
        let known = &self.identity;
        if (known.cluster_id, known.epoch, known.unclean_stop, known.lost_synced_data)
            == (cluster_id, epoch, false, false)
        {
            return Ok(());
        }
        let mut identity = self.identity.clone();
        (identity.cluster_id, identity.epoch) = (cluster_id, epoch);
        (identity.unclean_stop, identity.lost_synced_data) = (false, false);
        self.make_room_for_small_files()?;
        identity.save(&*self.disk)?;
        self.identity = identity;
        Ok(())
    }

    /// What comes before has expired.
    pub fn start(&self) -> Position {
        self.log.start
    }

    pub fn end(&self) -> Position {
        let staged = self.open.as_ref().map(OpenBatch::end).or(self.staged.last().map(Batch::end));
        staged.unwrap_or(self.log.end())
    }

    pub fn written(&self) -> Position {
        self.log.end()
    }

    pub fn synced(&self) -> Position {
        self.synced
    }

    /// The highest commit point that this node has heard of, within its own log.
    pub fn committed(&self) -> Position {
        self.committed
    }

    pub fn mark_committed(&mut self, position: Position) {
        self.committed = self.committed.max(position.min(self.written()));
    }

    pub fn segment_bytes(&self) -> u64 {
        self.segment_bytes
    }

    pub fn set_segment_bytes(&mut self, bytes: u64) {
        if bytes != self.segment_bytes || self.segment_bytes_since.is_none() {
            (self.segment_bytes, self.segment_bytes_since) = (bytes, Some(self.end()));
        }
    }

    /// Whether the segment that starts here may have been written under another segment size.
    pub fn predates_segment_size(&self, segment: Position) -> bool {
        self.segment_bytes_since.is_none_or(|since| segment < since)
    }

    pub fn last_epoch(&self) -> Epoch {
        self.index.last_epoch()
    }

    pub fn shape(&self) -> LogShape {
        LogShape { epochs: self.index.epochs.clone(), start: self.start(), end: self.written() }
    }

    /// Adds a master's record to the open batch, where it can be found and read at once.
    pub fn stage(&mut self, record: &Record, content: &[u8], now: Times) -> Logged {
        if let Some(full) = self.open.take_if(|open| open.is_full(now)) {
            self.staged.push(full.close());
        }
        let position = self.end();
        let open = self.open.get_or_insert_with(|| {
            let header = Header {
                starts_segment: std::mem::take(&mut self.ends_segment)
                    || position == 0
                    || position - self.index.tail_start >= self.segment_bytes,
                epoch: self.identity.epoch,
                position,
                time_ms: now.wall_ms,
                log_ms: Some(now.log_ms),
                lineage: self.identity.toggle_lineage(self.identity.cluster_id),
            };
            self.index.begin_batch(&header);
            OpenBatch::new(header, self.last_batch_bytes + self.last_batch_bytes / 4)
        });
        let logged = open.push(record, content);
        self.index.add(record, logged);
        logged
    }

    /// The next batch starts a segment, however short the last one is.
    pub fn end_segment(&mut self) {
        self.ends_segment = true;
    }

    /// Writes what is staged, as far as the disk has room. It is durable after the next sync.
    pub fn flush(&mut self) -> Result<(), StoreError> {
        self.staged.extend(self.open.take().map(OpenBatch::close));
        let mut written = 0;
        while let Some(batch) = self.staged.get(written).filter(|_| !self.refuses_writes()) {
            self.last_batch_bytes = batch.bytes.len();
            match self.log.write(batch.clone()) {
                Ok(()) => written += 1,
                Err(error) if !is_out_of_space(&error) => return Err(error.into()),
                Err(_) if self.give_up_reserve()? => self.measure_space()?,
                Err(_) => self.on_write_refused(),
            }
        }
        self.staged.drain(..written);
        Ok(())
    }

    /// Whether a master's batch can be the next in this log.
    pub fn admits(&self, batch: &Batch) -> bool {
        let header = &batch.header;
        self.index.admits(header)
            && header.position == self.end()
            && header.epoch <= self.identity.epoch
            && (header.starts_segment || header.position > self.start())
    }

    pub fn append_copy(&mut self, batch: Batch) -> Result<(), StoreError> {
        assert!(self.admits(&batch), "a slave checks each batch first");
        self.index.add_batch(&batch)?;
        self.rebuilt.on_copied(&batch);
        self.staged.push(batch);
        self.flush()
    }

    /// Durably drops the log from `cut` on, and says how many of the dropped sends may have been
    /// answered: those that did not wait for a commit, or all. Those are saved to a file first.
    pub fn truncate(&mut self, cut: Position, may_be_committed: bool) -> Result<u64, StoreError> {
        assert!(cut >= self.committed, "committed records are never dropped");
        assert!(cut <= self.written() && self.written() == self.end());
        let answered = self.save_answered_sends(cut, may_be_committed)?;
        self.generation += 1;
        self.synced = self.synced.min(cut);
        self.checkpoint.write_durably(self.watermarks())?;
        recovery::remove_derived_beyond(&*self.disk, cut)?;
        self.log.truncate(cut)?;
        self.truncate_index(cut)?;
        Ok(answered)
    }

    /// `cut` is where the log ends.
    fn truncate_index(&mut self, cut: Position) -> Result<(), StoreError> {
        let last = self.log.segments.last();
        let sealed = last.filter(|last| last.range.start < self.index.tail_start);
        match sealed.filter(|sealed| !self.index.reopen(sealed.range.start)) {
            Some(unsealed) => {
                self.index.truncate(unsealed.range.start);
                self.index.scan(unsealed, cut)?;
            }
            None => self.index.truncate(cut),
        }
        self.indexes_saved = self.indexes_saved.min(self.index.tail_start);
        self.rebuilt.on_cut(cut);
        Ok(())
    }

    fn save_answered_sends(&self, cut: Position, are_all: bool) -> Result<u64, StoreError> {
        let (mut position, mut answered, mut file) = (cut, 0, Vec::new());
        let end = if are_all { self.written() } else { self.written().min(self.index.early_end) };
        while position < end {
            let batch = self.batch(position)?;
            let is_answered = |item: &_| match item {
                Ok((Record::Published { cause: Cause::Sent { early, .. }, .. }, _)) => {
                    *early || are_all
                }
                Ok((Record::Scheduled { .. } | Record::Prepared { .. }, _)) => are_all,
                _ => false,
            };
            let count = batch.records().filter(is_answered).count();
            if count > 0 {
                file.extend_from_slice(&batch.bytes);
            }
            answered += count as u64;
            position = batch.end();
        }
        if answered > 0 {
            let epoch = self.last_epoch();
            self.disk.replace(&format!("{DISCARDED_FOLDER}/{epoch:010}-{cut:020}"), &file)?;
            for name in self.disk.list(DISCARDED_FOLDER)?.iter().rev().skip(MAX_DISCARDED_FILES) {
                self.disk.remove(&format!("{DISCARDED_FOLDER}/{name}"))?;
            }
        }
        Ok(answered)
    }

    /// Call it a few times a second. It also measures the free space.
    pub fn write_checkpoint(&mut self) -> Result<(), StoreError> {
        self.measure_space()?;
        Ok(self.checkpoint.write(self.watermarks())?)
    }

    fn watermarks(&self) -> Watermarks {
        let synced = self.replayable_synced();
        Watermarks { synced, committed: self.committed.min(synced) }
    }

    /// Makes everything durable and records a clean stop.
    pub fn close(&mut self) -> Result<(), StoreError> {
        assert!(!self.syncing, "the sync under way may have been the one to hear of an error");
        self.flush()?;
        if let Some(job) = self.sync_job() {
            self.finish(job.run())?;
        }
        self.checkpoint.write_durably(self.watermarks())?;
        self.identity.running = false;
        self.make_room_for_small_files()?;
        self.identity.save(&*self.disk)
    }
}
