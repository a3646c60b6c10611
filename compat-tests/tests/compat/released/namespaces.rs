//! A client with a namespace is refused a topic from version 1, until an operator says whose that is.

use gimbal_chaos_tests::{Cluster, STANDALONE, wait_for};
use gimbal_proto::rocketmq::{Code, ReceiveMessageRequest, Status};
use serde_json::Value;

use super::{drain, open};
use crate::raw::{Raw, message, poll, resource, route};

fn client_in(cluster: &Cluster, namespace: &'static str) -> Raw {
    let mut raw = Raw::connect(&cluster.address(STANDALONE));
    raw.headers.push(("x-mq-namespace", namespace));
    raw
}

fn send(raw: &Raw) -> Status {
    raw.send(vec![message("new")]).status.unwrap()
}

fn names(cluster: &Cluster, kind: &str) -> Vec<Value> {
    let listed = cluster.json_of(&format!("{kind} list"));
    listed[format!("{kind}s")].as_array().unwrap().iter().map(|it| it["name"].clone()).collect()
}

#[test]
fn a_topic_moves_with_its_groups_and_all_that_they_are_owed() {
    let mut cluster = open(&[]);
    let transactions = cluster.json_of("transaction list orders");
    let live = client_in(&cluster, "live");
    for refusal in [send(&live), live.status("QueryRoute", route("orders"))] {
        assert_eq!(refusal.code(), Code::Forbidden);
        assert!(refusal.message.contains("`gimbal topic namespace orders --move-to live`"));
    }
    wait_for("the alert", || {
        let status = cluster.run("status");
        status.contains("--move-to live").then_some(()).ok_or(status)
    });

    cluster.run("consume filler --group billing --from earliest --count 1");
    let refused = cluster.cli(&["topic", "namespace", "orders", "--move-to", "live", "--yes"]);
    assert!(refused.stderr.contains("also reads \"filler\""), "{refused:?}");
    for _ in 0..2 {
        let moved = cluster.json_of("topic namespace orders filler --move-to live --yes");
        assert_eq!(moved["groups"][0], "billing");
    }
    cluster.kill(STANDALONE);
    cluster.start_node(STANDALONE);
    wait_for("the broker", || {
        let described = cluster.cli(&["group", "describe", "live%billing"]);
        if described.status.success() { Ok(()) } else { Err(described.stderr) }
    });
    assert_eq!(names(&cluster, "topic"), ["classic", "later", "live%filler", "live%orders"]);
    assert_eq!(names(&cluster, "group"), ["live%billing", "old"]);
    assert_eq!(cluster.json_of("group describe live%billing")["max_attempts"], 1);

    let request = ReceiveMessageRequest { group: resource("billing"), ..poll() };
    assert_eq!(client_in(&cluster, "live").receive(request)[0].body, "committed");
    cluster.run("group release live%billing --topic live%orders --key customer");
    cluster.run("dead-letter redrive live%billing --all");
    let half = transactions["transactions"][0]["id"].as_str().unwrap();
    cluster.run(&format!("transaction commit live%orders {half} --yes"));
    assert_eq!(
        drain(&cluster, "live%orders", "live%billing", 4),
        ["dead", "follower", "parked", "undecided"]
    );
}

#[test]
fn a_topic_that_is_left_stays_out_of_every_namespace() {
    let cluster = open(&["snapshots"]);
    assert_eq!(cluster.json_of("topic namespace --all --leave --yes")["topics"][3], "orders");
    assert_eq!(send(&client_in(&cluster, "test")).code(), Code::Ok);
    assert_eq!(drain(&cluster, "test%orders", "g", 1), ["new"]);
    assert_eq!(drain(&cluster, "orders", "g", 5).len(), 5);
    let refused = cluster.cli(&["topic", "namespace", "orders", "--move-to", "live", "--yes"]);
    assert!(refused.stderr.contains("has been left where it is"), "{refused:?}");
}
