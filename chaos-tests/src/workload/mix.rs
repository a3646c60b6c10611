//! Ordered, transactional and delayed traffic beside the plain kind.

use std::future::ready;
use std::time::{Duration, SystemTime};

use gimbal_client::{Client, GroupOptions, Start, TopicOptions};
use tokio::time::sleep;

use super::{BRISK, GROUPS, Pace, Workload};
use crate::recorder::AUDIT_GROUP;
use crate::{Cluster, Decision, Payload, Recorder, block_on};

/// Of each ordered producer. Few, so that each often has a backlog.
const KEYS: u64 = 6;
const MAX_DELAY_MS: u64 = 2000;
const RETRY_DELAY: Duration = Duration::from_millis(50);
/// Keeps nine more producers from starving a small machine.
const PAUSE: Duration = Duration::from_millis(30);
/// What all producers together send in one turn each, on average.
const MESSAGES_PER_TURN: u32 = 30;
/// Bounds the history's memory and the log, however long a run is.
const MAX_MESSAGES: u32 = 200_000;
/// Faults cost attempts, and no message may run out of them.
const MAX_ATTEMPTS: u32 = 10_000;
const AUDIT_BATCH_PER_KEY: u32 = 32;

impl Workload {
    /// [`Workload::start`], with a producer of each other kind on every broker. Some transactions
    /// are left to a check-back, so the brokers should check soon.
    pub fn start_mixed(cluster: &Cluster) -> Self {
        Self::start_mixed_at(&cluster.client_per_broker(), TopicOptions::default(), BRISK)
    }

    /// The same on a topic with these options, from every other broker of a larger cluster.
    pub fn start_mixed_on(cluster: &Cluster, options: TopicOptions) -> Self {
        let clients: Vec<_> = cluster.client_per_broker().into_iter().step_by(2).collect();
        Self::start_mixed_at(&clients, options, BRISK)
    }

    /// The same for a run of this length, over which it spreads a bounded number of messages.
    pub(crate) fn start_mixed_for(clients: Vec<Client>, duration: Duration) -> Self {
        // With one message of each key at a time, the audit would take longer than the run.
        let options = GroupOptions::default()
            .with_start(Start::Earliest)
            .with_batch_per_key(AUDIT_BATCH_PER_KEY);
        block_on(clients[0].create_group(AUDIT_GROUP, options)).expect("create a group");
        let mean_pause = duration / (MAX_MESSAGES / MESSAGES_PER_TURN);
        let max_pause = BRISK.max_pause.max(2 * mean_pause);
        let pace = Pace { max_pause, lifetime: duration + BRISK.lifetime };
        Self::start_mixed_at(&clients, TopicOptions::default(), pace)
    }

    fn start_mixed_at(clients: &[Client], options: TopicOptions, pace: Pace) -> Self {
        for group in GROUPS {
            let options = GroupOptions::default()
                .with_retry_delays([RETRY_DELAY])
                .with_max_attempts(MAX_ATTEMPTS);
            block_on(clients[0].create_group(group, options)).expect("create a group");
        }
        let mut workload = Self::start_from(clients, "orders", options, pace);
        for (number, client) in clients.iter().enumerate() {
            let checker = workload.recorder.checker(client, |half| ready(Some(verdict(half))));
            workload.checkers.push(checker);
            workload.add(number, client, Turn::send_keyed);
            workload.add(number, client, Turn::transact);
            workload.add(number, client, Turn::send_delayed);
        }
        workload.wait_for_progress();
        workload
    }

    fn add<F>(&mut self, producer: usize, client: &Client, step: fn(Turn) -> F)
    where
        F: Future<Output = ()> + Send + 'static,
    {
        let (recorder, client) = (self.recorder.clone(), client.clone());
        self.producers.spawn(move |number| {
            let random = fastrand::Rng::with_seed((producer as u64) << 32 | number);
            let (recorder, client) = (recorder.clone(), client.clone());
            let turn = step(Turn { recorder, client, producer, number, random });
            async {
                turn.await;
                sleep(PAUSE).await;
            }
        });
    }
}

struct Turn {
    recorder: Recorder,
    client: Client,
    producer: usize,
    number: u64,
    random: fastrand::Rng,
}

impl Turn {
    async fn send_keyed(mut self) {
        let key = format!("key{}-{}", self.producer, self.random.u64(..KEYS));
        let batch = (0..self.random.u8(1..=3)).map(|n| self.payload(&format!("{key}-{n}")));
        self.recorder.send_keyed(&self.client, &key, batch.collect()).await;
    }

    async fn transact(mut self) {
        let [verdict, contrary] = match self.random.u8(..3) {
            0 => [Decision::Rollback, Decision::Commit],
            _ => [Decision::Commit, Decision::Rollback],
        };
        let payload = self.payload(&format!("{verdict:?}"));
        let Some(half) = self.recorder.send_half(&self.client, &payload).await else { return };
        let decisions: &[Decision] = match self.random.u8(..4) {
            0 => &[],
            1 => &[verdict, contrary, verdict],
            _ => &[verdict],
        };
        for decision in decisions {
            self.recorder.end(&payload, &half, *decision).await;
        }
    }

    async fn send_delayed(mut self) {
        let payload = self.payload("timer");
        let due = SystemTime::now() + Duration::from_millis(self.random.u64(..=MAX_DELAY_MS));
        let handle = self.recorder.send_delayed(&self.client, &payload, due).await;
        if let Some(handle) = handle.filter(|_| self.random.u8(..3) == 0) {
            self.recorder.recall(&self.client, &payload, &handle).await;
        }
    }

    fn payload(&self, kind: &str) -> Payload {
        Payload::new(format!("{kind}-p{}-{}", self.producer, self.number))
    }
}

/// The id stands in for the producer's database.
fn verdict(half: &Payload) -> Decision {
    if half.id.starts_with("Commit") { Decision::Commit } else { Decision::Rollback }
}
