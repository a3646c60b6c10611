//! Tells what these controllers have deleted from what they have never heard of.
//!
//! Controllers that founded their cluster have had every definition, so what their catalog lacks is
//! deleted. A recovered catalog may lack what a newer log has, so there each deletion is noted.

use gimbal_proto::consensus::Deleted;
use gimbal_proto::v1::{ConsumerGroup, Failure, Topic};

use super::Metadata;

/// Of topics, and of consumer groups. A restore brings back what was deleted before those.
const KEPT: usize = 1024;

impl Metadata {
    /// Returns whether the topic was there.
    pub(super) fn delete_topic(&mut self, name: &str, created: u64) -> bool {
        if let Some(deletions) = &mut self.deletions
            && let Some(topic) = self.catalog.topic(name, created)
        {
            note(&mut deletions.topics, name, topic.created, topic.revision);
        }
        self.catalog.delete_topic(name, created)
    }

    /// A topic that moves gives up its bare name. Returns whether it has changed.
    pub(super) fn settle_naming(&mut self, wanted: &Topic, revision: u64) -> Result<bool, Failure> {
        let (name, has_changed) =
            (wanted.first_name(), self.catalog.settle_naming(wanted, revision)?);
        if let Some(deletions) =
            self.deletions.as_mut().filter(|_| has_changed && name != wanted.name)
        {
            note(&mut deletions.topics, name, wanted.created, wanted.revision);
        }
        Ok(has_changed)
    }

    /// Returns whether the group was there.
    pub(super) fn delete_consumer_group(&mut self, name: &str) -> bool {
        if let Some(deletions) = &mut self.deletions
            && let Some(group) = self.catalog.consumer_group(name)
        {
            note(&mut deletions.consumer_groups, name, group.created, group.revision);
        }
        self.catalog.delete_consumer_group(name)
    }

    /// `logged` is not in the catalog. `is_log_known` says whether the log is one of this cluster's.
    pub(super) fn has_deleted_topic(&self, logged: &Topic, is_log_known: bool) -> bool {
        match &self.deletions {
            Some(deletions) => is_among(&deletions.topics, &logged.name, logged.created),
            None => is_log_known && logged.created <= self.version,
        }
    }

    /// Likewise.
    pub(super) fn has_deleted_group(&self, logged: &ConsumerGroup, is_log_known: bool) -> bool {
        match &self.deletions {
            Some(deletions) => is_among(&deletions.consumer_groups, &logged.name, logged.revision),
            None => is_log_known && logged.revision <= self.version,
        }
    }
}

fn note(deleted: &mut Vec<Deleted>, name: &str, created: u64, revision: u64) {
    deleted.push(Deleted { name: name.to_owned(), created, revision });
    deleted.drain(..deleted.len().saturating_sub(KEPT));
}

/// `version` is one that made or changed the definition.
fn is_among(deleted: &[Deleted], name: &str, version: u64) -> bool {
    deleted.iter().any(|it| it.name == name && (it.created..=it.revision).contains(&version))
}
