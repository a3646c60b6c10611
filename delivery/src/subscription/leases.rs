use std::collections::BTreeMap;

use gimbal_store::record::{ClientKey, Slot, Ticket};

/// A handle that has dropped out of these is taken for the one that settled its message.
const MAX_SUPERSEDED: usize = 10_000;

/// The receives that still hold a message.
#[derive(Clone, Default)]
pub(crate) struct Leases {
    pub by_ticket: BTreeMap<Ticket, Lease>,
    pub by_request: BTreeMap<u64, Ticket>,
    /// Deliveries whose message has gone on without them.
    pub superseded: BTreeMap<(Ticket, Slot), Cause>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Cause {
    /// Its failure was on record first.
    Failed,
    /// It was taken from a consumer that still had it.
    Taken,
}

#[derive(Clone)]
pub(crate) struct Lease {
    pub request: u64,
    pub holder: Option<ClientKey>,
    /// All that it was given, of which it still has `held`.
    pub slots: Vec<Slot>,
    pub held: usize,
}

impl Leases {
    pub fn grant(
        &mut self,
        ticket: Ticket,
        request: u64,
        holder: Option<ClientKey>,
        slots: Vec<Slot>,
    ) {
        if !slots.is_empty() {
            self.by_ticket.insert(ticket, Lease { request, holder, held: slots.len(), slots });
            self.by_request.insert(request, ticket);
        }
    }

    pub fn let_go_of_one(&mut self, ticket: Ticket) {
        let lease = self.by_ticket.get_mut(&ticket).expect("a lease outlives its messages");
        lease.held -= 1;
        if lease.held == 0 {
            if self.by_request.get(&lease.request) == Some(&ticket) {
                self.by_request.remove(&lease.request);
            }
            self.by_ticket.remove(&ticket);
        }
    }

    pub fn supersede(&mut self, ticket: Ticket, slot: Slot, cause: Cause) {
        if ticket != Ticket::default() {
            self.superseded.insert((ticket, slot), cause);
        }
        if self.superseded.len() > MAX_SUPERSEDED {
            self.superseded.pop_first();
        }
    }
}
