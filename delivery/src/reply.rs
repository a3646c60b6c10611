//! What a master answers. As with requests, these types are a schema.

use bytes::Bytes;
use gimbal_store::Spot;
use gimbal_store::record::{
    GroupDefinition, GroupId, GroupSettings, Location, Reason, Slot, SubscriptionId, Ticket,
};
use serde::{Deserialize, Serialize};

use crate::{
    CallerId, ClassicReply, Found, GroupReport, GroupWithoutProgress, Handle, Loss, Move,
    ResetCounts, SubscriptionReport, Summary, TopicDetails, TopicReport,
};

/// Below the 4 MiB that some clients accept in a reply. A larger message goes alone.
const MAX_PAGE_BYTES: u64 = 3 << 20;
pub(crate) const MAX_LISTED: usize = 1000;

#[derive(Debug)]
pub struct Answer {
    pub caller: CallerId,
    pub result: Result<Reply, Refusal>,
    pub release: Release,
}

/// When an answer may go out. It waits for all that was in the log when it was made.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Release {
    /// It tells nothing that is not committed.
    Now,
    Committed,
    /// A plain send, which follows its topic's settings.
    Send {
        sync_acks: bool,
        sync_flush: bool,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Reply {
    Sent(Vec<Receipt>),
    Received(Vec<Delivery>),
    /// The indexes of the handles that were refused.
    Acked(Vec<u32>),
    Done,
    Groups {
        groups: Vec<GroupDefinition>,
        next: Option<GroupId>,
    },
    Group(Option<GroupReport>),
    Transactions(Vec<Undecided>),
    Keys {
        keys: Vec<KeyReport>,
        total: u32,
    },
    /// Each key's newest message and its count.
    HotKeys {
        keys: Vec<(Stored, u64)>,
        messages: u64,
        span_ms: u64,
    },
    DeadLetters {
        letters: Vec<Stored>,
        next: Option<u64>,
        end: u64,
    },
    Removed {
        count: u32,
        /// These stay, since a redrive has nowhere to put them.
        without_topic: u32,
    },
    Survey(Survey),
    Topic(TopicDetails),
    Measured {
        topics: Vec<TopicReport>,
        /// Without their members.
        subscriptions: Vec<SubscriptionReport>,
        without_progress: Vec<GroupWithoutProgress>,
        next: Option<SubscriptionId>,
    },
    Found(Vec<Found>),
    Reset {
        /// As it was before.
        report: Box<SubscriptionReport>,
        moves: Vec<Move>,
        /// All that is left to the group afterwards.
        lag_after: u64,
    },
    Classic(ClassicReply),
    ResetCounts(ResetCounts),
}

/// A replica group as its master sees it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Survey {
    pub summary: Summary,
    /// What the master's segments hold.
    pub log_bytes: u64,
    /// Why sends are refused, if they are.
    pub trouble: Option<String>,
    /// The master and the slaves that follow it.
    pub replicas: Vec<ReplicaReport>,
    /// The last few, the oldest first.
    pub losses: Vec<Loss>,
    /// Those in force.
    pub settings: GroupSettings,
    /// Each with the Unix time of its last refusal.
    pub refused: Vec<(crate::RefusedClient, u64)>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ReplicaReport {
    pub broker: String,
    pub lag_bytes: u64,
    pub is_full: bool,
    pub is_slow: bool,
    pub corrupt_batches: u32,
    pub state_mismatches: u32,
    /// How far its wall clock is ahead of the time that the master uses, if it has told.
    pub clock_ahead_ms: Option<i64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Receipt {
    Queued(Slot),
    /// A half or delayed message.
    Withheld(Ticket),
    Spotted(Slot, Spot),
    /// After a delay from which the master worked out this time.
    Delayed {
        ticket: Ticket,
        due_ms: u64,
    },
    /// A delayed message, with its spot.
    Scheduled {
        ticket: Ticket,
        due_ms: u64,
        spot: Spot,
    },
}

/// A record that carries a message.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stored {
    pub at: Location,
    /// The broker reads it in once the answer is released.
    #[serde(skip)]
    pub record: Bytes,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Delivery {
    pub handle: Handle,
    pub attempt: u32,
    /// The mark of its message group.
    pub key: u64,
    pub stored: Stored,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Undecided {
    pub topic: String,
    pub ticket: Ticket,
    pub stored_ms: u64,
    pub checks: u32,
    pub exhausted: bool,
    pub stored: Stored,
    /// Only in a check-back.
    pub spot: Option<Spot>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct KeyReport {
    pub head: Stored,
    pub attempts: u32,
    pub backlog: u64,
    /// Why and when.
    pub parked: Option<(Reason, u64)>,
    /// Changes with the head, and each time that is parked.
    pub version: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum Refusal {
    #[error("the master does not know the topic {0:?}; check that it reaches the controllers")]
    UnknownTopic(String),
    #[error(
        "the receipt handle is no longer valid: its message was settled, or its time ran out and \
         it was delivered again; use the handle of the newest delivery"
    )]
    StaleHandle,
    #[error("the limit of {limit} {what} is reached; wait until there are fewer")]
    Limit { what: String, limit: usize },
    #[error("{0}")]
    IllegalFilter(String),
    #[error(
        "there is no such transaction, or it was decided long ago; \
         `gimbal transaction list` shows the undecided ones"
    )]
    UnknownTransaction,
    #[error("the transaction was committed already, and the first decision stands")]
    Committed,
    #[error("the transaction was rolled back already, and the first decision stands")]
    RolledBack,
    #[error(
        "the transaction ran out of checks and was rolled back; \
         an operator can still commit it with `gimbal transaction commit`"
    )]
    ChecksExhausted,
    #[error("the message is due and has been published; it is too late to recall it")]
    AlreadyPublished,
    #[error("the key is not parked in this group; `gimbal group parked` shows those that are")]
    NotParked,
    #[error("there is no consumer group {0:?}; `gimbal group list` shows those that exist")]
    UnknownGroup(String),
    #[error("the group has live members, such as {0:?}; stop them, wait up to 30 s, and try again")]
    GroupInUse(String),
    #[error("the topic has queues 0 to {last}; name one of those")]
    UnknownQueue { last: u16 },
    #[error("the queue holds offsets {start} to {end}, the next one; give one of those")]
    OffsetOutOfRange { start: u64, end: u64 },
    #[error("not stored: the topic has been deleted and created anew; send it again")]
    TopicReplaced,
    #[error(
        "classic and gRPC consumers cannot share a group, and {0:?} is of the other kind; stop all \
         of that kind first, or give these another group"
    )]
    MixedProtocols(String),
    #[error("no consumer of the group has said that it subscribes to the topic; start one")]
    NoSubscription,
    #[error("there is no message at that offset, or it has expired; look it up by its id")]
    NoSuchMessage,
    #[error("it reached the master after its client had given up on it")]
    Late,
    #[error("not stored: an earlier message of its message group has not been; send that first")]
    OutOfOrder,
    #[error(
        "outcome unknown: the master has forgotten this client's earlier sends, and cannot tell \
         whether this is a repeat; look for the message with `gimbal find`"
    )]
    SessionForgotten,
    #[error(
        "not done: the key is no longer parked at that message; look at it again with `gimbal group parked`"
    )]
    ParkedAnew,
    #[error(
        "not stored: the brokers' clocks have just leapt, so a delay cannot be counted; check them, \
         and try again in 10 to 30 s"
    )]
    ClockInDoubt,
    #[error(
        "the group's members differ in what they subscribe to, and this one has not said who it is; \
         its next heartbeat will"
    )]
    UnknownMember,
    #[error(
        "the group's members already have {0} different sets of topics and filters; give them the \
         same, or give this one another group"
    )]
    TooManySubscriptions(usize),
    #[error(
        "not done: the group's consumers broadcast, and keep their offsets in their own files; stop \
         each, delete its file under ~/.rocketmq_offsets, and start it with CONSUME_FROM_TIMESTAMP"
    )]
    KeepsOwnOffsets,
    #[error(
        "not done: the topic's consumers in this group differ in their topics or filters, and some \
         could miss the move; finish the deploy or stop them, and try again"
    )]
    MembersDisagree,
    #[error(
        "there is a consumer group {0:?} already; delete it, or leave the topics where they are"
    )]
    GroupExists(String),
    #[error(
        "there is no consumer group {0:?}, and so no topic of its dead letters; \
         `gimbal group list` shows the groups"
    )]
    UnknownOwner(String),
    #[error(
        "not done: that message is no longer the head of the queue; look at it again with \
         `gimbal group describe`"
    )]
    HeadMoved,
}

impl Reply {
    pub fn record_bytes(&mut self) -> u64 {
        self.stored().map(|stored| u64::from(stored.at.length)).sum()
    }

    pub fn stored(&mut self) -> Box<dyn Iterator<Item = &mut Stored> + '_> {
        match self {
            Self::Received(deliveries) => Box::new(deliveries.iter_mut().map(|it| &mut it.stored)),
            Self::Transactions(undecided) => {
                Box::new(undecided.iter_mut().map(|it| &mut it.stored))
            }
            Self::Keys { keys, .. } => Box::new(keys.iter_mut().map(|key| &mut key.head)),
            Self::HotKeys { keys, .. } => Box::new(keys.iter_mut().map(|(stored, _)| stored)),
            Self::DeadLetters { letters, .. } => Box::new(letters.iter_mut()),
            Self::Found(found) => Box::new(found.iter_mut().map(|it| &mut it.stored)),
            Self::Classic(ClassicReply::Pulled(pulled)) => {
                Box::new(pulled.messages.iter_mut().map(|(_, stored)| stored))
            }
            Self::Classic(ClassicReply::Viewed(_, stored)) => Box::new(std::iter::once(stored)),
            _ => Box::new(std::iter::empty()),
        }
    }
}

impl Stored {
    /// Names the record to an operator. It is never 0.
    pub fn version(&self) -> u64 {
        self.at.position + 1
    }
}

impl From<Location> for Stored {
    fn from(at: Location) -> Self {
        Self { at, record: Bytes::new() }
    }
}

impl Refusal {
    pub(crate) fn limit(limit: usize, what: &str) -> Self {
        Self::Limit { what: what.into(), limit }
    }
}

/// Keeps the messages of one reply within a count and a size.
pub(crate) struct Page {
    room: usize,
    bytes: u64,
    max_bytes: u64,
}

impl Page {
    pub fn new(max_messages: usize) -> Self {
        Self::within(max_messages, MAX_PAGE_BYTES)
    }

    pub fn within(max_messages: usize, max_bytes: u64) -> Self {
        Self { room: max_messages, bytes: 0, max_bytes }
    }

    pub fn is_full(&self) -> bool {
        self.room == 0
    }

    /// Says whether there was room. After a first no, there is none for anything.
    pub fn take(&mut self, at: Location) -> bool {
        self.take_bytes(at.length.into())
    }

    pub fn take_bytes(&mut self, bytes: u64) -> bool {
        let bytes = self.bytes + bytes;
        let fits = self.room > 0 && (self.bytes == 0 || bytes <= self.max_bytes);
        (self.room, self.bytes) = if fits { (self.room - 1, bytes) } else { (0, self.bytes) };
        fits
    }
}
