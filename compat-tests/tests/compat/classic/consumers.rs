//! What an operator does to a group holds for each kind of classic consumer.

use std::thread;
use std::time::Duration;

use gimbal_chaos_tests::{Cluster, STANDALONE, wait_for};
use gimbal_proto::rocketmq::ReceiveMessageRequest;
use serde_json::json;

use super::Program;
use super::bare::{self, Bare};
use super::remote::Remote;
use crate::TOPIC;
use crate::access::Files;
use crate::raw::{self, Raw};

/// Longer than from one of a consumer's commits to the next.
const COMMIT_PERIOD: Duration = Duration::from_secs(6);

fn with_java_4(scenario: fn(&Cluster, &Remote)) {
    Program::Java4.run(|java| {
        let mut cluster = Cluster::standalone(&[]);
        scenario(&cluster, &Remote::start(java, &cluster.remoting_address(STANDALONE)));
        cluster.assert_no_crash();
    });
}

fn send(cluster: &Cluster, tag: &str, lines: &str) {
    cluster.cli_with_input(&["send", "t", "--tag", tag], lines).success();
}

fn numbers(count: usize) -> String {
    (0..count).map(|number| format!("{number}\n")).collect()
}

fn wait_for_no_lag(cluster: &Cluster) {
    wait_for("no lag", || {
        let lag = cluster.json_of("lag --group g --topic t");
        (lag["lag"][0]["lag"] == 0).then_some(()).ok_or(lag.to_string())
    });
}

#[test]
fn a_reset_of_one_queue_skips_nothing_in_the_others() {
    with_java_4(|cluster, java| {
        cluster.run("topic create t --queues 4");
        cluster.run("group create g --from earliest");
        send(cluster, "any", &numbers(100));
        cluster.run("group reset g --topic t --queue 0 --offset 0 --yes");
        java.order("consume reader t g concurrent");
        assert_eq!(java.wait_for_bodies("reader", 100).len(), 100);
    });
}

#[test]
fn a_reset_frees_an_orderly_consumer_that_is_stuck_with_all_that_it_may_hold() {
    with_java_4(|cluster, java| {
        cluster.run("topic create t --queues 1");
        send(cluster, "any", &format!("poison\n{}", numbers(1500)));
        java.order("consume reader t g orderly");
        java.wait_for_bodies("reader", 2);
        cluster.run("group reset g --topic t --to latest --yes");
        send(cluster, "any", "after\n");
        let others = wait_for("the message after the reset", || {
            let mut bodies = java.wait_for_bodies("reader", 1);
            bodies.retain(|body| body != "poison");
            (!bodies.is_empty()).then_some(bodies).ok_or("only poison".into())
        });
        assert_eq!(others, ["after"]);
    });
}

#[test]
fn a_reset_outlasts_the_offset_that_a_lite_pull_consumer_keeps_committing() {
    with_java_4(|cluster, java| {
        cluster.run("topic create t --queues 1");
        send(cluster, "any", "read\n");
        java.order("consume first t g lite");
        java.order("poll first 1");
        send(cluster, "any", "skipped\n");
        cluster.run("group reset g --topic t --to latest --yes");
        thread::sleep(COMMIT_PERIOD);
        java.order("close first");

        send(cluster, "any", "after\n");
        java.order("consume second t g lite");
        java.order("poll second 1");
        assert_eq!(java.wait_for_bodies("second", 1), ["after"]);
    });
}

#[test]
fn a_lite_pull_consumer_gets_a_redriven_letter_once() {
    with_java_4(|cluster, java| redrive_the_first(cluster, java, &["a", "b", "c"]));
}

#[test]
fn a_lite_pull_consumer_gets_the_only_message_of_its_queue_again() {
    with_java_4(|cluster, java| redrive_the_first(cluster, java, &["a"]));
}

fn redrive_the_first(cluster: &Cluster, java: &Remote, bodies: &[&str]) {
    cluster.run("topic create t --queues 1");
    cluster.run("group create g --max-attempts 1");
    send(cluster, "any", &bodies.join("\n"));
    java.order("consume failer t g failing");
    java.wait_for_bodies("failer", bodies.len());
    java.order("close failer");
    wait_for_no_lag(cluster);

    java.order("consume poller t g lite");
    let letters = cluster.json_of("dead-letter list g");
    let letters = letters["dead_letters"].as_array().unwrap();
    let first = letters.iter().find(|letter| letter["origin"]["offset"] == 0).unwrap();
    cluster.run(&format!("dead-letter redrive g --id {}", first["id"].as_str().unwrap()));
    java.order("poll poller 1");
    wait_for_no_lag(cluster);
    java.order("close poller");

    send(cluster, "any", "d\n");
    java.order("consume next t g lite");
    java.order("poll next 1");
    assert_eq!(
        [java.wait_for_bodies("poller", 1), java.wait_for_bodies("next", 1)],
        [["a"], ["d"]]
    );
}

#[test]
fn orderly_members_with_different_tags_each_get_all_of_theirs() {
    with_java_4(|cluster, java| {
        cluster.run("topic create t --queues 4");
        java.order("consume payer t g orderly paid");
        java.order("consume sender t g orderly sent");
        for tag in ["paid", "sent"] {
            send(cluster, tag, &numbers(20));
        }
        for name in ["payer", "sender"] {
            wait_for("all of its tag", || {
                let mut bodies = java.wait_for_bodies(name, 1);
                bodies.dedup();
                (bodies.len() == 20).then_some(()).ok_or(format!("{name} has {bodies:?}"))
            });
        }
        wait_for_no_lag(cluster);
    });
}

#[test]
fn a_group_that_has_consumed_in_order_keeps_that_order_with_leases() {
    let cluster = Cluster::standalone(&[]);
    let mut client = Bare::connect(&cluster.remoting_address(STANDALONE)).unwrap();
    for body in ["created", "paid", "shipped"] {
        assert_eq!(client.ask(bare::SEND, bare::send(TOPIC, 0), body).code, 0);
    }
    for code in [bare::LOCK, bare::UNLOCK] {
        assert_eq!(client.ask(code, json!({}), bare::lock("c", TOPIC, "learnt")).code, 0);
    }
    let settings = json!({"groupName": "set", "consumeEnable": true, "retryMaxTimes": 16, "consumeMessageOrderly": true});
    assert_eq!(client.ask(200, json!({}), settings.to_string()).code, 0);
    cluster.run("group create chosen --order queue");
    cluster.run("group update chosen --max-attempts 3");

    let grpc = Raw::connect(&cluster.address(STANDALONE));
    for (group, order, count) in
        [("learnt", "queue", 1), ("set", "queue", 1), ("chosen", "queue", 1), ("plain", "key", 3)]
    {
        let request =
            ReceiveMessageRequest { group: raw::resource(group), batch_size: 9, ..raw::poll() };
        assert_eq!(grpc.receive(request).len(), count, "{group}");
        assert_eq!(cluster.json_of(&format!("group describe {group}"))["order"], order);
    }
}

#[test]
fn one_refused_topic_stops_no_other_and_the_operators_are_told() {
    let cluster = Cluster::standalone(&[]);
    send(&cluster, "any", "m\n");
    let mut client = Bare::connect(&cluster.remoting_address(STANDALONE)).unwrap();
    let subscriptions = json!([
        {"topic": "bad", "subString": "amount >", "expressionType": "SQL92"},
        {"topic": "t", "subString": "*"},
    ]);
    let consumers = ["g", "bad name"].map(|group| {
        json!({
            "groupName": group, "consumeType": "CONSUME_PASSIVELY", "messageModel": "CLUSTERING",
            "subscriptionDataSet": subscriptions,
        })
    });
    let heartbeat = json!({"clientID": "c", "consumerDataSet": consumers});
    assert_ne!(client.ask(bare::HEARTBEAT, json!({}), heartbeat.to_string()).code, 0);
    let members = client.ask(bare::CONSUMER_LIST, json!({"consumerGroup": "g"}), "");
    assert_eq!(members.json()["consumerIdList"], json!(["c"]));

    let described = cluster.run("group describe g");
    assert!(
        described.contains("the client c at 127.0.0.1 in group g for topic bad was refused"),
        "{described}"
    );
    assert!(cluster.run("status").contains("in group bad name was refused"));
}

#[test]
fn a_consumer_with_a_wrong_secret_shows_under_the_group_that_it_could_not_create() {
    let files = Files::new();
    let cluster = files.standalone(&[]);
    let mut client = Bare::connect(&cluster.remoting_address(STANDALONE)).unwrap();
    client.key = Some(("ops", "wrong".into()));
    assert_ne!(client.ask(bare::HEARTBEAT, json!({}), bare::heartbeat("c", "t", "g")).code, 0);
    let described = cluster.cli(&["group", "describe", "g"]);
    assert!(described.stderr.contains("in group g was refused"), "{described:?}");
}

#[test]
fn a_go_consumer_that_commits_on_a_new_connection_does_not_undo_a_reset() {
    let cluster = Cluster::standalone(&[]);
    cluster.run("topic create t --queues 1");
    send(&cluster, "any", "m\n");
    let connect = || Bare {
        dialect: ("GO", 317),
        ..Bare::connect(&cluster.remoting_address(STANDALONE)).unwrap()
    };
    let mut first = connect();
    first.ask(bare::HEARTBEAT, json!({}), bare::heartbeat("c", "t", "g"));
    first.ask(bare::QUERY_OFFSET, bare::offsets("t", "g", 0), "");
    cluster.run("group reset g --topic t --to earliest --yes");
    assert_eq!(connect().ask(bare::COMMIT, bare::offsets("t", "g", 1), "").code, 0);
    assert_eq!(first.ask(bare::QUERY_OFFSET, bare::offsets("t", "g", 0), "").text("offset"), "0");
}
