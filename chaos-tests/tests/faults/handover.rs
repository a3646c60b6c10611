//! A master that leaves on purpose costs nothing, in any durability mode.

use gimbal_chaos_tests::{BROKERS, Cluster};

use crate::support::{finish_all, workload_per_mode};

#[test]
fn a_handover_or_sigterm_fails_no_request_and_loses_no_send() {
    let mut cluster = Cluster::start();
    let workloads = workload_per_mode(&cluster);
    for broker in BROKERS.into_iter().rev() {
        cluster.cli(&["handover", "--replica-group", "g1", "--to", broker]).success();
        let group = cluster.wait_for_full_sync_set();
        assert_eq!(cluster.master_of(&group), broker);
        workloads.iter().for_each(|workload| workload.wait_for_progress());
    }
    let master = cluster.wait_for_master();
    let welcome = format!("a slave connected slave={master:?}");
    let welcomes =
        |cluster: &Cluster| BROKERS.map(|it| cluster.log(it)).concat().matches(&welcome).count();
    let (before, logged) = (welcomes(&cluster), cluster.log(master).len());
    assert!(cluster.terminate(master).success());
    assert!(
        cluster.log(master)[logged..].contains("now slave"),
        "it stopped before it had handed over"
    );
    cluster.wait_until_out_of_sync(master);
    assert!(
        cluster.cli(&["handover", "--to", master]).stderr.contains("is not a slave that is live")
    );
    assert!(welcomes(&cluster) > before, "its successor had to wait for it in vain");
    cluster.rejoin(master);

    finish_all(workloads).into_iter().for_each(|verdict| verdict.assert_flawless());
    cluster.wait_for_identical_logs();
}
