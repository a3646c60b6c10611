//! The disk's free space: what it is kept for, and what becomes of a write that finds none.

use std::io;

use super::Store;
use crate::{Disk, Room, Space, StoreError};

const KIB: u64 = 1 << 10;
const MIB: u64 = 1 << 20;
/// The free space from which each [`Room`] begins. All but the first come on top of two snapshots.
const UPKEEP_BYTES: u64 = 256 * KIB;
const SETTLING_BYTES: u64 = MIB;
/// These two come on top of the delayed and half messages that expiry may have to carry forward.
const CONSUMING_BYTES: u64 = 2 * MIB;
const COPIES_BYTES: u64 = 24 * MIB;
/// These two come on top of a segment.
const EVERYTHING_BYTES: u64 = 40 * MIB;
const PLENTY_BYTES: u64 = 56 * MIB;

/// The last of the free space is kept in a file, where no other program can take it.
const RESERVE_BYTES: u64 = 4 * MIB;
/// Of that, this much is only for starts and elections, each of which may take a step.
const LAST_RESERVE_BYTES: u64 = 512 * KIB;
const RESERVE_STEP_BYTES: u64 = 64 * KIB;
/// A disk may show free space and refuse writes, as under a quota. It then counts as full for this
/// many measurements.
const MEASUREMENTS_AFTER_REFUSAL: u32 = 10;

#[derive(Default)]
pub(super) struct FreeSpace {
    /// Where the log would end if it took all the space that was free when that was last measured.
    full_at: u64,
    /// An earlier setting may have left longer segments than today's.
    longest_segment_bytes: u64,
    withheld_bytes: u64,
    reserve_bytes: u64,
    /// Tried once, and again after each use: some file systems cannot do it.
    has_filled_reserve: bool,
    refused_for: u32,
}

impl Store {
    pub fn room(&self) -> Room {
        self.space().room
    }

    pub fn space(&self) -> Space {
        let full_at = if self.refuses_writes() { 0 } else { self.free_space.full_at };
        let free_bytes = full_at.saturating_sub(self.end());
        let usable_bytes = free_bytes.saturating_sub(2 * self.snapshot_bytes);
        let (segment_bytes, carried_bytes) = self.segment_and_carried_bytes();
        let room = if usable_bytes >= EVERYTHING_BYTES + segment_bytes {
            Room::Everything
        } else if usable_bytes >= COPIES_BYTES + carried_bytes {
            Room::Copies
        } else if usable_bytes >= CONSUMING_BYTES + carried_bytes {
            Room::Consuming
        } else if usable_bytes >= SETTLING_BYTES {
            Room::Settling
        } else if free_bytes >= UPKEEP_BYTES {
            // Even if a snapshot does not fit: a deletion may make the next one smaller.
            Room::Upkeep
        } else {
            Room::Nothing
        };
        let lacking_bytes = (PLENTY_BYTES + segment_bytes).saturating_sub(usable_bytes);
        let capacity_bytes = match lacking_bytes {
            0 => 0,
            _ => (self.end() - self.start()).saturating_sub(lacking_bytes),
        };
        let spare_bytes = usable_bytes.saturating_sub(SETTLING_BYTES);
        Space { room, has_plenty: lacking_bytes == 0, spare_bytes, capacity_bytes }
    }

    /// The second is never the larger, which keeps the kinds of [`Room`] in their order.
    fn segment_and_carried_bytes(&self) -> (u64, u64) {
        let segment_bytes = self.segment_bytes.max(self.free_space.longest_segment_bytes);
        let carried_bytes = self.free_space.withheld_bytes.min(segment_bytes);
        let carried_bytes = carried_bytes + Space::margin_for_copies(carried_bytes);
        (segment_bytes.max(carried_bytes), carried_bytes)
    }

    /// The free space from which sends are taken.
    pub fn free_bytes_for_sends(&self) -> u64 {
        EVERYTHING_BYTES + self.segment_and_carried_bytes().0 + 2 * self.snapshot_bytes
    }

    /// Says how much the delayed and half messages take, so that room is kept to carry them forward.
    pub fn set_withheld_bytes(&mut self, bytes: u64) {
        self.free_space.withheld_bytes = bytes;
    }

    /// A write has just found no room. What is staged stays so, until the disk is tried again.
    pub fn refuses_writes(&self) -> bool {
        self.free_space.refused_for > 0
    }

    pub(super) fn on_write_refused(&mut self) {
        self.free_space.refused_for = MEASUREMENTS_AFTER_REFUSAL;
    }

    pub(super) fn measure_space(&mut self) -> io::Result<()> {
        let lengths = self.log.segments.iter().map(|it| it.range.end - it.range.start);
        self.free_space.longest_segment_bytes = lengths.max().unwrap_or(0);
        self.free_space.refused_for = self.free_space.refused_for.saturating_sub(1);
        if self.disk.free_bytes()? < RESERVE_BYTES + 2 * self.snapshot_bytes {
            self.give_up_reserve()?;
        }
        let reserved_bytes = self.free_space.reserve_bytes.saturating_sub(LAST_RESERVE_BYTES);
        let free_bytes = self.disk.free_bytes()?.saturating_add(reserved_bytes);
        self.free_space.full_at = self.written().saturating_add(free_bytes);
        if !self.free_space.has_filled_reserve && self.room() >= Room::Copies {
            self.free_space.has_filled_reserve = true;
            if let Err(error) = self.disk.resize_reserve(RESERVE_BYTES) {
                tracing::debug!("cannot keep space in reserve: {error}");
            }
            self.free_space.reserve_bytes = self.disk.reserve_bytes()?;
        }
        Ok(())
    }

    /// All but its last part. Says whether that has freed anything.
    pub(super) fn give_up_reserve(&mut self) -> io::Result<bool> {
        let has_more = self.free_space.reserve_bytes > LAST_RESERVE_BYTES;
        if has_more {
            self.disk.resize_reserve(LAST_RESERVE_BYTES)?;
            self.free_space.reserve_bytes = LAST_RESERVE_BYTES;
            self.free_space.has_filled_reserve = false;
        }
        Ok(has_more)
    }

    pub(super) fn make_room_for_small_files(&mut self) -> io::Result<()> {
        self.free_space.make_room_for_small_files(&*self.disk)
    }

    /// Forgets what could not be written.
    pub fn discard_unwritten(&mut self) -> Result<(), StoreError> {
        if self.end() == self.written() {
            return Ok(());
        }
        self.staged.clear();
        self.open = None;
        self.truncate_index(self.written())
    }
}

impl FreeSpace {
    /// A start may have to write `broker.json` on a disk that is full.
    pub fn open(disk: &dyn Disk) -> io::Result<Self> {
        let mut space = Self { reserve_bytes: disk.reserve_bytes()?, ..Self::default() };
        space.make_room_for_small_files(disk)?;
        Ok(space)
    }

    fn make_room_for_small_files(&mut self, disk: &dyn Disk) -> io::Result<()> {
        if self.reserve_bytes > 0 && disk.free_bytes()? < RESERVE_STEP_BYTES / 2 {
            self.reserve_bytes = self.reserve_bytes.saturating_sub(RESERVE_STEP_BYTES);
            self.has_filled_reserve = false;
            disk.resize_reserve(self.reserve_bytes)?;
        }
        Ok(())
    }
}

/// Whether a side file of this size leaves the log what upkeep needs.
pub(super) fn has_room_for(disk: &dyn Disk, bytes: usize) -> io::Result<bool> {
    Ok(disk.free_bytes()? >= bytes as u64 + UPKEEP_BYTES)
}
