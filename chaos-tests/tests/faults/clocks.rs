//! The master's wall clock is stepped, and no duration takes notice.

use std::thread::sleep;
use std::time::{Duration, Instant, SystemTime};

use gimbal_chaos_tests::{BROKERS, Cluster, Faketime, PATIENCE, Rig, block_on, wait_for};
use gimbal_client::{Client, Delivery, GroupOptions, Message, SimpleConsumer, Start, TopicOptions};

const DAY: i64 = 86_400;
const SECOND: Duration = Duration::from_secs(1);
/// For the master to act on whatever it thinks is due.
const MOMENT: Duration = Duration::from_millis(300);

/// Runs the test on a broker that is alone, and then on the master of three.
fn on_each_master(test: fn(&mut Cluster, &str, &Client)) {
    let Some(faketime) = Faketime::find() else { return };
    for is_alone in [true, false] {
        let mut cluster = if is_alone {
            Cluster::standalone_with_clock(faketime.clone(), &[])
        } else {
            Cluster::start_with_clocks(Some(faketime.clone()), Rig::default(), &[])
        };
        let (master, client) = (cluster.wait_for_master(), cluster.client());
        test(&mut cluster, master, &client);
        cluster.assert_no_crash();
    }
}

/// Of a new topic with one message of one key.
fn consumer_of(client: &Client, topic: &str, message: Message) -> SimpleConsumer {
    block_on(client.create_topic(topic, TopicOptions::default())).unwrap();
    block_on(client.producer(topic).send(message.with_message_group("k"))).unwrap();
    client.simple_consumer(topic, topic).with_start(Start::Earliest)
}

fn receive(consumer: &SimpleConsumer, wait: Duration) -> Option<Delivery> {
    block_on(consumer.receive(1, wait)).unwrap().pop()
}

#[test]
fn a_step_ends_no_duplicate_window_no_lease_and_no_memory_of_a_decision() {
    on_each_master(|cluster, master, client| {
        let holder = consumer_of(client, "held", Message::new("x")).with_invisible_time(PATIENCE);
        let lease = receive(&holder, PATIENCE).unwrap();
        block_on(client.create_topic("orders", TopicOptions::default())).unwrap();
        let (producer, message) = (client.producer("orders"), Message::new("x").with_id("once"));
        let receipt = block_on(producer.send(message.clone())).unwrap();
        let half = block_on(producer.send_half(Message::new("half"))).unwrap();
        block_on(half.commit()).unwrap();

        let other = cluster.client();
        for seconds in [120, 2 * DAY, -DAY, 0] {
            cluster.set_clock(master, seconds);
            // A new record carries the time into the log.
            block_on(producer.send(Message::new("other"))).unwrap();
            let taken = receive(&other.simple_consumer("held", "held"), MOMENT);
            assert!(taken.is_none(), "a live lease went to a second consumer");
            assert_eq!(block_on(other.producer("orders").send(message.clone())).unwrap(), receipt);
            block_on(half.commit()).unwrap();
        }
        assert!(block_on(holder.ack(&[lease])).unwrap().is_empty());
    });
}

#[test]
fn status_names_the_broker_whose_clock_is_wrong() {
    on_each_master(|cluster, master, _| {
        assert!(!cluster.run("status").contains("clock"));
        cluster.set_clock(master, -1000);
        wait_for("the status", || match cluster.run("status") {
            status if status.matches(" s behind").count() == 1 => Ok(()),
            status => Err(status),
        });
    });
}

#[test]
fn a_brief_leap_fires_no_timer() {
    on_each_master(|cluster, master, client| {
        let hour = Duration::from_hours(1);
        let due = SystemTime::now() + hour;
        let consumer = consumer_of(client, "timers", Message::new("at").with_deliver_at(due));
        let producer = client.producer("timers");
        block_on(producer.send(Message::new("after").with_delay(hour))).unwrap();

        for nodes in [vec![master], cluster.brokers()] {
            nodes.iter().for_each(|node| cluster.set_clock(node, DAY));
            let during = receive(&consumer, MOMENT);
            nodes.iter().for_each(|node| cluster.set_clock(node, 0));
            let fired = during.or_else(|| receive(&consumer, MOMENT));
            assert!(fired.is_none(), "{fired:?}");
        }

        block_on(producer.send(Message::new("soon").with_delay(MOMENT))).unwrap();
        assert_eq!(receive(&consumer, 20 * SECOND).unwrap().message().body(), "soon");
    });
}

#[test]
fn a_lease_that_was_taken_while_the_clock_was_ahead_ends_in_its_time() {
    on_each_master(|cluster, master, client| {
        let consumer = consumer_of(client, "orders", Message::new("x")).with_invisible_time(SECOND);
        let mut take_and_correct = |master: &str, heir: Option<&str>| {
            cluster.set_clock(master, DAY);
            let asked = Instant::now();
            let first = receive(&consumer, 20 * SECOND).expect("the key is stuck");
            cluster.set_clock(master, 0);
            if let Some(heir) = heir {
                cluster.run(&format!("handover --replica-group g1 --to {heir}"));
            }
            let second = receive(&consumer, 20 * SECOND).expect("the key is stuck");
            assert_eq!(second.attempt(), first.attempt() + 1);
            assert!(asked.elapsed() >= SECOND, "the lease was cut short");
        };
        take_and_correct(master, None);
        let status = block_on(client.status()).unwrap();
        if let Some(heir) = status.replica_groups[0].in_sync.iter().find(|it| *it != master) {
            take_and_correct(master, Some(heir));
        }
    });
}

#[test]
fn a_retry_keeps_its_wait_across_a_failover_to_a_clock_that_differs() {
    const WAIT: Duration = Duration::from_secs(4);
    let Some(faketime) = Faketime::find() else { return };
    let mut cluster = Cluster::start_with_clocks(Some(faketime), Rig::default(), &[]);
    let client = cluster.client();
    let options = GroupOptions::default().with_retry_delays([WAIT]);
    block_on(client.create_group("orders", options)).unwrap();
    let consumer = consumer_of(&client, "orders", Message::new("x"));
    let mut delivery = receive(&consumer, PATIENCE).unwrap();

    for seconds in [-120, 120] {
        let master = cluster.wait_for_master();
        for broker in BROKERS {
            cluster.set_clock(broker, if broker == master { 0 } else { seconds });
        }
        sleep(MOMENT);
        let failed = Instant::now();
        block_on(consumer.nack(&delivery)).unwrap();
        let killed = cluster.kill_master();
        delivery = receive(&consumer, 5 * WAIT).expect("the retry is late");
        assert!(failed.elapsed() >= WAIT, "the retry came after {:?}", failed.elapsed());
        cluster.rejoin(killed);
    }
}
