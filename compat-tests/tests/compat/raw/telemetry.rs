//! A client's long-lived stream.

use futures_util::stream;
use gimbal_proto::rocketmq::settings::PubSub;
use gimbal_proto::rocketmq::telemetry_command::Command;
use tokio::sync::mpsc;

use super::*;

pub struct Telemetry<'a> {
    raw: &'a Raw,
    outgoing: mpsc::UnboundedSender<TelemetryCommand>,
    incoming: tonic::Streaming<TelemetryCommand>,
}

impl Raw {
    pub fn open_telemetry(&self) -> Telemetry<'_> {
        let (outgoing, mut queued) = mpsc::unbounded_channel();
        let mut request = tonic::Request::new(stream::poll_fn(move |it| queued.poll_recv(it)));
        for (name, value) in &self.headers {
            request.metadata_mut().append(*name, value.parse().unwrap());
        }
        let path = "/apache.rocketmq.v2.MessagingService/Telemetry".parse().unwrap();
        let incoming = self.runtime.block_on(async {
            let mut grpc = Grpc::new(self.channel.clone());
            grpc.ready().await.unwrap();
            grpc.streaming(request, path, ProstCodec::default()).await.unwrap().into_inner()
        });
        Telemetry { raw: self, outgoing, incoming }
    }
}

impl Telemetry<'_> {
    /// Sends settings, and waits for the server's.
    pub fn agree(&mut self, client_type: ClientType, pub_sub: PubSub) {
        let (client_type, pub_sub) = (Some(client_type.into()), Some(pub_sub));
        let settings = Settings { client_type, pub_sub, ..Settings::default() };
        let command = Some(Command::Settings(settings));
        self.outgoing.send(TelemetryCommand { status: None, command }).unwrap();
        let answer = self.next();
        assert!(matches!(answer.command, Some(Command::Settings(_))), "{answer:?}");
    }

    /// Waits for a check-back, and gives the id of its transaction.
    pub fn next_check(&mut self) -> String {
        match self.next().command {
            Some(Command::RecoverOrphanedTransactionCommand(check)) => check.transaction_id,
            other => panic!("another command: {other:?}"),
        }
    }

    fn next(&mut self) -> TelemetryCommand {
        let next = async { tokio::time::timeout(TIMEOUT, self.incoming.message()).await };
        self.raw.runtime.block_on(next).expect("a command").unwrap().expect("an open stream")
    }
}
