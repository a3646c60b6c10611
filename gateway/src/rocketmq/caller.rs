//! What the headers of one call say, and its way to the broker.

use std::time::Duration;

use gimbal_broker::Deadline;
use gimbal_proto::limits::MAX_CLIENT_ID_BYTES;
use gimbal_proto::rocketmq::{Code, Resource, Status};
use gimbal_proto::v1::{ConsumerGroup, Naming, Reply, Request};
use gimbal_security::Need;
use hyper::HeaderMap;

use super::quirks::{self, Language};
use super::{names, namespace, status};
use crate::arrival::Arrival;
use crate::gate::Gate;
use crate::{DEFAULT_HOLD, Gateway, MAX_HOLD, grpc};

/// The most that is set aside for the answer to travel back.
const MAX_MARGIN: Duration = Duration::from_millis(500);

pub struct Caller {
    pub gateway: Gateway,
    pub gate: Gate,
    pub language: Language,
    /// With its access key in front, if it has one.
    pub client_id: String,
    /// How long the client waits for the answer.
    pub timeout: Option<Duration>,
    pub arrival: Arrival,
    /// From the header. A resource's own field wins over it.
    pub namespace: String,
}

impl Caller {
    pub fn new(gateway: Gateway, headers: &HeaderMap, arrival: Arrival) -> Result<Self, Status> {
        let text = |name| String::from_utf8_lossy(quirks::header(headers, name));
        let (gate, client_id) =
            gateway.door.enter(headers, quirks::CLOCK_TOLERANCE).map_err(|failure| {
                gateway.door.report_refusal(&text("x-mq-client-id"), "", "", &failure.message);
                status::of_failure(failure)
            })?;
        Ok(Self {
            gateway,
            gate,
            language: Language::of(&text("x-mq-language")),
            timeout: grpc::timeout(headers),
            arrival,
            client_id,
            namespace: text("x-mq-namespace").into_owned(),
        })
    }

    /// For what is answered without a call to the broker, which would check by itself.
    pub fn check(&self, need: Need<'_>) -> Result<(), Status> {
        self.gate.check(need).map_err(status::of_failure)
    }

    pub fn check_identified(&self) -> Result<(), Status> {
        let cause = match self.client_id.len() {
            0 => "the header x-mq-client-id is missing: set it".to_owned(),
            1..=MAX_CLIENT_ID_BYTES => return Ok(()),
            _ => {
                format!("the header x-mq-client-id is over {MAX_CLIENT_ID_BYTES} bytes: shorten it")
            }
        };
        Err(Status::new(Code::ClientIdRequired, cause))
    }

    /// The broker's name for a topic that the client names. Every call takes its topic from here.
    pub fn topic_name(&self, topic: Option<&Resource>) -> Result<String, Status> {
        let name = names::topic(topic, &self.namespace)?;
        match topic.filter(|own| own.name != name) {
            Some(own) => self.check_settled(own).and(Ok(name)),
            None => Ok(name),
        }
    }

    /// Version 1 kept this client's messages under the bare name, and they must not be left there unseen.
    fn check_settled(&self, topic: &Resource) -> Result<(), Status> {
        let (view, name) = (self.gateway.broker.view(), &topic.name);
        if view.cluster_id == 0 {
            let cause = "this broker has not reached a controller yet: try again";
            return Err(Status::new(Code::HaNotAvailable, cause));
        }
        if view.topic(name).is_none_or(|it| it.naming() != Naming::Unsettled) {
            return Ok(());
        }
        let namespace = namespace::of(topic, &self.namespace);
        let cause = format!(
            "the topic {name} is from before namespaces were kept apart, and may hold this client's \
             messages: run `gimbal topic namespace {name} --move-to {namespace}`, or with `--leave`"
        );
        self.gateway.door.report_refusal(&self.client_id, "", name, &cause);
        Err(Status::new(Code::Forbidden, cause))
    }

    /// For a call that the client makes by itself, and whose refusal it only logs.
    pub fn report_refusal(&self, group: &str, topic: &str, refusal: &Status) {
        let passes = [
            Code::HaNotAvailable,
            Code::ProxyTimeout,
            Code::TooManyRequests,
            Code::MessageNotFound,
        ];
        if !passes.contains(&refusal.code()) {
            self.gateway.door.report_refusal(&self.client_id, group, topic, &refusal.message);
        }
    }

    pub fn group_name(&self, group: Option<&Resource>) -> Result<String, Status> {
        names::group(group, &self.namespace)
    }

    /// The broker's name for a topic or group, whether or not it is legal. Empty if there is none.
    pub fn unchecked_name(&self, resource: Option<&Resource>) -> String {
        resource.map_or_else(String::new, |resource| {
            namespace::qualified(namespace::of(resource, &self.namespace), &resource.name)
        })
    }

    /// A group that nobody has defined has the default settings.
    pub fn group(&self, name: &str) -> ConsumerGroup {
        self.gateway.broker.view().consumer_group(name).cloned().unwrap_or_default().with_defaults()
    }

    /// When to give up on a call that itself waits for `wait`.
    pub fn deadline(&self, wait: Duration) -> Deadline {
        self.arrival.deadline(hold(self.timeout, wait))
    }

    pub async fn call(&self, request: Request) -> Result<Reply, Status> {
        self.call_waiting(request, Duration::ZERO).await
    }

    pub async fn call_waiting(&self, request: Request, wait: Duration) -> Result<Reply, Status> {
        self.gate.call(request, self.deadline(wait)).await.map_err(status::of_failure)
    }

    /// A topic as this client knows it.
    pub fn echo(&self, resource: Resource) -> Resource {
        let resource_namespace = namespace::of(&resource, &self.namespace).to_owned();
        Resource { resource_namespace, ..resource }
    }

    pub fn status(&self, refusal: Option<Status>) -> Status {
        refusal.map_or_else(status::ok, |status| self.language.known_status(status))
    }
}

/// Clients spend their attempts on quick errors within milliseconds, so a call is held for nearly
/// all the time they allow.
fn hold(timeout: Option<Duration>, wait: Duration) -> Duration {
    let hold = timeout.map_or(wait + DEFAULT_HOLD, |it| it - (it / 6).min(MAX_MARGIN));
    hold.min(MAX_HOLD)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_call_is_held_for_its_timeout_less_a_margin() {
        let millis = Duration::from_millis;
        assert_eq!(hold(Some(millis(3000)), millis(0)), millis(2500));
        assert_eq!(hold(Some(millis(600)), millis(0)), millis(500));
        assert_eq!(hold(Some(millis(40_000)), millis(40_000)), millis(39_500));
        assert_eq!(hold(Some(Duration::MAX), millis(0)), MAX_HOLD);
        assert_eq!(hold(None, millis(10_000)), millis(13_000));
    }
}
