//! Which classic consumers are alive, and who wants to hear when that changes. Heartbeats cost no
//! record; only joining and leaving do.

use std::collections::{BTreeMap, BTreeSet};

use gimbal_store::record::{ClientKey, CrewChange, CrewMember, GroupId, Record};
use imbl::OrdMap;

use super::subgroups::MAX_SUBGROUPS;
use crate::crew::subgroup_key;
use crate::dispatcher::patrol::Patrol;
use crate::{CallerId, ClassicReply, Line, Refusal, Reply, Roll, Turn, effort, mark};

/// Four heartbeats.
const SILENT_MS: u64 = 120_000;
/// A connection that has missed one is taken to have ended with its node.
const LINE_MS: u64 = 35_000;
const PASS_EVERY_MS: u64 = 1000;
const MAX_MEMBERS_PER_GROUP: usize = 10_000;
const MAX_MEMBERS: usize = 100_000;
const MAX_LINES: usize = 32;
const MAX_WATCHES: usize = 100_000;

pub(super) struct Attendance {
    members: BTreeMap<(GroupId, ClientKey), Attendee>,
    patrol: Patrol<(GroupId, ClientKey)>,
    /// Each with its group's name and its deadline.
    watches: BTreeMap<CallerId, (String, u64)>,
    by_group: BTreeSet<(String, CallerId)>,
    deadlines: BTreeSet<(u64, CallerId)>,
    /// Groups whose roll has changed, each with the last of the watches that are yet to hear of it.
    untold: BTreeMap<String, CallerId>,
}

#[derive(Default)]
struct Attendee {
    ends_ms: u64,
    lines: BTreeMap<u64, Heard>,
}

#[derive(Clone, Copy)]
struct Heard {
    door: u64,
    first_ms: u64,
    last_ms: u64,
}

impl Attendance {
    pub fn new(now_ms: u64) -> Self {
        let (members, watches, by_group, deadlines, untold) = Default::default();
        let patrol = Patrol::new(PASS_EVERY_MS, now_ms);
        Self { members, patrol, watches, by_group, deadlines, untold }
    }

    /// Gives a member its full time to show up.
    pub fn adopt(&mut self, group: GroupId, client: ClientKey, now_ms: u64) {
        self.members.entry((group, client)).or_default().ends_ms = now_ms + SILENT_MS;
    }

    pub fn hear(
        &mut self,
        group: GroupId,
        member: &CrewMember,
        Line { connection, door }: Line,
        turn: &mut Turn<'_>,
    ) -> Result<ClassicReply, Refusal> {
        let (client, now_ms) = (mark(&member.client_id), turn.now_ms);
        turn.spend(member.filters.values().map(|it| effort::LOOKUP + it.text().len() as u64).sum());
        let members = turn.state.crews.get(&group).map(|crew| &crew.members);
        let known = members.and_then(|members| members.get(&client));
        let was_member = known.is_some();
        if !was_member && members.is_some_and(|members| members.len() >= MAX_MEMBERS_PER_GROUP) {
            return Err(Refusal::limit(MAX_MEMBERS_PER_GROUP, "members of a group"));
        }
        if !was_member && self.members.len() >= MAX_MEMBERS {
            return Err(Refusal::limit(MAX_MEMBERS, "classic consumers"));
        }
        if known.is_none_or(|known| **known != *member) {
            let subgroups = turn.state.crews.get(&group).map(|crew| &crew.subgroups);
            let is_full = |(all, key): (&OrdMap<_, _>, _)| {
                all.len() >= MAX_SUBGROUPS && !all.contains_key(&key)
            };
            if subgroups.zip(subgroup_key(member)).is_some_and(is_full) {
                return Err(Refusal::TooManySubscriptions(MAX_SUBGROUPS));
            }
            turn.log(Record::Crew(group, CrewChange::Joined(client, member.clone())), &[]);
            self.tell_watchers(group, turn);
        }
        let attendee = self.members.entry((group, client)).or_default();
        attendee.ends_ms = now_ms + SILENT_MS;
        attendee.lines.retain(|_, heard| heard.last_ms + LINE_MS > now_ms);
        if attendee.lines.len() < MAX_LINES || attendee.lines.contains_key(&connection) {
            let first = Heard { door, first_ms: now_ms, last_ms: now_ms };
            attendee.lines.entry(connection).or_insert(first).last_ms = now_ms;
        }
        Ok(ClassicReply::Heard { was_member, is_shared: self.is_shared(group, client, now_ms) })
    }

    /// One client that reconnects is never heard on its old connection again.
    pub fn is_shared(&self, group: GroupId, client: ClientKey, now_ms: u64) -> bool {
        let lines = self.members.get(&(group, client)).into_iter().flat_map(|it| it.lines.values());
        let live = lines.filter(|heard| heard.last_ms + LINE_MS > now_ms);
        live.clone().any(|older| {
            let overlaps = |it: &Heard| older.first_ms < it.first_ms && it.first_ms < older.last_ms;
            live.clone().any(|newer| newer.door == older.door && overlaps(newer))
        })
    }

    pub fn leave(
        &mut self,
        group: GroupId,
        client: ClientKey,
        connection: Option<u64>,
        turn: &mut Turn<'_>,
    ) {
        let Some(attendee) = self.members.get_mut(&(group, client)) else { return };
        let others_end_ms = connection.and_then(|connection| {
            attendee.lines.remove(&connection);
            attendee.lines.values().map(|heard| heard.last_ms + LINE_MS).max()
        });
        match others_end_ms.filter(|ends_ms| *ends_ms > turn.now_ms) {
            Some(ends_ms) => attendee.ends_ms = ends_ms,
            None => self.end(group, client, turn),
        }
    }

    pub fn end_the_silent(&mut self, turn: &mut Turn<'_>) {
        let now_ms = turn.now_ms;
        self.patrol.advance(now_ms);
        while let Some(from) = self.patrol.next.take() {
            let mut silent = None;
            for (&id, attendee) in self.members.range_mut(from..) {
                if turn.is_tired() {
                    self.patrol.next = Some(id);
                    return;
                }
                turn.spend(effort::VISIT);
                if self.patrol.follows_a_stall {
                    attendee.ends_ms = now_ms + SILENT_MS;
                } else if attendee.ends_ms <= now_ms {
                    silent = Some(id);
                    break;
                }
            }
            let Some(id @ (group, client)) = silent else { return };
            self.patrol.next = Some(id);
            self.end(group, client, turn);
        }
    }

    pub fn is_patrolling(&self) -> bool {
        self.patrol.next.is_some()
    }

    fn end(&mut self, group: GroupId, client: ClientKey, turn: &mut Turn<'_>) {
        self.members.remove(&(group, client));
        turn.log(Record::Crew(group, CrewChange::Left(client)), &[]);
        self.tell_watchers(group, turn);
    }

    pub fn watch(
        &mut self,
        caller: CallerId,
        group: &str,
        seen: Option<u64>,
        wait_ms: u64,
        turn: &mut Turn<'_>,
    ) -> Result<(), Refusal> {
        let crew = turn.state.groups.find(group).and_then(|(id, _)| turn.state.crews.get(&id));
        let hash = crew.map_or(0, |crew| crew.hash());
        if seen != Some(hash) {
            let roll = crew.filter(|_| seen.is_none()).map(|crew| crew.roll(None));
            turn.spend(roll.as_ref().map_or(0, |it| it.client_ids.len() as u64 * effort::LOOKUP));
            answer(caller, roll.unwrap_or(Roll { hash, ..Roll::default() }), turn);
            return Ok(());
        }
        if self.watches.len() >= MAX_WATCHES {
            return Err(Refusal::limit(MAX_WATCHES, "classic consumers"));
        }
        self.watches.insert(caller, (group.to_owned(), turn.now_ms + wait_ms));
        self.by_group.insert((group.to_owned(), caller));
        self.deadlines.insert((turn.now_ms + wait_ms, caller));
        Ok(())
    }

    fn tell_watchers(&mut self, group: GroupId, turn: &Turn<'_>) {
        let name = &turn.state.groups[group].definition.name;
        let mut watchers = self.by_group.range((name.clone(), 0)..=(name.clone(), CallerId::MAX));
        self.untold.extend(watchers.next_back().cloned());
    }

    pub fn cancel(&mut self, caller: CallerId) -> bool {
        let Some((group, deadline_ms)) = self.watches.remove(&caller) else { return false };
        self.deadlines.remove(&(deadline_ms, caller));
        self.by_group.remove(&(group, caller))
    }

    /// Says whether it has finished.
    pub fn expire(&mut self, turn: &mut Turn<'_>) -> bool {
        while !turn.is_tired() {
            let overdue = self.deadlines.first().filter(|it| it.0 <= turn.now_ms).map(|it| it.1);
            let Some(caller) = overdue.or_else(|| self.next_untold()) else { return true };
            answer(caller, hash_only(&self.watches[&caller].0, turn), turn);
            self.cancel(caller);
        }
        false
    }

    fn next_untold(&mut self) -> Option<CallerId> {
        loop {
            let (group, last) = self.untold.first_key_value()?;
            match self.by_group.range((group.clone(), 0)..=(group.clone(), *last)).next() {
                Some((_, caller)) => return Some(*caller),
                None => self.untold.pop_first(),
            };
        }
    }
}

/// Every member watches, so a list for each would grow with the square of their number.
fn hash_only(group: &str, turn: &Turn<'_>) -> Roll {
    let crew = turn.state.groups.find(group).and_then(|(id, _)| turn.state.crews.get(&id));
    Roll { hash: crew.map_or(0, |crew| crew.hash()), ..Roll::default() }
}

fn answer(caller: CallerId, roll: Roll, turn: &mut Turn<'_>) {
    turn.answer(caller, Ok(Reply::Classic(ClassicReply::Roll(roll))));
}
