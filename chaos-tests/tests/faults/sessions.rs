//! The SDK's numbered sends, against a real broker.

use std::time::Duration;

use gimbal_chaos_tests::{Cluster, block_on};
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
    let (node, producer) = start();
    let refused_by_the_broker = step("paid").with_tag("a|b");
    let refused_by_the_sdk = step(&"x".repeat(Message::MAX_BODY_BYTES + 1));
    for illegal in [refused_by_the_broker, refused_by_the_sdk] {
        let [created, paid, shipped] =
            [step("created"), illegal, step("shipped")].map(|message| producer.send(message));
        let half = producer.send_half(step("half"));
        let delayed = producer.send(step("delayed").with_delay(Duration::from_millis(1)));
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
