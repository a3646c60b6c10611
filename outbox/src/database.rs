use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use sqlx::pool::PoolOptions;

use crate::driver::{Connections, Row, Statement};
use crate::{Backend, Dialect, Error, Result};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
/// A connection to a machine that has vanished would otherwise be awaited for hours.
const STATEMENT_TIMEOUT: Duration = Duration::from_secs(60);
const MAX_CONNECTIONS: u32 = 4;

/// The database that holds the tables: from an sqlx pool, or from a URL. Clones are cheap.
#[derive(Clone)]
pub struct Database {
    pub(crate) dialect: Dialect,
    pub(crate) connections: Arc<dyn Connections>,
}

impl Database {
    /// Checks the URL, and connects when it is first used. Call this within a Tokio runtime.
    pub fn open(url: &str) -> Result<Self> {
        let dialect = Dialect::of_url(url)?;
        let rest = url.trim().split_once(':').map_or("", |(_, rest)| rest);
        match dialect {
            #[cfg(feature = "postgres")]
            Dialect::Postgres => Self::pool::<sqlx::Postgres>("postgres", server_part(rest)?),
            #[cfg(feature = "mysql")]
            Dialect::MySql => Self::pool::<sqlx::MySql>("mysql", server_part(rest)?),
            #[cfg(feature = "sqlite")]
            Dialect::Sqlite if rest.trim_start_matches('/').is_empty() => {
                Err(Error::InvalidInput("the URL names no file; give sqlite:FILE".into()))
            }
            #[cfg(feature = "sqlite")]
            Dialect::Sqlite => Self::pool::<sqlx::Sqlite>("sqlite", rest),
            #[allow(unreachable_patterns)]
            _ => {
                Err(Error::InvalidInput(format!("turn on gimbal-outbox's feature for {dialect:?}")))
            }
        }
    }

    fn pool<DB: Backend>(scheme: &str, rest: &str) -> Result<Self> {
        let options = PoolOptions::<DB>::new()
            .max_connections(MAX_CONNECTIONS)
            .acquire_timeout(CONNECT_TIMEOUT);
        let pool = options.connect_lazy(&format!("{scheme}:{rest}"));
        pool.map(Self::from).map_err(|error| {
            Error::InvalidInput(format!("the database's URL cannot be read ({error}); {ESCAPING}"))
        })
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
        match in_time(self.connections.alter(add)).await {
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
        in_time(self.connections.execute(statement)).await
    }

    pub(crate) async fn fetch(&self, statement: Statement) -> Result<Vec<Row>> {
        in_time(self.connections.fetch(statement)).await
    }
}

const ESCAPING: &str = "in a password, write / as %2F, ? as %3F, # as %23 and @ as %40";

/// The rest of a password with a bare `/` would be taken for a database's name, and be shown.
fn server_part(rest: &str) -> Result<&str> {
    let Some(after_scheme) = rest.strip_prefix("//") else {
        return Err(Error::InvalidInput("the database's URL lacks // after its scheme".into()));
    };
    if after_scheme.split_once(['/', '?', '#']).is_some_and(|(_, path)| path.contains('@')) {
        let cause = format!("the database's URL has an @ after its host; {ESCAPING}");
        return Err(Error::InvalidInput(cause));
    }
    if rest.split('?').next().is_some_and(|before| before.to_lowercase().contains("password=")) {
        return Err(Error::InvalidInput(
            "in the database's URL, a ? must precede the parameters".into(),
        ));
    }
    Ok(rest)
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
