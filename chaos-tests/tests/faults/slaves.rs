//! Slaves die or hang.

use std::thread;
use std::time::Duration;

use gimbal_chaos_tests::{Cluster, Outcome, Payload, Workload, block_on, wait_for};
use gimbal_client::Mode;
use serde_json::Value;

use crate::junk;
use crate::support::{MODES, assert_unharmed, finish_all, workload_per_mode};

#[test]
fn with_both_slaves_dead_no_send_is_answered_until_one_returns() {
    lose_both_slaves(Cluster::kill, Cluster::start_node);
}

#[test]
#[ignore = "long: scripts/soak runs it"]
fn with_both_slaves_paused_no_send_is_answered_until_one_returns() {
    lose_both_slaves(Cluster::pause, Cluster::resume);
}

fn lose_both_slaves(stop: fn(&mut Cluster, &str), bring_back: fn(&mut Cluster, &str)) {
    let mut cluster = Cluster::start();
    let workloads = workload_per_mode(&cluster);
    let group = cluster.wait_for_full_sync_set();
    let (master, slaves) = (cluster.master_of(&group), cluster.slaves_of(&group));
    let impatient = cluster.client_of(master, Duration::from_millis(1500));
    let send_in_every_mode = |payload: &Payload| {
        thread::scope(|scope| {
            let sending = workloads.each_ref().map(|workload| {
                scope.spawn(|| block_on(workload.recorder().send(&impatient, payload)))
            });
            sending.map(|thread| thread.join().unwrap())
        })
    };
    let receipts = || workloads.each_ref().map(|it| it.recorder().history().receipts());

    slaves.iter().for_each(|slave| stop(&mut cluster, slave));

    // The master may not have noticed yet, and write this. It can never commit it alone.
    let mut probes = vec![Payload::new("unnoticed")];
    for (outcome, (acks, _)) in send_in_every_mode(&probes[0]).iter().zip(MODES) {
        assert!(acks == Mode::Async || outcome.receipt().is_none(), "{outcome:?}");
    }
    let reason = wait_for("the master to refuse sends", || {
        let probe = Payload::new(format!("noticing-{}", probes.len()));
        let probe = probes.push_mut(probe);
        match block_on(workloads[0].recorder().send(&impatient, probe)) {
            Outcome::NotStored(reason) => Ok(reason),
            Outcome::Unknown(reason) => Err(reason),
            answered => panic!("a send was answered that no slave has: {answered:?}"),
        }
    });
    assert!(reason.contains("sync"), "the refusal does not name its cause: {reason}");
    let status = cluster.cli(&["status"]).success();
    assert!(status.contains("Not serving: too few in-sync replicas answer"), "{status}");

    let receipts_when_noticed = receipts();
    junk::write_to(&cluster.peer_address(master));
    for outcome in send_in_every_mode(probes.push_mut(Payload::new("noticed"))) {
        assert!(matches!(outcome, Outcome::NotStored(_)), "{outcome:?}");
    }
    assert_eq!(receipts(), receipts_when_noticed);
    for (workload, probe) in workloads.iter().flat_map(|it| probes.iter().map(move |p| (it, p))) {
        let delivered = workload.recorder().history().was_delivered(probe);
        assert!(!delivered, "{} was delivered before it was committed", probe.id);
    }

    bring_back(&mut cluster, slaves[0]);
    workloads.iter().for_each(Workload::wait_for_progress);
    bring_back(&mut cluster, slaves[1]);
    cluster.wait_for_full_sync_set();

    finish_all(workloads).into_iter().for_each(|verdict| verdict.assert_safe());
    cluster.wait_for_identical_logs();
}

#[test]
fn a_paused_slave_causes_no_election() {
    let mut cluster = Cluster::start();
    let workload = Workload::start(&cluster);
    let before = cluster.wait_for_full_sync_set();
    let slave = cluster.slaves_of(&before)[0];

    cluster.pause(slave);
    cluster.wait_until_out_of_sync(slave);
    workload.wait_for_progress();
    // Long enough for every failure detector to fire, and for the slave to wake up suspicious.
    thread::sleep(Duration::from_secs(3));
    let status: Value =
        serde_json::from_str(&cluster.cli(&["status", "--json"]).success()).unwrap();
    let brokers = status["replica_groups"][0]["brokers"].as_array().unwrap();
    let lag = &brokers.iter().find(|broker| broker["id"] == slave).unwrap()["lag_bytes"];
    // The master hangs up on a slave that stays silent.
    assert!(
        lag.as_u64().is_none_or(|bytes| bytes > 0)
            && status["replica_groups"][0]["trouble"].is_null(),
        "{status}"
    );
    cluster.resume(slave);
    cluster.wait_for_full_sync_set();
    workload.wait_for_progress();

    assert_eq!(cluster.wait_for_full_sync_set().epoch, before.epoch);
    assert_unharmed(cluster, workload);
}
