//! What operators are told of each queue, and how they free one.

use super::super::classic::leave;
use super::*;

fn queue(rig: &mut Rig) -> QueueReport {
    rig.report("g").queues.remove(0)
}

fn lock(rig: &mut Rig, id: &str) {
    ask(rig, "t", QueueRequest::Lock { client: mark(id), queues: vec![0] });
}

fn skip(rig: &mut Rig, seen: u64, request: u64) -> Result<Reply, Refusal> {
    rig.call(to_group("g", GroupRequest::SkipHead { queue: 0, seen, request: 1 << 63 | request }))
}

#[test]
fn a_queue_that_stands_still_has_the_cause_that_fits() {
    let mut rig = Rig::new(1);
    let mut reader = Reader::push(&mut rig, "a", "*");
    rig.send(&["x", "y", "z"]);
    lock(&mut rig, "a");
    reader.pull(&mut rig);
    assert_eq!(queue(&mut rig).rate, None, "it is too soon to tell");
    rig.pass(10_000);
    reader.commit(&mut rig, 1);
    let moving = queue(&mut rig);
    assert_eq!((moving.cause, moving.rate), (Some(LagCause::Behind), Some((1, 10_000))));

    rig.pass(20_000);
    let stalled = queue(&mut rig);
    assert_eq!((stalled.cause, stalled.stalled_ms), (Some(LagCause::Stalled), 20_000));
    assert_eq!((stalled.owner.as_deref(), stalled.head.unwrap().0), (Some("a"), 1));
    let report = rig.report("g");
    assert_eq!((report.stalled_queues, report.longest_stall_ms), (1, Some(20_000)));
    assert_eq!(report.oldest.unwrap().1, LagCause::Stalled);

    leave(&mut rig, "a");
    assert_eq!(queue(&mut rig).cause, Some(LagCause::NoConsumer));
    assert_eq!(rig.report("g").longest_stall_ms, None);
    heartbeat(&mut rig, "b", Style::Push, &[("t", "*")]).unwrap();
    let locked = queue(&mut rig);
    let abandoned = LockReport {
        client_id: Some("a".into()),
        ends_in_ms: 30_000 + gimbal_store::OPEN_MS,
        is_member: false,
    };
    assert_eq!((locked.cause, locked.lock), (Some(LagCause::Locked), Some(abandoned)));
    rig.pass(31_000);
    assert_eq!(queue(&mut rig).cause, Some(LagCause::Unassigned));
    Reader::of(&mut rig, "b", "t", false).pull(&mut rig);
    assert_eq!(queue(&mut rig).cause, Some(LagCause::Behind), "a new owner is given time");
}

#[test]
fn a_member_that_is_far_behind_the_others_is_named() {
    let mut rig = Rig::new(2);
    let slow = Reader::push(&mut rig, "slow", "*");
    heartbeat(&mut rig, "quick", Style::Push, &[("t", "*")]).unwrap();
    rig.send(&Vec::from_iter((0..40).map(|number| number.to_string())));
    lock(&mut rig, "slow");
    let client = mark("quick");
    ask(&mut rig, "t", QueueRequest::Lock { client, queues: vec![1] });
    for offset in 1..3 {
        rig.pass(10_000);
        slow.commit(&mut rig, offset);
        let slot = Slot { queue: 1, offset };
        let commit = Commit { slot, client: Some(client), read_under: None, is_by_tool: false };
        ask(&mut rig, "t", QueueRequest::Commit(commit));
    }
    assert_eq!(queue(&mut rig).cause, Some(LagCause::Behind), "both are as slow");
    let slot = Slot { queue: 1, offset: rig.report("g").queues[1].end };
    let commit = Commit { slot, client: Some(client), read_under: None, is_by_tool: false };
    ask(&mut rig, "t", QueueRequest::Commit(commit));
    assert_eq!(rig.report("g").oldest.unwrap().1, LagCause::SlowMember);
}

#[test]
fn a_skip_takes_the_first_wanted_message_once_and_keeps_the_retries() {
    let mut rig = Rig::new(1);
    rig.define(
        "g",
        None,
        Policy { retry_delays_ms: vec![3_600_000], ..policy(OnExhausted::Park, 1) },
    );
    let mut reader = Reader::push(&mut rig, "a", "paid");
    rig.send(&["retried#paid", "unwanted#other", "poison#paid", "next#paid"]);
    reader.pull(&mut rig);
    super::super::classic::send_back(&mut rig, reader.spots[0]);
    reader.commit(&mut rig, 1);
    rig.pass(20_000);
    let (offset, seen) = queue(&mut rig).head.unwrap();
    assert_eq!(offset, 2);

    assert_eq!(skip(&mut rig, seen, 1), Ok(Reply::Done));
    rig.fail_over();
    assert_eq!(skip(&mut rig, seen, 1), Ok(Reply::Done), "a repeat");
    assert_eq!(skip(&mut rig, seen, 2), Err(Refusal::HeadMoved));
    assert!(matches!(&rig.dead_letters("g")[..], [(body, ..)] if body == "poison#paid"));
    assert_eq!(rig.report("g").retrying, 1);
    assert!(reader.pull(&mut rig).is_moved);
    reader.take_queue(&mut rig);
    assert_eq!(reader.read(&mut rig), ["next#paid"]);
}

#[test]
fn unwanted_messages_that_nobody_commits_are_no_stall() {
    let mut rig = Rig::new(1);
    let mut reader = Reader::join(&mut rig, "a", Style::Pull, &[("t", "paid")]);
    rig.send(&["unwanted#other"]);
    reader.pull(&mut rig);
    rig.pass(20_000);
    assert_eq!(rig.report("g").longest_stall_ms, Some(0));
}

#[test]
fn a_committed_message_is_done_only_if_a_push_consumer_wanted_it() {
    let mut rig = Rig::new(1);
    let fate = |rig: &mut Rig, body: &str| rig.trace(body).pop().unwrap().fates.remove(0).1;
    let mut reader = Reader::push(&mut rig, "a", "paid");
    rig.send(&["1#paid", "1#other"]);
    reader.read(&mut rig);
    leave(&mut rig, "a");
    let mut reader = Reader::join(&mut rig, "b", Style::Pull, &[("t", "other")]);
    rig.send(&["2#other"]);
    reader.read(&mut rig);
    let fates = ["1#paid", "1#other", "2#other"].map(|body| fate(&mut rig, body));
    assert_eq!(fates, [Fate::Done, Fate::Unwanted, Fate::Passed]);
}
