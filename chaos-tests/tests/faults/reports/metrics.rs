//! Alerts that were written for RocketMQ find their series.

use gimbal_chaos_tests::STANDALONE;

use super::*;
use crate::support::get;

#[test]
fn series_have_the_names_and_labels_of_rocketmqs_exporter() {
    let (cluster, client) = shop();
    send(&client, [message("m1")]);
    let consumer = consumer(&client, "*");
    receive(&consumer, &["m1"]);
    let scrape = get(&cluster.http_address(STANDALONE), "/metrics").unwrap();

    let of_group = r#"topic="orders" consumer_group="g" is_retry="false" is_system="false""#;
    let of_store = r#"storage_type="local" storage_medium="disk""#;
    for (name, labels) in [
        ("rocketmq_storage_size_bytes", of_store),
        ("rocketmq_timing_messages", of_store),
        ("rocketmq_consumer_lag_latency_milliseconds", of_group),
        ("rocketmq_consumer_lag_messages", of_group),
        ("rocketmq_consumer_ready_messages", of_group),
        ("rocketmq_consumer_inflight_messages", of_group),
        ("rocketmq_messages_out_total", of_group),
        ("rocketmq_throughput_out_total", of_group),
        ("rocketmq_send_to_dlq_messages_total", r#"consumer_group="g" is_system="false""#),
        ("rocketmq_messages_in_total", r#"topic="orders" is_system="false""#),
        ("rocketmq_throughput_in_total", r#"topic="orders" is_system="false""#),
        ("rocketmq_producer_connections", r#"language="gimbal" protocol_type="grpc""#),
        ("rocketmq_consumer_connections", r#"language="gimbal" consumer_group="g""#),
    ] {
        let mut series = scrape.lines().filter(|line| line.starts_with(&format!("{name}{{")));
        let is_selected = |line: &str| labels.split(' ').all(|label| line.contains(label));
        assert!(series.any(is_selected), "no {name} with {labels}");
    }
}
