//! Applications that run throughout an upgrade, and the audit of what they sent.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Stdio};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread::{self, Scope};
use std::time::{Duration, Instant};

use gimbal_chaos_tests::{Cluster, wait_for};

use crate::access_point;
use crate::classic::Program;
use crate::classic::remote::Remote;
use crate::classic::traffic::Traffic;
use crate::driver::{Client, Driver, Filter, Message};

const GRPC_TOPIC: &str = "grpc";
const SDK_TOPIC: &str = "sdk";
const CLASSIC_TOPICS: [&str; 2] = ["remoting-plain", "remoting-keyed"];
const GRPC_KEYS: usize = 8;
/// As in the classic programs.
const CLASSIC_KEYS: usize = 24;
const PAUSE_BETWEEN_SENDS: Duration = Duration::from_millis(40);
/// More messages than an application has in flight.
const PROGRESS: usize = 10;

/// An official gRPC client, an official classic one, and the SDK in the release's command line.
pub struct Load {
    driver: Driver,
    classic: Traffic,
    grpc: Stream,
    sdk: Stream,
    is_stopped: AtomicBool,
}

/// The numbers from 0, in the order in which they were sent and consumed.
#[derive(Default)]
struct Stream {
    sent: Mutex<Vec<(Instant, usize)>>,
    consumed: Mutex<Vec<(Instant, usize)>>,
}

impl Load {
    pub fn new(cluster: &Cluster, driver: Driver, classic: Program) -> Self {
        for topic in [GRPC_TOPIC, SDK_TOPIC] {
            cluster.run(&format!("topic create {topic} --spread"));
        }
        // Not spread: a classic retry that names a queue of another replica group is stored again.
        let create = |topic: &str| drop(cluster.run(&format!("topic create {topic}")));
        for group in ["sdk", "auditor"] {
            cluster.run(&format!("group create {group} --from earliest --batch-per-key 1024"));
        }
        let brokers = cluster.brokers();
        let name_servers =
            Vec::from_iter(brokers.iter().map(|name| cluster.remoting_address(name)));
        let remote = Remote::start(classic, &name_servers.join(";"));
        Self {
            driver,
            classic: Traffic::start(remote, "remoting", create),
            grpc: Stream::default(),
            sdk: Stream::default(),
            is_stopped: false.into(),
        }
    }

    /// Keeps the cluster busy for as long as `steps` take, and then audits it.
    pub fn run_during<T>(&self, cluster: &mut Cluster, steps: impl FnOnce(&mut Cluster) -> T) -> T {
        let endpoints = access_point(cluster);
        let producer = self.driver.producer(&endpoints, GRPC_TOPIC);
        let consumer =
            self.driver.subscribe("push_consumer", &endpoints, GRPC_TOPIC, "grpc", Filter::ALL);
        let consumer = consumer.unwrap();
        let is_over = AtomicBool::new(false);
        let result = thread::scope(|scope| {
            let _stop = [SetOnDrop(&self.is_stopped), SetOnDrop(&is_over)];
            let grpc_sender = scope.spawn(|| self.send_by_grpc(&producer));
            scope.spawn(|| self.consume_by_grpc(&consumer, &is_over));
            let sdk_sender = spawn(cluster, &format!("send {SDK_TOPIC} --message-group key"));
            let sdk_sender = scope.spawn(|| self.send_by_sdk(sdk_sender));
            let _sdk_consumer = self.consume_by_sdk(scope, cluster);
            self.wait_for_flow();

            let result = steps(cluster);

            self.is_stopped.store(true, SeqCst);
            grpc_sender.join().unwrap();
            sdk_sender.join().unwrap();
            self.classic.finish();
            for stream in [&self.grpc, &self.sdk] {
                stream.wait_until_consumed(numbers(&stream.sent).len());
            }
            result
        });
        self.audit(cluster);
        result
    }

    /// Until messages that are sent from now on have been consumed, and all before them.
    #[track_caller]
    pub fn wait_for_flow(&self) {
        self.wait_for_service();
        self.classic.wait_for_flow();
    }

    /// The same while a broker is away. Of a classic client's traffic, only sends without a key go
    /// on then, since the rest may wait for its next route.
    #[track_caller]
    pub fn wait_for_service(&self) {
        let classic_goal = self.classic_sends(CLASSIC_TOPICS[0]).len() + PROGRESS;
        let goals =
            [&self.grpc, &self.sdk].map(|stream| (stream, numbers(&stream.sent).len() + PROGRESS));
        for (stream, goal) in goals {
            stream.wait_until_consumed(goal);
        }
        wait_for("classic sends", || match self.classic_sends(CLASSIC_TOPICS[0]).len() {
            count if count < classic_goal => Err(format!("{count} of {classic_goal}")),
            _ => Ok(()),
        });
    }

    /// For each application, the longest time in this span in which it got no message through.
    pub fn pauses(&self, from: Instant, to: Instant) -> Vec<(&'static str, Duration)> {
        let [plain, keyed] = CLASSIC_TOPICS.map(|topic| self.classic_sends(topic));
        // The command line does not say when a send is answered.
        vec![
            ("SDK deliveries", longest_gap(&self.sdk.consumed.lock().unwrap(), from, to)),
            ("gRPC sends", longest_gap(&self.grpc.sent.lock().unwrap(), from, to)),
            ("classic sends", longest_gap(&plain, from, to)),
            ("classic keyed sends", longest_gap(&keyed, from, to)),
        ]
    }

    /// The same for the official consumers, which add waits of their own after an error.
    pub fn consumer_pauses(&self, from: Instant, to: Instant) -> Vec<(&'static str, Duration)> {
        vec![
            ("gRPC deliveries", longest_gap(&self.grpc.consumed.lock().unwrap(), from, to)),
            ("classic deliveries", longest_gap(&self.classic.remote.events("got "), from, to)),
        ]
    }

    fn classic_sends(&self, topic: &str) -> Vec<(Instant, String)> {
        self.classic.remote.events(&format!("sent {topic} "))
    }

    /// A send that fails is not repeated, since the client would give the repeat a new id.
    fn send_by_grpc(&self, producer: &Client) {
        let mut number = 0;
        while !self.is_stopped.load(SeqCst) {
            let message = Message {
                message_group: Some((number % GRPC_KEYS).to_string()),
                ..Message::new(GRPC_TOPIC, number.to_string())
            };
            if producer.send(&message).is_ok() {
                record(&self.grpc.sent, number);
            }
            number += 1;
            thread::sleep(PAUSE_BETWEEN_SENDS);
        }
    }

    fn consume_by_grpc(&self, consumer: &Client, is_over: &AtomicBool) {
        while !is_over.load(SeqCst) {
            if let Some(call) = consumer.call_within(PAUSE_BETWEEN_SENDS) {
                record(&self.grpc.consumed, call.delivery.text().parse().unwrap());
                consumer.answer(&call, "success");
            }
        }
    }

    /// The command's exit code says that every line was answered.
    fn send_by_sdk(&self, mut sender: Child) {
        let mut input = sender.stdin.take().unwrap();
        let mut number = 0;
        while !self.is_stopped.load(SeqCst) && writeln!(input, "{number}").is_ok() {
            record(&self.sdk.sent, number);
            number += 1;
            thread::sleep(PAUSE_BETWEEN_SENDS);
        }
        drop(input);
        let output = sender.wait_with_output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    }

    fn consume_by_sdk<'s>(&'s self, scope: &'s Scope<'s, '_>, cluster: &Cluster) -> KillOnDrop {
        let mut consumer = spawn(cluster, &format!("consume {SDK_TOPIC} --group sdk"));
        let output = BufReader::new(consumer.stdout.take().unwrap());
        scope.spawn(|| {
            for line in output.lines() {
                record(&self.sdk.consumed, line.unwrap().parse().unwrap());
            }
        });
        KillOnDrop(consumer)
    }

    fn audit(&self, cluster: &Cluster) {
        for (topic, stream, keys) in
            [(GRPC_TOPIC, &self.grpc, GRPC_KEYS), (SDK_TOPIC, &self.sdk, 1)]
        {
            let sent = numbers(&stream.sent);
            assert_once_and_in_order(topic, &sent, &read_whole(cluster, topic), keys);
            // A message comes again if its acknowledgement was lost, but never after the next.
            let mut consumed = numbers(&stream.consumed);
            consumed.sort_by_key(|number| number % keys);
            consumed.dedup();
            assert_once_and_in_order(&format!("{topic}'s consumer"), &sent, &consumed, keys);
        }
        // The first has no keys, so each message counts as one.
        for (topic, keys) in CLASSIC_TOPICS.into_iter().zip([usize::MAX, CLASSIC_KEYS]) {
            let sent = Vec::from_iter(0..self.classic_sends(topic).len());
            assert_once_and_in_order(topic, &sent, &read_whole(cluster, topic), keys);
        }
    }
}

impl Stream {
    #[track_caller]
    fn wait_until_consumed(&self, count: usize) {
        wait_for(&format!("{count} messages to be sent and consumed"), || {
            let sent = numbers(&self.sent);
            let consumed = BTreeSet::from_iter(numbers(&self.consumed));
            let first = sent.get(..count).ok_or(format!("{} were sent", sent.len()))?;
            match first.iter().find(|number| !consumed.contains(number)) {
                Some(number) => Err(format!("{number} did not come")),
                None => Ok(()),
            }
        });
    }
}

/// `found` may also have numbers whose send failed, at any place, but no number twice.
fn assert_once_and_in_order(name: &str, answered: &[usize], found: &[usize], keys: usize) {
    let answered = BTreeSet::from_iter(answered);
    let mut seen = BTreeSet::new();
    let mut newest = BTreeMap::new();
    for number in found {
        assert!(seen.insert(number), "{name} has {number} twice");
        if answered.contains(number) {
            let before = newest.insert(number % keys, number);
            assert!(before < Some(number), "{name} has {number} after {before:?}");
        }
    }
    let lost = Vec::from_iter(answered.difference(&seen));
    assert!(lost.is_empty(), "{name} lacks {lost:?}");
    eprintln!("{name}: {} sends were answered, and it has {}", answered.len(), found.len());
}

/// Each queue in its order.
fn read_whole(cluster: &Cluster, topic: &str) -> Vec<usize> {
    let count = &cluster.json_of(&format!("topic describe {topic}"))["retained"];
    let lines = cluster.run(&format!("consume {topic} --group auditor --count {count}"));
    lines.lines().map(|line| line.parse().unwrap()).collect()
}

fn longest_gap<T>(events: &[(Instant, T)], from: Instant, to: Instant) -> Duration {
    let mut longest = Duration::ZERO;
    for pair in events.windows(2) {
        if pair[1].0 > from && pair[0].0 < to {
            longest = longest.max(pair[1].0 - pair[0].0.max(from));
        }
    }
    longest
}

fn record(events: &Mutex<Vec<(Instant, usize)>>, number: usize) {
    events.lock().unwrap().push((Instant::now(), number));
}

fn numbers(events: &Mutex<Vec<(Instant, usize)>>) -> Vec<usize> {
    events.lock().unwrap().iter().map(|(_, number)| *number).collect()
}

fn spawn(cluster: &Cluster, line: &str) -> Child {
    let mut command = cluster.gimbal();
    command.args(line.split(' ')).args(["--timeout=50s", "--server"]);
    command.arg(cluster.addresses().join(","));
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
}

struct KillOnDrop(Child);

impl Drop for KillOnDrop {
    fn drop(&mut self) {
        _ = self.0.kill();
        _ = self.0.wait();
    }
}

/// Stops the traffic when any part of the test fails, too.
struct SetOnDrop<'a>(&'a AtomicBool);

impl Drop for SetOnDrop<'_> {
    fn drop(&mut self) {
        self.0.store(true, SeqCst);
    }
}
