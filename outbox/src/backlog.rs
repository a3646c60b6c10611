//! What an operator asks of the outbox.

use std::time::Duration;

use crate::driver::{Row, Statement, list};
use crate::{Database, Result};

const MAX_PROBLEMS: usize = 100;
const RETRIES_AT_ONCE: usize = 1000;

/// The rows that are not sent yet.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Backlog {
    /// All of them.
    pub unsent: u64,
    /// Those whose last attempt failed, and that will be tried again.
    pub failing: u64,
    /// Those that wait for an operator.
    pub set_aside: u64,
    /// The age of the oldest; zero without one.
    pub oldest: Duration,
    /// The first 100 of those that are set aside or failing, in that order.
    pub problems: Vec<Problem>,
}

/// A row that could not be sent.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Problem {
    /// The row's `id`.
    pub id: i64,
    /// Its topic.
    pub topic: String,
    /// The key that it holds back.
    pub message_group: Option<String>,
    /// How often it was tried.
    pub attempts: u64,
    /// If not, it is tried again.
    pub is_set_aside: bool,
    /// Why its last attempt failed.
    pub reason: String,
}

impl Database {
    /// Counts the rows that are not sent yet.
    pub async fn backlog(&self) -> Result<Backlog> {
        let unsent = "FROM gimbal_outbox WHERE sent_ms IS NULL";
        let counts = format!(
            "SELECT COUNT(*), COUNT(last_error), COUNT(NULLIF(set_aside, 0)), {} - MIN(created_ms) {unsent}",
            self.dialect.now()
        );
        let problems = format!(
            "SELECT id, topic, message_group, attempts, set_aside, last_error {unsent} \
             AND last_error IS NOT NULL ORDER BY set_aside DESC, id LIMIT {MAX_PROBLEMS}"
        );
        let counts = self.fetch(Statement::new(counts)).await?.swap_remove(0);
        let count = |column| counts.integer(column).map(|count| count.max(0) as u64);
        let problems = self.fetch(Statement::new(problems)).await?;
        Ok(Backlog {
            unsent: count(0)?,
            failing: count(1)?.saturating_sub(count(2)?),
            set_aside: count(2)?,
            oldest: Duration::from_millis(count(3)?),
            problems: problems.iter().map(problem).collect::<Result<_>>()?,
        })
    }

    /// Has a row that is set aside or failing tried again now, or with `None` all of them. Gives
    /// how many there were.
    pub async fn retry(&self, id: Option<i64>) -> Result<u64> {
        let has_failed = "sent_ms IS NULL AND last_error IS NOT NULL";
        let (mut next, last) = id.map_or((0, i64::MAX), |id| (id, id));
        let mut retried = 0;
        loop {
            let select = format!(
                "SELECT id FROM gimbal_outbox WHERE {has_failed} AND id BETWEEN {next} AND {last} \
                 ORDER BY id LIMIT {RETRIES_AT_ONCE}"
            );
            let rows = self.fetch(Statement::new(select)).await?;
            let ids = rows.iter().map(|row| row.integer(0)).collect::<Result<Vec<_>>>()?;
            let Some(newest) = ids.last() else { return Ok(retried) };
            let (table, ids) = (self.dialect.outbox_by_id(), list(&ids));
            let update = format!(
                "UPDATE {table} SET set_aside = 0, due_ms = 0, attempts = 0, last_error = NULL, \
                 claim = NULL WHERE id IN ({ids}) AND {has_failed}"
            );
            retried += self.execute(Statement::new(update)).await?;
            next = newest + 1;
        }
    }
}

fn problem(row: &Row) -> Result<Problem> {
    let text = |column| row.bytes(column).map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
    Ok(Problem {
        id: row.integer(0)?,
        topic: text(1)?,
        message_group: Some(text(2)?).filter(|group| !group.is_empty()),
        attempts: row.integer(3)? as u64,
        is_set_aside: row.integer(4)? != 0,
        reason: text(5)?,
    })
}
