//! QueryRoute and QueryAssignment. A topic is shown as one broker with the address of every node that
//! holds a part, so that a client's gRPC channel moves to a live node by itself, long before it would
//! ask again.

use std::net::SocketAddr;
use std::time::Duration;

use gimbal_proto::rocketmq::{
    Assignment, Broker, Code, Endpoints, MessageQueue, Permission, QueryAssignmentRequest,
    QueryAssignmentResponse, QueryRouteRequest, QueryRouteResponse, Resource, Status,
};
use gimbal_proto::v1::{ClusterView, ReplicaGroup};

use super::caller::Caller;
use super::clients::Role;
use super::quirks::{self, Language};
use super::{Response, node_ips, standby, status};

pub async fn query(caller: Caller, request: QueryRouteRequest) -> QueryRouteResponse {
    let route = match Route::find(&caller, request.topic, request.endpoints).await {
        Ok(route) => route,
        Err(refusal) => return QueryRouteResponse::of(caller.status(Some(refusal))),
    };
    // A producer's settings would name the topic too, but up to 5 minutes later.
    if caller.gateway.clients.has_role(&caller.client_id, Role::Producer) {
        caller.gateway.clients.learn(&caller, [route.name.as_str()]);
    }
    let mut message_queues = vec![route.queue()];
    let standbys = standby::endpoints(&caller, route.listed.as_ref(), &route.endpoints);
    message_queues.extend((1..).zip(standbys).map(|(id, endpoints)| MessageQueue {
        permission: Permission::None.into(),
        broker: Some(Broker { name: route.broker.clone(), id, endpoints: Some(endpoints) }),
        ..route.queue()
    }));
    QueryRouteResponse { status: Some(status::ok()), message_queues }
}

/// Every member gets the same, always: a client restarts its polls when an assignment changes.
pub async fn assign(caller: Caller, request: QueryAssignmentRequest) -> QueryAssignmentResponse {
    let route = async {
        caller.group_name(request.group.as_ref())?;
        Route::find(&caller, request.topic, request.endpoints).await
    };
    match route.await {
        Ok(route) => QueryAssignmentResponse {
            status: Some(status::ok()),
            assignments: vec![Assignment { message_queue: Some(route.queue()) }],
        },
        Err(refusal) => QueryAssignmentResponse::of(caller.status(Some(refusal))),
    }
}

struct Route {
    /// The topic as the client names it, and as the broker does.
    topic: Resource,
    name: String,
    broker: String,
    endpoints: Endpoints,
    /// The nodes, unless `endpoints` is the client's own access point.
    listed: Option<ReplicaGroup>,
}

impl Route {
    async fn find(
        caller: &Caller,
        topic: Option<Resource>,
        access_point: Option<Endpoints>,
    ) -> Result<Self, Status> {
        let name = caller.topic_name(topic.as_ref())?;
        let broker = &caller.gateway.broker;
        let deadline = caller.deadline(Duration::ZERO);
        // A producer asks every 30 s, which must not bring back a topic that was deleted.
        let mut replica_groups = match broker.find_topic(&name, deadline).await {
            Ok(Some(topic)) => topic.replica_groups,
            // Its first use will create it, and any broker serves that.
            Ok(None) => broker.view().replica_groups.iter().map(|it| it.name.clone()).collect(),
            Err(failure) => return Err(status::of_failure(failure)),
        };
        if replica_groups.is_empty() {
            let cause = "no replica group has registered yet: try again";
            return Err(Status::new(Code::HaNotAvailable, cause));
        }
        let listed = listed_nodes(caller, &replica_groups, access_point.as_ref()).await;
        Ok(Self {
            topic: caller.echo(topic.unwrap_or_default()),
            endpoints: endpoints(listed.as_ref(), caller.language, access_point)?,
            listed,
            name,
            broker: replica_groups.swap_remove(0),
        })
    }

    /// One entry stands for all of a topic's queues: the broker picks the queue of a send, and a
    /// receive reads from all of them.
    fn queue(&self) -> MessageQueue {
        MessageQueue {
            topic: Some(self.topic.clone()),
            id: quirks::ROUTE_ID,
            permission: Permission::ReadWrite.into(),
            broker: Some(Broker {
                name: self.broker.clone(),
                id: quirks::ROUTE_ID,
                endpoints: Some(self.endpoints.clone()),
            }),
            accept_message_types: quirks::ROUTE_MESSAGE_TYPES.map(i32::from).into(),
        }
    }
}

/// Each with an IP. `None` if the client is better off with its own access point.
async fn listed_nodes(
    caller: &Caller,
    replica_groups: &[String],
    access_point: Option<&Endpoints>,
) -> Option<ReplicaGroup> {
    let gateway = &caller.gateway;
    if gateway.echo_access_point {
        return None;
    }
    let view = gateway.broker.view();
    let mut nodes = nodes_of(replica_groups, &view, &caller.client_id);
    let has_names = node_ips::has_names(&nodes);
    if gateway.door.is_tls && !caller.language.takes_ips_over_tls(has_names) {
        return None;
    }
    if has_names {
        let client = gateway.door.visit.address();
        nodes = gateway.node_ips.resolve(nodes, &view, access_point?, client).await?;
    }
    node_addresses(&nodes).is_some().then_some(nodes)
}

/// The nodes of these replica groups, as one. Most clients dial the first that answers, so they begin
/// at different groups. An observer is meant for another site.
fn nodes_of(replica_groups: &[String], view: &ClusterView, client_id: &str) -> ReplicaGroup {
    let turn = client_id.bytes().map(usize::from).sum::<usize>() % replica_groups.len();
    let (last, first) = replica_groups.split_at(turn);
    let groups = first.iter().chain(last).filter_map(|name| view.replica_group(name));
    let nodes = groups.flat_map(|group| &group.brokers).filter(|node| !node.observer);
    ReplicaGroup { brokers: nodes.cloned().collect(), ..ReplicaGroup::default() }
}

fn endpoints(
    group: Option<&ReplicaGroup>,
    language: Language,
    access_point: Option<Endpoints>,
) -> Result<Endpoints, Status> {
    group
        .and_then(|group| language.endpoints(&node_addresses(group)?))
        .or(access_point.filter(|endpoints| !endpoints.addresses.is_empty()))
        .ok_or_else(|| {
            let cause = "the request has no endpoints: name the address that the client dials";
            Status::new(Code::IllegalAccessPoint, cause)
        })
}

/// `None` if the protocol cannot list them: it allows several
/// addresses only if they are IPs of one family.
fn node_addresses(group: &ReplicaGroup) -> Option<Vec<SocketAddr>> {
    let nodes: Vec<SocketAddr> =
        group.brokers.iter().map(|node| node.client_address.parse().ok()).collect::<Option<_>>()?;
    let ipv4 = nodes.first()?.is_ipv4();
    nodes.iter().all(|node| node.is_ipv4() == ipv4 && !node.ip().is_unspecified()).then_some(nodes)
}

#[cfg(test)]
mod tests {
    use gimbal_proto::rocketmq::{Address, AddressScheme};
    use gimbal_proto::v1::BrokerInfo;

    use super::*;

    fn route(nodes: &[&str]) -> String {
        let node = |it: &&str| BrokerInfo { client_address: it.to_string(), ..Default::default() };
        let group =
            ReplicaGroup { brokers: nodes.iter().map(node).collect(), ..Default::default() };
        let access_point = Endpoints {
            scheme: AddressScheme::DomainName.into(),
            addresses: vec![Address { host: "mq.example".into(), port: 443 }],
        };
        let found = endpoints(Some(&group), Language::Other, Some(access_point)).unwrap();
        let list = found.addresses.iter().map(|it| format!(" {}/{}", it.host, it.port));
        format!("{:?}{}", found.scheme(), list.collect::<String>())
    }

    #[test]
    fn every_node_is_listed_in_order() {
        assert_eq!(route(&["10.0.0.2:1", "10.0.0.1:2"]), "IPv4 10.0.0.2/1 10.0.0.1/2");
        assert_eq!(route(&["[fd00::1]:1", "[fd00::2]:1"]), "IPv6 fd00::1/1 fd00::2/1");
    }

    #[test]
    fn a_topic_is_reached_through_the_nodes_of_all_its_parts_but_no_observer() {
        let group = |name: &str| {
            let node = |observer| BrokerInfo {
                client_address: name.into(),
                observer,
                ..Default::default()
            };
            let brokers = vec![node(false), node(true)];
            ReplicaGroup { name: name.into(), brokers, ..Default::default() }
        };
        let view = ClusterView {
            replica_groups: ["g1", "g2", "g3"].map(group).into(),
            ..Default::default()
        };
        let listed = |client_id| {
            let nodes = nodes_of(&["g3".into(), "g1".into()], &view, client_id).brokers;
            Vec::from_iter(nodes.into_iter().map(|node| node.client_address))
        };
        assert_eq!(
            [listed("client-1"), listed("client-2")].map(|it| it.join(" ")),
            ["g1 g3", "g3 g1"]
        );
    }

    #[test]
    fn nodes_that_cannot_be_listed_give_way_to_the_access_point() {
        for other in ["b2.example:1", "0.0.0.0:1", "[fd00::2]:1"] {
            assert_eq!(route(&["10.0.0.1:1", other]), "DomainName mq.example/443");
        }
        assert_eq!(route(&[]), "DomainName mq.example/443");
        let nothing = endpoints(None, Language::Other, Some(Endpoints::default()));
        assert_eq!(nothing.unwrap_err().code(), Code::IllegalAccessPoint);
    }
}
