//! Looking changes nothing.

use gimbal_client::{ErrorKind, Search};
use serde_json::json;

use super::*;

#[test]
fn no_look_creates_a_topic_or_a_group() {
    let (cluster, client) = shop();
    send(&client, [message("m1")]);
    let consumer = consumer(&client, "*");
    let held = receive(&consumer, &["m1"]);
    let half = block_on(client.producer("orders").send_half(message("half"))).unwrap();
    cluster.run("topic delete orders --yes");

    let letters = client.simple_consumer("%DLQ%typo", "reader");
    let errors = [
        block_on(client.hot_keys("orders")).err(),
        block_on(client.keys("orders", "g", 0)).err(),
        block_on(client.transactions("orders", None)).err(),
        block_on(client.release_key("orders", "g", "k")).err(),
        block_on(client.check_transaction("orders", half.id())).err(),
        block_on(half.rollback()).err(),
        block_on(consumer.ack(&held)).err(),
        block_on(consumer.nack(&held[0])).err(),
        block_on(client.find(Search::term("m1").with_topic("orders"))).err(),
        block_on(client.describe_topic("%DLQ%typo")).err(),
        block_on(letters.receive(1, Duration::ZERO)).err(),
    ];
    assert_eq!(cluster.json_of("topic list")["topics"], json!([]));
    assert_eq!(column(&cluster.json_of("group list")["groups"], "name"), json!(["g"]));
    assert_eq!(errors.map(|error| error.map(|it| it.kind())), [Some(ErrorKind::NotFound); 11]);

    // A send behind a look still creates its topic, and a real group's letters can be waited for.
    let (look, sent) = (client.hot_keys("new"), client.producer("new").send(message("m2")));
    block_on(futures_util::future::join(look, sent)).1.unwrap();
    receive(&client.simple_consumer("%DLQ%g", "reader"), &[]);
}

#[test]
fn a_benchmark_leaves_no_group_behind() {
    let (cluster, _client) = shop();
    cluster.run("bench --messages 10 --consumers 1");
    assert_eq!(column(&cluster.json_of("group list")["groups"], "name"), json!(["g"]));
}

#[test]
fn a_group_that_has_not_started_has_an_unknown_lag() {
    let (cluster, client) = shop();
    send(&client, [message("m1")]);
    let rows = || {
        let rows = cluster.json_of("lag")["lag"].take();
        json!([column(&rows, "group"), column(&rows, "lag"), column(&rows, "cause")])
    };
    assert_eq!(rows(), json!([["g"], [null], ["not-started"]]));
    assert!(cluster.run("lag --group g").contains("it has not started"));
    receive(&consumer(&client, "*"), &["m1"]);
    assert_eq!(cluster.json_of("lag")["lag"][0]["lag"], 1);
}
