mod broker;
mod worker;

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use gimbal_proto::v1::Hold;
use tokio::sync::watch;
use tokio::task::JoinHandle;

use self::broker::Broker;
use self::worker::{Limits, Worker};
use crate::{Client, Delivery, Error, ErrorKind, Filter, Result, SimpleConsumer, Start};

const MAX_CONCURRENCY: u32 = 4096;
const MAX_PREFETCH: u32 = 4096;

/// Why a handler failed. It is logged, and the message is retried.
pub type HandlerError = Box<dyn std::error::Error + Send + Sync>;

/// Calls a handler for each message of one topic, for one consumer group. Made by
/// [`Client::push_consumer`].
///
/// A message is acknowledged when its handler succeeds, and retried after the group's delay when
/// it fails or panics. It stays with this consumer however long the handler takes, and returns to
/// the group soon after the process dies. Messages of one message group are handled one after
/// another. Calls to the broker are repeated through any outage.
///
/// Dropping it cancels the running handlers and returns what it holds, at the cost of an attempt
/// each. [`shutdown`](Self::shutdown) finishes the work first.
///
/// ```no_run
/// # async fn example(client: gimbal_client::Client) -> gimbal_client::Result<()> {
/// let consumer = client
///     .push_consumer("orders", "billing")
///     .with_concurrency(8)
///     .start(|delivery| async move {
///         println!("{}", str::from_utf8(delivery.message().body())?);
///         Ok(())
///     })
///     .await?;
/// tokio::signal::ctrl_c().await.ok();
/// consumer.shutdown().await
/// # }
/// ```
#[derive(Debug)]
#[must_use = "dropping a push consumer stops it"]
pub struct PushConsumer {
    stop: watch::Sender<bool>,
    worker: JoinHandle<Result<()>>,
}

impl PushConsumer {
    /// Stops receiving, handles and settles the messages in hand, and leaves the group. To bound
    /// the wait for a stuck handler, drop this future.
    ///
    /// It fails if the broker could not be told; what was not acknowledged is delivered again.
    pub async fn shutdown(mut self) -> Result<()> {
        self.stop.send_replace(true);
        (&mut self.worker).await.unwrap_or_else(|error| {
            Err(Error::new(ErrorKind::Internal, format!("the consumer had stopped: {error}")))
        })
    }
}

impl Drop for PushConsumer {
    fn drop(&mut self) {
        self.worker.abort();
    }
}

/// The settings of a [`PushConsumer`].
#[derive(Debug)]
#[must_use]
pub struct PushConsumerBuilder {
    consumer: SimpleConsumer,
    concurrency: u32,
    prefetch: u32,
}

impl Client {
    /// Starts the settings of a push consumer that shares this client's connection. The group is
    /// created on first use.
    pub fn push_consumer(
        &self,
        topic: impl Into<String>,
        group: impl Into<String>,
    ) -> PushConsumerBuilder {
        let consumer = self.simple_consumer(topic, group);
        PushConsumerBuilder { consumer, concurrency: 16, prefetch: 64 }
    }
}

impl PushConsumerBuilder {
    /// See [`SimpleConsumer::with_filter`].
    pub fn with_filter(self, filter: Filter) -> Self {
        Self { consumer: self.consumer.with_filter(filter), ..self }
    }

    /// Sets where the group begins, if it has never read this topic.
    pub fn with_start(self, start: Start) -> Self {
        Self { consumer: self.consumer.with_start(start), ..self }
    }

    /// Sets how many handlers run at once: from 1 to 4,096, and 16 by default.
    pub fn with_concurrency(self, concurrency: u32) -> Self {
        Self { concurrency, ..self }
    }

    /// Sets how many messages it holds beyond one for each handler: up to 4,096, and 64 by default.
    pub fn with_prefetch(self, prefetch: u32) -> Self {
        Self { prefetch, ..self }
    }

    /// Joins the group, and from then on runs `handler` for each message, in a task of its own.
    /// An unknown topic or an illegal name, filter or setting fails here.
    pub async fn start<H, F>(self, handler: H) -> Result<PushConsumer>
    where
        H: Fn(Delivery) -> F + Send + Sync + 'static,
        F: Future<Output = Result<(), HandlerError>> + Send + 'static,
    {
        let Self { consumer, concurrency, prefetch } = self;
        if !(1..=MAX_CONCURRENCY).contains(&concurrency) || prefetch > MAX_PREFETCH {
            let cause = format!(
                "the concurrency is {concurrency} and the prefetch {prefetch}; \
                 give 1 to {MAX_CONCURRENCY}, and at most {MAX_PREFETCH}"
            );
            return Err(Error::new(ErrorKind::InvalidInput, cause));
        }
        // If this fails the consumer is dropped, which returns whatever it was given.
        let attempt_id = consumer.client.new_id();
        let first = consumer
            .receive_as(attempt_id, Hold::WhileAlive, concurrency + prefetch, Duration::ZERO)
            .await?;
        let (stop, stopping) = watch::channel(false);
        let limits = Limits { concurrency: concurrency as usize, prefetch: prefetch as usize };
        let handler = Arc::new(move |delivery| handler(delivery).boxed());
        let worker = Worker::new(Broker { consumer, stopping }, handler, limits);
        Ok(PushConsumer { stop, worker: tokio::spawn(worker.run(first)) })
    }
}
