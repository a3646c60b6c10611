//! Delay levels and timers, and the recall of a timer.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE;
use gimbal_broker::classic::Located;
use gimbal_proto::v1::{Code, Message, Recall, Reply, Request};

use super::call::{Call, Refusal, Started, later, success};
use super::codes::result;
use super::properties::{self, Added, Properties};
use super::{BROKER, quirks};
use crate::metrics::unix_ms;

const LEVEL: &str = "DELAY";
const IN_SECONDS: &str = "TIMER_DELAY_SEC";
const IN_MILLISECONDS: &str = "TIMER_DELAY_MS";
const AT: &str = "TIMER_DELIVER_MS";
/// A delivered message says when its timer began and ended.
const BEGAN: &str = "TIMER_ENQUEUE_MS";
const ENDED: &str = "TIMER_OUT_MS";

/// The due time, and the delay if that is only an estimate; 0 for none. A level comes before a
/// relative timer, and that before an absolute one.
pub fn timing(properties: &Properties<'_>) -> Result<(u64, u64), Refusal> {
    let text = |name: &str| properties.get(name).copied();
    let delay_ms = match level_ms(&text)? {
        Some(level_ms) => Some(level_ms),
        None => {
            let timer_ms = relative_ms(&text)?;
            // A delivered message that is sent on is not delayed again, unless its timer was changed.
            let waited = number(&text, ENDED)?.zip(number(&text, BEGAN)?);
            let is_spent = timer_ms == waited.map(|(ended, began)| ended.saturating_sub(began));
            timer_ms.filter(|_| !is_spent)
        }
    };
    Ok(match delay_ms {
        Some(0) => (0, 0),
        Some(delay_ms) => (unix_ms().saturating_add(delay_ms), delay_ms),
        None => (number(&text, AT)?.unwrap_or(0), 0),
    })
}

/// What a reader is told of the message's wait.
pub fn describe(message: &Message, topic: &str, located: &Located, added: &mut Added) {
    let due_ms = message.deliver_at_ms;
    if due_ms == 0 {
        return;
    }
    let text = |name: &str| properties::find(message, name);
    if !matches!(level_ms(&text), Ok(Some(_))) {
        let delay_ms = relative_ms(&text).ok().flatten();
        let began_ms = delay_ms.map_or(message.born_at_ms, |it| due_ms.saturating_sub(it));
        if delay_ms.is_none() {
            added.push((AT, due_ms.to_string()));
        }
        let times =
            [(ENDED, due_ms), (BEGAN, began_ms), ("TIMER_DEQUEUE_MS", located.stored_at_ms)];
        added.extend(times.map(|(name, time_ms)| (name, time_ms.to_string())));
    }
    added.extend([("REAL_TOPIC", topic.to_owned()), ("REAL_QID", located.queue.to_string())]);
}

/// Whether a send with these properties gets a recall handle, if it is delayed.
pub fn is_timer(properties: &Properties<'_>) -> bool {
    matches!(level_ms(&|name| properties.get(name).copied()), Ok(None))
}

/// The client reads the broker's name out of it, and wants five words.
pub fn recall_handle(topic: &str, own_handle: &str) -> String {
    URL_SAFE.encode(format!("v1 {topic} {BROKER} 0 {own_handle}"))
}

pub fn recall(call: Call) -> Started {
    let decoded = URL_SAFE.decode(call.text("recallHandle")?).unwrap_or_default();
    let words = String::from_utf8_lossy(&decoded);
    let recall_handle = words.splitn(5, ' ').nth(4).unwrap_or_default().to_owned();
    let topic = call.text("topic")?.to_owned();
    let recalled = call.ask(Request::Recall(Recall { topic, recall_handle }));
    later(async {
        match recalled.await {
            Ok(Reply::Recalled(recalled)) => Ok(success().with("msgId", recalled.message_id)),
            Ok(_) => Err(Refusal::unexpected_reply()),
            Err(it) if matches!(it.code(), Code::InvalidRecallHandle | Code::AlreadyDecided) => {
                Err(Refusal::new(result::ILLEGAL_OPERATION, it.message))
            }
            Err(failure) => Err(failure.into()),
        }
    })
}

/// Gives the value of a property.
type Text<'a, 'b> = &'b dyn Fn(&str) -> Option<&'a str>;

fn level_ms(text: Text<'_, '_>) -> Result<Option<u64>, Refusal> {
    // RocketMQ has another code for this one property.
    let level = number(text, LEVEL).map_err(|it| Refusal::new(result::ERROR, it.cause))?;
    Ok(level.and_then(|level| quirks::delay_ms(level as i64)))
}

fn relative_ms(text: Text<'_, '_>) -> Result<Option<u64>, Refusal> {
    let seconds = number(text, IN_SECONDS)?.map(|seconds| seconds.saturating_mul(1000));
    Ok(seconds.or(number(text, IN_MILLISECONDS)?))
}

/// A negative one counts as 0.
pub fn number(text: Text<'_, '_>, name: &str) -> Result<Option<u64>, Refusal> {
    let parsed = text(name).map(str::parse::<i64>).transpose().map_err(|_| {
        let cause = format!("the property {name} is no whole number; correct it");
        Refusal::new(result::ILLEGAL_MESSAGE, cause)
    })?;
    Ok(parsed.map(|number| number.max(0) as u64))
}
