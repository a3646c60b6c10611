//! SendMessage.

use bytes::Bytes;
use gimbal_proto::limits::MAX_SEND_BYTES;
use gimbal_proto::rocketmq::{
    Code, Encoding, Message, MessageType, SendMessageResponse, SendResultEntry, Status,
    SystemProperties,
};
use gimbal_proto::v1::{self, Codec, Property, Publish, Reply, Request, SendReceipt};
use prost::Message as _;

use super::caller::Caller;
use super::status::{self, Unbuilt};
use super::{body, digest, names, read, time};

/// A batch is stored or refused whole, so every entry has the status of the call.
pub async fn send(caller: Caller, encoded: Vec<Bytes>) -> SendMessageResponse {
    let id = |message: &Message| Some(message.system_properties.as_ref()?.message_id.clone());
    let mut ids = Vec::with_capacity(encoded.len());
    // One message is decoded at a time: it can take many times its size on the wire.
    let mut messages = encoded
        .into_iter()
        .map(read::message)
        .inspect(|it| ids.push(it.as_ref().ok().and_then(id)));
    let publish = publish(&mut messages);
    // Those after a refused one have entries too.
    messages.for_each(drop);
    let (receipts, refusal) = match async { store(&caller, publish?).await }.await {
        Ok(receipts) => (receipts, None),
        Err(refusal) => (Vec::new(), Some(refusal)),
    };
    let status = Some(caller.status(refusal));
    let entries = ids.into_iter().enumerate().map(|(index, id)| SendResultEntry {
        status: status.clone(),
        message_id: id.unwrap_or_default(),
        offset: receipts.get(index).map_or(0, |receipt| receipt.offset as i64),
        ..SendResultEntry::default()
    });
    SendMessageResponse { entries: entries.collect(), status }
}

async fn store(caller: &Caller, publish: Publish) -> Result<Vec<SendReceipt>, Status> {
    match caller.call(Request::Send(publish)).await? {
        Reply::Sent(sent) => Ok(sent.receipts),
        _ => Err(status::unexpected_reply()),
    }
}

fn publish(mut messages: impl Iterator<Item = Result<Message, Status>>) -> Result<Publish, Status> {
    let Some(first) = messages.next().transpose()? else {
        return Err(Status::new(Code::MessageCorrupted, "the send holds no message: add one"));
    };
    let topic = names::topic(first.topic.as_ref())?;
    let mut encoded = Vec::new();
    let mut expanded_bytes = 0;
    for message in [Ok(first)].into_iter().chain(messages) {
        let message = message?;
        if message.topic.as_ref().is_none_or(|other| other.name != topic) {
            let cause = "the messages of one send name different topics: send each topic's apart";
            return Err(Status::new(Code::MessageCorrupted, cause));
        }
        let stored = to_stored(message)?;
        if stored.codec() != Codec::None {
            // A body that no consumer could be given is refused while its producer is listening.
            expanded_bytes += body::expand(&stored.body, stored.codec())?.len();
        }
        if expanded_bytes > MAX_SEND_BYTES {
            let cause = format!("the send expands to over {} MiB: split it", MAX_SEND_BYTES >> 20);
            return Err(Status::new(Code::PayloadTooLarge, cause));
        }
        encoded.push(stored.encode_to_vec().into());
    }
    Ok(Publish { topic, messages: encoded })
}

fn to_stored(message: Message) -> Result<v1::Message, Status> {
    let system = message.system_properties.unwrap_or_default();
    check_supported(message_type(&system)?)?;
    if let Some(digest) = &system.body_digest {
        digest::verify(digest, &message.body)?;
    }
    let codec = match Encoding::try_from(system.body_encoding) {
        Ok(Encoding::Unspecified | Encoding::Identity) => Codec::None,
        Ok(Encoding::Gzip) => Codec::Gzip,
        Err(_) => {
            let cause = "the body encoding is unknown: use IDENTITY or GZIP";
            return Err(Status::new(Code::MessageCorrupted, cause));
        }
    };
    let mut properties = Vec::with_capacity(message.user_properties.len());
    for (name, value) in message.user_properties {
        names::check_property(&name)?;
        properties.push(Property { name, value });
    }
    // A map has no order, and a repeated send is recognised by its bytes.
    properties.sort_unstable_by(|left, right| left.name.cmp(&right.name));
    Ok(v1::Message {
        id: system.message_id,
        body: message.body,
        tag: system.tag.unwrap_or_default(),
        keys: system.keys,
        properties,
        born_at_ms: system.born_timestamp.and_then(time::unix_ms).unwrap_or_default(),
        born_host: system.born_host,
        trace_context: system.trace_context.unwrap_or_default(),
        codec: codec.into(),
        ..v1::Message::default()
    })
}

/// The declared type, which the message's fields must bear out; without one, the type they imply.
fn message_type(system: &SystemProperties) -> Result<MessageType, Status> {
    let filled = |text: &Option<String>| text.as_ref().is_some_and(|text| !text.is_empty());
    let mut implied = [
        (filled(&system.message_group), MessageType::Fifo),
        (system.delivery_timestamp.is_some(), MessageType::Delay),
        (filled(&system.lite_topic), MessageType::Lite),
        (system.priority.is_some(), MessageType::Priority),
    ]
    .into_iter()
    .filter_map(|(present, implied)| present.then_some(implied));
    match (MessageType::try_from(system.message_type), implied.next(), implied.next()) {
        (Ok(MessageType::Unspecified), only, None) => Ok(only.unwrap_or(MessageType::Normal)),
        (Ok(declared @ (MessageType::Normal | MessageType::Transaction)), None, _) => Ok(declared),
        (Ok(declared), Some(only), None) if declared == only => Ok(declared),
        _ => Err(Status::new(
            Code::MessagePropertyConflictWithType,
            "the message's type does not fit its message group, delivery time, lite topic or \
             priority: set only the one that its type calls for",
        )),
    }
}

fn check_supported(message_type: MessageType) -> Result<(), Unbuilt> {
    match message_type {
        MessageType::Unspecified | MessageType::Normal => Ok(()),
        MessageType::Fifo => Err(Unbuilt::Order),
        MessageType::Delay => Err(Unbuilt::Delay),
        MessageType::Transaction => Err(Unbuilt::Transactions),
        MessageType::Lite => Err(Unbuilt::Lite),
        MessageType::Priority => Err(Unbuilt::Priority),
    }
}

#[cfg(test)]
mod tests {
    use gimbal_proto::limits::MAX_BODY_BYTES;
    use gimbal_proto::rocketmq::Resource;

    use super::*;
    use crate::rocketmq::body::tests::gzip;

    fn publish(messages: Vec<Message>) -> Result<Publish, Status> {
        super::publish(messages.into_iter().map(Ok))
    }

    fn message(topic: &str, change: impl FnOnce(&mut SystemProperties)) -> Message {
        let mut system = SystemProperties { message_id: "id".into(), ..Default::default() };
        change(&mut system);
        Message {
            topic: Some(Resource { name: topic.into(), ..Resource::default() }),
            user_properties: (0..20).map(|index| (format!("p{index}"), "v".into())).collect(),
            system_properties: Some(system),
            body: "body".into(),
        }
    }

    #[test]
    fn a_repeated_send_has_the_same_bytes() {
        let encode = || publish(vec![message("orders", |_| {})]).unwrap();
        assert_eq!(encode(), encode());
    }

    #[test]
    fn a_batch_has_one_topic() {
        let mixed = vec![message("orders", |_| {}), message("refunds", |_| {})];
        assert_eq!(publish(mixed).unwrap_err().code, 40016);
        assert_eq!(publish(vec![]).unwrap_err().code, 40016);
    }

    #[test]
    fn fields_are_never_accepted_and_ignored() {
        type Change = fn(&mut SystemProperties);
        let fields: [(MessageType, Change); 4] = [
            (MessageType::Fifo, |it| it.message_group = Some("key".into())),
            (MessageType::Delay, |it| it.delivery_timestamp = Some(time::timestamp(1))),
            (MessageType::Lite, |it| it.lite_topic = Some("lite".into())),
            (MessageType::Priority, |it| it.priority = Some(0)),
        ];
        let code = |declared, change: Change| {
            let message = message("orders", |system| {
                system.set_message_type(declared);
                change(system);
            });
            to_stored(message).err().map(|status| status.code)
        };
        for (fitting, field) in fields {
            assert_eq!(code(fitting, field), Some(50100));
            assert_eq!(code(MessageType::Unspecified, field), Some(50100));
            assert_eq!(code(MessageType::Normal, field), Some(40014));
            assert_eq!(code(MessageType::Transaction, field), Some(40014));
            assert_eq!(code(fitting, |_| {}), Some(40014));
        }
        assert_eq!(code(MessageType::Transaction, |_| {}), Some(50100));
        assert_eq!(code(MessageType::Normal, |it| it.message_group = Some(String::new())), None);
    }

    #[test]
    fn a_compressed_body_is_stored_as_sent_and_a_batch_of_them_is_bounded() {
        let mut large = message("orders", |system| system.set_body_encoding(Encoding::Gzip));
        large.body = gzip(&vec![0; MAX_BODY_BYTES]);
        let stored = to_stored(large.clone()).unwrap();
        assert_eq!((stored.codec(), &stored.body), (Codec::Gzip, &large.body));
        let batch = vec![large; MAX_SEND_BYTES / MAX_BODY_BYTES + 1];
        assert_eq!(publish(batch).unwrap_err().code, 41300);
    }
}
