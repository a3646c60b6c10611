//! SendMessage.

use bytes::Bytes;
use gimbal_proto::rocketmq::{
    Code, Encoding, Message, MessageType, Resource, SendMessageResponse, SendResultEntry, Status,
    SystemProperties,
};
use gimbal_proto::v1::{self, Codec, Half, Property, Publish, Reply, Request, SendReceipt};
use prost::Message as _;

use super::caller::Caller;
use super::status::{self, Unbuilt};
use super::{digest, names, read, standby, time};

/// A batch is stored or refused whole, so every entry has the status of the call.
pub async fn send(caller: Caller, encoded: Vec<Bytes>) -> SendMessageResponse {
    let id = |message: &Message| Some(message.system_properties.as_ref()?.message_id.clone());
    let mut ids = Vec::with_capacity(encoded.len());
    // One message is decoded at a time: it can take many times its size on the wire.
    let mut messages = encoded
        .into_iter()
        .map(read::message)
        .inspect(|it| ids.push(it.as_ref().ok().and_then(id)));
    let publish = publish(&mut messages, &caller.client_id, |topic| caller.topic_name(topic));
    // Those after a refused one have entries too.
    messages.for_each(drop);
    let (receipts, refusal) = match async { store(&caller, publish?).await }.await {
        Ok(receipts) => (receipts, None),
        Err(refusal) => (Vec::new(), Some(refusal)),
    };
    let is_stored = refusal.is_none();
    let status = Some(caller.status(refusal));
    let mut receipts = receipts.into_iter();
    let entries = ids.into_iter().map(|id| {
        let SendReceipt { offset, transaction_id, recall_handle, .. } =
            receipts.next().unwrap_or_default();
        let message_id = id.unwrap_or_default();
        // RocketMQ gives every message's id here, in a transaction or not.
        let has_none = is_stored && transaction_id.is_empty();
        SendResultEntry {
            status: status.clone(),
            transaction_id: if has_none { message_id.clone() } else { transaction_id },
            message_id,
            offset: offset as i64,
            recall_handle,
        }
    });
    SendMessageResponse { entries: entries.collect(), status }
}

async fn store(caller: &Caller, publish: Publish) -> Result<Vec<SendReceipt>, Status> {
    let checked_topic = publish.half.is_some().then(|| publish.topic.clone());
    let Reply::Sent(sent) = caller.call(Request::Send(publish)).await? else {
        return Err(status::unexpected_reply());
    };
    if let Some(topic) = checked_topic {
        if !caller.gateway.clients.is_attached(&caller.client_id) {
            caller.gateway.link.note_early_half(&caller.client_id, &topic);
        }
        caller.gateway.clients.note_transactional(&caller.client_id);
        caller.gateway.clients.learn(caller, [topic.as_str()]);
        standby::invite(caller);
    }
    Ok(sent.receipts)
}

fn publish(
    mut messages: impl Iterator<Item = Result<Message, Status>>,
    client_id: &str,
    name_of: impl Fn(Option<&Resource>) -> Result<String, Status>,
) -> Result<Publish, Status> {
    let Some(first) = messages.next().transpose()? else {
        return Err(Status::new(Code::MessageCorrupted, "the send holds no message: add one"));
    };
    let (topic, named) = (name_of(first.topic.as_ref())?, first.topic.clone());
    let half = half_of(&first, client_id)?;
    let mut encoded = Vec::new();
    for message in [Ok(first)].into_iter().chain(messages) {
        let message = message?;
        if message.topic != named {
            let cause = "the messages of one send name different topics: send each topic's apart";
            return Err(Status::new(Code::MessageCorrupted, cause));
        }
        if half_of(&message, client_id)?.is_some() != half.is_some() {
            let cause = "one send has transactional and other messages: send each kind apart";
            return Err(Status::new(Code::MessagePropertyConflictWithType, cause));
        }
        encoded.push(to_stored(message)?.encode_to_vec().into());
    }
    Ok(Publish { topic, messages: encoded, half, classic_queue: None, sequence: None })
}

fn half_of(message: &Message, client_id: &str) -> Result<Option<Half>, Status> {
    let system = message.system_properties.as_ref();
    let Some(system) = system.filter(|it| it.message_type() == MessageType::Transaction) else {
        return Ok(None);
    };
    let wait = system.orphaned_transaction_recovery_duration.unwrap_or_default();
    let first_check_ms = time::millis(wait).ok_or_else(|| {
        let cause = "the wait before a transaction's first check is negative: give 0 or more";
        Status::new(Code::BadRequest, cause)
    })?;
    Ok(Some(Half { client_id: client_id.to_owned(), first_check_ms, by_group: false }))
}

fn to_stored(mut message: Message) -> Result<v1::Message, Status> {
    let mut system = message.system_properties.unwrap_or_default();
    let group_in_property = message.user_properties.remove(names::MESSAGE_GROUP);
    system.message_group = system.message_group.filter(|it| !it.is_empty()).or(group_in_property);
    check_type(&system)?;
    let is_transactional = system.message_type() == MessageType::Transaction;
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
    // A time in the past means at once, but 0 would mean that there is none.
    let deliver_at_ms =
        system.delivery_timestamp.map_or(0, |due| time::unix_ms(due).unwrap_or(0).max(1));
    let mut properties = Vec::with_capacity(message.user_properties.len());
    for (name, value) in message.user_properties {
        names::check_property(&name)?;
        properties.push(Property { name, value });
    }
    if is_transactional {
        properties.push(Property { name: names::TRANSACTIONAL.into(), value: "true".into() });
    }
    // A map has no order, and a repeated send is recognised by its bytes.
    properties.sort_unstable_by(|left, right| left.name.cmp(&right.name));
    Ok(v1::Message {
        id: system.message_id,
        body: message.body,
        tag: system.tag.unwrap_or_default(),
        keys: system.keys,
        properties,
        message_group: system.message_group.unwrap_or_default(),
        deliver_at_ms,
        born_at_ms: system.born_timestamp.and_then(time::unix_ms).unwrap_or_default(),
        born_host: system.born_host,
        trace_context: system.trace_context.unwrap_or_default(),
        codec: codec.into(),
        ..v1::Message::default()
    })
}

/// The fields decide what is done with a message, as on RocketMQ. But a type whose field is missing
/// is refused, since its sender counts on an order or a delay that it would not get.
fn check_type(system: &SystemProperties) -> Result<(), Status> {
    let filled = |text: &Option<String>| text.as_ref().is_some_and(|text| !text.is_empty());
    let declared = MessageType::try_from(system.message_type);
    if declared == Ok(MessageType::Lite) || filled(&system.lite_topic) {
        return Err(Unbuilt::Lite.into());
    }
    if declared == Ok(MessageType::Priority) || system.priority.is_some() {
        return Err(Unbuilt::Priority.into());
    }
    let cause = match declared {
        Ok(MessageType::Transaction) if system.delivery_timestamp.is_some() => {
            let cause =
                "a transactional message cannot be delayed: send it without a delivery time";
            return Err(Status::new(Code::BadRequest, cause));
        }
        Ok(MessageType::Fifo) if !filled(&system.message_group) => {
            "an ordered message has no message group: give it one"
        }
        Ok(MessageType::Delay) if system.delivery_timestamp.is_none() => {
            "a delayed message has no delivery time: give it one"
        }
        Ok(_) => return Ok(()),
        Err(_) => "the message's type is unknown: use NORMAL, FIFO, DELAY or TRANSACTION",
    };
    Err(Status::new(Code::MessagePropertyConflictWithType, cause))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::body_tests::gzip;

    fn publish(messages: Vec<Message>) -> Result<Publish, Status> {
        super::publish(messages.into_iter().map(Ok), "producer", |topic| names::topic(topic, ""))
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
        let mut elsewhere = message("orders", |_| {});
        elsewhere.topic.as_mut().unwrap().resource_namespace = "test".into();
        let mixed = vec![message("orders", |_| {}), elsewhere];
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
            let served = matches!(fitting, MessageType::Fifo | MessageType::Delay);
            for declared in [fitting, MessageType::Unspecified, MessageType::Normal] {
                assert_eq!(code(declared, field), (!served).then_some(50100));
            }
            assert_eq!(code(fitting, |_| {}), Some(if served { 40014 } else { 50100 }));
        }
        let in_transaction = fields.map(|(_, field)| code(MessageType::Transaction, field));
        assert_eq!(in_transaction, [None, Some(40000), Some(50100), Some(50100)]);
        assert_eq!(code(MessageType::Transaction, |_| {}), None);
        assert_eq!(code(MessageType::Normal, |it| it.message_group = Some(String::new())), None);
    }

    #[test]
    fn the_group_and_the_delivery_time_are_stored() {
        let ordered = to_stored(message("orders", |it| it.message_group = Some("key".into())));
        assert_eq!(ordered.unwrap().message_group, "key");
        let mut by_property = message("orders", |_| {});
        by_property.user_properties = [(names::MESSAGE_GROUP.into(), "key".into())].into();
        let stored = to_stored(by_property).unwrap();
        assert_eq!((stored.message_group.as_str(), stored.properties.len()), ("key", 0));
        let due = |seconds, nanos| {
            let time = Some(prost_types::Timestamp { seconds, nanos });
            let stored = to_stored(message("orders", |it| it.delivery_timestamp = time));
            stored.map(|it| it.deliver_at_ms).map_err(|status| status.code)
        };
        assert_eq!([due(5, 1_000_001), due(0, 0), due(-1, 0)], [Ok(5002), Ok(1), Ok(1)]);
    }

    #[test]
    fn a_transactional_send_names_its_producer_and_holds_no_other_kind() {
        let half = message("orders", |system| {
            system.set_message_type(MessageType::Transaction);
            system.orphaned_transaction_recovery_duration = Some(time::duration(1500));
        });
        let plain = message("orders", |_| {});
        let wanted = Half { client_id: "producer".into(), first_check_ms: 1500, by_group: false };
        assert_eq!(publish(vec![half.clone()]).unwrap().half, Some(wanted));
        assert_eq!(publish(vec![plain.clone()]).unwrap().half, None);
        assert_eq!(publish(vec![plain, half]).unwrap_err().code, 40014);
    }

    #[test]
    fn a_compressed_body_is_stored_as_sent() {
        let mut sent = message("orders", |system| system.set_body_encoding(Encoding::Gzip));
        sent.body = gzip(b"body");
        let stored = to_stored(sent.clone()).unwrap();
        assert_eq!((stored.codec(), &stored.body), (Codec::Gzip, &sent.body));
    }
}
