use std::time::{Duration, SystemTime};

use gimbal_proto::limits::MAX_WAIT_MS;
use gimbal_proto::v1::{self, Ack, ChangeInvisible, Receive, Reply, Request};
use prost::Message as _;

use crate::client::{from_unix_ms, millis};
use crate::{Client, Error, Message, Result, Start};

/// Receives from one topic for one consumer group. Made by [`Client::simple_consumer`].
///
/// A received message is leased: no other member of the group sees it for the invisible time, and
/// it comes back then unless it was acknowledged. As with a [`Producer`](crate::Producer), each
/// call is queued when its method is called.
#[derive(Clone, Debug)]
pub struct SimpleConsumer {
    client: Client,
    topic: String,
    group: String,
    invisible: Duration,
    start: Option<Start>,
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
        let reply = self.client.call(Request::Receive(Receive {
            topic: self.topic.clone(),
            group: self.group.clone(),
            max_messages,
            invisible_ms: millis(self.invisible),
            wait_ms: millis(wait).min(MAX_WAIT_MS.into()) as u32,
            attempt_id: self.client.new_id(),
            start: self.start.map(Start::to_wire),
        }));
        async {
            let Reply::Received(received) = reply.await? else {
                return Err(Error::unreadable_answer());
            };
            received.deliveries.into_iter().map(Delivery::from_wire).collect()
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

    /// Makes the lease end `invisible` from now. Zero returns the message at once.
    pub fn change_invisible(
        &self,
        delivery: &Delivery,
        invisible: Duration,
    ) -> impl Future<Output = Result<()>> + Send + use<> {
        let reply = self.client.call(Request::ChangeInvisible(ChangeInvisible {
            topic: self.topic.clone(),
            group: self.group.clone(),
            receipt_handle: delivery.receipt_handle.clone(),
            invisible_ms: millis(invisible),
        }));
        async {
            match reply.await? {
                Reply::Done(_) => Ok(()),
                _ => Err(Error::unreadable_answer()),
            }
        }
    }
}

/// A message under lease. It can be acknowledged through any broker, also after a failover.
#[derive(Clone, Debug)]
pub struct Delivery {
    message: Message,
    receipt_handle: String,
    queue: u32,
    offset: u64,
    attempt: u32,
    stored_at_ms: u64,
}

impl Delivery {
    /// The message.
    pub fn message(&self) -> &Message {
        &self.message
    }

    /// The queue of the topic that holds the message.
    pub fn queue(&self) -> u32 {
        self.queue
    }

    /// The message's place in its queue.
    pub fn offset(&self) -> u64 {
        self.offset
    }

    /// How often the group has been handed this message; 1 the first time.
    pub fn attempt(&self) -> u32 {
        self.attempt
    }

    /// When the broker stored the message.
    pub fn stored_at(&self) -> SystemTime {
        from_unix_ms(self.stored_at_ms)
    }

    fn from_wire(delivery: v1::Delivery) -> Result<Self> {
        let v1::Delivery { message, receipt_handle, queue, offset, attempt, stored_at_ms } =
            delivery;
        let message = v1::Message::decode(message).map_err(|_| Error::unreadable_answer())?;
        Ok(Self { message: Message(message), receipt_handle, queue, offset, attempt, stored_at_ms })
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
