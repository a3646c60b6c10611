//! Checks a stretch of the log batch by batch, and copies it.

use std::collections::VecDeque;
use std::fs::{self, File, OpenOptions};
use std::io::{self, Write};
use std::ops::Range;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use bytes::Bytes;
use rustix::process::{Resource, getrlimit};

use super::{At, BackupError, sync_directory};
use crate::batch::{Header, MAX_BATCH_BYTES};
use crate::disk::is_damage;
use crate::os_disk::{PRIVATE_FILE, create_folder};
use crate::{Batch, Epoch, Position, Snapshot};

/// The descriptors that are left for all but the segments.
const SPARE_FILES: u64 = 64;

pub(super) struct Stretch {
    segments: Segments,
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
        let limit = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
        let max_held = limit.saturating_sub(SPARE_FILES).max(1) as usize;
        Self::open_holding(max_held, folder, bases, range, snapshot)
    }

    pub fn open_holding(
        max_held: usize,
        folder: PathBuf,
        bases: Vec<Position>,
        range: Range<Position>,
        snapshot: Option<Snapshot>,
    ) -> Result<Self, BackupError> {
        let mut unopened = VecDeque::new();
        for base in bases.into_iter().filter(|base| range.contains(base)) {
            let path = file_in(&folder, base);
            match fs::metadata(&path) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                found => unopened.push_back(base..base + found.at(&path)?.len()),
            }
        }
        let mut segments = Segments { folder, held: VecDeque::new(), unopened, max_held };
        segments.open_ahead()?;
        Ok(Self { segments, range, snapshot })
    }

    /// Whether the files lie end to end over the whole range.
    pub fn is_unbroken(&self) -> bool {
        let Segments { held, unopened, .. } = &self.segments;
        let mut ranges = held.iter().map(|(range, _)| range).chain(unopened);
        let end = ranges.try_fold(self.range.start, |end, it| (it.start == end).then_some(it.end));
        !self.range.is_empty()
            && held.iter().all(|(_, file)| file.is_some())
            && end.is_some_and(|end| end >= self.range.end)
    }

    /// `copy` is a new folder, and is durable on return. `progress` is told the bytes done.
    pub fn walk(
        self,
        copy: Option<&Path>,
        mut progress: impl FnMut(u64),
    ) -> Result<Walked, BackupError> {
        let Self { mut segments, range, snapshot } = self;
        let folder = segments.folder.clone();
        let damaged = |position| BackupError::Damaged { path: folder.clone(), position };
        copy.map(|copy| create_folder(copy).at(copy)).transpose()?;
        let mut checker = Checker { position: range.start, last: None, awaited: snapshot.as_ref() };
        while let Some((segment, file)) = segments.held.pop_front() {
            segments.open_ahead()?;
            let (base, end) = (segment.start, segment.end.min(range.end));
            let path = file_in(&folder, base);
            let file = file.ok_or_else(|| BackupError::Overtaken(path.clone()))?;
            if base != checker.position {
                return Err(damaged(checker.position));
            }
            let mut copied = copy.map(|copy| Copied::create(file_in(copy, base))).transpose()?;
            while checker.position < end {
                let from = checker.position;
                let mut chunk = vec![0; MAX_BATCH_BYTES.min((end - from) as usize)];
                match file.read_exact_at(&mut chunk, from - base) {
                    Err(error) if is_damage(&error) => return Err(damaged(from)),
                    read => read.at(&path)?,
                }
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

/// Retention unlinks the oldest segments, which are copied first. The next ones are held open, so
/// that they outlast it.
struct Segments {
    folder: PathBuf,
    /// Without a file, it was unlinked before it could be opened.
    held: VecDeque<(Range<Position>, Option<File>)>,
    unopened: VecDeque<Range<Position>>,
    max_held: usize,
}

impl Segments {
    fn open_ahead(&mut self) -> Result<(), BackupError> {
        while self.held.len() < self.max_held
            && let Some(range) = self.unopened.pop_front()
        {
            let path = file_in(&self.folder, range.start);
            let file = match File::open(&path) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => None,
                file => Some(file.at(&path)?),
            };
            self.held.push_back((range, file));
        }
        Ok(())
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
                // A restored broker could not replay it.
                || batch.is_rebuilt() && self.awaited.is_none_or(|it| it.position < batch.end())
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
        let file = OpenOptions::new().write(true).create_new(true).mode(PRIVATE_FILE).open(&path);
        Ok(Self { file: file.at(&path)?, path })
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
