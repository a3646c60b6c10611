//! Chooses the messages of one receive.

use std::collections::BTreeMap;

use gimbal_planted::Bug;
use gimbal_store::record::{
    FilterKey, Followers, Handout, Marks, OnExhausted, Order, Placed, Policy, Slot, SubscriptionId,
};
use gimbal_store::{Cold, Entry};

use super::polls::Poll;
use super::presence::Reader;
use crate::catalog::Topic;
use crate::reply::Page;
use crate::subscription::{KeyId, QUEUE_KEY, Subscription, key_of};
use crate::{Hold, Turn, effort};

/// A group with this many unsettled messages or blocked keys in a topic reads no further.
pub(super) const MAX_OPEN: usize = 250_000;
/// How much one selection may do, with the applying of its record. It is enough for a full receive.
const EFFORT: u64 = 3 * effort::SLICE;

/// Why a selection ended before it had seen everything.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Halt {
    Full,
    Cold,
    Tired,
}

struct Selection<'a, 't> {
    id: SubscriptionId,
    turn: &'a Turn<'t>,
    topic: &'a Topic,
    subscription: &'a Subscription,
    reader: &'a Reader,
    batch_per_key: u32,
    order: Order,
    page: Page,
    /// The effort at which it stops.
    tired_at: u64,
    handout: Handout,
    cursors: BTreeMap<u16, u64>,
    /// How many more messages each key that the scan has met may add to this receive.
    allowances: BTreeMap<KeyId, u32>,
    deferred: BTreeMap<KeyId, Followers>,
}

/// Gives what should be written, if anything, even when no message was found: the cursors may have
/// passed some that are filtered out or blocked.
pub(super) fn select(
    id: SubscriptionId,
    poll: &Poll,
    turn: &Turn<'_>,
) -> (Option<Handout>, Option<Halt>) {
    let policy = &turn.state.groups[id.group].definition.policy;
    let (until_ms, holder) = match poll.hold {
        Hold::Timed(invisible_ms) => (turn.now_ms + invisible_ms.max(1), None),
        Hold::WhileAlive => (u64::MAX, Some(poll.reader.client)),
        Hold::OnceConfirmed(invisible_ms) => {
            (turn.now_ms + invisible_ms.max(1), Some(poll.reader.client))
        }
    };
    let blank = Handout {
        ticket: turn.state.last_ticket.next(),
        request: poll.request,
        until_ms,
        holder,
        filter: poll.reader.filter_key,
        last_attempt: last_attempt(policy),
        ..Handout::default()
    };
    let mut selection = Selection {
        id,
        turn,
        topic: &turn.state.topics[id.topic],
        subscription: &turn.state.subscriptions[&id],
        reader: &poll.reader,
        batch_per_key: policy.batch_per_key,
        order: turn.state.groups[id.group].order(),
        page: Page::new(poll.max_messages.max(1) as usize),
        tired_at: turn.state.effort() + EFFORT,
        handout: blank.clone(),
        cursors: BTreeMap::new(),
        allowances: BTreeMap::new(),
        deferred: BTreeMap::new(),
    };
    let halt = selection.run();
    let Selection { mut handout, cursors, deferred, .. } = selection;
    handout.cursors = cursors.into_iter().map(|(queue, offset)| Slot { queue, offset }).collect();
    handout.deferred = deferred.into_values().collect();
    ((handout != blank).then_some(handout), halt)
}

pub(super) fn last_attempt(policy: &Policy) -> u32 {
    if policy.on_exhausted == OnExhausted::RetryForever { u32::MAX } else { policy.max_attempts }
}

impl Selection<'_, '_> {
    /// Returned messages come first. Followers and new messages lead in turn, so that neither a
    /// released key's backlog nor a busy topic starves the other.
    fn run(&mut self) -> Option<Halt> {
        while let Some(effort) = self.subscription.members.parse_one() {
            self.turn.spend(effort);
            if let Err(halt) = self.check_effort() {
                return Some(halt);
            }
        }
        let mut sources = [Self::add_returned, Self::add_followers, Self::add_new];
        if self.subscription.receives.is_multiple_of(2) {
            sources.swap(1, 2);
        }
        let mut halt = None;
        for add in sources {
            match add(self) {
                Err(Halt::Cold) => halt = Some(Halt::Cold),
                Err(other) => return Some(other),
                Ok(()) => {}
            }
        }
        halt
    }

    fn add_returned(&mut self) -> Result<(), Halt> {
        let subscription = self.subscription;
        for filter in subscription.filters_owed() {
            let is_mine = filter == self.reader.filter_key;
            if !is_mine && subscription.members.filters.contains_key(&filter) {
                continue;
            }
            let due = (filter, 0, Slot::default())..(filter, self.turn.now_ms + 1, Slot::default());
            for (.., slot) in subscription.due.range(due) {
                self.check_effort()?;
                let message = subscription.open[slot].placed(*slot);
                // Otherwise the members that it was kept for have left, or it was purged.
                let is_wanted = is_mine && !self.topic.removed.contains(slot.offset);
                let wanted_by = if is_wanted { Some(filter) } else { self.wanted_by(&message)? };
                if !self.give(message, wanted_by)? {
                    self.handout.dropped.push(*slot);
                }
            }
        }
        Ok(())
    }

    fn add_followers(&mut self) -> Result<(), Halt> {
        for &(id, _) in self.subscription.keys.ready.values() {
            let (waiting, mut allowance) =
                (&self.subscription.keys.by_id[&id], self.full_allowance(id.0));
            let start =
                Followers { key: id.0, next: Slot { queue: id.1, offset: waiting.next }, count: 0 };
            let mut followed = start;
            let result = self.follow(&mut followed, waiting.backlog, &mut allowance);
            self.handout.followed.extend((followed != start).then_some(followed));
            result?;
            // With its backlog done, the key goes on into what this selection comes across.
            match self.deferred.remove(&id) {
                None => _ = self.allowances.insert(id, allowance),
                Some(deferred) => {
                    let mut followed = Followers { count: 0, ..deferred };
                    let result = self.follow(&mut followed, deferred.count, &mut allowance);
                    let count = deferred.count - followed.count;
                    self.deferred
                        .extend((count > 0).then_some((id, Followers { count, ..followed })));
                    result?;
                }
            }
        }
        Ok(())
    }

    /// Finds one key's next messages in the index, and moves `followed` past what it has dealt with.
    /// Unless it halts, it uses up either the backlog or the allowance.
    fn follow(
        &mut self,
        followed: &mut Followers,
        backlog: u64,
        allowance: &mut u32,
    ) -> Result<(), Halt> {
        while followed.count < backlog && *allowance > 0 {
            if self.page.is_full() {
                return Err(Halt::Full);
            }
            self.check_effort()?;
            let (_, found) =
                self.turn.find_follower(self.id, followed.key, &mut followed.next, usize::MAX)?;
            let Some(Entry { at, marks, .. }) = found else { continue };
            let message = Placed { slot: followed.next, at, marks };
            let wanted_by = self.wanted_by(&message)?;
            if !self.give_in_order(message, wanted_by, allowance)? {
                break;
            }
            followed.next.offset += 1;
            followed.count += 1;
        }
        Ok(())
    }

    /// Merges the queues by position, which is fair to each and reads the log front to back.
    fn add_new(&mut self) -> Result<(), Halt> {
        let subscription = self.subscription;
        if subscription.open.len().max(subscription.keys.by_id.len()) >= MAX_OPEN {
            return Ok(());
        }
        let mut heads = BTreeMap::new();
        self.turn.spend(2 * subscription.cursors.len() as u64);
        for (queue, &offset) in (0..).zip(self.turn.state.cursors(self.id)) {
            heads.extend(self.head(Slot { queue, offset })?);
        }
        while let Some((_, message)) = heads.pop_first() {
            if self.page.is_full() {
                return Err(Halt::Full);
            }
            self.come_across(message)?;
            let next = Slot { offset: message.slot.offset + 1, ..message.slot };
            self.cursors.insert(next.queue, next.offset);
            heads.extend(self.head(next)?);
        }
        Ok(())
    }

    fn head(&self, slot: Slot) -> Result<Option<(u64, Placed)>, Cold> {
        if slot.offset == self.topic.ends[usize::from(slot.queue)] {
            return Ok(None);
        }
        let Entry { at, marks, .. } = self.turn.entry(self.id.topic, slot)?;
        Ok(Some((at.position, Placed { slot, at, marks })))
    }

    /// A consumer cannot tell which of the messages without a key it must handle one after another.
    fn full_allowance(&self, key: u64) -> u32 {
        if key == QUEUE_KEY { 1 } else { self.batch_per_key }
    }

    fn come_across(&mut self, mut message: Placed) -> Result<(), Halt> {
        // Even if the order has changed since, a backlog must count all that the cursor passes.
        let has_backlog =
            || self.subscription.keys.by_id.contains_key(&(QUEUE_KEY, message.slot.queue));
        if message.marks.key == 0 && (self.order == Order::Queue || has_backlog()) {
            message.marks.key = QUEUE_KEY;
        }
        let Some(key) = key_of(&message) else {
            let wanted_by = self.wanted_by(&message)?;
            return self.give(message, wanted_by).map(drop);
        };
        let mut allowance = match self.allowances.get(&key) {
            Some(allowance) => *allowance,
            None if Bug::IgnoreKeyOrder.is_planted() => 1,
            None if self.subscription.keys.by_id.contains_key(&key) => 0,
            None => self.full_allowance(key.0),
        };
        if allowance > 0 {
            let wanted_by = self.wanted_by(&message)?;
            let is_dealt_with = self.give_in_order(message, wanted_by, &mut allowance)?;
            self.allowances.insert(key, allowance);
            if is_dealt_with {
                return Ok(());
            }
        } else {
            self.check_effort()?;
        }
        self.deferred
            .entry(key)
            .or_insert(Followers { key: key.0, next: message.slot, count: 0 })
            .count += 1;
        Ok(())
    }

    /// Says whether a key's message is dealt with. One for another member must wait if earlier ones
    /// of its key are in this receive, and in any case ends the key's share of it.
    fn give_in_order(
        &mut self,
        message: Placed,
        wanted_by: Option<FilterKey>,
        allowance: &mut u32,
    ) -> Result<bool, Halt> {
        if message.marks.key == QUEUE_KEY && self.order == Order::Key {
            let marks = Marks { key: 0, ..message.marks };
            return self.give(Placed { marks, ..message }, wanted_by).and(Ok(true));
        }
        let is_for_another = wanted_by.is_some_and(|filter| filter != self.reader.filter_key);
        let must_wait = is_for_another && *allowance < self.full_allowance(message.marks.key);
        if !must_wait && self.give(message, wanted_by)? {
            *allowance -= 1;
        }
        if is_for_another {
            *allowance = 0;
        }
        Ok(!must_wait)
    }

    /// Leases the message or sets it aside, and says whether anyone wants it.
    fn give(&mut self, message: Placed, wanted_by: Option<FilterKey>) -> Result<bool, Halt> {
        match wanted_by {
            Some(filter) if filter != self.reader.filter_key => {
                self.handout.set_aside.push((message, filter))
            }
            Some(_) if self.page.take(message.at) => self.handout.leased.push(message),
            Some(_) => return Err(Halt::Full),
            None => {}
        }
        Ok(wanted_by.is_some())
    }

    /// The filter of a live member that wants the message; this reader's if it does.
    fn wanted_by(&self, message: &Placed) -> Result<Option<FilterKey>, Halt> {
        self.check_effort()?;
        self.turn.spend(effort::LOOKUP);
        if self.topic.removed.contains(message.slot.offset)
            || self.turn.state.losses.includes(message.at)
        {
            return Ok(None);
        }
        let (reader, mut attributes) = (self.reader, None);
        let others =
            self.subscription.members.filters.iter().filter(|(key, _)| **key != reader.filter_key);
        let others = others.map(|(key, live)| (*key, &**live.parsed()));
        for (key, filter) in [(reader.filter_key, &*reader.filter)].into_iter().chain(others) {
            if self.turn.is_wanted(filter, message.at, message.marks.tag, &mut attributes)? {
                return Ok(Some(key));
            }
        }
        Ok(None)
    }

    fn check_effort(&self) -> Result<(), Halt> {
        let Handout { leased, set_aside, dropped, followed, .. } = &self.handout;
        // A receive's own limit bounds what it leases and follows.
        let taken = (leased.len() + followed.len()) as u64;
        let others = (set_aside.len() + dropped.len() + self.deferred.len()) as u64;
        let changes = taken + others * self.subscription.weight();
        if self.turn.state.effort() + changes * effort::CHANGE >= self.tired_at {
            return Err(Halt::Tired);
        }
        Ok(())
    }
}

impl From<Cold> for Halt {
    fn from(_: Cold) -> Self {
        Self::Cold
    }
}
