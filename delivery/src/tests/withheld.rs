use gimbal_store::record::Ticket;

use super::rig::*;
use crate::Decision::{Commit, Rollback};
use crate::*;

fn poll_checks(rig: &mut Rig, producer: &str, wait_ms: u64, reached: &[(Ticket, u32)]) -> CallerId {
    rig.start(to_topic(
        "t",
        TopicRequest::PollChecks { producer: mark(producer), wait_ms, reached: reached.into() },
    ))
}

fn checks_for(rig: &mut Rig, caller: CallerId) -> Vec<(Ticket, u32)> {
    let Some(Ok(Reply::Transactions(checks))) = rig.answer(caller) else { return vec![] };
    checks.iter().map(|check| (check.ticket, check.checks)).collect()
}

fn due_checks(rig: &mut Rig, reached: &[(Ticket, u32)]) -> Vec<(Ticket, u32)> {
    let caller = poll_checks(rig, "any", 0, reached);
    checks_for(rig, caller)
}

/// The answer waits for that record, which a deposed master cannot commit.
#[test]
fn a_ticket_from_a_later_epoch_is_refused_only_behind_a_record() {
    let mut rig = Rig::new(1);
    rig.prepare("known");
    let ticket = Ticket::opening(1000).next();
    let handle = Handle { ticket, slot: Default::default() };
    let end = TopicRequest::EndTransaction { ticket, decision: Commit, by_operator: false };
    for request in [
        to_topic("t", end),
        to_topic("t", TopicRequest::CheckAgain { ticket }),
        to_topic("t", TopicRequest::Recall { ticket, due_ms: rig.now + 1000, born_ms: 0 }),
        to_group("g", GroupRequest::Nack { handle, give_up: false }),
    ] {
        let before = rig.log_bytes();
        assert!(rig.call(request.clone()).is_err(), "{request:?}");
        assert!(rig.log_bytes() > before, "{request:?}");
    }
}

#[test]
fn a_timer_fires_once_at_its_millisecond() {
    let mut rig = Rig::new(1);
    let due_ms = rig.now + 1234;
    let ticket = rig.schedule("k/first", due_ms);
    rig.schedule("second", due_ms);
    rig.fail_over();
    assert_eq!(rig.schedule("k/first", due_ms), ticket);
    assert_eq!(rig.turn(|dispatcher, _| dispatcher.next_wake_ms()), Some(due_ms - rig.log_lag_ms));
    rig.pass(1233);
    assert!(rig.receive("g", 9).is_empty());
    rig.pass(1);
    rig.fail_over();
    assert_eq!(rig.schedule("k/first", due_ms), ticket, "a late repeat");
    assert_eq!(bodies(&rig.receive("g", 9)), ["k/first", "second"]);
    assert_eq!(
        rig.call(to_topic("t", TopicRequest::Recall { ticket, due_ms, born_ms: 0 })),
        Err(Refusal::AlreadyPublished)
    );
}

#[test]
fn a_recalled_message_never_comes_and_may_be_sent_anew() {
    let mut rig = Rig::new(1);
    let due_ms = rig.now + 500;
    let ticket = rig.schedule("m", due_ms);
    for _ in 0..2 {
        assert_eq!(
            rig.call(to_topic("t", TopicRequest::Recall { ticket, due_ms, born_ms: 0 })),
            Ok(Reply::Done)
        );
        rig.fail_over();
    }
    assert_eq!(rig.state.summary(rig.now).timers, 0);
    assert_ne!(rig.schedule("m", due_ms), ticket);
    rig.pass(500);
    assert_eq!(bodies(&rig.receive("g", 9)), ["m"]);
}

#[test]
fn a_stray_copy_of_a_recalled_send_is_a_repeat_and_a_later_send_is_not() {
    let mut rig = Rig::new(1);
    let due_ms = rig.now + 500;
    let send = |rig: &mut Rig, born_ms| {
        let messages = vec![Outgoing { born_ms, ..outgoing("m", due_ms) }];
        rig.call(plain_send(messages))
    };
    let ticket = rig.schedule("m", due_ms);
    rig.call(to_topic("t", TopicRequest::Recall { ticket, due_ms, born_ms: 7 })).unwrap();
    rig.fail_over();
    rig.pass(500);
    for born_ms in [6, 7] {
        assert_eq!(send(&mut rig, born_ms), Ok(Reply::Sent(vec![Receipt::Withheld(ticket)])));
    }
    assert!(rig.receive("g", 9).is_empty());
    send(&mut rig, 8).unwrap();
    assert_eq!(bodies(&rig.receive("g", 9)), ["m"]);
}

#[test]
fn the_first_decision_wins() {
    let mut rig = Rig::new(1);
    let (kept, dropped) = (rig.prepare("kept"), rig.prepare("dropped"));
    assert!(rig.receive("g", 9).is_empty());
    for _ in 0..2 {
        assert!(rig.decide(kept, Commit).is_ok() && rig.decide(dropped, Rollback).is_ok());
        rig.fail_over();
        let log_bytes = rig.log_bytes();
        assert_eq!(rig.decide(kept, Rollback), Err(Refusal::Committed));
        assert_eq!(rig.decide(dropped, Commit), Err(Refusal::RolledBack));
        assert_eq!(rig.decide(dropped.next(), Commit), Err(Refusal::UnknownTransaction));
        assert_eq!((rig.prepare("kept"), rig.log_bytes()), (kept, log_bytes));
    }
    assert_eq!(bodies(&rig.receive("g", 9)), ["kept"]);
    assert_ne!(rig.prepare("dropped"), dropped);
}

#[test]
fn only_checks_that_reach_a_producer_are_counted() {
    let mut rig = Rig::new(1);
    let ticket = rig.prepare("m");
    rig.pass(599);
    assert_eq!(due_checks(&mut rig, &[]), []);
    rig.pass(100_000);
    for _ in 0..5 {
        assert_eq!(due_checks(&mut rig, &[]), [(ticket, 0)]);
        assert_eq!(due_checks(&mut rig, &[]), [], "one producer is asked at a time");
        rig.pass(3000);
    }
    assert_eq!(due_checks(&mut rig, &[(ticket, 0), (ticket, 0)]), []);
    rig.fail_over();
    rig.pass(3000);
    assert_eq!(due_checks(&mut rig, &[(ticket, 0)]), [(ticket, 1)]);
    due_checks(&mut rig, &[(ticket, 1)]);
    rig.pass(2900);
    assert_eq!(
        rig.state.summary(rig.now).undecided_transactions,
        1,
        "the last check has time for its answer"
    );
    rig.pass(100);
    assert_eq!(rig.state.summary(rig.now).exhausted_transactions, 1);
    assert_eq!(
        (due_checks(&mut rig, &[]), rig.decide(ticket, Commit)),
        (vec![], Err(Refusal::ChecksExhausted))
    );

    rig.call(to_topic("t", TopicRequest::CheckAgain { ticket })).unwrap();
    assert_eq!(due_checks(&mut rig, &[]), [(ticket, 0)]);
    assert!(rig.receive("g", 9).is_empty() && rig.decide(ticket, Commit).is_ok());
    assert_eq!(bodies(&rig.receive("g", 9)), ["m"]);
}

#[test]
fn a_rollback_holds_after_the_checks_have_run_out() {
    let mut rig = Rig::new(1);
    let ticket = rig.prepare("m");
    rig.turn(|_, turn| turn.log(gimbal_store::record::Record::ChecksExhausted { ticket }, &[]));
    assert_eq!(rig.decide(ticket, Rollback), Ok(Reply::Done));
    rig.fail_over();
    let commit = TopicRequest::EndTransaction { ticket, decision: Commit, by_operator: true };
    for request in [commit, TopicRequest::CheckAgain { ticket }] {
        assert_eq!(rig.call(to_topic("t", request)), Err(Refusal::RolledBack));
    }
}

#[test]
fn the_sender_is_asked_first_and_another_producer_next() {
    let mut rig = Rig::new(1);
    let ticket = rig.prepare("m");
    let (other, sender) =
        (poll_checks(&mut rig, "other", 9000, &[]), poll_checks(&mut rig, "sender", 9000, &[]));
    rig.pass(700);
    assert_eq!(checks_for(&mut rig, sender), [(ticket, 0)]);
    poll_checks(&mut rig, "sender", 9000, &[(ticket, 0)]);
    rig.pass(3100);
    assert_eq!(checks_for(&mut rig, other), [(ticket, 1)]);
}

#[test]
fn a_ticket_counts_only_under_its_own_topic() {
    let mut rig = Rig::new(1);
    let other = gimbal_store::record::TopicDefinition {
        name: "other".into(),
        revision: 2,
        queues: 1,
        sync_acks: true,
        sync_flush: true,
        created: 2,
        replica_groups: Vec::new(),
        ..Default::default()
    };
    rig.call(Request::DefineTopic(other)).unwrap();
    let due_ms = rig.now + 500;
    let (timer, ticket) = (rig.schedule("delayed", due_ms), rig.prepare("half"));
    let logged = rig.log_bytes();

    let recall = TopicRequest::Recall { ticket: timer, due_ms, born_ms: 0 };
    assert_eq!(rig.call(to_topic("other", recall)), Err(Refusal::AlreadyPublished));
    for decision in [Commit, Rollback] {
        let end = TopicRequest::EndTransaction { ticket, decision, by_operator: false };
        assert_eq!(rig.call(to_topic("other", end)), Err(Refusal::UnknownTransaction));
    }
    let reached = vec![(ticket, 0)];
    rig.start(to_topic(
        "other",
        TopicRequest::PollChecks { producer: mark("p"), wait_ms: 0, reached },
    ));
    assert_eq!(rig.log_bytes(), logged);
}
