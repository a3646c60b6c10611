//! How a group came to be past the messages that it has settled.
//!
//! No state is kept for a single settled message. A subscription remembers which filters its members
//! had for each stretch of a queue, and where it started or was reset. What happened to a message
//! follows from that. The memory is bounded: the oldest stretches are merged into an unknown one.

mod recording;

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use gimbal_store::Position;
use gimbal_store::record::{Placed, Slot};

use crate::crew::CrewFilter;

/// One for each bit of [`Outcome::Read`].
const MAX_FILTER_SETS: usize = 8;
/// Shared out among a topic's queues, each of which has at least `MIN_STRETCHES`.
const MAX_STRETCHES: usize = 1024;
const MIN_STRETCHES: usize = 8;

/// The default is that of a subscription from format version 1, of whose past nothing is known.
#[derive(Clone, Default)]
pub(crate) struct History {
    pub filter_sets: Vec<FilterSet>,
    pub present: PresentFilters,
    pub queues: BTreeMap<u16, QueueHistory>,
}

/// The filters that the members had at one time, in the order of their keys.
pub(crate) type FilterSet = Vec<Arc<CrewFilter>>;

/// Those by which the group reads now, or last read.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum PresentFilters {
    #[default]
    Unknown,
    /// Nobody has read yet.
    NoneYet,
    /// Its place in `filter_sets`.
    Set(u8),
}

/// Each list has at most the queue's share of `MAX_STRETCHES`.
#[derive(Clone, Default)]
pub(crate) struct QueueHistory {
    /// Each with its end. The first begins at 0, and all after the last is [`Outcome::Present`].
    pub stretches: Vec<(u64, Outcome)>,
    /// Keys whose messages in a range were dropped by a reset, while others there were settled.
    pub dropped_keys: Vec<(u64, Range<u64>)>,
    /// The offsets to which the group went back, and where in the log. Both rise.
    pub replays: Vec<(u64, Position)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Outcome {
    /// Read by the present filters.
    Present,
    /// Read by one of the filter sets whose bits are set.
    Read(u8),
    BeforeStart,
    Dropped,
    Unknown,
}

impl History {
    /// Of a new subscription.
    pub fn starting_at(cursors: &[u64]) -> Self {
        let mut history = Self { present: PresentFilters::NoneYet, ..Self::default() };
        for (queue, &cursor) in (0..).zip(cursors).filter(|(_, cursor)| **cursor > 0) {
            history.queues.entry(queue).or_default().stretches.push((cursor, Outcome::BeforeStart));
        }
        history
    }

    /// Of a settled message. It is never [`Outcome::Present`].
    pub fn outcome(&self, Placed { slot, marks, .. }: Placed) -> Outcome {
        let queue = self.queues.get(&slot.queue);
        let mut dropped_keys = queue.into_iter().flat_map(|queue| &queue.dropped_keys);
        if dropped_keys.any(|(key, range)| *key == marks.key && range.contains(&slot.offset)) {
            return Outcome::Dropped;
        }
        match queue.map_or(Outcome::Present, |queue| queue.outcome(slot.offset)) {
            Outcome::Present => self.present.outcome(),
            outcome => outcome,
        }
    }

    /// Whether the group went back over this message after that position of the log.
    pub fn was_replayed_after(&self, slot: Slot, position: Position) -> bool {
        let mut replays = self.queues.get(&slot.queue).into_iter().flat_map(|queue| &queue.replays);
        replays.any(|&(offset, replayed_at)| offset <= slot.offset && replayed_at > position)
    }

    pub fn present_filters(&self) -> Option<&FilterSet> {
        match self.present {
            PresentFilters::Set(index) => self.filter_sets.get(usize::from(index)),
            PresentFilters::Unknown | PresentFilters::NoneYet => None,
        }
    }

    /// Those that an [`Outcome::Read`] names.
    pub fn sets_in(&self, bits: u8) -> impl Iterator<Item = &FilterSet> {
        let sets = self.filter_sets.iter().enumerate();
        sets.filter(move |(index, _)| bits & (1 << index) != 0).map(|(_, set)| set)
    }

    pub fn is_blank(&self) -> bool {
        self.present == PresentFilters::Unknown
            && self.queues.is_empty()
            && self.filter_sets.is_empty()
    }
}

impl PresentFilters {
    fn outcome(self) -> Outcome {
        match self {
            Self::Set(index) => Outcome::Read(1 << index),
            Self::Unknown | Self::NoneYet => Outcome::Unknown,
        }
    }
}

impl QueueHistory {
    fn outcome(&self, offset: u64) -> Outcome {
        let index = self.stretches.partition_point(|(end, _)| *end <= offset);
        self.stretches.get(index).map_or(Outcome::Present, |(_, outcome)| *outcome)
    }

    /// Changes the outcomes within `range`, and keeps at most `limit` stretches.
    fn change(&mut self, range: Range<u64>, limit: usize, change: impl Fn(Outcome) -> Outcome) {
        let (mut changed, mut start) = (Vec::<(u64, Outcome)>::new(), 0);
        for &(end, before) in self.stretches.iter().chain(&[(u64::MAX, Outcome::Present)]) {
            let pieces = [
                (end.min(range.start), before),
                (end.min(range.end), change(before)),
                (end, before),
            ];
            for (end, outcome) in pieces {
                if end > start {
                    changed.pop_if(|(_, last)| *last == outcome);
                    changed.push((end, outcome));
                    start = end;
                }
            }
        }
        changed.pop_if(|(_, last)| *last == Outcome::Present);
        if changed.len() > limit {
            changed.drain(..changed.len() - limit);
            changed[0].1 = Outcome::Unknown;
        }
        self.stretches = changed;
    }

    /// The group will come to all from this offset on, whatever it did there before.
    fn forget_from(&mut self, offset: u64, limit: usize) {
        self.change(offset..u64::MAX, limit, |_| Outcome::Present);
        self.dropped_keys.retain_mut(|(_, range)| {
            range.end = range.end.min(offset);
            range.start < range.end
        });
    }

    fn note_replay(&mut self, offset: u64, position: Position, limit: usize) {
        self.replays.retain(|(from, _)| *from < offset);
        if self.replays.len() >= limit {
            self.replays.remove(0);
        }
        self.replays.push((offset, position));
    }
}
