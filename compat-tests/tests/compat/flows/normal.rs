//! Plain messages in a steady stream. The application repeats no send, if its client can.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::thread;
use std::time::{Duration, Instant};

use gimbal_chaos_tests::wait_for;

use super::basics::send_some;
use crate::driver::{AN_HOUR, Client, ids, sorted};
use crate::flow::Flow;

const SENDS_BETWEEN_STEPS: usize = 20;
/// Leaves the other flows some of the processor.
const PAUSE_BETWEEN_SENDS: Duration = Duration::from_millis(10);

pub fn run(flow: &Flow) {
    let producer = flow.producer();
    let (worker, holder) = (flow.consumer("workers"), flow.consumer("holders"));
    let mut sent = send_some(flow, &producer, flow.rounds());
    let held = holder.take(flow.rounds(), AN_HOUR);
    flow.ready();

    let (stop, sends) = (AtomicBool::new(false), AtomicUsize::new(0));
    let (mut work, mut slowest, mut doubtful) = (Work::default(), Duration::ZERO, BTreeSet::new());
    thread::scope(|scope| {
        let stopper = SetOnDrop(&stop);
        let sender = scope.spawn(|| {
            for number in (0..).take_while(|_| !stop.load(SeqCst)) {
                let (body, started) = (format!("number {number}"), Instant::now());
                match producer.send(&flow.message(body.clone())) {
                    Ok(receipt) => {
                        sent.push(receipt.id);
                        sends.fetch_add(1, SeqCst);
                    }
                    Err(refusal) => {
                        assert!(!flow.language.hides_a_dead_node(), "a send failed: {refusal:?}");
                        assert!(flow.is_from_fault(&refusal), "{refusal:?}");
                        doubtful.insert(body);
                    }
                }
                slowest = slowest.max(started.elapsed());
                thread::sleep(PAUSE_BETWEEN_SENDS);
            }
        });
        scope.spawn(|| {
            while !stop.load(SeqCst) {
                work.poll(&worker);
            }
        });
        let wait_for_traffic = || {
            let goal = sends.load(SeqCst) + SENDS_BETWEEN_STEPS;
            wait_for("more sends", || {
                assert!(!sender.is_finished(), "the producer stopped");
                let count = sends.load(SeqCst);
                if count < goal { Err(format!("{count} so far")) } else { Ok(()) }
            });
        };
        for earlier in &held {
            wait_for_traffic();
            flow.fault();
            wait_for_traffic();
            if flow.language.changes_invisible_time() {
                flow.once(|| holder.change_invisible(earlier, AN_HOUR));
            }
            flow.once(|| holder.ack(earlier));
        }
        drop(stopper);
    });

    let sent = sorted(sent);
    eprintln!("{} sends, {} failed; the slowest took {slowest:?}", sent.len(), doubtful.len());
    wait_for("the workers to see every message", || {
        work.poll(&worker);
        let missing = sent.iter().filter(|id| !work.seen.contains(*id)).count();
        if missing > 0 { Err(format!("{missing} of {} are missing", sent.len())) } else { Ok(()) }
    });
    // The holders never let a lease run out, so they see each stored message once.
    let mut stored = held;
    wait_for("the holders to see every message", || {
        loop {
            let batch = flow.once(|| holder.receive(32, AN_HOUR));
            if batch.is_empty() {
                break;
            }
            // A send that failed may have been stored, once.
            stored.extend(batch.into_iter().filter(|it| !doubtful.remove(it.text())));
        }
        if stored.len() < sent.len() { Err(format!("{} came", stored.len())) } else { Ok(()) }
    });
    assert_eq!(ids(&stored), sent);
}

/// What a consumer that works through the faults has done.
#[derive(Default)]
struct Work {
    seen: BTreeSet<String>,
    acknowledged: BTreeSet<String>,
}

impl Work {
    const INVISIBLE_S: u32 = 5;

    fn poll(&mut self, worker: &Client) {
        // A SimpleConsumer hands a broken connection, which has no code, to its application.
        let deliveries = worker.receive(32, Self::INVISIBLE_S).unwrap_or_else(|refusal| {
            assert_eq!(refusal.code, None, "{refusal:?}");
            Vec::new()
        });
        for delivery in deliveries {
            assert!(!self.acknowledged.contains(&delivery.id), "it came back: {delivery:?}");
            self.seen.insert(delivery.id.clone());
            match worker.ack(&delivery) {
                Ok(()) => drop(self.acknowledged.insert(delivery.id)),
                // On a slow machine the lease may also have run out.
                Err(refusal) => assert!(matches!(refusal.code, None | Some(40013)), "{refusal:?}"),
            }
        }
    }
}

/// Stops the traffic when the test fails, too.
struct SetOnDrop<'a>(&'a AtomicBool);

impl Drop for SetOnDrop<'_> {
    fn drop(&mut self) {
        self.0.store(true, SeqCst);
    }
}
