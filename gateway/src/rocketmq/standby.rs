//! Go and Python take 5 to 10 minutes to reopen a Telemetry stream that broke, and get no
//! check-backs meanwhile. No reply hurries them, so they are led to open streams to other nodes
//! beforehand.
//!
//! Python opens a stream to each set of endpoints that is new in its routes, so its routes have
//! extra entries that can be neither read nor written.
//!
//! Go would send to such entries. But it answers a VerifyMessageCommand on a stream to each single
//! address of its route, and echoes the nonce, which tells those nodes its topics.

use std::net::SocketAddr;
use std::time::Duration;

use gimbal_proto::rocketmq::telemetry_command::Command;
use gimbal_proto::rocketmq::{AddressScheme, Endpoints, TelemetryCommand, VerifyMessageCommand};
use gimbal_proto::v1::{ClusterView, ReplicaGroup};
use tokio::time::timeout;

use super::caller::Caller;
use super::clients::{Outlet, Role};
use super::quirks::Language;
use super::{status, time};

const PYTHON_REFRESH_S: i64 = 30;
/// Go ignores an invitation for 5 s after a stream broke, so the next heartbeat brings another.
const INVITATIONS_PER_CHANGE: u8 = 2;
const ECHO_WITHIN: Duration = Duration::from_secs(2);
const TOPIC_SEPARATOR: &str = ",";

/// Further endpoints for the caller's route, beside `own`. `group` is absent where routes echo
/// the access point.
pub fn endpoints(caller: &Caller, group: Option<&ReplicaGroup>, own: &Endpoints) -> Vec<Endpoints> {
    let gateway = &caller.gateway;
    if caller.language != Language::Python
        || gateway.clients.has_role(&caller.client_id, Role::Consumer)
    {
        return Vec::new();
    }
    match group.filter(|group| group.brokers.len() > 1) {
        Some(group) => {
            let turn = time::now().seconds / PYTHON_REFRESH_S;
            let alone = |node| caller.language.endpoints(&[node]);
            all_live_but_one(group, turn as usize).into_iter().filter_map(alone).collect()
        }
        // There is no other node to name, so all that helps is a cure after the break.
        None if gateway.link.take_unreachable_producer() => respelled(own),
        None => Vec::new(),
    }
}

/// Each node is left out in turn, so that it is new again in the next route, and its stream is
/// reopened even if it restarted between two.
fn all_live_but_one(group: &ReplicaGroup, turn: usize) -> Vec<SocketAddr> {
    let live = group.brokers.iter().filter(|node| node.live);
    let mut nodes: Vec<_> = live.filter_map(|node| node.client_address.parse().ok()).collect();
    if nodes.len() > 1 {
        nodes.remove(turn % nodes.len());
    }
    nodes
}

/// The same places, under names that Python takes for new ones.
fn respelled(endpoints: &Endpoints) -> Vec<Endpoints> {
    let mut other = endpoints.clone();
    match (endpoints.scheme(), &mut other.addresses[..]) {
        (AddressScheme::DomainName, [only]) => only.host.make_ascii_uppercase(),
        (AddressScheme::IPv4, [_]) => other.set_scheme(AddressScheme::DomainName),
        (_, several) => {
            let alone =
                |it: &_| Endpoints { scheme: endpoints.scheme, addresses: vec![Clone::clone(it)] };
            return several.iter().map(alone).collect();
        }
    }
    vec![other]
}

/// What a Go producer was last invited for.
#[derive(Default)]
pub struct Invitations {
    processes: u64,
    topics: usize,
    sent: u8,
}

/// Asks a Go producer for a stream to every node, if a node or a topic is new to it.
pub fn invite(caller: &Caller) {
    let gateway = &caller.gateway;
    if caller.language != Language::Go || gateway.echo_access_point {
        return;
    }
    let Some(processes) = processes_if_all_live(&gateway.broker.view()) else { return };
    gateway.clients.with(&caller.client_id, |client| {
        let Some(outlet) = client.outlet(Role::Producer) else { return };
        let (last, topics) = (&mut client.invitations, client.topics.len());
        if (last.processes, last.topics) != (processes, topics) {
            *last = Invitations { processes, topics, sent: 0 };
        }
        if last.sent < INVITATIONS_PER_CHANGE {
            let topics = Vec::from_iter(client.topics.iter().map(String::as_str));
            let sent = outlet.commands.try_send(probe(topics.join(TOPIC_SEPARATOR)));
            last.sent += u8::from(sent.is_ok());
        }
    });
}

/// Takes a stream on which a probe was answered.
pub fn accept(caller: &Caller, outlet: &Outlet, nonce: &str) {
    let clients = &caller.gateway.clients;
    let own = clients.with(&caller.client_id, |client| client.outlet(Role::Producer)).flatten();
    if own.as_ref() != Some(outlet) {
        clients.attach(&caller.client_id, outlet, Role::Standby);
    }
    clients.learn(caller, nonce.split(TOPIC_SEPARATOR).filter(|topic| !topic.is_empty()));
    outlet.echoes.notify_waiters();
}

/// A Go producer that has stopped leaves its streams open, and says farewell to one node only.
pub async fn is_read(outlet: &Outlet, topic: &str) -> bool {
    let echo = outlet.echoes.notified();
    let probed = async {
        outlet.write(probe(topic.to_owned())).await;
        echo.await;
    };
    timeout(ECHO_WITHIN, probed).await.is_ok()
}

fn probe(nonce: String) -> TelemetryCommand {
    let command = Command::VerifyMessageCommand(VerifyMessageCommand { nonce, message: None });
    TelemetryCommand { status: Some(status::ok()), command: Some(command) }
}

/// Changes when any node restarts. Go holds up its sends for 5 s while it dials a dead node.
fn processes_if_all_live(view: &ClusterView) -> Option<u64> {
    let mut nodes = view.replica_groups.iter().flat_map(|group| &group.brokers);
    nodes.try_fold(0, |mark, node| {
        Some(mark ^ node.member.as_ref().filter(|_| node.live)?.incarnation)
    })
}

#[cfg(test)]
mod tests {
    use gimbal_proto::rocketmq::Address;
    use gimbal_proto::v1::{BrokerInfo, Member};

    use super::*;

    fn group(live: [bool; 3]) -> ReplicaGroup {
        let node = |(port, live): (u16, bool)| BrokerInfo {
            member: Some(Member { incarnation: 1_u64 << port, ..Member::default() }),
            client_address: format!("10.0.0.1:{port}"),
            live,
            ..BrokerInfo::default()
        };
        ReplicaGroup { brokers: (1..).zip(live).map(node).collect(), ..Default::default() }
    }

    #[test]
    fn every_route_names_a_live_node_that_the_last_did_not() {
        let ports = |live, turn| {
            Vec::from_iter(all_live_but_one(&group(live), turn).iter().map(SocketAddr::port))
        };
        assert_eq!([0, 1, 2].map(|turn| ports([true; 3], turn)), [[2, 3], [1, 3], [1, 2]]);
        assert_eq!([0, 1].map(|turn| ports([false, true, true], turn)), [[3], [2]]);
    }

    #[test]
    fn an_access_point_is_respelled_as_the_same_place() {
        let spell = |scheme: AddressScheme, hosts: &[&str]| {
            let addresses = hosts.iter().map(|it| Address { host: it.to_string(), port: 1 });
            let own = Endpoints { scheme: scheme.into(), addresses: addresses.collect() };
            let show = |it: Endpoints| format!("{:?} {}", it.scheme(), it.addresses[0].host);
            Vec::from_iter(respelled(&own).into_iter().map(show))
        };
        assert_eq!(spell(AddressScheme::DomainName, &["mq.example"]), ["DomainName MQ.EXAMPLE"]);
        assert_eq!(spell(AddressScheme::IPv4, &["10.0.0.1"]), ["DomainName 10.0.0.1"]);
        let both = spell(AddressScheme::IPv4, &["10.0.0.1", "10.0.0.2"]);
        assert_eq!(both, ["IPv4 10.0.0.1", "IPv4 10.0.0.2"]);
    }

    #[test]
    fn go_is_not_sent_to_dial_a_dead_node() {
        let mark = |live| {
            let view = ClusterView { replica_groups: vec![group(live)], ..Default::default() };
            processes_if_all_live(&view)
        };
        assert_eq!([mark([true; 3]), mark([true, false, true])], [Some(0b1110), None]);
    }
}
