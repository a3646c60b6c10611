use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use bytes::Bytes;
use gimbal_proto::body::expand;
use gimbal_proto::limits::MAX_BODY_BYTES;
use gimbal_proto::v1::{self, Codec, Property};
use prost::Message as _;

use crate::client::{from_unix_ms, millis_rounded_up};
use crate::{Error, Result};

/// A body and what describes it.
///
/// ```
/// let message = gimbal_client::Message::new("order 1 is paid")
///     .with_tag("paid")
///     .with_key("order-1")
///     .with_property("region", "eu");
/// assert_eq!(message.property("region"), Some("eu"));
/// ```
#[derive(Clone, Debug)]
pub struct Message(pub(crate) v1::Message, Option<Arc<str>>);

impl Message {
    /// The largest body that a broker accepts: 4 MiB.
    pub const MAX_BODY_BYTES: usize = MAX_BODY_BYTES;

    /// A message with this body, which must not be empty.
    pub fn new(body: impl Into<Bytes>) -> Self {
        Self(v1::Message { body: body.into(), ..Default::default() }, None)
    }

    /// Chooses the id, which is otherwise made at each send. A message that repeats the id and
    /// content of one sent in the last minute is stored once, so the application can safely send it
    /// again after [`OutcomeUnknown`](crate::ErrorKind::OutcomeUnknown).
    #[must_use]
    pub fn with_id(mut self, id: impl Into<String>) -> Self {
        self.0.id = id.into();
        self
    }

    /// Sets the tag.
    #[must_use]
    pub fn with_tag(mut self, tag: impl Into<String>) -> Self {
        self.0.tag = tag.into();
        self
    }

    /// Adds a business key. Keys play no part in ordering.
    #[must_use]
    pub fn with_key(mut self, key: impl Into<String>) -> Self {
        self.0.keys.push(key.into());
        self
    }

    /// Sets a property, replacing any of that name.
    #[must_use]
    pub fn with_property(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        let name = name.into();
        self.0.properties.retain(|property| property.name != name);
        self.0.properties.push(Property { name, value: value.into() });
        self
    }

    /// Sets the key that orders it: a consumer group gets a key's next message only once the one
    /// before is settled. Other keys flow past.
    #[must_use]
    pub fn with_message_group(mut self, message_group: impl Into<String>) -> Self {
        self.0.message_group = message_group.into();
        self
    }

    /// Hides the message until `time` by the master's clock, up to 366 days ahead. It takes its
    /// place in its message group when it falls due.
    #[must_use]
    pub fn with_deliver_at(mut self, time: SystemTime) -> Self {
        self.0.deliver_at_ms = millis_rounded_up(since_epoch(time));
        self.0.delay_ms = 0;
        self
    }

    /// As [`with_deliver_at`](Self::with_deliver_at), for `delay` from when the broker stores the
    /// message. This machine's clock plays no part.
    #[must_use]
    pub fn with_delay(mut self, delay: Duration) -> Self {
        self.0.delay_ms = millis_rounded_up(delay);
        self.0.deliver_at_ms = match self.0.delay_ms {
            0 => 0,
            _ => millis_rounded_up(since_epoch(SystemTime::now()).saturating_add(delay)),
        };
        self
    }

    /// The id. A delivered message always has one.
    pub fn id(&self) -> Option<&str> {
        non_empty(&self.0.id)
    }

    /// The topic that a delivered message was sent to. For a dead letter, that is the topic in which
    /// it failed. It plays no part in sending the message again.
    pub fn topic(&self) -> Option<&str> {
        self.1.as_deref()
    }

    /// The body, expanded if a RocketMQ producer compressed it.
    pub fn body(&self) -> &Bytes {
        &self.0.body
    }

    /// The tag.
    pub fn tag(&self) -> Option<&str> {
        non_empty(&self.0.tag)
    }

    /// The business keys.
    pub fn keys(&self) -> impl Iterator<Item = &str> {
        self.0.keys.iter().map(String::as_str)
    }

    /// Each property's name and value.
    pub fn properties(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.properties.iter().map(|property| (property.name.as_str(), property.value.as_str()))
    }

    /// The value of one property.
    pub fn property(&self, name: &str) -> Option<&str> {
        self.properties().find_map(|(found, value)| (found == name).then_some(value))
    }

    /// The message group.
    pub fn message_group(&self) -> Option<&str> {
        non_empty(&self.0.message_group)
    }

    /// When a delayed message is due. For one with a relative delay, it is the producer's estimate.
    pub fn deliver_at(&self) -> Option<SystemTime> {
        (self.0.deliver_at_ms != 0).then(|| from_unix_ms(self.0.deliver_at_ms))
    }

    /// When its producer sent it, by that producer's clock.
    pub fn born_at(&self) -> Option<SystemTime> {
        (self.0.born_at_ms != 0).then(|| from_unix_ms(self.0.born_at_ms))
    }

    /// The host that a RocketMQ producer named as its own.
    pub fn born_host(&self) -> Option<&str> {
        non_empty(&self.0.born_host)
    }

    /// The trace context that a RocketMQ producer attached.
    pub fn trace_context(&self) -> Option<&str> {
        non_empty(&self.0.trace_context)
    }

    pub(crate) fn decode(encoded: Bytes) -> Result<Self> {
        let mut stored = v1::Message::decode(encoded).map_err(|_| Error::unreadable_answer())?;
        // Or it would be delayed again if the application sends it on.
        stored.delay_ms = 0;
        if stored.codec() == Codec::None {
            return Ok(Self(stored, None));
        }
        let body = expand(&stored.body, stored.codec()).map_err(|_| Error::unreadable_answer())?;
        Ok(Self(v1::Message { body, codec: Codec::None.into(), ..stored }, None))
    }

    pub(crate) fn of_topic(self, topic: Arc<str>) -> Self {
        Self(self.0, Some(topic))
    }
}

fn since_epoch(time: SystemTime) -> Duration {
    time.duration_since(UNIX_EPOCH).unwrap_or_default()
}

fn non_empty(text: &str) -> Option<&str> {
    (!text.is_empty()).then_some(text)
}
