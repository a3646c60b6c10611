//! A record that may touch any amount of state is applied in steps, between which other work goes on.
//!
//! What a record does stays the same however it is cut up, since no record that could tell the
//! difference is applied before its last step. So each replica goes at its own pace.

use std::sync::Arc;

use gimbal_store::record::{Cause, GroupId, QueueId, Record, SubscriptionId, Ticket, TopicId};

use super::State;
use crate::effort;
use crate::subscription::Sweep;

/// A subscription with more entries than this is freed by another thread.
const FREED_AT_ONCE: usize = 64;

#[derive(Clone)]
pub(crate) enum Chore {
    Sweep(SubscriptionId, Sweep),
    /// `starts` is sorted. It goes on with the topic at `done`, from this group on.
    Trim {
        starts: Arc<[(QueueId, u64)]>,
        done: usize,
        group: GroupId,
    },
    /// Clears what expiry has skipped, from this subscription on.
    Unskip(SubscriptionId),
    DeleteTopic(TopicId),
    DeleteGroup(GroupId),
}

impl State {
    /// Whether a record is applied only in part.
    pub fn is_busy(&self) -> bool {
        !self.chores.is_empty()
    }

    /// Whether nothing can be decided for this group, or with `None` for any, until
    /// [`Self::catch_up`] has got further.
    pub(crate) fn is_busy_with(&self, group: Option<GroupId>) -> bool {
        self.chores.iter().any(|chore| match chore {
            Chore::Sweep(id, _) => Some(id.group) == group,
            Chore::DeleteGroup(deleted) => Some(*deleted) == group,
            _ => true,
        })
    }

    /// Goes on with the records that are applied in part, until [`Self::effort`] has reached `limit`.
    pub fn catch_up(&mut self, limit: u64) {
        while self.effort() < limit
            && let Some(mut chore) = self.chores.pop_front()
        {
            let mut has_more = true;
            while has_more && self.effort() < limit {
                self.spend(effort::LOOKUP);
                has_more = self.step(&mut chore);
            }
            if has_more {
                self.chores.push_front(chore);
            }
        }
    }

    /// Whether the record does the same before the chores are done as after.
    pub(super) fn can_overtake(&self, record: &Record) -> bool {
        match record {
            Record::Published { cause: Cause::Sent { .. } | Cause::Due { .. }, .. }
            | Record::Scheduled { .. }
            | Record::Recalled { .. }
            | Record::Prepared { .. }
            | Record::Repeated { .. }
            | Record::TopicDefined { .. }
            | Record::GroupDefined { .. }
            | Record::Crew(..)
            | Record::Configured(_)
            | Record::Checkpoint
            | Record::Digest(_)
            | Record::Barrier
            | Record::Tick => true,
            // All that these do to subscriptions is a chore, which takes its turn.
            Record::Trimmed { .. } | Record::Expired { .. } | Record::GroupDeleted { .. } => true,
            Record::Subscribed { subscription, .. } => !self.is_busy_with(Some(subscription.group)),
            _ => !self.is_busy_with(record.subscription().map(|id| id.group)),
        }
    }

    /// Says whether there is more.
    fn step(&mut self, chore: &mut Chore) -> bool {
        match chore {
            Chore::Sweep(id, sweep) => return self.change(*id, |it| it.sweep(sweep)),
            Chore::Trim { starts, done, group } => {
                let rest = &starts[*done..];
                let Some(topic) = rest.first().map(|(queue, _)| queue.topic) else { return false };
                let starts = &rest[..rest.partition_point(|(queue, _)| queue.topic == topic)];
                self.spend(starts.len() as u64 * effort::VISIT);
                if let Some(id) = self.subscriptions.next_reader(topic, *group) {
                    self.trim_subscription(id, starts);
                    *group = id.group + 1;
                } else {
                    self.trim_topic(topic, starts);
                    (*done, *group) = (*done + starts.len(), 0);
                }
            }
            Chore::Unskip(from) => {
                let Some(id) = self.subscriptions.next_from(*from) else { return false };
                if !self.subscriptions[&id].skipped.is_empty() {
                    self.change(id, |it| it.skipped.clear());
                }
                *from = SubscriptionId { topic: id.topic + 1, ..id };
            }
            Chore::DeleteTopic(topic) => {
                if let Some(id) = self.subscriptions.next_reader(*topic, 0) {
                    self.delete_subscription(id);
                    return true;
                }
                let half = self.transactions.of_topic(*topic, Ticket(0)).next();
                let Some(ticket) = half.map(|it| it.message.ticket) else { return false };
                self.spend(2 * effort::CHANGE);
                self.transactions.remove(ticket);
            }
            Chore::DeleteGroup(group) => {
                let first =
                    self.subscriptions.next_from(SubscriptionId { group: *group, topic: 0 });
                let Some(id) = first.filter(|id| id.group == *group) else { return false };
                self.delete_subscription(id);
            }
        }
        true
    }

    fn trim_subscription(&mut self, id: SubscriptionId, starts: &[(QueueId, u64)]) {
        let cursors = &self.subscriptions[&id].cursors;
        let is_behind = |(it, start): &(QueueId, u64)| *start > cursors[usize::from(it.queue)];
        let overtaken = Vec::from_iter(starts.iter().copied().filter(is_behind));
        if !overtaken.is_empty() {
            self.spend(overtaken.len() as u64 * effort::LOOKUP);
            self.expired_unread += self.change(id, |subscription| {
                let skip = |(it, start): (QueueId, u64)| subscription.skip_to(it.queue, start);
                overtaken.into_iter().map(skip).sum::<u64>()
            });
        }
    }

    fn trim_topic(&mut self, id: TopicId, starts: &[(QueueId, u64)]) {
        self.spend(effort::CHANGE);
        let is_read = self.subscriptions.next_reader(id, 0).is_some();
        let topic = self.topic_mut(id);
        let lost = starts.iter().map(|(it, start)| topic.trim(it.queue, *start)).sum::<u64>();
        if !is_read {
            topic.expired += lost;
            self.expired_unread += lost;
        }
    }

    fn delete_subscription(&mut self, id: SubscriptionId) {
        self.spend(2 * effort::CHANGE);
        self.notes.passed.remove(&id);
        self.notes.pulling.remove(&id);
        self.notes.activity.remove(&id);
        let it = self.subscriptions.remove(id);
        let entries = it.open.len() + it.keys.by_id.len() + it.members.clients.len();
        if entries + it.leases.superseded.len() > FREED_AT_ONCE {
            self.discard(it);
        }
    }
}
