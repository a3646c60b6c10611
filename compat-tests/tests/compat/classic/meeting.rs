//! Classic clients beside the others.

use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use flate2::Compression;
use flate2::read::GzEncoder;
use gimbal_chaos_tests::{Cluster, STANDALONE, wait_for};
use gimbal_proto::rocketmq::{Code, Encoding};
use serde_json::{Value, json};

use super::Program;
use super::bare::{self, Bare};
use super::remote::Remote;
use crate::TOPIC;
use crate::raw::{self, Raw};

fn send(cluster: &Cluster, topic: &str, lines: &str) {
    cluster.cli_with_input(&["send", topic], lines).success();
}

#[test]
fn the_two_protocols_share_messages_groups_and_tools() {
    Program::Java4.run(|java| {
        let cluster = Cluster::standalone(&[]);
        let classic = Remote::start(java, &cluster.remoting_address(STANDALONE));
        each_reads_the_other(&cluster, &classic);
        a_group_moves_to_and_fro(&cluster, &classic);
        operators_see_and_move_a_classic_group(&cluster, &classic);
        dead_letters_are_listed_and_redriven(&cluster, &classic);
    });
}

fn each_reads_the_other(cluster: &Cluster, classic: &Remote) {
    // Large enough for the classic client to compress it.
    let large = "订单".repeat(2000);
    classic.order(&format!("send {TOPIC} {large}"));
    assert_eq!(cluster.run(&format!("consume {TOPIC} --group native --count 1")).trim(), large);
    let grpc = Raw::connect(&cluster.address(STANDALONE));
    let mut received = grpc.receive(raw::poll()).remove(0);
    assert_eq!(received.body, large);
    assert_eq!(raw::system(&mut received).body_encoding(), Encoding::Identity);

    let (mut packed, mut body) = (raw::message("gzip"), Vec::new());
    GzEncoder::new(&b"from-grpc"[..], Compression::fast()).read_to_end(&mut body).unwrap();
    packed.body = body.into();
    raw::system(&mut packed).set_body_encoding(Encoding::Gzip);
    assert_eq!(grpc.send(vec![packed]).status.unwrap().code(), Code::Ok);
    classic.order(&format!("consume both {TOPIC} classic concurrent"));
    assert_eq!(classic.wait_for_bodies("both", 2), ["from-grpc", &large]);
}

fn a_group_moves_to_and_fro(cluster: &Cluster, classic: &Remote) {
    send(cluster, "moving", "a\nb\n");
    classic.order("consume first moving movers concurrent");
    assert_eq!(classic.wait_for_bodies("first", 2), ["a", "b"]);
    let mixed = cluster.cli(&["consume", "moving", "--group", "movers", "--idle-exit", "1s"]);
    assert!(!mixed.status.success() && mixed.stderr.contains("classic"), "{mixed:?}");
    classic.order("close first");

    send(cluster, "moving", "c\n");
    assert_eq!(cluster.run("consume moving --group movers --idle-exit 500ms"), "c\n");
    send(cluster, "moving", "d\n");
    classic.order("consume second moving movers concurrent");
    assert_eq!(classic.wait_for_bodies("second", 1), ["d"]);
}

fn operators_see_and_move_a_classic_group(cluster: &Cluster, classic: &Remote) {
    classic.order("consume reader watched watchers concurrent");
    send(cluster, "watched", "a\nb\n");
    classic.wait_for_bodies("reader", 2);
    classic.order("close reader");
    send(cluster, "watched", "c\n");
    let lag = &cluster.json_of("lag --group watchers --topic watched")["lag"][0];
    assert_eq!([&lag["lag"], &lag["acknowledged"]], [1, 2]);
    let mut http = TcpStream::connect(cluster.http_address(STANDALONE)).unwrap();
    http.write_all(b"GET /metrics HTTP/1.0\r\n\r\n").unwrap();
    let metrics = io::read_to_string(http).unwrap();
    let is_lag =
        |line: &&str| line.contains("lag") && line.contains("watchers") && line.contains("watched");
    assert!(metrics.lines().filter(is_lag).any(|line| line.ends_with(" 1")), "{metrics}");

    classic.order("consume again watched watchers concurrent");
    assert_eq!(classic.wait_for_bodies("again", 1), ["c"]);
    assert_eq!(cluster.json_of("clients --group watchers")["clients"][0]["language"], "JAVA");
    cluster.run("group reset watchers --topic watched --to earliest --yes");
    assert_eq!(classic.wait_for_bodies("again", 4), ["a", "b", "c", "c"]);
}

fn dead_letters_are_listed_and_redriven(cluster: &Cluster, classic: &Remote) {
    cluster.run("group create failers --max-attempts 2 --retry-delays 100ms");
    classic.order("send failing poison");
    classic.order("consume failer failing failers failing");
    let letter = wait_for("a dead letter", || {
        let listed = cluster.json_of("dead-letter show failers");
        listed["dead_letters"].get(0).cloned().ok_or(listed.to_string())
    });
    assert_eq!([&letter["body"], &letter["origin"]["topic"]], ["poison", "failing"]);
    assert_eq!(classic.wait_for_bodies("failer", 2).len(), 2);
    assert!(cluster.run(&format!("find {}", letter["id"].as_str().unwrap())).contains("failers"));
    cluster.run("dead-letter redrive failers --all");
    classic.wait_for_bodies("failer", 3);
}

#[test]
fn two_clients_with_one_id_are_diagnosed() {
    let cluster = Cluster::standalone(&[]);
    let [mut one, mut twin] =
        [(); 2].map(|()| Bare::connect(&cluster.remoting_address(STANDALONE)).unwrap());
    let beat = |client: &mut Bare| {
        std::thread::sleep(Duration::from_millis(5));
        assert_eq!(
            client
                .ask(bare::HEARTBEAT, json!({}), bare::heartbeat("10.0.0.1@DEFAULT", "t", "g"))
                .code,
            0
        );
    };
    beat(&mut one);
    beat(&mut twin);
    assert!(!cluster.log(STANDALONE).contains("share one client id"), "it may have reconnected");
    beat(&mut one);
    assert!(cluster.log(STANDALONE).contains("share one client id"));
}

#[test]
fn a_send_makes_its_topic_with_the_queues_that_its_producer_assumed() {
    let cluster = Cluster::standalone(&[]);
    let mut client = Bare::connect(&cluster.remoting_address(STANDALONE)).unwrap();
    let mut send = bare::send(TOPIC, 0);
    send["defaultTopicQueueNums"] = 4.into();
    assert_eq!(client.ask(bare::SEND, send, "m").code, 0);
    let route = client.ask(bare::ROUTE, json!({"topic": TOPIC}), "").json();
    assert_eq!(route["queueDatas"][0]["writeQueueNums"], 4);
}

#[test]
fn the_queues_of_a_spread_topic_are_numbered_through_its_replica_groups() {
    let mut cluster = Cluster::start();
    cluster.add_replica_group("g2", &["b4"], &["--min-in-sync=1"]);
    cluster.run("topic create spread --queues 1 --replica-groups g1,g2");
    cluster.run("group create g --retry-delays 1ms");
    let mut client = Bare::connect(&cluster.remoting_address("b1")).unwrap();
    assert_eq!(client.ask(bare::HEARTBEAT, json!({}), bare::heartbeat("c", "spread", "g")).code, 0);
    for (queue, body) in [(1, "second"), (0, "first")] {
        let in_queue = |mut fields: Value| {
            fields["queueId"] = queue.into();
            fields
        };
        let holds_it = |answer: bare::Answer| {
            answer.body.get(88..).is_some_and(|it| it.starts_with(body.as_bytes()))
        };
        let sent = client.ask(bare::SEND, in_queue(bare::send("spread", 0)), body);
        let offset = u64::from_str_radix(&sent.text("msgId")[16..], 16).unwrap();
        assert_eq!(
            client
                .ask(bare::QUERY_OFFSET, in_queue(bare::offsets("spread", "g", 0)), "")
                .text("offset"),
            "0"
        );
        assert!(holds_it(client.ask(bare::PULL, in_queue(bare::pull("spread", "g", 0)), "")));
        assert!(holds_it(client.ask(33, json!({"offset": offset}), "")));
        let failed = json!({"group": "g", "offset": offset, "delayLevel": 0});
        assert_eq!(client.ask(bare::SEND_BACK, failed, "").code, 0);
        wait_for("its retry", || {
            let retried = client.ask(bare::PULL, in_queue(bare::pull("%RETRY%g", "g", 0)), "");
            holds_it(retried).then_some(()).ok_or("none".into())
        });

        let mut half = in_queue(bare::send("spread", 4));
        half["properties"] = "TRAN_MSG\u{1}true\u{2}PGROUP\u{1}p".into();
        let half = client.ask(bare::SEND, half, body);
        let end = json!({
            "commitOrRollback": 8, "tranStateTableOffset": half.text("queueOffset"),
            "commitLogOffset": u64::from_str_radix(&half.text("msgId")[16..], 16).unwrap(),
        });
        assert_eq!(client.ask(37, end, "").code, 0);
        assert!(holds_it(client.ask(bare::PULL, in_queue(bare::pull("spread", "g", 1)), "")));
    }
}

#[test]
fn progress_is_refused_while_a_replica_group_is_down() {
    const PROGRESS: i32 = 208;
    let mut cluster = Cluster::start();
    cluster.add_replica_group("g2", &["b4"], &["--min-in-sync=1"]);
    cluster.run("topic create spread --queues 1 --replica-groups g1,g2");
    cluster.run("consume spread --group g --idle-exit 200ms");
    let mut client = Bare::connect(&cluster.remoting_address("b1")).unwrap();
    assert_eq!(client.ask(PROGRESS, json!({"consumerGroup": "g"}), "").code, 0);
    cluster.kill("b4");
    // The first request may end before the group counts as down.
    for _ in 0..2 {
        assert_ne!(client.ask(PROGRESS, json!({"consumerGroup": "g"}), "").code, 0);
    }
}
