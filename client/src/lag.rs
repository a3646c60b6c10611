//! How far consumer groups are behind, and why.

use std::fmt;
use std::time::{Duration, SystemTime};

use gimbal_proto::v1::{self, Measure, Reply, Request};

use crate::client::from_unix_ms;
use crate::{Client, Error, Filter, QueueProgress, Result};

impl Client {
    /// Where every consumer group stands in each topic that it reads, without the members.
    pub async fn lag(&self) -> Result<Lag> {
        let mut lag =
            Lag { subscriptions: Vec::new(), without_progress: Vec::new(), missing: Vec::new() };
        loop {
            let mut measure = Measure::default();
            if let Some(last) = lag.subscriptions.last() {
                (measure.after_group, measure.after_topic) =
                    (last.group.clone(), last.topic.clone());
            }
            let Reply::Measurements(page) = self.call(Request::Measure(measure)).await? else {
                return Err(Error::unreadable_answer());
            };
            lag.subscriptions.extend(page.subscriptions.into_iter().map(Subscription::from_wire));
            lag.without_progress.extend(page.groups_without_progress.into_iter().map(|wire| {
                let v1::GroupWithoutProgress { group, member_count, broadcasts } = wire;
                GroupWithoutProgress { group, member_count, broadcasts }
            }));
            lag.missing.extend(page.missing);
            if !page.more {
                lag.missing.sort();
                lag.missing.dedup();
                return Ok(lag);
            }
        }
    }
}

/// What [`Client::lag`] finds.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Lag {
    /// One for each pair of group and topic.
    pub subscriptions: Vec<Subscription>,
    /// The groups that have no such pair in any replica group that answered.
    pub without_progress: Vec<GroupWithoutProgress>,
    /// Replica groups whose master did not answer, and whose messages are not counted.
    pub missing: Vec<String>,
}

/// A consumer group that has no place in any topic, so that its lag is not known.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct GroupWithoutProgress {
    /// The name.
    pub group: String,
    /// How many members are live.
    pub member_count: u32,
    /// Its consumers keep their own offsets. Otherwise it has not started to read.
    pub broadcasts: bool,
}

/// Where a consumer group stands in one topic.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Subscription {
    /// The consumer group.
    pub group: String,
    /// The topic.
    pub topic: String,
    /// Messages that the group has not been given or passed over yet.
    pub backlog: u64,
    /// Messages that a consumer has.
    pub in_flight: u64,
    /// Messages that wait for their next attempt.
    pub retrying: u64,
    /// Messages kept for a member whose filter differs from that of the one who came across them.
    pub set_aside: u64,
    /// Keys that wait for an operator.
    pub parked_keys: u64,
    /// When the oldest message that is not settled was stored.
    pub oldest_stored_at: Option<SystemTime>,
    /// What holds that message up.
    pub cause: Option<LagCause>,
    /// Deliveries since the group first read the topic, retries included.
    pub delivered: u64,
    /// Acknowledgements in that time.
    pub acknowledged: u64,
    /// Messages that became dead letters in that time.
    pub dead_lettered: u64,
    /// Messages that retention removed before the group read them.
    pub expired_unread: u64,
    /// How many members are live.
    pub member_count: u32,
    /// From [`Client::describe_group`] alone. Up to 1,000 are listed, and fewer if their filters
    /// are long.
    pub members: Vec<GroupMember>,
    /// A replica group that holds a part of the topic did not answer, so each count is a lower bound.
    pub partial: bool,
    /// From [`Client::describe_group`] alone, while classic consumers read the topic.
    pub queues: Vec<QueueProgress>,
    /// The queues that stand still although classic consumers are live.
    pub stalled_queues: u32,
    /// The longest [`stalled`](QueueProgress::stalled) of its queues, while those are live.
    pub longest_stall: Option<Duration>,
}

impl Subscription {
    /// All messages that are not settled.
    pub fn lag(&self) -> u64 {
        self.backlog + self.in_flight + self.retrying + self.set_aside + self.parked_keys
    }

    /// Whether the members disagree on what they want, as in a rolling deploy.
    pub fn filters_differ(&self) -> bool {
        self.members.windows(2).any(|pair| pair[0].filter != pair[1].filter)
    }

    pub(crate) fn from_wire(subscription: v1::Subscription) -> Self {
        let cause = LagCause::from_wire(subscription.cause());
        let members = subscription.members.into_iter().map(|member| GroupMember {
            id: member.client_id,
            shared: member.shared,
            filter: member.filter.and_then(Filter::from_wire),
        });
        Self {
            group: subscription.group,
            topic: subscription.topic,
            backlog: subscription.backlog,
            in_flight: subscription.in_flight,
            retrying: subscription.retrying,
            set_aside: subscription.set_aside,
            parked_keys: subscription.parked_keys,
            oldest_stored_at: subscription.oldest_stored_at_ms.map(from_unix_ms),
            cause,
            delivered: subscription.delivered,
            acknowledged: subscription.acknowledged,
            dead_lettered: subscription.dead_lettered,
            expired_unread: subscription.expired_unread,
            member_count: subscription.member_count,
            members: members.collect(),
            partial: subscription.partial,
            queues: subscription.queues.into_iter().map(QueueProgress::from_wire).collect(),
            stalled_queues: subscription.stalled_queues,
            longest_stall: subscription.longest_stall_ms.map(Duration::from_millis),
        }
    }
}

/// A live consumer.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct GroupMember {
    /// The id that its client chose.
    pub id: String,
    /// Absent if it wants every message.
    pub filter: Option<Filter>,
    /// Whether several consumers seem to use its id.
    pub shared: bool,
}

/// What holds up a group's oldest message that is not settled.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum LagCause {
    /// The group has no live member.
    NoConsumer,
    /// Its key waits for an operator.
    Parked,
    /// It failed, and waits for its next attempt.
    Retrying,
    /// A consumer has it, and has not answered.
    InFlight,
    /// It is kept for a member with another filter.
    SetAside,
    /// The consumers have not got to it yet.
    Behind,
    /// A classic consumer has not got past one message of its queue for 15 s.
    Stalled,
    /// A classic consumer that has left holds the queue's lock.
    Locked,
    /// No live classic consumer pulls from the queue.
    Unassigned,
    /// The queue's classic consumer is far behind the other members.
    SlowMember,
}

impl LagCause {
    pub(crate) fn from_wire(cause: v1::LagCause) -> Option<Self> {
        Some(match cause {
            v1::LagCause::None => return None,
            v1::LagCause::NoConsumer => Self::NoConsumer,
            v1::LagCause::Parked => Self::Parked,
            v1::LagCause::Retrying => Self::Retrying,
            v1::LagCause::InFlight => Self::InFlight,
            v1::LagCause::SetAside => Self::SetAside,
            v1::LagCause::Behind => Self::Behind,
            v1::LagCause::Stalled => Self::Stalled,
            v1::LagCause::Locked => Self::Locked,
            v1::LagCause::Unassigned => Self::Unassigned,
            v1::LagCause::SlowMember => Self::SlowMember,
        })
    }
}

impl fmt::Display for LagCause {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(match self {
            Self::NoConsumer => "no-consumer",
            Self::Parked => "parked",
            Self::Retrying => "retrying",
            Self::InFlight => "in-flight",
            Self::SetAside => "set-aside",
            Self::Behind => "behind",
            Self::Stalled => "stalled",
            Self::Locked => "locked",
            Self::Unassigned => "unassigned",
            Self::SlowMember => "slow-member",
        })
    }
}
