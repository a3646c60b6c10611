//! The topics and groups that the log has named.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use gimbal_store::Position;
use gimbal_store::record::{GroupDefinition, Order, Slot, TopicDefinition};
use imbl::OrdMap;

/// A group's dead letters are the topic of this name and the group's.
pub const DEAD_LETTER_PREFIX: &str = "%DLQ%";
/// Likewise the queue through which its classic consumers get their retries.
pub const RETRY_PREFIX: &str = "%RETRY%";

/// Far more than are deleted while some router has yet to hear of the first.
const MAX_DELETED: usize = 1000;

/// Things by id and by name.
#[derive(Clone)]
pub(crate) struct Catalog<T> {
    pub items: OrdMap<u32, Arc<T>>,
    pub ids: OrdMap<String, u32>,
    pub next_id: u32,
    /// Names and revisions, which a router that is behind must not bring back.
    pub deleted: VecDeque<(String, u64)>,
}

#[derive(Clone)]
pub(crate) struct Topic {
    pub definition: TopicDefinition,
    /// Each queue's first retained offset, and its next one.
    pub starts: Vec<u64>,
    pub ends: Vec<u64>,
    /// Of all the records that were ever published to it.
    pub bytes: u64,
    /// Messages that expired while no group read the topic.
    pub expired: u64,
    pub first_stored_ms: Option<u64>,
    /// Only dead letters are ever removed, and their topic has one queue.
    pub removed: Ranges,
    /// Those of them that were not redriven.
    pub purged: Ranges,
}

#[derive(Clone)]
pub(crate) struct Group {
    pub definition: GroupDefinition,
    pub created_at: Position,
    pub created_ms: u64,
    /// A classic consumer of it has consumed in order.
    pub has_locked: bool,
}

impl Group {
    pub fn order(&self) -> Order {
        self.definition.policy.order.unwrap_or(if self.has_locked {
            Order::Queue
        } else {
            Order::Key
        })
    }
}

/// A set of offsets, as the start and end of each run.
#[derive(Clone, Default)]
pub(crate) struct Ranges {
    pub runs: BTreeMap<u64, u64>,
    count: u64,
}

impl<T: Clone> Catalog<T> {
    pub fn find(&self, name: &str) -> Option<(u32, &T)> {
        self.ids.get(name).map(|id| (*id, &self[*id]))
    }

    pub fn get_mut(&mut self, id: u32) -> Option<&mut T> {
        self.items.get_mut(&id).map(Arc::make_mut)
    }

    pub fn add(&mut self, name: String, item: T) {
        self.ids.insert(name, self.next_id);
        self.items.insert(self.next_id, Arc::new(item));
        self.next_id += 1;
    }

    pub fn remove(&mut self, name: String, revision: u64) {
        let id = self.give_up_name(name, revision);
        self.items.remove(&id);
    }

    pub fn rename(&mut self, name: String, revision: u64, new_name: String) {
        let id = self.give_up_name(name, revision);
        self.ids.insert(new_name, id);
    }

    fn give_up_name(&mut self, name: String, revision: u64) -> u32 {
        let id = self.ids.remove(&name).expect("a record names only what exists");
        self.deleted.push_back((name, revision));
        self.deleted.drain(..self.deleted.len().saturating_sub(MAX_DELETED));
        id
    }

    /// Revision 0 is of what the log makes by itself, which may come back.
    pub fn was_deleted(&self, name: &str, revision: u64) -> bool {
        revision > 0 && self.deleted.iter().any(|(it, last)| it == name && revision <= *last)
    }
}

impl<T> Default for Catalog<T> {
    fn default() -> Self {
        Self { items: OrdMap::new(), ids: OrdMap::new(), next_id: 0, deleted: VecDeque::new() }
    }
}

impl<T> std::ops::Index<u32> for Catalog<T> {
    type Output = T;

    fn index(&self, id: u32) -> &T {
        &self.items[&id]
    }
}

impl Topic {
    pub fn new(definition: TopicDefinition) -> Self {
        let ends = vec![0; definition.queues.into()];
        let (starts, removed, purged) = (ends.clone(), Ranges::default(), Ranges::default());
        Self {
            definition,
            starts,
            ends,
            bytes: 0,
            expired: 0,
            first_stored_ms: None,
            removed,
            purged,
        }
    }

    pub fn retained(&self) -> u64 {
        let lengths = self.ends.iter().zip(&self.starts).map(|(end, start)| end - start);
        lengths.sum::<u64>() - self.removed.count()
    }

    /// A queue's first retained offset, and its next.
    pub fn bounds(&self, queue: u16) -> (u64, u64) {
        (self.starts[usize::from(queue)], self.ends[usize::from(queue)])
    }

    pub fn retains(&self, Slot { queue, offset }: Slot) -> bool {
        let bounds = (queue < self.definition.queues).then(|| self.bounds(queue));
        bounds.is_some_and(|(start, end)| (start..end).contains(&offset))
            && !self.removed.contains(offset)
    }

    /// Says how many messages it loses.
    pub fn trim(&mut self, queue: u16, start: u64) -> u64 {
        let old_start = &mut self.starts[usize::from(queue)];
        let passed = start.saturating_sub(*old_start);
        *old_start += passed;
        let removed = self.removed.count();
        self.removed.forget_before(start);
        self.purged.forget_before(start);
        passed - (removed - self.removed.count())
    }
}

impl Ranges {
    pub fn new(runs: BTreeMap<u64, u64>) -> Self {
        Self { count: runs.iter().map(|(start, end)| end - start).sum(), runs }
    }

    /// The first offset from this one on that is not in the set.
    pub fn skip(&self, offset: u64) -> u64 {
        self.runs.range(..=offset).next_back().map_or(offset, |(_, end)| offset.max(*end))
    }

    /// The start of the run that has this offset, if any has.
    pub fn run_start(&self, offset: u64) -> Option<u64> {
        let (start, end) = self.runs.range(..=offset).next_back()?;
        (offset < *end).then_some(*start)
    }

    pub fn contains(&self, offset: u64) -> bool {
        self.skip(offset) != offset
    }

    /// It must not be in the set yet.
    pub fn insert(&mut self, offset: u64) {
        self.count += 1;
        let end = self.runs.remove(&(offset + 1)).unwrap_or(offset + 1);
        let before = self.runs.range(..offset).next_back().filter(|(_, end)| **end == offset);
        self.runs.insert(before.map_or(offset, |(start, _)| *start), end);
    }

    fn forget_before(&mut self, offset: u64) {
        let end = self.skip(offset);
        let mut kept = self.runs.split_off(&offset);
        kept.extend((end > offset).then_some((offset, end)));
        let forgotten = std::mem::replace(&mut self.runs, kept);
        self.count -= forgotten.iter().map(|(start, end)| offset.min(*end) - start).sum::<u64>();
    }

    pub fn count(&self) -> u64 {
        self.count
    }
}
