//! Who is connected: to this broker, and to all.

use std::collections::BTreeMap;
use std::io;
use std::net::SocketAddr;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::join_all;
use gimbal_proto::limits::{MAX_FRAME_BYTES, MAX_TOPIC_NAME_BYTES};
use gimbal_proto::v1::{
    BrokerInfo, ClientInfo, Clients, ClusterView, Failure, Member, ReplicaGroup, Reply,
};
use prost::Message;
use tokio::time::timeout_at;

use crate::Deadline;
use crate::clock::unix_ms;
use crate::peer::{Hello, Local, Purpose};

const MAX_CLIENTS_PER_CONNECTION: usize = 16;
const MAX_NAMES: usize = 100;
const MAX_BROKER_BYTES: usize = 4 << 20;
const MAX_CLUSTER_BYTES: usize = 24 << 20;
const PATIENCE: Duration = Duration::from_secs(2);

/// The connections of this broker's client port.
#[derive(Clone)]
pub struct Roster(Arc<Register>);

struct Register {
    broker: String,
    next_number: AtomicU64,
    visits: Mutex<BTreeMap<u64, Arc<Visit>>>,
}

/// One connection.
pub struct Visit {
    address: SocketAddr,
    tls: bool,
    connected_at_ms: u64,
    clients: Mutex<Vec<ClientInfo>>,
}

/// Keeps a visit on the roster.
pub struct Stay {
    roster: Roster,
    number: u64,
}

impl Roster {
    pub(crate) fn new(broker: String) -> Self {
        Self(Arc::new(Register { broker, next_number: 0.into(), visits: Mutex::default() }))
    }

    pub fn arrive(&self, address: SocketAddr, tls: bool) -> (Arc<Visit>, Stay) {
        let visit = Visit { address, tls, connected_at_ms: unix_ms(), clients: Mutex::default() };
        let (visit, number) = (Arc::new(visit), self.0.next_number.fetch_add(1, Ordering::Relaxed));
        lock(&self.0.visits).insert(number, visit.clone());
        (visit, Stay { roster: self.clone(), number })
    }

    /// The oldest first. A connection shows once a call of it has been let in.
    pub fn list(&self) -> Vec<ClientInfo> {
        let visits = Vec::from_iter(lock(&self.0.visits).values().cloned());
        let clients = visits.iter().flat_map(|visit| {
            lock(&visit.clients).clone().into_iter().map(|client| ClientInfo {
                broker: self.0.broker.clone(),
                address: visit.address.to_string(),
                tls: visit.tls,
                connected_at_ms: visit.connected_at_ms,
                ..client
            })
        });
        clients.collect()
    }

    pub(crate) fn page(&self) -> Clients {
        let (mut clients, mut room) = (self.list(), MAX_BROKER_BYTES);
        let is_whole = fit(&mut clients, &mut room);
        Clients { clients, missing: Vec::from_iter((!is_whole).then(|| self.0.broker.clone())) }
    }
}

impl Visit {
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// The client's number on this connection, if there is room to list it.
    pub fn greet(&self, client_id: &str, describe: impl FnOnce() -> ClientInfo) -> Option<usize> {
        let mut clients = lock(&self.clients);
        clients.iter().position(|client| client.client_id == client_id).or_else(|| {
            (clients.len() < MAX_CLIENTS_PER_CONNECTION).then(|| {
                clients.reserve_exact(1);
                clients.push(ClientInfo { client_id: client_id.to_owned(), ..describe() });
                clients.len() - 1
            })
        })
    }

    pub fn note_send(&self, client: usize, topic: &str) {
        note(&mut lock(&self.clients)[client].topics, topic);
    }

    pub fn note_consumption(&self, client: usize, group: &str) {
        note(&mut lock(&self.clients)[client].groups, group);
    }
}

impl Drop for Stay {
    fn drop(&mut self) {
        lock(&self.roster.0.visits).remove(&self.number);
    }
}

/// A broker whose list is absent or cut short counts as missing.
pub(crate) async fn list_clients(
    local: Arc<Local>,
    view: Arc<ClusterView>,
    deadline: Deadline,
) -> Result<Reply, Failure> {
    let deadline = deadline.within(PATIENCE);
    let mut asked = Vec::new();
    for group in &view.replica_groups {
        for info in &group.brokers {
            let id = info.member.as_ref().map(|member| member.broker.clone()).unwrap_or_default();
            let hello = Hello {
                purpose: Purpose::ListClients,
                cluster_id: view.cluster_id,
                replica_group: group.name.clone(),
                epoch: group.epoch,
                node: local.node.clone(),
            };
            if id != local.node.broker {
                let address = info.live.then(|| info.peer_address.clone());
                asked.push(ask(local.clone(), id, address, hello, deadline));
            }
        }
    }
    let (mut all, mut room) = (local.roster.page(), MAX_CLUSTER_BYTES);
    for (id, mut page) in join_all(asked).await {
        if !fit(&mut page.clients, &mut room) || !page.missing.is_empty() {
            all.missing.push(id);
        }
        all.clients.extend(page.clients);
    }
    all.clients.sort_by(|one, other| one.broker.cmp(&other.broker));
    Ok(Reply::Clients(all))
}

async fn ask(
    local: Arc<Local>,
    id: String,
    address: Option<String>,
    hello: Hello,
    deadline: Deadline,
) -> (String, Clients) {
    let asking = async {
        let address = address.ok_or(io::ErrorKind::NotConnected)?;
        let encoded: Bytes = local.connect(&address, hello).await?.read(MAX_FRAME_BYTES).await?;
        Clients::decode(encoded).map_err(io::Error::other)
    };
    let page = timeout_at(deadline.at, asking).await.ok().and_then(Result::ok);
    (id.clone(), page.unwrap_or(Clients { clients: Vec::new(), missing: vec![id] }))
}

/// Where clients can connect, and nothing else of the view.
pub(crate) fn list_brokers(view: &ClusterView) -> Reply {
    let broker = |info: &BrokerInfo| BrokerInfo {
        member: info.member.clone().map(|it| Member { broker: it.broker, ..Member::default() }),
        client_address: info.client_address.clone(),
        ..BrokerInfo::default()
    };
    let group = |group: &ReplicaGroup| ReplicaGroup {
        name: group.name.clone(),
        brokers: group.brokers.iter().filter(|info| !info.observer).map(broker).collect(),
        ..ReplicaGroup::default()
    };
    let replica_groups = view.replica_groups.iter().map(group).collect();
    Reply::Status(ClusterView { replica_groups, ..ClusterView::default() })
}

/// Keeps as many as there is room for, and says whether that is all.
fn fit(clients: &mut Vec<ClientInfo>, room: &mut usize) -> bool {
    let count = clients.len();
    clients.retain(|it| room.checked_sub(it.encoded_len()).map(|left| *room = left).is_some());
    clients.len() == count
}

fn note(sorted: &mut Vec<String>, name: &str) {
    if let Err(place) = sorted.binary_search_by(|it| it.as_str().cmp(name))
        && sorted.len() < MAX_NAMES
        && name.len() <= MAX_TOPIC_NAME_BYTES
    {
        sorted.insert(place, name.to_owned());
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().expect("no holder of this lock panics")
}
