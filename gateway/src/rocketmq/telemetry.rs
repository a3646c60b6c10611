//! The Telemetry stream: a client's settings come in, and the server's and check-backs go out.

use std::collections::HashSet;
use std::future::ready;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::join_all;
use futures_util::{StreamExt, TryStreamExt, stream};
use gimbal_proto::limits::{MAX_BODY_BYTES, MAX_TOPIC_NAME_BYTES, MAX_TOPICS};
use gimbal_proto::rocketmq::settings::PubSub;
use gimbal_proto::rocketmq::telemetry_command::Command;
use gimbal_proto::rocketmq::{
    ClientType, Code, Metric, Resource, Settings, Status, Subscription, TelemetryCommand,
};
use gimbal_proto::v1::{ConsumerGroup, Presence, Request, Subscribe, SubscribedTopics};
use gimbal_security::{Need, Throttle};
use http_body_util::BodyExt;
use tokio::sync::mpsc;
use tokio::time::timeout;

use super::caller::Caller;
use super::clients::{Outlet, Role};
use super::quirks::{self, Language};
use super::{Response, filter, namespace, push, read, refuse, session, standby, status};
use crate::arrival::{self, Arrival};
use crate::grpc::{self, HttpRequest, HttpResponse};

/// Room for a consumer's subscriptions to over a thousand topics.
const MAX_COMMAND_BYTES: usize = 256 << 10;
/// How long the answer to settings waits for their subscriptions. Java gives up after 6 s.
const SETTINGS_HOLD: Duration = Duration::from_secs(2);
const SUBSCRIBE_HOLD: Duration = Duration::from_secs(10);

static WARNINGS: Throttle = Throttle::new();

/// Answers every Settings, for as long as the client keeps the stream open.
pub fn telemetry(caller: Caller, request: HttpRequest) -> HttpResponse {
    if let Err(refusal) = caller.check_identified() {
        return refuse::<TelemetryCommand>(refusal);
    }
    let (commands, mut outbox) = mpsc::channel(1);
    let outlet = Outlet::new(commands, caller.namespace.clone());
    // Python reopens a broken stream without settings, and still answers checks on it.
    caller.gateway.clients.attach(&caller.client_id, &outlet, Role::Unknown);
    let topics = caller.gateway.link.take_early_halves(&caller.client_id);
    if !topics.is_empty() {
        caller.gateway.clients.note_transactional(&caller.client_id);
    }
    caller.gateway.clients.learn(&caller, topics.iter().map(String::as_str));
    let chunks = request.into_body().into_data_stream();
    let frames = arrival::frames(chunks, MAX_COMMAND_BYTES, &caller.gateway.intake, caller.arrival);
    let session = Session { caller, outlet, subscribed: HashSet::new() };
    let reading = stream::once(async move {
        let (mut session, mut frames) = (session, frames);
        while let Some((frame, arrival)) = frames.try_next().await? {
            // Once its secret is withdrawn, the client must open a stream with another.
            let admitted = session.caller.gate.check(Need::AnyKey);
            admitted.map_err(|failure| tonic::Status::unauthenticated(failure.message))?;
            session.take(frame, arrival).await;
        }
        session.outlet.flush().await;
        Ok(())
    });
    let ending = reading.flat_map(|read| stream::iter([read.err().map(Err), None]));
    let writing = stream::poll_fn(move |context| outbox.poll_recv(context)).map(|it| Some(Ok(it)));
    let replies = stream::select(writing, ending).take_while(|reply| ready(reply.is_some()));
    grpc::respond(replies.filter_map(ready))
}

struct Session {
    caller: Caller,
    outlet: Outlet,
    /// The topics that the last settings listed.
    subscribed: HashSet<String>,
}

impl Session {
    async fn take(&mut self, frame: Bytes, arrival: Arrival) {
        let mut group = String::new();
        let taken = match read::decode::<TelemetryCommand>(frame).map(|it| it.command) {
            Ok(Some(Command::Settings(settings))) => {
                if let Some(PubSub::Subscription(subscription)) = &settings.pub_sub {
                    group = self.caller.unchecked_name(subscription.group.as_ref());
                }
                self.take_settings(settings, arrival).await
            }
            Ok(Some(Command::VerifyMessageResult(result))) => {
                standby::accept(&self.caller, &self.outlet, &result.nonce);
                Ok(())
            }
            other => other.map(drop),
        };
        if let Err(refusal) = taken {
            // Clients do not pass this reason on to their applications.
            if WARNINGS.is_due() {
                tracing::warn!("refused a client's settings: {}", refusal.message);
            }
            self.caller.report_refusal(&group, "", &refusal);
            self.outlet.write(TelemetryCommand::of(refusal)).await;
        }
    }

    async fn take_settings(&mut self, settings: Settings, arrival: Arrival) -> Result<(), Status> {
        self.admit(&settings)?;
        let caller = &self.caller;
        let group_of = |group: Option<&Resource>| caller.group(&caller.unchecked_name(group));
        let agreed = agree(settings, caller.language, group_of)?;
        let (clients, client_id) =
            (self.caller.gateway.clients.clone(), self.caller.client_id.clone());
        let mut topics = Vec::new();
        match &agreed.pub_sub {
            Some(PubSub::Subscription(subscription)) => {
                clients.attach(&client_id, &self.outlet, Role::Consumer);
                // One that has polled already started elsewhere, with settings unknown here.
                let fifo =
                    subscription.fifo() && !self.caller.gateway.link.has_polled_any(&client_id);
                clients.with(&client_id, |client| *client.started_in_fifo.get_or_insert(fifo));
                self.subscribe(subscription, arrival).await;
            }
            Some(PubSub::Publishing(publishing)) => {
                let named = publishing.topics.iter();
                topics.extend(named.flat_map(|topic| self.caller.topic_name(Some(topic))));
                if let Some(topic) = publishing.topics.first() {
                    self.outlet.namespace = namespace::of(topic, &self.caller.namespace).into();
                }
            }
            None => {}
        }
        let is_producer = matches!(agreed.pub_sub, Some(PubSub::Publishing(_)));
        let command = Some(Command::Settings(agreed));
        self.outlet.write(TelemetryCommand { status: Some(status::ok()), command }).await;
        if is_producer {
            // A client that is starting must hear of its settings before anything else.
            self.outlet.flush().await;
            clients.attach(&client_id, &self.outlet, Role::Producer);
            clients.learn(&self.caller, topics.iter().map(String::as_str));
            standby::invite(&self.caller);
        }
        Ok(())
    }

    /// A producer lists every topic that it has tried, so one that it may send to is enough.
    fn admit(&self, settings: &Settings) -> Result<(), Status> {
        match &settings.pub_sub {
            Some(PubSub::Subscription(subscription)) => {
                let group = self.caller.unchecked_name(subscription.group.as_ref());
                self.caller.check(Need::Group(&group))
            }
            Some(PubSub::Publishing(publishing)) => {
                let names = publishing.topics.iter().map(|it| self.caller.unchecked_name(Some(it)));
                let verdicts = names.map(|topic| self.caller.check(Need::Send(&topic)));
                verdicts.reduce(Result::or).unwrap_or(Ok(()))
            }
            None => Ok(()),
        }
    }

    /// Only the first mention of a topic counts. A push consumer goes on polling with the filter
    /// that it started with, whatever its later settings say.
    async fn subscribe(&mut self, subscription: &Subscription, arrival: Arrival) {
        let Ok(group) = self.caller.group_name(subscription.group.as_ref()) else { return };
        let (gateway, client_id) = (&self.caller.gateway, &self.caller.client_id);
        let mut requests = Vec::new();
        let mut listed = HashSet::new();
        for entry in subscription.subscriptions.iter().take(MAX_TOPICS) {
            // The polls of a bad entry are refused with the reason, where an application can see it.
            let Ok(topic) = self.caller.topic_name(entry.topic.as_ref()) else { continue };
            if topic.len() > MAX_TOPIC_NAME_BYTES || !listed.insert(topic.clone()) {
                continue;
            }
            let is_new =
                !self.subscribed.contains(&topic) && !gateway.link.has_polled(client_id, &topic);
            if is_new && let Some(Ok(filter)) = entry.expression.clone().map(filter::translate) {
                let (group, client_id) = (group.clone(), client_id.clone());
                let subscribe = Subscribe { topic, group, client_id, filter: Some(filter) };
                requests.push(Request::Subscribe(subscribe));
            }
        }
        if self.caller.language.lists_every_subscription() {
            // This is all that a client says of a topic that it has unsubscribed from.
            let topics = listed.iter().cloned().collect();
            let subscribed = Some(SubscribedTopics { group: group.clone(), topics });
            let presence =
                Presence { client_id: client_id.clone(), subscribed, ..Presence::default() };
            requests.push(Request::Presence(presence));
        }
        self.subscribed = listed;

        let deadline = arrival.deadline(SUBSCRIBE_HOLD);
        let calls = requests.into_iter().map(|request| self.caller.gate.call(request, deadline));
        // Those that take longer go on without anyone waiting.
        let outcomes = timeout(SETTINGS_HOLD, join_all(calls)).await.unwrap_or_default();
        if let Some(failure) = outcomes.into_iter().find_map(Result::err)
            && WARNINGS.is_due()
        {
            tracing::warn!(group, "refused a consumer's subscription: {failure}");
        }
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.caller.gateway.clients.detach(&self.caller.client_id, &self.outlet);
    }
}

fn agree(
    mut settings: Settings,
    language: Language,
    group_of: impl Fn(Option<&Resource>) -> ConsumerGroup,
) -> Result<Settings, Status> {
    let client_type = session::client_type(settings.client_type.unwrap_or_default())?;
    match &mut settings.pub_sub {
        Some(PubSub::Publishing(publishing)) => {
            publishing.max_body_size = MAX_BODY_BYTES as i32;
            publishing.validate_message_type = false;
            settings.backoff_policy = Some(quirks::send_retry_policy());
        }
        Some(PubSub::Subscription(subscription)) if client_type == ClientType::PushConsumer => {
            let group = group_of(subscription.group.as_ref());
            settings.backoff_policy = Some(push::configure(subscription, language, &group));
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

#[cfg(test)]
mod tests {
    use gimbal_proto::rocketmq::retry_policy::Strategy;

    use super::*;

    fn agreed(client_type: ClientType, pub_sub: Option<PubSub>) -> Result<Settings, Status> {
        let asked =
            Settings { client_type: Some(client_type.into()), pub_sub, ..Default::default() };
        agree(asked, Language::Other, |_| ConsumerGroup::default().with_defaults())
    }

    #[test]
    fn a_producer_gets_what_it_needs_to_start() {
        let asked = Some(PubSub::Publishing(Default::default()));
        let agreed = agreed(ClientType::Producer, asked).unwrap();
        let Some(PubSub::Publishing(publishing)) = agreed.pub_sub else { panic!("another arm") };
        assert_eq!(publishing.max_body_size, 4 << 20);
        let strategy = agreed.backoff_policy.unwrap().strategy;
        assert!(matches!(strategy, Some(Strategy::ExponentialBackoff(_))));
        assert!(!agreed.metric.unwrap().on);
    }

    #[test]
    fn a_push_consumer_gets_what_it_needs_to_poll() {
        let asked = Some(PubSub::Subscription(Default::default()));
        let agreed = agreed(ClientType::PushConsumer, asked).unwrap();
        let Some(PubSub::Subscription(told)) = agreed.pub_sub else { panic!("another arm") };
        assert_eq!((told.fifo, told.receive_batch_size), (Some(false), Some(32)));
        assert_eq!(told.long_polling_timeout.unwrap().seconds, 10);
        assert_eq!(agreed.backoff_policy.unwrap().max_attempts, 17);
    }

    #[test]
    fn pull_and_lite_consumers_are_refused() {
        let code = |client_type| {
            let asked = Some(PubSub::Subscription(Default::default()));
            agreed(client_type, asked).err().map(|status| status.code)
        };
        assert_eq!(code(ClientType::SimpleConsumer), None);
        assert_eq!(code(ClientType::PullConsumer), Some(50100));
        assert_eq!(code(ClientType::LiteSimpleConsumer), Some(50100));
        assert_eq!(agreed(ClientType::Producer, None).unwrap_err().code, 40015);
    }
}
