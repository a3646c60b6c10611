//! Extreme values in every numeric field of every protocol. Any answer will do, but no panic.

mod classic;
mod fields;

use gimbal_chaos_tests::{Cluster, STANDALONE, block_on};
use gimbal_proto::rocketmq::{self as v2, Code};
use gimbal_proto::v1::{self, Answers, Call, Calls, Publish, Reply, Request};
use prost::Message as _;
use prost_reflect::{DynamicMessage, Kind, Value};
use serde_json::json;

use self::fields::{descriptor, from_json, variants};
use crate::TOPIC;
use crate::raw::{Raw, message, poll, system};

/// With a short wait for check-backs, so that what a request leaves behind runs too.
fn node() -> Cluster {
    let node = Cluster::standalone(&["--transaction-first-check", "1s"]);
    node.run("topic create orders");
    node
}

#[track_caller]
fn assert_no_panic(node: &Cluster) {
    let log = node.log(STANDALONE);
    if let Some(start) = log.find("panicked at") {
        panic!("the node {}", String::from_iter(log[start..].chars().take(400)));
    }
}

/// What was stored must also be readable, by clients and at a restart.
fn assert_unharmed(mut node: Cluster) {
    node.run("consume orders --group audit --from earliest --idle-exit 1s");
    node.run("status");
    node.run("lag");
    assert_no_panic(&node);
    node.restart(STANDALONE);
    node.wait_for_master();
    block_on(node.client().producer(TOPIC).send(gimbal_client::Message::new("body"))).unwrap();
    assert_no_panic(&node);
}

/// The receipt handle of a new lease of the group `billing`.
fn lease(raw: &Raw, random: &mut fastrand::Rng) -> String {
    let sent = raw.send(vec![message(&random.u64(..).to_string())]);
    assert_eq!(sent.status.unwrap().code(), Code::Ok);
    let mut received = raw.receive(v2::ReceiveMessageRequest { batch_size: 1, ..poll() });
    system(&mut received[0]).receipt_handle().to_owned()
}

#[test]
fn no_number_in_a_grpc_request_harms_a_node() {
    let (node, mut random) = (node(), fastrand::Rng::with_seed(1));
    let raw = Raw::connect(&node.address(STANDALONE));
    let (topic, group) = (json!({"name": TOPIC}), json!({"name": "billing"}));
    let endpoints = json!({"scheme": "IPv4", "addresses": [{"host": "127.0.0.1", "port": 1}]});
    let send = |kind: &str| {
        let system = json!({"message_id": "id", "message_type": kind});
        json!({"messages": [{"topic": topic, "body": "Ym9keQ==", "system_properties": system}]})
    };
    let receive = json!({
        "group": {"name": "polling"}, "message_queue": {"topic": topic}, "batch_size": 1,
        "invisible_duration": "60s", "long_polling_timeout": "0s",
    });
    let held = json!({"topic": topic, "group": group, "receipt_handle": "to come"});
    let subscription = json!({"group": group, "subscriptions": [{"topic": topic}]});
    let requests = [
        ("QueryRoute", json!({"topic": topic, "endpoints": endpoints})),
        ("QueryAssignment", json!({"topic": topic, "group": group, "endpoints": endpoints})),
        ("Heartbeat", json!({"group": group})),
        ("ChangeInvisibleDuration", held.clone()),
        ("ForwardMessageToDeadLetterQueue", held),
        ("SendMessage", send("MESSAGE_TYPE_UNSPECIFIED")),
        ("SendMessage", send("TRANSACTION")),
        ("ReceiveMessage", receive),
        ("EndTransaction", json!({"topic": topic, "transaction_id": "id"})),
        ("Telemetry", json!({"settings": {"client_type": 2, "subscription": subscription}})),
    ];
    for (method, valid) in requests {
        let kind = if method == "Telemetry" { "Command" } else { "Request" };
        let valid = from_json(&format!("apache.rocketmq.v2.{method}{kind}"), &valid);
        for mut request in variants(&valid, &mut random) {
            if request.has_field_by_name("receipt_handle") {
                request
                    .set_field_by_name("receipt_handle", Value::String(lease(&raw, &mut random)));
            }
            // So that no poll waits.
            if method == "ReceiveMessage" {
                raw.send(vec![message(&random.u64(..).to_string())]);
            }
            let answer = raw.try_call::<_, ()>(method, request.clone());
            assert_no_panic(&node);
            answer.unwrap_or_else(|error| panic!("{method} {request}: {error}"));
        }
    }
    assert_unharmed(node);
}

fn exchange(node: &Cluster, raw: &Raw, calls: Vec<Call>) -> Vec<Reply> {
    let count = calls.len();
    let calls = Calls { calls, cancelled: vec![0, u64::MAX - 1] };
    let answers = raw.try_call::<_, Answers>("/gimbal.v1.Broker/Exchange", calls);
    assert_no_panic(node);
    let answers = answers.unwrap().into_iter().flat_map(|frame| frame.answers);
    let replies = Vec::from_iter(answers.map(|answer| answer.reply.unwrap()));
    assert_eq!(replies.len(), count);
    replies
}

fn call(request: Request) -> Call {
    Call { id: 1, timeout_ms: 2000, request: Some(request) }
}

fn send_of(message: &DynamicMessage) -> Publish {
    let messages = vec![message.encode_to_vec().into()];
    Publish { topic: TOPIC.into(), messages, ..Publish::default() }
}

/// A request of this kind that names what exists, and lacks no number that it needs.
fn valid_request(
    kind: prost_reflect::MessageDescriptor,
    message: &DynamicMessage,
) -> DynamicMessage {
    let mut request = DynamicMessage::new(kind.clone());
    let name = if kind.name() == "Topic" { "other" } else { "billing" };
    let texts =
        [("topic", TOPIC), ("group", "billing"), ("name", name), ("client_id", "c"), ("key", "k")];
    let mut values = Vec::from_iter(texts.map(|(field, text)| (field, Value::String(text.into()))));
    values.extend([
        ("max_messages", Value::U32(1)),
        ("invisible_ms", Value::U64(1000)),
        ("receipt_handle", Value::String("to come".into())),
        ("term", Value::String("id".into())),
        ("start", Value::Message(from_json("gimbal.v1.Start", &json!({"earliest": {}})))),
        ("messages", Value::List(vec![Value::Bytes(message.encode_to_vec().into())])),
    ]);
    for (field, value) in values {
        // No kind has them all.
        _ = request.try_set_field_by_name(field, value);
    }
    request
}

#[test]
fn no_number_in_a_call_of_the_sdk_harms_a_node() {
    let (node, mut random) = (node(), fastrand::Rng::with_seed(2));
    let raw = Raw::connect(&node.address(STANDALONE));
    lease(&raw, &mut random);
    let message = json!({"id": "id", "body": "Ym9keQ==", "message_group": "k"});
    let message = from_json("gimbal.v1.Message", &message);
    let mut calls = Vec::new();
    for mut variant in variants(&message, &mut random) {
        variant.set_field_by_name("id", Value::String(random.u64(..).to_string()));
        calls.push(call(Request::Send(send_of(&variant))));
    }
    calls.push(Call { id: u64::MAX, timeout_ms: u32::MAX, ..calls[0].clone() });
    assert!(exchange(&node, &raw, calls).iter().any(|reply| matches!(reply, Reply::Sent(_))));

    let sequence =
        Some(v1::Sequence { session: 7, first: 1, lowest_awaited: 1, ..Default::default() });
    let half = Some(v1::Half { client_id: "c".into(), ..Default::default() });
    let mut requests = Vec::new();
    for send in [Publish { sequence, ..send_of(&message) }, Publish { half, ..send_of(&message) }] {
        let send = DynamicMessage::decode(descriptor("gimbal.v1.Publish"), &*send.encode_to_vec());
        requests.push(("send".to_owned(), send.unwrap()));
    }
    for field in descriptor("gimbal.v1.Call").fields() {
        if let Kind::Message(kind) = field.kind() {
            requests.push((field.name().to_owned(), valid_request(kind, &message)));
        }
    }
    // A group's odd settings must not keep the others from their leases.
    requests.sort_by_key(|(_, request)| !request.has_field_by_name("receipt_handle"));
    for (field, valid) in requests {
        let mut calls = Vec::new();
        for mut request in variants(&valid, &mut random) {
            if request.has_field_by_name("receipt_handle") {
                request
                    .set_field_by_name("receipt_handle", Value::String(lease(&raw, &mut random)));
            }
            let mut whole = DynamicMessage::new(descriptor("gimbal.v1.Call"));
            whole.set_field_by_name(&field, Value::Message(request));
            calls.push(call(whole.transcode_to::<Call>().unwrap().request.unwrap()));
        }
        exchange(&node, &raw, calls);
    }
    assert_unharmed(node);
}
