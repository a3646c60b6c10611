use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use gimbal_client::Message;
use sha2::{Digest, Sha256};
use sqlx::Transaction;

use crate::driver::Statement;
use crate::pruning::Pruner;
use crate::{Backend, Database, Dialect, Error, Result};

/// Longer than a message lives by default, and its dead letter after it.
pub(crate) const DEFAULT_KEEP: Duration = Duration::from_hours(14 * 24);
/// An `ALTER TABLE` that waits for its lock holds up every other user of the table.
const ALTER_AGAIN_AFTER: Duration = Duration::from_secs(60);
const MAX_NAME_BYTES: usize = 256;

/// Lets a consumer apply each message to its database once. A message is known by its id and its
/// [topic](Message::topic).
///
/// ```no_run
/// # use gimbal_outbox::{Inbox, sqlx};
/// # async fn handle(pool: sqlx::PgPool, inbox: Inbox, delivery: gimbal_client::Delivery)
/// # -> Result<(), gimbal_client::HandlerError> {
/// let mut transaction = pool.begin().await?;
/// if inbox.is_new(&mut transaction, delivery.message()).await? {
///     sqlx::query("UPDATE stock SET count = count - 1").execute(&mut *transaction).await?;
/// }
/// transaction.commit().await?;
/// // Acknowledge only now. A push consumer does when its handler returns.
/// # Ok(())
/// # }
/// ```
#[derive(Clone, Debug)]
pub struct Inbox {
    database: Database,
    consumer: String,
    pruner: Pruner,
    column: Arc<TopicsColumn>,
}

/// What is known of the column `topics`, which older tables lack.
#[derive(Debug, Default)]
struct TopicsColumn {
    exists: AtomicBool,
    /// When adding it was last tried.
    tried_at: Mutex<Option<Instant>>,
}

impl Inbox {
    /// All members of a consumer group give the same `consumer`, such as the group's name.
    pub fn new(database: impl Into<Database>, consumer: impl Into<String>) -> Self {
        let consumer = consumer.into();
        let pruner = Pruner::new("gimbal_inbox", "created_ms", DEFAULT_KEEP);
        let pruner = pruner.of_consumer(consumer.clone());
        Self { database: database.into(), consumer, pruner, column: Arc::default() }
    }

    /// Sets how long an id is remembered: 14 days by default.
    #[must_use]
    pub fn with_keep(mut self, keep: Duration) -> Self {
        self.pruner.keep = keep;
        self
    }

    /// Records the message's id and topic in the transaction, and says whether they were not there
    /// before. If another open transaction has recorded the id, this waits for that one to end.
    ///
    /// An id that was recorded without a topic counts as seen in every topic.
    pub async fn is_new<DB: Backend>(
        &self,
        transaction: &mut Transaction<'_, DB>,
        message: &Message,
    ) -> Result<bool> {
        checked("the consumer's name", &self.consumer)?;
        let id = id_of(message)?;
        let has_column = self.has_column(transaction).await?;
        let is_new = match message.topic() {
            None => self.insert(transaction, id).await?,
            Some(topic) if has_column => {
                self.record_with_topic(transaction, id, topic).await? == 1
                    || (self.lists_no_topics(transaction, id).await?
                        && self.insert_topic_row(transaction, id, topic).await?)
            }
            Some(topic) => self.record_without_column(transaction, id, topic).await?,
        };
        if !has_column {
            self.add_column_later();
        }
        self.pruner.nudge(&self.database);
        Ok(is_new)
    }

    async fn insert<DB: Backend>(
        &self,
        transaction: &mut Transaction<'_, DB>,
        id: &str,
    ) -> Result<bool> {
        let insert = DB::DIALECT.insert_new("gimbal_inbox (consumer, message_id) VALUES (?, ?)");
        let insert = Statement::new(insert).text(&*self.consumer).text(id);
        Ok(DB::execute(transaction, insert).await? == 1)
    }

    /// Each topic of the id gets a row of its own. One more row, for the empty topic, marks the id
    /// as recorded in this way.
    async fn record_without_column<DB: Backend>(
        &self,
        transaction: &mut Transaction<'_, DB>,
        id: &str,
        topic: &str,
    ) -> Result<bool> {
        if self.insert(transaction, id).await? {
            self.insert(transaction, &topic_row_id(id, "")).await?;
        }
        if self.insert_topic_row(transaction, id, topic).await? {
            return Ok(true);
        }
        // Another consumer may have just added the column, and recorded the id there.
        Ok(self.has_column(transaction).await?
            && self.record_with_topic(transaction, id, topic).await? == 1)
    }

    /// Asked first, because MySQL would lock the gap in which it finds no mark.
    async fn lists_no_topics<DB: Backend>(
        &self,
        transaction: &mut Transaction<'_, DB>,
        id: &str,
    ) -> Result<bool> {
        // MySQL's snapshot may be older than the row, which this transaction has locked already.
        let newest = if DB::DIALECT == Dialect::MySql { " FOR UPDATE" } else { "" };
        let select = Statement::new(format!(
            "SELECT 1 FROM gimbal_inbox WHERE consumer = ? AND message_id = ? AND topics IS NULL{newest}"
        ));
        Ok(!DB::fetch(transaction, select.text(&*self.consumer).text(id)).await?.is_empty())
    }

    /// Inserts nothing unless [`Self::record_without_column`] has marked the id.
    async fn insert_topic_row<DB: Backend>(
        &self,
        transaction: &mut Transaction<'_, DB>,
        id: &str,
        topic: &str,
    ) -> Result<bool> {
        let insert = Statement::new(DB::DIALECT.insert_new(
            "gimbal_inbox (consumer, message_id) \
             SELECT consumer, ? FROM gimbal_inbox WHERE consumer = ? AND message_id = ?",
        ));
        let (row, mark) = (topic_row_id(id, topic), topic_row_id(id, ""));
        let insert = insert.text(&*row).text(&*self.consumer).text(&*mark);
        Ok(DB::execute(transaction, insert).await? == 1)
    }

    /// An id has one row, which lists its topics. So a consumer that records ids alone meets the
    /// same row, and neither applies what the other has.
    async fn record_with_topic<DB: Backend>(
        &self,
        transaction: &mut Transaction<'_, DB>,
        id: &str,
        topic: &str,
    ) -> Result<u64> {
        // No topic has a space in its name, so none is found within another.
        let (consumer, topic) = (self.consumer.as_str(), &*format!(" {topic} "));
        let Some(sql) = DB::DIALECT.record_topic() else {
            // `INSERT IGNORE` takes a shared lock, from which two updates would deadlock.
            let lock = Statement::new(
                "INSERT INTO gimbal_inbox (consumer, message_id, topics) VALUES (?, ?, '') \
                 ON DUPLICATE KEY UPDATE topics = topics",
            );
            DB::execute(transaction, lock.text(consumer).text(id)).await?;
            let add = Statement::new(
                "UPDATE gimbal_inbox SET topics = CONCAT(topics, ?), created_ms = \
                 UNIX_TIMESTAMP(NOW(3)) * 1000 \
                 WHERE consumer = ? AND message_id = ? AND INSTR(topics, ?) = 0",
            );
            return DB::execute(transaction, add.text(topic).text(consumer).text(id).text(topic))
                .await;
        };
        let record = || Statement::new(&sql).text(consumer).text(id).text(topic);
        match DB::execute(transaction, record()).await {
            Err(error) if DB::DIALECT == Dialect::Sqlite && error.is_missing_topics_column() => {
                let add = Statement::new(DB::DIALECT.add_topics_column());
                match DB::execute(transaction, add).await {
                    Err(error) if !error.is_duplicate_column() => Err(error),
                    _ => DB::execute(transaction, record()).await,
                }
            }
            outcome => outcome,
        }
    }

    async fn has_column<DB: Backend>(&self, transaction: &mut Transaction<'_, DB>) -> Result<bool> {
        // In SQLite the caller may hold the only write lock, and a read before the first write
        // keeps that write from waiting its turn. There the column is added once it is missed.
        if DB::DIALECT == Dialect::Sqlite || self.column.exists.load(Ordering::Relaxed) {
            return Ok(true);
        }
        let find = Statement::new(DB::DIALECT.find_topics_column());
        let exists = !DB::fetch(transaction, find).await?.is_empty();
        self.column.exists.fetch_or(exists, Ordering::Relaxed);
        Ok(exists)
    }

    /// The change waits for the caller's transaction, which has used the table. The caller cannot
    /// wait for the change instead: MySQL fails a transaction that is older than a change of its
    /// table, and behind a pooler the caller may hold the last session.
    fn add_column_later(&self) {
        let mut tried_at = self.column.tried_at.lock().expect("nothing panics under it");
        if tried_at.is_some_and(|at| at.elapsed() < ALTER_AGAIN_AFTER) {
            return;
        }
        *tried_at = Some(Instant::now());
        let database = self.database.clone();
        tokio::spawn(async move {
            if let Err(error) = database.add_topics_column().await {
                tracing::warn!(
                    "gimbal_inbox lacks its column topics, which cannot be added ({error}), so a \
                     message takes three rows; run `gimbal outbox init` as the table's owner"
                );
            }
        });
    }
}

/// A digest, since the id alone may fill the column.
fn topic_row_id(id: &str, topic: &str) -> String {
    let digest = Sha256::digest(format!("{topic} {id}"));
    digest.iter().fold("topic:".into(), |text, byte| format!("{text}{byte:02x}"))
}

pub(crate) fn id_of(message: &Message) -> Result<&str> {
    checked("the message's id", message.id().unwrap_or_default())
}

/// MySQL would cut a longer one short without a word, and so take two for the same.
fn checked<'a>(what: &str, name: &'a str) -> Result<&'a str> {
    if !(1..=MAX_NAME_BYTES).contains(&name.len()) {
        let cause = format!("{what} has {} bytes; give it 1 to {MAX_NAME_BYTES}", name.len());
        return Err(Error::InvalidInput(cause));
    }
    Ok(name)
}
