//! Machines lose power, and with it all that was not synced.

use std::fs::{self, File};
use std::io::Write;

use gimbal_chaos_tests::{BROKERS, CONTROLLERS, Cluster, Rig, Workload};

use crate::support::{SMALL_SEGMENTS, assert_unharmed};

#[test]
fn a_power_cut_of_every_machine_loses_nothing_that_was_answered() {
    if !Rig::can_have_disks() {
        return;
    }
    let flags = [SMALL_SEGMENTS, ["--transaction-first-check", "500ms"]].concat();
    let mut cluster = Cluster::start_on(Rig { disks: true, ..Rig::default() }, &flags);
    let workload = Workload::start_mixed(&cluster);
    let nodes = [BROKERS, CONTROLLERS].concat();
    for round in 0..2 {
        let group = cluster.wait_for_full_sync_set();
        // This file shows that the cut is one: only its synced part may survive.
        let witness = cluster.data_dir(BROKERS[0]).with_file_name(format!("witness-{round}"));
        let mut file = File::create(&witness).unwrap();
        file.write_all(&[1; 4096]).and_then(|()| file.sync_all()).unwrap();
        file.write_all(&[2; 4096]).unwrap();
        drop(file);

        cluster.cut_power(&nodes);
        assert_eq!(fs::read(witness).unwrap(), [1; 4096]);
        cluster.start_nodes(&nodes);
        cluster.wait_for_epoch_after(group.epoch);
        workload.wait_for_progress();
    }
    assert_unharmed(cluster, workload);
}
