//! A push consumer's calls. A held message that a lost call leaves behind would stay held for as
//! long as the consumer lives, so each call is repeated until it is answered.

use std::time::Duration;

use futures_util::future::join_all;
use gimbal_proto::v1::Hold;
use tokio::sync::watch;
use tokio::time::sleep;

use crate::{Delivery, ErrorKind, Result, SimpleConsumer};

const LONG_POLL: Duration = Duration::from_secs(20);
const PAUSE_BEFORE_REPEAT: Duration = Duration::from_millis(200);
const PAUSE_AFTER_REFUSAL: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub(super) struct Broker {
    pub consumer: SimpleConsumer,
    pub stopping: watch::Receiver<bool>,
}

impl Broker {
    pub fn is_stopping(&self) -> bool {
        *self.stopping.borrow()
    }

    pub async fn receive(self, max_messages: u32) -> Result<Vec<Delivery>> {
        let attempt_id = self.consumer.client.new_id();
        let receive = |wait| {
            self.consumer.receive_as(attempt_id.clone(), Hold::WhileAlive, max_messages, wait)
        };
        let mut stopping = self.stopping.clone();
        let received = tokio::select! {
            received = self.until_answered(|| receive(LONG_POLL)) => Some(received),
            _ = stopping.wait_for(|stopping| *stopping) => None,
        };
        match received {
            // Messages that were on their way to the cancelled receive would lose an attempt.
            None => receive(Duration::ZERO).await,
            Some(Err(error)) if error.kind() != ErrorKind::Closed => {
                tracing::warn!("a push consumer cannot receive: {error}");
                sleep(PAUSE_AFTER_REFUSAL).await;
                Err(error)
            }
            Some(received) => received,
        }
    }

    /// Acknowledges first: a failure counts against its key only once those before it are settled.
    pub async fn settle(self, handled: Vec<Delivery>, failed: Vec<Delivery>) -> Result<()> {
        let acked = self.until_answered(|| self.consumer.ack(&handled)).await.map(|refused| {
            if let Some(first) = refused.first() {
                let count = refused.len();
                tracing::warn!("{count} handled messages may be delivered again: {}", first.error);
            }
        });
        let nacks = failed.iter().map(|it| self.until_answered(|| self.consumer.nack(it)));
        let nacked = join_all(nacks).await.into_iter().try_for_each(|outcome| match outcome {
            // The message is back with the group already.
            Err(error) if error.kind() == ErrorKind::InvalidReceiptHandle => Ok(()),
            outcome => outcome,
        });
        acked.and(nacked)
    }

    /// A consumer that is stopping need not insist, since leaving returns all that it holds.
    async fn until_answered<T, F>(&self, call: impl Fn() -> F) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        use ErrorKind::{OutcomeUnknown, Overloaded, Unavailable};
        loop {
            match call().await {
                Err(error)
                    if matches!(error.kind(), Unavailable | OutcomeUnknown | Overloaded)
                        && !self.is_stopping() =>
                {
                    tracing::warn!("a push consumer repeats a call: {error}");
                }
                outcome => return outcome,
            }
            sleep(PAUSE_BEFORE_REPEAT).await;
        }
    }
}
