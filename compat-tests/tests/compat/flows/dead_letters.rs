//! Messages that run out of attempts before and during the fault end in `%DLQ%<group>`, once each.

use gimbal_chaos_tests::wait_for;
use gimbal_proto::rocketmq::{MessageQueue, ReceiveMessageRequest};

use crate::driver::{AN_HOUR, Filter, Message, sorted};
use crate::flow::Flow;
use crate::listener::Listener;
use crate::raw::{Raw, poll, resource};

pub fn run(flow: &Flow) {
    let group = flow.group("billing");
    flow.gimbal(&format!(
        "group create {group} --max-attempts 2 --retry-delays 1s --on-exhausted dead-letter"
    ));
    let (producer, mut listener) = (flow.producer(), Listener::start(flow, "billing", Filter::ALL));
    let messages = [
        Message {
            tag: Some("paid".into()),
            keys: ["order-1".into()].into(),
            properties: [("region".into(), "eu".into())].into(),
            ..flow.message("before")
        },
        Message { message_group: Some("order-2".into()), ..flow.message("during") },
    ];
    let [(before, before_id), (during, during_id)] = messages.each_ref().map(|message| {
        let (id, text) = (flow.send(&producer, message).id, str::from_utf8(&message.body).unwrap());
        let first = listener.expect(text, 1);
        listener.fail(first, 1);
        (listener.expect(text, 2), id)
    });
    flow.send(&producer, &Message { body: "follower".into(), ..messages[1].clone() });
    listener.fail(before, 1);
    wait_for("a dead letter", || flow.dead_letters(&group).pop().ok_or("none".into()));
    let queue = format!("%DLQ%{group}");
    let reader = flow.driver.consumer(&flow.endpoints(), &queue, &flow.group("reader"));
    flow.ready();
    flow.fault();

    listener.fail(during, 1);
    let follower = listener.expect("follower", 1);
    listener.succeed(follower);
    listener.assert_finished();
    let origins = flow.dead_letters(&group).into_iter().map(|letter| letter.origin.unwrap());
    let origins: Vec<_> = origins.map(|origin| (origin.topic, origin.attempts)).collect();
    assert_eq!(origins, [(flow.topic.to_owned(), 2), (flow.topic.to_owned(), 2)]);

    let ids = [before_id, during_id];
    let receive = |max| flow.persist(|| reader.receive(max, AN_HOUR)).unwrap().pop();
    for (id, message) in ids.iter().zip(messages) {
        let letter = wait_for("a dead letter", || receive(1).ok_or("none".into()));
        assert_eq!((&letter.id, letter.attempt), (id, 1));
        assert_eq!(letter.message, Message { topic: queue.clone(), ..message });
        flow.once(|| reader.ack(&letter));
    }
    assert!(receive(32).is_none(), "a dead letter too many");
    let expected = ids.map(|id| format!("{} {id}", flow.topic));
    assert_eq!(origins_on_the_wire(flow, &queue), sorted(expected));
}

/// The protocol has a field for the origin, which the clients do not show.
fn origins_on_the_wire(flow: &Flow, queue: &str) -> Vec<String> {
    let letters = Raw::connect(&flow.live_broker()).receive(ReceiveMessageRequest {
        group: resource(&flow.group("wire")),
        message_queue: Some(MessageQueue { topic: resource(queue), ..MessageQueue::default() }),
        ..poll()
    });
    sorted(letters.into_iter().map(|letter| {
        let origin = letter.system_properties.unwrap().dead_letter_queue.expect("an origin");
        format!("{} {}", origin.topic, origin.message_id)
    }))
}
