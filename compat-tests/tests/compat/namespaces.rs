//! A gRPC client's namespace is the prefix `NS%` of its topics and groups, as a classic client's is.

use std::fs;

use gimbal_chaos_tests::{Cluster, PATIENCE, STANDALONE, wait_for};
use gimbal_proto::rocketmq::{Code, MessageQueue, ReceiveMessageRequest, Resource};
use serde_json::Value;

use crate::access::{Files, secret_of};
use crate::driver::{AN_HOUR, Driver, Filter, Message, unix_ms};
use crate::language::Language;
use crate::raw::{Raw, message, poll, resource, route, system};
use crate::{TOPIC, in_languages};

/// Every call that it makes without the prefix is refused.
const TESTER: &str = "send = 'test%*'\nconsume = ['test%*', '%DLQ%test%*']\ngroups = 'test%*'";

in_languages!(a_client_sees_only_its_namespace:
    java = Java, python = Python, go = Go, node = Node; rust = Rust);
in_languages!(every_call_stays_in_the_namespace:
    java = Java, python = Python, go = Go, node = Node);

fn a_client_sees_only_its_namespace(language: Language) {
    let (cluster, driver) = (Cluster::standalone(&[]), Driver::start(language));
    let address = cluster.address(STANDALONE);
    let namespaces = ["live", "test", ""];
    let clients = namespaces.map(|namespace| {
        let prefix = if language.has_namespaces() { "" } else { namespace };
        let [topic, group] = [TOPIC, "billing"].map(|name| prefixed(prefix, name));
        driver.use_namespace(namespace);
        let sent = Message::new(&topic, format!("in '{namespace}'"));
        driver.producer(&address, &topic).send(&sent).unwrap();
        (sent, driver.consumer(&address, &topic, &group))
    });
    for (sent, consumer) in &clients {
        let received = consumer.receive(32, AN_HOUR).unwrap();
        assert_eq!(Vec::from_iter(received.iter().map(|it| &it.message)), [sent]);
        consumer.ack(&received[0]).unwrap();
    }
    assert_eq!(names(&cluster, "topic"), ["live%orders", "orders", "test%orders"]);
    assert_eq!(names(&cluster, "group"), ["billing", "live%billing", "test%billing"]);
    for namespace in namespaces {
        let topic = prefixed(namespace, TOPIC);
        let read = cluster.run(&format!("consume {topic} --group audit --idle-exit 500ms"));
        assert_eq!(read, format!("in '{namespace}'\n"));
    }
}

fn every_call_stays_in_the_namespace(language: Language) {
    let (files, driver) = (Files::new(), Driver::start(language));
    let keys = fs::read_to_string(files.path("keys.toml")).unwrap();
    let secret = secret_of("tester");
    files.write("keys.toml", format!("{keys}[keys.tester]\nsecret = '{secret}'\n{TESTER}\n"));
    let cluster = files.standalone(&[("GIMBAL_TRANSACTION_FIRST_CHECK", "2s".into())]);
    cluster.run("group create test%billing --max-attempts 2 --retry-delays 1s");
    let address = cluster.address(STANDALONE);
    driver.sign_with("tester", &secret);
    driver.use_namespace("test");
    let producer = driver.producer(&address, TOPIC);
    let order = |text: &str| Message::new(TOPIC, text);

    let later = Message { deliver_at_ms: Some(unix_ms() + 3_600_000), ..order("recalled") };
    let receipt = producer.send(&later).unwrap();
    assert_eq!(producer.recall(TOPIC, &receipt).unwrap(), receipt.id);
    let rolled_back = producer.send_in_transaction(&order("rolled back")).unwrap();
    producer.decide(&rolled_back, "rollback").unwrap();
    producer.send_in_transaction(&order("checked")).unwrap();
    let check = wait_for("a check-back", || {
        let call = producer.call_within(PATIENCE).expect("a check-back");
        if call.delivery.text() == "checked" { Ok(call) } else { Err(format!("{call:?}")) }
    });
    assert_eq!(check.delivery.message, order("checked"));
    producer.answer(&check, "commit");

    let pushed =
        driver.subscribe("push_consumer", &address, TOPIC, "billing", Filter::ALL).unwrap();
    for attempt in [1, 2] {
        let call = pushed.call_within(PATIENCE).expect("a delivery");
        assert_eq!((&call.delivery.message, call.delivery.attempt), (&order("checked"), attempt));
        pushed.answer(&call, "failure");
    }

    let reader = driver.consumer(&address, "%DLQ%billing", "audit");
    let first = reader.take(1, AN_HOUR).remove(0);
    assert_eq!(first.message, Message::new("%DLQ%billing", "checked"));
    reader.change_invisible(&first, 1).unwrap();
    let second = reader.take(1, AN_HOUR).remove(0);
    assert_eq!((&second.id, second.attempt), (&first.id, 2));
    reader.ack(&second).unwrap();
    reader.close();

    assert_eq!(names(&cluster, "group"), ["test%audit", "test%billing"]);
    let log = cluster.log(STANDALONE);
    assert!(!log.contains("refused a c"), "{log}");

    // The right is checked on the name with its prefix, so the same key cannot leave.
    driver.use_namespace("live");
    let sent = driver.try_producer(&address, TOPIC).and_then(|it| it.send(&order("refused")));
    assert!(sent.is_err());
    assert!(cluster.log(STANDALONE).contains("live%orders"));
}

/// No official client sends the field without the header, or shows a dead letter's origin.
#[test]
fn the_field_alone_is_enough_and_an_origin_is_named_as_the_client_would() {
    let cluster = Cluster::standalone(&[]);
    cluster.run("group create test%billing --max-attempts 1");
    let raw = Raw::connect(&cluster.address(STANDALONE));
    let within =
        |name: &str| Some(Resource { resource_namespace: "test".into(), name: name.into() });
    let take = |topic: &str, group: &str| {
        let request = ReceiveMessageRequest {
            group: within(group),
            message_queue: Some(MessageQueue { topic: within(topic), ..MessageQueue::default() }),
            invisible_duration: Some(prost_types::Duration { seconds: 0, nanos: 1 }),
            ..poll()
        };
        wait_for("a message", || raw.receive(request.clone()).pop().ok_or("none".into()))
    };
    let mut sent = message("failing");
    sent.topic = within(TOPIC);
    assert_eq!(raw.send(vec![sent]).status.unwrap().code(), Code::Ok);
    assert_eq!(take(TOPIC, "billing").topic, within(TOPIC));

    let mut letter = take("%DLQ%billing", "audit");
    assert_eq!(letter.topic, within("%DLQ%billing"));
    assert_eq!(system(&mut letter).dead_letter_queue.as_ref().unwrap().topic, TOPIC);
    assert_eq!(names(&cluster, "group"), ["test%audit", "test%billing"]);
}

#[test]
fn a_namespace_that_cannot_be_a_prefix_is_refused() {
    let cluster = Cluster::standalone(&[]);
    for (namespace, topic, mention) in [
        ("a%b", TOPIC, "namespace"),
        ("%DLQ", "billing", "namespace"),
        ("live.eu", TOPIC, "live.eu%orders"),
        ("test", "", "empty"),
        ("test", &"t".repeat(123), "128 bytes"),
    ] {
        let mut raw = Raw::connect(&cluster.address(STANDALONE));
        raw.headers.push(("x-mq-namespace", namespace));
        let mut sent = message("refused");
        sent.topic = resource(topic);
        let refusals =
            [raw.status("QueryRoute", route(topic)), raw.send(vec![sent]).status.unwrap()];
        for status in refusals {
            let names_cause = status.message.contains(mention);
            assert!(status.code() == Code::IllegalTopic && names_cause, "{namespace}: {status:?}");
        }
    }
    assert_eq!(names(&cluster, "topic"), [""; 0]);
}

fn prefixed(namespace: &str, name: &str) -> String {
    if namespace.is_empty() { name.to_owned() } else { format!("{namespace}%{name}") }
}

/// Those of each `topic` or `group` that the cluster has, in order.
fn names(cluster: &Cluster, kind: &str) -> Vec<String> {
    let listed: Value = cluster.json_of(&format!("{kind} list"));
    let entries = listed[format!("{kind}s")].as_array().unwrap().iter();
    entries.map(|entry| entry["name"].as_str().unwrap().to_owned()).collect()
}
