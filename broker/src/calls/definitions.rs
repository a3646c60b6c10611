//! Topics, groups and filters as clients and controllers have them, and as the log does.

use gimbal_delivery::Filter;
use gimbal_proto::limits::{
    MAX_ATTEMPTS, MAX_RECEIVE_MESSAGES, MAX_RETRY_DELAY_MS, MAX_RETRY_DELAYS,
};
use gimbal_proto::v1::filter::Expression;
use gimbal_proto::v1::start::At;
use gimbal_proto::v1::{self, Code, ConsumerGroup, Empty, Failure, Mode, Topic};
use gimbal_store::record::{
    FilterText, GroupDefinition, Naming, OnExhausted, Order, Policy, Start, TopicDefinition,
};

use crate::clock::unix_ms;

/// How far ahead of this node's clock a client's "now" may be.
const CLOCK_SKEW_MS: u64 = 60_000;

pub(crate) fn topic_definition(topic: &Topic) -> TopicDefinition {
    TopicDefinition {
        name: topic.name.clone(),
        revision: topic.revision,
        created: topic.created,
        replica_groups: topic.replica_groups.clone(),
        queues: topic.queues as u16,
        sync_acks: topic.acks() == Mode::Sync,
        sync_flush: topic.flush() == Mode::Sync,
        naming: match topic.naming() {
            v1::Naming::Unsettled => Naming::Unsettled,
            v1::Naming::Settled => Naming::Settled,
            v1::Naming::Moved => Naming::Moved,
        },
    }
}

pub(crate) fn topic_of(definition: TopicDefinition) -> Topic {
    let mode = |is_sync| i32::from(if is_sync { Mode::Sync } else { Mode::Async });
    Topic {
        name: definition.name,
        queues: definition.queues.into(),
        acks: mode(definition.sync_acks),
        flush: mode(definition.sync_flush),
        replica_groups: definition.replica_groups,
        created: definition.created,
        revision: definition.revision,
        naming: i32::from(match definition.naming {
            Naming::Unsettled => v1::Naming::Unsettled,
            Naming::Settled => v1::Naming::Settled,
            Naming::Moved => v1::Naming::Moved,
        }),
    }
}

pub(crate) fn group_definition(group: &ConsumerGroup) -> GroupDefinition {
    let group = group.clone().with_defaults();
    let on_exhausted = match group.on_exhausted() {
        v1::OnExhausted::Park => OnExhausted::Park,
        v1::OnExhausted::DeadLetter => OnExhausted::DeadLetter,
        v1::OnExhausted::RetryForever => OnExhausted::RetryForever,
    };
    let order = group.order.map(|_| match group.order() {
        v1::Order::Key => Order::Key,
        v1::Order::Queue => Order::Queue,
    });
    let ConsumerGroup {
        name, start, revision, max_attempts, retry_delays_ms, batch_per_key, ..
    } = group;
    let policy = Policy { max_attempts, retry_delays_ms, on_exhausted, batch_per_key, order };
    GroupDefinition { name, revision, start: start_of(start), policy }
}

pub(crate) fn consumer_group(
    GroupDefinition { name, revision, start, policy }: GroupDefinition,
) -> ConsumerGroup {
    let start = start.map(|start| v1::Start {
        at: Some(match start {
            Start::Earliest => At::Earliest(Empty {}),
            Start::Latest => At::Latest(Empty {}),
            Start::Time(time_ms) => At::TimeMs(time_ms),
        }),
    });
    let Policy { max_attempts, retry_delays_ms, on_exhausted, batch_per_key, order } = policy;
    let on_exhausted = i32::from(match on_exhausted {
        OnExhausted::Park => v1::OnExhausted::Park,
        OnExhausted::DeadLetter => v1::OnExhausted::DeadLetter,
        OnExhausted::RetryForever => v1::OnExhausted::RetryForever,
    });
    ConsumerGroup {
        name,
        revision,
        created: 0,
        start,
        max_attempts,
        retry_delays_ms,
        on_exhausted,
        batch_per_key,
        order: order.map(|order| match order {
            Order::Key => v1::Order::Key.into(),
            Order::Queue => v1::Order::Queue.into(),
        }),
    }
}

pub(super) fn check_settings(group: &ConsumerGroup) -> Result<(), Failure> {
    check_start(group.start)?;
    let problem = if group.max_attempts > MAX_ATTEMPTS {
        format!("a message has at most {MAX_ATTEMPTS} attempts; for more, choose retry-forever")
    } else if group.retry_delays_ms.len() > MAX_RETRY_DELAYS {
        format!(
            "a group has at most {MAX_RETRY_DELAYS} retry delays; give fewer, since the last one repeats"
        )
    } else if group.retry_delays_ms.iter().any(|delay_ms| *delay_ms > MAX_RETRY_DELAY_MS) {
        "a retry delay is at most 7 days; give a shorter one".into()
    } else if group.batch_per_key > MAX_RECEIVE_MESSAGES {
        format!(
            "a receive has at most {MAX_RECEIVE_MESSAGES} messages; allow no more than that for one key"
        )
    } else if v1::OnExhausted::try_from(group.on_exhausted).is_err() {
        "on-exhausted is park, dead-letter or retry-forever; choose one".into()
    } else if group.order.is_some_and(|order| v1::Order::try_from(order).is_err()) {
        "the order is by key or by queue; choose one".into()
    } else {
        return Ok(());
    };
    Err(Failure::new(Code::BadRequest, problem))
}

pub(super) fn check_start(start: Option<v1::Start>) -> Result<Option<v1::Start>, Failure> {
    match start_of(start) {
        Some(Start::Time(time_ms)) if time_ms > unix_ms() + CLOCK_SKEW_MS => Err(Failure::new(
            Code::BadRequest,
            "a group cannot start at a time in the future; give a past time, or latest",
        )),
        _ => Ok(start),
    }
}

pub(super) fn start_of(start: Option<v1::Start>) -> Option<Start> {
    Some(match start?.at? {
        At::Earliest(_) => Start::Earliest,
        At::Latest(_) => Start::Latest,
        At::TimeMs(time_ms) => Start::Time(time_ms),
    })
}

/// Checked, and with one spelling for "everything", so that those members do not seem to disagree.
pub(super) fn filter_text(filter: Option<v1::Filter>) -> Result<FilterText, Failure> {
    let text = match filter.and_then(|filter| filter.expression) {
        Some(Expression::Sql(sql)) => FilterText::Sql(sql),
        Some(Expression::Tags(tags)) if !matches!(tags.trim(), "" | "*") => FilterText::Tags(tags),
        _ => return Ok(FilterText::All),
    };
    Filter::parse(&text).map_err(|error| Failure::new(Code::IllegalFilter, error.to_string()))?;
    Ok(text)
}

pub(super) fn filter_of(text: FilterText) -> Option<v1::Filter> {
    let expression = match text {
        FilterText::All => return None,
        FilterText::Tags(tags) => Expression::Tags(tags),
        FilterText::Sql(sql) => Expression::Sql(sql),
    };
    Some(v1::Filter { expression: Some(expression) })
}
