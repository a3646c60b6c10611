//! A copy of one replica's committed log, and the data directory that it becomes again.
//!
//! A backup holds `log/`, perhaps `snapshot`, and `backup.json`. That is written last, so only a
//! whole backup has it. The names are not a broker's, so none takes a backup for its own log.

mod copying;
mod source;
#[cfg(test)]
mod tests;

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use self::copying::{Stretch, Walked};
pub use self::source::Source;
use crate::checkpoint::{Checkpoint, Watermarks};
use crate::disk::numbers_in;
use crate::identity::RESTORING;
use crate::{
    Bearings, Disk, Identity, KNOWN_FORMATS, OsDisk, Owner, Position, Snapshot, StoreError, log,
};

pub(crate) const MANIFEST: &str = "backup.json";
const SNAPSHOT: &str = "snapshot";
const LOG_FOLDER: &str = "log";

/// What a backup holds.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Manifest {
    format: u8,
    pub cluster_id: u64,
    pub replica_group: String,
    replica_group_number: Option<u32>,
    /// Whose directory was copied.
    pub broker: String,
    pub start: Position,
    pub end: Position,
    snapshot: Option<Position>,
    /// When the last batch was written, on its master's clock.
    pub last_write_ms: u64,
}

#[derive(Debug, thiserror::Error)]
pub enum BackupError {
    #[error("cannot use {}: {cause}; check the path, its permissions and the free space", path.display())]
    File { path: PathBuf, cause: io::Error },
    #[error("{} has no readable broker.json; give a broker's --data-dir", .0.display())]
    NoBroker(PathBuf),
    #[error("{} is not empty; give a new directory", .0.display())]
    NotEmpty(PathBuf),
    #[error(
        "the broker has no whole committed log: it is new, or still copies its master's; wait \
         until `gimbal status` shows it without lag, or back up another broker"
    )]
    NoWholeLog,
    #[error("{} is damaged or incomplete at log position {position}; use another copy", path.display())]
    Damaged { path: PathBuf, position: Position },
    #[error(
        "{} has no readable {MANIFEST}, so it is no backup, or one that was interrupted; use \
         another",
        .0.display()
    )]
    Unfinished(PathBuf),
    #[error(
        "{} was removed before it could be copied; if retention did that, raise the limit on open \
         files (ulimit -n), and back up again into a new directory",
        .0.display()
    )]
    Overtaken(PathBuf),
    #[error("cannot use {}: {cause}", path.display())]
    Store { path: PathBuf, cause: StoreError },
}

/// Says which file or directory a failure is about.
trait At<T> {
    fn at(self, path: &Path) -> Result<T, BackupError>;
}

impl<T, E: Into<StoreError>> At<T> for Result<T, E> {
    fn at(self, path: &Path) -> Result<T, BackupError> {
        self.map_err(|error| match error.into() {
            StoreError::Io(cause) => BackupError::File { path: path.to_owned(), cause },
            cause => BackupError::Store { path: path.to_owned(), cause },
        })
    }
}

impl Source {
    /// Copies to a new directory, and reads the copy back. `progress` is told the bytes done, of
    /// how many.
    pub fn back_up(
        self,
        to: &Path,
        mut progress: impl FnMut(u64, u64),
    ) -> Result<Manifest, BackupError> {
        let Self { identity, bearings, stretch } = self;
        let disk = claim(to)?;
        let (range, snapshot) = (stretch.range.clone(), stretch.snapshot.as_ref());
        let (bytes, covered) = (range.end - range.start, snapshot.map(|it| it.position));
        if let Some(snapshot) = snapshot {
            disk.replace(SNAPSHOT, &snapshot.encode()).at(to)?;
        }
        let copy = to.join(LOG_FOLDER);
        let walked = stretch.walk(Some(&copy), |done| progress(done, 2 * bytes))?;
        let manifest = Manifest {
            // A release can then restore any backup of its own directories.
            format: identity.format,
            cluster_id: identity.toggle_lineage(walked.lineage),
            replica_group: identity.replica_group,
            replica_group_number: bearings.replica_group_number,
            broker: identity.broker,
            start: range.start,
            end: range.end,
            snapshot: covered,
            last_write_ms: walked.time_ms,
        };
        manifest.walk(to, None, |done| progress(bytes + done, 2 * bytes))?;
        disk.sync_folder("").at(to)?;
        let text = serde_json::to_string_pretty(&manifest).expect("plain data encodes") + "\n";
        disk.replace(MANIFEST, text.as_bytes()).at(to)?;
        Ok(manifest)
    }
}

/// Reads a whole backup, and changes nothing.
pub fn verify(backup: &Path, mut progress: impl FnMut(u64, u64)) -> Result<Manifest, BackupError> {
    let manifest = Manifest::read(backup)?;
    manifest.walk(backup, None, |done| progress(done, manifest.bytes()))?;
    Ok(manifest)
}

/// Makes a data directory for `broker`, by default the one that was backed up. `directory` is its
/// new random id.
pub fn restore(
    backup: &Path,
    data_dir: &Path,
    broker: Option<String>,
    directory: u64,
    mut progress: impl FnMut(u64, u64),
) -> Result<Manifest, BackupError> {
    let mut manifest = Manifest::read(backup)?;
    manifest.broker = broker.unwrap_or(manifest.broker);
    let disk = claim(data_dir)?;
    let mut identity = Identity::load(&disk, manifest.owner(directory)).at(data_dir)?;
    disk.replace(RESTORING, &[]).at(data_dir)?;
    let copy = data_dir.join(log::FOLDER);
    let walked = manifest.walk(backup, Some(&copy), |done| progress(done, manifest.bytes()))?;
    (identity.cluster_id, identity.epoch) = (manifest.cluster_id, walked.epoch);
    identity.restored_epoch = Some(walked.epoch);
    let finish = || -> Result<(), StoreError> {
        walked.snapshot.iter().try_for_each(|snapshot| snapshot.save(&disk))?;
        let marks = Watermarks { synced: manifest.end, committed: manifest.end };
        Checkpoint::open(&disk)?.write_durably(marks)?;
        // Without the old controllers: the broker must not find its way back to them.
        let replica_group_number = manifest.replica_group_number;
        Bearings { replica_group_number, ..Bearings::default() }.save(data_dir)?;
        identity.save(&disk)?;
        disk.remove(RESTORING)?;
        Ok(disk.sync_folder("")?)
    };
    finish().at(data_dir)?;
    Ok(manifest)
}

/// Locks a directory that is new or empty, and makes sure that it outlives a power cut.
fn claim(path: &Path) -> Result<OsDisk, BackupError> {
    let disk = OsDisk::lock(path).at(path)?;
    if disk.list("").at(path)?.iter().any(|name| name != "lost+found") {
        return Err(BackupError::NotEmpty(path.to_owned()));
    }
    disk.sync_folder("..").at(path)?;
    Ok(disk)
}

impl Manifest {
    /// Of the log.
    pub fn bytes(&self) -> u64 {
        self.end.saturating_sub(self.start)
    }

    fn read(backup: &Path) -> Result<Self, BackupError> {
        fs::read_dir(backup).at(backup)?;
        let text = match fs::read_to_string(backup.join(MANIFEST)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => String::new(),
            text => text.at(&backup.join(MANIFEST))?,
        };
        let fields: serde_json::Value =
            serde_json::from_str(text.trim_start_matches('\u{feff}')).unwrap_or_default();
        let is_known = |format| u8::try_from(format).is_ok_and(|it| KNOWN_FORMATS.contains(&it));
        if let Some(other) = fields["format"].as_u64().filter(|format| !is_known(*format)) {
            return Err(StoreError::OtherFormat(other)).at(backup);
        }
        serde_json::from_value(fields).map_err(|_| BackupError::Unfinished(backup.to_owned()))
    }

    fn owner(&self, new_directory: u64) -> Owner {
        let (broker, replica_group) = (self.broker.clone(), self.replica_group.clone());
        Owner { broker, replica_group, new_directory }
    }

    /// Checks the backup's files against this, and perhaps copies its log.
    fn walk(
        &self,
        backup: &Path,
        copy: Option<&Path>,
        progress: impl FnMut(u64),
    ) -> Result<Walked, BackupError> {
        let disk = OsDisk::unlocked(backup).at(backup)?;
        let damaged = |name, position| BackupError::Damaged { path: backup.join(name), position };
        let snapshot = disk.read(SNAPSHOT).at(backup)?.and_then(Snapshot::decode);
        let needed_from = snapshot.as_ref().map_or(0, |it| it.retained_from);
        if (snapshot.as_ref().map(|it| it.position), needed_from) != (self.snapshot, self.start) {
            return Err(damaged(SNAPSHOT, self.snapshot.unwrap_or(self.start)));
        }
        let bases = numbers_in(&disk, LOG_FOLDER).at(backup)?;
        let stretch =
            Stretch::open(backup.join(LOG_FOLDER), bases, self.start..self.end, snapshot)?;
        let walked = stretch.walk(copy, progress)?;
        // The batches name the cluster and the group, so the manifest needs no checksum.
        let named = crate::identity::toggle_lineage(&self.replica_group, walked.lineage);
        if (named, walked.time_ms) != (self.cluster_id, self.last_write_ms) {
            return Err(damaged(MANIFEST, self.end));
        }
        Ok(walked)
    }
}

fn sync_directory(path: &Path) -> Result<(), BackupError> {
    File::open(path).and_then(|directory| directory.sync_all()).at(path)
}
