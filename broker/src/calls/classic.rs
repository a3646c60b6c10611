//! What a gateway asks for classic clients, beyond the calls of `gimbal.v1`. As with those, a request
//! is queued before its method returns, and held through elections until its deadline.
//!
//! The whole cluster is one broker to these clients. A topic's queues are numbered through its parts,
//! and a group's retries and dead letters have one queue in each replica group, by its number.

mod checks;
mod crews;
mod queues;

use std::sync::Arc;

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, ready};
use gimbal_delivery::{self as delivery, ClassicReply, DEAD_LETTER_PREFIX, Stored};
pub use gimbal_delivery::{Bounds, Line, RETRY_PREFIX, ReadUnder, Retry, Roll};
use gimbal_proto::v1::{ClusterView, Failure, Origin};
use gimbal_store::Spot;
pub use gimbal_store::record::{Beginning, CrewMember, FilterText, Style};

pub use self::checks::Check;
pub use self::crews::{Heard, Progress};
pub(super) use self::queues::Place;
pub use self::queues::{Commit, Pull, Pulled, Queue};
use super::locator::Locator;
use super::parts::Numbering;
use super::stored::Published;
use super::topics::{no_controller, with_logs};
use super::{Calls, names, unexpected_reply};
use crate::Deadline;
use crate::router::Asked;

pub type Outcome<T> = BoxFuture<'static, Result<T, Failure>>;

#[derive(Clone)]
pub struct Classic(Arc<Calls>);

/// A message in its queue.
#[derive(Default)]
pub struct Located {
    /// An encoded `gimbal.v1.Message`.
    pub message: Bytes,
    pub queue: u32,
    pub offset: u64,
    pub classic_offset: u64,
    pub stored_at_ms: u64,
    /// Of a retry or a dead letter.
    pub origin: Option<Origin>,
    /// The `classic_offset` of the message that such a one is a copy of.
    pub first_offset: Option<u64>,
    /// How often its group has failed it, unless that is what its producer says.
    pub failures: Option<u32>,
}

impl Classic {
    pub(crate) fn new(calls: Arc<Calls>) -> Self {
        Self(calls)
    }

    pub fn creates_topics(&self) -> bool {
        self.0.auto_create_topics
    }

    /// This broker's id, and its replica group.
    pub fn node(&self) -> (&str, &str) {
        let local = &self.0.routers.local;
        (&local.node.broker, &local.replica_group)
    }

    /// Those that hold a log, by number.
    pub fn replica_groups(&self) -> Vec<String> {
        with_logs(&self.0.cluster.view()).into_iter().map(|it| it.name.clone()).collect()
    }

    /// It creates no topic.
    pub fn queue_count(&self, topic: String, deadline: Deadline) -> Outcome<u32> {
        let (calls, name) = (self.0.clone(), topic.clone());
        let counted = self.when_known(Some(topic.clone()), deadline, move |calls| {
            let view = calls.cluster.view();
            let count = match view.topic(&topic) {
                Some(topic) => topic.queues * topic.replica_groups.len() as u32,
                None => with_logs(&view).last().map_or(1, |group| group.number + 1),
            };
            Ok(ready(Ok(count)).boxed())
        });
        // A client asks for this before it reads a group's dead letters in any log.
        Box::pin(async move {
            let count = counted.await?;
            calls.introduce_owner(&name, deadline).await.map(|()| count)
        })
    }

    /// Begins at once if this node knows the cluster and the topic, and otherwise asks a controller.
    fn when_known<T: Send + 'static>(
        &self,
        topic: Option<String>,
        deadline: Deadline,
        begin: impl FnOnce(&Calls) -> Result<Outcome<T>, Failure> + Send + 'static,
    ) -> Outcome<T> {
        let (calls, view) = (self.0.clone(), self.0.cluster.view());
        let topic = topic.filter(|name| view.topic(name).is_none() && owner_of(name).is_none());
        if topic.is_none() && !view.replica_groups.is_empty() {
            return begin(&calls).unwrap_or_else(|failure| ready(Err(failure)).boxed());
        }
        Box::pin(async move {
            match topic {
                Some(name) => drop(calls.fresh_topic(&name, deadline).await?),
                None if calls.cluster.refresh(deadline).await => {}
                None => return Err(no_controller()),
            }
            begin(&calls)?.await
        })
    }
}

impl Calls {
    /// For an operator, who names a queue as classic clients do.
    pub(super) async fn fresh_place(
        &self,
        queue: &Queue,
        deadline: Deadline,
    ) -> Result<Option<Place>, Failure> {
        if owner_of(&queue.topic).is_none() {
            self.fresh_topic(&queue.topic, deadline).await?;
        }
        queues::place(self, queue)
    }
}

/// The group whose retries or dead letters the topic holds.
pub fn owner_of(topic: &str) -> Option<&str> {
    let group = topic.strip_prefix(RETRY_PREFIX).or(topic.strip_prefix(DEAD_LETTER_PREFIX))?;
    names::check_group(group).is_ok().then_some(group)
}

pub(super) fn queue_number(view: &ClusterView, topic: &str, replica_group: &str, own: u16) -> u32 {
    match owner_of(topic) {
        Some(_) => view.replica_group(replica_group).map_or(0, |group| group.number),
        None => Numbering::of(view, topic, replica_group).queue(own),
    }
}

fn located(
    (spot, stored): &(Spot, Stored),
    topic: &str,
    replica_group: &str,
    view: &ClusterView,
) -> Result<Located, Failure> {
    let Published { content, queue, offset, stored_ms, origin, first } =
        Published::read(stored, replica_group, view)?;
    Ok(Located {
        message: content,
        queue: queue_number(view, topic, replica_group, queue),
        offset,
        classic_offset: Locator::of_record(view, replica_group, *spot).encode(),
        stored_at_ms: stored_ms,
        first_offset: first.map(|spot| Locator::of_record(view, replica_group, spot).encode()),
        failures: origin.as_ref().map(|origin| origin.attempts),
        origin,
    })
}

/// `read` picks out the reply that fits the request.
fn expect<T: Send + 'static>(asked: Asked, read: fn(ClassicReply) -> Option<T>) -> Outcome<T> {
    Box::pin(asked.map(move |reply| match reply? {
        delivery::Reply::Classic(reply) => read(reply).ok_or_else(unexpected_reply),
        _ => Err(unexpected_reply()),
    }))
}

fn done(asked: Asked) -> Outcome<()> {
    asked.map(|reply| reply.map(drop)).boxed()
}
