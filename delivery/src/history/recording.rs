//! Keeps a subscription's history up to date, as records are applied.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use gimbal_store::Position;
use gimbal_store::record::{Consumption, FilterKey, FilterText, Slot};

use super::{
    FilterSet, History, MAX_FILTER_SETS, MAX_STRETCHES, MIN_STRETCHES, Outcome, PresentFilters,
};
use crate::catalog::Topic;
use crate::crew::{Crew, CrewFilter};
use crate::subscription::{Subscription, own_key};
use crate::{RETRY_PREFIX, effort};

/// A larger set of filters counts as unknown.
const MAX_SET_FILTERS: usize = 32;
const MAX_SET_BYTES: usize = 32 << 10;
/// With more open messages or keys than this, they are not told apart from the settled ones.
const MAX_ITEMISED: usize = 1024;

/// The messages before a queue's cursor that are not settled.
#[derive(Default)]
struct Unsettled {
    /// Runs of open messages.
    open: Vec<Range<u64>>,
    /// Keys, each with where its followers begin.
    keys: Vec<(u64, u64)>,
    /// In place of those two: any message from here on may be one.
    anywhere_from: Option<u64>,
}

impl Subscription {
    /// Call it before the consumption is applied.
    pub fn record(
        &mut self,
        consumption: &Consumption,
        topic: &Topic,
        crew: Option<&Crew>,
        position: Position,
    ) {
        match consumption {
            Consumption::HandedOut(_) => self.record_members(),
            Consumption::Reset { cursors, .. } => self.record_reset(cursors, topic, position),
            Consumption::Committed(slot) => {
                self.record_classic_members(topic, crew);
                self.record_commit(*slot, position);
                // Only a tool, or a consumer that sends no heartbeat, commits for a group without any.
                if crew.is_none_or(|crew| crew.count_readers(&topic.definition.name) == 0)
                    && !topic.definition.name.starts_with(RETRY_PREFIX)
                {
                    self.record_unwitnessed(*slot);
                }
            }
            Consumption::CommittedFor { .. } | Consumption::Moved(_) => {
                self.record_classic_members(topic, crew)
            }
            _ => {}
        }
    }

    /// Notes the filters of the members that take leases, if there are any.
    pub fn record_members(&mut self) {
        let live = &self.members.filters;
        let is_unchanged = |set: &FilterSet| set.iter().map(|filter| &filter.key).eq(live.keys());
        if live.is_empty() || self.history.present_filters().is_some_and(is_unchanged) {
            return;
        }
        let texts = Vec::from_iter(live.iter().map(|(key, live)| (*key, live.text.clone())));
        let filters = Vec::from_iter(texts.iter().map(|(key, text)| (*key, &**text)));
        self.record_filters(&filters, None);
    }

    fn record_classic_members(&mut self, topic: &Topic, crew: Option<&Crew>) {
        let live = crew.into_iter().flat_map(|crew| crew.live_filters(&topic.definition.name));
        let mut filters =
            Vec::from_iter(live.take(MAX_SET_FILTERS + 1).map(|filter| (filter.key, &filter.text)));
        if filters.is_empty() {
            return;
        }
        // A pull consumer may give any filter with each pull, and commit any offset.
        if !crew.is_some_and(Crew::has_push_consumer) {
            filters.clear();
        }
        // What was pulled by the old filters may be committed later, however far it reaches.
        self.record_filters(&filters, Some(&topic.ends));
    }

    /// No filters stand for unknown ones. The old ones have read up to `reached`, or else the cursors.
    fn record_filters(&mut self, filters: &[(FilterKey, &FilterText)], reached: Option<&[u64]>) {
        let bytes: usize = filters.iter().map(|(_, text)| text.text().len()).sum();
        let is_known = (1..=MAX_SET_FILTERS).contains(&filters.len()) && bytes <= MAX_SET_BYTES;
        let is_same = |set: &FilterSet| {
            set.iter().map(|filter| &filter.key).eq(filters.iter().map(|(key, _)| key))
        };
        let is_unchanged = match self.history.present_filters() {
            Some(present) => is_same(present),
            None => !is_known && self.history.present == PresentFilters::Unknown,
        };
        if is_unchanged {
            return;
        }
        let (limit, mut unsettled) = (self.stretch_limit(), self.unsettled());
        let history = Arc::make_mut(&mut self.history);
        let before = history.present;
        history.present = match history.filter_sets.iter().position(is_same) {
            _ if !is_known => PresentFilters::Unknown,
            Some(index) => PresentFilters::Set(index as u8),
            None => history.add_filter_set(filters, limit),
        };
        if before == PresentFilters::NoneYet {
            return;
        }
        let (old, new) = (before.outcome(), history.present.outcome());
        let either = |outcome| match (outcome, new) {
            (Outcome::Read(bits), Outcome::Read(bit)) => Outcome::Read(bits | bit),
            (Outcome::Read(_), _) => Outcome::Unknown,
            _ => outcome,
        };
        for (queue, &cursor) in (0..).zip(&self.cursors) {
            let end = reached.map_or(cursor, |reached| reached[usize::from(queue)]);
            if end == 0 {
                continue;
            }
            let past = history.queues.entry(queue).or_default();
            past.forget_from(end, limit);
            past.change(0..end, limit, |was| if was == Outcome::Present { old } else { was });
            let Unsettled { mut open, keys, anywhere_from } =
                unsettled.remove(&queue).unwrap_or_default();
            let followers = keys.iter().map(|(_, next)| *next).chain(anywhere_from);
            open.push(followers.fold(cursor, u64::min)..end);
            for range in open {
                past.change(range, limit, either);
                self.effort += effort::LOOKUP + effort::VISIT * past.stretches.len() as u64;
            }
        }
    }

    fn record_reset(&mut self, cursors: &[Slot], topic: &Topic, position: Position) {
        let (limit, mut unsettled) = (self.stretch_limit(), self.unsettled());
        let history = Arc::make_mut(&mut self.history);
        for &Slot { queue, offset: to } in cursors {
            let (cursor, past) =
                (self.cursors[usize::from(queue)], history.queues.entry(queue).or_default());
            let Unsettled { mut open, keys, anywhere_from } =
                unsettled.remove(&queue).unwrap_or_default();
            let passed_end = cursor.min(to);
            let mut unknown_from = anywhere_from.unwrap_or(passed_end);
            for (key, next) in keys.into_iter().filter(|(_, next)| *next < passed_end) {
                if past.dropped_keys.len() < limit {
                    past.dropped_keys.push((key, next..passed_end));
                } else {
                    unknown_from = unknown_from.min(next);
                }
            }
            past.change(unknown_from..passed_end, limit, |_| Outcome::Unknown);
            open.push(cursor..to);
            for range in open {
                past.change(range, limit, |_| Outcome::Dropped);
                self.effort += effort::LOOKUP + effort::VISIT * past.stretches.len() as u64;
            }
            past.forget_from(to, limit);
            if to < cursor {
                past.note_replay(to, position, limit);
            }
            past.dropped_keys.retain(|(_, range)| range.end > topic.bounds(queue).0);
        }
    }

    fn record_commit(&mut self, Slot { queue, offset }: Slot, position: Position) {
        let is_start = self.offsets.as_ref().is_some_and(|it| it.unplaced.contains(&queue));
        if !is_start && offset >= self.cursors[usize::from(queue)] {
            return;
        }
        let limit = self.stretch_limit();
        let past = Arc::make_mut(&mut self.history).queues.entry(queue).or_default();
        past.forget_from(offset, limit);
        if is_start {
            past.change(0..offset, limit, |_| Outcome::BeforeStart);
        } else {
            past.note_replay(offset, position, limit);
        }
    }

    fn record_unwitnessed(&mut self, Slot { queue, offset }: Slot) {
        let (passed, limit) = (self.cursors[usize::from(queue)]..offset, self.stretch_limit());
        let past = Arc::make_mut(&mut self.history).queues.entry(queue).or_default();
        past.change(passed, limit, |was| {
            if was == Outcome::BeforeStart { was } else { Outcome::Unknown }
        });
    }

    /// A dead letter is read again, by the present filters.
    pub fn record_redrive(&mut self, Slot { queue, offset }: Slot) {
        if self.history.queues.get(&queue).is_some_and(|it| it.outcome(offset) != Outcome::Present)
        {
            let limit = self.stretch_limit();
            let past = Arc::make_mut(&mut self.history).queues.entry(queue).or_default();
            past.change(offset..offset + 1, limit, |_| Outcome::Present);
            self.effort += effort::VISIT * past.stretches.len() as u64;
        }
    }

    fn stretch_limit(&self) -> usize {
        MIN_STRETCHES.max(MAX_STRETCHES / self.cursors.len())
    }

    fn unsettled(&mut self) -> BTreeMap<u16, Unsettled> {
        let mut queues = BTreeMap::<u16, Unsettled>::new();
        if self.open.len().max(self.keys.by_id.len()) > MAX_ITEMISED {
            let (firsts, spent) = self.first_unsettled(self.cursors.clone());
            self.effort += spent;
            for (queue, first) in (0..).zip(firsts) {
                queues.entry(queue).or_default().anywhere_from = Some(first);
            }
            return queues;
        }
        self.effort += (self.open.len() + self.keys.by_id.len()) as u64 * effort::LOOKUP;
        for &Slot { queue, offset } in self.open.keys() {
            let runs = &mut queues.entry(queue).or_default().open;
            match runs.last_mut() {
                Some(run) if run.end == offset => run.end += 1,
                _ => runs.push(offset..offset + 1),
            }
        }
        for (&(key, queue), waiting) in self.keys.by_id.iter().filter(|(_, key)| key.backlog > 0) {
            queues.entry(queue).or_default().keys.push((own_key(key), waiting.next));
        }
        queues
    }
}

impl History {
    /// Once all places are taken, it takes the one after the present set's.
    fn add_filter_set(
        &mut self,
        filters: &[(FilterKey, &FilterText)],
        limit: usize,
    ) -> PresentFilters {
        let set = filters.iter().map(|(_, text)| CrewFilter::new(text)).collect();
        if self.filter_sets.len() < MAX_FILTER_SETS {
            self.filter_sets.push(set);
            return PresentFilters::Set(self.filter_sets.len() as u8 - 1);
        }
        let index = match self.present {
            PresentFilters::Set(present) => (present + 1) % MAX_FILTER_SETS as u8,
            PresentFilters::Unknown | PresentFilters::NoneYet => 0,
        };
        self.filter_sets[usize::from(index)] = set;
        for past in self.queues.values_mut() {
            past.change(0..u64::MAX, limit, |outcome| match outcome {
                Outcome::Read(bits) if bits & (1 << index) != 0 => Outcome::Unknown,
                _ => outcome,
            });
        }
        PresentFilters::Set(index)
    }
}
