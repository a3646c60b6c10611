//! An operator who looks, thinks for a moment, and acts on what may no longer be so.

use gimbal_delivery::{
    DEAD_LETTER_PREFIX, GroupRequest, Refusal, Reply, Request, Target, TopicRequest, Undecided,
};
use gimbal_store::StoredRecord;
use gimbal_store::record::{Record, Slot, Start, Ticket};

use super::{BUSINESS, CONSUMER, of_group, of_topic};
use crate::simulation::World;
use crate::simulation::audit::Deed;
use crate::simulation::calls::{Call, Heard};

#[derive(Default)]
pub struct Operator {
    is_looking: bool,
}

impl World {
    /// It asks only where there is something to see, so that the clients come to rest in the end.
    pub(super) fn operate(&mut self) {
        if self.application.operator.is_looking {
            return;
        }
        let is_ending = self.application.is_ending;
        match self.random.u8(..if is_ending { 4 } else { 24 }) {
            0 | 1 if self.audit.has_undecided_transactions() => self.review_transactions(),
            2 if self.audit.progress.has_parked_keys() => self.review_parked_keys(),
            4 if self.audit.progress.has_dead_letters() => self.review_dead_letters(),
            5 if self.workload.has_resets && self.random.u8(..4) == 0 => self.review_offsets(),
            _ => {}
        }
    }

    fn look(&mut self, request: Request, act: impl FnOnce(&mut Self, Reply) + 'static) {
        self.application.operator.is_looking = true;
        self.call(Call::new(request, None), |world, heard| {
            world.application.operator.is_looking = false;
            if let Heard::Reply(reply, _) = heard {
                let limit = if world.application.is_ending { 10 } else { 400 };
                let wait_ms = world.random.u64(..limit);
                world.later(wait_ms, |world| act(world, reply));
            }
        });
    }

    /// Gives it up at its timeout, or repeats it.
    fn command(&mut self, request: Request, deeds: Vec<Deed>) {
        let call = Call { request, deeds, route: None };
        if self.random.bool() {
            return self.call(call, |_, _| {});
        }
        self.insist(call, |_, result| match result {
            Ok(_)
            | Err(Refusal::NotParked | Refusal::ParkedAnew | Refusal::OffsetOutOfRange { .. }) => {}
            Err(other) => panic!("an operator was answered {other:?}"),
        });
    }

    fn review_transactions(&mut self) {
        let list = of_topic(BUSINESS, TopicRequest::ListTransactions { after: Ticket(0) });
        self.look(list, |world, reply| {
            let Reply::Transactions(listed) = reply else { panic!("not transactions: {reply:?}") };
            for Undecided { ticket, exhausted, .. } in listed {
                world.learn_of(ticket);
                let one_in = if exhausted { 3 } else { 12 };
                match world.random.u8(..one_in) {
                    _ if world.application.is_ending => world.decide(ticket, true),
                    0 => world.decide(ticket, true),
                    1 if world.random.bool() => world.check_again(ticket),
                    _ => {}
                }
            }
        });
    }

    fn check_again(&mut self, ticket: Ticket) {
        let request = of_topic(BUSINESS, TopicRequest::CheckAgain { ticket });
        self.call(Call::new(request, Some(Deed::CheckAgain(ticket))), move |world, heard| {
            if let Heard::Refused(refusal) = heard {
                world.note_refusal(ticket, refusal);
            }
        });
    }

    fn review_parked_keys(&mut self) {
        let list = GroupRequest::ListKeys { only_parked: true, skip: 0 };
        self.look(of_group(BUSINESS, CONSUMER, list), |world, reply| {
            let Reply::Keys { keys, .. } = reply else { panic!("not keys: {reply:?}") };
            for parked in keys {
                let head = StoredRecord::parse(&parked.head.record).map(|it| it.record);
                let Some(Record::Published { marks, .. }) = head else {
                    world.report_damage(&parked.head);
                    continue;
                };
                let (request, skip) = (world.request_id(), world.random.bool());
                let seen = world.random.bool().then_some(parked.version);
                let unpark = GroupRequest::Unpark { key: marks.key, skip, request, seen };
                world.command(of_group(BUSINESS, CONSUMER, unpark), vec![Deed::Command(request)]);
            }
        });
    }

    fn review_dead_letters(&mut self) {
        let topic = format!("{DEAD_LETTER_PREFIX}{CONSUMER}");
        self.look(
            of_topic(&topic, TopicRequest::ListDeadLetters { from: 0 }),
            move |world, reply| {
                let Reply::DeadLetters { end, .. } = reply else {
                    panic!("not letters: {reply:?}")
                };
                let offsets = Vec::from_iter(end.saturating_sub(world.random.u64(1..5))..end);
                let deeds = offsets.iter().copied().map(Deed::RemoveDeadLetter).collect();
                let redrive = world.random.u8(..4) > 0;
                let remove = TopicRequest::RemoveDeadLetters { offsets, seen: Vec::new(), redrive };
                world.command(of_topic(&topic, remove), deeds);
            },
        );
    }

    fn review_offsets(&mut self) {
        let preview = GroupRequest::Reset { to: Target::Every(Start::Latest), request: None };
        self.look(of_group(BUSINESS, CONSUMER, preview), |world, reply| {
            let Reply::Reset { moves, .. } = reply else { panic!("not a preview: {reply:?}") };
            let seen = world.random.choice(&moves).expect("a topic has queues");
            let offset = world.random.u64(seen.from.saturating_sub(10)..=seen.end);
            let to = match world.random.u8(..8) {
                0 => Target::Every(Start::Earliest),
                1 => Target::Every(Start::Latest),
                2 => Target::Previewed(
                    moves.iter().map(|it| Slot { queue: it.queue, offset: it.to }).collect(),
                ),
                _ => Target::One(Slot { queue: seen.queue, offset }),
            };
            let request = world.request_id();
            let reset = GroupRequest::Reset { to, request: Some(request) };
            world.command(of_group(BUSINESS, CONSUMER, reset), vec![Deed::Command(request)]);
        });
    }

    /// The top bit tells it from a ticket.
    fn request_id(&mut self) -> u64 {
        self.next_id() | 1 << 63
    }
}
