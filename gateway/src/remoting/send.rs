//! Sends: single, batched, delayed and half, and those that stand for a retry or a reply.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};

use futures_util::FutureExt;
use gimbal_broker::classic::{RETRY_PREFIX, Retry};
use gimbal_proto::limits::{DEFAULT_QUEUES, MAX_CLASSIC_BATCH_MESSAGES};
use gimbal_proto::v1::{Code, Codec, Failure, Half, Message, Publish, Reply, Request, SendReceipt};
use gimbal_security::Need;
use prost::Message as _;
use tokio::time::Instant;

use super::call::{Call, Refusal, Started, later, success};
use super::codes::{flag, request, result};
use super::properties::{self, PRODUCER_GROUP, Properties, TRANSACTIONAL, property};
use super::quirks::{HOLD, LONG_HOLD};
use super::record::offset_id;
use super::wire::{self, Frame, Item, ONE_WAY};
use super::{REGION, delays, pull, repeats, replies, route, transactions};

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

    fn property_text(&self) -> &'a str {
        self.call.optional(self.name("i", "properties")).unwrap_or_default()
    }

    fn properties(&self) -> Properties<'a> {
        wire::properties(self.property_text()).collect()
    }

    /// What stays the same when a message is sent again. A batch gets new properties of its own.
    fn content_hash(&self, topic: &str) -> u64 {
        let properties = if self.is_batch() { "" } else { self.property_text() };
        let mut hasher = DefaultHasher::new();
        (topic, properties, crc32fast::hash(&self.call.frame.body)).hash(&mut hasher);
        hasher.finish()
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
        Ok(Message { body, flag, codec: codec.into(), ..self.common()?.message(properties)? })
    }

    fn batch(&self) -> Result<Vec<Message>, Refusal> {
        let items = wire::batch(self.call.frame.body.clone()).take(MAX_CLASSIC_BATCH_MESSAGES + 1);
        let common = self.common()?;
        let message = |item: Option<Item>| {
            let Item { flag, body, properties } =
                item.ok_or_else(|| illegal("the batch is cut short; check the client"))?;
            Ok(Message { body, flag, ..common.message(&wire::properties(&properties).collect())? })
        };
        items.map(message).collect()
    }

    fn common(&self) -> Result<Common, Refusal> {
        Ok(Common {
            born_at_ms: self.number("g", "bornTimestamp")?.max(0) as u64,
            born_host: self.call.session.door.visit.address().to_string(),
            retry_count: self.number("j", "reconsumeTimes")?.clamp(0, i32::MAX.into()) as u32,
        })
    }
}

/// What the header says of every message of a batch.
struct Common {
    born_at_ms: u64,
    born_host: String,
    retry_count: u32,
}

impl Common {
    /// Without its body.
    fn message(&self, properties: &Properties<'_>) -> Result<Message, Refusal> {
        let (deliver_at_ms, delay_ms) = delays::timing(properties)?;
        Ok(Message {
            deliver_at_ms,
            delay_ms,
            born_at_ms: self.born_at_ms,
            born_host: self.born_host.clone(),
            retry_count: self.retry_count,
            ..properties::to_message(properties)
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
    let half = match transaction_group(&header, &properties)? {
        Some(group) => {
            for message in &mut messages {
                // As in RocketMQ, a transaction overrides a delay.
                (message.deliver_at_ms, message.delay_ms) = (0, 0);
                message
                    .properties
                    .extend([property(TRANSACTIONAL, "true"), property(PRODUCER_GROUP, group)]);
            }
            Some(half(&call, group, &properties)?)
        }
        None => None,
    };
    replies::expect(&call, &properties)?;
    store(&header, &properties, topic, messages, half)
}

/// The answer to a request. It goes through the log, since its requester may be on any node.
pub fn reply(call: Call) -> Started {
    let header = Header::new(&call);
    let (topic, properties) = (header.topic()?, header.properties());
    let Some(requester) =
        properties.get("REPLY_TO_CLIENT").filter(|_| route::is_for_replies(topic))
    else {
        return Err(illegal(
            "a reply must name its requester, and go to DefaultCluster_REPLY_TOPIC",
        ));
    };
    call.gate.check(Need::Send(route::REPLY_TOPIC))?;
    let message = replies::address(header.single(&properties)?, topic, requester);
    store(&header, &properties, route::REPLY_TOPIC, vec![message], None)
}

/// Of a half message.
fn transaction_group<'a>(
    header: &Header<'a>,
    properties: &Properties<'a>,
) -> Result<Option<&'a str>, Refusal> {
    if properties.get(TRANSACTIONAL) != Some(&"true") {
        return Ok(None);
    }
    let (named, sender) =
        (properties.get(PRODUCER_GROUP).copied(), header.name("a", "producerGroup"));
    // A committed message that is sent on is still marked as that of its first producer, who would
    // never be told to commit it.
    if properties.contains_key(properties::OFFSET) && named != header.call.optional(sender) {
        return Ok(None);
    }
    named.map_or_else(|| header.call.text(sender), Ok).map(Some)
}

fn half(call: &Call, group: &str, properties: &Properties<'_>) -> Result<Half, Refusal> {
    let text = |name: &str| properties.get(name).copied();
    let immunity_s = delays::number(&text, "CHECK_IMMUNITY_TIME_IN_SECONDS")?.unwrap_or(0);
    let client_id = transactions::answer_for(call, group)?;
    Ok(Half { client_id, first_check_ms: immunity_s.saturating_mul(1000), by_group: true })
}

fn store(
    header: &Header<'_>,
    properties: &Properties<'_>,
    topic: &str,
    mut messages: Vec<Message>,
    half: Option<Half>,
) -> Started {
    let Call { session, gate, frame, .. } = header.call;
    let is_one_way = frame.flag & ONE_WAY != 0;
    let (content, repeats_until) =
        (header.content_hash(topic), header.call.deadline(repeats::WITHIN).at);
    // No client retries a one-way send.
    let repeat = if is_one_way {
        repeats::fresh_number()
    } else {
        session.known().repeats.number(content, repeats_until, Instant::now())
    };
    set_apart(&mut messages, repeat);
    let own_id = properties.get(properties::ID).map(|id| (*id).to_owned());
    let transaction_id = own_id.or_else(|| Some(half.as_ref().and(messages.first())?.id.clone()));
    let timer_topic = (delays::is_timer(properties)
        && messages.iter().any(|it| it.deliver_at_ms != 0))
    .then(|| topic.to_owned());
    // Requesters read only the first queue of the replies.
    let queue = if topic == route::REPLY_TOPIC {
        0
    } else {
        header.call.number(header.name("e", "queueId"))?
    };
    let unmade_queues = unmade_queues(header, topic)?;
    let publish = Publish {
        sequence: None,
        topic: topic.to_owned(),
        messages: messages.iter().map(|message| message.encode_to_vec().into()).collect(),
        half,
        classic_queue: Some(queue),
    };
    let deadline = header.call.deadline(if is_one_way { LONG_HOLD } else { HOLD });
    let mut sent = match unmade_queues {
        None => gate.call(Request::Send(publish), deadline).boxed(),
        Some(queues) => {
            let (session, gate) = (session.clone(), gate.clone());
            Box::pin(async move {
                route::create(&session, &publish.topic, queues, deadline).await?;
                gate.call(Request::Send(publish), deadline).await
            })
        }
    };
    if is_one_way {
        // Its client has not given it up by hanging up, so it must outlive the connection.
        let stopping = |_| Failure::new(Code::OutcomeUnknown, "this broker is stopping");
        sent = tokio::spawn(sent).map(move |sent| sent.map_err(stopping)?).boxed();
    }
    let session = session.clone();
    later(async move {
        let sent = sent.await.inspect_err(|_| session.known().repeats.note_failure(content))?;
        let Reply::Sent(sent) = sent else { return Err(Refusal::unexpected_reply()) };
        session.known().repeats.note_success(content, repeats_until, Instant::now());
        let first = sent.receipts.first().ok_or_else(Refusal::unexpected_reply)?;
        let ids = sent.receipts.iter().map(|it| offset_id(session.store_host, it.classic_offset));
        let mut reply = receipt(Vec::from_iter(ids).join(","), first);
        if let Some(id) = transaction_id {
            reply = reply.with("transactionId", id);
        }
        if let Some(topic) = timer_topic.filter(|_| !first.recall_handle.is_empty()) {
            reply = reply.with("recallHandle", delays::recall_handle(&topic, &first.recall_handle));
        }
        Ok(reply)
    })
}

/// From earlier sends, and from each other if a batch lists one message twice.
fn set_apart(messages: &mut [Message], repeat: u64) {
    if let [message] = messages {
        message.repeat = repeat;
        return;
    }
    let mut copies = HashMap::new();
    for Message { id, repeat: own, .. } in messages {
        let earlier = copies.entry(id.as_str()).and_modify(|count| *count += 1).or_insert(0);
        *own = repeat.wrapping_add(*earlier);
    }
}

/// How many queues the topic gets, if this send makes it. A producer that found no route has already
/// spread its keys over the number that it names.
fn unmade_queues(header: &Header<'_>, topic: &str) -> Result<Option<u32>, Refusal> {
    let Call { session, classic, .. } = header.call;
    Ok(match () {
        () if session.door.broker.view().topic(topic).is_some() => None,
        () if route::is_built_in(topic) => Some(1),
        () if !classic.creates_topics() => None,
        () if topic == route::TEMPLATE_TOPIC => Some(DEFAULT_QUEUES),
        () => {
            let name = header.name("d", "defaultTopicQueueNums");
            Some(header.call.number_or(name, DEFAULT_QUEUES)?.clamp(1, DEFAULT_QUEUES))
        }
    })
}

/// A consumer sends to its retry topic when a send-back has failed, or when it is orderly and out of
/// attempts. The message still has the offset at which it was read.
fn send_back(header: &Header<'_>, group: &str, properties: &Properties<'_>) -> Started {
    let offset = properties.get(properties::OFFSET).and_then(|offset| offset.parse().ok()).ok_or_else(|| {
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

fn illegal(cause: impl Into<String>) -> Refusal {
    Refusal::new(result::ILLEGAL_MESSAGE, cause)
}
