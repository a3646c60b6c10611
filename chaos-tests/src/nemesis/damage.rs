//! Harms the files of a node that is down. The harm is synced, or a power cut would undo it.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::thread::sleep;
use std::time::Duration;

use fastrand::Rng;

use crate::commit_log;

/// The scrub starts at the log's beginning, so it reaches these within seconds.
const OLD_SEGMENTS: usize = 6;
/// Enough that other records in the same place never pass for the rotten ones.
const SAMPLE_BYTES: u64 = 32;
const SCRUB_OF_SEGMENT: Duration = Duration::from_millis(400);

/// Leaves the directory itself, which may be a mount point.
pub(super) fn wipe(data_dir: &Path) {
    for entry in fs::read_dir(data_dir).expect("list a data directory") {
        let path = entry.expect("list a data directory").path();
        let removed = if path.is_dir() { fs::remove_dir_all(path) } else { fs::remove_file(path) };
        removed.expect("wipe a data directory");
    }
    File::open(data_dir).and_then(|dir| dir.sync_all()).expect("sync a data directory");
}

/// One flipped bit in a broker's log.
#[derive(Debug)]
pub(super) struct Rot {
    segment: PathBuf,
    segments_before: usize,
    offset: u64,
    sample: [u8; SAMPLE_BYTES as usize],
}

impl Rot {
    /// In an old segment, for the scrub to find, or in the newest, for recovery.
    pub fn cause(data_dir: &Path, random: &mut Rng) -> Self {
        let length = |segment: &Path| fs::metadata(segment).expect("a segment").len();
        let mut segments = commit_log::segments(data_dir);
        segments.retain(|segment| length(segment) > SAMPLE_BYTES);
        let old = random.usize(..OLD_SEGMENTS.min(segments.len()));
        let segments_before = if random.bool() { old } else { segments.len() - 1 };
        let segment = segments.swap_remove(segments_before);

        let offset = random.u64(..=length(&segment) - SAMPLE_BYTES);
        let file = File::options().read(true).write(true).open(&segment).expect("open a segment");
        let mut sample = [0; SAMPLE_BYTES as usize];
        file.read_exact_at(&mut sample, offset).expect("read a segment");
        sample[random.usize(..sample.len())] ^= 1 << random.u8(..8);
        file.write_all_at(&sample, offset).and_then(|()| file.sync_all()).expect("flip a bit");
        Self { segment, segments_before, offset, sample }
    }

    /// A start does not read what a snapshot covers, and a long run has hundreds of small segments.
    pub fn wait_for_scrub(&self) {
        for _ in (0..self.segments_before).take_while(|_| self.remains()) {
            sleep(SCRUB_OF_SEGMENT);
        }
    }

    pub fn remains(&self) -> bool {
        let mut now = [0; SAMPLE_BYTES as usize];
        let read = File::open(&self.segment).and_then(|it| it.read_exact_at(&mut now, self.offset));
        read.is_ok() && now == self.sample
    }
}
