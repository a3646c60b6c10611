//! Changing and deleting topics and groups, resets, and what helps at the keyboard.

use std::process::Command;
use std::time::{Duration, SystemTime};

use gimbal_client::{ErrorKind, Message, ResetTo, Start};
use serde_json::json;

use crate::support::*;

#[tokio::test]
async fn what_was_shown_of_a_topic_resets_and_deletes_no_later_one_of_its_name() {
    let server = Server::standalone(&[]);
    let client = connect(&server).await;
    server.send("orders", "old").text();
    server.cli("group create g --from earliest").text();
    let (topic, to) = (client.topics().await.unwrap().remove(0), ResetTo::Start(Start::Latest));
    let preview = client.preview_reset("orders", "g", to).await.unwrap();
    server.cli("topic delete orders --yes").text();
    server.send("orders", "new").text();

    let reset = client.reset_as_previewed("orders", "g", to, &preview).await;
    assert_eq!(reset.unwrap_err().kind(), ErrorKind::Changed);
    assert_eq!(client.delete_seen_topic(&topic).await.unwrap_err().kind(), ErrorKind::Changed);
    assert_eq!(server.cli("consume orders --group g --count 1").text(), "new\n");
}

#[test]
fn a_topic_is_described_updated_and_deleted_with_its_messages() {
    let server = Server::standalone(&["--auto-create-topics=false"]);
    server.cli("topic create orders --replica-groups g9").refused(&["g9"]);
    server.cli("topic create orders --spread --replica-groups g1").refused(&["--spread"]);
    assert_eq!(
        server.json("topic create orders --queues 1 --spread")["replica_groups"],
        json!(["g1"])
    );
    server.send("orders", "a\nb\nc").text();
    server.drain("orders", "billing");
    let described = server.json("topic describe orders");
    assert_eq!([&described["retained"], &described["published"]], [3, 3]);
    assert_eq!(described["groups"], json!(["billing"]));
    assert_eq!(
        described["offsets"],
        json!([{ "replica_group": "g1", "queue": 0, "start": 0, "end": 3 }])
    );
    let text = server.cli("topic describe orders").text();
    assert!(text.contains("Retained: 3 messages, the oldest") && text.contains("Read by: billing"));

    server.cli("topic update orders").refused(&["--acks"]);
    server.cli("topic update order --acks async").refused(&["did you mean \"orders\""]);
    server.cli("topic update orders --flush async").text();
    let updated = server.json("topic update orders --acks async");
    assert_eq!([&updated["acks"], &updated["flush"]], ["async", "async"]);

    server.cli("topic delete orders").refused(&["--yes", "3 retained messages", "billing"]);
    assert_eq!(server.json("topic list")["topics"], json!([updated]));
    assert_eq!(server.json("topic delete orders --yes"), json!({ "deleted": "orders" }));
    server.cli("topic delete orders --yes").refused(&["does not exist"]);
    server.send("orders", "d").refused(&["not sent"]);
    server.cli("topic create orders --replica-groups g1").text();
    server.send("orders", "e").text();
    assert_eq!(server.drain("orders", "audit"), "e\n");
}

#[tokio::test]
async fn a_group_keeps_what_an_update_leaves_out_and_is_deleted_once_it_is_idle() {
    let server = Server::standalone(&[]);
    let mut group = server.json("group create g --on-exhausted dead-letter --retry-delays 1h");
    server.cli("group update g").refused(&["--max-attempts"]);
    server.cli("group update h --max-attempts 1").refused(&["no consumer group"]);
    group["max_attempts"] = 1.into();
    assert_eq!(server.json("group update g --max-attempts 1"), group);

    let client = connect(&server).await;
    client.producer("orders").send(Message::new("a")).await.unwrap();
    let consumer = client.simple_consumer("orders", "g");
    fail(&consumer, 1).await;
    let connected = server.json("clients --group g")["clients"].take();
    assert_eq!(column(&connected, "topics"), json!([["orders"]]));
    assert_eq!(column(&connected, "broker"), json!(["b1"]));
    assert!(server.cli("clients --topic orders").text().contains("127.0.0.1:"));
    assert_eq!(server.json("clients --group h")["clients"], json!([]));

    server.cli("group delete g").refused(&["--yes", "1 dead letter"]);
    server.cli("group delete g --yes").refused(&["live"]);
    client.close().await.unwrap();
    server.cli("group delete g --yes").text();
    assert_eq!(server.json("group list"), json!({ "groups": [], "missing": [] }));
    assert_eq!(server.drain("orders", "g"), "a\n");
    assert_eq!(server.json("group describe g")["dead_letters"], 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_reset_is_previewed_and_then_moves_a_live_consumer() {
    let server = Server::standalone(&[]);
    server.cli("topic create orders --queues 1").text();
    server.send("orders", "a\nb").text();
    tokio::time::sleep(Duration::from_millis(5)).await;
    let between = humantime::format_rfc3339_millis(SystemTime::now());
    server.send("orders", "c").text();
    let consumer = connect(&server).await.simple_consumer("orders", "g");
    let read = async |wait| {
        let deliveries = consumer.receive(10, wait).await.unwrap();
        assert!(consumer.ack(&deliveries).await.unwrap().is_empty());
        deliveries.iter().map(body).collect::<String>()
    };
    assert_eq!(read(PATIENCE).await, "abc");

    let reset = |flags: &str| server.cli(&format!("group reset g --topic orders {flags}"));
    let preview = json!({
        "dry_run": true, "lag_before": 0, "lag_after": 3, "parked_keys": 0,
        "replayed": 3, "dropped": 0, "to_read": 3, "exact": true,
        "queues": [{ "replica_group": "g1", "queue": 0, "from": 3, "to": 0, "end": 3 }],
    });
    assert_eq!(reset("--to earliest --dry-run --yes --json").json(), preview);
    reset("--to earliest").refused(&["--yes", "Replayed: 3 messages"]);
    assert_eq!(read(Duration::ZERO).await, "");

    let waiting = consumer.receive(10, PATIENCE);
    assert!(reset("--to Earliest --yes").text().contains("Left to read: 3 messages"));
    assert_eq!(waiting.await.unwrap().len(), 3);
    for (to, expected) in [
        (format!("--to {between}"), "c"),
        ("--queue 0 --offset 1".to_owned(), "bc"),
        ("--to 1h".to_owned(), "abc"),
    ] {
        reset(&format!("{to} --yes")).text();
        assert_eq!(read(PATIENCE).await, expected, "{to}");
    }
    server.send("orders", "d").text();
    assert!(reset("--to latest --yes").text().contains("Dropped for good: 1 message"));
    assert_eq!(read(Duration::ZERO).await, "");

    for (flags, part) in [
        ("--yes", "--to"),
        ("--to 2999-01-01T00:00:00Z --yes", "future"),
        ("--to 0 --yes", "earliest"),
        ("--to latest --queue 0 --offset 0", "cannot be used"),
        ("--queue 0 --yes", "--offset"),
        ("--queue 0 --offset 9 --yes", "4"),
        ("--queue 1 --offset 0 --yes", "queue"),
    ] {
        reset(flags).refused(&[part]);
    }
    server.cli("group reset h --topic orders --to latest --yes").refused(&["no consumer group"]);
}

#[test]
fn on_a_terminal_only_a_yes_goes_ahead() {
    let server = Server::standalone(&[]);
    server.cli("topic create orders").text();
    let answer = |answer: &str| {
        let (mut keyboard, terminal) = open_terminal();
        let mut command = server.command(&["topic", "delete", "orders"]);
        command.stdin(terminal.try_clone().unwrap()).stderr(terminal);
        std::io::Write::write_all(&mut keyboard, answer.as_bytes()).unwrap();
        command.output().unwrap().status.success()
    };
    assert!(!answer("\n") && !answer("no\n"));
    assert!(answer("Y\n"));
    assert_eq!(server.json("topic list")["topics"], json!([]));
}

fn open_terminal() -> (std::fs::File, std::fs::File) {
    use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer, openpt, unlockpt};
    let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
    let keyboard = openpt(flags).unwrap();
    unlockpt(&keyboard).unwrap();
    let terminal = ioctl_tiocgptpeer(&keyboard, flags).unwrap();
    (keyboard.into(), terminal.into())
}

#[test]
fn bash_completes_commands_and_flags() {
    let script = run(&mut gimbal(&["completions", "bash"]), b"").text();
    for (words, last, expected) in [
        ("group res", "res group", "reset\n"),
        ("topic create --spr", "--spr create", "--spread\n"),
    ] {
        let typed = format!(
            "{script}\nCOMP_WORDS=(gimbal {words}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1))\n\
             _gimbal gimbal {last}; echo \"${{COMPREPLY[@]}}\"\n"
        );
        assert_eq!(run(&mut Command::new("bash"), typed.as_bytes()).text(), expected);
    }
    for shell in ["zsh", "fish"] {
        assert!(run(&mut gimbal(&["completions", shell]), b"").text().contains("dead-letter"));
    }
}
