use std::time::Duration;

use gimbal_client::{Client, ErrorKind, Message, Resolution};
use serde_json::json;
use tempfile::TempDir;

use crate::support::*;

const QUICK_CHECKS: [&str; 3] = [
    "--transaction-first-check=100ms",
    "--transaction-check-interval=500ms",
    "--transaction-max-checks=2",
];

async fn until_exhausted(client: &Client, count: usize) {
    let exhausted = async || {
        client.transactions("orders", None).await.unwrap().iter().filter(|it| it.exhausted).count()
    };
    soon(async {
        while exhausted().await < count {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    })
    .await;
}

#[tokio::test]
async fn the_first_decision_wins_and_only_a_commit_publishes() {
    let server = Server::standalone(&[]);
    let producer = connect(&server).await.producer("orders");
    let kept = producer.send_half(Message::new("kept")).await.unwrap();
    let dropped = producer.send_half(Message::new("dropped")).await.unwrap();
    assert_eq!(server.drain("orders", "g"), "");
    assert_eq!(server.summary()["undecided_transactions"], 2);
    let listed = server.json("transaction list orders")["transactions"].take();
    assert_eq!(column(&listed, "id"), json!([kept.id(), dropped.id()]));
    assert_eq!(listed[0]["message_id"], kept.message_id());
    assert_eq!(
        server.json("transaction list orders --exhausted"),
        json!({ "transactions": [], "missing": [] })
    );

    for _ in 0..2 {
        kept.commit().await.unwrap();
        dropped.rollback().await.unwrap();
    }
    assert_eq!(kept.rollback().await.unwrap_err().kind(), ErrorKind::AlreadyDecided);
    assert_eq!(dropped.commit().await.unwrap_err().kind(), ErrorKind::AlreadyDecided);
    server.cli(&format!("transaction commit orders {} -y", dropped.id())).refused(&["rolled back"]);
    for command in ["check", "commit -y", "rollback -y"] {
        server.cli(&format!("transaction {command} orders made-up")).refused(&["transaction id"]);
    }
    let delayed = producer.send_half(Message::new("x").with_delay(PATIENCE)).await;
    assert_eq!(delayed.unwrap_err().kind(), ErrorKind::InvalidInput);
    assert_eq!(server.drain("orders", "g"), "kept\n");
}

#[tokio::test]
async fn a_stuck_or_panicking_checker_holds_up_no_other_transaction() {
    let server = Server::standalone(&QUICK_CHECKS);
    let client = connect(&server).await;
    let producer = client.producer("orders").with_checker(|pending| async move {
        match &pending.message.body()[..] {
            b"stuck" => std::future::pending().await,
            b"panic" => panic!("a checker's own bug"),
            b"commit" => Resolution::Commit,
            b"rollback" => Resolution::Rollback,
            _ => Resolution::Unknown,
        }
    });
    for name in ["stuck", "panic", "unknown", "rollback", "commit"] {
        drop(producer.send_half(Message::new(name).with_id(name)).await.unwrap());
    }
    let deliveries = client.simple_consumer("orders", "g").receive(10, PATIENCE).await.unwrap();
    assert_eq!(deliveries.iter().map(body).collect::<Vec<_>>(), ["commit"]);
    until_exhausted(&client, 2).await;
    let listed = server.json("transaction list orders")["transactions"].take();
    assert_eq!(column(&listed, "message_id"), json!(["stuck", "panic", "unknown"]));
    assert_eq!(column(&listed, "state"), json!(["undecided", "exhausted", "exhausted"]));
    assert_eq!([&listed[1]["checks"], &listed[2]["checks"]], [2, 2]);
}

#[tokio::test]
async fn an_operator_decides_what_ran_out_of_checks() {
    let dir = TempDir::new().unwrap();
    let file = dir.path().join("gimbal.toml");
    std::fs::write(&file, "transaction-first-check = '100ms'\ntransaction_max_checks = 1").unwrap();
    let mut command = standalone(&dir.path().join("data"));
    command.arg("--config").arg(file).env("GIMBAL_TRANSACTION_CHECK_INTERVAL", "1s");
    let server = Server::start(&mut command);
    let client = connect(&server).await;
    let producer = client.producer("orders").with_checker(|_| async { Resolution::Unknown });
    let mut halves = Vec::new();
    for name in ["commit", "rollback", "check"] {
        halves.push(producer.send_half(Message::new(name)).await.unwrap());
    }
    until_exhausted(&client, 3).await;
    assert_eq!(halves[0].commit().await.unwrap_err().kind(), ErrorKind::AlreadyDecided);
    assert!(server.cli("status").text().contains("Alert: 3 exhausted transactions"));
    assert_eq!(server.cli("transaction list orders --exhausted").text().lines().count(), 4);

    drop(producer);
    let _mended = client.producer("orders").with_checker(|_| async { Resolution::Commit });
    let consumer = client.simple_consumer("orders", "g");
    assert!(consumer.receive(10, Duration::ZERO).await.unwrap().is_empty());
    for command in ["commit", "rollback"] {
        server.cli(&format!("transaction {command} orders {}", halves[2].id())).refused(&["--yes"]);
    }
    server.cli(&format!("transaction rollback orders {} --yes", halves[1].id())).text();
    for (half, command, flag) in [(&halves[0], "commit", "--yes"), (&halves[2], "check", "--json")]
    {
        server.cli(&format!("transaction {command} orders {} {flag}", half.id())).text();
        let deliveries = consumer.receive(10, PATIENCE).await.unwrap();
        assert_eq!(deliveries.iter().map(body).collect::<Vec<_>>(), [command]);
    }
    assert_eq!(
        server.json("transaction list orders"),
        json!({ "transactions": [], "missing": [] })
    );
}

#[test]
fn impossible_check_settings_are_refused() {
    let dir = TempDir::new().unwrap();
    for (flag, value) in [
        ("--transaction-first-check", "10ms"),
        ("--transaction-check-interval", "2days"),
        ("--transaction-max-checks", "0"),
    ] {
        run(standalone(dir.path()).args([flag, value]), b"").refused(&[flag]);
    }
}
