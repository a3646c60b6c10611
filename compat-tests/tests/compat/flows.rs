//! Sending and consuming on a healthy cluster.

use std::time::{SystemTime, UNIX_EPOCH};

use gimbal_proto::limits::MAX_BODY_BYTES;

use crate::driver::{AN_HOUR, Client, Driver, Message, ids, sorted};
use crate::language::Language;
use crate::{TOPIC, access_point, cluster, in_every_language};

in_every_language!(
    every_field_arrives_intact,
    a_slave_is_enough_of_an_access_point,
    groups_are_independent,
    members_share_the_work,
    invisible_time_can_be_changed,
    the_largest_body_arrives,
    standalone_makes_the_topic_and_shares_it_with_the_command_line,
);

fn every_field_arrives_intact(language: Language) {
    let (cluster, driver) = (cluster(), Driver::start(language));
    let producer = driver.producer(&access_point(&cluster));
    let consumer = driver.consumer(&access_point(&cluster), "billing");
    let full = Message {
        tag: Some("bezahlt-€".into()),
        keys: ["order-1".into(), "订单".into()].into(),
        properties: [("région".into(), "<eu> \"west\"".into()), ("n".into(), "1".into())].into(),
        ..Message::new(Vec::from_iter(0..=u8::MAX))
    };
    for message in [full, Message::new("bare")] {
        let before = unix_seconds();
        let id = producer.send(&message).unwrap();
        let delivery = consumer.take(1, AN_HOUR).remove(0);
        assert_eq!((&delivery.id, &delivery.message), (&id, &message));
        assert_eq!((delivery.attempt, delivery.corrupted), (1, false));
        assert!((before..=unix_seconds()).contains(&(delivery.born_at_ms / 1000)));
        assert_ne!(delivery.born_host, "");
        consumer.ack(&delivery).unwrap();
    }
    consumer.assert_nothing_to_receive();
    producer.close();
    consumer.close();
}

fn a_slave_is_enough_of_an_access_point(language: Language) {
    let (mut cluster, driver) = (cluster(), Driver::start(language));
    let group = cluster.wait_for_full_sync_set();
    let slaves = cluster.slaves_of(&group);
    let sent = send_some(&driver.producer(&cluster.address(slaves[0])), 10);
    let consumer = driver.consumer(&cluster.address(slaves[1]), "billing");
    assert_eq!(take_and_ack(&consumer, 10), sent);
}

fn groups_are_independent(language: Language) {
    let (cluster, driver) = (cluster(), Driver::start(language));
    let sent = send_some(&driver.producer(&access_point(&cluster)), 20);
    for group in ["billing", "shipping"] {
        let consumer = driver.consumer(&access_point(&cluster), group);
        assert_eq!(take_and_ack(&consumer, 20), sent, "{group}");
        consumer.assert_nothing_to_receive();
    }
}

fn members_share_the_work(language: Language) {
    let (cluster, driver) = (cluster(), Driver::start(language));
    let sent = send_some(&driver.producer(&access_point(&cluster)), 30);
    let members = [(); 2].map(|()| driver.consumer(&access_point(&cluster), "billing"));
    // Nothing is acknowledged, so it is the leases that keep the members apart.
    let turns = members.iter().cycle().take(6);
    let taken: Vec<_> = turns.flat_map(|member| member.take(5, AN_HOUR)).collect();
    assert_eq!(ids(&taken), sent);
    members[0].assert_nothing_to_receive();
}

fn invisible_time_can_be_changed(language: Language) {
    let (cluster, driver) = (cluster(), Driver::start(language));
    let sent = send_some(&driver.producer(&access_point(&cluster)), 2);
    let consumer = driver.consumer(&access_point(&cluster), "billing");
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

fn the_largest_body_arrives(language: Language) {
    let (cluster, driver) = (cluster(), Driver::start(language));
    let mut message = Message::new(vec![0; MAX_BODY_BYTES]);
    fastrand::Rng::with_seed(1).fill(&mut message.body);
    driver.producer(&access_point(&cluster)).send(&message).unwrap();
    let delivery = driver.consumer(&access_point(&cluster), "billing").take(1, AN_HOUR).remove(0);
    assert!(delivery.message == message && !delivery.corrupted, "the body was changed");
}

fn standalone_makes_the_topic_and_shares_it_with_the_command_line(language: Language) {
    let (node, driver) = (gimbal_chaos_tests::Cluster::standalone(&[]), Driver::start(language));
    driver.producer(&access_point(&node)).send(&Message::new("from the client")).unwrap();
    let printed = node.cli(&["consume", TOPIC, "--group", "shell", "--idle-exit", "2s"]).success();
    assert_eq!(printed, "from the client\n");

    node.cli_with_input(&["send", TOPIC], "from the shell\n").success();
    let taken = driver.consumer(&access_point(&node), "shell").take(1, AN_HOUR);
    assert_eq!(taken[0].message, Message::new("from the shell"));
}

/// Returns the ids, sorted.
pub fn send_some(producer: &Client, count: usize) -> Vec<String> {
    sorted((0..count).map(|number| producer.send(&Message::new(number.to_string())).unwrap()))
}

fn take_and_ack(consumer: &Client, count: usize) -> Vec<String> {
    let taken = consumer.take(count, AN_HOUR);
    taken.iter().for_each(|delivery| consumer.ack(delivery).unwrap());
    ids(&taken)
}

fn unix_seconds() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs()
}
