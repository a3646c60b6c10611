//! Batches that were rebuilt after damage cannot be replayed. So the log outlives a restart only up
//! to the first of them that no saved snapshot covers.

use std::ops::Range;

use super::Store;
use crate::{Batch, Epoch, Position};

#[derive(Default)]
pub(super) struct Rebuilt {
    /// From the first to the last of those that were copied from a master since the last snapshot.
    uncovered: Option<Range<Position>>,
    /// A peer's copy of damaged bytes has one, which may be written only under a snapshot.
    wants_snapshot: bool,
}

impl Rebuilt {
    pub fn on_copied(&mut self, batch: &Batch) {
        if batch.is_rebuilt() {
            self.uncovered.get_or_insert(batch.position()..0).end = batch.end();
        }
    }

    pub fn on_snapshot_saved(&mut self, position: Position) {
        self.uncovered.take_if(|it| it.end <= position);
    }

    pub fn on_cut(&mut self, cut: Position) {
        let rest = self.uncovered.take().map(|it| it.start..it.end.min(cut));
        self.uncovered = rest.filter(|it| !it.is_empty());
    }
}

impl Store {
    /// The stretch with rebuilt batches that no saved snapshot covers.
    pub fn uncovered(&self) -> Option<&Range<Position>> {
        self.rebuilt.uncovered.as_ref()
    }

    /// The last epoch and the end of the log that a start would keep.
    pub fn replayable(&self) -> (Epoch, Position) {
        let Some(uncovered) = self.uncovered().filter(|it| it.start < self.written()) else {
            return (self.last_epoch(), self.written());
        };
        let last = self.index.epochs.iter().rfind(|start| start.position < uncovered.start);
        (last.map_or(0, |start| start.epoch), uncovered.start)
    }

    pub(super) fn replayable_synced(&self) -> Position {
        self.uncovered().map_or(self.synced, |it| self.synced.min(it.start))
    }

    /// Whether a peer's batch may take the place of damaged bytes now.
    pub(super) fn may_borrow(&mut self, batch: &Batch) -> bool {
        let is_uncovered = batch.is_rebuilt() && !self.has_snapshot_from(batch.end());
        self.rebuilt.wants_snapshot |= is_uncovered;
        !is_uncovered
    }

    /// Whether a repair waits for a snapshot. It says so once for each try.
    pub fn take_wish_for_snapshot(&mut self) -> bool {
        std::mem::take(&mut self.rebuilt.wants_snapshot)
    }
}
