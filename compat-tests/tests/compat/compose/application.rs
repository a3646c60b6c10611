//! Producers that each send the numbers of one key and repeat nothing, and a consumer of those keys.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::thread;
use std::time::{Duration, Instant};

use gimbal_chaos_tests::{BROKERS, wait_for};

use crate::TOPIC;
use crate::driver::{Client, Driver, Filter, Message};

const PAUSE_BETWEEN_SENDS: Duration = Duration::from_millis(100);
const SENDS_BETWEEN_STEPS: usize = 3;
const INVISIBLE_S: u32 = 3;

pub struct Application<'a> {
    name: &'static str,
    keys: Vec<Key<'a>>,
    consumer: Client<'a>,
    stopped: AtomicBool,
}

/// Each count is of the key's messages, which are numbered from 0.
struct Key<'a> {
    name: String,
    producer: Client<'a>,
    sent: AtomicUsize,
    received: AtomicUsize,
    acknowledged: AtomicUsize,
}

impl<'a> Application<'a> {
    /// Each producer has its own connection, so the proxy gives every broker one.
    pub fn start(name: &'static str, driver: &'a Driver, endpoint: &str) -> Self {
        let key = |number| Key {
            name: format!("{name}-{number}"),
            producer: driver.producer(endpoint, TOPIC),
            sent: 0.into(),
            received: 0.into(),
            acknowledged: 0.into(),
        };
        let keys = (0..BROKERS.len()).map(key).collect();
        let consumer =
            driver.subscribe("simple_consumer", endpoint, TOPIC, name, Filter::Tag(name));
        Self { name, keys, consumer: consumer.unwrap(), stopped: false.into() }
    }

    /// Sends and consumes for as long as `steps` takes.
    pub fn run_during(&self, steps: impl FnOnce()) {
        thread::scope(|scope| {
            let _stop = SetOnDrop(&self.stopped);
            for key in &self.keys {
                scope.spawn(|| self.produce(key));
            }
            scope.spawn(|| self.consume());
            steps();
        });
    }

    /// Waits until messages that are yet to be sent have reached the consumer, on every key.
    pub fn wait_for_traffic(&self) {
        let goals = self.sent().into_iter().map(|(_, sent)| sent + SENDS_BETWEEN_STEPS);
        for (key, goal) in self.keys.iter().zip(goals) {
            wait_for("traffic", || {
                assert!(!self.stopped.load(SeqCst), "a client of {} has failed", self.name);
                let count = key.received.load(SeqCst);
                if count < goal { Err(format!("{}: {count} of {goal}", key.name)) } else { Ok(()) }
            });
        }
    }

    /// Each key, with how many of its sends were answered. A body is the key, a space and a number.
    pub fn sent(&self) -> Vec<(String, usize)> {
        self.keys.iter().map(|key| (key.name.clone(), key.sent.load(SeqCst))).collect()
    }

    fn produce(&self, key: &Key) {
        let (_stop, mut slowest) = (SetOnDrop(&self.stopped), Duration::ZERO);
        while !self.stopped.load(SeqCst) {
            let message = Message {
                tag: Some(self.name.to_owned()),
                message_group: Some(key.name.clone()),
                ..Message::new(TOPIC, format!("{} {}", key.name, key.sent.load(SeqCst)))
            };
            let started = Instant::now();
            key.producer.send(&message).expect("a send failed");
            slowest = slowest.max(started.elapsed());
            key.sent.fetch_add(1, SeqCst);
            // The consumer takes a key's messages one by one, and must keep up on a busy machine.
            let backlog = key.sent.load(SeqCst).saturating_sub(key.received.load(SeqCst));
            thread::sleep(PAUSE_BETWEEN_SENDS * backlog.clamp(1, 10) as u32);
        }
        eprintln!("{}: {:?} sends; the slowest took {slowest:.2?}", key.name, key.sent);
    }

    fn consume(&self) {
        let _stop = SetOnDrop(&self.stopped);
        while !self.stopped.load(SeqCst) {
            // A SimpleConsumer hands a broken connection, which has no code, to its application.
            // An election that outlasts a call is 50002 or 50400.
            let deliveries = self.consumer.receive(32, INVISIBLE_S).unwrap_or_else(|refusal| {
                assert!(matches!(refusal.code, None | Some(50002 | 50400)), "{refusal:?}");
                Vec::new()
            });
            for delivery in deliveries {
                let (name, number) = delivery.text().split_once(' ').unwrap();
                let key = self.keys.iter().find(|key| key.name == name).unwrap();
                let count = number.parse::<usize>().unwrap() + 1;
                assert!(count > key.acknowledged.load(SeqCst), "it came back: {delivery:?}");
                let before = key.received.swap(count, SeqCst);
                assert!([before, before + 1].contains(&count), "after {before}: {delivery:?}");
                match self.consumer.ack(&delivery) {
                    Ok(()) => key.acknowledged.store(count, SeqCst),
                    // The lease may also have run out.
                    Err(refusal) => assert!(
                        matches!(refusal.code, None | Some(40013 | 50002 | 50400)),
                        "{refusal:?}"
                    ),
                }
            }
        }
    }
}

/// Stops all the traffic when any part of the test fails, too.
struct SetOnDrop<'a>(&'a AtomicBool);

impl Drop for SetOnDrop<'_> {
    fn drop(&mut self) {
        self.0.store(true, SeqCst);
    }
}
