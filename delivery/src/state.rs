use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use gimbal_store::record::{
    Cause, GroupDefinition, GroupId, Record, Slot, SubscriptionId, Ticket, TopicDefinition, TopicId,
};
use gimbal_store::{Logged, Position};
use serde::{Deserialize, Serialize};

use crate::duplicates::Duplicates;
use crate::subscription::Subscription;

/// All that follows from the log. Applying a record reads no clock and no setting, so every
/// replica arrives at the same state.
#[derive(Default, Serialize, Deserialize)]
pub struct State {
    pub(crate) topics: Catalog<Topic>,
    pub(crate) groups: Catalog<Group>,
    pub(crate) subscriptions: BTreeMap<SubscriptionId, Arc<Subscription>>,
    pub(crate) duplicates: Duplicates,
    pub(crate) last_ticket: Ticket,
    clock: Clock,
}

/// The state at one position, cheap to take, to be encoded off the loop.
pub struct FrozenState(State);

/// What an operator should know at a glance.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Summary {
    /// How far back a repeated send is recognised.
    pub duplicate_window_ms: u64,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Topic {
    pub definition: TopicDefinition,
    /// Each queue's next offset.
    pub ends: Vec<u64>,
    pub first_stored_ms: Option<u64>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Group {
    pub definition: GroupDefinition,
    pub created_at: Position,
    pub created_ms: u64,
}

/// Things by id and by name. An id is an index.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Catalog<T> {
    pub items: Vec<T>,
    pub ids: BTreeMap<String, u32>,
}

/// Time that passes as the masters' clocks do, but does not jump when one takes over from another.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct Clock {
    elapsed_ms: u64,
    last_record_ms: u64,
}

impl State {
    pub fn apply(&mut self, record: Record, logged: Logged) {
        if !matches!(record, Record::EpochOpened { .. }) {
            self.clock.elapsed_ms = self.elapsed_ms(logged.time_ms);
        }
        self.clock.last_record_ms = logged.time_ms;
        match record {
            Record::EpochOpened { .. } => self.last_ticket = Ticket::opening(logged.epoch),
            Record::TopicDefined { topic, definition } => self.define_topic(topic, definition),
            Record::GroupDefined { group, definition } => {
                self.define_group(group, definition, logged);
            }
            Record::Subscribed { subscription, cursors } => {
                self.subscriptions.insert(subscription, Arc::new(Subscription::new(cursors)));
            }
            Record::Published { topic, slot, stored_ms, cause, .. } => {
                let topic = &mut self.topics.items[topic as usize];
                topic.ends[usize::from(slot.queue)] = slot.offset + 1;
                topic.first_stored_ms.get_or_insert(stored_ms);
                let Cause::Sent { fingerprint, .. } = cause;
                self.duplicates.insert(fingerprint, pack(slot), self.clock.elapsed_ms);
            }
            Record::HandedOut(handout) => {
                self.last_ticket = handout.ticket;
                self.subscription_mut(handout.subscription).hand_out(handout);
            }
            Record::Acknowledged { subscription, slots } => {
                let subscription = self.subscription_mut(subscription);
                slots.into_iter().for_each(|slot| subscription.settle(slot));
            }
            Record::LeaseChanged { subscription, slot, until_ms } => {
                self.subscription_mut(subscription).change_lease(slot, until_ms);
            }
        }
    }

    fn define_topic(&mut self, id: TopicId, definition: TopicDefinition) {
        let queues = usize::from(definition.queues);
        match self.topics.items.get_mut(id as usize) {
            Some(topic) => {
                assert_eq!(queues, topic.ends.len(), "a topic keeps its number of queues");
                topic.definition = definition;
            }
            None => {
                let name = definition.name.clone();
                self.topics
                    .add(name, Topic { definition, ends: vec![0; queues], first_stored_ms: None });
            }
        }
    }

    fn define_group(&mut self, id: GroupId, definition: GroupDefinition, logged: Logged) {
        match self.groups.items.get_mut(id as usize) {
            Some(group) => group.definition = definition,
            None => {
                let (created_at, created_ms) = (logged.at.position, logged.time_ms);
                self.groups
                    .add(definition.name.clone(), Group { definition, created_at, created_ms });
            }
        }
    }

    fn subscription_mut(&mut self, id: SubscriptionId) -> &mut Subscription {
        Arc::make_mut(self.subscriptions.get_mut(&id).expect("a group subscribes before it reads"))
    }

    pub(crate) fn elapsed_ms(&self, now_ms: u64) -> u64 {
        self.clock.elapsed_ms + now_ms.saturating_sub(self.clock.last_record_ms)
    }

    pub fn summary(&self, now_ms: u64) -> Summary {
        Summary { duplicate_window_ms: self.duplicates.span_ms(self.elapsed_ms(now_ms)) }
    }

    pub fn freeze(&self) -> FrozenState {
        FrozenState(Self {
            topics: self.topics.clone(),
            groups: self.groups.clone(),
            subscriptions: self.subscriptions.clone(),
            duplicates: self.duplicates.freeze(),
            last_ticket: self.last_ticket,
            clock: self.clock,
        })
    }

    pub fn decode(bytes: &[u8]) -> Result<Self, postcard::Error> {
        let mut state: Self = postcard::from_bytes(bytes)?;
        state.duplicates.thaw();
        Ok(state)
    }
}

impl FrozenState {
    /// Equal states give equal bytes.
    pub fn encode(&self) -> Bytes {
        postcard::to_stdvec(&self.0).expect("plain data encodes").into()
    }
}

impl<T> Catalog<T> {
    pub fn find(&self, name: &str) -> Option<(u32, &T)> {
        self.ids.get(name).map(|id| (*id, &self.items[*id as usize]))
    }

    pub fn next_id(&self) -> u32 {
        self.items.len() as u32
    }

    fn add(&mut self, name: String, item: T) {
        self.ids.insert(name, self.next_id());
        self.items.push(item);
    }
}

impl<T> Default for Catalog<T> {
    fn default() -> Self {
        Self { items: Vec::new(), ids: BTreeMap::new() }
    }
}

/// A slot as the one number that the duplicate window keeps.
fn pack(slot: Slot) -> u64 {
    slot.offset << 16 | u64::from(slot.queue)
}

pub(crate) fn unpack(outcome: u64) -> Slot {
    Slot { queue: outcome as u16, offset: outcome >> 16 }
}
