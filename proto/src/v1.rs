//! Gimbal's own protocol: SDK to broker, and broker to controller.

use std::fmt;

pub use answer::Reply;
pub use call::Request;

tonic::include_proto!("gimbal.v1");

/// The version that nodes name in their handshakes.
pub const PROTOCOL_VERSION: u32 = 1;

impl Failure {
    pub fn new(code: Code, message: impl Into<String>) -> Self {
        Self { code: code.into(), message: message.into() }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.message)
    }
}

impl std::error::Error for Failure {}

impl ClusterView {
    pub fn replica_group(&self, name: &str) -> Option<&ReplicaGroup> {
        find(&self.replica_groups, name, |group| &group.name)
    }

    pub fn topic(&self, name: &str) -> Option<&Topic> {
        find(&self.topics, name, |topic| &topic.name)
    }

    pub fn consumer_group(&self, name: &str) -> Option<&ConsumerGroup> {
        find(&self.consumer_groups, name, |group| &group.name)
    }
}

impl ReplicaGroup {
    pub fn broker(&self, id: &str) -> Option<&BrokerInfo> {
        self.brokers.iter().find(|info| info.member.as_ref().is_some_and(|it| it.broker == id))
    }
}

fn find<'a, T>(sorted: &'a [T], name: &str, name_of: impl Fn(&T) -> &String) -> Option<&'a T> {
    let index = sorted.binary_search_by(|item| name_of(item).as_str().cmp(name)).ok()?;
    Some(&sorted[index])
}
