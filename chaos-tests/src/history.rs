//! What the clients of one topic saw.

/// Events in the order in which they happened. An event's index serves as its time.
#[derive(Debug, Default)]
pub struct History {
    pub events: Vec<Event>,
}

#[derive(Clone, Debug)]
pub enum Event {
    /// A send has ended. A payload that is sent again has one of these for each time.
    Sent { payload: Payload, outcome: Outcome },
    /// `asked_at` is the length that the history had when the receive began.
    Delivered { group: String, payload: Payload, place: Place, asked_at: usize },
    /// The broker has confirmed an acknowledgement.
    Acked { group: String, place: Place },
    /// A receive or an acknowledgement got no answer.
    CallFailed { reason: String },
    /// A receipt handle was turned down before its lease could have run out.
    HandleRefused { group: String, place: Place, reason: String },
}

/// What makes two sends the same message.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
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
}

impl Outcome {
    pub fn receipt(&self) -> Option<Place> {
        match self {
            Self::Stored(place) | Self::StoredAtRisk(place) => Some(*place),
            Self::NotStored(_) | Self::Unknown(_) => None,
        }
    }
}
