//! What the controllers replicate, and how each command changes it. Pure and deterministic.

mod catalog;
mod command;
mod group;
mod recovery;
mod registration;
#[cfg(test)]
pub(crate) mod tests;

use std::collections::BTreeMap;

use gimbal_proto::v1::{ClusterView, Code, Failure};
use serde::{Deserialize, Serialize};

use catalog::Catalog;
pub use command::{Command, Election};
pub use group::{Broker, Group, Process, Replica};
pub(crate) use registration::MAX_BROKERS;

/// The replicated state: replica groups, their brokers, topics and consumer groups.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Metadata {
    cluster_id: u64,
    version: u64,
    groups: BTreeMap<String, Group>,
    catalog: Catalog,
}

impl Metadata {
    /// 0 until [`Command::Form`] is applied.
    pub fn cluster_id(&self) -> u64 {
        self.cluster_id
    }

    /// Rises with every change.
    pub fn version(&self) -> u64 {
        self.version
    }

    pub fn groups(&self) -> &BTreeMap<String, Group> {
        &self.groups
    }

    /// The broker registered under `id`, and the name of its replica group.
    pub fn broker(&self, id: &str) -> Option<(&str, &Broker)> {
        self.groups.iter().find_map(|(name, group)| Some((name.as_str(), group.brokers.get(id)?)))
    }

    /// A failure changes nothing, except that a refused sync set still uses up its version.
    pub fn apply(&mut self, command: &Command) -> Result<(), Failure> {
        let next_version = self.version + 1;
        let changed = match command {
            Command::Form { cluster_id } => self.form(*cluster_id),
            Command::Register(report) => self.register(report)?,
            Command::Start { group, master, members } => {
                self.group_mut(group)?.start(master, members)?;
                true
            }
            Command::Elect(election) => {
                self.group_mut(&election.group)?.elect(election)?;
                true
            }
            Command::Force { group, epoch, broker } => {
                self.group_mut(group)?.force(*epoch, broker)?;
                true
            }
            Command::ChangeSyncSet(change) => {
                let group = self.group_mut(&change.replica_group)?;
                group.claim_version(change.epoch, change.version)?;
                let outcome = group.replace_sync_set(&change.members);
                self.version = next_version;
                return outcome;
            }
            Command::Recover(view) => return self.recover(view),
            Command::CreateTopic(topic) => {
                self.catalog.create_topic(topic, &self.groups, next_version)?
            }
            Command::CreateConsumerGroup(group) => {
                self.catalog.create_consumer_group(group, next_version)?
            }
        };
        if changed {
            self.version = next_version;
        }
        Ok(())
    }

    /// The replicated part of a view: no broker is live in it, and no election waits.
    pub fn view(&self) -> ClusterView {
        ClusterView {
            cluster_id: self.cluster_id,
            version: self.version,
            controller_leader: None,
            replica_groups: self.groups.iter().map(|(name, group)| group.view(name)).collect(),
            topics: self.catalog.topics().cloned().collect(),
            consumer_groups: self.catalog.consumer_groups().cloned().collect(),
            ..ClusterView::default()
        }
    }

    /// A topic of `group` whose answered sends may be in no member's fsynced log, though it
    /// promises that they survive a failover.
    pub(crate) fn topic_relying_on_memory(&self, group: &str) -> Option<&str> {
        self.catalog.topic_relying_on_memory(group)
    }

    fn form(&mut self, cluster_id: u64) -> bool {
        let is_first = self.cluster_id == 0;
        if is_first {
            self.cluster_id = cluster_id;
        }
        is_first
    }

    fn group_mut(&mut self, name: &str) -> Result<&mut Group, Failure> {
        self.groups
            .get_mut(name)
            .ok_or_else(|| refusal(format!("no replica group is named {name:?}")))
    }
}

fn refusal(message: impl Into<String>) -> Failure {
    Failure::new(Code::BadRequest, message)
}
