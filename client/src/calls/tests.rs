use std::sync::Arc;

use gimbal_proto::v1::{Code, Failure, Publish, Sent, Unpark};
use tokio::sync::Semaphore;

use super::*;

const TIMEOUT: Duration = Duration::from_secs(10);

fn add(
    table: &mut CallTable,
    id: u64,
    bytes: usize,
    now: Instant,
) -> oneshot::Receiver<Result<Reply>> {
    let (reply, outcome) = oneshot::channel();
    let room = Arc::new(Semaphore::new(bytes)).try_acquire_many_owned(bytes as u32).unwrap();
    let request = Request::Send(Publish { topic: format!("t{id}"), ..Publish::default() });
    table.add(id, NewCall { request, keys: Vec::new(), deadline: now + TIMEOUT, reply, room });
    outcome
}

fn write(table: &mut CallTable, now: Instant) -> Vec<u64> {
    table.next_frame(now).calls.iter().map(|call| call.id).collect()
}

fn sent(id: u64) -> Answer {
    Answer { id, reply: Some(Reply::Sent(Sent::default())) }
}

fn refused(id: u64, code: Code) -> Answer {
    Answer { id, reply: Some(Reply::Failure(Failure::new(code, "too few in sync"))) }
}

fn error(mut outcome: oneshot::Receiver<Result<Reply>>) -> Error {
    outcome.try_recv().unwrap().unwrap_err()
}

#[test]
fn unanswered_calls_are_repeated_unchanged_and_ahead_of_newer_ones() {
    let (mut table, now) = (CallTable::new(TIMEOUT), Instant::now());
    let _outcomes = [1, 2, 3].map(|id| add(&mut table, id, 100, now));
    let first = table.next_frame(now).calls;
    table.answered(sent(2), now);
    let _newer = add(&mut table, 4, 100, now);
    table.link_broke("reset".into());
    let second = table.next_frame(now + Duration::from_secs(1)).calls;
    assert_eq!(second.iter().map(|call| call.id).collect::<Vec<_>>(), [1, 3, 4]);
    assert_eq!(second[1].request, first[2].request);
    assert_eq!(second[1].timeout_ms, first[2].timeout_ms - 1000);
}

#[test]
fn only_a_call_that_was_never_in_doubt_fails_as_not_stored() {
    let (mut table, now) = (CallTable::new(TIMEOUT), Instant::now());
    let written = add(&mut table, 1, 100, now);
    write(&mut table, now);
    table.link_broke("reset".into());
    let unwritten = add(&mut table, 2, 100, now);
    table.tick(now + TIMEOUT);
    assert_eq!(error(written).kind(), ErrorKind::OutcomeUnknown);
    assert_eq!(error(unwritten).kind(), ErrorKind::Unavailable);
    assert!(table.is_empty());
}

#[test]
fn a_refusal_of_a_repeat_does_not_vouch_for_the_first_attempt() {
    for (code, kind) in
        [(Code::Unavailable, ErrorKind::Unavailable), (Code::Overloaded, ErrorKind::Overloaded)]
    {
        let (mut table, now) = (CallTable::new(TIMEOUT), Instant::now());
        let repeated = add(&mut table, 1, 100, now);
        write(&mut table, now);
        table.link_broke("reset".into());
        let fresh = add(&mut table, 2, 100, now);
        write(&mut table, now);
        for id in [1, 2] {
            table.answered(refused(id, code), now + TIMEOUT - MAX_ANSWER_MARGIN);
        }
        assert_eq!(error(repeated).kind(), ErrorKind::OutcomeUnknown);
        assert_eq!(error(fresh).kind(), kind);
    }
}

#[test]
fn an_early_refusal_is_repeated_in_order_and_its_reason_is_kept() {
    let (mut table, now) = (CallTable::new(TIMEOUT), Instant::now());
    let outcome = add(&mut table, 1, 100, now);
    write(&mut table, now);
    table.answered(refused(1, Code::Unavailable), now);
    let _newer = add(&mut table, 2, 100, now);
    assert!(!table.can_write());
    table.tick(now);
    assert_eq!(write(&mut table, now), [1, 2]);
    table.answered(refused(1, Code::Unavailable), now);
    table.tick(now + TIMEOUT);
    let error = error(outcome);
    assert_eq!((error.kind(), &*error.to_string()), (ErrorKind::Unavailable, "too few in sync"));
}

#[test]
fn frames_and_unanswered_bytes_are_bounded() {
    let (mut table, now) = (CallTable::new(TIMEOUT), Instant::now());
    let _outcomes = [1, 2, 3].map(|id| add(&mut table, id, MAX_WRITTEN_BYTES / 2, now));
    assert_eq!(write(&mut table, now), [1]);
    assert_eq!(write(&mut table, now), [2]);
    assert!(!table.can_write());
    table.answered(sent(1), now);
    assert_eq!(write(&mut table, now), [3]);
}

#[test]
fn the_broker_hears_only_of_cancelled_calls_that_it_has() {
    let (mut table, now) = (CallTable::new(TIMEOUT), Instant::now());
    let _written = add(&mut table, 1, 100, now);
    write(&mut table, now);
    let _unwritten = add(&mut table, 2, 100, now);
    table.cancel(1);
    table.cancel(2);
    assert_eq!(table.next_frame(now), Calls { calls: Vec::new(), cancelled: vec![1] });
}

fn add_ordered(
    table: &mut CallTable,
    id: u64,
    key: u64,
    now: Instant,
) -> oneshot::Receiver<Result<Reply>> {
    let outcome = add(table, id, 100, now);
    table.pending.get_mut(&id).unwrap().call.keys = vec![key];
    outcome
}

#[test]
fn a_refused_send_is_not_repeated_behind_a_later_one_of_its_key() {
    let (mut table, now) = (CallTable::new(TIMEOUT), Instant::now());
    let passed = add_ordered(&mut table, 1, 7, now);
    let _others = [(2, 8), (3, 7)].map(|(id, key)| add_ordered(&mut table, id, key, now));
    write(&mut table, now);
    table.answered(refused(1, Code::Unavailable), now);
    table.answered(refused(2, Code::Unavailable), now);
    table.tick(now);
    assert!(!table.can_write());
    table.answered(sent(3), now);
    table.tick(now);
    assert_eq!(write(&mut table, now), [2]);
    assert_eq!(error(passed).kind(), ErrorKind::Unavailable);
}

#[test]
fn sends_of_a_key_that_were_all_refused_are_repeated_in_order() {
    let (mut table, now) = (CallTable::new(TIMEOUT), Instant::now());
    let _outcomes = [1, 2].map(|id| add_ordered(&mut table, id, 7, now));
    write(&mut table, now);
    for id in [2, 1] {
        table.answered(refused(id, Code::Unavailable), now);
        table.tick(now);
    }
    assert_eq!(write(&mut table, now), [1, 2]);
    table.answered(sent(2), now);
    table.link_broke("reset".into());
    assert_eq!(write(&mut table, now), [1]);
}

#[test]
fn a_skip_that_may_have_taken_effect_is_not_repeated() {
    let (mut table, now) = (CallTable::new(TIMEOUT), Instant::now());
    let outcome = add(&mut table, 1, 100, now);
    table.pending.get_mut(&1).unwrap().call.request = Request::Unpark(Unpark::default());
    write(&mut table, now);
    table.link_broke("reset".into());
    assert_eq!(error(outcome).kind(), ErrorKind::OutcomeUnknown);
    assert!(table.is_empty());
}
