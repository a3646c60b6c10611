//! What a consumer does with a message that it holds: AckMessage, ChangeInvisibleDuration and
//! ForwardMessageToDeadLetterQueue.

use gimbal_proto::rocketmq::{
    AckMessageEntry, AckMessageRequest, AckMessageResponse, AckMessageResultEntry,
    ChangeInvisibleDurationRequest, ChangeInvisibleDurationResponse, Code,
    ForwardMessageToDeadLetterQueueRequest, ForwardMessageToDeadLetterQueueResponse, Status,
};
use gimbal_proto::v1::{Ack, ChangeInvisible, Nack, RefusedHandle, Reply, Request};

use super::caller::Caller;
use super::status::{self, Unbuilt};
use super::{Response, push, time};

pub async fn ack(caller: Caller, request: AckMessageRequest) -> AckMessageResponse {
    let count = request.entries.len();
    let (refused, refusal) = match settle(&caller, &request).await {
        Ok(refused) => (refused, None),
        Err(refusal) => (Vec::new(), Some(refusal)),
    };
    let mut statuses = vec![caller.status(refusal); count];
    for RefusedHandle { index, failure } in refused {
        if let Some(status) = statuses.get_mut(index as usize) {
            *status = caller.status(Some(status::of_failure(failure.unwrap_or_default())));
        }
    }
    let status = Some(overall(&statuses));
    let result = |(entry, status): (AckMessageEntry, Status)| AckMessageResultEntry {
        message_id: entry.message_id,
        receipt_handle: entry.receipt_handle,
        status: Some(status),
    };
    let entries = request.entries.into_iter().zip(statuses).map(result).collect();
    AckMessageResponse { status, entries }
}

/// Always returns the handle: clients overwrite theirs with the reply's, even after a failure.
pub async fn change_invisible(
    caller: Caller,
    request: ChangeInvisibleDurationRequest,
) -> ChangeInvisibleDurationResponse {
    let status = Some(caller.status(change(&caller, &request).await.err()));
    ChangeInvisibleDurationResponse { status, receipt_handle: request.receipt_handle }
}

/// The group decides what becomes of the message: it may be parked or retried instead. A stale
/// handle is OK, since clients repeat this call after any other answer, for ever.
pub async fn give_up(
    caller: Caller,
    request: ForwardMessageToDeadLetterQueueRequest,
) -> ForwardMessageToDeadLetterQueueResponse {
    let refusal = nack(&caller, request).await.err();
    let refusal = refusal.filter(|status| status.code() != Code::InvalidReceiptHandle);
    Response::of(caller.status(refusal))
}

pub fn invisible_ms(duration: Option<prost_types::Duration>) -> Result<u64, Status> {
    duration.and_then(time::millis).ok_or_else(|| {
        let cause = "the invisible time is missing or negative: give the time that the work needs";
        Status::new(Code::IllegalInvisibleTime, cause)
    })
}

async fn settle(
    caller: &Caller,
    request: &AckMessageRequest,
) -> Result<Vec<RefusedHandle>, Status> {
    if request.entries.iter().any(|entry| !entry.lite_topic().is_empty()) {
        return Err(Unbuilt::Lite.into());
    }
    let ack = Ack {
        topic: caller.topic_name(request.topic.as_ref())?,
        group: caller.group_name(request.group.as_ref())?,
        receipt_handles: request.entries.iter().map(|it| it.receipt_handle.clone()).collect(),
    };
    match caller.call(Request::Ack(ack)).await? {
        Reply::Acked(acked) => Ok(acked.refused),
        _ => Err(status::unexpected_reply()),
    }
}

async fn change(caller: &Caller, request: &ChangeInvisibleDurationRequest) -> Result<(), Status> {
    if request.suspend() || !request.lite_topic().is_empty() {
        return Err(Unbuilt::Lite.into());
    }
    let change = ChangeInvisible {
        topic: caller.topic_name(request.topic.as_ref())?,
        group: caller.group_name(request.group.as_ref())?,
        receipt_handle: request.receipt_handle.clone(),
        invisible_ms: invisible_ms(request.invisible_duration)?,
    };
    match caller.call(Request::ChangeInvisible(change)).await? {
        Reply::Done(_) => Ok(()),
        _ => Err(status::unexpected_reply()),
    }
}

async fn nack(
    caller: &Caller,
    request: ForwardMessageToDeadLetterQueueRequest,
) -> Result<(), Status> {
    if !request.lite_topic().is_empty() {
        return Err(Unbuilt::Lite.into());
    }
    let group = caller.group_name(request.group.as_ref())?;
    let nack = Nack {
        topic: caller.topic_name(request.topic.as_ref())?,
        give_up: push::may_give_up(request.max_delivery_attempts, &caller.group(&group)),
        group,
        receipt_handle: request.receipt_handle,
    };
    caller.call(Request::Nack(nack)).await.map(drop)
}

fn overall(statuses: &[Status]) -> Status {
    match statuses {
        [first, rest @ ..] if rest.iter().all(|other| other.code == first.code) => first.clone(),
        _ => Status::new(Code::MultipleResults, "some handles were refused: see each entry"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_overall_status_is_the_common_one_or_says_that_they_differ() {
        let stale = Status::new(Code::InvalidReceiptHandle, "stale");
        assert_eq!(overall(&[status::ok(), status::ok()]), status::ok());
        assert_eq!(overall(&[stale.clone(), stale.clone()]), stale);
        assert_eq!(overall(&[status::ok(), stale]).code(), Code::MultipleResults);
    }
}
