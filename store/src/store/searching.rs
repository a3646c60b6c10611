//! Searches the committed log by id or key, and keeps the lookup files that make that quick.

use std::ops::Range;

use bytes::Bytes;

use super::Store;
use crate::disk::numbered;
use crate::job::Outcome;
use crate::lookup::{self, Lookup, Terms};
use crate::record::{Location, Record};
use crate::{Disk, Job, Position, StoredRecord};

impl Store {
    /// Checks or makes the next lookup file. No truncation reaches a committed segment.
    pub fn lookup_job(&mut self, terms: Terms) -> Option<Job> {
        let range = self.log.segments_from(self.lookups_ready).first()?.range.clone();
        if self.is_making_lookup || range.end >= self.committed.min(self.synced) {
            return None;
        }
        self.is_making_lookup = true;
        let (disk, bytes) = (self.disk.clone(), self.log.view(range.clone()));
        Some(Job::new(self.generation, move || {
            let path = numbered(lookup::FOLDER, range.start);
            let is_sound =
                |file: &Bytes| Lookup::parse(file.clone(), &range).is_some_and(|it| it.is_intact());
            let length = match disk.read(&path)?.filter(is_sound) {
                Some(file) => file.len(),
                None => match lookup::build(&range, bytes, terms) {
                    Some(file) => disk.replace(&path, &file).map(|()| file.len())?,
                    // Searches read this segment itself.
                    None => disk.remove(&path).map(|()| 0)?,
                },
            };
            Ok(Outcome::LookupReady { segment: range, bytes: length as u64 })
        }))
    }

    pub(super) fn on_lookup_ready(&mut self, range: Range<Position>, bytes: u64) {
        self.is_making_lookup = false;
        let index = self.log.index_of(range.start);
        if let Some(segment) = self.log.segments.get_mut(index).filter(|it| it.range == range) {
            (segment.lookup_bytes, self.lookups_ready) = (bytes, range.end);
        }
    }

    /// Finds the newest `limit` wanted records with this term when it is called, which waits for
    /// the disk.
    pub fn searcher<F: Fn(&Record) -> bool + Send>(
        &self,
        terms: Terms,
        term: String,
        is_wanted: F,
        limit: usize,
    ) -> impl FnOnce() -> Vec<Location> + Send + use<F> {
        let (disk, committed) = (self.disk.clone(), self.committed);
        let ranges = self.log.segments.iter().map(|it| it.range.start..it.range.end.min(committed));
        let segments: Vec<_> =
            ranges.filter(|it| !it.is_empty()).map(|it| (self.log.view(it.clone()), it)).collect();
        move || {
            let (mut found, term) = (Vec::new(), term.as_bytes());
            for (bytes, range) in segments.into_iter().rev() {
                let locate = |offset: u32| {
                    let length = StoredRecord::length(bytes.get(offset as usize..)?)?;
                    let stored = StoredRecord::parse(&bytes.slice(offset as usize..))?;
                    let is_match =
                        is_wanted(&stored.record) && lookup::has_term(&stored, terms, term);
                    is_match
                        .then_some(Location { position: range.start + u64::from(offset), length })
                };
                let offsets = candidates(&*disk, &range, &bytes, terms, term).into_iter().rev();
                found.extend(offsets.filter_map(locate).take(limit - found.len()));
                if found.len() == limit {
                    break;
                }
            }
            found
        }
    }
}

fn candidates(
    disk: &dyn Disk,
    range: &Range<Position>,
    bytes: &Bytes,
    terms: Terms,
    wanted: &[u8],
) -> Vec<u32> {
    // A search must not stop the broker, and the segment itself has the answer too.
    let file = disk.read(&numbered(lookup::FOLDER, range.start)).ok().flatten();
    if let Some(lookup) = file.and_then(|file| Lookup::parse(file, range)) {
        return lookup.offsets(wanted);
    }
    let mut offsets = Vec::new();
    lookup::scan(range.start, bytes.clone(), terms, |term, offset| {
        offsets.extend((term == wanted).then_some(offset));
    });
    offsets.dedup();
    offsets
}
