//! Deletes old rows, a few at a time, so that no statement holds its locks for long.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use crate::driver::Statement;
use crate::{Database, Result, millis};

const ROWS_AT_ONCE: u64 = 1000;
const LONGEST_INTERVAL: Duration = Duration::from_secs(60);

#[derive(Clone, Debug)]
pub(crate) struct Pruner {
    table: &'static str,
    time_column: &'static str,
    /// Of the inbox, where each consumer keeps its rows for its own time.
    consumer: Option<String>,
    pub keep: Duration,
    /// When the next run may begin. `None` during one.
    next: Arc<Mutex<Option<Instant>>>,
}

impl Pruner {
    pub fn new(table: &'static str, time_column: &'static str, keep: Duration) -> Self {
        let next = Arc::new(Mutex::new(Some(Instant::now())));
        Self { table, time_column, consumer: None, keep, next }
    }

    pub fn of_consumer(self, consumer: String) -> Self {
        Self { consumer: Some(consumer), ..self }
    }

    /// Prunes in the background, if it is time to.
    pub fn nudge(&self, database: &Database) {
        if self
            .next
            .lock()
            .expect("nothing panics under it")
            .take_if(|at| *at <= Instant::now())
            .is_none()
        {
            return;
        }
        let (pruner, database) = (self.clone(), database.clone());
        tokio::spawn(async move {
            if let Err(error) = pruner.prune(&database).await {
                tracing::warn!("cannot prune {}: {error}", pruner.table);
            }
            let next = Instant::now() + pruner.keep.min(LONGEST_INTERVAL);
            *pruner.next.lock().expect("nothing panics under it") = Some(next);
        });
    }

    async fn prune(&self, database: &Database) -> Result<()> {
        let (dialect, keep_ms) = (database.dialect, millis(self.keep));
        let whose = if self.consumer.is_some() { "consumer = ? AND " } else { "" };
        let is_old = format!("{whose}{} < {} - {keep_ms}", self.time_column, dialect.now());
        let statement = |sql: &str| match &self.consumer {
            Some(consumer) => Statement::new(sql).text(&**consumer),
            None => Statement::new(sql),
        };
        // Even a delete of nothing takes locks, and waits for those of open transactions.
        let any = format!("SELECT 1 FROM {} WHERE {is_old} LIMIT 1", self.table);
        let delete = dialect.delete_some(self.table, &is_old, ROWS_AT_ONCE);
        while !database.fetch(statement(&any)).await?.is_empty()
            && database.execute(statement(&delete)).await? == ROWS_AT_ONCE
        {}
        Ok(())
    }
}
