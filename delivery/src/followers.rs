//! Finds a key's next message in its queue's index.
//!
//! Scanning is enough for a few keys. When very many are behind, each scan passes over all the others,
//! so a stretch that has been scanned often is sorted by key.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;

use gimbal_store::record::{Marks, QueueId, Slot, SubscriptionId};
use gimbal_store::{Cold, Entry, Seek};

use crate::subscription::own_key;
use crate::{Turn, effort};

const OFFSET_BITS: u32 = 15;
const BLOCK_ENTRIES: u64 = 1 << OFFSET_BITS;
/// With `MAX_SORTED`, about 33 MiB.
const MAX_BLOCKS: usize = 8192;
const MAX_SORTED: usize = 8 << 20;
/// A shorter scan costs less than keeping count of it.
const SHORT_SCAN: usize = 64;
/// Of one entry, which may have to be read from a file.
const SCANNING_COST: u64 = 4;
const SORTING_COST: u64 = 32;
const IDLE_MS: u64 = 60_000;

#[derive(Default)]
pub(crate) struct KeyIndex {
    /// By their first offsets.
    blocks: BTreeMap<(QueueId, u64), Block>,
    oldest_first: VecDeque<(QueueId, u64)>,
    sorted: usize,
    used_ms: u64,
}

#[derive(Default)]
struct Block {
    /// Since it was last sorted.
    scanned: u64,
    covered: Range<u64>,
    /// Each has the high bits of its key above its place in the block.
    sorted: Vec<u32>,
}

impl Turn<'_> {
    /// Looks at up to `limit` entries for the next follower of a key, and moves `from` up to it or past
    /// them. Says how many it passed over one by one.
    pub(crate) fn find_follower(
        &self,
        id: SubscriptionId,
        key: u64,
        from: &mut Slot,
        mut limit: usize,
    ) -> Result<(usize, Option<Entry>), Cold> {
        let Range { mut start, end } = self.state.subscriptions[&id].unskipped(*from);
        let (queue, first) = (QueueId { topic: id.topic, queue: from.queue }, block_of(start));
        let mut index = self.state.notes.key_index.borrow_mut();
        index.used_ms = self.now_ms;
        self.spend(effort::INDEX_READ);
        if let Some(block) = index.blocks.get(&(queue, first))
            && block.covered.contains(&start)
        {
            match block.next_candidate(own_key(key), start).filter(|offset| *offset < end) {
                Some(offset) => (start, limit) = (offset, 1),
                None => {
                    from.offset = block.covered.end.min(end);
                    return Ok((0, None));
                }
            }
        }
        let left = end.min(first + BLOCK_ENTRIES) - start;
        let entries = self.journal.entries(queue, start)?;
        let (passed, found) = entries.find_key(own_key(key), limit.min(left as usize));
        assert!(passed > 0 || found.is_some(), "a key's backlog lies before the cursor");
        from.offset = start + passed as u64;
        self.spend(passed as u64 * SCANNING_COST);
        if passed > SHORT_SCAN {
            index.note_scan(queue, first, passed as u64, self);
        }
        Ok((passed, found.map(|entry| Entry { marks: Marks { key, ..entry.marks }, ..entry })))
    }
}

impl KeyIndex {
    pub fn forget_if_idle(&mut self, now_ms: u64) {
        if now_ms >= self.used_ms + IDLE_MS {
            *self = Self::default();
        }
    }

    fn note_scan(&mut self, queue: QueueId, first: u64, passed: u64, turn: &Turn<'_>) {
        let block = self.blocks.entry((queue, first)).or_insert_with(|| {
            self.oldest_first.push_back((queue, first));
            Block::default()
        });
        block.scanned += passed;
        let (_, end) = turn.state.topics[queue.topic].bounds(queue.queue);
        let offsets = first..end.min(first + BLOCK_ENTRIES);
        let cost = SORTING_COST * (offsets.end - first);
        if block.scanned * SCANNING_COST >= cost && offsets.end != block.covered.end {
            turn.spend(cost);
            self.sorted -= block.sorted.len();
            // If a part of it has to come from disk, it is scanned for a while longer.
            *block = Block::sort(queue, offsets, turn).unwrap_or_default();
            self.sorted += block.sorted.len();
        }
        while self.blocks.len() > MAX_BLOCKS || self.sorted > MAX_SORTED {
            let oldest = self.oldest_first.pop_front().expect("it lists every block");
            self.sorted -= self.blocks.remove(&oldest).map_or(0, |block| block.sorted.len());
        }
    }
}

impl Block {
    fn sort(queue: QueueId, offsets: Range<u64>, turn: &Turn<'_>) -> Result<Self, Cold> {
        // Expiry looks for followers before the queue's start, for as long as their segments last.
        let retained = turn.journal.seek(queue, Seek::Position(turn.state.retained_from))?;
        let covered = offsets.start.max(retained)..offsets.end;
        let mut sorted = Vec::with_capacity(covered.end.saturating_sub(covered.start) as usize);
        let mut offset = covered.start;
        while offset < covered.end {
            let entries = turn.journal.entries(queue, offset)?;
            for entry in entries.iter().take((covered.end - offset) as usize) {
                sorted.push(pack(entry.marks.key, offset));
                offset += 1;
            }
        }
        sorted.sort_unstable();
        Ok(Self { scanned: 0, covered, sorted })
    }

    /// The first offset from this one on that may have the key.
    fn next_candidate(&self, key: u64, from: u64) -> Option<u64> {
        let least = pack(key, from);
        let next = *self.sorted.get(self.sorted.partition_point(|it| *it < least))?;
        (next >> OFFSET_BITS == least >> OFFSET_BITS).then(|| from + u64::from(next - least))
    }
}

fn block_of(offset: u64) -> u64 {
    offset - offset % BLOCK_ENTRIES
}

fn pack(key: u64, offset: u64) -> u32 {
    ((key >> 32) as u32) >> OFFSET_BITS << OFFSET_BITS | (offset % BLOCK_ENTRIES) as u32
}
