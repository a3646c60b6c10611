//! What a backup holds, and what becomes of that once it is restored.

use std::path::Path;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::thread;
use std::time::Duration;

use gimbal_chaos_tests::{
    BROKERS, CONTROLLERS, Cluster, Faketime, Output, PATIENCE, Rig, STANDALONE, block_on, wait_for,
};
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

fn recover(cluster: &Cluster, broker: &str) {
    let controllers = CONTROLLERS.map(|node| cluster.address(node)).join(",");
    wait_for("the broker to testify", || {
        let done =
            cluster.cli(&["recover", "--controllers", &controllers, "--brokers", broker, "--yes"]);
        if done.status.success() { Ok(()) } else { Err(done.stderr) }
    });
}

/// With no `--server`, as a script has it.
fn back_up(cluster: &Cluster, broker: &str, to: &Path, flags: &[&str]) -> Output {
    let mut gimbal = cluster.gimbal();
    gimbal.arg("backup").arg(to).arg("--data-dir").arg(cluster.data_dir(broker)).args(flags);
    let std::process::Output { status, stdout, stderr } = gimbal.output().unwrap();
    let [stdout, stderr] = [stdout, stderr].map(|text| String::from_utf8(text).unwrap());
    Output { status, stdout, stderr }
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
    recover(&cluster, "b3");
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

#[test]
fn a_backup_is_called_good_only_if_it_is_known_to_be_current() {
    let (mut cluster, backups) = (Cluster::start(), tempfile::tempdir().unwrap());
    let to = |name| backups.path().join(name);
    cluster.add_broker("far", "g1", &["--observer"]);
    cluster.run("topic create orders");
    let group = cluster.wait_for_full_sync_set();
    let (master, slave) = (cluster.master_of(&group), cluster.slaves_of(&group)[0]);
    cluster.wait_for_identical_logs();
    for broker in [master, slave, "far"] {
        let current = back_up(&cluster, broker, &to(broker), &[]);
        assert_eq!(current.stderr, "");
        assert!(current.success().contains("Backed up to"));
    }

    cluster.kill(slave);
    cluster.cli_with_input(&["send", "orders"], "missed\n").success();
    let refused = back_up(&cluster, slave, &to("stale"), &[]);
    assert!(refused.stderr.contains("its group has gone on without"), "{refused:?}");
    assert!(!refused.status.success() && !to("stale").exists());
    let stale = back_up(&cluster, slave, &to("stale"), &["--allow-stale", "--json"]).success();
    assert_eq!(stale.parse::<Value>().unwrap()["freshness"], "stale");

    // Its id is in sync again, with another directory.
    let old = to("old-directory").display().to_string();
    let mut copy = std::process::Command::new("cp");
    assert!(copy.arg("-a").arg(cluster.data_dir(slave)).arg(&old).status().unwrap().success());
    cluster.wipe(slave);
    cluster.start_node(slave);
    cluster.wait_for_identical_logs();
    let back_up_old = |cluster: &Cluster, name| {
        cluster.cli(&["backup", &to(name).display().to_string(), "--data-dir", &old])
    };
    let refused = back_up_old(&cluster, "replaced");
    assert!(refused.stderr.contains("its group has gone on without"), "{refused:?}");

    cluster.kill_nodes(&cluster.answering_brokers());
    let unknown = back_up_old(&cluster, "unknown");
    assert!(unknown.stderr.contains("may be stale") && unknown.stderr.contains("s ago"));
    assert!(!unknown.success().contains("Backed up"));
}

const FOUR_DAYS: i64 = 4 * 86_400;

fn assert_kept_through_restarts(cluster: &mut Cluster) {
    for _ in 0..2 {
        let group = cluster.wait_for_full_sync_set();
        cluster.restart(cluster.master_of(&group));
        cluster.wait_for_epoch_after(group.epoch);
        // Retention waits a second for a new master's clock.
        thread::sleep(Duration::from_millis(1500));
    }
    let read = cluster.run("consume orders --group audit --from earliest --count 1 --idle-exit 5s");
    assert_eq!(read, "kept\n");
}

#[test]
fn a_backup_that_is_older_than_the_retention_gets_all_of_it_again() {
    let Some(faketime) = Faketime::find() else { return };
    let mut cluster = Cluster::start_with_clocks(Some(faketime), Rig::default(), &[]);
    cluster.run("topic create orders");
    cluster.cli_with_input(&["send", "orders"], "kept\n").success();
    let backup = tempfile::tempdir().unwrap();
    back_up(&cluster, "b1", backup.path(), &[]).success();
    let everything = [CONTROLLERS, BROKERS].concat();
    cluster.kill_nodes(&everything);
    everything.iter().for_each(|node| cluster.wipe(node));

    let data_dir = cluster.data_dir("b1");
    cluster.run(&format!("restore {} --data-dir {}", backup.path().display(), data_dir.display()));
    BROKERS.iter().for_each(|broker| cluster.set_clock(broker, FOUR_DAYS));
    cluster.start_nodes(&CONTROLLERS);
    cluster.start_node("b1");
    recover(&cluster, "b1");
    cluster.start_nodes(&["b2", "b3"]);
    assert_kept_through_restarts(&mut cluster);
}

#[test]
fn no_restart_ends_the_wait_after_a_stop_that_was_longer_than_the_retention() {
    let Some(faketime) = Faketime::find() else { return };
    let mut cluster = Cluster::standalone_with_clock(faketime, &[]);
    cluster.cli_with_input(&["send", "orders"], "kept\n").success();
    cluster.kill(STANDALONE);
    cluster.set_clock(STANDALONE, FOUR_DAYS);
    cluster.start_node(STANDALONE);
    assert_kept_through_restarts(&mut cluster);
}

#[test]
fn a_standalone_serves_the_backup_of_a_cluster() {
    let (cluster, files) = (Cluster::start(), tempfile::tempdir().unwrap());
    cluster.run("topic create orders");
    cluster.cli_with_input(&["send", "orders"], "hello\n").success();
    let backup = files.path().join("backup");
    back_up(&cluster, "b2", &backup, &[]).success();
    drop(cluster);

    let mut lone = Cluster::standalone(&[]);
    lone.kill(STANDALONE);
    lone.wipe(STANDALONE);
    let data_dir = lone.data_dir(STANDALONE);
    let mut restore = lone.gimbal();
    restore.arg("restore").arg(backup).args(["--id", "b1", "--data-dir"]).arg(&data_dir);
    assert!(restore.output().unwrap().status.success());
    std::fs::create_dir(data_dir.join("controller")).unwrap();
    lone.start_node(STANDALONE);
    lone.wait_for_master();
    assert_eq!(lone.run("consume orders --group readers --count 1"), "hello\n");
}
