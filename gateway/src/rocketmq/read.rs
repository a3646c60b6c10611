//! Reads and decodes requests. Two bytes on the wire can decode to hundreds in memory, so whatever
//! repeats is counted or capped first.

use std::time::Duration;

use bytes::Bytes;
use gimbal_proto::limits::{MAX_BATCH_MESSAGES, MAX_FRAME_BYTES};
use gimbal_proto::rocketmq::{self as v2, Code, Status};
use http_body_util::BodyExt;
use prost::Message;
use tokio::time::timeout_at;

use super::caller::Caller;
use crate::grpc::{self, HttpRequest};

/// Room for a receive with the longest filter.
const MAX_SMALL_BYTES: usize = 256 << 10;
const MAX_ACK_BYTES: usize = 4 << 20;
/// All of a message but its body.
const MAX_ENVELOPE_BYTES: usize = 64 << 10;

/// A request that holds neither messages nor a list of handles.
pub async fn small<Q: Message + Default>(
    caller: &Caller,
    request: HttpRequest,
) -> Result<Q, Status> {
    decode(frame(caller, request, MAX_SMALL_BYTES, Code::PayloadTooLarge).await?)
}

pub async fn ack(caller: &Caller, request: HttpRequest) -> Result<v2::AckMessageRequest, Status> {
    #[derive(Message)]
    struct Census {
        #[prost(message, repeated, tag = "3")]
        entries: Vec<()>,
    }
    let frame = frame(caller, request, MAX_ACK_BYTES, Code::PayloadTooLarge).await?;
    let count = decode::<Census>(frame.clone())?.entries.len();
    if !(1..=MAX_BATCH_MESSAGES).contains(&count) {
        let code = if count == 0 { Code::BadRequest } else { Code::PayloadTooLarge };
        let cause = format!("the request has {count} handles: give 1 to {MAX_BATCH_MESSAGES}");
        return Err(Status::new(code, cause));
    }
    decode(frame)
}

/// The messages of a send, each still to be decoded by [`message`].
pub async fn send(caller: &Caller, request: HttpRequest) -> Result<Vec<Bytes>, Status> {
    #[derive(Message)]
    struct Census {
        #[prost(message, repeated, tag = "1")]
        messages: Vec<()>,
    }
    #[derive(Message)]
    struct Undecoded {
        #[prost(bytes = "bytes", repeated, tag = "1")]
        messages: Vec<Bytes>,
    }
    let frame = frame(caller, request, MAX_FRAME_BYTES, Code::MessageBodyTooLarge).await?;
    if decode::<Census>(frame.clone())?.messages.len() > MAX_BATCH_MESSAGES {
        let cause = format!("a send holds more than {MAX_BATCH_MESSAGES} messages: split it");
        return Err(Status::new(Code::PayloadTooLarge, cause));
    }
    Ok(decode::<Undecoded>(frame)?.messages)
}

pub fn message(encoded: Bytes) -> Result<v2::Message, Status> {
    #[derive(Message)]
    struct BodyOnly {
        #[prost(bytes = "bytes", tag = "4")]
        body: Bytes,
    }
    if encoded.len() - decode::<BodyOnly>(encoded.clone())?.body.len() > MAX_ENVELOPE_BYTES {
        let kib = MAX_ENVELOPE_BYTES >> 10;
        let cause =
            format!("a message has over {kib} KiB outside its body: move data into the body");
        return Err(Status::new(Code::MessagePropertiesTooLarge, cause));
    }
    decode(encoded)
}

pub fn decode<Q: Message + Default>(frame: Bytes) -> Result<Q, Status> {
    Q::decode(frame).map_err(|error| Status::new(Code::BadRequest, error.to_string()))
}

async fn frame(
    caller: &Caller,
    request: HttpRequest,
    max_bytes: usize,
    too_large: Code,
) -> Result<Bytes, Status> {
    let chunks = request.into_body().into_data_stream();
    let read = grpc::first_frame(chunks, max_bytes, caller.gateway.read_budget.clone());
    let frame = timeout_at(caller.deadline(Duration::ZERO).at, read).await;
    caller.check_identified()?;
    let Ok(frame) = frame else {
        let cause = "the request did not arrive within its timeout: allow longer or send less";
        return Err(Status::new(Code::HaNotAvailable, cause));
    };
    let frame = frame.map_err(|error| refusal(&error, max_bytes, too_large))?;
    frame.ok_or_else(|| Status::new(Code::BadRequest, "the call carries no request"))
}

fn refusal(error: &tonic::Status, max_bytes: usize, too_large: Code) -> Status {
    match error.code() {
        tonic::Code::OutOfRange => {
            let cause = format!("the request is over {} KiB: send less at once", max_bytes >> 10);
            Status::new(too_large, cause)
        }
        tonic::Code::ResourceExhausted => {
            let cause = "this broker is reading too many large requests at once: try again";
            Status::new(Code::HaNotAvailable, cause)
        }
        _ => Status::new(Code::BadRequest, error.message()),
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use futures_util::{FutureExt, StreamExt, stream};
    use tokio::sync::Semaphore;

    use super::*;

    #[test]
    fn unfinished_reads_share_one_budget_and_give_it_back_but_small_ones_need_none() {
        const LARGE: usize = grpc::UNCHARGED_BYTES + 95;
        let budget = Arc::new(Semaphore::new(99));
        let read = |length: usize, arrived: usize| {
            let header = [&[0][..], &(length as u32).to_be_bytes()].concat();
            let chunks = [header, vec![7; arrived]].map(|it| Ok(it.into()));
            let chunks = stream::iter(chunks).chain(stream::pending());
            grpc::first_frame(chunks, LARGE, budget.clone()).boxed()
        };
        let finish = |length| read(length, length).now_or_never().unwrap();
        let mut stalled = read(LARGE, LARGE - 1);
        assert!((&mut stalled).now_or_never().is_none());
        assert_eq!(budget.available_permits(), 0);
        let error = finish(LARGE - 1).unwrap_err();
        assert_eq!(refusal(&error, LARGE, Code::PayloadTooLarge).code, 50002);
        assert_eq!(finish(1000).unwrap().unwrap(), vec![7; 1000]);

        drop(stalled);
        assert_eq!(finish(LARGE - 1).unwrap().unwrap().len(), LARGE - 1);
        assert_eq!(budget.available_permits(), 99);
    }
}
