use gimbal_client::{Client, Message, Reason};
use serde_json::{Value, json};

use crate::support::*;

async fn with_a_group_that_gives_up_at_once() -> (Server, Client) {
    let server = Server::standalone(&[]);
    server.cli("group create g --max-attempts 1 --on-exhausted dead-letter").text();
    let client = connect(&server).await;
    (server, client)
}

/// Dead letters m0, m1 and m2, at those offsets.
async fn with_three_letters() -> (Server, Client) {
    let (server, client) = with_a_group_that_gives_up_at_once().await;
    let first = Message::new("one\n\x1b[2J").with_tag("paid").with_key("b").with_property("p", "v");
    for (topic, message) in [
        ("orders", first.with_id("m0")),
        ("orders", Message::new(vec![0xFF]).with_id("m1").with_message_group("k")),
        ("refunds", Message::new("three").with_id("m2").with_tag("paid")),
    ] {
        client.producer(topic).send(message).await.unwrap();
        fail(&client.simple_consumer(topic, "g"), 1).await;
    }
    (server, client)
}

fn listed(server: &Server, selection: &str) -> Value {
    column(&server.json(format!("dead-letter list g {selection}").trim())["dead_letters"], "id")
}

#[tokio::test]
async fn dead_letters_are_selected_shown_and_exported_with_their_origin() {
    let (server, client) = with_three_letters().await;
    for (selection, ids) in [
        ("", json!(["m0", "m1", "m2"])),
        ("--offset 2,0,9", json!(["m0", "m2"])),
        ("--id m1 --id m2", json!(["m1", "m2"])),
        ("--topic refunds", json!(["m2"])),
        ("--key k", json!(["m1"])),
        ("--tag paid --topic orders", json!(["m0"])),
        ("--since 1h --limit 2", json!(["m0", "m1"])),
        ("--since 2999-01-01T00:00:00Z", json!([])),
        ("--until 1h", json!([])),
    ] {
        assert_eq!(listed(&server, selection), ids, "{selection}");
    }
    assert_eq!(server.json("dead-letter list g --limit 2")["more"], true);
    assert_eq!(server.json("dead-letter list g --limit 3")["more"], false);
    assert_eq!(server.cli("dead-letter list g").text().lines().count(), 4);
    let shown = server.cli("dead-letter show g --offset 0").text();
    assert!(shown.contains("p=v") && shown.ends_with("one\\n\\u{1b}[2J\n"), "{shown}");

    let export = server.cli("dead-letter export g").text();
    let records: Value = export.lines().map(|it| it.parse::<Value>().unwrap()).collect();
    assert_eq!(server.json("dead-letter show g")["dead_letters"], records);
    assert_eq!(column(&records, "body"), json!(["one\n\x1b[2J", null, "three"]));
    assert_eq!(records[1]["body_base64"], "/w==");
    assert_eq!(records[0]["properties"], json!({ "p": "v" }));
    let origin = &records[0]["origin"];
    assert_eq!([&origin["topic"], &origin["cause"]], ["orders", "failed"]);
    assert_eq!(server.json("consume %DLQ%g --group audit --count 1")["origin"], *origin);

    let letters = client.simple_consumer("%DLQ%g", "sdk").receive(1, PATIENCE).await.unwrap();
    let origin = letters[0].origin().unwrap();
    assert_eq!((&*origin.topic, origin.attempts), ("orders", 1));
    assert_eq!(origin.exhaustion.reason, Reason::Failed);
}

#[tokio::test]
async fn purge_and_redrive_touch_only_what_was_chosen_and_confirmed() {
    let (server, _client) = with_three_letters().await;
    assert_eq!(server.cli("consume refunds --group other --count 1").text(), "three\n");
    for (command, part) in [
        ("purge g --yes", "--all"),
        ("redrive g", "--all"),
        ("purge g --all", "--yes"),
        ("purge g --all --tag paid --yes", "contradicts"),
        ("purge g --tag= --yes", "--tag"),
        ("purge g --since 1h --until 2h --yes", "--since"),
        ("purge g --until yesterday --yes", "how long ago"),
        ("purge h --all --yes", "no consumer group"),
        ("export h", "no consumer group"),
    ] {
        server.cli(&format!("dead-letter {command}")).refused(&[part]);
    }
    assert_eq!(
        server.cli("dead-letter purge g --all --dry-run").text(),
        "Would purge 3 dead letters.\n"
    );
    assert_eq!(server.json("dead-letter redrive g --tag paid --dry-run")["selected"], 2);
    assert_eq!(listed(&server, ""), json!(["m0", "m1", "m2"]));

    assert_eq!(server.json("dead-letter purge g --id m0 --yes")["removed"], 1);
    assert_eq!(server.json("dead-letter redrive g --tag paid")["removed"], 1);
    assert_eq!(listed(&server, ""), json!(["m1"]));
    let again = server.json("consume refunds --group g --count 1");
    assert_eq!((&again["id"], &again["attempt"]), (&json!("m2"), &json!(1)));
    assert_eq!(server.drain("refunds", "other") + &server.drain("orders", "g"), "");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_redrive_ends_although_its_letters_keep_coming_back() {
    let (server, client) = with_a_group_that_gives_up_at_once().await;
    client.producer("orders").send_batch(vec![Message::new("x"); 1200]).await.unwrap();
    let consumer = client.simple_consumer("orders", "g");
    fail(&consumer, 1200).await;
    let failing = tokio::spawn(async move { fail(&consumer, 1200).await });
    let redriven = server.json("dead-letter redrive g --all");
    assert_eq!(
        redriven,
        json!({ "selected": 1200, "removed": 1200, "gone": 0, "without_topic": 0, "dry_run": false, "missing": [] })
    );
    failing.await.unwrap();
    assert_eq!(server.json("dead-letter list g")["dead_letters"][0]["offset"], 1200);
    assert_eq!(server.json("dead-letter purge g --all --yes")["removed"], 1200);
    assert_eq!(server.json("group describe g")["dead_letters"], 0);
}
