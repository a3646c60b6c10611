//! Sends: single, batched, delayed and half, and those that stand for a retry or a reply.

use std::collections::BTreeMap;

use futures_util::FutureExt;
use gimbal_broker::classic::{RETRY_PREFIX, Retry};
use gimbal_proto::limits::{DEFAULT_QUEUES, MAX_BATCH_MESSAGES};
use gimbal_proto::v1::{
    Code, Codec, Failure, Half, Message, Property, Publish, Reply, Request, SendReceipt,
};
use gimbal_security::Need;
use prost::Message as _;

use super::call::{Call, Refusal, Started, later, success};
use super::codes::{flag, request, result};
use super::quirks::{self, HOLD, LONG_HOLD};
use super::record::{OFFSET_PROPERTY, offset_id};
use super::wire::{self, Frame, Item, ONE_WAY};
use super::{REGION, pull, replies, route, transactions};
use crate::metrics::unix_ms;

/// These become fields of the stored message, or tell of an earlier journey.
const NOT_STORED: [&str; 17] = [
    "UNIQ_KEY",
    "TAGS",
    "KEYS",
    "__SHARDINGKEY",
    "WAIT",
    "TRAN_MSG",
    "PGROUP",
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
];

type Properties<'a> = BTreeMap<&'a str, &'a str>;

/// The compact form of a send has a letter for each name.
struct Header<'a> {
    call: &'a Call,
    is_compact: bool,
}

impl<'a> Header<'a> {
    fn new(call: &'a Call) -> Self {
        Self { call, is_compact: ![request::SEND, request::SEND_REPLY].contains(&call.frame.code) }
    }

    fn name(&self, letter: &'static str, long: &'static str) -> &'static str {
        if self.is_compact { letter } else { long }
    }

    fn topic(&self) -> Result<&'a str, Refusal> {
        self.call.text(self.name("b", "topic"))
    }

    fn properties(&self) -> Properties<'a> {
        wire::properties(self.call.optional(self.name("i", "properties")).unwrap_or_default())
            .collect()
    }

    fn number(&self, letter: &'static str, long: &'static str) -> Result<i64, Refusal> {
        self.call.number_or(self.name(letter, long), 0)
    }

    fn is_batch(&self) -> bool {
        self.call.frame.code == request::SEND_BATCH
            || self.call.optional(self.name("m", "batch")) == Some("true")
    }

    fn single(&self, properties: &Properties<'_>) -> Result<Message, Refusal> {
        let system_flag = self.number("f", "sysFlag")? as i32;
        let codec = match system_flag & flag::CODEC {
            _ if system_flag & flag::COMPRESSED == 0 => Codec::None,
            flag::LZ4 => Codec::Lz4,
            flag::ZSTD => Codec::Zstd,
            _ => Codec::Zlib,
        };
        let body = self.call.frame.body.clone();
        let flag = self.number("h", "flag")? as i32;
        Ok(Message { body, flag, codec: codec.into(), ..self.message(properties)? })
    }

    fn batch(&self) -> Result<Vec<Message>, Refusal> {
        let items = wire::batch(self.call.frame.body.clone()).take(MAX_BATCH_MESSAGES + 1);
        let message = |item: Option<Item>| {
            let Item { flag, body, properties } =
                item.ok_or_else(|| illegal("the batch is cut short; check the client"))?;
            Ok(Message { body, flag, ..self.message(&wire::properties(&properties).collect())? })
        };
        items.map(message).collect()
    }

    /// Without its body.
    fn message(&self, properties: &Properties<'_>) -> Result<Message, Refusal> {
        let text = |name| properties.get(name).copied().unwrap_or_default();
        let (deliver_at_ms, delay_ms) = timing(properties)?;
        let own = properties.iter().filter(|(name, _)| !NOT_STORED.contains(name));
        Ok(Message {
            id: match text("UNIQ_KEY") {
                "" => format!("{:032X}", fastrand::u128(..)),
                id => id.to_owned(),
            },
            tag: text("TAGS").to_owned(),
            keys: text("KEYS").split_whitespace().map(str::to_owned).collect(),
            message_group: text("__SHARDINGKEY").to_owned(),
            // A received message that is sent on has the offset at which it was read among these, and
            // so does not pass for a repeat of its first send.
            properties: own
                .map(|(name, value)| Property { name: (*name).into(), value: (*value).into() })
                .collect(),
            deliver_at_ms,
            delay_ms,
            born_at_ms: self.number("g", "bornTimestamp")?.max(0) as u64,
            born_host: self.call.session.door.visit.address().to_string(),
            retry_count: self.number("j", "reconsumeTimes")?.clamp(0, i32::MAX.into()) as u32,
            ..Message::default()
        })
    }
}

pub fn send(call: Call) -> Started {
    let header = Header::new(&call);
    let (topic, properties) = (header.topic()?, header.properties());
    if let Some(group) = topic.strip_prefix(RETRY_PREFIX) {
        return send_back(&header, group, &properties);
    }
    call.gate.check(Need::Send(topic))?;
    let mut messages =
        if header.is_batch() { header.batch()? } else { vec![header.single(&properties)?] };
    let half = (properties.get("TRAN_MSG") == Some(&"true"))
        .then(|| half(&header, &properties))
        .transpose()?;
    if half.is_some() {
        // As in RocketMQ, a transaction overrides a delay.
        for message in &mut messages {
            (message.deliver_at_ms, message.delay_ms) = (0, 0);
        }
    }
    replies::expect(&call, &properties)?;
    store(&header, messages, half)
}

/// The answer to a request. It goes through the log, since its requester may be on any node.
pub fn reply(call: Call) -> Started {
    let header = Header::new(&call);
    let properties = header.properties();
    let Some(requester) = properties
        .get("REPLY_TO_CLIENT")
        .filter(|_| header.topic().ok() == Some(route::REPLY_TOPIC))
    else {
        return Err(illegal(
            "a reply must name its requester, and go to DefaultCluster_REPLY_TOPIC",
        ));
    };
    call.gate.check(Need::Send(route::REPLY_TOPIC))?;
    let tag = replies::tag_of(requester);
    let message = Message { tag, deliver_at_ms: 0, delay_ms: 0, ..header.single(&properties)? };
    store(&header, vec![message], None)
}

fn half(header: &Header<'_>, properties: &Properties<'_>) -> Result<Half, Refusal> {
    let group = header.call.text(header.name("a", "producerGroup"));
    let group = properties.get("PGROUP").copied().map_or(group, Ok)?;
    let immunity_s =
        number(properties, "CHECK_IMMUNITY_TIME_IN_SECONDS")?.unwrap_or(0).max(0) as u64;
    let client_id = transactions::answer_for(header.call, group)?;
    Ok(Half { client_id, first_check_ms: immunity_s.saturating_mul(1000), by_group: true })
}

fn store(header: &Header<'_>, messages: Vec<Message>, half: Option<Half>) -> Started {
    let Call { session, gate, frame, .. } = header.call;
    let (topic, session, gate) = (header.topic()?.to_owned(), session.clone(), gate.clone());
    let transaction_id = half.as_ref().and(messages.first()).map(|message| message.id.clone());
    // Requesters read only the first queue of the replies.
    let queue = if topic == route::REPLY_TOPIC {
        0
    } else {
        header.call.number(header.name("e", "queueId"))?
    };
    let unmade_queues = unmade_queues(header, &topic)?;
    let publish = Publish {
        sequence: None,
        topic,
        messages: messages.iter().map(|message| message.encode_to_vec().into()).collect(),
        half,
        classic_queue: Some(queue),
    };
    let is_one_way = frame.flag & ONE_WAY != 0;
    let deadline = header.call.deadline(if is_one_way { LONG_HOLD } else { HOLD });
    let host = session.store_host;
    let mut sent = match unmade_queues {
        None => gate.call(Request::Send(publish), deadline).boxed(),
        Some(queues) => Box::pin(async move {
            route::create(&session, &publish.topic, queues, deadline).await?;
            gate.call(Request::Send(publish), deadline).await
        }),
    };
    if is_one_way {
        // Its client has not given it up by hanging up, so it must outlive the connection.
        let stopping = |_| Failure::new(Code::OutcomeUnknown, "this broker is stopping");
        sent = tokio::spawn(sent).map(move |sent| sent.map_err(stopping)?).boxed();
    }
    later(async move {
        let Reply::Sent(sent) = sent.await? else { return Err(Refusal::unexpected_reply()) };
        let ids = Vec::from_iter(sent.receipts.iter().map(|it| offset_id(host, it.classic_offset)));
        let reply =
            receipt(ids.join(","), sent.receipts.first().ok_or_else(Refusal::unexpected_reply)?);
        Ok(transaction_id.into_iter().fold(reply, |reply, id| reply.with("transactionId", id)))
    })
}

/// How many queues the topic gets, if this send makes it. A producer that found no route has already
/// spread its keys over the number that it names.
fn unmade_queues(header: &Header<'_>, topic: &str) -> Result<Option<u32>, Refusal> {
    let Call { session, classic, .. } = header.call;
    Ok(match () {
        () if session.door.broker.view().topic(topic).is_some() => None,
        () if route::is_built_in(topic) => Some(1),
        () if !classic.creates_topics() => None,
        () => {
            let name = header.name("d", "defaultTopicQueueNums");
            Some(header.call.number_or(name, DEFAULT_QUEUES)?.clamp(1, DEFAULT_QUEUES))
        }
    })
}

/// A consumer sends to its retry topic when a send-back has failed, or when it is orderly and out of
/// attempts. The message still has the offset at which it was read.
fn send_back(header: &Header<'_>, group: &str, properties: &Properties<'_>) -> Started {
    let offset = properties.get(OFFSET_PROPERTY).and_then(|offset| offset.parse().ok()).ok_or_else(|| {
        illegal("a retry topic takes only messages that its group has received; send a delayed one instead")
    })?;
    let retries = header.call.number_or(header.name("l", "maxReconsumeTimes"), -1)?;
    // The level that it names is only its copy of the default ladder.
    let attempts = header.number("j", "reconsumeTimes")?.clamp(0, i32::MAX.into()) as u32;
    let sent = pull::retry(header.call, group, offset, Retry::UnlessOrderly { attempts }, retries)?;
    let id = offset_id(header.call.session.store_host, offset);
    later(async move { Ok(sent.await.map(|()| receipt(id, &SendReceipt::default()))?) })
}

fn receipt(offset_ids: String, first: &SendReceipt) -> Frame {
    let placed = success().with("queueId", first.queue).with("queueOffset", first.offset);
    placed.with("msgId", offset_ids).with("MSG_REGION", REGION).with("TRACE_ON", true)
}

/// The due time, and the delay if that is only an estimate; 0 for none. The first of these properties
/// that is there counts.
fn timing(properties: &Properties<'_>) -> Result<(u64, u64), Refusal> {
    let read = |name| Ok::<_, Refusal>(number(properties, name)?.map(|it| it.max(0) as u64));
    let level = number(properties, "DELAY")?.and_then(quirks::delay_ms);
    let seconds = read("TIMER_DELAY_SEC")?.map(|seconds| seconds.saturating_mul(1000));
    Ok(match level.or(seconds).or(read("TIMER_DELAY_MS")?) {
        Some(0) => (0, 0),
        Some(delay_ms) => (unix_ms().saturating_add(delay_ms), delay_ms),
        None => (read("TIMER_DELIVER_MS")?.unwrap_or(0), 0),
    })
}

fn number(properties: &Properties<'_>, name: &str) -> Result<Option<i64>, Refusal> {
    let parsed = properties.get(name).map(|text| text.parse()).transpose();
    parsed.map_err(|_| illegal(format!("the property {name} is no whole number; correct it")))
}

fn illegal(cause: impl Into<String>) -> Refusal {
    Refusal::new(result::ILLEGAL_MESSAGE, cause)
}
