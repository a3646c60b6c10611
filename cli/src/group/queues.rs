//! The part of `gimbal group describe` that shows the queues of classic consumers.

use std::time::Duration;

use gimbal_client::{Group, LagCause, QueueLock, QueueProgress, Subscription};
use gimbal_proto::v1::ConsumerGroup;
use serde_json::{Value, json};

use crate::lag;
use crate::output::{self, escape, shell_word};

const MAX_ROWS: usize = 64;
const MAX_ADVISED: usize = 8;
/// Clients commit this often, so a shorter stall is none.
const COMMIT_INTERVAL: Duration = Duration::from_secs(5);

pub fn to_json(queue: &QueueProgress) -> Value {
    let lock = queue.lock.as_ref().map(|QueueLock { client_id, ends_in, is_member, .. }| {
        json!({ "client_id": client_id, "ends_in_ms": ends_in.as_millis() as u64, "is_member": is_member })
    });
    json!({
        "queue": queue.queue,
        "owner": queue.owner,
        "lock": lock,
        "offset": queue.offset,
        "end": queue.end,
        "rate": queue.rate,
        "stalled_ms": queue.stalled.as_millis() as u64,
        "cause": queue.cause.map(|cause| cause.to_string()),
        "head": queue.head,
    })
}

/// Of very many queues, it shows those that have stood still the longest.
pub fn table(subscriptions: &[Subscription]) -> Option<String> {
    let mut queues: Vec<_> = subscriptions
        .iter()
        .flat_map(|it| it.queues.iter().map(|queue| (&it.topic, queue)))
        .collect();
    let count = queues.len();
    if count > MAX_ROWS {
        queues.sort_by_key(|(_, queue)| std::cmp::Reverse((queue.stalled, lag_of(queue))));
    }
    let rows = queues.into_iter().take(MAX_ROWS).map(|(topic, queue)| {
        [
            topic.clone(),
            queue.queue.to_string(),
            queue.owner.clone().unwrap_or("-".to_owned()),
            match &queue.lock {
                None => "-".to_owned(),
                Some(lock) if lock.is_member => "held".to_owned(),
                Some(lock) => format!("abandoned, ends in {}", output::span(lock.ends_in)),
            },
            queue.offset.to_string(),
            lag_of(queue).to_string(),
            queue.rate.map_or("unknown".to_owned(), |rate| format!("{rate:.1}/s")),
            if queue.stalled > COMMIT_INTERVAL {
                output::span(queue.stalled)
            } else {
                "-".to_owned()
            },
        ]
    });
    let header = ["TOPIC", "QUEUE", "OWNER", "LOCK", "OFFSET", "LAG", "RATE", "STALLED"];
    let mut text = output::table(header, rows);
    if count > MAX_ROWS {
        text += &format!("\nThese are {MAX_ROWS} of {count} queues; --json has all.");
    }
    (count > 0).then_some(text)
}

/// A paragraph for each of the first few queues that more consumers would not help.
pub fn advice(subscription: &Subscription) -> impl Iterator<Item = String> {
    subscription.queues.iter().filter_map(|queue| advise(subscription, queue)).take(MAX_ADVISED)
}

/// Only orderly consumers take locks.
pub fn note_on_attempts(group: &Group, subscriptions: &[Subscription]) -> Option<&'static str> {
    let mut locked =
        subscriptions.iter().flat_map(|it| &it.queues).filter(|queue| queue.lock.is_some());
    let is_chosen = group.max_attempts != ConsumerGroup::default().with_defaults().max_attempts;
    locked.any(|queue| is_chosen || queue.cause == Some(LagCause::Stalled)).then_some(
        "An orderly classic consumer repeats a failing message by itself, until its own maxReconsumeTimes. \
         Without that it goes on for ever, unless it is a Java one and the group has its own \
         --max-attempts or --on-exhausted dead-letter.",
    )
}

fn advise(
    Subscription { group, topic, .. }: &Subscription,
    queue: &QueueProgress,
) -> Option<String> {
    let (number, stalled) = (queue.queue, output::span(queue.stalled));
    let owner = escape(queue.owner.as_deref().unwrap_or_default());
    let advice = match (queue.cause?, &queue.lock) {
        (LagCause::Stalled, _) => {
            let mut advice = format!(
                "has stood at offset {} for {stalled}. The handler of {owner} fails or hangs on that \
                 message, or on a batch that begins with it; its log should say why.",
                queue.head.unwrap_or(queue.offset)
            );
            if let Some(head) = queue.head {
                advice += &format!(
                    "\n  To go on without it:  gimbal group skip {} --topic {} --queue {number} --offset {head}",
                    shell_word(group),
                    shell_word(topic)
                );
            }
            advice
        }
        (LagCause::Locked, Some(lock)) => format!(
            "is locked by {}, which has left the group. Another member can take it in {}, when the lock ends.",
            lock.client_id.as_deref().map_or("a consumer".to_owned(), escape),
            output::span(lock.ends_in)
        ),
        (LagCause::Unassigned, _) => format!(
            "has stood still for {stalled}, and no member pulls from it. {}",
            lag::UNASSIGNED_STEP
        ),
        (LagCause::SlowMember, _) => format!(
            "is {} behind with {owner}, while the other members keep up. {}",
            output::count(lag_of(queue), "message"),
            lag::SLOW_MEMBER_STEP
        ),
        _ => return None,
    };
    Some(format!("Queue {number} of {topic} {advice}"))
}

fn lag_of(queue: &QueueProgress) -> u64 {
    queue.end.saturating_sub(queue.offset)
}
