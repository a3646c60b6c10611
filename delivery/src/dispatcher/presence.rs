//! Which clients are alive. Their signs come through any node and cost no record; only joining and
//! leaving do.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use gimbal_store::record::{ClientKey, Consumption, FilterKey, SubscriptionId};

use super::instances::Instances;
use super::patrol::Patrol;
use super::polls::Polls;
use super::selection::Halt;
use crate::subscription::filter_key;
use crate::{Filter, Member, Refusal, Sign, Turn, effort, mark};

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
    patrol: Patrol<ClientKey>,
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
    pub fn new(now_ms: u64) -> Self {
        Self { clients: BTreeMap::new(), patrol: Patrol::new(PASS_EVERY_MS, now_ms) }
    }

    /// Gives a member its full time to show up.
    pub fn adopt(&mut self, id: SubscriptionId, key: ClientKey, now_ms: u64) {
        let client = self.clients.entry(key).or_default();
        client.subscriptions.insert(id);
        client.ends_ms = now_ms + SILENT_MS;
    }

    pub fn join(
        &mut self,
        id: SubscriptionId,
        member: &Member,
        turn: &mut Turn<'_>,
    ) -> Result<Reader, Refusal> {
        let (key, filter_key) = (mark(&member.client_id), filter_key(&member.filter));
        let members = &turn.state.subscriptions[&id].members;
        let length = member.filter.text().len() as u64;
        turn.spend(length);
        let known = members.clients.get(&key).map(|(_, filter_key)| *filter_key);
        if known != Some(filter_key) {
            if known.is_none() && members.clients.len() >= MAX_MEMBERS {
                return Err(Refusal::limit(MAX_MEMBERS, "members of a group on one topic"));
            }
            if !members.filters.contains_key(&filter_key) && members.filters.len() >= MAX_FILTERS {
                return Err(Refusal::limit(MAX_FILTERS, "different filters in one group"));
            }
            if !members.filters.contains_key(&filter_key) {
                turn.spend(length * effort::FILTER_BYTE);
                Filter::parse(&member.filter)
                    .map_err(|error| Refusal::IllegalFilter(error.to_string()))?;
            }
            let (client_id, filter) = (member.client_id.clone(), member.filter.clone());
            turn.consume(id, Consumption::Joined { client: key, client_id, filter });
        }
        self.adopt(id, key, turn.now_ms);
        let live = &turn.state.subscriptions[&id].members.filters[&filter_key];
        turn.spend(if live.is_parsed() { 0 } else { length * effort::FILTER_BYTE });
        Ok(Reader { client: key, filter_key, filter: live.parsed().clone() })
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

    pub fn note(&mut self, key: ClientKey, sign: Sign, turn: &mut Turn<'_>) -> Result<(), Halt> {
        let Some(client) = self.clients.get_mut(&key) else { return Ok(()) };
        let patience_ms =
            if turn.now_ms <= client.receiving_until_ms { LOST_RECEIVING_MS } else { LOST_MS };
        match sign {
            Sign::Alive => client.ends_ms = turn.now_ms + SILENT_MS,
            Sign::Lost => client.ends_ms = client.ends_ms.min(turn.now_ms + patience_ms),
            Sign::Closed => return self.end(key, turn),
        }
        Ok(())
    }

    /// A receive that waits is later news than the list of topics, so its topic is kept too.
    pub fn unsubscribe(
        &mut self,
        key: ClientKey,
        group: &str,
        except: &[String],
        polls: &Polls,
        turn: &mut Turn<'_>,
    ) -> Result<(), Halt> {
        let (Some(client), Some(group)) = (self.clients.get_mut(&key), turn.state.group_id(group))
        else {
            return Ok(());
        };
        let listed = except.iter().filter_map(|name| turn.state.topic_id(name));
        let listed = listed.map(|topic| SubscriptionId { group, topic });
        let kept = BTreeSet::from_iter(listed.chain(polls.awaited_by(key)));
        turn.spend((except.len() + kept.len()) as u64 * effort::LOOKUP);
        let dropped = client.subscriptions.difference(&kept).filter(|id| id.group == group);
        let dropped = Vec::from_iter(dropped.copied());
        client.leave(key, dropped, turn)
    }

    pub fn end_the_silent(&mut self, polls: &Polls, turn: &mut Turn<'_>) {
        let now_ms = turn.now_ms;
        self.patrol.advance(now_ms);
        while let Some(from) = self.patrol.next.take() {
            let mut silent = None;
            for (&key, client) in self.clients.range_mut(from..) {
                if turn.is_tired() {
                    self.patrol.next = Some(key);
                    return;
                }
                turn.spend(effort::VISIT);
                if self.patrol.follows_a_stall {
                    client.ends_ms = now_ms + SILENT_MS;
                } else if client.ends_ms <= now_ms {
                    turn.spend(effort::LOOKUP);
                    if polls.of_client(key).is_none() {
                        silent = Some(key);
                        break;
                    }
                    client.ends_ms = now_ms + LOST_RECEIVING_MS;
                }
            }
            let Some(key) = silent else { return };
            self.patrol.next = Some(key);
            if self.end(key, turn).is_err() {
                return;
            }
        }
    }

    pub fn is_patrolling(&self) -> bool {
        self.patrol.next.is_some()
    }

    fn end(&mut self, key: ClientKey, turn: &mut Turn<'_>) -> Result<(), Halt> {
        let Some(client) = self.clients.get_mut(&key) else { return Ok(()) };
        client.ends_ms = 0;
        client.leave(key, Vec::from_iter(client.subscriptions.iter().copied()), turn)?;
        self.clients.remove(&key);
        Ok(())
    }
}

impl Client {
    fn leave(
        &mut self,
        key: ClientKey,
        ids: Vec<SubscriptionId>,
        turn: &mut Turn<'_>,
    ) -> Result<(), Halt> {
        let mut ids = ids.into_iter().peekable();
        while let Some(id) = ids.next() {
            if turn.state.is_busy_with(Some(id.group)) {
                return Err(Halt::Cold);
            }
            self.subscriptions.remove(&id);
            turn.spend(effort::CHANGE);
            if turn.state.subscriptions.contains_key(&id) {
                turn.consume(id, Consumption::Left { client: key });
            }
            if turn.is_tired() && ids.peek().is_some() {
                return Err(Halt::Tired);
            }
        }
        Ok(())
    }
}
