use std::sync::Arc;

use gimbal_proto::v1::{Failure, Message, Publish, Sent};
use tokio::sync::Semaphore;

use super::*;

const TIMEOUT: Duration = Duration::from_secs(10);

type Outcome = oneshot::Receiver<Result<Reply>>;

fn add(table: &mut CallTable, id: u64, bytes: usize, now: Instant) -> Outcome {
    add_batch(table, id, bytes, &[""], now)
}

fn batch(keys: &[&str]) -> Batch {
    let message = |key: &&str| Message { message_group: key.to_string(), ..Message::default() };
    Batch::new("orders", &Vec::from_iter(keys.iter().map(message)))
}

fn add_batch(table: &mut CallTable, id: u64, bytes: usize, keys: &[&str], now: Instant) -> Outcome {
    let (reply, outcome) = oneshot::channel();
    let room = Arc::new(Semaphore::new(bytes)).try_acquire_many_owned(bytes as u32).unwrap();
    let request = Request::Send(Publish { topic: format!("t{id}"), ..Publish::default() });
    table.add(id, NewCall { request, batch: batch(keys), deadline: now + TIMEOUT, reply, room });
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

fn error(mut outcome: Outcome) -> Error {
    outcome.try_recv().unwrap().unwrap_err()
}

#[test]
fn unanswered_calls_are_repeated_with_their_numbers_and_ahead_of_newer_ones() {
    let (mut table, now) = (CallTable::new(TIMEOUT), Instant::now());
    let _outcomes = [1, 2, 3].map(|id| add(&mut table, id, 100, now));
    let first = table.next_frame(now).calls;
    table.answered(sent(2), now);
    let _newer = add(&mut table, 4, 100, now);
    table.link_broke("reset".into());
    let second = table.next_frame(now + Duration::from_secs(1)).calls;
    assert_eq!(second.iter().map(|call| call.id).collect::<Vec<_>>(), [1, 3, 4]);
    let repeat = Sequence { age_ms: 1000, ..sequence(&first[2]) };
    assert_eq!(sequence(&second[1]), repeat);
    assert_eq!((repeat.first, sequence(&second[2]).first, sequence(&second[2]).age_ms), (3, 4, 0));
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

fn sequence(call: &Call) -> Sequence {
    let Some(Request::Send(send)) = &call.request else { panic!("another call") };
    send.sequence.clone().unwrap()
}

/// A table whose sends are given by their messages' keys, and get ids from 1.
struct Sends {
    table: CallTable,
    now: Instant,
    outcomes: Vec<Outcome>,
}

impl Sends {
    fn new(batches: &[&[&str]]) -> Self {
        let table = CallTable::new(TIMEOUT);
        let mut sends = Self { table, now: Instant::now(), outcomes: Vec::new() };
        batches.iter().for_each(|keys| sends.add(keys));
        sends
    }

    fn add(&mut self, keys: &[&str]) {
        let id = self.outcomes.len() as u64 + 1;
        self.outcomes.push(add_batch(&mut self.table, id, 100, keys, self.now));
    }

    /// Each call's id and `after`.
    fn write(&mut self) -> Vec<(u64, Vec<u64>)> {
        self.table.tick(self.now);
        let calls = self.table.next_frame(self.now).calls;
        calls.iter().map(|call| (call.id, sequence(call).after)).collect()
    }

    fn refuse(&mut self, id: u64, code: Code) {
        self.table.answered(refused(id, code), self.now);
    }

    fn error(&mut self, id: usize) -> Error {
        self.outcomes[id - 1].try_recv().unwrap().unwrap_err()
    }

    #[track_caller]
    fn assert_held_back(&mut self, id: usize, kind: ErrorKind) {
        let error = self.error(id);
        assert_eq!(error.to_string().matches("an earlier send").count(), 1, "{error}");
        assert_eq!(error.kind(), kind);
    }
}

#[test]
fn each_attempt_names_what_is_unanswered_by_then() {
    let mut sends = Sends::new(&[&["a", "b", "a"], &["", "b", "a", "a"], &["c"], &["a"]]);
    assert_eq!(sends.write(), [(1, vec![]), (2, vec![0, 2, 3, 0]), (3, vec![]), (4, vec![7])]);
    sends.table.answered(sent(1), sends.now);
    sends.table.link_broke("reset".into());
    let calls = sends.table.next_frame(sends.now).calls;
    let numbers = calls.iter().map(sequence).map(|it| (it.first, it.lowest_awaited, it.after));
    assert_eq!(Vec::from_iter(numbers), [(4, 4, vec![]), (8, 4, vec![]), (9, 4, vec![7])]);
}

#[test]
fn a_send_that_is_out_of_order_is_repeated_behind_its_predecessor() {
    let mut sends = Sends::new(&[&["a"], &["a"]]);
    sends.write();
    sends.refuse(1, Code::Unavailable);
    sends.add(&["a"]);
    assert_eq!(sends.write(), []);
    sends.refuse(2, Code::OutOfOrder);
    assert_eq!(sends.write(), [(1, vec![]), (2, vec![1]), (3, vec![2])]);
}

#[test]
fn a_failure_fails_its_keys_later_sends_until_the_application_has_seen_it() {
    let mut sends = Sends::new(&[&["a"], &["a"], &["a"]]);
    sends.write();
    sends.add(&["a"]);
    sends.refuse(2, Code::IllegalTag);
    sends.add(&["a"]);
    sends.add(&["b"]);
    sends.table.release(2);
    sends.add(&["a"]);
    sends.refuse(3, Code::OutOfOrder);
    assert_eq!(sends.error(2).kind(), ErrorKind::InvalidInput);
    for id in 3..=5 {
        sends.assert_held_back(id, ErrorKind::Unavailable);
    }
    assert_eq!(sends.write(), [(6, vec![]), (7, vec![1])]);
}

#[test]
fn a_batch_that_is_held_back_holds_back_its_other_keys() {
    let mut sends = Sends::new(&[&["a"]]);
    sends.write();
    sends.add(&["a", "b"]);
    sends.add(&["b"]);
    sends.refuse(1, Code::Overloaded);
    sends.table.release(1);
    sends.add(&["a"]);
    sends.add(&["b"]);
    for id in [2, 3, 5] {
        sends.assert_held_back(id, ErrorKind::Overloaded);
    }
    sends.table.release(2);
    sends.add(&["b"]);
    assert_eq!(sends.write(), [(4, vec![]), (6, vec![])]);
}

#[test]
fn behind_an_unknown_outcome_a_written_send_gets_the_brokers_word_and_no_repeat() {
    let mut sends = Sends::new(&[&["a"], &["a"], &["a"]]);
    sends.write();
    sends.refuse(1, Code::SessionForgotten);
    sends.table.answered(sent(2), sends.now);
    sends.table.link_broke("reset".into());
    assert_eq!(sends.error(1).kind(), ErrorKind::OutcomeUnknown);
    assert!(sends.outcomes[1].try_recv().unwrap().is_ok());
    sends.assert_held_back(3, ErrorKind::OutcomeUnknown);
    assert!(sends.table.is_empty());
}

#[test]
fn a_failure_that_nobody_awaits_fails_only_the_sends_that_are_queued() {
    let mut sends = Sends::new(&[&["a"], &["a"]]);
    sends.table.release(1);
    sends.now += TIMEOUT;
    sends.table.tick(sends.now);
    sends.assert_held_back(2, ErrorKind::Unavailable);
    sends.add(&["a"]);
    assert_eq!(sends.write(), [(3, vec![])]);
}
