//! Finds damage in the committed log, and mends it with a peer's copy. Committed bytes are the same
//! on every replica, so any peer will do.

use std::collections::{BTreeMap, BTreeSet};
use std::io::ErrorKind;
use std::ops::Range;

use bytes::{Buf, Bytes};

use super::Store;
use crate::job::Outcome;
use crate::segment::Segment;
use crate::{BadBatch, Batch, Job, Position, StoreError};

const SCRUB_BYTES: u64 = 4 << 20;
const LENT_BYTES: u64 = 1 << 20;

#[derive(Default)]
pub(super) struct Scrub {
    /// What is left of the current pass.
    pass: Range<Position>,
    /// Batches from which to check the rest of their segment, ahead of the pass.
    suspects: BTreeSet<Position>,
    /// The first bad batch of each damaged stretch.
    damaged: BTreeSet<Position>,
    /// Those of them that a reader has come up against.
    needed: BTreeSet<Position>,
    /// The sound batches from which damage has taken records, with their checksums.
    with_losses: BTreeMap<Position, u32>,
    is_busy: bool,
}

/// A segment's committed bytes from one batch on.
struct Stretch {
    segment: Segment,
    base: Position,
    range: Range<Position>,
}

/// What a scrub job found.
pub(crate) struct Scrubbed {
    next: Position,
    is_damaged: bool,
    with_losses: Vec<(Position, u32)>,
    /// Of the stretch.
    end: Position,
    /// Where it began, unless it was a step of the pass.
    suspect: Option<Position>,
}

impl Scrub {
    pub fn forget_before(&mut self, start: Position) {
        self.pass.start = self.pass.start.max(start);
        self.suspects = self.suspects.split_off(&start);
        self.damaged = self.damaged.split_off(&start);
        self.needed = self.needed.split_off(&start);
        self.with_losses = self.with_losses.split_off(&start);
    }
}

impl Store {
    fn stretch_from(&self, position: Position) -> Option<Stretch> {
        self.stretch_within(position..self.committed.min(self.synced))
    }

    fn stretch_within(
        &self,
        Range { start: position, end: settled }: Range<Position>,
    ) -> Option<Stretch> {
        let segment = self.log.segments_from(position).first();
        let segment = segment.filter(|_| (self.start()..settled).contains(&position))?;
        let range = position..segment.range.end.min(settled);
        Some(Stretch { segment: segment.clone(), base: segment.range.start, range })
    }

    /// A record here did not read back.
    pub fn suspect(&mut self, position: Position) {
        self.log.forget_reads();
        let Some(Stretch { base, range, .. }) = self.stretch_from(position) else { return };
        // The same read fails in every round, and must not set back the check that it started.
        let is_under_way = self.scrub.suspects.range(base..range.end).next().is_some();
        match self.damage_before(position) {
            Some(damage) => _ = self.scrub.needed.insert(damage),
            None if is_under_way => {}
            None => _ = self.scrub.suspects.insert(base),
        }
    }

    /// Whether something waits for this damage to be mended.
    pub fn is_needed(&self, damage: Position) -> bool {
        self.scrub.needed.contains(&damage)
    }

    /// The known damage in whose stretch this position may lie.
    pub fn damage_before(&self, position: Position) -> Option<Position> {
        let base = self.stretch_from(position)?.base;
        self.scrub.damaged.range(base..=position).next_back().copied()
    }

    /// Those that the scrub has come across. The checksum changes when one is patched again.
    pub fn batches_with_losses(&self) -> impl Iterator<Item = (Position, u32)> {
        self.scrub.with_losses.iter().map(|(position, checksum)| (*position, *checksum))
    }

    pub fn damaged(&self) -> impl ExactSizeIterator<Item = Position> {
        self.scrub.damaged.iter().copied()
    }

    pub fn is_scrub_done(&self) -> bool {
        self.scrub.pass.is_empty()
    }

    pub fn begin_scrub(&mut self) {
        self.scrub.pass = self.start()..self.committed.min(self.synced);
    }

    /// Checks the next few batches of a suspect segment or, if it is time to, of the pass.
    pub fn scrub_job(&mut self, advance_pass: bool) -> Option<Job> {
        if self.scrub.is_busy {
            return None;
        }
        let suspect = self.scrub.suspects.first().copied();
        let in_pass = (advance_pass && !self.is_scrub_done()).then_some(self.scrub.pass.start);
        let stretch = self.stretch_from(suspect.or(in_pass)?)?;
        self.scrub.is_busy = true;
        let is_read = self.warmth.get_mut().has_any(stretch.base..stretch.range.end);
        let unused_to = if is_read { 0 } else { self.hot_from };
        Some(Job::new(self.generation, move || {
            let mut with_losses = Vec::new();
            let (sound, is_damaged) = stretch.sound_start(SCRUB_BYTES, &mut with_losses);
            let (next, end) = (stretch.range.start + sound.len() as u64, stretch.range.end);
            // Or each pass would fill the page cache with the whole log.
            if next <= unused_to {
                stretch.segment.file.evict(next - stretch.base);
            }
            Ok(Outcome::Scrubbed(Scrubbed { next, is_damaged, with_losses, end, suspect }))
        }))
    }

    pub(super) fn on_scrubbed(
        &mut self,
        Scrubbed { next, is_damaged, with_losses, end, suspect }: Scrubbed,
    ) {
        let scrub = &mut self.scrub;
        scrub.is_busy = false;
        scrub.with_losses.extend(with_losses);
        // A segment that has expired under the job cannot be read either.
        if is_damaged && next >= self.log.start && scrub.damaged.insert(next) {
            tracing::error!(
                position = next,
                "the log is damaged; asking the other replicas for their copy"
            );
        }
        // Where the batch after a damaged one starts is known only once that is mended.
        let next = if is_damaged { end } else { next };
        match suspect {
            Some(suspect) => {
                scrub.suspects.remove(&suspect);
                scrub.suspects.extend((next < end).then_some(next));
            }
            None => scrub.pass.start = next,
        }
        scrub.forget_before(self.log.start);
    }

    /// For a peer: the sound batches from `position` on, if any. It waits for the disk.
    pub fn lender(&self, position: Position) -> impl FnOnce() -> Bytes + Send + use<> {
        // This node may not have heard that they are committed. The peer checks their epoch.
        let stretch = self.stretch_within(position..self.synced);
        move || {
            stretch
                .map(|stretch| stretch.sound_start(LENT_BYTES, &mut Vec::new()).0)
                .unwrap_or_default()
        }
    }

    /// `None` unless `copy` starts with the very batch that is damaged. Run it in line with the syncs:
    /// Linux tells only one fsync of a failed write.
    pub fn repair_job(&mut self, position: Position, copy: Bytes) -> Option<Job> {
        let stretch =
            self.stretch_from(position).filter(|_| self.scrub.damaged.contains(&position))?;
        let (mut rest, mut end) = (copy.clone(), position);
        while let Some(batch) = Batch::parse(&rest, end)
            .ok()
            .filter(|it| it.end() <= stretch.range.end && self.is_own(it) && self.may_borrow(it))
        {
            rest.advance(batch.bytes.len());
            end = batch.end();
        }
        (end > position).then(|| {
            self.scrub.damaged.remove(&position);
            Job::new(self.generation, move || {
                let file = &stretch.segment.file;
                match file.write_at(position - stretch.base, &copy[..(end - position) as usize]) {
                    // The segment has expired meanwhile.
                    Err(error) if error.kind() == ErrorKind::NotFound => {
                        return Ok(Outcome::Nothing);
                    }
                    written => written?,
                }
                file.sync().map_err(StoreError::SyncFailed)?;
                stretch.segment.on_rewritten(position..end);
                Ok(Outcome::Repaired(position..end))
            })
        })
    }

    fn is_own(&self, batch: &Batch) -> bool {
        let epoch_there =
            self.index.epochs.iter().rfind(|start| start.position <= batch.header.position);
        epoch_there.is_some_and(|start| start.epoch == batch.epoch())
            && self.index.lineage == Some(batch.header.lineage)
    }

    pub(super) fn on_repaired(&mut self, mended: Range<Position>) {
        tracing::info!(position = mended.start, "mended the log");
        self.scrub.damaged.remove(&mended.start);
        self.log.forget_reads();
        self.scrub.needed.remove(&mended.start);
        // Batches that were rebuilt begin elsewhere than before.
        self.scrub.with_losses.retain(|position, _| !mended.contains(position));
        // What was written may have losses, and the rest of the segment has not been looked at yet.
        if self.stretch_from(mended.start).is_some() {
            self.scrub.suspects.insert(mended.start);
        }
    }
}

impl Stretch {
    /// Its first sound batches, about `limit` bytes of them, and whether a bad one follows.
    fn sound_start(&self, limit: u64, with_losses: &mut Vec<(Position, u32)>) -> (Bytes, bool) {
        let Range { start, end } = self.range;
        let mut wanted = limit;
        loop {
            // A file that cannot be read is damage too, and writing it anew often mends it.
            let Ok(bytes) = self.segment.read_again(start..end.min(start + wanted)) else {
                return (Bytes::new(), true);
            };
            let mut sound = 0;
            let problem = loop {
                match Batch::parse(&bytes.slice(sound..), start + sound as u64) {
                    Ok(batch) => {
                        if batch.has_losses() {
                            with_losses.push((batch.position(), batch.checksum()));
                        }
                        sound += batch.bytes.len();
                    }
                    Err(problem) => break problem,
                }
            };
            let next = start + sound as u64;
            match problem {
                BadBatch::Short { needed } if next + needed as u64 <= end && sound == 0 => {
                    wanted = needed as u64
                }
                BadBatch::Short { needed } if next + needed as u64 <= end => {
                    return (bytes.slice(..sound), false);
                }
                _ => return (bytes.slice(..sound), next < end),
            }
        }
    }
}
