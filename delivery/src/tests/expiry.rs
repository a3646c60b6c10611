use gimbal_store::record::{OnExhausted, Reason, Start};

use super::rig::*;
use crate::*;

fn letters(rig: &mut Rig) -> Vec<String> {
    let letters = rig.dead_letters("g").into_iter();
    letters.inspect(|it| assert_eq!(it.2.reason, Reason::Expired)).map(|it| it.0).collect()
}

/// "k/1" is parked or in retry, and "k/2" waits behind it.
fn failing(on_exhausted: OnExhausted) -> Rig {
    let mut rig = Rig::new(1);
    rig.define("g", None, policy(on_exhausted, 1));
    rig.send(&["k/1", "k/2"]);
    let handle = rig.receive("g", 9)[0].handle;
    let give_up = on_exhausted == OnExhausted::Park;
    rig.call(to_group("g", GroupRequest::Nack { handle, give_up })).unwrap();
    rig
}

#[test]
fn timers_and_half_messages_outlive_any_number_of_segments() {
    for seed in 0..5 {
        let mut rig = Rig::new(2);
        let due_ms = rig.now + 5000;
        let timers: Vec<_> = (0..3000).map(|n| format!("{n:0200}")).collect();
        timers.iter().for_each(|body| _ = rig.schedule(body, due_ms));
        let ticket = rig.prepare("half");
        rig.chill(seed);
        for _ in 0..2 {
            let cut = rig.end_segment();
            rig.expire(cut);
            rig.fail_over();
        }
        rig.pass(5000);
        rig.decide(ticket, Decision::Commit).unwrap();
        let received =
            std::iter::repeat_with(|| rig.receive("g", 1000)).take_while(|it| !it.is_empty());
        let received: Vec<_> = received.flatten().collect();
        assert_eq!(bodies(&received), [&timers[..], &["half".into()]].concat());
        assert_eq!(rig.state.withheld_bytes(), 0);
    }
}

#[test]
fn a_parked_key_stays_parked_while_its_messages_go_to_the_dead_letters_in_order() {
    for on_exhausted in [OnExhausted::Park, OnExhausted::RetryForever] {
        let mut rig = failing(on_exhausted);
        let first = rig.end_segment();
        rig.send(&["k/3", "k/4"]);
        assert!(rig.receive("g", 9).is_empty());
        rig.chill(1);
        rig.expire(first);
        rig.fail_over();
        assert_eq!(letters(&mut rig), ["k/1", "k/2"]);
        rig.pass(1000);
        assert!(rig.receive("g", 9).is_empty());
        assert_eq!(rig.report("g").parked_keys, 1);

        let second = rig.end_segment();
        rig.expire(second);
        assert_eq!(letters(&mut rig), ["k/3", "k/4"]);
        rig.send(&["k/5"]);
        assert_eq!(bodies(&rig.receive("g", 9)), ["k/5"]);
        // The first two dead letters.
        assert_eq!(rig.state.summary(0).expired_unread, 2);
    }
}

#[test]
fn a_group_that_dead_letters_its_failures_goes_on_with_the_key() {
    let mut rig = failing(OnExhausted::DeadLetter);
    let cut = rig.end_segment();
    rig.send(&["k/3"]);
    rig.expire(cut);
    assert_eq!(letters(&mut rig), ["k/1", "k/2"]);
    assert_eq!(bodies(&rig.receive("g", 9)), ["k/3"]);
}

#[test]
fn what_is_in_flight_is_dead_lettered_and_what_is_unread_is_counted() {
    let mut rig = Rig::new(1);
    rig.send(&["done", "held", "unread 1", "unread 2"]);
    let got = rig.receive("g", 2);
    assert!(rig.ack("g", got[0].handle));
    let cut = rig.end_segment();
    rig.send(&["kept"]);
    rig.expire(cut);
    assert!(!rig.ack("g", got[1].handle));
    assert_eq!((letters(&mut rig), rig.report("g").counts.expired), (vec!["held".into()], 2));
    assert_eq!(bodies(&rig.receive("g", 9)), ["kept"]);
    rig.define("late", Some(Start::Earliest), policy(OnExhausted::Park, 1));
    assert_eq!(bodies(&rig.receive("late", 9)), ["kept"]);

    assert_eq!(rig.remove_dead_letters("g", &[0], true), 1);
    assert_eq!(bodies(&rig.receive("g", 9)), ["held"]);
}

#[test]
fn what_expires_unread_takes_no_fresh_message_of_a_blocked_key_with_it() {
    let named = |prefix: &str, count| Vec::from_iter((0..count).map(|n| format!("{prefix}{n}")));
    let mut rig = Rig::new(1);
    rig.send(&[named("k/old", 200), vec!["other".into()]].concat());
    assert_eq!(bodies(&rig.receive("g", 9)), ["k/old0", "other"]);
    rig.send(&named("k/unread", 20));
    let cut = rig.end_segment();
    let fresh = named("k/fresh", 30);
    rig.send(&fresh);

    let receive = to_group("g", GroupRequest::Receive(rig.poll(9)));
    let lifetime = Lifetime { since_ms: 0, until_ms: u64::MAX };
    rig.expire_while(cut, |dispatcher, turn| {
        dispatcher.handle(0, &receive, lifetime, turn);
        dispatcher.serve(turn);
        dispatcher.cancel(0);
    });
    let mut received = Vec::new();
    while let Some(got) = rig.receive("g", 1).pop() {
        assert!(rig.ack("g", got.handle));
        received.push(got.body);
    }
    assert_eq!(received, fresh);
    assert_eq!((letters(&mut rig).len(), rig.report("g").counts.expired), (201, 20));
}
