//! `local-cluster`, and the SDK's failover through it.

use std::time::Duration;

use futures_util::future::try_join_all;
use gimbal_client::{Client, Message, TopicOptions};
use rustix::process::{Pid, Signal, test_kill_process};
use serde_json::Value;
use tempfile::TempDir;

use crate::support::*;

struct LocalCluster {
    process: Process,
    nodes: Value,
}

impl LocalCluster {
    fn start(data: &TempDir) -> Self {
        let mut command = gimbal(&["local-cluster", "--base-port", "0", "--json", "--data-dir"]);
        let process = Process::start(command.arg(data.path()));
        Self { nodes: serde_json::from_str(&process.line()).unwrap(), process }
    }

    fn broker(&self, name: &str) -> &Value {
        self.nodes["brokers"].as_array().unwrap().iter().find(|it| it["name"] == name).unwrap()
    }

    fn master(&self) -> &Value {
        self.broker(self.nodes["master"].as_str().unwrap())
    }

    fn run(&self, args: &[&str], input: &str) -> Outcome {
        let server = self.nodes["server"].as_str().unwrap();
        run(gimbal(args).args(["--server", server, "--timeout", "60s"]), input.as_bytes())
    }
}

fn pid(node: &Value) -> u32 {
    node["pid"].as_u64().unwrap() as u32
}

#[test]
fn a_local_cluster_outlives_its_master_stops_its_children_and_restarts() {
    let data = TempDir::new().unwrap();
    let mut cluster = LocalCluster::start(&data);
    cluster.run(&["send", "orders"], "before").text();
    let master = cluster.master().clone();
    signal(pid(&master), Signal::KILL);
    cluster.run(&["send", "orders"], "after").text();

    let report = cluster.run(&["bench", "--messages", "100", "--json"], "").json();
    for broker in report["brokers"].as_array().unwrap() {
        assert_eq!(broker["cpu_seconds"].is_null(), broker["id"] == master["name"], "{report}");
    }

    let words: Vec<_> =
        master["command"].as_array().unwrap().iter().flat_map(Value::as_str).collect();
    let restarted = Server::start(&mut gimbal(&words[1..]));
    wait_for("the old master to rejoin", || {
        let status = cluster.run(&["status", "--json"], "").json();
        (status["replica_groups"][0]["in_sync"].as_array()?.len() == 3).then_some(())
    });
    drop(restarted);

    let stopped = cluster.process.stop(Signal::TERM);
    assert!(stopped.status.success(), "{}", stopped.stderr);
    assert!(stopped.stderr.contains(&format!("{} has ended", master["name"].as_str().unwrap())));
    for node in
        ["controllers", "brokers"].iter().flat_map(|it| cluster.nodes[it].as_array().unwrap())
    {
        assert!(test_kill_process(Pid::from_raw(pid(node) as i32).unwrap()).is_err(), "{node}");
    }

    let cluster = LocalCluster::start(&data);
    let read = cluster.run(&["consume", "orders", "--group", "g", "--idle-exit", "1s"], "").text();
    assert_eq!(sorted(&read), ["after", "before"]);
}

#[test]
fn a_local_cluster_says_why_it_cannot_start() {
    let data = TempDir::new().unwrap();
    let start = |port| {
        run(gimbal(&["local-cluster", "--base-port", port, "--data-dir"]).arg(data.path()), b"")
    };
    let (_held, taken) = silent_port();
    start(taken.rsplit(':').next().unwrap()).refused(&[&taken, "--base-port"]);
    std::fs::write(data.path().join("b2"), "a file").unwrap();
    start("0").refused(&["b2 did not start", "b2.log"]);
}

#[test]
fn a_local_cluster_takes_its_directory_from_the_variable_and_names_those_it_ignores() {
    let data = TempDir::new().unwrap();
    let mut command = gimbal(&["local-cluster", "--base-port", "0", "--json"]);
    command.current_dir(&data).env("GIMBAL_DATA_DIR", "chosen").env("GIMBAL_LOG_LEVEL", "warn");
    let mut process = Process::start(command.env("GIMBAL_MIN_IN_SYNC", "3").env("GIMBAL_ID", ""));
    process.line();
    assert!(data.path().join("chosen/b1/broker.json").exists());
    assert_eq!(
        process.stop(Signal::TERM).stderr,
        "note: GIMBAL_MIN_IN_SYNC is ignored; local-cluster sets up its own nodes\n"
    );
}

/// The client knows only the master's address, so it must have learnt the others.
async fn sends_ride_through(fault: Signal) {
    let data = TempDir::new().unwrap();
    let cluster = LocalCluster::start(&data);
    let address = cluster.master()["address"].as_str().unwrap();
    let client = Client::builder([address]).with_timeout(PATIENCE).connect().await.unwrap();
    client.create_topic("orders", TopicOptions::default().with_queues(1)).await.unwrap();
    let (producer, consumer) = (client.producer("orders"), client.simple_consumer("orders", "g"));
    let consumer = consumer.with_invisible_time(PATIENCE);
    let send = |number: u64| producer.send(Message::new(number.to_string()));
    send(0).await.unwrap();
    let leased = consumer.receive(1, PATIENCE).await.unwrap();

    let mut sends = Vec::new();
    for number in 1..=600 {
        sends.push(send(number));
        if number == 300 {
            signal(pid(cluster.master()), fault);
        }
        if number % 10 == 0 {
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
    }
    let offsets: Vec<_> = try_join_all(sends).await.unwrap().iter().map(|it| it.offset).collect();
    assert_eq!(offsets, (1..=600).collect::<Vec<_>>());
    assert_eq!(send(601).await.unwrap().offset, 601, "a message was stored twice");
    assert_eq!(leased.len(), 1);
    assert!(consumer.ack(&leased).await.unwrap().is_empty());
}

#[tokio::test]
async fn sends_keep_their_order_when_the_connected_master_is_killed() {
    sends_ride_through(Signal::KILL).await;
}

#[tokio::test]
async fn sends_keep_their_order_when_the_connected_master_freezes() {
    sends_ride_through(Signal::STOP).await;
}
