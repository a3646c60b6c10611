use std::sync::Arc;
use std::time::Duration;

use gimbal_proto::limits::MAX_WAIT_MS;
use gimbal_proto::v1::{Ack, ChangeInvisible, Hold, Nack, Receive, Reply, Request};

use crate::client::millis;
use crate::member::Member;
use crate::{Client, Delivery, Error, Filter, Result, Start};

/// Receives from one topic for one consumer group. Made by [`Client::simple_consumer`].
///
/// A received message is leased: no other member of the group sees it for the invisible time, and
/// it comes back then unless it was acknowledged. As with a [`Producer`](crate::Producer), each
/// call is queued when its method is called.
///
/// It is a member of its group from its first receive until it and its clones are dropped, or the
/// client is closed.
#[derive(Clone, Debug)]
pub struct SimpleConsumer {
    pub(crate) client: Client,
    topic: String,
    group: String,
    invisible: Duration,
    start: Option<Start>,
    filter: Option<Filter>,
    pub(crate) member: Arc<Member>,
}

impl Client {
    /// A member of consumer group `group` that shares this client's connection. The group is
    /// created on first use.
    pub fn simple_consumer(
        &self,
        topic: impl Into<String>,
        group: impl Into<String>,
    ) -> SimpleConsumer {
        SimpleConsumer {
            client: self.clone(),
            topic: topic.into(),
            group: group.into(),
            invisible: Duration::from_secs(30),
            start: None,
            filter: None,
            member: Member::new(self),
        }
    }
}

impl SimpleConsumer {
    /// Sets how long a received message is leased. The default is 30 s.
    #[must_use]
    pub fn with_invisible_time(mut self, invisible: Duration) -> Self {
        self.invisible = invisible;
        self
    }

    /// Sets where the group begins, if it has never read this topic.
    #[must_use]
    pub fn with_start(mut self, start: Start) -> Self {
        self.start = Some(start);
        self
    }

    /// Receives only what `filter` matches. The group passes over a message for good if none of
    /// its live members wants it. An illegal filter fails the first receive.
    #[must_use]
    pub fn with_filter(mut self, filter: Filter) -> Self {
        self.filter = Some(filter);
        // A member has one filter, and clones keep theirs.
        self.member = Member::new(&self.client);
        self
    }

    /// Receives up to `max_messages` (at most 1,024), waiting up to `wait` (at most 60 s) for the
    /// first. The result is empty if none came.
    ///
    /// Dropping the future cancels the receive. Messages that were already on their way come back
    /// after the invisible time.
    pub fn receive(
        &self,
        max_messages: u32,
        wait: Duration,
    ) -> impl Future<Output = Result<Vec<Delivery>>> + Send + use<> {
        self.receive_as(self.client.new_id(), Hold::Timed, max_messages, wait)
    }

    /// A receive that repeats `attempt_id` gets the same messages.
    pub(crate) fn receive_as(
        &self,
        attempt_id: String,
        hold: Hold,
        max_messages: u32,
        wait: Duration,
    ) -> impl Future<Output = Result<Vec<Delivery>>> + Send + use<> {
        let (member, topic) = (self.member.clone(), Arc::from(self.topic.as_str()));
        let reply = self.client.call(Request::Receive(Receive {
            topic: self.topic.clone(),
            group: self.group.clone(),
            max_messages,
            invisible_ms: millis(self.invisible),
            wait_ms: millis(wait).min(MAX_WAIT_MS.into()) as u32,
            attempt_id,
            start: self.start.map(Start::to_wire),
            client_id: member.join(),
            filter: self.filter.clone().map(Filter::into_wire),
            hold: hold.into(),
            // Its id is random, so no other consumer has it.
            instance: 0,
        }));
        async move {
            // A receive that outlives its consumer keeps it in the group.
            let _member = member;
            Delivery::all_in(reply.await?, &topic)
        }
    }

    /// Acknowledges up to 10,000 deliveries in one call. It returns those that the broker refused,
    /// typically because the lease ran out and the message went to someone else; all others took
    /// effect.
    pub fn ack(
        &self,
        deliveries: &[Delivery],
    ) -> impl Future<Output = Result<Vec<RefusedAck>>> + Send + use<> {
        let reply = (!deliveries.is_empty()).then(|| {
            self.client.call(Request::Ack(Ack {
                topic: self.topic.clone(),
                group: self.group.clone(),
                receipt_handles: deliveries.iter().map(|it| it.receipt_handle.clone()).collect(),
            }))
        });
        async {
            let Some(reply) = reply else { return Ok(Vec::new()) };
            let Reply::Acked(acked) = reply.await? else { return Err(Error::unreadable_answer()) };
            let refused = acked.refused.into_iter().map(|refused| RefusedAck {
                index: refused.index as usize,
                error: Error::from_failure(refused.failure.unwrap_or_default()),
            });
            Ok(refused.collect())
        }
    }

    /// Reports a failure. The message returns after the group's retry delay, or has run out of
    /// attempts. Later messages of its key that came in the same receive are taken back: leave
    /// them unhandled.
    pub fn nack(&self, delivery: &Delivery) -> impl Future<Output = Result<()>> + Send + use<> {
        self.client.call_for_done(Request::Nack(Nack {
            topic: self.topic.clone(),
            group: self.group.clone(),
            receipt_handle: delivery.receipt_handle.clone(),
            give_up: false,
        }))
    }

    /// Makes the lease end `invisible` from now. Zero returns the message at once.
    pub fn change_invisible(
        &self,
        delivery: &Delivery,
        invisible: Duration,
    ) -> impl Future<Output = Result<()>> + Send + use<> {
        self.client.call_for_done(Request::ChangeInvisible(ChangeInvisible {
            topic: self.topic.clone(),
            group: self.group.clone(),
            receipt_handle: delivery.receipt_handle.clone(),
            invisible_ms: millis(invisible),
        }))
    }
}

/// A delivery whose acknowledgement was refused.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct RefusedAck {
    /// Its place in the slice given to [`SimpleConsumer::ack`].
    pub index: usize,
    /// Why.
    pub error: Error,
}
