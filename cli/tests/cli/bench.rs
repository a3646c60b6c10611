use crate::support::*;

#[test]
fn the_report_counts_what_was_really_stored_and_received() {
    let server = Server::standalone(&["--auto-create-topics=false"]);
    let load = ["--messages", "1005", "--batch", "10", "--size", "100", "--consumers", "2"];
    let report =
        run(server.command(&["bench", "--flush", "async", "--json"]).args(load), b"").json();
    assert_eq!((&report["messages"], &report["errors"]), (&1005.into(), &0.into()));
    assert_eq!(report["flush"], "async");
    assert_eq!(report["end_to_end"]["messages"], 1005);
    assert!(report["server_cpu_us_per_message"].is_number(), "{report}");
    for latency in [&report["latency_ms"], &report["end_to_end"]["latency_ms"]] {
        let values = ["p50", "p90", "p99", "p999", "max"].map(|it| latency[it].as_f64().unwrap());
        assert!(values[0] > 0.0 && values.is_sorted(), "{latency}");
    }

    let stored =
        server.run(&["consume", "bench", "--group", "g", "--idle-exit", "300ms", "--json"]);
    assert_eq!(stored.text().lines().count(), 1005);
    server.run(&["bench", "--flush", "sync"]).refused(&["flush async", "--topic"]);
}

#[test]
fn a_rate_is_never_exceeded() {
    let server = Server::standalone(&[]);
    let report = server.run(&["bench", "--rate", "100", "--messages", "30", "--json"]).json();
    assert_eq!(report["messages"], 30);
    assert!(report["messages_per_second"].as_f64().unwrap() <= 100.0, "{report}");
    let text = server.run(&["bench", "--duration", "200ms"]).text();
    assert!(text.contains("msg/s") && text.contains("Longest pause"), "{text}");
}

#[test]
fn impossible_loads_are_refused() {
    let server = Server::standalone(&[]);
    server.run(&["bench", "--size", "0"]).refused(&["--size"]);
    server.run(&["bench", "--size", "4MiB"]).refused(&["--in-flight"]);
    server
        .run(&["bench", "--size", "1MiB", "--batch", "20", "--in-flight", "1"])
        .refused(&["split"]);
    server.run(&["bench", "--size", "8", "--consumers", "1"]).refused(&["--size"]);
}

#[test]
fn delayed_and_ordered_loads_run_in_an_existing_group() {
    let server = Server::standalone(&[]);
    server.cli("bench --group g").refused(&["--consumers"]);
    server.cli("bench --group g --consumers 1").refused(&["no consumer group"]);
    server.cli("bench --message-groups 0").refused(&["--message-groups"]);
    server.cli("group create g").text();
    let load = "--messages 30 --batch 4 --message-groups 3 --delay 300ms --consumers 2 --group g";
    let received = server.json(&format!("bench {load}"))["end_to_end"].take();
    assert_eq!([&received["messages"], &received["early"]], [30, 0]);
    let longest = |field: &str| received[field]["max"].as_f64().unwrap();
    assert!(longest("latency_ms") >= 299.0 && longest("lateness_ms") < longest("latency_ms"));

    assert_eq!(column(&server.json("group list")["groups"], "name"), serde_json::json!(["g"]));
    let records = server.cli("consume bench --group audit --count 30 --json").text();
    for key in ["key-0", "key-1", "key-2"] {
        assert_eq!(records.matches(&format!("\"message_group\":\"{key}\"")).count(), 10);
    }
}

#[test]
fn a_load_is_spread_over_topics_whose_groups_are_deleted_afterwards() {
    let server = Server::standalone(&[]);
    let load = "--topics 3 --queues 2 --messages 30 --batch 5 --consumers 1 --key-prefix order-";
    assert_eq!(server.json(&format!("bench {load}"))["end_to_end"]["messages"], 30);
    assert_eq!(server.json("topic describe bench-1")["published"], 10);
    assert_eq!(server.json("group list")["groups"], serde_json::json!([]));
    assert_eq!(server.json("topic describe bench-2")["queues"], 2);
    assert_eq!(server.json("find order-7")["messages"][0]["topic"], "bench-1");
}
