use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use gimbal_store::record::{
    ClientKey, CrewChange, CrewMember, FilterKey, FilterText, QueueId, Style,
};
use imbl::{OrdMap, OrdSet};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::subscription::filter_key;
use crate::{Filter, Roll, Turn, effort};

/// A client renews every 20 s, and stops 30 s after its last renewal.
const LOCK_MS: u64 = 60_000;
/// With more different lists of tags than this, an unknown member is left to pick from all messages.
const MAX_FILTERS: usize = 32;

/// A group's classic consumers, and the queues that they have locked.
#[derive(Clone, Default)]
pub(crate) struct Crew {
    pub members: OrdMap<ClientKey, Arc<CrewMember>>,
    /// The last to leave. It may only have changed its connection, and still pull.
    pub departed: Option<Arc<CrewMember>>,
    /// Each with its end, in log time. A lock outlasts its owner's membership, since a
    /// client that has lost its connection goes on consuming.
    locks: OrdMap<(QueueId, ClientKey), u64>,
    lock_ends: OrdSet<(u64, QueueId, ClientKey)>,
    /// When a lock was last taken. Those that had ended by then are gone, though they are removed
    /// only a few at a time.
    locked_ms: u64,
    readers: OrdMap<String, Readers>,
    /// By the hash of their topics and filters.
    pub subgroups: OrdMap<u64, Subgroup>,
    pushing: usize,
    pulling: usize,
    hash: u64,
}

/// The members that have the same topics and filters. They share all the queues among themselves.
#[derive(Clone)]
pub(crate) struct Subgroup {
    pub clients: OrdSet<ClientKey>,
    pub pushing: usize,
    /// By topic.
    pub filters: Arc<BTreeMap<String, Arc<CrewFilter>>>,
}

/// The members that read one topic.
#[derive(Clone, Default)]
struct Readers {
    count: usize,
    with_sql: usize,
    filters: OrdMap<FilterKey, (Arc<CrewFilter>, usize)>,
}

/// It is parsed when it is first used.
pub(crate) struct CrewFilter {
    pub text: FilterText,
    pub key: FilterKey,
    parsed: OnceLock<Result<Arc<Filter>, String>>,
}

impl Crew {
    /// Gives its effort.
    pub fn apply(&mut self, change: CrewChange, now_ms: u64, is_version_1: bool) -> u64 {
        let changes = match change {
            CrewChange::Joined(client, member) => {
                let topics = member.filters.len();
                self.join(client, member);
                topics
            }
            CrewChange::Left(client) => {
                self.departed = self.leave(client);
                self.departed.as_ref().map_or(0, |member| member.filters.len())
            }
            CrewChange::Locked(client, queues) => {
                self.locked_ms = now_ms;
                // The time is its batch's, and a lock must last a whole minute from its grant.
                let late_ms = if is_version_1 { 0 } else { gimbal_store::OPEN_MS };
                for queue in &queues {
                    self.remove_ended_locks(2);
                    self.lock(*queue, client, now_ms + late_ms + LOCK_MS);
                }
                queues.len()
            }
            CrewChange::Unlocked(queues) => {
                for &queue in &queues {
                    for (owner, _) in Vec::from_iter(self.locks_of(queue)) {
                        self.unlock(queue, owner);
                    }
                }
                queues.len()
            }
            CrewChange::UnlockedBy(client, queues) => {
                queues.iter().for_each(|queue| self.unlock(*queue, client));
                queues.len()
            }
            CrewChange::Disbanded => unreachable!("the state drops the whole crew"),
        };
        (1 + changes as u64) * effort::CHANGE
    }

    pub fn join(&mut self, client: ClientKey, member: CrewMember) {
        self.leave(client);
        let mut filters = BTreeMap::new();
        for (topic, text) in &member.filters {
            let readers = self.readers.entry(topic.clone()).or_default();
            readers.count += 1;
            readers.with_sql += usize::from(matches!(text, FilterText::Sql(_)));
            let known = readers.filters.entry(filter_key(text));
            let (filter, count) = known.or_insert_with(|| (CrewFilter::new(text), 0));
            *count += 1;
            filters.insert(topic.clone(), filter.clone());
        }
        let (key, is_push) = (subgroup_key(&member), member.style == Style::Push);
        if let Some(key) = key {
            let new = || Subgroup { clients: OrdSet::new(), pushing: 0, filters: filters.into() };
            let subgroup = self.subgroups.entry(key).or_insert_with(new);
            subgroup.clients.insert(client);
            subgroup.pushing += usize::from(is_push);
        }
        self.pushing += usize::from(is_push);
        self.pulling += usize::from(member.style == Style::Pull);
        self.hash = self.hash.wrapping_add(share_of_hash(client, key));
        self.members.insert(client, member.into());
    }

    fn leave(&mut self, client: ClientKey) -> Option<Arc<CrewMember>> {
        let member = self.members.remove(&client)?;
        for (topic, text) in &member.filters {
            let (readers, key) = (&mut self.readers[topic], filter_key(text));
            readers.count -= 1;
            readers.with_sql -= usize::from(matches!(text, FilterText::Sql(_)));
            readers.filters[&key].1 -= 1;
            if readers.count == 0 {
                self.readers.remove(topic);
            } else if readers.filters[&key].1 == 0 {
                readers.filters.remove(&key);
            }
        }
        let (key, is_push) = (subgroup_key(&member), member.style == Style::Push);
        if let Some(key) = key {
            let subgroup = &mut self.subgroups[&key];
            subgroup.clients.remove(&client);
            subgroup.pushing -= usize::from(is_push);
            if subgroup.clients.is_empty() {
                self.subgroups.remove(&key);
            }
        }
        self.pushing -= usize::from(is_push);
        self.pulling -= usize::from(member.style == Style::Pull);
        self.hash = self.hash.wrapping_sub(share_of_hash(client, key));
        Some(member)
    }

    pub fn lock(&mut self, queue: QueueId, client: ClientKey, until_ms: u64) {
        self.unlock(queue, client);
        self.locks.insert((queue, client), until_ms);
        self.lock_ends.insert((until_ms, queue, client));
    }

    fn unlock(&mut self, queue: QueueId, client: ClientKey) {
        if let Some(until_ms) = self.locks.remove(&(queue, client)) {
            self.lock_ends.remove(&(until_ms, queue, client));
        }
    }

    fn remove_ended_locks(&mut self, most: usize) {
        for _ in 0..most {
            match self.lock_ends.get_min() {
                Some(&(until_ms, queue, client)) if until_ms <= self.locked_ms => {
                    self.unlock(queue, client)
                }
                _ => return,
            }
        }
    }

    /// Each with its owner and its end.
    pub fn locks(&self) -> impl Iterator<Item = (QueueId, ClientKey, u64)> {
        let all = self.locks.iter().map(|(&(queue, owner), &until_ms)| (queue, owner, until_ms));
        all.filter(|(.., until_ms)| *until_ms > self.locked_ms)
    }

    /// Each with its end, which may have passed.
    pub fn locks_of(&self, queue: QueueId) -> impl Iterator<Item = (ClientKey, u64)> {
        let locks = self.locks.range((queue, 0)..=(queue, ClientKey::MAX));
        locks.map(|(&(_, owner), &until_ms)| (owner, until_ms))
    }

    /// Puts the locks on another clock.
    pub fn convert_times(&mut self, convert: impl Fn(u64) -> u64) {
        let locks = Vec::from_iter(self.locks());
        (self.locks, self.lock_ends, self.locked_ms) = Default::default();
        for (queue, owner, until_ms) in locks {
            self.lock(queue, owner, convert(until_ms));
        }
    }

    /// There are several only while they have different filters.
    pub fn owners(&self, queue: QueueId, now_ms: u64) -> impl Iterator<Item = ClientKey> {
        self.locks_of(queue).filter(move |(_, until_ms)| *until_ms > now_ms).map(|it| it.0)
    }

    pub fn owner(&self, queue: QueueId, now_ms: u64) -> Option<ClientKey> {
        self.owners(queue, now_ms).next()
    }

    /// When its last lock ends; 0 if it has none.
    pub fn locked_until_ms(&self) -> u64 {
        self.lock_ends.get_max().map_or(0, |(until_ms, ..)| *until_ms)
    }

    pub fn has_push_consumer(&self) -> bool {
        self.pushing > 0
    }

    pub fn has_pull_consumer(&self) -> bool {
        self.pulling > 0
    }

    /// The member that speaks for a request: its sender if that is known, and otherwise any.
    pub fn speaker(&self, client: Option<ClientKey>) -> Option<&CrewMember> {
        let known = client.and_then(|client| self.members.get(&client));
        known.or(self.members.get_min().map(|it| &it.1)).or(self.departed.as_ref()).map(|it| &**it)
    }

    pub fn readers_of<'a>(
        &'a self,
        topic: &'a str,
    ) -> impl Iterator<Item = (ClientKey, &'a CrewMember, &'a FilterText)> {
        let members = self.members.iter();
        let readers = members
            .filter_map(move |(key, member)| Some((*key, &**member, member.filters.get(topic)?)));
        readers.take(self.count_readers(topic))
    }

    /// Each filter that some member has for the topic, in the order of their keys.
    pub fn live_filters(&self, topic: &str) -> impl Iterator<Item = &Arc<CrewFilter>> + use<'_> {
        let readers = self.readers.get(topic).into_iter();
        readers.flat_map(|readers| readers.filters.values()).map(|(filter, _)| filter)
    }

    pub fn count_readers(&self, topic: &str) -> usize {
        self.readers.get(topic).map_or(0, |readers| readers.count)
    }

    /// A pull gets what any of these wants. There are none if nobody can tell what its sender wants.
    pub fn filters(&self, topic: &str, client: Option<ClientKey>) -> Vec<Arc<CrewFilter>> {
        let Some(Readers { filters, with_sql, .. }) = self.readers.get(topic) else {
            let last = self.departed.as_ref().and_then(|member| member.filters.get(topic));
            return Vec::from_iter(last.map(CrewFilter::new));
        };
        match client.and_then(|client| self.members.get(&client)) {
            Some(member) => {
                let own = member.filters.get(topic);
                Vec::from_iter(own.map(|own| filters[&filter_key(own)].0.clone()))
            }
            // A client drops the tags that it does not want, but trusts the broker with SQL.
            None if filters.len() > 1 && *with_sql > 0 => Vec::new(),
            None if filters.len() > MAX_FILTERS => vec![CrewFilter::new(&FilterText::All)],
            None => filters.values().map(|(filter, _)| filter.clone()).collect(),
        }
    }

    /// Whether its members differ in their topics or filters.
    pub fn disagrees(&self) -> bool {
        self.subgroups.len() > 1
    }

    pub fn subgroup_of(&self, client: ClientKey) -> Option<(u64, &Subgroup)> {
        let found = self.subgroups.iter().find(|(_, it)| it.clients.contains(&client));
        found.map(|(key, subgroup)| (*key, subgroup))
    }

    /// Each subgroup that reads the topic, with its filter.
    pub fn subgroups_in<'a>(
        &'a self,
        topic: &'a str,
    ) -> impl Iterator<Item = (u64, &'a Arc<CrewFilter>)> {
        self.subgroups.iter().filter_map(move |(key, it)| Some((*key, it.filters.get(topic)?)))
    }

    /// Whether some of the topic's readers keep their own offsets, or the last one did.
    pub fn broadcasts(&self, topic: &str) -> bool {
        if self.members.is_empty() {
            return self.departed.as_ref().is_some_and(|it| it.style == Style::Broadcast);
        }
        let sharing = self.subgroups_in(topic).map(|(key, _)| self.subgroups[&key].clients.len());
        self.count_readers(topic) > sharing.sum()
    }

    pub fn hash(&self) -> u64 {
        self.hash
    }

    /// Of one subgroup, or of all.
    pub fn roll(&self, subgroup: Option<&Subgroup>) -> Roll {
        let members = match subgroup {
            Some(subgroup) => Vec::from_iter(subgroup.clients.iter().map(|it| &self.members[it])),
            None => Vec::from_iter(self.members.values()),
        };
        Roll {
            hash: self.hash,
            client_ids: members.iter().map(|member| member.client_id.clone()).collect(),
            sample: members.first().map(|member| CrewMember::clone(member)),
        }
    }
}

impl CrewFilter {
    pub fn new(text: &FilterText) -> Arc<Self> {
        Arc::new(Self { text: text.clone(), key: filter_key(text), parsed: OnceLock::new() })
    }

    pub fn is_parsed(&self) -> bool {
        self.parsed.get().is_some()
    }

    pub fn parsed(&self, turn: &Turn<'_>) -> Result<Arc<Filter>, String> {
        let parse = || {
            turn.spend(self.text.text().len() as u64 * effort::FILTER_BYTE);
            Filter::parse(&self.text).map(Arc::new).map_err(|error| error.to_string())
        };
        self.parsed.get_or_init(parse).clone()
    }

    /// Whether it is known to want every message that the other wants.
    pub fn covers(&self, other: &Self, turn: &Turn<'_>) -> bool {
        turn.spend(effort::LOOKUP + other.text.text().len() as u64);
        self.key == other.key
            || self.parsed(turn).is_ok_and(|own| other.parsed(turn).is_ok_and(|it| own.covers(&it)))
    }
}

/// `None` for a member that takes no share of any topic's queues.
pub(crate) fn subgroup_key(member: &CrewMember) -> Option<u64> {
    let hash = |(topic, text): (&String, _)| xxh3_64_with_seed(topic.as_bytes(), filter_key(text));
    let shares = member.style != Style::Broadcast && !member.filters.is_empty();
    shares.then(|| member.filters.iter().map(hash).fold(0, u64::wrapping_add))
}

fn share_of_hash(client: ClientKey, subgroup: Option<u64>) -> u64 {
    xxh3_64_with_seed(&client.to_le_bytes(), subgroup.unwrap_or(0))
}
