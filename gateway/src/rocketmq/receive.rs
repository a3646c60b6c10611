//! ReceiveMessage.

use std::time::Duration;
use std::{iter, mem};

use futures_util::stream;
use gimbal_proto::limits::MAX_WAIT_MS;
use gimbal_proto::rocketmq::receive_message_response::Content;
use gimbal_proto::rocketmq::{
    Code, Encoding, FilterExpression, FilterType, Message, MessageType, ReceiveMessageRequest,
    ReceiveMessageResponse, Resource, Status, SystemProperties,
};
use gimbal_proto::v1::{self, Delivery, Receive, Reply, Request};

use super::caller::Caller;
use super::read::decode;
use super::status::{self, Unbuilt};
use super::{body, lease, names, quirks, reply, time};
use crate::grpc::{self, HttpResponse};

pub async fn receive(caller: Caller, request: ReceiveMessageRequest) -> HttpResponse {
    let topic = request.message_queue.as_ref().and_then(|queue| queue.topic.clone());
    let topic = caller.echo(topic.unwrap_or_default());
    match take_leases(&caller, request).await {
        Ok(deliveries) => grpc::respond(stream::iter(frames(topic, deliveries).map(Ok))),
        Err(refusal) => reply(status_frame(caller.status(Some(refusal)))),
    }
}

pub fn status_frame(status: Status) -> ReceiveMessageResponse {
    ReceiveMessageResponse { content: Some(Content::Status(status)) }
}

async fn take_leases(
    caller: &Caller,
    request: ReceiveMessageRequest,
) -> Result<Vec<Delivery>, Status> {
    let receive = to_receive(request, caller.timeout)?;
    let wait = Duration::from_millis(receive.wait_ms.into());
    match caller.call_waiting(Request::Receive(receive), wait).await? {
        Reply::Received(received) => Ok(received.deliveries),
        _ => Err(status::unexpected_reply()),
    }
}

fn to_receive(
    request: ReceiveMessageRequest,
    timeout: Option<Duration>,
) -> Result<Receive, Status> {
    if request.auto_renew {
        return Err(Unbuilt::Push.into());
    }
    check_filter(&request.filter_expression.unwrap_or_default())?;
    if request.batch_size < 1 {
        return Err(Status::new(Code::BadRequest, "the batch size is below 1: ask for 1 or more"));
    }
    let wait = match request.long_polling_timeout.map(time::millis) {
        Some(Some(millis)) => Duration::from_millis(millis),
        Some(None) => {
            let cause = "the long-polling time is negative: give 0 or more";
            return Err(Status::new(Code::IllegalPollingTime, cause));
        }
        None => quirks::implied_wait(timeout),
    };
    Ok(Receive {
        topic: names::topic(request.message_queue.unwrap_or_default().topic.as_ref())?,
        group: names::group(request.group.as_ref())?,
        max_messages: request.batch_size.unsigned_abs(),
        invisible_ms: lease::invisible_ms(request.invisible_duration)?,
        wait_ms: wait.as_millis().min(MAX_WAIT_MS.into()) as u32,
        attempt_id: request.attempt_id.unwrap_or_default(),
        start: None,
    })
}

fn check_filter(filter: &FilterExpression) -> Result<(), Status> {
    match (FilterType::try_from(filter.r#type), filter.expression.trim()) {
        (Ok(FilterType::Unspecified | FilterType::Tag), "" | "*") => Ok(()),
        (Ok(_), _) => Err(Unbuilt::Filters.into()),
        (Err(_), _) => {
            Err(Status::new(Code::IllegalFilterExpression, "the filter type is unknown: use TAG"))
        }
    }
}

/// The messages, then the time (Python drops a batch without it), then the status. An empty poll
/// is OK, since Go reports MESSAGE_NOT_FOUND as an error.
///
/// Each message is made when the client has room for it, as a body may expand a thousandfold.
fn frames(
    topic: Resource,
    deliveries: Vec<Delivery>,
) -> impl Iterator<Item = ReceiveMessageResponse> {
    let mut deliveries = deliveries.into_iter();
    let (mut delivered, mut status) = (false, status::ok());
    let mut ending = None;
    let contents = iter::from_fn(move || {
        for delivery in deliveries.by_ref() {
            let (queue, offset) = (delivery.queue, delivery.offset);
            match to_delivered(&topic, delivery) {
                Ok(message) => {
                    delivered = true;
                    return Some(Content::Message(message));
                }
                // It stays leased and will return. The rest of the batch is not held up.
                Err(refusal) => {
                    let (topic, cause) = (&topic.name, &refusal.message);
                    tracing::warn!(topic, queue, offset, cause, "cannot deliver a message");
                    status = Status::new(Code::MessageCorrupted, refusal.message);
                }
            }
        }
        let ending = ending.get_or_insert_with(|| {
            let status = if delivered { status::ok() } else { mem::take(&mut status) };
            [Content::DeliveryTimestamp(time::now()), Content::Status(status)].into_iter()
        });
        ending.next()
    });
    contents.map(|content| ReceiveMessageResponse { content: Some(content) })
}

fn to_delivered(topic: &Resource, delivery: Delivery) -> Result<Message, Status> {
    let stored: v1::Message = decode(delivery.message)?;
    let body = body::expand(&stored.body, stored.codec())?;
    let filled = |text: String| (!text.is_empty()).then_some(text);
    let born_at_ms = if stored.born_at_ms == 0 { delivery.stored_at_ms } else { stored.born_at_ms };
    let system = SystemProperties {
        tag: filled(stored.tag),
        keys: stored.keys,
        message_id: stored.id,
        body_digest: Some(quirks::body_digest(&body)),
        body_encoding: Encoding::Identity.into(),
        message_type: MessageType::Normal.into(),
        born_timestamp: Some(time::timestamp(born_at_ms)),
        born_host: stored.born_host,
        store_timestamp: Some(time::timestamp(delivery.stored_at_ms)),
        receipt_handle: Some(delivery.receipt_handle),
        queue_id: delivery.queue as i32,
        queue_offset: Some(delivery.offset as i64),
        delivery_attempt: Some(delivery.attempt.try_into().unwrap_or(i32::MAX)),
        trace_context: filled(stored.trace_context),
        ..SystemProperties::default()
    };
    Ok(Message {
        topic: Some(topic.clone()),
        user_properties: stored.properties.into_iter().map(|it| (it.name, it.value)).collect(),
        system_properties: Some(system),
        body,
    })
}

#[cfg(test)]
mod tests {
    use bytes::Bytes;
    use gimbal_proto::v1::Codec;
    use prost::Message as _;

    use super::*;
    use crate::rocketmq::body::tests::gzip;

    fn compressed(body: Bytes) -> Delivery {
        let stored = v1::Message { body, codec: Codec::Gzip.into(), ..v1::Message::default() };
        Delivery { message: stored.encode_to_vec().into(), attempt: 1, ..Delivery::default() }
    }

    fn transcript(deliveries: Vec<Delivery>) -> Vec<String> {
        let describe = |frame: ReceiveMessageResponse| match frame.content.unwrap() {
            Content::Message(message) => String::from_utf8(message.body.into()).unwrap(),
            Content::DeliveryTimestamp(_) => "time".to_owned(),
            Content::Status(status) => status.code.to_string(),
        };
        frames(Resource::default(), deliveries).map(describe).collect()
    }

    #[test]
    fn an_empty_poll_is_ok_and_has_a_time() {
        assert_eq!(transcript(vec![]), ["time", "20000"]);
    }

    #[test]
    fn a_compressed_body_is_expanded_and_digested_as_delivered() {
        let message = to_delivered(&Resource::default(), compressed(gzip(b"abc"))).unwrap();
        let system = message.system_properties.unwrap();
        assert_eq!((&message.body[..], system.body_encoding()), (&b"abc"[..], Encoding::Identity));
        assert_eq!(system.body_digest, Some(quirks::body_digest(b"abc")));
    }

    #[test]
    fn an_unreadable_message_holds_up_no_other_and_is_reported_when_alone() {
        let (good, bad) = (compressed(gzip(b"good")), compressed("bad".into()));
        assert_eq!(transcript(vec![bad.clone(), good]), ["good", "time", "20000"]);
        assert_eq!(transcript(vec![bad]), ["time", "40016"]);
    }

    #[test]
    fn only_the_filter_that_matches_everything_is_accepted() {
        let code = |r#type, expression: &str| {
            let filter = FilterExpression { r#type, expression: expression.into() };
            check_filter(&filter).err().map(|status| status.code)
        };
        assert_eq!([code(0, ""), code(1, "*"), code(1, " * ")], [None; 3]);
        assert_eq!([code(1, "paid"), code(2, "a > 1"), code(2, "*")], [Some(50100); 3]);
        assert_eq!(code(9, "*"), Some(40010));
    }
}
