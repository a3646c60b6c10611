use super::*;
use crate::Answer::{self, Accepted};
use crate::Decision::{self, Commit, Recall, Rollback};

const VISIBLE: &[(u64, &str)] = &[(0, "a")];
const HIDDEN: &[(u64, &str)] = &[];
const DECIDED_MS: u64 = 500;

fn half() -> Event {
    Event::Withheld { payload: payload("a"), due: None, answer: Accepted }
}

fn timer(due_ms: u64) -> Event {
    Event::Withheld { payload: payload("a"), due: Some(time(due_ms)), answer: Accepted }
}

fn deciding(decision: Decision) -> Event {
    Event::Deciding { payload: payload("a"), decision }
}

fn decided(decision: Decision, answer: Answer) -> Event {
    Event::Decided { payload: payload("a"), decision, answer, at: time(DECIDED_MS) }
}

fn refused() -> Answer {
    Answer::Refused("no".into())
}

/// The send, and then decisions that do not overlap.
fn in_turn(send: Event, decisions: &[(Decision, Answer)]) -> Vec<Event> {
    let decisions = decisions.iter().cloned();
    let calls = decisions.flat_map(|(what, answer)| [deciding(what), decided(what, answer)]);
    [send].into_iter().chain(calls).collect()
}

fn lost() -> [Violation; 1] {
    [Violation::Lost { id: "a".into() }]
}

fn without_cause() -> [Violation; 1] {
    [Violation::RefusedWithoutCause { id: "a".into(), reason: "no".into() }]
}

#[test]
fn sees_a_committed_message_missing() {
    let events = in_turn(half(), &[(Commit, Accepted), (Commit, Accepted), (Rollback, refused())]);
    assert_eq!(judge(&events, VISIBLE), []);
    assert_eq!(judge(&events, HIDDEN), lost());
    assert_eq!(judge(&[half(), deciding(Commit)], HIDDEN), lost(), "committed by a check-back");
}

#[test]
fn sees_a_rolled_back_or_recalled_message_published() {
    let rolled_back = in_turn(half(), &[(Rollback, Accepted), (Commit, refused())]);
    for events in [rolled_back, in_turn(timer(900), &[(Recall, Accepted)])] {
        assert_eq!(judge(&events, HIDDEN), []);
        assert_eq!(judge(&events, VISIBLE), [Violation::VisibleThoughWithdrawn { id: "a".into() }]);
    }
}

#[test]
fn sees_a_half_message_published_without_a_commit_or_before_it() {
    let uncommitted = [Violation::VisibleWithoutCommit { id: "a".into() }];
    assert_eq!(judge(&[half()], VISIBLE), uncommitted);
    assert_eq!(judge(&[half(), deciding(Rollback)], VISIBLE), uncommitted);
    let delivery = delivered("g", "a", 0, 0);
    assert_eq!(judge(&[half(), delivery.clone(), deciding(Commit)], VISIBLE), uncommitted);
    assert_eq!(judge(&[half(), deciding(Commit), delivery], VISIBLE), []);
}

#[test]
fn sees_a_contradiction_accepted() {
    let events = in_turn(half(), &[(Commit, Accepted), (Rollback, Accepted)]);
    for audit in [VISIBLE, HIDDEN] {
        assert_eq!(judge(&events, audit), [Violation::DecidedTwice { id: "a".into() }]);
    }
}

#[test]
fn sees_the_first_decision_or_its_repeat_refused() {
    let first = in_turn(half(), &[(Commit, refused()), (Rollback, Accepted)]);
    assert_eq!(judge(&first, HIDDEN), without_cause());
    let repeat = in_turn(half(), &[(Commit, Accepted), (Commit, refused())]);
    assert_eq!(judge(&repeat, VISIBLE), without_cause());
}

#[test]
fn either_may_win_a_race_but_both_cannot_lose() {
    let race = |commit, rollback| {
        let (commit, rollback) = (decided(Commit, commit), decided(Rollback, rollback));
        [half(), deciding(Commit), deciding(Rollback), commit, rollback]
    };
    assert_eq!(judge(&race(Accepted, refused()), VISIBLE), []);
    assert_eq!(judge(&race(refused(), Accepted), HIDDEN), []);
    assert_eq!(judge(&race(refused(), refused()), HIDDEN), without_cause());
}

#[test]
fn a_decision_of_unknown_outcome_may_go_either_way() {
    let events = in_turn(timer(900), &[(Recall, Answer::Unknown("down".into()))]);
    for audit in [VISIBLE, HIDDEN] {
        let reason = "Recall of a: down".into();
        assert_eq!(judge(&events, audit), [Violation::RequestFailed { reason }]);
    }
}

#[test]
fn sees_a_timer_fire_early_twice_or_never() {
    let fired = |due_ms| judge(&[timer(due_ms), delivered("g", "a", 0, 0)], VISIBLE);
    assert_eq!(fired(DELIVERED_MS), []);
    assert_eq!(fired(DELIVERED_MS + 1), [Violation::FiredEarly { id: "a".into() }]);
    assert_eq!(
        judge(&[timer(900)], &[(0, "a"), (1, "a")]),
        [Violation::StoredTwice { id: "a".into(), places: [at(0), at(1)] }]
    );
    assert_eq!(judge(&[timer(900)], HIDDEN), lost());
}

#[test]
fn sees_a_recall_refused_too_soon_or_taking_effect_though_refused() {
    let recalled = |due_ms| in_turn(timer(due_ms), &[(Recall, refused())]);
    assert_eq!(judge(&recalled(DECIDED_MS), VISIBLE), []);
    assert_eq!(judge(&recalled(DECIDED_MS), HIDDEN), lost());
    assert_eq!(judge(&recalled(DECIDED_MS + 1), VISIBLE), without_cause());
}

#[test]
fn sees_a_timer_fire_whose_send_was_refused() {
    let answer = Answer::Failed("down".into());
    let events = [Event::Withheld { payload: payload("a"), due: Some(time(900)), answer }];
    assert_eq!(judge(&events, HIDDEN), [failed_send()]);
    assert_eq!(
        judge(&events, VISIBLE),
        [Violation::StoredThoughRefused { id: "a".into() }, failed_send()]
    );
}
