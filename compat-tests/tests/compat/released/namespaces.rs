//! A client with a namespace is refused a topic from version 1, until an operator says whose that is.

use std::fs;
use std::process::Command;

use gimbal_chaos_tests::{Cluster, STANDALONE, wait_for};
use gimbal_proto::rocketmq::{Code, ReceiveMessageRequest, Status};
use serde_json::{Value, json};

use super::{FILLERS, drain, open};
use crate::classic::bare::{self, Bare};
use crate::install::succeed;
use crate::raw::{Raw, message, poll, resource, route};

const RECALL: i32 = 370;

fn client_in(cluster: &Cluster, namespace: &'static str) -> Raw {
    let mut raw = Raw::connect(&cluster.address(STANDALONE));
    raw.headers.push(("x-mq-namespace", namespace));
    raw
}

fn send(raw: &Raw) -> Status {
    raw.send(vec![message("new")]).status.unwrap()
}

/// For a broker that has only just started.
fn insist(cluster: &Cluster, line: &str) {
    wait_for(line, || {
        let ran = cluster.cli(&Vec::from_iter(line.split(' ')));
        if ran.status.success() { Ok(()) } else { Err(ran.stderr) }
    });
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
    insist(&cluster, "group describe live%billing");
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
fn a_classic_timer_of_a_moved_topic_can_be_recalled() {
    let cluster = open(&[]);
    cluster.run("topic namespace filler --move-to live --yes");
    let mut client = Bare::connect(&cluster.remoting_address(STANDALONE)).unwrap();
    let mut send = bare::send("live%filler", 0);
    send["properties"] = "UNIQ_KEY\u{1}timer\u{2}TIMER_DELAY_SEC\u{1}3600".into();
    let sent = client.ask(bare::SEND, send, "later");
    let recall = json!({"topic": "live%filler", "recallHandle": sent.text("recallHandle")});
    assert_eq!(client.ask(RECALL, recall, "").text("msgId"), "timer");
}

#[test]
fn a_log_that_has_missed_a_move_keeps_that_topic_when_its_old_name_is_used_again() {
    let mut cluster = open(&[]);
    let directory = cluster.data_dir(STANDALONE);
    let earlier = directory.with_extension("earlier");
    cluster.kill(STANDALONE);
    succeed(Command::new("cp").arg("-r").args([&directory, &earlier]));
    cluster.start_node(STANDALONE);
    insist(&cluster, "topic namespace filler --move-to live --yes");

    cluster.kill(STANDALONE);
    fs::remove_dir_all(earlier.join("controller")).unwrap();
    fs::rename(directory.join("controller"), earlier.join("controller")).unwrap();
    fs::remove_dir_all(&directory).unwrap();
    fs::rename(earlier, directory).unwrap();
    cluster.start_node(STANDALONE);
    insist(&cluster, "topic create filler");
    assert_eq!(drain(&cluster, "filler", "new", 0).len(), 0);
    assert_eq!(drain(&cluster, "live%filler", "new", FILLERS).len(), FILLERS);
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
