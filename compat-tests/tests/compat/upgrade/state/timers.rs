//! Delayed messages that wait, were recalled, or are out.

use std::time::{Duration, SystemTime};

use gimbal_chaos_tests::{Cluster, block_on};
use gimbal_client::{Client, ErrorKind, SendReceipt};

use crate::upgrade::sdk::{self, AN_HOUR, drain, message};

const TOPIC: &str = "timers";

pub struct Timers {
    recalled: SendReceipt,
    to_recall: SendReceipt,
    published: SendReceipt,
}

impl Timers {
    pub fn create(cluster: &Cluster, client: &Client) -> Self {
        cluster.run(&format!("topic create {TOPIC} --queues 1"));
        let schedule = |body, delay| {
            sdk::send(client, TOPIC, message(body).with_deliver_at(SystemTime::now() + delay))
        };
        schedule("next-year", 365 * 24 * AN_HOUR);
        let recalled = schedule("recalled", AN_HOUR);
        recall(client, &recalled).unwrap();
        let to_recall = schedule("to-recall", AN_HOUR);
        let published = schedule("published", Duration::from_millis(300));
        sdk::receive(&sdk::consumer(client, TOPIC, "early"), "published");
        Self { recalled, to_recall, published }
    }

    pub fn assert_usable(self, client: &Client) {
        for receipt in [&self.recalled, &self.to_recall] {
            assert_eq!(recall(client, receipt).unwrap(), receipt.message_id);
        }
        // It has no handle if it was already due when it arrived.
        if self.published.recall_handle.is_some() {
            let refusal = recall(client, &self.published).unwrap_err();
            assert_eq!(refusal.kind(), ErrorKind::AlreadyDecided);
        }
        drain(&sdk::consumer(client, TOPIC, "audit"), &["published"]);
    }
}

fn recall(client: &Client, receipt: &SendReceipt) -> gimbal_client::Result<String> {
    block_on(client.producer(TOPIC).recall(receipt.recall_handle.as_ref().unwrap()))
}
