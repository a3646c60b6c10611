use gimbal_store::record::{OnExhausted, Reason};

use super::rig::*;
use crate::*;

fn read_dead_letters(rig: &mut Rig, reader: &str) -> Vec<Got> {
    let request = GroupRequest::Receive(rig.poll(9));
    let reply = rig.call(Request::Group { topic: "%DLQ%g".into(), group: reader.into(), request });
    rig.read(reply.unwrap())
}

#[test]
fn a_failing_message_climbs_the_ladder_into_the_dead_letters() {
    let mut rig = Rig::new(1);
    assert!(rig.receive("g", 9).is_empty());
    assert!(read_dead_letters(&mut rig, "early reader").is_empty());
    rig.send(&["m"]);
    for (attempt, delay_ms) in [(1, 100), (2, 300), (3, 5000)] {
        let got = rig.receive("g", 9);
        assert_eq!(got[0].attempt, attempt);
        rig.nack("g", got[0].handle).unwrap();
        rig.fail_over();
        rig.pass(delay_ms - 1);
        assert_eq!(rig.nack("g", got[0].handle), Ok(Reply::Done), "a repeat changes nothing");
        assert!(rig.receive("g", 9).is_empty());
        rig.pass(1);
    }
    let [(_, _, origin)] = &rig.dead_letters("g")[..] else { panic!() };
    assert_eq!(
        (origin.topic_name.as_str(), origin.attempts, origin.reason),
        ("t", 3, Reason::Failed)
    );
    assert_eq!(bodies(&read_dead_letters(&mut rig, "early reader")), ["m"]);
}

#[test]
fn giving_a_message_back_can_be_repeated_after_its_next_delivery() {
    let mut rig = Rig::new(1);
    rig.send(&["failed", "returned", "forgotten"]);
    let first: Vec<_> = rig.receive("g", 9).iter().map(|got| got.handle).collect();
    rig.nack("g", first[0]).unwrap();
    rig.change("g", first[1], 0).unwrap();
    rig.pass(1000);
    let second = rig.receive("g", 9);
    assert_eq!(second.len(), 3);
    rig.take_snapshot();
    rig.fail_over();

    let repeat = |rig: &mut Rig| {
        assert_eq!(rig.nack("g", first[0]), Ok(Reply::Done));
        assert_eq!(rig.change("g", first[0], 100), Ok(Reply::Done), "a push consumer's nack");
        assert_eq!(rig.change("g", first[1], 0), Ok(Reply::Done));
        assert_eq!(rig.nack("g", first[2]), Err(Refusal::StaleHandle));
        assert!(first.iter().all(|handle| !rig.ack("g", *handle)));
    };
    repeat(&mut rig);
    rig.pass(999);
    assert!(rig.receive("g", 9).is_empty(), "the new deliveries are untouched");
    assert!(second.iter().all(|got| rig.ack("g", got.handle)));
    repeat(&mut rig);
}

#[test]
fn a_last_lease_that_runs_out_needs_no_receive_to_end() {
    let mut rig = Rig::new(1);
    rig.send(&["m"]);
    let handles = [(); 3].map(|()| {
        rig.pass(1000);
        rig.receive("g", 9)[0].handle
    });
    rig.fail_over();
    rig.pass(1000);
    assert_eq!(rig.dead_letters("g")[0].2.reason, Reason::NotAcknowledged);
    assert!(!rig.ack("g", handles[2]));
}

#[test]
fn a_group_chooses_what_follows_the_last_attempt() {
    let mut rig = Rig::new(1);
    rig.define("dead", None, policy(OnExhausted::DeadLetter, 1));
    rig.define("forever", None, policy(OnExhausted::RetryForever, 1));
    rig.send(&["a/1", "a/2"]);
    for _ in 0..3 {
        for group in ["dead", "forever"] {
            let got = rig.receive(group, 9);
            rig.nack(group, got[0].handle).unwrap();
        }
        rig.pass(300);
    }
    assert_eq!(bodies(&rig.receive("dead", 9)), ["a/2"]);
    assert_eq!(rig.receive("forever", 9)[0].attempt, 4);
    assert_eq!((rig.dead_letters("dead").len(), rig.dead_letters("forever").len()), (1, 0));
}

#[test]
fn dead_letters_are_purged_or_redriven_to_their_group_alone() {
    let mut rig = Rig::new(1);
    rig.send(&["kept", "purged", "k/redriven"]);
    rig.define("g", None, policy(OnExhausted::DeadLetter, 1));
    for got in rig.receive("g", 9) {
        rig.call(to_group("g", GroupRequest::Nack { handle: got.handle, give_up: true })).unwrap();
    }
    assert_eq!(rig.remove_dead_letters("g", &[1, 1, 99], false), 1);
    assert_eq!(rig.remove_dead_letters("g", &[1, 2], true), 1);
    rig.fail_over();
    assert_eq!(rig.remove_dead_letters("g", &[1, 2], true), 0);

    let again = rig.receive("g", 9);
    assert_eq!((bodies(&again), again[0].attempt), (vec!["k/redriven"], 1));
    assert_eq!(rig.receive("other", 9).len(), 3);
    assert_eq!(bodies(&read_dead_letters(&mut rig, "reader")), ["kept"]);
    assert_eq!(rig.dead_letters("g").len(), 1);
}

#[test]
fn a_large_redrive_from_a_cold_log_goes_on_until_it_is_whole() {
    let mut rig = Rig::new(1);
    rig.send(&(0..5).map(|number| number.to_string().repeat(2 << 20)).collect::<Vec<_>>());
    while let [got] = &rig.receive("g", 1)[..] {
        rig.call(to_group("g", GroupRequest::Nack { handle: got.handle, give_up: true })).unwrap();
    }
    let open = read_dead_letters(&mut rig, "reader");
    rig.chill(1);
    assert_eq!(rig.remove_dead_letters("g", &[0, 1, 2, 3, 4], true), 5);
    rig.pass(1000);
    assert_eq!((open.len(), read_dead_letters(&mut rig, "reader").len()), (1, 0));
}

#[test]
fn asking_for_dead_letters_that_never_were_changes_nothing() {
    let mut rig = Rig::new(1);
    let log_bytes = rig.log_bytes();
    assert!(rig.dead_letters("typo").is_empty());
    assert_eq!((rig.remove_dead_letters("typo", &[0], true), rig.log_bytes()), (0, log_bytes));
}
