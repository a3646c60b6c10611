//! Checks a stretch of the log batch by batch, and copies it.

use std::fs::{self, File};
use std::io::{self, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use bytes::Bytes;

use super::{At, BackupError, sync_directory};
use crate::batch::{Header, MAX_BATCH_BYTES};
use crate::{Batch, Epoch, Position, Snapshot};

/// Its files are open, so they outlast a retention that unlinks them.
pub(super) struct Stretch {
    folder: PathBuf,
    segments: Vec<(Position, File)>,
    pub range: Range<Position>,
    /// The state somewhere within it.
    pub snapshot: Option<Snapshot>,
}

/// The stretch was whole and sound. The numbers are its last batch's.
pub(super) struct Walked {
    pub lineage: u64,
    pub epoch: Epoch,
    pub time_ms: u64,
    pub snapshot: Option<Snapshot>,
}

impl Stretch {
    /// `bases` names the files in `folder`. One that is gone by now leaves a gap.
    pub fn open(
        folder: PathBuf,
        bases: Vec<Position>,
        range: Range<Position>,
        snapshot: Option<Snapshot>,
    ) -> Result<Self, BackupError> {
        let mut segments = Vec::new();
        for base in bases.into_iter().filter(|base| range.contains(base)) {
            let path = file_in(&folder, base);
            match File::open(&path) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                file => segments.push((base, file.at(&path)?)),
            }
        }
        Ok(Self { folder, segments, range, snapshot })
    }

    /// Whether the files lie end to end over the whole range.
    pub fn is_unbroken(&self) -> bool {
        let end = self.segments.iter().try_fold(self.range.start, |end, (base, file)| {
            (*base == end).then_some(base + file.metadata().ok()?.len())
        });
        !self.range.is_empty() && end.is_some_and(|end| end >= self.range.end)
    }

    /// `copy` is a new folder, and is durable on return. `progress` is told the bytes done.
    pub fn walk(
        self,
        copy: Option<&Path>,
        mut progress: impl FnMut(u64),
    ) -> Result<Walked, BackupError> {
        let Self { folder, segments, range, snapshot } = self;
        let damaged = |position| BackupError::Damaged { path: folder.clone(), position };
        copy.map(|copy| fs::create_dir(copy).at(copy)).transpose()?;
        let mut checker = Checker { position: range.start, last: None, awaited: snapshot.as_ref() };
        for (base, file) in segments {
            let path = file_in(&folder, base);
            let end = range.end.min(base + file.metadata().at(&path)?.len());
            if base != checker.position {
                return Err(damaged(checker.position));
            }
            let mut copied = copy.map(|copy| Copied::create(file_in(copy, base))).transpose()?;
            while checker.position < end {
                let from = checker.position;
                let mut chunk = vec![0; MAX_BATCH_BYTES.min((end - from) as usize)];
                file.read_exact_at(&mut chunk, from - base).at(&path)?;
                let sound = checker.sound_start(chunk.into(), base);
                if sound.is_empty() {
                    return Err(damaged(from));
                }
                copied.iter_mut().try_for_each(|it| it.file.write_all(&sound).at(&it.path))?;
                progress(checker.position - range.start);
            }
            copied.map(Copied::finish).transpose()?;
        }
        let stop = checker.awaited.map_or(checker.position, |it| it.position.min(checker.position));
        let is_whole = checker.position == range.end && checker.awaited.is_none();
        let Header { lineage, epoch, time_ms, .. } =
            checker.last.filter(|_| is_whole).ok_or_else(|| damaged(stop))?;
        copy.map(sync_directory).transpose()?;
        Ok(Walked { lineage, epoch, time_ms, snapshot })
    }
}

struct Checker<'a> {
    position: Position,
    last: Option<Header>,
    /// Until a batch of its epoch has ended at its position.
    awaited: Option<&'a Snapshot>,
}

impl Checker<'_> {
    /// Passes over the whole batches at the start of `chunk` that continue the log, and gives them.
    fn sound_start(&mut self, chunk: Bytes, segment: Position) -> Bytes {
        let mut sound = 0;
        while let Ok(batch) = Batch::parse(&chunk.slice(sound..), self.position) {
            let header = batch.header;
            let follows =
                |last: Header| last.lineage == header.lineage && last.epoch <= header.epoch;
            if header.starts_segment != (header.position == segment)
                || !self.last.is_none_or(follows)
            {
                break;
            }
            (self.position, self.last) = (batch.end(), Some(header));
            self.awaited.take_if(|it| (it.position, it.epoch) == (batch.end(), header.epoch));
            sound += batch.bytes.len();
        }
        chunk.slice(..sound)
    }
}

struct Copied {
    path: PathBuf,
    file: File,
}

impl Copied {
    fn create(path: PathBuf) -> Result<Self, BackupError> {
        Ok(Self { file: File::create_new(&path).at(&path)?, path })
    }

    /// Leaves the page cache to the broker, and has a later check read the disk.
    fn finish(self) -> Result<(), BackupError> {
        self.file.sync_all().at(&self.path)?;
        #[cfg(target_os = "linux")]
        let _ = rustix::fs::fadvise(&self.file, 0, None, rustix::fs::Advice::DontNeed);
        Ok(())
    }
}

fn file_in(folder: &Path, base: Position) -> PathBuf {
    folder.join(format!("{base:020}"))
}
