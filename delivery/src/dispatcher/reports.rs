//! What operators are shown.

use std::ops::Bound;

use gimbal_store::Cold;
use gimbal_store::record::{GroupId, Slot, Style, SubscriptionId, Ticket, TopicId};

use super::classic::Classic;
use super::presence::Presence;
use super::unfinished::Progress;
use super::{Stop, lag};
use crate::catalog::Topic;
use crate::journal::every;
use crate::reply::{MAX_LISTED, Page};
use crate::report::Counts;
use crate::subscription::{KeyId, Keys, Phase, Subscription};
use crate::transactions::{Stage, Transaction};
use crate::{
    DEAD_LETTER_PREFIX, GroupReport, GroupWithoutProgress, KeyReport, QueueReport, RETRY_PREFIX,
    Reply, State, SubscriptionReport, TopicDetails, TopicReport, Turn, Undecided, effort,
};

/// The ids and filters that the report of one group lists. All its members are counted.
const MEMBER_BYTES: usize = 1 << 20;
/// Likewise for the queues of classic consumers.
const QUEUE_BYTES: usize = 1 << 20;

pub(super) fn groups(from: GroupId, turn: &Turn<'_>) -> Reply {
    let mut later = turn.state.groups.items.range(from..);
    let groups =
        Vec::from_iter(later.by_ref().take(MAX_LISTED).map(|(_, it)| it.definition.clone()));
    turn.spend(groups.len() as u64 * effort::CHANGE);
    Reply::Groups { groups, next: later.next().map(|(id, _)| *id) }
}

#[derive(Default)]
struct Describing {
    next: Option<SubscriptionId>,
    reports: Vec<SubscriptionReport>,
    member_bytes: usize,
    queue_bytes: usize,
}

pub(super) fn group(
    name: &str,
    presence: &Presence,
    classic: &Classic,
    progress: &mut Progress,
    turn: &Turn<'_>,
) -> Result<Option<GroupReport>, Stop> {
    let state = &*turn.state;
    let Some((group, found)) = state.groups.find(name) else { return Ok(None) };
    let so_far = progress.get::<Describing>();
    if so_far.next.is_none_or(|next| next.group != group) {
        *so_far = Describing::default();
    }
    let first = so_far.next.unwrap_or(SubscriptionId { group, topic: 0 });
    for (&id, subscription) in
        state.subscriptions.range(first..).take_while(|it| it.0.group == group)
    {
        so_far.next = Some(id);
        if turn.is_tired() {
            return Err(Stop::Tired);
        }
        let (members, bytes) = (&subscription.members, &mut so_far.member_bytes);
        let mut report = lag::report(id, turn)?;
        let by_lease = members.clients.iter().map(|(key, (client_id, filter))| {
            (client_id, &*members.filters[filter].text, presence.is_shared(*key, turn.now_ms))
        });
        let topic = &state.topics[id.topic].definition.name;
        let crew = state.crews.get(&group).into_iter().flat_map(|crew| crew.readers_of(topic));
        let by_offset = crew.map(|(key, member, filter)| {
            (&member.client_id, filter, classic.is_shared(group, key, turn.now_ms))
        });
        let listed = if *bytes < MEMBER_BYTES { MAX_LISTED } else { 0 };
        for (client_id, filter, is_shared) in by_lease.chain(by_offset).take(listed) {
            report.members.push((client_id.clone(), filter.clone()));
            report.shared_ids.extend(is_shared.then(|| client_id.clone()));
            turn.spend(effort::CHANGE);
            *bytes += client_id.len() + filter.text().len();
            if *bytes >= MEMBER_BYTES {
                break;
            }
        }
        let crew_size = state.crews.get(&group).map_or(0, |crew| crew.members.len());
        turn.spend(if listed > 0 { crew_size as u64 * effort::LOOKUP } else { 0 });
        report.queues.retain(|queue| {
            so_far.queue_bytes += queue_bytes(queue);
            so_far.queue_bytes <= QUEUE_BYTES
        });
        so_far.reports.push(report);
    }
    let dead_letters = state.topics.find(&format!("{DEAD_LETTER_PREFIX}{name}"));
    let retries = state.topics.find(&format!("{RETRY_PREFIX}{name}"));
    let own_topics = dead_letters.into_iter().chain(retries);
    so_far.reports.extend(own_topics.filter_map(|(_, topic)| expired_for_owner(topic)));
    Ok(Some(GroupReport {
        id: group,
        definition: found.definition.clone(),
        order: found.order(),
        created_ms: found.created_ms,
        subscriptions: worth_showing(std::mem::take(&mut so_far.reports)),
        dead_letters: dead_letters.map_or(0, |(_, topic)| topic.retained()),
    }))
}

/// About what it takes in a reply. A lock's holder is mostly the owner.
fn queue_bytes(queue: &QueueReport) -> usize {
    64 + 2 * queue.owner.as_ref().map_or(0, String::len)
}

#[derive(Default)]
struct Measuring {
    next_group: GroupId,
    without_progress: Vec<GroupWithoutProgress>,
    next_topic: TopicId,
    topics: Vec<TopicReport>,
    /// The last one that is in `subscriptions`.
    last: Option<SubscriptionId>,
    subscriptions: Vec<SubscriptionReport>,
    expired: Vec<SubscriptionReport>,
}

pub(super) fn measure(
    after: Option<SubscriptionId>,
    progress: &mut Progress,
    turn: &Turn<'_>,
) -> Result<Reply, Stop> {
    let (state, so_far) = (&*turn.state, progress.get::<Measuring>());
    for (&id, topic) in
        state.topics.items.range(so_far.next_topic..).take_while(|_| after.is_none())
    {
        if turn.is_tired() {
            return Err(Stop::Tired);
        }
        turn.spend(effort::CHANGE + 4 * topic.ends.len() as u64);
        if !topic.definition.name.starts_with(RETRY_PREFIX) {
            so_far.topics.push(topic_report(topic, state.transactions.count_of(id)));
        }
        so_far.expired.extend(expired_for_owner(topic));
        so_far.next_topic = id + 1;
    }
    for (&id, _) in state.groups.items.range(so_far.next_group..).take_while(|_| after.is_none()) {
        if turn.is_tired() {
            return Err(Stop::Tired);
        }
        turn.spend(effort::CHANGE);
        so_far.without_progress.extend(without_progress(id, state));
        so_far.next_group = id + 1;
    }
    let from = so_far.last.or(after).map_or(Bound::Unbounded, Bound::Excluded);
    let mut later = state.subscriptions.range((from, Bound::Unbounded)).map(|(id, _)| *id);
    while so_far.subscriptions.len() < MAX_LISTED
        && let Some(id) = later.next()
    {
        if turn.is_tired() {
            return Err(Stop::Tired);
        }
        let report = lag::report(id, turn).inspect_err(|_| {
            // So that their indexes are fetched together.
            let others = later.by_ref().take(MAX_LISTED).take_while(|_| !turn.is_tired());
            others.for_each(|id| _ = lag::report(id, turn));
        })?;
        so_far.subscriptions.push(SubscriptionReport { queues: Vec::new(), ..report });
        so_far.last = Some(id);
    }
    let Measuring { topics, last, mut subscriptions, expired, without_progress, .. } =
        std::mem::take(so_far);
    subscriptions.extend(expired);
    let next = last.filter(|_| later.next().is_some());
    Ok(Reply::Measured {
        topics,
        subscriptions: worth_showing(subscriptions),
        without_progress,
        next,
    })
}

fn without_progress(group: GroupId, state: &State) -> Option<GroupWithoutProgress> {
    let is_retry_queue = |topic| state.topics[topic].definition.name.starts_with(RETRY_PREFIX);
    if !state.subscriptions_of(group).all(|(id, _)| is_retry_queue(id.topic)) {
        return None;
    }
    let crew = state.crews.get(&group);
    let speaker = crew.and_then(|crew| crew.speaker(None));
    Some(GroupWithoutProgress {
        group: state.groups[group].definition.name.clone(),
        member_count: crew.map_or(0, |crew| crew.members.len() as u32),
        broadcasts: speaker.is_some_and(|member| member.style == Style::Broadcast),
    })
}

/// A group's dead letters and retries are owed to it, even though it has never read their topic.
fn expired_for_owner(topic: &Topic) -> Option<SubscriptionReport> {
    let name = &topic.definition.name;
    let group = name.strip_prefix(DEAD_LETTER_PREFIX).or(name.strip_prefix(RETRY_PREFIX))?;
    (topic.expired > 0).then(|| SubscriptionReport {
        group: group.to_owned(),
        topic: name.clone(),
        counts: Counts { expired: topic.expired, ..Counts::default() },
        ..SubscriptionReport::default()
    })
}

/// A retry queue is only a way to the consumers, and shows while something is stuck in it, or once
/// something has expired there.
fn worth_showing(mut reports: Vec<SubscriptionReport>) -> Vec<SubscriptionReport> {
    reports
        .retain(|it| it.lag() > 0 || it.counts.expired > 0 || !it.topic.starts_with(RETRY_PREFIX));
    reports
}

pub(super) fn topic(id: TopicId, turn: &Turn<'_>) -> Result<Reply, Cold> {
    let (state, topic) = (&*turn.state, &turn.state.topics[id]);
    let queues: Vec<_> = topic.starts.iter().copied().zip(topic.ends.iter().copied()).collect();
    let filled = (0..).zip(&queues).filter(|(_, (start, end))| start < end);
    let firsts = every(filled.map(|(queue, &(offset, _))| turn.entry(id, Slot { queue, offset })))?;
    Ok(Reply::Topic(TopicDetails {
        report: topic_report(topic, state.transactions.count_of(id)),
        queues,
        oldest_ms: firsts.iter().map(|entry| entry.stored_ms).min(),
        groups: turn.readers_of(id).into_iter().map(|(name, _)| name.clone()).collect(),
    }))
}

fn topic_report(topic: &Topic, transactions: u64) -> TopicReport {
    TopicReport {
        name: topic.definition.name.clone(),
        messages: topic.ends.iter().sum(),
        bytes: topic.bytes,
        retained: topic.retained(),
        expired: topic.expired,
        transactions,
    }
}

/// Those with the most messages behind their first come first.
pub(super) fn keys(
    known: Option<SubscriptionId>,
    only_parked: bool,
    skip: u32,
    turn: &Turn<'_>,
) -> Reply {
    let Some(subscription) = known.map(|id| &turn.state.subscriptions[&id]) else {
        return Reply::Keys { keys: Vec::new(), total: 0 };
    };
    let Keys { by_id, ready, blocked, parked, .. } = &subscription.keys;
    let (ranked, total) =
        if only_parked { (parked, parked.len()) } else { (blocked, by_id.len() - ready.len()) };
    let visit = || turn.spend(effort::VISIT);
    let alone = by_id.iter().inspect(|_| visit()).filter(|(_, key)| key.behind_head() == Some(0));
    let ids = ranked.iter().inspect(|_| visit()).map(|(_, id)| id).chain(alone.map(|(id, _)| id));

    let (mut page, mut keys) = (Page::new(MAX_LISTED), Vec::new());
    for id in ids.take(total).skip(skip as usize) {
        turn.spend(effort::CHANGE);
        let report = key_report(subscription, *id).expect("it has an open message");
        if !page.take(report.head.at) {
            break;
        }
        keys.push(report);
    }
    Reply::Keys { keys, total: total as u32 }
}

/// A key is in several queues if a classic producer has put it there.
pub(super) fn key(
    known: Option<SubscriptionId>,
    key: u64,
    only_parked: bool,
    turn: &Turn<'_>,
) -> Reply {
    let (mut page, mut keys) = (Page::new(MAX_LISTED), Vec::new());
    if let Some(subscription) = known.map(|id| &turn.state.subscriptions[&id]) {
        let ids = subscription.keys.by_id.range((key, 0)..=(key, u16::MAX));
        keys.extend(ids.filter_map(|(id, _)| key_report(subscription, *id)));
    }
    turn.spend(keys.len() as u64 * effort::CHANGE);
    keys.retain(|key| (key.parked.is_some() || !only_parked) && page.take(key.head.at));
    Reply::Keys { total: keys.len() as u32, keys }
}

/// `None` if the key has no open message.
fn key_report(subscription: &Subscription, id: KeyId) -> Option<KeyReport> {
    let open = subscription.open[&subscription.keys.head(id)?];
    Some(KeyReport {
        head: open.at.into(),
        attempts: open.attempt,
        backlog: subscription.keys.by_id[&id].behind_head()?,
        parked: match open.phase {
            Phase::Parked { reason, since_ms } => Some((reason, since_ms)),
            _ => None,
        },
        version: open.version(),
    })
}

pub(super) fn transactions(topic: TopicId, after: Ticket, turn: &Turn<'_>) -> Reply {
    let state = &*turn.state;
    let of_topic =
        state.transactions.of_topic(topic, after).inspect(|_| turn.spend(effort::CHANGE));
    let mut page = Page::new(MAX_LISTED);
    let listed = of_topic.take_while(|it| page.take(it.at));
    Reply::Transactions(listed.map(|it| undecided(it, state)).collect())
}

pub(super) fn undecided(transaction: &Transaction, state: &State) -> Undecided {
    let Transaction { message, at, stored_ms, checks, stage, .. } = *transaction;
    Undecided {
        topic: state.topics[message.topic].definition.name.clone(),
        ticket: message.ticket,
        stored_ms,
        checks,
        exhausted: stage == Stage::Exhausted,
        stored: at.into(),
        spot: None,
    }
}
