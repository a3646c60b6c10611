//! Refusals that a client library may keep from its application.

use std::time::SystemTime;

use gimbal_proto::v1;

use crate::client::from_unix_ms;

/// A client that was refused within the last two minutes.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct RefusedClient {
    /// The consumer group that it named.
    pub group: Option<String>,
    /// The topic that it named.
    pub topic: Option<String>,
    /// Its id, if it had given one.
    pub client_id: Option<String>,
    /// The IP address that it came from.
    pub host: String,
    /// Why, and what to do about it.
    pub cause: String,
    /// When that last happened, to within 10 s.
    pub last_at: SystemTime,
}

impl RefusedClient {
    pub(crate) fn from_wire(wire: v1::RefusedClient) -> Self {
        let v1::RefusedClient { group, topic, client_id, host, cause, last_at_ms } = wire;
        let [group, topic, client_id] =
            [group, topic, client_id].map(|it| (!it.is_empty()).then_some(it));
        Self { group, topic, client_id, host, cause, last_at: from_unix_ms(last_at_ms) }
    }
}
