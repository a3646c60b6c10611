//! Adds up what the parts of a topic report.

use std::collections::BTreeMap;

use gimbal_delivery::{LagCause, QueueReport, SubscriptionReport, TopicReport};
use gimbal_proto::v1::{
    self, ClusterView, GroupMember, QueueLock, QueueProgress, Subscription, TopicTraffic,
};

use super::classic::queue_number;
use super::definitions::filter_of;

/// The ids and filters that are listed from all replica groups together.
const MEMBER_BYTES: usize = 4 << 20;
/// Likewise the queues of classic consumers.
const MAX_QUEUES: usize = 20_000;

#[derive(Default)]
pub(super) struct Subscriptions {
    /// By group and topic.
    sums: BTreeMap<(String, String), Subscription>,
    member_bytes: usize,
    queue_count: usize,
}

impl Subscriptions {
    pub fn add(&mut self, part: SubscriptionReport) {
        let sum = self.sums.entry((part.group, part.topic)).or_default();
        sum.backlog += part.backlog;
        sum.in_flight += part.in_flight;
        sum.retrying += part.retrying;
        sum.set_aside += part.set_aside;
        sum.parked_keys += part.parked_keys;
        sum.delivered += part.counts.delivered;
        sum.delivered_bytes += part.counts.delivered_bytes;
        sum.acknowledged += part.counts.acknowledged;
        sum.dead_lettered += part.counts.dead_lettered;
        sum.expired_unread += part.counts.expired;
        if let Some((stored_ms, cause)) = part.oldest {
            let is_oldest = sum.oldest_stored_at_ms.is_none_or(|oldest_ms| stored_ms < oldest_ms);
            if is_oldest {
                sum.oldest_stored_at_ms = Some(stored_ms);
            }
            // A queue that stands still matters more than an older message in one that moves.
            if (part.stalled_queues > 0, is_oldest) > (sum.stalled_queues > 0, false) {
                sum.set_cause(cause_of(cause));
            }
        }
        sum.stalled_queues += part.stalled_queues;
        sum.longest_stall_ms = sum.longest_stall_ms.max(part.longest_stall_ms);
        // A member joins every part.
        for (client_id, filter) in part.members {
            let shared = part.shared_ids.contains(&client_id);
            match sum.members.binary_search_by(|member| member.client_id.cmp(&client_id)) {
                Ok(known) => sum.members[known].shared |= shared,
                Err(_) if self.member_bytes >= MEMBER_BYTES => {}
                Err(place) => {
                    self.member_bytes += client_id.len() + filter.text().len();
                    let filter = filter_of(filter);
                    sum.members.insert(place, GroupMember { client_id, filter, shared });
                }
            }
        }
        sum.member_count = sum.member_count.max(part.member_count).max(sum.members.len() as u32);
    }

    /// Takes the queues out of a part's report.
    pub fn add_queues(
        &mut self,
        part: &mut SubscriptionReport,
        replica_group: &str,
        view: &ClusterView,
    ) {
        let sum = self.sums.entry((part.group.clone(), part.topic.clone())).or_default();
        for report in part.queues.drain(..).take(MAX_QUEUES - self.queue_count) {
            let number = queue_number(view, &part.topic, replica_group, report.queue);
            sum.queues.push(queue_progress(number, report));
            self.queue_count += 1;
        }
        sum.queues.sort_by_key(|queue| queue.queue);
    }

    /// `is_partial` says whether a part of that topic is missing.
    pub fn into_sorted(self, is_partial: impl Fn(&str) -> bool) -> Vec<Subscription> {
        let sums = self.sums.into_iter();
        sums.map(|((group, topic), sum)| Subscription {
            partial: is_partial(&topic),
            group,
            topic,
            ..sum
        })
        .collect()
    }
}

/// A group's retries and dead letters have a part in every replica group.
pub(super) fn lacks_a_part(topic: &str, missing: &[String], view: &ClusterView) -> bool {
    let holds_it = |name| view.topic(topic).is_none_or(|topic| topic.replica_groups.contains(name));
    missing.iter().any(holds_it)
}

fn queue_progress(number: u32, report: QueueReport) -> QueueProgress {
    QueueProgress {
        queue: number,
        offset: report.offset,
        end: report.end,
        owner: report.owner.unwrap_or_default(),
        lock: report.lock.map(|lock| QueueLock {
            client_id: lock.client_id.unwrap_or_default(),
            ends_in_ms: lock.ends_in_ms,
            is_member: lock.is_member,
        }),
        rate: report.rate.map(|(offsets, span_ms)| offsets as f64 * 1000.0 / span_ms as f64),
        stalled_ms: report.stalled_ms,
        cause: report.cause.map_or(v1::LagCause::None, cause_of).into(),
        head: report.head.map(|(offset, _)| offset),
        version: report.head.map_or(0, |(_, version)| version),
    }
}

pub(super) fn add_traffic(sum: &mut TopicTraffic, part: &TopicReport) {
    sum.messages += part.messages;
    sum.bytes += part.bytes;
    sum.retained += part.retained;
    sum.expired_unread += part.expired;
    sum.transactions += part.transactions;
}

fn cause_of(cause: LagCause) -> v1::LagCause {
    match cause {
        LagCause::NoConsumer => v1::LagCause::NoConsumer,
        LagCause::Parked => v1::LagCause::Parked,
        LagCause::Retrying => v1::LagCause::Retrying,
        LagCause::InFlight => v1::LagCause::InFlight,
        LagCause::SetAside => v1::LagCause::SetAside,
        LagCause::Behind => v1::LagCause::Behind,
        LagCause::Stalled => v1::LagCause::Stalled,
        LagCause::Locked => v1::LagCause::Locked,
        LagCause::Unassigned => v1::LagCause::Unassigned,
        LagCause::SlowMember => v1::LagCause::SlowMember,
    }
}

#[cfg(test)]
mod tests {
    use gimbal_store::record::FilterText;

    use super::*;

    #[test]
    fn parts_add_up_to_one_row_with_the_oldest_cause_and_each_member_once() {
        let part = |topic: &str, oldest, members: &[&str]| SubscriptionReport {
            topic: topic.into(),
            backlog: 2,
            oldest,
            member_count: members.len() as u32,
            members: members.iter().map(|id| (id.to_string(), FilterText::All)).collect(),
            ..SubscriptionReport::default()
        };
        let mut sums = Subscriptions::default();
        sums.add(part("refunds", None, &[]));
        sums.add(part("orders", Some((9, LagCause::Behind)), &["b", "a"]));
        sums.add(part("orders", Some((5, LagCause::Parked)), &["a"]));
        sums.add(part("orders", None, &["c"]));
        let [orders, refunds] = &sums.into_sorted(|_| false)[..] else { panic!("two rows") };
        assert_eq!((orders.backlog, orders.member_count, orders.members.len()), (6, 3, 3));
        assert_eq!((orders.oldest_stored_at_ms, orders.cause()), (Some(5), v1::LagCause::Parked));
        assert_eq!((&*refunds.topic, refunds.cause()), ("refunds", v1::LagCause::None));
    }
}
