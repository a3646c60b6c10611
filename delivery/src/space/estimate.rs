//! Adds up what the expiry of some segments would copy, a little in each round. It writes nothing.

use std::collections::BTreeMap;

use gimbal_store::record::{GroupId, Location, QueueId, Slot, SubscriptionId, Ticket};
use gimbal_store::{Position, Seek};

use crate::{State, Turn};

/// Timers, open messages and index entries that are looked at in one round.
const EFFORT: usize = 1 << 14;
/// What a dead letter's record has beyond its original's and its topic's name.
const LETTER_BYTES: u64 = 64;

pub struct CopyEstimate {
    /// By the segment's end.
    segments: BTreeMap<Position, SegmentCopies>,
    /// Where each part of the pass goes on.
    timer: Option<(u64, Ticket)>,
    transaction: Option<Ticket>,
    subscription: SubscriptionId,
    open: Option<Slot>,
    follower: Slot,
    effort: usize,
}

#[derive(Default)]
pub struct SegmentCopies {
    /// Of delayed and half messages.
    pub carried_bytes: u64,
    pub letter_bytes: u64,
    letters_by_group: BTreeMap<GroupId, u64>,
}

impl SegmentCopies {
    pub fn bytes(&self) -> u64 {
        self.carried_bytes + self.letter_bytes
    }

    /// The names of the groups that would get dead letters, those with the most bytes first.
    pub fn groups<'a>(&self, state: &'a State) -> Vec<&'a str> {
        let mut groups = Vec::from_iter(&self.letters_by_group);
        groups.sort_by_key(|(_, bytes)| std::cmp::Reverse(**bytes));
        let known = groups.into_iter().filter_map(|(id, _)| state.groups.items.get(id));
        known.map(|group| group.definition.name.as_str()).collect()
    }
}

impl CopyEstimate {
    /// Of the oldest segments, each given by its end.
    pub fn new(ends: impl Iterator<Item = Position>) -> Self {
        Self {
            segments: ends.map(|end| (end, SegmentCopies::default())).collect(),
            timer: Some((0, Ticket(0))),
            transaction: Some(Ticket(0)),
            subscription: SubscriptionId { group: 0, topic: 0 },
            open: Some(Slot::default()),
            follower: Slot::default(),
            effort: 0,
        }
    }

    /// Says whether it has finished.
    pub fn advance(&mut self, turn: &Turn<'_>) -> bool {
        self.effort = EFFORT;
        self.add_withheld(turn).and_then(|()| self.add_subscriptions(turn)).is_some()
    }

    /// Whether it has stopped for the round, and not to wait for the disk.
    pub fn is_tired(&self) -> bool {
        self.effort == 0
    }

    /// The oldest first, each with its end.
    pub fn segments(&self) -> impl Iterator<Item = (Position, &SegmentCopies)> {
        self.segments.iter().map(|(end, copies)| (*end, copies))
    }

    fn step(&mut self) -> Option<()> {
        self.effort = self.effort.checked_sub(1)?;
        Some(())
    }

    fn segment_of(&mut self, at: Location) -> Option<&mut SegmentCopies> {
        self.segments.range_mut(at.position + 1..).next().map(|(_, copies)| copies)
    }

    fn add_carried(&mut self, at: Location) {
        if let Some(copies) = self.segment_of(at) {
            copies.carried_bytes += u64::from(at.length);
        }
    }

    fn add_letter(&mut self, at: Location, turn: &Turn<'_>) {
        let SubscriptionId { group, topic } = self.subscription;
        let name_bytes = turn.state.topics[topic].definition.name.len() as u64;
        let bytes = u64::from(at.length) + LETTER_BYTES + name_bytes;
        let Some(copies) = self.segment_of(at) else { return };
        copies.letter_bytes += bytes;
        *copies.letters_by_group.entry(group).or_default() += bytes;
    }

    fn add_withheld(&mut self, turn: &Turn<'_>) -> Option<()> {
        if let Some((due_ms, ticket)) = self.timer {
            for timer in turn.state.timers.iter_from(due_ms, ticket) {
                self.timer = Some((timer.due_ms, timer.ticket));
                self.step()?;
                self.add_carried(timer.at);
            }
            self.timer = None;
        }
        if let Some(from) = self.transaction {
            for (ticket, transaction) in turn.state.transactions.pending.range(from..) {
                self.transaction = Some(*ticket);
                self.step()?;
                self.add_carried(transaction.at);
            }
            self.transaction = None;
        }
        Some(())
    }

    fn add_subscriptions(&mut self, turn: &Turn<'_>) -> Option<()> {
        for (&id, subscription) in turn.state.subscriptions.range(self.subscription..) {
            if id != self.subscription {
                (self.subscription, self.open) = (id, Some(Slot::default()));
                self.follower = Slot::default();
            }
            self.step()?;
            // Followers first: one that is handed out between two rounds is then met as open.
            let queues =
                if subscription.keys.by_id.is_empty() { 0 } else { subscription.cursors.len() };
            while usize::from(self.follower.queue) < queues {
                self.step()?;
                self.add_followers(turn)?;
                self.follower = Slot { queue: self.follower.queue + 1, offset: 0 };
            }
            if let Some(from) = self.open {
                for (slot, open) in subscription.open.range(from..) {
                    self.open = Some(*slot);
                    self.step()?;
                    self.add_letter(open.at, turn);
                }
                self.open = None;
            }
        }
        Some(())
    }

    /// Those of one queue that wait behind their keys.
    fn add_followers(&mut self, turn: &Turn<'_>) -> Option<()> {
        let (id, queue) = (self.subscription, self.follower.queue);
        let subscription = &turn.state.subscriptions[&id];
        let queue_id = QueueId { topic: id.topic, queue };
        // An expiry that was cut short has trimmed the queue, and left its followers in the index.
        let first = turn.journal.seek(queue_id, Seek::Position(turn.state.retained_from));
        self.follower.offset = self.follower.offset.max(first.ok()?);
        let last_end = *self.segments.keys().next_back()?;
        let cursor = subscription.cursors[usize::from(queue)];
        while self.follower.offset < cursor {
            let offset_before = self.follower.offset;
            for entry in turn.journal.entries(queue_id, offset_before).ok()?.iter() {
                let slot = self.follower;
                if slot.offset >= cursor || entry.at.position >= last_end {
                    return Some(());
                }
                self.step()?;
                let key = subscription.key_for(entry.marks.key, queue).map(|it| it.1);
                let is_follower = key.is_some_and(|it| it.backlog > 0 && it.next <= slot.offset);
                if is_follower && subscription.members.may_want(entry.marks.tag) {
                    self.add_letter(entry.at, turn);
                }
                self.follower.offset += 1;
            }
            if self.follower.offset == offset_before {
                break;
            }
        }
        Some(())
    }
}
