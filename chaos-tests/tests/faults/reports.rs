//! What operators are told is true, and their actions do what they were shown.

mod actions;
mod browsing;
mod fates;
mod looking;
mod metrics;

use std::time::Duration;

use gimbal_chaos_tests::{Cluster, PATIENCE, block_on};
use gimbal_client::{Client, Delivery, Filter, Message, SimpleConsumer};
use serde_json::Value;

/// A broker with the topic `orders`, of one queue, and the group `g`, which tries a message once.
fn shop() -> (Cluster, Client) {
    let cluster = Cluster::standalone(&[]);
    cluster.run("topic create orders --queues 1");
    cluster.run("group create g --from earliest --max-attempts 1");
    let client = cluster.client();
    (cluster, client)
}

/// Its body is its id, and its tag is the id's first letter.
fn message(id: &str) -> Message {
    Message::new(id.to_owned()).with_id(id).with_tag(&id[..1])
}

fn send(client: &Client, messages: impl IntoIterator<Item = Message>) {
    block_on(client.producer("orders").send_batch(messages.into_iter().collect())).unwrap();
}

fn consumer(client: &Client, tags: &str) -> SimpleConsumer {
    let consumer = client.simple_consumer("orders", "g").with_filter(Filter::tags(tags));
    consumer.with_invisible_time(10 * PATIENCE)
}

/// All that it can get now, which must be these.
#[track_caller]
fn receive(consumer: &SimpleConsumer, ids: &[&str]) -> Vec<Delivery> {
    let deliveries = block_on(consumer.receive(1000, Duration::ZERO)).unwrap();
    assert_eq!(Vec::from_iter(deliveries.iter().map(|it| it.message().id().unwrap())), ids);
    deliveries
}

#[track_caller]
fn acknowledge(consumer: &SimpleConsumer, ids: &[&str]) {
    assert!(block_on(consumer.ack(&receive(consumer, ids))).unwrap().is_empty());
}

#[track_caller]
fn fail(consumer: &SimpleConsumer, ids: &[&str]) {
    for delivery in receive(consumer, ids) {
        block_on(consumer.nack(&delivery)).unwrap();
    }
}

/// The error of a command that must fail.
#[track_caller]
fn refusal(cluster: &Cluster, line: &str) -> String {
    let output = cluster.cli(&Vec::from_iter(line.split(' ')));
    assert!(!output.status.success(), "{line}: {}", output.stdout);
    output.stderr
}

/// One field of each object in a list.
fn column(list: &Value, field: &str) -> Value {
    list.as_array().unwrap().iter().map(|item| item[field].clone()).collect()
}
