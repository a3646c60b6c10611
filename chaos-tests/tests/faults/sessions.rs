//! The SDK's numbered sends, against a real broker.

use std::collections::BTreeMap;
use std::time::Duration;

use gimbal_chaos_tests::{Cluster, STANDALONE, block_on};
use gimbal_client::{ErrorKind, Message, Producer, ResetTo, Start};

fn start() -> (Cluster, Producer) {
    let node = Cluster::standalone(&[]);
    node.run("topic create orders");
    let producer = node.client().producer("orders");
    (node, producer)
}

fn step(body: &str) -> Message {
    Message::new(body.to_owned()).with_message_group("order-1")
}

fn consume(node: &Cluster) -> String {
    node.run("consume orders --group audit --idle-exit 1s")
}

#[test]
fn no_send_of_a_key_is_stored_ahead_of_the_retry_of_one_that_failed() {
    let (mut node, producer) = start();
    let refused_by_the_broker = step("paid").with_tag("a|b");
    let refused_by_the_sdk = step(&"x".repeat(Message::MAX_BODY_BYTES + 1));
    for illegal in [refused_by_the_broker, refused_by_the_sdk] {
        // So that the later sends are on their way before the first is refused.
        node.pause(STANDALONE);
        let [created, paid, shipped] =
            [step("created"), illegal, step("shipped")].map(|message| producer.send(message));
        let half = producer.send_half(step("half"));
        let delayed = producer.send(step("delayed").with_delay(Duration::from_millis(1)));
        std::thread::sleep(Duration::from_millis(200));
        node.resume(STANDALONE);
        block_on(created).unwrap();
        let held_back = [
            block_on(shipped).unwrap_err(),
            block_on(half).unwrap_err(),
            block_on(delayed).unwrap_err(),
            block_on(producer.send(step("after the failure, which is not seen yet"))).unwrap_err(),
        ];
        for error in held_back {
            assert!(error.to_string().contains("an earlier send"), "{error}");
            assert_eq!(error.kind(), ErrorKind::Unavailable);
        }
        assert_eq!(block_on(paid).unwrap_err().kind(), ErrorKind::InvalidInput);
        for retry in ["paid", "shipped"].map(|body| producer.send(step(body))) {
            block_on(retry).unwrap();
        }
        assert_eq!(consume(&node), "created\npaid\nshipped\n");
    }
}

#[test]
fn a_delayed_message_that_is_sent_on_is_not_delayed_again() {
    let (node, producer) = start();
    let delayed = Message::new("reminder").with_delay(Duration::from_secs(1));
    assert!(block_on(producer.send(delayed)).unwrap().recall_handle.is_some());
    let client = node.client();
    let consumer = client.simple_consumer("orders", "billing");
    let received = block_on(consumer.receive(1, Duration::from_secs(30))).unwrap();
    assert!(received[0].message().deliver_at().is_some());
    let sent_on = client.producer("reminders").send(received[0].message().clone());
    assert_eq!(block_on(sent_on).unwrap().recall_handle, None);
}

#[test]
fn a_reset_to_the_end_skips_only_what_its_preview_showed() {
    let (node, producer) = start();
    block_on(producer.send(step("read"))).unwrap();
    assert_eq!(consume(&node), "read\n");
    block_on(producer.send(step("skipped"))).unwrap();
    let (client, to) = (node.client(), ResetTo::Start(Start::Latest));
    let preview = block_on(client.preview_reset("orders", "audit", to)).unwrap();
    block_on(producer.send(step("newer"))).unwrap();
    block_on(client.reset_as_previewed("orders", "audit", to, &preview)).unwrap();
    assert_eq!(consume(&node), "newer\n");
}

#[test]
fn a_skip_takes_only_the_message_that_its_author_saw() {
    let (node, producer) = start();
    node.run("group create billing --max-attempts 1 --on-exhausted park");
    block_on(producer.send_batch(vec![step("created"), step("paid")])).unwrap();
    let client = node.client();
    let consumer = client.simple_consumer("orders", "billing");
    let park = || {
        let received = block_on(consumer.receive(1, Duration::from_secs(30))).unwrap();
        block_on(consumer.nack(&received[0])).unwrap();
        block_on(client.parked_keys("orders", "billing", 0)).unwrap().keys.remove(0)
    };
    let skip = |seen| block_on(client.skip_seen_key("orders", "billing", seen));
    let created = park();
    skip(&created).unwrap();
    let paid = park();
    assert_eq!(skip(&created).unwrap_err().kind(), ErrorKind::Changed);
    skip(&paid).unwrap();
}

/// More than a broker runs of one stream at once.
#[test]
fn a_long_pipeline_is_stored_once_and_in_order_through_a_failover() {
    const SENDS: usize = 20_000;
    const KEYS: usize = 50;
    let mut cluster = Cluster::start();
    cluster.run("topic create orders");
    let producer = cluster.client().producer("orders");
    let keyed =
        |number: usize| Message::new("step").with_message_group((number % KEYS).to_string());
    let mut sends = Vec::from_iter((0..SENDS).map(|number| producer.send(keyed(number))));
    let rest = sends.split_off(1);
    let mut receipts = vec![block_on(sends.remove(0)).unwrap()];
    cluster.kill_master();
    receipts.extend(rest.into_iter().map(|send| block_on(send).unwrap()));

    // A message that was stored twice would leave a gap in its queue's offsets.
    let mut offsets = BTreeMap::<u32, Vec<u64>>::new();
    for (number, receipt) in receipts.iter().enumerate() {
        assert!(number < KEYS || receipts[number - KEYS].offset < receipt.offset, "send {number}");
        offsets.entry(receipt.queue).or_default().push(receipt.offset);
    }
    for mut offsets in offsets.into_values() {
        offsets.sort_unstable();
        assert!(offsets.iter().copied().eq(0..offsets.len() as u64));
    }
}
