//! Finds a segment's messages by id or key. Its file is sorted pairs of a term's hash and a record's
//! offset, and can be rebuilt from the segment alone.

use std::ops::Range;

use bytes::{Buf, Bytes};
use serde::{Deserialize, Serialize};

use crate::{Batch, Position, StoredRecord, envelope};

pub(crate) const FOLDER: &str = "lookup";
const KIND: &[u8; 4] = b"GLKP";
/// Hashes are even, so an entry lies about this close to where its hash suggests.
const NEARBY_ENTRIES: usize = 1024;

/// Shows each text by which a message's content can be found.
pub type Terms = fn(content: &[u8], show: &mut dyn FnMut(&[u8]));

#[derive(Serialize, Deserialize)]
struct Head {
    segment: Range<Position>,
    /// Checked in the background after each start, so that a search reads only a page or two.
    entries_checksum: u32,
}

pub(crate) struct Lookup {
    checksum: u32,
    entries: Bytes,
}

impl Lookup {
    /// `None` unless `file` is that of exactly this segment.
    pub fn parse(mut file: Bytes, segment: &Range<Position>) -> Option<Self> {
        let (head, _) = envelope::unwrap::<Head>(KIND, &mut file)?;
        (head.segment == *segment)
            .then_some(Self { checksum: head.entries_checksum, entries: file })
    }

    pub fn is_intact(&self) -> bool {
        crc32fast::hash(&self.entries) == self.checksum
    }

    /// Of the records that may have this term, in rising order.
    pub fn offsets(&self, term: &[u8]) -> Vec<u32> {
        let (entries, hash) = (self.entries.as_chunks::<8>().0, crc32fast::hash(term));
        let hash_of = |entry: &[u8; 8]| (u64::from_le_bytes(*entry) >> 32) as u32;
        let guess = ((u64::from(hash) * entries.len() as u64) >> 32) as usize;
        let start = guess.checked_sub(NEARBY_ENTRIES).filter(|it| hash_of(&entries[*it]) < hash);
        let end = Some(guess + NEARBY_ENTRIES)
            .filter(|end| entries.get(*end).is_some_and(|entry| hash_of(entry) > hash));
        let near = &entries[start.unwrap_or(0)..end.unwrap_or(entries.len())];
        let found = near[near.partition_point(|entry| hash_of(entry) < hash)..].iter();
        let found = found.take_while(|entry| hash_of(entry) == hash);
        found.map(|entry| u64::from_le_bytes(*entry) as u32).collect()
    }
}

/// `None` if the segment is damaged.
pub(crate) fn build(segment: &Range<Position>, bytes: Bytes, terms: Terms) -> Option<Vec<u8>> {
    let mut entries = Vec::new();
    scan(segment.start, bytes, terms, |term, offset| {
        entries.push(u64::from(crc32fast::hash(term)) << 32 | u64::from(offset));
    })?;
    entries.sort_unstable();
    entries.dedup();
    let entries: Vec<u8> = entries.into_iter().flat_map(u64::to_le_bytes).collect();
    let head = Head { segment: segment.clone(), entries_checksum: crc32fast::hash(&entries) };
    Some([envelope::wrap(KIND, &head, &[]), entries].concat())
}

/// Shows every term with its record's offset. `None` if it met damage.
pub(crate) fn scan(
    base: Position,
    mut bytes: Bytes,
    terms: Terms,
    mut show: impl FnMut(&[u8], u32),
) -> Option<()> {
    let mut position = base;
    while !bytes.is_empty() {
        let batch = Batch::parse(&bytes, position).ok()?;
        for (at, content) in batch.contents() {
            terms(content, &mut |term| show(term, (at - base) as u32));
        }
        bytes.advance(batch.bytes.len());
        position = batch.end();
    }
    Some(())
}

/// Rules out a record whose term merely has the same hash.
pub(crate) fn has_term(stored: &StoredRecord, terms: Terms, wanted: &[u8]) -> bool {
    let mut has_term = false;
    terms(&stored.content, &mut |term| has_term |= term == wanted);
    has_term
}
