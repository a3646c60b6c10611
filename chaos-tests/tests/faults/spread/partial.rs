//! With a replica group down, every report gives what the other knows, and says what it lacks.

use std::time::SystemTime;

use gimbal_client::Search;
use serde_json::{Value, json};

use super::*;

/// What a command prints before it fails for the lack of g2.
#[track_caller]
fn incomplete(cluster: &Cluster, line: &str) -> String {
    let output = cluster.cli_through(&["b1"], &Vec::from_iter(line.split(' ')), "");
    assert!(output.stderr.contains("no answer from replica group g2"), "{line}: {output:?}");
    assert!(!output.status.success());
    output.stdout
}

#[test]
fn lists_do_without_a_replica_group_that_is_down_and_unknown_is_not_zero() {
    let (mut cluster, client) = two_groups();
    cluster.run("group create billing --max-attempts 1");
    cluster.run("group create idle");
    cluster.run("topic create calm --spread");
    cluster.run("topic create far --replica-groups g2");
    cluster.cli_with_input(&["send", "far"], "m").success();
    cluster.run("consume far --group remote --count 1");
    let producer = client.producer(TOPIC);
    let in_first = |messages| {
        let receipts = block_on(producer.send_batch(messages)).unwrap();
        let count = receipts.iter().filter(|it| it.queue < QUEUES).count();
        assert!((1..10).contains(&count), "both parts have some");
        count
    };
    let keyed = batch("keyed", 10)
        .into_iter()
        .zip(0..)
        .map(|(it, key)| it.with_message_group(format!("k{key}")));
    let (keys, letters) = (in_first(keyed.collect()), in_first(batch("plain", 10)));
    let billing = consumer(&client, TOPIC, GROUP);
    fail(&billing, &receive(&billing, 20));
    for half in batch("plain", 10) {
        _ = block_on(producer.send_half(half.with_tag("half"))).unwrap();
    }

    let (mut cursor, mut browsed) = (Some(String::new()), Vec::new());
    while let Some(older) = cursor {
        let search = Search::stored(TOPIC, SystemTime::UNIX_EPOCH, None).with_limit(3);
        let page = block_on(client.find(search.with_newest(true).with_cursor(older))).unwrap();
        browsed.extend(page.messages.iter().map(|it| it.message.id().unwrap().to_owned()));
        cursor = page.older;
    }
    let pages = browsed.len();
    browsed.sort();
    browsed.dedup();

    cluster.kill("b4");
    for (line, list, count) in [
        ("group parked billing", "keys", keys),
        ("group keys billing --topic orders", "keys", keys),
        ("topic hot-keys orders", "keys", keys),
        ("dead-letter list billing", "dead_letters", letters),
        ("transaction list orders", "transactions", letters),
        ("group list", "groups", 2),
    ] {
        let listed: Value = incomplete(&cluster, &format!("{line} --json")).parse().unwrap();
        assert_eq!(listed[list].as_array().unwrap().len(), count, "{line}");
        assert_eq!(listed["missing"], json!(["g2"]), "{line}");
    }
    for (line, part) in [
        ("lag --group remote", "Unknown"),
        ("lag", "at least"),
        ("group describe billing", "Dead letters: at least"),
        ("topic describe orders", "Retained: at least"),
        ("dead-letter list billing --id none", "Unknown"),
        ("find none", "Unknown"),
        ("topic hot-keys calm", "Unknown"),
        ("group describe idle --json", r#""dead_letters":null"#),
        ("lag --group idle --json", r#""consumers":null"#),
    ] {
        let text = incomplete(&cluster, line);
        assert!(text.contains(part), "{line}: {text}");
    }
    // A program that did not ask for partial lists is never given one.
    let hasty = cluster.client_of("b1", WAIT * 5);
    assert!(block_on(hasty.parked_keys(TOPIC, GROUP, 0)).is_err());
    assert_eq!((pages, browsed.len()), (20, 20), "the pages of two parts have each message once");
}
