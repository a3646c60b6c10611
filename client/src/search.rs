//! Finding a message, and where it stands in each consumer group.

use std::fmt;
use std::time::SystemTime;

use gimbal_proto::v1::{self, Reply, Request, find::By, found_message};

use crate::client::{from_unix_ms, unix_ms};
use crate::{Client, Error, Exhaustion, Message, Origin, Reason, Result};

impl Client {
    /// Finds retained messages. Each replica group gives at most 3 MiB of them.
    pub async fn find(&self, search: Search) -> Result<Found> {
        let Reply::Found(found) = self.call(Request::Find(search.0)).await? else {
            return Err(Error::unreadable_answer());
        };
        let messages = found.messages.into_iter().map(FoundMessage::from_wire);
        let messages = messages.collect::<Result<_>>()?;
        let [older, newer] =
            [found.older, found.newer].map(|cursor| Some(cursor).filter(|it| !it.is_empty()));
        Ok(Found { messages, missing: found.missing, cut: found.cut, older, newer })
    }
}

/// What [`Client::find`] looks for.
#[derive(Clone, Debug)]
#[must_use]
pub struct Search(v1::Find);

impl Search {
    /// The messages of any topic that have `term` as their whole id, business key or message
    /// group, the newest first.
    pub fn term(term: impl Into<String>) -> Self {
        Self(v1::Find { by: Some(By::Term(term.into())), ..Default::default() })
    }

    /// The messages that were stored in `topic` at or after `from` and before `until`, the oldest
    /// first, and without their standings.
    pub fn stored(topic: impl Into<String>, from: SystemTime, until: Option<SystemTime>) -> Self {
        // On the wire, 0 is "no end".
        let until_ms = until.map_or(0, |until| unix_ms(until).max(1));
        let range = v1::TimeRange { from_ms: unix_ms(from), until_ms };
        Self(v1::Find { topic: topic.into(), by: Some(By::Time(range)), ..Default::default() })
    }

    /// The message at this place, without its standings. Both numbers are as in a
    /// [`QueueProgress`](crate::QueueProgress).
    pub fn at(topic: impl Into<String>, queue: u32, offset: u64) -> Self {
        let place = v1::QueueOffset { queue, offset, ..Default::default() };
        Self(v1::Find { topic: topic.into(), by: Some(By::Place(place)), ..Default::default() })
    }

    /// For a search by time: sets whether it gives the last page of its range, and not the first.
    pub fn with_newest(self, newest: bool) -> Self {
        Self(v1::Find { newest, ..self.0 })
    }

    /// For a search by time: gives the page that [`Found::older`] or [`Found::newer`] of the same
    /// search named.
    pub fn with_cursor(self, cursor: impl Into<String>) -> Self {
        Self(v1::Find { cursor: cursor.into(), ..self.0 })
    }

    /// Looks only in this topic, and among the dead letters that came from it.
    pub fn with_topic(self, topic: impl Into<String>) -> Self {
        Self(v1::Find { topic: topic.into(), ..self.0 })
    }

    /// Sets how many to find: from 1 to 100, which is the default.
    pub fn with_limit(self, limit: u32) -> Self {
        Self(v1::Find { limit, ..self.0 })
    }
}

/// What [`Client::find`] finds.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Found {
    /// A message that became a dead letter is here twice: in its topic, and as that letter.
    pub messages: Vec<FoundMessage>,
    /// Replica groups whose master did not answer, and which were not searched.
    pub missing: Vec<String>,
    /// The reply had no room for some messages within the limit, or for some groups' standings.
    pub cut: bool,
    /// In a search by time: the [cursor](Search::with_cursor) of the page before, if there is one.
    pub older: Option<String>,
    /// Likewise of the page after.
    pub newer: Option<String>,
}

/// A message, and where it is.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct FoundMessage {
    /// The topic.
    pub topic: String,
    /// The replica group that holds it.
    pub replica_group: String,
    /// The message.
    pub message: Message,
    /// What became of it.
    pub place: Place,
}

impl FoundMessage {
    fn from_wire(found: v1::FoundMessage) -> Result<Self> {
        let place = match found.place.ok_or_else(Error::unreadable_answer)? {
            found_message::Place::Queued(queued) => Place::Queued(Queued {
                queue: queued.queue,
                offset: queued.offset,
                stored_at: from_unix_ms(queued.stored_at_ms),
                origin: queued.origin.map(Origin::from_wire),
                standings: queued.standings.into_iter().map(Standing::from_wire).collect(),
            }),
            found_message::Place::DelayedUntilMs(due_ms) => {
                Place::Delayed { until: from_unix_ms(due_ms) }
            }
            found_message::Place::Undecided(it) => Place::Undecided {
                transaction_id: it.transaction_id,
                checks: it.checks,
                exhausted: it.exhausted,
            },
            found_message::Place::Recalled(_) => Place::Recalled,
            found_message::Place::RolledBack(_) => Place::RolledBack,
        };
        let message = Message::decode(found.message)?;
        Ok(Self { topic: found.topic, replica_group: found.replica_group, message, place })
    }
}

/// What became of a message that was stored.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Place {
    /// Consumers can see it.
    Queued(Queued),
    /// It is not due yet.
    Delayed {
        /// When it is.
        until: SystemTime,
    },
    /// Its transaction waits for a decision.
    Undecided {
        /// For [`Client::commit_transaction`] and the like.
        transaction_id: String,
        /// The checks so far that reached a producer.
        checks: u32,
        /// It ran out of checks, and waits for an operator.
        exhausted: bool,
    },
    /// It was cancelled before it was due.
    Recalled,
    /// Its transaction was rolled back.
    RolledBack,
}

/// A message's place in a queue.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Queued {
    /// The queue.
    pub queue: u32,
    /// Its place there.
    pub offset: u64,
    /// When it got that place.
    pub stored_at: SystemTime,
    /// Present for a dead letter.
    pub origin: Option<Origin>,
    /// One for each group that reads the topic, up to 1,000.
    pub standings: Vec<Standing>,
}

/// Where a message stands in one consumer group.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Standing {
    /// The group.
    pub group: String,
    /// How far the group has got with it.
    pub stage: Stage,
    /// Its deliveries so far; forgotten once it is done.
    pub attempts: u32,
    /// Unread: how many messages of its queue come first.
    pub ahead: Option<u64>,
    /// In flight: when its lease ends, if that is timed. Retrying: when it comes again.
    pub until: Option<SystemTime>,
    /// In flight: the push consumer that has it.
    pub client_id: Option<String>,
    /// Parked or dead-lettered: how its last attempt ended.
    pub reason: Option<Reason>,
    /// Parked: since when.
    pub since: Option<SystemTime>,
    /// Dead-lettered: its place among the group's dead letters.
    pub dead_letter_offset: Option<u64>,
}

impl Standing {
    fn from_wire(standing: v1::Standing) -> Self {
        let stage = match standing.stage() {
            v1::Stage::Done => Stage::Done,
            v1::Stage::Unread => Stage::Unread,
            v1::Stage::Blocked => Stage::Blocked,
            v1::Stage::BehindParked => Stage::BehindParked,
            v1::Stage::Ready => Stage::Ready,
            v1::Stage::InFlight => Stage::InFlight,
            v1::Stage::Retrying => Stage::Retrying,
            v1::Stage::Parked => Stage::Parked,
            v1::Stage::DeadLettered => Stage::DeadLettered,
            v1::Stage::FilteredOut => Stage::FilteredOut,
            v1::Stage::Dropped => Stage::Dropped,
            v1::Stage::BeforeStart => Stage::BeforeStart,
            v1::Stage::Purged => Stage::Purged,
            v1::Stage::Passed => Stage::Passed,
        };
        let exhaustion = standing.exhaustion.map(Exhaustion::from_wire);
        Self {
            group: standing.group,
            stage,
            attempts: standing.attempts,
            ahead: (stage == Stage::Unread).then_some(standing.ahead),
            until: standing.until_ms.map(from_unix_ms),
            client_id: Some(standing.client_id).filter(|id| !id.is_empty()),
            reason: exhaustion.map(|it| it.reason),
            since: exhaustion.filter(|_| stage == Stage::Parked).map(|it| it.at),
            dead_letter_offset: (stage == Stage::DeadLettered)
                .then_some(standing.dead_letter_offset),
        }
    }
}

/// How far a consumer group has got with a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Stage {
    /// The group has not read that far.
    Unread,
    /// It waits for an earlier message of its message group.
    Blocked,
    /// That earlier message is parked.
    BehindParked,
    /// The next receive that wants it gets it.
    Ready,
    /// A consumer has it.
    InFlight,
    /// It failed, and waits for its next attempt.
    Retrying,
    /// It ran out of attempts, and its key waits for an operator.
    Parked,
    /// It is among the group's dead letters.
    DeadLettered,
    /// No filter that the members had when the group came to it wanted it.
    FilteredOut,
    /// Acknowledged, or delivered to a classic push consumer that has committed it.
    Done,
    /// A reset moved the group past it before it was settled.
    Dropped,
    /// It lies before where the group started.
    BeforeStart,
    /// It became a dead letter, which was purged.
    Purged,
    /// The group is past it, and what became of it is not known.
    Passed,
}

impl fmt::Display for Stage {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(match self {
            Self::Unread => "unread",
            Self::Blocked => "blocked",
            Self::BehindParked => "behind-parked",
            Self::Ready => "ready",
            Self::InFlight => "in-flight",
            Self::Retrying => "retrying",
            Self::Parked => "parked",
            Self::DeadLettered => "dead-lettered",
            Self::FilteredOut => "filtered-out",
            Self::Done => "done",
            Self::Dropped => "dropped",
            Self::BeforeStart => "before-start",
            Self::Purged => "purged",
            Self::Passed => "passed",
        })
    }
}
