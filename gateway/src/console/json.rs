//! Calls and their replies as JSON, with the field names of `gimbal.v1`.

use std::sync::LazyLock;

use bytes::Bytes;
use gimbal_proto::body::expand;
use gimbal_proto::v1::{Answer, Call, Codec, Message, Reply, Request};
use prost::Message as _;
use prost_reflect::{DescriptorPool, DynamicMessage, Kind, MessageDescriptor, ReflectMessage};
use serde_json::{Map, Value, json};

/// How much of a body is shown in a search, and in the lists, which hold ten times as many.
const FOUND_BODY_BYTES: usize = 64 << 10;
const LISTED_BODY_BYTES: usize = 4 << 10;
/// JavaScript rounds larger numbers, so they travel as strings.
const MAX_EXACT: u64 = (1 << 53) - 1;

fn descriptor(name: &str) -> MessageDescriptor {
    static POOL: LazyLock<DescriptorPool> =
        LazyLock::new(|| DescriptorPool::decode(gimbal_proto::DESCRIPTORS).expect("it compiled"));
    POOL.get_message_by_name(name).expect("the schema has it")
}

pub fn request_of(call: &Value) -> Result<Request, String> {
    let call = DynamicMessage::deserialize(descriptor("gimbal.v1.Call"), call)
        .map_err(|error| error.to_string())?;
    let call: Call = call.transcode_to().map_err(|error| error.to_string())?;
    call.request.ok_or_else(|| "it names no request".to_owned())
}

/// Every field is present, but for optional ones that are not set.
pub fn of_reply(reply: Reply) -> Value {
    let body_bytes =
        if matches!(reply, Reply::Found(_)) { FOUND_BODY_BYTES } else { LISTED_BODY_BYTES };
    let encoded = Answer { id: 0, reply: Some(reply) }.encode_to_vec();
    let answer = DynamicMessage::decode(descriptor("gimbal.v1.Answer"), Bytes::from(encoded))
        .expect("it was just encoded");
    let reply = answer.fields().find_map(|(_, value)| value.as_message());
    reply.map_or(Value::Null, |reply| object(reply, body_bytes))
}

fn object(message: &DynamicMessage, body_bytes: usize) -> Value {
    let mut object = Map::new();
    for field in message.descriptor().fields() {
        if !field.supports_presence() || message.has_field(&field) {
            let content = value(&message.get_field(&field), &field.kind(), body_bytes);
            object.insert(field.name().to_owned(), content);
        }
    }
    object.into()
}

fn value(field: &prost_reflect::Value, kind: &Kind, body_bytes: usize) -> Value {
    use prost_reflect::Value as Field;
    match field {
        Field::Bool(it) => json!(it),
        Field::I32(it) => json!(it),
        Field::I64(it) => json!(it),
        Field::U32(it) => json!(it),
        Field::U64(it) if *it > MAX_EXACT => json!(it.to_string()),
        Field::U64(it) => json!(it),
        Field::F32(it) => json!(it),
        Field::F64(it) => json!(it),
        Field::String(it) => json!(it),
        Field::EnumNumber(number) => {
            let known = kind.as_enum().and_then(|it| it.get_value(*number));
            known.map_or(json!(number), |it| json!(it.name()))
        }
        // In these replies, bytes are always an encoded message.
        Field::Bytes(it) => {
            Message::decode(it.clone()).map_or(Value::Null, |it| shown(it, body_bytes))
        }
        Field::Message(it) => object(it, body_bytes),
        Field::List(items) => items.iter().map(|it| value(it, kind, body_bytes)).collect(),
        Field::Map(_) => Value::Null,
    }
}

fn shown(message: Message, body_bytes: usize) -> Value {
    json!({
        "id": message.id,
        "body": body(&message.body, message.codec(), body_bytes),
        "tag": message.tag,
        "keys": message.keys,
        "properties": Vec::from_iter(message.properties.iter().map(|it| [&it.name, &it.value])),
        "message_group": message.message_group,
        "born_at_ms": message.born_at_ms,
        "born_host": message.born_host,
        "trace_context": message.trace_context,
    })
}

/// The start of the body, expanded if that can be done: as text, or else in hexadecimal.
fn body(stored: &Bytes, codec: Codec, limit: usize) -> Value {
    let whole = expand(stored, codec).unwrap_or_else(|_| stored.clone());
    let (start, cut) = (&whole[..whole.len().min(limit)], whole.len() > limit);
    let text = match str::from_utf8(start) {
        Err(error) if cut && error.error_len().is_none() => {
            str::from_utf8(&start[..error.valid_up_to()]).ok()
        }
        whole => whole.ok(),
    };
    let hex = || Vec::from_iter(start.iter().map(|byte| format!("{byte:02x}"))).join(" ");
    json!({
        "text": text.map_or_else(hex, str::to_owned),
        "is_hex": text.is_none(),
        "is_cut": cut,
        "stored_bytes": stored.len(),
    })
}

#[cfg(test)]
mod tests {
    use gimbal_proto::v1::{DeadLetter, DeadLetters, RemoveDeadLetters};

    use super::*;

    #[test]
    fn an_offset_that_javascript_would_round_survives_the_round_trip() {
        let offsets = vec![0, MAX_EXACT + 2];
        let letters = offsets.iter().map(|&offset| DeadLetter { offset, ..Default::default() });
        let listed = DeadLetters { letters: letters.collect(), ..Default::default() };
        let listed = of_reply(Reply::DeadLetters(listed));
        let shown = json!([listed["letters"][0]["offset"], listed["letters"][1]["offset"]]);
        assert_eq!(shown, json!([0, "9007199254740993"]));
        assert_eq!(listed.get("next_offset"), None);
        assert_eq!(
            request_of(&json!({ "remove_dead_letters": { "offsets": shown } })),
            Ok(Request::RemoveDeadLetters(RemoveDeadLetters { offsets, ..Default::default() }))
        );
        assert!(request_of(&json!({ "unpark": { "skipp": true } })).unwrap_err().contains("skipp"));
    }

    #[test]
    fn a_body_is_expanded_and_cut_between_characters() {
        let zipped = crate::body_tests::gzip("€€€".as_bytes());
        let brief = |it: Value| json!([it["text"], it["is_hex"], it["is_cut"]]);
        assert_eq!(brief(body(&zipped, Codec::Gzip, 9)), json!(["€€€", false, false]));
        assert_eq!(brief(body(&zipped, Codec::Gzip, 8)), json!(["€€", false, true]));
        assert_eq!(
            brief(body(&b"a\xe2"[..].into(), Codec::None, 8)),
            json!(["61 e2", true, false])
        );
        assert_eq!(brief(body(&"not zipped".into(), Codec::Gzip, 3)), json!(["not", false, true]));
    }
}
