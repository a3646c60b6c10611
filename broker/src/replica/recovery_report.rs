//! The topics and groups of the whole log, for a recovery of the controllers.
//!
//! A slave applies only what it knows to be committed. If it is elected it keeps its whole log, so
//! what the rest defines and deletes counts too.

use std::collections::BTreeMap;

use gimbal_store::record::{GroupDefinition, GroupId, Record, TopicDefinition, TopicId};
use gimbal_store::{Batch, Epoch, Position, StoreError};

use super::Replica;

pub struct RecoveryReport {
    pub topics: BTreeMap<TopicId, TopicDefinition>,
    pub groups: BTreeMap<GroupId, GroupDefinition>,
    /// Names and revisions.
    pub deleted_topics: Vec<(String, u64)>,
    pub deleted_groups: Vec<(String, u64)>,
    pub agreed_min_in_sync: Option<u32>,
    pub log_epoch: Epoch,
    pub log_end: Position,
    /// Not if some of the log cannot be read, or has yet to be copied.
    pub is_complete: bool,
}

impl Replica {
    /// Makes the report when it is called, which waits for the disk. It changes nothing.
    pub fn recovery_reporter(&self) -> impl FnOnce() -> RecoveryReport + Send + use<> {
        let (ledger, store) = (&self.ledger, self.store());
        let (state, settings) = (ledger.state.freeze(), ledger.state.settings());
        let ((log_epoch, log_end), reached) = (ledger.usable_log(), ledger.reached());
        let is_copying = store.is_copying();
        // While it is being seeded, the tail is the whole copy.
        let is_half_copied =
            ledger.applied() < store.start() || ledger.seed.is_some() || ledger.is_loading();
        let tail = (!is_half_copied).then(|| store.batches_from(ledger.applied()));
        move || {
            let (topics, groups) = state.definitions();
            let [deleted_topics, deleted_groups] = state.deletions();
            let mut report = RecoveryReport {
                topics,
                groups,
                deleted_topics,
                deleted_groups,
                agreed_min_in_sync: settings.map(|it| it.agreed_min_in_sync),
                log_epoch,
                log_end,
                is_complete: false,
            };
            report.is_complete =
                tail.is_some_and(|tail| tail.replay(|it| report.read(it, reached)).is_ok());
            report.is_complete &= !is_copying;
            report
        }
    }
}

impl RecoveryReport {
    fn read(&mut self, batch: &Batch, from: Position) -> Result<(), StoreError> {
        if batch.is_rebuilt() {
            return Err(StoreError::Corrupt(batch.position()));
        }
        for item in batch.records_from(batch.position().max(from)) {
            self.note(item?.0);
        }
        Ok(())
    }

    fn note(&mut self, record: Record) {
        match record {
            Record::TopicDefined { topic, definition } => _ = self.topics.insert(topic, definition),
            Record::GroupDefined { group, definition } => _ = self.groups.insert(group, definition),
            Record::TopicDeleted { topic } => {
                let deleted = self.topics.remove(&topic);
                self.deleted_topics.extend(deleted.map(|it| (it.name, it.created)));
            }
            Record::GroupDeleted { group } => {
                let deleted = self.groups.remove(&group);
                self.deleted_groups.extend(deleted.map(|it| (it.name, it.revision)));
            }
            Record::Configured(it) => self.agreed_min_in_sync = Some(it.agreed_min_in_sync),
            _ => {}
        }
    }
}
