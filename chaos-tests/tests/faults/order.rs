//! One key fails for good among many.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use gimbal_chaos_tests::{Cluster, PATIENCE, block_on};
use gimbal_client::{Client, GroupOptions, Message, Reason, SimpleConsumer, TopicOptions};

const TOPIC: &str = "verdicts";
const GROUP: &str = "refunds";
const KEYS: usize = 1000;
const PER_KEY: usize = 5;
const BAD_KEY: &str = "order-17";
const ATTEMPTS: u32 = 3;

/// For each key, the number and the attempt of each delivery.
type Seen = BTreeMap<String, Vec<(usize, u32)>>;

#[test]
fn a_failing_key_holds_up_no_other_and_resumes_in_order_after_a_kill_and_a_release() {
    let mut cluster = Cluster::start();
    let client = cluster.client();
    block_on(client.create_topic(TOPIC, TopicOptions::default().with_queues(1))).unwrap();
    let options = GroupOptions::default().with_max_attempts(ATTEMPTS);
    block_on(client.create_group(GROUP, options.with_retry_delays([Duration::from_millis(100)])))
        .unwrap();
    // A key's messages are neighbours, so that any batch would have several if it could.
    let messages = (0..KEYS).flat_map(|key| (0..PER_KEY).map(move |number| message(key, number)));
    block_on(client.producer(TOPIC).send_batch(messages.collect())).unwrap();
    let member =
        |client: &Client| client.simple_consumer(TOPIC, GROUP).with_invisible_time(PATIENCE);
    let members: Vec<_> = cluster.client_per_broker().iter().map(member).collect();

    let mut seen = consume(&members, (KEYS - 1) * PER_KEY + ATTEMPTS as usize, Some(BAD_KEY));
    assert_eq!(seen.remove(BAD_KEY), Some(vec![(0, 1), (0, 2), (0, 3)]));
    assert_eq!(seen.len(), KEYS - 1);
    for (key, deliveries) in &seen {
        assert_eq!(*deliveries, in_order(PER_KEY), "{key}");
    }
    assert_parked(&client, PER_KEY - 1);

    let killed = cluster.kill_master();
    assert_parked(&client, PER_KEY - 1);
    block_on(client.producer(TOPIC).send(message(17, PER_KEY))).unwrap();
    assert_eq!(consume(&members, 0, None), Seen::new(), "a parked key flows");
    assert_parked(&client, PER_KEY);

    cluster.cli(&["group", "release", GROUP, "--topic", TOPIC, "--key", BAD_KEY]).success();
    let released = consume(&members, PER_KEY + 1, None);
    assert_eq!(released, Seen::from([(BAD_KEY.to_owned(), in_order(PER_KEY + 1))]));
    assert_eq!(block_on(client.keys(TOPIC, GROUP, 0)).unwrap().total, 0);
    assert_eq!(block_on(client.describe_group(GROUP)).unwrap().dead_letters, 0);
    cluster.rejoin(killed);
    cluster.wait_for_identical_logs();
}

fn message(key: usize, number: usize) -> Message {
    Message::new(number.to_string()).with_message_group(format!("order-{key}"))
}

fn in_order(count: usize) -> Vec<(usize, u32)> {
    (0..count).map(|number| (number, 1)).collect()
}

/// Goes on until `wanted` deliveries have come, and then no more. All members receive before any
/// settles, so a key that is out twice at once is seen.
fn consume(members: &[SimpleConsumer], wanted: usize, failing: Option<&str>) -> Seen {
    let (mut seen, mut count, started) = (Seen::new(), 0, Instant::now());
    loop {
        let wait = Duration::from_millis(if count < wanted { 20 } else { 300 });
        let receives: Vec<_> = members.iter().map(|member| member.receive(200, wait)).collect();
        let out: Vec<_> = receives.into_iter().flat_map(|it| block_on(it).unwrap()).collect();
        if out.is_empty() && count >= wanted {
            return seen;
        }
        assert!(started.elapsed() < PATIENCE, "{count} of {wanted} deliveries came");
        count += out.len();
        let (mut keys_out, mut handled) = (BTreeSet::new(), Vec::new());
        for delivery in out {
            let key = delivery.message().message_group().unwrap().to_owned();
            assert!(keys_out.insert(key.clone()), "{key} has two messages out");
            let number = str::from_utf8(delivery.message().body()).unwrap().parse().unwrap();
            seen.entry(key.clone()).or_default().push((number, delivery.attempt()));
            if failing == Some(&key) {
                block_on(members[0].nack(&delivery)).unwrap();
            } else {
                handled.push(delivery);
            }
        }
        assert!(block_on(members[0].ack(&handled)).unwrap().is_empty());
    }
}

#[track_caller]
fn assert_parked(client: &Client, backlog: usize) {
    let page = block_on(client.parked_keys(TOPIC, GROUP, 0)).unwrap();
    let [parked] = &page.keys[..] else { panic!("one key should be parked: {page:?}") };
    assert_eq!((&*parked.key, &parked.message.body()[..]), (BAD_KEY, &b"0"[..]));
    assert_eq!((parked.attempts, parked.backlog), (ATTEMPTS, backlog as u64));
    assert_eq!(parked.parked.map(|exhaustion| exhaustion.reason), Some(Reason::Failed));
}
