use std::time::{Duration, Instant, SystemTime};

use gimbal_client::{Client, Delivery, SimpleConsumer};

use super::{RECEIVE_WAIT, contents, place};
use crate::{Event, Recorder};

/// One member of a consumer group, which notes what it gets.
#[derive(Clone)]
pub(crate) struct Reader {
    recorder: Recorder,
    consumer: SimpleConsumer,
    group: &'static str,
    lease: Duration,
}

impl Reader {
    pub fn new(recorder: &Recorder, client: &Client, group: &'static str, lease: Duration) -> Self {
        let consumer = client.simple_consumer(&recorder.0.topic, group).with_invisible_time(lease);
        Self { recorder: recorder.clone(), consumer, group, lease }
    }

    /// Receives once, and settles what came.
    pub async fn consume(self) {
        let asked = Instant::now();
        let deliveries = self.receive(32).await;
        self.settle(deliveries, asked).await;
    }

    /// Holds one message for a good part of its lease, and leaves some to return by themselves.
    pub async fn consume_slowly(self) {
        let asked = Instant::now();
        let mut deliveries = self.receive(1).await;
        tokio::time::sleep(self.lease / 4).await;
        deliveries.retain(|it| it.attempt() > 1 || !it.offset().is_multiple_of(3));
        self.settle(deliveries, asked).await;
    }

    async fn receive(&self, max_messages: u32) -> Vec<Delivery> {
        let asked_at = self.recorder.history().events.len();
        let deliveries = self.consumer.receive(max_messages, RECEIVE_WAIT).await;
        let deliveries = deliveries.unwrap_or_else(|error| {
            self.call_failed("receive", &error);
            Vec::new()
        });
        let now = SystemTime::now();
        self.recorder.history().events.extend(deliveries.iter().map(|delivery| {
            let (group, (place, payload)) = (self.group.to_owned(), contents(delivery));
            let visible_at = delivery.stored_at().min(now);
            Event::Delivered { group, payload, place, asked_at, visible_at }
        }));
        deliveries
    }

    async fn settle(&self, deliveries: Vec<Delivery>, asked: Instant) {
        let (failing, handled): (Vec<_>, Vec<_>) = deliveries.into_iter().partition(fails);
        let nacks: Vec<_> = failing.iter().map(|delivery| self.consumer.nack(delivery)).collect();
        self.ack(&handled, asked).await;
        for nack in nacks {
            if let Err(error) = nack.await
                && asked.elapsed() < self.lease
            {
                self.call_failed("nack", &error);
            }
        }
    }

    async fn ack(&self, deliveries: &[Delivery], asked: Instant) {
        for delivery in deliveries.iter().filter(|delivery| is_keyed(delivery)) {
            self.recorder.note(Event::Acking { group: self.group.into(), place: place(delivery) });
        }
        let refusals = match self.consumer.ack(deliveries).await {
            Ok(refusals) => refusals,
            Err(error) => return self.call_failed("ack", &error),
        };
        let lease_holds = asked.elapsed() < self.lease;
        let mut history = self.recorder.history();
        for (index, delivery) in deliveries.iter().enumerate() {
            let (group, place) = (self.group.to_owned(), place(delivery));
            match refusals.iter().find(|refusal| refusal.index == index) {
                None => history.events.push(Event::Acked { group, place }),
                Some(refusal) if lease_holds => {
                    let reason = refusal.error.to_string();
                    history.events.push(Event::HandleRefused { group, place, reason });
                }
                Some(_) => {}
            }
        }
    }

    fn call_failed(&self, call: &str, error: &gimbal_client::Error) {
        let reason = format!("{call} for {}: {error}", self.group);
        self.recorder.note(Event::CallFailed { reason });
    }
}

/// Some keyed messages fail once, which gives their followers the chance to overtake them.
fn fails(delivery: &Delivery) -> bool {
    is_keyed(delivery) && delivery.attempt() == 1 && delivery.offset().is_multiple_of(7)
}

fn is_keyed(delivery: &Delivery) -> bool {
    delivery.message().message_group().is_some()
}
