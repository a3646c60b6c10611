//! Answers the other controllers.

use std::io;
use std::sync::Arc;

use gimbal_proto::v1::{RaftIdentity, RaftReply, RaftRequest, VersionRange, raft_server};
use openraft::raft::{AppendEntriesResponse, TransferLeaderError};
use tokio::time::Instant;
use tonic::{Request, Response, Status};

use crate::format::{decode, encode};
use crate::network::{Rpc, TakeOverReply};
use crate::node::Node;
use crate::raft::NodeId;

pub struct PeerService(pub Arc<Node>);

#[tonic::async_trait]
impl raft_server::Raft for PeerService {
    async fn identify(
        &self,
        request: Request<RaftIdentity>,
    ) -> Result<Response<RaftIdentity>, Status> {
        self.0.note_versions(request.get_ref());
        check_versions(request.get_ref().versions())?;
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
            Rpc::TakeOver(request) => {
                let reply = match raft.handle_transfer_leader(request).await.map_err(stopped)? {
                    Ok(()) => TakeOverReply::Agreed,
                    Err(TransferLeaderError::VoteChanged { actual, .. }) => {
                        TakeOverReply::OtherVote(actual)
                    }
                    Err(TransferLeaderError::LogNotFlushed { actual, .. }) => {
                        TakeOverReply::ShorterLog(actual)
                    }
                };
                encode(&reply)
            }
            Rpc::Snapshot(vote, snapshot) => {
                encode(&raft.install_full_snapshot(vote, snapshot).await.map_err(stopped)?.vote)
            }
        };
        Ok(Response::new(RaftReply { payload: payload.into(), time: self.0.clock.now() }))
    }
}

impl PeerService {
    fn accept(&self, request: &RaftRequest) -> Result<Rpc, Status> {
        let Self(node) = self;
        let version = request.format_version;
        check_versions(VersionRange { oldest: version, newest: version })?;
        let addressee = NodeId { id: request.to_id, directory: request.to_directory };
        if addressee != node.id {
            return Err(Status::failed_precondition(format!(
                "this is controller {}, not {addressee}",
                node.id
            )));
        }
        let rpc = decode(&request.payload).map_err(|error| match error.kind() {
            io::ErrorKind::Unsupported => Status::unimplemented(error.to_string()),
            _ => Status::invalid_argument(format!("not a Raft message: {error}")),
        })?;
        if request.cluster_id == 0 || !node.storage.join(request.cluster_id).map_err(stopped)? {
            return Err(Status::failed_precondition(format!(
                "controller {} belongs to cluster {:016x}, not {:016x}",
                node.id.id,
                node.storage.cluster_id(),
                request.cluster_id
            )));
        }
        node.clock.advance_to(request.time);
        Ok(rpc)
    }
}

/// The caller logs the refusal, so it is worded for that controller's operator.
fn check_versions(callers: VersionRange) -> Result<(), Status> {
    let own = VersionRange::OWN;
    if own.overlaps(callers) {
        return Ok(());
    }
    let next_step = if callers.newest < own.oldest {
        "it has been upgraded, so start the new release of Gimbal on this controller too, with the \
         same settings and data directory"
    } else {
        "upgrade it first"
    };
    Err(Status::failed_precondition(format!(
        "it runs format version {own}, not {callers}; {next_step}"
    )))
}

fn stopped(error: impl std::fmt::Display) -> Status {
    Status::unavailable(format!("the controller has stopped: {error}"))
}
