//! Four keys on one queue: one is smooth, one stumbles once, one is slow and one gets parked.

use std::ops::Range;
use std::time::Duration;

use gimbal_chaos_tests::wait_for;

use crate::driver::{Client, Filter, Message};
use crate::flow::Flow;
use crate::listener::Listener;

const KEYS: [&str; 4] = ["parked", "slow", "stumbling", "smooth"];

pub fn run(flow: &Flow) {
    let group = flow.group("ledger");
    flow.gimbal(&format!(
        "group create {group} --max-attempts 3 --retry-delays 1s,1s --on-exhausted park"
    ));
    let (producer, mut listener) = (flow.producer(), Listener::start(flow, "ledger", Filter::ALL));
    send(flow, &producer, 0..5);
    let (mut slow, mut failing) = (None, None);
    for _ in 0..3 + 3 + 6 + 5 {
        let handling = listener.next();
        match (handling.delivery.text(), handling.delivery.attempt) {
            ("parked 1" | "stumbling 2", 1) => _ = listener.fail(handling, 1),
            ("parked 1", _) => failing = Some(handling),
            ("slow 2", _) => slow = Some(handling),
            _ => listener.succeed(handling),
        }
    }
    let stumbled = [firsts(0..3), vec![(2, 2)], firsts(3..5)].concat();
    let failed_twice = vec![(0, 1), (1, 1), (1, 2)];
    let expected = [failed_twice.clone(), firsts(0..3), stumbled.clone(), firsts(0..5)];
    assert_eq!(history(&listener), expected);
    flow.ready();
    flow.fault();

    // Two keys are stuck in their handlers, and the others pass them.
    send(flow, &producer, 5..10);
    listener.accept(10);
    let stumbled = [stumbled, firsts(5..10)].concat();
    let expected = [failed_twice.clone(), firsts(0..3), stumbled.clone(), firsts(0..10)];
    assert_eq!(history(&listener), expected);

    listener.fail(failing.unwrap(), 1);
    let last_attempt = listener.expect("parked 1", 3);
    listener.fail(last_attempt, 1);
    listener.succeed(slow.unwrap());
    listener.accept(7);
    wait_for("the key to be parked", || {
        listener.assert_quiet(Duration::from_secs(1));
        let state = flow.subscription(&group);
        if state.parked_keys == 1 { Ok(()) } else { Err(format!("{state:?}")) }
    });

    flow.gimbal(&format!("group release {group} --topic {} --key parked", flow.topic));
    listener.accept(9);
    listener.assert_finished();
    let released = [failed_twice, vec![(1, 3)], firsts(1..10)].concat();
    assert_eq!(history(&listener), [released, firsts(0..10), stumbled, firsts(0..10)]);
    assert_eq!(flow.dead_letters(&group), []);
}

/// With several messages of a key in a batch, most push consumers retry and give up by themselves.
pub fn in_batches(flow: &Flow) {
    let group = flow.group("ledger");
    flow.gimbal(&format!(
        "group create {group} --batch-per-key 4 \
         --max-attempts 2 --retry-delays 1s --on-exhausted dead-letter"
    ));
    let producer = flow.producer();
    for number in 0..6 {
        let message = flow.message(number.to_string());
        flow.send(&producer, &Message { message_group: Some("key".into()), ..message });
    }
    let mut listener = Listener::start(flow, "ledger", Filter::ALL);
    listener.accept(1);
    let first = listener.expect("1", 1);
    let due_ms = listener.fail(first, 1);
    let last = listener.next();
    assert!(last.delivery.arrived_at_ms >= due_ms, "it came early: {last:?}");
    flow.ready();
    flow.fault();

    listener.fail(last, 1);
    listener.accept(4);
    listener.assert_finished();
    let texts = Vec::from_iter(listener.seen.iter().map(|delivery| delivery.text()));
    assert_eq!(texts, ["0", "1", "1", "2", "3", "4", "5"]);
    let letters = flow.dead_letters(&group).into_iter();
    assert_eq!(Vec::from_iter(letters.map(|letter| letter.origin.unwrap().offset)), [1]);
}

fn send(flow: &Flow, producer: &Client, numbers: Range<u32>) {
    for (number, key) in numbers.flat_map(|number| KEYS.map(|key| (number, key))) {
        let message = flow.message(format!("{key} {number}"));
        flow.send(producer, &Message { message_group: Some(key.into()), ..message });
    }
}

/// For each key, the number and attempt of its deliveries.
fn history(listener: &Listener) -> [Vec<(u32, u32)>; 4] {
    KEYS.map(|key| {
        let of_key = listener.seen.iter().filter(|it| it.message.message_group == Some(key.into()));
        of_key.map(|it| (it.text()[key.len() + 1..].parse().unwrap(), it.attempt)).collect()
    })
}

fn firsts(numbers: Range<u32>) -> Vec<(u32, u32)> {
    numbers.map(|number| (number, 1)).collect()
}
