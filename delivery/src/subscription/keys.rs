use std::collections::{BTreeMap, VecDeque};

use gimbal_store::record::{Followers, Placed, Slot};

/// A message group's hash, and the queue that its messages are in.
pub(crate) type KeyId = (u64, u16);

/// The keys that have a message open, or followers that the cursor has passed. A blocked key costs
/// this entry, however long its backlog is: the followers are found again in the queue's index.
#[derive(Clone, Default)]
pub(crate) struct Keys {
    pub by_id: BTreeMap<KeyId, Key>,
    /// Those with followers and nothing open. They take turns, so that a hot key starves no other.
    pub ready: BTreeMap<u64, KeyId>,
    pub last_turn: u64,
}

#[derive(Clone, Default)]
pub(crate) struct Key {
    /// The offsets of its open messages. Only the first can be delivered again.
    pub open: VecDeque<u64>,
    pub backlog: u64,
    /// No follower comes before this offset.
    pub next: u64,
    pub turn: Option<u64>,
}

pub(crate) fn key_of(message: &Placed) -> Option<KeyId> {
    (message.marks.key != 0).then_some((message.marks.key, message.slot.queue))
}

impl Keys {
    pub fn head(&self, id: KeyId) -> Option<Slot> {
        self.by_id.get(&id)?.open.front().map(|&offset| Slot { queue: id.1, offset })
    }

    pub fn open(&mut self, id: KeyId, offset: u64) {
        self.change(id, |key| key.open.push_back(offset));
    }

    pub fn settle(&mut self, id: KeyId, offset: u64) {
        self.change(id, |key| {
            key.open.remove(key.open.iter().position(|open| *open == offset).expect("it was open"));
        });
    }

    pub fn follow(&mut self, Followers { key, next, count }: Followers) {
        self.change((key, next.queue), |key| {
            (key.backlog, key.next) = (key.backlog - count, next.offset)
        });
    }

    pub fn defer(&mut self, Followers { key, next, count }: Followers) {
        self.change((key, next.queue), |key| {
            if key.backlog == 0 {
                key.next = next.offset;
            }
            key.backlog += count;
        });
    }

    fn change(&mut self, id: KeyId, change: impl FnOnce(&mut Key)) {
        let key = self.by_id.entry(id).or_default();
        change(key);
        if !key.open.is_empty() || key.backlog == 0 {
            key.turn.take().map(|turn| self.ready.remove(&turn));
        } else if key.turn.is_none() {
            self.last_turn += 1;
            self.ready.insert(*key.turn.insert(self.last_turn), id);
        }
        if key.open.is_empty() && key.backlog == 0 {
            self.by_id.remove(&id);
        }
    }
}
