//! A push consumer's messages are held for as long as it lives, but only if they reached it.

use std::thread::sleep;
use std::time::{Duration, Instant};

use gimbal_chaos_tests::wait_for;
use gimbal_proto::rocketmq::*;

use super::{Raw, ack, message, poll, resource, system};
use crate::cluster;

/// Beyond the 10 s after which unconfirmed messages return.
const PAST_CONFIRMATION: Duration = Duration::from_secs(13);

fn push_poll(group: &str, attempt_id: &str) -> ReceiveMessageRequest {
    ReceiveMessageRequest {
        group: resource(group),
        auto_renew: true,
        invisible_duration: None,
        attempt_id: Some(attempt_id.into()),
        ..poll()
    }
}

fn take(raw: &Raw, group: &str, attempt_id: &str) -> Message {
    wait_for("a message", || raw.receive(push_poll(group, attempt_id)).pop().ok_or("none".into()))
}

fn stay_alive(raw: &Raw) {
    let beat = HeartbeatRequest { group: None, client_type: ClientType::PushConsumer.into() };
    assert_eq!(raw.status("Heartbeat", beat).code(), Code::Ok);
}

#[test]
fn a_lost_reply_returns_and_one_that_arrived_stays_held() {
    let mut cluster = cluster();
    let group = cluster.wait_for_full_sync_set();
    let address = cluster.address(cluster.slaves_of(&group)[0]);
    let (consumer, other) = (Raw::connect(&address), Raw::connect_as(&address, "other"));
    // More than flow control lets through unread.
    let large = Message { body: vec![b'x'; 3 << 20].into(), ..message("large") };
    assert_eq!(consumer.send(vec![large]).status.unwrap().code(), Code::Ok);

    let mut by_time = take(&consumer, "by-time", "1");
    sleep(Duration::from_secs(1));
    let by_next_poll = take(&consumer, "billing", "2");
    assert_eq!(consumer.receive(push_poll("billing", "3")), []);
    // The connection stays open and the client goes on polling, but it never read this reply.
    consumer.abandon(push_poll("lost", "4"));
    let lost_at = Instant::now();

    let mut returned = wait_for("the lost message", || {
        stay_alive(&consumer);
        consumer.receive(push_poll("lost", "5")).pop().ok_or("it is still held".into())
    });
    assert_eq!(system(&mut returned).delivery_attempt(), 2);
    sleep(PAST_CONFIRMATION.saturating_sub(lost_at.elapsed()));
    stay_alive(&consumer);
    for group in ["by-time", "billing"] {
        assert_eq!(other.receive(push_poll(group, "6")), [], "{group}");
    }
    let handle = by_next_poll.system_properties.unwrap().receipt_handle.unwrap();
    assert_eq!(consumer.status("AckMessage", ack(&[&handle])).code(), Code::Ok);

    // What it still holds returns when its connection ends.
    drop(consumer);
    let mut freed = take(&other, "by-time", "7");
    assert_eq!(system(&mut freed).delivery_attempt(), system(&mut by_time).delivery_attempt() + 1);
    let farewell = NotifyClientTerminationRequest { group: resource("by-time") };
    assert_eq!(other.status("NotifyClientTermination", farewell).code(), Code::Ok);
    let third = Raw::connect_as(&address, "third");
    let wait = super::seconds(5);
    let at_once = ReceiveMessageRequest { long_polling_timeout: wait, ..push_poll("by-time", "8") };
    assert_eq!(third.receive(at_once).len(), 1, "a farewell frees what is held");
    cluster.assert_no_crash();
}
