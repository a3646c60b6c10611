//! A client's life: its settings, its heartbeats and its farewell.

use std::future::ready;
use std::mem;

use futures_util::TryStreamExt;
use gimbal_proto::limits::MAX_BODY_BYTES;
use gimbal_proto::rocketmq::settings::PubSub;
use gimbal_proto::rocketmq::telemetry_command::Command;
use gimbal_proto::rocketmq::{
    ClientType, Code, HeartbeatRequest, HeartbeatResponse, Metric, NotifyClientTerminationRequest,
    NotifyClientTerminationResponse, Settings, Status, TelemetryCommand,
};

use super::caller::Caller;
use super::status::{self, Unbuilt};
use super::{Response, quirks, read, refuse};
use crate::grpc::{self, HttpRequest, HttpResponse};

/// Room for a consumer's subscriptions to over a thousand topics.
const MAX_COMMAND_BYTES: usize = 256 << 10;

/// Answers every Settings, for as long as the client keeps the stream open.
pub fn telemetry(caller: Caller, request: HttpRequest) -> HttpResponse {
    if let Err(refusal) = caller.check_identified() {
        return refuse::<TelemetryCommand>(refusal);
    }
    let mut logged = false;
    grpc::respond(grpc::frames(request, MAX_COMMAND_BYTES).try_filter_map(move |frame| {
        let reply = read::decode(frame).and_then(answer_command);
        // Clients do not pass this reason on to their applications.
        if let Err(refusal) = &reply
            && !mem::replace(&mut logged, true)
        {
            tracing::warn!("refused a client's settings: {}", refusal.message);
        }
        ready(Ok(reply.unwrap_or_else(|refusal| Some(TelemetryCommand::of(refusal)))))
    }))
}

pub async fn heartbeat(caller: Caller, request: HeartbeatRequest) -> HeartbeatResponse {
    HeartbeatResponse::of(caller.status(check_client_type(request.client_type).err()))
}

/// A SimpleConsumer's leases outlast it: its handles may have been passed to another process.
pub async fn terminate(
    _: Caller,
    _: NotifyClientTerminationRequest,
) -> NotifyClientTerminationResponse {
    NotifyClientTerminationResponse::of(status::ok())
}

fn answer_command(command: TelemetryCommand) -> Result<Option<TelemetryCommand>, Status> {
    // A client's other commands answer questions, and Gimbal asks none.
    let Some(Command::Settings(settings)) = command.command else { return Ok(None) };
    let command = Some(Command::Settings(agree(settings)?));
    Ok(Some(TelemetryCommand { status: Some(status::ok()), command }))
}

fn agree(mut settings: Settings) -> Result<Settings, Status> {
    check_client_type(settings.client_type.unwrap_or_default())?;
    match &mut settings.pub_sub {
        Some(PubSub::Publishing(publishing)) => {
            publishing.max_body_size = MAX_BODY_BYTES as i32;
            publishing.validate_message_type = false;
            settings.backoff_policy = Some(quirks::send_retry_policy());
        }
        Some(PubSub::Subscription(subscription)) => subscription.fifo = Some(false),
        None => {
            let cause = "the settings have neither publishing nor subscription: set one";
            return Err(Status::new(Code::UnrecognizedClientType, cause));
        }
    }
    settings.metric = Some(Metric { on: false, endpoints: None });
    Ok(settings)
}

fn check_client_type(client_type: i32) -> Result<(), Status> {
    match ClientType::try_from(client_type) {
        Ok(ClientType::Unspecified | ClientType::Producer | ClientType::SimpleConsumer) => Ok(()),
        Ok(ClientType::PushConsumer) => Err(Unbuilt::Push.into()),
        Ok(ClientType::PullConsumer) => Err(Unbuilt::Pull.into()),
        Ok(ClientType::LitePushConsumer | ClientType::LiteSimpleConsumer) => {
            Err(Unbuilt::Lite.into())
        }
        Err(_) => Err(Status::new(
            Code::UnrecognizedClientType,
            format!("client type {client_type} is unknown: use a Producer or a SimpleConsumer"),
        )),
    }
}

#[cfg(test)]
mod tests {
    use gimbal_proto::rocketmq::retry_policy::Strategy;

    use super::*;

    fn settings(client_type: ClientType, pub_sub: PubSub) -> Settings {
        let client_type = Some(client_type.into());
        Settings { client_type, pub_sub: Some(pub_sub), ..Settings::default() }
    }

    #[test]
    fn a_producer_gets_what_it_needs_to_start() {
        let asked = settings(ClientType::Producer, PubSub::Publishing(Default::default()));
        let agreed = agree(asked).unwrap();
        let Some(PubSub::Publishing(publishing)) = agreed.pub_sub else { panic!("another arm") };
        assert_eq!(publishing.max_body_size, 4 << 20);
        let strategy = agreed.backoff_policy.unwrap().strategy;
        assert!(matches!(strategy, Some(Strategy::ExponentialBackoff(_))));
        assert!(!agreed.metric.unwrap().on);
    }

    #[test]
    fn only_simple_consumers_are_accepted() {
        let code = |client_type| {
            let asked = settings(client_type, PubSub::Subscription(Default::default()));
            agree(asked).err().map(|status| status.code)
        };
        assert_eq!(code(ClientType::SimpleConsumer), None);
        assert_eq!(code(ClientType::PushConsumer), Some(50100));
        assert_eq!(code(ClientType::PullConsumer), Some(50100));
        assert_eq!(code(ClientType::LiteSimpleConsumer), Some(50100));
        assert_eq!(agree(Settings::default()).unwrap_err().code, 40015);
    }
}
