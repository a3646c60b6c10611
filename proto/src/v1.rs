//! Gimbal's own protocol: SDK to broker, and broker to controller.

use std::fmt;

pub use answer::Reply;
pub use call::Request;

tonic::include_proto!("gimbal.v1");

/// The version that nodes name in their handshakes.
pub const PROTOCOL_VERSION: u32 = 1;

/// A header of the reply to `Exchange`: use only the addresses given, never the brokers' own.
pub const KEEP_ACCESS_POINT: &str = "gimbal-keep-access-point";

/// A header of a controller's refusal to lead: the addresses of the added controllers, with commas.
pub const ADDED_CONTROLLERS: &str = "gimbal-added-controllers";

/// A consumer group's dead letters are the topic of this name and the group's.
pub const DEAD_LETTER_PREFIX: &str = "%DLQ%";

/// 16 retries, over 4 h 46 min.
const DEFAULT_RETRY_DELAYS_S: [u64; 16] =
    [10, 30, 60, 120, 180, 240, 300, 360, 420, 480, 540, 600, 1200, 1800, 3600, 7200];

impl ConsumerGroup {
    /// Fills in each setting that was left out.
    pub fn with_defaults(mut self) -> Self {
        if self.max_attempts == 0 {
            self.max_attempts = DEFAULT_RETRY_DELAYS_S.len() as u32 + 1;
        }
        if self.retry_delays_ms.is_empty() {
            self.retry_delays_ms = DEFAULT_RETRY_DELAYS_S.map(|seconds| seconds * 1000).into();
        }
        self.batch_per_key = self.batch_per_key.max(1);
        self
    }
}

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
