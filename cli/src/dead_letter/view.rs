//! A dead letter, in brief and in full.

use gimbal_client::{DeadLetter, Origin};
use serde::Serialize;
use serde_json::{Value, json};

use crate::output;
use crate::records::{Body, MessageRecord, OriginRecord};

#[derive(Serialize)]
pub struct Record<'a> {
    offset: u64,
    #[serde(flatten)]
    message: MessageRecord<'a>,
    origin: OriginRecord<'a>,
}

impl<'a> Record<'a> {
    pub fn new(letter: &'a DeadLetter) -> Self {
        Self {
            offset: letter.offset,
            message: MessageRecord::new(&letter.message),
            origin: OriginRecord::new(&letter.origin),
        }
    }
}

pub fn brief_json(letter: &DeadLetter) -> Value {
    json!({
        "offset": letter.offset,
        "id": letter.message.id(),
        "tag": letter.message.tag(),
        "keys": letter.message.keys().collect::<Value>(),
        "message_group": letter.message.message_group(),
        "origin": OriginRecord::new(&letter.origin),
    })
}

pub fn table(rows: Vec<[String; 9]>) -> String {
    output::table(
        [
            "OFFSET",
            "MESSAGE",
            "TOPIC",
            "KEYS",
            "MESSAGE GROUP",
            "TAG",
            "CAUSE",
            "SINCE",
            "ATTEMPTS",
        ],
        rows,
    )
}

pub fn row(letter: &DeadLetter) -> [String; 9] {
    let DeadLetter { offset, message, origin, .. } = letter;
    let cell = |text: Option<&str>| text.unwrap_or("-").to_owned();
    [
        offset.to_string(),
        cell(message.id()),
        origin.topic.clone(),
        cell(Some(&*message.keys().collect::<Vec<_>>().join(", ")).filter(|keys| !keys.is_empty())),
        cell(message.message_group()),
        cell(message.tag()),
        origin.exhaustion.reason.to_string(),
        output::time(origin.exhaustion.at),
        origin.attempts.to_string(),
    ]
}

pub fn full_text(letter: &DeadLetter) -> String {
    let Origin { topic, queue, offset, attempts, exhaustion, .. } = &letter.origin;
    let message = &letter.message;
    let attempts = output::count((*attempts).into(), "attempt");
    let mut fields = vec![
        ("Offset", letter.offset.to_string()),
        ("Message", message.id().unwrap_or_default().to_owned()),
        ("Origin", format!("{topic}, queue {queue}, offset {offset}")),
        ("Cause", format!("{}, after {attempts}", exhaustion.reason)),
        ("Since", output::time(exhaustion.at)),
    ];
    fields.extend(message.born_at().map(|time| ("Sent", output::time(time))));
    fields.extend(message.message_group().map(|key| ("Message group", key.to_owned())));
    fields.extend(message.tag().map(|tag| ("Tag", tag.to_owned())));
    fields.extend(message.keys().map(|key| ("Business key", key.to_owned())));
    fields
        .extend(message.properties().map(|(name, value)| ("Property", format!("{name}={value}"))));
    fields.push(match Body::new(message) {
        Body::Text(text) => ("Body", text.to_owned()),
        Body::Binary(base64) => ("Body (base64)", base64),
    });
    let lines = fields.iter().map(|(name, value)| format!("{name:15}{}", output::escape(value)));
    lines.collect::<Vec<_>>().join("\n")
}
