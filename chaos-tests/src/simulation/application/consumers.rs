//! A consumer that also fails and forgets messages, and a group that reads everything at the end.

use std::collections::BTreeMap;

use gimbal_delivery::{
    Delivery, GroupRequest, Handle, Hold, Member, Receive, Refusal, Reply, Request, Stored,
};
use gimbal_store::StoredRecord;
use gimbal_store::record::{FilterText, Start};

use super::{AUDIT, BUSINESS, CONSUMER, Number, number_in, of_group};
use crate::simulation::World;
use crate::simulation::audit::Deed;
use crate::simulation::calls::{Call, Heard};

pub const LEASE_MS: u64 = 1000;
const MAX_MESSAGES: u32 = 100;

#[derive(Default)]
pub struct Consumers {
    pub deliveries: Vec<Seen>,
    /// With when the master confirmed each.
    pub acknowledged: Vec<(Handle, u64)>,
    /// The most messages that each receive asked for.
    pub asked_for: BTreeMap<u64, u32>,
    /// What the new group has read of each topic.
    pub audited: BTreeMap<&'static str, Vec<Seen>>,
    receives: usize,
}

#[derive(Clone, Copy, Debug)]
pub struct Seen {
    pub number: Number,
    pub handle: Handle,
}

impl World {
    pub(super) fn consume(&mut self) {
        let lags = self.workload.lags && !self.application.is_ending;
        if self.application.consumers.receives >= 2 || lags && self.random.bool() {
            return;
        }
        let max_messages = if lags { self.random.u32(1..4) } else { MAX_MESSAGES };
        let receive = self.new_receive(CONSUMER, max_messages, LEASE_MS);
        let (id, consumers) = (receive.request, &mut self.application.consumers);
        consumers.receives += 1;
        consumers.asked_for.insert(id, max_messages);
        let request = of_group(BUSINESS, CONSUMER, GroupRequest::Receive(receive));
        self.call(Call::new(request, None), |world, heard| {
            world.application.consumers.receives -= 1;
            match heard {
                Heard::Reply(reply, _) => {
                    for seen in world.read(BUSINESS, CONSUMER, reply) {
                        world.application.consumers.deliveries.push(seen);
                        world.settle(seen.handle);
                    }
                }
                Heard::Refused(refusal) => panic!("a receive was answered {refusal:?}"),
                Heard::NotDone | Heard::Unknown => {}
            }
        });
    }

    pub(in crate::simulation) fn audit_topic(&mut self, topic: &'static str) {
        let receive = GroupRequest::Receive(self.new_receive(AUDIT, MAX_MESSAGES, 1 << 30));
        self.insist(Call::new(of_group(topic, AUDIT, receive), None), move |world, result| {
            let seen = world.read(topic, AUDIT, result.expect("a receive is never refused"));
            if !seen.is_empty() {
                let ack = GroupRequest::Ack(seen.iter().map(|it| it.handle).collect());
                world.insist(Call::new(of_group(topic, AUDIT, ack), None), |_, _| {});
            }
            world.application.consumers.audited.entry(topic).or_default().extend(seen);
            world.audit_topic(topic);
        });
    }

    fn new_receive(&mut self, group: &str, max_messages: u32, lease_ms: u64) -> Receive {
        let (client_id, start) = (group.into(), Some(Start::Earliest));
        Receive {
            member: Member { client_id, filter: FilterText::All, start },
            max_messages,
            hold: Hold::Timed(lease_ms),
            wait_ms: 500,
            request: self.next_id(),
            instance: 0,
        }
    }

    /// Gives back what is damaged, which takes the rest of its key along.
    fn read(&mut self, topic: &str, group: &str, reply: Reply) -> Vec<Seen> {
        let Reply::Received(deliveries) = reply else { panic!("a receive was answered {reply:?}") };
        let (mut seen, mut failed_keys) = (Vec::new(), Vec::new());
        for Delivery { handle, key, stored, .. } in deliveries {
            if key != 0 && failed_keys.contains(&key) {
                continue;
            }
            if let Some(StoredRecord { content, .. }) = StoredRecord::parse(&stored.record) {
                seen.push(Seen { number: number_in(&content), handle });
                continue;
            }
            failed_keys.push(key);
            self.report_damage(&stored);
            let nack = of_group(topic, group, GroupRequest::Nack { handle, give_up: false });
            self.insist(Call::new(nack, Some(Deed::Fail(handle.slot))), |_, _| {});
        }
        seen
    }

    /// As the broker that a client talks to does.
    pub(super) fn report_damage(&mut self, stored: &Stored) {
        assert!(self.nemesis.rot.is_some(), "a message is damaged, though no disk was");
        self.insist(Call::new(Request::Suspect(stored.at.position), None), |_, _| {});
    }

    fn settle(&mut self, handle: Handle) {
        let is_ending = self.application.is_ending;
        let (request, deed) = match self.random.u8(..20) {
            0 if !is_ending => return,
            1..4 if !is_ending => {
                (GroupRequest::Nack { handle, give_up: false }, Deed::Fail(handle.slot))
            }
            _ => (GroupRequest::Ack(vec![handle]), Deed::Acknowledge(handle.slot)),
        };
        let call = Call::new(of_group(BUSINESS, CONSUMER, request), Some(deed));
        self.call(call, move |world, heard| match heard {
            Heard::Reply(Reply::Acked(refused), (_, given_ms)) if refused.is_empty() => {
                world.application.consumers.acknowledged.push((handle, given_ms));
            }
            Heard::Refused(refusal) => assert_eq!(refusal, Refusal::StaleHandle),
            _ => {}
        });
    }
}
