//! `released/1` is a data directory of format version 1. It must open, whole, for ever: never write it
//! again, and add another beside it for a later version.

mod namespaces;

use std::fs;
use std::process::Command;
use std::time::Duration;

use gimbal_chaos_tests::{Cluster, STANDALONE, block_on, wait_for};
use gimbal_client::Message;
use serde_json::{Value, json};

use crate::classic::bare::{self, Bare};
use crate::driver::sorted;
use crate::install::{source, succeed};

const FIXTURE: &str = "released/1";
/// Enough for several segments, and so for indexes, lookup files and snapshots.
const FILLERS: usize = 200;

fn cli(cluster: &Cluster, line: &str) -> String {
    cluster.cli_with_input(&Vec::from_iter(line.split(' ')), line).success()
}

/// All that the group can read, which is at least `count`.
fn drain(cluster: &Cluster, topic: &str, group: &str, count: usize) -> Vec<String> {
    let consume = format!("consume {topic} --group {group} --from earliest");
    let expected =
        (count > 0).then(|| cli(cluster, &format!("{consume} --count {count} --idle-exit 60s")));
    let more = cli(cluster, &format!("{consume} --idle-exit 200ms"));
    sorted((expected.unwrap_or_default() + &more).lines())
}

/// Without the folders that are `derived` from the log.
pub fn open(derived: &[&str]) -> Cluster {
    // A log that has rested for longer than an eighth of its retention is given time, too.
    let mut cluster = Cluster::standalone(&["--retention=365d"]);
    cluster.kill(STANDALONE);
    cluster.wipe(STANDALONE);
    let directory = cluster.data_dir(STANDALONE);
    succeed(Command::new("cp").arg("-r").args([&source(FIXTURE), &directory]));
    derived.iter().for_each(|folder| fs::remove_dir_all(directory.join(folder)).unwrap());
    cluster.start_node(STANDALONE);
    wait_for("the broker", || {
        let described = cluster.cli(&["topic", "describe", "orders"]);
        if described.status.success() { Ok(()) } else { Err(described.stderr) }
    });
    cluster
}

#[test]
fn version_1_opens_from_its_snapshot_and_from_its_log_alone() {
    for derived in [&[][..], &["snapshots", "index", "lookup"]] {
        let cluster = open(derived);
        assert_is_whole(&cluster);
        // The log would stand in here, but not once its start has expired.
        assert!(!cluster.log(STANDALONE).contains("damaged snapshot"));
        let status = cluster.json_of("status");
        assert_eq!(status["replica_groups"][0]["brokers"][0]["state_mismatches"], 0);
    }
}

fn assert_is_whole(cluster: &Cluster) {
    let topics = cluster.json_of("topic list");
    let topics = Vec::from_iter(topics["topics"].as_array().unwrap().iter().map(|it| &it["name"]));
    assert_eq!(topics, ["classic", "filler", "later", "orders"]);
    assert_eq!(drain(cluster, "filler", "new", FILLERS).len(), FILLERS);
    assert_eq!(
        drain(cluster, "orders", "new", 5),
        ["committed", "dead", "done", "follower", "parked"]
    );

    let found = &cluster.json_of("find order-1")["messages"][0]["message"];
    assert_eq!([&found["tag"], &found["properties"]], [&json!("paid"), &json!({"amount": "5"})]);
    assert_eq!(cluster.json_of("group describe billing")["max_attempts"], 1);
    assert_eq!(cluster.json_of("dead-letter show billing")["dead_letters"][0]["body"], "dead");
    assert_eq!(drain(cluster, "orders", "billing", 1), ["committed"]);
    cli(cluster, "group release billing --topic orders --key customer");
    let open = cluster.json_of("transaction list orders");
    cli(
        cluster,
        &format!(
            "transaction commit orders {} --yes",
            open["transactions"][0]["id"].as_str().unwrap()
        ),
    );
    assert_eq!(drain(cluster, "orders", "billing", 3), ["follower", "parked", "undecided"]);

    // It falls due a year after it was written.
    let waiting = cluster.json_of("status")["replica_groups"][0]["summary"]["delayed_messages"]
        .as_u64()
        .unwrap() as usize;
    assert_eq!(waiting + drain(cluster, "later", "new", 1 - waiting).len(), 1);

    let mut client = Bare::connect(&cluster.remoting_address(STANDALONE)).unwrap();
    assert_eq!(
        client.ask(bare::QUERY_OFFSET, bare::offsets("classic", "old", 0), "").text("offset"),
        "1"
    );
    assert_eq!(
        client.ask(bare::CONSUMER_LIST, json!({"consumerGroup": "old"}), "").json()["consumerIdList"],
        json!(["c"])
    );
    let retry = client.ask(bare::PULL, bare::pull("%RETRY%old", "old", 0), "");
    assert!(retry.body[88..].starts_with(b"classic"));
}

#[test]
#[ignore = "it shows how the fixture was made, and is the start of the next"]
fn write_the_fixture() {
    assert!(!source(FIXTURE).exists(), "a released fixture is never written again");
    let mut cluster =
        Cluster::standalone(&["--segment-size=64KiB", "--transaction-first-check=1h"]);
    for line in [
        "topic create orders --queues 1",
        "topic create deleted",
        "group create deleted",
        "group create billing --max-attempts 1",
        "group create old --retry-delays 1ms",
        "send deleted",
        "topic delete deleted --yes",
        "group delete deleted --yes",
        "send later --delay 365d",
    ] {
        cli(&cluster, line);
    }
    let recalled = cli(&cluster, "send later --delay 1h --json").parse::<Value>().unwrap();
    cli(
        &cluster,
        &format!("recall later {} --yes", recalled["recall_handles"][0].as_str().unwrap()),
    );
    let client = cluster.client();
    block_on(async {
        let (producer, consumer) =
            (client.producer("orders"), client.simple_consumer("orders", "billing"));
        let done =
            Message::new("done").with_key("order-1").with_tag("paid").with_property("amount", "5");
        let keyed =
            ["parked", "follower"].map(|body| Message::new(body).with_message_group("customer"));
        producer.send_batch([[done, Message::new("dead")], keyed].concat()).await.unwrap();
        let got = consumer.receive(3, Duration::from_secs(5)).await.unwrap();
        consumer.ack(&got[..1]).await.unwrap();
        for failed in &got[1..] {
            consumer.nack(failed).await.unwrap();
        }
        producer.send_half(Message::new("committed")).await.unwrap().commit().await.unwrap();
        producer.send_half(Message::new("dropped")).await.unwrap().rollback().await.unwrap();
        _ = producer.send_half(Message::new("undecided")).await.unwrap();
    });

    let mut classic = Bare::connect(&cluster.remoting_address(STANDALONE)).unwrap();
    let sent = classic.ask(bare::SEND, bare::send("classic", 0), "classic");
    let offset = u64::from_str_radix(&sent.text("msgId")[16..], 16).unwrap();
    for (code, fields, body) in [
        (bare::HEARTBEAT, json!({}), bare::heartbeat("c", "classic", "old")),
        (bare::QUERY_OFFSET, bare::offsets("classic", "old", 0), String::new()),
        (
            bare::SEND_BACK,
            json!({"group": "old", "offset": offset, "delayLevel": 0}),
            String::new(),
        ),
        (bare::COMMIT, bare::offsets("classic", "old", 1), String::new()),
        (bare::LOCK, json!({}), bare::lock("c", "classic", "old")),
    ] {
        assert_eq!(classic.ask(code, fields, body).code, 0);
    }
    for _ in 0..FILLERS {
        block_on(client.producer("filler").send(Message::new("x".repeat(1000)))).unwrap();
    }
    block_on(client.close()).unwrap();
    // So the classic member has not left.
    cluster.kill(STANDALONE);
    succeed(Command::new("cp").arg("-r").args([cluster.data_dir(STANDALONE), source(FIXTURE)]));
}
