//! Members that miss replies, share an id or unsubscribe, at moments that a test can choose.

use std::collections::BTreeMap;

use gimbal_chaos_tests::{Cluster, STANDALONE, wait_for};
use gimbal_proto::rocketmq::settings::PubSub;
use gimbal_proto::rocketmq::*;

use super::{Raw, ack, message, poll, resource, seconds, system};
use crate::{TOPIC, cluster};

const KEYS: usize = 6;
const PER_KEY: usize = 20;

/// For each key, the number of each message that was handled.
type Handled = BTreeMap<String, Vec<usize>>;

#[test]
fn a_poll_that_is_repeated_through_another_node_gets_its_lost_batch() {
    let mut cluster = cluster();
    let group = cluster.wait_for_full_sync_set();
    let slaves = cluster.slaves_of(&group);
    let members = ["first", "second", "third"]
        .map(|id| [0, 1].map(|slave| Raw::connect_as(&cluster.address(slaves[slave]), id)));
    let sent = send_keyed(&members[0][0]);

    let (mut handled, mut killed) = (Handled::new(), None);
    let (mut polls, mut replies) = (0, 0);
    while handled != sent {
        // All receive before any settles, so they contend for the keys.
        let batches = members.each_ref().map(|[usual, other]| {
            polls += 1;
            let request = ReceiveMessageRequest { attempt_id: Some(polls.to_string()), ..few() };
            let batch = usual.receive(request.clone());
            replies += usize::from(!batch.is_empty());
            if batch.is_empty() || replies % 10 > 0 {
                return batch;
            }
            if replies == 30 {
                killed = Some(cluster.kill_master());
            }
            let repeat = other.receive(request);
            let bodies = |batch: &[Message]| Vec::from_iter(batch.iter().map(|it| it.body.clone()));
            assert_eq!(bodies(&repeat), bodies(&batch));
            repeat
        });
        assert!(batches.iter().any(|it| !it.is_empty()), "keys are frozen after {handled:?}");
        for ([member, _], batch) in members.iter().zip(batches) {
            settle(member, batch, &mut handled);
        }
    }
    cluster.rejoin(killed.expect("a failover"));
    cluster.wait_for_identical_logs();
}

#[test]
fn two_consumers_with_one_id_are_named_and_share_no_message() {
    let mut cluster = cluster();
    let addresses = cluster.addresses();
    let connect = |node: usize, id| Raw::connect_as(&addresses[node], id);
    let (twins, neighbours) =
        ([0, 1].map(|n| connect(n, "twin")), [2, 2].map(|n| connect(n, "pair")));
    let sent = send_keyed(&twins[0]);

    let mut handled = Handled::new();
    for node in (0..3).cycle().take(9) {
        let roamer = connect(node, "roamer");
        settle(&roamer, roamer.receive(few()), &mut handled);
    }
    assert_eq!(warnings(&cluster), [""; 0], "a consumer that reconnects is taken for two");
    wait_for("every message", || {
        let members = Vec::from_iter(twins.iter().chain(&neighbours));
        let one =
            || ReceiveMessageRequest { batch_size: 1, long_polling_timeout: seconds(0), ..few() };
        let batches = Vec::from_iter(members.iter().map(|member| member.receive(one())));
        for (member, batch) in members.iter().zip(batches) {
            settle(member, batch, &mut handled);
        }
        (handled == sent).then_some(()).ok_or_else(|| format!("{handled:?}"))
    });

    let warnings = warnings(&cluster);
    assert_eq!(warnings.len(), 2, "{warnings:?}");
    for (warning, id) in warnings.iter().zip(["pair", "twin"]) {
        assert!(warning.contains(&format!("use the client id {id:?}")), "{warning}");
    }
    cluster.wait_for_identical_logs();
}

/// The official clients say so only in their next settings, which are five minutes apart.
#[test]
fn a_consumer_that_unsubscribes_stops_holding_up_the_keys_of_that_topic() {
    let cluster = Cluster::standalone(&[]);
    let address = cluster.address(STANDALONE);
    let tags = |tags: &str| Some(FilterExpression { r#type: 0, expression: tags.into() });
    let reading = |topics: &[&str]| {
        let entry =
            |it: &&str| SubscriptionEntry { topic: resource(it), expression: tags("refund") };
        let subscriptions = topics.iter().map(entry).collect();
        PubSub::Subscription(Subscription {
            group: poll().group,
            subscriptions,
            ..Default::default()
        })
    };
    let (leaving, staying) = (Raw::connect_as(&address, "leaving"), Raw::connect(&address));
    let mut stream = leaving.open_telemetry();
    stream.agree(ClientType::SimpleConsumer, reading(&[TOPIC, "other"]));
    let keyed = ["refund", "paid"].map(|tag| {
        let mut message = message(tag);
        system(&mut message).set_message_type(MessageType::Fifo);
        system(&mut message).message_group = Some("order-1".into());
        system(&mut message).tag = Some(tag.into());
        message
    });
    assert_eq!(staying.send(keyed.into()).status.unwrap().code(), Code::Ok);
    let payments = || {
        let received =
            staying.receive(ReceiveMessageRequest { filter_expression: tags("paid"), ..poll() });
        Vec::from_iter(received.into_iter().map(|it| it.body))
    };

    stream.agree(ClientType::SimpleConsumer, reading(&[TOPIC, "other"]));
    assert_eq!(payments(), [""; 0], "the key waits for the member that wants its first message");
    stream.agree(ClientType::SimpleConsumer, reading(&["other"]));
    assert_eq!(payments(), ["paid"]);
}

fn warnings(cluster: &Cluster) -> Vec<String> {
    let described = cluster.cli(&["group", "describe", "billing"]).success();
    described.lines().filter(|line| line.starts_with("Warning")).map(Into::into).collect()
}

fn few() -> ReceiveMessageRequest {
    ReceiveMessageRequest { batch_size: 2, invisible_duration: seconds(60), ..poll() }
}

fn send_keyed(producer: &Raw) -> Handled {
    let keys = (0..KEYS).map(|key| (format!("key{key}"), Vec::from_iter(0..PER_KEY)));
    let sent = Handled::from_iter(keys);
    for (key, numbers) in &sent {
        let keyed = |number| {
            let mut message = message(&format!("{key} {number}"));
            system(&mut message).message_group = Some(key.clone());
            system(&mut message).set_message_type(MessageType::Fifo);
            message
        };
        let reply = producer.send(numbers.iter().map(keyed).collect());
        assert_eq!(reply.status.unwrap().code(), Code::Ok);
    }
    sent
}

fn settle(member: &Raw, batch: Vec<Message>, handled: &mut Handled) {
    for mut message in batch {
        let facts = system(&mut message);
        assert_eq!(facts.delivery_attempt(), 1, "{facts:?}");
        let (key, number) = facts.message_id.split_once(' ').unwrap();
        let of_key = handled.entry(key.into()).or_default();
        of_key.push(number.parse().unwrap());
        assert_eq!(number, (of_key.len() - 1).to_string(), "{key} is out of order");
        assert_eq!(member.status("AckMessage", ack(&[facts.receipt_handle()])).code(), Code::Ok);
    }
}
