//! The classic protocol carries most of a message's fields among its properties, and a consumer
//! gets each of them back exactly as it was sent.

use std::collections::BTreeMap;

use gimbal_broker::classic::Located;
use gimbal_proto::limits::{MAX_MESSAGE_GROUP_BYTES, MAX_MESSAGE_ID_BYTES};
use gimbal_proto::v1::{Message, Property};
use openssl::sha::sha256;

use super::wire::push_property;

/// Where the message was read. A consumer that sends it to its retry topic tells nothing else.
pub const OFFSET: &str = "__OFFSET";
pub const ID: &str = "UNIQ_KEY";
pub const PRODUCER_GROUP: &str = "PGROUP";
pub const TRANSACTIONAL: &str = "TRAN_MSG";
const MESSAGE_GROUP: &str = "__SHARDINGKEY";
/// Clients read the length of a record's properties as a signed 16-bit number.
const MAX_TEXT_BYTES: usize = i16::MAX as usize;

/// These become fields of the stored message, or tell of an earlier journey.
const NOT_STORED: [&str; 17] = [
    "TAGS",
    "KEYS",
    TRANSACTIONAL,
    PRODUCER_GROUP,
    "__transactionId__",
    "TRANSACTION_CHECK_TIMES",
    "CLUSTER",
    "MSG_REGION",
    "TRACE_ON",
    "MIN_OFFSET",
    "MAX_OFFSET",
    "CONSUME_START_TIME",
    "RETRY_TOPIC",
    "ORIGIN_MESSAGE_ID",
    "RECONSUME_TIME",
    "MAX_RECONSUME_TIMES",
    "REAL_TOPIC",
];
/// The SDK lets an application set these, and a classic client would obey them.
const NOT_PASSED_ON: [&str; 5] = [ID, "TAGS", "KEYS", "RETRY_TOPIC", OFFSET];

/// As a client sent them.
pub type Properties<'a> = BTreeMap<&'a str, &'a str>;

/// What the broker adds for a reader. If not all have room, the first are kept.
pub type Added = Vec<(&'static str, String)>;

/// The fields that the properties fill.
pub fn to_message(properties: &Properties<'_>) -> Message {
    let text = |name| properties.get(name).copied().unwrap_or_default();
    let id = match text(ID) {
        "" => format!("{:032X}", fastrand::u128(..)),
        id => as_field(id, MAX_MESSAGE_ID_BYTES),
    };
    let message_group = as_field(text(MESSAGE_GROUP), MAX_MESSAGE_GROUP_BYTES);
    // A received message that is sent on has the offset at which it was read among these, and so does
    // not pass for a repeat of its first send.
    let is_stored = |name: &str, value: &str| match name {
        ID => value != id,
        MESSAGE_GROUP => value != message_group,
        "WAIT" => value != "true",
        _ => !NOT_STORED.contains(&name),
    };
    let stored = properties.iter().filter(|(name, value)| is_stored(name, value));
    Message {
        properties: stored.map(|(name, value)| property(name, value)).collect(),
        tag: text("TAGS").to_owned(),
        // The empty ones keep a row of spaces.
        keys: properties.get("KEYS").iter().flat_map(|it| it.split(' ')).map(Into::into).collect(),
        id,
        message_group,
        ..Message::default()
    }
}

pub fn property(name: &str, value: &str) -> Property {
    Property { name: name.into(), value: value.into() }
}

pub fn find<'a>(message: &'a Message, name: &str) -> Option<&'a str> {
    let found = message.properties.iter().find(|property| property.name == name);
    found.map(|property| property.value.as_str())
}

/// As its producer gave it.
pub fn id_of(message: &Message) -> &str {
    original(message, ID, &message.id, MAX_MESSAGE_ID_BYTES)
}

/// Ids and message groups are short, printable text. A digest stands in for any other, which is kept
/// as a property.
fn as_field(text: &str, max_bytes: usize) -> String {
    let is_plain =
        text.len() <= max_bytes && !text.trim().is_empty() && !text.contains(char::is_control);
    if is_plain || text.is_empty() {
        return text.to_owned();
    }
    hex::encode_upper(&sha256(text.as_bytes())[..16])
}

fn original<'a>(message: &'a Message, name: &str, field: &'a str, max_bytes: usize) -> &'a str {
    find(message, name).filter(|text| as_field(text, max_bytes) == field).unwrap_or(field)
}

/// As a record has them. What the producer sent always has room.
pub fn to_text(message: &Message, located: &Located, added: &Added) -> String {
    let mut text = String::with_capacity(256);
    let group = original(message, MESSAGE_GROUP, &message.message_group, MAX_MESSAGE_GROUP_BYTES);
    for (name, value) in [(ID, id_of(message)), ("TAGS", &message.tag), (MESSAGE_GROUP, group)] {
        push(&mut text, name, value);
    }
    for Property { name, value } in &message.properties {
        let is_replaced = NOT_PASSED_ON.contains(&name.as_str())
            || name == MESSAGE_GROUP && !group.is_empty()
            // A retry or a dead letter has had its delay.
            || name == "DELAY" && located.origin.is_some()
            || added.iter().any(|(own, _)| own == name);
        if !is_replaced {
            push(&mut text, name, value);
        }
    }
    // The other protocols count no space between keys, so thousands of them may not all have room.
    let mut room = MAX_TEXT_BYTES.saturating_sub(text.len() + "KEYS".len() + 1);
    let has_room = |key: &&String| room.checked_sub(key.len() + 1).map(|it| room = it).is_some();
    let count = message.keys.iter().take_while(has_room).count();
    push(&mut text, "KEYS", &message.keys[..count].join(" "));
    for (name, value) in added {
        push(&mut text, name, value);
    }
    text
}

fn push(text: &mut String, name: &str, value: &str) {
    if !value.is_empty() && text.len() + name.len() + value.len() + 2 <= MAX_TEXT_BYTES {
        push_property(text, name, value);
    }
}
