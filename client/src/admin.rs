//! Topics.

use std::fmt;

use gimbal_proto::limits::DEFAULT_QUEUES;
use gimbal_proto::v1::{self, Reply, Request};

use crate::{Client, Error, Result};

impl Client {
    /// Creates a topic. It succeeds if the topic exists with these settings.
    pub async fn create_topic(&self, name: &str, options: TopicOptions) -> Result<Topic> {
        let topic = v1::Topic {
            name: name.to_owned(),
            queues: options.queues,
            acks: options.acks.to_wire().into(),
            flush: options.flush.to_wire().into(),
            ..Default::default()
        };
        match self.call(Request::CreateTopic(topic)).await? {
            Reply::Topic(topic) => Ok(Topic::from_wire(topic)),
            _ => Err(Error::unreadable_answer()),
        }
    }

    /// All topics, sorted by name.
    pub async fn topics(&self) -> Result<Vec<Topic>> {
        Ok(self.view().await?.topics.into_iter().map(Topic::from_wire).collect())
    }
}

/// A topic and its settings.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Topic {
    /// The name.
    pub name: String,
    /// The number of queues.
    pub queues: u32,
    /// Whether a send waits for the slaves.
    pub acks: Mode,
    /// Whether a send waits for fsync.
    pub flush: Mode,
    /// The replica group that holds it.
    pub replica_group: String,
}

impl Topic {
    fn from_wire(topic: v1::Topic) -> Self {
        Self {
            queues: topic.queues,
            acks: Mode::from_wire(topic.acks()),
            flush: Mode::from_wire(topic.flush()),
            name: topic.name,
            replica_group: topic.replica_groups.join(","),
        }
    }
}

/// The settings of a new topic. The default is 8 queues and full durability.
#[derive(Clone, Debug)]
#[must_use]
pub struct TopicOptions {
    queues: u32,
    acks: Mode,
    flush: Mode,
}

impl Default for TopicOptions {
    fn default() -> Self {
        Self { queues: DEFAULT_QUEUES, acks: Mode::Sync, flush: Mode::Sync }
    }
}

impl TopicOptions {
    /// Sets the number of queues, from 1 to 1,024.
    pub fn with_queues(self, queues: u32) -> Self {
        Self { queues, ..self }
    }

    /// Sets whether a send waits for the slaves.
    pub fn with_acks(self, acks: Mode) -> Self {
        Self { acks, ..self }
    }

    /// Sets whether a send waits for fsync.
    pub fn with_flush(self, flush: Mode) -> Self {
        Self { flush, ..self }
    }
}

/// Whether a send's answer waits for a step.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Mode {
    /// It waits.
    Sync,
    /// It does not, so some failures may lose the last second of answered sends.
    Async,
}

impl Mode {
    fn to_wire(self) -> v1::Mode {
        match self {
            Self::Sync => v1::Mode::Sync,
            Self::Async => v1::Mode::Async,
        }
    }

    fn from_wire(mode: v1::Mode) -> Self {
        match mode {
            v1::Mode::Sync => Self::Sync,
            v1::Mode::Async => Self::Async,
        }
    }
}

impl fmt::Display for Mode {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(match self {
            Self::Sync => "sync",
            Self::Async => "async",
        })
    }
}
