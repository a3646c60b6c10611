//! Consumer groups.

use std::collections::BTreeSet;
use std::fmt;
use std::time::{Duration, SystemTime};

use gimbal_proto::v1::{self, DescribeGroup, Empty, ListGroups, Named, Reply, Request, start::At};

use crate::client::{from_unix_ms, millis_rounded_up, unix_ms};
use crate::{Client, Error, ErrorKind, Result, Subscription};

impl Client {
    /// Creates a consumer group. It succeeds if the group exists with these settings.
    pub async fn create_group(&self, name: &str, options: GroupOptions) -> Result<Group> {
        match self.call(Request::CreateGroup(options.into_wire(name)?)).await? {
            Reply::Group(group) => Ok(Group::from_wire(group)),
            _ => Err(Error::unreadable_answer()),
        }
    }

    /// Replaces every setting of a group. To change only some, begin with [`Group::options`].
    pub async fn update_group(&self, name: &str, options: GroupOptions) -> Result<Group> {
        match self.call(Request::UpdateGroup(options.into_wire(name)?)).await? {
            Reply::Group(group) => Ok(Group::from_wire(group)),
            _ => Err(Error::unreadable_answer()),
        }
    }

    /// Deletes a group with its progress and dead letters. It is refused while the group has live
    /// members, and succeeds if the group is gone already.
    pub async fn delete_group(&self, name: &str) -> Result<()> {
        self.call_for_done(Request::DeleteGroup(Named { name: name.to_owned(), created: 0 })).await
    }

    /// As [`delete_group`](Self::delete_group), but fails as [`Changed`](crate::ErrorKind::Changed)
    /// if another group has taken this one's name since it was described.
    pub async fn delete_seen_group(&self, seen: &GroupDescription) -> Result<()> {
        let named = Named { name: seen.group.name.clone(), created: seen.created };
        self.call_for_done(Request::DeleteGroup(named)).await
    }

    /// The groups of [`list_groups`](Self::list_groups), which also says whether any may be absent.
    pub async fn groups(&self) -> Result<Vec<Group>> {
        Ok(self.list_groups().await?.groups)
    }

    /// All consumer groups, those created on first use included.
    pub async fn list_groups(&self) -> Result<GroupList> {
        let (mut groups, mut missing) = (Vec::<Group>::new(), BTreeSet::new());
        loop {
            let after = groups.last().map(|last| last.name.clone()).unwrap_or_default();
            let Reply::Groups(page) = self.call(Request::ListGroups(ListGroups { after })).await?
            else {
                return Err(Error::unreadable_answer());
            };
            groups.extend(page.groups.into_iter().map(Group::from_wire));
            missing.extend(page.missing);
            if !page.more {
                return Ok(GroupList { groups, missing: missing.into_iter().collect() });
            }
        }
    }

    /// A group's settings, and where it stands in each topic that it reads.
    pub async fn describe_group(&self, name: &str) -> Result<GroupDescription> {
        match self.call(Request::DescribeGroup(DescribeGroup { group: name.to_owned() })).await? {
            Reply::GroupDescription(v1::GroupDescription {
                group: Some(group),
                is_ordered_by_queue,
                subscriptions,
                dead_letters,
                missing,
                created,
            }) => Ok(GroupDescription {
                group: Group::from_wire(group),
                order: if is_ordered_by_queue { Order::Queue } else { Order::Key },
                subscriptions: subscriptions.into_iter().map(Subscription::from_wire).collect(),
                dead_letters,
                missing,
                created,
            }),
            _ => Err(Error::unreadable_answer()),
        }
    }
}

/// What [`Client::list_groups`] finds.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct GroupList {
    /// Sorted by name.
    pub groups: Vec<Group>,
    /// Replica groups whose master did not answer. Only they may know a group made on first use.
    pub missing: Vec<String>,
}

/// A consumer group and its settings, which [`GroupOptions`] explains.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Group {
    /// The name.
    pub name: String,
    /// Where it begins in a topic that it has never read.
    pub start: Option<Start>,
    /// Deliveries of one message, the first included.
    pub max_attempts: u32,
    /// The wait after each reported failure; the last one repeats.
    pub retry_delays: Vec<Duration>,
    /// What becomes of a message that runs out of attempts.
    pub on_exhausted: OnExhausted,
    /// How many messages of one message group a receive may get.
    pub batch_per_key: u32,
    /// `None` is by key, until a classic consumer of the group has consumed in order.
    pub order: Option<Order>,
}

impl Group {
    /// Its present settings, for [`Client::update_group`].
    pub fn options(&self) -> GroupOptions {
        GroupOptions {
            start: self.start,
            max_attempts: Some(self.max_attempts),
            retry_delays: Some(self.retry_delays.clone()),
            on_exhausted: self.on_exhausted,
            batch_per_key: Some(self.batch_per_key),
            order: self.order,
        }
    }

    fn from_wire(group: v1::ConsumerGroup) -> Self {
        let group = group.with_defaults();
        Self {
            on_exhausted: match group.on_exhausted() {
                v1::OnExhausted::Park => OnExhausted::Park,
                v1::OnExhausted::DeadLetter => OnExhausted::DeadLetter,
                v1::OnExhausted::RetryForever => OnExhausted::RetryForever,
            },
            order: group.order.map(|_| match group.order() {
                v1::Order::Key => Order::Key,
                v1::Order::Queue => Order::Queue,
            }),
            name: group.name,
            start: group.start.and_then(Start::from_wire),
            max_attempts: group.max_attempts,
            retry_delays: group.retry_delays_ms.into_iter().map(Duration::from_millis).collect(),
            batch_per_key: group.batch_per_key,
        }
    }
}

/// The settings of a consumer group.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct GroupOptions {
    start: Option<Start>,
    max_attempts: Option<u32>,
    retry_delays: Option<Vec<Duration>>,
    on_exhausted: OnExhausted,
    batch_per_key: Option<u32>,
    order: Option<Order>,
}

impl GroupOptions {
    /// Sets where the group begins in each topic. By default it reads a topic whose first message
    /// is under an hour old from the start, and an older one from now on.
    pub fn with_start(self, start: Start) -> Self {
        Self { start: Some(start), ..self }
    }

    /// Sets how often a message is delivered, the first time included: from 1 to 10,000, and 17 by
    /// default.
    pub fn with_max_attempts(self, max_attempts: u32) -> Self {
        Self { max_attempts: Some(max_attempts), ..self }
    }

    /// Sets the wait after each reported failure; the last one repeats. There are 1 to 64, of up to
    /// 7 days. By default they rise from 10 s to 2 h.
    pub fn with_retry_delays(self, delays: impl IntoIterator<Item = Duration>) -> Self {
        Self { retry_delays: Some(delays.into_iter().collect()), ..self }
    }

    /// Sets what becomes of a message that runs out of attempts.
    pub fn with_on_exhausted(self, on_exhausted: OnExhausted) -> Self {
        Self { on_exhausted, ..self }
    }

    /// Sets how many messages of one message group a receive may get: from 1, the default, to 1,024.
    pub fn with_batch_per_key(self, batch_per_key: u32) -> Self {
        Self { batch_per_key: Some(batch_per_key), ..self }
    }

    /// Sets which messages keep their order. Without this, a group keeps the order that it has.
    pub fn with_order(self, order: Order) -> Self {
        Self { order: Some(order), ..self }
    }

    fn into_wire(self, name: &str) -> Result<v1::ConsumerGroup> {
        // The broker would take each of these for "the default".
        if [self.max_attempts, self.batch_per_key].contains(&Some(0))
            || self.retry_delays.as_ref().is_some_and(Vec::is_empty)
        {
            let cause = "a group needs at least one attempt, retry delay and message per key";
            return Err(Error::new(ErrorKind::InvalidInput, cause));
        }
        let retry_delays = self.retry_delays.into_iter().flatten();
        Ok(v1::ConsumerGroup {
            name: name.to_owned(),
            start: self.start.map(Start::to_wire),
            revision: 0,
            created: 0,
            max_attempts: self.max_attempts.unwrap_or(0),
            retry_delays_ms: retry_delays.map(millis_rounded_up).collect(),
            on_exhausted: i32::from(match self.on_exhausted {
                OnExhausted::Park => v1::OnExhausted::Park,
                OnExhausted::DeadLetter => v1::OnExhausted::DeadLetter,
                OnExhausted::RetryForever => v1::OnExhausted::RetryForever,
            }),
            batch_per_key: self.batch_per_key.unwrap_or(0),
            order: self.order.map(|order| match order {
                Order::Key => v1::Order::Key.into(),
                Order::Queue => v1::Order::Queue.into(),
            }),
        })
    }
}

/// Which of a group's messages wait for the ones before them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Order {
    /// Those with the same message group.
    Key,
    /// Also those without a message group that are in the same queue.
    Queue,
}

impl fmt::Display for Order {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(match self {
            Self::Key => "key",
            Self::Queue => "queue",
        })
    }
}

/// What becomes of a message that runs out of attempts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum OnExhausted {
    /// Its key waits for an operator, with all its later messages. A message without a message
    /// group becomes a dead letter.
    #[default]
    Park,
    /// It becomes a dead letter, and its key goes on without it.
    DeadLetter,
    /// It is retried without end.
    RetryForever,
}

impl fmt::Display for OnExhausted {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(match self {
            Self::Park => "park",
            Self::DeadLetter => "dead-letter",
            Self::RetryForever => "retry-forever",
        })
    }
}

/// What [`Client::describe_group`] finds.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct GroupDescription {
    /// The settings.
    pub group: Group,
    /// The order that is in force, whether or not the settings name it.
    pub order: Order,
    /// Sorted by topic.
    pub subscriptions: Vec<Subscription>,
    /// Those that were neither purged nor redriven.
    pub dead_letters: u64,
    /// Replica groups whose master did not answer, and whose messages are not counted.
    pub missing: Vec<String>,
    created: u64,
}

/// Where a consumer group begins in a topic that it has never read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Start {
    /// At the oldest message.
    Earliest,
    /// After the newest message.
    Latest,
    /// At the first message stored at or after this time.
    Time(SystemTime),
}

impl Start {
    pub(crate) fn to_wire(self) -> v1::Start {
        let at = match self {
            Self::Earliest => At::Earliest(Empty {}),
            Self::Latest => At::Latest(Empty {}),
            Self::Time(time) => At::TimeMs(unix_ms(time)),
        };
        v1::Start { at: Some(at) }
    }

    fn from_wire(start: v1::Start) -> Option<Self> {
        Some(match start.at? {
            At::Earliest(_) => Self::Earliest,
            At::Latest(_) => Self::Latest,
            At::TimeMs(time_ms) => Self::Time(from_unix_ms(time_ms)),
        })
    }
}
