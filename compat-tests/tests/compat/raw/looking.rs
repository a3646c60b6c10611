//! Only a send, a receive or a subscription is a topic's first use.

use std::thread::sleep;

use gimbal_chaos_tests::{Cluster, STANDALONE};

use super::*;

#[test]
fn no_other_call_creates_a_topic_or_a_group() {
    let cluster = Cluster::standalone(&[]);
    let raw = Raw::connect(&cluster.address(STANDALONE));
    let (topic, group) = (resource(TOPIC), resource("billing"));

    assert_eq!(raw.status("QueryRoute", route(TOPIC)).code(), Code::Ok);
    let endpoints = route(TOPIC).endpoints;
    let assignment = QueryAssignmentRequest { topic: topic.clone(), group, endpoints };
    assert_eq!(raw.status("QueryAssignment", assignment).code(), Code::Ok);
    // The broker waits for check-backs in this producer's name.
    let mut stream = raw.open_telemetry();
    let publishing = Publishing { topics: Vec::from_iter(topic.clone()), ..Default::default() };
    stream.agree(ClientType::Producer, settings::PubSub::Publishing(publishing));

    let recall = RecallMessageRequest { topic: topic.clone(), recall_handle: "made up".into() };
    let (transaction_id, resolution) = ("made up".into(), TransactionResolution::Commit.into());
    let commit = EndTransactionRequest { topic, transaction_id, resolution, ..Default::default() };
    let letters = MessageQueue { topic: resource("%DLQ%typo"), ..MessageQueue::default() };
    let refusals = [
        raw.status("AckMessage", ack(&["made up"])),
        raw.status("RecallMessage", recall),
        raw.status("EndTransaction", commit),
        raw.status("QueryRoute", route("%DLQ%typo")),
        raw.status(
            "ReceiveMessage",
            ReceiveMessageRequest { message_queue: Some(letters), ..poll() },
        ),
    ];
    for status in refusals {
        assert_eq!(status.code(), Code::TopicNotFound, "{status:?}");
    }
    sleep(Duration::from_secs(1));
    let count = |kind: &str| {
        cluster.json_of(&format!("{kind} list"))[format!("{kind}s")].as_array().unwrap().len()
    };
    assert_eq!([count("topic"), count("group")], [0, 0]);

    assert_serves(&cluster.address(STANDALONE));
    assert_eq!([count("topic"), count("group")], [1, 1]);
}
