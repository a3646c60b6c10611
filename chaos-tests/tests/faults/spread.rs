//! Topics with a part in each of two replica groups.

mod dead_letters;
mod deletion;
mod outage;
mod partial;
mod queries;
mod reset;

use std::time::Duration;

use gimbal_chaos_tests::{Cluster, Workload, block_on, wait_for};
use gimbal_client::{Client, Delivery, Message, SimpleConsumer, TopicOptions};

const TOPIC: &str = "orders";
const GROUP: &str = "billing";
/// Of each part, so g2 has those from here on.
const QUEUES: u32 = 2;
/// No lease runs out by itself.
const LEASE: Duration = Duration::from_secs(3600);
const WAIT: Duration = Duration::from_millis(200);

#[test]
fn a_spread_topic_keeps_every_promise_when_a_parts_master_dies() {
    let flags = ["--transaction-first-check=500ms", "--transaction-check-interval=500ms"];
    let mut cluster = Cluster::start_with(&flags);
    let second = cluster.add_replica_group("g2", &["b4", "b5", "b6"], &flags);
    let workload = Workload::start_mixed_on(&cluster, over_both());

    assert!(cluster.cli(&["handover"]).stderr.contains("name one with --replica-group"));
    let slave = second.in_sync.iter().find(|id| second.master.as_ref() != Some(id)).unwrap();
    assert_eq!(cluster.json_of(&format!("handover --to {slave}"))["replica_group"], "g2");
    let second = cluster.wait_for_replica_group("g2", "a full set", |it| {
        it.epoch > second.epoch && it.in_sync.len() == 3
    });

    cluster.kill(cluster.master_of(&second));
    cluster.wait_for_replica_group("g2", "another master", |it| it.epoch > second.epoch);
    workload.wait_for_progress();
    let verdict = workload.finish();

    let queues = block_on(cluster.client().describe_topic(TOPIC)).unwrap().queues;
    assert_eq!(
        Vec::from_iter(queues.iter().map(|it| &*it.replica_group)),
        ["g1", "g1", "g2", "g2"]
    );
    assert!(queues.iter().all(|queue| queue.end > 0), "{queues:?}");
    assert_eq!(queues.iter().map(|queue| queue.end).sum::<u64>(), verdict.stored() as u64);
    verdict.assert_flawless();
}

fn over_both() -> TopicOptions {
    TopicOptions::default().with_queues(QUEUES).with_replica_groups(["g1", "g2"])
}

/// With the topic. g2 is b4 alone, so that it is down whenever that is.
fn two_groups() -> (Cluster, Client) {
    let mut cluster = Cluster::start();
    cluster.add_replica_group("g2", &["b4"], &["--min-in-sync=1"]);
    let client = cluster.client();
    block_on(client.create_topic(TOPIC, over_both())).unwrap();
    (cluster, client)
}

fn consumer(client: &Client, topic: &str, group: &str) -> SimpleConsumer {
    client.simple_consumer(topic, group).with_invisible_time(LEASE)
}

/// Ids decide the part, so the same ids are spread the same way in every run.
fn batch(name: &str, count: usize) -> Vec<Message> {
    let message = |id: String| Message::new(id.clone()).with_id(id);
    (0..count).map(|number| message(format!("{name}-{number}"))).collect()
}

fn id(delivery: &Delivery) -> String {
    delivery.message().id().expect("an id").to_owned()
}

#[track_caller]
fn receive(consumer: &SimpleConsumer, count: usize) -> Vec<Delivery> {
    let mut deliveries = Vec::new();
    wait_for("deliveries", || {
        while deliveries.len() < count {
            let more = block_on(consumer.receive(1024, WAIT)).unwrap();
            if more.is_empty() {
                return Err(format!("{} of {count}", deliveries.len()));
            }
            deliveries.extend(more);
        }
        Ok(())
    });
    assert_eq!(deliveries.len(), count);
    deliveries
}

#[track_caller]
fn ack(consumer: &SimpleConsumer, deliveries: &[Delivery]) {
    let refused = block_on(consumer.ack(deliveries)).unwrap();
    assert!(refused.is_empty(), "{refused:?}");
}

fn fail(consumer: &SimpleConsumer, deliveries: &[Delivery]) {
    let nacks: Vec<_> = deliveries.iter().map(|delivery| consumer.nack(delivery)).collect();
    nacks.into_iter().for_each(|nack| block_on(nack).unwrap());
}
