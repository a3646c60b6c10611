//! Sending and consuming on a healthy cluster.

use gimbal_chaos_tests::Cluster;
use gimbal_proto::limits::MAX_BODY_BYTES;

use crate::driver::{AN_HOUR, Client, Driver, Message, ids, sorted, unix_ms};
use crate::flow::Flow;
use crate::{TOPIC, access_point};

pub fn every_field_arrives_intact(flow: &Flow) {
    let producer = flow.producer();
    let consumer = flow.consumer("billing");
    let full = Message {
        tag: Some("bezahlt-€".into()),
        keys: ["order-1".into(), "订单".into()].into(),
        properties: [("région".into(), "<eu> \"west\"".into()), ("n".into(), "1".into())].into(),
        ..flow.message(Vec::from_iter(0..=u8::MAX))
    };
    for message in [full, flow.message("bare")] {
        let before = unix_ms() / 1000;
        let id = producer.send(&message).unwrap().id;
        let delivery = consumer.take(1, AN_HOUR).remove(0);
        assert_eq!((&delivery.id, &delivery.message), (&id, &message));
        assert_eq!((delivery.attempt, delivery.corrupted), (1, false));
        assert!((before..=unix_ms() / 1000).contains(&(delivery.born_at_ms / 1000)));
        assert_ne!(delivery.born_host, "");
        consumer.ack(&delivery).unwrap();
    }
    consumer.assert_nothing_to_receive();
    producer.close();
    consumer.close();
}

pub fn a_slave_is_enough_of_an_access_point(flow: &Flow) {
    let sent = send_some(flow, &flow.driver.producer(&flow.brokers[0], flow.topic), 10);
    let consumer = flow.driver.consumer(&flow.brokers[1], flow.topic, &flow.group("billing"));
    assert_eq!(take_and_ack(&consumer, 10), sent);
}

pub fn groups_are_independent(flow: &Flow) {
    let sent = send_some(flow, &flow.producer(), 20);
    for group in ["billing", "shipping"] {
        let consumer = flow.consumer(group);
        assert_eq!(take_and_ack(&consumer, 20), sent, "{group}");
        consumer.assert_nothing_to_receive();
    }
}

pub fn members_share_the_work(flow: &Flow) {
    let sent = send_some(flow, &flow.producer(), 30);
    let members = [(); 2].map(|()| flow.consumer("billing"));
    // Nothing is acknowledged, so it is the leases that keep the members apart.
    let turns = members.iter().cycle().take(6);
    let taken: Vec<_> = turns.flat_map(|member| member.take(5, AN_HOUR)).collect();
    assert_eq!(ids(&taken), sent);
    members[0].assert_nothing_to_receive();
}

pub fn invisible_time_can_be_changed(flow: &Flow) {
    if !flow.language.changes_invisible_time() {
        return invisible_time_can_only_run_out(flow);
    }
    let sent = send_some(flow, &flow.producer(), 2);
    let consumer = flow.consumer("billing");
    let taken = consumer.take(2, AN_HOUR);
    assert_eq!(ids(&taken), sent);

    // The first would return before the second, had its time not been extended again.
    consumer.change_invisible(&taken[0], 5).unwrap();
    consumer.change_invisible(&taken[0], AN_HOUR).unwrap();
    consumer.change_invisible(&taken[1], 5).unwrap();
    let returned = consumer.take(1, AN_HOUR).remove(0);
    assert_eq!((&returned.id, returned.attempt), (&taken[1].id, 2));

    let stale = consumer.change_invisible(&taken[1], 1).unwrap_err();
    assert_eq!(stale.code, Some(40013), "{stale:?}");
    consumer.ack(&taken[0]).unwrap();
    consumer.ack(&returned).unwrap();
    consumer.assert_nothing_to_receive();
}

fn invisible_time_can_only_run_out(flow: &Flow) {
    let sent = send_some(flow, &flow.producer(), 1);
    let (consumer, asked_at_ms) = (flow.consumer("billing"), unix_ms());
    let first = consumer.take(1, 5).remove(0);
    let refusal = consumer.change_invisible(&first, AN_HOUR).unwrap_err();
    assert!(refusal.text.starts_with("unsupported"), "{refusal:?}");

    let returned = consumer.take(1, AN_HOUR).remove(0);
    assert_eq!((&returned.id, returned.attempt), (&sent[0], 2));
    assert!(returned.arrived_at_ms >= asked_at_ms + 5000, "it came early: {returned:?}");
    consumer.ack(&returned).unwrap();
    consumer.assert_nothing_to_receive();
}

pub fn the_largest_body_arrives(flow: &Flow) {
    let producer = flow.producer();
    let consumer =
        flow.driver.patient_consumer(&flow.endpoints(), flow.topic, &flow.group("billing"));
    let mut message = flow.message(vec![0; MAX_BODY_BYTES]);
    fastrand::Rng::with_seed(1).fill(&mut message.body);
    producer.send(&message).unwrap();
    if !flow.language.receives_the_largest_body() {
        let refusal = consumer.receive(1, AN_HOUR).map(|it| it.len()).unwrap_err();
        assert!(refusal.text.contains(&MAX_BODY_BYTES.to_string()), "{refusal:?}");
        message.body.truncate(MAX_BODY_BYTES - 1024);
        producer.send(&message).unwrap();
    }
    let delivery = consumer.take(1, AN_HOUR).remove(0);
    assert!(delivery.message == message && !delivery.corrupted, "the body was changed");
}

pub fn standalone_makes_the_topic_and_shares_it_with_the_command_line(driver: &Driver) {
    let node = Cluster::standalone(&[]);
    let producer = driver.producer(&access_point(&node), TOPIC);
    producer.send(&Message::new(TOPIC, "from the client")).unwrap();
    let printed = node.cli(&["consume", TOPIC, "--group", "shell", "--idle-exit", "2s"]).success();
    assert_eq!(printed, "from the client\n");

    node.cli_with_input(&["send", TOPIC], "from the shell\n").success();
    let taken = driver.consumer(&access_point(&node), TOPIC, "shell").take(1, AN_HOUR);
    assert_eq!(taken[0].message, Message::new(TOPIC, "from the shell"));
}

/// Returns the ids, sorted.
pub fn send_some(flow: &Flow, producer: &Client, count: usize) -> Vec<String> {
    sorted((0..count).map(|number| producer.send(&flow.message(number.to_string())).unwrap().id))
}

fn take_and_ack(consumer: &Client, count: usize) -> Vec<String> {
    let taken = consumer.take(count, AN_HOUR);
    taken.iter().for_each(|delivery| consumer.ack(delivery).unwrap());
    ids(&taken)
}
