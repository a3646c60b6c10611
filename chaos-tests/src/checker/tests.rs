//! Plants each kind of violation, to show that the checker sees it and nothing else.

use std::time::{Duration, SystemTime};

use super::*;

mod order;
mod withheld;

const DELIVERED_MS: u64 = 1000;

fn time(ms: u64) -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::from_millis(ms)
}

fn payload(id: &str) -> Payload {
    Payload { id: id.into(), body: b"body".into() }
}

fn at(offset: u64) -> Place {
    Place { queue: 0, offset }
}

fn sent(id: &str, outcome: Outcome) -> Event {
    Event::Sent { payload: payload(id), outcome }
}

fn stored(id: &str, offset: u64) -> Event {
    sent(id, Outcome::Stored(at(offset)))
}

fn delivered(group: &str, id: &str, offset: u64, asked_at: usize) -> Event {
    let (group, payload, place) = (group.into(), payload(id), at(offset));
    Event::Delivered { group, payload, place, asked_at, visible_at: time(DELIVERED_MS) }
}

fn acked(group: &str, offset: u64) -> Event {
    Event::Acked { group: group.into(), place: at(offset) }
}

fn judge_groups(events: &[Event], audit: &[(u64, &str)], groups: &[&str]) -> Vec<Violation> {
    let audit: Vec<_> = audit.iter().map(|&(offset, id)| (at(offset), payload(id))).collect();
    check(&History { events: events.to_vec() }, &audit, groups)
}

fn judge(events: &[Event], audit: &[(u64, &str)]) -> Vec<Violation> {
    judge_groups(events, audit, &[])
}

fn failed_send() -> Violation {
    Violation::RequestFailed { reason: "send of a: down".into() }
}

#[test]
fn repeated_sends_and_redelivery_before_an_ack_are_fine() {
    let events = [
        stored("a", 0),
        stored("a", 0),
        delivered("g", "a", 0, 0),
        delivered("g", "a", 0, 3),
        acked("g", 0),
        delivered("h", "a", 0, 5),
    ];
    assert_eq!(judge_groups(&events, &[(0, "a")], &["g", "h"]), []);
}

#[test]
fn sees_a_lost_message_unless_it_was_at_risk() {
    assert_eq!(judge(&[stored("a", 0)], &[]), [Violation::Lost { id: "a".into() }]);
    assert_eq!(judge(&[sent("a", Outcome::StoredAtRisk(at(0)))], &[]), []);
}

#[test]
fn sees_a_message_stored_twice() {
    assert_eq!(
        judge(&[stored("a", 0)], &[(0, "a"), (1, "a")]),
        [Violation::StoredTwice { id: "a".into(), places: [at(0), at(1)] }]
    );
}

#[test]
fn sees_a_changed_body() {
    let audit = [(at(0), Payload { body: b"bodx".into(), ..payload("a") })];
    assert_eq!(
        check(&History { events: vec![stored("a", 0)] }, &audit, &[]),
        [Violation::Lost { id: "a".into() }, Violation::NeverSent { id: "a".into() }]
    );
}

#[test]
fn sees_a_refused_message_in_the_topic_unless_it_was_sent_again() {
    let refused = sent("a", Outcome::NotStored("down".into()));
    assert_eq!(judge(&[refused.clone(), stored("a", 0)], &[(0, "a")]), [failed_send()]);
    assert_eq!(
        judge(&[refused], &[(0, "a")]),
        [failed_send(), Violation::StoredThoughRefused { id: "a".into() }]
    );
}

#[test]
fn a_send_of_unknown_outcome_may_go_either_way() {
    let events = [sent("a", Outcome::Unknown("down".into()))];
    assert_eq!(judge(&events, &[]), [failed_send()]);
    assert_eq!(judge(&events, &[(0, "a")]), [failed_send()]);
}

#[test]
fn sees_a_wrong_receipt() {
    assert_eq!(
        judge(&[stored("a", 1)], &[(0, "a")]),
        [Violation::WrongReceipt { id: "a".into(), receipt: at(1), found: at(0) }]
    );
}

#[test]
fn sees_two_messages_at_one_offset() {
    assert_eq!(
        judge(&[stored("a", 0), stored("b", 0)], &[(0, "a"), (0, "b")]),
        [Violation::OffsetUsedTwice { place: at(0) }]
    );
}

#[test]
fn sees_skipped_offsets() {
    assert_eq!(
        judge(&[stored("a", 1), stored("b", 3)], &[(1, "a"), (3, "b")]),
        [Violation::OffsetSkipped { place: at(0) }, Violation::OffsetSkipped { place: at(2) }]
    );
}

#[test]
fn sees_a_delivery_of_what_later_disappears() {
    let events =
        [sent("a", Outcome::StoredAtRisk(at(0))), delivered("g", "a", 0, 0), stored("b", 0)];
    assert_eq!(
        judge(&events, &[(0, "b")]),
        [Violation::DeliveredThenGone { group: "g".into(), id: "a".into(), place: at(0) }]
    );
}

#[test]
fn sees_an_acked_delivery_return_unless_the_receive_began_before() {
    let again = |asked_at| {
        let first = delivered("g", "a", 0, 0);
        judge(
            &[stored("a", 0), first, acked("g", 0), delivered("g", "a", 0, asked_at)],
            &[(0, "a")],
        )
    };
    assert_eq!(again(2), []);
    assert_eq!(again(3), [Violation::AckedThenReturned { group: "g".into(), id: "a".into() }]);
}

#[test]
fn sees_a_message_that_a_group_never_got() {
    assert_eq!(
        judge_groups(&[stored("a", 0), delivered("g", "a", 0, 0)], &[(0, "a")], &["g", "h"]),
        [Violation::NeverDelivered { group: "h".into(), id: "a".into() }]
    );
}

#[test]
fn sees_refused_handles_and_failed_calls() {
    let events = [
        Event::HandleRefused { group: "g".into(), place: at(0), reason: "stale".into() },
        Event::CallFailed { reason: "down".into() },
    ];
    assert_eq!(
        judge(&events, &[]),
        [
            Violation::HandleRefused { group: "g".into(), place: at(0), reason: "stale".into() },
            Violation::RequestFailed { reason: "down".into() },
        ]
    );
}
