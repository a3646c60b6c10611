//! Stock producers. They have no session, so only the duplicate window knows their repeats.

use std::collections::{BTreeMap, BTreeSet};

use gimbal_delivery::{Half, Outgoing, Receipt, Reply, Sequence, TopicRequest, mark};
use gimbal_store::Epoch;
use gimbal_store::record::{Marks, Slot};

use super::{BUSINESS, PLAIN, of_topic};
use crate::simulation::World;
use crate::simulation::audit::Deed;
use crate::simulation::calls::{Call, Heard};
use crate::simulation::clocks::unix_ms;

pub(super) const KEYS: u64 = 3;
/// With a call's timeout and the network's delay, this is still within the duplicate window.
const LAST_REPEAT_MS: u64 = 54_000;

/// A message's body starts with its number, which rises in the order of sending.
pub type Number = u64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Plain,
    /// For the consumer, and without a key.
    Unordered,
    Ordered(u64),
    /// Until this Unix time.
    Delayed(u64),
    Transactional,
}

/// What the application was told of a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Told {
    Nothing,
    NotStored,
    Queued(Slot),
    Withheld,
}

#[derive(Default)]
pub struct Producers {
    pub messages: BTreeMap<Number, (Kind, Told)>,
    /// When each send was answered, and by which epoch's master.
    pub answered: BTreeMap<Number, (Epoch, u64)>,
    busy_keys: BTreeSet<u64>,
}

/// A batch that its producer has not finished with.
struct Sending {
    numbers: Vec<Number>,
    call: Call,
    first_ms: u64,
    may_be_stored: bool,
}

pub fn outgoing(number: Number, kind: Kind) -> Outgoing {
    let key = if let Kind::Ordered(key) = kind { key } else { 0 };
    Outgoing {
        fingerprint: (u128::from(number) << 64 | u128::from(mark(&number.to_string())))
            .to_le_bytes(),
        marks: Marks { key, tag: 0 },
        spread: if key == 0 { number } else { key } as u16,
        due_ms: if let Kind::Delayed(due_ms) = kind { due_ms } else { 0 },
        content: number.to_le_bytes().to_vec().into(),
        ..Outgoing::default()
    }
}

/// `kind` is that of the first message.
pub(super) fn send_call(kind: Kind, messages: Vec<Outgoing>, sequence: Option<Sequence>) -> Call {
    let deeds = messages.iter().map(|it| Deed::Store(number_in(&it.content))).collect();
    let half = Half { producer: 1, by_group: false, first_check_ms: None };
    let half = (kind == Kind::Transactional).then_some(half);
    let send = TopicRequest::Send { messages, half, sequence, created: 0, spot: false };
    Call {
        request: of_topic(if kind == Kind::Plain { PLAIN } else { BUSINESS }, send),
        deeds,
        route: if let Kind::Ordered(key) = kind { Some(key) } else { None },
    }
}

pub fn number_in(body: &[u8]) -> Number {
    Number::from_le_bytes(*body.first_chunk().expect("a body starts with a number"))
}

impl World {
    pub(super) fn send_something(&mut self) {
        let key = self.random.u64(1..=KEYS);
        let is_numbered = self.workload.has_sessions && self.random.u8(..3) == 0;
        let kind = match self.random.u8(..6) {
            0 | 1 if is_numbered => Kind::Ordered(key),
            // A key's next message is sent once the one before is answered or given up.
            0 | 1 if self.application.producers.busy_keys.insert(key) => Kind::Ordered(key),
            2 => Kind::Delayed(unix_ms(self.now_ms) + self.random.u64(..3000)),
            3 => Kind::Transactional,
            _ => Kind::Plain,
        };
        if is_numbered {
            return self.send_in_session(kind);
        }
        let mut batch = vec![kind];
        if self.workload.lags && matches!(kind, Kind::Ordered(_)) {
            for _ in 0..self.random.u8(..8) {
                batch.push(if self.random.bool() { kind } else { Kind::Unordered });
            }
        }
        self.send_batch(&batch);
    }

    pub(in crate::simulation) fn send(&mut self, kind: Kind) -> Number {
        self.send_batch(&[kind])[0]
    }

    fn send_batch(&mut self, kinds: &[Kind]) -> Vec<Number> {
        let numbers: Vec<_> = kinds.iter().map(|kind| self.new_message(*kind)).collect();
        let messages = numbers.iter().zip(kinds).map(|(it, kind)| outgoing(*it, *kind)).collect();
        let call = send_call(kinds[0], messages, None);
        let first_ms = self.now_ms;
        self.try_send(Sending { numbers: numbers.clone(), call, first_ms, may_be_stored: false });
        numbers
    }

    pub(super) fn new_message(&mut self, kind: Kind) -> Number {
        let number = self.next_id();
        self.application.producers.messages.insert(number, (kind, Told::Nothing));
        number
    }

    fn try_send(&mut self, mut sending: Sending) {
        self.call(sending.call.clone(), move |world, heard| {
            match heard {
                Heard::Reply(Reply::Sent(receipts), given) if !world.misses_answer() => {
                    for (number, receipt) in sending.numbers.iter().zip(receipts) {
                        world.note_receipt(*number, receipt, given);
                    }
                    return world.end_send(&sending);
                }
                Heard::Reply(Reply::Sent(_), _) | Heard::Unknown => sending.may_be_stored = true,
                Heard::NotDone => {}
                other => panic!("{:?} was answered {other:?}", sending.call.request),
            }
            let wait_ms = world.wait_before_repeat();
            let is_too_late = world.now_ms + wait_ms > sending.first_ms + LAST_REPEAT_MS;
            if is_too_late || world.workload.is_careless && world.random.u8(..4) == 0 {
                if !sending.may_be_stored {
                    sending.numbers.iter().for_each(|it| world.note_told(*it, Told::NotStored));
                }
                return world.end_send(&sending);
            }
            world.later(wait_ms, |world| world.try_send(sending));
        });
    }

    /// As when it arrives a moment after the timeout.
    pub(super) fn misses_answer(&mut self) -> bool {
        self.workload.is_careless && !self.application.is_ending && self.random.u8(..16) == 0
    }

    /// In a lull, a producer may sleep through the rest of it.
    pub(super) fn wait_before_repeat(&mut self) -> u64 {
        let lull_ms = self.application.lull_until_ms.saturating_sub(self.now_ms);
        if lull_ms > 0 && self.random.bool() {
            return self.random.u64(lull_ms / 2..=lull_ms);
        }
        let limit = if self.is_late(4) { 1500 } else { 100 };
        self.random.u64(10..limit)
    }

    pub(super) fn note_receipt(&mut self, number: Number, receipt: Receipt, given: (Epoch, u64)) {
        self.application.producers.answered.insert(number, given);
        match receipt {
            Receipt::Queued(slot) | Receipt::Spotted(slot, _) => {
                self.note_told(number, Told::Queued(slot))
            }
            Receipt::Withheld(ticket)
            | Receipt::Delayed { ticket, .. }
            | Receipt::Scheduled { ticket, .. } => {
                self.note_told(number, Told::Withheld);
                if self.application.producers.messages[&number].0 == Kind::Transactional {
                    self.begin_transaction(ticket);
                }
            }
        }
    }

    pub(super) fn note_told(&mut self, number: Number, told: Told) {
        self.application.producers.messages.get_mut(&number).expect("it was sent").1 = told;
    }

    fn end_send(&mut self, sending: &Sending) {
        if let Some(key) = sending.call.route {
            self.application.producers.busy_keys.remove(&key);
        }
    }
}
