//! The clients of the replica group, and the topics and consumer groups that they use.

mod consumers;
mod locks;
mod operator;
mod producers;
mod sessions;
mod transactions;

use gimbal_delivery::{GroupRequest, Request, TopicRequest};
use gimbal_store::record::{GroupDefinition, OnExhausted, Policy, TopicDefinition};

pub(super) use self::consumers::{Consumers, LEASE_MS, Seen};
pub(super) use self::locks::Lockers;
use self::operator::Operator;
#[cfg(test)]
pub(super) use self::producers::outgoing;
pub(super) use self::producers::{Kind, Number, Producers, Told, number_in};
use self::sessions::Session;
pub(super) use self::transactions::Transactions;
use super::{Mode, World};

pub(super) const PLAIN: &str = "plain";
/// Always with sync acks and sync flush.
pub(super) const BUSINESS: &str = "business";
pub(super) const QUEUES: u16 = 2;
/// It reads [`BUSINESS`].
pub(super) const CONSUMER: &str = "consumer";
/// It reads both topics once the faults are over.
const AUDIT: &str = "audit";
const MAX_CALLS: usize = 40;
/// In a lull, the clients skip all but one of this many turns.
const LULL_TURNS: u8 = 60;

#[derive(Default)]
pub(super) struct Application {
    /// No new work is begun, and what is left gets finished.
    pub is_ending: bool,
    /// There is only a trickle of work until then, so that a minute is cheap.
    pub lull_until_ms: u64,
    pub producers: Producers,
    pub session: Session,
    pub transactions: Transactions,
    pub consumers: Consumers,
    pub lockers: Lockers,
    operator: Operator,
}

impl World {
    pub(super) fn use_cluster(&mut self) {
        self.give_up_overdue_calls();
        if self.now_ms < self.application.lull_until_ms && self.random.u8(..LULL_TURNS) > 0 {
            return;
        }
        if !self.application.is_ending && self.calls.unfinished < MAX_CALLS {
            self.send_something();
        }
        self.consume();
        self.answer_checks();
        self.operate();
        self.compete_for_locks();
    }

    pub fn stop_sending(&mut self) {
        self.application.is_ending = true;
    }

    /// A gateway tells these to each master ahead of its calls.
    pub(super) fn definitions(&self) -> [Request; 4] {
        let topic = |name: &str, Mode { sync_acks, sync_flush }| {
            Request::DefineTopic(TopicDefinition {
                name: name.into(),
                revision: 1,
                queues: QUEUES,
                sync_acks,
                sync_flush,
                ..Default::default()
            })
        };
        let group = |name: &str, on_exhausted, retry_ms, batch_per_key| {
            let retry_delays_ms = vec![retry_ms];
            let policy = Policy {
                max_attempts: 2,
                retry_delays_ms,
                on_exhausted,
                batch_per_key,
                order: (name == CONSUMER).then_some(self.workload.order),
            };
            let name = name.into();
            Request::DefineGroup(GroupDefinition { name, revision: 1, start: None, policy })
        };
        [
            topic(PLAIN, self.workload.mode),
            topic(BUSINESS, Mode::ALL[0]),
            group(CONSUMER, self.workload.on_exhausted, self.workload.retry_ms, 1),
            group(AUDIT, OnExhausted::RetryForever, 50, 1000),
        ]
    }
}

fn of_topic(topic: &str, request: TopicRequest) -> Request {
    Request::Topic { topic: topic.into(), request }
}

fn of_group(topic: &str, group: &str, request: GroupRequest) -> Request {
    Request::Group { topic: topic.into(), group: group.into(), request }
}
