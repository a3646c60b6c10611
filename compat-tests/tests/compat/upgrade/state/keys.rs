//! Keys that are parked, or blocked by a message that is leased or waits for its retry.

use gimbal_chaos_tests::Cluster;
use gimbal_client::{Client, Delivery, SimpleConsumer};

use crate::upgrade::sdk::{self, drain, message};

const TOPIC: &str = "keys";
const RETRIED_TOPIC: &str = "retried";

pub struct Keys {
    strict: SimpleConsumer,
    patient: SimpleConsumer,
    blocker: Delivery,
}

impl Keys {
    pub fn create(cluster: &Cluster, client: &Client) -> Self {
        cluster.run(&format!("topic create {TOPIC} --queues 1"));
        cluster.run(&format!("topic create {RETRIED_TOPIC} --queues 1"));
        cluster.run("group create strict --max-attempts 1");
        cluster.run("group create patient --retry-delays 1h");

        let strict = sdk::consumer(client, TOPIC, "strict");
        for key in ["to-release", "to-skip", "released"] {
            let first = send_three_and_lease_one(client, TOPIC, &strict, key);
            sdk::nack(&strict, &first);
        }
        let blocker = send_three_and_lease_one(client, TOPIC, &strict, "blocked");
        drain(&strict, &[]);
        cluster.run(&format!("group release strict --topic {TOPIC} --key released"));

        let patient = sdk::consumer(client, RETRIED_TOPIC, "patient");
        let first = send_three_and_lease_one(client, RETRIED_TOPIC, &patient, "retrying");
        sdk::nack(&patient, &first);
        drain(&patient, &[]);
        Self { strict, patient, blocker }
    }

    pub fn assert_usable(self, cluster: &Cluster) {
        drain(&self.patient, &[]);
        drain(&self.strict, &["released-1", "released-2", "released-3"]);
        sdk::ack(&self.strict, &self.blocker);
        drain(&self.strict, &["blocked-2", "blocked-3"]);
        cluster.run(&format!("group release strict --topic {TOPIC} --key to-release"));
        drain(&self.strict, &["to-release-1", "to-release-2", "to-release-3"]);
        cluster.run(&format!("group skip strict --topic {TOPIC} --key to-skip --yes"));
        drain(&self.strict, &["to-skip-2", "to-skip-3"]);
        let letters = cluster.json_of("dead-letter show strict");
        assert_eq!(letters["dead_letters"][0]["body"], "to-skip-1");
    }
}

fn send_three_and_lease_one(
    client: &Client,
    topic: &str,
    consumer: &SimpleConsumer,
    key: &str,
) -> Delivery {
    for number in 1..=3 {
        sdk::send(client, topic, message(&format!("{key}-{number}")).with_message_group(key));
    }
    sdk::receive(consumer, &format!("{key}-1"))
}
