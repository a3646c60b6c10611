//! Messages and their origins, as JSON.

use std::collections::BTreeMap;

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use gimbal_client::{Message, Origin};
use serde::Serialize;

use crate::output::unix_ms;

#[derive(Serialize)]
pub struct MessageRecord<'a> {
    id: Option<&'a str>,
    #[serde(flatten)]
    body: Body<'a>,
    tag: Option<&'a str>,
    keys: Vec<&'a str>,
    properties: BTreeMap<&'a str, &'a str>,
    message_group: Option<&'a str>,
    deliver_at_ms: Option<u64>,
    born_at_ms: Option<u64>,
    born_host: Option<&'a str>,
    trace_context: Option<&'a str>,
}

impl<'a> MessageRecord<'a> {
    pub fn new(message: &'a Message) -> Self {
        Self {
            id: message.id(),
            body: Body::new(message),
            tag: message.tag(),
            keys: message.keys().collect(),
            properties: message.properties().collect(),
            message_group: message.message_group(),
            deliver_at_ms: message.deliver_at().map(unix_ms),
            born_at_ms: message.born_at().map(unix_ms),
            born_host: message.born_host(),
            trace_context: message.trace_context(),
        }
    }
}

#[derive(Serialize)]
pub enum Body<'a> {
    #[serde(rename = "body")]
    Text(&'a str),
    #[serde(rename = "body_base64")]
    Binary(String),
}

impl<'a> Body<'a> {
    pub fn new(message: &'a Message) -> Self {
        str::from_utf8(message.body())
            .map_or_else(|_| Self::Binary(BASE64.encode(message.body())), Self::Text)
    }
}

#[derive(Serialize)]
pub struct OriginRecord<'a> {
    topic: &'a str,
    queue: u32,
    offset: u64,
    attempts: u32,
    cause: String,
    at_ms: u64,
}

impl<'a> OriginRecord<'a> {
    pub fn new(origin: &'a Origin) -> Self {
        Self {
            topic: &origin.topic,
            queue: origin.queue,
            offset: origin.offset,
            attempts: origin.attempts,
            cause: origin.exhaustion.reason.to_string(),
            at_ms: unix_ms(origin.exhaustion.at),
        }
    }
}
