//! The protocol without a client library, which would stop bad requests before they leave.

mod checks;
mod held;
mod looking;
mod members;
mod rights;
mod telemetry;

use std::time::Duration;

use gimbal_proto::rocketmq::receive_message_response::Content;
use gimbal_proto::rocketmq::*;
use tokio::runtime::{Builder, Runtime};
use tonic::client::Grpc;
use tonic::transport::{Channel, Endpoint};
use tonic_prost::ProstCodec;

use crate::TOPIC;

/// Long enough for a busy machine.
const TIMEOUT: Duration = Duration::from_secs(30);
/// How much of a reply a server may send before it is read.
const WINDOW_BYTES: u32 = 64 << 10;

pub struct Raw {
    runtime: Runtime,
    channel: Channel,
    pub headers: Vec<(&'static str, &'static str)>,
}

impl Raw {
    pub fn connect(address: &str) -> Self {
        Self::connect_as(address, "raw")
    }

    pub fn connect_as(address: &str, client_id: &'static str) -> Self {
        let runtime = Builder::new_current_thread().enable_all().build().unwrap();
        let endpoint = Endpoint::from_shared(format!("http://{address}")).unwrap();
        let channel =
            runtime.block_on(endpoint.initial_stream_window_size(WINDOW_BYTES).connect()).unwrap();
        Self { runtime, channel, headers: vec![("x-mq-client-id", client_id)] }
    }

    /// Sends one message, which need not be the method's, and collects the replies. A method of
    /// another service is given by its path.
    pub fn try_call<Q, R>(&self, method: &str, request: Q) -> tonic::Result<Vec<R>>
    where
        Q: prost::Message + 'static,
        R: prost::Message + Default + 'static,
    {
        self.runtime.block_on(async {
            let mut stream = self.open(method, request).await?;
            let mut replies = Vec::new();
            while let Some(reply) = stream.message().await? {
                replies.push(reply);
            }
            Ok(replies)
        })
    }

    /// Cancels a poll once its reply has begun.
    pub fn abandon(&self, request: ReceiveMessageRequest) {
        self.runtime.block_on(self.open::<_, ()>("ReceiveMessage", request)).unwrap();
    }

    async fn open<Q, R>(&self, method: &str, request: Q) -> tonic::Result<tonic::Streaming<R>>
    where
        Q: prost::Message + 'static,
        R: prost::Message + Default + 'static,
    {
        let mut request = tonic::Request::new(request);
        request.set_timeout(TIMEOUT);
        for (name, value) in &self.headers {
            request.metadata_mut().append(*name, value.parse().unwrap());
        }
        let service =
            if method.starts_with('/') { "" } else { "/apache.rocketmq.v2.MessagingService/" };
        let path = format!("{service}{method}").parse().unwrap();
        let mut grpc = Grpc::new(self.channel.clone());
        grpc.ready().await.unwrap();
        Ok(grpc.server_streaming(request, path, ProstCodec::default()).await?.into_inner())
    }

    pub fn call<R>(&self, method: &str, request: impl prost::Message + 'static) -> R
    where
        R: prost::Message + Default + 'static,
    {
        let mut replies = self.try_call(method, request).unwrap();
        assert_eq!(replies.len(), 1, "{method}");
        replies.remove(0)
    }

    /// The status of a method that gives one reply. Every response has it as field 1.
    pub fn status(&self, method: &str, request: impl prost::Message + 'static) -> Status {
        self.call::<HeartbeatResponse>(method, request).status.expect("a status")
    }

    /// The status of a call that is opened, and whose request never comes.
    pub fn status_of_unfinished(&self, method: &str) -> Status {
        let mut request = tonic::Request::new(futures_util::stream::pending::<()>());
        request.metadata_mut().insert("x-mq-client-id", "raw".parse().unwrap());
        let path = format!("/apache.rocketmq.v2.MessagingService/{method}").parse().unwrap();
        self.runtime.block_on(async {
            let mut grpc = Grpc::new(self.channel.clone());
            grpc.ready().await.unwrap();
            let call = grpc.streaming(request, path, ProstCodec::<_, HeartbeatResponse>::default());
            let replies = tokio::time::timeout(TIMEOUT, call).await.expect("an answer").unwrap();
            replies.into_inner().message().await.unwrap().unwrap().status.unwrap()
        })
    }

    pub fn send(&self, messages: Vec<Message>) -> SendMessageResponse {
        self.call("SendMessage", SendMessageRequest { messages })
    }

    /// The messages of a poll that must succeed.
    pub fn receive(&self, request: ReceiveMessageRequest) -> Vec<Message> {
        let (mut messages, mut codes) = (Vec::new(), Vec::new());
        for reply in self.try_call::<_, ReceiveMessageResponse>("ReceiveMessage", request).unwrap()
        {
            match reply.content.unwrap() {
                Content::Message(message) => messages.push(message),
                Content::Status(status) => codes.push(status.code()),
                Content::DeliveryTimestamp(_) => {}
            }
        }
        assert_eq!(codes, [if messages.is_empty() { Code::MessageNotFound } else { Code::Ok }]);
        messages
    }
}

pub fn resource(name: &str) -> Option<Resource> {
    Some(Resource { name: name.to_owned(), ..Resource::default() })
}

pub fn seconds(seconds: i64) -> Option<prost_types::Duration> {
    Some(prost_types::Duration { seconds, nanos: 0 })
}

pub fn message(id: &str) -> Message {
    Message {
        topic: resource(TOPIC),
        system_properties: Some(SystemProperties {
            message_id: id.to_owned(),
            message_type: MessageType::Normal.into(),
            ..SystemProperties::default()
        }),
        body: id.to_owned().into(),
        ..Message::default()
    }
}

pub fn system(message: &mut Message) -> &mut SystemProperties {
    message.system_properties.as_mut().unwrap()
}

pub fn poll() -> ReceiveMessageRequest {
    ReceiveMessageRequest {
        group: resource("billing"),
        message_queue: Some(MessageQueue { topic: resource(TOPIC), ..MessageQueue::default() }),
        batch_size: 32,
        invisible_duration: seconds(3600),
        long_polling_timeout: seconds(1),
        ..ReceiveMessageRequest::default()
    }
}

pub fn ack(handles: &[&str]) -> AckMessageRequest {
    let entry =
        |it: &&str| AckMessageEntry { receipt_handle: it.to_string(), ..Default::default() };
    let entries = handles.iter().map(entry).collect();
    AckMessageRequest { group: resource("billing"), topic: resource(TOPIC), entries }
}

pub fn route(topic: &str) -> QueryRouteRequest {
    let addresses = vec![Address { host: "balancer.example".into(), port: 443 }];
    let endpoints = Some(Endpoints { scheme: AddressScheme::DomainName.into(), addresses });
    QueryRouteRequest { topic: resource(topic), endpoints }
}

/// Sends a message and consumes it, which also shows that nothing else was stored.
#[track_caller]
pub fn assert_serves(address: &str) {
    let raw = Raw::connect(address);
    assert_eq!(raw.send(vec![message(address)]).status.unwrap().code(), Code::Ok);
    let mut received = raw.receive(poll());
    assert_eq!(Vec::from_iter(received.iter().map(|it| &it.body)), [address]);
    let status = raw.status("AckMessage", ack(&[system(&mut received[0]).receipt_handle()]));
    assert_eq!(status.code(), Code::Ok);
}
