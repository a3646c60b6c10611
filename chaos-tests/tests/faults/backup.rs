//! A whole cluster is lost, and a backup is all that is left.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::thread;
use std::time::Duration;

use gimbal_chaos_tests::{BROKERS, CONTROLLERS, Cluster, PATIENCE, block_on, wait_for};
use gimbal_client::{Client, Delivery, Message};
use serde_json::Value;

const FLAGS: [&str; 2] = ["--retention-size", "4MiB"];

fn send(client: &Client, topic: &str, message: Message) -> Option<String> {
    block_on(async { client.producer(topic).send(message).await }).unwrap().recall_handle
}

fn receive(client: &Client, group: &str) -> Delivery {
    block_on(async { client.simple_consumer("orders", group).receive(1, PATIENCE).await })
        .unwrap()
        .remove(0)
}

/// All that an operator can list.
fn listings(cluster: &Cluster) -> [String; 4] {
    ["topic list", "group list", "dead-letter list picky", "transaction list orders"]
        .map(|command| cluster.run(&format!("{command} --json")))
}

#[test]
fn a_backup_taken_under_load_restores_whole_into_a_new_cluster() {
    let mut cluster = Cluster::start_with(&FLAGS);
    for command in [
        "topic create filler",
        "topic create unused --queues 3 --flush async",
        "topic create deleted",
        "topic delete deleted --yes",
        "topic create orders --queues 1",
        "topic create stream --queues 1",
        "group create picky --max-attempts 1 --on-exhausted dead-letter",
    ] {
        cluster.run(command);
    }
    let client = cluster.client();
    let later = Message::new("later").with_delay(Duration::from_hours(1));
    let recall_handle = send(&client, "orders", later).unwrap();
    let half = block_on(async { client.producer("orders").send_half(Message::new("half")).await });
    let half = half.unwrap().id().to_owned();
    wait_for("the start of the log to expire", || {
        (0..10).for_each(|_| _ = send(&client, "filler", Message::new(vec![7; 64 << 10])));
        let first = cluster.segments("b2").remove(0);
        if first.ends_with("0".repeat(20)) { Err(format!("{first:?}")) } else { Ok(()) }
    });
    for body in ["read", "unread"] {
        send(&client, "orders", Message::new(body));
    }
    let (read, failed) = (receive(&client, "billing"), receive(&client, "picky"));
    block_on(async {
        client.simple_consumer("orders", "billing").ack(&[read]).await.unwrap();
        client.simple_consumer("orders", "picky").nack(&failed).await.unwrap();
    });
    let before = listings(&cluster);
    assert!(before[2].contains("orders") && before[3].contains(&half), "{before:?}");

    let backup = tempfile::tempdir().unwrap();
    let (backup, source) = (backup.path().display(), cluster.data_dir("b2"));
    let (sent, is_done) = (AtomicUsize::new(0), AtomicBool::new(false));
    let (answered_before, outcome) = thread::scope(|scope| {
        scope.spawn(|| {
            while !is_done.load(SeqCst) && sent.load(SeqCst) < 2000 {
                send(&client, "stream", Message::new(sent.load(SeqCst).to_string()));
                sent.fetch_add(1, SeqCst);
            }
        });
        wait_for("traffic", || if sent.load(SeqCst) > 5 { Ok(()) } else { Err("little".into()) });
        let answered_before = sent.load(SeqCst);
        let outcome =
            cluster.cli(&["backup", &backup.to_string(), "--data-dir", source.to_str().unwrap()]);
        is_done.store(true, SeqCst);
        (answered_before, outcome)
    });
    outcome.success();
    send(&client, "orders", Message::new("too late"));
    drop(client);

    let everything = [CONTROLLERS, BROKERS].concat();
    cluster.kill_nodes(&everything);
    everything.iter().for_each(|node| cluster.wipe(node));
    cluster.run(&format!("restore {backup} --check"));
    let restore =
        format!("restore {backup} --id b3 --data-dir {}", cluster.data_dir("b3").display());
    cluster.run(&restore);
    assert!(cluster.cli(&Vec::from_iter(restore.split(' '))).stderr.contains("is not empty"));
    cluster.start_nodes(&CONTROLLERS);
    cluster.start_node("b3");
    let controllers = CONTROLLERS.map(|node| cluster.address(node)).join(",");
    wait_for("the broker to testify", || {
        let done =
            cluster.cli(&["recover", "--controllers", &controllers, "--brokers", "b3", "--yes"]);
        if done.status.success() { Ok(()) } else { Err(done.stderr) }
    });
    cluster.start_nodes(&["b1", "b2"]);
    cluster.wait_for_full_sync_set();
    // The copies that the others were seeded with are as good.
    assert_eq!(cluster.kill_master(), "b3");

    assert_eq!(listings(&cluster), before);
    let status: Value = serde_json::from_str(&cluster.run("status --json")).unwrap();
    assert_eq!(status["replica_groups"][0]["summary"]["delayed_messages"], 1);
    let client = cluster.client();
    block_on(async {
        client.producer("orders").recall(&recall_handle).await.unwrap();
        client.commit_transaction("orders", &half).await.unwrap();
    });
    assert_eq!(cluster.run("consume orders --group billing --idle-exit 1s"), "unread\nhalf\n");
    let stream = cluster.run("consume stream --group audit --idle-exit 1s");
    let count = stream.lines().count().max(answered_before);
    assert!(stream.lines().eq((0..count).map(|number| number.to_string())), "{stream}");
}
