//! `kill -9` in mid-traffic. The applications here retry no send.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::thread;
use std::time::{Duration, Instant};

use gimbal_chaos_tests::{BROKERS, Cluster, wait_for};

use crate::driver::{AN_HOUR, Client, Driver, Message, ids, sorted};
use crate::flows::send_some;
use crate::language::Language;
use crate::{access_point, cluster, in_every_language};

in_every_language!(the_master_is_killed, the_clients_own_node_is_killed);

const SENDS_BETWEEN_STEPS: usize = 20;

fn the_master_is_killed(language: Language) {
    ride_through(language, |cluster, _| cluster.kill_master());
}

/// Wherever a client is connected, one of these rounds takes its node away.
fn the_clients_own_node_is_killed(language: Language) {
    ride_through(language, |cluster, round| {
        cluster.kill(BROKERS[round]);
        cluster.wait_until_out_of_sync(BROKERS[round]);
        BROKERS[round]
    });
}

fn ride_through(language: Language, kill: impl Fn(&mut Cluster, usize) -> &'static str) {
    let mut cluster = cluster();
    let endpoints = access_point(&cluster);
    let [sending, working, holding] = [(); 3].map(|()| Driver::start(language));
    let producer = sending.producer(&endpoints);
    let worker = working.consumer(&endpoints, "workers");
    let holder = holding.consumer(&endpoints, "holders");
    let mut sent = send_some(&producer, BROKERS.len());
    let held = holder.take(BROKERS.len(), AN_HOUR);

    let (stop, sends) = (AtomicBool::new(false), AtomicUsize::new(0));
    let (mut work, mut slowest) = (Work::default(), Duration::ZERO);
    thread::scope(|scope| {
        let stopper = SetOnDrop(&stop);
        let sender = scope.spawn(|| {
            while !stop.load(SeqCst) {
                let body = format!("number {}", sends.load(SeqCst));
                let started = Instant::now();
                sent.push(producer.send(&Message::new(body)).expect("no send may fail"));
                slowest = slowest.max(started.elapsed());
                sends.fetch_add(1, SeqCst);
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
        for (round, earlier) in held.iter().enumerate() {
            wait_for_traffic();
            let killed = kill(&mut cluster, round);
            wait_for_traffic();
            holder.change_invisible(earlier, AN_HOUR).expect("an earlier handle still works");
            holder.ack(earlier).expect("an earlier handle still works");
            cluster.rejoin(killed);
        }
        drop(stopper);
    });

    let sent = sorted(sent);
    eprintln!("{} sends, of which the slowest took {slowest:?}", sent.len());
    wait_for("the workers to see every message", || {
        work.poll(&worker);
        let missing = sent.iter().filter(|id| !work.seen.contains(*id)).count();
        if missing > 0 { Err(format!("{missing} of {} are missing", sent.len())) } else { Ok(()) }
    });
    // The holders never let a lease run out, so they see each stored message once.
    let mut stored = held;
    stored.extend(holder.take(sent.len() - stored.len(), AN_HOUR));
    holder.assert_nothing_to_receive();
    assert_eq!(ids(&stored), sent);
    cluster.assert_no_crash();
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
