//! Makes a state of a log from which records are missing.
//!
//! What follows a hole may build on what lay in it. So from there on only those records count that
//! stand by themselves: messages, definitions, decisions and resets. What consumers did is left out,
//! and their messages come again. Expiry is left out too, and is done again.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use gimbal_store::record::{
    Cause, Consumption, Handout, Location, LostPlace, QueueId, Reading, Record, SendId, Slot,
    SubscriptionId, TopicId,
};
use gimbal_store::{Logged, LostEntry, Position, Salvage, Salvaged, StoreError};

use crate::catalog::Catalog;
use crate::subscription::Subscription;
use crate::{FrozenState, Loss, State};

type Dropped = BTreeMap<(TopicId, Slot), Position>;

pub struct Salvaging {
    state: State,
    is_past_hole: bool,
    /// They began after a hole, so they still have to learn how they are read.
    new_subscriptions: BTreeSet<SubscriptionId>,
}

impl Salvaging {
    /// `state` is the snapshot's.
    pub fn new(state: State) -> Self {
        Self { state, is_past_hole: false, new_subscriptions: BTreeSet::new() }
    }

    /// Each queue's retained offsets.
    pub fn bounds(&self) -> BTreeMap<QueueId, Range<u64>> {
        let mut bounds = BTreeMap::new();
        for (&topic, it) in &self.state.topics.items {
            for queue in 0..it.definition.queues {
                let (start, end) = it.bounds(queue);
                bounds.insert(QueueId { topic, queue }, start..end);
            }
        }
        bounds
    }

    /// It fails if the record needs a topic or group whose definition is gone.
    pub fn take(&mut self, salvaged: Salvaged) -> Result<(), StoreError> {
        let (record, logged) = match salvaged {
            Salvaged::Sound(record, logged) => (record, logged),
            // Its epoch is gone with its batch.
            Salvaged::Survivor(Record::EpochOpened { .. }, _) => return Ok(()),
            Salvaged::Survivor(record, at) => (record, self.logged_now(at)),
            Salvaged::Hole => {
                self.is_past_hole = true;
                return Ok(());
            }
        };
        if !self.is_past_hole {
            self.state.apply(record, logged);
            return Ok(());
        }
        if !self.knows_what_it_names(&record) {
            return Err(StoreError::Corrupt(logged.at.position));
        }
        if let Some(id) = record.subscription().filter(|id| self.subscription(*id).is_none()) {
            // Where it began is unknown.
            let cursors = self.state.topics[id.topic].starts.clone();
            self.state.apply(Record::Subscribed { subscription: id, cursors }, logged);
        }
        // The time goes on in any case.
        let record = self.fit(record).unwrap_or(Record::Barrier);
        self.state.apply(record, logged);
        Ok(())
    }

    fn logged_now(&self, at: Location) -> Logged {
        let clock = &self.state.clock;
        Logged { at, epoch: 0, time_ms: clock.wall_ms, log_ms: Some(clock.log_ms) }
    }

    fn subscription(&self, id: SubscriptionId) -> Option<&Subscription> {
        self.state.subscriptions.get(&id).map(|it| &**it)
    }

    fn knows_what_it_names(&self, record: &Record) -> bool {
        let State { topics, groups, .. } = &self.state;
        let has_topic = |topic: TopicId| topics.items.contains_key(&topic);
        let has_both =
            |id: SubscriptionId| has_topic(id.topic) && groups.items.contains_key(&id.group);
        match record {
            Record::TopicDefined { topic, definition } => {
                can_define(topics, *topic, &definition.name)
            }
            Record::GroupDefined { group, definition } => {
                can_define(groups, *group, &definition.name)
            }
            Record::Subscribed { subscription, .. } => has_both(*subscription),
            // A timer outlives its topic.
            Record::Carried { .. } => true,
            _ => {
                record.message_topic().is_none_or(has_topic)
                    && record.subscription().is_none_or(has_both)
            }
        }
    }

    /// What of the record can be applied, whatever has gone missing before it.
    fn fit(&mut self, mut record: Record) -> Option<Record> {
        let state = &self.state;
        let is_pending = |ticket| state.transactions.pending.contains_key(ticket);
        let holds = match &mut record {
            Record::Published { cause, .. } => {
                let retires = match &*cause {
                    Cause::Sent { .. } => true,
                    Cause::Due { ticket, due_ms } => state.timers.contains(*due_ms, *ticket),
                    Cause::Committed { ticket } => state.transactions.pending.contains_key(ticket),
                    Cause::DeadLettered(_) | Cause::Retried(_) => false,
                };
                if !retires {
                    *cause = Cause::Sent { send: SendId::default(), early: false };
                }
                true
            }
            Record::Subscribed { subscription, cursors } => {
                let ends = &state.topics[subscription.topic].ends;
                cursors
                    .iter_mut()
                    .zip(ends)
                    .for_each(|(cursor, end)| *cursor = (*cursor).min(*end));
                self.new_subscriptions.insert(*subscription);
                !state.subscriptions.contains_key(subscription)
            }
            Record::Consumed(id, consumption) => self.fit_consumption(*id, consumption),
            Record::Recalled { ticket, due_ms, .. } => state.timers.contains(*due_ms, *ticket),
            Record::Checked { ticket, .. }
            | Record::ChecksExhausted { ticket }
            | Record::RolledBack { ticket } => is_pending(&*ticket),
            Record::TopicDeleted { topic } => state.topics.items.contains_key(topic),
            Record::GroupDeleted { group } => state.groups.items.contains_key(group),
            Record::EpochOpened { .. }
            | Record::TopicDefined { .. }
            | Record::GroupDefined { .. }
            | Record::Scheduled { .. }
            | Record::Prepared { .. }
            | Record::Repeated { .. }
            | Record::Configured(_)
            | Record::Restored => true,
            // A letter that was redriven stays among the dead, where it can be redriven again.
            Record::DeadLetterRemoved { .. }
            | Record::Trimmed { .. }
            | Record::Carried { .. }
            | Record::Expired { .. }
            | Record::TimersDropped { .. }
            | Record::Lost { .. }
            | Record::Crew(..)
            | Record::Checkpoint
            | Record::Digest(_)
            | Record::Barrier
            | Record::Tick => false,
        };
        holds.then_some(record)
    }

    fn fit_consumption(&self, id: SubscriptionId, consumption: &mut Consumption) -> bool {
        let topic = &self.state.topics[id.topic];
        let keep_in_queue = |slot: &mut Slot| {
            let (start, end) = topic.bounds(slot.queue);
            slot.offset = slot.offset.clamp(start, end);
        };
        match consumption {
            Consumption::Reset { cursors, .. } => {
                cursors.iter_mut().for_each(keep_in_queue);
                true
            }
            Consumption::Switched(to) => {
                *to != Reading::Leases && self.new_subscriptions.contains(&id)
            }
            // Only a queue's first, which says where it starts. A later one may pass a message
            // that was sent back.
            Consumption::Committed(slot) => {
                keep_in_queue(slot);
                let offsets = self.subscription(id).and_then(|it| it.offsets.as_ref());
                offsets.is_some_and(|offsets| offsets.unplaced.contains(&slot.queue))
            }
            _ => false,
        }
    }

    /// Gives up all that lay in the holes, and tells of each loss.
    pub fn finish(
        mut self,
        salvage: &Salvage,
        wall_ms: u64,
        mut tell: impl FnMut(&Loss),
    ) -> FrozenState {
        let dropped = self.drop_open(salvage);
        self.rewind_keys(salvage.lost_entries());
        for (position, topic, place) in self.casualties(salvage, dropped) {
            self.state.lose(position, topic, place, wall_ms);
            tell(self.state.recent_losses().next_back().expect("it was added"));
        }
        self.state.freeze()
    }

    fn consume(&mut self, id: SubscriptionId, consumption: Consumption) {
        let logged = self.logged_now(Location { position: 0, length: 0 });
        self.state.apply(Record::Consumed(id, consumption), logged);
    }

    /// Gives what it has dropped, with where that lay.
    fn drop_open(&mut self, salvage: &Salvage) -> Dropped {
        let (mut handouts, mut positions) = (Vec::new(), Dropped::new());
        for (id, subscription) in self.state.subscriptions.iter() {
            let gone = subscription.open.iter().filter(|(_, open)| salvage.has_lost(open.at));
            let gone = gone
                .inspect(|(slot, open)| _ = positions.insert((id.topic, **slot), open.at.position));
            let dropped = Vec::from_iter(gone.map(|(slot, _)| *slot));
            if !dropped.is_empty() {
                let ticket = self.state.last_ticket;
                handouts.push((*id, Handout { ticket, dropped, ..Handout::default() }));
            }
        }
        for (id, handout) in handouts {
            self.consume(id, Consumption::HandedOut(handout));
        }
        positions
    }

    /// A key counts its followers, and a message whose marks are unknown may have been one. Such a
    /// queue is read again from its first unsettled message.
    fn rewind_keys(&mut self, lost: &[LostEntry]) {
        let inferred = lost.iter().filter(|it| it.is_inferred);
        let last_offsets = BTreeMap::from_iter(inferred.map(|it| (it.queue, it.offset)));
        for (QueueId { topic, queue }, last_offset) in last_offsets {
            for id in Vec::from_iter(self.state.subscriptions.of_topic(topic)) {
                let subscription = &self.state.subscriptions[&id];
                let keys = subscription.keys.by_id.iter();
                let waiting = keys.filter(|((_, of), key)| *of == queue && key.backlog > 0);
                let follower = waiting.map(|(_, key)| key.next).min();
                let Some(follower) = follower.filter(|it| *it <= last_offset) else { continue };
                let open = subscription.open.keys().filter(|slot| slot.queue == queue);
                let first = open.map(|slot| slot.offset).fold(follower, u64::min);
                let (start, _) = self.state.topics[topic].bounds(queue);
                let cursors = vec![Slot { queue, offset: first.max(start) }];
                let ticket = self.state.last_ticket;
                self.consume(id, Consumption::Reset { cursors, ticket, request: 0 });
            }
        }
    }

    fn casualties(
        &self,
        salvage: &Salvage,
        mut dropped: Dropped,
    ) -> Vec<(Position, Option<TopicId>, LostPlace)> {
        let (state, mut casualties) = (&self.state, Vec::new());
        casualties
            .extend(salvage.unaccounted().map(|position| (position, None, LostPlace::Unknown)));
        for &LostEntry { queue: QueueId { topic, queue }, offset, position, .. } in
            salvage.lost_entries()
        {
            let slot = Slot { queue, offset };
            let is_kept = state.topics.items.get(&topic).is_some_and(|it| it.retains(slot));
            if is_kept && !state.losses.positions.contains(&position) {
                casualties.push((position, Some(topic), LostPlace::Queued(slot)));
                dropped.remove(&(topic, slot));
            }
        }
        // The rest are redriven letters, which their topic no longer keeps.
        for ((topic, slot), position) in dropped {
            if !state.losses.positions.contains(&position) {
                casualties.push((position, Some(topic), LostPlace::Queued(slot)));
            }
        }
        for timer in state.timers.iter().filter(|timer| salvage.has_lost(timer.at)) {
            let place = LostPlace::Delayed { due_ms: timer.due_ms, ticket: timer.ticket };
            casualties.push((timer.at.position, None, place));
        }
        for half in state.transactions.pending.values().filter(|half| salvage.has_lost(half.at)) {
            let place = LostPlace::Half(half.message.ticket);
            casualties.push((half.at.position, Some(half.message.topic), place));
        }
        casualties
    }
}

/// Ids are given out in order, so one that is out of turn shows that a definition is gone.
fn can_define<T>(catalog: &Catalog<T>, id: u32, name: &str) -> bool {
    catalog.ids.get(name).copied().unwrap_or(catalog.next_id) == id
}
