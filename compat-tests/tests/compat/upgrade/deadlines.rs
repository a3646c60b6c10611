//! Durations and timers that begin under the release, just before it stops, and end after it.

use std::sync::mpsc;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant, SystemTime};

use gimbal_chaos_tests::{Cluster, PATIENCE, block_on, wait_for};
use gimbal_client::{Client, Message, Producer, Resolution, SendReceipt, SimpleConsumer};
use serde_json::{Value, json};

use super::sdk::{self, drain, message};
use super::state::classic;
use crate::classic::bare::{self, Bare};

const LOCK_SPAN: Duration = Duration::from_secs(60);
/// For a busy machine.
pub const SLACK: Duration = Duration::from_secs(3);
/// The brokers count whole milliseconds.
const ROUNDING: Duration = Duration::from_millis(2);
const POLL: Duration = Duration::from_millis(50);

/// Every group here has the name of its topic.
const SENT_BACK: &str = "sent-back";
const LOCKED: &str = "locked";
const REPEATED: &str = "repeated";
const CHECKED: &str = "checked";
const LEASED_TOPICS: [&str; 5] = ["lease", "changed-lease", "retry", "timer", "short-timer"];

pub struct Deadlines {
    client: Client,
    /// Each with the thread that waits for its end.
    watched: Vec<(Deadline, JoinHandle<Instant>)>,
    send_back: Deadline,
    lock: Deadline,
    first_send: SendReceipt,
    first_classic_offset: String,
    _checker: Producer,
    /// A classic member lasts for as long as its connection.
    _members: [Bare; 2],
}

/// The broker began to count at some moment of a call, so the end is known within that call's length.
struct Deadline {
    name: &'static str,
    earliest: Instant,
    latest: Instant,
}

impl Deadlines {
    /// What [`Deadlines::start`] needs, and would be slowed by.
    pub fn prepare(cluster: &Cluster, span: Duration) {
        for name in LEASED_TOPICS.into_iter().chain([SENT_BACK, LOCKED, REPEATED, CHECKED]) {
            cluster.run(&format!("topic create {name} --queues 1 --replica-groups g1"));
        }
        for name in ["retry", SENT_BACK] {
            cluster.run(&format!("group create {name} --retry-delays {}s", span.as_secs()));
        }
    }

    /// Each duration that a client can choose lasts `span`. The upgrade must be over by then.
    pub fn start(cluster: &Cluster, span: Duration) -> Self {
        let client = cluster.client();
        let (checker, check) = start_check_back(&client, span);
        let mut watched = vec![check];

        let mut failer = classic::join(cluster, SENT_BACK, SENT_BACK);
        let sent = classic::ask(&mut failer, bare::SEND, bare::send(SENT_BACK, 0), SENT_BACK);
        classic::ask(&mut failer, bare::QUERY_OFFSET, bare::offsets(SENT_BACK, SENT_BACK, 0), "");
        let send_back = Deadline::set_by(SENT_BACK, span, || {
            classic::send_back(&mut failer, SENT_BACK, &sent, 0);
        });
        let mut owner = classic::join(cluster, LOCKED, LOCKED);
        let lock = Deadline::set_by(LOCKED, LOCK_SPAN, || assert!(try_lock(&mut owner, LOCKED)));

        let first_send = sdk::send(&client, REPEATED, repeated_message());
        let first_classic_offset = send_repeated_classic_message(&mut owner);

        for name in LEASED_TOPICS {
            let consumer = sdk::consumer(&client, name, name);
            let deadline = start_in_topic(&client, &consumer, name, span);
            let watcher = thread::spawn(move || {
                let delivery = sdk::receive(&consumer, name);
                let came = Instant::now();
                assert_eq!(delivery.attempt(), if name.ends_with("timer") { 1 } else { 2 });
                sdk::ack(&consumer, &delivery);
                drain(&consumer, &[]);
                came
            });
            watched.push((deadline, watcher));
        }
        Self {
            client,
            watched,
            send_back,
            lock,
            first_send,
            first_classic_offset,
            _checker: checker,
            _members: [failer, owner],
        }
    }

    /// After a `kill -9`, which tells nobody that a connection has ended.
    pub fn assert_classic_member_is_known(&self, cluster: &Cluster) {
        let mut client = classic::connect(cluster);
        let list = client.ask(bare::CONSUMER_LIST, json!({"consumerGroup": LOCKED}), "");
        assert_eq!(list.json()["consumerIdList"], json!([LOCKED]));
    }

    /// Waits for the ends. The cluster has served since `resumed`, after a pause that may have
    /// lengthened each duration.
    pub fn assert_kept(self, cluster: &Cluster, resumed: Instant, pause: Duration) -> Lock {
        assert!(Instant::now() < self.send_back.earliest, "the upgrade outlasted the deadlines");
        let mut rival = classic::connect(cluster);
        assert!(!try_lock(&mut rival, "rival"), "a queue has two owners");
        self.assert_repeats_are_known(&mut rival);

        let mut failer = classic::join(cluster, SENT_BACK, SENT_BACK);
        let retries = format!("%RETRY%{SENT_BACK}");
        let came = when(|| classic::has_at(&mut failer, &retries, SENT_BACK, 0, SENT_BACK));
        self.send_back.assert_met(came, resumed, pause);
        for (deadline, watcher) in self.watched {
            let allowance = if deadline.name.ends_with("timer") { Duration::ZERO } else { pause };
            deadline.assert_met(watcher.join().unwrap(), resumed, allowance);
        }
        Lock { deadline: self.lock, resumed, pause }
    }

    fn assert_repeats_are_known(&self, classic: &mut Bare) {
        let repeat = sdk::send(&self.client, REPEATED, repeated_message());
        assert_eq!(repeat.offset, self.first_send.offset);
        assert_eq!(send_repeated_classic_message(classic), self.first_classic_offset);
        drain(&sdk::consumer(&self.client, REPEATED, REPEATED), &["sdk", "classic"]);
    }
}

/// A queue lock, whose minute only a long test waits for.
pub struct Lock {
    deadline: Deadline,
    resumed: Instant,
    pause: Duration,
}

impl Lock {
    pub fn assert_kept(self, cluster: &Cluster) {
        let mut rival = classic::connect(cluster);
        self.deadline.assert_met(when(|| try_lock(&mut rival, "rival")), self.resumed, self.pause);
    }
}

impl Deadline {
    fn set_by(name: &'static str, span: Duration, call: impl FnOnce()) -> Self {
        let earliest = Instant::now() + span;
        call();
        Self { name, earliest, latest: Instant::now() + span }
    }

    fn assert_met(&self, came: Instant, resumed: Instant, allowance: Duration) {
        let name = self.name;
        assert!(came + ROUNDING >= self.earliest, "{name} is {:?} early", self.earliest - came);
        let lateness = came.saturating_duration_since(self.latest.max(resumed));
        eprintln!("{name} is {lateness:.2?} late");
        assert!(lateness <= allowance + SLACK, "{name} is {lateness:?} late");
    }
}

/// Puts one message into the topic, which the consumer will get at the deadline.
fn start_in_topic(
    client: &Client,
    consumer: &SimpleConsumer,
    name: &'static str,
    span: Duration,
) -> Deadline {
    if name.ends_with("timer") {
        // The short one falls due while no broker runs.
        let span = if name == "timer" { span } else { Duration::from_secs(1) };
        return Deadline::set_by(name, span, || {
            sdk::send(client, name, message(name).with_deliver_at(SystemTime::now() + span));
        });
    }
    sdk::send(client, name, message(name));
    if name == "lease" {
        let brief = consumer.clone().with_invisible_time(span);
        return Deadline::set_by(name, span, || drop(sdk::receive(&brief, name)));
    }
    let delivery = sdk::receive(consumer, name);
    if name == "retry" {
        Deadline::set_by(name, span, || sdk::nack(consumer, &delivery))
    } else {
        Deadline::set_by(name, span, || {
            block_on(consumer.change_invisible(&delivery, span)).unwrap();
        })
    }
}

/// A transaction that has had its first check. The deadline is that of its second.
fn start_check_back(
    client: &Client,
    span: Duration,
) -> (Producer, (Deadline, JoinHandle<Instant>)) {
    let (report, checks) = mpsc::channel();
    let checker = move |_| {
        _ = report.send(Instant::now());
        async { Resolution::Unknown }
    };
    let producer = block_on(async { client.producer(CHECKED).with_checker(checker) });
    let deadline = Deadline::set_by(CHECKED, span, || {
        _ = block_on(producer.send_half(message(CHECKED))).unwrap();
        checks.recv_timeout(PATIENCE).unwrap();
        wait_for("the check to be counted", || {
            let listed = block_on(client.transactions(CHECKED, None)).unwrap();
            if listed[0].checks == 1 { Ok(()) } else { Err(format!("{listed:?}")) }
        });
    });
    let watcher = thread::spawn(move || checks.recv_timeout(PATIENCE).expect("a second check"));
    (producer, (deadline, watcher))
}

fn repeated_message() -> Message {
    message("sdk").with_id("order-1")
}

fn send_repeated_classic_message(client: &mut Bare) -> String {
    let mut fields = bare::send(REPEATED, 0);
    fields["properties"] = "UNIQ_KEY\u{1}order-2".into();
    classic::ask(client, bare::SEND, fields, "classic").text("queueOffset").to_owned()
}

fn try_lock(client: &mut Bare, id: &str) -> bool {
    let answer = classic::ask(client, bare::LOCK, json!({}), &bare::lock(id, LOCKED, LOCKED));
    answer.json()["lockOKMQSet"] != Value::Array(Vec::new())
}

/// The moment at which it is first seen to hold, or at which the test gives up.
fn when(mut holds: impl FnMut() -> bool) -> Instant {
    let started = Instant::now();
    while !holds() && started.elapsed() < PATIENCE {
        thread::sleep(POLL);
    }
    Instant::now()
}
