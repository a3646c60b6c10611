//! Whether the log still lacks some of what its broker may have acknowledged before.
//!
//! The controllers know that too, but a recovery has to ask the broker.

use std::io;

use super::Store;
use crate::{Disk, Identity};

/// An empty file, from when the log is new or has lost something until it has caught up.
pub(crate) const PATH: &str = "copying";

/// Says whether the log is being copied, and notes it if that has just begun.
pub(super) fn open(disk: &dyn Disk, identity: &Identity) -> io::Result<bool> {
    if disk.existing(PATH)?.is_some() {
        return Ok(true);
    }
    let begins = identity.cluster_id == 0 || identity.lost_synced_data;
    if begins {
        disk.replace(PATH, &[])?;
    }
    Ok(begins)
}

impl Store {
    pub fn is_copying(&self) -> bool {
        self.is_copying
    }

    pub(super) fn begin_copying(&mut self) -> io::Result<()> {
        self.disk.replace(PATH, &[])?;
        self.is_copying = true;
        Ok(())
    }

    /// It waits for no sync: a file that comes back after a power cut errs on the safe side.
    pub fn end_copying(&mut self) -> io::Result<()> {
        if std::mem::take(&mut self.is_copying) { self.disk.remove(PATH) } else { Ok(()) }
    }
}
