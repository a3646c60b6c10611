//! Every kind of fact that the log holds.
//!
//! Records are encoded with postcard, which names neither fields nor variants: a released variant
//! never changes, and new ones go at the end of their enum.

use serde::{Deserialize, Serialize};

use crate::{Epoch, Position};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Record {
    /// A master's first record. Once it commits, so has everything before it.
    EpochOpened {
        master: String,
    },
    TopicDefined {
        topic: TopicId,
        definition: TopicDefinition,
    },
    GroupDefined {
        group: GroupId,
        definition: GroupDefinition,
    },
    /// A group reads a topic for the first time, from these offsets of its queues.
    Subscribed {
        subscription: SubscriptionId,
        cursors: Vec<u64>,
    },
    /// A message takes its place in a queue. Its content follows the record.
    Published {
        topic: TopicId,
        slot: Slot,
        marks: Marks,
        stored_ms: u64,
        cause: Cause,
    },
    /// One whole receive.
    HandedOut(Handout),
    Acknowledged {
        subscription: SubscriptionId,
        slots: Vec<Slot>,
    },
    LeaseChanged {
        subscription: SubscriptionId,
        slot: Slot,
        until_ms: u64,
    },
}

/// Ids are given out by the log, and never reused.
pub type TopicId = u32;
pub type GroupId = u32;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TopicDefinition {
    pub name: String,
    /// Of two definitions, the higher revision holds.
    pub revision: u64,
    pub queues: u16,
    pub sync_acks: bool,
    pub sync_flush: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct GroupDefinition {
    pub name: String,
    /// 0 for a group that was created on first use.
    pub revision: u64,
    pub start: Option<Start>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Start {
    Earliest,
    Latest,
    Time(u64),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct SubscriptionId {
    pub group: GroupId,
    pub topic: TopicId,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct QueueId {
    pub topic: TopicId,
    pub queue: u16,
}

/// A message's place within its topic.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Slot {
    pub queue: u16,
    pub offset: u64,
}

/// Where a record lies in the log.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Location {
    pub position: Position,
    pub length: u32,
}

/// Hashes that let delivery choose messages from the index alone; 0 means none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Marks {
    /// Of the message group.
    pub key: u64,
    pub tag: u64,
}

/// Tells a repeated send from a new one.
pub type Fingerprint = [u8; 16];

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Cause {
    /// `early` if the producer may have been answered before this record was committed.
    Sent { fingerprint: Fingerprint, early: bool },
}

/// Names a lease to the outside. It holds the epoch, so one from a discarded tail of the log never
/// passes for a later one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Ticket(pub u64);

impl Ticket {
    /// Comes before every ticket of the epoch, and leaves room for 2^44 of them.
    pub fn opening(epoch: Epoch) -> Self {
        assert!(epoch < 1 << 20, "a replica group has at most 2^20 epochs");
        Self(u64::from(epoch) << 44)
    }

    pub fn next(self) -> Self {
        Self(self.0 + 1)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Handout {
    pub subscription: SubscriptionId,
    pub ticket: Ticket,
    /// The hash of the receive's id, by which a repeat finds this lease.
    pub request: u64,
    pub until_ms: u64,
    /// Where each queue that moved is read on from.
    pub cursors: Vec<Slot>,
    pub messages: Vec<Leased>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Leased {
    pub slot: Slot,
    pub at: Location,
}
