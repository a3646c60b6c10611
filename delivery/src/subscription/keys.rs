use std::cmp::Reverse;
use std::collections::VecDeque;

use gimbal_store::record::{Followers, Placed, Slot};
use imbl::{OrdMap, OrdSet};

use crate::counting::ByQueue;

/// A message group's hash, and the queue that its messages are in.
pub(crate) type KeyId = (u64, u16);

/// Keys by how many messages wait behind their first, the most first.
pub(crate) type Ranking = OrdSet<(Reverse<u64>, KeyId)>;

/// The keys that have a message open, or followers that the cursor has passed. A blocked key costs
/// this entry, however long its backlog is: the followers are found again in the queue's index.
#[derive(Clone, Default, PartialEq)]
pub(crate) struct Keys {
    pub by_id: OrdMap<KeyId, Key>,
    /// Those with followers and nothing open, each with where its followers begin. They take turns,
    /// so that a hot key starves no other.
    pub ready: OrdMap<u64, (KeyId, u64)>,
    pub last_turn: u64,
    /// Those with an open message and others behind it.
    pub blocked: Ranking,
    pub parked: Ranking,
    pub backlogs: ByQueue,
}

#[derive(Clone, Default, PartialEq)]
pub(crate) struct Key {
    /// The offsets of its open messages. Only the first can be delivered again.
    pub open: VecDeque<u64>,
    pub backlog: u64,
    /// No follower comes before this offset.
    pub next: u64,
    pub turn: Option<u64>,
    pub is_parked: bool,
}

/// The key of the messages that have none, in a group that keeps each queue's order.
pub(crate) const QUEUE_KEY: u64 = u64::MAX;

/// The key that the message was sent with, and has in the index.
pub(crate) fn own_key(key: u64) -> u64 {
    if key == QUEUE_KEY { 0 } else { key }
}

pub(crate) fn key_of(message: &Placed) -> Option<KeyId> {
    (message.marks.key != 0).then_some((message.marks.key, message.slot.queue))
}

impl Keys {
    pub fn head(&self, id: KeyId) -> Option<Slot> {
        self.by_id.get(&id)?.open.front().map(|&offset| Slot { queue: id.1, offset })
    }

    /// Says whether it is the key's first.
    pub fn open(&mut self, id: KeyId, offset: u64) -> bool {
        self.change(id, |key| {
            key.open.push_back(offset);
            key.open.len() == 1
        })
    }

    /// Gives the message that has become the key's first, if any.
    pub fn settle(&mut self, id: KeyId, offset: u64) -> Option<Slot> {
        self.change(id, |key| {
            let place = key.open.iter().position(|open| *open == offset).expect("it was open");
            key.open.remove(place);
            key.open.front().filter(|_| place == 0).map(|&offset| Slot { queue: id.1, offset })
        })
    }

    pub fn follow(&mut self, Followers { key, next, count }: Followers) {
        self.change((key, next.queue), |key| {
            (key.backlog, key.next) = (key.backlog - count, next.offset)
        });
    }

    pub fn forget_followers(&mut self, id: KeyId) {
        self.change(id, |key| (key.backlog, key.next) = (0, 0));
    }

    pub fn defer(&mut self, Followers { key, next, count }: Followers) {
        self.change((key, next.queue), |key| {
            if key.backlog == 0 {
                key.next = next.offset;
            }
            key.backlog += count;
        });
    }

    pub fn set_parked(&mut self, id: KeyId, is_parked: bool) {
        self.change(id, |key| key.is_parked = is_parked);
    }

    /// Leaves none of them parked.
    pub fn rebuild_indexes(&mut self) {
        let by_id = std::mem::take(&mut self.by_id);
        *self = Self { last_turn: self.last_turn, ..Self::default() };
        for (id, key) in by_id {
            self.ready.extend(key.turn.map(|turn| (turn, (id, key.next))));
            self.change(id, |new| *new = Key { is_parked: false, ..key });
        }
    }

    fn change<T>(&mut self, id: KeyId, change: impl FnOnce(&mut Key) -> T) -> T {
        let (known, mut new) = (self.by_id.get_mut(&id), Key::default());
        let is_new = known.is_none();
        let key = known.unwrap_or(&mut new);
        let (backlog, next, ranks) = (key.backlog, key.next, key.ranks());
        let result = change(key);

        if key.backlog != backlog {
            let total = self.backlogs.get_mut(id.1);
            *total = *total + key.backlog - backlog;
        }
        let rankings = [&mut self.blocked, &mut self.parked];
        for ((ranking, before), after) in rankings.into_iter().zip(ranks).zip(key.ranks()) {
            if before != after {
                before.map(|length| ranking.remove(&(Reverse(length), id)));
                ranking.extend(after.map(|length| (Reverse(length), id)));
            }
        }
        if !key.open.is_empty() || key.backlog == 0 {
            key.turn.take().map(|turn| self.ready.remove(&turn));
        } else if key.turn.is_none() || key.next != next {
            self.last_turn += u64::from(key.turn.is_none());
            self.ready.insert(*key.turn.get_or_insert(self.last_turn), (id, key.next));
        }
        match (is_new, key.open.is_empty() && key.backlog == 0) {
            (true, false) => _ = self.by_id.insert(id, new),
            (false, true) => _ = self.by_id.remove(&id),
            _ => {}
        }
        result
    }
}

impl Key {
    /// How many messages wait behind its first, if that is open.
    pub fn behind_head(&self) -> Option<u64> {
        (self.open.len() as u64).checked_sub(1).map(|open| open + self.backlog)
    }

    /// Among the blocked keys, and among the parked ones.
    fn ranks(&self) -> [Option<u64>; 2] {
        let length = self.behind_head();
        [length.filter(|length| *length > 0), length.filter(|_| self.is_parked)]
    }
}
