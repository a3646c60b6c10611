//! Calls of the SDK that must succeed.

use std::time::Duration;

use gimbal_chaos_tests::{PATIENCE, block_on, wait_for};
use gimbal_client::{Client, Delivery, Message, SendReceipt, SimpleConsumer};

/// No test lasts this long.
pub const AN_HOUR: Duration = Duration::from_hours(1);
const EMPTY_POLL: Duration = Duration::from_millis(100);

/// Its leases last an hour.
pub fn consumer(client: &Client, topic: &str, group: &str) -> SimpleConsumer {
    client.simple_consumer(topic, group).with_invisible_time(AN_HOUR)
}

#[track_caller]
pub fn send(client: &Client, topic: &str, message: Message) -> SendReceipt {
    block_on(client.producer(topic).send(message)).unwrap()
}

/// Its business key is its body, so that `gimbal find` finds it.
pub fn message(body: &str) -> Message {
    Message::new(body.to_owned()).with_key(body)
}

pub fn body(delivery: &Delivery) -> &str {
    str::from_utf8(delivery.message().body()).unwrap()
}

/// Leases the next message, which must have this body.
#[track_caller]
pub fn receive(consumer: &SimpleConsumer, expected: &str) -> Delivery {
    let delivery = wait_for(expected, || {
        block_on(consumer.receive(1, PATIENCE / 2)).unwrap().pop().ok_or("nothing came".into())
    });
    assert_eq!(body(&delivery), expected);
    delivery
}

#[track_caller]
pub fn ack(consumer: &SimpleConsumer, delivery: &Delivery) {
    let refusals = block_on(consumer.ack(std::slice::from_ref(delivery))).unwrap();
    assert!(refusals.is_empty(), "{delivery:?} was refused: {refusals:?}");
}

#[track_caller]
pub fn nack(consumer: &SimpleConsumer, delivery: &Delivery) {
    block_on(consumer.nack(delivery)).unwrap();
}

/// Receives and acknowledges these messages, in this order, and finds no other.
#[track_caller]
pub fn drain(consumer: &SimpleConsumer, expected: &[&str]) {
    for body in expected {
        ack(consumer, &receive(consumer, body));
    }
    let others = block_on(consumer.receive(32, EMPTY_POLL)).unwrap();
    assert!(others.is_empty(), "after {expected:?} came {others:?}");
}
