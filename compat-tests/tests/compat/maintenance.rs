//! A cluster is grown, has nodes replaced and is restarted, under an application that repeats nothing.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::thread::{self, Scope};
use std::time::Duration;

use gimbal_chaos_tests::{Cluster, wait_for};
use serde_json::{Value, json};

use crate::driver::{Client, Driver, Filter, Message};
use crate::language::Language;
use crate::{TOPIC, access_point, in_languages};

const SPREAD_TOPIC: &str = "payments";
/// Enough that both parts of the spread topic get some.
const KEYS: usize = 8;
const PAUSE_BETWEEN_SENDS: Duration = Duration::from_millis(25);

in_languages!(nothing_is_lost_or_fails: java = Java);

fn nothing_is_lost_or_fails(language: Language) {
    let (mut cluster, driver) = (crate::cluster(), Driver::start(language));
    let (endpoints, stopped) = (access_point(&cluster), AtomicBool::new(false));
    let streams = [TOPIC, SPREAD_TOPIC].map(|topic| Stream::new(topic, &stopped));
    let wait_for_traffic = || streams.iter().for_each(Stream::wait_for_traffic);
    thread::scope(|scope| {
        let _stop = SetOnDrop(&stopped);
        streams[0].start(scope, &driver, &endpoints);
        streams[0].wait_for_traffic();

        cluster.add_replica_group("g2", &["b4", "b5"], &["--min-in-sync", "1"]);
        cluster.run(&format!("topic create {SPREAD_TOPIC} --replica-groups g1,g2"));
        streams[1].start(scope, &driver, &endpoints);
        wait_for_traffic();

        replace_the_master(&mut cluster);
        wait_for_traffic();
        replace_the_leading_controller(&mut cluster);
        wait_for_traffic();
        // Most come back with settings that name the old controller, and not the new one.
        for node in [cluster.controllers(), cluster.brokers()].concat() {
            assert!(cluster.terminate(node).success());
            cluster.start_node(node);
            wait_until_whole(&mut cluster);
            wait_for_traffic();
        }
    });

    for stream in &streams {
        stream.assert_stored_once_and_in_order(&cluster);
    }
    let topic = cluster.json_of(&format!("topic describe {SPREAD_TOPIC}"));
    let queues = topic["offsets"].as_array().unwrap();
    for group in ["g1", "g2"] {
        assert!(queues.iter().any(|it| it["replica_group"] == group && it["end"] != 0), "{topic}");
    }
}

fn replace_the_master(cluster: &mut Cluster) {
    cluster.add_broker("b6", "g1", &[]);
    let group = cluster.wait_for_full_sync_set();
    let old = cluster.master_of(&group);
    assert!(cluster.terminate(old).success());
    cluster.wait_until_out_of_sync(old);
    cluster.run(&format!("remove-broker {old} --yes"));
    cluster.retire(old);
    wait_until_whole(cluster);
}

fn replace_the_leading_controller(cluster: &mut Cluster) {
    let peers = cluster.controllers().into_iter();
    let peers =
        Vec::from_iter(peers.map(|name| format!("{}={}", &name[1..], cluster.address(name))));
    let peers = peers.join(",");
    cluster.add_controller("c4", |own| format!("controller --id 4 --peers {peers},4={own}"));
    wait_for("the new controller to listen", || {
        Some(cluster.log("c4")).filter(|log| !log.contains("started:")).map_or(Ok(()), Err)
    });
    cluster.run(&format!("add-controller 4 {}", cluster.address("c4")));
    let old = cluster.status().unwrap().controller_leader.unwrap();
    cluster.run(&format!("remove-controller {old} --yes"));
    let old = format!("c{old}");
    assert!(cluster.terminate(&old).success());
    cluster.retire(&old);
    wait_until_whole(cluster);
}

/// The status shows these very nodes, each live and with its vote or in sync.
fn wait_until_whole(cluster: &mut Cluster) {
    let ids = cluster.controllers().into_iter().map(|name| name[1..].parse::<u64>().unwrap());
    let controllers = Value::from_iter(ids.map(|id| json!([id, true, true])));
    let brokers = [cluster.brokers_of("g1"), cluster.brokers_of("g2")].concat();
    let brokers = Value::from_iter(brokers.into_iter().map(|id| json!([id, true, true])));
    wait_for("every node to be back", || {
        let status = cluster.json_of("status");
        let list = |value: &Value| value.as_array().cloned().unwrap_or_default();
        let voters = list(&status["controllers"]).into_iter();
        let voters = Value::from_iter(voters.map(|it| json!([it["id"], it["live"], it["votes"]])));
        let followers =
            list(&status["replica_groups"]).into_iter().flat_map(|it| list(&it["brokers"]));
        let followers = followers.map(|it| json!([it["id"], it["live"], it["lag_bytes"].is_u64()]));
        let is_whole = !status["controller_leader"].is_null()
            && (&voters, &Value::from_iter(followers)) == (&controllers, &brokers);
        if is_whole { Ok(()) } else { Err(status.to_string()) }
    });
    for group in ["g1", "g2"] {
        cluster.wait_for_full_sync_set_of(group);
    }
}

/// One producer sends the numbers from 0, each under the key `number % KEYS`, to a push consumer.
struct Stream<'a> {
    topic: &'static str,
    stopped: &'a AtomicBool,
    sent: AtomicUsize,
    /// How many messages of each key have been handled.
    handled: [AtomicUsize; KEYS],
}

impl<'a> Stream<'a> {
    fn new(topic: &'static str, stopped: &'a AtomicBool) -> Self {
        Self { topic, stopped, sent: 0.into(), handled: Default::default() }
    }

    fn start<'s>(&'s self, scope: &'s Scope<'s, '_>, driver: &'s Driver, endpoints: &str) {
        let (topic, group) = (self.topic, format!("{}-workers", self.topic));
        let producer = driver.producer(endpoints, topic);
        let consumer = driver.subscribe("push_consumer", endpoints, topic, &group, Filter::ALL);
        scope.spawn(move || self.produce(&producer));
        scope.spawn(move || self.consume(&consumer.unwrap()));
    }

    fn produce(&self, producer: &Client) {
        let _stop = SetOnDrop(self.stopped);
        while !self.stopped.load(SeqCst) {
            let number = self.sent.load(SeqCst);
            let message_group = Some((number % KEYS).to_string());
            let message = Message { message_group, ..Message::new(self.topic, number.to_string()) };
            producer.send(&message).expect("a send failed");
            self.sent.fetch_add(1, SeqCst);
            thread::sleep(PAUSE_BETWEEN_SENDS);
        }
    }

    fn consume(&self, consumer: &Client) {
        let _stop = SetOnDrop(self.stopped);
        while !self.stopped.load(SeqCst) {
            let Some(call) = consumer.call_within(PAUSE_BETWEEN_SENDS) else { continue };
            let number: usize = call.delivery.text().parse().unwrap();
            let count = number / KEYS + 1;
            let before = self.handled[number % KEYS].swap(count, SeqCst);
            assert_eq!(count, before + 1, "{}: {:?}", self.topic, call.delivery);
            consumer.answer(&call, "success");
        }
    }

    /// Waits until every key has had a message handled that is yet to be sent.
    fn wait_for_traffic(&self) {
        let goal = self.sent.load(SeqCst).div_ceil(KEYS) + 1;
        wait_for("traffic", || {
            assert!(!self.stopped.load(SeqCst), "a client has failed");
            let is_reached = self.handled.iter().all(|count| count.load(SeqCst) >= goal);
            if is_reached { Ok(()) } else { Err(format!("{:?} of {goal}", self.handled)) }
        });
    }

    fn assert_stored_once_and_in_order(&self, cluster: &Cluster) {
        let stored = cluster.run(&format!("consume {} --group audit --idle-exit 1s", self.topic));
        let mut stored = Vec::from_iter(stored.lines().map(|line| line.parse::<usize>().unwrap()));
        let mut sent = Vec::from_iter(0..self.sent.load(SeqCst));
        for numbers in [&mut stored, &mut sent] {
            numbers.sort_by_key(|number| number % KEYS);
        }
        assert_eq!(stored, sent, "{}", self.topic);
        eprintln!("{}: {} sends", self.topic, sent.len());
    }
}

/// Stops all the traffic when any part of the test fails, too.
struct SetOnDrop<'a>(&'a AtomicBool);

impl Drop for SetOnDrop<'_> {
    fn drop(&mut self) {
        self.0.store(true, SeqCst);
    }
}
