//! A producer with a session, as the SDK is. It sends a key's messages without waiting for answers,
//! and repeats a send however long ago it first made it.

use std::collections::{BTreeMap, BTreeSet};

use gimbal_delivery::{Outgoing, Refusal, Reply, Sequence};

use super::producers::{KEYS, Kind, Number, Told, outgoing, send_call};
use crate::simulation::World;
use crate::simulation::calls::Heard;

const SESSION: u64 = 7;

#[derive(Default)]
pub struct Session {
    /// The message that each one must not be stored without.
    pub predecessors: BTreeMap<Number, Number>,
    /// In the order of their sequence numbers, which count from 1.
    sent: Vec<Number>,
    awaited: BTreeSet<u64>,
    newest_of_key: BTreeMap<u64, u64>,
}

#[derive(Clone, Copy)]
struct Sending {
    number: Number,
    kind: Kind,
    sequence: u64,
    after: u64,
    first_ms: u64,
    may_be_stored: bool,
}

impl World {
    /// Its keys are its own, since two producers' messages have no order.
    pub(super) fn send_in_session(&mut self, kind: Kind) {
        let Kind::Ordered(key) = kind else { return self.begin_numbered(kind) };
        for _ in 0..self.random.u8(1..4) {
            self.begin_numbered(Kind::Ordered(KEYS + key));
        }
    }

    fn begin_numbered(&mut self, kind: Kind) {
        let number = self.new_message(kind);
        let session = &mut self.application.session;
        session.sent.push(number);
        let (sequence, mut after) = (session.sent.len() as u64, 0);
        session.awaited.insert(sequence);
        if let Kind::Ordered(key) = kind
            && let Some(earlier) = session.newest_of_key.insert(key, sequence)
            && session.awaited.contains(&earlier)
        {
            session.predecessors.insert(number, session.sent[earlier as usize - 1]);
            after = earlier;
        }
        let first_ms = self.now_ms;
        self.try_numbered(Sending {
            number,
            kind,
            sequence,
            after,
            first_ms,
            may_be_stored: false,
        });
    }

    fn try_numbered(&mut self, mut sending: Sending) {
        let Sending { number, kind, .. } = sending;
        let Session { awaited, sent, .. } = &self.application.session;
        // The master may forget a message once it has been answered.
        let told =
            |sequence: u64| self.application.producers.messages[&sent[sequence as usize - 1]].1;
        let is_answered = sending.after != 0 && matches!(told(sending.after), Told::Queued(_));
        let after = if is_answered { 0 } else { sending.after };
        let sequence = Sequence {
            session: SESSION,
            lowest_awaited: *awaited.first().expect("this one is awaited"),
            age_ms: self.now_ms - sending.first_ms,
            has_chosen_ids: number.is_multiple_of(8),
        };
        // Otherwise a refusal means that the one before has been given up.
        let may_be_early = awaited.contains(&after);
        let message = Outgoing { number: sending.sequence, after, ..outgoing(number, kind) };
        self.call(send_call(kind, vec![message], Some(sequence)), move |world, heard| {
            let mut gives_up = world.random.u8(..8) == 0;
            match heard {
                Heard::Reply(Reply::Sent(receipts), given) if !world.misses_answer() => {
                    world.application.session.awaited.remove(&sending.sequence);
                    return world.note_receipt(number, receipts[0], given);
                }
                Heard::Reply(Reply::Sent(_), _) | Heard::Unknown => sending.may_be_stored = true,
                Heard::NotDone => {}
                Heard::Refused(Refusal::OutOfOrder) if after != 0 => gives_up |= !may_be_early,
                Heard::Refused(Refusal::SessionForgotten) => {
                    (sending.may_be_stored, gives_up) = (true, true)
                }
                other => panic!("message {number} of a session was answered {other:?}"),
            }
            if !gives_up {
                let wait_ms = world.wait_before_repeat();
                return world.later(wait_ms, move |world| world.try_numbered(sending));
            }
            world.application.session.awaited.remove(&sending.sequence);
            if !sending.may_be_stored {
                world.note_told(number, Told::NotStored);
            }
        });
    }
}
