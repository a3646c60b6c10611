//! Receives, and a part that is down.

use std::collections::BTreeSet;

use futures_util::{StreamExt, stream};
use gimbal_client::{ErrorKind, GroupOptions, Search};
use gimbal_proto::v1::broker_client::BrokerClient;
use gimbal_proto::v1::{Call, Calls, Hold, Receive, Reply, Request};

use super::*;

#[test]
fn a_receive_takes_one_lease_from_any_part_and_does_without_one_that_is_down() {
    let (mut cluster, client) = two_groups();
    let options = GroupOptions::default().with_retry_delays([Duration::from_millis(1)]);
    block_on(client.create_group(GROUP, options)).unwrap();
    let receipts = block_on(client.producer(TOPIC).send_batch(batch("first", 200))).unwrap();

    // Both parts have messages throughout, so one that is always asked first would get every turn.
    let leases = Vec::from_iter((0..30).map(|attempt| hold(&cluster, "b1", attempt)));
    let in_second = leases.iter().position(|(queue, _)| *queue >= QUEUES).expect("g2 starves");
    assert!(leases.iter().any(|(queue, _)| *queue < QUEUES), "g1 starves");
    for (attempt, lease) in leases.iter().enumerate() {
        assert_eq!(hold(&cluster, ["b2", "b4"][attempt % 2], attempt), *lease);
    }
    let in_flight = || block_on(client.describe_group(GROUP)).unwrap().subscriptions[0].in_flight;
    assert_eq!(in_flight(), 30);

    cluster.kill("b4");
    // The repeat cannot learn of its lease, and takes another.
    assert!(hold(&cluster, "b1", in_second).0 < QUEUES);
    let (billing, hasty) = (consumer(&client, TOPIC, GROUP), cluster.client_of("b1", WAIT * 5));
    let free = receipts.iter().filter(|it| it.queue < QUEUES).count() - in_flight() as usize;
    ack(&billing, &receive(&billing, free));

    let (waiting, second) = (billing.receive(1, Duration::from_secs(60)), batch("second", 20));
    let partly = block_on(hasty.producer(TOPIC).send_batch(second.clone())).unwrap_err();
    assert_eq!(partly.kind(), ErrorKind::OutcomeUnknown, "{partly}");
    assert_eq!(block_on(waiting).unwrap().len(), 1, "a waiting receive was not woken");
    assert_eq!(block_on(client.lag()).unwrap().missing, ["g2"]);
    let described = block_on(client.describe_topic(TOPIC)).unwrap();
    assert_eq!((described.missing, described.queues.len()), (vec!["g2".into()], 2));
    let known = receipts.iter().position(|it| it.queue < QUEUES).unwrap();
    let found = block_on(client.find(Search::term(format!("first-{known}")))).unwrap();
    assert_eq!((found.missing, found.messages.len()), (vec!["g2".into()], 1));
    assert_eq!(block_on(hasty.delete_topic(TOPIC)).unwrap_err().kind(), ErrorKind::Unavailable);

    // A broker whose own replica group cannot start yet serves the others, and holds nobody up.
    cluster.add_broker("b5", "g3", &[]);
    let newcomer = cluster.client_of("b5", LEASE);
    cluster.start_node("b4");
    block_on(newcomer.producer(TOPIC).send_batch(second)).unwrap();
    let left = receipts.iter().filter(|it| it.queue >= QUEUES).count();
    let held = leases.iter().filter(|(queue, _)| *queue >= QUEUES).count();
    // Its holder lives on, so only the broker that went without g2 can have given this one back.
    let rest = receive(&consumer(&newcomer, TOPIC, GROUP), left - held + 1 + 19);
    let again = Vec::from_iter(rest.iter().filter(|it| it.attempt() > 1));
    assert_eq!(
        Vec::from_iter(again.iter().map(|it| (it.queue(), it.offset()))),
        [leases[in_second]]
    );
    assert_eq!(rest.iter().map(id).collect::<BTreeSet<_>>().len(), rest.len());
    assert!(try_to_hold(&cluster, "b1", 30).is_none(), "a message was stored twice");
    assert!(block_on(newcomer.describe_group(GROUP)).unwrap().missing.is_empty());
}

/// The place of the one message that this attempt of a push consumer gets.
fn hold(cluster: &Cluster, broker: &str, attempt: usize) -> (u32, u64) {
    try_to_hold(cluster, broker, attempt).expect("a message")
}

/// The SDK does not let its caller repeat an attempt.
fn try_to_hold(cluster: &Cluster, broker: &str, attempt: usize) -> Option<(u32, u64)> {
    let request = Request::Receive(Receive {
        topic: TOPIC.into(),
        group: GROUP.into(),
        max_messages: 1,
        attempt_id: attempt.to_string(),
        client_id: "holder".into(),
        hold: Hold::WhileAlive.into(),
        ..Receive::default()
    });
    let call = Call { id: 1, timeout_ms: 30_000, request: Some(request) };
    let calls = stream::iter([Calls { calls: vec![call], cancelled: Vec::new() }]);
    block_on(async {
        let address = format!("http://{}", cluster.address(broker));
        let mut client = BrokerClient::connect(address).await.unwrap();
        let mut frames =
            client.exchange(calls.chain(stream::pending())).await.unwrap().into_inner();
        loop {
            let answer = frames.message().await.unwrap().unwrap().answers.pop();
            match answer.and_then(|answer| answer.reply) {
                Some(Reply::Received(mut it)) => {
                    return it.deliveries.pop().map(|it| (it.queue, it.offset));
                }
                Some(other) => panic!("{other:?}"),
                None => {}
            }
        }
    })
}

#[test]
fn consume_does_not_take_a_part_that_is_down_for_empty() {
    let (mut cluster, _client) = two_groups();
    let drain = ["consume", TOPIC, "--group", GROUP, "--idle-exit", "1s"];
    cluster.cli_through(&["b1"], &drain, "").success();
    cluster.kill("b4");
    let output = cluster.cli_through(&["b1"], &drain, "");
    assert!(!output.status.success() && output.stderr.contains("g2 does not answer"), "{output:?}");
}
