//! Members that differ in their topics or filters, as in a rolling deploy.
//!
//! Each subgroup is shown only its own members, and so takes every queue. Each filter has offsets of
//! its own, so none passes what another wants. A subgroup is given nothing while another reads the
//! same messages, which spares most repeats.

use std::cmp::Reverse;

use gimbal_store::record::{
    Cause, ClientKey, Consumption, FilterKey, Placed, QueueId, Record, Slot, SubscriptionId,
};
use gimbal_store::{Cold, Entry};

use super::consumer::Consumer;
use crate::crew::Crew;
use crate::{RETRY_PREFIX, Refusal, Roll, State, Turn, effort};

pub(super) const MAX_SUBGROUPS: usize = 32;
/// A member that restarts, or loses its connection, finds its filter's offsets until the others have
/// gone on for this long.
const KEPT_MS: u64 = 120_000;
/// Clients commit every 5 s. In a longer pause the group was down, and its filters return one by one.
const MAX_COMMIT_PAUSE_MS: u64 = 10_000;
const MAX_KEPT: usize = 2 * MAX_SUBGROUPS;
/// A subgroup that has not pulled a queue for this long leaves it to the others.
const READING_MS: u64 = 10_000;
/// Nothing wakes a pull when another subgroup commits or leaves, so it is answered this soon.
pub(super) const MAX_WAIT_MS: u64 = 1000;

/// What a pull may be given.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Share {
    All,
    Nothing,
    /// Those up to the first one that is for another subgroup.
    RetriesOf(u64),
}

pub(super) fn roll(
    group: &str,
    client: Option<ClientKey>,
    turn: &Turn<'_>,
) -> Result<Roll, Refusal> {
    let crew = turn.state.groups.find(group).and_then(|(id, _)| turn.state.crews.get(&id));
    let Some(crew) = crew else { return Ok(Roll::default()) };
    let subgroup = match client.and_then(|client| crew.subgroup_of(client)) {
        Some((_, own)) => Some(own),
        None if crew.disagrees() => return Err(Refusal::UnknownMember),
        None => crew.subgroups.values().next(),
    };
    let roll = crew.roll(subgroup);
    turn.spend(2 * roll.client_ids.len() as u64 * effort::LOOKUP);
    Ok(roll)
}

pub(super) fn disagreeing(id: SubscriptionId, state: &State) -> Option<&Crew> {
    state.crews.get(&id.group).map(|crew| &**crew).filter(|crew| crew.disagrees())
}

/// Whether two members read a queue by offsets of their own, so that each may lock it.
pub(super) fn read_apart(crew: &Crew, topic: &str, [one, other]: [ClientKey; 2]) -> bool {
    let Some((one, other)) = crew.subgroup_of(one).zip(crew.subgroup_of(other)) else {
        return false;
    };
    match one.1.filters.get(topic).zip(other.1.filters.get(topic)) {
        Some((one, other)) => one.key != other.key,
        None => topic.starts_with(RETRY_PREFIX) && one.0 != other.0,
    }
}

/// Gives each live filter its offsets, and drops those that no member has had for long. Call it before
/// a commit.
pub(super) fn keep_offsets_apart(id: SubscriptionId, turn: &mut Turn<'_>) {
    let state = &*turn.state;
    let kept = &state.subscriptions[&id].offsets.as_ref().expect("it was switched").by_filter;
    let Some(crew) = state.crews.get(&id.group).filter(|it| it.disagrees() || !kept.is_empty())
    else {
        return;
    };
    let topic = &state.topics[id.topic].definition.name;
    let mut live = Vec::from_iter(crew.subgroups_in(topic).map(|(_, filter)| filter.clone()));
    live.sort_by_key(|it| it.key);
    live.dedup_by_key(|it| it.key);
    turn.spend((crew.subgroups.len() + kept.len()) as u64 * effort::LOOKUP);
    if live.is_empty() || live.len() == 1 && kept.is_empty() {
        return;
    }
    let is_deserted = |key: &FilterKey| live.iter().all(|it| it.key != *key);
    let deserted = Vec::from_iter(kept.keys().copied().filter(is_deserted));
    let new = Vec::from_iter(live.iter().filter(|it| !kept.contains_key(&it.key)));
    for filter in new {
        turn.consume(id, Consumption::FilterAdded(filter.text.clone()));
    }
    let (now_ms, notes) = (turn.now_ms, turn.state.notes.pulling_mut(id));
    let pause_ms = now_ms.saturating_sub(std::mem::replace(&mut notes.committed_ms, now_ms));
    let age =
        |key| notes.deserted_ms.get(key).map_or(0, |ms| ms + pause_ms.min(MAX_COMMIT_PAUSE_MS));
    notes.deserted_ms = deserted.iter().map(|key| (*key, age(key))).collect();
    let mut oldest_first = Vec::from_iter(notes.deserted_ms.iter().map(|(key, ms)| (*ms, *key)));
    oldest_first.sort_unstable_by_key(|it| Reverse(*it));
    let too_many = (live.len() + deserted.len()).saturating_sub(MAX_KEPT);
    let has_lapsed = oldest_first.first().is_some_and(|(age_ms, _)| *age_ms >= KEPT_MS);
    for (_, key) in oldest_first.into_iter().take(too_many.max(has_lapsed.into())) {
        turn.state.notes.pulling_mut(id).deserted_ms.remove(&key);
        turn.consume(id, Consumption::FilterRemoved(key));
    }
}

/// The record of a commit, unless nobody can tell which filter it is for.
pub(super) fn commit_of(
    id: SubscriptionId,
    consumer: Consumer,
    slot: Slot,
    turn: &Turn<'_>,
) -> Option<Consumption> {
    let kept = &turn.state.subscriptions[&id].offsets.as_ref()?.by_filter;
    if kept.is_empty() {
        return Some(Consumption::Committed(slot));
    }
    let (own, _) = kept.get(&consumer.filter?)?;
    // A pull consumer may have jumped here, without reading what lies between.
    let served = kept.values().filter(|(filter, offsets)| {
        filter.key == own.key
            || consumer.is_push()
                && offsets[usize::from(slot.queue)] < slot.offset
                && own.covers(filter, turn)
    });
    let filters = served.map(|(filter, _)| filter.key).collect();
    Some(Consumption::CommittedFor { filters, slot })
}

/// Whether the members with some filter have wanted this message, and committed an offset past it.
/// The group's own offset may still lie before it.
pub(in crate::dispatcher) fn is_read_under_a_filter(
    id: SubscriptionId,
    Placed { slot, at, marks }: Placed,
    turn: &Turn<'_>,
) -> Result<bool, Cold> {
    let offsets = turn.state.subscriptions.get(&id).and_then(|it| it.offsets.as_ref());
    let mut attributes = None;
    for (filter, own) in offsets.into_iter().flat_map(|it| it.by_filter.values()) {
        turn.spend(effort::VISIT);
        // Parsing all of them at once could take long, and one that is left out only costs a repeat.
        if slot.offset < own[usize::from(slot.queue)]
            && (filter.is_parsed() || !turn.is_tired())
            && let Ok(filter) = filter.parsed(turn)
            && turn.is_wanted(&filter, at, marks.tag, &mut attributes)?
        {
            return Ok(true);
        }
    }
    Ok(false)
}

pub(super) fn share(
    id: SubscriptionId,
    consumer: Consumer,
    queue: u16,
    turn: &mut Turn<'_>,
) -> Share {
    let (state, now_ms) = (&*turn.state, turn.now_ms);
    let Some(crew) = disagreeing(id, state).filter(|_| consumer.is_push()) else {
        return Share::All;
    };
    turn.spend(crew.subgroups.len() as u64 * 3 * effort::LOOKUP);
    let topic = &state.topics[id.topic].definition.name;
    let own = consumer.client.and_then(|client| crew.subgroup_of(client));
    if topic.starts_with(RETRY_PREFIX) {
        return own.map_or(Share::Nothing, |(key, _)| Share::RetriesOf(key));
    }
    let Some((key, filter)) = own.and_then(|(key, it)| Some((key, it.filters.get(topic)?))) else {
        return Share::All;
    };
    let reading = state.notes.pulling.get(&id).map(|it| &it.reading_until_ms);
    let is_reading =
        |key| reading.and_then(|it| it.get(&(queue, key))).is_some_and(|it| *it > now_ms);
    let mut owners = crew.owners(QueueId { topic: id.topic, queue }, now_ms);
    let came_first = is_reading(key) || owners.any(|owner| Some(owner) == consumer.client);
    let mut others = crew.subgroups_in(topic).filter(|it| it.0 != key && is_reading(it.0));
    if others
        .any(|(_, other)| other.covers(filter, turn) && !(came_first && filter.covers(other, turn)))
    {
        return Share::Nothing;
    }
    drop((owners, others));
    let reading = &mut turn.state.notes.pulling_mut(id).reading_until_ms;
    let ended =
        reading.extract_if((queue, 0)..=(queue, u64::MAX), |_, until_ms| *until_ms <= now_ms);
    ended.for_each(drop);
    reading.insert((queue, key), now_ms + READING_MS);
    Share::All
}

/// The subgroup that gets this message of the retry queue: one that wants it, if there is any.
pub(super) fn taker_of(crew: &Crew, entry: Entry, turn: &Turn<'_>) -> Result<Option<u64>, Cold> {
    turn.spend(effort::RECORD + u64::from(entry.at.length));
    let mut takers = crew.subgroups.iter().filter(|(_, it)| it.pushing > 0).peekable();
    let any = takers.peek().map(|(key, _)| **key);
    let Record::Published { cause: Cause::Retried(origin), .. } =
        turn.journal.read(entry.at)?.record
    else {
        return Ok(any);
    };
    let mut attributes = None;
    for (key, subgroup) in takers {
        if let Some(Ok(filter)) = subgroup.filters.get(&origin.topic_name).map(|it| it.parsed(turn))
            && turn.is_wanted(&filter, entry.at, entry.marks.tag, &mut attributes)?
        {
            return Ok(Some(*key));
        }
    }
    Ok(any)
}
