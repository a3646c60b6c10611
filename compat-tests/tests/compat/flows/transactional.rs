//! A half message becomes visible if and only if its first decision is a commit.

use std::collections::BTreeSet;
use std::time::Duration;

use gimbal_chaos_tests::{PATIENCE, wait_for};

use crate::driver::{Client, Filter, Receipt, ids, sorted};
use crate::flow::Flow;
use crate::listener::Listener;
use crate::stage::Faults;

/// The brokers' limit where there are no faults.
pub const FEW_CHECKS: u32 = 12;
const CHECK_INTERVAL: Duration = Duration::from_secs(1);
/// The checker's answer for each text.
const ANSWERS: [(&str, &str); 2] = [("commit", "commit"), ("rollback", "rollback")];

pub fn run(flow: &Flow) {
    let (producer, mut listener) = (flow.producer(), Listener::start(flow, "payouts", Filter::ALL));
    let half = |text: &str| producer.send_in_transaction(&flow.message(text)).unwrap();
    let decide = |receipt, decision| flow.persist(|| producer.decide(receipt, decision));
    let (committed, rolled_back) = (half("committed"), half("rolled back"));
    decide(&rolled_back, "rollback").unwrap();
    decide(&committed, "commit").unwrap();
    listener.accept(1);

    let [committed_later, rolled_back_later, checked, _] =
        ["committed later", "rolled back later", "commit", "rollback"].map(half);
    // Each of them is checked, and stays invisible while the answer is "unknown".
    let mut unchecked =
        BTreeSet::from(["committed later", "rolled back later", "commit", "rollback"]);
    while !unchecked.is_empty() {
        let call = producer.call_within(PATIENCE).expect("a check");
        producer.answer(&call, "unknown");
        unchecked.remove(call.delivery.text());
        assert_eq!(call.delivery.message, flow.message(call.delivery.text()));
        assert!(call.delivery.text() != "commit" || call.delivery.id == checked.id, "{call:?}");
    }
    listener.assert_quiet(CHECK_INTERVAL);
    flow.ready();
    flow.fault();

    let mut answers = Vec::from(ANSWERS);
    if flow.language.can_decide_twice() {
        decide(&rolled_back_later, "rollback").unwrap();
        decide(&committed_later, "commit").unwrap();
        decide(&committed, "commit").expect("a repeat succeeds");
        for (receipt, contradiction) in [(&rolled_back, "commit"), (&committed, "rollback")] {
            let refusal = decide(receipt, contradiction).unwrap_err();
            assert_eq!(refusal.code, Some(42800), "{refusal:?}");
        }
    } else {
        for (receipt, text, decision) in [
            (&rolled_back_later, "rolled back later", "rollback"),
            (&committed_later, "committed later", "commit"),
        ] {
            if let Err(refusal) = producer.decide(receipt, decision) {
                assert!(flow.is_from_fault(&refusal), "{refusal:?}");
                answers.push((text, decision));
            }
        }
        let repeat = producer.decide(&committed, "commit").unwrap_err();
        assert!(repeat.text.starts_with("unsupported"), "{repeat:?}");
    }
    // The producer's node may be the dead one: `after_its_node_dies` pins what follows from that.
    let may_be_deaf = flow.faults != Faults::None && !flow.language.is_checked_after_a_kill();
    let second = may_be_deaf.then(|| flow.producer());
    answer_checks(flow, &Vec::from_iter(second.iter().chain([&producer])), &answers);

    listener.accept(2);
    listener.assert_finished();
    assert_eq!(ids(&listener.seen), sorted([&committed.id, &committed_later.id, &checked.id]));
}

pub fn checks_run_out(flow: &Flow) {
    let (producer, consumer) = (flow.producer(), flow.consumer("payouts"));
    let receipt = producer.send_in_transaction(&flow.message("never decided")).unwrap();
    for _ in 0..FEW_CHECKS {
        let call = producer.call_within(PATIENCE).expect("a check");
        assert_eq!(call.delivery.id, receipt.id);
        producer.answer(&call, "unknown");
    }
    let answer_uncounted_checks = || {
        while !flow.language.stays_with_one_node()
            && let Some(call) = producer.call_within(CHECK_INTERVAL / 2)
        {
            producer.answer(&call, "unknown");
        }
    };
    wait_for("the checks to run out", || {
        answer_uncounted_checks();
        match &flow.transactions()[..] {
            [only] if only.exhausted && only.checks == FEW_CHECKS => Ok(()),
            others => Err(format!("{others:?}")),
        }
    });
    assert!(producer.decide(&receipt, "commit").is_err_and(|refusal| refusal.code.is_some()));
    consumer.assert_nothing_to_receive();
    assert!(producer.call_within(Duration::ZERO).is_none(), "a check too many");
}

/// Whether check-backs find a producer that has lost its node.
pub fn after_its_node_dies(flow: &Flow) {
    let (producer, mut listener) = (flow.producer(), Listener::start(flow, "payouts", Filter::ALL));
    flow.ready();
    (0..flow.rounds()).for_each(|_| flow.fault());
    // This also waits until the last broker is back.
    assert_eq!(flow.transactions(), []);
    let Receipt { id, .. } = flow.once(|| producer.send_in_transaction(&flow.message("commit")));

    if flow.language.reopens_telemetry() {
        answer_checks(flow, &[&producer], &ANSWERS);
    } else if flow.language.is_checked_after_a_kill() {
        // Whether it still has a stream depends on the order of the kills.
        answer_checks(flow, &[&producer, &flow.producer()], &ANSWERS);
    } else {
        let call = producer.call_within(4 * CHECK_INTERVAL);
        assert!(call.is_none(), "the client does get checks: {call:?}");
        let waiting = flow.transactions();
        assert!(matches!(&waiting[..], [only] if only.checks == 0), "{waiting:?}");
        answer_checks(flow, &[&flow.producer()], &ANSWERS);
    }
    listener.accept(1);
    listener.assert_finished();
    assert_eq!(ids(&listener.seen), [id]);
}

/// Until nothing is undecided. A text without an answer gets "unknown".
fn answer_checks(flow: &Flow, producers: &[&Client], answers: &[(&str, &str)]) {
    wait_for("the checks to decide everything", || {
        for producer in producers {
            while let Some(call) = producer.call_within(Duration::from_millis(100)) {
                let known = answers.iter().find(|(text, _)| *text == call.delivery.text());
                producer.answer(&call, known.map_or("unknown", |(_, answer)| answer));
            }
        }
        let undecided = flow.transactions();
        if undecided.is_empty() { Ok(()) } else { Err(format!("{undecided:?}")) }
    });
}
