//! The series that only a replica group's master exports, so that a sum counts each thing once.

use std::collections::BTreeSet;

use gimbal_broker::classic::RETRY_PREFIX;
use gimbal_proto::v1::{
    DEAD_LETTER_PREFIX, Flag, GroupSetting, Measurements, ReplicaGroup, Subscription, TopicTraffic,
};

use super::exposition::{Exposition, Metric};
use super::{NOT_SYSTEM, lag_of, unix_ms};

pub fn add_replicas(out: &mut Exposition, group: &ReplicaGroup) {
    let size = Metric("gimbal_sync_set_size", "Replicas that a commit waits for.");
    out.add(size, &[], group.sync_set.len());
    add_settings(out, group);
    let eligible = group.brokers.iter().filter(|it| !it.observer).count();
    out.add(Metric("gimbal_replicas", "Registered brokers, without observers."), &[], eligible);

    for broker in &group.brokers {
        let (Some(member), Some(it)) = (&broker.member, &broker.condition) else { continue };
        let mut add = |name, help, value: u64| {
            out.add(Metric(name, help), &[("broker", &member.broker)], value)
        };
        add("gimbal_replica_lag_bytes", "Log that only the master has fsynced.", it.lag_bytes);
        add("gimbal_disk_full", "1 if the replica's disk is full.", it.disk_full.into());
        add("gimbal_disk_slow", "1 if the replica's syncs take over 400 ms.", it.disk_slow.into());
        add("gimbal_corrupt_batches", "Found, and not mended yet.", it.corrupt_batches.into());
        add(
            "gimbal_state_mismatches_total",
            "Checkpoints at which the replica's state differed from the master's.",
            it.state_mismatches.into(),
        );
        if let Some(ahead_ms) = it.clock_ahead_ms {
            let ahead =
                Metric("gimbal_clock_ahead_seconds", "The replica's clock less the group's time.");
            out.add(ahead, &[("broker", &member.broker)], ahead_ms as f64 / 1000.0);
        }
    }

    let Some(it) = &group.summary else { return };
    let storage = [("storage_type", "local"), ("storage_medium", "disk")];
    let mut add = |name, help, value: u64| out.add(Metric(name, help), &storage, value);
    add("rocketmq_storage_size_bytes", "Bytes in the log.", it.log_bytes);
    add("rocketmq_storage_size", "Deprecated: rocketmq_storage_size_bytes.", it.log_bytes);
    add("rocketmq_timing_messages", "Delayed messages that are not due.", it.delayed_messages);
    let mut add = |name, help, value: u64| out.add(Metric(name, help), &[], value);
    add("gimbal_lost_messages_total", "Damaged on every replica.", it.lost_messages);
    add("gimbal_undecided_transactions", "Those still checked.", it.undecided_transactions);
    add("gimbal_exhausted_transactions", "Those out of checks.", it.exhausted_transactions);
    add(
        "gimbal_oldest_undecided_transaction_seconds",
        "Its age; 0 without one.",
        age_ms(it.oldest_undecided_at_ms) / 1000,
    );
    add("gimbal_filter_mismatches", "Subscriptions whose members differ.", it.filter_mismatches);
}

fn add_settings(out: &mut Exposition, group: &ReplicaGroup) {
    for setting in &group.settings {
        let Some(value) = setting.value else { continue };
        let (metric, per_unit) = metric_of(setting.setting());
        match value {
            Flag::NO_LIMIT => out.add(metric, &[], "+Inf"),
            _ => out.add(metric, &[], value as f64 / per_unit),
        }
        let differs = Metric("gimbal_setting_differs", "1 if the broker's flag is not in force.");
        for member in group.brokers.iter().filter_map(|it| it.member.as_ref()) {
            let labels = [("setting", setting.name.as_str()), ("broker", &member.broker)];
            let is_other = setting.differing.iter().any(|it| it.broker == member.broker);
            out.add_flag(differs, &labels, is_other);
        }
    }
}

/// With how many of the setting's units make one of the metric's.
fn metric_of(setting: GroupSetting) -> (Metric, f64) {
    match setting {
        GroupSetting::MinInSync => {
            (Metric("gimbal_min_in_sync", "The smallest sync set that takes sends."), 1.0)
        }
        GroupSetting::Retention => {
            (Metric("gimbal_retention_seconds", "For how long messages are kept."), 1000.0)
        }
        GroupSetting::RetentionSize => {
            (Metric("gimbal_retention_limit_bytes", "How much disk the log may take."), 1.0)
        }
        GroupSetting::TransactionFirstCheck => (
            Metric("gimbal_transaction_first_check_seconds", "The wait for a first check."),
            1000.0,
        ),
        GroupSetting::TransactionCheckInterval => (
            Metric("gimbal_transaction_check_interval_seconds", "The wait between checks."),
            1000.0,
        ),
        GroupSetting::TransactionMaxChecks => {
            (Metric("gimbal_transaction_max_checks", "The checks that a transaction gets."), 1.0)
        }
    }
}

pub fn add_traffic(out: &mut Exposition, measured: &Measurements) {
    measured.topics.iter().for_each(|it| add_topic(out, it));
    measured.subscriptions.iter().for_each(|it| add_subscription(out, it));
    // An alert sees no increase in a series that begins with the first expired dead letters.
    let listed =
        BTreeSet::from_iter(measured.subscriptions.iter().map(|it| (&*it.topic, &*it.group)));
    for TopicTraffic { topic, .. } in &measured.topics {
        if let Some(group) = topic.strip_prefix(DEAD_LETTER_PREFIX)
            && !listed.contains(&(topic.as_str(), group))
        {
            out.add(EXPIRED, &[("topic", topic.as_str()), ("consumer_group", group)], 0);
        }
    }
}

const EXPIRED: Metric = Metric(
    "gimbal_expired_unread_messages_total",
    "Messages that retention removed before the group read them, or while no group read the topic.",
);

fn add_topic(out: &mut Exposition, it: &TopicTraffic) {
    if let Some(group) = it.topic.strip_prefix(DEAD_LETTER_PREFIX) {
        let letters = Metric("gimbal_dead_letters", "Neither redriven, purged nor expired.");
        return out.add(letters, &[("consumer_group", group)], it.retained);
    }
    let labels = [("topic", it.topic.as_str())];
    out.add(EXPIRED, &labels, it.expired_unread);
    let published = [labels[0], NOT_SYSTEM];
    out.add(Metric("rocketmq_messages_in_total", "Messages published."), &published, it.messages);
    out.add(Metric("rocketmq_throughput_in_total", "Bytes published."), &published, it.bytes);
    let mut add = |name, help, value: u64| out.add(Metric(name, help), &labels, value);
    add("rocketmq_half_messages", "Transactions, undecided or exhausted.", it.transactions);
    add("gimbal_retained_messages", "Messages that have not expired.", it.retained);
}

fn add_subscription(out: &mut Exposition, it: &Subscription) {
    let labels = [("topic", it.topic.as_str()), ("consumer_group", it.group.as_str())];
    out.add(EXPIRED, &labels, it.expired_unread);
    let dead_lettered = Metric("rocketmq_send_to_dlq_messages_total", "Messages dead-lettered.");
    out.add(dead_lettered, &[labels[0], labels[1], NOT_SYSTEM], it.dead_lettered);

    let is_retry = if it.topic.starts_with(RETRY_PREFIX) { "true" } else { "false" };
    let as_in_rocketmq = [labels[0], labels[1], ("is_retry", is_retry), NOT_SYSTEM];
    let mut add = |name, help, value: u64| out.add(Metric(name, help), &as_in_rocketmq, value);
    add("rocketmq_messages_out_total", "Deliveries, repeated ones too.", it.delivered);
    add("rocketmq_throughput_out_total", "Bytes delivered.", it.delivered_bytes);
    add("rocketmq_consumer_lag_messages", "Messages that are not settled.", lag_of(it));
    let latency_ms = age_ms(it.oldest_stored_at_ms);
    add("rocketmq_consumer_lag_latency_milliseconds", "The age of the oldest of them.", latency_ms);
    add(
        "rocketmq_consumer_lag_latency",
        "Deprecated: rocketmq_consumer_lag_latency_milliseconds.",
        latency_ms,
    );
    add("rocketmq_consumer_ready_messages", "Messages not yet handed out.", it.backlog);
    add("rocketmq_consumer_inflight_messages", "Messages that a consumer holds.", it.in_flight);

    let mut add = |name, help, value: u64| out.add(Metric(name, help), &labels, value);
    add(
        "gimbal_stalled_queues",
        "Queues that stand still under classic consumers.",
        it.stalled_queues.into(),
    );
    let stall_s = it.longest_stall_ms.unwrap_or(0) / 1000;
    add(
        "gimbal_longest_queue_stall_seconds",
        "Of any queue, while classic consumers are live.",
        stall_s,
    );
    add("gimbal_acknowledged_messages_total", "Messages acknowledged.", it.acknowledged);
    add("gimbal_retrying_messages", "Messages that wait for another attempt.", it.retrying);
    add("gimbal_parked_keys", "Keys that wait for an operator.", it.parked_keys);
    add("gimbal_group_members", "Live consumers.", it.member_count.into());
}

fn age_ms(since_ms: Option<u64>) -> u64 {
    since_ms.map_or(0, |since_ms| unix_ms().saturating_sub(since_ms))
}

#[test]
fn a_group_s_expired_dead_letters_have_one_series_that_begins_at_zero() {
    let topic = |name: &str| TopicTraffic { topic: name.into(), ..Default::default() };
    let lost = Subscription {
        topic: "%DLQ%b".into(),
        group: "b".into(),
        expired_unread: 7,
        ..Default::default()
    };
    let measured = Measurements {
        topics: vec![topic("%DLQ%a"), topic("%DLQ%b")],
        subscriptions: vec![lost],
        ..Default::default()
    };
    let mut out = Exposition::new(&[("node", "n")]);
    add_traffic(&mut out, &measured);
    let text = out.into_text();
    let series = Vec::from_iter(text.lines().filter_map(|line| line.strip_prefix(EXPIRED.0)));
    assert_eq!(
        series,
        [
            r#"{node="n",topic="%DLQ%b",consumer_group="b"} 7"#,
            r#"{node="n",topic="%DLQ%a",consumer_group="a"} 0"#
        ]
    );
}
