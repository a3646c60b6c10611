//! The task that moves rows to the broker.

mod publishing;
mod sweep;
mod table;

use std::sync::Arc;
use std::time::Duration;

use sqlx::Transaction;
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, sleep, sleep_until};

use self::sweep::Sweep;
use self::table::Table;
use crate::pruning::Pruner;
use crate::{Backend, Database, Publisher};

const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(500);

/// Publishes an outbox's rows in the background. Any number may run on one table, in any processes.
///
/// Clones share the task, which ends after its batch in hand once the last is dropped.
#[derive(Clone, Debug)]
#[must_use = "dropping a relay stops it"]
pub struct Relay {
    wake: Arc<Notify>,
    stop: watch::Sender<bool>,
    progress: watch::Receiver<Progress>,
}

/// What one relay has done since it started.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Progress {
    /// Rows that the broker has confirmed.
    pub sent: u64,
    /// Attempts at a row that failed.
    pub failures: u64,
    /// Why the database or the broker does not serve, if one does not.
    pub trouble: Option<String>,
}

/// The settings of a [`Relay`].
#[derive(Debug)]
#[must_use]
pub struct RelayBuilder {
    database: Database,
    interval: Duration,
    lease: Duration,
    pruner: Pruner,
}

impl Relay {
    /// Starts the settings of a relay.
    pub fn builder(database: impl Into<Database>) -> RelayBuilder {
        RelayBuilder {
            database: database.into(),
            interval: Duration::from_secs(1),
            lease: Duration::from_secs(15),
            pruner: Pruner::new("gimbal_outbox", "sent_ms", Duration::from_hours(1)),
        }
    }

    /// Commits the transaction, and has its messages published at once. It does not wait for that.
    /// Those of a transaction that is committed in any other way go with the next sweep.
    pub async fn commit<DB: Backend>(&self, transaction: Transaction<'_, DB>) -> sqlx::Result<()> {
        let committed = transaction.commit().await;
        self.wake.notify_one();
        committed
    }

    /// Its counts, and whether it is in trouble.
    pub fn progress(&self) -> Progress {
        self.progress.borrow().clone()
    }

    /// Finishes the batch in hand, and stops this relay and its clones. Other rows stay unsent.
    pub async fn shutdown(self) {
        self.stop.send_replace(true);
        self.stop.closed().await;
    }
}

impl RelayBuilder {
    /// Sets how often it looks for rows that it was not told of: every second by default.
    pub fn with_interval(self, interval: Duration) -> Self {
        Self { interval: interval.min(Duration::from_hours(24)), ..self }
    }

    /// Sets how long others leave alone the rows that it has claimed: 15 s by default. If it dies,
    /// they wait that long. If it is slower than that, they are sent twice.
    pub fn with_lease(self, lease: Duration) -> Self {
        Self { lease, ..self }
    }

    /// Sets how long a sent row is kept: an hour by default.
    pub fn with_keep(mut self, keep: Duration) -> Self {
        self.pruner.keep = keep;
        self
    }

    /// Spawns its task on the current Tokio runtime. It rides out every failure of the database or
    /// the broker, and tells of them in [`Relay::progress`] and through `tracing`.
    pub fn start(self, publisher: impl Publisher) -> Relay {
        let ((stop, stopping), (reports, progress)) =
            (watch::channel(false), watch::channel(Progress::default()));
        let wake = Arc::new(Notify::new());
        tokio::spawn(self.run(publisher, wake.clone(), stopping, reports));
        Relay { wake, stop, progress }
    }

    async fn run(
        self,
        publisher: impl Publisher,
        wake: Arc<Notify>,
        mut stopping: watch::Receiver<bool>,
        progress: watch::Sender<Progress>,
    ) {
        let table = Table { database: self.database.clone(), lease: self.lease };
        let is_stopping = |it: &watch::Receiver<bool>| *it.borrow() || it.has_changed().is_err();
        let mut broker_trouble = None;
        while !is_stopping(&stopping) {
            let began = Instant::now();
            let mut sweep = Sweep::new(&table, &publisher, &progress, &mut broker_trouble);
            let outcome = loop {
                match sweep.next_page().await {
                    Ok(true) if !is_stopping(&stopping) => {}
                    outcome => break outcome,
                }
            };
            let (next_due, has_tried) = (sweep.next_due, sweep.has_tried);
            if outcome.is_ok() && next_due.is_none() && !has_tried {
                // Other relays have sent what this one could not.
                broker_trouble = None;
            }
            let pause = async {
                if let Err(error) = outcome {
                    set_trouble(&progress, Some(error.to_string()));
                    return sleep(PAUSE_AFTER_ERROR).await;
                }
                set_trouble(&progress, broker_trouble.clone());
                self.pruner.nudge(&self.database);
                // A long line of rows that are held back must not keep the database busy.
                let rested = Instant::now() + began.elapsed();
                let next = if has_tried { began } else { rested.max(began + self.interval) };
                tokio::select! {
                    () = wake.notified() => {}
                    () = sleep_until(next_due.map_or(next, |due| next.min(due.max(rested)))) => {}
                }
            };
            tokio::select! {
                () = pause => {}
                _ = stopping.changed() => {}
            }
        }
    }
}

fn set_trouble(progress: &watch::Sender<Progress>, trouble: Option<String>) {
    if progress.borrow().trouble != trouble {
        match &trouble {
            Some(cause) => tracing::error!(cause, "the outbox's rows wait"),
            None => tracing::info!("the outbox's rows flow again"),
        }
        progress.send_modify(|progress| progress.trouble = trouble);
    }
}
