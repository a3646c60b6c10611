//! The controller's data directory: Raft's vote, log and snapshot.
//!
//! All of it is small, so reads come from memory. Writes go to one thread, in order, which keeps
//! a slow fsync from delaying heartbeats and keeps a snapshot from reaching the disk before its log.

mod database;
mod directory;
mod log;
mod state_machine;
#[cfg(test)]
mod tests;
mod writer;

use std::io;
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard};

use openraft::EntryPayload;

use crate::ControllerError;
use crate::raft::{Members, NodeId};
use database::{Contents, Write};
use directory::DataDir;
pub use state_machine::StateMachine;
use writer::Writer;

#[derive(Clone)]
pub struct Storage {
    contents: Arc<Mutex<Contents>>,
    writer: Writer,
}

impl Storage {
    /// Blocks. The directory stays locked until [`Storage::close`].
    pub fn open(path: &Path, id: u64) -> Result<(NodeId, Self), ControllerError> {
        let directory = DataDir::lock(path)?;
        let known = directory.read_identity(id)?;
        let (database, contents) = database::open(&directory.database_path(), known.is_some())?;
        let node = match known {
            Some(node) => node,
            // The identity is written last, so a first start that was cut short begins again.
            None if contents.is_untouched() => directory.create_identity(id)?,
            None => return Err(ControllerError::damaged(path, "controller.json is missing")),
        };
        let writer = Writer::spawn(database, directory)
            .map_err(|error| ControllerError::disk(path, error))?;
        Ok((node, Self { contents: Arc::new(Mutex::new(contents)), writer }))
    }

    /// 0 while the log is empty: until then the controller has nothing that ties it to a cluster.
    pub fn cluster_id(&self) -> u64 {
        let contents = self.contents();
        if contents.is_log_empty() { 0 } else { contents.cluster_id }
    }

    /// The cluster that this controller speaks for, also before its first entry is appended.
    pub fn joined_cluster_id(&self) -> u64 {
        self.contents().cluster_id
    }

    /// Returns false if the log belongs to another cluster. The id is on disk before any entry
    /// that is appended later.
    pub fn join(&self, cluster_id: u64) -> io::Result<bool> {
        let mut contents = self.contents();
        if contents.cluster_id != cluster_id && contents.is_log_empty() {
            contents.cluster_id = cluster_id;
            self.writer.submit(Write::ClusterId(cluster_id), |_| {})?;
        }
        Ok(contents.cluster_id == cluster_id)
    }

    /// The last in the log, committed or not; empty before this controller has joined.
    pub fn membership(&self) -> Members {
        let contents = self.contents();
        let in_log = contents.entries.values().rev().find_map(|entry| match &entry.payload {
            EntryPayload::Membership(membership) => Some(membership),
            _ => None,
        });
        let in_snapshot = contents.snapshot.as_ref().map(|(it, _)| it.last_membership.membership());
        in_log.or(in_snapshot).cloned().unwrap_or_default()
    }

    /// Finishes the waiting writes and unlocks the directory.
    pub async fn close(&self) -> io::Result<()> {
        self.writer.close().await
    }

    fn contents(&self) -> MutexGuard<'_, Contents> {
        self.contents.lock().expect("no holder of the lock panics")
    }
}

/// Never 0, which stands for "none" on the wire.
pub fn random_id() -> u64 {
    // The generator's own seed is only the time, which cloned machines can share.
    let seed = std::hash::BuildHasher::hash_one(&std::hash::RandomState::new(), 0_u8);
    fastrand::Rng::with_seed(seed).u64(1..)
}
