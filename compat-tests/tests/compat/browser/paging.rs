use super::*;

/// One more than a page holds.
const LISTED: usize = 1001;

#[test]
fn long_lists_can_be_walked_both_ways() {
    let Some(browser) = browser() else { return };
    let cluster = Cluster::standalone(&[]);
    let client = cluster.client();
    let numbered = |name: &'static str, count| (0..count).map(move |it| format!("{name}-{it}"));
    create_impatient_group(&cluster, "billing");
    let keyed = numbered("keyed", LISTED).map(|id| message(&id).with_message_group(id));
    send(&client, "orders", keyed.chain(numbered("plain", LISTED).map(message)));
    fail(&client, "orders", "billing", 2 * LISTED);
    leave_undecided(&client, "payments", numbered("half", LISTED).map(message));

    cluster.run("topic create wide --queues 1024");
    cluster.run("topic create burst --queues 1");
    let burst = Vec::from_iter(numbered("burst", 250).map(message));
    block_on(async { client.producer("burst").send_batch(burst).await }).unwrap();

    run_script(&browser, "paging.js", &cluster, json!({}), no_cue);
}
