use std::collections::{BTreeMap, BTreeSet};

use gimbal_store::record::{Handout, Location, Slot, Ticket};
use serde::{Deserialize, Serialize};

use crate::Handle;

/// A handle that has dropped out of these is taken for the one that settled its message.
const MAX_SUPERSEDED: usize = 10_000;

/// One group's progress through one topic. A message before its queue's cursor is open or settled.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Subscription {
    pub cursors: Vec<u64>,
    pub open: BTreeMap<Slot, Open>,
    /// The open messages, by when they can be delivered again. Running out needs no record.
    pub due: BTreeSet<(u64, Slot)>,
    leases: BTreeMap<Ticket, Lease>,
    by_request: BTreeMap<u64, Ticket>,
    /// Deliveries that a later one has replaced.
    superseded: BTreeSet<(Ticket, Slot)>,
}

/// A message that has been delivered and not yet acknowledged.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Open {
    pub at: Location,
    pub attempt: u32,
    pub ticket: Ticket,
    pub due_ms: u64,
}

/// One receive, for as long as it holds any message.
#[derive(Clone, Serialize, Deserialize)]
struct Lease {
    request: u64,
    slots: Vec<Slot>,
    held: usize,
}

#[derive(PartialEq, Eq)]
pub(crate) enum Standing {
    /// It is the message's newest delivery, even if its time has run out.
    Current,
    Settled,
    Stale,
}

impl Subscription {
    pub fn new(cursors: Vec<u64>) -> Self {
        Self { cursors, ..Self::default() }
    }

    pub fn hand_out(&mut self, handout: Handout) {
        let Handout { ticket, request, until_ms, cursors, messages, .. } = handout;
        for cursor in cursors {
            self.cursors[usize::from(cursor.queue)] = cursor.offset;
        }
        for message in &messages {
            let earlier = self.take(message.slot);
            if let Some(earlier) = earlier {
                self.supersede(earlier.ticket, message.slot);
            }
            let attempt = earlier.map_or(0, |open| open.attempt).saturating_add(1);
            self.open
                .insert(message.slot, Open { at: message.at, attempt, ticket, due_ms: until_ms });
            self.due.insert((until_ms, message.slot));
        }
        let slots: Vec<_> = messages.iter().map(|message| message.slot).collect();
        self.leases.insert(ticket, Lease { request, held: slots.len(), slots });
        self.by_request.insert(request, ticket);
    }

    pub fn settle(&mut self, slot: Slot) {
        self.take(slot);
    }

    pub fn change_lease(&mut self, slot: Slot, until_ms: u64) {
        let open = self.open.get_mut(&slot).expect("only an open message has a lease");
        self.due.remove(&(open.due_ms, slot));
        self.due.insert((until_ms, slot));
        open.due_ms = until_ms;
    }

    fn take(&mut self, slot: Slot) -> Option<Open> {
        let open = self.open.remove(&slot)?;
        self.due.remove(&(open.due_ms, slot));
        let lease = self.leases.get_mut(&open.ticket).expect("a lease outlives its messages");
        lease.held -= 1;
        if lease.held == 0 {
            if self.by_request.get(&lease.request) == Some(&open.ticket) {
                self.by_request.remove(&lease.request);
            }
            self.leases.remove(&open.ticket);
        }
        Some(open)
    }

    fn supersede(&mut self, ticket: Ticket, slot: Slot) {
        self.superseded.insert((ticket, slot));
        if self.superseded.len() > MAX_SUPERSEDED {
            self.superseded.pop_first();
        }
    }

    pub fn standing(&self, Handle { ticket, slot }: Handle) -> Standing {
        let was_delivered =
            self.cursors.get(usize::from(slot.queue)).is_some_and(|cursor| slot.offset < *cursor);
        match self.open.get(&slot) {
            Some(open) if open.ticket == ticket => Standing::Current,
            None if was_delivered && !self.superseded.contains(&(ticket, slot)) => {
                Standing::Settled
            }
            _ => Standing::Stale,
        }
    }

    /// What the receive with this id was given and still holds.
    pub fn held_by(&self, request: u64, now_ms: u64) -> impl Iterator<Item = (Slot, &Open)> {
        self.by_request.get(&request).into_iter().flat_map(move |ticket| {
            let slots = self.leases[ticket].slots.iter();
            let open = slots.filter_map(|slot| Some((*slot, self.open.get(slot)?)));
            open.filter(move |(_, open)| open.ticket == *ticket && open.due_ms > now_ms)
        })
    }
}
