//! `apache.rocketmq.v2.MessagingService`, with one module for each flow.
//!
//! No call depends on an earlier one, so any node serves a client that has just moved to it.

mod body;
mod caller;
mod lease;
mod names;
mod quirks;
mod receive;
mod route;
mod send;
mod session;
mod status;
mod time;

use bytes::Bytes;
use futures_util::stream;
use gimbal_proto::limits::{MAX_BATCH_MESSAGES, MAX_FRAME_BYTES};
use gimbal_proto::rocketmq::{self as v2, Code, Status};
use prost::Message;

use self::caller::Caller;
use self::status::Unbuilt;
use crate::Gateway;
use crate::grpc::{self, HttpRequest, HttpResponse};

/// The cap on every request but a send.
const MAX_REQUEST_BYTES: usize = 4 << 20;

pub async fn answer(gateway: Gateway, method: &str, request: HttpRequest) -> HttpResponse {
    let caller = Caller::new(gateway, request.headers());
    match method {
        "QueryRoute" => unary(caller, request, route::query).await,
        "Telemetry" => session::telemetry(caller, request),
        "Heartbeat" => unary(caller, request, session::heartbeat).await,
        "NotifyClientTermination" => unary(caller, request, session::terminate).await,
        "SendMessage" => match read_send(&caller, request).await {
            Ok(request) => reply(send::send(caller, request).await),
            Err(status) => refuse::<v2::SendMessageResponse>(status),
        },
        "ReceiveMessage" => match read(&caller, request).await {
            Ok(request) => receive::receive(caller, request).await,
            Err(status) => reply(receive::status_frame(status)),
        },
        "AckMessage" => unary(caller, request, lease::ack).await,
        "ChangeInvisibleDuration" => unary(caller, request, lease::change_invisible).await,

        "QueryAssignment" => refuse::<v2::QueryAssignmentResponse>(Unbuilt::Push.into()),
        "ForwardMessageToDeadLetterQueue" => {
            refuse::<v2::ForwardMessageToDeadLetterQueueResponse>(Unbuilt::DeadLetters.into())
        }
        "EndTransaction" => refuse::<v2::EndTransactionResponse>(Unbuilt::Transactions.into()),
        "RecallMessage" => refuse::<v2::RecallMessageResponse>(Unbuilt::Recall.into()),
        "SyncLiteSubscription" => refuse::<v2::SyncLiteSubscriptionResponse>(Unbuilt::Lite.into()),
        "PullMessage" => reply(v2::PullMessageResponse {
            content: Some(v2::pull_message_response::Content::Status(Unbuilt::Pull.into())),
        }),
        "UpdateOffset" => refuse::<v2::UpdateOffsetResponse>(Unbuilt::Pull.into()),
        "GetOffset" => refuse::<v2::GetOffsetResponse>(Unbuilt::Pull.into()),
        "QueryOffset" => refuse::<v2::QueryOffsetResponse>(Unbuilt::Pull.into()),
        _ => grpc::unknown_method(),
    }
}

async fn unary<Q, R, F>(
    caller: Caller,
    request: HttpRequest,
    flow: impl FnOnce(Caller, Q) -> F,
) -> HttpResponse
where
    Q: Message + Default,
    R: Response,
    F: Future<Output = R>,
{
    match read(&caller, request).await {
        Ok(request) => reply(flow(caller, request).await),
        Err(status) => refuse::<R>(status),
    }
}

async fn read<Q: Message + Default>(caller: &Caller, request: HttpRequest) -> Result<Q, Status> {
    decode(read_frame(caller, request, MAX_REQUEST_BYTES, Code::PayloadTooLarge).await?)
}

async fn read_send(
    caller: &Caller,
    request: HttpRequest,
) -> Result<v2::SendMessageRequest, Status> {
    let frame = read_frame(caller, request, MAX_FRAME_BYTES, Code::MessageBodyTooLarge).await?;
    if grpc::count_first_field(&frame) > MAX_BATCH_MESSAGES {
        let cause = format!("a send holds more than {MAX_BATCH_MESSAGES} messages: split it");
        return Err(Status::new(Code::PayloadTooLarge, cause));
    }
    decode(frame)
}

async fn read_frame(
    caller: &Caller,
    request: HttpRequest,
    max_bytes: usize,
    too_large: Code,
) -> Result<Bytes, Status> {
    let frame = grpc::frames(request, max_bytes).message().await;
    caller.check_identified()?;
    match frame {
        Ok(Some(frame)) => Ok(frame),
        Ok(None) => Err(Status::new(Code::BadRequest, "the call carries no request")),
        Err(error) if error.code() == tonic::Code::OutOfRange => {
            let cause = format!("the request is over {} MiB: send less at once", max_bytes >> 20);
            Err(Status::new(too_large, cause))
        }
        Err(error) => Err(Status::new(Code::BadRequest, error.message())),
    }
}

fn decode<Q: Message + Default>(frame: Bytes) -> Result<Q, Status> {
    Q::decode(frame).map_err(|error| Status::new(Code::BadRequest, error.to_string()))
}

fn reply(response: impl Message + 'static) -> HttpResponse {
    grpc::respond(stream::iter([Ok(response)]))
}

fn refuse<R: Response>(status: Status) -> HttpResponse {
    reply(R::of(status))
}

trait Response: Message + 'static {
    /// A response that carries nothing but its status.
    fn of(status: Status) -> Self;
}

macro_rules! responses {
    ($($name:ident),* $(,)?) => {$(
        impl Response for v2::$name {
            fn of(status: Status) -> Self {
                let mut response = Self::default();
                response.status = Some(status);
                response
            }
        }
    )*};
}

responses!(
    AckMessageResponse,
    ChangeInvisibleDurationResponse,
    EndTransactionResponse,
    ForwardMessageToDeadLetterQueueResponse,
    GetOffsetResponse,
    HeartbeatResponse,
    NotifyClientTerminationResponse,
    QueryAssignmentResponse,
    QueryOffsetResponse,
    QueryRouteResponse,
    RecallMessageResponse,
    SendMessageResponse,
    SyncLiteSubscriptionResponse,
    TelemetryCommand,
    UpdateOffsetResponse,
);
