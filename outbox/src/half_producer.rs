use std::ops::{Deref, DerefMut};
use std::time::UNIX_EPOCH;

use gimbal_client::{Client, Message, Producer, Resolution, Transaction as Half};
use sqlx::{Pool, Transaction};

use crate::decisions::{DECISION_PROPERTY, Key};
use crate::{Backend, Decisions, Error, Result, random_id};

/// Begins database transactions, each with a half message that is published if and only if the
/// transaction commits. It answers the broker's checks until it and its clones are dropped.
///
/// ```no_run
/// # use gimbal_client::{Client, Message};
/// # use gimbal_outbox::{HalfProducer, sqlx};
/// # async fn example(pool: sqlx::PgPool, client: Client) -> Result<(), Box<dyn std::error::Error>> {
/// let producer = HalfProducer::new(pool, &client, "orders");
///
/// let mut transaction = producer.begin(Message::new("order 1 is paid")).await?;
/// sqlx::query("UPDATE orders SET paid = true WHERE id = 1").execute(&mut **transaction).await?;
/// transaction.commit().await?;
/// # Ok(())
/// # }
/// ```
#[derive(Debug)]
pub struct HalfProducer<DB: Backend> {
    pool: Pool<DB>,
    producer: Producer,
    decisions: Decisions,
}

/// A database transaction with its half message. Dropping it rolls the transaction back at once,
/// and the message at its next check.
#[derive(Debug)]
#[must_use = "dropping it rolls it back"]
pub struct HalfTransaction<DB: Backend> {
    transaction: Transaction<'static, DB>,
    half: Half,
    decision: String,
    decisions: Decisions,
}

impl<DB: Backend> HalfProducer<DB> {
    /// Every producer of a topic must use the same database, since any of them may be asked. Call
    /// this within a Tokio runtime.
    pub fn new(pool: Pool<DB>, client: &Client, topic: impl Into<String>) -> Self {
        let decisions = Decisions::by_property(pool.clone());
        let producer = client.producer(topic).with_checker(decisions.checker());
        Self { pool, producer, decisions }
    }

    /// Stores the half message, and then begins its transaction. It fails as [`Error::Aborted`] if
    /// a check has come between the two.
    pub async fn begin(&self, message: Message) -> Result<HalfTransaction<DB>> {
        // Checkers in other languages read the message's age from it.
        let now_ms = UNIX_EPOCH.elapsed().unwrap_or_default().as_millis();
        let decision = format!("{now_ms}-{}", random_id());
        let message = message.with_property(DECISION_PROPERTY, &decision);
        let half = self.producer.send_half(message).await.map_err(Error::Broker)?;

        let mut transaction = self.pool.begin().await?;
        self.decisions.record_row(&mut transaction, Key::of_property(&decision)).await?;
        // A checker of version 0.1 knows only this row, and would roll back a message without it.
        self.decisions.record(&mut transaction, &half).await?;
        Ok(HalfTransaction { transaction, half, decision, decisions: self.decisions.clone() })
    }
}

impl<DB: Backend> Clone for HalfProducer<DB> {
    fn clone(&self) -> Self {
        let Self { pool, producer, decisions } = self;
        Self { pool: pool.clone(), producer: producer.clone(), decisions: decisions.clone() }
    }
}

impl<DB: Backend> HalfTransaction<DB> {
    /// Succeeds if the transaction has committed. The message then follows, at the latest after a
    /// check. [`Error::OutcomeUnknown`] leaves both open; after any other error, neither happened.
    pub async fn commit(self) -> Result<()> {
        // This proves nothing. A commit that fails may have happened, and one that follows a failed
        // statement may succeed by rolling back. So the table is asked, as a checker would.
        let committed = self.transaction.commit().await;
        match self.decisions.decide(Key::of_property(&self.decision), true).await {
            Ok(Resolution::Commit) => {
                leave_to_checker(self.half.commit().await);
                Ok(())
            }
            Ok(Resolution::Rollback) => {
                leave_to_checker(self.half.rollback().await);
                Err(committed.err().map_or(Error::Aborted, Error::from))
            }
            Ok(_) => Err(Error::OutcomeUnknown("its row in gimbal_decisions is gone".into())),
            Err(error) => Err(Error::OutcomeUnknown(error.to_string())),
        }
    }

    /// Rolls back the transaction and the message.
    pub async fn rollback(self) -> Result<()> {
        self.transaction.rollback().await?;
        // In MySQL, a statement such as CREATE TABLE commits what came before it.
        if self.decisions.decide(Key::of_property(&self.decision), true).await?
            != Resolution::Rollback
        {
            return Err(Error::OutcomeUnknown("a statement has committed a part of it".into()));
        }
        leave_to_checker(self.half.rollback().await);
        Ok(())
    }
}

/// Failing here would make the caller repeat a transaction that is over.
fn leave_to_checker(told: gimbal_client::Result<()>) {
    if let Err(error) = told {
        tracing::warn!("cannot end a half message, which is left to a check: {error}");
    }
}

impl<DB: Backend> Deref for HalfTransaction<DB> {
    type Target = Transaction<'static, DB>;

    fn deref(&self) -> &Self::Target {
        &self.transaction
    }
}

impl<DB: Backend> DerefMut for HalfTransaction<DB> {
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.transaction
    }
}
