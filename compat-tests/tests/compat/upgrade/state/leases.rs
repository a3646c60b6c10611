//! Leases that last for a time, and one that a push consumer holds for as long as it lives.

use std::sync::{Arc, mpsc};
use std::time::Duration;

use gimbal_chaos_tests::{Cluster, PATIENCE, block_on};
use gimbal_client::{Client, Delivery, ErrorKind, PushConsumer, SimpleConsumer};
use tokio::sync::Semaphore;

use crate::upgrade::sdk::{self, drain, message};

const TOPIC: &str = "leases";
const HELD_TOPIC: &str = "held";
const GROUP: &str = "holder";

pub struct Leases {
    consumer: SimpleConsumer,
    settled: Delivery,
    to_ack: Delivery,
    to_return: Delivery,
    /// The first delivery of the message of `to_return`.
    replaced: Delivery,
    held: Held,
}

/// A push consumer whose handler waits for a permit.
struct Held {
    consumer: PushConsumer,
    permits: Arc<Semaphore>,
    handled: mpsc::Receiver<Delivery>,
}

impl Leases {
    pub fn create(cluster: &Cluster, client: &Client) -> Self {
        cluster.run(&format!("topic create {TOPIC} --queues 1"));
        let consumer = sdk::consumer(client, TOPIC, GROUP);
        let [settled, to_ack, replaced] = ["settled", "to-ack", "to-return"].map(|body| {
            sdk::send(client, TOPIC, message(body));
            sdk::receive(&consumer, body)
        });
        sdk::ack(&consumer, &settled);
        block_on(consumer.change_invisible(&replaced, Duration::ZERO)).unwrap();
        let to_return = sdk::receive(&consumer, "to-return");
        Self { consumer, settled, to_ack, to_return, replaced, held: Held::create(cluster, client) }
    }

    pub fn assert_usable(self, client: &Client) {
        let consumer = &self.consumer;
        drain(consumer, &[]);
        sdk::ack(consumer, &self.settled);
        sdk::ack(consumer, &self.to_ack);
        let refusals = block_on(consumer.ack(&[self.replaced])).unwrap();
        assert_eq!(refusals[0].error.kind(), ErrorKind::InvalidReceiptHandle);

        block_on(consumer.change_invisible(&self.to_return, Duration::ZERO)).unwrap();
        let returned = sdk::receive(consumer, "to-return");
        assert_eq!(returned.attempt(), 3);
        sdk::ack(consumer, &returned);
        self.held.assert_usable(client);

        let group = block_on(client.describe_group(GROUP)).unwrap();
        assert!(group.subscriptions.iter().all(|topic| topic.lag() == 0), "{group:?}");
    }
}

impl Held {
    fn create(cluster: &Cluster, client: &Client) -> Self {
        cluster.run(&format!("topic create {HELD_TOPIC} --queues 1"));
        sdk::send(client, HELD_TOPIC, message("held"));
        let permits = Arc::new(Semaphore::new(0));
        let (report, handled) = mpsc::channel();
        let shared = permits.clone();
        let handler = move |delivery| {
            _ = report.send(delivery);
            let permits = shared.clone();
            async move {
                _ = permits.acquire().await?;
                Ok(())
            }
        };
        let consumer = block_on(client.push_consumer(HELD_TOPIC, GROUP).start(handler)).unwrap();
        handled.recv_timeout(PATIENCE).unwrap();
        Self { consumer, permits, handled }
    }

    fn assert_usable(self, client: &Client) {
        drain(&sdk::consumer(client, HELD_TOPIC, GROUP), &[]);
        self.permits.add_permits(1);
        block_on(self.consumer.shutdown()).unwrap();
        let again = Vec::from_iter(self.handled.try_iter());
        assert!(again.is_empty(), "a held message came again: {again:?}");
    }
}
