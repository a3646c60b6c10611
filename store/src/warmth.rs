//! Which bytes can be read without waiting for the disk.

use std::collections::{BTreeSet, VecDeque};
use std::ops::Range;

use crate::Position;

/// The newest bytes of the log are taken to be in the page cache.
pub(crate) const HOT_BYTES: u64 = 256 << 20;
const EXTENT_BYTES: u64 = 64 << 10;
/// With extents of the log, as much again as `HOT_BYTES`.
const MAX_WARM: usize = 4096;

/// The bytes are being fetched in the background: ask again after the next [`Done`](crate::Done).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cold;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Extent {
    /// By its first position.
    Log(Position),
    /// The whole index of the segment that starts here.
    Index(Position),
}

#[derive(Default)]
pub(crate) struct Warmth {
    warm: BTreeSet<Extent>,
    oldest_first: VecDeque<Extent>,
    fetching: BTreeSet<Extent>,
    pub wanted: Vec<Extent>,
}

impl Warmth {
    /// Asks for whichever of the extents are not warm.
    pub fn require(&mut self, extents: impl IntoIterator<Item = Extent>) -> Result<(), Cold> {
        let mut result = Ok(());
        for extent in extents.into_iter().filter(|extent| !self.warm.contains(extent)) {
            result = Err(Cold);
            if self.fetching.insert(extent) {
                self.wanted.push(extent);
            }
        }
        result
    }

    pub fn mark(&mut self, extent: Extent) {
        self.fetching.remove(&extent);
        if self.warm.insert(extent) {
            self.oldest_first.push_back(extent);
        }
        if self.warm.len() > MAX_WARM {
            let oldest = self.oldest_first.pop_front().expect("it has as many as the set");
            self.warm.remove(&oldest);
        }
    }
}

impl Extent {
    pub fn covering(range: Range<Position>) -> impl Iterator<Item = Self> {
        let first = range.start - range.start % EXTENT_BYTES;
        (first..range.end).step_by(EXTENT_BYTES as usize).map(Self::Log)
    }

    pub fn log_range(start: Position) -> Range<Position> {
        start..start + EXTENT_BYTES
    }
}
