//! What goes to a client and what comes out of it.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{SystemTime, UNIX_EPOCH};

use serde::{Deserialize, Deserializer, Serialize};

/// The server adds these, as RocketMQ does. The differential suite compares them.
const ADDED_PROPERTIES: [&str; 3] =
    ["__SHARDINGKEY", "__transactionId__", "TRANSACTION_CHECK_TIMES"];

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Message {
    pub topic: String,
    #[serde(with = "hex")]
    pub body: Vec<u8>,
    pub tag: Option<String>,
    pub keys: BTreeSet<String>,
    #[serde(deserialize_with = "own_properties")]
    pub properties: BTreeMap<String, String>,
    pub message_group: Option<String>,
    pub deliver_at_ms: Option<u64>,
}

#[derive(Clone, Debug, Deserialize)]
pub struct Delivery {
    pub(super) index: u64,
    pub id: String,
    pub attempt: u32,
    pub born_at_ms: u64,
    pub born_host: String,
    /// The client found that the body does not match its digest.
    pub corrupted: bool,
    pub message: Message,
    /// Only from a client that cannot change an invisible time.
    pub receipt_handle: Option<String>,
    /// When the driver told of it.
    #[serde(skip, default = "unix_ms")]
    pub arrived_at_ms: u64,
}

#[derive(Clone, Copy, Debug)]
pub enum Filter {
    Tag(&'static str),
    Sql(&'static str),
}

impl Message {
    pub fn new(topic: &str, body: impl Into<Vec<u8>>) -> Self {
        Self { topic: topic.to_owned(), body: body.into(), ..Self::default() }
    }
}

impl Delivery {
    pub fn text(&self) -> &str {
        str::from_utf8(&self.message.body).unwrap()
    }
}

impl Filter {
    pub const ALL: Self = Self::Tag("*");
}

fn own_properties<'de, D: Deserializer<'de>>(
    from: D,
) -> Result<BTreeMap<String, String>, D::Error> {
    let mut properties = BTreeMap::<String, String>::deserialize(from)?;
    properties.retain(|name, _| !ADDED_PROPERTIES.contains(&name.as_str()));
    Ok(properties)
}

/// Sorted, with any repeats.
pub fn ids(deliveries: &[Delivery]) -> Vec<String> {
    sorted(deliveries.iter().map(|delivery| delivery.id.clone()))
}

pub fn sorted(texts: impl IntoIterator<Item = impl Into<String>>) -> Vec<String> {
    let mut texts = Vec::from_iter(texts.into_iter().map(Into::into));
    texts.sort();
    texts
}

pub fn unix_ms() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_millis() as u64
}
