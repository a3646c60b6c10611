//! How many messages a reset would replay and drop, of those that the group's filters want.

use std::ops::Range;
use std::sync::Arc;

use gimbal_store::record::{FilterText, Placed, Slot, SubscriptionId, TopicId};
use gimbal_store::{Cold, Entry};

use super::unfinished::Progress;
use super::{Stop, classic, definitions, lag};
use crate::crew::CrewFilter;
use crate::subscription::Subscription;
use crate::{CountedBy, Filter, Refusal, Reply, ResetCounts, Turn, effort};

/// What one count may spend on looking at messages, which is about 250,000 by their tags, and how
/// often it may wait for the disk. It takes the rest to be wanted.
const MAX_EFFORT: u64 = 150 * effort::SLICE;
const MAX_COLD_READS: u32 = 200;
/// Of the redriven letters in one queue whose first place has expired.
const MAX_COUNTED_LETTERS: usize = 10_000;

#[derive(Default)]
struct Counting {
    counts: ResetCounts,
    unparsed: Vec<Arc<CrewFilter>>,
    /// Empty if every message is wanted.
    filters: Vec<Arc<Filter>>,
    /// Those that are left to count, the next one last. `None` before the first step.
    queues: Option<Vec<Queue>>,
    spent: u64,
    cold_reads: u32,
}

struct Queue {
    number: u16,
    /// The first offset that has not been counted.
    next: u64,
    cursor: u64,
    end: u64,
    /// `None` if the queue stays as it is.
    to: Option<u64>,
    /// How many messages are open, or wait behind their key.
    held: u64,
}

pub(super) fn count(
    topic: TopicId,
    group: &str,
    places: &[Slot],
    progress: &mut Progress,
    turn: &Turn<'_>,
) -> Result<Reply, Stop> {
    let group = turn.state.group_id(group).ok_or_else(|| Refusal::UnknownGroup(group.into()))?;
    let (id, counting) = (SubscriptionId { group, topic }, progress.get::<Counting>());
    if counting.queues.is_none() {
        counting.begin(id, places, turn)?;
    }
    while let Some(filter) = counting.unparsed.pop() {
        counting.filters.extend(filter.parsed(turn).ok());
        if turn.is_tired() {
            return Err(Stop::Tired);
        }
    }
    loop {
        let before = turn.state.effort();
        let is_done = counting.step(id, turn).inspect_err(|_| counting.cold_reads += 1)?;
        counting.spent += turn.state.effort() - before;
        if is_done {
            return Ok(Reply::ResetCounts(counting.counts));
        }
        if turn.is_tired() {
            return Err(Stop::Tired);
        }
    }
}

impl Counting {
    fn begin(&mut self, id: SubscriptionId, places: &[Slot], turn: &Turn<'_>) -> Result<(), Cold> {
        let (topic, known) = (&turn.state.topics[id.topic], turn.state.subscriptions.get(&id));
        let (cursors, unsettled) = match known {
            Some(_) => (turn.state.cursors(id).to_vec(), lag::first_unsettled(id, turn)),
            None => {
                definitions::first_cursors(id, None, turn).map(|first| (first.clone(), first))?
            }
        };
        (self.unparsed, self.counts.counted_by) = filters_of(id, turn);
        if self.unparsed.iter().any(|filter| filter.text == FilterText::All) {
            self.unparsed.clear();
        }
        self.counts.is_upper_bound = self.counts.counted_by == CountedBy::NoFilters;
        let mut queues = Vec::new();
        for (number, (cursor, unsettled)) in (0..).zip(cursors.into_iter().zip(unsettled)) {
            turn.spend(effort::LOOKUP);
            let (start, end) = topic.bounds(number);
            let place = places.binary_search_by_key(&number, |place| place.queue).ok();
            let to = place.map(|index| places[index].offset.clamp(start, end));
            let held =
                known.map_or(0, |it| it.tally.by_queue.get(number) + it.keys.backlogs.get(number));
            let next = unsettled.min(to.unwrap_or(end)).max(start);
            let queue = Queue { number, next, cursor, end, to, held };
            if let Some(subscription) = known.filter(|_| unsettled < start) {
                self.add_outlived_letters(subscription, &queue, start, turn);
            }
            queues.push(queue);
        }
        self.queues = Some(queues);
        Ok(())
    }

    /// Only a reset to the very start keeps redriven letters whose first place has expired.
    fn add_outlived_letters(
        &mut self,
        subscription: &Subscription,
        queue: &Queue,
        start: u64,
        turn: &Turn<'_>,
    ) {
        let expired =
            Slot { queue: queue.number, offset: 0 }..Slot { queue: queue.number, offset: start };
        let mut count = subscription.open.range(expired).take(MAX_COUNTED_LETTERS).count() as u64;
        turn.spend(count * effort::VISIT);
        if count == MAX_COUNTED_LETTERS as u64 {
            (count, self.counts.is_upper_bound) = (queue.held, true);
        }
        match queue.to.is_some_and(|to| to > start) {
            true => self.counts.dropped += count,
            false => self.counts.to_read += count,
        }
    }

    /// Counts one message, or the rest of a queue. Says whether it has finished.
    fn step(&mut self, id: SubscriptionId, turn: &Turn<'_>) -> Result<bool, Cold> {
        turn.spend(effort::VISIT);
        let queues = self.queues.as_mut().expect("it has begun");
        let Some(queue) = queues.last_mut() else { return Ok(true) };
        let topic = &turn.state.topics[id.topic];
        // The topic may have been made anew since the last step, with fewer queues or messages.
        if queue.number >= topic.definition.queues || topic.bounds(queue.number).1 < queue.end {
            self.counts.is_upper_bound = true;
            return Ok(true);
        }
        queue.next = topic.removed.skip(queue.next.max(topic.bounds(queue.number).0));
        let subscription = turn.state.subscriptions.get(&id);
        let is_uniform = self.filters.is_empty()
            && !subscription.is_some_and(|it| it.has_offsets_by_filter())
            && topic.removed.count() == 0
            && (queue.held == 0 || queue.next >= queue.cursor);
        let is_spent = self.spent >= MAX_EFFORT || self.cold_reads >= MAX_COLD_READS;
        if queue.next >= queue.end || is_uniform || is_spent {
            self.counts.is_upper_bound |= queue.next < queue.end && !is_uniform;
            queue.add_the_rest(&mut self.counts);
            queues.pop();
            return Ok(false);
        }

        let slot = Slot { queue: queue.number, offset: queue.next };
        let Entry { at, marks, .. } = turn.entry(id.topic, slot)?;
        let message = Placed { slot, at, marks };
        let is_open = subscription.is_some_and(|it| it.open.contains_key(&slot));
        let is_unsettled = is_open
            || slot.offset >= queue.cursor && !classic::is_read_under_a_filter(id, message, turn)?
            || subscription.is_some_and(|it| it.is_follower(&message));
        let is_read = queue.to.map_or(is_unsettled, |to| slot.offset >= to);
        let counts = (is_read || is_unsettled)
            && !turn.state.losses.includes(at)
            && (is_open && !is_read
                || self.filters.is_empty()
                || turn.is_wanted_by_any(&self.filters, at, marks.tag)?);
        if counts {
            self.counts.to_read += u64::from(is_read);
            self.counts.replayed += u64::from(is_read && !is_unsettled);
            self.counts.dropped += u64::from(!is_read);
        }
        queue.next += 1;
        Ok(false)
    }
}

impl Queue {
    /// Takes every message to be wanted, and any before the cursor to be either held or settled.
    fn add_the_rest(&self, counts: &mut ResetCounts) {
        let left = |range: Range<u64>| range.end.saturating_sub(range.start.max(self.next));
        let Some(to) = self.to else {
            counts.to_read += left(self.cursor..self.end) + self.held.min(left(0..self.cursor));
            return;
        };
        counts.to_read += left(to..self.end);
        counts.replayed += left(to..self.cursor);
        counts.dropped += left(self.cursor..to) + self.held.min(left(0..self.cursor.min(to)));
    }
}

fn filters_of(id: SubscriptionId, turn: &Turn<'_>) -> (Vec<Arc<CrewFilter>>, CountedBy) {
    let (name, known) =
        (&turn.state.topics[id.topic].definition.name, turn.state.subscriptions.get(&id));
    if let Some(members) = known.map(|it| &it.members).filter(|it| !it.filters.is_empty()) {
        let filters = members.filters.values().map(|live| CrewFilter::new(&live.text));
        return (filters.collect(), CountedBy::LiveFilters);
    }
    if let Some(crew) = turn.state.crews.get(&id.group) {
        let live = Vec::from_iter(crew.live_filters(name).cloned());
        if !live.is_empty() {
            return (live, CountedBy::LiveFilters);
        }
        if let Some(text) = crew.departed.as_ref().and_then(|member| member.filters.get(name)) {
            return (vec![CrewFilter::new(text)], CountedBy::LastFilters);
        }
    }
    match known.and_then(|subscription| subscription.history.present_filters()) {
        Some(set) => (set.clone(), CountedBy::LastFilters),
        None => (Vec::new(), CountedBy::NoFilters),
    }
}
