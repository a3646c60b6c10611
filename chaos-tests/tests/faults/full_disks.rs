//! Disks fill, with the log or with another program's file.

use std::fs::{self, File};
use std::io::Write;
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use gimbal_chaos_tests::{Cluster, PATIENCE, Rig, STANDALONE, Workload, block_on, wait_for};
use gimbal_client::{Message, Start, TopicOptions};

use crate::support::{SMALL_SEGMENTS, assert_unharmed, get};

/// A client repeats a refused send for this long.
const TIMEOUT: Duration = Duration::from_secs(3);

/// A small file system in memory, for as long as this lives.
struct SmallDisk(PathBuf);

impl SmallDisk {
    /// Starts a standalone anew on one. `None` if the test has to be skipped.
    fn under(cluster: &mut Cluster, mib: u32) -> Option<Self> {
        cluster.kill(STANDALONE);
        cluster.wipe(STANDALONE);
        let at = cluster.data_dir(STANDALONE);
        fs::create_dir_all(&at).unwrap();
        let options = ["-t", "tmpfs", "-o", &format!("size={mib}m"), "tmpfs"];
        let mounted = Command::new("mount").args(options).arg(&at).output();
        if !mounted.is_ok_and(|it| it.status.success()) {
            assert!(std::env::var_os("CI").is_none(), "mounting a small disk needs root");
            // Past the test runner's capture, so that it is seen.
            std::io::stderr().write_all(b"SKIPPED: a full-disk test needs root\n").unwrap();
            return None;
        }
        let disk = Self(at);
        cluster.start_node(STANDALONE);
        cluster.wait_for_master();
        Some(disk)
    }

    fn fill(&self) {
        let mut filler =
            File::options().create(true).append(true).open(self.0.join("filler")).unwrap();
        while filler.write_all(&[1; 1 << 16]).is_ok() {}
    }
}

impl Drop for SmallDisk {
    fn drop(&mut self) {
        _ = Command::new("umount").arg("--lazy").arg(&self.0).status();
    }
}

fn wait_for_status(cluster: &Cluster, text: &str) {
    wait_for(text, || {
        let status = cluster.cli(&["status"]).stdout;
        if status.contains(text) { Ok(()) } else { Err(status) }
    });
}

fn wait_for_sends(cluster: &Cluster, topic: &str) {
    wait_for("sends to resume", || {
        let sent = cluster.cli_with_input(&["send", topic, "--timeout", "1s"], "after");
        if sent.status.success() { Ok(()) } else { Err(sent.stderr) }
    });
}

#[test]
fn expiry_for_stuck_groups_leaves_a_full_disk_the_room_to_receive_reset_and_delete() {
    let mut cluster = Cluster::standalone(&["--segment-size", "16MiB"]);
    let Some(_disk) = SmallDisk::under(&mut cluster, 80) else { return };
    let client = cluster.client_of(STANDALONE, TIMEOUT);
    block_on(client.create_topic("t", TopicOptions::default().with_queues(1))).unwrap();
    let (producer, body) = (client.producer("t"), "x".repeat(256 << 10));
    let send = || block_on(producer.send(Message::new(body.clone()).with_message_group("stuck")));
    while send().is_ok() {}
    wait_for_status(&cluster, "the disk of b1 is full");
    for group in ["g1", "g2", "g3", "g4", "g5"] {
        let consumer = client.simple_consumer("t", group).with_start(Start::Earliest);
        let consumer = consumer.with_invisible_time(10 * PATIENCE);
        assert_eq!(block_on(consumer.receive(10, TIMEOUT)).unwrap().len(), 1);
    }

    assert!(cluster.terminate(STANDALONE).success());
    cluster.set_variables(&[("GIMBAL_RETENTION_SIZE", "16MiB".to_owned())]);
    cluster.start_node(STANDALONE);
    // The disk was only just full, and a restart may free a little.
    cluster.wait_for_master();
    while send().is_ok() {}
    wait_for_status(&cluster, "dead letters for the consumer groups g1, g2, g3, g4, g5");
    let read = cluster.run("consume t --group fresh --from earliest --count 1");
    assert_eq!(read.trim_end(), body);
    for group in ["g1", "g2"] {
        cluster.run(&format!("group reset {group} --topic t --to latest --yes"));
    }
    for group in ["g3", "g4", "fresh"] {
        wait_for("its member to have left", || {
            let deleted = cluster.cli(&["group", "delete", group, "--yes"]);
            if deleted.status.success() { Ok(()) } else { Err(deleted.stderr) }
        });
    }
    wait_for_sends(&cluster, "t");
    let last = cluster.json_of("group describe g5");
    assert!(last["topics"][0]["dead_lettered"].as_u64() >= Some(60), "{last}");
    cluster.assert_no_crash();
}

#[test]
fn a_standalone_outlives_the_loss_of_its_last_byte_and_a_deleted_topic_frees_its_disk() {
    let mut cluster = Cluster::standalone(&SMALL_SEGMENTS);
    let Some(disk) = SmallDisk::under(&mut cluster, 110) else { return };
    let client = cluster.client_of(STANDALONE, TIMEOUT);
    block_on(client.create_topic("large", TopicOptions::default())).unwrap();
    let (producer, body) = (client.producer("large"), "x".repeat(1 << 20));
    (0..50).for_each(|_| _ = block_on(producer.send(Message::new(body.clone()))).unwrap());
    cluster.run("topic create kept");
    cluster.cli_with_input(&["send", "kept"], "before").success();

    disk.fill();
    _ = block_on(producer.send(Message::new(body.clone())));
    wait_for_status(&cluster, "the disk of b1 is full");
    cluster.kill(STANDALONE);
    cluster.start_node(STANDALONE);
    cluster.wait_for_master();
    cluster.run("topic delete large --yes");
    wait_for_sends(&cluster, "kept");
    let mut read =
        Vec::from_iter(cluster.run("consume kept --group g --count 2").lines().map(String::from));
    read.sort();
    assert_eq!(read, ["after", "before"]);
    cluster.assert_no_crash();
}

#[test]
fn reports_go_on_while_the_disk_takes_no_byte() {
    let mut cluster = Cluster::standalone(&SMALL_SEGMENTS);
    let Some(disk) = SmallDisk::under(&mut cluster, 110) else { return };
    cluster.run("group create g --max-attempts 1");
    let client = cluster.client_of(STANDALONE, TIMEOUT);
    let messages = vec![Message::new("x").with_message_group("k"); 3];
    block_on(client.producer("orders").send_batch(messages)).unwrap();
    let consumer = client.simple_consumer("orders", "g");
    block_on(consumer.nack(&block_on(consumer.receive(1, TIMEOUT)).unwrap()[0])).unwrap();

    // The broker frees its reserve when it first meets the full disk.
    wait_for("a refused send", || {
        disk.fill();
        let sent = block_on(client.producer("orders").send(Message::new("x".repeat(1 << 20))));
        sent.err().ok_or("it was stored".into())
    });
    wait_for_status(&cluster, "the disk of b1 is full");
    // Small records still fit in what the broker has kept in reserve.
    let mut names = (0..).map(|number| format!("other-{number}"));
    wait_for("the last byte to be used", || {
        disk.fill();
        let created = cluster.cli(&["group", "create", &names.next().unwrap(), "--timeout", "2s"]);
        if created.stderr.contains("is full") { Ok(()) } else { Err(created.stdout) }
    });

    for is_restarted in [false, true] {
        if is_restarted {
            cluster.restart(STANDALONE);
            cluster.wait_for_master();
        }
        let row = cluster.json_of("lag --group g")["lag"][0].take();
        assert!(row["lag"].as_u64() >= Some(3) && row["cause"] == "parked", "{row}");
        assert_eq!(cluster.json_of("group parked g")["keys"][0]["key"], "k");
        assert_eq!(cluster.json_of("find k")["messages"].as_array().unwrap().len(), 3);
        let scrape = get(&cluster.http_address(STANDALONE), "/metrics").unwrap();
        for name in ["gimbal_measured{", "gimbal_parked_keys{"] {
            let is_one = |line: &str| line.starts_with(name) && line.ends_with(" 1");
            assert!(scrape.lines().any(is_one), "{name}");
        }
    }
}

#[test]
fn a_broker_whose_disk_is_full_leaves_the_sync_set_and_returns() {
    if !Rig::can_have_disks() {
        return;
    }
    let mut cluster = Cluster::start_on(Rig { disks: true, ..Rig::default() }, &SMALL_SEGMENTS);
    let workload = Workload::start(&cluster);
    for is_master in [false, true] {
        let group = cluster.wait_for_full_sync_set();
        let full = if is_master { cluster.master_of(&group) } else { cluster.slaves_of(&group)[0] };
        let nodes = [full, gimbal_chaos_tests::CONTROLLERS[usize::from(is_master)]];
        nodes.into_iter().for_each(|node| cluster.fill_disk(node, 0));
        cluster.wait_until_out_of_sync(full);
        workload.wait_for_progress();
        wait_for_status(&cluster, "disk full");
        cluster.cli_through(&[full], &["topic", "create", &format!("by-{full}")], "").success();
        nodes.into_iter().for_each(|node| cluster.make_room(node));
    }
    cluster.wait_for_full_sync_set();
    assert_unharmed(cluster, workload);
}

#[test]
fn a_slave_with_too_little_room_for_sends_does_not_stop_them() {
    if !Rig::can_have_disks() {
        return;
    }
    let mut cluster = Cluster::start_on(Rig { disks: true, ..Rig::default() }, &SMALL_SEGMENTS);
    let workload = Workload::start(&cluster);
    let group = cluster.wait_for_full_sync_set();
    let full = cluster.slaves_of(&group)[0];
    cluster.fill_disk(full, 20 << 20);
    cluster.wait_until_out_of_sync(full);
    workload.wait_for_progress();
    cluster.make_room(full);
    cluster.wait_for_full_sync_set();
    assert_unharmed(cluster, workload);
}
