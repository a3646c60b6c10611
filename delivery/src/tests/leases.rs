use gimbal_store::record::{OnExhausted, Slot, Start};

use super::rig::*;
use crate::*;

const HOUR: u64 = 3_600_000;

#[test]
fn members_share_the_work_and_groups_do_not() {
    let mut rig = Rig::new(4);
    rig.send(&["a", "b", "c", "d", "e"]);
    assert_eq!(bodies(&rig.receive("g", 3)), ["a", "b", "c"]);
    assert_eq!(bodies(&rig.receive("g", 3)), ["d", "e"]);
    assert!(rig.receive("g", 3).is_empty());
    assert_eq!(bodies(&rig.receive("other", 9)), ["a", "b", "c", "d", "e"]);
}

#[test]
fn a_message_returns_unless_it_is_acknowledged() {
    let mut rig = Rig::new(1);
    rig.send(&["a", "b", "c"]);
    let first = rig.receive("g", 9);
    rig.take_snapshot();
    rig.fail_over();
    assert!(rig.ack("g", first[0].handle));
    assert!(rig.ack("g", first[0].handle), "a repeat succeeds");
    assert!(rig.change("g", first[2].handle, 5000).is_ok());
    rig.pass(999);
    assert!(rig.receive("g", 9).is_empty());
    rig.pass(1);
    let second = rig.receive("g", 9);
    assert_eq!((bodies(&second), second[0].attempt), (vec!["b"], 2));
    assert!(!rig.ack("g", first[1].handle));
    assert_eq!(rig.change("g", first[1].handle, 1), Err(Refusal::StaleHandle));
    assert!(rig.ack("g", second[0].handle));
    assert!(!rig.ack("g", first[1].handle), "another delivery settled it");
    rig.pass(9000);
    assert!(rig.ack("g", first[2].handle), "it is late, but nobody else has the message");
    rig.fail_over();
    assert!(rig.receive("g", 9).is_empty());
}

#[test]
fn a_made_up_handle_is_refused() {
    let mut rig = Rig::new(1);
    rig.send(&["a", "b"]);
    let real = rig.receive("g", 1)[0].handle;
    assert!(!rig.ack("other", real));
    assert!(!rig.ack("g", Handle { ticket: real.ticket.next(), ..real }));
    assert!(!rig.ack("g", Handle { slot: Slot { queue: 0, offset: 1 }, ..real }));
    assert!(!rig.ack("g", Handle { slot: Slot { queue: 9, offset: 0 }, ..real }));
}

#[test]
fn repeats_get_their_first_result_from_the_next_master() {
    let mut rig = Rig::new(4);
    let sent = rig.send(&["a", "b"]);
    let receive = rig.poll(1);
    let first = rig.receive_with("g", receive.clone());
    rig.take_snapshot();
    rig.fail_over();
    assert_eq!(rig.receive_with("g", receive)[0].handle, first[0].handle);
    // The next master's clock is half an hour ahead.
    rig.now += HOUR / 2;
    rig.log_lag_ms += HOUR / 2;
    rig.fail_over();
    assert_eq!(rig.send(&["a", "b"]), sent);
    assert_eq!(bodies(&rig.receive("other", 9)), ["a", "b"]);
    rig.pass(61_000);
    assert_ne!(rig.send(&["a", "b"]), sent);
}

#[test]
fn a_waiting_receive_is_served_by_a_send_or_a_lease_that_runs_out() {
    let mut rig = Rig::new(2);
    let callers = [(); 4].map(|()| {
        let receive = Receive { wait_ms: 1500, ..rig.poll(1) };
        rig.start(to_group("g", GroupRequest::Receive(receive)))
    });
    assert!(rig.turn(|dispatcher, _| dispatcher.cancel(callers[0])));
    rig.send(&["a"]);
    let reply = rig.answer(callers[1]).unwrap().unwrap();
    assert_eq!(bodies(&rig.read(reply)), ["a"]);
    assert_eq!(
        rig.turn(|dispatcher, _| dispatcher.next_wake_ms()),
        Some(rig.clocks().log_ms + 1000)
    );
    rig.pass(1000);
    let reply = rig.answer(callers[2]).unwrap().unwrap();
    assert_eq!((rig.read(reply)[0].attempt, rig.answer(callers[3])), (2, None));
    rig.pass(500);
    assert_eq!(rig.answer(callers[3]), Some(Ok(Reply::Received(vec![]))));
    assert_eq!(rig.answer(callers[0]), None);
}

#[test]
fn a_repeated_receive_takes_the_place_of_its_waiting_original() {
    let mut rig = Rig::new(1);
    let receive = Receive { wait_ms: 1000, ..rig.poll(1) };
    let [original, repeat] =
        [(); 2].map(|()| rig.start(to_group("g", GroupRequest::Receive(receive.clone()))));
    assert_eq!(rig.answer(original), Some(Ok(Reply::Received(vec![]))));
    rig.send(&["a"]);
    let reply = rig.answer(repeat).unwrap().unwrap();
    assert_eq!(bodies(&rig.read(reply)), ["a"]);
}

#[test]
fn a_new_group_starts_where_its_users_expect() {
    let mut rig = Rig::new(3);
    let define = |rig: &mut Rig, name, start| rig.define(name, start, policy(OnExhausted::Park, 1));
    rig.send(&["old"]);
    assert_eq!(bodies(&rig.receive("young topic", 9)), ["old"]);
    define(&mut rig, "latest", Some(Start::Latest));
    define(&mut rig, "long ago", None);
    rig.pass(HOUR);
    rig.send(&["middle"]);
    define(&mut rig, "just now", None);
    define(&mut rig, "earliest", Some(Start::Earliest));
    rig.pass(10);
    rig.send(&["new"]);

    assert_eq!(bodies(&rig.receive("latest", 9)), ["middle", "new"]);
    assert_eq!(bodies(&rig.receive("just now", 9)), ["new"]);
    assert_eq!(bodies(&rig.receive("earliest", 9)), ["old", "middle", "new"]);
    assert!(rig.receive("long ago", 9).is_empty() && rig.receive("first use", 9).is_empty());
    let mut receive = rig.poll(9);
    receive.member.start = Some(Start::Time(rig.now - 10));
    assert_eq!(bodies(&rig.receive_with("timed", receive)), ["middle", "new"]);
}

#[test]
fn a_receive_is_bounded_in_bytes_but_takes_any_one_message() {
    let mut rig = Rig::new(1);
    rig.send(&["small", &"x".repeat(4 << 20), "last"]);
    assert_eq!([(); 3].map(|()| rig.receive("g", 9).len()), [1, 1, 1]);
}
