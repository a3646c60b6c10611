//! What is asked of a master, and what it answers.
//!
//! Brokers forward these to each other in postcard, so new variants go at the end of their enum.
//! `Bytes` fields travel beside the encoded value, so that they are not copied.

use bytes::Bytes;
use gimbal_store::record::{
    Fingerprint, GroupDefinition, Location, Marks, Slot, Start, Ticket, TopicDefinition,
};
use serde::{Deserialize, Serialize};

/// Names one request. Later requests have higher ids.
pub type CallerId = u64;

/// Each is safe to repeat. Names and sizes have been checked.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Request {
    Send { topic: String, messages: Vec<Outgoing> },
    Receive(Receive),
    Ack { topic: String, group: String, handles: Vec<Handle> },
    ChangeInvisible { topic: String, group: String, handle: Handle, invisible_ms: u64 },
    DefineTopic(TopicDefinition),
    DefineGroup(GroupDefinition),
    ListGroups,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Outgoing {
    pub fingerprint: Fingerprint,
    pub marks: Marks,
    /// Picks the queue, so that a repeat lands where the original did.
    pub spread: u16,
    #[serde(skip)]
    pub content: Bytes,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Receive {
    pub topic: String,
    pub group: String,
    pub max_messages: u32,
    pub invisible_ms: u64,
    pub wait_ms: u64,
    /// A repeat gets the same lease.
    pub request: u64,
    pub start: Option<Start>,
}

/// One delivery of one message.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Handle {
    pub ticket: Ticket,
    pub slot: Slot,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Reply {
    Sent(Vec<Slot>),
    Received(Vec<Delivery>),
    /// The indexes of the handles that were refused.
    Acked(Vec<u32>),
    Done,
    Groups(Vec<GroupDefinition>),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Delivery {
    pub handle: Handle,
    pub attempt: u32,
    pub at: Location,
    /// The record at `at`. The broker reads it in once the answer is released.
    #[serde(skip)]
    pub record: Bytes,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum Refusal {
    #[error("the master does not know the topic {0:?}; check that it reaches the controllers")]
    UnknownTopic(String),
    #[error(
        "the receipt handle is no longer valid: its message was acknowledged, or its invisible \
         time ran out and it was delivered again; use the handle of the newest delivery"
    )]
    StaleHandle,
    #[error("the limit of {limit} {what} is reached; use fewer, or add a replica group")]
    Limit { what: String, limit: usize },
}

#[derive(Debug)]
pub struct Answer {
    pub caller: CallerId,
    pub result: Result<Reply, Refusal>,
    pub release: Release,
}

/// When an answer may go out. It waits for all that was in the log when it was made.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Release {
    /// It tells nothing about the log.
    Now,
    Committed,
    /// A plain send, which follows its topic's settings.
    Send {
        sync_acks: bool,
        sync_flush: bool,
    },
}

impl Request {
    pub fn topic(&self) -> Option<&str> {
        match self {
            Self::Send { topic, .. }
            | Self::Receive(Receive { topic, .. })
            | Self::Ack { topic, .. }
            | Self::ChangeInvisible { topic, .. } => Some(topic),
            Self::DefineTopic(_) | Self::DefineGroup(_) | Self::ListGroups => None,
        }
    }

    /// The group whose settings the decision depends on.
    pub fn group(&self) -> Option<&str> {
        match self {
            Self::Receive(Receive { group, .. }) => Some(group),
            _ => None,
        }
    }

    pub fn attached_bytes(&self) -> usize {
        let Self::Send { messages, .. } = self else { return 0 };
        messages.iter().map(|message| message.content.len()).sum()
    }

    pub fn attachments(&mut self) -> impl Iterator<Item = &mut Bytes> {
        let messages =
            if let Self::Send { messages, .. } = self { &mut messages[..] } else { &mut [] };
        messages.iter_mut().map(|message| &mut message.content)
    }
}

impl Reply {
    pub fn deliveries(&mut self) -> &mut [Delivery] {
        if let Self::Received(deliveries) = self { deliveries } else { &mut [] }
    }
}
