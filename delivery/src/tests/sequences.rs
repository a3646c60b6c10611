//! Producers that number their messages.

use super::rig::*;
use crate::*;

const DAY_MS: u64 = 86_400_000;
const SESSION: Sequence =
    Sequence { session: 7, lowest_awaited: 1, age_ms: 0, has_chosen_ids: false };

fn send(rig: &mut Rig, sequence: Sequence, message: Outgoing) -> Result<Reply, Refusal> {
    let (messages, sequence) = (vec![message], Some(sequence));
    let request =
        TopicRequest::Send { messages, half: None, sequence, created: u64::MAX, spot: false };
    rig.call(to_topic("t", request))
}

fn numbered(body: &str, number: u64, after: u64) -> Outgoing {
    Outgoing { number, after, ..outgoing(body, 0) }
}

fn stored(rig: &Rig) -> u64 {
    rig.state.topics[0].ends[0]
}

#[test]
fn a_repeat_is_known_long_after_the_window_and_a_copy_that_was_given_up_is_refused() {
    let mut rig = Rig::new(1);
    let first = send(&mut rig, SESSION, numbered("a", 1, 0));
    rig.take_snapshot();
    rig.pass(3_600_000);
    rig.fail_over();
    assert_eq!(
        send(&mut rig, Sequence { age_ms: 3_600_000, ..SESSION }, numbered("a", 1, 0)),
        first
    );

    send(&mut rig, Sequence { lowest_awaited: 3, ..SESSION }, numbered("c", 3, 0)).unwrap();
    assert_eq!(send(&mut rig, SESSION, numbered("b", 2, 0)), Err(Refusal::Late));
    assert_eq!((stored(&rig), rig.state.producers.outcomes), (2, 1));
}

#[test]
fn a_message_waits_for_the_one_before_it_even_if_that_was_stored_under_a_chosen_id() {
    let mut rig = Rig::new(1);
    rig.send(&["k/1"]);
    let chosen = Sequence { has_chosen_ids: true, ..SESSION };
    assert_eq!(send(&mut rig, chosen, numbered("k/2", 2, 1)), Err(Refusal::OutOfOrder));
    send(&mut rig, chosen, numbered("k/1", 1, 0)).unwrap();
    send(&mut rig, chosen, numbered("k/2", 2, 1)).unwrap();
    assert_eq!(stored(&rig), 2);
}

#[test]
fn a_forgotten_session_s_repeat_is_refused_and_its_new_sends_are_not() {
    let mut rig = Rig::new(1);
    send(&mut rig, SESSION, numbered("a", 1, 0)).unwrap();
    rig.pass(2 * DAY_MS);
    send(&mut rig, Sequence { session: 8, ..SESSION }, numbered("other", 1, 0)).unwrap();
    let repeat = Sequence { age_ms: 2 * DAY_MS, ..SESSION };
    assert_eq!(send(&mut rig, repeat, numbered("a", 1, 0)), Err(Refusal::SessionForgotten));
    send(&mut rig, SESSION, numbered("b", 2, 0)).unwrap();
    assert_eq!(send(&mut rig, repeat, numbered("a", 1, 0)), Err(Refusal::SessionForgotten));
    rig.fail_over();
}

#[test]
fn the_repeat_of_a_delay_is_told_the_first_due_time() {
    let mut rig = Rig::new(1);
    let chosen = |session| Sequence { session, has_chosen_ids: true, ..SESSION };
    let delayed = Outgoing { delay_ms: 5000, ..numbered("later", 1, 0) };
    let (sent_ms, first) = (rig.now, send(&mut rig, chosen(1), delayed.clone()));
    assert!(matches!(&first, Ok(Reply::Sent(receipts))
        if matches!(receipts[..], [Receipt::Delayed { due_ms, .. }] if due_ms == sent_ms + 5001)));
    rig.pass(1000);
    for session in [1, 2] {
        assert_eq!(send(&mut rig, chosen(session), delayed.clone()), first);
    }
    rig.pass(4000);
    assert!(rig.receive("g", 9).is_empty());
    rig.pass(1);
    assert_eq!(bodies(&rig.receive("g", 9)), ["later"]);
}
