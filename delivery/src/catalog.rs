//! The topics and groups that the log has named.

use std::collections::BTreeMap;

use gimbal_store::Position;
use gimbal_store::record::{GroupDefinition, TopicDefinition};
use serde::{Deserialize, Serialize};

/// A group's dead letters are the topic of this name and the group's.
pub const DEAD_LETTER_PREFIX: &str = "%DLQ%";

/// Things by id and by name. An id is an index.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Catalog<T> {
    pub items: Vec<T>,
    pub ids: BTreeMap<String, u32>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Topic {
    pub definition: TopicDefinition,
    /// Each queue's next offset.
    pub ends: Vec<u64>,
    pub first_stored_ms: Option<u64>,
    /// Only dead letters are ever removed, and their topic has one queue.
    pub removed: Ranges,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Group {
    pub definition: GroupDefinition,
    pub created_at: Position,
    pub created_ms: u64,
}

/// A set of offsets, as the start and end of each run.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Ranges(BTreeMap<u64, u64>);

impl<T> Catalog<T> {
    pub fn find(&self, name: &str) -> Option<(u32, &T)> {
        self.ids.get(name).map(|id| (*id, &self.items[*id as usize]))
    }

    pub fn next_id(&self) -> u32 {
        self.items.len() as u32
    }

    pub fn add(&mut self, name: String, item: T) {
        self.ids.insert(name, self.next_id());
        self.items.push(item);
    }
}

impl<T> Default for Catalog<T> {
    fn default() -> Self {
        Self { items: Vec::new(), ids: BTreeMap::new() }
    }
}

impl<T> std::ops::Index<u32> for Catalog<T> {
    type Output = T;

    fn index(&self, id: u32) -> &T {
        &self.items[id as usize]
    }
}

impl Topic {
    pub fn new(definition: TopicDefinition) -> Self {
        let ends = vec![0; definition.queues.into()];
        Self { definition, ends, first_stored_ms: None, removed: Ranges::default() }
    }
}

impl Ranges {
    /// The first offset from this one on that is not in the set.
    pub fn skip(&self, offset: u64) -> u64 {
        self.0.range(..=offset).next_back().map_or(offset, |(_, end)| offset.max(*end))
    }

    pub fn contains(&self, offset: u64) -> bool {
        self.skip(offset) != offset
    }

    /// It must not be in the set yet.
    pub fn insert(&mut self, offset: u64) {
        let end = self.0.remove(&(offset + 1)).unwrap_or(offset + 1);
        let before = self.0.range(..offset).next_back().filter(|(_, end)| **end == offset);
        self.0.insert(before.map_or(offset, |(start, _)| *start), end);
    }

    pub fn count(&self) -> u64 {
        self.0.iter().map(|(start, end)| end - start).sum()
    }
}
