//! What is asked of a master for classic consumers, and what it answers. They read queues by offset,
//! and share the queues out among themselves.

use gimbal_store::Spot;
use gimbal_store::record::{ClientKey, CrewMember, FilterKey, FilterText, Slot, Ticket};
use serde::{Deserialize, Serialize};

use crate::Stored;

/// About a group's crew: its live classic consumers.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum CrewRequest {
    Heartbeat {
        member: CrewMember,
        line: Line,
    },
    /// The member leaves, unless only this connection has ended and it has another.
    Leave {
        client: ClientKey,
        connection: Option<u64>,
    },
    /// Waits while the roll has the hash `seen`, and then gives only the hash.
    Watch {
        seen: Option<u64>,
        wait_ms: u64,
    },
    /// The members with which this one shares the queues.
    Subgroup(Option<ClientKey>),
    SendBack(SendBack),
    Progress,
}

/// A connection that carries heartbeats.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Line {
    pub connection: u64,
    /// Stands for the address that was dialled. One client has one connection to each.
    pub door: u64,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct SendBack {
    pub spot: Spot,
    pub retry: Retry,
    /// In place of the group's setting.
    pub max_attempts: Option<u32>,
    /// The mark of a topic that its sender has the right to read.
    pub readable_topic: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Retry {
    AsTheGroup,
    AfterMs(u64),
    /// An orderly consumer has made these attempts by itself, and given up. Any other consumer
    /// comes this way only because its send-back failed.
    UnlessOrderly {
        attempts: u32,
    },
    Never,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum QueueRequest {
    Pull(Pull),
    /// With `subscribe`, a group that has never read the topic is given its start.
    Offset {
        queue: u16,
        subscribe: bool,
        client: Option<ClientKey>,
    },
    Commit(Commit),
    /// The owner of the queue's lock has finished all before this message, and failed it so often.
    GiveUp {
        client: ClientKey,
        slot: Slot,
        attempts: u32,
    },
    Lock {
        client: ClientKey,
        queues: Vec<u16>,
    },
    Unlock {
        client: ClientKey,
        queues: Vec<u16>,
    },
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Pull {
    pub from: Slot,
    pub max_messages: u32,
    /// Without one, the member's own applies, or else those of its group.
    pub filter: Option<FilterText>,
    pub client: Option<ClientKey>,
    pub read_under: Option<ReadUnder>,
    /// Its consumer reads no retry queue, so what is due again comes with the queue's own messages.
    pub takes_retries: bool,
    pub wait_ms: u64,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Commit {
    pub slot: Slot,
    pub client: Option<ClientKey>,
    pub read_under: Option<ReadUnder>,
    /// It comes from a tool, and tells of no consumer's progress.
    pub is_by_tool: bool,
}

/// What a consumer's offset in a queue goes with. It means nothing in another topic of the same name,
/// or among the offsets of another filter.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ReadUnder {
    pub created: u64,
    pub filter: Option<FilterKey>,
    /// Of the last redelivery, whose reply may have been lost on its way to the gateway.
    pub redelivery: Option<Ticket>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ClassicReply {
    Heard {
        was_member: bool,
        is_shared: bool,
    },
    Roll(Roll),
    Pulled(Pulled),
    Offset(Option<u64>),
    /// To a commit: its consumer stands at a wrong place, and has not pulled to hear of that.
    Misplaced,
    Locked(Vec<u16>),
    Bounds(Bounds),
    /// With its topic.
    Viewed(String, Stored),
    Progress(Vec<Progress>),
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Roll {
    /// The same in every log that has the same members.
    pub hash: u64,
    pub client_ids: Vec<String>,
    /// Any one of them.
    pub sample: Option<CrewMember>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pulled {
    pub messages: Vec<(Spot, Stored)>,
    pub next: u64,
    pub start: u64,
    pub end: u64,
    /// The consumer must forget where it was, and go on from `next`.
    pub is_moved: bool,
    /// For its next pulls and commits, until it asks for the offset again.
    pub read_under: ReadUnder,
    /// The offset to show and the failures of the one message, if that is not the queue's next.
    pub redelivered: Option<(u64, u32)>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Bounds {
    pub start: u64,
    pub end: u64,
    /// The first offset stored at or after the time that was asked for.
    pub at_time: u64,
    /// When its first and its last message were stored.
    pub stored_ms: Option<(u64, u64)>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Progress {
    pub topic: String,
    pub cursor: Slot,
    pub end: u64,
    /// When the message before the cursor was stored.
    pub last_stored_ms: Option<u64>,
}
