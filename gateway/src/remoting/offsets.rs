//! A group's offsets, and those of a queue.

use gimbal_broker::classic::{Commit, Outcome, Queue, RETRY_PREFIX};
use gimbal_security::Need;

use super::call::{Call, Started, at_once, frame, later, success};
use super::codes::{request, result};
use super::groups;
use super::quirks::{HOLD, LONG_HOLD};

pub fn query(call: Call) -> Started {
    let queue = call.queue()?;
    let group = call.consumer_group(&queue.topic)?;
    // Only a tool that looks on says this.
    let subscribe = call.optional("setZeroIfNotFound") != Some("false");
    let client_id = {
        let mut known = call.session.known();
        let reading = known.reading(&group, &queue);
        known.forget_pulls(reading);
        known.client_id.clone()
    };
    let deadline = call.deadline(LONG_HOLD);
    let offset = call.classic.offset(queue, group, client_id.as_deref(), subscribe, deadline);
    later(async {
        Ok(offset
            .await?
            .map_or(frame(result::NOT_FOUND), |offset| success().with("offset", offset)))
    })
}

pub fn commit(call: Call) -> Started {
    let (queue, group) = (call.queue()?, call.text("consumerGroup")?.to_owned());
    // `cloneGroupOffset` copies this too, though no other group can read it.
    if queue.topic.strip_prefix(RETRY_PREFIX).is_some_and(|owner| owner != group) {
        call.gate.check(Need::Group(&group))?;
        return at_once(success());
    }
    call.check_consumer(&queue.topic, &group)?;
    let is_by_tool = call.dialect.commits_as_a_tool(&call.frame)
        && !call.session.known().groups.contains_key(&group);
    if !is_by_tool {
        groups::attend(&call, &group)?;
    }
    let committed = pass_on(&call, queue, group.clone(), call.number("commitOffset")?, is_by_tool);
    later(async move {
        if committed.await? {
            groups::have_it_drop_its_queues(&call.session, &group).await;
        }
        Ok(success())
    })
}

pub fn pass_on(
    call: &Call,
    queue: Queue,
    group: String,
    offset: u64,
    is_by_tool: bool,
) -> Outcome<bool> {
    let (client_id, read_under) = {
        let known = call.session.known();
        (known.client_id.clone(), known.read_under(known.reading(&group, &queue)))
    };
    let commit = Commit { queue, group, offset, client_id, read_under, is_by_tool };
    call.classic.commit(commit, call.deadline(LONG_HOLD))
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
