//! `gimbal lag`, and the words for a lag that `gimbal group describe` shares.

use anyhow::Result;
use gimbal_client::{GroupWithoutProgress, Lag, LagCause, Subscription};
use serde_json::{Value, json};

use crate::connect::ClientArgs;
use crate::output::{self, shell_word};
use crate::{group, topic};

pub const UNASSIGNED_STEP: &str = "Check that every member runs with the same topics and allocation strategy, and its own client id.";
pub const SLOW_MEMBER_STEP: &str =
    "Look at that member's machine and log, and at whether its queues get most of the messages.";

#[derive(clap::Args)]
pub struct Args {
    /// Only this consumer group
    #[arg(long)]
    group: Option<String>,

    /// Only this topic
    #[arg(long)]
    topic: Option<String>,

    #[command(flatten)]
    client: ClientArgs,
}

pub async fn run(Args { group, topic, client: args }: Args) -> Result<()> {
    let client = args.connect().await?;
    let Lag { mut subscriptions, mut without_progress, missing, .. } = client.lag().await?;
    let is = |wanted: &Option<String>, name: &str| wanted.as_ref().is_none_or(|it| it == name);
    subscriptions.retain(|it| is(&group, &it.group) && is(&topic, &it.topic));
    // Nobody knows which topics such a group will read.
    without_progress.retain(|it| is(&group, &it.group) && (topic.is_none() || group.is_some()));
    // A mistyped name must not read as "no lag".
    if subscriptions.is_empty() && missing.is_empty() {
        if let Some(name) = &group {
            group::find(&client, name).await?;
        }
        if let Some(name) = &topic {
            topic::find(&client, name).await?;
        }
    }
    subscriptions.sort_by_key(|it| (it.oldest_stored_at.is_none(), it.oldest_stored_at));

    let rows = subscriptions.iter().map(|it| {
        let (lag, consumers) = [it.lag(), it.member_count.into()]
            .map(|count| output::lower_bound(count, it.partial))
            .into();
        [it.group.clone(), it.topic.clone(), lag, age(it), consumers, cause(it).to_owned()]
    });
    let rows = rows.chain(without_progress.iter().map(|it| {
        let consumers = output::lower_bound(it.member_count.into(), !missing.is_empty());
        let (_, cause) = why_no_progress(it, &missing);
        [&it.group, "-", "unknown", "-", &consumers, cause].map(str::to_owned)
    }));
    let mut text = match subscriptions.is_empty() && without_progress.is_empty() {
        true => output::none_or_unknown("No consumer group has read from there yet.", &missing),
        false => output::table(["GROUP", "TOPIC", "LAG", "OLDEST", "CONSUMERS", "CAUSE"], rows),
    };
    for warning in subscriptions.iter().filter_map(expiry_warning) {
        text += &format!("\n{warning}");
    }
    let unknown = without_progress.iter().map(|it| {
        let (cause, _) = why_no_progress(it, &missing);
        let consumers = output::unless_unknown(it.member_count.into(), !missing.is_empty());
        json!({ "group": it.group, "topic": null, "lag": null, "cause": cause, "consumers": consumers })
    });
    let list: Value = subscriptions.iter().map(to_json).chain(unknown).collect();
    args.print(&json!({ "lag": list, "missing": missing }), &text)?;
    output::refuse_partial("replica group", &missing)
}

/// In one word, and in several.
fn why_no_progress(
    group: &GroupWithoutProgress,
    missing: &[String],
) -> (&'static str, &'static str) {
    if group.broadcasts {
        ("broadcast", "its consumers keep their own offsets")
    } else if missing.is_empty() {
        ("not-started", "it has not started to read")
    } else {
        ("unknown", "it has read nothing in the replica groups that answer")
    }
}

pub fn to_json(subscription: &Subscription) -> Value {
    let oldest = subscription.oldest_stored_at;
    json!({
        "group": subscription.group,
        "topic": subscription.topic,
        "lag": subscription.lag(),
        "oldest_stored_at_ms": oldest.map(output::unix_ms),
        "age_ms": oldest.map(|time| time.elapsed().unwrap_or_default().as_millis() as u64),
        "cause": subscription.cause.map(|cause| cause.to_string()),
        "consumers": subscription.member_count,
        "backlog": subscription.backlog,
        "in_flight": subscription.in_flight,
        "retrying": subscription.retrying,
        "set_aside": subscription.set_aside,
        "parked_keys": subscription.parked_keys,
        "delivered": subscription.delivered,
        "acknowledged": subscription.acknowledged,
        "dead_lettered": subscription.dead_lettered,
        "expired_unread": subscription.expired_unread,
        "stalled_queues": subscription.stalled_queues,
        "partial": subscription.partial,
    })
}

/// Of the oldest message that is not settled.
pub fn age(subscription: &Subscription) -> String {
    let age = subscription.oldest_stored_at.map(|time| time.elapsed().unwrap_or_default());
    age.map_or(if subscription.partial { "unknown" } else { "-" }.to_owned(), output::span)
}

fn cause(subscription: &Subscription) -> &'static str {
    match subscription.cause {
        None if subscription.partial => "a replica group does not answer",
        None => "-",
        Some(LagCause::NoConsumer) => "no consumer is running",
        Some(LagCause::Parked) => "a key is parked",
        Some(LagCause::Retrying) => "a message failed, and waits for its retry",
        Some(LagCause::InFlight) => "a consumer has a message, and has not answered",
        Some(LagCause::SetAside) => "a message waits for a member with another filter",
        Some(LagCause::Stalled) => "a consumer does not get past a message of its queue",
        Some(LagCause::Locked) => "a consumer that has left holds a queue's lock",
        Some(LagCause::Unassigned) => "no member pulls from a queue",
        Some(LagCause::SlowMember) => "one member is far behind the others",
        Some(_) => "the consumers have not got that far",
    }
}

pub fn expiry_warning(subscription: &Subscription) -> Option<String> {
    let Subscription { group, topic, expired_unread, .. } = subscription;
    let expired = output::count(*expired_unread, "message");
    (*expired_unread > 0).then(|| {
        format!("Warning: {expired} of {topic} expired before the group {group} read that far.")
    })
}

/// The lag with its cause and the next step, if there is any.
pub fn explain(subscription: &Subscription) -> Option<String> {
    let (group, topic) = (shell_word(&subscription.group), &subscription.topic);
    let step = match subscription.cause? {
        LagCause::NoConsumer => "Start one; `gimbal clients` shows who is connected.".to_owned(),
        LagCause::Parked => format!("`gimbal group parked {group}` shows which, and why."),
        LagCause::Retrying => "The consumers' logs should say why it fails.".to_owned(),
        LagCause::InFlight => "If that lasts, look for a handler that hangs.".to_owned(),
        LagCause::SetAside => "See whether that member still receives.".to_owned(),
        // Each of those queues has advice of its own.
        LagCause::Stalled | LagCause::Locked | LagCause::Unassigned | LagCause::SlowMember => {
            String::new()
        }
        _ if subscription.queues.is_empty() => "If the lag grows, add consumers.".to_owned(),
        _ if subscription.queues.iter().all(|queue| queue.rate.is_none_or(|rate| rate == 0.0)) => {
            "It is too soon to tell whether they get on; look again in 15 s.".to_owned()
        }
        _ if subscription.member_count as usize >= subscription.queues.len() => {
            "Each queue has a member of its own, so more would be idle. If the lag grows, make the \
             handlers faster."
                .to_owned()
        }
        _ => {
            format!("If the lag grows, add consumers, up to {} in all.", subscription.queues.len())
        }
    };
    let text = format!(
        "It is {}{} and {} behind in {topic}: {}. {step}",
        if subscription.partial { "at least " } else { "" },
        output::count(subscription.lag(), "message"),
        age(subscription),
        cause(subscription),
    );
    Some(text.trim_end().to_owned())
}
