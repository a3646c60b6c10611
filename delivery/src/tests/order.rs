use gimbal_store::record::{OnExhausted, Order, Policy, Reason, Start};

use super::rig::*;
use crate::*;

fn parked(rig: &mut Rig) -> Vec<(String, u64, Reason)> {
    let reply = rig.call(to_group("g", GroupRequest::ListKeys { only_parked: true, skip: 0 }));
    let Ok(Reply::Keys { keys, .. }) = reply else { panic!("{reply:?}") };
    keys.iter().map(|key| (rig.body(&key.head), key.backlog, key.parked.unwrap().0)).collect()
}

fn give_up(rig: &mut Rig, got: &Got) {
    rig.call(to_group("g", GroupRequest::Nack { handle: got.handle, give_up: true })).unwrap();
}

#[test]
fn a_key_waits_for_its_last_message_and_others_flow_past_it() {
    let mut rig = Rig::new(1);
    rig.send(&["a/1", "a/2", "b/1", "plain", "a/3", "b/2"]);
    let first = rig.receive("g", 9);
    assert_eq!(bodies(&first), ["a/1", "b/1", "plain"]);
    rig.ack("g", first[1].handle);
    assert_eq!(bodies(&rig.receive("g", 9)), ["b/2"]);
    rig.nack("g", first[0].handle).unwrap();
    assert!(rig.receive("g", 9).is_empty());
    rig.pass(100);
    let again = rig.receive("g", 9);
    assert_eq!(bodies(&again), ["a/1"]);
    rig.ack("g", again[0].handle);
    assert_eq!(bodies(&rig.receive("g", 9)), ["a/2"]);
}

#[test]
fn a_parked_key_is_released_or_skipped_once() {
    let mut rig = Rig::new(1);
    rig.send(&["a/1", "a/2", "a/3"]);
    for _ in 0..3 {
        assert_eq!(bodies(&rig.receive("g", 9)), ["a/1"]);
        rig.pass(1000);
    }
    rig.fail_over();
    assert_eq!(parked(&mut rig), [("a/1".into(), 2, Reason::NotAcknowledged)]);
    assert_eq!(rig.state.summary(rig.now).parked_keys, 1);
    assert_eq!(rig.unpark("g", "b", false, 1), Err(Refusal::NotParked));

    rig.unpark("g", "a", false, 2).unwrap();
    let released = rig.receive("g", 9);
    assert_eq!((bodies(&released), released[0].attempt), (vec!["a/1"], 1));
    give_up(&mut rig, &released[0]);
    rig.unpark("g", "a", true, 3).unwrap();
    let next = rig.receive("g", 9);
    give_up(&mut rig, &next[0]);
    rig.fail_over();
    assert_eq!(rig.unpark("g", "a", true, 3), Ok(Reply::Done), "a repeat skips nothing more");
    assert_eq!(parked(&mut rig), [("a/2".into(), 1, Reason::GaveUp)]);
    assert!(matches!(&rig.dead_letters("g")[..], [(body, ..)] if body == "a/1"));
}

#[test]
fn a_backlog_costs_its_key_nothing_and_starves_no_other() {
    let mut rig = Rig::new(1);
    let followers: Vec<_> = (0..20_000).map(|number| format!("hot/{number}")).collect();
    rig.send(&followers);
    let head = rig.receive("g", 9);
    give_up(&mut rig, &head[0]);
    rig.send(&["other/1"]);
    assert_eq!(bodies(&rig.receive("g", 9)), ["other/1"]);
    assert_eq!(parked(&mut rig)[0].1, 19_999);
    let subscription = rig.state.subscriptions.values().next().unwrap();
    assert_eq!((subscription.open.len(), subscription.keys.by_id.len()), (2, 2));

    rig.unpark("g", "hot", true, 1).unwrap();
    rig.send(&["late/1"]);
    let next = [(); 3].map(|()| {
        let got = rig.receive("g", 1).remove(0);
        rig.ack("g", got.handle);
        got.body
    });
    assert!(next.contains(&"late/1".into()), "{next:?}");
    assert!(next.iter().filter(|body| *body != "late/1").eq(&["hot/1", "hot/2"]));
}

#[test]
fn a_failure_takes_back_what_went_out_behind_it() {
    let mut rig = Rig::new(1);
    rig.define("g", None, policy(OnExhausted::Park, 3));
    rig.send(&["a/1", "a/2", "a/3", "a/4"]);
    let batch = rig.receive("g", 9);
    assert_eq!(bodies(&batch), ["a/1", "a/2", "a/3"]);
    rig.ack("g", batch[0].handle);
    rig.nack("g", batch[1].handle).unwrap();
    assert!(!rig.ack("g", batch[2].handle));
    rig.pass(100);
    for expected in [("a/2", 2), ("a/3", 1), ("a/4", 1)] {
        let got = rig.receive("g", 9);
        assert_eq!((bodies(&got), got[0].attempt), (vec![expected.0], expected.1));
        rig.ack("g", got[0].handle);
    }
}

#[test]
fn a_consumer_that_gives_up_on_a_message_keeps_the_rest_of_its_batch() {
    let mut rig = Rig::new(1);
    rig.define("g", None, policy(OnExhausted::DeadLetter, 2));
    rig.send(&["a/1", "a/2", "a/3"]);
    let batch = rig.receive("g", 9);
    give_up(&mut rig, &batch[0]);
    assert!(rig.receive("g", 9).is_empty() && rig.ack("g", batch[1].handle));
    assert_eq!((bodies(&rig.receive("g", 9)), rig.dead_letters("g").len()), (vec!["a/3"], 1));
}

#[test]
fn hot_keys_stand_out_among_many() {
    let mut rig = Rig::new(4);
    let body =
        |number| if number % 4 == 0 { format!("hot/{number}") } else { format!("k{number}/1") };
    rig.send(&(0..4000).map(body).collect::<Vec<_>>());
    let Ok(Reply::HotKeys { keys, messages, .. }) =
        rig.call(to_topic("t", TopicRequest::ListHotKeys))
    else {
        panic!()
    };
    assert_eq!((key_of(&rig.body(&keys[0].0)), messages), ("hot", 4000));
    assert!((970..=1000).contains(&keys[0].1));
    rig.pass(121_000);
    assert!(matches!(
        rig.call(to_topic("t", TopicRequest::ListHotKeys)),
        Ok(Reply::HotKeys { messages: 0, .. })
    ));
}

fn in_order(order: Option<Order>) -> Rig {
    let mut rig = Rig::new(1);
    rig.define("g", None, Policy { order, ..policy(OnExhausted::Park, 4) });
    rig.send(&["created", "paid", "k/own", "shipped", "billed"]);
    rig
}

fn bodies_of(got: &[Got]) -> Vec<&str> {
    got.iter().map(|it| &*it.body).collect()
}

#[test]
fn by_queue_a_message_without_a_key_waits_for_the_one_before_it_and_is_never_parked() {
    let mut rig = in_order(Some(Order::Queue));
    let mut got = rig.receive("g", 9);
    assert_eq!(bodies_of(&got), ["created", "k/own"]);
    rig.take_snapshot();
    rig.fail_over();
    for next in ["created", "created", "paid"] {
        assert!(rig.receive("g", 9).is_empty());
        rig.nack("g", got[0].handle).unwrap();
        rig.pass(300);
        got = rig.receive("g", 9);
        assert_eq!(bodies_of(&got), [next]);
    }
    assert_eq!(rig.dead_letters("g")[0].0, "created");
    rig.check_counts();
}

#[test]
fn by_queue_a_redriven_letter_does_not_go_out_beside_its_replayed_original() {
    let mut rig = in_order(Some(Order::Queue));
    let created = rig.receive("g", 1)[0].handle;
    assert!(rig.ack("g", created));
    let handle = rig.receive("g", 1)[0].handle;
    rig.call(to_group("g", GroupRequest::Nack { handle, give_up: true })).unwrap();
    let to = Target::Every(Start::Earliest);
    rig.call(to_group("g", GroupRequest::Reset { to, request: Some(1 << 63) })).unwrap();
    let mut got = rig.receive("g", 9);
    assert_eq!(rig.remove_dead_letters("g", &[0], true), 1);
    for next in ["paid", "paid", "shipped"] {
        assert!(rig.ack("g", got[0].handle));
        got = rig.receive("g", 9);
        assert_eq!(bodies_of(&got), [next]);
    }
    rig.check_counts();
}

#[test]
fn a_group_that_goes_back_to_order_by_key_gets_all_that_waited() {
    let mut rig = in_order(Some(Order::Queue));
    let first = rig.receive("g", 9);
    rig.define("g", None, Policy { order: Some(Order::Key), ..policy(OnExhausted::Park, 4) });
    rig.send(&["late"]);
    assert!(rig.receive("g", 9).is_empty());
    rig.check_counts();
    assert!(rig.ack("g", first[0].handle));
    assert_eq!(bodies_of(&rig.receive("g", 9)), ["paid", "shipped", "billed", "late"]);
    rig.check_counts();
}

#[test]
fn a_group_that_has_locked_a_queue_keeps_its_order_unless_it_chose_otherwise() {
    for (order, count) in [(None, 2), (Some(Order::Key), 5)] {
        let mut rig = in_order(order);
        assert!(super::classic::locks(&mut rig, "a"));
        rig.take_snapshot();
        rig.fail_over();
        rig.pass(61_000);
        assert_eq!(rig.receive("g", 9).len(), count);
    }
}
