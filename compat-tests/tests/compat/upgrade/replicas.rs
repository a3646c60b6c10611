//! The brokers' logs and snapshots, and whether their states agree.

use std::collections::BTreeSet;
use std::fs;
use std::path::PathBuf;

use gimbal_chaos_tests::{Cluster, block_on, wait_for};
use gimbal_client::{Message, Producer};

/// A topic in every replica group, whose messages only make the logs grow.
pub const FILLER: &str = "filler";

/// Returns once every broker has unlinked its first segment.
pub fn expire_first_segments(cluster: &Cluster) {
    fill_until(cluster, "its first segment", |broker| {
        !cluster.segments(broker)[0].ends_with("0".repeat(20))
    });
}

/// Returns once every broker has saved this many new snapshots, of the two that it keeps.
pub fn take_snapshots(cluster: &Cluster, count: usize) {
    let brokers = cluster.answering_brokers();
    let old = BTreeSet::from_iter(brokers.iter().flat_map(|broker| snapshots(cluster, broker)));
    fill_until(cluster, "too few new snapshots", |broker| {
        snapshots(cluster, broker).iter().filter(|file| !old.contains(*file)).count() >= count
    });
}

fn fill_until(cluster: &Cluster, obstacle: &str, is_done: impl Fn(&str) -> bool) {
    let producer = cluster.client().producer(FILLER);
    wait_for("the logs to grow", || {
        let sends = [(); 8].map(|()| producer.send(Message::new(vec![7; 32 << 10])));
        for send in sends {
            block_on(send).unwrap();
        }
        match cluster.answering_brokers().into_iter().find(|broker| !is_done(broker)) {
            Some(broker) => Err(format!("{broker} has {obstacle}")),
            None => Ok(()),
        }
    });
}

/// Oldest first, without one that is being written.
pub fn snapshots(cluster: &Cluster, broker: &str) -> Vec<PathBuf> {
    let entries = fs::read_dir(cluster.data_dir(broker).join("snapshots")).into_iter().flatten();
    let mut files = Vec::from_iter(entries.map(|entry| entry.unwrap().path()));
    files.retain(|file| file.extension().is_none());
    files.sort();
    files
}

/// Sends enough messages to [`FILLER`] that each replica group gets one.
pub fn wait_until_served(filler: &Producer) {
    let sends = [(); 32].map(|()| filler.send(Message::new("probe")));
    for send in sends {
        block_on(send).unwrap();
    }
}

pub fn wait_until_in_sync(cluster: &mut Cluster) {
    for group in ["g1", "g2"] {
        if !cluster.brokers_of(group).is_empty() {
            cluster.wait_for_full_sync_set_of(group);
        }
    }
}

/// The replicas have compared their states, and found no difference since they started.
pub fn assert_states_agree(cluster: &mut Cluster) {
    wait_until_in_sync(cluster);
    // The master logs its digest of one snapshot before it asks for the next.
    take_snapshots(cluster, 2);
    let status = cluster.json_of("status");
    for group in status["replica_groups"].as_array().unwrap() {
        for broker in group["brokers"].as_array().unwrap() {
            assert_eq!(
                [&broker["state_mismatches"], &broker["corrupt_batches"]],
                [0, 0],
                "{group}"
            );
        }
    }
    for broker in cluster.brokers() {
        let log = cluster.log(broker);
        for complaint in ["state differs", "state does not follow", "damaged snapshot"] {
            assert!(!log.contains(complaint), "{broker} has logged: {complaint}");
        }
    }
}
