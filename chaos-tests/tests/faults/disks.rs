//! A node comes back with files missing or damaged.

use std::fs::{self, File};
use std::io::Write;

use gimbal_chaos_tests::{Cluster, STANDALONE, Workload, block_on};
use gimbal_client::{Message, TopicOptions};

use crate::junk;
use crate::leases::Leases;
use crate::support::{SMALL_SEGMENTS, assert_unharmed, fail_over_to};

#[test]
fn a_wiped_slave_is_seeded_and_can_become_master() {
    let log = damage_a_slave_then_promote_it(Cluster::wipe);
    assert!(log.contains("seeded from"), "the slave used no snapshot:\n{log}");
}

#[test]
#[ignore = "long: scripts/soak runs it"]
fn a_slave_left_with_only_its_commit_log_rejoins_and_can_become_master() {
    damage_a_slave_then_promote_it(|cluster, slave| {
        for entry in fs::read_dir(cluster.data_dir(slave)).unwrap() {
            let path = entry.unwrap().path();
            if path.is_file() {
                fs::remove_file(path).unwrap();
            } else if !path.ends_with("commitlog") {
                fs::remove_dir_all(path).unwrap();
            }
        }
    });
}

#[test]
#[ignore = "long: scripts/soak runs it"]
fn a_slave_with_a_torn_tail_rejoins_and_can_become_master() {
    damage_a_slave_then_promote_it(tear_tail);
}

/// Returns what the slave printed.
fn damage_a_slave_then_promote_it(damage: fn(&mut Cluster, &str)) -> String {
    let mut cluster = Cluster::start_with(&SMALL_SEGMENTS);
    let workload = Workload::start(&cluster);
    let mut leases = Leases::new(&cluster);
    // By the time they are used, these leases lie many segments and snapshots back.
    let held = leases.take();
    let group = cluster.wait_for_full_sync_set();
    let slave = cluster.slaves_of(&group)[0];
    fill_segments(&cluster, 20);

    cluster.kill(slave);
    cluster.wait_until_out_of_sync(slave);
    damage(&mut cluster, slave);
    workload.wait_for_progress();
    cluster.rejoin(slave);
    fail_over_to(&mut cluster, slave);

    leases.assert_usable(held);
    leases.finish();
    let log = cluster.log(slave);
    assert_unharmed(cluster, workload);
    log
}

fn fill_segments(cluster: &Cluster, segments: usize) {
    let client = cluster.client();
    block_on(client.create_topic("filler", TopicOptions::default())).unwrap();
    for _ in 0..segments {
        block_on(client.producer("filler").send(Message::new(junk::noise(64 << 10)))).unwrap();
    }
    for broker in cluster.brokers() {
        assert!(cluster.segments(broker).len() > segments / 2, "{broker} has few segments");
    }
}

#[test]
fn a_master_with_a_torn_tail_rejoins() {
    let mut cluster = Cluster::start();
    let workload = Workload::start(&cluster);
    let killed = cluster.kill_master();
    tear_tail(&mut cluster, killed);
    cluster.rejoin(killed);
    assert_unharmed(cluster, workload);
}

#[test]
fn a_standalone_with_a_torn_tail_recovers_alone() {
    let mut cluster = Cluster::standalone(&[]);
    let workload = Workload::start(&cluster);
    // The second recovery reads what was written over the first tear.
    for _ in 0..2 {
        cluster.kill(STANDALONE);
        tear_tail(&mut cluster, STANDALONE);
        cluster.start_node(STANDALONE);
        workload.wait_for_progress();
    }
    assert_unharmed(cluster, workload);
}

fn tear_tail(cluster: &mut Cluster, broker: &str) {
    let last = cluster.segments(broker).pop().expect("a segment");
    File::options().append(true).open(last).unwrap().write_all(&junk::noise(3000)).unwrap();
}
