//! Gimbal's own protocol: SDK to broker, and broker to controller.

use std::fmt;
use std::ops::RangeInclusive;

pub use answer::Reply;
pub use call::Request;

tonic::include_proto!("gimbal.v1");

/// The format versions that this release can run. Nodes whose ranges overlap get along.
pub const VERSIONS: RangeInclusive<u32> = 2..=2;

/// A header of the reply to `Exchange`: use only the addresses given, never the brokers' own.
pub const KEEP_ACCESS_POINT: &str = "gimbal-keep-access-point";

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

impl Topic {
    /// Its name before any move into a namespace.
    pub fn first_name(&self) -> &str {
        let moved = self.name.split_once(crate::namespace::SEPARATOR);
        moved.filter(|_| self.naming() == Naming::Moved).map_or(&self.name, |(_, bare)| bare)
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

impl VersionRange {
    /// This release's.
    pub const OWN: Self = Self { oldest: *VERSIONS.start(), newest: *VERSIONS.end() };

    /// From a handshake, in which version 1 leaves out the oldest.
    pub fn named(oldest: u32, newest: u32) -> Self {
        Self { oldest: if oldest == 0 { newest } else { oldest }, newest }
    }

    pub fn contains(self, version: u32) -> bool {
        (self.oldest..=self.newest).contains(&version)
    }

    pub fn overlaps(self, other: Self) -> bool {
        self.oldest.max(other.oldest) <= self.newest.min(other.newest)
    }
}

impl fmt::Display for VersionRange {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.oldest == self.newest {
            write!(formatter, "{}", self.oldest)
        } else {
            write!(formatter, "{} to {}", self.oldest, self.newest)
        }
    }
}

impl Registration {
    pub fn versions(&self) -> VersionRange {
        VersionRange::named(self.oldest_version, self.newest_version)
    }
}

impl RaftIdentity {
    pub fn versions(&self) -> VersionRange {
        VersionRange::named(self.oldest_version, self.newest_version)
    }
}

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

    /// A copy whose cost does not grow with the topics and consumer groups.
    pub fn without_catalog(&self) -> Self {
        Self {
            cluster_id: self.cluster_id,
            version: self.version,
            controller_leader: self.controller_leader,
            replica_groups: self.replica_groups.clone(),
            topics: Vec::new(),
            consumer_groups: Vec::new(),
            elections: self.elections.clone(),
            controllers: self.controllers.clone(),
            format_version: self.format_version,
            waiting_brokers: self.waiting_brokers.clone(),
            refused_clients: self.refused_clients.clone(),
            ended_sessions: self.ended_sessions.clone(),
            topics_left_out: self.topics_left_out.or(Some(self.topics.len() as u32)),
        }
    }

    pub fn with_catalog_of(self, other: &Self) -> Self {
        let (topics, consumer_groups) = (other.topics.clone(), other.consumer_groups.clone());
        Self { topics, consumer_groups, topics_left_out: other.topics_left_out, ..self }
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
