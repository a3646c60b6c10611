//! The receiving side of an end-to-end benchmark.

use std::time::Duration;

use anyhow::Result;
use gimbal_client::{SimpleConsumer, Start};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};

use super::Args;
use super::load::Clock;
use super::report::Latencies;
use crate::signals::StopSignals;

const BATCH_MESSAGES: u32 = 1024;
const LONG_POLL: Duration = Duration::from_secs(5);
/// After the last send, how long the consumers may go without progress.
const PATIENCE: Duration = Duration::from_secs(10);

#[derive(Clone, Default)]
pub struct Received {
    /// First deliveries of this run's messages.
    pub messages: u64,
    pub redeliveries: u64,
    pub latencies: Latencies,
    /// From the consumers' start to the last acknowledgement.
    pub elapsed: Duration,
    /// Failed receives and acknowledgements.
    pub errors: u64,
    pub first_error: Option<String>,
}

impl Received {
    fn failed(&mut self, error: &gimbal_client::Error) {
        self.errors += 1;
        self.first_error.get_or_insert_with(|| error.to_string());
    }
}

pub struct Consumers {
    received: watch::Receiver<Received>,
    _tasks: JoinSet<()>,
}

impl Consumers {
    pub async fn start(args: &Args, clock: Clock) -> Result<Self> {
        // On the producer's connection, receives would queue behind its bodies.
        let client = args.client.connect().await?;
        let group = format!("bench-{:016x}", clock.run);
        let consumer = client.simple_consumer(&args.topic, group).with_start(Start::Latest);
        // This fixes the group's start before the first send.
        consumer.receive(1, Duration::ZERO).await?;
        let (tally, received) = watch::channel(Received::default());
        let tasks = (0..args.consumers).map(|_| consume(consumer.clone(), clock, tally.clone()));
        Ok(Self { received, _tasks: tasks.collect() })
    }

    pub async fn finish(mut self, sent: u64, signals: &mut StopSignals) -> Received {
        loop {
            let so_far = self.received.borrow().messages;
            if so_far >= sent {
                break;
            }
            tokio::select! {
                Ok(_) = self.received.wait_for(|received| received.messages > so_far) => {}
                () = signals.received() => break,
                () = sleep(PATIENCE) => break,
            }
        }
        self.received.borrow().clone()
    }
}

async fn consume(consumer: SimpleConsumer, clock: Clock, tally: watch::Sender<Received>) {
    let started = Instant::now();
    loop {
        let outcome = consumer.receive(BATCH_MESSAGES, LONG_POLL).await;
        let received_at = Instant::now();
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
