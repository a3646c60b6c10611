use gimbal_store::Spot;
use gimbal_store::record::*;

use super::rig::*;
use crate::*;

pub const RETRIES: &str = "%RETRY%g";

pub fn crew(rig: &mut Rig, request: CrewRequest) -> Result<Reply, Refusal> {
    rig.call(Request::Crew { group: "g".into(), request })
}

fn join(rig: &mut Rig, client_id: &str) -> Result<Reply, Refusal> {
    let member = CrewMember {
        client_id: client_id.into(),
        style: Style::Push,
        beginning: Beginning::Earliest,
        filters: [("t".to_owned(), FilterText::All)].into(),
    };
    crew(rig, CrewRequest::Heartbeat { member, line: Line { connection: 1, door: 0 } })
}

pub fn leave(rig: &mut Rig, client_id: &str) {
    crew(rig, CrewRequest::Leave { client: mark(client_id), connection: None }).unwrap();
}

fn members(rig: &mut Rig) -> Vec<String> {
    match crew(rig, CrewRequest::Watch { seen: None, wait_ms: 0 }) {
        Ok(Reply::Classic(ClassicReply::Roll(roll))) => roll.client_ids,
        other => panic!("{other:?}"),
    }
}

pub fn ask(rig: &mut Rig, topic: &str, request: QueueRequest) -> Option<ClassicReply> {
    let request = GroupRequest::Queue(request);
    match rig.call(Request::Group { topic: topic.into(), group: "g".into(), request }).unwrap() {
        Reply::Classic(reply) => Some(reply),
        _ => None,
    }
}

fn pull(rig: &mut Rig, topic: &str, offset: u64) -> Pulled {
    let pull = Pull { from: Slot { queue: 0, offset }, max_messages: 9, ..Pull::default() };
    let Some(ClassicReply::Pulled(pulled)) = ask(rig, topic, QueueRequest::Pull(pull)) else {
        panic!()
    };
    pulled
}

fn offset(rig: &mut Rig) -> Option<u64> {
    let reply = ask(rig, "t", QueueRequest::Offset { queue: 0, subscribe: true, client: None });
    let Some(ClassicReply::Offset(offset)) = reply else { panic!() };
    offset
}

fn commit(rig: &mut Rig, offset: u64) {
    ask(
        rig,
        "t",
        QueueRequest::Commit(Commit { slot: Slot { queue: 0, offset }, ..Commit::default() }),
    );
}

pub fn locks(rig: &mut Rig, client_id: &str) -> bool {
    let lock = QueueRequest::Lock { client: mark(client_id), queues: vec![0] };
    ask(rig, "t", lock) == Some(ClassicReply::Locked(vec![0]))
}

pub fn send_back(rig: &mut Rig, spot: Spot) {
    send_back_as(rig, spot, Retry::AsTheGroup);
}

pub fn send_back_as(rig: &mut Rig, spot: Spot, retry: Retry) {
    let send_back = SendBack { spot, retry, max_attempts: None, readable_topic: None };
    crew(rig, CrewRequest::SendBack(send_back)).unwrap();
}

/// The member "a" has read up to the first of three messages.
fn reading() -> Rig {
    let mut rig = Rig::new(1);
    rig.send(&["x", "y", "z"]);
    join(&mut rig, "a").unwrap();
    assert_eq!(offset(&mut rig), Some(0));
    commit(&mut rig, 1);
    rig
}

#[test]
fn a_push_groups_offset_outlives_its_master_and_goes_neither_back_nor_past_the_end() {
    let mut rig = reading();
    rig.take_snapshot();
    commit(&mut rig, 2);
    rig.fail_over();
    [1, 4].into_iter().for_each(|offset| commit(&mut rig, offset));
    assert_eq!(offset(&mut rig), Some(2));
}

#[test]
fn a_lock_outlasts_its_master_and_its_owners_membership_but_not_a_minute() {
    let mut rig = reading();
    assert!(locks(&mut rig, "a"));
    leave(&mut rig, "a");
    rig.pass(30_000);
    rig.fail_over();
    rig.pass(29_000);
    ask(&mut rig, "t", QueueRequest::Unlock { client: mark("b"), queues: vec![0] });
    assert!(!locks(&mut rig, "b"));
    let receive = GroupRequest::Receive(rig.poll(9));
    assert_eq!(rig.call(to_group("g", receive)), Err(Refusal::MixedProtocols("a".into())));
    rig.pass(32_000);
    assert!(locks(&mut rig, "b") && !locks(&mut rig, "a"));
}

#[test]
fn a_silent_member_ends_and_a_new_master_gives_each_its_full_time() {
    let mut rig = reading();
    rig.pass(100_000);
    rig.fail_over();
    rig.pass(100_000);
    assert_eq!(members(&mut rig), ["a"]);
    join(&mut rig, "b").unwrap();
    rig.pass(25_000);
    assert_eq!(members(&mut rig), ["b"]);
}

#[test]
fn a_reset_stands_against_late_commits_until_it_is_pulled_from() {
    let mut rig = reading();
    rig.call(to_group(
        "g",
        GroupRequest::Reset { to: Target::Every(Start::Earliest), request: Some(7) },
    ))
    .unwrap();
    commit(&mut rig, 3);
    let moved = pull(&mut rig, "t", 3);
    assert!(moved.is_moved && moved.next == 0);
    assert_eq!(pull(&mut rig, "t", 0).messages.len(), 3);
    commit(&mut rig, 3);
    assert!(!pull(&mut rig, "t", 3).is_moved && offset(&mut rig) == Some(3));
}

#[test]
fn a_pull_waits_for_a_commit_if_it_skips_messages_or_its_groups_place_is_uncommitted() {
    let pull = |filter: FilterText| {
        let (from, filter) = (Slot { queue: 0, offset: 0 }, Some(filter));
        let pull =
            Pull { from, max_messages: 9, filter, client: None, wait_ms: 0, ..Pull::default() };
        to_group("g", GroupRequest::Queue(QueueRequest::Pull(pull)))
    };
    let mut rig = reading();
    rig.send(&["last#paid"]);
    assert_eq!(rig.early_answers(|| pull(FilterText::All)), [true; 2]);
    assert_eq!(rig.early_answers(|| pull(tags("paid"))), [false; 2]);

    let reset = GroupRequest::Reset { to: Target::Every(Start::Earliest), request: Some(7) };
    rig.call(to_group("g", reset)).unwrap();
    assert_eq!(offset(&mut rig), Some(0));
    assert_eq!(rig.early_answers(|| pull(FilterText::All)), [false; 2]);
    assert_eq!(rig.early_answers(|| pull(FilterText::All)), [true; 2]);
}

#[test]
fn each_failure_counts_once_across_failovers_and_ends_in_one_dead_letter() {
    let mut rig = reading();
    let mut spot = pull(&mut rig, "t", 0).messages[1].0;
    for (retry, delay_ms) in [(0, 100), (1, 300)] {
        send_back(&mut rig, spot);
        rig.fail_over();
        rig.pass(delay_ms - 1);
        assert_eq!(pull(&mut rig, RETRIES, retry).messages, []);
        rig.pass(1);
        send_back(&mut rig, spot);
        rig.pass(1000);
        let [(copy, stored)] = &pull(&mut rig, RETRIES, retry).messages[..] else { panic!() };
        assert_eq!(rig.body(stored), "y");
        spot = *copy;
    }
    [spot; 2].into_iter().for_each(|spot| send_back(&mut rig, spot));
    let [(body, _, origin)] = &rig.dead_letters("g")[..] else { panic!() };
    assert_eq!((&**body, &*origin.topic_name, origin.attempts), ("y", "t", 3));
}

#[test]
fn a_group_that_changes_protocol_keeps_its_offset_and_its_retries() {
    let mut rig = reading();
    let spots = pull(&mut rig, "t", 0).messages;
    send_back(&mut rig, spots[0].0);
    rig.pass(1000);
    send_back(&mut rig, spots[1].0);
    commit(&mut rig, 2);
    let receive = GroupRequest::Receive(rig.poll(9));
    assert_eq!(rig.call(to_group("g", receive)), Err(Refusal::MixedProtocols("a".into())));

    leave(&mut rig, "a");
    rig.pass(1000);
    let mut got = Vec::from_iter(rig.receive("g", 9).into_iter().map(|it| (it.body, it.attempt)));
    got.sort();
    assert_eq!(got, [("x".into(), 2), ("y".into(), 2), ("z".into(), 1)]);
    assert_eq!(join(&mut rig, "a"), Err(Refusal::MixedProtocols("client".into())));
    rig.fail_over();
}

#[test]
fn a_consumer_that_asks_before_its_heartbeat_is_not_sent_past_a_backlog() {
    let mut rig = Rig::new(1);
    rig.send(&["old"]);
    rig.pass(7_200_000);
    assert_eq!(offset(&mut rig), None);
    join(&mut rig, "a").unwrap();
    assert_eq!(pull(&mut rig, "t", 0).messages.len(), 1);
    assert_eq!(offset(&mut rig), Some(0));
}

#[test]
fn an_orderly_consumer_may_send_back_and_what_it_gives_up_is_dead_at_once() {
    let mut rig = reading();
    assert!(locks(&mut rig, "a"));
    let messages = pull(&mut rig, "t", 0).messages;
    send_back_as(&mut rig, messages[0].0, Retry::AfterMs(10));
    send_back_as(&mut rig, messages[1].0, Retry::UnlessOrderly { attempts: 2 });
    rig.pass(10);
    let [(_, retried)] = &pull(&mut rig, RETRIES, 0).messages[..] else { panic!() };
    assert_eq!(rig.body(retried), "x");
    let [(body, _, origin)] = &rig.dead_letters("g")[..] else { panic!() };
    assert_eq!((&**body, origin.attempts), ("y", 2));
}

#[test]
fn a_lock_does_not_overtake_an_unlock_that_waited_for_a_long_record() {
    let mut rig = reading();
    assert!(locks(&mut rig, "a"));
    let topic = TopicDefinition {
        name: "other".into(),
        revision: 2,
        created: 2,
        queues: 1,
        ..TopicDefinition::default()
    };
    rig.call(Request::DefineTopic(topic)).unwrap();
    for group in 0..100 {
        let request = GroupRequest::Subscribe(member("m", tags("*")));
        rig.call(Request::Group { topic: "other".into(), group: group.to_string(), request })
            .unwrap();
    }

    rig.slice = effort::SLICE >> 10;
    let (client, queues) = (mark("a"), vec![0]);
    let unlock = QueueRequest::Unlock { client, queues: queues.clone() };
    let lock = QueueRequest::Lock { client, queues };
    let [unlock, lock] = [unlock, lock].map(|it| to_group("g", GroupRequest::Queue(it)));
    let delete = to_topic("other", TopicRequest::Delete { created: 2 });
    let lifetime = Lifetime { since_ms: 0, until_ms: u64::MAX };
    rig.turn(|dispatcher, turn| {
        dispatcher.handle(9001, &delete, lifetime, turn);
        assert!(turn.state.is_busy());
        dispatcher.handle(9002, &unlock, lifetime, turn);
        turn.state.catch_up(u64::MAX);
        dispatcher.handle(9003, &lock, lifetime, turn);
    });
    assert_eq!(rig.answer(9003), Some(Ok(Reply::Classic(ClassicReply::Locked(vec![0])))));
    assert!(!locks(&mut rig, "b"));
}
