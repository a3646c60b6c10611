//! Every kind of fact that the log holds.
//!
//! These types are the schema of the log, and are encoded with postcard, which names neither fields
//! nor variants. Any change to them, or to what applying one does, is a new format version.
//!
//! The end of a lease, a retry's wait and a check-back are in log time. Due times and stamps are
//! Unix times.

use std::collections::BTreeMap;
use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::{Epoch, Position, Spot};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Record {
    /// A master's first record. Once it commits, so has everything before it.
    EpochOpened {
        master: String,
    },
    /// A known id with another name renames it, and likewise a group.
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
    /// A message takes its place in a queue. Its content follows the record. Whatever the cause
    /// retires is retired by this same record, so that the step is atomic.
    Published {
        topic: TopicId,
        slot: Slot,
        marks: Marks,
        stored_ms: u64,
        cause: Cause,
    },
    /// Something happened in one group's reading of one topic.
    Consumed(SubscriptionId, Consumption),
    /// A delayed message. Its content follows the record.
    Scheduled {
        message: Withheld,
        send: SendId,
        due_ms: u64,
        /// The master worked out the time from a delay, so a repeated send has to be told it.
        is_relative: bool,
    },
    Recalled {
        ticket: Ticket,
        due_ms: u64,
        /// Of the send that was answered with the recall handle, by its sender's clock.
        born_ms: u64,
    },
    /// A half message. Its content follows the record.
    Prepared {
        message: Withheld,
        send: SendId,
        producer: ClientKey,
        /// `producer` is a producer group, and only its members are asked.
        by_group: bool,
        check_ms: u64,
    },
    /// A producer has been asked `checks` times in all. At `next_ms` it is asked again, or after
    /// the `last` check the transaction is exhausted.
    Checked {
        ticket: Ticket,
        checks: u32,
        next_ms: u64,
        last: bool,
    },
    ChecksExhausted {
        ticket: Ticket,
    },
    RolledBack {
        ticket: Ticket,
    },
    /// Takes a dead letter out of its topic, and perhaps hands it back to the group that failed it.
    DeadLetterRemoved {
        topic: TopicId,
        offset: u64,
        redrive: Option<(SubscriptionId, Placed)>,
    },
    /// Ends its batch. Every replica takes a snapshot here.
    Checkpoint,
    /// What the master's state came to at an earlier checkpoint.
    Digest(Digest),
    /// These queues begin at these offsets from now on. What a group has not read by then is lost.
    Trimmed {
        starts: Vec<(QueueId, u64)>,
    },
    /// A delayed or half message moves out of a segment that expires. Its content follows the record.
    Carried {
        message: Withheld,
        /// None for a half message.
        due_ms: Option<u64>,
    },
    /// Nothing refers to the log before this segment any more.
    Expired {
        retained_from: Position,
    },
    /// With its subscriptions and transactions.
    TopicDeleted {
        topic: TopicId,
    },
    /// With its subscriptions.
    GroupDeleted {
        group: GroupId,
    },
    /// Something happened among a group's classic consumers.
    Crew(GroupId, CrewChange),
    /// Changes nothing. An answer that waits for it cannot come from a deposed master.
    Barrier,
    /// Changes nothing but the log time, from which the next master goes on.
    Tick,
    /// A numbered message turned out to be stored already, under an id that its sender chose.
    Repeated {
        number: Numbered,
        receipt: SendOutcome,
    },
    /// Their topics have been deleted. `dropped` has a bit for each timer from this one on, since
    /// the disk that it frees may have room for no more.
    TimersDropped {
        due_ms: u64,
        ticket: Ticket,
        dropped: Vec<u8>,
    },
    /// The message whose record lay here was damaged, and no replica could mend it.
    Lost {
        position: Position,
        /// Unknown for a delayed message whose record is gone too.
        topic: Option<TopicId>,
        place: LostPlace,
    },
    /// The replica group's settings from here on, so that they outlive its brokers and controllers.
    Configured(GroupSettings),
    /// The log goes on from a backup, and no message's age counts from before this.
    Restored,
}

/// What a replica group keeps and promises. Of each, the largest number means no limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct GroupSettings {
    pub retention_ms: u64,
    pub retention_bytes: u64,
    pub first_check_ms: u64,
    pub check_interval_ms: u64,
    pub max_checks: u32,
    /// The controllers own it. This copy is for their recovery.
    pub agreed_min_in_sync: u32,
}

/// What a message was when it was lost.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum LostPlace {
    Queued(Slot),
    Delayed {
        due_ms: u64,
        ticket: Ticket,
    },
    Half(Ticket),
    /// Whatever lay in bytes that are destroyed, and that nothing else tells of.
    Unknown,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum CrewChange {
    /// A client starts, or changes what it subscribes to.
    Joined(ClientKey, CrewMember),
    Left(ClientKey),
    /// Takes or renews these locks.
    Locked(ClientKey, Vec<QueueId>),
    /// Only version 1 wrote this. It gave a queue no more than one owner.
    Unlocked(Vec<QueueId>),
    /// The group has gone over to leases.
    Disbanded,
    UnlockedBy(ClientKey, Vec<QueueId>),
}

/// A classic consumer, which reads queues by offset.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CrewMember {
    pub client_id: String,
    pub style: Style,
    pub beginning: Beginning,
    /// By topic.
    pub filters: BTreeMap<String, FilterText>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Style {
    /// It only moves forward, and reads its group's retries.
    Push,
    /// It may seek.
    Pull,
    /// It keeps its own offsets.
    Broadcast,
}

/// Where a classic consumer wants to start in a topic that its group has never read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Beginning {
    AsTheGroup,
    Earliest,
    /// At a time that only the consumer knows.
    OwnTime,
}

/// How a group keeps its progress in a topic.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Reading {
    Leases,
    Offsets,
    /// By offsets, and each queue's first pull says where it starts.
    OffsetsToCome,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Consumption {
    /// A client starts to read, or changes its filter.
    Joined {
        client: ClientKey,
        client_id: String,
        filter: FilterText,
    },
    /// What the client held returns.
    Left {
        client: ClientKey,
    },
    /// One whole receive.
    HandedOut(Handout),
    /// The lease is known to have reached its client, and lasts for as long as that does.
    Confirmed {
        ticket: Ticket,
    },
    Acknowledged {
        slots: Vec<Slot>,
    },
    LeaseChanged {
        slot: Slot,
        until_ms: u64,
    },
    Failed {
        slot: Slot,
        retry_ms: u64,
    },
    Parked {
        slot: Slot,
        reason: Reason,
    },
    /// An operator gives a parked message its attempts anew.
    Released {
        slot: Slot,
        request: u64,
    },
    /// An operator has these queues read from these offsets, and all else in them forgotten.
    Reset {
        cursors: Vec<Slot>,
        /// Of the last lease before it.
        ticket: Ticket,
        request: u64,
    },
    /// Open messages at or after a cursor are forgotten, since they come in their turn.
    Switched(Reading),
    /// A classic consumer has finished with all of a queue before this.
    Committed(Slot),
    /// A classic consumer has failed it for the `attempts`th time.
    SentBack {
        message: Placed,
        attempts: u32,
        retry_ms: u64,
        request: u64,
    },
    /// The classic consumers with this filter get offsets of their own, which begin at the group's.
    /// The group's are the lowest of any filter from then on.
    FilterAdded(FilterText),
    FilterRemoved(FilterKey),
    CommittedFor {
        filters: Vec<FilterKey>,
        slot: Slot,
    },
    Doubted {
        queue: u16,
        doubt: Option<Doubt>,
    },
    /// An operator has the classic consumers go on from here. Unlike a reset, it forgets no retry.
    Moved(Slot),
}

/// Why a pull consumer's commits may not say how far it has got in a queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Doubt {
    /// It was moved, and repeats its old offset until it has consumed something at the new place.
    Moved,
    /// While it stood at `resume` it was given earlier messages, up to `last`, and commits their offsets.
    /// It had been repeating `stale` until then, so that commit proves nothing.
    Redelivered { last: u64, resume: u64, stale: u64 },
}

impl Record {
    /// The topic of the message that it carries.
    pub fn message_topic(&self) -> Option<TopicId> {
        match self {
            Self::Published { topic, .. } => Some(*topic),
            Self::Scheduled { message, .. }
            | Self::Prepared { message, .. }
            | Self::Carried { message, .. } => Some(message.topic),
            _ => None,
        }
    }

    /// The subscription that it changes.
    pub fn subscription(&self) -> Option<SubscriptionId> {
        match self {
            Self::Consumed(subscription, _)
            | Self::Published {
                cause:
                    Cause::DeadLettered(Origin { subscription, .. })
                    | Cause::Retried(Origin { subscription, .. }),
                ..
            }
            | Self::DeadLetterRemoved { redrive: Some((subscription, _)), .. } => {
                Some(*subscription)
            }
            _ => None,
        }
    }
}

/// The checksum of the encoded state after every record before `position`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Digest {
    pub position: Position,
    pub checksum: u32,
}

/// Ids are given out by the log, and never reused.
pub type TopicId = u32;
pub type GroupId = u32;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct TopicDefinition {
    pub name: String,
    /// Of two definitions, the higher revision holds.
    pub revision: u64,
    /// Its first revision, which tells it from a deleted topic of the same name.
    pub created: u64,
    /// All that hold a part of it, in the order that places its keys.
    pub replica_groups: Vec<String>,
    pub queues: u16,
    pub sync_acks: bool,
    pub sync_flush: bool,
    pub naming: Naming,
}

/// Version 1 ignored the namespaces of gRPC clients, and kept their messages under the bare name.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Naming {
    #[default]
    Settled,
    /// It is from version 1, and no operator has said whose it is.
    Unsettled,
    /// It was given the namespace that its name begins with.
    Moved,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct GroupDefinition {
    pub name: String,
    /// 0 for a group that was created on first use.
    pub revision: u64,
    pub start: Option<Start>,
    pub policy: Policy,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Policy {
    pub max_attempts: u32,
    /// Not empty; the last one repeats.
    pub retry_delays_ms: Vec<u64>,
    pub on_exhausted: OnExhausted,
    pub batch_per_key: u32,
    /// Without one it is by key, until a classic consumer of the group has locked a queue.
    pub order: Option<Order>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Order {
    Key,
    /// The messages that have no key also keep their order within each queue.
    Queue,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum OnExhausted {
    Park,
    DeadLetter,
    RetryForever,
}

/// Why a message was parked or dead-lettered.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Reason {
    Failed,
    /// Its consumer made the attempts by itself, and goes on with the rest of its batch.
    GaveUp,
    NotAcknowledged,
    /// By the operator's request with this id.
    Skipped(u64),
    /// Retention ended before it was settled. If it is parked: before the one ahead of it was.
    Expired,
}

/// The hash of a client's id.
pub type ClientKey = u64;

/// A filter as its consumer wrote it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum FilterText {
    All,
    Tags(String),
    Sql(String),
}

/// The hash of a `FilterText`.
pub type FilterKey = u64;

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

/// What a repeat of a send is known by.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct SendId {
    /// For the duplicate window.
    pub fingerprint: Option<Fingerprint>,
    pub number: Option<Numbered>,
}

/// A message's place in its producer's session.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Numbered {
    pub session: u64,
    pub sequence: u64,
    /// The producer waits for no earlier message, so those can be forgotten.
    pub lowest_awaited: u64,
}

/// What a send was answered.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum SendOutcome {
    Queued(Slot),
    Withheld(Ticket),
    /// After a delay from which the master worked out this time.
    Delayed {
        ticket: Ticket,
        due_ms: u64,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Cause {
    /// `early` if the producer may have been answered before this record was committed.
    Sent {
        send: SendId,
        early: bool,
    },
    Due {
        ticket: Ticket,
        due_ms: u64,
    },
    Committed {
        ticket: Ticket,
    },
    DeadLettered(Origin),
    /// Into its group's retry queue, for a classic consumer.
    Retried(Origin),
}

/// Where a dead letter or a retry came from.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Origin {
    pub subscription: SubscriptionId,
    pub topic_name: String,
    pub slot: Slot,
    pub attempts: u32,
    pub reason: Reason,
    /// Of the message as it was first delivered. Without it, the message's id stands for it.
    pub first: Option<Spot>,
}

/// A message that is stored, and has no place in a queue yet.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Withheld {
    pub ticket: Ticket,
    pub topic: TopicId,
    /// Picks its queue when it is published.
    pub spread: u16,
    pub marks: Marks,
}

/// Names a lease, a timer or a transaction to the outside. It holds the epoch, so one from a
/// discarded tail of the log never passes for a later one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Ticket(pub u64);

impl FilterText {
    pub fn text(&self) -> &str {
        match self {
            Self::All => "",
            Self::Tags(text) | Self::Sql(text) => text,
        }
    }
}

impl Location {
    pub fn range(self) -> Range<Position> {
        self.position..self.position + u64::from(self.length)
    }
}

impl Ticket {
    /// Comes before every ticket of the epoch. The first 2^19 epochs have room for 2^43 tickets each,
    /// and all later ones for 2^30. The top bit is always clear.
    pub fn opening(epoch: Epoch) -> Self {
        const ROOMY_EPOCHS: u64 = 1 << 19;
        let roomy = u64::from(epoch).min(ROOMY_EPOCHS);
        Self((roomy << 43) + ((u64::from(epoch) - roomy) << 30))
    }

    pub fn next(self) -> Self {
        Self(self.0 + 1)
    }
}

/// What one receive came across. It may have found nothing to take.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Handout {
    pub ticket: Ticket,
    /// The hash of the receive's id, by which a repeat finds this lease.
    pub request: u64,
    pub until_ms: u64,
    /// The client whose end ends the lease; none for a timed one.
    pub holder: Option<ClientKey>,
    pub filter: FilterKey,
    /// From this attempt on, a lease that runs out leaves the message exhausted.
    pub last_attempt: u32,
    /// Where each queue that moved is read on from.
    pub cursors: Vec<Slot>,
    pub leased: Vec<Placed>,
    /// Wanted only by a member with this other filter.
    pub set_aside: Vec<(Placed, FilterKey)>,
    /// Open messages that no member wants any more.
    pub dropped: Vec<Slot>,
    /// Followers that were taken out of their keys' backlogs; `next` is where the rest begin.
    pub followed: Vec<Followers>,
    /// Followers that must wait for their keys; `next` is the first of them.
    pub deferred: Vec<Followers>,
}

/// A message as a subscription knows it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Placed {
    pub slot: Slot,
    pub at: Location,
    pub marks: Marks,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Followers {
    pub key: u64,
    pub next: Slot,
    pub count: u64,
}
