//! QueryRoute and QueryAssignment. A replica group is shown as one broker with every node's address,
//! so that a client's gRPC channel moves to a live node by itself, long before it would ask again.

use std::net::SocketAddr;
use std::time::Duration;

use gimbal_proto::rocketmq::{
    Assignment, Broker, Code, Endpoints, MessageQueue, Permission, QueryAssignmentRequest,
    QueryAssignmentResponse, QueryRouteRequest, QueryRouteResponse, Resource, Status,
};
use gimbal_proto::v1::ReplicaGroup;

use super::caller::Caller;
use super::clients::Role;
use super::quirks::{self, Language};
use super::{Response, names, standby, status};

pub async fn query(caller: Caller, request: QueryRouteRequest) -> QueryRouteResponse {
    let route = match Route::find(&caller, request.topic, request.endpoints).await {
        Ok(route) => route,
        Err(refusal) => return QueryRouteResponse::of(caller.status(Some(refusal))),
    };
    // A producer's settings would name the topic too, but up to 5 minutes later.
    if caller.gateway.clients.has_role(&caller.client_id, Role::Producer) {
        caller.gateway.clients.learn(&caller, [route.topic.name.as_str()]);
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
        names::group(request.group.as_ref())?;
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
    topic: Resource,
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
        let name = names::topic(topic.as_ref())?;
        let broker = &caller.gateway.broker;
        let found = broker.topic(&name, caller.deadline(Duration::ZERO)).await;
        let replica_group = found.map_err(status::of_failure)?.replica_groups.swap_remove(0);
        let view = broker.view();
        let listed = view
            .replica_group(&replica_group)
            .filter(|group| !caller.gateway.echo_access_point && node_addresses(group).is_some());
        Ok(Self {
            topic: caller.echo(topic.unwrap_or_default()),
            endpoints: endpoints(listed, caller.language, access_point)?,
            listed: listed.cloned(),
            broker: replica_group,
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

/// In the order of the nodes' ids. `None` if the protocol cannot list them: it allows several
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
    fn nodes_that_cannot_be_listed_give_way_to_the_access_point() {
        for other in ["b2.example:1", "0.0.0.0:1", "[fd00::2]:1"] {
            assert_eq!(route(&["10.0.0.1:1", other]), "DomainName mq.example/443");
        }
        assert_eq!(route(&[]), "DomainName mq.example/443");
        let nothing = endpoints(None, Language::Other, Some(Endpoints::default()));
        assert_eq!(nothing.unwrap_err().code(), Code::IllegalAccessPoint);
    }
}
