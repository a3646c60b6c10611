//! Receipt handles that are taken before a fault and used after it.

use std::time::Duration;

use gimbal_chaos_tests::{Cluster, PATIENCE, block_on};
use gimbal_client::{Client, Delivery, Message, SimpleConsumer, TopicOptions};

const TOPIC: &str = "held";
/// No lease runs out by itself during a test.
const LEASE: Duration = Duration::from_secs(3600);

pub struct Leases {
    client: Client,
    consumer: SimpleConsumer,
    /// One from every round, acknowledged only at the end.
    kept: Vec<Delivery>,
}

pub struct Held {
    settled: Delivery,
    to_ack: Delivery,
    to_return: Delivery,
    to_extend: Delivery,
}

impl Leases {
    pub fn new(cluster: &Cluster) -> Self {
        let client = cluster.client();
        block_on(client.create_topic(TOPIC, TopicOptions::default())).unwrap();
        let consumer = client.simple_consumer(TOPIC, "holder").with_invisible_time(LEASE);
        Self { client, consumer, kept: Vec::new() }
    }

    /// Leases four new messages, and acknowledges one at once.
    pub fn take(&self) -> Held {
        block_on(self.client.producer(TOPIC).send_batch(vec![Message::new("held"); 4])).unwrap();
        let [settled, to_ack, to_return, to_extend] = [(); 4].map(|()| self.receive_one());
        for delivery in [&settled, &to_ack, &to_return, &to_extend] {
            assert_eq!(delivery.attempt(), 1, "a leased message came back: {delivery:?}");
        }
        self.ack(&settled);
        Held { settled, to_ack, to_return, to_extend }
    }

    pub fn assert_usable(&mut self, held: Held) {
        self.ack(&held.to_ack);
        self.change_invisible(&held.to_extend, LEASE).unwrap();
        self.kept.push(held.to_extend);

        self.change_invisible(&held.to_return, Duration::ZERO).unwrap();
        let returned = self.receive_one();
        assert_eq!(returned.message().id(), held.to_return.message().id());
        assert_eq!(returned.attempt(), 2);
        self.ack(&returned);

        self.assert_settled(&[held.settled, held.to_ack, returned]);
    }

    pub fn finish(self) {
        self.kept.iter().for_each(|delivery| self.ack(delivery));
        self.assert_settled(&self.kept);
    }

    /// Ending the lease would bring back a message whose acknowledgement was forgotten.
    fn assert_settled(&self, deliveries: &[Delivery]) {
        for delivery in deliveries {
            let _ = self.change_invisible(delivery, Duration::ZERO);
        }
        let returned = block_on(self.consumer.receive(32, Duration::from_millis(100))).unwrap();
        assert!(returned.is_empty(), "leased or acknowledged messages came back: {returned:?}");
    }

    fn receive_one(&self) -> Delivery {
        block_on(self.consumer.receive(1, PATIENCE)).unwrap().pop().expect("a message")
    }

    fn ack(&self, delivery: &Delivery) {
        let refusals = block_on(self.consumer.ack(std::slice::from_ref(delivery))).unwrap();
        assert!(refusals.is_empty(), "{delivery:?} was refused: {refusals:?}");
    }

    fn change_invisible(&self, delivery: &Delivery, time: Duration) -> gimbal_client::Result<()> {
        block_on(self.consumer.change_invisible(delivery, time))
    }
}
