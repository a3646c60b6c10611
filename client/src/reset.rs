//! Moving a consumer group within a topic.

use gimbal_proto::v1::{self, Reply, Request, reset::To};

use crate::{Client, Error, Result, Start, id};

impl Client {
    /// Has `group` read `topic` from elsewhere, also under live consumers. What is in flight, in
    /// retry or parked is forgotten: it comes again if it lies at or after the new place, and
    /// otherwise never. A failover does not make it happen twice.
    pub async fn reset_group(&self, topic: &str, group: &str, to: ResetTo) -> Result<Reset> {
        self.reset(topic, group, to, false, &[]).await
    }

    /// As [`reset_group`](Self::reset_group), but to exactly the offsets that `preview` showed for
    /// `to`. So a reset to the end skips no message that has come since.
    pub async fn reset_as_previewed(
        &self,
        topic: &str,
        group: &str,
        to: ResetTo,
        preview: &Reset,
    ) -> Result<Reset> {
        self.reset(topic, group, to, false, &preview.moves).await
    }

    /// What [`reset_group`](Self::reset_group) would do now. It changes nothing.
    pub async fn preview_reset(&self, topic: &str, group: &str, to: ResetTo) -> Result<Reset> {
        self.reset(topic, group, to, true, &[]).await
    }

    async fn reset(
        &self,
        topic: &str,
        group: &str,
        to: ResetTo,
        preview: bool,
        previewed: &[QueueMove],
    ) -> Result<Reset> {
        let to = match to {
            ResetTo::Start(start) => To::Start(start.to_wire()),
            ResetTo::Offset { queue, offset } => {
                To::Offset(v1::QueueOffset { queue, offset, ..Default::default() })
            }
        };
        let (topic, group) = (topic.to_owned(), group.to_owned());
        let reset = v1::Reset {
            topic,
            group,
            to: Some(to),
            preview,
            request_id: id::random(),
            previewed: previewed.iter().map(QueueMove::to_wire).collect(),
        };
        let Reply::Reset(outcome) = self.call(Request::Reset(reset)).await? else {
            return Err(Error::unreadable_answer());
        };
        let moves = outcome.moves.into_iter().map(|it| QueueMove {
            replica_group: it.replica_group,
            queue: it.queue,
            from: it.from,
            to: it.to,
            end: it.end,
            topic_created: it.topic_created,
        });
        let counts = outcome.counts.ok_or_else(Error::unreadable_answer)?;
        Ok(Reset {
            replayed: counts.replayed,
            dropped: counts.dropped,
            to_read: counts.to_read,
            exact: counts.exact,
            counted_by: match counts.filters() {
                v1::ResetFilters::Live => CountedBy::LiveFilters,
                v1::ResetFilters::Last => CountedBy::LastFilters,
                v1::ResetFilters::Unknown => CountedBy::NoFilters,
            },
            lag_before: outcome.lag_before,
            lag_after: outcome.lag_after,
            parked_keys: outcome.parked_keys,
            moves: moves.collect(),
        })
    }
}

/// Where a reset takes a group.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ResetTo {
    /// In every queue.
    Start(Start),
    /// In one queue; the others stay as they are.
    Offset {
        /// The queue.
        queue: u32,
        /// The next message to read.
        offset: u64,
    },
}

/// What a reset does.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Reset {
    /// Messages that the group has passed, and gets again.
    pub replayed: u64,
    /// Messages that the group has not settled, and never gets.
    pub dropped: u64,
    /// All that it has to read afterwards.
    pub to_read: u64,
    /// Otherwise those three are upper bounds: the filters are unknown, or the messages too many to
    /// look at.
    pub exact: bool,
    /// Those three count only the messages that these filters want.
    pub counted_by: CountedBy,
    /// Messages that are not settled before it, whatever the filters.
    pub lag_before: u64,
    /// The same, after it.
    pub lag_after: u64,
    /// The group's parked keys in the topic, before it.
    pub parked_keys: u64,
    /// One for each queue that it covers.
    pub moves: Vec<QueueMove>,
}

/// Which filters the counts of a [`Reset`] go by.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum CountedBy {
    /// Those of the group's live members.
    LiveFilters,
    /// The group has no live member, and these are what its last ones had.
    LastFilters,
    /// They are unknown, so every message counts.
    NoFilters,
}

/// What a reset does in one queue.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct QueueMove {
    /// The replica group that holds the queue.
    pub replica_group: String,
    /// The queue.
    pub queue: u32,
    /// The oldest offset that was not settled.
    pub from: u64,
    /// The next offset to read.
    pub to: u64,
    /// The offset that the queue's next message gets.
    pub end: u64,
    topic_created: u64,
}

impl QueueMove {
    fn to_wire(&self) -> v1::QueueMove {
        let Self { replica_group, queue, from, to, end, topic_created } = self.clone();
        v1::QueueMove { replica_group, queue, from, to, end, topic_created }
    }
}
