//! The master dies at every step of a delayed message.

use std::collections::BTreeSet;
use std::time::{Duration, SystemTime};

use gimbal_chaos_tests::{Answer, Cluster, PATIENCE, Payload, Recorder, Workload, block_on};
use gimbal_client::SimpleConsumer;
use tokio::task::JoinSet;
use tokio::time::sleep;

use crate::drill::{self, Subject, THREE_KILLS};

const TOPIC: &str = "reminders";
/// Outlasts the way to the next kill, and is short enough to wait for.
const LONG: Duration = Duration::from_secs(5);
const SHORT: Duration = Duration::from_millis(300);
const BEAT: Duration = Duration::from_millis(10);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Step {
    Sending,
    Pending,
    Recalling,
    Recalled,
    Due,
    Fired,
}
use Step::*;

#[test]
#[ignore = "long: scripts/soak runs it"]
fn a_kill_at_any_step_of_a_timer_fires_it_once_and_not_early_unless_it_was_recalled() {
    let mut cluster = Cluster::start();
    let workload = Workload::watch(&cluster, TOPIC);
    let recorder = workload.recorder().clone();
    // The workload's groups show when a timer has fired. This one receives only after all kills.
    let late = cluster.client().simple_consumer(TOPIC, "late").with_invisible_time(PATIENCE);
    assert!(block_on(late.receive(1, Duration::ZERO)).unwrap().is_empty());

    let waves: [&[Step]; 2] = [&[Sending, Due, Fired], &[Pending, Recalling, Recalled]];
    let lives = recorder.clone();
    drill::run(&mut cluster, &THREE_KILLS, &waves, move |it| live(lives.clone(), it));
    workload.finish().assert_flawless();

    let fired: BTreeSet<_> = recorder.history().acked("shipping").collect();
    assert_eq!(block_on(count_first_deliveries(&late)), fired.len());
    cluster.wait_for_identical_logs();
}

async fn live(recorder: Recorder, subject: Subject<Step>) {
    let Subject { payload, client, .. } = &subject;
    let (delay, recalls) = match subject.held_at {
        Some(Due) => return beat(&recorder, &subject).await,
        Some(Fired) => (SHORT, false),
        Some(Recalling | Recalled) => (LONG, true),
        // The short ones fall due before their send is answered, and so before it is repeated.
        Some(Sending) => (if subject.variant { SHORT } else { LONG }, false),
        Some(Pending) => (LONG, subject.variant),
        None => {
            let mut random = fastrand::Rng::with_seed(subject.seed);
            (Duration::from_millis(random.u64(..2000)), random.u8(..3) == 0)
        }
    };
    let send = async {
        let due = SystemTime::now() + delay;
        (recorder.send_delayed(client, payload, due).await, due)
    };
    let (handle, due) = subject.during(Sending, send).await;
    subject.rest_until(Pending, due).await;

    if let Some(handle) = handle.as_deref().filter(|_| recalls) {
        // The checker judges a refusal, which is right only once the timer is due.
        let answer = subject.during(Recalling, recorder.recall(client, payload, handle)).await;
        subject.rest_until(Recalled, due).await;
        let repeat = recorder.recall(client, payload, handle).await;
        assert_eq!(repeat, answer, "{}", payload.id);
    } else if subject.held_at == Some(Fired) {
        while !recorder.history().was_delivered(payload) {
            sleep(SHORT).await;
        }
        subject.rest(Fired).await;
        if let Some(handle) = handle {
            let answer = recorder.recall(client, payload, &handle).await;
            assert!(matches!(answer, Answer::Refused(_)), "{}: {answer:?}", payload.id);
        }
    }
}

/// Keeps timers falling due until the failover is over. Between them the subjects at this step
/// have one for every `BEAT`.
async fn beat(recorder: &Recorder, subject: &Subject<Step>) {
    let first = SystemTime::now() + SHORT + BEAT * subject.seed as u32;
    let due = |number: u32| first + BEAT * drill::HELD_PER_STEP as u32 * number;
    let (mut next, mut arrived) = (0, false);
    while !subject.has_failed_over() {
        let mut sends = JoinSet::new();
        while due(next) < SystemTime::now() + LONG / 2 {
            let (recorder, client, due) = (recorder.clone(), subject.client.clone(), due(next));
            let payload = Payload::new(format!("{}-{next}", subject.payload.id));
            sends.spawn(async move { recorder.send_delayed(&client, &payload, due).await });
            next += 1;
        }
        sends.join_all().await;
        subject.was_at(Due, first.max(SystemTime::now()), due(next - 1));
        if !arrived && SystemTime::now() > first {
            subject.arrive();
            arrived = true;
        }
        sleep(SHORT).await;
    }
}

async fn count_first_deliveries(consumer: &SimpleConsumer) -> usize {
    let mut ids = BTreeSet::new();
    loop {
        let deliveries = consumer.receive(1024, SHORT).await.unwrap();
        if deliveries.is_empty() {
            return ids.len();
        }
        for delivery in deliveries {
            let id = Payload::of(delivery.message()).id;
            assert!(delivery.attempt() == 1 && ids.insert(id.clone()), "{id} came twice");
        }
    }
}
