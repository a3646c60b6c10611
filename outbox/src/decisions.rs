use std::sync::Arc;

use futures_util::future::BoxFuture;
use gimbal_client::{PendingTransaction, Resolution, Transaction as Half};
use sqlx::Transaction;
use tokio::sync::Semaphore;

use crate::driver::Statement;
use crate::inbox::{DEFAULT_KEEP, id_of};
use crate::pruning::Pruner;
use crate::{Backend, Database, Dialect, Error, Result};

/// The property in which a message names its row. Unlike its ids, it reads alike in every client.
pub(crate) const DECISION_PROPERTY: &str = "gimbal_decision";
/// A check waits for an open transaction, and holds a connection of the pool meanwhile.
const MAX_CHECKS: usize = 4;

/// Decides half messages by what a database has committed. A [`HalfProducer`](crate::HalfProducer)
/// takes these steps for you, and can share its topic with producers in other languages.
///
/// The application and the checker each insert a row under the half message's ids, and the first to
/// commit wins. So a checker never rolls back a message whose transaction commits later.
///
/// ```no_run
/// # use gimbal_client::{Client, Message};
/// # use gimbal_outbox::{Decisions, sqlx};
/// # async fn example(pool: sqlx::PgPool, client: Client) -> Result<(), Box<dyn std::error::Error>> {
/// let decisions = Decisions::new(pool.clone());
/// let producer = client.producer("orders").with_checker(decisions.checker());
///
/// let half = producer.send_half(Message::new("order 1 is paid")).await?;
/// let mut transaction = pool.begin().await?;
/// decisions.record(&mut transaction, &half).await?;
/// sqlx::query("UPDATE orders SET paid = true WHERE id = 1").execute(&mut *transaction).await?;
/// // A commit that fails may have happened. Do not roll the message back: the checker finds out.
/// transaction.commit().await?;
/// half.commit().await?;
/// # Ok(())
/// # }
/// ```
#[derive(Clone, Debug)]
pub struct Decisions {
    database: Database,
    pruner: Pruner,
    checks: Arc<Semaphore>,
    /// Whether a message without [`DECISION_PROPERTY`] may be taken for one of [`Self::record`].
    expects_record: bool,
}

impl Decisions {
    /// Every producer of a topic must use the same database, since any of them may be asked.
    pub fn new(database: impl Into<Database>) -> Self {
        let pruner = Pruner::new("gimbal_decisions", "created_ms", DEFAULT_KEEP);
        let checks = Arc::new(Semaphore::new(MAX_CHECKS));
        Self { database: database.into(), pruner, checks, expects_record: true }
    }

    /// Never rolls back a message without [`DECISION_PROPERTY`], whose producer may keep no rows.
    pub(crate) fn by_property(database: impl Into<Database>) -> Self {
        Self { expects_record: false, ..Self::new(database) }
    }

    /// Records that the message is to be committed if the transaction is. Call it first in the
    /// transaction: a check then waits for the outcome. It fails as [`Error::Aborted`] if a check
    /// came sooner.
    pub async fn record<DB: Backend>(
        &self,
        transaction: &mut Transaction<'_, DB>,
        half: &Half,
    ) -> Result<()> {
        self.record_row(transaction, Key::of_ids(half.message_id(), half.id())).await
    }

    pub(crate) async fn record_row<DB: Backend>(
        &self,
        transaction: &mut Transaction<'_, DB>,
        key: Key<'_>,
    ) -> Result<()> {
        let inserted = DB::execute(transaction, key.insert(DB::DIALECT, true)).await?;
        self.pruner.nudge(&self.database);
        if inserted == 1 { Ok(()) } else { Err(Error::Aborted) }
    }

    /// For [`Producer::with_checker`](gimbal_client::Producer::with_checker).
    pub fn checker(
        &self,
    ) -> impl Fn(PendingTransaction) -> BoxFuture<'static, Resolution> + Send + Sync + use<> {
        let decisions = self.clone();
        move |pending| {
            let decisions = decisions.clone();
            Box::pin(async move {
                // A statement that is given up on keeps its connection, so it must keep its turn too.
                let turn = decisions.checks.clone().acquire_owned().await;
                let check = tokio::spawn(async move {
                    let (checked, _turn) = (decisions.check(&pending).await, turn);
                    checked.inspect_err(|error| {
                        tracing::warn!("cannot check transaction {}: {error}", pending.id)
                    })
                });
                check.await.ok().and_then(Result::ok).unwrap_or(Resolution::Unknown)
            })
        }
    }

    async fn check(&self, pending: &PendingTransaction) -> Result<Resolution> {
        let age = pending.stored_at.elapsed().unwrap_or_default();
        // The row of an old message may have been pruned, so there its absence proves nothing.
        let is_young = age < self.pruner.keep / 2;
        let ids = Key::of_ids(id_of(&pending.message)?, &pending.id);
        let by_ids = self.decide(ids, is_young && self.expects_record).await?;
        let property = pending.message.property(DECISION_PROPERTY);
        let Some(property) = property.filter(|_| by_ids != Resolution::Commit) else {
            return Ok(by_ids);
        };
        Ok(match self.decide(Key::of_property(property), is_young).await? {
            // Either another kind of producer has committed it, or it was sent on with the property
            // of its first transaction.
            Resolution::Commit if self.expects_record => Resolution::Unknown,
            resolution => resolution,
        })
    }

    /// With `may_roll_back` it waits for an open transaction, and bars one that has not begun.
    pub(crate) async fn decide(&self, key: Key<'_>, may_roll_back: bool) -> Result<Resolution> {
        if may_roll_back {
            self.database.execute_without_timeout(key.insert(self.database.dialect, false)).await?;
        }
        let select = Statement::new(
            "SELECT is_commit FROM gimbal_decisions WHERE message_id = ? AND transaction_id = ?",
        );
        let select = select.text(key.message_id).text(key.transaction_id);
        Ok(match self.database.fetch(select).await?.first() {
            Some(row) if row.integer(0)? == 1 => Resolution::Commit,
            Some(_) => Resolution::Rollback,
            None => Resolution::Unknown,
        })
    }
}

/// Of a row in `gimbal_decisions`.
#[derive(Clone, Copy)]
pub(crate) struct Key<'a> {
    message_id: &'a str,
    transaction_id: &'a str,
}

impl<'a> Key<'a> {
    /// An application may give two half messages one message id.
    fn of_ids(message_id: &'a str, transaction_id: &'a str) -> Self {
        Self { message_id, transaction_id }
    }

    pub fn of_property(value: &'a str) -> Self {
        Self { message_id: value, transaction_id: "" }
    }

    fn insert(self, dialect: Dialect, is_commit: bool) -> Statement {
        let columns = "gimbal_decisions (message_id, transaction_id, is_commit)";
        let row = format!("{columns} VALUES (?, ?, {})", u8::from(is_commit));
        Statement::new(dialect.insert_new(&row)).text(self.message_id).text(self.transaction_id)
    }
}
