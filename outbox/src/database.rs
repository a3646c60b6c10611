use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use crate::driver::{Connections, Row, Statement};
use crate::{Dialect, Error, Result};

/// A connection to a machine that has vanished would otherwise be awaited for hours.
const STATEMENT_TIMEOUT: Duration = Duration::from_secs(60);

/// The database that holds the tables: from an sqlx pool, or from a URL. Clones are cheap.
#[derive(Clone)]
pub struct Database {
    pub(crate) dialect: Dialect,
    pub(crate) connections: Arc<dyn Connections>,
    /// PostgreSQL's. It goes with each statement, since a pooler refuses or drops it at login.
    pub(crate) search_path: Option<Arc<str>>,
}

impl Database {
    /// Checks the URL, and connects when it is first used. Call this within a Tokio runtime.
    ///
    /// Each of the URL's parameters is applied, or else refused as [`Error::InvalidInput`].
    pub fn open(url: &str) -> Result<Self> {
        crate::url::open(url)
    }

    /// The PostgreSQL schemas that the URL names, if it does.
    pub fn search_path(&self) -> Option<&str> {
        self.search_path.as_deref()
    }

    /// Runs [`Dialect::schema`], and [`Self::add_inbox_topics`] if the database's user may. Rows that
    /// exist stay as they are.
    pub async fn create_tables(&self) -> Result<()> {
        for sql in self.dialect.schema().split(';').filter(|sql| !sql.trim().is_empty()) {
            if !self.has_object_of(sql).await? {
                self.execute(Statement::new(sql)).await?;
            }
        }
        match self.add_inbox_topics().await {
            // An inbox that needs the column says so.
            Err(error) if error.is_denied() => Ok(()),
            outcome => outcome,
        }
    }

    /// Adds the column `topics` to an inbox that lacks it.
    pub async fn add_inbox_topics(&self) -> Result<()> {
        if self.fetch(Statement::new(self.dialect.find_topics_column())).await?.is_empty() {
            self.add_topics_column().await?;
        }
        Ok(())
    }

    pub(crate) async fn add_topics_column(&self) -> Result<()> {
        let add = Statement::new(self.dialect.add_topics_column());
        match in_time(self.connections.alter(self.in_schema(add))).await {
            Err(error) if error.is_duplicate_column() => Ok(()),
            outcome => outcome,
        }
    }

    /// PostgreSQL locks a table against all writers before it sees that an index exists.
    async fn has_object_of(&self, create: &str) -> Result<bool> {
        let name = create.split_whitespace().skip_while(|word| *word != "EXISTS").nth(1);
        let exists = Statement::new("SELECT 1 WHERE to_regclass(?) IS NOT NULL").text(name);
        Ok(self.dialect == Dialect::Postgres && !self.fetch(exists).await?.is_empty())
    }

    pub(crate) async fn execute(&self, statement: Statement) -> Result<u64> {
        in_time(self.execute_without_timeout(statement)).await
    }

    pub(crate) async fn execute_without_timeout(&self, statement: Statement) -> Result<u64> {
        self.connections.execute(self.in_schema(statement)).await
    }

    pub(crate) async fn fetch(&self, statement: Statement) -> Result<Vec<Row>> {
        in_time(self.connections.fetch(self.in_schema(statement))).await
    }

    fn in_schema(&self, statement: Statement) -> Statement {
        match &self.search_path {
            Some(schemas) => statement.setting("search_path", schemas),
            None => statement,
        }
    }
}

async fn in_time<T>(statement: impl Future<Output = Result<T>>) -> Result<T> {
    let late = |_| Err(Error::Unreachable("a statement had no answer for a minute".into()));
    tokio::time::timeout(STATEMENT_TIMEOUT, statement).await.unwrap_or_else(late)
}

impl fmt::Debug for Database {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_tuple("Database").field(&self.dialect).finish()
    }
}
