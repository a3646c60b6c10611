use std::time::Duration;

use futures_util::future::try_join_all;
use gimbal_client::{ErrorKind, GroupOptions, Message};
use serde_json::json;

use crate::support::*;

fn keyed(key: &str, body: impl ToString) -> Message {
    Message::new(body.to_string()).with_message_group(key)
}

#[test]
fn the_lines_of_a_message_group_arrive_in_order() {
    let server = Server::standalone(&[]);
    let input: String = (0..100).map(|number| format!("step {number}\n")).collect();
    run(&mut server.command(&["send", "orders", "--message-group", "k"]), input.as_bytes()).text();
    assert_eq!(server.cli("consume orders --group g --count 100").text(), input);
}

#[tokio::test]
async fn pipelined_sends_of_a_key_keep_their_order() {
    let server = Server::standalone(&[]);
    let client = connect(&server).await;
    client.create_group("g", GroupOptions::default().with_batch_per_key(50)).await.unwrap();
    let producer = client.producer("orders");
    let sends: Vec<_> = (0..600).map(|n| producer.send(keyed(&format!("k{}", n % 3), n))).collect();
    try_join_all(sends.into_iter().rev()).await.unwrap();

    let (consumer, mut next) = (client.simple_consumer("orders", "g"), [0, 1, 2]);
    while next != [600, 601, 602] {
        let deliveries = consumer.receive(100, PATIENCE).await.unwrap();
        assert!(!deliveries.is_empty());
        for number in deliveries.iter().map(|it| body(it).parse::<usize>().unwrap()) {
            assert_eq!(number, next[number % 3]);
            next[number % 3] += 3;
        }
        consumer.ack(&deliveries).await.unwrap();
    }
}

#[tokio::test]
async fn a_parked_key_is_listed_released_and_skipped() {
    // Legal in a key, and it would turn the rest of a line round.
    const KEY: &str = "bad\u{202e}";
    let server = Server::standalone(&[]);
    server.cli("group create g --max-attempts 2 --retry-delays 1ms").text();
    let client = connect(&server).await;
    let messages = (1..=3).map(|n| keyed(KEY, n).with_id(format!("m{n}")));
    client.producer("orders").send_batch(messages.collect()).await.unwrap();
    let consumer = client.simple_consumer("orders", "g").with_invisible_time(PATIENCE);
    fail(&consumer, 2).await;
    client.producer("orders").send(keyed("good", "flows")).await.unwrap();
    let out = consumer.receive(10, PATIENCE).await.unwrap();
    assert_eq!(out.iter().map(body).collect::<Vec<_>>(), ["flows"]);

    let mut parked = server.json("group parked g");
    assert_eq!(server.json("group parked g --topic orders"), parked);
    assert!(parked["keys"][0]["since_ms"].take().is_u64());
    let key = json!({
        "topic": "orders", "key": KEY, "cause": "failed", "since_ms": null, "attempts": 2,
        "backlog": 2, "message_id": "m1",
    });
    assert_eq!(parked, json!({ "keys": [key], "missing": [] }));
    assert!(server.cli("group parked g").text().contains("bad\\u{202e}    failed"));
    assert_eq!(
        column(&server.json("group keys g --topic orders")["keys"], "key"),
        json!([KEY, "good"])
    );
    assert!(server.cli("group keys g --topic orders --limit 1").text().contains("1 of 2 keys"));
    let topic = server.json("group describe g")["topics"][0].take();
    assert_eq!([&topic["backlog"], &topic["in_flight"], &topic["parked_keys"]], [2, 1, 1]);
    assert!(server.cli("status").text().contains("Alert: 1 parked key"));
    let hot = json!([{ "key": KEY, "messages": 3 }, { "key": "good", "messages": 1 }]);
    assert_eq!(server.json("topic hot-keys orders")["keys"], hot);
    consumer.ack(&out).await.unwrap();

    server.cli("group release g --topic orders --key good").refused(&["parked"]);
    let error = client.skip_key("orders", "g", "good").await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::NotFound);
    server.cli(&format!("group release g --topic orders --key {KEY}")).text();
    fail(&consumer, 2).await;
    assert!(consumer.receive(10, Duration::ZERO).await.unwrap().is_empty());
    let skip = format!("group skip g --topic orders --key {KEY}");
    server.cli(&skip).refused(&["--yes", "bad\\u{202e}"]);
    server.cli(&format!("{skip} --yes")).text();
    assert_eq!(server.cli("consume orders --group g --count 2").text(), "2\n3\n");
    let letter = server.json("dead-letter list g")["dead_letters"][0].take();
    assert_eq!([&letter["id"], &letter["origin"]["cause"]], ["m1", "skipped"]);
    assert_eq!(server.summary()["parked_keys"], 0);
}

#[tokio::test]
async fn every_parked_key_is_listed_however_many_pages_they_fill() {
    let server = Server::standalone(&[]);
    server.cli("group create g --max-attempts 1").text();
    let client = connect(&server).await;
    for (topic, keys) in [("orders", 1100), ("refunds", 1)] {
        let messages = (0..keys).map(|n| keyed(&format!("k{n}"), n));
        client.producer(topic).send_batch(messages.collect()).await.unwrap();
        fail(&client.simple_consumer(topic, "g"), keys).await;
    }
    assert_eq!(server.json("group parked g")["keys"].as_array().unwrap().len(), 1101);
    assert_eq!(
        column(&server.json("group parked g --topic refunds")["keys"], "key"),
        json!(["k0"])
    );
}

#[test]
fn a_mistyped_name_is_refused_and_creates_nothing() {
    let server = Server::standalone(&[]);
    server.cli("group create g").text();
    server.cli("group parked h").refused(&["no consumer group"]);
    for command in ["parked g", "keys g", "release g --key k", "skip g --key k"] {
        server.cli(&format!("group {command} --topic typo")).refused(&["never read", "typo"]);
    }
    server.cli("group skip g --topic t --key=").refused(&["--message-group"]);
    server.cli("topic hot-keys typo").refused(&["does not exist"]);
    server.cli("transaction list typo").refused(&["does not exist"]);
    assert_eq!(server.json("topic list"), json!({ "topics": [] }));
}
