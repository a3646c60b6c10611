use futures_util::stream;
use gimbal_chaos_tests::{Cluster, STANDALONE};
use gimbal_proto::rocketmq::telemetry_command::Command;

use super::*;

/// As Python does, if its first settings fall due while the broker restarts.
#[test]
fn a_stream_without_settings_is_asked_about_a_half_message_sent_before_it() {
    let cluster = Cluster::standalone(&["--transaction-first-check", "100ms"]);
    let raw = Raw::connect(&cluster.address(STANDALONE));
    let mut half = message("early");
    system(&mut half).set_message_type(MessageType::Transaction);
    let transaction_id = raw.send(vec![half]).entries.remove(0).transaction_id;

    let mut silence = tonic::Request::new(stream::pending::<TelemetryCommand>());
    silence.metadata_mut().append("x-mq-client-id", "raw".parse().unwrap());
    let path = "/apache.rocketmq.v2.MessagingService/Telemetry".parse().unwrap();
    let first: Option<TelemetryCommand> = raw.runtime.block_on(async {
        let mut grpc = Grpc::new(raw.channel.clone());
        grpc.ready().await.unwrap();
        let opened = grpc.streaming(silence, path, ProstCodec::default()).await.unwrap();
        tokio::time::timeout(TIMEOUT, opened.into_inner().message()).await.unwrap().unwrap()
    });
    let Some(Command::RecoverOrphanedTransactionCommand(check)) = first.unwrap().command else {
        panic!("another command");
    };
    assert_eq!(check.transaction_id, transaction_id);
}
