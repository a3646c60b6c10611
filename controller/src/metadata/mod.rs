//! What the controllers replicate, and how each command changes it. Pure and deterministic.

mod catalog;
mod command;
mod deletions;
mod group;
mod history;
mod min_in_sync;
mod partial_recovery;
mod recovery;
mod registration;
mod removal;
mod revisions;
mod snapshot;
mod standing;
#[cfg(test)]
pub(crate) mod tests;

use std::collections::BTreeMap;

use gimbal_proto::consensus::Deletions;
use gimbal_proto::v1::{ClusterView, Code, EndedSessions, Failure};

use catalog::Catalog;
pub use command::{Command, Election};
pub(crate) use group::out_of_epochs;
pub use group::{Broker, Group, Process, Replica};
use history::History;
pub use history::Note;
pub(crate) use registration::MAX_BROKERS;
use revisions::Revisions;
pub use standing::Standing;
pub(crate) use standing::{OLD_COPY, REBUILD, check_ids_are_free, note_displaced};

/// The replicated state: replica groups, their brokers, topics and consumer groups.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Metadata {
    cluster_id: u64,
    version: u64,
    /// 0 until the first [`Command::Upgrade`], which version 1 did not have.
    format_version: u32,
    groups: BTreeMap<String, Group>,
    next_group_number: u32,
    /// The last epoch of any group that is gone. A new group starts above it, so that a broker that
    /// returns to a reused name never takes its old log for a part of the new one.
    retired_epoch: u32,
    /// The data directories whose logs a recovery has passed over, the oldest first.
    displaced: Vec<u64>,
    catalog: Catalog,
    /// Kept once a recovery has made the catalog.
    deletions: Option<Deletions>,
    history: History,
    revisions: Revisions,
    /// Absent until the first logout from the console.
    ended_sessions: Option<EndedSessions>,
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

    /// The version of the formats and protocols that the cluster uses, once it has named one.
    pub fn format_version(&self) -> Option<u32> {
        Some(self.format_version).filter(|version| *version != 0)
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
        // A snapshot of version 1 does not say when a consumer group was created.
        let created = if self.format_version >= 2 { next_version } else { 0 };
        let changed = match command {
            Command::Form { cluster_id } => self.form(*cluster_id),
            Command::Upgrade { format_version } => self.upgrade(*format_version),
            Command::IfUnchanged { seen_version, command } => {
                return self.apply_if_unchanged(*seen_version, command);
            }
            Command::Register(report) => self.register(report)?,
            Command::Start { group, master, members, note } => {
                let after = self.retired_epoch;
                self.open_epoch(group, note, |it| it.start(master, members, after))?;
                // A snapshot of version 1 does not have it.
                if self.format_version >= 2 {
                    self.group_mut(group)?.first_epoch = after + 1;
                }
                true
            }
            Command::Elect(election) => {
                self.open_epoch(&election.group, &election.note, |it| it.elect(election))?
            }
            Command::Force { group, epoch, broker, note } => {
                self.open_epoch(group, note, |it| it.force(*epoch, broker))?;
                // Likewise.
                if self.format_version >= 2 {
                    self.group_mut(group)?.forced_epoch = epoch + 1;
                }
                true
            }
            Command::ChangeSyncSet(change) => {
                let group = self.group_mut(&change.replica_group)?;
                group.claim_version(change.epoch, change.version)?;
                let outcome = group.replace_sync_set(&change.members);
                group.settle_min_in_sync();
                self.version = next_version;
                return outcome;
            }
            Command::Recover(view) => return self.recover(view),
            Command::CreateTopic(topic) => {
                self.catalog.create_topic(topic, &self.groups, next_version)?
            }
            Command::CreateConsumerGroup(group) => {
                self.catalog.create_consumer_group(group, next_version, created)?
            }
            Command::UpdateTopic(topic) if topic.naming != 0 => {
                self.settle_naming(topic, next_version)?
            }
            Command::UpdateTopic(topic) => self.catalog.update_topic(topic, next_version)?,
            Command::UpdateConsumerGroup(group) => {
                self.catalog.update_consumer_group(group, next_version, created)?
            }
            Command::DeleteTopic { name, created } => self.delete_topic(name, *created),
            Command::DeleteConsumerGroup(name) => self.delete_consumer_group(name),
            Command::RemoveBroker(process) => self.remove_broker(process)?,
            Command::EndSession(session) => {
                self.ended_sessions.get_or_insert_default().insert(*session)
            }
        };
        if changed {
            self.version = next_version;
            // A snapshot of version 1 has none, and replaying its log must lead to the same.
            if self.format_version >= 2 {
                self.revisions.record(command, next_version);
            }
        }
        Ok(())
    }

    /// The replicated part of a view: no broker is live in it, and no election waits.
    pub fn view(&self) -> ClusterView {
        ClusterView {
            refused_clients: Vec::new(),
            cluster_id: self.cluster_id,
            version: self.version,
            controller_leader: None,
            replica_groups: self.groups.iter().map(|(name, group)| group.view(name)).collect(),
            topics: self.catalog.topics().cloned().collect(),
            consumer_groups: self.catalog.consumer_groups().cloned().collect(),
            elections: self.history.elections().cloned().collect(),
            controllers: Vec::new(),
            format_version: self.format_version(),
            topics_left_out: None,
            waiting_brokers: Vec::new(),
            ended_sessions: self.ended_sessions.clone(),
        }
    }

    /// A topic of `group` whose answered sends may be in no member's fsynced log, though it
    /// promises that they survive a failover.
    pub(crate) fn topic_relying_on_memory(&self, group: &str) -> Option<&str> {
        self.catalog.topic_relying_on_memory(group)
    }

    /// Whether `group` can have another election.
    pub(crate) fn has_epochs_left(&self, group: &str) -> bool {
        match self.groups.get(group).map_or(0, |it| it.epoch) {
            0 => self.retired_epoch < u32::MAX,
            epoch => epoch < u32::MAX,
        }
    }

    fn form(&mut self, cluster_id: u64) -> bool {
        let is_first = self.cluster_id == 0;
        if is_first {
            self.cluster_id = cluster_id;
        }
        is_first
    }

    fn upgrade(&mut self, format_version: u32) -> bool {
        let is_higher = format_version > self.format_version;
        if is_higher {
            self.format_version = format_version;
        }
        is_higher
    }

    fn open_epoch(
        &mut self,
        name: &str,
        note: &Note,
        open: impl FnOnce(&mut Group) -> Result<(), Failure>,
    ) -> Result<bool, Failure> {
        if !self.has_epochs_left(name) {
            return Err(refusal(out_of_epochs(name)));
        }
        let group = self.group_mut(name)?;
        open(group)?;
        group.settle_min_in_sync();
        self.history.record(name, &self.groups[name], note);
        Ok(true)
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
