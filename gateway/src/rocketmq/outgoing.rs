//! A stored message as clients read it, in a delivery or a check-back.

use std::collections::HashMap;
use std::net::SocketAddr;

use bytes::Bytes;
use gimbal_proto::body;
use gimbal_proto::rocketmq::{
    DeadLetterQueue, Encoding, Message, MessageType, Resource, Status, SystemProperties,
};
use gimbal_proto::v1::{self, Delivery, Transaction};

use super::read::decode;
use super::{names, namespace, quirks, status, time};

pub fn delivered(topic: &Resource, delivery: Delivery) -> Result<Message, Status> {
    let mut message = message(topic, delivery.message, delivery.stored_at_ms)?;
    let system = message.system_properties.get_or_insert_default();
    system.receipt_handle = Some(delivery.receipt_handle);
    system.queue_id = delivery.queue as i32;
    system.queue_offset = Some(delivery.offset as i64);
    system.delivery_attempt = Some(delivery.attempt.try_into().unwrap_or(i32::MAX));
    system.dead_letter_queue = delivery.origin.map(|origin| DeadLetterQueue {
        topic: namespace::unqualified(&topic.resource_namespace, &origin.topic),
        message_id: system.message_id.clone(),
    });
    Ok(message)
}

pub fn half(topic: &Resource, transaction: &Transaction) -> Result<Message, Status> {
    let mut message = message(topic, transaction.message.clone(), transaction.stored_at_ms)?;
    let system = message.system_properties.get_or_insert_default();
    system.set_message_type(MessageType::Transaction);
    system.delivery_attempt = Some(1);
    let number = transaction.checks.saturating_add(1).to_string();
    message.user_properties.insert(names::CHECK_NUMBER.into(), number);
    message.user_properties.insert(names::TRANSACTION_ID.into(), system.message_id.clone());
    Ok(message)
}

pub fn key(encoded: Bytes) -> Option<String> {
    decode::<v1::Message>(encoded).ok().map(|it| it.message_group).filter(|key| !key.is_empty())
}

fn message(topic: &Resource, encoded: Bytes, stored_at_ms: u64) -> Result<Message, Status> {
    let stored: v1::Message = decode(encoded)?;
    let body = body::expand(&stored.body, stored.codec()).map_err(status::of_failure)?;
    let filled = |text: String| (!text.is_empty()).then_some(text);
    let born_at_ms = if stored.born_at_ms == 0 { stored_at_ms } else { stored.born_at_ms };
    let message_type = if stored.properties.iter().any(|it| it.name == names::TRANSACTIONAL) {
        MessageType::Transaction
    } else if stored.deliver_at_ms != 0 {
        MessageType::Delay
    } else if !stored.message_group.is_empty() {
        MessageType::Fifo
    } else {
        MessageType::Normal
    };
    // Those of a classic producer's own would be refused if the consumer sent them on.
    let own = stored.properties.into_iter().filter(|it| !names::is_reserved(&it.name));
    let mut properties = HashMap::from_iter(own.map(|it| (it.name, it.value)));
    let transaction_id = if message_type == MessageType::Transaction { &stored.id } else { "" };
    for (name, value) in [
        (names::MESSAGE_GROUP, stored.message_group.as_str()),
        (names::TRACE_CONTEXT, &stored.trace_context),
        (names::TRANSACTION_ID, transaction_id),
    ] {
        if !value.is_empty() {
            properties.insert(name.to_owned(), value.to_owned());
        }
    }
    // A classic producer's is stored with its port.
    let born_ip = stored.born_host.parse().map(|host: SocketAddr| host.ip().to_string());
    let system = SystemProperties {
        tag: filled(stored.tag),
        keys: stored.keys,
        message_id: stored.id,
        body_digest: Some(quirks::body_digest(&body)),
        body_encoding: Encoding::Identity.into(),
        message_type: message_type.into(),
        born_timestamp: Some(time::timestamp(born_at_ms)),
        born_host: born_ip.unwrap_or(stored.born_host),
        store_timestamp: Some(time::timestamp(stored_at_ms)),
        delivery_timestamp: (stored.deliver_at_ms != 0)
            .then(|| time::timestamp(stored.deliver_at_ms)),
        message_group: filled(stored.message_group),
        trace_context: properties.get(names::TRACE_CONTEXT).cloned(),
        ..SystemProperties::default()
    };
    Ok(Message {
        topic: Some(topic.clone()),
        user_properties: properties,
        system_properties: Some(system),
        body,
    })
}

#[cfg(test)]
mod tests {
    use gimbal_proto::v1::{Codec, Origin};
    use prost::Message as _;

    use super::*;
    use crate::body_tests::gzip;

    fn deliver(stored: v1::Message, origin: Option<Origin>) -> (Bytes, SystemProperties) {
        let delivery =
            Delivery { message: stored.encode_to_vec().into(), origin, ..Delivery::default() };
        let message = delivered(&Resource::default(), delivery).unwrap();
        (message.body, message.system_properties.unwrap())
    }

    #[test]
    fn a_compressed_body_is_expanded_and_digested_as_delivered() {
        let stored =
            v1::Message { body: gzip(b"abc"), codec: Codec::Gzip.into(), ..Default::default() };
        let (body, system) = deliver(stored, None);
        assert_eq!((&body[..], system.body_encoding()), (&b"abc"[..], Encoding::Identity));
        assert_eq!(system.body_digest, Some(quirks::body_digest(b"abc")));
    }

    #[test]
    fn the_type_follows_from_the_fields() {
        let seen = |message_group: &str, deliver_at_ms| {
            let message_group = message_group.into();
            let stored = v1::Message { message_group, deliver_at_ms, ..Default::default() };
            let (_, system) = deliver(stored, None);
            let due = system.delivery_timestamp.and_then(time::unix_ms);
            (system.message_type(), system.message_group, due)
        };
        assert_eq!(seen("", 0), (MessageType::Normal, None, None));
        assert_eq!(seen("k", 0), (MessageType::Fifo, Some("k".into()), None));
        assert_eq!(seen("", 1234), (MessageType::Delay, None, Some(1234)));
    }

    #[test]
    fn a_dead_letter_names_its_origin() {
        let stored = v1::Message { id: "id".into(), ..Default::default() };
        let origin = Origin { topic: "orders".into(), ..Origin::default() };
        let named = DeadLetterQueue { topic: "orders".into(), message_id: "id".into() };
        assert_eq!(deliver(stored.clone(), Some(origin)).1.dead_letter_queue, Some(named));
        assert_eq!(deliver(stored, None).1.dead_letter_queue, None);
    }
}
