use std::io;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::{Disk, File, Position, envelope};

pub(crate) const PATH: &str = "checkpoint";
const KIND: &[u8; 4] = b"GCHK";

/// How far the log was known to be synced and committed. The file is not fsynced as these rise, so
/// it may lag; it never runs ahead. It lets recovery tell a torn tail from lost data.
pub(crate) struct Checkpoint {
    file: Arc<dyn File>,
    pub marks: Watermarks,
    pub was_missing: bool,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Watermarks {
    pub synced: Position,
    pub committed: Position,
}

impl Checkpoint {
    pub fn open(disk: &dyn Disk) -> io::Result<Self> {
        let saved = read(disk)?;
        let (marks, was_missing) = (saved.unwrap_or_default(), saved.is_none());
        let file = disk.open(PATH)?;
        disk.sync_folder("")?;
        Ok(Self { file, marks, was_missing })
    }

    pub fn write(&mut self, marks: Watermarks) -> io::Result<()> {
        if marks != self.marks {
            self.marks = marks;
            self.rewrite()?;
        }
        Ok(())
    }

    /// Dirties the file, so that syncing it takes a working disk.
    pub fn rewrite(&self) -> io::Result<Arc<dyn File>> {
        self.file.write_at(0, &envelope::wrap(KIND, &self.marks, &[]))?;
        Ok(self.file.clone())
    }

    pub fn file(&self) -> Arc<dyn File> {
        self.file.clone()
    }

    pub fn write_durably(&mut self, marks: Watermarks) -> io::Result<()> {
        self.marks = marks;
        self.rewrite()?.sync()
    }
}

pub(crate) fn read(disk: &dyn Disk) -> io::Result<Option<Watermarks>> {
    let saved = disk.read(PATH)?.and_then(|mut file| envelope::unwrap(KIND, &mut file));
    Ok(saved.map(|(marks, _)| marks))
}
