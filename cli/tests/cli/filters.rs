use std::time::Duration;

use gimbal_client::{ErrorKind, Filter, Message};
use serde_json::json;

use crate::support::*;

#[test]
fn consume_filters_by_tag_or_sql_and_leaves_its_group() {
    let server = Server::standalone(&[]);
    for (tag, amount) in [("a", "amount=5"), ("b", "amount=500"), ("c", "amount=900")] {
        let send = ["send", "orders", "--tag", tag, "--property", amount];
        run(&mut server.command(&send), tag.as_bytes()).text();
    }
    let consume = |group, flags: &[&str]| {
        run(
            server
                .command(&["consume", "orders", "--idle-exit=300ms", "--group", group])
                .args(flags),
            b"",
        )
    };
    consume("sql", &["--sql", "amount >"]).refused(&["filter"]);
    consume("sql", &["--sql", &"(".repeat(5000)]).refused(&["filter"]);
    consume("sql", &["--sql", "amount > 1", "--filter", "a"]).refused(&["cannot be used"]);
    assert_eq!(sorted(&consume("tags", &["--filter", "a || b"]).text()), ["a", "b"]);
    assert_eq!(sorted(&consume("sql", &["--sql", "amount > 100"]).text()), ["b", "c"]);
    assert_eq!(server.json("group describe sql")["topics"][0]["members"], json!([]));
}

#[tokio::test]
async fn consumers_with_different_filters_share_a_client_until_it_closes() {
    let server = Server::standalone(&[]);
    let client = connect(&server).await;
    let by_tag = client.simple_consumer("orders", "g").with_filter(Filter::tags("a"));
    let by_sql = by_tag.clone().with_filter(Filter::sql("TAGS =\n'b'"));
    for consumer in [&by_tag, &by_sql] {
        assert!(consumer.receive(1, Duration::ZERO).await.unwrap().is_empty());
    }
    let messages = ["b", "a", "c"].map(|tag| Message::new(tag).with_tag(tag));
    client.producer("orders").send_batch(messages.into()).await.unwrap();
    for (consumer, wanted) in [(&by_tag, "a"), (&by_sql, "b")] {
        let deliveries = consumer.receive(10, PATIENCE).await.unwrap();
        assert_eq!(deliveries.iter().map(body).collect::<Vec<_>>(), [wanted]);
    }

    let text = server.cli("group describe g").text();
    for part in ["tags: a\n", "sql: TAGS =\\n'b'\n", "Warning: the members have different filters"]
    {
        assert!(text.contains(part), "{text}");
    }
    assert_eq!(text.matches(client.id()).count(), 2);
    assert!(server.cli("status").text().contains("Alert: 1 subscription whose members"));

    drop(by_sql);
    let members = async || client.describe_group("g").await.unwrap().subscriptions[0].members.len();
    soon(async { while members().await > 1 {} }).await;
    let topic = server.json("group describe g")["topics"][0].take();
    assert_eq!(column(&topic["members"], "filter"), json!([{ "tags": "a" }]));
    assert_eq!(topic["filters_differ"], false);

    let waiting = by_tag.receive(1, PATIENCE);
    let last_send = client.producer("other").send(Message::new("last"));
    client.close().await.unwrap();
    assert_eq!(server.json("group describe g")["topics"][0]["members"], json!([]));
    last_send.await.unwrap();
    assert_eq!(waiting.await.unwrap_err().kind(), ErrorKind::Closed);
    assert_eq!(client.status().await.unwrap_err().kind(), ErrorKind::Closed);
}
