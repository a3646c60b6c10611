//! Which clients are alive. Their signs come through any node and cost no record; only joining and
//! leaving do.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use gimbal_store::record::{ClientKey, Consumption, FilterKey, SubscriptionId};

use super::instances::Instances;
use super::polls::Polls;
use crate::subscription::filter_key;
use crate::{Filter, Member, Refusal, Sign, Turn, mark};

/// Three heartbeats of a RocketMQ client.
const SILENT_MS: u64 = 30_000;
/// After a broken connection: a client that was receiving tries again within a second, and any
/// other shows up with its next heartbeat.
const LOST_RECEIVING_MS: u64 = 3000;
const LOST_MS: u64 = 12_000;
const PASS_EVERY_MS: u64 = 250;
const MAX_MEMBERS: usize = 10_000;
const MAX_FILTERS: usize = 32;

pub(super) struct Presence {
    clients: BTreeMap<ClientKey, Client>,
    last_pass_ms: u64,
}

#[derive(Default)]
struct Client {
    subscriptions: BTreeSet<SubscriptionId>,
    ends_ms: u64,
    receiving_until_ms: u64,
    instances: Instances,
}

/// A member, as a receive needs it.
pub(super) struct Reader {
    pub client: ClientKey,
    pub filter_key: FilterKey,
    pub filter: Arc<Filter>,
}

impl Presence {
    /// A new master gives every member its full time to show up.
    pub fn new(turn: &Turn<'_>) -> Self {
        let mut clients = BTreeMap::<_, Client>::new();
        for (id, subscription) in &turn.state.subscriptions {
            for key in subscription.members.clients.keys() {
                let client = clients.entry(*key).or_default();
                client.subscriptions.insert(*id);
                client.ends_ms = turn.now_ms + SILENT_MS;
            }
        }
        Self { clients, last_pass_ms: turn.now_ms }
    }

    pub fn join(
        &mut self,
        id: SubscriptionId,
        member: &Member,
        turn: &mut Turn<'_>,
    ) -> Result<Reader, Refusal> {
        let (key, filter_key) = (mark(&member.client_id), filter_key(&member.filter));
        let members = &turn.state.subscriptions[&id].members;
        let known = members.clients.get(&key).map(|(_, filter_key)| *filter_key);
        if known != Some(filter_key) {
            if known.is_none() && members.clients.len() >= MAX_MEMBERS {
                return Err(Refusal::limit(MAX_MEMBERS, "members of a group on one topic"));
            }
            if !members.filters.contains_key(&filter_key) && members.filters.len() >= MAX_FILTERS {
                return Err(Refusal::limit(MAX_FILTERS, "different filters in one group"));
            }
            Filter::parse(&member.filter)
                .map_err(|error| Refusal::IllegalFilter(error.to_string()))?;
            let (client_id, filter) = (member.client_id.clone(), member.filter.clone());
            turn.consume(id, Consumption::Joined { client: key, client_id, filter });
        }
        let client = self.clients.entry(key).or_default();
        client.subscriptions.insert(id);
        client.ends_ms = turn.now_ms + SILENT_MS;
        let filter = turn.state.subscriptions[&id].members.filters[&filter_key].parsed().clone();
        Ok(Reader { client: key, filter_key, filter })
    }

    pub fn note_receive(&mut self, key: ClientKey, now_ms: u64, wait_ms: u64) {
        if let Some(client) = self.clients.get_mut(&key) {
            client.receiving_until_ms = now_ms + wait_ms + PASS_EVERY_MS;
        }
    }

    pub fn note_instance(&mut self, key: ClientKey, instance: u64, now_ms: u64) {
        if let Some(client) = self.clients.get_mut(&key) {
            client.instances.note(instance, now_ms);
        }
    }

    pub fn is_shared(&self, key: ClientKey, now_ms: u64) -> bool {
        self.clients.get(&key).is_some_and(|client| client.instances.take_turns(now_ms))
    }

    /// It may be too busy with these messages to ask for more.
    pub fn note_handout(&mut self, key: ClientKey, now_ms: u64) {
        self.note_receive(key, now_ms, 0);
        if let Some(client) = self.clients.get_mut(&key) {
            client.ends_ms = client.ends_ms.max(now_ms + LOST_MS);
        }
    }

    pub fn note(&mut self, key: ClientKey, sign: Sign, turn: &mut Turn<'_>) {
        let Some(client) = self.clients.get_mut(&key) else { return };
        let patience_ms =
            if turn.now_ms <= client.receiving_until_ms { LOST_RECEIVING_MS } else { LOST_MS };
        match sign {
            Sign::Alive => client.ends_ms = turn.now_ms + SILENT_MS,
            Sign::Lost => client.ends_ms = client.ends_ms.min(turn.now_ms + patience_ms),
            Sign::Closed => self.end(key, turn),
        }
    }

    pub fn end_the_silent(&mut self, polls: &Polls, turn: &mut Turn<'_>) {
        let (now_ms, last_pass_ms) = (turn.now_ms, self.last_pass_ms);
        if now_ms.abs_diff(last_pass_ms) < PASS_EVERY_MS {
            return;
        }
        self.last_pass_ms = now_ms;
        if now_ms.abs_diff(last_pass_ms) > 4 * PASS_EVERY_MS {
            // The master stood still, so the silence was not the clients'.
            self.clients.values_mut().for_each(|client| client.ends_ms = now_ms + SILENT_MS);
        }
        let silent = self.clients.iter().filter(|(_, client)| client.ends_ms <= now_ms);
        let mut silent: BTreeSet<_> = silent.map(|(key, _)| *key).collect();
        if silent.is_empty() {
            return;
        }
        for waiting in polls.clients().filter(|key| silent.remove(key)) {
            self.clients
                .entry(waiting)
                .and_modify(|client| client.ends_ms = now_ms + LOST_RECEIVING_MS);
        }
        silent.into_iter().for_each(|key| self.end(key, turn));
    }

    fn end(&mut self, key: ClientKey, turn: &mut Turn<'_>) {
        for id in self.clients.remove(&key).unwrap_or_default().subscriptions {
            if turn.state.subscriptions.contains_key(&id) {
                turn.consume(id, Consumption::Left { client: key });
            }
        }
    }
}
