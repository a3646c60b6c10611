use std::time::Duration;

use gimbal_client::Message;
use sqlx::Transaction;

use crate::driver::Statement;
use crate::pruning::Pruner;
use crate::{Backend, Database, Error, Result};

/// Longer than a message lives by default, and its dead letter after it.
pub(crate) const DEFAULT_KEEP: Duration = Duration::from_hours(14 * 24);
const MAX_NAME_BYTES: usize = 256;

/// Lets a consumer apply each message to its database once.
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
}

impl Inbox {
    /// All members of a consumer group give the same `consumer`, such as the group's name.
    pub fn new(database: impl Into<Database>, consumer: impl Into<String>) -> Self {
        let consumer = consumer.into();
        let pruner = Pruner::new("gimbal_inbox", "created_ms", DEFAULT_KEEP);
        Self { database: database.into(), pruner: pruner.of_consumer(consumer.clone()), consumer }
    }

    /// Sets how long an id is remembered: 14 days by default.
    #[must_use]
    pub fn with_keep(mut self, keep: Duration) -> Self {
        self.pruner.keep = keep;
        self
    }

    /// Records the message's id in the transaction, and says whether it was not there before. If
    /// another open transaction has recorded it, this waits for that one to end.
    pub async fn is_new<DB: Backend>(
        &self,
        transaction: &mut Transaction<'_, DB>,
        message: &Message,
    ) -> Result<bool> {
        let (consumer, id) = (checked("the consumer's name", &self.consumer)?, id_of(message)?);
        let insert = DB::DIALECT.insert_new("gimbal_inbox (consumer, message_id) VALUES (?, ?)");
        let inserted =
            DB::execute(transaction, Statement::new(insert).text(consumer).text(id)).await?;
        self.pruner.nudge(&self.database);
        Ok(inserted == 1)
    }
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
