use std::time::{Duration, SystemTime};

use gimbal_client::{ErrorKind, Message};
use serde_json::json;

use crate::support::*;

#[tokio::test]
async fn a_delayed_message_is_never_early_and_can_be_recalled_until_it_is_out() {
    let server = Server::standalone(&[]);
    let client = connect(&server).await;
    let producer = client.producer("orders");
    let far = producer.send(Message::new("far").with_delay(Duration::from_hours(1))).await.unwrap();
    for _ in 0..2 {
        assert_eq!(
            producer.recall(far.recall_handle.as_ref().unwrap()).await.unwrap(),
            far.message_id
        );
    }
    let due = SystemTime::now() + Duration::from_secs(1);
    let near = producer.send(Message::new("near").with_deliver_at(due)).await.unwrap();
    let deliveries = client.simple_consumer("orders", "g").receive(10, PATIENCE).await.unwrap();
    assert!(SystemTime::now() >= due && deliveries[0].message().deliver_at() >= Some(due));
    assert_eq!(deliveries.iter().map(body).collect::<Vec<_>>(), ["near"]);
    // On a busy machine it was due when it arrived, and so has no handle.
    if let Some(handle) = near.recall_handle {
        assert_eq!(producer.recall(&handle).await.unwrap_err().kind(), ErrorKind::AlreadyDecided);
    }

    assert_eq!(producer.recall("made-up").await.unwrap_err().kind(), ErrorKind::InvalidInput);
    let never = producer.send(Message::new("x").with_delay(Duration::MAX)).await;
    assert_eq!(never.unwrap_err().kind(), ErrorKind::InvalidInput);
}

#[test]
fn send_prints_the_handles_that_recall_takes() {
    let server = Server::standalone(&[]);
    let send = |flags: &[&str], input| {
        run(server.command(&["send", "orders", "--json"]).args(flags), input)
    };
    let handles = send(&["--delay", "1h"], b"a\nb\n").json()["recall_handles"].take();
    assert_eq!(server.summary()["delayed_messages"], 2);
    let handle = handles[1].as_str().unwrap();
    server.run(&["topic", "create", "other"]).text();
    server.run(&["recall", "other", handle, "-y"]).refused(&["recall handle"]);
    server.run(&["recall", "orders", "made-up", "-y"]).refused(&["recall handle"]);
    server.run(&["recall", "orders", handle]).refused(&["--yes"]);
    assert_eq!(
        server.json(&format!("recall orders {handle} -y"))["id"].as_str().unwrap().len(),
        34
    );
    assert_eq!(server.summary()["delayed_messages"], 1);

    send(&["--delay", "5"], b"x").refused(&["unit"]);
    send(&["--delay", "2years"], b"x").refused(&["a year"]);
    send(&["--deliver-at", "tomorrow"], b"x").refused(&["with its zone"]);
    send(&["--deliver-at", "2999-01-01T00:00:00Z"], b"x").refused(&["not sent", "366 days"]);
    send(&["--delay=1s", "--deliver-at=2001-01-01T00:00:00Z"], b"x").refused(&["cannot be used"]);
    let past = send(&["--deliver-at", "2001-01-01T00:00:00Z"], b"past").json();
    assert_eq!(past, json!({ "sent": 1, "recall_handles": [null] }));
    send(&["--delay", "200ms"], b"soon").json();
    assert_eq!(sorted(&server.cli("consume orders --group g --count 2").text()), ["past", "soon"]);
    assert_eq!(server.summary()["delayed_messages"], 1);
}
