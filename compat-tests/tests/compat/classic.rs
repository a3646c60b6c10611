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
fn pass_scenarios(program: Program, mut cluster: Cluster, key: Option<&str>) {
    let (group, home) = (cluster.wait_for_full_sync_set(), tempfile::tempdir().unwrap());
    let node = cluster.slaves_of(&group).pop().unwrap_or(cluster.master_of(&group));
    let mut command = program.command(home.path(), program.scenarios());
    command.env("ADDRESS", cluster.remoting_address(node));
    command.envs(
        key.into_iter().flat_map(|key| [("ACCESS_KEY", key.into()), ("SECRET", secret_of(key))]),
    );
    cluster.adopt(&mut command);
    succeed(&mut command);
    cluster.assert_no_crash();
}

#[test]
fn go_passes_with_a_key() {
    Program::Go.run(|go| pass_scenarios(go, Files::new().cluster(&settings()), Some("ops")));
}

#[test]
fn the_cpp_client_passes_through_its_python_binding() {
    Program::Python.run(|python| pass_scenarios(python, Cluster::standalone_in(&settings()), None));
}

#[test]
fn a_spring_application_needs_only_the_address() {
    Program::Spring.run(|spring| pass_scenarios(spring, Cluster::standalone_in(&settings()), None));
}
