//! An operator follows the release's runbook, which restarts one node at a time.

use std::path::Path;
use std::thread;
use std::time::Duration;

use gimbal_chaos_tests::{Cluster, gimbal_binary, wait_for};

use super::files::Files;
use super::load::Load;
use super::{release, replicas};

/// Of what a new node logs while old ones run.
const ADVICE: &str = "stop every node of the old release";
/// Several times what a new node waits, once it hears no old one, before it migrates.
const HOLD: Duration = Duration::from_secs(3);

/// Replaces a controller and a broker, finds that they do not come back, and undoes it.
pub fn try_and_undo(cluster: &mut Cluster, release: &'static Path, load: &Load) {
    let nodes = followers(cluster);
    let files = nodes.map(|node| start_too_early(cluster, node));
    thread::sleep(HOLD);
    load.wait_for_service();
    // The old controllers still have a majority.
    cluster.run("topic create made-meanwhile");
    undo(cluster, release, &nodes, &files);
}

/// The same by an operator who goes on with each controller though the one before is not back.
pub fn insist_and_undo(cluster: &mut Cluster, release: &'static Path, load: &Load) {
    let [_, slave] = followers(cluster);
    // Without controllers, a slave that stops could not leave the sync set.
    let nodes = [vec![slave], cluster.controllers()].concat();
    let mut files = Vec::new();
    for node in &nodes {
        files.push(start_too_early(cluster, node));
        thread::sleep(HOLD);
        load.wait_for_service();
    }
    undo(cluster, release, &nodes, &files);
}

/// The controller and the broker that the runbook begins with.
pub fn followers(cluster: &mut Cluster) -> [&'static str; 2] {
    let leader = wait_for("a leader", || cluster.status()?.controller_leader.ok_or("none".into()));
    let mut controllers = cluster.controllers();
    controllers.retain(|name| *name != format!("c{leader}"));
    let group = cluster.wait_for_full_sync_set();
    // Not the first broker, which the test's bare clients connect to.
    [controllers[0], cluster.slaves_of(&group)[1]]
}

/// Returns the node's files as the release left them.
pub fn start_too_early(cluster: &mut Cluster, node: &str) -> Files {
    assert!(cluster.terminate(node).success());
    let files = Files::read(&cluster.data_dir(node));
    let logged = cluster.log(node).len();
    let old = cluster.set_binary(gimbal_binary());
    cluster.start_node(node);
    cluster.set_binary(old);
    wait_for(&format!("{node} to say what to do"), || {
        cluster.assert_no_crash();
        let log = &cluster.log(node)[logged..];
        if log.contains(ADVICE) { Ok(()) } else { Err(log.to_owned()) }
    });
    files.assert_unchanged();
    files
}

fn undo(cluster: &mut Cluster, release: &'static Path, nodes: &[&str], files: &[Files]) {
    cluster.terminate_nodes(nodes);
    for files in files {
        files.assert_unchanged();
    }
    release::with(release, cluster, |cluster| cluster.start_nodes(nodes));
    wait_for("every node to be back", || {
        cluster.assert_no_crash();
        let status = cluster.json_of("status");
        let controllers = status["controllers"].as_array().unwrap();
        let brokers = status["replica_groups"][0]["brokers"].as_array().unwrap();
        let are_live = controllers.iter().chain(brokers).all(|node| node["live"] == true);
        let has_leader = !status["controller_leader"].is_null();
        if are_live && has_leader { Ok(()) } else { Err(status.to_string()) }
    });
    replicas::wait_until_in_sync(cluster);
}
