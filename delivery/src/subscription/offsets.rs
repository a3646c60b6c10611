//! A subscription that classic consumers read. Its cursors are their committed offsets, and only
//! what they have sent back is open, which may be before its offset is committed.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use gimbal_store::record::{Doubt, FilterKey, FilterText, Placed, Reading, Slot};

use super::{KeyId, Phase, Subscription, Sweep};
use crate::crew::CrewFilter;
use crate::effort;

#[derive(Clone, Default)]
pub(crate) struct Offsets {
    /// Queues whose start is still for a consumer to say.
    pub unplaced: BTreeSet<u16>,
    /// Queues that were reset, and that nobody has pulled at their new place yet.
    pub moved: BTreeSet<u16>,
    pub doubts: BTreeMap<u16, Doubt>,
    /// Empty unless members have differed in their filters. Then each cursor is the lowest of these.
    pub by_filter: BTreeMap<FilterKey, (Arc<CrewFilter>, Arc<Vec<u64>>)>,
}

impl Offsets {
    /// For every filter.
    pub(super) fn place(&mut self, Slot { queue, offset }: Slot) {
        for (_, offsets) in self.by_filter.values_mut() {
            Arc::make_mut(offsets)[usize::from(queue)] = offset;
        }
    }

    /// Until a consumer has followed, its commits tell of where it was before.
    pub(super) fn note_move(&mut self, slot: Slot) {
        self.unplaced.remove(&slot.queue);
        self.doubts.remove(&slot.queue);
        self.moved.insert(slot.queue);
        self.place(slot);
    }

    fn lowest(&self, queue: usize, starts: &[u64]) -> u64 {
        let lowest = self.by_filter.values().map(|(_, offsets)| offsets[queue]).min();
        lowest.expect("it has filters").max(starts[queue])
    }
}

impl Subscription {
    pub(super) fn switch(&mut self, to: Reading, starts: &[u64]) -> Option<Sweep> {
        self.generation += 1;
        self.offsets = match to {
            Reading::Leases => None,
            Reading::Offsets => Some(Offsets::default()),
            Reading::OffsetsToCome => {
                let unplaced = (0..starts.len() as u16).collect();
                Some(Offsets { unplaced, ..Offsets::default() })
            }
        };
        let key = self.offsets.is_some().then(KeyId::default);
        let is_empty = self.open.is_empty() && self.keys.by_id.is_empty();
        (!is_empty).then(|| Sweep::Switch {
            starts: starts.into(),
            key,
            slot: Some(Slot::default()),
        })
    }

    /// An offset cannot leave a key's messages behind and keep them in order.
    pub(super) fn go_back_to_key(&mut self, id: KeyId, start: u64) {
        let (waiting, cursor) = (&self.keys.by_id[&id], &mut self.cursors[usize::from(id.1)]);
        let follower = (waiting.backlog > 0).then_some(waiting.next.max(start));
        let retained = waiting.open.iter().copied().filter(|offset| *offset >= start);
        *cursor = retained.chain(follower).fold(*cursor, u64::min);
        self.effort += effort::CHANGE;
        self.keys.forget_followers(id);
    }

    pub fn has_offsets_by_filter(&self) -> bool {
        self.offsets.as_ref().is_some_and(|it| !it.by_filter.is_empty())
    }

    /// Where the members with this filter go on.
    pub fn offset_for(&self, filter: Option<FilterKey>, queue: u16) -> u64 {
        let own = self.offsets.as_ref().zip(filter).and_then(|(it, key)| it.by_filter.get(&key));
        let queue = usize::from(queue);
        own.map_or(0, |(_, offsets)| offsets[queue]).max(self.cursors[queue])
    }

    pub(super) fn offsets_mut(&mut self) -> &mut Offsets {
        self.offsets.as_mut().expect("it is switched before it commits")
    }

    pub(super) fn commit(&mut self, slot: Slot) {
        self.offsets_mut().place(slot);
        self.offsets_mut().moved.remove(&slot.queue);
        match self.offsets_mut().unplaced.remove(&slot.queue) {
            true => self.cursors[usize::from(slot.queue)] = slot.offset,
            false => self.advance(slot.queue.into(), slot.offset),
        }
    }

    pub(super) fn move_consumers(&mut self, slot: Slot) {
        self.generation += 1;
        self.offsets_mut().note_move(slot);
        self.cursors[usize::from(slot.queue)] = slot.offset;
    }

    pub(super) fn commit_for(&mut self, filters: &[FilterKey], slot: Slot, starts: &[u64]) {
        let (offsets, queue) = (self.offsets_mut(), usize::from(slot.queue));
        for filter in filters {
            let (_, own) = offsets.by_filter.get_mut(filter).expect("it is added first");
            Arc::make_mut(own)[queue] = slot.offset;
        }
        let lowest = offsets.lowest(queue, starts);
        self.effort += filters.len() as u64 * effort::CHANGE;
        self.advance(queue, lowest);
    }

    pub(super) fn add_filter(&mut self, text: &FilterText) {
        let (filter, own) = (CrewFilter::new(text), Arc::new(self.cursors.clone()));
        self.effort += 8 * own.len() as u64;
        self.offsets_mut().by_filter.insert(filter.key, (filter, own));
    }

    pub(super) fn remove_filter(&mut self, filter: FilterKey, starts: &[u64]) {
        self.offsets_mut().by_filter.remove(&filter);
        let left = self.offsets_mut().by_filter.len();
        self.effort += (left * starts.len()) as u64 * effort::VISIT;
        for queue in 0..starts.len() {
            let lowest = self.offsets_mut().lowest(queue, starts);
            self.advance(queue, lowest);
        }
        if left == 1 {
            self.offsets_mut().by_filter.clear();
        }
    }

    pub(super) fn doubt(&mut self, queue: u16, doubt: Option<Doubt>) {
        let doubts = &mut self.offsets_mut().doubts;
        match doubt {
            Some(doubt) => doubts.insert(queue, doubt),
            None => doubts.remove(&queue),
        };
    }

    fn advance(&mut self, queue: usize, offset: u64) {
        let passed = offset.saturating_sub(std::mem::replace(&mut self.cursors[queue], offset));
        self.counts.delivered += passed;
        self.counts.acknowledged += passed;
    }

    pub(super) fn take_sent_back(&mut self, message: Placed, attempts: u32, retry_ms: u64) {
        self.reopen(message, |open| {
            (open.at, open.attempt) = (message.at, attempts);
            open.phase = Phase::Waiting { until_ms: retry_ms };
        });
    }

    /// Its copy in the retry queue stands for it from now on.
    pub fn pass_to_retry_queue(&mut self, slot: Slot) {
        self.take_back(slot);
        self.settle(slot);
    }

    pub fn due_by(&self, now_ms: u64) -> impl Iterator<Item = Slot> {
        let due = move |filter| {
            self.due.range((filter, 0, Slot::default())..(filter, now_ms + 1, Slot::default()))
        };
        self.filters_owed().flat_map(due).map(|(.., slot)| *slot)
    }
}
