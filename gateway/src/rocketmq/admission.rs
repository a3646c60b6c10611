//! Turns away a caller without a key, and checks the rights that no call to the broker would.

use futures_util::StreamExt;
use gimbal_proto::rocketmq::{self as v2, Resource, Status};
use gimbal_security::Need;
use http_body_util::BodyExt;
use tokio::time::timeout;

use super::caller::Caller;
use super::refuse;
use crate::DEFAULT_HOLD;
use crate::grpc::{HttpRequest, HttpResponse};

pub async fn turn_away(method: &str, request: HttpRequest, status: Status) -> HttpResponse {
    // A client that is still writing would see its stream reset, and not the reason.
    if method != "Telemetry" {
        let chunks = request.into_body().into_data_stream();
        _ = timeout(DEFAULT_HOLD, chunks.all(|chunk| std::future::ready(chunk.is_ok()))).await;
    }
    // Every response has its status as field 1.
    refuse::<v2::HeartbeatResponse>(status)
}

pub trait Admission {
    fn admit(&self, caller: &Caller) -> Result<(), Status>;
}

pub fn name(resource: &Option<Resource>) -> &str {
    resource.as_ref().map_or("", |resource| &resource.name)
}

/// A route is checked first, since asking for one may create its topic.
impl Admission for v2::QueryRouteRequest {
    fn admit(&self, caller: &Caller) -> Result<(), Status> {
        caller.check(Need::Topic(name(&self.topic)))
    }
}

impl Admission for v2::QueryAssignmentRequest {
    fn admit(&self, caller: &Caller) -> Result<(), Status> {
        caller.check(Need::Consume { topic: name(&self.topic), group: name(&self.group) })
    }
}

impl Admission for v2::HeartbeatRequest {
    fn admit(&self, caller: &Caller) -> Result<(), Status> {
        check_any_group(caller, &self.group)
    }
}

impl Admission for v2::NotifyClientTerminationRequest {
    fn admit(&self, caller: &Caller) -> Result<(), Status> {
        check_any_group(caller, &self.group)
    }
}

impl Admission for v2::EndTransactionRequest {
    fn admit(&self, caller: &Caller) -> Result<(), Status> {
        caller.check(Need::Send(name(&self.topic)))
    }
}

// The gate checks these, whose flows end in a call to the broker.

impl Admission for v2::ChangeInvisibleDurationRequest {
    fn admit(&self, _: &Caller) -> Result<(), Status> {
        Ok(())
    }
}

impl Admission for v2::ForwardMessageToDeadLetterQueueRequest {
    fn admit(&self, _: &Caller) -> Result<(), Status> {
        Ok(())
    }
}

impl Admission for v2::RecallMessageRequest {
    fn admit(&self, _: &Caller) -> Result<(), Status> {
        Ok(())
    }
}

/// A producer names none.
fn check_any_group(caller: &Caller, group: &Option<Resource>) -> Result<(), Status> {
    match name(group) {
        "" => Ok(()),
        group => caller.check(Need::Group(group)),
    }
}
