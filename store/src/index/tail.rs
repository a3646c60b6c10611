//! One segment's entries in memory, as they were added.

use std::collections::BTreeMap;
use std::ops::Bound;

use super::{Directory, ENTRY_BYTES, Entries, Entry, KIND, Run, Stamps};
use crate::record::QueueId;
use crate::{Position, envelope};

/// A queue's entries are kept in pieces, so that growing never copies many.
const CHUNK_ENTRIES: usize = 1 << 14;
/// About what a file's directory takes, and each run in it.
const DIRECTORY_BYTES: usize = 64;
const RUN_BYTES: usize = 56;

#[derive(Clone, Default)]
pub(super) struct Tail {
    /// None is empty.
    pub queues: BTreeMap<QueueId, TailQueue>,
    pub entries: usize,
}

#[derive(Clone, Default)]
pub(super) struct TailQueue {
    pub first_offset: u64,
    full: Vec<Vec<u8>>,
    /// It is not empty.
    last: Vec<u8>,
    stamps: Stamps,
}

impl Tail {
    /// Says whether it is the queue's first here.
    pub fn add(&mut self, id: QueueId, offset: u64, entry: Entry) -> bool {
        let new = || TailQueue { first_offset: offset, ..TailQueue::default() };
        let queue = self.queues.entry(id).or_insert_with(new);
        assert_eq!(offset, queue.first_offset + queue.count() as u64, "queue offsets are dense");
        if queue.last.len() == CHUNK_ENTRIES * ENTRY_BYTES {
            queue.full.push(std::mem::take(&mut queue.last));
        }
        queue.stamps.add(entry.stored_ms);
        entry.encode(&mut queue.last);
        self.entries += 1;
        offset == queue.first_offset
    }

    pub fn queues_after(
        &self,
        after: Option<QueueId>,
    ) -> impl Iterator<Item = (&QueueId, &TailQueue)> {
        self.queues.range((after.map_or(Bound::Unbounded, Bound::Excluded), Bound::Unbounded))
    }

    pub fn truncate(&mut self, cut: Position) {
        self.queues.retain(|_, queue| {
            loop {
                let kept = Entries::of(&queue.last).count_before(cut);
                self.entries -= queue.last.len() / ENTRY_BYTES - kept;
                queue.last.truncate(kept * ENTRY_BYTES);
                if kept > 0 {
                    return true;
                }
                let Some(earlier) = queue.full.pop() else { return false };
                queue.last = earlier;
            }
        });
    }

    /// About how long its file will be.
    pub fn file_bytes(&self) -> u64 {
        (DIRECTORY_BYTES + self.queues.len() * RUN_BYTES + self.entries * ENTRY_BYTES) as u64
    }

    /// Makes the file. `directory` still lacks the runs and the checksum.
    pub fn encode(&self, mut directory: Directory) -> Vec<u8> {
        let (mut checksum, mut first_entry) = (crc32fast::Hasher::new(), 0);
        for (id, queue) in &self.queues {
            directory.runs.push((*id, Run { first_entry, ..queue.run(directory.range.start) }));
            first_entry += queue.count();
            queue.chunks().for_each(|chunk| checksum.update(chunk));
        }
        directory.entries_checksum = checksum.finalize();
        let mut file = envelope::wrap(KIND, &directory, &[]);
        file.reserve_exact(self.entries * ENTRY_BYTES);
        for chunk in self.queues.values().flat_map(TailQueue::chunks) {
            file.extend_from_slice(chunk);
        }
        file
    }
}

impl TailQueue {
    /// Its `first_entry` means nothing.
    pub fn run(&self, segment: Position) -> Run {
        let last = Entry::decode(&self.last[self.last.len() - ENTRY_BYTES..]);
        let (first_offset, count, stamps) = (self.first_offset, self.count(), self.stamps);
        Run { segment, first_offset, first_entry: 0, count, last, stamps }
    }

    /// Some of those from `offset` on, which is not before the first.
    pub fn entries(&self, offset: u64) -> Entries<'_> {
        let passed = (offset - self.first_offset).min(self.count() as u64) as usize;
        let index = (passed / CHUNK_ENTRIES).min(self.full.len());
        let chunk = self.full.get(index).unwrap_or(&self.last);
        Entries::of(&chunk[(passed - index * CHUNK_ENTRIES) * ENTRY_BYTES..])
    }

    fn count(&self) -> usize {
        self.full.len() * CHUNK_ENTRIES + self.last.len() / ENTRY_BYTES
    }

    fn chunks(&self) -> impl Iterator<Item = &Vec<u8>> {
        self.full.iter().chain([&self.last])
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::record::{Location, Marks};

    #[test]
    fn entries_are_found_and_cut_across_chunks() {
        let (id, mut tail) = (QueueId { topic: 0, queue: 0 }, Tail::default());
        let add = |tail: &mut Tail, position| {
            let at = Location { position, length: 1 };
            tail.add(id, 5 + position, Entry { at, marks: Marks::default(), stored_ms: 0 })
        };
        let chunk = CHUNK_ENTRIES as u64;
        (0..2 * chunk + 1).for_each(|position| assert_eq!(add(&mut tail, position), position == 0));
        for cut in [2 * chunk, chunk + 1, chunk, 1] {
            tail.truncate(cut);
            let at = |position| tail.queues[&id].entries(5 + position).iter().next();
            for position in [0, cut / 2, cut - 1] {
                assert_eq!(at(position).unwrap().at.position, position);
            }
            assert_eq!((at(cut), at(cut + chunk), tail.entries), (None, None, cut as usize));
            assert!(!add(&mut tail, cut));
        }
        tail.truncate(0);
        assert!(tail.queues.is_empty());
    }
}
