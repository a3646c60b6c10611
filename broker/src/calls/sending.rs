use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::{BufMut, Bytes};
use futures_util::FutureExt;
use gimbal_delivery::{self as delivery, Outgoing, Receipt, TopicRequest, mark};
use gimbal_proto::body;
use gimbal_proto::limits::{
    MAX_BATCH_MESSAGES, MAX_BODY_BYTES, MAX_CLASSIC_BATCH_MESSAGES, MAX_CLASSIC_PROPERTY_BYTES,
    MAX_DELAY_MS, MAX_FIRST_CHECK_MS, MAX_MESSAGE_GROUP_BYTES, MAX_MESSAGE_ID_BYTES,
    MAX_PROPERTIES, MAX_PROPERTY_BYTES, MAX_SEND_BYTES,
};
use gimbal_proto::v1::{
    self, Code, Failure, Half, Message, Property, Publish, Reply, SendReceipt, Sent,
};
use gimbal_store::record::{Fingerprint, Marks, Slot};
use prost::Message as _;
use xxhash_rust::xxh3::{xxh3_128, xxh3_128_with_seed};

use super::gathering::all_or_unknown;
use super::locator::Locator;
use super::parts::{Part, Parts, place};
use super::topics::Use;
use super::{Answer, Calls, names, unexpected_reply};
use crate::Deadline;
use crate::clock::unix_ms;

/// Everything in a message but its body, which is far more than its other limits add up to.
const MAX_ENVELOPE_BYTES: usize = 64 << 10;
const MAX_CLASSIC_ENVELOPE_BYTES: usize = 128 << 10;
/// In a classic record's properties.
const END_OF_NAME: char = '\u{1}';
const END_OF_VALUE: char = '\u{2}';

impl Calls {
    pub(super) fn send(
        self: &Arc<Self>,
        send: Publish,
        deadline: Deadline,
    ) -> Result<Answer, Failure> {
        let Publish { topic, messages: contents, half, classic_queue, sequence } = send;
        names::check_user_topic(&topic)?;
        let half = half.map(half_of).transpose()?;
        let (count, bytes) = (contents.len(), contents.iter().map(Bytes::len).sum::<usize>());
        let mut preparer = Preparer::new(&topic, half.is_some(), classic_queue.is_some());
        let max_count = classic_queue.map_or(MAX_BATCH_MESSAGES, |_| MAX_CLASSIC_BATCH_MESSAGES);
        let mut messages = Vec::with_capacity(count.min(max_count));
        for (index, content) in contents.into_iter().take(max_count).enumerate() {
            let prepared = preparer.prepare(content).map_err(|failure| match count {
                1 => failure,
                _ => Failure::new(
                    failure.code(),
                    format!("message {} of {count}: {failure}", index + 1),
                ),
            })?;
            messages.push(prepared);
        }
        if count == 0 {
            return Err(Failure::new(Code::BadRequest, "a send has no message; give it 1 or more"));
        }
        if count > max_count || bytes > MAX_SEND_BYTES {
            let problem = format!(
                "a send has {count} messages of {bytes} bytes in all, and may have \
                 {max_count} of {MAX_SEND_BYTES}; split it"
            );
            return Err(Failure::new(Code::RequestTooLarge, problem));
        }
        let sequence = sequence.map(|sequence| number(&mut messages, sequence)).transpose()?;
        self.route(topic, deadline, Use::CREATING, move |parts| {
            if let Some(queue) = classic_queue {
                return send_to_queue(&parts, queue, messages, half, sequence);
            }
            let part_of = |message: &Prepared| place(message.mark, parts.all.len());
            let first = part_of(&messages[0]);
            if messages.iter().all(|message| part_of(message) == first) {
                let sent = send_to(&parts, &parts.all[first], messages, half, sequence);
                return Ok(sent.map(|it| Ok(Reply::Sent(Sent { receipts: it? }))).boxed());
            }
            let mut shares = Vec::from_iter(parts.all.iter().map(|_| (Vec::new(), Vec::new())));
            for (index, message) in messages.into_iter().enumerate() {
                let (indexes, share) = &mut shares[part_of(&message)];
                indexes.push(index);
                share.push(message);
            }
            let (mut order, mut sends) = (Vec::with_capacity(count), Vec::new());
            for (part, (indexes, share)) in parts.all.iter().zip(shares) {
                order.extend(indexes);
                sends.extend(
                    (!share.is_empty()).then(|| send_to(&parts, part, share, half, sequence)),
                );
            }
            let sent = all_or_unknown(sends).map(move |shares| {
                let mut receipts = vec![SendReceipt::default(); count];
                for (index, receipt) in order.into_iter().zip(shares?.into_iter().flatten()) {
                    receipts[index] = receipt;
                }
                Ok(Reply::Sent(Sent { receipts }))
            });
            Ok(sent.boxed())
        })
    }
}

struct Prepared {
    outgoing: Outgoing,
    /// Of its message group, or else its id, so that a retry lands where the original did.
    mark: u64,
    /// The id of a delayed message, for its recall handle.
    delayed_id: Option<String>,
}

fn send_to(
    parts: &Parts,
    part: &Part,
    messages: Vec<Prepared>,
    half: Option<delivery::Half>,
    sequence: Option<delivery::Sequence>,
) -> impl Future<Output = Result<Vec<SendReceipt>, Failure>> + use<> {
    let mut delayed = BTreeMap::new();
    let outgoing = |(index, Prepared { outgoing, delayed_id, .. })| {
        delayed.extend(delayed_id.map(|id| (index, (outgoing.due_ms, outgoing.born_ms, id))));
        outgoing
    };
    let messages = messages.into_iter().enumerate().map(outgoing).collect();
    let (codec, numbering) = (parts.codec(part), part.numbering);
    let blank = SendReceipt::default;
    let receipt = move |(index, receipt)| match (receipt, delayed.get(&index)) {
        (
            Receipt::Queued(Slot { queue, offset }) | Receipt::Spotted(Slot { queue, offset }, _),
            _,
        ) => SendReceipt { queue: numbering.queue(queue), offset, ..blank() },
        (Receipt::Withheld(ticket), Some((due_ms, born_ms, id))) => SendReceipt {
            recall_handle: codec.recall_handle(ticket, *due_ms, *born_ms, id),
            ..blank()
        },
        (
            Receipt::Delayed { ticket, due_ms } | Receipt::Scheduled { ticket, due_ms, .. },
            Some((_, born_ms, id)),
        ) => SendReceipt {
            recall_handle: codec.recall_handle(ticket, due_ms, *born_ms, id),
            ..blank()
        },
        (
            Receipt::Withheld(ticket)
            | Receipt::Delayed { ticket, .. }
            | Receipt::Scheduled { ticket, .. },
            None,
        ) => SendReceipt { transaction_id: codec.transaction_id(ticket), ..blank() },
    };
    let send = TopicRequest::Send { messages, half, sequence, created: parts.created, spot: false };
    let asked = parts.ask_topic(part, send);
    asked.map(|reply| Ok(receipts(reply?)?.into_iter().enumerate().map(receipt).collect()))
}

fn send_to_queue(
    parts: &Parts,
    queue: i32,
    messages: Vec<Prepared>,
    half: Option<delivery::Half>,
    sequence: Option<delivery::Sequence>,
) -> Result<Answer, Failure> {
    let count = parts.queues * parts.all.len() as u32;
    let queue = u32::try_from(queue).unwrap_or((messages[0].mark % u64::from(count)) as u32);
    let (index, spread) = (queue / parts.queues, (queue % parts.queues) as u16);
    let part = parts.all.get(index as usize).ok_or_else(|| no_such_queue(count))?;
    // A classic reply has room for one recall handle.
    let delayed = match &messages[..] {
        [only] => only.delayed_id.clone().map(|id| (only.outgoing.born_ms, id)),
        _ => None,
    };
    let codec = parts.codec(part);
    let messages = messages.into_iter().map(|it| Outgoing { spread, ..it.outgoing }).collect();
    let (numbering, number) = (part.numbering, part.number);
    let nowhere = Locator::Withheld { topic_created: parts.created, part: index };
    let receipt = move |receipt| {
        let placed = |slot: Slot, locator| (numbering.queue(slot.queue), slot.offset, locator);
        let (queue, offset, locator) = match receipt {
            Receipt::Spotted(slot, spot) => placed(slot, Locator::Record { number, spot }),
            Receipt::Queued(slot) => placed(slot, nowhere),
            Receipt::Withheld(ticket) => (queue, half.map_or(0, |_| ticket.0), nowhere),
            Receipt::Delayed { .. } => (queue, 0, nowhere),
            Receipt::Scheduled { spot, .. } => (queue, 0, Locator::Record { number, spot }),
        };
        let recall_handle = match (receipt, &delayed) {
            (Receipt::Scheduled { ticket, due_ms, .. }, Some((born_ms, id))) => {
                codec.recall_handle(ticket, due_ms, *born_ms, id)
            }
            _ => String::new(),
        };
        SendReceipt {
            queue,
            offset,
            classic_offset: locator.encode(),
            recall_handle,
            ..SendReceipt::default()
        }
    };
    let send = TopicRequest::Send { messages, half, sequence, created: parts.created, spot: true };
    let sent = parts.ask_topic(part, send).map(move |reply| {
        Ok(Reply::Sent(Sent { receipts: receipts(reply?)?.into_iter().map(receipt).collect() }))
    });
    Ok(sent.boxed())
}

pub(super) fn no_such_queue(count: u32) -> Failure {
    let problem = format!("the topic has queues 0 to {}; name one of those", count - 1);
    Failure::new(Code::BadRequest, problem)
}

fn receipts(reply: delivery::Reply) -> Result<Vec<Receipt>, Failure> {
    if let delivery::Reply::Sent(receipts) = reply { Ok(receipts) } else { Err(unexpected_reply()) }
}

/// Gives each message its number in its producer's session.
fn number(
    messages: &mut [Prepared],
    sequence: v1::Sequence,
) -> Result<delivery::Sequence, Failure> {
    let v1::Sequence { session, first, lowest_awaited, after, age_ms, has_chosen_ids } = sequence;
    if session == 0
        || !(lowest_awaited.max(1)..1 << 63).contains(&first)
        || ![0, messages.len()].contains(&after.len())
    {
        let problem = "a sequence needs a session, a first number from `lowest_awaited` and 1 on, and no `after` or one for each message";
        return Err(Failure::new(Code::BadRequest, problem));
    }
    for (index, Prepared { outgoing, .. }) in messages.iter_mut().enumerate() {
        outgoing.number = first + index as u64;
        outgoing.after = after.get(index).copied().unwrap_or(0);
    }
    Ok(delivery::Sequence { session, lowest_awaited, age_ms, has_chosen_ids })
}

fn half_of(Half { client_id, first_check_ms, by_group }: Half) -> Result<delivery::Half, Failure> {
    names::check_client(&client_id)?;
    if first_check_ms > MAX_FIRST_CHECK_MS {
        return Err(Failure::new(
            Code::BadRequest,
            "a transaction's first check is at most 3 days away; give less",
        ));
    }
    Ok(delivery::Half {
        producer: mark(&client_id),
        by_group,
        first_check_ms: Some(first_check_ms).filter(|ms| *ms != 0),
    })
}

/// Checks the messages of one send, and works out what the master needs to know of each.
struct Preparer<'a> {
    topic: &'a str,
    is_half: bool,
    is_classic: bool,
    expanded_bytes: usize,
    scratch: Vec<u8>,
}

impl<'a> Preparer<'a> {
    fn new(topic: &'a str, is_half: bool, is_classic: bool) -> Self {
        Self { topic, is_half, is_classic, expanded_bytes: 0, scratch: Vec::with_capacity(256) }
    }

    fn prepare(&mut self, content: Bytes) -> Result<Prepared, Failure> {
        let envelope =
            if self.is_classic { MAX_CLASSIC_ENVELOPE_BYTES } else { MAX_ENVELOPE_BYTES };
        let message = decode(&content, envelope)?;
        // Go's replies have no body, and RocketMQ takes them.
        if !(self.is_classic && message.body.is_empty()) {
            check_body(&message.body)?;
        }
        self.check_compressed(&message)?;
        check_identity(&message)?;
        if self.is_classic {
            check_classic_properties(&message)
        } else {
            check_properties(&message)
        }?;
        self.check_delay(&message)?;
        let marks = Marks { key: mark(&message.message_group), tag: mark(&message.tag) };
        let mark = if marks.key == 0 { mark(&message.id) } else { marks.key };
        let fingerprint = self.fingerprint(&message);
        let Message { deliver_at_ms: due_ms, delay_ms, born_at_ms: born_ms, .. } = message;
        let spread = mark as u16;
        let outgoing = Outgoing {
            fingerprint,
            marks,
            spread,
            due_ms,
            delay_ms,
            born_ms,
            number: 0,
            after: 0,
            content,
        };
        Ok(Prepared {
            outgoing,
            mark,
            delayed_id: (due_ms != 0 || delay_ms != 0).then_some(message.id),
        })
    }

    /// A body that no consumer could be given is refused while its producer is listening.
    fn check_compressed(&mut self, message: &Message) -> Result<(), Failure> {
        if message.codec() != v1::Codec::None {
            self.expanded_bytes += body::expand(&message.body, message.codec())?.len();
        }
        if self.expanded_bytes > MAX_SEND_BYTES {
            let problem =
                format!("the send expands to over {} MiB; split it", MAX_SEND_BYTES >> 20);
            return Err(Failure::new(Code::RequestTooLarge, problem));
        }
        Ok(())
    }

    fn check_delay(&self, message: &Message) -> Result<(), Failure> {
        let delay_ms = match (message.delay_ms, message.deliver_at_ms) {
            (0, 0) => return Ok(()),
            (0, deliver_at_ms) => deliver_at_ms.saturating_sub(unix_ms()),
            (delay_ms, _) => delay_ms,
        };
        let problem = match delay_ms {
            _ if self.is_half => {
                "a transactional message cannot be delayed; send it without a delivery time"
            }
            _ if delay_ms > MAX_DELAY_MS => {
                "the delivery time is more than 366 days away; give an earlier one"
            }
            _ => return Ok(()),
        };
        Err(Failure::new(Code::IllegalDeliveryTime, problem))
    }

    /// Covers what a retry keeps. It renews its born time and trace context, and may list its
    /// properties in another order.
    fn fingerprint(&mut self, message: &Message) -> Fingerprint {
        let properties = message.properties.iter().fold(0u128, |sum, property| {
            sum.wrapping_add(xxh3_128_with_seed(property.value.as_bytes(), mark(&property.name)))
        });
        let keys =
            message.keys.iter().fold(0u128, |sum, key| sum.wrapping_add(xxh3_128(key.as_bytes())));
        let scratch = &mut self.scratch;
        scratch.clear();
        [xxh3_128(&message.body), properties, keys]
            .into_iter()
            .for_each(|hash| scratch.put_u128_le(hash));
        // A classic delay is among the properties, and a retry counts it from its own arrival.
        scratch.put_u64_le(match message.delay_ms {
            _ if self.is_classic => 0,
            0 => message.deliver_at_ms,
            delay_ms => delay_ms,
        });
        scratch.put_u32_le(message.retry_count);
        scratch.put_u8(self.is_half.into());
        for text in [self.topic, &message.id, &message.tag, &message.message_group] {
            scratch.put_u32_le(text.len() as u32);
            scratch.put_slice(text.as_bytes());
        }
        if message.repeat != 0 {
            scratch.put_u64_le(message.repeat);
        }
        xxh3_128(scratch).to_le_bytes()
    }
}

/// A message with just its body, which takes no memory to decode however many other fields come.
#[derive(prost::Message)]
struct BodyOnly {
    #[prost(bytes = "bytes", tag = "2")]
    body: Bytes,
}

fn decode(content: &Bytes, max_envelope_bytes: usize) -> Result<Message, Failure> {
    let unreadable = |error| {
        Failure::new(
            Code::BadRequest,
            format!("the message cannot be read ({error}); encode a gimbal.v1.Message"),
        )
    };
    if content.len() > max_envelope_bytes
        && content.len() - BodyOnly::decode(content.clone()).map_err(unreadable)?.body.len()
            > max_envelope_bytes
    {
        return Err(envelope_too_large());
    }
    Message::decode(content.clone()).map_err(unreadable)
}

fn check_body(body: &[u8]) -> Result<(), Failure> {
    match body.len() {
        0 => Err(Failure::new(Code::BodyEmpty, "the body is empty; give it at least one byte")),
        1..=MAX_BODY_BYTES => Ok(()),
        bytes => Err(Failure::new(
            Code::BodyTooLarge,
            format!(
                "the body has {bytes} bytes, and the limit is 4 MiB; store it elsewhere and send a reference"
            ),
        )),
    }
}

fn check_identity(message: &Message) -> Result<(), Failure> {
    check_text(&message.id, "the message id", Code::IllegalMessageId)?;
    if message.id.len() > MAX_MESSAGE_ID_BYTES {
        let problem =
            format!("the message id is longer than {MAX_MESSAGE_ID_BYTES} bytes; shorten it");
        return Err(Failure::new(Code::IllegalMessageId, problem));
    }
    if !message.message_group.is_empty() {
        check_text(&message.message_group, "the message group", Code::IllegalMessageGroup)?;
    }
    if message.message_group.len() > MAX_MESSAGE_GROUP_BYTES {
        let problem =
            format!("the message group is longer than {MAX_MESSAGE_GROUP_BYTES} bytes; shorten it");
        return Err(Failure::new(Code::IllegalMessageGroup, problem));
    }
    Ok(())
}

/// RocketMQ takes from a classic producer whatever its protocol can carry.
fn check_classic_properties(message: &Message) -> Result<(), Failure> {
    let mut bytes = message.id.len() + message.tag.len() + message.message_group.len();
    let mut has_separator = message.tag.contains(END_OF_VALUE);
    for key in &message.keys {
        bytes += key.len() + 1;
        has_separator |= key.contains(END_OF_VALUE);
    }
    for Property { name, value } in &message.properties {
        bytes += name.len() + value.len() + 2;
        has_separator |= name.contains([END_OF_NAME, END_OF_VALUE]) || value.contains(END_OF_VALUE);
    }
    if has_separator {
        let problem = "the characters U+0001 and U+0002 separate properties; leave them out";
        return Err(Failure::new(Code::IllegalProperty, problem));
    }
    if bytes > MAX_CLASSIC_PROPERTY_BYTES {
        let problem = format!(
            "the properties have {bytes} bytes with the id, tag and keys, and the limit is \
             {MAX_CLASSIC_PROPERTY_BYTES}; move some to the body"
        );
        return Err(Failure::new(Code::PropertiesTooLarge, problem));
    }
    Ok(())
}

fn check_properties(message: &Message) -> Result<(), Failure> {
    if !message.tag.is_empty() {
        check_text(&message.tag, "the tag", Code::IllegalTag)?;
    }
    if message.tag.contains('|') {
        return Err(Failure::new(
            Code::IllegalTag,
            "the tag has a '|', which separates tags in a filter; leave it out",
        ));
    }
    for key in message.keys.iter().filter(|key| !key.is_empty()) {
        check_text(key, "a key", Code::IllegalKey)?;
    }
    for property in &message.properties {
        if property.name.contains(char::is_control) || property.value.contains(char::is_control) {
            let problem =
                "a property has a control character; escape it, or move the value to the body";
            return Err(Failure::new(Code::IllegalProperty, problem));
        }
    }
    let properties = message.properties.iter().map(|it| it.name.len() + it.value.len());
    let bytes =
        properties.chain(message.keys.iter().map(String::len)).sum::<usize>() + message.tag.len();
    if message.properties.len() > MAX_PROPERTIES || bytes > MAX_PROPERTY_BYTES {
        return Err(envelope_too_large());
    }
    Ok(())
}

fn envelope_too_large() -> Failure {
    let problem = format!(
        "a message may have {MAX_PROPERTIES} properties, of 16 KiB with its tag and keys, and \
         64 KiB in all beside its body; move the rest to the body"
    );
    Failure::new(Code::PropertiesTooLarge, problem)
}

fn check_text(text: &str, what: &str, code: Code) -> Result<(), Failure> {
    // To RocketMQ, a no-break space is not blank.
    let is_blank =
        |it: char| it.is_whitespace() && !['\u{a0}', '\u{2007}', '\u{202f}'].contains(&it);
    if text.chars().all(is_blank) || text.contains(char::is_control) {
        return Err(Failure::new(
            code,
            format!("{what} is blank or has a control character; use printable text"),
        ));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn property(name: &str, value: &str) -> Property {
        Property { name: name.into(), value: value.into() }
    }

    fn prepared(topic: &str, change: impl FnOnce(&mut Message)) -> Result<Fingerprint, Code> {
        let properties = vec![property("a", "1"), property("b", "2")];
        let mut message =
            Message { id: "id".into(), body: "body".into(), properties, ..Message::default() };
        change(&mut message);
        let outgoing = Preparer::new(topic, false, false).prepare(message.encode_to_vec().into());
        outgoing.map(|it| it.outgoing.fingerprint).map_err(|failure| failure.code())
    }

    #[test]
    fn a_retry_keeps_its_fingerprint_and_another_message_does_not() {
        let original = prepared("t", |_| ());
        assert_eq!(prepared("t", |it| it.born_at_ms = 5), original);
        assert_eq!(prepared("t", |it| it.properties.reverse()), original);
        assert_ne!(prepared("other", |_| ()), original);
        assert_ne!(prepared("t", |it| it.id = "other".into()), original);
        assert_ne!(prepared("t", |it| it.body = "other".into()), original);
        assert_ne!(
            prepared("t", |it| it.properties = vec![property("a", "2"), property("b", "1")]),
            original
        );
        assert_ne!(prepared("t", |it| it.retry_count = 1), original);
        assert_ne!(prepared("t", |it| it.repeat = 1), original);
    }

    #[test]
    fn the_compressed_bodies_of_one_send_are_bounded_together() {
        let mut zipped = Vec::new();
        let zeros = std::io::Read::take(std::io::repeat(0), MAX_BODY_BYTES as u64);
        let mut encoder = flate2::read::GzEncoder::new(zeros, flate2::Compression::fast());
        std::io::copy(&mut encoder, &mut zipped).unwrap();
        let (body, codec) = (zipped.into(), v1::Codec::Gzip.into());
        let large = Message { id: "id".into(), body, codec, ..Message::default() }.encode_to_vec();
        let mut preparer = Preparer::new("t", false, false);
        let mut refusal = || preparer.prepare(large.clone().into()).err().map(|it| it.code());
        (0..MAX_SEND_BYTES / MAX_BODY_BYTES).for_each(|_| assert_eq!(refusal(), None));
        assert_eq!(refusal(), Some(Code::RequestTooLarge));
    }

    #[test]
    fn each_illegal_part_has_its_code() {
        let code = |change: fn(&mut Message)| prepared("t", change).err();
        assert_eq!(code(|it| it.body = vec![1; MAX_BODY_BYTES].into()), None);
        assert_eq!(
            code(|it| it.body = vec![1; MAX_BODY_BYTES + 1].into()),
            Some(Code::BodyTooLarge)
        );
        assert_eq!(code(|it| it.deliver_at_ms = unix_ms() + MAX_DELAY_MS - 1000), None);
        assert_eq!(code(|it| it.deliver_at_ms = u64::MAX), Some(Code::IllegalDeliveryTime));
        assert_eq!(code(|it| it.message_group = "k".repeat(257)), Some(Code::IllegalMessageGroup));
        assert_eq!(code(|it| it.body.clear()), Some(Code::BodyEmpty));
        assert_eq!(code(|it| it.id = " ".into()), Some(Code::IllegalMessageId));
        assert_eq!(code(|it| it.tag = "a|b".into()), Some(Code::IllegalTag));
        assert_eq!(code(|it| it.keys = vec!["a\n".into()]), Some(Code::IllegalKey));
        assert_eq!(code(|it| it.properties[0].value = "\u{2}".into()), Some(Code::IllegalProperty));
        assert_eq!(
            code(|it| it.properties = vec![property("a", ""); 129]),
            Some(Code::PropertiesTooLarge)
        );
        assert_eq!(code(|it| it.born_host = "h".repeat(70_000)), Some(Code::PropertiesTooLarge));
    }
}
