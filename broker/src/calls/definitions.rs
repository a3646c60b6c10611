//! Topics and groups as the controllers keep them, and as the log does.

use gimbal_proto::v1::start::At;
use gimbal_proto::v1::{self, ConsumerGroup, Empty, Mode, Topic};
use gimbal_store::record::{GroupDefinition, Start, TopicDefinition};

pub(crate) fn topic_definition(topic: &Topic) -> TopicDefinition {
    TopicDefinition {
        name: topic.name.clone(),
        revision: topic.revision,
        queues: topic.queues as u16,
        sync_acks: topic.acks() == Mode::Sync,
        sync_flush: topic.flush() == Mode::Sync,
    }
}

pub(crate) fn group_definition(group: &ConsumerGroup) -> GroupDefinition {
    GroupDefinition {
        name: group.name.clone(),
        revision: group.revision,
        start: start_of(group.start),
    }
}

pub(super) fn consumer_group(
    GroupDefinition { name, revision, start }: GroupDefinition,
) -> ConsumerGroup {
    let at = start.map(|start| match start {
        Start::Earliest => At::Earliest(Empty {}),
        Start::Latest => At::Latest(Empty {}),
        Start::Time(time_ms) => At::TimeMs(time_ms),
    });
    ConsumerGroup { name, revision, start: at.map(|at| v1::Start { at: Some(at) }) }
}

pub(super) fn start_of(start: Option<v1::Start>) -> Option<Start> {
    Some(match start?.at? {
        At::Earliest(_) => Start::Earliest,
        At::Latest(_) => Start::Latest,
        At::TimeMs(time_ms) => Start::Time(time_ms),
    })
}
