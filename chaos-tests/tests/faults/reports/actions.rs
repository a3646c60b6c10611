//! An action touches only what its author saw, and says beforehand what it does.

use gimbal_client::ErrorKind;
use serde_json::json;

use super::*;

fn letters(cluster: &Cluster, selection: &str) -> Value {
    column(&cluster.json_of(format!("dead-letter list g {selection}").trim())["dead_letters"], "id")
}

#[test]
fn a_suggested_skip_that_is_run_again_takes_no_other_message() {
    let (cluster, client) = shop();
    send(&client, ["m1", "m2", "m3"].map(|id| message(id).with_message_group("k")));
    let consumer = consumer(&client, "*");
    fail(&consumer, &["m1"]);
    let story = cluster.run("find m3");
    let [skip, release] = ["group skip", "group release"]
        .map(|command| story[story.find(command).unwrap()..].lines().next().unwrap());

    cluster.run(&format!("{skip} --yes"));
    fail(&consumer, &["m2"]);
    for command in [&format!("{skip} --yes"), release] {
        let refusal = refusal(&cluster, command);
        assert!(refusal.contains("now parked at message \"m2\""), "{refusal}");
    }
    assert_eq!(letters(&cluster, ""), json!(["m1"]));
    assert_eq!(cluster.json_of("group release g --topic orders --key k")["message_id"], "m2");
}

#[test]
fn what_was_shown_of_a_group_purges_and_deletes_nothing_of_a_later_one_of_its_name() {
    let (cluster, client) = shop();
    send(&client, [message("a1"), message("b1")]);
    fail(&consumer(&client, "a"), &["a1"]);
    block_on(client.close()).unwrap();
    let client = cluster.client();
    let letter = block_on(client.dead_letters("g", 0)).unwrap().letters.remove(0);
    let described = block_on(client.describe_group("g")).unwrap();
    cluster.run("group delete g --yes");
    cluster.run("group create g --from earliest --max-attempts 1");
    let later = cluster.client();
    fail(&consumer(&later, "b"), &["b1"]);
    block_on(later.close()).unwrap();

    let seen = [(letter.offset, letter.version)];
    let purged = block_on(client.purge_seen_dead_letters("g", &seen)).unwrap();
    assert_eq!((purged.count, purged.gone), (0, 1));
    let deleted = block_on(client.delete_seen_group(&described));
    assert_eq!(deleted.unwrap_err().kind(), ErrorKind::Changed);
    assert_eq!(letters(&cluster, ""), json!(["b1"]));
}

#[test]
fn a_redrive_of_nothing_says_why() {
    let (cluster, client) = shop();
    send(&client, [message("m1")]);
    fail(&consumer(&client, "*"), &["m1"]);
    cluster.run("topic delete orders --yes");
    let text = cluster.run("dead-letter redrive g --all");
    assert!(
        text.contains("Redrove 0 of 1") && text.contains("topic has been deleted: 1"),
        "{text}"
    );
}

#[test]
fn dead_letters_are_selected_by_their_business_key_and_by_their_message_group() {
    let (cluster, client) = shop();
    cluster.run("group update g --on-exhausted dead-letter");
    let first = message("m1").with_key("order-7").with_key("ann");
    send(&client, [first, message("m2").with_message_group("ann")]);
    fail(&consumer(&client, "*"), &["m1", "m2"]);
    assert_eq!(letters(&cluster, "--key order-7"), json!(["m1"]));
    assert_eq!(letters(&cluster, "--key ann"), json!(["m1", "m2"]));
    assert_eq!(letters(&cluster, "--business-key ann"), json!(["m1"]));
    assert_eq!(letters(&cluster, "--message-group ann"), json!(["m2"]));

    assert!(refusal(&cluster, "dead-letter purge g --key ann --yes").contains("--message-group"));
    assert_eq!(cluster.json_of("dead-letter purge g --key order-7 --yes")["removed"], 1);
    assert_eq!(cluster.json_of("dead-letter purge g --key ann --yes")["removed"], 1);
}

#[test]
fn a_preview_counts_what_is_replayed_and_what_is_dropped_through_the_filter() {
    let (cluster, client) = shop();
    let preview = |to: &str| {
        let it = cluster.json_of(&format!("group reset g --topic orders {to} --dry-run"));
        json!([it["replayed"], it["dropped"], it["to_read"], it["exact"]])
    };
    let ids = ["a1", "b1", "b2", "a2", "b3", "a3", "b4", "a4"];
    send(&client, ids.map(message));
    assert_eq!(preview("--to latest"), json!([0, 8, 0, false]), "no filter is known yet");

    // a1 and a3 are in flight, a2 and a4 are settled, and a5 is unread.
    let reader = cluster.client();
    let consumer = consumer(&reader, "a");
    let got = receive(&consumer, &["a1", "a2", "a3", "a4"]);
    block_on(consumer.ack(&[got[1].clone(), got[3].clone()])).unwrap();
    send(&client, ["b5", "a5"].map(message));
    assert_eq!(preview("--to earliest"), json!([2, 0, 5, true]));
    assert_eq!(preview("--to latest"), json!([0, 3, 0, true]));
    assert_eq!(preview("--queue 0 --offset 2"), json!([2, 1, 4, true]));

    block_on(reader.close()).unwrap();
    let text = cluster.run("group reset g --topic orders --queue 0 --offset 2 --yes");
    for part in ["Replayed: 2 messages", "Dropped for good: 1 message", "that the group last had"] {
        assert!(text.contains(part), "no {part:?} in {text}");
    }
    receive(&super::consumer(&client, "a"), &["a2", "a3", "a4", "a5"]);
}
