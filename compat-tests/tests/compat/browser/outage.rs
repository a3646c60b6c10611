use super::*;

/// Ids and keys decide the replica group, so these are spread the same way in every run.
const SPREAD: usize = 12;

#[test]
fn pages_show_what_is_known_and_say_what_is_missing() {
    let Some(browser) = browser() else { return };
    let mut cluster = Cluster::start();
    cluster.add_replica_group("g2", &["b4"], &["--min-in-sync=1"]);
    let client = cluster.client();
    for (topic, homes) in [("orders", "g1,g2"), ("refunds", "g1,g2"), ("near", "g1"), ("far", "g2")]
    {
        cluster.run(&format!("topic create {topic} --replica-groups {homes}"));
    }
    let get_stuck = |topic, group: &str, count| {
        create_impatient_group(&cluster, group);
        fail(&client, topic, group, count);
    };
    let numbered = |name: &'static str| (0..SPREAD).map(move |it| format!("{name}-{it}"));
    let keyed = |id: String| message(&id).with_message_group(id);
    send(&client, "orders", numbered("order").map(keyed));
    get_stuck("orders", "billing", SPREAD);
    send(&client, "refunds", numbered("refund").map(message));
    get_stuck("refunds", "ledger", SPREAD);
    leave_undecided(&client, "refunds", numbered("half").map(message));
    send(&client, "far", [keyed("far-0".into()), message("far-1")]);
    get_stuck("far", "remote", 2);
    leave_undecided(&client, "far", [message("far-2")]);
    // More concerns than the overview shows at once.
    send(&client, "near", [keyed("near-0".into())]);
    for number in 0..6 {
        get_stuck("near", &format!("reader-{number}"), 1);
    }

    let first = cluster.wait_for_full_sync_set();
    let [serving, down] = cluster.slaves_of(&first)[..] else { panic!("{first:?}") };
    cluster.kill(down);
    let stage =
        json!({"consoles": [cluster.http_address(serving)], "down": down, "spread": SPREAD});
    Browser::run(browser.command("outage.js", stage), |cue| {
        assert_eq!(cue, "stop g2");
        cluster.kill("b4");
    });
}
