//! `mqadmin`'s changes to topics and groups. Each setting is applied or refused.

use std::collections::BTreeMap;
use std::iter::successors;

use gimbal_broker::classic::owner_of;
use gimbal_proto::limits::{MAX_ATTEMPTS, MAX_RETRY_DELAYS};
use gimbal_proto::v1::{Code, ConsumerGroup, Named, Order, Request, Topic};
use gimbal_security::Need;
use serde::Deserialize;
use serde_json::{Value, json};

use super::call::{Call, Refusal, Started, at_once, later, success};
use super::codes::result;
use super::quirks::HOLD;

const READ_AND_WRITE: u32 = 6;
/// The values that describe every topic of Gimbal's, which takes messages of all types.
const TOPIC_ATTRIBUTES: [(&str, &[&str]); 4] = [
    ("message.type", &["UNSPECIFIED", "NORMAL", "FIFO", "DELAY", "TRANSACTION", "MIXED"]),
    ("cleanup.policy", &["DELETE"]),
    ("queue.type", &["SimpleCQ"]),
    ("reserve.time", &["-1"]),
];

pub fn update_topic(call: Call) -> Started {
    call.gate.check(Need::Admin)?;
    let (name, queues) = (call.text("topic")?.to_owned(), call.number::<u32>("writeQueueNums")?);
    if call.number::<u32>("readQueueNums")? != queues
        || call.number::<u32>("perm")? != READ_AND_WRITE
    {
        return Err(refuse("every queue is both read and written; give equal counts, and perm 6"));
    }
    if call.number_or("topicSysFlag", 0)? != 0 {
        return Err(refuse("Gimbal has no units; leave out -u and -s"));
    }
    let attributes = call.optional("attributes").unwrap_or_default().split(',');
    attributes.filter(|it| !it.is_empty()).try_for_each(check_topic_attribute)?;
    let created =
        call.ask(Request::CreateTopic(Topic { name: name.clone(), queues, ..Topic::default() }));
    later(async move {
        match created.await {
            Err(failure) if failure.code() != Code::AlreadyExists => return Err(failure.into()),
            _ => {}
        }
        match call.classic.queue_count(name, call.deadline(HOLD)).await? {
            count if count == queues => Ok(success()),
            count => Err(refuse(format!(
                "the topic exists with {count} queues, and keeps them; create another for more"
            ))),
        }
    })
}

/// `+name=value` sets one, and `-name` restores its default.
fn check_topic_attribute(change: &str) -> Result<(), Refusal> {
    let set = change.strip_prefix('+').and_then(|it| it.split_once('='));
    let holds = TOPIC_ATTRIBUTES.iter().any(|(name, values)| match set {
        Some((given, value)) => given == *name && values.contains(&value),
        None => change.strip_prefix('-') == Some(name),
    });
    if holds {
        return Ok(());
    }
    Err(refuse(format!("Gimbal has no topics with the attribute {change:.100?}; leave it out")))
}

/// `updateTopic -o true` asks that a key's queue never change, as none does here. `deleteTopic` takes that
/// back.
pub fn change_value(call: Call) -> Started {
    call.gate.check(Need::Admin)?;
    if call.text("namespace")? != "ORDER_TOPIC_CONFIG" {
        return Err(Refusal::new(result::NOT_SUPPORTED, "Gimbal keeps no values for clients"));
    }
    at_once(success())
}

/// It is asked once as a broker and once as a name server.
pub fn delete_topic(call: Call) -> Started {
    call.gate.check(Need::Admin)?;
    let name = call.text("topic")?.to_owned();
    later(async move {
        // `deleteSubGroup` asks this of the two topics that have gone with their group.
        if let Some(group) = owner_of(&name)
            && !super::admin::group_names(&call).await?.iter().any(|it| it == group)
        {
            return Ok(success());
        }
        call.ask(Request::DeleteTopic(Named { name, created: 0 })).await?;
        Ok(success())
    })
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct GroupSettings {
    group_name: String,
    retry_max_times: u32,
    group_retry_policy: Option<RetryPolicy>,
    #[serde(default)]
    consume_message_orderly: bool,
    #[serde(flatten)]
    others: BTreeMap<String, Value>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct RetryPolicy {
    r#type: Option<String>,
    customized_retry_policy: Option<Customized>,
    exponential_retry_policy: Option<Exponential>,
}

#[derive(Deserialize)]
struct Customized {
    next: Vec<u64>,
}

#[derive(Deserialize)]
struct Exponential {
    initial: u64,
    max: u64,
    multiplier: u64,
}

pub fn update_group(call: Call) -> Started {
    call.gate.check(Need::Admin)?;
    let GroupSettings {
        group_name: name,
        retry_max_times,
        group_retry_policy,
        consume_message_orderly,
        others,
    } = call.json()?;
    check_fixed_settings(&others)?;
    let known = call.session.door.broker.view().consumer_group(&name).cloned();
    let request = if known.is_some() { Request::UpdateGroup } else { Request::CreateGroup };
    let max_attempts = retry_max_times.saturating_add(1).min(MAX_ATTEMPTS);
    // `mqadmin` sends false when it was told nothing, so that must undo no order.
    let order = match known.as_ref().and_then(|it| it.order) {
        _ if consume_message_orderly => Some(Order::Queue.into()),
        Some(chosen) if chosen == Order::Queue as i32 => {
            return Err(refuse(
                "this would end the group's order by queue; add `-o true` to keep it, or end it with \
                 `gimbal group update --order key`",
            ));
        }
        chosen => chosen,
    };
    let mut group = ConsumerGroup { name, max_attempts, order, ..known.unwrap_or_default() };
    if let Some(delays_ms) = group_retry_policy.map(delays_ms).transpose()?.flatten() {
        group.retry_delays_ms = delays_ms;
    }
    let defined = call.ask(request(group));
    later(async { Ok(defined.await.map(|_| success())?) })
}

/// Every group of Gimbal's has one of these values.
fn check_fixed_settings(settings: &BTreeMap<String, Value>) -> Result<(), Refusal> {
    if settings.get("consumeEnable") == Some(&json!(false)) {
        return Err(refuse(
            "a group cannot be switched off; stop its consumers, or take away their right",
        ));
    }
    for (name, values) in [
        ("retryQueueNums", vec![json!(1)]),
        ("brokerId", vec![json!(0)]),
        ("whichBrokerWhenConsumeSlowly", vec![json!(0), json!(1)]),
        ("notifyConsumerIdsChangedEnable", vec![json!(true)]),
        ("groupSysFlag", vec![json!(0)]),
        ("consumeTimeoutMinute", vec![json!(15)]),
        ("attributes", vec![json!({})]),
    ] {
        if settings.get(name).is_some_and(|value| !values.contains(value)) {
            return Err(refuse(format!("Gimbal has no setting like {name}; leave it out")));
        }
    }
    Ok(())
}

/// `None` if no policy was chosen: the tool always sends one.
fn delays_ms(policy: RetryPolicy) -> Result<Option<Vec<u64>>, Refusal> {
    const DEFAULT: Exponential = Exponential { initial: 5000, max: 7_200_000, multiplier: 2 };
    if policy.r#type.as_deref() != Some("EXPONENTIAL") {
        return match (policy.customized_retry_policy, policy.exponential_retry_policy) {
            (None, None) => Ok(None),
            (Some(Customized { next }), _) if !next.is_empty() => Ok(Some(next)),
            _ => Err(refuse("the retry policy has no delays of its type; give some")),
        };
    }
    let Exponential { initial, max, multiplier } =
        policy.exponential_retry_policy.unwrap_or(DEFAULT);
    let grow = |last: &u64| Some(last.saturating_mul(multiplier).min(max)).filter(|it| it > last);
    Ok(Some(successors(Some(initial.min(max)), grow).take(MAX_RETRY_DELAYS).collect()))
}

pub fn delete_group(call: Call) -> Started {
    call.gate.check(Need::Admin)?;
    // The field's name depends on the tool's version.
    if !["removeOffset", "cleanOffset"].iter().any(|name| call.optional(name) == Some("true")) {
        return Err(refuse("a group's offsets are deleted with it; agree to that with -r true"));
    }
    let name = call.text("groupName")?.to_owned();
    let deleted = call.ask(Request::DeleteGroup(Named { name, created: 0 }));
    later(async { Ok(deleted.await.map(|_| success())?) })
}

fn refuse(cause: impl Into<String>) -> Refusal {
    Refusal::new(result::ERROR, cause)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_retry_policy_becomes_its_delays() {
        let delays = |policy: Value| delays_ms(serde_json::from_value(policy).unwrap()).ok();
        let growth = json!({"initial": 1000, "max": 10_000, "multiplier": 3});
        assert_eq!(
            delays(json!({"type": "EXPONENTIAL", "exponentialRetryPolicy": growth})),
            Some(Some(vec![1000, 3000, 9000, 10_000]))
        );
        assert_eq!(
            delays(json!({"type": "CUSTOMIZED", "customizedRetryPolicy": {"next": [5, 1]}})),
            Some(Some(vec![5, 1]))
        );
        assert_eq!(delays(json!({"type": "CUSTOMIZED"})), Some(None));
        assert_eq!(delays(json!({"type": "CUSTOMIZED", "exponentialRetryPolicy": growth})), None);
    }
}
