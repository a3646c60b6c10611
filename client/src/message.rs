use bytes::Bytes;
use gimbal_proto::limits::MAX_BODY_BYTES;
use gimbal_proto::v1::{self, Codec, Property};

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
pub struct Message(pub(crate) v1::Message);

impl Message {
    /// The largest body that a broker accepts: 4 MiB.
    pub const MAX_BODY_BYTES: usize = MAX_BODY_BYTES;

    /// A message with this body, which must not be empty.
    pub fn new(body: impl Into<Bytes>) -> Self {
        Self(v1::Message { body: body.into(), ..Default::default() })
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

    /// Asks for delivery in order with the other messages of this message group. A broker without
    /// ordered delivery refuses the send as [`Unsupported`](crate::ErrorKind::Unsupported).
    #[must_use]
    pub fn with_message_group(mut self, message_group: impl Into<String>) -> Self {
        self.0.message_group = message_group.into();
        self
    }

    /// The id. A delivered message always has one.
    pub fn id(&self) -> Option<&str> {
        non_empty(&self.0.id)
    }

    /// The body, as its producer sent it.
    pub fn body(&self) -> &Bytes {
        &self.0.body
    }

    /// `gzip`, `zlib`, `lz4` or `zstd`, if a RocketMQ producer compressed the body.
    pub fn compression(&self) -> Option<&'static str> {
        match self.0.codec() {
            Codec::None => None,
            Codec::Gzip => Some("gzip"),
            Codec::Zlib => Some("zlib"),
            Codec::Lz4 => Some("lz4"),
            Codec::Zstd => Some("zstd"),
        }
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
}

fn non_empty(text: &str) -> Option<&str> {
    (!text.is_empty()).then_some(text)
}
