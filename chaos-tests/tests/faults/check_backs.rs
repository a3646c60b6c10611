//! Producers are away when the broker would ask them.

use std::future::ready;
use std::thread;
use std::time::Duration;

use gimbal_chaos_tests::{
    Answer, Cluster, Decision, PATIENCE, Payload, Workload, block_on, wait_for,
};

use crate::support::assert_unharmed;

const TOPIC: &str = "payments";
const UNDECIDED: usize = 100;
/// Thrice what the first check and all the others would take.
const ABSENCE: Duration = Duration::from_millis(1500);

#[test]
fn checks_are_not_used_up_while_no_producer_is_attached() {
    let mut cluster = Cluster::start_with(&[
        "--transaction-first-check=100ms",
        "--transaction-check-interval=200ms",
        "--transaction-max-checks=2",
    ]);
    let workload = Workload::watch(&cluster, TOPIC);
    let (recorder, operator) = (workload.recorder(), cluster.client());
    let verdict = |half: &Payload| {
        if half.id.ends_with(['0', '5']) { Decision::Rollback } else { Decision::Commit }
    };

    let producer = cluster.client();
    let halves: Vec<_> = (0..UNDECIDED).map(|n| Payload::new(format!("half-{n}"))).collect();
    for half in &halves {
        drop(block_on(recorder.send_half(&producer, half)).expect("a half message is stored"));
    }
    block_on(producer.close()).unwrap();

    thread::sleep(ABSENCE);
    let killed = cluster.kill_master();
    let group = cluster.rejoin(killed);
    thread::sleep(ABSENCE);
    let listed = block_on(operator.transactions(TOPIC, None)).unwrap();
    let listed: Vec<_> = listed.iter().map(|it| (it.checks, it.exhausted)).collect();
    assert_eq!(listed, [(0, false); UNDECIDED]);

    let newcomer = cluster.client_of(cluster.slaves_of(&group)[0], PATIENCE / 2);
    let _checker = recorder.checker(&newcomer, move |half| ready(Some(verdict(half))));
    let recorder = recorder.clone();
    wait_for("every transaction to be resolved", || {
        let left = block_on(operator.transactions(TOPIC, None)).unwrap();
        left.is_empty().then_some(()).ok_or_else(|| format!("{} are left", left.len()))
    });
    assert_unharmed(cluster, workload);
    for half in &halves {
        let is_committed = verdict(half) == Decision::Commit;
        assert_eq!(recorder.history().was_delivered(half), is_committed, "{}", half.id);
    }
}

#[test]
fn a_rollback_holds_though_the_checks_have_run_out() {
    let mut cluster = Cluster::start_with(&[
        "--transaction-first-check=100ms",
        "--transaction-check-interval=100ms",
        "--transaction-max-checks=1",
    ]);
    let workload = Workload::watch(&cluster, TOPIC);
    let (recorder, client) = (workload.recorder(), cluster.client());
    let _checker = recorder.checker(&client, |_| ready(None));
    let payload = Payload::new("undecided");
    let half = block_on(recorder.send_half(&client, &payload)).unwrap();
    wait_for("the checks to run out", || {
        let listed = block_on(client.transactions(TOPIC, None)).unwrap();
        listed.iter().any(|it| it.exhausted).then_some(()).ok_or_else(|| format!("{listed:?}"))
    });
    assert_eq!(block_on(recorder.end(&payload, &half, Decision::Rollback)), Answer::Accepted);

    let commit = || block_on(recorder.end_by_id(&client, &payload, half.id(), Decision::Commit));
    assert!(matches!(commit(), Answer::Refused(_)), "an operator overturned the rollback");
    let killed = cluster.kill_master();
    assert!(matches!(commit(), Answer::Refused(_)), "the next master knows no rollback");
    cluster.rejoin(killed);
    assert_unharmed(cluster, workload);
}
