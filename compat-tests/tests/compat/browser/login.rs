use std::net::TcpStream;
use std::process::Stdio;

use gimbal_chaos_tests::{BROKERS, wait_for};
use tempfile::TempDir;

use super::*;
use crate::access::{Files, secret_of};

#[test]
fn a_session_and_its_end_hold_on_every_broker_of_one_cluster() {
    let Some(browser) = browser() else { return };
    let files = Files::new();
    let mut cluster = files.cluster(&[]);

    // Another cluster on this host, with the same keys.
    let (other_data, other_console) = (TempDir::new().unwrap(), cluster.spare_address());
    let mut other = cluster.gimbal();
    other.args(["standalone", "--listen=127.0.0.1:0", "--remoting=127.0.0.1:0"]);
    other.args(["--http", &other_console]).arg("--data-dir").arg(other_data.path());
    let mut other = other.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
    wait_for("the other console", || {
        TcpStream::connect(&other_console).map_err(|it| it.to_string())
    });

    let mut consoles = Vec::from(BROKERS.map(|broker| cluster.http_address(broker)));
    consoles.push(other_console);
    let secrets = json!({"ops": secret_of("ops"), "shop": secret_of("shop")});
    let script = browser.command("login.js", json!({"consoles": consoles, "secrets": secrets}));
    Browser::run(script, |cue| match &Vec::from_iter(cue.split(' '))[..] {
        ["stop", nodes @ ..] => drop(cluster.terminate_nodes(nodes)),
        ["start", nodes @ ..] => {
            cluster.start_nodes(nodes);
            cluster.wait_for_full_sync_set();
        }
        _ => no_cue(cue),
    });
    other.kill().and_then(|()| other.wait()).unwrap();
}
