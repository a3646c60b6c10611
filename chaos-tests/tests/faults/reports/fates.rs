//! `gimbal find` tells what happened to a message, and not what today's state suggests.

use gimbal_chaos_tests::STANDALONE;

use super::*;

/// Each one's stage in the group `g`.
#[track_caller]
fn assert_stages(cluster: &Cluster, expected: &[(&str, &str)]) {
    for (id, stage) in expected {
        let found = cluster.json_of(&format!("find {id}"))["messages"].take();
        let original = found.as_array().unwrap().iter().find(|it| it["topic"] == "orders").unwrap();
        assert_eq!(original["groups"][0]["stage"], *stage, "{id}");
    }
}

#[test]
fn a_message_keeps_its_fate_when_the_filter_changes() {
    let (mut cluster, client) = shop();
    send(&client, ["a1", "b1"].map(message));
    acknowledge(&consumer(&client, "a"), &["a1"]);
    block_on(client.close()).unwrap();
    let before = [("a1", "done"), ("b1", "filtered-out")];
    assert_stages(&cluster, &before);

    let client = cluster.client();
    send(&client, ["a2", "b2"].map(message));
    acknowledge(&consumer(&client, "b"), &["b2"]);
    cluster.restart(STANDALONE);
    cluster.wait_for_master();
    assert_stages(&cluster, &before);
    assert_stages(&cluster, &[("a2", "filtered-out"), ("b2", "done")]);
}

#[test]
fn a_message_that_a_reset_dropped_is_not_done() {
    let (cluster, client) = shop();
    let keyed = |id| message(id).with_message_group("k");
    send(&client, [keyed("parked"), message("settled"), keyed("follower"), message("held")]);
    let consumer = consumer(&client, "*");
    let got = receive(&consumer, &["parked", "settled", "held"]);
    block_on(consumer.nack(&got[0])).unwrap();
    block_on(consumer.ack(&got[1..2])).unwrap();
    send(&client, [message("unread")]);
    cluster.run("group reset g --topic orders --to latest --yes");
    assert_stages(&cluster, &["parked", "follower", "held", "unread"].map(|id| (id, "dropped")));
    assert_stages(&cluster, &[("settled", "done")]);

    cluster.run("group reset g --topic orders --queue 0 --offset 2 --yes");
    acknowledge(&consumer, &["follower", "held", "unread"]);
    assert_stages(&cluster, &[("parked", "dropped"), ("follower", "done"), ("unread", "done")]);
}

#[test]
fn a_dead_letter_is_told_from_one_that_was_replayed_redriven_or_purged() {
    let (cluster, client) = shop();
    let ids = ["kept", "purged", "redriven", "replayed"];
    send(&client, ids.map(message));
    let consumer = consumer(&client, "*");
    fail(&consumer, &ids);
    cluster.run("group reset g --topic orders --queue 0 --offset 3 --yes");
    acknowledge(&consumer, &["replayed"]);
    assert_stages(&cluster, &[("kept", "dead-lettered"), ("replayed", "done")]);

    cluster.run("dead-letter purge g --id purged --yes");
    cluster.run("dead-letter redrive g --id redriven");
    acknowledge(&consumer, &["redriven"]);
    assert_stages(&cluster, &[("purged", "purged"), ("redriven", "done")]);
}

#[test]
fn a_message_from_before_a_groups_start_is_not_done() {
    let (cluster, client) = shop();
    send(&client, [message("old")]);
    cluster.run("consume orders --group g --from latest --idle-exit 100ms");
    assert_stages(&cluster, &[("old", "before-start")]);
}
