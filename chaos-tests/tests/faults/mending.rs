//! A broker mends its own log, and lives with a full disk.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use gimbal_chaos_tests::{BROKERS, Cluster, STANDALONE, gimbal_binary, wait_for};

use crate::support::SMALL_SEGMENTS;

fn lines(count: usize, bytes: usize) -> Vec<String> {
    (0..count).map(|number| format!("{number:0bytes$}")).collect()
}

/// One send for each few lines, so that the log has many batches, segments and snapshots.
fn fill(cluster: &Cluster, lines: &[String]) {
    cluster.cli(&["topic", "create", "t"]).success();
    for some in lines.chunks(40) {
        cluster.cli_with_input(&["send", "t"], &some.join("\n")).success();
    }
}

fn consume(cluster: &Cluster, group: &str, count: usize) -> Vec<String> {
    let arguments = ["consume", "t", "--group", group, "--count", &count.to_string()];
    let mut bodies: Vec<_> = cluster.cli(&arguments).success().lines().map(Into::into).collect();
    bodies.sort();
    bodies
}

fn scribble_on(segment: &Path) {
    let middle = fs::metadata(segment).unwrap().len() / 2;
    File::options().write(true).open(segment).unwrap().write_all_at(&[0xEE; 64], middle).unwrap();
}

fn inspect(data_dir: PathBuf) -> (bool, serde_json::Value) {
    let output =
        Command::new(gimbal_binary()).arg("inspect").arg(data_dir).arg("--json").output().unwrap();
    (output.status.success(), serde_json::from_slice(&output.stdout).unwrap())
}

#[test]
fn every_replica_mends_its_own_rotten_segment_from_the_others() {
    let mut cluster = Cluster::start_with(&SMALL_SEGMENTS);
    let sent = lines(800, 1000);
    fill(&cluster, &sent);
    cluster.wait_for_identical_logs();
    for (index, broker) in BROKERS.into_iter().enumerate() {
        assert!(cluster.terminate(broker).success());
        assert!(inspect(cluster.data_dir(broker)).0);
        scribble_on(&cluster.segments(broker)[index]);
        let (is_sound, verdict) = inspect(cluster.data_dir(broker));
        assert!(!is_sound && verdict["damaged"].as_array().unwrap().len() == 1, "{verdict}");
    }
    cluster.start_nodes(&BROKERS);
    cluster.wait_for_full_sync_set();
    wait_for("every broker to mend its log", || {
        let unmended = BROKERS.iter().find(|it| !cluster.log(it).contains("mended the log"));
        unmended.map_or(Ok(()), |broker| Err(format!("{broker} has not")))
    });
    cluster.wait_for_identical_logs();
    assert_eq!(consume(&cluster, "g", sent.len()), sent);
}

#[test]
fn a_lone_broker_that_lost_synced_data_serves_only_once_an_operator_accepts_that() {
    let mut cluster = Cluster::standalone(&[]);
    let sent = lines(200, 100);
    fill(&cluster, &sent);
    assert!(cluster.terminate(STANDALONE).success());
    scribble_on(&cluster.segments(STANDALONE)[0]);
    cluster.start_node(STANDALONE);

    let force = ["force-election", "--to", "b1"];
    wait_for("the election to wait for an operator", || {
        let refusal = cluster.cli(&force).stderr;
        if refusal.contains("an operator") && refusal.contains("has lost data") {
            Ok(())
        } else {
            Err(refusal)
        }
    });
    assert_eq!(cluster.status().unwrap().replica_groups[0].master, None);
    cluster.cli(&[&force[..], &["--accept-loss"]].concat()).success();
    assert_eq!(consume(&cluster, "g", 80), sent[..80]);
    assert!(cluster.cli(&force).stderr.contains("has a working master"));
}

/// A small file system in memory, for as long as this lives.
struct SmallDisk(PathBuf);

impl SmallDisk {
    fn mount(at: PathBuf) -> Option<Self> {
        fs::create_dir_all(&at).unwrap();
        let mounted = Command::new("mount")
            .args(["-t", "tmpfs", "-o", "size=96m", "tmpfs"])
            .arg(&at)
            .output();
        mounted.is_ok_and(|it| it.status.success()).then_some(Self(at))
    }
}

impl Drop for SmallDisk {
    fn drop(&mut self) {
        _ = Command::new("umount").arg("--lazy").arg(&self.0).status();
    }
}

#[test]
fn a_full_disk_refuses_sends_lets_consumers_drain_and_recovers_by_itself() {
    let mut cluster = Cluster::start_with(&SMALL_SEGMENTS);
    let small = BROKERS[2];
    cluster.kill(small);
    cluster.wait_until_out_of_sync(small);
    cluster.wipe(small);
    let Some(disk) = SmallDisk::mount(cluster.data_dir(small)) else {
        assert!(std::env::var_os("CI").is_none(), "mounting a small disk needs root");
        // Past the test runner's capture, so that it is seen.
        return std::io::stderr().write_all(b"SKIPPED: the full-disk test needs root\n").unwrap();
    };
    cluster.rejoin(small);
    cluster.cli(&["topic", "create", "t"]).success();

    for (round, group) in ["as a slave", "as the master"].into_iter().enumerate() {
        let mut accepted = 0;
        let ballast = disk.0.join("ballast");
        fs::write(&ballast, vec![1; 50 << 20]).unwrap();
        let refusal = loop {
            let output =
                cluster.cli_with_input(&["send", "t", "--timeout", "1s"], &"x".repeat(1 << 20));
            if output.stderr.contains("is full") {
                break output.stderr;
            }
            accepted += usize::from(output.status.success());
            assert!(accepted < 20, "{group}: the disk never fills");
        };
        assert!(refusal.contains(&format!("the disk of {small}")), "{refusal}");
        let status = cluster.cli(&["status"]).success();
        assert!(status.contains(&format!("Not serving: the disk of {small} is full")), "{status}");
        fs::remove_file(&ballast).unwrap();
        cluster.cli_with_input(&["send", "t"], "after").success();

        fs::write(&ballast, vec![1; 55 << 20]).unwrap();
        let drained = cluster.cli(&["consume", "t", "--group", "g", "--idle-exit", "2s"]).success();
        assert!(drained.lines().count() > accepted && drained.ends_with("after\n"), "{group}");
        fs::remove_file(&ballast).unwrap();
        if round == 0 {
            cluster.cli(&["handover", "--to", small]).success();
        }
    }
    cluster.wait_for_full_sync_set();
    cluster.assert_no_crash();
}
