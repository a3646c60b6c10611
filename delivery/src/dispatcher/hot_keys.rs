//! The message groups that are sent to most, counted in bounded memory (Misra and Gries). A count
//! is never too high, and too low by at most one in `COUNTERS` of all messages.

use std::collections::BTreeMap;

use gimbal_store::Position;
use gimbal_store::record::{Location, TopicId};

use crate::Reply;
use crate::reply::Page;

const COUNTERS: usize = 128;
const LISTED: usize = 20;
const PERIOD_MS: u64 = 60_000;

pub(super) struct HotKeys {
    current: Period,
    previous: Period,
}

struct Period {
    since_ms: u64,
    topics: BTreeMap<TopicId, Tally>,
}

#[derive(Default)]
struct Tally {
    messages: u64,
    /// With each key's newest message, which names it.
    keys: BTreeMap<u64, (u64, Location)>,
}

impl HotKeys {
    pub fn new(now_ms: u64) -> Self {
        Self { current: Period::new(now_ms), previous: Period::new(now_ms) }
    }

    fn turn_over(&mut self, now_ms: u64) {
        match now_ms.abs_diff(self.current.since_ms) / PERIOD_MS {
            0 => {}
            1 => self.previous = std::mem::replace(&mut self.current, Period::new(now_ms)),
            _ => *self = Self::new(now_ms),
        }
    }

    pub fn count(&mut self, topic: TopicId, key: u64, at: Location, now_ms: u64) {
        self.turn_over(now_ms);
        let tally = self.current.topics.entry(topic).or_default();
        tally.messages += 1;
        let counter = tally.keys.entry(key).or_insert((0, at));
        *counter = (counter.0 + 1, at);
        if tally.keys.len() > COUNTERS {
            tally.keys.retain(|_, (count, _)| {
                *count -= 1;
                *count > 0
            });
        }
    }

    pub fn list(&mut self, topic: TopicId, retained_from: Position, now_ms: u64) -> Reply {
        self.turn_over(now_ms);
        let mut sum = Tally::default();
        for tally in
            [&self.previous, &self.current].into_iter().filter_map(|it| it.topics.get(&topic))
        {
            sum.messages += tally.messages;
            for (key, (count, at)) in &tally.keys {
                let counter = sum.keys.entry(*key).or_insert((0, *at));
                *counter = (counter.0 + count, *at);
            }
        }
        let mut counted: Vec<_> = sum.keys.into_values().collect();
        counted.retain(|(_, at)| at.position >= retained_from);
        counted.sort_by_key(|(count, _)| std::cmp::Reverse(*count));
        let mut page = Page::new(LISTED);
        let keys = counted
            .into_iter()
            .take_while(|(_, at)| page.take(*at))
            .map(|(count, at)| (at.into(), count));
        Reply::HotKeys {
            keys: keys.collect(),
            messages: sum.messages,
            span_ms: now_ms.saturating_sub(self.previous.since_ms),
        }
    }
}

impl Period {
    fn new(since_ms: u64) -> Self {
        Self { since_ms, topics: BTreeMap::new() }
    }
}
