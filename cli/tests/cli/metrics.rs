//! `/metrics` of a whole cluster, and the alerts, dashboard and manual that name its series.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use gimbal_client::{Client, Message};
use gimbal_security::SelfSigned;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::*;
use crate::web::{request, skip, succeed, works};

const PROMTOOL: &str = "promtool, from Prometheus";

fn repository(file: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(file)
}

/// Every node's.
fn scrape(nodes: &Value) -> Vec<String> {
    let nodes = ["brokers", "controllers"].iter().flat_map(|it| nodes[it].as_array().unwrap());
    nodes.map(|node| request(node["http"].as_str().unwrap(), "GET /metrics", &[], "").1).collect()
}

fn scrape_with_a_certificate() -> String {
    let files = SelfSigned::generate().to_pem().map(|pem| {
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, pem).unwrap();
        file
    });
    let [certificate, key] = files.each_ref().map(|file| file.path().to_str().unwrap());
    let server = Server::standalone(&["--tls-cert", certificate, "--tls-key", key]);
    request(server.address("http"), "GET /metrics", &[], "").1
}

/// The values of all nodes' series that have this name and label.
fn values(scrapes: &[String], name: &str, label: &str) -> Vec<f64> {
    let lines = scrapes.iter().flat_map(|text| text.lines());
    let series =
        lines.filter(|line| line.starts_with(&format!("{name}{{")) && line.contains(label));
    series.map(|line| line.rsplit_once(' ').unwrap().1.parse().unwrap()).collect()
}

fn names_in(text: &str) -> BTreeSet<&str> {
    let is_name = |word: &&str| {
        ["gimbal_", "rocketmq_", "process_"].iter().any(|it| word.starts_with(it) && word != it)
    };
    text.split(|letter: char| !letter.is_alphanumeric() && letter != '_').filter(is_name).collect()
}

#[tokio::test(flavor = "multi_thread")]
async fn each_thing_is_counted_once_and_every_series_that_is_named_is_exported() {
    let data = TempDir::new().unwrap();
    let mut command = gimbal(&["local-cluster", "--base-port", "0", "--json", "--data-dir"]);
    let cluster = Process::start(command.arg(data.path()));
    let nodes: Value = cluster.line().parse().unwrap();
    let server = nodes["server"].as_str().unwrap();
    let cli = |words: &str| {
        let words = Vec::from_iter(words.split(' '));
        run(gimbal(&words).args(["--server", server, "--timeout", "60s"]), b"").text()
    };
    cli("group create billing --max-attempts 1");
    let client = Client::builder(server.split(',')).with_timeout(PATIENCE).connect().await.unwrap();
    let (producer, consumer) =
        (client.producer("orders"), client.simple_consumer("orders", "billing"));
    producer.send(Message::new("dead")).await.unwrap();
    producer.send_batch(vec![Message::new("held").with_message_group("k"); 3]).await.unwrap();
    let _open = producer.send_half(Message::new("undecided")).await.unwrap();
    fail(&consumer, 2).await;

    let orders = "topic=\"orders\"";
    let expected = [
        ("rocketmq_messages_in_total", "", 4.0),
        ("rocketmq_messages_out_total", orders, 2.0),
        ("rocketmq_consumer_lag_messages", "consumer_group=\"billing\"", 3.0),
        ("rocketmq_send_to_dlq_messages_total", orders, 1.0),
        ("rocketmq_half_messages", orders, 1.0),
        ("gimbal_parked_keys", orders, 1.0),
        ("gimbal_dead_letters", "consumer_group=\"billing\"", 1.0),
        ("gimbal_undecided_transactions", "replica_group=\"g1\"", 1.0),
        ("gimbal_sync_set_size", "", 3.0),
    ];
    let check = |moment: &str| {
        let scrapes = wait_for("one master, with a full sync set", || {
            let scrapes = scrape(&nodes);
            let is_whole = values(&scrapes, "gimbal_replica_lag_bytes", "").len() == 3;
            (is_whole && values(&scrapes, "gimbal_sync_set_size", "") == [3.0]).then_some(scrapes)
        });
        for (name, label, value) in expected {
            assert_eq!(values(&scrapes, name, label), [value], "{name} {moment}");
        }
        scrapes
    };
    let mut scrapes = check("at first");
    assert_eq!(values(&scrapes, "gimbal_controller_leader", "").iter().sum::<f64>(), 1.0);
    assert_eq!(values(&scrapes, "gimbal_broker_live", ""), [1.0; 3]);
    assert!(values(&scrapes, "rocketmq_consumer_lag_latency_milliseconds", orders)[0] > 0.0);
    cli("handover --replica-group g1");
    let later = check("after a handover");
    let of_brokers = |scrapes, name| values(scrapes, name, "node_type=\"broker\"");
    assert_ne!(of_brokers(&scrapes, "gimbal_master"), of_brokers(&later, "gimbal_master"));
    let elections = [&scrapes, &later].map(|it| of_brokers(it, "gimbal_elections_total")[0]);
    assert!(elections[1] > elections[0], "{elections:?}");

    scrapes.push(scrape_with_a_certificate());
    let all = scrapes.concat();
    let exported = names_in(&all);
    let read = |file| fs::read_to_string(repository(file)).unwrap();
    for file in ["deploy/alerts.yaml", "deploy/grafana.json"] {
        let text = read(file);
        let unknown = Vec::from_iter(&names_in(&text) - &exported);
        assert!(unknown.is_empty() && text.contains("gimbal_"), "{file} names {unknown:?}");
    }
    assert_eq!(names_in(&read("docs/metrics.md")), exported);

    if !works("promtool", &["--version"]) {
        return skip(PROMTOOL);
    }
    for scrape in &scrapes {
        // The linter wants seconds, and this name is RocketMQ's.
        let scrape = scrape.replace("lag_latency_milliseconds", "lag_latency_seconds");
        run(Command::new("promtool").args(["check", "metrics"]), scrape.as_bytes()).text();
    }
}

#[test]
fn a_flag_that_is_not_in_force_shows_beside_the_value_that_is() {
    let data = TempDir::new().unwrap();
    let mut first = Server::start(standalone(data.path()).arg("--retention=30d"));
    first.send("orders", "kept").text();
    first.process.stop(rustix::process::Signal::TERM);
    let server = Server::start(&mut standalone(data.path()));
    let scrape = [request(server.address("http"), "GET /metrics", &[], "").1];
    assert_eq!(values(&scrape, "gimbal_retention_seconds", ""), [30.0 * 86_400.0]);
    assert_eq!(values(&scrape, "gimbal_retention_limit_bytes", ""), [f64::INFINITY]);
    let differs = |name| values(&scrape, "gimbal_setting_differs", &format!("setting=\"{name}\""));
    assert_eq!([differs("retention"), differs("retention-size")], [[1.0], [0.0]]);
}

#[test]
fn the_alerts_pass_their_tests_and_the_dashboards_queries_parse() {
    if !works("promtool", &["--version"]) {
        return skip(PROMTOOL);
    }
    let promtool = |words: [&str; 2], file: &Path| {
        succeed(Command::new("promtool").args(words).arg(file));
    };
    promtool(["check", "rules"], &repository("deploy/alerts.yaml"));
    promtool(["test", "rules"], &repository("deploy/alerts-test.yaml"));

    let dashboard = fs::read_to_string(repository("deploy/grafana.json")).unwrap();
    let dashboard: Value = dashboard.replace("$__rate_interval", "1m").parse().unwrap();
    let panels = dashboard["panels"].as_array().unwrap();
    let queries = panels.iter().flat_map(|panel| panel["targets"].as_array()).flatten();
    let rule =
        |(index, it): (_, &Value)| json!({ "record": format!("q{index}"), "expr": it["expr"] });
    let rules = Vec::from_iter(queries.enumerate().map(rule));
    assert!(!rules.is_empty());
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, json!({ "groups": [{ "name": "dashboard", "rules": rules }] }).to_string())
        .unwrap();
    promtool(["check", "rules"], file.path());
}
