//! Applies a group's attempts to an orderly consumer, which repeats a failing message by itself and
//! reports no failure.
//!
//! Asked for its running info, the Java client tells each queue's first message and when it last took
//! that up. A message that waits again after a new such time has failed once more. Attempts between
//! two questions go unseen, so a message gets at least the group's attempts.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use gimbal_broker::Deadline;
use gimbal_broker::classic::Queue;
use gimbal_proto::v1::{ConsumerGroup, OnExhausted};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::time::{sleep, timeout};

use super::call::{Call, frame};
use super::codes::{notice, result};
use super::groups::NamedQueue;
use super::quirks::{Dialect, HOLD};
use super::session::{Session, Task};

const PAUSE: Duration = Duration::from_secs(1);
/// While a queue stands still. A client waits a second between attempts, unless it is told otherwise.
const SHORT_PAUSE: Duration = Duration::from_millis(250);
/// What the client's `maxReconsumeTimes` is until its application sets one.
const WITHOUT_OWN_LIMIT: &str = r#""maxReconsumeTimes":"-1""#;

/// What the client holds of one queue.
#[derive(Clone, Copy, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Held {
    cached_msg_min_offset: u64,
    cached_msg_count: u32,
    /// These are with the handler.
    transaction_msg_min_offset: u64,
    transaction_msg_count: u32,
    last_consume_timestamp: i64,
}

/// A queue's first message.
#[derive(Clone, Copy)]
struct Head {
    offset: u64,
    failures: u32,
    /// The start of the last attempt that has been counted, or that was of an earlier message.
    counted_ms: Option<i64>,
}

/// For a consumer that has been given a lock.
pub fn watch(call: &Call, group: &str, client_id: &str) {
    if let (Dialect::Java(_), Some(known)) =
        (call.dialect, call.session.known().groups.get_mut(group))
    {
        let run = || Task::spawn(run(call.session.clone(), group.to_owned(), client_id.to_owned()));
        known.attempt_counter.get_or_insert_with(run);
    }
}

async fn run(session: Arc<Session>, group: String, client_id: String) {
    let (broker, mut heads, mut pause) =
        (&session.door.broker, BTreeMap::<Queue, Head>::new(), PAUSE);
    loop {
        sleep(std::mem::replace(&mut pause, PAUSE)).await;
        let Some(max_attempts) = broker.view().consumer_group(&group).and_then(chosen_attempts)
        else {
            continue;
        };
        let question =
            frame(notice::RUNNING_INFO).with("consumerGroup", &group).with("clientId", &client_id);
        let Ok(Some(answer)) =
            timeout(HOLD, session.ask(question.with("jstackEnable", false))).await
        else {
            continue;
        };
        if answer.code != result::SUCCESS {
            continue;
        }
        let info = String::from_utf8_lossy(&answer.body);
        if !info.contains(WITHOUT_OWN_LIMIT) {
            return;
        }
        let earlier = std::mem::take(&mut heads);
        for (queue, held) in queues_in(&info).unwrap_or_default() {
            let Some(head) = Head::after(earlier.get(&queue).copied(), held) else { continue };
            if earlier.get(&queue).is_some_and(|it| it.offset == head.offset) {
                pause = SHORT_PAUSE;
            }
            if head.failures >= max_attempts {
                let (classic, deadline) = (broker.classic(), Deadline::after(HOLD));
                // If this fails, the message is still there at the next question.
                _ = classic
                    .give_up(
                        queue.clone(),
                        group.clone(),
                        &client_id,
                        head.offset,
                        head.failures,
                        deadline,
                    )
                    .await;
            }
            heads.insert(queue, head);
        }
    }
}

/// With the default settings an orderly consumer never lets a message be overtaken, as on RocketMQ.
fn chosen_attempts(group: &ConsumerGroup) -> Option<u32> {
    let is_chosen = group.max_attempts != ConsumerGroup::default().with_defaults().max_attempts;
    match group.on_exhausted() {
        OnExhausted::Park => is_chosen.then_some(group.max_attempts),
        OnExhausted::DeadLetter => Some(group.max_attempts),
        OnExhausted::RetryForever => None,
    }
}

impl Head {
    fn after(earlier: Option<Self>, held: Held) -> Option<Self> {
        let (is_waiting, taken_ms) = (held.transaction_msg_count == 0, held.last_consume_timestamp);
        let offset = match is_waiting {
            true => (held.cached_msg_count > 0).then_some(held.cached_msg_min_offset)?,
            false => held.transaction_msg_min_offset,
        };
        let first_seen = Self { offset, failures: 0, counted_ms: is_waiting.then_some(taken_ms) };
        let mut head = earlier.filter(|it| it.offset == offset).unwrap_or(first_seen);
        if is_waiting && head.counted_ms.replace(taken_ms) != Some(taken_ms) {
            head.failures += 1;
        }
        Some(head)
    }
}

/// The table's keys are objects, or objects within strings, so it is no JSON.
fn queues_in(info: &str) -> Option<Vec<(Queue, Held)>> {
    fn next<T: DeserializeOwned>(rest: &mut &str) -> Option<T> {
        let mut values = serde_json::Deserializer::from_str(rest).into_iter();
        let value = values.next()?.ok()?;
        *rest = rest[values.byte_offset()..].trim_start_matches([':', ',']);
        Some(value)
    }
    let (mut rest, mut queues) = (info.split_once(r#""mqTable":{"#)?.1, Vec::new());
    while !rest.starts_with('}') {
        let queue: NamedQueue = match next(&mut rest)? {
            Value::String(text) => serde_json::from_str(&text).ok()?,
            object => serde_json::from_value(object).ok()?,
        };
        queues.push((queue.queue(), next(&mut rest)?));
    }
    Some(queues)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each sample says whether the handler has message 7, and when the client last took any up.
    fn failures(samples: &[(bool, i64)]) -> u32 {
        let held = |&(is_with_handler, taken_ms): &(bool, i64)| Held {
            cached_msg_min_offset: 7 + u64::from(is_with_handler),
            cached_msg_count: 1,
            transaction_msg_min_offset: 7,
            transaction_msg_count: is_with_handler.into(),
            last_consume_timestamp: taken_ms,
        };
        samples.iter().map(held).fold(None, Head::after).unwrap().failures
    }

    #[test]
    fn only_an_attempt_that_has_ended_counts() {
        assert_eq!(failures(&[(false, 1), (false, 1)]), 0, "it may not have been taken up");
        assert_eq!(failures(&[(false, 1), (true, 2), (true, 2)]), 0, "the handler is slow");
        assert_eq!(
            failures(&[(true, 1), (true, 2), (true, 3)]),
            0,
            "the application commits by hand"
        );
        assert_eq!(failures(&[(true, 1), (false, 1), (false, 1), (false, 2)]), 2);
    }
}
