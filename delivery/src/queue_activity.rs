//! Who pulls from a queue, and how its offset moves. Only reports use this, so it is not logged, and
//! a new master begins to watch anew.

use gimbal_store::record::{ClientKey, Consumption, Slot, SubscriptionId};

use crate::Turn;

/// A rate covers one to two of these.
const SAMPLE_MS: u64 = 30_000;
/// Clients commit every 5 s, so a shorter time tells little.
const SHORTEST_RATE_MS: u64 = 5000;

pub(crate) struct QueueActivity {
    pub puller: Option<Puller>,
    /// When the offset last changed.
    pub moved_ms: Option<u64>,
    /// How far commits have advanced it.
    advanced: u64,
    /// Times, each with what `advanced` was then. The older one comes first.
    samples: [(u64, u64); 2],
}

/// The client that pulled last.
pub(crate) struct Puller {
    pub client: ClientKey,
    pub client_id: String,
    /// Its first pull since another client's.
    pub since_ms: u64,
}

impl QueueActivity {
    fn new(now_ms: u64) -> Self {
        Self { puller: None, moved_ms: None, advanced: 0, samples: [(now_ms, 0); 2] }
    }

    /// So many offsets were committed in so many milliseconds.
    pub fn rate(&self, now_ms: u64) -> Option<(u64, u64)> {
        let [older, newer] = self.samples;
        let (since_ms, advanced) = match now_ms.saturating_sub(newer.0) / SAMPLE_MS {
            0 => older,
            1 => newer,
            _ => (newer.0, self.advanced),
        };
        let span_ms = now_ms.saturating_sub(since_ms);
        (span_ms >= SHORTEST_RATE_MS).then_some((self.advanced - advanced, span_ms))
    }

    fn advance(&mut self, offsets: u64, now_ms: u64) {
        let [older, newer] = &mut self.samples;
        let age_ms = now_ms.saturating_sub(newer.0);
        if age_ms >= SAMPLE_MS {
            // After a quiet time, the rate is of what has come since.
            *older =
                if age_ms < 2 * SAMPLE_MS { *newer } else { (now_ms - SAMPLE_MS, self.advanced) };
            *newer = (now_ms, self.advanced);
        }
        self.advanced += offsets;
    }
}

impl Turn<'_> {
    pub(crate) fn note_puller(&mut self, id: SubscriptionId, queue: u16, client: ClientKey) {
        let known = self.activity(id, queue).and_then(|queue| queue.puller.as_ref());
        if known.is_some_and(|puller| puller.client == client) {
            return;
        }
        let crew = self.state.crews.get(&id.group);
        if let Some(member) = crew.and_then(|crew| crew.members.get(&client)) {
            let puller =
                Puller { client, client_id: member.client_id.clone(), since_ms: self.now_ms };
            self.activity_mut(id, queue).puller = Some(puller);
        }
    }

    /// Call it before the consumption is applied.
    pub(crate) fn note_movement(&mut self, id: SubscriptionId, consumption: &Consumption) {
        let now_ms = self.now_ms;
        match consumption {
            Consumption::Committed(slot) => {
                let subscription = &self.state.subscriptions[&id];
                let unplaced = subscription.offsets.as_ref().map(|offsets| &offsets.unplaced);
                let advanced = match unplaced.is_some_and(|queues| queues.contains(&slot.queue)) {
                    true => 0,
                    false => {
                        slot.offset.saturating_sub(subscription.cursors[usize::from(slot.queue)])
                    }
                };
                let activity = self.activity_mut(id, slot.queue);
                activity.moved_ms = Some(now_ms);
                activity.advance(advanced, now_ms);
            }
            // The group's offset is the lowest of any filter, so only that one's commit moves it.
            Consumption::CommittedFor { filters, slot } => {
                let subscription = &self.state.subscriptions[&id];
                let others =
                    subscription.offsets.iter().flat_map(|offsets| offsets.by_filter.keys());
                let others = others.filter(|filter| !filters.contains(filter));
                let offsets =
                    others.map(|filter| subscription.offset_for(Some(*filter), slot.queue));
                let lowest = offsets.fold(slot.offset, u64::min);
                if lowest != subscription.cursors[usize::from(slot.queue)] {
                    self.note_movement(
                        id,
                        &Consumption::Committed(Slot { offset: lowest, ..*slot }),
                    );
                }
            }
            Consumption::Moved(slot) => self.activity_mut(id, slot.queue).moved_ms = Some(now_ms),
            Consumption::Reset { cursors, .. }
                if self.state.subscriptions[&id].offsets.is_some() =>
            {
                for slot in cursors {
                    self.activity_mut(id, slot.queue).moved_ms = Some(now_ms);
                }
            }
            _ => {}
        }
    }

    pub(crate) fn activity(&self, id: SubscriptionId, queue: u16) -> Option<&QueueActivity> {
        self.state.notes.activity.get(&id)?.get(&queue)
    }

    fn activity_mut(&mut self, id: SubscriptionId, queue: u16) -> &mut QueueActivity {
        let (queues, now_ms) = (self.state.notes.activity.entry(id).or_default(), self.now_ms);
        queues.entry(queue).or_insert_with(|| QueueActivity::new(now_ms))
    }
}
