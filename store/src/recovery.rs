//! Finds the sound part of a log after any kind of stop.
//!
//! | Found                                       | Step                                    |
//! |---------------------------------------------|-----------------------------------------|
//! | Indexed segment that a snapshot covers      | Trust it unread; reads check its records|
//! | Any other segment                           | Check and index every batch             |
//! | Committed batch that can be patched         | Index it; it is mended later            |
//! | Rebuilt batch that no snapshot covers       | Take it for a bad one, but keep the rest|
//! | Bad batch or hole beyond the last known sync| A torn tail: cut it off                 |
//! | Bad batch, hole or end before that sync     | Lost data: report it, set the rest aside|
//! | Expired start, and no snapshot to stand in  | Lost data: report it, set it all aside  |

use std::io;
use std::ops::Range;

use bytes::Bytes;

use crate::checkpoint::{Checkpoint, Watermarks};
use crate::disk::{CHUNK_BYTES, numbered, numbers_in};
use crate::index::{self, Index, SegmentIndex};
use crate::log::{self, Log};
use crate::store::copying;
use crate::{Batch, Disk, File, Identity, Position, Snapshot, StoreError, lookup};

pub(crate) const DAMAGED_FOLDER: &str = "damaged";
/// A log that cannot be continued. It is deleted once a master's has taken its place.
pub(crate) const SUPERSEDED_FOLDER: &str = "superseded";

pub(crate) struct Recovered {
    pub index: Index,
    /// The log was read from here on, so it is in the page cache.
    pub read_from: Position,
    /// What the newest snapshot needs of the log.
    pub retained_from: Position,
    /// Its position and size.
    pub snapshot: (Position, u64),
}

/// Leaves the log durable, and `identity` saved as running. Unless it `may_lose` synced data, it
/// fails with [`StoreError::Corrupt`] instead.
pub(crate) fn recover(
    disk: &dyn Disk,
    identity: &mut Identity,
    log: &mut Log,
    checkpoint: &mut Checkpoint,
    may_lose: bool,
) -> Result<Recovered, StoreError> {
    let (covered, retained_from) =
        Snapshot::load(disk)?.map_or((0, 0), |it| (it.position, it.retained_from));
    log.forget_before(unbroken_from(disk, log, retained_from)?);
    let SoundPart { mut index, mut end, mut read_from, ends_at_rebuilt } =
        index_sound_part(disk, log, covered, checkpoint.marks.committed.max(covered))?;
    if let Some(lineage) = index.lineage
        && ![0, identity.toggle_lineage(lineage)].contains(&identity.cluster_id)
    {
        return Err(StoreError::OtherCluster);
    }

    // Up to here nothing has been changed, so a refused directory is unharmed.
    let synced = checkpoint.marks.synced.max(covered);
    // Without the checkpoint, what follows a rebuilt batch may have been acknowledged.
    let is_cut_short = end < synced || ends_at_rebuilt && checkpoint.was_missing;
    if is_cut_short && !may_lose {
        return Err(StoreError::Corrupt(end));
    }
    let lacks_start = log.segments.first().is_some_and(|first| first.range.start > log.start)
        && (synced > 0 || checkpoint.was_missing);
    identity.lost_synced_data |= is_cut_short || lacks_start;
    // Without the checkpoint, a shortened log would pass for a whole one.
    if checkpoint.was_missing && identity.epoch > 0 {
        identity.unclean_stop = true;
        disk.replace(copying::PATH, &[])?;
    }
    identity.epoch = identity.epoch.max(index.last_epoch());
    identity.running = true;
    identity.save(disk)?;

    if lacks_start {
        give_up(disk, identity, log)?;
        (index, end, read_from) = Default::default();
    } else if is_cut_short {
        tracing::error!(
            "the log is sound only up to position {end}, which is less than had been synced; \
             what follows is set aside in {DAMAGED_FOLDER}/, and will be copied from the master"
        );
        set_aside(disk, log, end, DAMAGED_FOLDER)?;
    } else if ends_at_rebuilt {
        tracing::warn!(
            "no snapshot covers the rebuilt batch at position {end}; what follows is set aside in \
             {SUPERSEDED_FOLDER}/, and will be copied from the master"
        );
        set_aside(disk, log, end, SUPERSEDED_FOLDER)?;
    } else if end < log.end() {
        tracing::warn!(position = end, bytes = log.end() - end, "cutting off a torn tail");
    }
    remove_derived_beyond(disk, end)?;
    log.truncate(end)?;
    make_durable(log, synced)?;
    if let Some(last) = log.segments.last()
        && index.tail_start > last.range.start
    {
        index.truncate(last.range.start);
        index.scan(last, end)?;
    }
    let snapshot = Snapshot::load(disk)?;
    let is_usable = |it: &&Snapshot| it.belongs_to(&index.epochs) && it.retained_from >= log.start;
    let retained_from = snapshot.as_ref().filter(is_usable).map(|it| it.retained_from);
    if retained_from.is_none() && log.start > 0 {
        give_up(disk, identity, log)?;
        (index, end, read_from) = Default::default();
    } else if retained_from.is_none() && snapshot.is_some() {
        tracing::warn!("the snapshots are of another log; replaying this one from its start");
        Snapshot::remove_beyond(disk, 0)?;
    }
    remove_before(disk, log.start)?;
    let committed = checkpoint.marks.committed.min(end);
    checkpoint.write_durably(Watermarks { synced: end, committed })?;
    let snapshot = snapshot.filter(|_| retained_from.is_some());
    let snapshot = snapshot.map_or((0, 0), |it| (it.position, it.state.len() as u64));
    Ok(Recovered { index, read_from, retained_from: retained_from.unwrap_or(0), snapshot })
}

/// The older snapshot needs the segments just before `retained_from`. A stop may have come in the
/// middle of their removal.
pub(crate) fn unbroken_from(
    disk: &dyn Disk,
    log: &Log,
    retained_from: Position,
) -> io::Result<Position> {
    let mut start = retained_from;
    for segment in log.segments.iter().rev().filter(|it| it.range.start < retained_from) {
        if segment.range.end != start || SegmentIndex::open(disk, &segment.range)?.is_none() {
            break;
        }
        start = segment.range.start;
    }
    Ok(start)
}

fn give_up(disk: &dyn Disk, identity: &mut Identity, log: &mut Log) -> Result<(), StoreError> {
    tracing::error!(
        "the start of the log is gone, and no snapshot stands in for it; the rest is set aside in \
         {SUPERSEDED_FOLDER}/, and the master's log will be copied"
    );
    identity.lost_synced_data = true;
    identity.save(disk)?;
    supersede(disk, log)
}

pub(crate) fn supersede(disk: &dyn Disk, log: &mut Log) -> Result<(), StoreError> {
    remove_derived_beyond(disk, 0)?;
    Ok(log.move_to(SUPERSEDED_FOLDER)?)
}

struct SoundPart {
    index: Index,
    end: Position,
    /// Where the last unbroken reading began.
    read_from: Position,
    /// What stops it is a rebuilt batch that no snapshot covers.
    ends_at_rebuilt: bool,
}

fn index_sound_part(
    disk: &dyn Disk,
    log: &Log,
    covered: Position,
    committed: Position,
) -> Result<SoundPart, StoreError> {
    let (mut index, mut end, mut read_from) = (Index::starting_at(log.start), log.start, log.start);
    let mut ends_at_rebuilt = false;
    let mut can_be_passed = |batch: &Batch| {
        ends_at_rebuilt = batch.is_rebuilt() && batch.end() > covered;
        !ends_at_rebuilt
    };
    for segment in &log.segments {
        if segment.range.start != end {
            break;
        }
        match SegmentIndex::open(disk, &segment.range)?.filter(|_| segment.range.end <= covered) {
            Some(saved) => {
                index.seal(end);
                index.adopt(saved);
                (end, read_from) = (segment.range.end, segment.range.end);
            }
            None => end = index.scan_while(segment, committed, &mut can_be_passed)?,
        }
        if end < segment.range.end {
            break;
        }
    }
    Ok(SoundPart { index, end, read_from, ends_at_rebuilt })
}

/// An election relies on what is reported, and a killed process leaves writes in the page cache.
/// They are written again first: after a failed fsync Linux takes them for saved, though they are not.
pub(crate) fn make_durable(log: &Log, from: Position) -> Result<(), StoreError> {
    for segment in log.segments_from(from) {
        // A read that fails now must not put zeros in the place of bytes that were just found sound.
        let (file, base) = (&*segment.file, segment.range.start);
        let unsynced = from.saturating_sub(base)..segment.range.end - base;
        copy(unsynced, |part| file.read(part), file)?;
    }
    Ok(())
}

/// Durably writes what `read` gives for these offsets to the same ones in `file`.
fn copy(
    offsets: Range<u64>,
    read: impl Fn(Range<u64>) -> io::Result<Bytes>,
    file: &dyn File,
) -> io::Result<()> {
    for start in offsets.clone().step_by(CHUNK_BYTES as usize) {
        file.write_at(start, &read(start..offsets.end.min(start + CHUNK_BYTES))?)?;
    }
    file.sync()
}

/// Keeps bytes that are about to be overwritten, for an operator. That goes ahead even if this fails.
pub(crate) fn keep_damaged(disk: &dyn Disk, position: Position, bytes: &[u8]) {
    let path = format!("{}.part", numbered(DAMAGED_FOLDER, position));
    if let Err(error) = disk.replace(&path, bytes) {
        tracing::warn!("cannot keep the damaged bytes in {path}: {error}");
    }
}

/// Keeps what cannot be used, for an operator to salvage if no other replica has it.
fn set_aside(disk: &dyn Disk, log: &Log, cut: Position, folder: &str) -> Result<(), StoreError> {
    for segment in log.segments.iter().filter(|segment| segment.range.end > cut) {
        let start = segment.range.start;
        if start < cut {
            // Under another name first, since an earlier copy may be the only one of some bytes.
            let path = numbered(folder, start);
            let draft = format!("{path}.tmp");
            disk.remove(&draft)?;
            let read = |part: Range<u64>| segment.try_read(start + part.start..start + part.end);
            copy(0..segment.range.end - start, read, &*disk.open(&draft)?)?;
            disk.rename(&draft, &path)?;
        } else {
            disk.rename(&numbered(log::FOLDER, start), &numbered(folder, start))?;
        }
    }
    Ok(disk.sync_folder(folder)?)
}

/// Removes the snapshots and index files that speak of the log from `cut` on.
pub(crate) fn remove_derived_beyond(disk: &dyn Disk, cut: Position) -> Result<(), StoreError> {
    Snapshot::remove_beyond(disk, cut)?;
    let last_kept_segment = numbers_in(disk, log::FOLDER)?.into_iter().rfind(|start| *start < cut);
    for folder in [index::FOLDER, lookup::FOLDER] {
        for start in numbers_in(disk, folder)? {
            if start >= last_kept_segment.unwrap_or(0) {
                disk.remove(&numbered(folder, start))?;
            }
        }
        disk.sync_folder(folder)?;
    }
    Ok(())
}

/// Removes the segments before `start`, each after what is derived from it.
pub(crate) fn remove_before(disk: &dyn Disk, start: Position) -> io::Result<()> {
    for folder in [lookup::FOLDER, index::FOLDER, log::FOLDER] {
        for expired in numbers_in(disk, folder)?.into_iter().take_while(|it| *it < start) {
            disk.remove(&numbered(folder, expired))?;
        }
    }
    Ok(())
}
