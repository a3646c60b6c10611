//! All processes die at once.

use gimbal_chaos_tests::{BROKERS, CONTROLLERS, Cluster, STANDALONE, Workload};

use crate::leases::Leases;
use crate::support::{SMALL_SEGMENTS, assert_unharmed};

#[test]
fn killing_and_restarting_a_whole_cluster_loses_nothing() {
    let cluster = Cluster::start_with(&SMALL_SEGMENTS);
    kill_and_restart(cluster, &[BROKERS, CONTROLLERS].concat());
}

#[test]
#[ignore = "long: scripts/soak runs it"]
fn killing_and_restarting_a_standalone_loses_nothing() {
    kill_and_restart(Cluster::standalone(&SMALL_SEGMENTS), &[STANDALONE]);
}

fn kill_and_restart(mut cluster: Cluster, nodes: &[&str]) {
    let workload = Workload::start(&cluster);
    let mut leases = Leases::new(&cluster);
    let mut start_order = nodes.to_vec();
    for round in 0..5 {
        let held = leases.take();
        let group = cluster.wait_for_full_sync_set();
        cluster.kill_nodes(nodes);
        fastrand::Rng::with_seed(round).shuffle(&mut start_order);
        cluster.start_nodes(&start_order);
        cluster.wait_for_epoch_after(group.epoch);
        leases.assert_usable(held);
        workload.wait_for_progress();
    }
    leases.finish();
    assert_unharmed(cluster, workload);
}
