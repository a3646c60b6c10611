//! What delivery does about a disk that is short of space.

mod estimate;
mod sweep;

use std::ops::Range;

use gimbal_store::Room;
use gimbal_store::record::{QueueId, TopicId};

pub use self::estimate::{CopyEstimate, SegmentCopies};
pub use self::sweep::TimerSweep;
use crate::{
    CrewRequest, DEAD_LETTER_PREFIX, Decision, GroupRequest, QueueRequest, Request, State,
    TopicRequest,
};

impl Request {
    /// Those that free space need the least, and so do those that an operator looks with.
    pub fn needed_room(&self) -> Room {
        match self {
            Self::Topic { request, .. } => match request {
                TopicRequest::Send { .. } => Room::Everything,
                TopicRequest::EndTransaction { decision: Decision::Commit, .. } => Room::Copies,
                TopicRequest::PollChecks { .. } | TopicRequest::CheckAgain { .. } => {
                    Room::Consuming
                }
                TopicRequest::EndTransaction { .. }
                | TopicRequest::Recall { .. }
                | TopicRequest::RemoveDeadLetters { .. } => Room::Settling,
                _ => Room::Upkeep,
            },
            Self::Group { request, .. } => match request {
                GroupRequest::Reset { .. }
                | GroupRequest::CountReset(_)
                | GroupRequest::ListKeys { .. }
                | GroupRequest::DescribeKey { .. }
                | GroupRequest::LeaseOf { .. } => Room::Upkeep,
                GroupRequest::Ack(_)
                | GroupRequest::Unpark { .. }
                | GroupRequest::SkipHead { .. }
                | GroupRequest::Queue(QueueRequest::Commit(_) | QueueRequest::Unlock { .. }) => {
                    Room::Settling
                }
                _ => Room::Consuming,
            },
            Self::Crew {
                request: CrewRequest::Heartbeat { .. } | CrewRequest::SendBack(_),
                ..
            }
            | Self::PollGroupChecks { .. } => Room::Consuming,
            _ => Room::Upkeep,
        }
    }
}

impl State {
    /// Whether the queue has a message before `end` that was neither deleted nor purged.
    pub fn has_message_before(&self, queue: QueueId, end: u64) -> bool {
        let Some(topic) = self.topics.items.get(&queue.topic) else { return false };
        topic.removed.skip(topic.starts[usize::from(queue.queue)]) < end
    }

    /// The group whose dead letters this topic holds, and their mean length.
    pub fn dead_letters_in(&self, topic: TopicId) -> Option<(&str, u64)> {
        let topic = self.topics.items.get(&topic)?;
        let group = topic.definition.name.strip_prefix(DEAD_LETTER_PREFIX)?;
        Some((group, topic.bytes / topic.ends[0].max(1)))
    }

    /// Whether any of these dead letters could still be redriven.
    pub fn has_dead_letter_among(&self, topic: TopicId, offsets: Range<u64>) -> bool {
        let Some(topic) = self.topics.items.get(&topic) else { return false };
        topic.removed.skip(topic.starts[0].max(offsets.start)) < offsets.end
    }

    /// No segment's expiry copies a message more often than this.
    pub fn most_copies(&self) -> u64 {
        self.subscriptions.len().max(1) as u64
    }
}
