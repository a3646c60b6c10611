//! What operators are shown.

use std::cmp::Reverse;
use std::ops::Bound;

use gimbal_store::record::{SubscriptionId, Ticket, TopicId};

use super::presence::Presence;
use crate::catalog::Topic;
use crate::reply::{MAX_LISTED, Page};
use crate::subscription::{Phase, Subscription};
use crate::transactions::{Stage, Transaction};
use crate::{
    DEAD_LETTER_PREFIX, GroupReport, KeyReport, Reply, State, SubscriptionReport, Turn, Undecided,
};

pub(super) fn groups(state: &State) -> Reply {
    Reply::Groups(state.definitions().1)
}

pub(super) fn group(name: &str, presence: &Presence, turn: &Turn<'_>) -> Option<GroupReport> {
    let state = &*turn.state;
    let (group, found) = state.groups.find(name)?;
    let all = SubscriptionId { group, topic: 0 }..=SubscriptionId { group, topic: TopicId::MAX };
    let subscriptions = state.subscriptions.range(all).map(|(id, it)| {
        let listed = it.members.clients.iter().take(MAX_LISTED);
        let shared = listed.filter(|(key, _)| presence.is_shared(**key, turn.now_ms));
        let shared_ids = shared.map(|(_, (client_id, _))| client_id.clone()).collect();
        SubscriptionReport { shared_ids, ..subscription(&state.topics[id.topic], it) }
    });
    let dead_letters = state.topics.find(&format!("{DEAD_LETTER_PREFIX}{name}"));
    Some(GroupReport {
        definition: found.definition.clone(),
        subscriptions: subscriptions.collect(),
        dead_letters: dead_letters.map_or(0, |(_, topic)| topic.ends[0] - topic.removed.count()),
    })
}

fn subscription(topic: &Topic, subscription: &Subscription) -> SubscriptionReport {
    let Subscription { cursors, keys, members, .. } = subscription;
    let unread = topic.ends.iter().zip(cursors).map(|(end, cursor)| end - cursor);
    let listed = members.clients.values().take(MAX_LISTED);
    let mut report = SubscriptionReport {
        topic: topic.definition.name.clone(),
        backlog: unread.chain(keys.by_id.values().map(|key| key.backlog)).sum(),
        parked_keys: subscription.parked,
        members: listed
            .map(|(client_id, filter)| (client_id.clone(), members.filters[filter].text.clone()))
            .collect(),
        ..SubscriptionReport::default()
    };
    for open in subscription.open.values() {
        let has_rival = members.filters.len() > 1 && members.filters.contains_key(&open.filter);
        match open.phase {
            Phase::Leased { until_ms: 1.., .. } => report.in_flight += 1,
            Phase::Parked { .. } => {}
            _ if open.attempt > 0 => report.retrying += 1,
            _ if has_rival => report.set_aside += 1,
            _ => report.backlog += 1,
        }
    }
    report
}

pub(super) fn keys(
    known: Option<SubscriptionId>,
    only_parked: bool,
    skip: u32,
    state: &State,
) -> Reply {
    let mut keys = Vec::new();
    if let Some(subscription) = known.map(|id| &state.subscriptions[&id]) {
        for (id, key) in &subscription.keys.by_id {
            let Some(open) = subscription.keys.head(*id).map(|head| subscription.open[&head])
            else {
                continue;
            };
            let parked = if let Phase::Parked { reason, since_ms } = open.phase {
                Some((reason, since_ms))
            } else {
                None
            };
            let backlog = key.backlog + key.open.len() as u64 - 1;
            if parked.is_some() || !only_parked {
                keys.push(KeyReport {
                    head: open.at.into(),
                    attempts: open.attempt,
                    backlog,
                    parked,
                });
            }
        }
    }
    keys.sort_by_key(|key| Reverse(key.backlog));
    let (total, mut page) = (keys.len() as u32, Page::new(MAX_LISTED));
    let keys = keys.into_iter().skip(skip as usize).take_while(|key| page.take(key.head.at));
    Reply::Keys { keys: keys.collect(), total }
}

pub(super) fn transactions(topic: TopicId, after: Ticket, state: &State) -> Reply {
    let later = state.transactions.pending.range((Bound::Excluded(after), Bound::Unbounded));
    let of_topic = later.map(|(_, it)| it).filter(|it| it.message.topic == topic);
    let mut page = Page::new(MAX_LISTED);
    Reply::Transactions(of_topic.take_while(|it| page.take(it.at)).map(undecided).collect())
}

pub(super) fn undecided(transaction: &Transaction) -> Undecided {
    let Transaction { message, at, stored_ms, checks, stage, .. } = *transaction;
    Undecided {
        ticket: message.ticket,
        stored_ms,
        checks,
        exhausted: stage == Stage::Exhausted,
        stored: at.into(),
    }
}
