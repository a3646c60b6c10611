//! Consume queues: where each offset of each queue lies in the log.
//!
//! The last segment's entries are in memory. An earlier segment has one file for all its queues,
//! which can be rebuilt from that segment alone.

mod runs;
mod tail;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::io;
use std::ops::{Deref, Range};
use std::sync::Arc;

use bytes::{Buf, BufMut, Bytes};
use serde::{Deserialize, Serialize};

use self::runs::Runs;
use self::tail::Tail;
use crate::batch::Header;
use crate::disk::{checksum, numbered};
use crate::envelope::Opened;
use crate::read_ahead::ReadAhead;
use crate::record::{Cause, Location, Marks, QueueId, Record};
use crate::segment::Segment;
use crate::{
    BadBatch, Batch, Disk, Epoch, EpochStart, File, Logged, Position, StoreError, envelope, v1,
};

pub(crate) const FOLDER: &str = "index";
const KIND: &[u8; 4] = b"GIDX";
const ENTRY_BYTES: usize = 36;
const KEY_BYTES: Range<usize> = 12..20;
/// How many are read from a file at once.
const READ_ENTRIES: usize = 256;
/// How many runs one round adds or removes.
const RUNS_AT_ONCE: usize = 2048;
/// The index of a segment with a longer file is freed in the background.
const FREED_AT_ONCE_BYTES: u64 = 256 << 10;

#[derive(Default)]
pub(crate) struct Index {
    runs: Runs,
    tail: Tail,
    /// By the segment's first position.
    pub sealed: BTreeMap<Position, SegmentIndex>,
    pub epochs: Vec<EpochStart>,
    /// Where the segment starts whose entries are in memory.
    pub tail_start: Position,
    /// When its first and its last message were written.
    pub tail_times_ms: Option<(u64, u64)>,
    pub lineage: Option<u64>,
    /// No send that was added from here on is answered before it is committed.
    pub early_end: Position,
    read_ahead: RefCell<ReadAhead>,
    pub garbage: Vec<SegmentIndex>,
}

/// One queue's entries in one sealed segment.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Run {
    pub segment: Position,
    pub first_offset: u64,
    pub first_entry: usize,
    pub count: usize,
    pub last: Entry,
    pub stamps: Stamps,
}

/// Bounds on when some entries were stored. A clock can be set back, so they need not be in order.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct Stamps {
    pub oldest_ms: Option<u64>,
    pub newest_ms: u64,
    /// One may be older than one before it.
    pub is_unordered: bool,
}

pub(crate) struct SegmentIndex {
    directory: Directory,
    content: Content,
    /// Where they lie in the file, up to its end.
    entries: Range<u64>,
}

enum Content {
    /// As it was sealed, with the times of its first and last message. The directory has no runs yet.
    Unencoded(Arc<Tail>, Option<(u64, u64)>),
    Unsaved(Bytes),
    Saved(Arc<dyn File>),
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Directory {
    pub range: Range<Position>,
    pub lineage: Option<u64>,
    pub epochs: Vec<EpochStart>,
    /// Of its last message; 0 if it has none.
    pub newest_ms: u64,
    pub runs: Vec<(QueueId, Run)>,
    /// Checked when the entries are first read, so that a start reads only directories.
    pub entries_checksum: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Entry {
    pub at: Location,
    pub marks: Marks,
    pub stored_ms: u64,
}

/// Consecutive entries of one queue.
#[derive(Clone)]
pub struct Entries<'a>(Encoded<'a>);

#[derive(Clone)]
enum Encoded<'a> {
    InMemory(&'a [u8]),
    Read(Bytes),
}

/// A point in the log to find in a queue.
#[derive(Clone, Copy, Debug)]
pub enum Seek {
    Position(Position),
    /// The first message that was stored at this time or later.
    Time(u64),
    /// The first from `offset` on that was stored within this span.
    Span {
        offset: u64,
        from_ms: u64,
        until_ms: u64,
    },
}

impl Index {
    pub fn starting_at(start: Position) -> Self {
        Self { tail_start: start, ..Self::default() }
    }

    pub fn last_epoch(&self) -> Epoch {
        self.epochs.last().map_or(0, |start| start.epoch)
    }

    /// Whether a sound batch can follow those before it.
    pub fn admits(&self, header: &Header) -> bool {
        header.epoch >= self.last_epoch()
            && self.lineage.is_none_or(|lineage| lineage == header.lineage)
    }

    pub fn begin_batch(&mut self, header: &Header) {
        if header.starts_segment {
            self.seal(header.position);
        }
        if header.epoch > self.last_epoch() {
            self.epochs.push(EpochStart { epoch: header.epoch, position: header.position });
        }
        self.lineage = Some(header.lineage);
    }

    pub fn add(&mut self, record: &Record, logged: Logged) {
        if record.message_topic().is_some() {
            let (_, last_ms) = self.tail_times_ms.get_or_insert((logged.time_ms, 0));
            *last_ms = logged.time_ms.max(*last_ms);
        }
        let Record::Published { topic, slot, marks, stored_ms, cause } = record else { return };
        if matches!(cause, Cause::Sent { early: true, .. }) {
            self.early_end = logged.at.range().end;
        }
        let id = QueueId { topic: *topic, queue: slot.queue };
        let entry = Entry { at: logged.at, marks: *marks, stored_ms: *stored_ms };
        if self.tail.add(id, slot.offset, entry) {
            let (added, later) = self.runs.of(id, &self.sealed);
            let before = later.last().or(added.last().copied());
            assert!(before.is_none_or(|run| run.end() == slot.offset), "queue offsets are dense");
        }
    }

    pub fn add_batch(&mut self, batch: &Batch) -> Result<(), StoreError> {
        self.begin_batch(&batch.header);
        batch.records().try_for_each(|item| item.map(|(record, logged)| self.add(&record, logged)))
    }

    /// Indexes a segment up to its first unsound batch, and says where that is. It reads past
    /// damage before `committed` if that can be patched, and leaves the mending to the scrub.
    pub fn scan(&mut self, segment: &Segment, committed: Position) -> Result<Position, StoreError> {
        self.scan_while(segment, committed, |_| true)
    }

    /// It also ends at the first batch that is of no use.
    pub fn scan_while(
        &mut self,
        segment: &Segment,
        committed: Position,
        mut is_of_use: impl FnMut(&Batch) -> bool,
    ) -> Result<Position, StoreError> {
        let (start, mut batches) = (segment.range.start, segment.batches());
        loop {
            let position = batches.position;
            match batches.next_or_patched(committed)? {
                Ok(batch)
                    if self.admits(&batch.header)
                        && is_of_use(&batch)
                        && batch.header.starts_segment == (position == start) =>
                {
                    self.add_batch(&batch)?;
                }
                Err(BadBatch::OtherFormat(version)) => {
                    return Err(StoreError::OtherFormat(version.into()));
                }
                Ok(_) | Err(BadBatch::Short { .. } | BadBatch::Damaged) => return Ok(position),
            }
        }
    }

    /// Ends the last segment at `end`. Its file is made later, by [`SegmentIndex::encoder`].
    pub fn seal(&mut self, end: Position) {
        let segment = self.tail_start;
        if end == segment {
            return;
        }
        // With the epoch that runs on into the segment, the file makes sense by itself.
        let first_epoch = self.epochs.partition_point(|start| start.position <= segment) - 1;
        let directory = Directory {
            range: segment..end,
            lineage: self.lineage,
            epochs: self.epochs[first_epoch..].to_vec(),
            newest_ms: self.tail_times_ms.map_or(0, |(_, last_ms)| last_ms),
            runs: Vec::new(),
            entries_checksum: 0,
        };
        let entries = 0..self.tail.file_bytes();
        let tail = Arc::new(std::mem::take(&mut self.tail));
        let content = Content::Unencoded(tail, self.tail_times_ms.take());
        self.sealed.insert(segment, SegmentIndex { directory, content, entries });
        self.tail_start = end;
    }

    /// Adds the sealed segment that follows all that is indexed so far. It takes long.
    pub fn adopt(&mut self, index: SegmentIndex) {
        for earlier in self.sealed.values_mut().rev().take_while(|it| it.runs().is_none()) {
            *earlier = SegmentIndex::in_memory(earlier.encoder().expect("it is not saved")());
        }
        let known = self.last_epoch();
        self.epochs.extend(index.directory.epochs.iter().filter(|start| start.epoch > known));
        self.lineage = index.directory.lineage;
        self.tail_start = index.range().end;
        self.sealed.insert(index.range().start, index);
        self.runs.catch_up(usize::MAX, &self.sealed);
    }

    /// Does a little of what sealing and expiry have left to do.
    pub fn catch_up(&mut self) {
        self.runs.catch_up(RUNS_AT_ONCE, &self.sealed);
    }

    /// Makes a sealed segment the last again, and says whether its entries were still at hand.
    pub fn reopen(&mut self, segment: Position) -> bool {
        let Some(Content::Unencoded(tail, times_ms)) =
            self.sealed.get(&segment).map(|it| &it.content)
        else {
            return false;
        };
        let (tail, times_ms) = (tail.clone(), *times_ms);
        self.cut_off_sealed(segment);
        (self.tail, self.tail_times_ms) = (Arc::unwrap_or_clone(tail), times_ms);
        self.tail_start = segment;
        true
    }

    fn cut_off_sealed(&mut self, cut: Position) {
        self.sealed.split_off(&cut).values().for_each(|index| self.runs.cut_off(index));
    }

    /// Forgets everything from `cut` on, which lies in the tail or at the start of a segment.
    pub fn truncate(&mut self, cut: Position) {
        self.cut_off_sealed(cut);
        self.read_ahead.take();
        self.tail_start = self.tail_start.min(cut);
        self.tail_times_ms.take_if(|_| cut == self.tail_start);
        self.epochs.retain(|start| start.position < cut);
        self.tail.truncate(cut);
    }

    /// Forgets the sealed segments before `start`.
    pub fn expire(&mut self, start: Position) {
        let kept = self.sealed.split_off(&start);
        for mut expired in std::mem::replace(&mut self.sealed, kept).into_values() {
            self.runs.expire(std::mem::take(&mut expired.directory.runs));
            self.discard(expired);
        }
        let begun = self.epochs.partition_point(|epoch| epoch.position <= start);
        self.epochs.drain(..begun.saturating_sub(1));
    }

    /// Takes a checked or rebuilt index, unless a truncation has made its segment the last again.
    pub fn replace(&mut self, index: SegmentIndex) {
        let known = self.sealed.get_mut(&index.range().start);
        if let Some(known) = known.filter(|known| known.range() == index.range()) {
            let earlier = std::mem::replace(known, index);
            self.discard(earlier);
            self.read_ahead.take();
        }
    }

    fn discard(&mut self, index: SegmentIndex) {
        if index.file_bytes() > FREED_AT_ONCE_BYTES {
            self.garbage.push(index);
        }
    }

    /// A queue's first run that is not `passed`, or else the offset after its last. Those that are
    /// passed come first. The last segment's entries count as a run.
    fn find_run(&self, id: QueueId, is_passed: impl Fn(&Run) -> bool) -> Result<Run, Option<u64>> {
        let (added, later) = self.runs.of(id, &self.sealed);
        if let Some(run) = added.get(added.partition_point(&is_passed)) {
            return Ok(*run);
        }
        let mut end = added.last().map(Run::end);
        for run in later.chain(self.tail.queues.get(&id).map(|it| it.run(self.tail_start))) {
            if !is_passed(&run) {
                return Ok(run);
            }
            end = Some(run.end());
        }
        Err(end)
    }

    /// Some of a queue's entries from `offset` on. `may_read` is asked before a segment's file is
    /// used. If it refuses or the read fails, the error is that segment.
    pub fn entries(
        &self,
        id: QueueId,
        offset: u64,
        may_read: impl FnOnce(Position) -> bool,
    ) -> Result<Entries<'_>, Position> {
        if let Some(queue) = self.tail.queues.get(&id).filter(|it| offset >= it.first_offset) {
            return Ok(queue.entries(offset));
        }
        let Ok(run) = self.find_run(id, |run| run.end() <= offset) else {
            return Ok(Entries::default());
        };
        let (index, passed) = (&self.sealed[&run.segment], (offset - run.first_offset) as usize);
        let start = index.entries.start as usize + (run.first_entry + passed) * ENTRY_BYTES;
        let length = (run.count - passed) * ENTRY_BYTES;
        let file = match &index.content {
            Content::Unencoded(tail, _) => return Ok(tail.queues[&id].entries(offset)),
            Content::Unsaved(file) => return Ok(Entries::of(&file[start..start + length])),
            Content::Saved(file) if may_read(run.segment) => file,
            Content::Saved(_) => return Err(run.segment),
        };
        let (start, mut read_ahead) = (start as u64, self.read_ahead.borrow_mut());
        // No read goes past its run, so what follows an entry is of the same queue.
        if let Some(block) = read_ahead.get(run.segment, start..start + ENTRY_BYTES as u64) {
            return Ok(Entries(Encoded::Read(block)));
        }
        let end = start + length.min(READ_ENTRIES * ENTRY_BYTES) as u64;
        let block = file.read(start..end).map_err(|_| run.segment)?;
        read_ahead.keep(run.segment, start, block.clone());
        Ok(Entries(Encoded::Read(block)))
    }

    /// The next queue that has messages in the segment that starts here.
    pub fn queue_after(&self, segment: Position, after: Option<QueueId>) -> Option<QueueId> {
        match self.sealed.get(&segment) {
            Some(index) => index.queue_offsets(after).next().map(|(id, _)| id),
            None => self.tail.queues_after(after).next().map(|(id, _)| *id),
        }
    }

    /// The offsets of the run in which `position` falls.
    pub fn run_reaching(&self, id: QueueId, position: Position) -> Range<u64> {
        match self.find_run(id, |run| run.last.at.position < position) {
            Ok(run) => run.first_offset..run.end(),
            Err(end) => end.unwrap_or(0)..end.unwrap_or(0),
        }
    }

    /// The end of the run that has this offset, if that run's times never go back.
    pub fn ordered_until(&self, id: QueueId, offset: u64) -> Option<u64> {
        let run = self.find_run(id, |run| run.end() <= offset).ok()?;
        (!run.stamps.is_unordered).then(|| run.end())
    }

    /// Moves `offset` past the runs in which nothing was stored within `span`.
    pub fn skip_outside(&self, id: QueueId, offset: u64, span: &Range<u64>) -> u64 {
        let (added, later) = self.runs.of(id, &self.sealed);
        let added = added[added.partition_point(|run| run.end() <= offset)..].iter().copied();
        let in_tail = self.tail.queues.get(&id).map(|it| it.run(self.tail_start));
        let mut next = offset;
        for run in added.chain(later).chain(in_tail).filter(|run| run.end() > offset) {
            if run.stamps.meet(span) {
                return offset.max(run.first_offset);
            }
            next = run.end();
        }
        next
    }
}

impl Stamps {
    fn add(&mut self, stored_ms: u64) {
        self.is_unordered |= stored_ms < self.newest_ms;
        self.oldest_ms = Some(self.oldest_ms.unwrap_or(stored_ms).min(stored_ms));
        self.newest_ms = self.newest_ms.max(stored_ms);
    }

    fn meet(&self, span: &Range<u64>) -> bool {
        self.oldest_ms.is_some_and(|oldest_ms| oldest_ms < span.end) && self.newest_ms >= span.start
    }
}

impl Run {
    fn end(&self) -> u64 {
        self.first_offset + self.count as u64
    }
}

impl SegmentIndex {
    /// Reads only the directory. `None` unless the file is the index of exactly this segment.
    pub fn open(disk: &dyn Disk, segment: &Range<Position>) -> io::Result<Option<Self>> {
        let opened = envelope::open(disk, &numbered(FOLDER, segment.start))?;
        Ok(opened.and_then(|opened| Self::parse(opened, segment)))
    }

    fn parse(
        Opened { file, mut envelope, rest }: Opened,
        segment: &Range<Position>,
    ) -> Option<Self> {
        let directory: Directory = match envelope::format_of(&envelope)? {
            1 => envelope::unwrap::<v1::Directory>(KIND, &mut envelope)?.0.into(),
            _ => envelope::unwrap(KIND, &mut envelope)?.0,
        };
        let count: usize = directory.runs.iter().map(|(_, run)| run.count).sum();
        let fits =
            directory.range == *segment && rest.end - rest.start == (count * ENTRY_BYTES) as u64;
        fits.then_some(Self { directory, content: Content::Saved(file), entries: rest })
    }

    /// Of a file that this process has made, and could not save.
    pub fn in_memory(file: Bytes) -> Self {
        let mut rest = file.clone();
        let (directory, _) = envelope::unwrap(KIND, &mut rest).expect("it was made here");
        let entries = (file.len() - rest.len()) as u64..file.len() as u64;
        Self { directory, content: Content::Unsaved(file), entries }
    }

    /// Makes a segment's index file anew.
    pub fn rebuild(segment: &Segment) -> Result<Bytes, StoreError> {
        let range = &segment.range;
        let mut index = Index::starting_at(range.start);
        let end = index.scan(segment, range.end)?;
        if end != range.end {
            return Err(StoreError::Corrupt(end));
        }
        index.seal(end);
        Ok(index.sealed[&range.start].encoder().expect("it was sealed just now")())
    }

    pub fn is_saved(&self) -> bool {
        matches!(self.content, Content::Saved(_))
    }

    /// Gives what is to be written to its file when it is called, which takes long.
    pub fn encoder(&self) -> Option<Box<dyn FnOnce() -> Bytes + Send>> {
        match &self.content {
            Content::Unencoded(tail, _) => {
                let (tail, directory) = (tail.clone(), self.directory.clone());
                Some(Box::new(move || tail.encode(directory).into()))
            }
            Content::Unsaved(file) => {
                let file = file.clone();
                Some(Box::new(|| file))
            }
            Content::Saved(_) => None,
        }
    }

    /// In the order of their queues. `None` until it is encoded.
    fn runs(&self) -> Option<&[(QueueId, Run)]> {
        (!matches!(self.content, Content::Unencoded(..))).then_some(&self.directory.runs)
    }

    fn run_of(&self, id: QueueId) -> Option<Run> {
        if let Content::Unencoded(tail, _) = &self.content {
            return Some(tail.queues.get(&id)?.run(self.range().start));
        }
        let runs = &self.directory.runs;
        Some(runs[runs.binary_search_by_key(&id, |(id, _)| *id).ok()?].1)
    }

    /// Only about, until it is encoded.
    pub fn file_bytes(&self) -> u64 {
        self.entries.end
    }

    pub fn messages(&self) -> u64 {
        match &self.content {
            Content::Unencoded(tail, _) => tail.entries as u64,
            _ => (self.entries.end - self.entries.start) / ENTRY_BYTES as u64,
        }
    }

    pub fn range(&self) -> &Range<Position> {
        &self.directory.range
    }

    /// Its last epoch, and its lineage.
    pub fn origin(&self) -> Option<(Epoch, u64)> {
        Some((self.directory.epochs.last()?.epoch, self.directory.lineage?))
    }

    pub fn newest_ms(&self) -> u64 {
        self.directory.newest_ms
    }

    /// The offset after each queue's last message here, for the queues after `after`.
    pub fn queue_ends(&self, after: Option<QueueId>) -> impl Iterator<Item = (QueueId, u64)> {
        self.queue_offsets(after).map(|(id, offsets)| (id, offsets.end))
    }

    /// The offsets of each queue's messages here, for the queues after `after`.
    pub fn queue_offsets(
        &self,
        after: Option<QueueId>,
    ) -> impl Iterator<Item = (QueueId, Range<u64>)> {
        let tail = if let Content::Unencoded(tail, _) = &self.content { Some(tail) } else { None };
        let unencoded = tail.into_iter().flat_map(move |tail| tail.queues_after(after));
        let runs = &self.directory.runs;
        let encoded = runs[runs.partition_point(|(id, _)| Some(*id) <= after)..].iter().copied();
        let runs = unencoded.map(|(id, queue)| (*id, queue.run(self.range().start))).chain(encoded);
        runs.map(|(id, run)| (id, run.first_offset..run.end()))
    }

    /// Reads all the entries.
    pub fn is_intact(&self) -> bool {
        let Content::Saved(file) = &self.content else { return true };
        checksum(&**file, self.entries.clone()).ok() == Some(self.directory.entries_checksum)
    }
}

impl Entry {
    fn encode(&self, out: &mut Vec<u8>) {
        out.put_u64_le(self.at.position);
        out.put_u32_le(self.at.length);
        out.put_u64_le(self.marks.key);
        out.put_u64_le(self.marks.tag);
        out.put_u64_le(self.stored_ms);
    }

    fn decode(mut bytes: &[u8]) -> Self {
        Self {
            at: Location { position: bytes.get_u64_le(), length: bytes.get_u32_le() },
            marks: Marks { key: bytes.get_u64_le(), tag: bytes.get_u64_le() },
            stored_ms: bytes.get_u64_le(),
        }
    }
}

impl Default for Entries<'_> {
    fn default() -> Self {
        Self::of(&[])
    }
}

impl Deref for Encoded<'_> {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        match self {
            Self::InMemory(bytes) => bytes,
            Self::Read(bytes) => bytes,
        }
    }
}

impl<'a> Entries<'a> {
    fn of(bytes: &'a [u8]) -> Self {
        Self(Encoded::InMemory(bytes))
    }

    pub fn iter(&self) -> impl Iterator<Item = Entry> + use<'a> {
        let entries = self.clone();
        (0..self.count()).map(move |index| entries.get(index))
    }

    /// Looks at up to `limit` entries for one with this key, and says how many it passed.
    pub fn find_key(&self, key: u64, limit: usize) -> (usize, Option<Entry>) {
        let (entries, _) = self.0.as_chunks::<ENTRY_BYTES>();
        let entries = &entries[..entries.len().min(limit)];
        let found = entries.iter().position(|entry| entry[KEY_BYTES] == key.to_le_bytes());
        (found.unwrap_or(entries.len()), found.map(|index| self.get(index)))
    }

    fn get(&self, index: usize) -> Entry {
        Entry::decode(&self.0[index * ENTRY_BYTES..])
    }

    pub(crate) fn count(&self) -> usize {
        self.0.len() / ENTRY_BYTES
    }

    fn count_before(&self, position: Position) -> usize {
        let (entries, _) = self.0.as_chunks::<ENTRY_BYTES>();
        entries.partition_point(|entry| Entry::decode(entry).at.position < position)
    }
}
