//! The ways from running nodes of the release to running nodes of today's build.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{fs, thread};

use gimbal_chaos_tests::{Cluster, PATIENCE, gimbal_binary};
use serde_json::Value;

use super::files::Files;
use super::{release, replicas, wrong_start};

const RANDOM_KILLS: usize = 6;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Restart {
    /// SIGTERM for all nodes at once. The master spends 2 s on a handover that nobody takes.
    Clean,
    /// SIGTERM for the controllers, then the master, then the slaves, which spares that handover.
    InTurn,
    /// `kill -9` for all nodes at once.
    Killed,
    /// The same, and the new nodes are killed at each step of their migration.
    Interrupted,
    /// A new broker and a new controller already wait when the other nodes get SIGTERM.
    Overlapping,
}

impl Restart {
    /// What may take time, and must not hold up the restart.
    pub fn prepare(self, cluster: &mut Cluster) -> Vec<&'static str> {
        if self != Self::Overlapping {
            return Vec::new();
        }
        let early = wrong_start::followers(cluster);
        for node in early {
            wrong_start::start_too_early(cluster, node);
        }
        early.into()
    }

    /// Replaces all nodes but those that are `waiting`. Returns when the pause began that the upgrade
    /// is answerable for.
    pub fn perform(self, cluster: &mut Cluster, waiting: &[&str], seed: u64) -> Instant {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut nodes = all_nodes(cluster);
        nodes.retain(|node| !waiting.contains(node));
        random.shuffle(&mut nodes);

        let mut began = Instant::now();
        match self {
            Self::Clean | Self::Overlapping => terminate(cluster, &nodes),
            Self::InTurn => {
                let group = cluster.wait_for_full_sync_set();
                terminate(cluster, &cluster.controllers());
                terminate(cluster, &[cluster.master_of(&group)]);
                terminate(cluster, &cluster.slaves_of(&group));
            }
            Self::Killed | Self::Interrupted => cluster.kill_nodes(&nodes),
        }
        start_from_different_snapshots(cluster, &nodes);
        cluster.set_binary(gimbal_binary());
        if self == Self::Interrupted {
            interrupt_the_migration(cluster, &nodes, &mut random);
            began = Instant::now();
        }
        cluster.start_nodes(&nodes);
        began
    }

    pub fn is_a_kill(self) -> bool {
        matches!(self, Self::Killed | Self::Interrupted)
    }
}

pub fn all_nodes(cluster: &Cluster) -> Vec<&'static str> {
    [cluster.controllers(), cluster.brokers()].concat()
}

fn terminate(cluster: &mut Cluster, nodes: &[&str]) {
    let exits = cluster.terminate_nodes(nodes);
    assert!(exits.iter().all(|exit| exit.success()), "{nodes:?}: {exits:?}");
}

/// One broker loses its newest snapshot, as if it had stopped just before it saved that.
fn start_from_different_snapshots(cluster: &Cluster, stopped: &[&str]) {
    let brokers = cluster.brokers();
    let broker = stopped.iter().find(|node| brokers.contains(node)).unwrap();
    let snapshots = replicas::snapshots(cluster, broker);
    assert!(snapshots.len() >= 2, "{snapshots:?}");
    fs::remove_file(snapshots.last().unwrap()).unwrap();
}

/// Every node is down before and after.
fn interrupt_the_migration(cluster: &mut Cluster, nodes: &[&str], random: &mut fastrand::Rng) {
    let (controllers, brokers) = (cluster.controllers(), cluster.brokers());
    kill_when(cluster, nodes, "a controller has the new format", |cluster| {
        controllers.iter().any(|node| format_version(cluster, node) > 1)
    });
    kill_when(cluster, nodes, "a broker has the new format", |cluster| {
        brokers.iter().any(|node| format_version(cluster, node) > 1)
    });

    let ends = Vec::from_iter(brokers.iter().map(|broker| log_end(cluster, broker)));
    kill_when(cluster, nodes, "a log has grown", |cluster| {
        brokers.iter().zip(&ends).any(|(broker, end)| log_end(cluster, broker) > *end)
    });

    for _ in 0..RANDOM_KILLS {
        let moment = Instant::now() + Duration::from_millis(random.u64(..600));
        kill_when(cluster, nodes, "a random moment", |_| Instant::now() >= moment);
    }
}

fn kill_when(cluster: &mut Cluster, nodes: &[&str], step: &str, holds: impl Fn(&Cluster) -> bool) {
    cluster.start_nodes(nodes);
    let started = Instant::now();
    while !holds(cluster) {
        cluster.assert_no_crash();
        assert!(started.elapsed() < PATIENCE, "gave up waiting until {step}");
        thread::sleep(Duration::from_millis(1));
    }
    cluster.kill_nodes(nodes);
    eprintln!("killed at: {step}");
}

/// The last segment, and its length.
fn log_end(cluster: &Cluster, broker: &str) -> Option<(PathBuf, u64)> {
    let segment = cluster.segments(broker).pop()?;
    let length = fs::metadata(&segment).ok()?.len();
    Some((segment, length))
}

fn format_version(cluster: &Cluster, node: &str) -> u64 {
    let (file, field) = if cluster.brokers().contains(&node) {
        ("broker.json", "format")
    } else {
        ("controller.json", "format_version")
    };
    let identity = fs::read(cluster.data_dir(node).join(file)).unwrap();
    let identity: Value = serde_json::from_slice(&identity).unwrap();
    identity[field].as_u64().unwrap()
}

/// Stops the cluster, and starts the release on each of its directories.
pub fn assert_no_way_back(cluster: &mut Cluster, release: &'static Path) {
    let nodes = all_nodes(cluster);
    cluster.kill_nodes(&nodes);
    for node in nodes {
        let files = Files::read(&cluster.data_dir(node));
        let logged = cluster.log(node).len();
        release::with(release, cluster, |cluster| cluster.start_node(node));
        assert!(!cluster.wait_for_exit(node).success());
        let refusal = &cluster.log(node)[logged..];
        assert!(refusal.contains("format"), "{node}: {refusal}");
        files.assert_unchanged();
    }
}
