//! Where a group's classic consumers stand in each queue.

use std::time::Duration;

use gimbal_proto::v1::{self, Request, Unpark};

use crate::{Client, LagCause, Result, id};

impl Client {
    /// Makes a dead letter of the [`head`](QueueProgress::head) of a stalled queue, and has the
    /// group's classic consumers go on behind it. If the queue has moved since `seen`, this fails as
    /// [`Changed`](crate::ErrorKind::Changed).
    pub async fn skip_seen_head(
        &self,
        topic: &str,
        group: &str,
        seen: &QueueProgress,
    ) -> Result<()> {
        let skip = Unpark {
            topic: topic.to_owned(),
            group: group.to_owned(),
            key: String::new(),
            queue: Some(seen.queue),
            skip: true,
            seen: seen.version,
            request_id: id::random(),
        };
        self.call_for_done(Request::Unpark(skip)).await
    }
}

/// Where a group's classic consumers stand in one queue. A new master measures the times anew.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct QueueProgress {
    /// Its number, as classic clients know it.
    pub queue: u32,
    /// The committed offset.
    pub offset: u64,
    /// The offset that the queue's next message gets.
    pub end: u64,
    /// The live member that holds its lock, or else that pulled from it last.
    pub owner: Option<String>,
    /// Only orderly consumers take one.
    pub lock: Option<QueueLock>,
    /// Offsets committed per second, over the last minute or less; absent if it is too soon to tell.
    pub rate: Option<f64>,
    /// For how long a message has waited while the offset stood still.
    pub stalled: Duration,
    /// Why the offset is not at the end.
    pub cause: Option<LagCause>,
    /// Of a stalled queue: the offset of the first message that the group's filters want.
    pub head: Option<u64>,
    version: u64,
}

/// An orderly consumer's hold on a queue.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct QueueLock {
    /// Absent if its holder has left, and the master has forgotten its id.
    pub client_id: Option<String>,
    /// Unless it is renewed.
    pub ends_in: Duration,
    /// Whether its holder is a live member of the group.
    pub is_member: bool,
}

impl QueueProgress {
    pub(crate) fn from_wire(progress: v1::QueueProgress) -> Self {
        let named = |id: String| Some(id).filter(|id| !id.is_empty());
        Self {
            cause: LagCause::from_wire(progress.cause()),
            queue: progress.queue,
            offset: progress.offset,
            end: progress.end,
            owner: named(progress.owner),
            lock: progress.lock.map(|lock| QueueLock {
                client_id: named(lock.client_id),
                ends_in: Duration::from_millis(lock.ends_in_ms),
                is_member: lock.is_member,
            }),
            rate: progress.rate,
            stalled: Duration::from_millis(progress.stalled_ms),
            head: progress.head,
            version: progress.version,
        }
    }
}
