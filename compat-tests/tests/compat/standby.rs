//! Check-backs find a producer whose own node has died. `--nocapture` shows how soon.

use std::thread;
use std::time::{Duration, Instant};

use gimbal_chaos_tests::{Cluster, PATIENCE};

use crate::driver::{Client, Driver, Message};
use crate::in_languages;
use crate::language::Language;

/// Java and Go choose a node at random. Of this many, some are all but sure to be on the victim.
const PRODUCERS: usize = 12;
const QUICK_CHECKS: [&str; 2] = ["--transaction-first-check", "100ms"];

in_languages!(after_a_kill: python = Python, go = Go; java = Java, node = Node);
in_languages!(after_the_only_broker_restarts: python = Python);

fn after_a_kill(language: Language) {
    let (mut cluster, driver) = (Cluster::start_with(&QUICK_CHECKS), Driver::start(language));
    let group = cluster.wait_for_full_sync_set();
    // Python connects to the lowest address and Node to the first of its route.
    let mut brokers = cluster.brokers();
    if language == Language::Python {
        brokers.sort_by_key(|broker| cluster.address(broker));
    }
    let victim = brokers[0];
    let access_point = Vec::from_iter(brokers.iter().rev().map(|it| cluster.address(it))).join(";");
    let producers = Vec::from_iter((0..PRODUCERS).map(|number| {
        let topic = format!("orders-{number}");
        cluster.cli(&["topic", "create", &topic]).success();
        let producer = driver.producer(&access_point, &topic);
        assert_is_checked(&producer, &topic, "before");
        (producer, topic)
    }));

    let killed = Instant::now();
    cluster.kill(victim);
    let mut waits: Vec<Duration> = thread::scope(|scope| {
        let checked = Vec::from_iter(producers.iter().map(|(producer, topic)| {
            scope.spawn(move || {
                assert_is_checked(producer, topic, "after");
                killed.elapsed()
            })
        }));
        checked.into_iter().map(|thread| thread.join().unwrap()).collect()
    });
    waits.sort();
    let role = if victim == cluster.master_of(&group) { "the master" } else { "a slave" };
    eprintln!("{language:?}: from the kill of {role} to a check-back: {waits:.2?}");
}

fn after_the_only_broker_restarts(language: Language) {
    let (mut cluster, driver) = (Cluster::standalone(&QUICK_CHECKS), Driver::start(language));
    let broker = cluster.brokers()[0];
    let producer = driver.producer(&cluster.address(broker), "orders");
    assert_is_checked(&producer, "orders", "before");
    let killed = Instant::now();
    cluster.kill(broker);
    cluster.start_node(broker);
    cluster.wait_for_master();
    assert_is_checked(&producer, "orders", "after");
    eprintln!("{language:?}: from the kill to a check-back: {:.2?}", killed.elapsed());
}

fn assert_is_checked(producer: &Client, topic: &str, text: &str) {
    let message = Message::new(topic, text);
    let send = || producer.send_in_transaction(&message).map_err(|refusal| refusal.text);
    gimbal_chaos_tests::wait_for("a half message to be stored", send);
    loop {
        let call = producer.call_within(PATIENCE).expect("a check");
        producer.answer(&call, "rollback");
        if call.delivery.message == message {
            return;
        }
    }
}
