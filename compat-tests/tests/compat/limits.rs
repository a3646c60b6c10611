//! What one broker takes from its clients.

use std::io::Read;
use std::net::TcpStream;
use std::thread;
use std::time::Duration;

use futures_util::future::join_all;
use gimbal_chaos_tests::{Cluster, PATIENCE, block_on, wait_for};
use gimbal_client::{ErrorKind, Message};
use serde_json::Value;

use crate::TOPIC;
use crate::driver::{AN_HOUR, Driver};
use crate::language::Language;

#[test]
fn past_a_limit_a_call_is_refused_with_its_cause_until_there_is_room() {
    let limits = ["--max-polls", "2", "--max-inflight", "1MiB", "--max-connections", "20"];
    let mut cluster = Cluster::start_with(&limits);
    cluster.cli(&["topic", "create", TOPIC]).success();
    let group = cluster.wait_for_full_sync_set();
    let (master, slaves) = (cluster.master_of(&group), cluster.slaves_of(&group));
    let client = cluster.client_of(master, PATIENCE);

    let consumer = client.simple_consumer(TOPIC, "billing");
    for _ in 0..2 {
        let polls = [(); 3].map(|()| consumer.receive(1, Duration::from_millis(500)));
        let refusals =
            Vec::from_iter(block_on(join_all(polls)).into_iter().filter_map(Result::err));
        assert!(matches!(&refusals[..], [it] if it.to_string().contains("--max-polls of 2")));
    }

    // Without its slaves the master commits nothing, and sends pile up.
    slaves.iter().for_each(|slave| cluster.pause(slave));
    let producer = client.producer(TOPIC);
    let send = |bytes| producer.send(Message::new(vec![b'x'; bytes]));
    let held = send(1 << 20);
    wait_for("a refusal that names a slave", || {
        let refusal = block_on(send(1)).unwrap_err();
        let cause = refusal.to_string();
        assert!(refusal.kind() == ErrorKind::Overloaded && cause.contains("--max-inflight of 1"));
        eprintln!("{cause}");
        slaves.iter().any(|slave| cause.contains(slave)).then_some(()).ok_or(cause)
    });
    slaves.iter().for_each(|slave| cluster.resume(slave));
    block_on(held).unwrap();
    block_on(send(1)).unwrap();

    let connect = || TcpStream::connect(cluster.address(master)).unwrap();
    let (open, mut excess) = ([(); 20].map(|()| connect()), connect());
    // An idle connection that was taken is closed only after 10 s.
    excess.set_read_timeout(Some(Duration::from_secs(8))).unwrap();
    assert_eq!(excess.read(&mut [0]).unwrap(), 0);
    drop(open);
    block_on(cluster.client_of(master, PATIENCE).status()).unwrap();
}

/// Each consumer has its own TLS connection and telemetry stream, which is the costliest way.
#[test]
#[ignore = "a measurement, which takes a minute"]
fn idle_polls_of_go_consumers() {
    const CONSUMERS: usize = 1000;
    Language::Go.run(|language| {
        let (cluster, driver) = (Cluster::standalone(&[]), Driver::start(language));
        let (address, client) = (cluster.address("b1"), cluster.client());
        let memory_mib = || block_on(client.usage()).unwrap().own_memory_bytes.unwrap() >> 20;
        let idle = memory_mib();
        let start = || driver.patient_consumer(&address, TOPIC, "billing");
        // Each takes a second to start.
        let starts = (0..CONSUMERS / 50).flat_map(|_| {
            thread::scope(|scope| {
                [(); 50].map(|()| scope.spawn(start)).map(|it| it.join().unwrap())
            })
        });
        let consumers = Vec::from_iter(starts);
        thread::scope(|scope| {
            for consumer in &consumers {
                scope.spawn(|| assert!(consumer.receive(1, AN_HOUR).unwrap().is_empty()));
            }
            wait_for("every poll", || {
                thread::sleep(Duration::from_secs(1));
                let listed = cluster.cli(&["clients", "--json"]).success();
                let listed: Value = serde_json::from_str(&listed).unwrap();
                let clients = listed["clients"].as_array().unwrap().iter();
                let polling = clients.filter(|it| it["groups"][0] == "billing").count();
                (polling == CONSUMERS).then_some(()).ok_or(polling.to_string())
            });
            eprintln!("{CONSUMERS} polls: {} MiB; idle: {idle} MiB", memory_mib());
        });
    });
}
