//! A client's heartbeats and its farewell.

use std::time::Duration;

use gimbal_proto::rocketmq::{
    ClientType, Code, HeartbeatRequest, HeartbeatResponse, NotifyClientTerminationRequest,
    NotifyClientTerminationResponse, Status,
};
use gimbal_proto::v1::Sign;
use tokio::time::timeout;

use super::caller::Caller;
use super::status::{self, Unbuilt};
use super::{Response, standby};
use crate::presence;

/// How long a farewell waits for the client's messages to be released.
const FAREWELL_HOLD: Duration = Duration::from_secs(1);

/// Answered at once, whatever becomes of the sign: Java shuns a node whose heartbeat fails.
pub async fn heartbeat(caller: Caller, request: HeartbeatRequest) -> HeartbeatResponse {
    let client_type = match client_type(request.client_type) {
        Ok(client_type) => client_type,
        Err(refusal) => return HeartbeatResponse::of(caller.status(Some(refusal))),
    };
    let has_group = request.group.is_some_and(|group| !group.name.is_empty());
    let gateway = &caller.gateway;
    if has_group || matches!(client_type, ClientType::PushConsumer | ClientType::SimpleConsumer) {
        drop(presence::tell(
            &gateway.broker,
            caller.client_id.clone(),
            Sign::Alive,
            caller.arrival,
        ));
    } else if gateway.clients.is_attached(&caller.client_id) {
        standby::invite(&caller);
    } else {
        gateway.link.note_unreachable_producer();
    }
    HeartbeatResponse::of(status::ok())
}

/// A SimpleConsumer's leases outlast it: its handles may have been passed to another process.
pub async fn terminate(
    caller: Caller,
    request: NotifyClientTerminationRequest,
) -> NotifyClientTerminationResponse {
    // Go leaves its streams open, and would be sent checks that it never reads.
    caller.gateway.clients.remove(&caller.client_id);
    if request.group.is_some_and(|group| !group.name.is_empty()) {
        let sign = caller.language.farewell();
        let told = presence::tell(&caller.gateway.broker, caller.client_id, sign, caller.arrival);
        _ = timeout(FAREWELL_HOLD, told).await;
    }
    NotifyClientTerminationResponse::of(status::ok())
}

pub fn client_type(number: i32) -> Result<ClientType, Status> {
    match ClientType::try_from(number) {
        Ok(ClientType::PullConsumer) => Err(Unbuilt::Pull.into()),
        Ok(ClientType::LitePushConsumer | ClientType::LiteSimpleConsumer) => {
            Err(Unbuilt::Lite.into())
        }
        Ok(client_type) => Ok(client_type),
        Err(_) => Err(Status::new(
            Code::UnrecognizedClientType,
            format!(
                "client type {number} is unknown: use a Producer, PushConsumer or SimpleConsumer"
            ),
        )),
    }
}
