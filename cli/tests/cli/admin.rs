use serde_json::json;

use crate::support::*;

#[test]
fn status_names_the_master_and_the_brokers() {
    let server = Server::standalone(&[]);
    let mut status = server.run(&["status", "--json"]).json();
    let peer_address = status["replica_groups"][0]["brokers"][0]["peer_address"].take();
    assert!(peer_address.as_str().unwrap().starts_with("127.0.0.1:"));
    assert!(status["replica_groups"][0]["brokers"][0]["disk_slow"].take().is_boolean());
    let ahead_ms = status["replica_groups"][0]["brokers"][0]["clock_ahead_ms"].take();
    assert!(ahead_ms.as_i64().unwrap().abs() < 1000);
    let window = status["replica_groups"][0]["summary"]["duplicate_window_ms"].take();
    assert!(window.is_u64());
    assert!(status["replica_groups"][0]["summary"]["log_bytes"].take().is_u64());
    assert!(status["controllers"][0]["address"].take().is_string());
    let summary = json!({
        "duplicate_window_ms": null, "delayed_messages": 0, "undecided_transactions": 0,
        "exhausted_transactions": 0, "parked_keys": 0, "filter_mismatches": 0,
        "oldest_undecided_at_ms": null, "expired_unread": 0, "log_bytes": null, "lost_messages": 0,
    });
    assert!(!server.cli("status").text().contains("Alert"));
    let versions = json!({ "oldest": 2, "newest": 2 });
    let broker = json!({
        "id": "b1", "address": server.address("listen"), "peer_address": null,
        "live": true, "suspect": false, "damaged": false, "observer": false, "lag_bytes": 0,
        "disk_full": false, "corrupt_batches": 0, "state_mismatches": 0, "clock_ahead_ms": null,
        "disk_slow": null, "empty": false, "versions": versions, "security_files": [],
    });
    let agreed = |value: &str| json!({ "in_force": value, "differing": [] });
    let settings = json!({
        "min-in-sync": agreed("1"), "retention": agreed("72h"), "retention-size": agreed("no limit"),
        "transaction-first-check": agreed("6s"), "transaction-check-interval": agreed("30s"),
        "transaction-max-checks": agreed("15"),
    });
    let group = json!({
        "name": "g1", "epoch": 1, "master": "b1", "in_sync": ["b1"], "min_in_sync": 1,
        "waiting_for": null, "trouble": null, "brokers": [broker], "summary": summary,
        "settings": settings, "lost_messages": [],
    });
    let controller = json!({
        "id": 1, "address": null, "votes": true, "live": true, "versions": versions,
        "security_files": [],
    });
    assert_eq!(
        status,
        json!({
            "format_version": 2, "controller_leader": 1, "controllers": [controller],
            "replica_groups": [group], "waiting_brokers": [], "refused_clients": [],
        })
    );
}

#[test]
fn topics_are_created_once_listed_and_described() {
    let server = Server::standalone(&[]);
    let create = ["topic", "create", "orders", "--queues", "3", "--flush", "ASYNC", "--json"];
    let orders = json!({
        "name": "orders", "queues": 3, "acks": "sync", "flush": "async", "replica_groups": ["g1"],
    });
    assert_eq!(server.run(&create).json(), orders);
    assert_eq!(server.run(&create).json(), orders);
    server.run(&["topic", "create", "orders"]).refused(&["orders", "exists"]);
    assert_eq!(server.run(&["topic", "list", "--json"]).json(), json!({ "topics": [orders] }));
    assert_eq!(
        server.run(&["topic", "list"]).text(),
        "TOPIC   QUEUES  ACKS  FLUSH  REPLICA GROUPS\norders  3       sync  async  g1\n"
    );
    server.run(&["topic", "describe", "order"]).refused(&["does not exist", "\"orders\""]);
}

#[test]
fn a_group_begins_where_it_was_told_to() {
    let server = Server::standalone(&[]);
    server.send("orders", "old").text();
    server.run(&["group", "create", "late", "--from", "latest"]).text();
    assert_eq!(server.drain("orders", "late"), "");
    let from = |group, from| {
        server.run(&["consume", "orders", "--group", group, "--from", from, "--idle-exit", "300ms"])
    };
    assert_eq!(from("past", "2001-01-01T00:00:00Z").text(), "old\n");
    assert_eq!(from("now", "latest").text(), "");
    server.send("orders", "new").text();
    assert_eq!(server.drain("orders", "late"), "new\n");

    let groups = server.run(&["group", "list", "--json"]).json()["groups"].take();
    assert_eq!([&groups[0]["name"], &groups[0]["from"]], ["late", "latest"]);
    assert_eq!(groups.as_array().unwrap().len(), 3);
}

#[test]
fn a_start_given_too_late_moves_nothing_and_says_so() {
    let server = Server::standalone(&[]);
    server.send("orders", "old").text();
    assert_eq!(server.drain("orders", "g"), "old\n");
    let text = server.run(&["group", "create", "g", "--from", "earliest"]).text();
    assert!(text.contains("\ng      earliest  "), "{text}");
    assert!(text.ends_with("\nTopics that the group has already read keep their position.\n"));
    assert_eq!(server.drain("orders", "g"), "");
}

#[test]
fn illegal_names_and_unknown_topics_are_refused() {
    let server = Server::standalone(&["--auto-create-topics=false"]);
    for name in ["two words", "../up", "", &"x".repeat(300)] {
        server.run(&["topic", "create", name]).refused(&["topic"]);
        server.run(&["group", "create", name]).refused(&["group"]);
        server.send(name, "x").refused(&["topic", "line 1 not sent"]);
        server.send(name, "").refused(&["topic"]);
    }
    server.run(&["topic", "create", "wide", "--queues", "5000"]).refused(&["1024"]);
    server.send("nowhere", "x\ny").refused(&["nowhere", "after sending 0 messages"]);
    server.send("nowhere", "").refused(&["nowhere", "does not exist"]);
    server.run(&["consume", "nowhere", "--group", "g"]).refused(&["nowhere"]);
    assert_eq!(server.run(&["topic", "list", "--json"]).json(), json!({ "topics": [] }));
}

#[test]
fn a_handover_needs_a_group_and_a_successor() {
    let server = Server::standalone(&[]);
    server.run(&["handover"]).refused(&["no slave is live"]);
    server.run(&["handover", "--replica-group", "g2"]).refused(&["no replica group"]);
    run(&mut gimbal(&["inspect", "no-such-directory"]), b"").refused(&["has no commitlog"]);
}

#[test]
fn a_group_keeps_its_settings_and_bad_ones_create_nothing() {
    let server = Server::standalone(&[]);
    for (flag, part) in [
        ("--max-attempts=0", "--max-attempts"),
        ("--max-attempts=2147483648", "2147483647"),
        ("--retry-delays=5", "a unit"),
        ("--retry-delays=8d", "7 days"),
        ("--on-exhausted=drop", "retry-forever"),
        ("--batch-per-key=2000", "1024"),
    ] {
        server.run(&["group", "create", "g", flag]).refused(&[part]);
    }
    assert_eq!(server.json("group list"), json!({ "groups": [], "missing": [] }));
    server.cli("group describe g").refused(&["no consumer group"]);

    let create = "group create g --max-attempts 3 --retry-delays 500ms,90s --on-exhausted Dead-Letter --batch-per-key 4";
    let mut group = json!({
        "name": "g", "from": null, "max_attempts": 3, "retry_delays_ms": [500, 90_000],
        "on_exhausted": "dead-letter", "batch_per_key": 4, "order": null,
    });
    assert_eq!(server.json(create), group);
    assert!(server.cli(create).text().contains("500ms,1m30s"));
    server.cli("group create g").refused(&["exists"]);
    (group["dead_letters"], group["topics"], group["missing"]) = (json!(0), json!([]), json!([]));
    (group["order"], group["refused_clients"]) = (json!("key"), json!([]));
    assert_eq!(server.json("group describe g"), group);
    assert_eq!(server.json("group create plain")["max_attempts"], 17);
}

#[test]
fn an_address_that_is_no_broker_is_named() {
    let (_held, nobody) = refusing_port();
    run(&mut gimbal(&["status", "--server", &nobody]), b"").refused(&[&nobody, "refused"]);
    let server = Server::standalone(&[]);
    let http = server.address("http");
    run(&mut gimbal(&["status", "--server", http]), b"").refused(&[http, "--listen"]);
    let both = format!("{nobody},{}", server.address("listen"));
    assert!(run(&mut gimbal(&["status", "--server", &both]), b"").text().contains("master b1"));
}
