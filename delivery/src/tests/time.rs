//! Requests that come late, and stamps that go backwards.

use gimbal_store::record::{Slot, Start, Ticket};

use super::rig::*;
use crate::*;

#[test]
fn a_receive_that_outlasted_a_stall_of_the_master_is_leased_nothing() {
    let mut rig = Rig::new(1);
    rig.schedule("due", rig.now + 2000);
    let receive = Receive { wait_ms: 1000, ..rig.poll(9) };
    let caller = rig.start(to_group("g", GroupRequest::Receive(receive)));
    rig.now += 60_000;
    rig.turn(|_, _| ());
    assert_eq!(rig.answer(caller), Some(Ok(Reply::Received(Vec::new()))));
    assert_eq!(rig.receive("g", 9)[0].attempt, 1);
}

#[test]
fn a_send_is_refused_once_the_window_could_have_forgotten_a_copy_of_it() {
    let mut rig = Rig::new(1);
    let lifetime = Lifetime { since_ms: rig.clocks().log_ms, until_ms: u64::MAX };
    rig.send(&["m"]);
    rig.pass(61_000);
    let messages = vec![outgoing("m", 0)];
    let send =
        TopicRequest::Send { messages, half: None, sequence: None, created: u64::MAX, spot: false };
    let caller = rig.start_within(to_topic("t", send), lifetime);
    assert_eq!(rig.answer(caller), Some(Err(Refusal::Late)));
}

#[test]
fn an_operator_s_change_holds_to_what_the_operator_saw() {
    let mut rig = Rig::new(1);
    rig.send(&["k/1", "k/2"]);
    let park = |rig: &mut Rig| {
        let handle = rig.receive("g", 1)[0].handle;
        rig.call(to_group("g", GroupRequest::Nack { handle, give_up: true })).unwrap();
        match rig.call(to_group("g", GroupRequest::ListKeys { only_parked: true, skip: 0 })) {
            Ok(Reply::Keys { keys, .. }) => Some(keys[0].version),
            other => panic!("{other:?}"),
        }
    };
    let skip = |request: u64, seen| {
        to_group(
            "g",
            GroupRequest::Unpark { key: mark("k"), skip: true, request: request | 1 << 63, seen },
        )
    };
    let seen = park(&mut rig);
    rig.call(skip(1, seen)).unwrap();
    park(&mut rig);
    assert_eq!(rig.call(skip(2, seen)), Err(Refusal::ParkedAnew));

    rig.send(&["since"]);
    let to = Target::Previewed(vec![Slot { queue: 0, offset: 2 }]);
    rig.call(to_group("g", GroupRequest::Reset { to, request: Some(3 | 1 << 63) })).unwrap();
    assert_eq!(bodies(&rig.receive("g", 9)), ["since"]);
}

#[test]
fn lookups_by_time_hold_when_stamps_go_backwards() {
    let mut rig = Rig::new(1);
    let origin = rig.now;
    for (index, second) in [10, 900, 11, 5, 12, 6, 7, 8].into_iter().enumerate() {
        let log_ms = rig.clocks().log_ms;
        rig.now = origin + 1000 * second;
        rig.log_lag_ms = rig.now - log_ms;
        rig.send(&[second.to_string()]);
        if index % 3 == 2 {
            rig.end_segment();
        }
    }
    let (from_ms, until_ms) = (origin + 7000, origin + 12_000);
    let listed = rig.call(to_topic(
        "t",
        TopicRequest::ListMessages { from_ms, until_ms, browse: Browse::From(0), limit: 9 },
    ));
    let Ok(Reply::Found(found)) = listed else { panic!("{listed:?}") };
    assert_eq!(Vec::from_iter(found.iter().map(|it| rig.body(&it.stored))), ["10", "11", "7", "8"]);

    rig.define(
        "g",
        Some(Start::Time(origin + 11_000)),
        policy(gimbal_store::record::OnExhausted::Park, 1),
    );
    assert_eq!(bodies(&rig.receive("g", 2)), ["900", "11"]);
}

#[test]
fn every_epoch_has_tickets_of_its_own() {
    let openings = [1, 2, 1 << 19, (1 << 19) + 1, 1 << 20, u32::MAX].map(Ticket::opening);
    assert!(openings.windows(2).all(|pair| pair[1].0 - pair[0].0 >= 1 << 30));
    assert!(openings[5].0 + (1 << 30) < 1 << 63);
}

#[test]
fn no_delay_is_counted_from_a_time_that_is_in_doubt_but_its_repeat_is_answered() {
    let mut rig = Rig::new(1);
    let delayed = |body| {
        let messages = vec![Outgoing { delay_ms: 5000, ..outgoing(body, 0) }];
        plain_send(messages)
    };
    let first = rig.call(delayed("first"));
    rig.is_clock_in_doubt = true;
    assert_eq!(rig.call(delayed("first")), first);
    assert_eq!(rig.call(delayed("second")), Err(Refusal::ClockInDoubt));
}

#[test]
fn the_log_learns_that_a_window_has_run_out() {
    let mut rig = Rig::new(1);
    rig.send(&["m"]);
    let written = rig.log_bytes();
    rig.pass(59_000);
    assert_eq!(rig.log_bytes(), written);
    rig.pass(3_600_000);
    assert!((60_250..70_000).contains(&rig.state.resume_log_time(0, 0)));
}

#[test]
fn a_receive_is_blamed_for_its_selection_as_the_next_of_its_consumer_would_be() {
    let mut rig = Rig::new(1);
    let [waiting, next] = [(); 2]
        .map(|()| to_group("g", GroupRequest::Receive(Receive { wait_ms: 9000, ..rig.poll(9) })));
    rig.start(waiting);
    rig.blamed();
    rig.send(&["m"]);
    let blamed = rig.blamed();
    assert!(blamed.contains(&Some(next.signature())) && blamed.last() == Some(&None));
}

#[test]
fn a_reset_shows_what_a_group_loses_that_has_not_read_the_topic_yet() {
    let mut rig = Rig::new(1);
    rig.define("g", Some(Start::Earliest), policy(gimbal_store::record::OnExhausted::Park, 1));
    rig.send(&["a", "b"]);
    let preview = GroupRequest::Reset { to: Target::Every(Start::Latest), request: None };
    let Ok(Reply::Reset { report, moves, lag_after }) = rig.call(to_group("g", preview)) else {
        panic!("no preview")
    };
    assert_eq!((report.lag(), lag_after, moves[0].from, moves[0].to), (2, 0, 0, 2));
}
