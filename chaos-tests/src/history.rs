//! What the clients of one topic saw.

use std::fmt;
use std::time::SystemTime;

use gimbal_client::Message;

/// Holds a payload's id in a message whose own id is the SDK's choice.
const ID_PROPERTY: &str = "payload";

/// Events in the order in which they happened. An event's index serves as its time.
#[derive(Debug, Default)]
pub struct History {
    pub events: Vec<Event>,
}

#[derive(Clone, Debug)]
pub enum Event {
    /// A send has ended. A payload that is sent again has one of these for each time.
    Sent {
        payload: Payload,
        outcome: Outcome,
    },
    /// The send of a message with a message group has begun, after those before it in that group.
    Keyed {
        payload: Payload,
        key: String,
    },
    /// One client has begun these sends of a key at once, and left their ids to the SDK. Each is
    /// `Keyed` too.
    Pipelined {
        payloads: Vec<Payload>,
    },
    /// The send of a delayed message, or of a half message if it has no `due` time, has ended.
    Withheld {
        payload: Payload,
        due: Option<SystemTime>,
        answer: Answer,
    },
    /// A decision is on its way. That of a check-back has no `Decided`, since nobody sees its answer.
    Deciding {
        payload: Payload,
        decision: Decision,
    },
    Decided {
        payload: Payload,
        decision: Decision,
        answer: Answer,
        at: SystemTime,
    },
    /// `asked_at` is the length that the history had when the receive began. `visible_at` is the
    /// earlier of its arrival and the time at which the broker says that it stored the message.
    Delivered {
        group: String,
        payload: Payload,
        place: Place,
        asked_at: usize,
        visible_at: SystemTime,
    },
    /// The acknowledgement of a message with a message group is on its way.
    Acking {
        group: String,
        place: Place,
    },
    /// The broker has confirmed an acknowledgement.
    Acked {
        group: String,
        place: Place,
    },
    /// A receive or an acknowledgement got no answer.
    CallFailed {
        reason: String,
    },
    /// A receipt handle was turned down before its lease could have run out.
    HandleRefused {
        group: String,
        place: Place,
        reason: String,
    },
}

/// What makes two sends the same message.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Payload {
    pub id: String,
    pub body: Vec<u8>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place {
    pub queue: u32,
    pub offset: u64,
}

#[derive(Clone, Debug)]
pub enum Outcome {
    Stored(Place),
    /// Answered by a topic with `acks` async close to a failover, which may lose it.
    StoredAtRisk(Place),
    NotStored(String),
    Unknown(String),
}

/// What may be said about a half message, or a delayed one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Decision {
    Commit,
    Rollback,
    Recall,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Answer {
    Accepted,
    /// The broker said no.
    Refused(String),
    /// The call failed, and had no effect.
    Failed(String),
    Unknown(String),
}

impl History {
    /// The number of sends that were answered with a receipt.
    pub fn receipts(&self) -> usize {
        let sends = self.events.iter().filter_map(|event| match event {
            Event::Sent { outcome, .. } => outcome.receipt(),
            _ => None,
        });
        sends.count()
    }

    /// The places whose acknowledgement by `group` was confirmed.
    pub fn acked(&self, group: &str) -> impl Iterator<Item = Place> {
        self.events.iter().filter_map(move |event| match event {
            Event::Acked { group: by, place } if by == group => Some(*place),
            _ => None,
        })
    }

    pub fn was_delivered(&self, wanted: &Payload) -> bool {
        let delivers =
            |event: &Event| matches!(event, Event::Delivered { payload, .. } if payload == wanted);
        self.events.iter().any(delivers)
    }
}

impl Payload {
    /// Its body is some 250 bytes that depend on the id.
    pub fn new(id: impl Into<String>) -> Self {
        let id = id.into();
        Self { body: format!("{id};").repeat(250 / (id.len() + 1) + 1).into_bytes(), id }
    }

    pub fn of(message: &Message) -> Self {
        let id = message.property(ID_PROPERTY).or(message.id()).unwrap_or_default();
        Self { id: id.to_owned(), body: message.body().to_vec() }
    }

    pub fn message(&self) -> Message {
        Message::new(self.body.clone()).with_id(&self.id)
    }

    pub fn message_without_id(&self) -> Message {
        Message::new(self.body.clone()).with_property(ID_PROPERTY, &self.id)
    }
}

impl fmt::Debug for Payload {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{:?} with body {:x}", self.id, xxhash_rust::xxh3::xxh3_64(&self.body))
    }
}

impl Outcome {
    pub fn receipt(&self) -> Option<Place> {
        match self {
            Self::Stored(place) | Self::StoredAtRisk(place) => Some(*place),
            Self::NotStored(_) | Self::Unknown(_) => None,
        }
    }
}

impl Answer {
    pub(crate) fn may_have_taken_effect(&self) -> bool {
        matches!(self, Self::Accepted | Self::Unknown(_))
    }
}
