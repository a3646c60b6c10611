//! A frozen node wakes with an operator's request for the controllers, long after it was given up.

use std::thread::sleep;
use std::time::Duration;

use gimbal_chaos_tests::{CONTROLLERS, Cluster, block_on, wait_for};
use gimbal_client::{Mode, TopicOptions};

const TIMEOUT: Duration = Duration::from_secs(1);
/// For what a node finds in its sockets to have its effect.
const AFTERMATH: Duration = Duration::from_secs(3);

/// Asks `broker` for changes while `frozen` stand still, and expects none of them after the thaw.
fn freeze_through_changes(mut cluster: Cluster, broker: &str, frozen: &[&str]) {
    cluster.run("topic create orders");
    let before = cluster.run("topic list");
    // One that gives up leaves its connection, so each request has its own.
    let [creator, updater] = [(); 2].map(|()| cluster.client_of(broker, TIMEOUT));
    frozen.iter().for_each(|node| cluster.pause(node));
    let (created, updated) = block_on(async {
        let update = updater.update_topic("orders", Mode::Async, Mode::Async);
        tokio::join!(creator.create_topic("late", TopicOptions::default()), update)
    });
    assert!(created.is_err() && updated.is_err());
    sleep(2 * TIMEOUT);

    frozen.iter().for_each(|node| cluster.resume(node));
    wait_for("the broker to reach a leader", || {
        let status = cluster.status_from(&[broker])?;
        status.controller_leader.ok_or_else(|| format!("{status:?}"))
    });
    sleep(AFTERMATH);
    assert_eq!(cluster.run("topic list"), before);
    cluster.cli_through(&[broker], &["topic", "create", "prompt"], "").success();
}

#[test]
fn a_frozen_broker_passes_on_no_change_that_was_given_up() {
    let mut cluster = Cluster::start();
    let group = cluster.wait_for_full_sync_set();
    let slave = cluster.slaves_of(&group)[0];
    freeze_through_changes(cluster, slave, &[slave]);
}

#[test]
fn frozen_controllers_make_no_change_that_was_given_up() {
    freeze_through_changes(Cluster::start(), "b1", &CONTROLLERS);
}
