//! What the first master after a restore writes.

use std::collections::BTreeSet;

use gimbal_delivery::{Clocks, DEAD_LETTER_PREFIX, RETRY_PREFIX, State};
use gimbal_proto::v1::ClusterView;
use gimbal_store::StoreError;
use gimbal_store::record::Record;

use super::ledger::Ledger;

/// They are applied afterwards, in slices, like any tail that a new master has.
pub(super) fn write_first_records(
    view: &ClusterView,
    ledger: &mut Ledger,
    clocks: Clocks,
) -> Result<(), StoreError> {
    ledger.write_unapplied(&first_records(&ledger.state, view), clocks)
}

/// What the controllers have deleted since the backup stays deleted. They never knew what the log
/// has made by itself, which has revision 0.
fn first_records(state: &State, view: &ClusterView) -> Vec<Record> {
    let (mut topics, mut groups) = (BTreeSet::new(), Vec::new());
    for (topic, logged) in state.topics().filter(|(_, it)| it.revision > 0) {
        if view.topic(&logged.name).is_none_or(|it| it.created > logged.created) {
            topics.insert(topic);
        }
    }
    for (group, logged) in state.groups().filter(|(_, it)| it.revision > 0) {
        if view.consumer_group(&logged.name).is_none_or(|it| it.created > logged.revision) {
            for prefix in [DEAD_LETTER_PREFIX, RETRY_PREFIX] {
                topics.extend(state.topic_id(&[prefix, &logged.name].concat()));
            }
            groups.push(Record::GroupDeleted { group });
        }
    }
    let topics = topics.into_iter().map(|topic| Record::TopicDeleted { topic });
    [Record::Restored].into_iter().chain(topics).chain(groups).collect()
}
