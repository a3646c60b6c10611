use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use gimbal_proto::v1::{
    ADDED_CONTROLLERS, ControllerInfo, Failure, PROTOCOL_VERSION, RaftIdentity,
};
use openraft::async_runtime::WatchReceiver;
use openraft::{Instant as _, ReadPolicy};
use tokio::sync::{Mutex, watch};
use tokio::time::{Instant, timeout};
use tonic::Status;

use crate::leader::Leader;
use crate::metadata::{Command, Metadata};
use crate::network::Peers;
use crate::raft::{Members, NodeId, Raft};
use crate::storage::Storage;

/// How long a request waits for a majority of the controllers.
const QUORUM_TIMEOUT: Duration = Duration::from_secs(5);
/// A leader that a majority has not answered for this long stops serving, and a follower that has
/// not heard from it no longer counts on it.
pub const CONTACT_TIMEOUT: Duration = Duration::from_millis(1500);

/// What the tasks and services of one controller share.
pub struct Node {
    pub id: NodeId,
    /// Those of its configuration, its own included, in rising order.
    pub peer_ids: Vec<u64>,
    pub peers: Peers,
    pub data_dir: PathBuf,
    pub raft: Raft,
    pub storage: Storage,
    pub metadata: watch::Receiver<Metadata>,
    /// Present while this controller serves brokers.
    pub leader: watch::Sender<Option<Arc<Leader>>>,
    pub heard_leader_at: watch::Sender<Option<Instant>>,
    /// Makes reading the controllers' membership and changing it one step.
    pub reseating: Mutex<()>,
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
            member_ids: self.storage.membership().nodes().map(|(it, _)| it.id).collect(),
        }
    }

    pub fn controllers(&self) -> Vec<ControllerInfo> {
        let stored = Arc::clone(&self.raft.metrics().borrow_watched().committed_membership_config);
        self.controllers_in(stored.membership())
    }

    /// A controller with a new disk shows once, as the learner that it is.
    pub fn controllers_in(&self, members: &Members) -> Vec<ControllerInfo> {
        let silent = self.silent(members.nodes().map(|(node, _)| *node));
        let mut controllers = BTreeMap::new();
        let voters = members.voter_ids().map(|node| (node, true));
        for (node, votes) in voters.chain(members.learner_ids().map(|node| (node, false))) {
            let Some(seat) = members.get_node(&node) else { continue };
            let address = self.peers.address(node.id, seat).to_owned();
            let (id, live, added) = (node.id, !silent.contains(&node), seat.added);
            controllers.insert(id, ControllerInfo { id, address, votes, live, added });
        }
        controllers.into_values().collect()
    }

    /// Those of `nodes` that have not just answered this controller as their leader.
    pub fn silent(&self, nodes: impl Iterator<Item = NodeId>) -> Vec<NodeId> {
        let metrics = self.raft.metrics();
        let metrics = metrics.borrow_watched();
        let answers = |node: &NodeId| {
            let answered = metrics.heartbeat.as_ref().and_then(|all| all.get(node)?.as_ref());
            *node == self.id || answered.is_some_and(|at| at.elapsed() < CONTACT_TIMEOUT)
        };
        nodes.filter(|node| !answers(node)).collect()
    }

    /// A leader that has removed itself leads on for a moment, and must change no seat then.
    pub fn votes(&self) -> bool {
        self.storage.membership().voter_ids().any(|voter| voter == self.id)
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

    /// It names the controllers that a broker with older settings may not know.
    pub fn not_leading(&self) -> Status {
        let mut status = Status::unavailable(format!(
            "controller {} does not lead a majority of the controllers; try another",
            self.id.id
        ));
        let added = self.controllers_in(&self.storage.membership()).into_iter();
        let added = Vec::from_iter(added.filter(|it| it.added).map(|it| it.address));
        if let (false, Ok(addresses)) = (added.is_empty(), added.join(",").parse()) {
            status.metadata_mut().insert(ADDED_CONTROLLERS, addresses);
        }
        status
    }
}
