//! The task that answers the broker's questions about undecided transactions.
//!
//! A check is reported as `reached` only once the application has answered "unknown". Until then
//! the broker hands it out again at no cost, so a slow checker uses up no checks.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Fuse, FusedFuture};
use gimbal_proto::v1::{PollChecks, ReachedCheck, Request};
use tokio::sync::Semaphore;
use tokio::task::{self, AbortHandle, JoinError, JoinSet};
use tokio::time::{sleep, timeout};

use crate::transaction::{Decider, decision};
use crate::{Client, ErrorKind, PendingTransaction, Result};

const MAX_RUNNING: usize = 32;
/// Running or queued. The broker hands out again what is dropped beyond this.
const MAX_ACCEPTED: usize = 128;
const CHECK_TIMEOUT: Duration = Duration::from_secs(30);
const POLL_WAIT_MS: u32 = 20_000;
const PAUSE_AFTER_ERROR: Duration = Duration::from_secs(1);

/// A checker's answer about a transaction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Resolution {
    /// Publish the message.
    Commit,
    /// Discard it.
    Rollback,
    /// Ask again later. After too many of these, the transaction is left to an operator.
    Unknown,
}

/// Stops the task when it is dropped.
#[derive(Debug)]
pub(crate) struct Checker(AbortHandle);

impl Checker {
    pub fn start<C, F>(client: Client, topic: String, check: C) -> Self
    where
        C: Fn(PendingTransaction) -> F + Send + Sync + 'static,
        F: Future<Output = Resolution> + Send + 'static,
    {
        let checks = Checks {
            client,
            topic,
            check: Arc::new(move |pending| check(pending).boxed()),
            slots: Arc::new(Semaphore::new(MAX_RUNNING)),
            tasks: JoinSet::new(),
            accepted: HashMap::new(),
            reached: Vec::new(),
        };
        Self(tokio::spawn(checks.run()).abort_handle())
    }
}

impl Drop for Checker {
    fn drop(&mut self) {
        self.0.abort();
    }
}

type Check = dyn Fn(PendingTransaction) -> BoxFuture<'static, Resolution> + Send + Sync;
type Poll = Fuse<BoxFuture<'static, Result<Vec<PendingTransaction>>>>;

struct Checks {
    client: Client,
    topic: String,
    check: Arc<Check>,
    slots: Arc<Semaphore>,
    tasks: JoinSet<Resolution>,
    accepted: HashMap<task::Id, ReachedCheck>,
    reached: Vec<ReachedCheck>,
}

impl Checks {
    async fn run(mut self) {
        // Reports go in polls of their own that do not wait, so the long one is never disturbed.
        let (mut long_poll, mut report) = (Poll::terminated(), Poll::terminated());
        loop {
            if long_poll.is_terminated() && self.tasks.len() < MAX_RUNNING {
                long_poll = self.poll(POLL_WAIT_MS, Vec::new());
            }
            if report.is_terminated() && !self.reached.is_empty() {
                let reached = std::mem::take(&mut self.reached);
                report = self.poll(0, reached);
            }
            let polled = tokio::select! {
                polled = &mut long_poll => polled,
                polled = &mut report => polled,
                Some(outcome) = self.tasks.join_next_with_id() => {
                    self.finished(outcome);
                    continue;
                }
            };
            match polled {
                Ok(checks) => checks.into_iter().for_each(|pending| self.accept(pending)),
                Err(error) if error.kind() == ErrorKind::Closed => return,
                Err(error) => {
                    // A topic has no transactions until its first send has made it.
                    if error.kind() != ErrorKind::NotFound {
                        tracing::warn!(
                            "cannot poll {:?} for transaction checks: {error}",
                            self.topic
                        );
                    }
                    sleep(PAUSE_AFTER_ERROR).await;
                }
            }
        }
    }

    fn poll(&self, wait_ms: u32, reached: Vec<ReachedCheck>) -> Poll {
        let (topic, client_id) = (self.topic.clone(), self.client.id().to_owned());
        let poll = PollChecks { topic, client_id, wait_ms, reached };
        let reply = self.client.call(Request::PollChecks(poll));
        async { PendingTransaction::all_in(reply.await?) }.boxed().fuse()
    }

    fn accept(&mut self, pending: PendingTransaction) {
        let is_accepted = self.accepted.values().any(|it| it.transaction_id == pending.id);
        if is_accepted || self.accepted.len() >= MAX_ACCEPTED {
            return;
        }
        let receipt = ReachedCheck { transaction_id: pending.id.clone(), checks: pending.checks };
        let (client, topic) = (self.client.clone(), self.topic.clone());
        let (check, slots) = (self.check.clone(), self.slots.clone());
        let task = self.tasks.spawn(async move {
            let _slot = slots.acquire().await;
            let id = pending.id.clone();
            let resolution = timeout(CHECK_TIMEOUT, check(pending)).await.unwrap_or_else(|_| {
                tracing::warn!("the checker took too long over transaction {id}");
                Resolution::Unknown
            });
            if resolution != Resolution::Unknown {
                let end =
                    decision(&topic, &id, resolution == Resolution::Commit, Decider::Producer);
                // If it is still undecided, the broker asks again.
                if let Err(error) = client.call_for_done(end).await {
                    tracing::warn!("cannot decide transaction {id}: {error}");
                }
            }
            resolution
        });
        self.accepted.insert(task.id(), receipt);
    }

    fn finished(&mut self, outcome: Result<(task::Id, Resolution), JoinError>) {
        let (task, resolution) = outcome.unwrap_or_else(|panic| (panic.id(), Resolution::Unknown));
        let receipt = self.accepted.remove(&task).expect("every task was accepted");
        if resolution == Resolution::Unknown {
            self.reached.push(receipt);
        }
    }
}
