//! A replica at another site.

use gimbal_chaos_tests::{BROKERS, Cluster, Workload, wait_for};
use serde_json::Value;

fn json(cluster: &Cluster, command: &str) -> Value {
    serde_json::from_str(&cluster.cli(&[command, "--json"]).success()).unwrap()
}

#[test]
fn an_observer_follows_without_a_say_until_an_operator_elects_it() {
    let mut cluster = Cluster::start();
    let workload = Workload::start(&cluster);
    cluster.add_broker("far", "g1", &["--observer"]);
    cluster.cli(&["topic", "create", "letters"]).success();
    cluster.cli_with_input(&["send", "letters"], "hello\n").success();
    workload.wait_for_progress();
    workload.finish().assert_flawless();
    cluster.wait_for_identical_logs();
    let group = cluster.wait_for_full_sync_set();
    assert_eq!(group.in_sync, BROKERS);
    assert_eq!(json(&cluster, "status")["replica_groups"][0]["brokers"][3]["observer"], true);
    assert!(!cluster.cli(&["handover", "--to", "far"]).status.success());
    assert!(cluster.cli(&["remove-broker", "far", "--yes"]).stderr.contains("stop it first"));

    cluster.kill_nodes(&BROKERS);
    wait_for("the election to wait", || {
        let group = json(&cluster, "status")["replica_groups"][0].take();
        let waiting_for = group["waiting_for"].as_str().unwrap_or_default();
        if waiting_for.contains("to return") { Ok(()) } else { Err(group.to_string()) }
    });
    assert!(cluster.cli(&["remove-broker", "b2", "--yes"]).stderr.contains("only copy"));
    assert!(cluster.cli(&["force-election", "--to", "far"]).stderr.contains("is an observer"));
    cluster.cli(&["force-election", "--to", "far", "--accept-loss"]).success();
    cluster.add_broker("far2", "g1", &[]);
    cluster.wait_for_group("the other site to serve", |it| it.in_sync == ["far", "far2"]);
    let consume = ["consume", "letters", "--group", "readers", "--idle-exit", "1s"];
    assert_eq!(cluster.cli(&consume).success(), "hello\n");

    let elections = json(&cluster, "elections");
    let elections = elections.as_array().unwrap();
    let (first, last) = (&elections[0], &elections[elections.len() - 1]);
    assert!(first["reason"].as_str().unwrap().contains("the group starts"), "{first}");
    assert_eq!(last["reason"], "an operator forced the election of far");
    assert!(first["at_ms"].as_u64() < last["at_ms"].as_u64());
}
