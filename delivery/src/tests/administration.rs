use gimbal_store::record::{FilterText, OnExhausted, Reason, Slot, Start, TopicDefinition};

use super::rig::*;
use crate::*;

fn reset(rig: &mut Rig, to: Target, request: Option<u64>) -> Result<(u64, u64), Refusal> {
    let request = GroupRequest::Reset { to, request: request.map(|id| id | 1 << 63) };
    match rig.call(to_group("g", request))? {
        Reply::Reset { report, lag_after, .. } => Ok((report.lag(), lag_after)),
        other => panic!("{other:?}"),
    }
}

fn give_up(rig: &mut Rig, handle: Handle) {
    rig.call(to_group("g", GroupRequest::Nack { handle, give_up: true })).unwrap();
}

fn define_topic(rig: &mut Rig, created: u64, revision: u64, queues: u16) {
    let topic =
        TopicDefinition { name: "t".into(), created, revision, queues, ..Default::default() };
    rig.call(Request::DefineTopic(topic)).unwrap();
}

#[test]
fn a_reset_replays_once_and_fails_no_acknowledgement_that_was_on_its_way() {
    let mut rig = Rig::new(1);
    rig.send(&["old"]);
    rig.pass(1000);
    let since = Target::Every(Start::Time(rig.now));
    rig.send(&["k/1", "k/2", "held"]);
    let got = rig.receive("g", 9);
    assert!(rig.ack("g", got[0].handle));
    give_up(&mut rig, got[1].handle);

    let written = rig.log_bytes();
    assert_eq!((reset(&mut rig, since.clone(), None), rig.log_bytes()), (Ok((3, 3)), written));
    reset(&mut rig, since.clone(), Some(1)).unwrap();
    let again = rig.receive("g", 9);
    assert_eq!(bodies(&again), ["k/1", "held"]);
    assert!(rig.ack("g", got[2].handle) && rig.report("g").in_flight == 2);
    rig.fail_over();
    reset(&mut rig, since.clone(), Some(1)).unwrap();
    assert!(rig.receive("g", 9).is_empty());

    assert_eq!(reset(&mut rig, Target::Every(Start::Latest), Some(2)), Ok((3, 0)));
    rig.pass(5000);
    assert!(rig.receive("g", 9).is_empty() && rig.report("g").oldest.is_none());
}

#[test]
fn a_reset_of_one_queue_checks_its_place_and_leaves_the_others() {
    let mut rig = Rig::new(2);
    let one = |queue, offset| Target::One(Slot { queue, offset });
    assert_eq!(reset(&mut rig, one(0, 0), None), Err(Refusal::UnknownGroup("g".into())));
    rig.send(&Vec::from_iter((0..20).map(|number| number.to_string())));
    let got = rig.receive("g", 20);
    let in_first = got.iter().filter(|it| it.handle.slot.queue == 0).count() as u64;
    assert_eq!(reset(&mut rig, one(2, 0), Some(1)), Err(Refusal::UnknownQueue { last: 1 }));
    let refusal = Refusal::OffsetOutOfRange { start: 0, end: in_first };
    assert_eq!(reset(&mut rig, one(0, 99), Some(1)), Err(refusal));
    assert_eq!(reset(&mut rig, one(0, 1), Some(1)), Ok((20, 19)));
    assert_eq!(rig.receive("g", 20).len() as u64, in_first - 1);
}

#[test]
fn lag_has_the_age_of_its_oldest_message_and_a_cause() {
    let mut rig = Rig::new(4);
    assert!(rig.receive("g", 1).is_empty());
    let sent_ms = rig.now;
    rig.send(&["k/1", "k/2"]);
    let cause =
        |rig: &mut Rig| rig.report("g").oldest.map(|(at_ms, cause)| (at_ms - sent_ms, cause));
    assert_eq!(cause(&mut rig), Some((0, LagCause::Behind)));
    rig.sign("client", Sign::Closed);
    assert_eq!(cause(&mut rig), Some((0, LagCause::NoConsumer)));
    let handle = rig.receive("g", 9)[0].handle;
    assert_eq!(cause(&mut rig), Some((0, LagCause::InFlight)));
    rig.nack("g", handle).unwrap();
    assert_eq!(cause(&mut rig), Some((0, LagCause::Retrying)));
    rig.pass(100);
    let handle = rig.receive("g", 9)[0].handle;
    give_up(&mut rig, handle);
    assert_eq!((cause(&mut rig), rig.report("g").lag()), (Some((0, LagCause::Parked)), 2));
}

#[test]
fn a_message_is_traced_through_every_stage() {
    let mut rig = Rig::new(1);
    rig.chill(3);
    let fate = |rig: &mut Rig, body: &str| rig.trace(body).pop().unwrap().fates.remove(0).1;
    let picky = member("client", tags("a"));
    rig.call(to_group("g", GroupRequest::Subscribe(picky.clone()))).unwrap();
    rig.send(&["k/1#a", "k/2#a", "other#b", "done#a"]);
    assert_eq!(fate(&mut rig, "other#b"), Fate::Unread { ahead: 2 });
    let got: Vec<_> = (0..20).flat_map(|_| rig.receive_as(&picky, Hold::WhileAlive)).collect();
    let client_id = Some("client".into());
    assert_eq!(fate(&mut rig, "k/1#a"), Fate::InFlight { attempts: 1, client_id, until_ms: None });
    assert_eq!(fate(&mut rig, "k/2#a"), Fate::Blocked { parked: false });
    assert_eq!(fate(&mut rig, "other#b"), Fate::Unwanted);
    rig.nack("g", got[1].handle).unwrap();
    assert_eq!(fate(&mut rig, "done#a"), Fate::Retrying { attempts: 1, at_ms: rig.now + 100 });
    assert!(rig.ack("g", got[1].handle));
    assert_eq!(fate(&mut rig, "done#a"), Fate::Done);
    give_up(&mut rig, got[0].handle);
    assert!(matches!(fate(&mut rig, "k/1#a"), Fate::Parked { attempts: 1, .. }));
    assert_eq!(fate(&mut rig, "k/2#a"), Fate::Blocked { parked: true });
    rig.unpark("g", "k", true, 1).unwrap();
    let skipped = fate(&mut rig, "k/1#a");
    assert!(matches!(skipped, Fate::DeadLettered { offset: 0, reason: Reason::Skipped(_), .. }));
    rig.remove_dead_letters("g", &[0], true);
    assert_eq!(fate(&mut rig, "k/1#a"), Fate::Ready { attempts: 0 });
}

#[test]
fn a_withheld_message_is_found_once_whatever_became_of_it() {
    let mut rig = Rig::new(1);
    let places =
        |rig: &mut Rig, body| Vec::from_iter(rig.trace(body).into_iter().map(|it| it.place));
    let due_ms = rig.now + 500;
    rig.schedule("later", due_ms);
    let (paid, failed) = (rig.prepare("paid"), rig.prepare("failed"));
    let cut = rig.end_segment();
    rig.expire(cut);
    assert_eq!(places(&mut rig, "later"), [Place::Delayed { due_ms }]);
    assert_eq!(
        places(&mut rig, "paid"),
        [Place::Undecided { ticket: paid, stored_ms: due_ms - 500, checks: 0, exhausted: false }]
    );
    rig.decide(paid, Decision::Commit).unwrap();
    rig.decide(failed, Decision::Rollback).unwrap();
    rig.pass(500);
    assert_eq!(places(&mut rig, "failed"), [Place::RolledBack]);
    for body in ["later", "paid"] {
        assert!(matches!(places(&mut rig, body)[..], [Place::Queued { .. }]));
    }
    let list = TopicRequest::ListMessages {
        from_ms: due_ms,
        until_ms: u64::MAX,
        browse: Browse::From(0),
        limit: 9,
    };
    let Ok(Reply::Found(found)) = rig.call(to_topic("t", list)) else { panic!("no list") };
    assert_eq!(Vec::from_iter(found.iter().map(|it| rig.body(&it.stored))), ["later"]);
}

#[test]
fn a_deleted_topic_leaves_nothing_to_the_next_of_its_name() {
    let mut rig = Rig::new(1);
    rig.send(&["same"]);
    let handle = rig.receive("g", 1)[0].handle;
    give_up(&mut rig, handle);
    rig.schedule("timer", rig.now + 500);
    let half = rig.prepare("half");
    let receive = Receive { wait_ms: 9000, ..rig.poll(1) };
    let waiting = rig.start(to_group("g", GroupRequest::Receive(receive)));
    rig.call(to_topic("t", TopicRequest::Delete { created: 1 })).unwrap();
    assert_eq!(rig.answer(waiting), Some(Ok(Reply::Received(Vec::new()))));
    rig.fail_over();

    // A router that is behind, and then one that is not.
    define_topic(&mut rig, 1, 2, 1);
    assert!(rig.state.topic_id("t").is_none());
    define_topic(&mut rig, 5, 5, 3);
    rig.call(to_topic("t", TopicRequest::Delete { created: 1 })).unwrap();
    rig.send(&["same"]);
    rig.pass(500);
    assert_eq!(rig.decide(half, Decision::Commit), Err(Refusal::UnknownTransaction));
    assert_eq!(rig.remove_dead_letters("g", &[0], true), 0);
    assert_eq!(bodies(&rig.receive("g", 9)), ["same"]);
    assert_eq!(rig.state.withheld_bytes(), 0);

    define_topic(&mut rig, 9, 9, 2);
    assert!(rig.receive("g", 9).is_empty());
    rig.sign("client", Sign::Closed);
}

#[test]
fn a_group_is_deleted_with_its_dead_letters_once_its_members_are_gone() {
    let mut rig = Rig::new(1);
    rig.define("g", None, policy(OnExhausted::DeadLetter, 1));
    rig.send(&["m"]);
    let handle = rig.receive("g", 1)[0].handle;
    give_up(&mut rig, handle);
    let delete = Request::DeleteGroup { group: "g".into(), id: 0 };
    assert_eq!(rig.call(delete.clone()), Err(Refusal::GroupInUse("client".into())));
    rig.sign("client", Sign::Closed);
    let definition = rig.state.groups().next().unwrap().1.clone();
    (0..2).for_each(|_| assert_eq!(rig.call(delete.clone()), Ok(Reply::Done)));
    rig.fail_over();
    assert!(rig.call(Request::DefineGroup(definition)).is_err());
    assert!(rig.dead_letters("g").is_empty());
    assert_eq!(bodies(&rig.receive_as(&member("new", FilterText::All), Hold::WhileAlive)), ["m"]);
}

#[test]
fn a_receive_of_nothing_waits_for_a_message_and_leaves_it() {
    let mut rig = Rig::new(1);
    let peek = Receive { wait_ms: 9000, ..rig.poll(0) };
    let waiting = rig.start(to_group("g", GroupRequest::Receive(peek.clone())));
    assert_eq!(rig.answer(waiting), None);
    rig.send(&["m"]);
    assert_eq!(rig.answer(waiting), Some(Ok(Reply::Done)));
    assert_eq!(rig.receive_with("g", Receive { max_messages: 1, ..peek.clone() })[0].attempt, 1);
    assert_eq!(bodies(&rig.receive_with("g", peek)), ["m"]);
}

#[test]
fn measuring_and_listing_page_through_every_group() {
    let mut rig = Rig::new(1);
    rig.send(&["m"]);
    (0..2001).for_each(|group| _ = rig.receive(&group.to_string(), 1));
    let (mut after, mut pages, mut delivered, mut published) = (None, 0, 0, 0);
    while pages == 0 || after.is_some() {
        let Ok(Reply::Measured { topics, subscriptions, next, .. }) =
            rig.call(Request::Measure { after })
        else {
            panic!("no measurements")
        };
        delivered += subscriptions.iter().map(|it| it.counts.delivered).sum::<u64>();
        published += topics.iter().map(|it| it.messages).sum::<u64>();
        (after, pages) = (next, pages + 1);
    }
    assert_eq!((pages, delivered, published), (3, 2001, 1));
    let pages = [0, 1000, 2000].map(|from| match rig.call(Request::ListGroups { from }) {
        Ok(Reply::Groups { groups, next }) => (groups.len(), next),
        other => panic!("{other:?}"),
    });
    assert_eq!(pages, [(1000, Some(1000)), (1000, Some(2000)), (1, None)]);
}

#[test]
fn a_redriven_letter_and_a_replay_together_deliver_each_message_once() {
    let mut rig = Rig::new(1);
    rig.send(&["expired"]);
    let cut = rig.end_segment();
    rig.send(&["retained"]);
    rig.receive("g", 9).into_iter().for_each(|got| give_up(&mut rig, got.handle));
    rig.expire(cut);
    rig.remove_dead_letters("g", &[0], true);
    reset(&mut rig, Target::Every(Start::Earliest), Some(1)).unwrap();
    assert_eq!(rig.remove_dead_letters("g", &[1], true), 1);
    assert_eq!(bodies(&rig.receive("g", 9)), ["expired", "retained"]);
    assert!(rig.receive("g", 9).is_empty());
}

#[test]
fn a_send_that_was_placed_for_a_deleted_topic_does_not_reach_its_successor() {
    let mut rig = Rig::new(1);
    let old = rig.state.topics().next().unwrap().1.clone();
    let (revision, created) = (old.revision + 1, old.created + 1);
    let anew = gimbal_store::record::TopicDefinition { revision, created, ..old };
    rig.call(Request::DefineTopic(anew)).unwrap();
    let mut send = |created| {
        let request = TopicRequest::Send {
            messages: Vec::new(),
            half: None,
            sequence: None,
            created,
            spot: false,
        };
        rig.call(Request::Topic { topic: "t".into(), request })
    };
    assert_eq!(send(created - 1), Err(Refusal::TopicReplaced));
    assert!(send(created).is_ok());
}
