use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use gimbal_proto::v1::{Failure, PROTOCOL_VERSION, RaftIdentity};
use openraft::ReadPolicy;
use tokio::sync::watch;
use tokio::time::{Instant, timeout};
use tonic::Status;

use crate::leader::Leader;
use crate::metadata::{Command, Metadata};
use crate::network::Peers;
use crate::raft::{NodeId, Raft};
use crate::storage::Storage;

/// How long a request waits for a majority of the controllers.
const QUORUM_TIMEOUT: Duration = Duration::from_secs(5);
/// A leader that a majority has not answered for this long stops serving, and a follower that has
/// not heard from it no longer counts on it.
pub const CONTACT_TIMEOUT: Duration = Duration::from_millis(1500);

/// What the tasks and services of one controller share.
pub struct Node {
    pub id: NodeId,
    /// Its own included, in rising order.
    pub peer_ids: Vec<u64>,
    pub peers: Peers,
    pub data_dir: PathBuf,
    pub raft: Raft,
    pub storage: Storage,
    pub metadata: watch::Receiver<Metadata>,
    /// Present while this controller serves brokers.
    pub leader: watch::Sender<Option<Arc<Leader>>>,
    pub heard_leader_at: watch::Sender<Option<Instant>>,
}

impl Node {
    pub fn has_leader(&self) -> bool {
        self.leader.borrow().is_some()
            || self.heard_leader_at.borrow().is_some_and(|at| at.elapsed() < CONTACT_TIMEOUT)
    }

    pub fn identity(&self) -> RaftIdentity {
        RaftIdentity {
            protocol_version: PROTOCOL_VERSION,
            cluster_id: self.storage.cluster_id(),
            id: self.id.id,
            directory: self.id.directory,
            peer_ids: self.peer_ids.clone(),
        }
    }

    /// Commits and applies a command. After an outer error it may or may not take effect.
    pub async fn write(&self, command: Command) -> Result<Result<(), Failure>, Status> {
        match timeout(QUORUM_TIMEOUT, self.raft.client_write(command)).await {
            Ok(Ok(response)) => Ok(response.data.map_err(|failure| failure.0)),
            Ok(Err(_)) | Err(_) => Err(self.not_leading()),
        }
    }

    /// Returns once the metadata here holds everything that was committed before the call.
    pub async fn catch_up(&self) -> Result<(), Status> {
        match timeout(QUORUM_TIMEOUT, self.raft.ensure_linearizable(ReadPolicy::ReadIndex)).await {
            Ok(Ok(_)) => Ok(()),
            Ok(Err(_)) | Err(_) => Err(self.not_leading()),
        }
    }

    pub fn not_leading(&self) -> Status {
        Status::unavailable(format!(
            "controller {} does not lead a majority of the controllers; try another",
            self.id.id
        ))
    }
}
