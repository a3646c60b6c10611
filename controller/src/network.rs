//! Calls to the other controllers.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use gimbal_proto::limits::MAX_FRAME_BYTES;
use gimbal_proto::v1::raft_client::RaftClient;
use gimbal_proto::v1::{PROTOCOL_VERSION, RaftIdentity, RaftRequest};
use openraft::errors::{RPCError, ReplicationClosed, StreamingError, Unreachable};
use openraft::network::RPCOption;
use openraft::raft::{
    AppendEntriesRequest, AppendEntriesResponse, SnapshotResponse, VoteRequest, VoteResponse,
};
use openraft::{EmptyNode, RaftNetworkFactory, RaftNetworkV2};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::time::timeout;
use tonic::Status;
use tonic::transport::{Channel, Endpoint, Uri};

use crate::ControllerError;
use crate::encoding::{decode, encode};
use crate::raft::{NodeId, Snapshot, SnapshotMeta, Types, Vote};
use crate::storage::Storage;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(1);
const IDENTIFY_TIMEOUT: Duration = Duration::from_secs(1);
/// openraft suggests the heartbeat interval, which one slow fsync would exceed.
const APPEND_TIMEOUT: Duration = Duration::from_secs(3);
pub const PING_INTERVAL: Duration = Duration::from_secs(2);
pub const PING_TIMEOUT: Duration = Duration::from_secs(5);

/// The payload of a [`RaftRequest`]. Variants are sent by position, so new ones go last.
#[derive(Serialize, Deserialize)]
pub enum Rpc {
    Append(AppendEntriesRequest<Types>),
    PreVote(VoteRequest<Types>),
    Vote(VoteRequest<Types>),
    /// The limits on metadata keep a whole snapshot within one frame.
    Snapshot(Vote, SnapshotMeta, Vec<u8>),
}

/// A connection to each other controller, by id. It reconnects, and resolves names, as needed.
#[derive(Clone)]
pub struct Peers(Arc<BTreeMap<u64, RaftClient<Channel>>>);

pub struct Network {
    pub peers: Peers,
    pub storage: Storage,
}

pub struct Link {
    peers: Peers,
    storage: Storage,
    target: NodeId,
}

impl Peers {
    pub fn new(own_id: u64, addresses: &BTreeMap<u64, String>) -> Result<Self, ControllerError> {
        if !addresses.contains_key(&own_id) {
            return Err(ControllerError::NotAPeer { id: own_id });
        }
        let mut clients = BTreeMap::new();
        for (&id, address) in addresses.iter().filter(|(id, _)| **id != own_id) {
            let uri = format!("http://{address}").parse::<Uri>().ok();
            let uri = uri
                .filter(|uri| {
                    uri.port().is_some() && uri.authority().is_some_and(|it| it == address)
                })
                .ok_or_else(|| ControllerError::BadAddress { id, address: address.clone() })?;
            let channel = Endpoint::from(uri)
                .tcp_nodelay(true)
                .connect_timeout(CONNECT_TIMEOUT)
                .http2_keep_alive_interval(PING_INTERVAL)
                .keep_alive_timeout(PING_TIMEOUT)
                .keep_alive_while_idle(true)
                .connect_lazy();
            clients.insert(id, RaftClient::new(channel).max_decoding_message_size(MAX_FRAME_BYTES));
        }
        Ok(Self(Arc::new(clients)))
    }

    pub fn ids(&self) -> impl Iterator<Item = u64> {
        self.0.keys().copied()
    }

    pub async fn identify(&self, id: u64, own: RaftIdentity) -> Result<RaftIdentity, Status> {
        let reply = timeout(IDENTIFY_TIMEOUT, self.client(id)?.identify(own)).await;
        Ok(reply.map_err(|_| no_answer())??.into_inner())
    }

    fn client(&self, id: u64) -> Result<RaftClient<Channel>, Status> {
        let unknown = || Status::not_found(format!("--peers does not name controller {id}"));
        self.0.get(&id).cloned().ok_or_else(unknown)
    }
}

impl RaftNetworkFactory<Types> for Network {
    type Network = Link;

    async fn new_client(&mut self, target: NodeId, _: &EmptyNode) -> Link {
        Link { peers: self.peers.clone(), storage: self.storage.clone(), target }
    }
}

impl Link {
    async fn call<T: DeserializeOwned>(
        &self,
        rpc: Rpc,
        limit: Duration,
    ) -> Result<T, Unreachable<Types>> {
        let request = RaftRequest {
            protocol_version: PROTOCOL_VERSION,
            cluster_id: self.storage.joined_cluster_id(),
            to_id: self.target.id,
            to_directory: self.target.directory,
            payload: encode(&rpc).into(),
        };
        let exchange = async { self.peers.client(self.target.id)?.exchange(request).await };
        let reply = timeout(limit, exchange).await.unwrap_or_else(|_| Err(no_answer()));
        let reply = reply.map_err(|status| Unreachable::from_string(status.message()))?;
        decode(&reply.get_ref().payload).map_err(|error| Unreachable::new(&error))
    }
}

// Appends go one batch at a time, which is plenty for a log that is rarely written.
impl RaftNetworkV2<Types> for Link {
    type SnapshotData = Vec<u8>;

    async fn append_entries(
        &mut self,
        request: AppendEntriesRequest<Types>,
        _: RPCOption,
    ) -> Result<AppendEntriesResponse<Types>, RPCError<Types>> {
        Ok(self.call(Rpc::Append(request), APPEND_TIMEOUT).await?)
    }

    async fn pre_vote(
        &mut self,
        request: VoteRequest<Types>,
        option: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        Ok(self.call(Rpc::PreVote(request), option.hard_ttl()).await?)
    }

    async fn vote(
        &mut self,
        request: VoteRequest<Types>,
        option: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        Ok(self.call(Rpc::Vote(request), option.hard_ttl()).await?)
    }

    async fn full_snapshot(
        &mut self,
        vote: Vote,
        snapshot: Snapshot,
        cancel: impl Future<Output = ReplicationClosed> + Send + 'static,
        option: RPCOption,
    ) -> Result<SnapshotResponse<Types>, StreamingError<Types>> {
        let rpc = Rpc::Snapshot(vote, snapshot.meta, snapshot.snapshot);
        tokio::select! {
            reply = self.call(rpc, option.soft_ttl()) => Ok(reply?),
            closed = cancel => Err(closed.into()),
        }
    }
}

fn no_answer() -> Status {
    Status::deadline_exceeded("no answer in time")
}
