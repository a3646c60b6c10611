//! A send is stored, its reply is lost, and the client repeats it by itself.

use std::thread;

use gimbal_chaos_tests::{Cluster, wait_for};

use crate::driver::{Driver, Message, sorted};
use crate::language::Language;
use crate::raw::{Raw, poll, system};
use crate::relay::Relay;
use crate::{TOPIC, in_languages};

const SENDS: usize = 18;
/// The send whose repeat finds the master dead.
const FATAL: usize = 8;

// Rust repeats no send.
in_languages!(every_third_is_lost: java = Java, python = Python, go = Go, node = Node);

fn every_third_is_lost(language: Language) {
    let mut cluster = Cluster::start_with(&["--echo-access-point"]);
    cluster.cli(&["topic", "create", TOPIC]).success();
    let group = cluster.wait_for_full_sync_set();
    let (master, slaves) = (cluster.master_of(&group), cluster.slaves_of(&group));
    let relay = Relay::start([master, slaves[0]].map(|broker| cluster.address(broker)).into());
    let driver = Driver::start(language);
    let producer = driver.producer(&relay.address, TOPIC);
    // It never lets a lease run out, so it sees each stored message once.
    let witness = Raw::connect(&cluster.address(slaves[1]));
    let (mut receipts, mut stored) = (Vec::new(), Vec::new());

    for number in 0..SENDS {
        let is_lost = number % 3 == 2;
        if is_lost {
            relay.lose_replies();
        }
        let message = Message::new(TOPIC, number.to_string());
        thread::scope(|scope| {
            let sending = scope.spawn(|| producer.send(&message));
            wait_for("the send to be stored", || {
                stored.extend(witness.receive(poll()));
                let is_there = stored.iter().any(|it| it.body == message.body);
                let is_answered = !is_lost || relay.lost_bytes() > 0;
                (is_there && is_answered).then_some(()).ok_or_else(|| format!("{number} is not"))
            });
            if is_lost {
                assert!(!sending.is_finished(), "the reply to {number} got through");
                if number == FATAL {
                    cluster.kill(master);
                }
                relay.reset();
            }
            receipts.push(sending.join().unwrap().unwrap().id);
        });
    }

    stored.extend(witness.receive(poll()));
    let ids = stored.iter_mut().map(|message| system(message).message_id.clone());
    assert_eq!(sorted(ids), sorted(receipts));
    assert!(cluster.wait_until_out_of_sync(master).epoch > group.epoch);
    cluster.rejoin(master);
    cluster.wait_for_identical_logs();
}
