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
        let (asked_at, asked) = (self.recorder.history().events.len(), Instant::now());
        let deliveries = match self.consumer.receive(32, RECEIVE_WAIT).await {
            Ok(deliveries) => deliveries,
            Err(error) => return self.call_failed("receive", &error),
        };
        let now = SystemTime::now();
        self.recorder.history().events.extend(deliveries.iter().map(|delivery| {
            let (group, (place, payload)) = (self.group.to_owned(), contents(delivery));
            let visible_at = delivery.stored_at().min(now);
            Event::Delivered { group, payload, place, asked_at, visible_at }
        }));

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
