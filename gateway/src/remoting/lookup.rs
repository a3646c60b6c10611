//! Messages by offset id, key or message id.

use bytes::BytesMut;
use gimbal_broker::classic::{Located, RETRY_PREFIX, owner_of};
use gimbal_proto::v1::find::By;
use gimbal_proto::v1::found_message::Place;
use gimbal_proto::v1::{Find, Reply, Request};
use gimbal_security::Need;

use super::call::{Call, Refusal, Started, later, success};
use super::codes::result;
use super::quirks::HOLD;
use super::record::Reader;
use super::route;
use super::wire::Frame;
use crate::metrics::unix_ms;

/// It is within a frame, and has room for any one message.
const MAX_REPLY_BYTES: usize = 15 << 20;

pub fn view(call: Call) -> Started {
    call.gate.check(Need::AnyKey)?;
    let viewed = call.classic.view(call.number("offset")?, call.deadline(HOLD));
    later(async move {
        let ((topic, message), mut body) = (viewed.await?, BytesMut::new());
        // No consumer may see a delayed or half message yet.
        call.gate.check(if message.stored_at_ms == 0 { Need::Admin } else { need(&topic) })?;
        reader(&call).write(&topic, &message, &[], &mut body)?;
        Ok(Frame { body: body.freeze(), ..success() })
    })
}

pub fn query(call: Call) -> Started {
    let (topic, key) = (call.text("topic")?.to_owned(), call.text("key")?.to_owned());
    call.gate.check(need(&topic))?;
    // A client asks every name in its route, and lists all that it gets.
    let first =
        route::fellows(&call.session).into_iter().next().filter(|_| owner_of(&topic).is_none());
    if first.is_some_and(|(id, _)| id != call.classic.node().0) {
        return Err(not_found());
    }
    let times = call.number::<i64>("beginTimestamp")?..=call.number("endTimestamp")?;
    let limit: usize = call.number("maxNum")?;
    // Gimbal's own search needs more, since it also tells what each group did with the message.
    let find = Find { topic: topic.clone(), by: Some(By::Term(key)), ..Find::default() };
    let found = call.session.door.clone().report(Request::Find(find), call.deadline(HOLD));
    later(async move {
        let Reply::Found(found) = found.await? else { return Err(Refusal::unexpected_reply()) };
        let missing = found.missing.join(", ");
        let queued = found.messages.into_iter().filter_map(|found| match found.place {
            Some(Place::Queued(it))
                if found.topic == topic && times.contains(&(it.stored_at_ms as i64)) =>
            {
                Some(Located {
                    message: found.message,
                    queue: it.queue,
                    offset: it.offset,
                    classic_offset: it.classic_offset,
                    stored_at_ms: it.stored_at_ms,
                    origin: it.origin,
                    ..Located::default()
                })
            }
            _ => None,
        });
        // The newest are found first, and clients expect those last.
        let (mut records, mut bytes) = (Vec::new(), 0);
        for message in queued.take(limit) {
            let mut record = BytesMut::new();
            reader(&call).write(&topic, &message, &[], &mut record)?;
            bytes += record.len();
            if bytes > MAX_REPLY_BYTES {
                break;
            }
            records.push(record);
        }
        let body = BytesMut::from_iter(records.into_iter().rev().flatten());
        if body.is_empty() && !missing.is_empty() {
            let cause = format!("the message may be in {missing}, which did not answer; try again");
            return Err(Refusal::new(result::UNAVAILABLE, cause));
        }
        let reply = success().with("indexLastUpdateTimestamp", unix_ms());
        let reply = reply.with("indexLastUpdatePhyoffset", 0);
        (!body.is_empty()).then(|| Frame { body: body.freeze(), ..reply }).ok_or_else(not_found)
    })
}

fn need(topic: &str) -> Need<'_> {
    topic.strip_prefix(RETRY_PREFIX).map_or(Need::Read(topic), Need::Group)
}

fn reader(call: &Call) -> Reader {
    Reader { dialect: call.dialect, store_host: call.session.store_host }
}

fn not_found() -> Refusal {
    Refusal::new(
        result::NOT_FOUND,
        "no message of the topic has this key; check the key and the time",
    )
}
