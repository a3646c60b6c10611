//! What classic clients rely on, while masters are killed.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::thread;
use std::time::{Duration, Instant};

use gimbal_chaos_tests::{BROKERS, Cluster, wait_for};
use serde_json::{Value, json};

use super::Program;
use super::bare::{self, Answer, Bare};
use super::remote::Remote;
use super::traffic::Traffic;
use crate::TOPIC;
use crate::relay::Relay;

const GROUP: &str = "billing";
const KILLS: usize = 5;

/// Clients that contend for one queue. Its owner sends a message, reads the group's offset, pulls from
/// there and commits. Each request goes to any broker.
#[derive(Default)]
struct Contest {
    addresses: Vec<String>,
    is_over: AtomicBool,
    /// From when it is told so until it begins to unlock.
    owner: Mutex<Option<&'static str>>,
    committed: AtomicU64,
    /// Each with its offset.
    sent: Mutex<Vec<(String, u64)>>,
}

#[test]
fn kills_lose_no_message_no_lock_and_no_offset() {
    let mut cluster = crate::cluster();
    let addresses = BROKERS.map(|broker| cluster.remoting_address(broker)).into();
    let contest = &Contest { addresses, ..Contest::default() };
    thread::scope(|scope| {
        let _over = EndOnDrop(&contest.is_over);
        let clients =
            ["one", "two", "three"].map(|name| scope.spawn(move || contest.contend(name)));
        for _ in 0..KILLS {
            let before = contest.committed.load(SeqCst);
            wait_for("ten more commits", || {
                assert!(!clients.iter().any(|client| client.is_finished()));
                (contest.committed.load(SeqCst) >= before + 10).then_some(()).ok_or("fewer".into())
            });
            let master = cluster.kill_master();
            cluster.rejoin(master);
        }
    });
    let mut reader = Bare::connect(&contest.addresses[0]).unwrap();
    let sent = contest.sent.lock().unwrap();
    for (index, (body, offset)) in (0..).zip(sent.iter()) {
        assert_eq!(*offset, index, "a repeated send was stored again, or one was lost");
        let mut pull = bare::pull(TOPIC, GROUP, index);
        pull["maxMsgNums"] = 1.into();
        let record = reader.ask(bare::PULL, pull, "").body;
        assert!(record[88..].starts_with(body.as_bytes()), "{body} is not at {offset}");
    }
    cluster.wait_for_identical_logs();
}

impl Contest {
    fn contend(&self, name: &'static str) {
        let lock = bare::lock(name, TOPIC, GROUP);
        for turn in (0..).take_while(|_| !self.is_over.load(SeqCst)) {
            if self.insist(bare::LOCK, &json!({}), &lock).json()["lockOKMQSet"] == json!([]) {
                thread::sleep(Duration::from_millis(2));
                continue;
            }
            assert_eq!(self.owner.lock().unwrap().replace(name), None, "the queue has two owners");
            self.work(format!("{name}-{turn}."));
            *self.owner.lock().unwrap() = None;
            self.insist(bare::UNLOCK, &json!({}), &lock);
        }
    }

    fn work(&self, body: String) {
        let mut send = bare::send(TOPIC, 0);
        send["properties"] = format!("UNIQ_KEY\u{1}{body}").into();
        let offset = self.insist(bare::SEND, &send, &body).text("queueOffset").parse().unwrap();
        self.sent.lock().unwrap().push((body, offset));

        let stored = self.insist(bare::QUERY_OFFSET, &bare::offsets(TOPIC, GROUP, 0), "");
        let stored = stored.text("offset").parse().unwrap();
        assert_eq!(stored, self.committed.load(SeqCst), "the committed offset has moved");
        let pulled = self.insist(bare::PULL, &bare::pull(TOPIC, GROUP, stored), "");
        let next = pulled.text("nextBeginOffset").parse().unwrap();
        assert_eq!(next, offset + 1);
        self.insist(bare::COMMIT, &bare::offsets(TOPIC, GROUP, next), "");
        self.committed.store(next, SeqCst);
    }

    /// The only refusal that it may get is "unavailable".
    fn insist(&self, code: i32, fields: &Value, body: &str) -> Answer {
        wait_for("an answer", || {
            let mut node = Bare::connect(fastrand::choice(&self.addresses).unwrap())
                .map_err(|it| it.to_string())?;
            let answer = node.try_ask(code, fields.clone(), body).map_err(|it| it.to_string())?;
            assert!(matches!(answer.code, 0 | 14), "{code}: {answer:?}");
            if answer.code == 0 { Ok(answer) } else { Err(answer.remark) }
        })
    }
}

struct EndOnDrop<'a>(&'a AtomicBool);

impl Drop for EndOnDrop<'_> {
    fn drop(&mut self) {
        self.0.store(true, SeqCst);
    }
}

#[test]
#[ignore = "a benchmark: see docs/classic.md"]
fn pauses_without_a_proxy() {
    for node in ["slave", "master"] {
        let mut cluster = Cluster::start();
        let group = cluster.wait_for_full_sync_set();
        let first =
            if node == "master" { cluster.master_of(&group) } else { cluster.slaves_of(&group)[0] };
        // It stands for a list of name servers in a fixed order. Routes name the first that answers.
        let order = [first].into_iter().chain(BROKERS);
        let relay = Relay::start(order.map(|broker| cluster.remoting_address(broker)).collect());
        let create = |topic: &str| drop(cluster.cli(&["topic", "create", topic]).success());
        let mut all = Vec::new();
        for program in [Program::Java4, Program::Java5, Program::Go] {
            let name = format!("{program:?}");
            program.run(|it| {
                all.push(Traffic::start(Remote::start(it, &relay.address), &name, create))
            });
        }
        all.iter().for_each(Traffic::wait_for_flow);
        let since = Instant::now();
        cluster.kill_master();
        all.iter().for_each(Traffic::wait_for_flow);
        all.iter()
            .for_each(|it| println!("{}, routed to the {node}: {:.1?}", it.name, it.pauses(since)));
        all.iter().for_each(Traffic::finish);
    }
}
