//! `apache.rocketmq.v2.MessagingService`, with one module for each flow.
//!
//! No call depends on an earlier one, so any node serves a client that has just moved to it.

mod admission;
mod caller;
mod checks;
mod clients;
mod digest;
mod filter;
mod held;
mod lease;
mod names;
mod node_ips;
mod outgoing;
mod push;
mod quirks;
mod read;
mod receive;
mod route;
mod send;
mod session;
mod standby;
mod status;
mod telemetry;
mod time;
mod withheld;

use futures_util::stream;
use gimbal_proto::namespace;
use gimbal_proto::rocketmq::{self as v2, Status};
use prost::Message;

use self::admission::Admission;
use self::caller::Caller;
pub use self::clients::Clients;
pub use self::node_ips::NodeIps;
pub use self::quirks::header;
use self::status::Unbuilt;
use crate::Gateway;
use crate::arrival::Arrival;
use crate::grpc::{self, HttpRequest, HttpResponse};

pub async fn answer(
    gateway: Gateway,
    method: &str,
    request: HttpRequest,
    arrival: Arrival,
) -> HttpResponse {
    let caller = match Caller::new(gateway, request.headers(), arrival) {
        Ok(caller) => caller,
        Err(status) => return admission::turn_away(method, request, status).await,
    };
    match method {
        "QueryRoute" => unary(caller, request, route::query).await,
        "Telemetry" => telemetry::telemetry(caller, request),
        "Heartbeat" => unary(caller, request, session::heartbeat).await,
        "NotifyClientTermination" => unary(caller, request, session::terminate).await,
        "SendMessage" => match read::send(&caller, request).await {
            Ok(messages) => reply(send::send(caller, messages).await),
            Err(status) => refuse::<v2::SendMessageResponse>(status),
        },
        "ReceiveMessage" => match read::small(&caller, request).await {
            Ok(request) => receive::receive(caller, request).await,
            Err(status) => reply(receive::status_frame(status)),
        },
        "AckMessage" => match read::ack(&caller, request).await {
            Ok(request) => reply(lease::ack(caller, request).await),
            Err(status) => refuse::<v2::AckMessageResponse>(status),
        },
        "ChangeInvisibleDuration" => unary(caller, request, lease::change_invisible).await,
        "QueryAssignment" => unary(caller, request, route::assign).await,
        "ForwardMessageToDeadLetterQueue" => unary(caller, request, lease::give_up).await,
        "EndTransaction" => unary(caller, request, withheld::end_transaction).await,
        "RecallMessage" => unary(caller, request, withheld::recall).await,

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
    Q: Message + Default + Admission,
    R: Response,
    F: Future<Output = R>,
{
    let request = read::small::<Q>(&caller, request).await;
    // Clients ask for routes and assignments by themselves, and some give no reason when that fails.
    let admit =
        |request: &Q| request.admit(&caller).inspect_err(|it| caller.report_refusal("", "", it));
    match request.and_then(|request| admit(&request).map(|()| request)) {
        Ok(request) => reply(flow(caller, request).await),
        Err(status) => refuse::<R>(status),
    }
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
