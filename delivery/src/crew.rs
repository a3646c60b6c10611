use std::collections::BTreeMap;
use std::sync::Arc;

use gimbal_store::record::{ClientKey, CrewChange, CrewMember, FilterText, QueueId, Style};

use crate::Roll;

/// A client renews every 20 s, and stops 30 s after its last renewal.
const LOCK_MS: u64 = 60_000;

/// A group's classic consumers, and the queues that they have locked.
#[derive(Clone, Default)]
pub(crate) struct Crew {
    pub members: BTreeMap<ClientKey, Arc<CrewMember>>,
    /// The last to leave. It may only have changed its connection, and still pull.
    pub departed: Option<Arc<CrewMember>>,
    /// Each with its end, in log time. A lock outlasts its owner's membership, since a
    /// client that has lost its connection goes on consuming.
    pub locks: BTreeMap<QueueId, (ClientKey, u64)>,
}

impl Crew {
    pub fn apply(&mut self, change: CrewChange, now_ms: u64) {
        match change {
            CrewChange::Joined(client, member) => _ = self.members.insert(client, member.into()),
            CrewChange::Left(client) => self.departed = self.members.remove(&client),
            CrewChange::Locked(client, queues) => {
                self.locks.retain(|_, (_, until_ms)| *until_ms > now_ms);
                self.locks.extend(queues.into_iter().map(|it| (it, (client, now_ms + LOCK_MS))));
            }
            CrewChange::Unlocked(queues) => queues.iter().for_each(|it| _ = self.locks.remove(it)),
            CrewChange::Disbanded => unreachable!("the state drops the whole crew"),
        }
    }

    pub fn owner(&self, queue: QueueId, now_ms: u64) -> Option<ClientKey> {
        self.locks.get(&queue).filter(|(_, until_ms)| *until_ms > now_ms).map(|it| it.0)
    }

    pub fn has_locks(&self, now_ms: u64) -> bool {
        self.locks.values().any(|(_, until_ms)| *until_ms > now_ms)
    }

    pub fn has(&self, style: Style) -> bool {
        self.members.values().any(|member| member.style == style)
    }

    /// The member that speaks for a request: its sender if that is known, and otherwise any.
    pub fn speaker(&self, client: Option<ClientKey>) -> Option<&CrewMember> {
        let known = client.and_then(|client| self.members.get(&client));
        known.or(self.members.values().next()).or(self.departed.as_ref()).map(|it| &**it)
    }

    pub fn readers_of<'a>(
        &'a self,
        topic: &'a str,
    ) -> impl Iterator<Item = (ClientKey, &'a CrewMember, &'a FilterText)> {
        let members = self.members.iter();
        members.filter_map(move |(key, member)| Some((*key, &**member, member.filters.get(topic)?)))
    }

    /// A pull gets what any of these wants.
    pub fn filters<'a>(&'a self, topic: &'a str, client: Option<ClientKey>) -> Vec<&'a FilterText> {
        let of = |member: &'a Arc<CrewMember>| member.filters.get(topic);
        if let Some(own) = client.and_then(|client| of(self.members.get(&client)?)) {
            return vec![own];
        }
        let mut filters = Vec::new();
        for (.., filter) in self.readers_of(topic) {
            filters.extend((!filters.contains(&filter)).then_some(filter));
        }
        filters.extend(self.departed.as_ref().and_then(of).filter(|_| filters.is_empty()));
        filters
    }

    /// Whether its members differ in their topics or filters, and so skip each other's messages.
    pub fn disagrees(&self) -> bool {
        let mut sharers = self.members.values().filter(|member| member.style != Style::Broadcast);
        sharers.next().is_some_and(|first| sharers.any(|other| other.filters != first.filters))
    }

    pub fn hash(&self) -> u64 {
        self.members.keys().fold(0, |sum, key| sum.wrapping_add(*key))
    }

    pub fn roll(&self) -> Roll {
        Roll {
            hash: self.hash(),
            client_ids: self.members.values().map(|member| member.client_id.clone()).collect(),
            sample: self.members.values().next().map(|member| CrewMember::clone(member)),
        }
    }
}
