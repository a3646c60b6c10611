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

impl Admission for v2::QueryRouteRequest {
    fn admit(&self, caller: &Caller) -> Result<(), Status> {
        caller.check(Need::Topic(&caller.unchecked_name(self.topic.as_ref())))
    }
}

impl Admission for v2::QueryAssignmentRequest {
    fn admit(&self, caller: &Caller) -> Result<(), Status> {
        let topic = caller.unchecked_name(self.topic.as_ref());
        let group = caller.unchecked_name(self.group.as_ref());
        caller.check(Need::Consume { topic: &topic, group: &group })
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
        caller.check(Need::Send(&caller.unchecked_name(self.topic.as_ref())))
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
    match caller.unchecked_name(group.as_ref()).as_str() {
        "" => Ok(()),
        group => caller.check(Need::Group(group)),
    }
}
