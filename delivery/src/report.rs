//! What an operator is told of groups, topics and single messages.

use gimbal_store::Spot;
use gimbal_store::record::{FilterText, GroupDefinition, GroupId, Reason, Slot, Ticket};
use serde::{Deserialize, Serialize};

use crate::Stored;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct GroupReport {
    pub id: GroupId,
    pub definition: GroupDefinition,
    /// The one in force, chosen or not.
    pub order: gimbal_store::record::Order,
    /// When this log first named it.
    pub created_ms: u64,
    pub subscriptions: Vec<SubscriptionReport>,
    pub dead_letters: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct SubscriptionReport {
    pub group: String,
    pub topic: String,
    pub backlog: u64,
    pub in_flight: u64,
    pub retrying: u64,
    pub set_aside: u64,
    pub parked_keys: u64,
    /// When the oldest message that is not settled was stored, and what holds it up.
    pub oldest: Option<(u64, LagCause)>,
    pub counts: Counts,
    pub member_count: u32,
    pub members: Vec<(String, FilterText)>,
    /// Those members' ids that several consumers seem to use.
    pub shared_ids: Vec<String>,
    /// While classic consumers read it.
    pub queues: Vec<QueueReport>,
    pub stalled_queues: u32,
    /// While classic consumers are live.
    pub longest_stall_ms: Option<u64>,
}

/// Where classic consumers stand in one queue.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct QueueReport {
    pub queue: u16,
    pub offset: u64,
    pub end: u64,
    /// The live member that holds its lock, or else that pulled from it last.
    pub owner: Option<String>,
    pub lock: Option<LockReport>,
    /// So many offsets were committed in so many milliseconds.
    pub rate: Option<(u64, u64)>,
    /// For how long a message has waited while the offset stood still.
    pub stalled_ms: u64,
    pub cause: Option<LagCause>,
    /// Of a stalled queue: the offset and the version of the first message that is wanted.
    pub head: Option<(u64, u64)>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LockReport {
    pub client_id: Option<String>,
    pub ends_in_ms: u64,
    pub is_member: bool,
}

/// A group that has no place in any topic of this log.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct GroupWithoutProgress {
    pub group: String,
    pub member_count: u32,
    pub broadcasts: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum LagCause {
    NoConsumer,
    Parked,
    Retrying,
    /// A consumer has it, and has not answered.
    InFlight,
    /// It is kept for a member with another filter.
    SetAside,
    /// The consumers have not got to it yet.
    Behind,
    /// The rest are for classic consumers. The queue's owner does not get past one message.
    Stalled,
    /// A consumer that has left holds the queue's lock.
    Locked,
    /// No live member pulls from the queue.
    Unassigned,
    /// The queue's owner is far behind the other members.
    SlowMember,
}

impl LagCause {
    /// Whether a queue stands still although its group has consumers.
    pub fn is_stall(self) -> bool {
        matches!(self, Self::Stalled | Self::Locked | Self::Unassigned)
    }
}

/// Since the group first read the topic. A failover keeps them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Counts {
    pub delivered: u64,
    pub delivered_bytes: u64,
    pub acknowledged: u64,
    pub dead_lettered: u64,
    /// Before the group read them.
    pub expired: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TopicReport {
    pub name: String,
    /// These two count all that was ever published.
    pub messages: u64,
    pub bytes: u64,
    /// Neither expired nor, if they are dead letters, removed.
    pub retained: u64,
    /// While no group read the topic.
    pub expired: u64,
    /// With the exhausted ones.
    pub transactions: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TopicDetails {
    pub report: TopicReport,
    /// Each one's first retained offset, and its next.
    pub queues: Vec<(u64, u64)>,
    pub oldest_ms: Option<u64>,
    pub groups: Vec<String>,
}

/// What a reset does to one queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Move {
    pub queue: u16,
    /// The oldest offset that was not settled.
    pub from: u64,
    pub to: u64,
    pub end: u64,
}

/// What a reset does to the messages that the group's filters want.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ResetCounts {
    pub replayed: u64,
    pub dropped: u64,
    /// All that is left to the group afterwards.
    pub to_read: u64,
    pub is_upper_bound: bool,
    pub counted_by: CountedBy,
}

/// Which filters a count goes by, from the least certain to the most.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum CountedBy {
    #[default]
    NoFilters,
    LastFilters,
    LiveFilters,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Found {
    pub topic: String,
    pub place: Place,
    pub stored: Stored,
    pub spot: Spot,
    /// By group.
    pub fates: Vec<(String, Fate)>,
    /// The reply had no room for some of its groups, or for the messages after it.
    pub is_cut: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Place {
    Queued { slot: Slot, stored_ms: u64 },
    Delayed { due_ms: u64 },
    Undecided { ticket: Ticket, stored_ms: u64, checks: u32, exhausted: bool },
    Recalled,
    RolledBack,
}

/// Where a message stands in one group.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Fate {
    /// `ahead` messages of its queue come first.
    Unread {
        ahead: u64,
    },
    /// It waits for an earlier message of its key, which may be parked.
    Blocked {
        parked: bool,
    },
    /// The next receive that wants it gets it.
    Ready {
        attempts: u32,
    },
    /// Only a push consumer's lease names its client, and only a timed one ends.
    InFlight {
        attempts: u32,
        client_id: Option<String>,
        until_ms: Option<u64>,
    },
    Retrying {
        attempts: u32,
        at_ms: u64,
    },
    Parked {
        attempts: u32,
        reason: Reason,
        since_ms: u64,
    },
    /// At this offset of the group's dead letters.
    DeadLettered {
        attempts: u32,
        reason: Reason,
        offset: u64,
        version: u64,
    },
    /// No filter that the members had when the group came to it wanted it.
    Unwanted,
    /// Acknowledged, or committed by a classic push consumer that wanted it.
    Done,
    /// A reset moved the group past it before it was settled.
    Dropped,
    BeforeStart,
    /// It became a dead letter, which was purged.
    Purged,
    /// The group is past it, and what became of it is not known.
    Passed,
}

impl SubscriptionReport {
    pub fn lag(&self) -> u64 {
        self.backlog + self.in_flight + self.retrying + self.set_aside + self.parked_keys
    }
}
