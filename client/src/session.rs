//! Numbers a client's messages, and knows which send of a message group follows which.

use std::collections::{BTreeMap, HashMap};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use gimbal_proto::v1::{Message, Sequence};

use crate::{Error, id};

/// What the session needs to know of one send. Other calls have the default.
#[derive(Default)]
pub(crate) struct Batch {
    pub messages: usize,
    pub has_chosen_ids: bool,
    /// One for each of its message groups.
    pub keys: Vec<Key>,
}

pub(crate) struct Key {
    /// Of the topic and the message group.
    hash: u64,
    /// The places in the batch of its first and last message.
    first: usize,
    last: usize,
}

impl Batch {
    /// Call it before the client gives the messages their ids.
    pub fn new(topic: &str, messages: &[Message]) -> Self {
        let hasher = BuildHasherDefault::<DefaultHasher>::new();
        let mut keys = Vec::new();
        for (index, message) in messages.iter().enumerate() {
            if !message.message_group.is_empty() {
                let hash = hasher.hash_one((topic, &message.message_group));
                keys.push(Key { hash, first: index, last: index });
            }
        }
        keys.sort_unstable_by_key(|key| (key.hash, key.first));
        keys.dedup_by(|later, earlier| {
            let is_same = later.hash == earlier.hash;
            if is_same {
                earlier.last = later.last;
            }
            is_same
        });
        let has_chosen_ids = messages.iter().any(|message| !message.id.is_empty());
        Self { messages: messages.len(), has_chosen_ids, keys }
    }
}

/// Sends go by the ids of their calls.
pub(crate) struct Session {
    id: u64,
    next_number: u64,
    /// The unanswered sends of each key, with the number of the key's last message in each.
    lines: BTreeMap<(u64, u64), u64>,
    /// The keys with a failure that the application has not seen: the first send that failed, and
    /// what later ones fail with.
    blocked: HashMap<u64, (u64, Error)>,
    /// Those keys, by the send that failed. Each has a future that the application still holds.
    unseen: HashMap<u64, Vec<u64>>,
}

impl Session {
    pub fn new() -> Self {
        Self {
            id: id::random().max(1),
            next_number: 1,
            lines: BTreeMap::new(),
            blocked: HashMap::new(),
            unseen: HashMap::new(),
        }
    }

    /// Gives the number of its first message, and the error that it must fail with, if any.
    pub fn add(&mut self, call: u64, batch: &Batch) -> (u64, Option<Error>) {
        let (first, mut blocked_by) = (self.next_number, None);
        self.next_number += batch.messages as u64;
        for key in &batch.keys {
            match self.blocked.get(&key.hash) {
                Some((_, error)) => blocked_by = Some(error.clone()),
                None => _ = self.lines.insert((key.hash, call), first + key.last as u64),
            }
        }
        (first, blocked_by)
    }

    /// For one attempt, but for its numbers and its age.
    pub fn sequence(&self, call: u64, batch: &Batch) -> Sequence {
        let mut after = Vec::new();
        for key in &batch.keys {
            // A key's messages in one batch are stored together, so only the first has to wait.
            if let Some((_, number)) = self.lines.range((key.hash, 0)..(key.hash, call)).next_back()
            {
                after.resize(batch.messages, 0);
                after[key.first] = *number;
            }
        }
        let has_chosen_ids = batch.has_chosen_ids;
        Sequence { session: self.id, after, has_chosen_ids, ..Sequence::default() }
    }

    /// The next send of each of its keys.
    pub fn successors(&self, call: u64, batch: &Batch) -> impl Iterator<Item = u64> {
        batch.keys.iter().filter_map(move |key| self.behind(key.hash, call).next())
    }

    pub fn stored(&mut self, call: u64, batch: &Batch) {
        for key in &batch.keys {
            self.lines.remove(&(key.hash, call));
        }
    }

    /// Gives the sends that must fail with it. If the application is still to see the failure, the
    /// next sends of its keys fail with `error` until [`Self::seen`].
    pub fn failed(
        &mut self,
        call: u64,
        batch: &Batch,
        error: &Error,
        is_awaited: bool,
    ) -> Vec<u64> {
        let mut followers = Vec::new();
        for key in &batch.keys {
            // In this key it has only followed an earlier failure, whose retry must get through.
            if self.lines.remove(&(key.hash, call)).is_none() {
                continue;
            }
            for follower in Vec::from_iter(self.behind(key.hash, call)) {
                self.lines.remove(&(key.hash, follower));
                followers.push(follower);
            }
            if is_awaited && self.blocked.get(&key.hash).is_none_or(|(other, _)| call < *other) {
                self.blocked.insert(key.hash, (call, error.clone()));
                self.unseen.entry(call).or_default().push(key.hash);
            }
        }
        followers
    }

    pub fn seen(&mut self, call: u64) {
        for key in self.unseen.remove(&call).unwrap_or_default() {
            if self.blocked.get(&key).is_some_and(|(first, _)| *first == call) {
                self.blocked.remove(&key);
            }
        }
    }

    fn behind(&self, key: u64, call: u64) -> impl Iterator<Item = u64> {
        self.lines.range((key, call + 1)..=(key, u64::MAX)).map(|(&(_, call), _)| call)
    }
}
