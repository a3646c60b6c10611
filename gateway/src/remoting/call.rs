//! One request: who sent it, what its header says, and how it may end.

use std::fmt::Display;
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use compact_str::{CompactString, ToCompactString};
use futures_util::future::{BoxFuture, ready};
use gimbal_broker::Deadline;
use gimbal_broker::classic::{Classic, Queue, RETRY_PREFIX};
use gimbal_proto::v1::{Code, Failure, Reply, Request};
use gimbal_security::{Access, Denied, Identity, Need};
use serde::de::DeserializeOwned;

use super::codes::{request, result};
use super::quirks::{self, Dialect};
use super::session::Session;
use super::wire::Frame;
use crate::arrival::Arrival;
use crate::gate::Gate;

/// Of a JSON body, whose values take many times their size in memory.
const MAX_JSON_BYTES: usize = 1 << 20;

pub type Started = Result<BoxFuture<'static, Result<Frame, Refusal>>, Refusal>;

pub struct Call {
    pub session: Arc<Session>,
    pub frame: Frame,
    pub dialect: Dialect,
    pub gate: Gate,
    pub classic: Classic,
    arrival: Arrival,
}

#[derive(Debug)]
pub struct Refusal {
    pub code: i32,
    pub cause: String,
}

impl Call {
    pub fn new(session: Arc<Session>, frame: Frame, arrival: Arrival) -> Result<Self, Refusal> {
        let gate = session.door.enter_as(|access| identify(access, &frame), session.listed())?;
        let classic = session.door.broker.classic();
        Ok(Self { dialect: Dialect::of(&frame), session, frame, gate, classic, arrival })
    }

    /// For all that the request sets in motion, however late that begins.
    pub fn deadline(&self, hold: Duration) -> Deadline {
        self.arrival.deadline(hold)
    }

    pub fn optional(&self, name: &str) -> Option<&str> {
        self.frame.fields.get(name).map(CompactString::as_str)
    }

    pub fn text(&self, name: &str) -> Result<&str, Refusal> {
        self.optional(name).ok_or_else(|| unreadable(name))
    }

    pub fn number<T: FromStr>(&self, name: &str) -> Result<T, Refusal> {
        self.text(name)?.parse().map_err(|_| unreadable(name))
    }

    pub fn number_or<T: FromStr>(&self, name: &str, default: T) -> Result<T, Refusal> {
        self.optional(name).map_or(Ok(default), |_| self.number(name))
    }

    pub fn queue(&self) -> Result<Queue, Refusal> {
        Ok(Queue { topic: self.text("topic")?.to_owned(), number: self.number("queueId")? })
    }

    pub fn json<T: DeserializeOwned>(&self) -> Result<T, Refusal> {
        if self.frame.body.len() > MAX_JSON_BYTES {
            let cause = "the request's body is over 1 MiB; spread its groups over more clients";
            return Err(Refusal::new(result::ERROR, cause));
        }
        serde_json::from_slice(&self.frame.body).map_err(|error| {
            let cause = format!(
                "the request's body cannot be read at byte {}; check the client",
                error.column()
            );
            Refusal::new(result::ERROR, cause)
        })
    }

    /// The group that the request names, if its key may read this topic for it.
    pub fn consumer_group(&self, topic: &str) -> Result<String, Refusal> {
        let group = self.text("consumerGroup")?;
        self.check_consumer(topic, group).map(|()| group.to_owned())
    }

    pub fn check_consumer(&self, topic: &str, group: &str) -> Result<(), Refusal> {
        Ok(self.gate.check(match topic.strip_prefix(RETRY_PREFIX) {
            Some(owner) if owner == group => Need::Group(group),
            Some(_) => {
                let cause = "only a group itself reads its retries; subscribe to their first topic";
                return Err(Refusal::new(result::NO_PERMISSION, cause));
            }
            None => Need::Consume { topic, group },
        })?)
    }

    /// A call of `gimbal.v1`, with its rights checked.
    pub fn ask(&self, request: Request) -> impl Future<Output = Result<Reply, Failure>> + use<> {
        self.gate.call(request, self.deadline(quirks::HOLD))
    }
}

/// A signature covers the values of all other fields, in the order of their names, and the body.
fn identify(access: &Access, frame: &Frame) -> Result<Identity, Denied> {
    // Go signs nothing that it asks a name server.
    if !access.is_on() || frame.code == request::ROUTE && !frame.fields.contains_key("AccessKey") {
        return Ok(Identity::default());
    }
    let signed = |left_out: &[&str]| {
        let fields = frame.fields.iter().filter(|(name, _)| !left_out.contains(&name.as_str()));
        let parts = fields.map(|(_, value)| value.as_bytes()).chain([&frame.body[..]]);
        Vec::from_iter(parts).concat()
    };
    let mut texts = vec![signed(&["Signature"])];
    // Go leaves out the first, and Java before 4.9.4 the second.
    for name in ["SecurityToken", "_UNIQUE_KEY_QUERY"] {
        texts.extend(frame.fields.contains_key(name).then(|| signed(&["Signature", name])));
    }
    let signature = frame.fields.get("Signature").and_then(|text| STANDARD.decode(text).ok());
    let key = frame.fields.get("AccessKey").map(CompactString::as_str);
    access.identify_classic(key, &signature.unwrap_or_default(), &texts)
}

impl Refusal {
    pub fn new(code: i32, cause: impl Into<String>) -> Self {
        Self { code, cause: cause.into() }
    }

    pub fn unexpected_reply() -> Self {
        let cause = "the master's reply does not fit the request; run one version on every broker";
        Self::new(result::ERROR, cause)
    }

    /// Whether it tells of the cluster's state, and not of the request.
    pub fn is_passing(&self) -> bool {
        matches!(self.code, result::UNAVAILABLE | result::BUSY)
    }
}

/// Never one of the codes that say "stored, but", which applications take for success.
impl From<Failure> for Refusal {
    fn from(failure: Failure) -> Self {
        let code = match failure.code() {
            Code::Unavailable
            | Code::OutcomeUnknown
            | Code::OutOfOrder
            | Code::SessionForgotten => result::UNAVAILABLE,
            Code::Overloaded => result::BUSY,
            Code::Unauthenticated | Code::Forbidden | Code::InUse => result::NO_PERMISSION,
            Code::TopicNotFound => result::NO_TOPIC,
            Code::GroupNotFound => result::NO_SUBSCRIPTION,
            Code::IllegalGroup => result::NO_GROUP,
            Code::BadRequest => result::INVALID_PARAMETER,
            Code::IllegalFilter => result::BAD_FILTER,
            Code::IllegalMessageId
            | Code::IllegalTag
            | Code::IllegalKey
            | Code::IllegalMessageGroup
            | Code::IllegalProperty
            | Code::IllegalDeliveryTime
            | Code::PropertiesTooLarge
            | Code::Corrupt
            | Code::BodyEmpty
            | Code::BodyTooLarge
            | Code::RequestTooLarge => result::ILLEGAL_MESSAGE,
            _ => result::ERROR,
        };
        Self::new(code, failure.message)
    }
}

impl Frame {
    pub fn with(mut self, name: &str, value: impl Display) -> Self {
        self.fields.insert(name.into(), value.to_compact_string());
        self
    }

    pub fn with_body(self, body: impl ToString) -> Self {
        Self { body: body.to_string().into(), ..self }
    }
}

pub fn frame(code: i32) -> Frame {
    Frame { code, language: "JAVA", version: quirks::VERSION, ..Frame::default() }
}

pub fn success() -> Frame {
    frame(result::SUCCESS)
}

pub fn at_once(reply: Frame) -> Started {
    Ok(Box::pin(ready(Ok(reply))))
}

pub fn later(reply: impl Future<Output = Result<Frame, Refusal>> + Send + 'static) -> Started {
    Ok(Box::pin(reply))
}

fn unreadable(name: &str) -> Refusal {
    Refusal::new(
        result::ERROR,
        format!("the field {name} is missing or unreadable; check the client"),
    )
}
