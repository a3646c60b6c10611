use std::thread::sleep;

use gimbal_chaos_tests::{Cluster, STANDALONE, wait_for};

use super::*;

/// As Python does, if its first settings fall due while the broker restarts.
#[test]
fn a_stream_without_settings_is_asked_about_a_half_message_sent_before_it() {
    let cluster = Cluster::standalone(&["--transaction-first-check", "100ms"]);
    let raw = Raw::connect(&cluster.address(STANDALONE));
    let transaction_id = send_half(&raw);
    assert_eq!(raw.open_telemetry().next_check(), transaction_id);
}

/// Such a producer may have no checker, and then ignores every check.
#[test]
fn checks_count_only_once_their_producer_has_shown_that_it_uses_transactions() {
    let cluster = Cluster::standalone(&[
        "--transaction-first-check=100ms",
        "--transaction-check-interval=1s",
        "--transaction-max-checks=1",
    ]);
    let address = cluster.address(STANDALONE);
    let transaction_id = send_half(&Raw::connect_as(&address, "crashed"));
    let state = || {
        let listed = cluster.json_of(&format!("transaction list {TOPIC}"));
        let only = &listed["transactions"][0];
        (only["checks"].as_u64().unwrap(), only["state"] == "exhausted")
    };

    let bystander = Raw::connect_as(&address, "bystander");
    let mut stream = bystander.open_telemetry();
    let publishing = Publishing { topics: Vec::from_iter(resource(TOPIC)), ..Default::default() };
    stream.agree(ClientType::Producer, settings::PubSub::Publishing(publishing));
    assert_eq!(stream.next_check(), transaction_id);
    sleep(Duration::from_secs(2));
    assert_eq!(state(), (0, false));
    assert_eq!(stream.next_check(), transaction_id);

    let unknown =
        EndTransactionRequest { topic: resource(TOPIC), transaction_id, ..Default::default() };
    assert_eq!(bystander.status("EndTransaction", unknown).code(), Code::Ok);
    wait_for("the checks to run out", || match state() {
        (1, true) => Ok(()),
        other => {
            // The connection is served only while a call waits on it.
            bystander.status("Heartbeat", HeartbeatRequest::default());
            Err(format!("{other:?}"))
        }
    });
}

fn send_half(raw: &Raw) -> String {
    let mut half = message("half");
    system(&mut half).set_message_type(MessageType::Transaction);
    raw.send(vec![half]).entries.remove(0).transaction_id
}
