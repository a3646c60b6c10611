//! The master dies at every step of a message that keeps failing.

use std::collections::BTreeMap;
use std::slice;
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use gimbal_chaos_tests::{Cluster, Payload, Recorder, Workload, block_on};
use gimbal_client::{Client, Delivery, GroupOptions, Reason, SimpleConsumer};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::task::JoinSet;

use crate::drill::{self, Subject, THREE_KILLS};

const TOPIC: &str = "refunds";
const GROUP: &str = "failing";
const DEAD_LETTERS: &str = "%DLQ%failing";
const DELAYS: [Duration; 2] = [Duration::from_secs(3), Duration::from_millis(200)];
const ATTEMPTS: u32 = 3;
/// No lease runs out by itself.
const LEASE: Duration = Duration::from_secs(3600);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Step {
    Leased,
    Nacking,
    Waiting,
    LastAttempt,
    DeadLettering,
    Dead,
    Redriving,
    Redriven,
}
use Step::*;

#[test]
#[ignore = "long: scripts/soak runs it"]
fn a_kill_at_any_step_of_a_retry_keeps_its_count_its_delay_and_one_dead_letter() {
    let mut cluster = Cluster::start();
    // Its groups must see no trace of another group's retries and redrives.
    let workload = Workload::watch(&cluster, TOPIC);
    let (client, mut sorters) = (cluster.client(), JoinSet::new());
    let options = GroupOptions::default().with_max_attempts(ATTEMPTS).with_retry_delays(DELAYS);
    block_on(client.create_group(GROUP, options)).unwrap();
    let desk = Arc::new(Desk { recorder: workload.recorder().clone(), inboxes: Mutex::default() });
    for client in cluster.client_per_broker() {
        block_on(async { sorters.spawn(desk.clone().sort(consumer(&client, TOPIC, GROUP))) });
    }
    let undertaker = consumer(&client, DEAD_LETTERS, "undertaker");
    block_on(async { sorters.spawn(desk.clone().sort(undertaker)) });

    let waves: [&[Step]; 2] =
        [&[Leased, Nacking, LastAttempt, DeadLettering, Dead, Redriving, Redriven], &[Waiting]];
    let lives = desk.clone();
    drill::run(&mut cluster, &THREE_KILLS, &waves, move |it| lives.clone().fail(it));
    workload.finish().assert_flawless();

    assert!(sorters.try_join_next().is_none(), "a receive failed");
    for (id, inbox) in desk.inboxes.lock().unwrap().iter() {
        assert_eq!(inbox.count, ATTEMPTS + 2, "{id}: its attempts, a dead letter and a redrive");
    }
    let group = block_on(client.describe_group(GROUP)).unwrap();
    let topic = &group.subscriptions[0];
    assert_eq!((group.dead_letters, topic.in_flight, topic.retrying), (0, 0, 0), "{group:?}");
    cluster.wait_for_identical_logs();
}

fn consumer(client: &Client, topic: &str, group: &str) -> SimpleConsumer {
    client.simple_consumer(topic, group).with_invisible_time(LEASE)
}

/// Hands each delivery, and each dead letter, to the subject whose message it is.
struct Desk {
    recorder: Recorder,
    inboxes: Mutex<BTreeMap<String, Inbox>>,
}

struct Inbox {
    sender: UnboundedSender<Arrival>,
    count: u32,
}

type Arrival = (Delivery, SystemTime);

impl Desk {
    async fn sort(self: Arc<Self>, consumer: SimpleConsumer) {
        loop {
            let deliveries = consumer.receive(64, Duration::from_secs(5)).await.unwrap();
            let (now, mut inboxes) = (SystemTime::now(), self.inboxes.lock().unwrap());
            for delivery in deliveries {
                // The audit sends a message that is no subject's.
                if let Some(inbox) = inboxes.get_mut(&Payload::of(delivery.message()).id) {
                    inbox.count += 1;
                    let _ = inbox.sender.send((delivery, now));
                } else {
                    drop(consumer.ack(&[delivery]));
                }
            }
        }
    }

    async fn fail(self: Arc<Self>, subject: Subject<Step>) {
        let Subject { payload, client, .. } = &subject;
        let (id, consumer) = (&payload.id, consumer(client, TOPIC, GROUP));
        let (sender, mut inbox) = unbounded_channel();
        self.inboxes.lock().unwrap().insert(id.clone(), Inbox { sender, count: 0 });
        let place = self.recorder.send(client, payload).await.receipt().expect("a receipt");

        let mut not_before = SystemTime::UNIX_EPOCH;
        for (attempt, delay) in (1..).zip(DELAYS) {
            let delivery = expect(&mut inbox, attempt, not_before).await;
            let nack = async {
                let began = SystemTime::now();
                consumer.nack(&delivery).await.unwrap();
                // The broker counts in whole milliseconds.
                began + delay - Duration::from_millis(1)
            };
            if attempt == 1 {
                subject.rest(Leased).await;
                not_before = subject.during(Nacking, nack).await;
                subject.rest_until(Waiting, not_before).await;
            } else {
                not_before = nack.await;
            }
        }
        let last = expect(&mut inbox, ATTEMPTS, not_before).await;
        subject.rest(LastAttempt).await;
        subject.during(DeadLettering, async { consumer.nack(&last).await }).await.unwrap();

        let (letter, _) = inbox.recv().await.unwrap();
        let origin = letter.origin().unwrap_or_else(|| panic!("{id} got one more attempt"));
        assert_eq!(Payload::of(letter.message()), *payload);
        assert_eq!(
            (&*origin.topic, origin.queue, origin.offset),
            (TOPIC, place.queue, place.offset)
        );
        assert_eq!((origin.attempts, origin.exhaustion.reason), (ATTEMPTS, Reason::Failed), "{id}");
        subject.rest(Dead).await;

        let offsets = [letter.offset()];
        subject.during(Redriving, client.redrive_dead_letters(GROUP, &offsets)).await.unwrap();
        let again = expect(&mut inbox, 1, not_before).await;
        subject.rest(Redriven).await;
        assert_eq!(client.redrive_dead_letters(GROUP, &offsets).await.unwrap(), 0, "{id}");
        let refusals = consumer.ack(slice::from_ref(&again)).await.unwrap();
        assert!(refusals.is_empty(), "{id}: {refusals:?}");
    }
}

async fn expect(
    inbox: &mut UnboundedReceiver<Arrival>,
    attempt: u32,
    not_before: SystemTime,
) -> Delivery {
    let (delivery, arrived) = inbox.recv().await.unwrap();
    let id = Payload::of(delivery.message()).id;
    assert_eq!((delivery.attempt(), delivery.origin()), (attempt, None), "{id}");
    assert!(arrived >= not_before, "{id} came {:?} early", not_before.duration_since(arrived));
    delivery
}
