//! Dead letters that wait, and some that were purged or redriven.

use gimbal_chaos_tests::Cluster;
use gimbal_client::Client;

use crate::upgrade::sdk::{self, drain, message};

const TOPIC: &str = "letters";
const GROUP: &str = "picky";
const LETTERS: [&str; 5] = ["purged", "redriven", "to-purge", "to-redrive", "dead"];

pub fn create(cluster: &Cluster, client: &Client) {
    cluster.run(&format!("topic create {TOPIC} --queues 1"));
    cluster.run(&format!("group create {GROUP} --max-attempts 1 --on-exhausted dead-letter"));
    let consumer = sdk::consumer(client, TOPIC, GROUP);
    for body in LETTERS {
        sdk::send(client, TOPIC, message(body).with_tag(body).with_message_group("customer"));
        sdk::nack(&consumer, &sdk::receive(&consumer, body));
    }
    remove(cluster, "purge --yes", "purged");
    remove(cluster, "redrive", "redriven");
}

pub fn assert_usable(cluster: &Cluster, client: &Client) {
    let consumer = sdk::consumer(client, TOPIC, GROUP);
    drain(&consumer, &["redriven"]);
    remove(cluster, "purge --yes", "to-purge");
    remove(cluster, "redrive", "to-redrive");
    drain(&consumer, &["to-redrive"]);
    drain(&sdk::consumer(client, &format!("%DLQ%{GROUP}"), "audit"), &["dead"]);
}

fn remove(cluster: &Cluster, command: &str, tag: &str) {
    assert_eq!(
        cluster.json_of(&format!("dead-letter {command} {GROUP} --tag {tag}"))["removed"],
        1
    );
}
