//! Producers that decide their transactions twice, late, or only when they are asked.

use std::collections::BTreeMap;

use gimbal_delivery::{Decision, Refusal, Reply, TopicRequest};
use gimbal_store::record::Ticket;

use super::{BUSINESS, of_topic};
use crate::simulation::World;
use crate::simulation::audit::Deed;
use crate::simulation::calls::{Call, Heard};

#[derive(Default)]
pub struct Transactions {
    /// Every half message that a client knows of, and how it was told that it ended.
    pub told: BTreeMap<Ticket, Option<Decision>>,
    is_polling: bool,
    reached: Vec<(Ticket, u32)>,
}

impl World {
    pub(super) fn begin_transaction(&mut self, ticket: Ticket) {
        self.learn_of(ticket);
        // The checks may have run out by then, and the operator may have stepped in.
        if self.workload.is_careless && self.random.u8(..3) == 0 {
            let wait_ms = self.random.u64(..2000);
            return self.later(wait_ms, move |world| world.decide(ticket, false));
        }
        // Two decisions race, and they may contradict each other.
        self.decide(ticket, false);
        let wait_ms = if self.is_late(4) { self.random.u64(..1000) } else { 0 };
        self.later(wait_ms, move |world| world.decide(ticket, false));
    }

    pub(super) fn learn_of(&mut self, ticket: Ticket) {
        self.application.transactions.told.entry(ticket).or_default();
    }

    pub(super) fn decide(&mut self, ticket: Ticket, by_operator: bool) {
        let decision = if self.random.u8(..3) == 0 { Decision::Rollback } else { Decision::Commit };
        let request = TopicRequest::EndTransaction { ticket, decision, by_operator };
        let call = Call::new(of_topic(BUSINESS, request), Some(Deed::decide(ticket, decision)));
        self.call(call, move |world, heard| match heard {
            Heard::Reply(..) => world.note_decision(ticket, decision),
            Heard::Refused(refusal) => world.note_refusal(ticket, refusal),
            // A check-back, or else the operator, takes it up.
            Heard::NotDone | Heard::Unknown => {}
        });
    }

    pub(super) fn note_refusal(&mut self, ticket: Ticket, refusal: Refusal) {
        match refusal {
            Refusal::Committed => self.note_decision(ticket, Decision::Commit),
            Refusal::RolledBack => self.note_decision(ticket, Decision::Rollback),
            Refusal::ChecksExhausted => {}
            other => panic!("a decision on {ticket:?} was answered {other:?}"),
        }
    }

    fn note_decision(&mut self, ticket: Ticket, decision: Decision) {
        let earlier = self.application.transactions.told.insert(ticket, Some(decision)).flatten();
        assert!(earlier.is_none_or(|it| it == decision), "{ticket:?} was decided both ways");
    }

    /// Mostly the producer does not know yet, so the checks run out.
    pub(super) fn answer_checks(&mut self) {
        let transactions = &mut self.application.transactions;
        if std::mem::replace(&mut transactions.is_polling, true) {
            return;
        }
        let reached = std::mem::take(&mut transactions.reached);
        let poll = TopicRequest::PollChecks { producer: 1, wait_ms: 1000, reached };
        self.call(Call::new(of_topic(BUSINESS, poll), None), |world, heard| {
            world.application.transactions.is_polling = false;
            let Heard::Reply(Reply::Transactions(checks), _) = heard else { return };
            for check in checks {
                world.learn_of(check.ticket);
                world.application.transactions.reached.push((check.ticket, check.checks));
                if world.random.u8(..8) == 0 {
                    world.decide(check.ticket, false);
                }
            }
        });
    }
}
