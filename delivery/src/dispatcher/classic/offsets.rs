//! Committed offsets, and how a group moves between them and leases.

use std::sync::Arc;

use gimbal_store::Cold;
use gimbal_store::record::{
    Beginning, ClientKey, Consumption, CrewChange, Doubt, GroupId, Reading, Record, Slot, Start,
    SubscriptionId, TopicId,
};

use super::consumer::Consumer;
use super::{moving, redelivery, retries, subgroups};
use crate::dispatcher::{Settings, Stop, definitions, lag};
use crate::journal::every;
use crate::subscription::Subscription;
use crate::{ClassicReply, Commit, Progress, RETRY_PREFIX, ReadUnder, Refusal, Reply, State, Turn};

const MAX_PROGRESS_QUEUES: usize = 20_000;

pub(super) fn refuse_to_mix(group: GroupId, state: &State) -> Result<(), Refusal> {
    let leasing = state.subscriptions.any_member(group);
    leasing.map_or(Ok(()), |client_id| Err(Refusal::MixedProtocols(client_id.clone())))
}

/// Readies a group for a consumer that takes leases.
pub(in crate::dispatcher) fn make_way(group: &str, turn: &mut Turn<'_>) -> Result<(), Stop> {
    let state = &*turn.state;
    let found = (!state.crews.is_empty()).then(|| state.groups.find(group)).flatten();
    let Some((group, crew)) = found.and_then(|(id, _)| Some((id, state.crews.get(&id)?))) else {
        return Ok(());
    };
    if !crew.members.is_empty() || crew.locked_until_ms() > turn.now_ms {
        let client_id = crew.speaker(None).map(|member| member.client_id.clone());
        return Err(Refusal::MixedProtocols(client_id.unwrap_or_default()).into());
    }
    if !retries::take_back_unread(group, turn)? {
        return Err(Stop::Tired);
    }
    let is_retry_queue = |topic| turn.state.topics[topic].definition.name.starts_with(RETRY_PREFIX);
    let by_offsets = turn.state.subscriptions_of(group).filter(|(_, it)| it.offsets.is_some());
    for id in Vec::from_iter(by_offsets.map(|it| it.0).filter(|id| !is_retry_queue(id.topic))) {
        turn.consume(id, Consumption::Switched(Reading::Leases));
        turn.await_chores(group)?;
        if turn.is_tired() {
            return Err(Stop::Tired);
        }
    }
    turn.log(Record::Crew(group, CrewChange::Disbanded), &[]);
    Ok(())
}

/// For a consumer that takes leases, and says where its group starts.
pub(in crate::dispatcher) fn place_the_unplaced(
    topic: &str,
    group: &str,
    start: Start,
    turn: &mut Turn<'_>,
) -> Result<(), Cold> {
    let state = &*turn.state;
    let id = state.topic_id(topic).and_then(|topic| definitions::subscription(topic, group, state));
    let unplaced =
        id.and_then(|id| Some((id, &state.subscriptions[&id].offsets.as_ref()?.unplaced)));
    let is_unread =
        |id: SubscriptionId| state.crews.get(&id.group).is_none_or(|it| it.speaker(None).is_none());
    let Some((id, unplaced)) = unplaced.filter(|(id, it)| !it.is_empty() && is_unread(*id)) else {
        return Ok(());
    };
    let cursors = definitions::first_cursors(id, Some(start), turn)?;
    for queue in unplaced.clone() {
        turn.consume(
            id,
            Consumption::Committed(Slot { queue, offset: cursors[usize::from(queue)] }),
        );
    }
    Ok(())
}

pub(super) fn read_by_offsets(id: SubscriptionId, turn: &mut Turn<'_>) -> Result<(), Cold> {
    if turn.state.subscriptions[&id].offsets.is_none() {
        turn.consume(id, Consumption::Switched(Reading::Offsets));
    }
    turn.await_chores(id.group)
}

/// `reading` applies if the group has never read the topic.
pub(super) fn enter(
    topic: TopicId,
    group: &str,
    (start, reading): (Option<Start>, Reading),
    settings: &Settings,
    turn: &mut Turn<'_>,
) -> Result<SubscriptionId, Stop> {
    if let Some(id) = definitions::subscription(topic, group, turn.state) {
        read_by_offsets(id, turn)?;
        return Ok(id);
    }
    let id = definitions::subscribe(topic, group, start, settings, turn)?;
    turn.consume(id, Consumption::Switched(reading));
    Ok(id)
}

pub(super) fn query(
    topic: TopicId,
    group: &str,
    queue: u16,
    (subscribe, client): (bool, Option<ClientKey>),
    settings: &Settings,
    turn: &mut Turn<'_>,
) -> Result<Option<u64>, Stop> {
    let state = &*turn.state;
    let crew = state.groups.find(group).and_then(|(id, _)| state.crews.get(&id));
    let wish = crew.and_then(|crew| crew.speaker(client)).map(|it| it.beginning);
    let beginning = match wish {
        Some(Beginning::Earliest) => (Some(Start::Earliest), Reading::Offsets),
        Some(Beginning::OwnTime) => (None, Reading::OffsetsToCome),
        Some(Beginning::AsTheGroup) | None => (None, Reading::Offsets),
    };
    let mut known = definitions::subscription(topic, group, state);
    let is_guess = known.is_none() && wish.is_none();
    if subscribe {
        let is_new = known.is_none();
        let id = *known.insert(enter(topic, group, beginning, settings, turn)?);
        let name = &turn.state.topics[topic].definition.name;
        if is_new
            && beginning.1 == Reading::Offsets
            && Consumer::of(topic, group, client, turn.state).is_push()
            && turn.state.topics.deleted.iter().any(|(it, _)| it == name)
        {
            moving::move_all(id, turn);
        }
        let mut cursors = (0..).zip(turn.state.cursors(id));
        let skips =
            cursors.any(|(queue, cursor)| *cursor > turn.state.topics[topic].bounds(queue).0);
        // No heartbeat has told whether this consumer wants the backlog, so it must choose.
        if is_guess && skips && turn.state.groups[id.group].definition.start.is_none() {
            turn.consume(id, Consumption::Switched(Reading::OffsetsToCome));
        }
        moving::note_question(id, queue, turn);
    }
    turn.log(Record::Barrier, &[]);
    let subscription = known.map(|id| &turn.state.subscriptions[&id]);
    let is_placed =
        |it: &Subscription| it.offsets.as_ref().is_none_or(|it| !it.unplaced.contains(&queue));
    let placed = subscription.filter(|it| wish == Some(Beginning::AsTheGroup) || is_placed(it));
    let filter = Consumer::of(topic, group, client, turn.state).filter;
    let own = |(it, id): (&Arc<Subscription>, _)| {
        it.offset_for(filter, queue).max(turn.state.cursors(id)[usize::from(queue)])
    };
    Ok(placed.zip(known).map(own))
}

/// Consumers send these without waiting for an answer, so one that does not count is passed over.
pub(super) fn commit(
    topic: TopicId,
    group: &str,
    Commit { slot, client, read_under, is_by_tool }: Commit,
    settings: &Settings,
    turn: &mut Turn<'_>,
) -> Result<Reply, Stop> {
    let consumer = Consumer::of(topic, group, client, turn.state);
    // A push consumer that holds as much as it may does not pull, and would never hear of its move.
    let misplaced = match consumer.is_push() {
        true => Reply::Classic(ClassicReply::Misplaced),
        false => Reply::Done,
    };
    if !is_by_tool && moving::is_astray(topic, consumer, read_under, turn.state) {
        return Ok(misplaced);
    }
    let id = enter(topic, group, (None, Reading::OffsetsToCome), settings, turn)?;
    let (queue, (start, end)) = (slot.queue, turn.state.topics[topic].bounds(slot.queue));
    let offsets = turn.state.subscriptions[&id].offsets.as_ref().expect("it was switched");
    if is_by_tool || slot.offset <= end && offsets.unplaced.contains(&queue) {
        turn.consume(
            id,
            Consumption::Committed(Slot { queue, offset: slot.offset.clamp(start, end) }),
        );
        return Ok(Reply::Done);
    }
    // It tells of where its sender was before the reset.
    if offsets.moved.contains(&queue) {
        return Ok(if moving::was_told(id, queue, turn.state) { Reply::Done } else { misplaced });
    }
    let Some(offset) = believed(id, consumer, slot, read_under, turn).filter(|it| *it <= end)
    else {
        return Ok(Reply::Done);
    };
    subgroups::keep_offsets_apart(id, turn);
    let (offset, own) =
        (offset.max(start), turn.state.subscriptions[&id].offset_for(consumer.filter, queue));
    // Of push consumers, only a queue's earlier owner or a late repeat is behind.
    if (offset > own || offset < own && !consumer.is_push())
        && let Some(commit) = subgroups::commit_of(id, consumer, Slot { queue, offset }, turn)
    {
        turn.consume(id, commit);
    }
    Ok(Reply::Done)
}

/// How far the consumer has got, if its commit tells.
fn believed(
    id: SubscriptionId,
    consumer: Consumer,
    slot: Slot,
    read_under: Option<ReadUnder>,
    turn: &mut Turn<'_>,
) -> Option<u64> {
    let (Slot { queue, offset }, subscription) = (slot, &turn.state.subscriptions[&id]);
    let cursor = subscription.offset_for(consumer.filter, queue);
    let acknowledge = |last, turn: &mut Turn<'_>| {
        let has_arrived =
            redelivery::has_arrived(id, Slot { queue, offset: last }, read_under, turn);
        let client = consumer.client.filter(|_| has_arrived)?;
        Some(redelivery::acknowledge(id, client, queue, turn))
    };
    let is_dispelled = match subscription.offsets.as_ref()?.doubts.get(&queue) {
        None => false,
        Some(Doubt::Moved) => moving::is_reached(id, slot, turn).then_some(true)?,
        Some(&Doubt::Redelivered { last, resume, .. }) if offset > resume => {
            acknowledge(last, turn).unwrap_or(true)
        }
        Some(&Doubt::Redelivered { last, resume, stale })
            if offset == redelivery::proof_of(last, stale) =>
        {
            return acknowledge(last, turn)?.then_some(resume.max(cursor));
        }
        Some(Doubt::Redelivered { .. }) => return Some(offset.max(cursor)),
    };
    if is_dispelled {
        turn.consume(id, Consumption::Doubted { queue, doubt: None });
    }
    Some(offset)
}

pub(super) fn progress(group: &str, turn: &Turn<'_>) -> Result<ClassicReply, Cold> {
    let state = &*turn.state;
    let read = state.groups.find(group).into_iter().flat_map(|(id, _)| state.subscriptions_of(id));
    let cursors = read.flat_map(|(id, subscription)| {
        let offsets = match subscription.offsets {
            Some(_) => subscription.cursors.clone(),
            None => lag::first_unsettled(id, turn),
        };
        (0..).zip(offsets).map(move |(queue, offset)| (id.topic, Slot { queue, offset }))
    });
    let rows = cursors.take(MAX_PROGRESS_QUEUES).map(|(topic, cursor)| {
        let (start, end) = state.topics[topic].bounds(cursor.queue);
        let last = (cursor.offset > start).then(|| Slot { offset: cursor.offset - 1, ..cursor });
        let last_stored_ms =
            last.map(|it| turn.entry(topic, it)).transpose()?.map(|it| it.stored_ms);
        Ok(Progress {
            topic: state.topics[topic].definition.name.clone(),
            cursor,
            end,
            last_stored_ms,
        })
    });
    every(rows).map(ClassicReply::Progress)
}
