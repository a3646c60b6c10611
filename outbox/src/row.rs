//! A message as a row of `gimbal_outbox`, and back.

use std::collections::BTreeMap;
use std::time::{Duration, UNIX_EPOCH};

use gimbal_client::Message;
use serde_json::Value as Json;
use serde_json::value::RawValue;
use sqlx::Transaction;

use crate::driver::{Columns, Statement, Value};
use crate::{Backend, Dialect, Error, Result, millis, random_id};

/// A time before this, in 1973, is almost certainly in seconds.
const LEAST_DELIVER_AT_MS: i64 = 100_000_000_000;

/// Saves a message in the caller's transaction, and gives the id that it keeps for life.
///
/// Messages of one message group are sent in the order of their commits, provided that their
/// transactions do not overlap: lock the group's own row before this call.
pub async fn enqueue<DB: Backend>(
    transaction: &mut Transaction<'_, DB>,
    topic: &str,
    message: &Message,
) -> Result<String> {
    check_body(message.body().len()).map_err(Error::InvalidInput)?;
    if message.keys().any(|key| key.contains(char::is_whitespace)) {
        let cause = "a key has a space, which separates keys in the outbox; leave it out";
        return Err(Error::InvalidInput(cause.into()));
    }
    let id = message.id().map_or_else(random_id, str::to_owned);
    let keys = Vec::from_iter(message.keys()).join(" ");
    let properties = Json::from_iter(message.properties()).to_string();
    let deliver_at = message.deliver_at().and_then(|time| time.duration_since(UNIX_EPOCH).ok());
    let insert = Statement::new(
        "INSERT INTO gimbal_outbox (topic, message_id, message_group, tag, message_keys, \
         properties, deliver_at_ms, body) VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
    )
    .text(topic)
    .text(&*id)
    .text(message.message_group())
    .text(message.tag())
    .text(Some(&*keys).filter(|keys| !keys.is_empty()))
    .text(message.properties().next().map(|_| &*properties))
    .bind(Value::Integer(deliver_at.map(millis)))
    .bind(Value::Bytes(message.body().to_vec()));
    DB::execute(transaction, insert).await?;
    Ok(id)
}

fn check_body(bytes: usize) -> Result<(), String> {
    match bytes {
        0 => Err("the body is empty; give it at least one byte".into()),
        1..=Message::MAX_BODY_BYTES => Ok(()),
        _ => Err(format!(
            "the body has {bytes} bytes, and the limit is 4 MiB; store it elsewhere and send a \
             reference"
        )),
    }
}

/// What [`Stored::read`] takes. A body that is too large stays in the database.
pub(crate) fn columns(dialect: Dialect) -> String {
    let (bytes, limit) = (dialect.body_bytes(), Message::MAX_BODY_BYTES);
    format!(
        "id, attempts, topic, message_id, message_group, tag, message_keys, properties, \
         deliver_at_ms, {bytes}, CASE WHEN {bytes} <= {limit} THEN body END"
    )
}

pub(crate) struct Stored {
    pub id: i64,
    pub attempts: i64,
    /// The topic and the message, or why the row is none.
    pub content: Result<(String, Message), String>,
}

impl Stored {
    pub fn read(row: &dyn Columns) -> Result<Self> {
        let texts = [2, 3, 4, 5, 6, 7].map(|column| row.bytes(column));
        let texts = texts.into_iter().collect::<Result<_>>()?;
        let content = content(texts, row.integer(8)?, row.integer(9)? as usize, row.bytes(10)?);
        Ok(Self { id: row.integer(0)?, attempts: row.integer(1)?, content })
    }
}

fn content(
    texts: Vec<Vec<u8>>,
    deliver_at_ms: i64,
    body_bytes: usize,
    body: Vec<u8>,
) -> Result<(String, Message), String> {
    check_body(body_bytes)?;
    let texts: Result<Vec<_>, _> = texts.into_iter().map(String::from_utf8).collect();
    let texts = texts.map_err(|_| "a column of text is not UTF-8; write it as UTF-8")?;
    let [topic, id, group, tag, keys, properties] = texts.try_into().expect("six were read");
    if id.is_empty() {
        return Err("the message_id is empty; give the row a unique one".into());
    }
    let mut message = Message::new(body).with_id(id).with_message_group(group).with_tag(tag);
    message = keys.split_whitespace().fold(message, Message::with_key);
    for (name, value) in parse_properties(&properties)? {
        // A number stays as it was written, since an amount may not fit a float.
        message = match serde_json::from_str::<Option<String>>(value.get()) {
            Ok(None) => message,
            Ok(Some(text)) => message.with_property(name, text),
            Err(_) if value.get().starts_with('"') => {
                return Err(format!("the property {name:?} has a broken escape; mend its JSON"));
            }
            Err(_) => message.with_property(name, value.get()),
        };
    }
    let due = UNIX_EPOCH + Duration::from_millis(deliver_at_ms.max(0) as u64);
    match deliver_at_ms {
        0 => Ok((topic, message)),
        LEAST_DELIVER_AT_MS.. => Ok((topic, message.with_deliver_at(due))),
        _ => Err(format!("deliver_at_ms is {deliver_at_ms}; give milliseconds since 1970")),
    }
}

fn parse_properties(text: &str) -> Result<BTreeMap<String, &RawValue>, String> {
    if text.trim().is_empty() {
        return Ok(BTreeMap::new());
    }
    serde_json::from_str(text).map_err(|error| {
        format!(r#"the properties cannot be read ({error}); give JSON such as {{"region":"eu"}}"#)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_property_that_is_no_string_arrives_as_it_was_written() {
        let json =
            r#"{"a": 12.50, "b": 12345678901234567890123, "c": 1e3, "d": null, "e": "\u00e9"}"#;
        let texts = ["orders", "id", "", "", "", json].map(Vec::from).into();
        let (_, message) = content(texts, 0, 1, b"m".into()).unwrap();
        assert_eq!(
            Vec::from_iter(message.properties()),
            [("a", "12.50"), ("b", "12345678901234567890123"), ("c", "1e3"), ("e", "é")]
        );
    }
}
