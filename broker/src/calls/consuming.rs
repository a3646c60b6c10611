use std::ops::RangeInclusive;
use std::sync::Arc;

use futures_util::FutureExt;
use gimbal_delivery as delivery;
use gimbal_proto::limits::{
    MAX_BATCH_MESSAGES, MAX_INVISIBLE_MS, MAX_RECEIVE_MESSAGES, MAX_WAIT_MS,
};
use gimbal_proto::v1::{
    Ack, Acked, ChangeInvisible, Code, Delivery, Empty, Failure, Receive, Received, RefusedHandle,
    Reply,
};
use gimbal_store::StoredRecord;
use gimbal_store::record::Record;
use tokio::time::Instant;
use xxhash_rust::xxh3::xxh3_64;

use super::definitions::start_of;
use super::handle::HandleCodec;
use super::{Answer, Calls, names, unexpected_reply};
use crate::router::Job;

impl Calls {
    pub(super) fn receive(
        self: &Arc<Self>,
        receive: Receive,
        deadline: Instant,
    ) -> Result<Answer, Failure> {
        let Receive { topic, group, max_messages, invisible_ms, wait_ms, attempt_id, start } =
            receive;
        let codec = codec_for(&topic, &group)?;
        check_invisible(invisible_ms, 1..=MAX_INVISIBLE_MS)?;
        if max_messages == 0 {
            return Err(Failure::new(
                Code::BadRequest,
                "a receive asks for no message; ask for 1 or more",
            ));
        }
        let request = delivery::Request::Receive(delivery::Receive {
            topic,
            group,
            max_messages: max_messages.min(MAX_RECEIVE_MESSAGES),
            invisible_ms,
            wait_ms: wait_ms.min(MAX_WAIT_MS).into(),
            request: if attempt_id.is_empty() {
                fastrand::u64(..)
            } else {
                xxh3_64(attempt_id.as_bytes())
            },
            start: start_of(start),
        });
        let (job, answer) = Job::new(request, deadline);
        self.route(job);
        Ok(answer.map(move |reply| received(reply?, codec)).boxed())
    }

    pub(super) fn ack(self: &Arc<Self>, ack: Ack, deadline: Instant) -> Result<Answer, Failure> {
        let Ack { topic, group, receipt_handles } = ack;
        let codec = codec_for(&topic, &group)?;
        if receipt_handles.len() > MAX_BATCH_MESSAGES {
            let problem =
                format!("an acknowledgement has at most {MAX_BATCH_MESSAGES} handles; split it");
            return Err(Failure::new(Code::RequestTooLarge, problem));
        }
        let (mut handles, mut indexes, mut refused) = (Vec::new(), Vec::new(), Vec::new());
        for (index, text) in (0..).zip(&receipt_handles) {
            match codec.decode(text) {
                Some(handle) => {
                    handles.push(handle);
                    indexes.push(index);
                }
                None => refused.push(RefusedHandle { index, failure: Some(foreign_handle()) }),
            }
        }
        Ok(self.ask(delivery::Request::Ack { topic, group, handles }, deadline, move |reply| {
            let delivery::Reply::Acked(stale) = reply else { return None };
            for index in stale {
                let failure = Failure::new(
                    Code::InvalidReceiptHandle,
                    delivery::Refusal::StaleHandle.to_string(),
                );
                refused.push(RefusedHandle {
                    index: *indexes.get(index as usize)?,
                    failure: Some(failure),
                });
            }
            refused.sort_by_key(|handle| handle.index);
            Some(Reply::Acked(Acked { refused }))
        }))
    }

    pub(super) fn change_invisible(
        self: &Arc<Self>,
        change: ChangeInvisible,
        deadline: Instant,
    ) -> Result<Answer, Failure> {
        let ChangeInvisible { topic, group, receipt_handle, invisible_ms } = change;
        let codec = codec_for(&topic, &group)?;
        check_invisible(invisible_ms, 0..=MAX_INVISIBLE_MS)?;
        let handle = codec.decode(&receipt_handle).ok_or_else(foreign_handle)?;
        let request = delivery::Request::ChangeInvisible { topic, group, handle, invisible_ms };
        Ok(self.ask(request, deadline, |_| Some(Reply::Done(Empty {}))))
    }
}

fn codec_for(topic: &str, group: &str) -> Result<HandleCodec, Failure> {
    names::check_topic(topic)?;
    names::check_group(group)?;
    Ok(HandleCodec::new(topic, group))
}

fn check_invisible(invisible_ms: u64, allowed: RangeInclusive<u64>) -> Result<(), Failure> {
    if allowed.contains(&invisible_ms) {
        return Ok(());
    }
    let problem =
        format!("the invisible time is {invisible_ms} ms; give {} ms to 12 hours", allowed.start());
    Err(Failure::new(Code::IllegalInvisibleTime, problem))
}

fn foreign_handle() -> Failure {
    Failure::new(
        Code::InvalidReceiptHandle,
        "this receipt handle was not given out for this topic and group; pass a delivery's handle unchanged",
    )
}

/// A damaged record holds up no other: it is left out, and returns when its lease runs out.
fn received(reply: delivery::Reply, codec: HandleCodec) -> Result<Reply, Failure> {
    let delivery::Reply::Received(leased) = reply else { return Err(unexpected_reply()) };
    let (mut deliveries, mut damaged) = (Vec::with_capacity(leased.len()), None);
    for delivery::Delivery { handle, attempt, at, record } in leased {
        let Some(StoredRecord { record: Record::Published { stored_ms, .. }, content }) =
            StoredRecord::parse(&record)
        else {
            tracing::error!(position = at.position, "the master's log holds a damaged message");
            damaged = Some(at.position);
            continue;
        };
        deliveries.push(Delivery {
            message: content,
            receipt_handle: codec.encode(handle),
            queue: handle.slot.queue.into(),
            offset: handle.slot.offset,
            attempt,
            stored_at_ms: stored_ms,
        });
    }
    match damaged.filter(|_| deliveries.is_empty()) {
        None => Ok(Reply::Received(Received { deliveries })),
        Some(position) => Err(Failure::new(
            Code::Corrupt,
            format!(
                "the master's log is damaged at position {position}; stop that broker, so that another takes over"
            ),
        )),
    }
}
