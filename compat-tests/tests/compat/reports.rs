//! What operators are told about the queues of classic consumers, and what they can do about them.

use std::io::{Read, Write};
use std::net::TcpStream;

use gimbal_chaos_tests::{Cluster, STANDALONE, wait_for};
use serde_json::{Value, json};

use crate::classic::Program;
use crate::classic::bare::{self, Bare};
use crate::classic::remote::Remote;

fn wait_for_cause(cluster: &Cluster, cause: &str) -> Value {
    wait_for(cause, || {
        let topics = cluster.json_of("group describe g")["topics"].take();
        let topic = topics.as_array().unwrap().iter().find(|it| it["topic"] == "t");
        let queue = topic.map(|it| it["queues"][0].clone());
        queue.filter(|queue| queue["cause"] == cause).ok_or(topics.to_string())
    })
}

fn stalled_queues(cluster: &Cluster) -> Option<u32> {
    let mut http = TcpStream::connect(cluster.http_address(STANDALONE)).unwrap();
    http.write_all(b"GET /metrics HTTP/1.0\r\n\r\n").unwrap();
    let mut scrape = String::new();
    http.read_to_string(&mut scrape).unwrap();
    let mut series = scrape.lines().filter(|line| line.starts_with("gimbal_stalled_queues{"));
    series.find(|line| line.contains(r#"topic="t""#))?.rsplit_once(' ')?.1.parse().ok()
}

#[test]
fn a_poison_message_of_an_orderly_consumer_is_named_and_can_be_skipped() {
    Program::Java4.run(|java| {
        let mut cluster = Cluster::standalone(&[]);
        let java = Remote::start(java, &cluster.remoting_address(STANDALONE));
        cluster.run("topic create t --queues 1");
        cluster.run("group create g --from earliest");
        cluster.cli_with_input(&["send", "t"], "before\npoison\nafter\n").success();
        java.order("consume reader t g orderly");

        let queue = wait_for_cause(&cluster, "stalled");
        assert_eq!(json!([queue["offset"], queue["head"], queue["end"]]), json!([1, 1, 3]));
        assert!(queue["owner"].is_string() && queue["lock"]["client_id"] == queue["owner"]);
        assert!(queue["stalled_ms"].as_u64() >= Some(15_000), "{queue}");
        wait_for("the metric", || {
            let count = stalled_queues(&cluster);
            (count == Some(1)).then_some(()).ok_or(format!("{count:?}"))
        });
        let (text, skip) = (cluster.run("group describe g"), "group skip g --topic t --queue 0");
        assert!(text.contains(&format!("gimbal {skip} --offset 1")), "{text}");
        assert!(text.contains("maxReconsumeTimes"), "{text}");

        let skip = format!("{skip} --offset 1 --yes");
        cluster.run(&skip);
        let others = wait_for("the message behind it", || {
            let mut bodies = java.wait_for_bodies("reader", 1);
            bodies.retain(|body| body != "poison");
            (bodies.len() > 1).then_some(bodies).ok_or("only poison".into())
        });
        assert_eq!(others, ["after", "before"]);
        assert!(!cluster.cli(&Vec::from_iter(skip.split(' '))).status.success());
        let letters = cluster.json_of("dead-letter list g")["dead_letters"].take();
        let origins = letters.as_array().unwrap().iter().map(|it| &it["origin"]["offset"]);
        assert_eq!(Vec::from_iter(origins), [1]);
        cluster.assert_no_crash();
    });
}

#[test]
fn the_lock_of_a_consumer_that_has_died_is_shown_with_its_holder() {
    let cluster = Cluster::standalone(&[]);
    cluster.run("topic create t --queues 1");
    cluster.cli_with_input(&["send", "t"], "a\nb\n").success();
    let [mut holder, _successor] = ["holder", "successor"].map(|id| {
        let mut member = Bare::connect(&cluster.remoting_address(STANDALONE)).unwrap();
        member.ask(bare::HEARTBEAT, json!({}), bare::heartbeat(id, "t", "g"));
        member
    });
    holder.ask(bare::LOCK, json!({}), bare::lock("holder", "t", "g"));
    holder.ask(bare::PULL, bare::pull("t", "g", 0), "");
    holder.ask(bare::COMMIT, bare::offsets("t", "g", 1), "");
    drop(holder);

    let lock = wait_for_cause(&cluster, "locked")["lock"].take();
    assert_eq!(json!([lock["client_id"], lock["is_member"]]), json!(["holder", false]));
    let text = cluster.run("group describe g");
    assert!(text.contains("is locked by holder, which has left the group"), "{text}");
}
