//! What is asked of a master.
//!
//! These types are the schema in which brokers forward requests to each other, in postcard. Any
//! change to them is a new format version. `Bytes` fields travel beside the encoded value, so that
//! they are not copied.

use bytes::Bytes;
use gimbal_store::record::{
    ClientKey, FilterText, Fingerprint, GroupDefinition, GroupId, Location, Marks, Slot, Start,
    SubscriptionId, Ticket, TopicDefinition,
};
use gimbal_store::{Epoch, Position, Spot};
use serde::{Deserialize, Serialize};

use crate::{CrewRequest, Pull, QueueRequest, RefusedClient};

/// Names one request. Later requests have higher ids.
pub type CallerId = u64;

/// When a request was made and when its client gives up, in log time.
#[derive(Clone, Copy, Debug)]
pub struct Lifetime {
    pub since_ms: u64,
    pub until_ms: u64,
}

/// Each is safe to repeat. Names, sizes and filters have been checked.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Request {
    Topic {
        topic: String,
        request: TopicRequest,
    },
    Group {
        topic: String,
        group: String,
        request: GroupRequest,
    },
    /// The broker acts on these three itself, and they never reach the dispatcher.
    Survey,
    Suspect(Position),
    Resign {
        epoch: Epoch,
        successor: Option<String>,
    },
    DefineTopic(TopicDefinition),
    DefineGroup(GroupDefinition),
    /// A page of those from this id on.
    ListGroups {
        from: GroupId,
    },
    DescribeGroup {
        group: String,
    },
    Presence {
        client: ClientKey,
        sign: Sign,
    },
    /// With its dead letters. Refused while it has members.
    DeleteGroup {
        group: String,
        /// Of the group that the operator saw. A later one of that name stays.
        id: GroupId,
    },
    /// The first page has every topic too.
    Measure {
        after: Option<SubscriptionId>,
    },
    /// The newest messages with this id, key or message group, and where each stands. The broker
    /// searches the log, and has the dispatcher trace what it finds.
    Search {
        /// With the dead letters that came from it.
        topic: Option<String>,
        term: String,
        limit: u32,
    },
    Crew {
        group: String,
        request: CrewRequest,
    },
    View(Spot),
    /// As [`TopicRequest::PollChecks`], for the half messages of a producer group.
    PollGroupChecks {
        producer_group: ClientKey,
        wait_ms: u64,
        reached: Vec<(Ticket, u32)>,
    },
    /// Refused while it has members.
    RenameGroup {
        group: String,
        to: String,
    },
    NoteRefusal(RefusedClient),
    /// The client stops being a member of the group in all topics but these.
    Unsubscribe {
        group: String,
        client: ClientKey,
        except: Vec<String>,
    },
    #[serde(skip)]
    Trace(Vec<Location>),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum TopicRequest {
    Send {
        messages: Vec<Outgoing>,
        half: Option<Half>,
        sequence: Option<Sequence>,
        /// Of the topic for which the messages were placed.
        created: u64,
        /// Asks for [`Receipt::Spotted`](crate::Receipt::Spotted).
        spot: bool,
    },
    Recall {
        ticket: Ticket,
        due_ms: u64,
        born_ms: u64,
    },
    EndTransaction {
        ticket: Ticket,
        decision: Decision,
        by_operator: bool,
    },
    /// `reached` has each ticket with the count of checks that it was handed out with.
    PollChecks {
        producer: ClientKey,
        wait_ms: u64,
        reached: Vec<(Ticket, u32)>,
    },
    ListTransactions {
        after: Ticket,
    },
    CheckAgain {
        ticket: Ticket,
    },
    ListHotKeys,
    /// These two are for a topic of dead letters.
    ListDeadLetters {
        from: u64,
    },
    RemoveDeadLetters {
        offsets: Vec<u64>,
        /// Empty, or the [`Stored::version`](crate::Stored::version) that was seen at each offset.
        seen: Vec<u64>,
        redrive: bool,
    },
    Describe,
    /// Unless it was created later than this.
    Delete {
        created: u64,
    },
    /// They come without their fates.
    ListMessages {
        from_ms: u64,
        until_ms: u64,
        browse: Browse,
        limit: u32,
    },
    Bounds {
        queue: u16,
        time_ms: u64,
    },
    /// A list of the one message there, if it is retained.
    MessageAt(Slot),
}

/// Which way a list of messages goes through the log.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Browse {
    /// Those at or after this position, the oldest first.
    From(Position),
    /// Those before it, the newest first.
    Before(Position),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum GroupRequest {
    Receive(Receive),
    Subscribe(Member),
    /// What the receive with this id still holds. It takes nothing, and makes nobody a member.
    LeaseOf {
        request: u64,
    },
    Confirm(Ticket),
    Ack(Vec<Handle>),
    Nack {
        handle: Handle,
        give_up: bool,
    },
    ChangeInvisible {
        handle: Handle,
        invisible_ms: u64,
    },
    ListKeys {
        only_parked: bool,
        skip: u32,
    },
    /// A repeat is known by its `request`.
    Unpark {
        key: u64,
        skip: bool,
        request: u64,
        /// The [`KeyReport::version`](crate::KeyReport::version) that the operator saw.
        seen: Option<u64>,
    },
    /// A repeat is known by its `request`, whose top bit is set. Without one it is only a preview.
    Reset {
        to: Target,
        request: Option<u64>,
    },
    Queue(QueueRequest),
    /// A list of this key alone.
    DescribeKey {
        key: u64,
        only_parked: bool,
    },
    /// What a reset to these places would do. They are in the order of their queues.
    CountReset(Vec<Slot>),
    /// Dead-letters the message at which classic consumers stand. A repeat is known by its `request`.
    SkipHead {
        queue: u16,
        /// The version of the [head](crate::QueueReport::head) that the operator saw.
        seen: u64,
        request: u64,
    },
}

/// Where a reset puts a group.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Target {
    Every(Start),
    /// The other queues stay as they are.
    One(Slot),
    /// What a preview showed, so that the reset does the same whenever it is carried out.
    Previewed(Vec<Slot>),
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Outgoing {
    pub fingerprint: Fingerprint,
    pub marks: Marks,
    /// Picks the queue, so that a key keeps to one, and a repeat lands where the original did.
    pub spread: u16,
    /// A time that has passed means at once.
    pub due_ms: u64,
    /// If it is not 0, the message is due this long after it is stored.
    pub delay_ms: u64,
    /// When it was sent, by its sender's clock, or 0.
    pub born_ms: u64,
    /// Its number in its producer's session, and that of a message that must be stored first, or 0.
    pub number: u64,
    pub after: u64,
    #[serde(skip)]
    pub content: Bytes,
}

/// The session in which a send's messages are numbered.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Sequence {
    pub session: u64,
    /// The producer waits for no message with a lower number. None of this send has one.
    pub lowest_awaited: u64,
    /// How long ago the producer first sent these messages.
    pub age_ms: u64,
    /// The duplicate window must know them too, since they may come again under other numbers.
    pub has_chosen_ids: bool,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Half {
    pub producer: ClientKey,
    /// `producer` is a producer group, and only its members are asked.
    pub by_group: bool,
    pub first_check_ms: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Decision {
    Commit,
    Rollback,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Receive {
    pub member: Member,
    /// 0 takes nothing: it is answered `Done` once there is something to take.
    pub max_messages: u32,
    pub hold: Hold,
    pub wait_ms: u64,
    /// A repeat gets the same lease.
    pub request: u64,
    /// Tells apart consumers that were given one id. 0 if that is not known.
    pub instance: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Member {
    pub client_id: String,
    pub filter: FilterText,
    /// Where the group starts, if it has never read the topic.
    pub start: Option<Start>,
}

/// How long a lease lasts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Hold {
    Timed(u64),
    WhileAlive,
    /// For this long, unless it is confirmed. A reply can be lost with the node that carried it, and
    /// a client that never got its messages would otherwise hold them for ever.
    OnceConfirmed(u64),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Sign {
    Alive,
    /// Its connection broke.
    Lost,
    Closed,
}

/// One delivery of one message.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Handle {
    pub ticket: Ticket,
    pub slot: Slot,
}

impl Request {
    pub fn topic(&self) -> Option<&str> {
        match self {
            Self::Topic { topic, .. } | Self::Group { topic, .. } => Some(topic),
            _ => None,
        }
    }

    pub fn group(&self) -> Option<&str> {
        match self {
            Self::Group { group, .. }
            | Self::Crew { group, .. }
            | Self::DescribeGroup { group }
            | Self::RenameGroup { group, .. }
            | Self::Unsubscribe { group, .. }
            | Self::DeleteGroup { group, .. } => Some(group),
            _ => None,
        }
    }

    /// For how long it may wait, if it is a poll.
    pub fn wait_ms(&mut self) -> Option<&mut u64> {
        match self {
            Self::Group { request: GroupRequest::Receive(Receive { wait_ms, .. }), .. }
            | Self::Group {
                request: GroupRequest::Queue(QueueRequest::Pull(Pull { wait_ms, .. })),
                ..
            }
            | Self::Crew { request: CrewRequest::Watch { wait_ms, .. }, .. }
            | Self::PollGroupChecks { wait_ms, .. }
            | Self::Topic { request: TopicRequest::PollChecks { wait_ms, .. }, .. } => {
                Some(wait_ms)
            }
            _ => None,
        }
    }

    /// Of the transactions, timers and leases that it names.
    pub(crate) fn newest_ticket(&self) -> Option<Ticket> {
        match self {
            Self::Topic {
                request:
                    TopicRequest::EndTransaction { ticket, .. }
                    | TopicRequest::CheckAgain { ticket }
                    | TopicRequest::Recall { ticket, .. },
                ..
            } => Some(*ticket),
            Self::Group { request, .. } => match request {
                GroupRequest::Confirm(ticket) => Some(*ticket),
                GroupRequest::Ack(handles) => handles.iter().map(|handle| handle.ticket).max(),
                GroupRequest::Nack { handle, .. }
                | GroupRequest::ChangeInvisible { handle, .. } => Some(handle.ticket),
                _ => None,
            },
            _ => None,
        }
    }

    /// Whether it only reports, so that a full disk need not hold it up.
    pub fn is_look(&self) -> bool {
        match self {
            Self::ListGroups { .. }
            | Self::DescribeGroup { .. }
            | Self::Measure { .. }
            | Self::Trace(_) => true,
            Self::Topic { request, .. } => matches!(
                request,
                TopicRequest::ListTransactions { .. }
                    | TopicRequest::ListHotKeys
                    | TopicRequest::ListDeadLetters { .. }
                    | TopicRequest::Describe
                    | TopicRequest::ListMessages { .. }
                    | TopicRequest::MessageAt(_)
            ),
            Self::Group { request, .. } => {
                matches!(request, GroupRequest::ListKeys { .. } | GroupRequest::DescribeKey { .. })
            }
            _ => false,
        }
    }

    pub fn is_send(&self) -> bool {
        matches!(self, Self::Topic { request: TopicRequest::Send { .. }, .. })
    }

    /// Whether it is a send that takes room in the duplicate window.
    pub fn needs_window(&self) -> bool {
        matches!(self, Self::Topic { request: TopicRequest::Send { sequence, .. }, .. }
            if sequence.is_none_or(|sequence| sequence.has_chosen_ids))
    }

    pub fn attached_bytes(&self) -> usize {
        let Self::Topic { request: TopicRequest::Send { messages, .. }, .. } = self else {
            return 0;
        };
        messages.iter().map(|message| message.content.len()).sum()
    }

    pub fn attachments(&mut self) -> impl Iterator<Item = &mut Bytes> {
        let messages = match self {
            Self::Topic { request: TopicRequest::Send { messages, .. }, .. } => &mut messages[..],
            _ => &mut [],
        };
        messages.iter_mut().map(|message| &mut message.content)
    }
}
