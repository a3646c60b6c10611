//! A request that was given up must not act later.

use std::collections::BTreeMap;

use gimbal_delivery::Decision;
use gimbal_store::record::{ClientKey, Slot, Ticket};

use super::Audit;
use super::archive::Moment;
use crate::simulation::World;
use crate::simulation::application::Number;
use crate::simulation::calls::CallId;
use crate::simulation::gateways::USUAL_LAG_MS;

/// The most that a router takes the log time to have run on without a pulse.
const MAX_UNHEARD_MS: u64 = 5000;

/// What a request can cause.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Deed {
    Store(Number),
    Commit(Ticket),
    RollBack(Ticket),
    CheckAgain(Ticket),
    Acknowledge(Slot),
    Fail(Slot),
    Lock(ClientKey, u16),
    Unlock(ClientKey, u16),
    RemoveDeadLetter(u64),
    /// A release, skip or reset, by its request's id.
    Command(u64),
}

#[derive(Default)]
pub struct Deeds {
    asked: BTreeMap<Deed, Vec<Asking>>,
    /// For how long each call's gateway had not heard a master when the call came.
    unheard_ms: BTreeMap<CallId, u64>,
}

#[derive(Clone, Copy)]
struct Asking {
    call: CallId,
    made_ms: u64,
    /// At the latest. No broker can know how long a call was on its way to it.
    arrived_ms: u64,
    timeout_ms: u64,
}

impl Deeds {
    pub fn note_unheard(&mut self, call: CallId, unheard_ms: u64) {
        self.unheard_ms.insert(call, unheard_ms.min(MAX_UNHEARD_MS));
    }
}

impl Deed {
    pub fn decide(ticket: Ticket, decision: Decision) -> Self {
        match decision {
            Decision::Commit => Self::Commit(ticket),
            Decision::Rollback => Self::RollBack(ticket),
        }
    }
}

impl World {
    pub(in crate::simulation) fn await_deeds(
        &mut self,
        call: CallId,
        deeds: Vec<Deed>,
        arrived_ms: u64,
        timeout_ms: u64,
    ) {
        let timeout_ms = timeout_ms + USUAL_LAG_MS;
        let asking = Asking { call, made_ms: self.now_ms, arrived_ms, timeout_ms };
        for deed in deeds {
            self.audit.deeds.asked.entry(deed).or_default().push(asking);
        }
    }

    /// Time in which the group served nobody does not count, since nothing can have overtaken the
    /// request in it.
    pub(super) fn judge_deed(&self, deed: Deed, at: Moment) {
        let Audit { archive, deeds, .. } = &self.audit;
        let has_paused = self.brokers.iter().any(|broker| broker.clock.has_been_paused());
        let end_of = |asking: &Asking| {
            if !has_paused {
                return archive.served_by(asking.arrived_ms + asking.timeout_ms);
            }
            // Only the log time is left to count by, from the last that the gateway had heard.
            let unheard_ms = deeds.unheard_ms.get(&asking.call).unwrap_or(&0);
            archive.served_by(asking.arrived_ms) + asking.timeout_ms + unheard_ms
        };
        let asked = deeds.asked.get(&deed).into_iter().flatten();
        let Some(end_ms) = asked.filter(|it| it.made_ms <= at.true_ms).map(end_of).max() else {
            panic!("{deed:?} happened at {} ms, and nobody had asked for it", at.true_ms);
        };
        let late_ms = at.served_ms.saturating_sub(end_ms + at.unserved_ms);
        assert!(late_ms == 0, "{deed:?} was given up, and happened {late_ms} ms later, at {at:?}");
    }
}
