//! The receiving side of an end-to-end benchmark.

use std::time::{Duration, SystemTime};

use anyhow::Result;
use futures_util::future::try_join_all;
use gimbal_client::{Client, SimpleConsumer, Start};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until};

use super::Args;
use super::load::Clock;
use super::report::Latencies;
use crate::signals::StopSignals;

const BATCH_MESSAGES: u32 = 1024;
const LONG_POLL: Duration = Duration::from_secs(5);
/// After the last message is due, how long the consumers may go without progress.
const PATIENCE: Duration = Duration::from_secs(10);

#[derive(Clone, Default)]
pub struct Received {
    /// First deliveries of this run's messages.
    pub messages: u64,
    pub redeliveries: u64,
    pub latencies: Latencies,
    /// From the due time of each delayed message that did not come early.
    pub lateness: Latencies,
    pub early: u64,
    /// From the consumers' start to the last acknowledgement.
    pub elapsed: Duration,
    /// Failed receives and acknowledgements.
    pub errors: u64,
    pub first_error: Option<String>,
}

impl Received {
    fn count_delayed(&mut self, due: SystemTime, received_at: SystemTime) {
        match received_at.duration_since(due) {
            Ok(lateness) => self.lateness.record(lateness, 1),
            Err(_) => self.early += 1,
        }
    }

    fn failed(&mut self, error: &gimbal_client::Error) {
        self.errors += 1;
        self.first_error.get_or_insert_with(|| error.to_string());
    }
}

pub struct Consumers {
    received: watch::Receiver<Received>,
    delay: Duration,
    tasks: JoinSet<()>,
}

/// One for each topic.
pub fn groups(args: &Args, clock: Clock) -> Vec<String> {
    args.numbered(&args.group.clone().unwrap_or(format!("bench-{:016x}", clock.run)))
}

impl Consumers {
    /// `client` must not be the producer's, or receives would queue behind its bodies.
    pub async fn start(args: &Args, client: &Client, clock: Clock) -> Result<Self> {
        let groups = groups(args, clock);
        if args.group.is_some() {
            try_join_all(groups.iter().map(|group| client.describe_group(group))).await?;
        }
        let consumer_of = |(topic, group)| match args.group {
            Some(_) => client.simple_consumer(topic, group),
            None => client.simple_consumer(topic, group).with_start(Start::Latest),
        };
        let pairs = args.numbered(&args.topic).into_iter().zip(groups);
        let consumers: Vec<_> = pairs.map(consumer_of).collect();
        // This fixes each group's start before the first send.
        let join = async |consumer: &SimpleConsumer| {
            consumer.ack(&consumer.receive(1, Duration::ZERO).await?).await
        };
        try_join_all(consumers.iter().map(join)).await?;
        let (tally, received) = watch::channel(Received::default());
        let each = consumers.iter().flat_map(|it| std::iter::repeat_n(it, args.consumers as usize));
        let tasks = each.map(|consumer| consume(consumer.clone(), clock, tally.clone()));
        Ok(Self { received, delay: args.delay.unwrap_or_default(), tasks: tasks.collect() })
    }

    pub async fn finish(mut self, sent: u64, signals: &mut StopSignals) -> Received {
        let all_due_at = Instant::now() + self.delay;
        loop {
            let so_far = self.received.borrow().messages;
            if so_far >= sent {
                break;
            }
            tokio::select! {
                Ok(_) = self.received.wait_for(|received| received.messages > so_far) => {}
                () = signals.received() => break,
                () = sleep_until(all_due_at.max(Instant::now()) + PATIENCE) => break,
            }
        }
        self.tasks.shutdown().await;
        self.received.borrow().clone()
    }
}

async fn consume(consumer: SimpleConsumer, clock: Clock, tally: watch::Sender<Received>) {
    let started = Instant::now();
    loop {
        let outcome = consumer.receive(BATCH_MESSAGES, LONG_POLL).await;
        let (received_at, received_by_clock) = (Instant::now(), SystemTime::now());
        let deliveries = match outcome {
            Ok(deliveries) if deliveries.is_empty() => continue,
            Ok(deliveries) => deliveries,
            Err(error) => {
                tally.send_modify(|received| received.failed(&error));
                sleep(Duration::from_millis(100)).await;
                continue;
            }
        };
        let acked = consumer.ack(&deliveries).await;
        tally.send_modify(|received| {
            received.elapsed = started.elapsed();
            for delivery in &deliveries {
                match clock.sent_at(delivery.message().body()) {
                    Some(_) if delivery.attempt() > 1 => received.redeliveries += 1,
                    Some(sent_at) => {
                        received.messages += 1;
                        received.latencies.record(received_at - sent_at, 1);
                        if let Some(due) = delivery.message().deliver_at() {
                            received.count_delayed(due, received_by_clock);
                        }
                    }
                    None => {}
                }
            }
            match &acked {
                Ok(refused) => refused.iter().for_each(|refused| received.failed(&refused.error)),
                Err(error) => received.failed(error),
            }
        });
    }
}
