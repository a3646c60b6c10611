use std::sync::Arc;
use std::time::SystemTime;

use gimbal_proto::v1::{self, Reply};

use crate::client::from_unix_ms;
use crate::{Error, Message, Origin, Result};

/// A message under lease. It can be acknowledged through any broker, also after a failover.
#[derive(Clone, Debug)]
pub struct Delivery {
    message: Message,
    pub(crate) receipt_handle: String,
    queue: u32,
    offset: u64,
    attempt: u32,
    stored_at_ms: u64,
    origin: Option<Box<Origin>>,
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

    /// Where it failed, for a message that was read from the topic `%DLQ%<group>`.
    pub fn origin(&self) -> Option<&Origin> {
        self.origin.as_deref()
    }

    pub(crate) fn all_in(reply: Reply, topic: &Arc<str>) -> Result<Vec<Self>> {
        let Reply::Received(received) = reply else { return Err(Error::unreadable_answer()) };
        received.deliveries.into_iter().map(|it| Self::from_wire(it, topic)).collect()
    }

    fn from_wire(delivery: v1::Delivery, topic: &Arc<str>) -> Result<Self> {
        let topic = match &delivery.origin {
            Some(origin) => origin.topic.as_str().into(),
            None => topic.clone(),
        };
        let mut message = Message::decode(delivery.message)?.of_topic(topic);
        // A producer's estimate may still lie ahead, and would delay a message that is sent on.
        message.0.deliver_at_ms = message.0.deliver_at_ms.min(delivery.stored_at_ms);
        Ok(Self {
            message,
            receipt_handle: delivery.receipt_handle,
            queue: delivery.queue,
            offset: delivery.offset,
            attempt: delivery.attempt,
            stored_at_ms: delivery.stored_at_ms,
            origin: delivery.origin.map(|origin| Box::new(Origin::from_wire(origin))),
        })
    }
}
