//! Short names for records, which classic clients carry in their 63-bit offsets.

use serde::{Deserialize, Serialize};

use super::Store;
use crate::batch::MAX_BATCH_BYTES;
use crate::record::Location;
use crate::{Cold, Position, StoredRecord};

/// Enough for 32 TiB of retained log.
const POSITION_BITS: u32 = 45;
const POSITION_MASK: u64 = (1 << POSITION_BITS) - 1;

/// The low bits of a record's position and of its epoch. The epoch keeps a spot in a discarded tail
/// from passing for the record that took its place.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Spot(pub u64);

impl Spot {
    pub const BITS: u32 = POSITION_BITS + 4;
}

impl Store {
    pub fn spot(&self, position: Position) -> Spot {
        let epochs = &self.index.epochs;
        let begun = epochs[..epochs.partition_point(|start| start.position <= position)].last();
        let epoch = u64::from(begun.map_or(0, |start| start.epoch));
        Spot((epoch << POSITION_BITS | position & POSITION_MASK) & ((1 << Spot::BITS) - 1))
    }

    /// Where bytes lie that check as a record. A client can make up a spot, and hide such bytes in
    /// a body, so look the record up in its queue before believing it.
    pub fn find(&self, spot: Spot) -> Result<Option<Location>, Cold> {
        let age = self.written().wrapping_sub(spot.0) & POSITION_MASK;
        let position = self.written().checked_sub(age).filter(|it| *it >= self.start() && age > 0);
        let Some(position) = position.filter(|position| self.spot(*position) == spot) else {
            return Ok(None);
        };
        let head = self.read(position..self.written().min(position + 4))?;
        let length = head.first_chunk().map(|it| StoredRecord::framed_length(*it));
        let fits = |length: &u32| u64::from(*length) <= age.min(MAX_BATCH_BYTES as u64);
        let Some(length) = length.filter(fits) else { return Ok(None) };
        let bytes = self.read(position..position + u64::from(length))?;
        Ok(StoredRecord::parse(&bytes).map(|_| Location { position, length }))
    }
}
