//! A group's offsets, and those of a queue.

use gimbal_broker::classic::RETRY_PREFIX;
use gimbal_security::Need;

use super::call::{Call, Started, frame, later, success};
use super::codes::{request, result};
use super::groups;
use super::quirks::{HOLD, LONG_HOLD};

pub fn query(call: Call) -> Started {
    let queue = call.queue()?;
    let group = call.consumer_group(&queue.topic)?;
    // Only a tool that looks on says this.
    let subscribe = call.optional("setZeroIfNotFound") != Some("false");
    let offset = call.classic.offset(queue, group, subscribe, call.deadline(LONG_HOLD));
    later(async {
        Ok(offset
            .await?
            .map_or(frame(result::NOT_FOUND), |offset| success().with("offset", offset)))
    })
}

pub fn commit(call: Call) -> Started {
    let queue = call.queue()?;
    let group = call.consumer_group(&queue.topic)?;
    groups::attend(&call, &group)?;
    let committed =
        call.classic.commit(queue, group, call.number("commitOffset")?, call.deadline(LONG_HOLD));
    later(async { Ok(committed.await.map(|()| success())?) })
}

pub fn bounds(call: Call) -> Started {
    let (queue, code) = (call.queue()?, call.frame.code);
    call.gate.check(
        queue.topic.strip_prefix(RETRY_PREFIX).map_or(Need::Topic(&queue.topic), Need::Group),
    )?;
    let is_upper = call.optional("boundaryType").is_some_and(|it| it.eq_ignore_ascii_case("upper"));
    let time_ms = call.number_or::<i64>("timestamp", 0)?.max(0) as u64 + u64::from(is_upper);
    let bounds = call.classic.bounds(queue, time_ms, call.deadline(HOLD));
    later(async move {
        let bounds = bounds.await?;
        Ok(match code {
            request::MAX_OFFSET => success().with("offset", bounds.end),
            request::MIN_OFFSET => success().with("offset", bounds.start),
            request::OFFSET_AT => {
                let offset = bounds.at_time.saturating_sub(is_upper.into()).max(bounds.start);
                success().with("offset", offset)
            }
            _ => {
                success().with("timestamp", bounds.stored_ms.map_or(-1, |(first, _)| first as i64))
            }
        })
    })
}
