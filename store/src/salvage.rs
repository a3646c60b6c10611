//! Gets a stopped log past destroyed batches, where no other replica could mend them.
//!
//! It reads what a start would, and hands out every record that is left. The state that the caller
//! makes of them is saved at the log's end, and only then are the holes rebuilt, so they are never
//! replayed. Until [`Salvage::finish`] nothing is changed, and a stop within that leaves holes that
//! a snapshot covers, which the next start salvages again.
//!
//! [`StoreError::Corrupt`] says that the log cannot be salvaged.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;

use crate::batch::{Header, Remains, Survivor, Survivors};
use crate::checkpoint::{self, Watermarks};
use crate::disk::{PAGE_BYTES, numbered};
use crate::index::{self, SegmentIndex};
use crate::log::Log;
use crate::record::{Location, QueueId, Record};
use crate::recovery::{keep_damaged, make_durable, unbroken_from};
use crate::segment::Segment;
use crate::{
    Batch, Disk, Entry, Epoch, EpochStart, FORMAT_VERSION, Logged, Position, Snapshot, StoreError,
};

pub struct Salvage {
    disk: Arc<dyn Disk>,
    log: Log,
    marks: Watermarks,
    snapshot: Option<Snapshot>,
    /// Each queue's retained offsets at the snapshot. Its ends are taken once the reading is there.
    bounds: BTreeMap<QueueId, Range<u64>>,
    has_reached_snapshot: bool,
    /// Each queue's next offset, and where its last message ends.
    queues: BTreeMap<QueueId, (u64, Position)>,
    holes: Vec<Hole>,
    lost: Vec<LostEntry>,
    /// Of the last sound batch.
    last: Option<Header>,
    /// The last epoch and the lineage, once they are known.
    origin: Option<(Epoch, u64)>,
    end: Position,
}

/// What follows the snapshot, in the order of the log.
pub enum Salvaged {
    Sound(Record, Logged),
    /// Records may be missing from here on.
    Hole,
    /// Its batch is destroyed, and with that its time.
    Survivor(Record, Location),
}

/// A queued message that lay in a hole.
#[derive(Clone, Copy)]
pub struct LostEntry {
    pub queue: QueueId,
    pub offset: u64,
    pub position: Position,
    /// Only a gap in its queue tells of it, so its position is made up and its marks are unknown.
    pub is_inferred: bool,
}

struct Hole {
    range: Range<Position>,
    origin: Option<(Epoch, u64)>,
    time_ms: u64,
    /// The records that are left whole.
    whole: BTreeSet<Position>,
    /// Where no record is left. Stand-ins take their places from these.
    blanks: Vec<Range<Position>>,
    entries: Vec<(QueueId, u64, Entry)>,
}

impl Salvage {
    pub fn open(disk: Arc<dyn Disk>) -> Result<Self, StoreError> {
        let (snapshot, mut log) = (Snapshot::load(&*disk)?, Log::open(disk.clone())?);
        let retained_from = snapshot.as_ref().map_or(0, |it| it.retained_from);
        log.forget_before(unbroken_from(&*disk, &log, retained_from)?);
        Ok(Self {
            marks: checkpoint::read(&*disk)?.unwrap_or_default(),
            end: log.start,
            disk,
            log,
            snapshot,
            bounds: BTreeMap::new(),
            has_reached_snapshot: false,
            queues: BTreeMap::new(),
            holes: Vec::new(),
            lost: Vec::new(),
            last: None,
            origin: None,
        })
    }

    pub fn snapshot(&self) -> Option<Snapshot> {
        self.snapshot.clone()
    }

    /// Whether the disk has failed a read so far.
    pub fn has_unreadable_pages(&self) -> bool {
        self.log.segments.iter().any(|segment| segment.has_unreadable_pages())
    }

    fn covered(&self) -> Position {
        self.snapshot.as_ref().map_or(0, |it| it.position)
    }

    /// `bounds` has each queue's retained offsets as the snapshot knows them.
    pub fn read(
        &mut self,
        bounds: BTreeMap<QueueId, Range<u64>>,
        visit: &mut impl FnMut(Salvaged) -> Result<(), StoreError>,
    ) -> Result<(), StoreError> {
        self.bounds = bounds;
        let (covered, synced) = (self.covered(), self.marks.synced.max(self.covered()));
        for segment in self.log.segments.clone() {
            if segment.range.start != self.end {
                break;
            }
            let saved = SegmentIndex::open(&*self.disk, &segment.range)?;
            // An index does not tell where a queue's gap ends.
            match saved.filter(|_| segment.range.end <= covered && self.holes.is_empty()) {
                Some(saved) => {
                    self.end = segment.range.end;
                    self.queues.extend(saved.queue_ends(None).map(|(id, end)| (id, (end, 0))));
                    (self.last, self.origin) = (None, saved.origin());
                }
                None => self.read_segment(&segment, synced, visit)?,
            }
        }
        if self.end < synced {
            return Err(StoreError::Corrupt(self.end));
        }
        self.reach_snapshot()
    }

    fn read_segment(
        &mut self,
        segment: &Segment,
        synced: Position,
        visit: &mut impl FnMut(Salvaged) -> Result<(), StoreError>,
    ) -> Result<(), StoreError> {
        let mut batches = segment.batches();
        while !batches.is_at_end() {
            match batches.next_or_patched(synced)? {
                Ok(batch) => self.read_batch(&batch, visit)?,
                // A torn tail.
                Err(_) if self.end >= synced => break,
                Err(_) => {
                    batches.skip_damage(segment.range.end.min(synced))?;
                    self.read_hole(&segment.try_read(self.end..batches.position)?, visit)?;
                }
            }
            self.end = batches.position;
        }
        Ok(())
    }

    fn read_batch(
        &mut self,
        batch: &Batch,
        visit: &mut impl FnMut(Salvaged) -> Result<(), StoreError>,
    ) -> Result<(), StoreError> {
        let (header, is_covered) = (batch.header, batch.position() < self.covered());
        let follows = |(epoch, lineage)| header.epoch >= epoch && header.lineage == lineage;
        // Version 1's records cannot be found again in a hole.
        if header.log_ms.is_none() && !self.holes.is_empty()
            || batch.is_rebuilt() && !is_covered
            || !self.origin.is_none_or(follows)
        {
            return Err(StoreError::Corrupt(header.position));
        }
        (self.last, self.origin) = (Some(header), Some((header.epoch, header.lineage)));
        // Only the first of a log can lack it.
        if let Some(hole) = self.holes.first_mut() {
            hole.origin = hole.origin.or(self.origin);
        }
        for item in batch.records() {
            let (record, logged) = item?;
            self.note(&record, logged.at)?;
            if !is_covered {
                visit(Salvaged::Sound(record, logged))?;
            }
        }
        Ok(())
    }

    fn read_hole(
        &mut self,
        bytes: &[u8],
        visit: &mut impl FnMut(Salvaged) -> Result<(), StoreError>,
    ) -> Result<(), StoreError> {
        let (range, covered) = (self.end..self.end + bytes.len() as u64, self.covered());
        if self.last.is_some_and(|header| header.log_ms.is_none()) {
            return Err(StoreError::Corrupt(range.start));
        }
        if range.end > covered {
            visit(Salvaged::Hole)?;
        }
        let Survivors { records, blanks } = Survivors::find(bytes, range.start);
        let whole = records.iter().filter(|it| it.is_whole).map(|it| it.at.position).collect();
        let (origin, time_ms) = (self.origin, self.last.map_or(0, |header| header.time_ms));
        self.holes.push(Hole { range, origin, time_ms, whole, blanks, entries: Vec::new() });
        for Survivor { record, at, is_whole } in records {
            if let Some((queue, offset, entry)) = self.note(&record, at)? {
                self.holes.last_mut().expect("it was added").entries.push((queue, offset, entry));
                let lost = LostEntry { queue, offset, position: at.position, is_inferred: false };
                self.lost.extend((!is_whole).then_some(lost));
            }
            if at.position >= covered {
                visit(Salvaged::Survivor(record, at))?;
            }
        }
        Ok(())
    }

    /// Keeps each queue dense. Gives the record's entry, if it is of a queued message.
    fn note(
        &mut self,
        record: &Record,
        at: Location,
    ) -> Result<Option<(QueueId, u64, Entry)>, StoreError> {
        if at.position >= self.covered() {
            self.reach_snapshot()?;
        }
        let &Record::Published { topic, slot, marks, stored_ms, .. } = record else {
            return Ok(None);
        };
        let queue = QueueId { topic, queue: slot.queue };
        self.infer_until(queue, slot.offset, at.position)?;
        self.queues.insert(queue, (slot.offset + 1, at.range().end));
        Ok(Some((queue, slot.offset, Entry { at, marks, stored_ms })))
    }

    fn reach_snapshot(&mut self) -> Result<(), StoreError> {
        if !self.has_reached_snapshot {
            for (queue, offsets) in self.bounds.clone() {
                self.infer_until(queue, offsets.end, self.covered())?;
            }
            self.has_reached_snapshot = true;
        }
        Ok(())
    }

    /// The queue's messages up to the offset `end` lie before this position. Those that have not
    /// been seen get stand-ins.
    fn infer_until(
        &mut self,
        queue: QueueId,
        end: u64,
        before: Position,
    ) -> Result<(), StoreError> {
        // A topic that the snapshot lacks has been deleted by then, or is made later.
        let unknown_start = if self.has_reached_snapshot { 0 } else { end };
        let start = self.bounds.get(&queue).map_or(unknown_start, |it| it.start.min(end));
        let (next, mut after) = self.queues.get(&queue).copied().unwrap_or((start, 0));
        if next > end {
            return Err(StoreError::Corrupt(before));
        }
        for offset in next..end {
            let placed =
                self.holes.iter_mut().find_map(|it| it.place(queue, offset, after..before));
            let at = placed.ok_or(StoreError::Corrupt(before))?;
            self.lost.push(LostEntry { queue, offset, position: at.position, is_inferred: true });
            after = at.range().end;
        }
        self.queues.insert(queue, (end, after));
        Ok(())
    }

    pub fn lost_entries(&self) -> &[LostEntry] {
        &self.lost
    }

    /// Whether the record that lay here is gone, or its content is.
    pub fn has_lost(&self, at: Location) -> bool {
        let position = at.position;
        self.holes.iter().any(|it| it.range.contains(&position) && !it.whole.contains(&position))
    }

    /// The holes after the snapshot that may have held messages of which nothing tells.
    pub fn unaccounted(&self) -> impl Iterator<Item = Position> {
        let is_uncovered = |hole: &&Hole| hole.blanks.iter().any(|it| it.end > self.covered());
        self.holes.iter().filter(is_uncovered).map(|hole| hole.range.start)
    }

    /// `state` is what all that was read comes to.
    pub fn finish(self, retained_from: Position, state: Bytes) -> Result<(), StoreError> {
        let mut rebuilt = Vec::new();
        for hole in &self.holes {
            let segment = self.log.segment_at(hole.range.start);
            let damaged = segment.try_read(hole.range.clone())?;
            let sound =
                hole.rebuild(segment, &damaged).ok_or(StoreError::Corrupt(hole.range.start))?;
            rebuilt.push((segment, hole.range.start, damaged, sound));
        }
        let (epoch, _) = self.origin.ok_or(StoreError::Corrupt(self.end))?;
        // A start would trust these once a snapshot covers them, and they lack the stand-ins.
        let first_hole = self.holes.first().map_or(self.end, |hole| hole.range.start);
        for segment in self.log.segments_from(first_hole) {
            self.disk.remove(&numbered(index::FOLDER, segment.range.start))?;
        }
        self.disk.sync_folder(index::FOLDER)?;
        // No snapshot may run ahead of what the disk has.
        make_durable(&self.log, self.marks.synced.max(self.covered()))?;
        self.disk.sync_folder(crate::log::FOLDER)?;
        Snapshot { format: FORMAT_VERSION, epoch, position: self.end, retained_from, state }
            .save(&*self.disk)?;
        for (segment, position, damaged, sound) in rebuilt {
            keep_damaged(&*self.disk, position, &damaged);
            overwrite(segment, position, &sound)?;
        }
        Ok(())
    }
}

/// It writes whole pages, since a part of one that the disk cannot read cannot be written either.
fn overwrite(segment: &Segment, position: Position, bytes: &[u8]) -> Result<(), StoreError> {
    let (base, end) = (segment.range.start, position + bytes.len() as u64);
    let first = position - (position - base) % PAGE_BYTES;
    let last = segment.range.end.min(base + (end - base).next_multiple_of(PAGE_BYTES));
    let mut pages = segment.try_read(first..last)?.to_vec();
    pages[(position - first) as usize..(end - first) as usize].copy_from_slice(bytes);
    segment.file.write_at(first - base, &pages)?;
    segment.file.sync().map_err(StoreError::SyncFailed)?;
    segment.on_rewritten(first..last);
    Ok(())
}

impl Hole {
    fn place(&mut self, queue: QueueId, offset: u64, within: Range<Position>) -> Option<Location> {
        for blank in self.blanks.iter_mut().filter(|blank| blank.start >= within.start) {
            let mut room = blank.clone();
            if let Some(entry) = Remains::place(queue, offset, self.time_ms, &mut room)
                && room.start <= within.end
            {
                *blank = room;
                self.entries.push((queue, offset, entry));
                return Some(entry.at);
            }
        }
        None
    }

    fn rebuild(&self, segment: &Segment, damaged: &[u8]) -> Option<Bytes> {
        let (Range { start, end }, (epoch, lineage)) = (self.range.clone(), self.origin?);
        let remains = Remains {
            start,
            starts_segment: start == segment.range.start,
            lineage,
            epochs: vec![EpochStart { epoch, position: start }],
            entries: self.entries.clone(),
        };
        let (rebuilt, mut position) = (Bytes::from(remains.rebuild(damaged)?), start);
        // A stand-in may have taken the place that a header needed.
        while position < end {
            position =
                Batch::parse(&rebuilt.slice((position - start) as usize..), position).ok()?.end();
        }
        Some(rebuilt)
    }
}
