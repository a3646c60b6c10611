//! Answers the other controllers.

use std::sync::Arc;

use gimbal_proto::v1::{PROTOCOL_VERSION, RaftIdentity, RaftReply, RaftRequest, raft_server};
use openraft::raft::AppendEntriesResponse;
use tokio::time::Instant;
use tonic::{Request, Response, Status};

use crate::encoding::{decode, encode};
use crate::network::Rpc;
use crate::node::Node;
use crate::raft::{NodeId, Snapshot};

pub struct PeerService(pub Arc<Node>);

#[tonic::async_trait]
impl raft_server::Raft for PeerService {
    async fn identify(
        &self,
        request: Request<RaftIdentity>,
    ) -> Result<Response<RaftIdentity>, Status> {
        check_version(request.get_ref().protocol_version)?;
        Ok(Response::new(self.0.identity()))
    }

    async fn exchange(&self, request: Request<RaftRequest>) -> Result<Response<RaftReply>, Status> {
        let raft = &self.0.raft;
        let payload = match self.accept(request.get_ref())? {
            Rpc::Append(append) => {
                let response = raft.append_entries(append).await.map_err(stopped)?;
                if !matches!(response, AppendEntriesResponse::HigherVote(_)) {
                    self.0.heard_leader_at.send_replace(Some(Instant::now()));
                }
                encode(&response)
            }
            Rpc::PreVote(vote) => encode(&raft.pre_vote(vote).await.map_err(stopped)?),
            Rpc::Vote(vote) => encode(&raft.vote(vote).await.map_err(stopped)?),
            Rpc::TakeOver(it) => encode(&raft.handle_transfer_leader(it).await.map_err(stopped)?),
            Rpc::Snapshot(vote, meta, snapshot) => {
                let snapshot = Snapshot { meta, snapshot };
                encode(&raft.install_full_snapshot(vote, snapshot).await.map_err(stopped)?)
            }
        };
        Ok(Response::new(RaftReply { payload: payload.into() }))
    }
}

impl PeerService {
    fn accept(&self, request: &RaftRequest) -> Result<Rpc, Status> {
        let Self(node) = self;
        check_version(request.protocol_version)?;
        let addressee = NodeId { id: request.to_id, directory: request.to_directory };
        if addressee != node.id {
            return Err(Status::failed_precondition(format!(
                "this is controller {}, not {addressee}",
                node.id
            )));
        }
        let rpc = decode(&request.payload)
            .map_err(|error| Status::invalid_argument(format!("not a Raft message: {error}")))?;
        if request.cluster_id == 0 || !node.storage.join(request.cluster_id).map_err(stopped)? {
            return Err(Status::failed_precondition(format!(
                "controller {} belongs to cluster {:016x}, not {:016x}",
                node.id.id,
                node.storage.cluster_id(),
                request.cluster_id
            )));
        }
        Ok(rpc)
    }
}

fn check_version(version: u32) -> Result<(), Status> {
    if version == PROTOCOL_VERSION {
        return Ok(());
    }
    Err(Status::failed_precondition(format!(
        "it speaks protocol version {PROTOCOL_VERSION}, not {version}; run the same release of \
         Gimbal on every controller"
    )))
}

fn stopped(error: impl std::fmt::Display) -> Status {
    Status::unavailable(format!("the controller has stopped: {error}"))
}
