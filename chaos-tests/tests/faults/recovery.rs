//! Every controller loses its disk.

use std::fs;

use gimbal_chaos_tests::{BROKERS, CONTROLLERS, Cluster, Output, Workload, wait_for};
use serde_json::{Value, json};

use crate::support::assert_unharmed;

fn recover(cluster: &Cluster, flags: &[&str]) -> Output {
    let controllers = CONTROLLERS.map(|node| cluster.address(node)).join(",");
    let command = ["recover", "--controllers", &controllers, "--brokers", &BROKERS.join(",")];
    cluster.cli(&[&command, flags].concat())
}

fn lose_controllers(cluster: &mut Cluster) {
    cluster.kill_nodes(&CONTROLLERS);
    CONTROLLERS.iter().for_each(|node| cluster.wipe(node));
    cluster.start_nodes(&CONTROLLERS);
}

fn wait_for_witnesses(cluster: &Cluster, brokers: &[&str]) -> Value {
    wait_for("the brokers to testify", || {
        let Output { stdout, stderr, .. } = recover(cluster, &["--json"]);
        let plan: Value = serde_json::from_str(&stdout).map_err(|_| stderr)?;
        if plan["replica_groups"][0]["brokers"] == json!(brokers) { Ok(plan) } else { Err(stdout) }
    })
}

#[test]
fn lost_controllers_are_recovered_under_load_with_no_failed_request() {
    let mut cluster = Cluster::start();
    let workload = Workload::start(&cluster);
    let before = cluster.wait_for_full_sync_set();
    assert!(recover(&cluster, &["--yes"]).stderr.contains("nothing to recover"));

    lose_controllers(&mut cluster);
    assert_eq!(wait_for_witnesses(&cluster, &BROKERS)["missing"], json!([]));
    workload.wait_for_progress();
    recover(&cluster, &["--yes"]).success();
    cluster.wait_for_epoch_after(before.epoch);
    cluster.wait_for_full_sync_set();
    let killed = cluster.kill_master();
    cluster.rejoin(killed);
    assert_unharmed(cluster, workload);
}

#[test]
fn a_recovery_after_a_restart_finds_the_longest_log_and_every_setting_in_it() {
    let mut cluster = Cluster::start();
    let group = cluster.wait_for_full_sync_set();
    let (master, slaves) = (cluster.master_of(&group), cluster.slaves_of(&group));
    let (behind, ahead) = (slaves[0], slaves[1]);
    // Until it has heard of a first commit, a recovery does not count on its log.
    wait_for("its copy to be whole", || match cluster.data_dir(behind).join("copying").exists() {
        true => Err("it still copies".into()),
        false => Ok(()),
    });
    cluster.kill(behind);
    cluster.wait_until_out_of_sync(behind);
    cluster.cli(&["topic", "create", "unused", "--queues", "3", "--flush", "async"]).success();
    cluster.cli(&["topic", "create", "letters"]).success();
    cluster.cli(&["group", "create", "readers", "--max-attempts", "4"]).success();
    cluster.cli_with_input(&["send", "letters"], "hello\n").success();
    let settings =
        |cluster: &Cluster| ["topic", "group"].map(|it| cluster.cli(&[it, "list"]).success());
    let before = settings(&cluster);

    // The master comes back empty, and before the others.
    cluster.kill_nodes(&[master, ahead]);
    cluster.wipe(master);
    lose_controllers(&mut cluster);
    cluster.start_nodes(&[master, behind]);
    assert_eq!(wait_for_witnesses(&cluster, &[behind])["may_lose_messages"], true);
    assert!(recover(&cluster, &["--yes"]).stderr.contains("--accept-loss"));
    cluster.start_nodes(&[ahead]);
    wait_for_witnesses(&cluster, &slaves);
    recover(&cluster, &["--yes"]).success();

    assert_eq!(cluster.wait_for_full_sync_set().master.as_deref(), Some(ahead));
    assert_eq!(settings(&cluster), before);
    let consume = ["consume", "letters", "--group", "readers", "--idle-exit", "1s"];
    assert_eq!(cluster.cli(&consume).success(), "hello\n");
    cluster.wait_for_identical_logs();
}

#[test]
fn a_replica_group_that_missed_the_recovery_waits_and_then_joins_with_its_topics() {
    let mut cluster = Cluster::start();
    cluster.add_replica_group("g2", &["b4"], &["--min-in-sync", "1"]);
    for (topic, group) in [("orders", "g1"), ("refunds", "g2")] {
        cluster.run(&format!("topic create {topic} --replica-groups {group}"));
        cluster.cli_with_input(&["send", topic], "hello\n").success();
    }
    cluster.kill_nodes(&cluster.brokers());
    lose_controllers(&mut cluster);
    cluster.start_nodes(&BROKERS);
    wait_for_witnesses(&cluster, &BROKERS);
    recover(&cluster, &["--yes"]).success();
    let first = cluster.wait_for_full_sync_set();

    cluster.start_node("b4");
    let controllers = CONTROLLERS.map(|node| cluster.address(node)).join(",");
    wait_for("the second recovery", || {
        cluster.assert_no_crash();
        let done =
            cluster.cli(&["recover", "--controllers", &controllers, "--brokers", "b4", "--yes"]);
        if done.status.success() { Ok(()) } else { Err(done.stderr) }
    });
    cluster.wait_for_full_sync_set_of("g2");
    for topic in ["orders", "refunds"] {
        assert_eq!(cluster.run(&format!("consume {topic} --group readers --count 1")), "hello\n");
    }
    assert_eq!(cluster.wait_for_full_sync_set().epoch, first.epoch);
}

#[test]
fn a_recovery_finds_what_no_surviving_broker_knows_to_be_committed() {
    let mut cluster = Cluster::start();
    let group = cluster.wait_for_full_sync_set();
    let (master, slaves) = (cluster.master_of(&group), cluster.slaves_of(&group));
    for name in ["updated", "deleted", "replaced"] {
        cluster.run(&format!("topic create {name}"));
        cluster.run(&format!("group create {name}"));
    }
    // This file says how far the log is committed. It lags, and a power cut can undo its writes.
    let checkpoints = slaves.iter().map(|slave| cluster.data_dir(slave).join("checkpoint"));
    let checkpoints = Vec::from_iter(checkpoints.map(|path| (fs::read(&path).unwrap(), path)));
    for line in [
        "topic update updated --flush async",
        "group update updated --max-attempts 4",
        "topic delete deleted --yes",
        "group delete deleted --yes",
        "topic delete replaced --yes",
        "topic create replaced --queues 3",
        "topic create letters",
        "group create readers --max-attempts 5",
    ] {
        cluster.run(line);
    }
    cluster.cli_with_input(&["send", "letters"], "hello\n").success();
    let settings = |cluster: &Cluster| [cluster.run("topic list"), cluster.run("group list")];
    let before = settings(&cluster);

    cluster.kill_nodes(&BROKERS);
    cluster.wipe(master);
    checkpoints.iter().for_each(|(bytes, path)| fs::write(path, bytes).unwrap());
    lose_controllers(&mut cluster);
    cluster.start_nodes(&BROKERS);
    wait_for_witnesses(&cluster, &slaves);
    recover(&cluster, &["--yes"]).success();

    cluster.wait_for_full_sync_set();
    assert_eq!(settings(&cluster), before);
    assert_eq!(cluster.run("consume letters --group readers --idle-exit 1s"), "hello\n");
}

#[test]
fn a_standalone_rebuilds_an_emptied_controller_from_its_log() {
    let mut cluster = Cluster::standalone(&[]);
    let node = cluster.brokers()[0];
    cluster.run("topic create orders");
    cluster.cli_with_input(&["send", "orders"], "hello\n").success();
    cluster.terminate(node);
    let controller = cluster.data_dir(node).join("controller");
    fs::remove_dir_all(&controller).unwrap();
    fs::create_dir(&controller).unwrap();
    cluster.start_node(node);
    cluster.wait_for_full_sync_set();
    assert_eq!(cluster.run("consume orders --group readers --count 1"), "hello\n");
}

#[test]
fn a_standalone_refuses_a_controller_that_is_older_than_its_log() {
    let mut cluster = Cluster::standalone(&[]);
    let (node, copy) = (cluster.brokers()[0], tempfile::tempdir().unwrap());
    let controller = cluster.data_dir(node).join("controller");
    cluster.terminate(node);
    crate::support::copy_folder(&controller, copy.path());
    cluster.start_node(node);
    cluster.wait_for_master();
    cluster.run("topic create orders");
    cluster.terminate(node);
    crate::support::copy_folder(copy.path(), &controller);
    let mut standalone = cluster.gimbal();
    standalone.args(["standalone", "--listen", "127.0.0.1:0", "--data-dir"]);
    let output = standalone.arg(cluster.data_dir(node)).output().unwrap();
    let said = String::from_utf8_lossy(&output.stderr);
    assert!(said.contains("an old copy") && said.contains("leave an empty folder"), "{said}");
}
