//! The relay's statements. Each commits by itself, and none holds a lock while the broker is asked.

use std::time::Duration;

use crate::driver::{Row, Statement, list};
use crate::row::{self, Stored};
use crate::{Database, Result, millis};

const MAX_REASON_CHARS: usize = 1000;

pub(super) struct Table {
    pub database: Database,
    pub lease: Duration,
}

/// What a sweep needs to know of an unsent row.
pub(super) struct Unsent {
    pub id: i64,
    /// The topic and the message group, if it has one.
    pub key: Option<(Vec<u8>, Vec<u8>)>,
    pub is_set_aside: bool,
    /// Until its retry, or the end of another relay's claim.
    pub wait: Duration,
    pub body_bytes: usize,
}

impl Table {
    pub async fn newest_unsent(&self) -> Result<Option<i64>> {
        let sql = "SELECT id FROM gimbal_outbox WHERE sent_ms IS NULL ORDER BY id DESC LIMIT 1";
        self.database
            .fetch(Statement::new(sql))
            .await?
            .first()
            .map(|row| row.integer(0))
            .transpose()
    }

    pub async fn unsent(&self, after: i64, last: i64, limit: usize) -> Result<Vec<Unsent>> {
        let dialect = self.database.dialect;
        let sql = format!(
            "SELECT id, topic, message_group, set_aside, due_ms - {}, {} FROM gimbal_outbox \
             WHERE sent_ms IS NULL AND id > {after} AND id <= {last} ORDER BY id LIMIT {limit}",
            dialect.now(),
            dialect.body_bytes()
        );
        let read = |row: &Row| {
            let (topic, group) = (row.bytes(1)?, row.bytes(2)?);
            Ok(Unsent {
                id: row.integer(0)?,
                key: (!group.is_empty()).then_some((topic, group)),
                is_set_aside: row.integer(3)? != 0,
                wait: Duration::from_millis(row.integer(4)?.max(0) as u64),
                body_bytes: row.integer(5)? as usize,
            })
        };
        self.database.fetch(Statement::new(sql)).await?.iter().map(read).collect()
    }

    /// Gives those of the rows that no other relay took first, in order.
    pub async fn claim(&self, ids: &[i64], claim: &str) -> Result<Vec<Stored>> {
        let (dialect, ids, lease_ms) = (self.database.dialect, list(ids), millis(self.lease));
        let (now, table) = (dialect.now(), dialect.outbox_by_id());
        let update = format!(
            "UPDATE {table} SET claim = ?, due_ms = {now} + {lease_ms} \
             WHERE id IN ({ids}) AND sent_ms IS NULL AND set_aside = 0 AND due_ms <= {now}"
        );
        if self.database.execute(Statement::new(update).text(claim)).await? == 0 {
            return Ok(Vec::new());
        }
        let columns = row::columns(dialect);
        let select = format!(
            "SELECT {columns} FROM gimbal_outbox WHERE id IN ({ids}) AND claim = ? ORDER BY id"
        );
        let rows = self.database.fetch(Statement::new(select).text(claim)).await?;
        rows.iter().map(|row| Stored::read(&**row)).collect()
    }

    /// A confirmation counts whoever has the claim by now.
    pub async fn mark_sent(&self, ids: &[i64]) -> Result<()> {
        let now = self.database.dialect.now();
        let changes = format!("sent_ms = {now}, claim = NULL, set_aside = 0, last_error = NULL");
        self.update(ids, &changes, "sent_ms IS NULL", &[]).await
    }

    pub async fn release(&self, ids: &[i64], claim: &str) -> Result<()> {
        self.update(ids, "claim = NULL, due_ms = 0", "claim = ?", &[claim]).await
    }

    /// Without a `retry_in`, the rows are set aside.
    pub async fn mark_failed(
        &self,
        ids: &[i64],
        claim: &str,
        reason: &str,
        retry_in: Option<Duration>,
    ) -> Result<()> {
        let next = match retry_in {
            Some(delay) => format!("due_ms = {} + {}", self.database.dialect.now(), millis(delay)),
            None => "due_ms = 0, set_aside = 1".into(),
        };
        let changes = format!("{next}, claim = NULL, attempts = attempts + 1, last_error = ?");
        // PostgreSQL stores no NUL.
        let reason: String = reason.chars().filter(|c| *c != '\0').take(MAX_REASON_CHARS).collect();
        self.update(ids, &changes, "claim = ?", &[&reason, claim]).await
    }

    async fn update(
        &self,
        ids: &[i64],
        changes: &str,
        condition: &str,
        texts: &[&str],
    ) -> Result<()> {
        if !ids.is_empty() {
            let (ids, table) = (list(ids), self.database.dialect.outbox_by_id());
            let sql = format!("UPDATE {table} SET {changes} WHERE id IN ({ids}) AND {condition}");
            let statement = texts.iter().fold(Statement::new(sql), |it, text| it.text(*text));
            self.database.execute(statement).await?;
        }
        Ok(())
    }
}
