//! ReceiveMessage.

use std::time::Duration;

use futures_util::{Stream, StreamExt, stream};
use gimbal_broker::Deadline;
use gimbal_proto::limits::MAX_WAIT_MS;
use gimbal_proto::rocketmq::receive_message_response::Content;
use gimbal_proto::rocketmq::{
    Code, ReceiveMessageRequest, ReceiveMessageResponse, Resource, Status,
};
use gimbal_proto::v1::{Confirm, Delivery, Hold, Nack, Receive, Reply, Request};

use super::caller::Caller;
use super::held::{Held, UNCONFIRMED_MS};
use super::{filter, lease, outgoing, push, quirks, reply, status, time};
use crate::grpc::{self, HttpResponse};
use crate::{DEFAULT_HOLD, MAX_HOLD};

pub async fn receive(caller: Caller, request: ReceiveMessageRequest) -> HttpResponse {
    let topic = request.message_queue.as_ref().and_then(|queue| queue.topic.as_ref());
    // A simple consumer's application is told.
    let of_push = request
        .auto_renew
        .then(|| [request.group.as_ref(), topic].map(|it| caller.unchecked_name(it)));
    let answer = answer(&caller, request).await;
    if let (Some([group, topic]), Err(refusal)) = (&of_push, &answer) {
        caller.report_refusal(group, topic, refusal);
    }
    answer.unwrap_or_else(|refusal| reply(status_frame(caller.status(Some(refusal)))))
}

pub fn status_frame(status: Status) -> ReceiveMessageResponse {
    ReceiveMessageResponse { content: Some(Content::Status(status)) }
}

async fn answer(caller: &Caller, request: ReceiveMessageRequest) -> Result<HttpResponse, Status> {
    let named = request.message_queue.as_ref().and_then(|queue| queue.topic.clone());
    let topic = caller.topic_name(named.as_ref())?;
    let group = caller.group_name(request.group.as_ref())?;
    let echoed = caller.echo(named.unwrap_or_default());
    let is_push = request.auto_renew;
    let mut receive = Receive {
        topic: topic.clone(),
        group: group.clone(),
        client_id: caller.client_id.clone(),
        ..terms(request, caller.timeout)?
    };
    if caller.language.keeps_to_one_connection() {
        receive.instance = caller.gateway.link.id();
    }
    if is_push {
        let fifo =
            caller.gateway.clients.with(&caller.client_id, |it| it.started_in_fifo).flatten();
        let group = caller.group(&receive.group);
        if push::takes_one_at_a_time(caller.language, &group, fifo == Some(true)) {
            receive.max_messages = 1;
        }
    }
    let attempt_id = receive.attempt_id.clone();
    let (broker, link) = (caller.gateway.broker.clone(), caller.gateway.link.clone());
    link.note_poll(&caller.client_id, &topic, &attempt_id);

    let wait = Duration::from_millis(receive.wait_ms.into());
    let Reply::Received(received) = caller.call_waiting(Request::Receive(receive), wait).await?
    else {
        return Err(status::unexpected_reply());
    };
    let held = received.deliveries.first().filter(|_| is_push).map(|first| Held {
        sequel: link.sequel(&caller.client_id, &topic, attempt_id),
        confirm: Confirm {
            topic: topic.clone(),
            group: group.clone(),
            receipt_handle: first.receipt_handle.clone(),
        },
        gives_up_at: caller.timeout.map(|it| caller.arrival.deadline(it.min(MAX_HOLD)).at),
        broker: broker.clone(),
        link,
    });
    // A timed lease runs out, but a held one would last as long as the client.
    let give_back = move |receipt_handle| {
        if is_push {
            let (topic, group) = (topic.clone(), group.clone());
            let nack = Nack { topic, group, receipt_handle, give_up: false };
            drop(broker.call(Request::Nack(nack), Deadline::after(DEFAULT_HOLD)));
        }
    };
    let frames = frames(echoed, received.deliveries, caller.language.max_frame_bytes(), give_back);
    let response = grpc::respond(frames.map(Ok));
    Ok(match held {
        Some(held) => held.confirm_on_arrival(response),
        None => response,
    })
}

/// All of a receive but the names in it.
fn terms(request: ReceiveMessageRequest, timeout: Option<Duration>) -> Result<Receive, Status> {
    if request.batch_size < 1 {
        return Err(Status::new(Code::BadRequest, "the batch size is below 1: ask for 1 or more"));
    }
    let wait = match request.long_polling_timeout {
        Some(wait) => Duration::from_millis(time::millis(wait).unwrap_or(0)),
        None => quirks::implied_wait(timeout),
    };
    let (hold, invisible_ms) = match request.auto_renew {
        true => (Hold::OnceConfirmed, UNCONFIRMED_MS),
        false => (Hold::Timed, lease::invisible_ms(request.invisible_duration)?),
    };
    Ok(Receive {
        max_messages: request.batch_size.unsigned_abs(),
        invisible_ms,
        wait_ms: wait.as_millis().min(MAX_WAIT_MS.into()) as u32,
        attempt_id: request.attempt_id.unwrap_or_default(),
        filter: request.filter_expression.map(filter::translate).transpose()?,
        hold: hold.into(),
        ..Receive::default()
    })
}

/// The messages, then the time (Python drops a batch without it), then the status. C++ takes a
/// poll that is OK and empty for a broken connection, so that is MESSAGE_NOT_FOUND, as on RocketMQ.
///
/// Each message is made when the client has room for it, as a body may expand a thousandfold.
fn frames(
    topic: Resource,
    deliveries: Vec<Delivery>,
    max_frame_bytes: Option<usize>,
    give_back: impl Fn(String),
) -> impl Stream<Item = ReceiveMessageResponse> {
    let start = Some((deliveries.into_iter(), topic, give_back, false));
    let contents = stream::unfold(start, move |state| async move {
        let (mut deliveries, topic, give_back, delivered) = state?;
        let mut status = Status::new(Code::MessageNotFound, "no new message");
        while let Some(delivery) = deliveries.next() {
            let (queue, offset) = (delivery.queue, delivery.offset);
            let (receipt_handle, encoded) =
                (delivery.receipt_handle.clone(), delivery.message.clone());
            let content = outgoing::delivered(&topic, delivery).map(Content::Message);
            match content.and_then(|content| check_size(content, max_frame_bytes)) {
                Ok(message) => {
                    let rest = Some((deliveries, topic, give_back, true));
                    return Some((vec![message], rest));
                }
                // It will return, and its key's followers after it. Nothing else is held up.
                Err(refusal) => {
                    let (topic, cause) = (&topic.name, &refusal.message);
                    tracing::warn!(topic, queue, offset, cause, "cannot deliver a message");
                    give_back(receipt_handle);
                    if let Some(key) = outgoing::key(encoded) {
                        let is_free = |it: &Delivery| {
                            outgoing::key(it.message.clone()).as_ref() != Some(&key)
                        };
                        deliveries = Vec::from_iter(deliveries.filter(is_free)).into_iter();
                    }
                    status = Status::new(Code::MessageCorrupted, refusal.message);
                }
            }
        }
        if delivered {
            status = status::ok();
            // The pause puts the ending in a chunk of its own, which flow control holds back until
            // the messages are out. So a reply that completes has left this node.
            tokio::task::yield_now().await;
        }
        Some((vec![Content::DeliveryTimestamp(time::now()), Content::Status(status)], None))
    });
    contents.flat_map(stream::iter).map(|content| ReceiveMessageResponse { content: Some(content) })
}

fn check_size(content: Content, max_bytes: Option<usize>) -> Result<Content, Status> {
    let Some(max_bytes) = max_bytes.filter(|max| content.encoded_len() > *max) else {
        return Ok(content);
    };
    let cause = format!(
        "a message takes {} bytes with its envelope, and this client reads at most {max_bytes}: \
         send smaller ones, or read it with another client",
        content.encoded_len()
    );
    Err(Status::new(Code::MessageCorrupted, cause))
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;

    use bytes::Bytes;
    use gimbal_proto::v1::{self, Codec};
    use prost::Message as _;

    use super::*;
    use crate::body_tests::gzip;

    fn compressed(body: Bytes) -> Delivery {
        let stored = v1::Message { body, codec: Codec::Gzip.into(), ..v1::Message::default() };
        Delivery { message: stored.encode_to_vec().into(), attempt: 1, ..Delivery::default() }
    }

    async fn transcript(deliveries: Vec<Delivery>) -> Vec<String> {
        let lines = RefCell::new(Vec::new());
        let write = |line| lines.borrow_mut().push(line);
        let describe = |frame: ReceiveMessageResponse| match frame.content.unwrap() {
            Content::Message(message) => String::from_utf8(message.body.into()).unwrap(),
            Content::DeliveryTimestamp(_) => "time".to_owned(),
            Content::Status(status) => status.code.to_string(),
        };
        let frames =
            frames(Resource::default(), deliveries, Some(1000), |_| write("given back".into()));
        frames.map(describe).map(write).count().await;
        lines.take()
    }

    #[tokio::test]
    async fn an_empty_poll_says_so_and_has_a_time() {
        assert_eq!(transcript(vec![]).await, ["time", "40401"]);
    }

    #[tokio::test]
    async fn an_unreadable_message_holds_up_no_other_and_is_reported_when_alone() {
        let (good, bad) = (compressed(gzip(b"good")), compressed("bad".into()));
        let both = transcript(vec![bad.clone(), good]).await;
        assert_eq!(both, ["given back", "good", "time", "20000"]);
        assert_eq!(transcript(vec![bad]).await, ["given back", "time", "40016"]);
    }

    #[tokio::test]
    async fn a_message_too_large_for_its_client_costs_no_other_an_attempt() {
        let batch = vec![compressed(gzip(&[b'x'; 1000])), compressed(gzip(b"small"))];
        assert_eq!(transcript(batch).await, ["given back", "small", "time", "20000"]);
    }

    #[tokio::test]
    async fn an_unreadable_message_is_not_overtaken_by_its_key() {
        let keyed = |key: &str, body| {
            let (message_group, codec) = (key.into(), Codec::Gzip.into());
            let stored = v1::Message { body, codec, message_group, ..v1::Message::default() };
            Delivery { message: stored.encode_to_vec().into(), ..Delivery::default() }
        };
        let batch =
            vec![keyed("a", "bad".into()), keyed("a", gzip(b"a2")), keyed("b", gzip(b"b1"))];
        assert_eq!(transcript(batch).await, ["given back", "b1", "time", "20000"]);
    }

    #[test]
    fn a_push_poll_needs_no_invisible_time_and_is_held_once_confirmed() {
        let poll = |auto_renew| {
            let request = ReceiveMessageRequest {
                batch_size: 1,
                auto_renew,
                ..ReceiveMessageRequest::default()
            };
            terms(request, None)
        };
        let pushed = poll(true).unwrap();
        assert_eq!((pushed.hold(), pushed.invisible_ms), (Hold::OnceConfirmed, 10_000));
        assert_eq!(poll(false).unwrap_err().code, 40011);
    }
}
