mod counts;
mod keys;
mod leases;
mod members;
mod offsets;
mod sweep;
mod tally;

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use gimbal_planted::Bug;
use gimbal_store::record::{
    ClientKey, Consumption, FilterKey, Handout, Location, Marks, Placed, Reason, Slot, Ticket,
};
use imbl::{OrdMap, OrdSet};
use xxhash_rust::xxh3::xxh3_64;

pub(crate) use self::keys::{Key, KeyId, Keys, QUEUE_KEY, key_of, own_key};
pub(crate) use self::leases::{Cause, Lease, Leases};
pub(crate) use self::members::{Members, UNCLAIMED, filter_key};
pub(crate) use self::offsets::Offsets;
pub(crate) use self::sweep::Sweep;
pub(crate) use self::tally::{Stage, Tally};
use crate::history::History;
use crate::{Counts, Handle, effort};

/// One group's progress through one topic. A message before its queue's cursor is open, waits
/// behind its key, or is settled.
#[derive(Clone, Default)]
pub(crate) struct Subscription {
    pub cursors: Vec<u64>,
    pub open: OrdMap<Slot, Open>,
    pub keys: Keys,
    /// The open messages that can be delivered, by whom and when. Running out needs no record.
    pub due: OrdSet<(FilterKey, u64, Slot)>,
    /// Those on their last attempt, by when it runs out.
    pub last_chances: OrdSet<(u64, Slot)>,
    pub tally: Tally,
    /// How many have found a message.
    pub receives: u64,
    pub members: Members,
    pub counts: Counts,
    /// Present while classic consumers have the last word.
    pub offsets: Option<Offsets>,
    /// Rises whenever open messages are forgotten wholesale.
    pub generation: u64,
    /// Stretches that expired before the cursor reached them, each with its end. No backlog counts
    /// what lies there, so the search for a key's followers passes over them.
    pub skipped: BTreeMap<Slot, u64>,
    pub leases: Leases,
    /// Deliveries up to this one were made before a reset, and nothing is left to settle of them.
    pub reset_after: Ticket,
    pub history: Arc<History>,
    /// What changing it has cost, since the state last took that.
    pub effort: u64,
}

/// A message that the group has come across and not settled.
#[derive(Clone, Copy)]
pub(crate) struct Open {
    pub at: Location,
    pub marks: Marks,
    pub attempt: u32,
    /// Of its newest delivery, unless that was superseded.
    pub ticket: Ticket,
    /// It goes to a member with this filter, for as long as there is one.
    pub filter: FilterKey,
    pub phase: Phase,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Phase {
    Leased { until_ms: u64, last: bool },
    Waiting { until_ms: u64 },
    Parked { reason: Reason, since_ms: u64 },
}

pub(crate) enum Standing<'a> {
    /// It is the message's newest delivery, even if its time has run out.
    Current(&'a Open),
    Settled,
    Superseded(Cause),
    Stale,
}

const MAX_BATCH_PER_KEY: usize = 1024;
const DUE_NOW: Phase = Phase::Waiting { until_ms: 0 };

impl Subscription {
    pub fn new(cursors: Vec<u64>) -> Self {
        Self { cursors, ..Self::default() }
    }

    /// `starts` has each queue's first retained offset.
    pub fn apply(
        &mut self,
        consumption: Consumption,
        starts: &[u64],
        time_ms: u64,
    ) -> Option<Sweep> {
        match consumption {
            Consumption::Joined { client, client_id, filter } => {
                self.members.join(client, client_id, filter)
            }
            Consumption::Left { client } => {
                self.members.leave(client);
                return (!self.leases.by_holder.is_empty()).then_some(Sweep::Leave(client));
            }
            Consumption::HandedOut(handout) => self.hand_out(handout),
            Consumption::Confirmed { ticket } => self.change_whole_lease(ticket, u64::MAX),
            Consumption::Reset { cursors, ticket, .. } => {
                return Some(self.reset(&cursors, ticket, starts));
            }
            Consumption::Acknowledged { slots } => {
                self.counts.acknowledged += slots.len() as u64;
                slots.into_iter().for_each(|slot| self.settle(slot))
            }
            Consumption::LeaseChanged { slot, until_ms } => self.change_lease(slot, until_ms),
            Consumption::Failed { slot, retry_ms } => {
                self.stop(slot, Phase::Waiting { until_ms: retry_ms })
            }
            Consumption::Parked { slot, reason } => {
                self.stop(slot, Phase::Parked { reason, since_ms: time_ms })
            }
            Consumption::Released { slot, .. } => {
                self.update(slot, |open| (open.attempt, open.phase) = (0, DUE_NOW))
            }
            Consumption::Switched(to) => return self.switch(to, starts),
            Consumption::Committed(slot) => self.commit(slot),
            Consumption::SentBack { message, attempts, retry_ms, .. } => {
                self.take_sent_back(message, attempts, retry_ms)
            }
            Consumption::FilterAdded(text) => self.add_filter(&text),
            Consumption::FilterRemoved(filter) => self.remove_filter(filter, starts),
            Consumption::CommittedFor { filters, slot } => self.commit_for(&filters, slot, starts),
            Consumption::Doubted { queue, doubt } => self.doubt(queue, doubt),
            Consumption::Moved(slot) => self.move_consumers(slot),
        }
        None
    }

    fn hand_out(&mut self, handout: Handout) {
        let Handout { ticket, until_ms, filter, last_attempt, .. } = handout;
        self.effort += (handout.followed.len() + handout.deferred.len()) as u64 * effort::CHANGE;
        for cursor in handout.cursors {
            self.cursors[usize::from(cursor.queue)] = cursor.offset;
        }
        handout.followed.into_iter().for_each(|followers| self.keys.follow(followers));
        for slot in handout.dropped {
            self.take_back(slot);
            self.settle(slot);
        }
        for (message, filter) in handout.set_aside {
            self.reopen(message, |open| open.filter = filter);
        }
        for message in &handout.leased {
            self.counts.delivered += 1;
            self.counts.delivered_bytes += u64::from(message.at.length);
            self.reopen(*message, |open| {
                open.attempt = open.attempt.saturating_add(1);
                (open.ticket, open.filter) = (ticket, filter);
                open.phase = Phase::Leased { until_ms, last: open.attempt >= last_attempt };
            });
        }
        handout.deferred.into_iter().for_each(|followers| self.keys.defer(followers));
        self.receives += u64::from(!handout.leased.is_empty());
        let slots = handout.leased.iter().map(|message| message.slot).collect();
        self.leases.grant(ticket, handout.request, handout.holder, slots);
    }

    fn reset(&mut self, cursors: &[Slot], ticket: Ticket, starts: &[u64]) -> Sweep {
        self.reset_after = ticket;
        self.generation += 1;
        if let Some(offsets) = &mut self.offsets {
            cursors.iter().for_each(|slot| offsets.note_move(*slot));
            self.effort += (cursors.len() * offsets.by_filter.len()) as u64 * effort::VISIT;
        }
        let mut forgotten = BTreeMap::new();
        for &Slot { queue, offset } in cursors {
            self.cursors[usize::from(queue)] = offset;
            // A replay of everything keeps the redriven letters that have outlived their first place.
            let start = starts[usize::from(queue)];
            forgotten.insert(queue, if offset > start { 0 } else { start });
        }
        Sweep::Reset { forgotten, slot: Some(Slot::default()), key: Some(KeyId::default()) }
    }

    /// Moves a queue's cursor past what expires, and says how many messages that is.
    pub fn skip_to(&mut self, queue: u16, start: u64) -> u64 {
        let offset = std::mem::replace(&mut self.cursors[usize::from(queue)], start);
        if !self.keys.by_id.is_empty() && !Bug::CountExpiredFollowers.is_planted() {
            self.skipped.insert(Slot { queue, offset }, start);
        }
        self.counts.expired += start - offset;
        start - offset
    }

    /// The next stretch of a queue, from `from` on, in which followers may lie.
    pub fn unskipped(&self, mut from: Slot) -> Range<u64> {
        let in_queue = Slot { offset: 0, ..from }..=Slot { offset: u64::MAX, ..from };
        for (start, &end) in self.skipped.range(in_queue) {
            if start.offset > from.offset {
                return from.offset..start.offset;
            }
            from.offset = from.offset.max(end);
        }
        from.offset..u64::MAX
    }

    pub fn redrive(&mut self, mut message: Placed) {
        // After a reset the original may wait in its queue's line, and must not go out beside this.
        if let Some(((key, _), _)) = self.key_for(message.marks.key, message.slot.queue) {
            message.marks.key = key;
        }
        // After a reset the original may lie ahead again, and comes in its turn. A classic
        // consumer may have passed it without having committed that yet.
        let was_passed = message.slot.offset < self.cursors[usize::from(message.slot.queue)];
        if was_passed || self.offsets.is_some() {
            self.reopen(message, |_| ());
        }
    }

    /// Makes the message open, due and nobody's, and then changes it.
    fn reopen(
        &mut self,
        message @ Placed { slot, at, marks }: Placed,
        change: impl FnOnce(&mut Open),
    ) {
        if self.open.contains_key(&slot) {
            self.take_back(slot);
            return self.update(slot, change);
        }
        let mut open = Open {
            at,
            marks,
            attempt: 0,
            ticket: Ticket::default(),
            filter: UNCLAIMED,
            phase: DUE_NOW,
        };
        change(&mut open);
        self.effort += effort::CHANGE;
        self.open.insert(slot, open);
        self.tally.count(slot.queue, &open, true);
        if key_of(&message).is_none_or(|key| self.keys.open(key, slot.offset)) {
            self.index(slot, open, true);
        }
    }

    pub fn dead_letter(&mut self, slot: Slot, reason: Reason) {
        self.counts.dead_lettered += 1;
        match reason {
            // In these two cases the handle stays good, for a repeat of the report.
            Reason::GaveUp => {}
            Reason::Failed => self.stop(slot, DUE_NOW),
            Reason::NotAcknowledged | Reason::Skipped(_) | Reason::Expired => self.take_back(slot),
        }
        self.settle(slot);
    }

    /// Takes a message from the consumer that had it, whose handle is stale from now on.
    fn take_back(&mut self, slot: Slot) {
        let is_leased = matches!(self.open[&slot].phase, Phase::Leased { .. });
        self.stop(slot, DUE_NOW);
        self.supersede(slot, if is_leased { Cause::Taken } else { Cause::Failed });
    }

    fn supersede(&mut self, slot: Slot, cause: Cause) {
        let open = self.open.get_mut(&slot).expect("only an open message has a delivery");
        self.leases.supersede(std::mem::take(&mut open.ticket), slot, cause);
    }

    /// Ends a delivery without success. Those of its key that went out behind it must come again
    /// behind it, and that costs them no attempt.
    fn stop(&mut self, slot: Slot, phase: Phase) {
        let was_leased = matches!(self.open[&slot].phase, Phase::Leased { .. });
        self.update(slot, |open| open.phase = phase);
        if !was_leased {
            return;
        }
        let Some(key) = self.keys.by_id.get(&(self.open[&slot].marks.key, slot.queue)) else {
            return;
        };
        let behind = key.open.iter().skip_while(|offset| **offset != slot.offset).skip(1);
        // No receive has more of one key, and redriven letters can make the line far longer.
        for offset in behind.take(MAX_BATCH_PER_KEY).copied().collect::<Vec<_>>() {
            let follower = Slot { offset, ..slot };
            self.effort += effort::LOOKUP;
            if matches!(self.open[&follower].phase, Phase::Leased { .. }) {
                self.update(follower, |open| {
                    (open.attempt, open.phase) = (open.attempt - 1, DUE_NOW)
                });
                self.supersede(follower, Cause::Taken);
            }
        }
    }

    /// A slot may be named twice in one acknowledgement.
    fn settle(&mut self, slot: Slot) {
        let Some(open) = self.open.remove(&slot) else { return };
        self.effort += effort::CHANGE;
        self.tally.count(slot.queue, &open, false);
        if self.is_first(slot, &open) {
            self.index(slot, open, false);
        }
        if matches!(open.phase, Phase::Leased { .. }) {
            self.leases.let_go_of_one(open.ticket);
        }
        if open.marks.key != 0
            && let Some(head) = self.keys.settle((open.marks.key, slot.queue), slot.offset)
        {
            self.index(head, self.open[&head], true);
        }
    }

    fn change_whole_lease(&mut self, ticket: Ticket, until_ms: u64) {
        for slot in self.leased_under(ticket).map(|(slot, ..)| slot).collect::<Vec<_>>() {
            self.change_lease(slot, until_ms);
        }
    }

    fn change_lease(&mut self, slot: Slot, new_until_ms: u64) {
        self.update(slot, |open| {
            if let Phase::Leased { until_ms, .. } = &mut open.phase {
                *until_ms = new_until_ms;
            }
        });
    }

    /// The one way to change an open message, so that its indexes and its lease follow.
    fn update(&mut self, slot: Slot, change: impl FnOnce(&mut Open)) {
        let open = self.open.get_mut(&slot).expect("a record names only open messages");
        let before = *open;
        change(open);
        let after = *open;
        self.effort += effort::CHANGE;
        self.tally.count(slot.queue, &before, false);
        self.tally.count(slot.queue, &after, true);
        if self.is_first(slot, &after) {
            self.index(slot, before, false);
            self.index(slot, after, true);
        }
        if matches!(before.phase, Phase::Leased { .. })
            && !matches!(after.phase, Phase::Leased { .. })
        {
            self.leases.let_go_of_one(before.ticket);
        }
    }

    /// Only the first open message of a key is in any index.
    fn is_first(&self, slot: Slot, open: &Open) -> bool {
        open.marks.key == 0 || self.keys.head((open.marks.key, slot.queue)) == Some(slot)
    }

    fn index(&mut self, slot: Slot, open: Open, add: bool) {
        fn set<T: Ord + Clone>(index: &mut OrdSet<T>, entry: T, add: bool) {
            if add {
                index.insert(entry)
            } else {
                index.remove(&entry)
            };
        }
        match open.phase {
            Phase::Leased { until_ms, last: true } => {
                set(&mut self.last_chances, (until_ms, slot), add)
            }
            Phase::Leased { until_ms, .. } | Phase::Waiting { until_ms } => {
                set(&mut self.due, (open.filter, until_ms, slot), add);
            }
            Phase::Parked { .. } => self.keys.set_parked((open.marks.key, slot.queue), add),
        }
    }

    /// How many times dearer a change is than in a small one, whose maps fit the processor's cache.
    pub fn weight(&self) -> u64 {
        1 + (self.open.len().max(self.keys.by_id.len()) as u64 >> 16).min(3)
    }

    /// Lowers each of `cursors` to its queue's oldest offset that is not settled. Gives the effort.
    pub fn first_unsettled(&self, mut cursors: Vec<u64>) -> (Vec<u64>, u64) {
        let (mut from, mut spent) = (Slot::default(), self.keys.ready.len() as u64 * effort::VISIT);
        while let Some((&Slot { queue, offset }, _)) = self.open.get_next(&from) {
            spent += effort::LOOKUP;
            cursors[usize::from(queue)] = cursors[usize::from(queue)].min(offset);
            from = Slot { queue: queue + 1, offset: 0 };
        }
        for &((_, queue), next) in self.keys.ready.values() {
            cursors[usize::from(queue)] = cursors[usize::from(queue)].min(next);
        }
        (cursors, spent)
    }

    /// Whether a message before its cursor still waits behind an earlier one of its key.
    pub fn is_follower(&self, message: &Placed) -> bool {
        let key = self.key_for(message.marks.key, message.slot.queue);
        key.is_some_and(|(_, key)| key.backlog > 0 && key.next <= message.slot.offset)
    }

    pub fn parked(&self) -> u64 {
        self.keys.parked.len() as u64
    }

    pub fn standing(&self, Handle { ticket, slot }: Handle) -> Standing<'_> {
        let was_passed =
            self.cursors.get(usize::from(slot.queue)).is_some_and(|cursor| slot.offset < *cursor);
        match self.open.get(&slot) {
            _ if ticket == Ticket::default() => Standing::Stale,
            Some(open) if open.ticket == ticket => Standing::Current(open),
            open => match self.leases.superseded.get(&(ticket, slot)) {
                Some(cause) => Standing::Superseded(*cause),
                None if ticket <= self.reset_after || was_passed && open.is_none() => {
                    Standing::Settled
                }
                None => Standing::Stale,
            },
        }
    }

    /// Whether the lease lasts as long as a client does, or will once it is confirmed.
    pub fn is_held(&self, ticket: Ticket) -> bool {
        self.holder_of(ticket).is_some()
    }

    pub fn holder_of(&self, ticket: Ticket) -> Option<ClientKey> {
        self.leases.by_ticket.get(&ticket)?.holder
    }

    pub fn lease_of(&self, request: u64) -> Option<Ticket> {
        self.leases.by_request.get(&request).copied()
    }

    /// What a lease still has, and until when.
    pub fn leased_under(&self, ticket: Ticket) -> impl Iterator<Item = (Slot, &Open, u64)> {
        let slots = self.leases.by_ticket.get(&ticket).into_iter().flat_map(|lease| &*lease.slots);
        slots.filter_map(move |slot| match self.open.get(slot)? {
            open @ Open { phase: Phase::Leased { until_ms, .. }, .. } if open.ticket == ticket => {
                Some((*slot, open, *until_ms))
            }
            _ => None,
        })
    }

    /// The key that a message of the queue's index waits behind, if it waits.
    pub fn key_for(&self, key: u64, queue: u16) -> Option<(KeyId, &Key)> {
        let id = (if key == 0 { QUEUE_KEY } else { key }, queue);
        Some((id, self.keys.by_id.get(&id)?))
    }

    /// The filters that open messages are kept for.
    pub fn filters_owed(&self) -> impl Iterator<Item = FilterKey> {
        let first_from = |key| self.due.get_next(&(key, 0, Slot::default())).map(|entry| entry.0);
        std::iter::successors(first_from(0), move |key| first_from(key.checked_add(1)?))
    }

    /// When something next falls due that is not due now.
    pub fn next_due_ms(&self, now_ms: u64) -> Option<u64> {
        let next_of =
            |key| self.due.get_next(&(key, now_ms + 1, Slot::default())).filter(|it| it.0 == key);
        let last_chance = self.last_chances.get_next(&(now_ms + 1, Slot::default()));
        self.filters_owed()
            .filter_map(next_of)
            .map(|it| it.1)
            .chain(last_chance.map(|it| it.0))
            .min()
    }
}

impl Open {
    /// Names it, and this parking of it, to an operator. It is never 0.
    pub fn version(&self) -> u64 {
        let parked_ms = if let Phase::Parked { since_ms, .. } = self.phase { since_ms } else { 0 };
        xxh3_64([self.at.position, parked_ms].map(u64::to_le_bytes).as_flattened()).max(1)
    }

    /// Those that it was sent with.
    pub fn own_marks(&self) -> Marks {
        Marks { key: own_key(self.marks.key), ..self.marks }
    }

    pub fn placed(&self, slot: Slot) -> Placed {
        Placed { slot, at: self.at, marks: self.marks }
    }
}
