//! The classic protocol: its official clients, and a bare client for what those never send.

pub mod bare;
mod clocks;
mod consumers;
mod failover;
mod meeting;
mod program;
mod refusals;
pub mod remote;
mod timing;
pub mod traffic;

use gimbal_chaos_tests::Cluster;
use gimbal_security::SelfSigned;

pub use self::program::Program;
use crate::access::{Files, secret_of};
use crate::install::succeed;

fn settings() -> Vec<(&'static str, String)> {
    let settings = [
        ("GIMBAL_AUTO_CREATE_TOPICS", "true"),
        ("GIMBAL_TRANSACTION_FIRST_CHECK", "1s"),
        ("GIMBAL_TRANSACTION_CHECK_INTERVAL", "2s"),
    ];
    settings.map(|(name, value)| (name, value.to_owned())).into()
}

/// Its way in is a slave.
fn pass_scenarios(program: Program, mut cluster: Cluster, properties: &[&str], key: Option<&str>) {
    let (group, home) = (cluster.wait_for_full_sync_set(), tempfile::tempdir().unwrap());
    let node = cluster.slaves_of(&group).pop().unwrap_or(cluster.master_of(&group));
    let mut command = program.command(home.path(), properties, program.scenarios());
    command.env("ADDRESS", cluster.remoting_address(node));
    command.envs(
        key.into_iter().flat_map(|key| [("ACCESS_KEY", key.into()), ("SECRET", secret_of(key))]),
    );
    cluster.adopt(&mut command);
    succeed(&mut command);
    cluster.assert_no_crash();
}

#[test]
fn java_4_and_its_mqadmin_pass_with_json_headers_and_lz4() {
    Program::Java4.run(|java| {
        pass_scenarios(
            java,
            Cluster::start_in(&settings()),
            &["rocketmq.message.compressType=LZ4"],
            None,
        );
    });
}

#[test]
fn java_5_and_its_mqadmin_pass_with_binary_headers_zstd_tls_and_a_key() {
    Program::Java5.run(|java| {
        let (files, [certificate, key]) = (Files::new(), SelfSigned::generate().to_pem());
        let mut settings = settings();
        settings.push(("GIMBAL_TLS_CERT", files.write("cert.pem", certificate)));
        settings.push(("GIMBAL_TLS_KEY", files.write("key.pem", key)));
        let properties = [
            "rocketmq.serialize.type=ROCKETMQ",
            "rocketmq.message.compressType=ZSTD",
            "tls.enable=true",
        ];
        pass_scenarios(java, files.cluster(&settings), &properties, Some("ops"));
    });
}

#[test]
fn go_passes_with_a_key() {
    Program::Go.run(|go| pass_scenarios(go, Files::new().cluster(&settings()), &[], Some("ops")));
}

#[test]
fn a_spring_application_needs_only_the_address() {
    Program::Spring
        .run(|spring| pass_scenarios(spring, Cluster::standalone_in(&settings()), &[], None));
}
