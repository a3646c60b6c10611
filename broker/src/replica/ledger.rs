//! Keeps the delivery state in step with the log.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::io;

use gimbal_delivery::{Answer, Clocks, FrozenState, Retention, State, Turn, effort};
use gimbal_planted::Bug;
use gimbal_replication::{Condition, Progress};
use gimbal_store::record::Record;
use gimbal_store::{
    Batch, Epoch, Job, LogShape, Position, Room, Snapshot, Space, Store, StoreError, Times,
};

use super::digests::Digests;
use super::full_disks::sync_set_space;
use super::journal::StoreJournal;
use super::loading::{self, FinishedLoad, Loaded, Loading, Source};
use super::{Effect, Now, retention};

/// What a node that is not master applies in one round. A master's round seldom writes more.
const APPLIED_SLICES: u64 = 3;

pub(super) struct Ledger {
    pub store: Store,
    pub state: State,
    /// The state covers the log up to here, and on a master also what is staged.
    applied: Position,
    applied_epoch: Epoch,
    /// The batch at `applied`, if a round ended in it, and where its next record is.
    half_applied: Option<(Batch, Position)>,
    loading: Loading,
    /// States that were replaced, to be freed off the loop.
    garbage: Vec<Box<dyn Send>>,
    /// See [`effort::SLICE`].
    pub slice: u64,
    /// Taken already, and saved once the log is committed up to it.
    frozen: Option<(Epoch, Position, FrozenState)>,
    last_frozen: Position,
    /// When this node, as master, last logged a checkpoint.
    checkpoint_ms: u64,
    /// While the log is still short of a master's snapshot, nothing needs applying.
    pub seed: Option<Snapshot>,
    pub digests: Digests,
    /// On a master, the least that any slave of the sync set has.
    pub slaves_space: Space,
    /// Delivery could not read these, and does not try again until they are forgotten.
    damaged_records: RefCell<BTreeSet<Position>>,
    /// On a master, the damage that no replica has mended in its first seconds.
    pub lasting_damages: BTreeSet<Position>,
    /// A batch that was rebuilt after damage. Only a master's snapshot gets the state past it.
    unreplayable: Option<Position>,
}

impl Ledger {
    pub fn load(store: Store) -> Result<Self, StoreError> {
        let state = State::default();
        let mut ledger = Self {
            store,
            state,
            applied: 0,
            applied_epoch: 0,
            half_applied: None,
            loading: Loading::default(),
            garbage: Vec::new(),
            slice: effort::SLICE,
            frozen: None,
            last_frozen: 0,
            checkpoint_ms: 0,
            seed: None,
            digests: Digests::default(),
            slaves_space: Space::default(),
            damaged_records: RefCell::default(),
            lasting_damages: BTreeSet::new(),
            unreplayable: None,
        };
        // No loop runs yet, so this may take its time.
        let loaded = loading::decode(ledger.store.snapshot_loader()()?)?;
        ledger.adopt(loaded, Source::Disk)?;
        while ledger.is_behind() {
            ledger.apply_committed()?;
            ledger.take_garbage();
        }
        Ok(ledger)
    }

    /// Until the new state is there, the old one only answers for what this node knows.
    fn reload(&mut self) {
        self.forget_progress();
        self.loading.want(Some(Source::Disk));
    }

    fn forget_progress(&mut self) {
        self.garbage.extend(self.frozen.take().map(|it| Box::new(it) as Box<dyn Send>));
        (self.applied, self.applied_epoch, self.last_frozen) = (0, 0, 0);
        (self.half_applied, self.unreplayable) = (None, None);
    }

    pub fn start_over(&mut self) -> Result<(), StoreError> {
        tracing::warn!("the master no longer has what continues this log; copying its log anew");
        self.forget_progress();
        self.loading.want(None);
        self.replace_state(State::default());
        (self.seed, self.digests.wrong_at) = (None, None);
        self.store.start_over()
    }

    pub fn take_seed(&mut self, seed: Snapshot) -> Result<(), StoreError> {
        if self.store.end() == 0 {
            self.store.begin_with(&seed)?;
        }
        // An older one would need what has expired here.
        if seed.retained_from >= self.store.start() {
            self.seed = Some(seed);
            if self.loading.source() == Some(Source::Seed) {
                self.loading.want(None);
            }
        }
        Ok(())
    }

    /// Whether only a master's snapshot can bring the state further.
    pub fn wants_seed(&self) -> bool {
        // A master that waits for this node commits nothing, so replay may never come to the batch.
        let is_stuck = self.store.uncovered().is_some_and(|it| self.applied < it.end);
        (self.digests.wants_seed || is_stuck) && self.seed.is_none()
    }

    /// After a restore or a recovery, the master's log may lack what an earlier one's seed covers.
    pub fn drop_foreign_seed(&mut self, master: &LogShape) -> Result<(), StoreError> {
        let is_foreign = |it: &Snapshot| it.position > master.end || !it.belongs_to(&master.epochs);
        if self.seed.as_ref().is_some_and(is_foreign) && self.is_short_of_seed() {
            if self.store.lacks_start() {
                return self.start_over();
            }
            self.garbage.push(Box::new(self.seed.take()));
        }
        Ok(())
    }

    fn is_short_of_seed(&self) -> bool {
        self.seed.as_ref().is_some_and(|it| it.position > self.store.written())
    }

    pub fn load_job(&mut self) -> Option<Effect> {
        let source = self.loading.source().filter(|_| self.loading.is_due())?;
        Some(match source {
            Source::Disk => self.loading.start(self.store.snapshot_loader()),
            Source::Seed => {
                let seed = self.seed.clone();
                self.loading.start(|| Ok(seed))
            }
        })
    }

    pub fn on_loaded(&mut self, load: FinishedLoad) -> Result<(), StoreError> {
        match self.loading.finish(&load) {
            Some(source) => self.adopt(load.result?, source)?,
            None => self.garbage.push(Box::new(load)),
        }
        Ok(())
    }

    fn adopt(&mut self, loaded: Loaded, source: Source) -> Result<(), StoreError> {
        let Loaded { state, position, epoch } = loaded;
        self.forget_progress();
        self.replace_state(state);
        (self.applied, self.applied_epoch, self.last_frozen) = (position, epoch, position);
        self.store.mark_committed(position);
        if source == Source::Seed {
            self.garbage.push(Box::new(self.seed.take()));
            self.freeze();
            self.digests.wants_seed = false;
            tracing::info!(position, "seeded from the master's snapshot");
        } else if self.seed.is_none() && self.state.retained_from() < self.store.start() {
            return Err(StoreError::Corrupt(self.store.start()));
        }
        Ok(())
    }

    fn replace_state(&mut self, state: State) {
        self.garbage.push(Box::new(std::mem::replace(&mut self.state, state)));
    }

    pub fn take_garbage(&mut self) -> Vec<Box<dyn Send>> {
        let mut garbage = self.state.take_garbage();
        garbage.append(&mut self.garbage);
        garbage
    }

    pub fn applied(&self) -> Position {
        self.applied
    }

    /// How far any record is applied.
    pub fn reached(&self) -> Position {
        self.half_applied.as_ref().map_or(self.applied, |(_, next)| *next)
    }

    /// Its last epoch and its end, for elections. One that is short of the snapshot that stands in
    /// for its start is of no use, and counts as empty.
    pub fn usable_log(&self) -> (Epoch, Position) {
        match self.store.lacks_start() && self.is_short_of_seed() {
            true => (0, 0),
            false => self.store.replayable(),
        }
    }

    pub fn is_loading(&self) -> bool {
        self.loading.source().is_some()
    }

    /// Whether [`Self::apply_committed`] could go on at once.
    pub fn is_behind(&self) -> bool {
        let has_work = self.applied < self.store.committed() || self.state.is_busy();
        has_work
            && self.unreplayable != Some(self.applied)
            && self.seed.is_none()
            && !self.is_loading()
    }

    pub fn progress(&self) -> Progress {
        Progress { written: self.store.written(), synced: self.store.durable() }
    }

    pub fn condition(&self) -> Condition {
        Condition {
            space: self.store.space().rounded(),
            corrupt_batches: self.store.damaged().len() as u32,
            state_mismatches: self.digests.mismatches,
        }
    }

    /// Does a round's share of it.
    pub fn apply_committed(&mut self) -> Result<(), StoreError> {
        // Only committed snapshots are saved.
        self.seed.iter().for_each(|seed| self.store.mark_committed(seed.position));
        let committed = self.store.committed();
        match &self.seed {
            _ if self.is_loading() => {}
            Some(seed) if seed.position <= committed => self.loading.want(Some(Source::Seed)),
            Some(_) => {}
            None => self.apply_up_to(committed)?,
        }
        Ok(())
    }

    /// A new master keeps its whole log. This does a round's share of applying it, and says whether
    /// that was all.
    pub fn apply_everything(&mut self) -> Result<bool, StoreError> {
        if self.seed.is_some() {
            self.apply_committed()?;
        }
        if self.is_loading() {
            return Ok(false);
        }
        self.seed = None;
        if self.applied < self.store.start() {
            return Err(StoreError::HalfCopied);
        }
        self.apply_up_to(self.store.written())?;
        if self.unreplayable == Some(self.applied) {
            return Err(StoreError::Corrupt(self.applied));
        }
        self.replay_if_wrong()?;
        Ok(!self.is_loading() && self.applied == self.store.written() && !self.state.is_busy())
    }

    /// The snapshot before the wrong one agreed with the master's.
    pub fn replay_if_wrong(&mut self) -> Result<(), StoreError> {
        let Some(position) = self.digests.wrong_at.take() else { return Ok(()) };
        self.store.discard_snapshots_from(position)?;
        self.reload();
        Ok(())
    }

    fn apply_up_to(&mut self, end: Position) -> Result<(), StoreError> {
        let limit = self.state.effort() + APPLIED_SLICES * self.slice;
        self.state.catch_up(limit);
        while self.applied < end
            && self.state.effort() < limit
            && self.unreplayable != Some(self.applied)
        {
            let (batch, next) = match self.half_applied.take() {
                Some(half_applied) => half_applied,
                None => (self.store.batch_to_replay(self.applied)?, self.applied),
            };
            if batch.is_rebuilt() {
                (self.digests.wants_seed, self.unreplayable) = (true, Some(self.applied));
                return Ok(());
            }
            let mut is_checkpoint = false;
            for item in batch.records_from(next) {
                let (record, logged) = item?;
                if self.state.effort() >= limit {
                    self.half_applied = Some((batch.clone(), logged.at.position));
                    return Ok(());
                }
                is_checkpoint = matches!(record, Record::Checkpoint);
                if let Record::Digest(digest) = record {
                    self.digests.on_logged(digest);
                }
                self.state.begin_to_apply(record, logged);
                self.state.catch_up(limit);
            }
            (self.applied, self.applied_epoch) = (batch.end(), batch.epoch());
            if is_checkpoint {
                self.freeze();
            }
        }
        Ok(())
    }

    pub fn turn<T>(
        &mut self,
        clocks: Clocks,
        answers: &mut Vec<Answer>,
        decide: impl FnOnce(&mut Turn<'_>) -> T,
    ) -> T {
        let mut journal = StoreJournal {
            store: &mut self.store,
            slaves_space: self.slaves_space,
            damaged_records: &self.damaged_records,
            lasting_damages: &self.lasting_damages,
            new_damage: RefCell::default(),
        };
        let turn = Turn::new(&mut self.state, &mut journal, clocks, answers);
        let decided = decide(&mut turn.with_slice(self.slice));
        journal.new_damage.take().into_iter().for_each(|position| self.store.suspect(position));
        decided
    }

    pub fn forget_damaged_records(&mut self) {
        self.damaged_records.get_mut().clear();
    }

    /// Whether a checkpoint may be logged now.
    pub fn is_between_snapshots(&self) -> bool {
        self.frozen.is_none() && !self.store.is_saving_snapshot()
    }

    /// What every disk of a master's sync set has.
    pub fn space(&self) -> Space {
        sync_set_space(&self.store, self.slaves_space)
    }

    /// For a node that stops playing its part: forgets what its disk had no room for.
    pub fn discard_unwritten(&mut self) -> Result<(), StoreError> {
        self.store.discard_unwritten()?;
        if self.reached() > self.store.written() {
            self.reload();
        }
        Ok(())
    }

    /// Writes a master's decisions, which it has applied already.
    pub fn flush(&mut self) -> Result<(), StoreError> {
        self.store.flush()?;
        (self.applied, self.applied_epoch) = (self.store.end(), self.store.last_epoch());
        Ok(())
    }

    /// A master's part in the snapshots: it says where they are taken, and what its own came to.
    pub fn log_checkpoints(
        &mut self,
        retention: Retention,
        room: Room,
        now: Now,
        clocks: Clocks,
    ) -> Result<(), StoreError> {
        if let Some(digest) = self.digests.take_unlogged() {
            self.log(Record::Digest(digest), clocks);
        }
        if !self.is_between_snapshots() {
            return Ok(());
        }
        let (bytes, waited_ms) =
            (self.store.end() - self.last_frozen, now.steady_ms - self.checkpoint_ms);
        let ends_segment = retention::ends_segment(retention, &self.store, clocks.wall_ms)
            || room < Room::Everything && retention::is_all_in_tail(&self.store, &self.state);
        if ends_segment {
            self.flush()?;
            self.store.end_segment();
        }
        if ends_segment
            || bytes >= self.store.snapshot_interval()
            || retention::wants_checkpoint(
                retention,
                &self.store,
                &self.state,
                room,
                bytes,
                waited_ms,
            )
        {
            self.checkpoint_ms = now.steady_ms;
            self.log_checkpoint(clocks)?;
        }
        Ok(())
    }

    pub fn log_checkpoint(&mut self, clocks: Clocks) -> Result<(), StoreError> {
        self.log(Record::Checkpoint, clocks);
        self.flush()?;
        self.freeze();
        Ok(())
    }

    pub fn log(&mut self, record: Record, Clocks { wall_ms, log_ms, .. }: Clocks) {
        let logged = self.store.stage(&record, &[], Times { wall_ms, log_ms });
        self.state.begin_to_apply(record, logged);
    }

    /// For a node that is about to be master, and has applied its whole log.
    pub fn write_unapplied(
        &mut self,
        records: &[Record],
        Clocks { wall_ms, log_ms, .. }: Clocks,
    ) -> Result<(), StoreError> {
        for record in records {
            self.store.stage(record, &[], Times { wall_ms, log_ms });
        }
        self.store.flush()?;
        self.require_written()
    }

    /// Fails if the disk has had no room for all that was flushed, and forgets the rest.
    pub fn require_written(&mut self) -> Result<(), StoreError> {
        if self.store.written() == self.store.end() {
            return Ok(());
        }
        self.discard_unwritten()?;
        Err(io::Error::from(io::ErrorKind::StorageFull).into())
    }

    pub fn truncate(&mut self, cut: Position, forced_epoch: Epoch) -> Result<(), StoreError> {
        let dropped_bytes = self.store.written() - cut;
        if dropped_bytes == 0 {
            return Ok(());
        }
        tracing::info!(
            position = cut,
            dropped_bytes,
            "dropping a tail that the master does not have"
        );
        // The commit point on disk is a moment old, and only a forced master can lack what was
        // committed since.
        let may_be_committed = self.store.last_epoch() < forced_epoch;
        match self.store.truncate(cut, may_be_committed)? {
            0 => {}
            sends => tracing::warn!(
                sends,
                "dropped sends that may have been answered; they are saved in discarded/"
            ),
        }
        if self.reached() > cut && !Bug::KeepStateAfterTruncation.is_planted() {
            self.reload();
        }
        Ok(())
    }

    /// A master must have flushed all that it has decided.
    pub fn freeze(&mut self) {
        let earlier = self.frozen.replace((self.applied_epoch, self.applied, self.state.freeze()));
        self.garbage.extend(earlier.map(|it| Box::new(it) as Box<dyn Send>));
        self.last_frozen = self.applied;
    }

    /// A slave's snapshots beside those at checkpoints: one that its log needs to outlive a restart
    /// and that found no room, and one that a repair waits for.
    pub fn freeze_if_needed(&mut self) {
        let is_idle = self.seed.is_none()
            && self.is_between_snapshots()
            && !self.is_loading()
            && self.half_applied.is_none();
        let store = &mut self.store;
        let may_retry = || store.lacked_room_for_snapshot() && store.room() >= Room::Copies;
        if is_idle && (store.awaits_snapshot() && may_retry() || store.take_wish_for_snapshot()) {
            self.freeze();
        }
    }

    pub fn snapshot_job(&mut self) -> Option<Job> {
        self.store.take_digest().into_iter().for_each(|digest| self.digests.on_own(digest));
        if self.store.is_saving_snapshot() || self.digests.wrong_at.is_some() {
            return None;
        }
        let settled = self.store.committed().min(self.store.synced());
        let (epoch, position, state) =
            self.frozen.take_if(|(_, position, _)| *position <= settled)?;
        Some(
            self.store.snapshot_job(epoch, position, state.retained_from(), move || state.encode()),
        )
    }
}
