//! What a group's members want, and what they hold, outlives the master.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use gimbal_chaos_tests::{Cluster, PATIENCE, block_on, wait_for};
use gimbal_client::{Client, Filter, Message, SimpleConsumer, TopicOptions};
use tokio::sync::watch;

const TOPIC: &str = "orders";
const GROUP: &str = "billing";
const TAGS: [&str; 2] = ["TagA", "TagB"];

#[test]
fn members_with_different_tags_each_get_all_of_theirs_across_a_kill() {
    let mut cluster = Cluster::start();
    let (client, group) = (cluster.client(), cluster.wait_for_full_sync_set());
    block_on(client.create_topic(TOPIC, TopicOptions::default())).unwrap();
    // B's connection dies with the master, and A's does not.
    let clients = cluster.client_per_broker();
    let master = cluster.brokers().iter().position(|it| *it == cluster.master_of(&group)).unwrap();
    let [a, b] = [(TAGS[0], (master + 1) % 3), (TAGS[1], master)].map(|(tag, broker)| {
        let member = clients[broker].simple_consumer(TOPIC, GROUP).with_filter(Filter::tags(tag));
        assert!(block_on(member.receive(1, Duration::ZERO)).unwrap().is_empty());
        member.with_invisible_time(PATIENCE)
    });
    let send = |numbers: std::ops::Range<u32>| {
        let pair = |n| TAGS.map(|tag| Message::new(format!("{tag}-{n:03}")).with_tag(tag));
        block_on(client.producer(TOPIC).send_batch(numbers.flat_map(pair).collect())).unwrap();
    };

    // On either master, A reads past messages that B has yet to ask for.
    send(0..50);
    let (mut of_a, mut of_b) = (take(&a, 40), take(&b, 10));
    let killed = cluster.kill_master();
    send(50..100);
    of_a.extend(take(&a, 60));
    of_b.extend(take(&b, 90));

    for ((tag, member), mut bodies) in TAGS.into_iter().zip([&a, &b]).zip([of_a, of_b]) {
        bodies.sort();
        assert_eq!(bodies, (0..100).map(|n| format!("{tag}-{n:03}")).collect::<Vec<_>>());
        assert!(block_on(member.receive(1, Duration::from_millis(200))).unwrap().is_empty());
    }
    let described = block_on(client.describe_group(GROUP)).unwrap();
    assert!(described.subscriptions[0].filters_differ(), "{described:?}");
    cluster.rejoin(killed);
    cluster.wait_for_identical_logs();
}

fn take(member: &SimpleConsumer, count: usize) -> Vec<String> {
    let mut bodies = Vec::new();
    while bodies.len() < count {
        let missing = (count - bodies.len()) as u32;
        let deliveries = block_on(member.receive(missing, Duration::from_secs(20))).unwrap();
        assert!(!deliveries.is_empty(), "{missing} never came, after {bodies:?}");
        assert!(block_on(member.ack(&deliveries)).unwrap().is_empty());
        let body = |message: &Message| String::from_utf8_lossy(message.body()).into_owned();
        bodies.extend(deliveries.iter().map(|delivery| body(delivery.message())));
    }
    bodies
}

#[test]
#[ignore = "long: scripts/soak runs it"]
fn a_push_consumers_message_stays_held_across_a_kill() {
    let mut cluster = Cluster::start();
    let client = cluster.client();
    block_on(client.create_topic(TOPIC, TopicOptions::default())).unwrap();
    let (attempts, may_finish) = (Arc::new(Mutex::new(Vec::new())), watch::Sender::new(false));

    // One on each broker, each with room for a single message.
    let start = |client: Client| {
        let (attempts, may_finish) = (attempts.clone(), may_finish.clone());
        let consumer = client.push_consumer(TOPIC, GROUP).with_concurrency(1).with_prefetch(0);
        let started = consumer.start(move |delivery| {
            attempts.lock().unwrap().push(delivery.attempt());
            let mut may_finish = may_finish.subscribe();
            async move { Ok(may_finish.wait_for(|may| *may).await.map(drop)?) }
        });
        block_on(started).unwrap()
    };
    let consumers: Vec<_> = cluster.client_per_broker().into_iter().map(start).collect();
    block_on(client.producer(TOPIC).send_batch(vec![Message::new("slow"); 3])).unwrap();
    wait_for("each consumer to hold a message", || match attempts.lock().unwrap().len() {
        3 => Ok(()),
        held => Err(format!("{held} do")),
    });

    cluster.kill_master();
    // Longer than the 30 s that a new master gives each member to show up.
    let rival = client.simple_consumer(TOPIC, GROUP);
    let taken = block_on(rival.receive(3, Duration::from_secs(32))).unwrap();
    assert!(taken.is_empty(), "held messages went to another member: {taken:?}");
    let in_flight = || block_on(client.describe_group(GROUP)).unwrap().subscriptions[0].in_flight;
    assert_eq!(in_flight(), 3);

    may_finish.send_replace(true);
    consumers.into_iter().for_each(|consumer| block_on(consumer.shutdown()).unwrap());
    assert_eq!((in_flight(), attempts.lock().unwrap().clone()), (0, vec![1; 3]));
    assert!(block_on(rival.receive(3, Duration::from_millis(200))).unwrap().is_empty());
}
