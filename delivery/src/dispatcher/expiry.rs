//! Clears the oldest segments of all that is still needed, a little in each round.
//!
//! The queues are trimmed first, so nothing new can come to refer to those segments, and one pass
//! is enough. Each record leaves a sound state, so a new master simply begins again.

use std::collections::BTreeMap;

use gimbal_planted::Bug;
use gimbal_store::record::{
    Consumption, Followers, Handout, OnExhausted, Placed, QueueId, Reason, Record, Slot,
    SubscriptionId, Ticket,
};
use gimbal_store::{Entry, Position, Room};

use super::selection::Halt;
use super::{dead_letters, withheld};
use crate::Turn;
use crate::subscription::{KeyId, Phase, UNCLAIMED, own_key};
use crate::timers::Timer;

const QUEUES_PER_RECORD: usize = 4096;
const STEP_COST: usize = 32;

pub(super) struct Expiry {
    cut: Position,
    /// Where each part of the pass goes on.
    timer: Option<(u64, Ticket)>,
    transaction: Ticket,
    subscription: SubscriptionId,
    slot: Option<Slot>,
    key: KeyId,
    effort: usize,
    pub is_cold: bool,
}

/// Moves some of these queues to their new starts, and says whether that was all of them.
pub(super) fn trim(starts: &mut BTreeMap<QueueId, u64>, turn: &mut Turn<'_>) -> bool {
    if turn.state.is_busy() {
        return false;
    }
    let some = std::iter::from_fn(|| starts.pop_first()).take(QUEUES_PER_RECORD);
    let some =
        Vec::from_iter(some.filter(|(it, _)| turn.state.topics.items.contains_key(&it.topic)));
    if !some.is_empty() {
        turn.log(Record::Trimmed { starts: some }, &[]);
    }
    starts.is_empty()
}

impl Expiry {
    /// The queues must have been trimmed.
    pub fn new(cut: Position) -> Self {
        Self {
            cut,
            timer: Some((0, Ticket(0))),
            transaction: Ticket(0),
            subscription: SubscriptionId { group: 0, topic: 0 },
            slot: Some(Slot::default()),
            key: (0, 0),
            effort: 0,
            is_cold: false,
        }
    }

    /// Says whether it has finished.
    pub fn advance(&mut self, effort: usize, turn: &mut Turn<'_>) -> bool {
        self.effort = effort;
        let cleared = self
            .carry_timers(turn)
            .and_then(|()| self.carry_transactions(turn))
            .and_then(|()| self.clear_subscriptions(turn));
        self.is_cold = cleared == Err(Halt::Cold);
        if cleared.is_ok() {
            turn.log(Record::Expired { retained_from: self.cut }, &[]);
        }
        cleared.is_ok()
    }

    fn spend(&mut self, cost: usize) -> Result<(), Halt> {
        self.effort = self.effort.checked_sub(cost).ok_or(Halt::Tired)?;
        Ok(())
    }

    fn carry_timers(&mut self, turn: &mut Turn<'_>) -> Result<(), Halt> {
        while let Some((due_ms, ticket)) = self.timer {
            let later = turn.state.timers.iter_from(due_ms, ticket).enumerate();
            let mut stops =
                later.filter(|(seen, it)| it.at.position < self.cut || *seen >= self.effort);
            let stop = stops.next().map(|(seen, timer)| (seen, *timer));
            drop(stops);
            self.timer = stop.map(|(_, timer)| (timer.due_ms, timer.ticket));
            let Some((seen, timer @ Timer { due_ms, at, .. })) = stop else { break };
            self.spend(seen + STEP_COST)?;
            if !turn.has_room_to_copy(at, Room::Settling) {
                return Err(Halt::Cold);
            }
            if let Some((message, content)) = withheld::read_timer(timer, turn)? {
                turn.log(Record::Carried { message, due_ms: Some(due_ms) }, &content);
            }
            self.spend(at.length as usize)?;
        }
        Ok(())
    }

    fn carry_transactions(&mut self, turn: &mut Turn<'_>) -> Result<(), Halt> {
        while let Some((_, &it)) = turn.state.transactions.pending.range(self.transaction..).next()
        {
            self.spend(STEP_COST)?;
            if it.at.position < self.cut {
                let content = turn.read_to_copy(it.at, Room::Settling)?.content;
                turn.log(Record::Carried { message: it.message, due_ms: None }, &content);
                self.spend(content.len())?;
            }
            self.transaction = it.message.ticket.next();
        }
        Ok(())
    }

    fn clear_subscriptions(&mut self, turn: &mut Turn<'_>) -> Result<(), Halt> {
        while let Some((&id, _)) = turn.state.subscriptions.range(self.subscription..).next() {
            if id != self.subscription {
                (self.subscription, self.slot, self.key) = (id, Some(Slot::default()), (0, 0));
            }
            self.clear_unkeyed(turn)?;
            while let Some((&key, _)) =
                turn.state.subscriptions[&id].keys.by_id.range(self.key..).next()
            {
                self.key = key;
                self.clear_key(turn)?;
                self.key = (key.0, key.1 + 1);
            }
            self.subscription.topic += 1;
            (self.slot, self.key) = (Some(Slot::default()), (0, 0));
            self.spend(STEP_COST)?;
        }
        Ok(())
    }

    fn clear_unkeyed(&mut self, turn: &mut Turn<'_>) -> Result<(), Halt> {
        while let Some(from) = self.slot {
            self.spend(STEP_COST)?;
            let next = turn.state.subscriptions[&self.subscription].open.range(from..).next();
            self.slot = next.map(|(slot, _)| *slot);
            let Some((&slot, &open)) = next else { break };
            if open.marks.key == 0 && open.at.position < self.cut {
                self.dead_letter(slot, turn)?;
            }
            self.slot = Some(Slot { offset: slot.offset + 1, ..slot });
        }
        Ok(())
    }

    /// Dead-letters the key's expiring messages in their order.
    fn clear_key(&mut self, turn: &mut Turn<'_>) -> Result<(), Halt> {
        let (id, queue) = (self.subscription, self.key.1);
        let start = turn.state.topics[id.topic].starts[usize::from(queue)];
        loop {
            self.spend(STEP_COST)?;
            let subscription = &turn.state.subscriptions[&id];
            let Some(key) = subscription.keys.by_id.get(&self.key) else { return Ok(()) };
            // It may have to look at them all.
            self.spend(key.open.len().min(self.effort / 4))?;
            let mut open = key.open.iter().map(|&offset| Slot { queue, offset });
            let Some(slot) = open.find(|slot| subscription.open[slot].at.position < self.cut)
            else {
                if key.backlog == 0 || key.next >= start {
                    return Ok(());
                }
                self.open_follower(start, turn)?;
                continue;
            };
            // Its followers must not go out as if it had succeeded, so the next is parked in its place.
            if self.holds_back_its_key(slot, turn) {
                match open.next() {
                    None if key.backlog > 0 => {
                        self.open_follower(u64::MAX, turn)?;
                        continue;
                    }
                    Some(next)
                        if !matches!(subscription.open[&next].phase, Phase::Parked { .. }) =>
                    {
                        turn.consume(
                            id,
                            Consumption::Parked { slot: next, reason: Reason::Expired },
                        );
                    }
                    _ => {}
                }
            }
            self.dead_letter(slot, turn)?;
        }
    }

    fn holds_back_its_key(&self, slot: Slot, turn: &Turn<'_>) -> bool {
        let open = turn.state.subscriptions[&self.subscription].open[&slot];
        let has_failed = match open.phase {
            Phase::Parked { .. } => true,
            Phase::Waiting { .. } => open.attempt > 0,
            Phase::Leased { .. } => open.attempt > 1,
        };
        let policy = &turn.state.groups[self.subscription.group].definition.policy;
        has_failed && own_key(open.marks.key) != 0 && policy.on_exhausted != OnExhausted::DeadLetter
    }

    /// Looks further for the key's next follower, and opens it if it comes before `limit`.
    fn open_follower(&mut self, limit: u64, turn: &mut Turn<'_>) -> Result<(), Halt> {
        let (id, (key, queue)) = (self.subscription, self.key);
        let subscription = &turn.state.subscriptions[&id];
        let mut slot = Slot { queue, offset: subscription.keys.by_id[&self.key].next };
        let (passed, found) = turn.find_follower(id, key, &mut slot, self.effort + 1)?;
        let found = found.filter(|_| slot.offset < limit);
        let count = u64::from(found.is_some());
        let wanted = found.filter(|it| {
            subscription.members.may_want(it.marks.tag) && !turn.state.losses.includes(it.at)
        });
        let opened = wanted.map(|Entry { at, marks, .. }| (Placed { slot, at, marks }, UNCLAIMED));
        let handout = Handout {
            followed: vec![Followers {
                key,
                next: Slot { offset: slot.offset + count, ..slot },
                count,
            }],
            set_aside: Vec::from_iter(opened),
            ..nothing_leased(turn)
        };
        turn.consume(id, Consumption::HandedOut(handout));
        // Sorting a stretch of the index is not counted in `passed`.
        if turn.is_tired() { Err(Halt::Tired) } else { self.spend(passed) }
    }

    fn dead_letter(&mut self, slot: Slot, turn: &mut Turn<'_>) -> Result<(), Halt> {
        let id = self.subscription;
        let length = turn.state.subscriptions[&id].open[&slot].at.length;
        if dead_letters::are_its_own(id, turn.state) || Bug::ExpireWithoutDeadLetters.is_planted() {
            let handout = Handout { dropped: vec![slot], ..nothing_leased(turn) };
            turn.consume(id, Consumption::HandedOut(handout));
        } else {
            dead_letters::add(id, slot, Reason::Expired, turn)?;
        }
        if turn.is_tired() { Err(Halt::Tired) } else { self.spend(length as usize) }
    }
}

fn nothing_leased(turn: &Turn<'_>) -> Handout {
    Handout { ticket: turn.state.last_ticket, ..Handout::default() }
}
