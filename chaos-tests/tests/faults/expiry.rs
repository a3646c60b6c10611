//! A segment expires while a consumer is far behind.

use std::cell::Cell;
use std::thread::sleep;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use gimbal_chaos_tests::{Cluster, PATIENCE, block_on};
use gimbal_client::{GroupOptions, Message, OnExhausted, Start, TopicOptions};

const TOPIC: &str = "orders";
const GROUP: &str = "lagging";
const RETENTION: Duration = Duration::from_secs(16);
const FRESH: usize = 30;
const READERS: usize = 16;

#[test]
fn expiry_takes_no_fresh_message_of_a_key_whose_backlog_expires() {
    let cluster = Cluster::standalone(&["--retention", "16s"]);
    let client = cluster.client();
    block_on(client.create_topic(TOPIC, TopicOptions::default().with_queues(1))).unwrap();
    let options = GroupOptions::default().with_on_exhausted(OnExhausted::DeadLetter);
    block_on(client.create_group(GROUP, options)).unwrap();
    let producer = client.producer(TOPIC);
    let send = |body: &str, key: &str, count: usize| {
        let message = Message::new(body.to_owned()).with_message_group(key);
        block_on(producer.send_batch(vec![message; count])).unwrap();
    };
    let consumer = client.simple_consumer(TOPIC, GROUP).with_start(Start::Earliest);
    let consumer = consumer.with_invisible_time(PATIENCE);

    // Large, so that the master takes many rounds to turn them into dead letters.
    send(&"old".repeat(10_000), "k", 200);
    let _held = block_on(consumer.receive(1, PATIENCE)).unwrap();
    (0..3).for_each(|_| send("other", "", 10_000));
    send("old", "k", 20);
    let expiry = Instant::now() + RETENTION;
    sleep(RETENTION * 3 / 4);
    send("fresh", "k", FRESH);
    let fresh_until = Instant::now() + RETENTION;

    // Receives are under way while the old messages expire, and have not reached the last of them.
    sleep(expiry.saturating_duration_since(Instant::now() + Duration::from_millis(500)));
    let fresh = Cell::new(0);
    let read = async || {
        while fresh.get() < FRESH && Instant::now() < fresh_until {
            let deliveries = consumer.receive(1, Duration::from_millis(100)).await.unwrap();
            let count = deliveries.iter().filter(|it| it.message().body() == "fresh").count();
            fresh.set(fresh.get() + count);
            consumer.ack(&deliveries).await.unwrap();
        }
    };
    block_on(join_all((0..READERS).map(|_| read())));
    assert_eq!(fresh.get(), FRESH);
}
