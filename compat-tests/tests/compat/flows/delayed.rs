//! Timers that are due before, during and after the fault, and two that are recalled.

use crate::driver::{Filter, Message, ids, sorted, unix_ms};
use crate::flow::Flow;
use crate::listener::Listener;

/// Time enough for a recall that has to wait for an election.
const RECALLED_DUE_S: u64 = 15;

pub fn run(flow: &Flow) {
    let (producer, mut listener) = (flow.producer(), Listener::start(flow, "alarms", Filter::ALL));
    // An early message would go unnoticed until the consumer polls.
    let mut expected = vec![flow.send(&producer, &flow.message("at once")).id];
    listener.accept(1);
    flow.ready();

    let fraction_ms = if flow.language.delays_to_the_millisecond() { 789 } else { 0 };
    let start_ms = unix_ms() / 1000 * 1000 + fraction_ms;
    let due_ms = |seconds: u64| start_ms + seconds * 1000;
    let send = |seconds: u64| {
        let message = flow.message(seconds.to_string());
        flow.send(&producer, &Message { deliver_at_ms: Some(due_ms(seconds)), ..message })
    };
    let due = [RECALLED_DUE_S + 1, 8, 5, 4, 3, 2, 1, 0].map(send);
    send(3600);
    let recalled = if flow.language.has_recall() {
        vec![send(RECALLED_DUE_S), send(RECALLED_DUE_S)]
    } else {
        let refusal = producer.recall(flow.topic, &due[0]).unwrap_err();
        assert!(refusal.text.starts_with("unsupported"), "{refusal:?}");
        Vec::new()
    };
    let recall = |receipt| flow.persist(|| producer.recall(flow.topic, receipt));
    if let Some(receipt) = recalled.first() {
        assert_eq!(recall(receipt).unwrap(), receipt.id);
    }
    flow.fault();

    // For the first, this is a repeat.
    for receipt in &recalled {
        assert_eq!(recall(receipt).unwrap(), receipt.id);
    }
    expected.push(send(9).id);
    listener.accept(due.len() + 1);
    if flow.language.has_recall() {
        let late = recall(&due[1]).unwrap_err();
        assert_eq!(late.code, Some(42800), "{late:?}");
    }
    listener.assert_finished();

    expected.extend(due.iter().map(|receipt| receipt.id.clone()));
    assert_eq!(ids(&listener.seen), sorted(expected));
    for delivery in &listener.seen[1..] {
        let due_ms = due_ms(delivery.text().parse().unwrap());
        assert_eq!(delivery.message.deliver_at_ms, Some(due_ms));
        assert!(delivery.arrived_at_ms >= due_ms, "it came early: {delivery:?}");
    }
}
