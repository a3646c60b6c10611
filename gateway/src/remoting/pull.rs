//! Pulls, and messages that a consumer sends back.

use std::time::Duration;

use bytes::BytesMut;
use gimbal_broker::classic::{Outcome, Pull, Pulled, Retry};
use gimbal_proto::v1::Failure;
use gimbal_security::Need;

use super::call::{Call, Refusal, Started, frame, later, success};
use super::codes::result;
use super::quirks::{self, DEFAULT_RETRIES, HOLD, MAX_PULL_WAIT_MS};
use super::record::Reader;
use super::wire::Frame;
use super::{groups, offsets};

const COMMITS: u32 = 1;
const MAY_WAIT: u32 = 2;
const HAS_FILTER: u32 = 4;
const IS_LITE: u32 = 16;
/// Bodies that are expanded for the client can be far larger than they are stored.
const FULL_REPLY_BYTES: usize = 1 << 20;

pub fn pull(call: Call) -> Started {
    let (queue, flags) = (call.queue()?, call.number::<u32>("sysFlag")?);
    let group = call.consumer_group(&queue.topic)?;
    let offset = call.number::<i64>("queueOffset")?.max(0) as u64;
    let turn = call.session.pulls.clone().try_acquire_owned().map_err(|_| {
        Refusal::new(
            result::BUSY,
            "one client may pull 4,096 queues at once; spread them over more",
        )
    })?;
    let charge = call.session.door.load.admit_poll()?;
    groups::attend(&call, &group)?;
    if let (COMMITS, Ok(committed)) = (flags & COMMITS, call.number("commitOffset")) {
        drop(offsets::pass_on(&call, queue.clone(), group.clone(), committed, false));
    }
    let wait_ms = match flags & MAY_WAIT {
        0 => 0,
        _ => call.number::<i64>("suspendTimeoutMillis")?.clamp(0, MAX_PULL_WAIT_MS.into()) as u32,
    };
    let expression = call.optional("subscription").unwrap_or_default();
    let filter = || call.dialect.filter_in_pull(call.optional("expressionType"), expression);
    let (topic, client_id) = (queue.topic.clone(), call.session.known().client_id.clone());
    let told = || call.session.known().groups.get(&group)?.filters.get(&topic).cloned();
    let filter = (flags & HAS_FILTER != 0).then(filter).or_else(told);
    let reading = call.session.known().reading(&group, &queue);
    let read_under = call.session.known().read_under(reading);
    let pull = Pull {
        queue,
        group: group.clone(),
        offset,
        max_messages: call.number("maxMsgNums")?,
        filter,
        client_id,
        read_under,
        takes_retries: flags & IS_LITE != 0,
        wait_ms,
    };
    let pulled =
        call.classic.pull(pull, call.deadline(Duration::from_millis(wait_ms.into()) + HOLD));
    let reader = Reader { dialect: call.dialect, store_host: call.session.store_host };
    let session = call.session.clone();
    later(async move {
        let _held = (turn, charge);
        let pulled = pulled.await?;
        // Its key may have lost the right while it waited.
        call.check_consumer(&topic, &group)?;
        session.known().note_pull(reading, pulled.read_under);
        if let Some(pause) = reader.dialect.pause_after_move().filter(|_| pulled.is_moved) {
            groups::rebalance_once_after(pause, &session, group);
        }
        Ok(reply(pulled, &topic, offset, reader)?)
    })
}

fn reply(pulled: Pulled, topic: &str, asked_offset: u64, reader: Reader) -> Result<Frame, Failure> {
    let Pulled { messages, mut next, start, end, is_moved, .. } = pulled;
    let mut body = BytesMut::with_capacity(messages.iter().map(|it| it.message.len() + 256).sum());
    for message in &messages {
        if body.len() >= FULL_REPLY_BYTES {
            next = message.offset;
            break;
        }
        reader.write(topic, message, &[], &mut body)?;
    }
    let code = match () {
        () if is_moved => result::OFFSET_MOVED,
        () if !body.is_empty() => result::SUCCESS,
        () if next != asked_offset || next < end => result::PULL_AGAIN,
        () => result::NOTHING_NEW,
    };
    let reply = frame(code).with("nextBeginOffset", next).with("suggestWhichBrokerId", 0);
    Ok(Frame { body: body.freeze(), ..reply.with("minOffset", start).with("maxOffset", end) })
}

pub fn send_back(call: Call) -> Started {
    let (group, offset) = (call.text("group")?, call.number("offset")?);
    let (level, retries) = (call.number("delayLevel")?, call.number_or("maxReconsumeTimes", -1)?);
    let when = match quirks::delay_ms(level) {
        Some(delay_ms) => Retry::AfterMs(delay_ms),
        None if level < 0 => Retry::Never,
        None => Retry::AsTheGroup,
    };
    let sent = retry(&call, group, offset, when, retries)?;
    later(async { Ok(sent.await.map(|()| success())?) })
}

/// The default number of `retries` leaves the choice to the group's settings.
pub fn retry(
    call: &Call,
    group: &str,
    classic_offset: u64,
    retry: Retry,
    retries: i64,
) -> Result<Outcome<()>, Refusal> {
    call.gate.check(Need::Group(group))?;
    let chosen = u32::try_from(retries).ok().filter(|retries| *retries != DEFAULT_RETRIES);
    let max_attempts = chosen.map(|retries| retries.saturating_add(1));
    Ok(call.classic.send_back(
        group.to_owned(),
        classic_offset,
        retry,
        max_attempts,
        call.optional("originTopic").filter(|topic| call.check_consumer(topic, group).is_ok()),
        call.deadline(HOLD),
    ))
}
