use std::sync::Arc;

use futures_util::future::BoxFuture;
use gimbal_client::{PendingTransaction, Resolution, Transaction as Half};
use sqlx::Transaction;
use tokio::sync::Semaphore;

use crate::driver::Statement;
use crate::inbox::{DEFAULT_KEEP, id_of};
use crate::pruning::Pruner;
use crate::{Backend, Database, Dialect, Error, Result};

/// A check waits for an open transaction, and holds a connection of the pool meanwhile.
const MAX_CHECKS: usize = 4;

/// Decides half messages by what a database has committed.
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
}

impl Decisions {
    /// Every producer of a topic must use the same database, since any of them may be asked.
    pub fn new(database: impl Into<Database>) -> Self {
        let pruner = Pruner::new("gimbal_decisions", "created_ms", DEFAULT_KEEP);
        Self { database: database.into(), pruner, checks: Arc::new(Semaphore::new(MAX_CHECKS)) }
    }

    /// Records that the message is to be committed if the transaction is. Call it first in the
    /// transaction: a check then waits for the outcome. It fails as [`Error::Aborted`] if a check
    /// came sooner.
    pub async fn record<DB: Backend>(
        &self,
        transaction: &mut Transaction<'_, DB>,
        half: &Half,
    ) -> Result<()> {
        let inserted =
            DB::execute(transaction, marker(DB::DIALECT, half.message_id(), half.id(), true))
                .await?;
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
        let id = id_of(&pending.message)?;
        // The row of an old message may have been pruned, so there its absence proves nothing.
        if pending.stored_at.elapsed().unwrap_or_default() < self.pruner.keep / 2 {
            self.database
                .connections
                .execute(marker(self.database.dialect, id, &pending.id, false))
                .await?;
        }
        let select = Statement::new(
            "SELECT is_commit FROM gimbal_decisions WHERE message_id = ? AND transaction_id = ?",
        );
        Ok(match self.database.fetch(select.text(id).text(&*pending.id)).await?.first() {
            Some(row) if row.integer(0)? == 1 => Resolution::Commit,
            Some(_) => Resolution::Rollback,
            None => Resolution::Unknown,
        })
    }
}

/// An application may give two half messages one message id.
fn marker(dialect: Dialect, message_id: &str, transaction_id: &str, is_commit: bool) -> Statement {
    let columns = "gimbal_decisions (message_id, transaction_id, is_commit)";
    let row = format!("{columns} VALUES (?, ?, {})", u8::from(is_commit));
    Statement::new(dialect.insert_new(&row)).text(message_id).text(transaction_id)
}
