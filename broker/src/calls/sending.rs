use std::sync::Arc;

use bytes::{BufMut, Bytes};
use gimbal_delivery::{self as delivery, Outgoing};
use gimbal_proto::limits::{
    MAX_BATCH_MESSAGES, MAX_BODY_BYTES, MAX_MESSAGE_ID_BYTES, MAX_PROPERTIES, MAX_PROPERTY_BYTES,
    MAX_SEND_BYTES,
};
use gimbal_proto::v1::{Code, Failure, Message, Publish, Reply, SendReceipt, Sent};
use gimbal_store::record::{Fingerprint, Marks, Slot};
use prost::Message as _;
use tokio::time::Instant;
use xxhash_rust::xxh3::{xxh3_64, xxh3_128, xxh3_128_with_seed};

use super::{Answer, Calls, names};

/// Everything in a message but its body, which is far more than its other limits add up to.
const MAX_ENVELOPE_BYTES: usize = 64 << 10;

impl Calls {
    pub(super) fn send(
        self: &Arc<Self>,
        send: Publish,
        deadline: Instant,
    ) -> Result<Answer, Failure> {
        let Publish { topic, messages: contents } = send;
        names::check_user_topic(&topic)?;
        let (count, bytes) = (contents.len(), contents.iter().map(Bytes::len).sum::<usize>());
        let (mut messages, mut scratch) = (Vec::with_capacity(count), Vec::with_capacity(256));
        for (index, content) in contents.into_iter().take(MAX_BATCH_MESSAGES).enumerate() {
            messages.push(prepare(&topic, content, &mut scratch).map_err(
                |failure| match count {
                    1 => failure,
                    _ => Failure::new(
                        failure.code(),
                        format!("message {} of {count}: {failure}", index + 1),
                    ),
                },
            )?);
        }
        if count == 0 {
            return Err(Failure::new(Code::BadRequest, "a send has no message; give it 1 or more"));
        }
        if count > MAX_BATCH_MESSAGES || bytes > MAX_SEND_BYTES {
            let problem = format!(
                "a send has {count} messages of {bytes} bytes in all, and may have \
                 {MAX_BATCH_MESSAGES} of {MAX_SEND_BYTES}; split it"
            );
            return Err(Failure::new(Code::RequestTooLarge, problem));
        }
        Ok(self.ask(delivery::Request::Send { topic, messages }, deadline, |reply| {
            let delivery::Reply::Sent(slots) = reply else { return None };
            let receipt = |Slot { queue, offset }| SendReceipt { queue: queue.into(), offset };
            Some(Reply::Sent(Sent { receipts: slots.into_iter().map(receipt).collect() }))
        }))
    }
}

fn prepare(topic: &str, content: Bytes, scratch: &mut Vec<u8>) -> Result<Outgoing, Failure> {
    let message = Message::decode(content.clone()).map_err(|error| {
        Failure::new(
            Code::BadRequest,
            format!("the message cannot be read ({error}); encode a gimbal.v1.Message"),
        )
    })?;
    check_body(&message.body)?;
    check_envelope(&message, content.len() - message.body.len())?;
    if !message.message_group.is_empty() || message.deliver_at_ms != 0 {
        let problem = "ordered and delayed messages are not built yet; send without a message group or delivery time";
        return Err(Failure::new(Code::NotImplemented, problem));
    }
    Ok(Outgoing {
        fingerprint: fingerprint(topic, &message, scratch),
        marks: Marks { key: mark(&message.message_group), tag: mark(&message.tag) },
        spread: xxh3_64(message.id.as_bytes()) as u16,
        content,
    })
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

fn check_envelope(message: &Message, envelope_bytes: usize) -> Result<(), Failure> {
    check_text(&message.id, "the message id", Code::IllegalMessageId)?;
    if message.id.len() > MAX_MESSAGE_ID_BYTES {
        let problem =
            format!("the message id is longer than {MAX_MESSAGE_ID_BYTES} bytes; shorten it");
        return Err(Failure::new(Code::IllegalMessageId, problem));
    }
    if !message.tag.is_empty() {
        check_text(&message.tag, "the tag", Code::IllegalTag)?;
    }
    if message.tag.contains('|') {
        return Err(Failure::new(
            Code::IllegalTag,
            "the tag has a '|', which separates tags in a filter; leave it out",
        ));
    }
    message.keys.iter().try_for_each(|key| check_text(key, "a key", Code::IllegalKey))?;
    for property in &message.properties {
        check_text(&property.name, "a property's name", Code::IllegalProperty)?;
        if property.value.contains(char::is_control) {
            let problem = "a property's value has a control character; escape it, or move the value to the body";
            return Err(Failure::new(Code::IllegalProperty, problem));
        }
    }
    let properties = message.properties.iter().map(|it| it.name.len() + it.value.len());
    let bytes =
        properties.chain(message.keys.iter().map(String::len)).sum::<usize>() + message.tag.len();
    if message.properties.len() > MAX_PROPERTIES
        || bytes > MAX_PROPERTY_BYTES
        || envelope_bytes > MAX_ENVELOPE_BYTES
    {
        let problem = format!(
            "a message may have {MAX_PROPERTIES} properties, of 16 KiB with its tag and keys, and \
             64 KiB in all beside its body; move the rest to the body"
        );
        return Err(Failure::new(Code::PropertiesTooLarge, problem));
    }
    Ok(())
}

fn check_text(text: &str, what: &str, code: Code) -> Result<(), Failure> {
    if text.trim().is_empty() || text.contains(char::is_control) {
        return Err(Failure::new(
            code,
            format!("{what} is blank or has a control character; use printable text"),
        ));
    }
    Ok(())
}

/// Covers what a retry keeps. It renews its born time and trace context, and may list its
/// properties in another order.
fn fingerprint(topic: &str, message: &Message, scratch: &mut Vec<u8>) -> Fingerprint {
    let properties = message.properties.iter().fold(0u128, |sum, property| {
        sum.wrapping_add(xxh3_128_with_seed(
            property.value.as_bytes(),
            xxh3_64(property.name.as_bytes()),
        ))
    });
    let keys =
        message.keys.iter().fold(0u128, |sum, key| sum.wrapping_add(xxh3_128(key.as_bytes())));
    scratch.clear();
    [xxh3_128(&message.body), properties, keys]
        .into_iter()
        .for_each(|hash| scratch.put_u128_le(hash));
    scratch.put_u32_le(message.retry_count);
    for text in [topic, &message.id, &message.tag, &message.message_group] {
        scratch.put_u32_le(text.len() as u32);
        scratch.put_slice(text.as_bytes());
    }
    xxh3_128(scratch).to_le_bytes()
}

fn mark(text: &str) -> u64 {
    if text.is_empty() { 0 } else { xxh3_64(text.as_bytes()).max(1) }
}

#[cfg(test)]
mod tests {
    use gimbal_proto::v1::Property;

    use super::*;

    fn property(name: &str, value: &str) -> Property {
        Property { name: name.into(), value: value.into() }
    }

    fn prepared(topic: &str, change: impl FnOnce(&mut Message)) -> Result<Fingerprint, Code> {
        let properties = vec![property("a", "1"), property("b", "2")];
        let mut message =
            Message { id: "id".into(), body: "body".into(), properties, ..Message::default() };
        change(&mut message);
        let outgoing = prepare(topic, message.encode_to_vec().into(), &mut Vec::new());
        outgoing.map(|it| it.fingerprint).map_err(|failure| failure.code())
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
    }

    #[test]
    fn each_illegal_part_has_its_code() {
        let code = |change: fn(&mut Message)| prepared("t", change).err();
        assert_eq!(code(|it| it.body = vec![1; MAX_BODY_BYTES].into()), None);
        assert_eq!(
            code(|it| it.body = vec![1; MAX_BODY_BYTES + 1].into()),
            Some(Code::BodyTooLarge)
        );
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
