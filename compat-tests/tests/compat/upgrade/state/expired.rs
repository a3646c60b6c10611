//! A log whose start has expired, and what expiry did with the messages that were in it.

use std::time::SystemTime;

use gimbal_chaos_tests::{Cluster, block_on, wait_for};
use gimbal_client::{Client, ErrorKind, Resolution, SimpleConsumer, Transaction};

use crate::upgrade::replicas;
use crate::upgrade::sdk::{self, AN_HOUR, drain, message};

const TOPIC: &str = "expired";
const GROUP: &str = "slow";
const EXHAUSTED_TOPIC: &str = "exhausted";

/// The delayed and half messages here were copied forward.
pub struct Expired {
    consumer: SimpleConsumer,
    recall_handle: String,
    undecided: Transaction,
    exhausted: [Transaction; 2],
}

impl Expired {
    pub fn create(cluster: &Cluster, client: &Client) -> Self {
        cluster.run(&format!("topic create {TOPIC} --queues 1"));
        cluster.run(&format!("topic create {EXHAUSTED_TOPIC} --queues 1"));
        sdk::send(client, TOPIC, message("leased-at-expiry"));
        let consumer = sdk::consumer(client, TOPIC, GROUP);
        sdk::receive(&consumer, "leased-at-expiry");
        sdk::send(client, TOPIC, message("unread-at-expiry"));

        let timer = message("carried-timer").with_deliver_at(SystemTime::now() + AN_HOUR);
        let recall_handle = sdk::send(client, TOPIC, timer).recall_handle.unwrap();
        let undecided = block_on(client.producer(TOPIC).send_half(message("carried-half")));
        let exhausted = exhaust(client);

        replicas::expire_first_segments(cluster);
        let group = cluster.json_of(&format!("group describe {GROUP}"));
        assert_eq!([&group["dead_letters"], &group["topics"][0]["expired_unread"]], [1, 1]);
        Self { consumer, recall_handle, undecided: undecided.unwrap(), exhausted }
    }

    pub fn assert_usable(self, client: &Client) {
        drain(&sdk::consumer(client, &format!("%DLQ%{GROUP}"), "audit"), &["leased-at-expiry"]);
        block_on(client.producer(TOPIC).recall(&self.recall_handle)).unwrap();
        block_on(self.undecided.commit()).unwrap();
        drain(&self.consumer, &["carried-half"]);

        let [to_commit, to_roll_back] = &self.exhausted;
        assert_eq!(block_on(to_commit.commit()).unwrap_err().kind(), ErrorKind::AlreadyDecided);
        block_on(client.commit_transaction(EXHAUSTED_TOPIC, to_commit.id())).unwrap();
        block_on(client.rollback_transaction(EXHAUSTED_TOPIC, to_roll_back.id())).unwrap();
        drain(&sdk::consumer(client, EXHAUSTED_TOPIC, "audit"), &["exhausted-1"]);
    }
}

fn exhaust(client: &Client) -> [Transaction; 2] {
    let producer = client.producer(EXHAUSTED_TOPIC);
    let producer = block_on(async { producer.with_checker(|_| async { Resolution::Unknown }) });
    let halves = ["exhausted-1", "exhausted-2"]
        .map(|body| block_on(producer.send_half(message(body))).unwrap());
    wait_for("the checks to run out", || {
        let listed = block_on(client.transactions(EXHAUSTED_TOPIC, None)).unwrap();
        if listed.iter().all(|half| half.exhausted) { Ok(()) } else { Err(format!("{listed:?}")) }
    });
    halves
}
