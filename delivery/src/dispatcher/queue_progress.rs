//! Where a group's classic consumers stand in each queue, and why one does not move.

use std::collections::BTreeMap;
use std::sync::Arc;

use gimbal_store::record::{FilterText, QueueId, Slot, SubscriptionId};
use gimbal_store::{Cold, Entry};

use crate::journal::every;
use crate::{Filter, LagCause, LockReport, QueueReport, Stored, SubscriptionReport, Turn, effort};

/// Clients commit 10 s after their start, and then every 5 s.
const STALLED_AFTER_MS: u64 = 15_000;
/// A member is slow if its queue has so many times the lag of any other member's.
const SLOW_FACTOR: u64 = 4;
/// What one report may spend on passing over unwanted messages, in search of the queues' heads.
pub(super) const HEAD_SEARCH_EFFORT: u64 = 2 * effort::SLICE;

/// The first message from a queue's committed offset on that the group's filters want.
pub(super) enum Head {
    At(Slot, Entry),
    /// The rest of the queue is unwanted. Some clients commit only what they were given.
    None,
    /// Too many unwanted messages come first.
    Unknown,
}

/// Adds the queues to the report, and gives it the cause that matters most.
pub(super) fn add(
    id: SubscriptionId,
    report: &mut SubscriptionReport,
    turn: &Turn<'_>,
) -> Result<(), Cold> {
    let has_members = report.member_count > 0;
    let tired_at = turn.state.effort() + HEAD_SEARCH_EFFORT;
    let numbers = 0..turn.state.topics[id.topic].definition.queues;
    let mut queues = every(numbers.map(|queue| of_queue(id, queue, has_members, tired_at, turn)))?;
    mark_slow_members(&mut queues);

    let is_stall = |queue: &QueueReport| queue.cause.is_some_and(LagCause::is_stall);
    let worst = queues.iter().max_by_key(|(queue, age_ms)| (is_stall(queue), *age_ms));
    if let Some((_, cause)) = &mut report.oldest
        && let Some((queue, _)) = worst
        && (is_stall(queue) || *cause == LagCause::Behind)
    {
        *cause = queue.cause.unwrap_or(*cause);
    }
    report.queues = queues.into_iter().map(|(queue, _)| queue).collect();
    report.stalled_queues = report.queues.iter().filter(|queue| is_stall(queue)).count() as u32;
    let longest_stall_ms = report.queues.iter().map(|queue| queue.stalled_ms).max();
    report.longest_stall_ms = longest_stall_ms.filter(|_| has_members);
    Ok(())
}

/// With the age of its oldest message that is not committed.
fn of_queue(
    id: SubscriptionId,
    queue: u16,
    has_members: bool,
    tired_at: u64,
    turn: &Turn<'_>,
) -> Result<(QueueReport, u64), Cold> {
    turn.spend(3 * effort::LOOKUP);
    let (state, now_ms) = (&*turn.state, turn.now_ms);
    let (start, end) = state.topics[id.topic].bounds(queue);
    let offset = live_offset(id, queue, turn).max(start);
    let (crew, activity) = (state.crews.get(&id.group), turn.activity(id, queue));
    let member_id = |client| Some(crew?.members.get(&client)?.client_id.clone());
    let puller = activity.and_then(|activity| activity.puller.as_ref());
    // Members whose filters differ each have a lock of their own.
    let locks = crew.into_iter().flat_map(|crew| crew.locks_of(QueueId { topic: id.topic, queue }));
    let locks = locks.filter(|(_, until_ms)| *until_ms > now_ms);
    let lock = locks.max_by_key(|(holder, _)| member_id(*holder).is_some());
    let owner = lock.map(|(holder, _)| holder).or(puller.map(|puller| puller.client));
    let owners_pulls = puller.filter(|puller| Some(puller.client) == owner);
    let mut report = QueueReport {
        queue,
        offset,
        end,
        owner: owner.and_then(member_id),
        lock: lock.map(|(holder, until_ms)| LockReport {
            client_id: member_id(holder).or(owners_pulls.map(|puller| puller.client_id.clone())),
            ends_in_ms: until_ms - now_ms,
            is_member: member_id(holder).is_some(),
        }),
        rate: activity.and_then(|activity| activity.rate(now_ms)),
        stalled_ms: 0,
        cause: None,
        head: None,
    };
    if offset >= end {
        return Ok((report, 0));
    }

    let age_of = |entry: Entry| turn.wall_ms.saturating_sub(entry.stored_ms);
    let age_ms = age_of(turn.entry(id.topic, Slot { queue, offset })?);
    let moved_ms = activity.and_then(|activity| activity.moved_ms).unwrap_or(state.notes.since_ms);
    report.stalled_ms = age_ms.min(now_ms.saturating_sub(moved_ms));
    if report.stalled_ms >= STALLED_AFTER_MS {
        match head(id, Slot { queue, offset }, tired_at, turn)? {
            Head::At(slot, entry) => {
                report.stalled_ms = report.stalled_ms.min(age_of(entry));
                report.head = Some((slot.offset, Stored::from(entry.at).version()));
            }
            Head::None => report.stalled_ms = 0,
            Head::Unknown => {}
        }
    }
    let has_just_begun =
        owners_pulls.is_some_and(|puller| now_ms < puller.since_ms + STALLED_AFTER_MS);
    report.cause = Some(match &report.lock {
        _ if !has_members => LagCause::NoConsumer,
        Some(lock) if !lock.is_member => LagCause::Locked,
        _ if report.stalled_ms < STALLED_AFTER_MS => LagCause::Behind,
        _ if report.owner.is_none() => LagCause::Unassigned,
        _ if has_just_begun => LagCause::Behind,
        _ => LagCause::Stalled,
    });
    Ok((report, age_ms))
}

/// The group's offset, but for a filter that is only kept in case a member returns to it.
pub(super) fn live_offset(id: SubscriptionId, queue: u16, turn: &Turn<'_>) -> u64 {
    let (subscription, cursor) =
        (&turn.state.subscriptions[&id], turn.state.cursors(id)[usize::from(queue)]);
    let crew = turn.state.crews.get(&id.group).filter(|_| subscription.has_offsets_by_filter());
    let Some(crew) = crew else { return cursor };
    turn.spend(crew.subgroups.len() as u64 * effort::LOOKUP);
    let live = crew.subgroups_in(&turn.state.topics[id.topic].definition.name);
    live.map(|(_, filter)| subscription.offset_for(Some(filter.key), queue)).min().unwrap_or(cursor)
}

/// It looks at the message at `from`, and goes on until the effort has reached `tired_at`.
pub(super) fn head(
    id: SubscriptionId,
    mut from: Slot,
    tired_at: u64,
    turn: &Turn<'_>,
) -> Result<Head, Cold> {
    let topic = &turn.state.topics[id.topic];
    let filters = filters_of(id, turn);
    loop {
        from.offset = topic.removed.skip(from.offset);
        if from.offset >= topic.bounds(from.queue).1 {
            return Ok(Head::None);
        }
        let entry = turn.entry(id.topic, from)?;
        if !turn.state.losses.includes(entry.at)
            && (filters.is_empty() || turn.is_wanted_by_any(&filters, entry.at, entry.marks.tag)?)
        {
            return Ok(Head::At(from, entry));
        }
        if turn.state.effort() >= tired_at {
            return Ok(Head::Unknown);
        }
        from.offset += 1;
    }
}

/// Empty if every message is wanted.
fn filters_of(id: SubscriptionId, turn: &Turn<'_>) -> Vec<Arc<Filter>> {
    let name = &turn.state.topics[id.topic].definition.name;
    let crew = turn.state.crews.get(&id.group).filter(|_| !name.starts_with(crate::RETRY_PREFIX));
    let filters = Vec::from_iter(crew.into_iter().flat_map(|crew| crew.live_filters(name)));
    if filters.iter().any(|filter| filter.text == FilterText::All) {
        return Vec::new();
    }
    filters.iter().filter_map(|filter| filter.parsed(turn).ok()).collect()
}

/// More consumers are no help to a group of which one member is far behind all the others.
fn mark_slow_members(queues: &mut [(QueueReport, u64)]) {
    let lag = |queue: &QueueReport| queue.end.saturating_sub(queue.offset);
    let mut longest = BTreeMap::<&String, u64>::new();
    for (queue, _) in &*queues {
        if let Some(owner) = &queue.owner {
            let own = longest.entry(owner).or_default();
            *own = lag(queue).max(*own);
        }
    }
    let mut ranked = Vec::from_iter(longest.into_iter().map(|(owner, lag)| (lag, owner)));
    ranked.sort_unstable();
    let [.., (others_lag, _), (_, slowest)] = ranked[..] else { return };
    let slowest = Some(slowest.clone());
    for (queue, age_ms) in queues {
        if queue.cause == Some(LagCause::Behind)
            && queue.owner == slowest
            && *age_ms >= STALLED_AFTER_MS
            && lag(queue) >= SLOW_FACTOR * others_lag
        {
            queue.cause = Some(LagCause::SlowMember);
        }
    }
}
