//! Runs a statement on any of the databases, so that the rest of the crate is written once.

#[cfg(feature = "postgres")]
mod postgres;

use std::sync::Arc;

use futures_util::future::BoxFuture;
use sqlx::{AssertSqlSafe, ConnectOptions, Connection, Pool};

use crate::{Database, Dialect, Error, Result};

/// How long a change of a table waits for its lock.
const LOCK_WAIT_SECONDS: u64 = 5;

/// `sqlx::Postgres`, `sqlx::MySql` or `sqlx::Sqlite`.
pub trait Backend: Driver {}

pub trait Driver: sqlx::Database {
    const DIALECT: Dialect;

    /// Within a transaction. Gives the number of rows that it changed.
    fn execute(connection: &mut Self::Connection, it: Statement) -> BoxFuture<'_, Result<u64>>;
    /// Within a transaction.
    fn fetch(connection: &mut Self::Connection, it: Statement) -> BoxFuture<'_, Result<Vec<Row>>>;

    /// As a transaction of its own.
    fn execute_alone(on: &mut Self::Connection, it: Statement) -> BoxFuture<'_, Result<u64>> {
        Self::execute(on, it)
    }

    /// As a transaction of its own.
    fn fetch_alone(on: &mut Self::Connection, it: Statement) -> BoxFuture<'_, Result<Vec<Row>>> {
        Self::fetch(on, it)
    }
}

pub struct Statement {
    sql: String,
    values: Vec<Value>,
    /// PostgreSQL's settings, by name, for a statement that runs alone. They end with it.
    settings: Vec<(&'static str, String)>,
}

pub enum Value {
    Integer(Option<i64>),
    Text(Option<String>),
    Bytes(Vec<u8>),
}

impl Statement {
    pub fn new(sql: impl Into<String>) -> Self {
        Self { sql: sql.into(), values: Vec::new(), settings: Vec::new() }
    }

    pub fn text<'a>(self, text: impl Into<Option<&'a str>>) -> Self {
        self.bind(Value::Text(text.into().map(str::to_owned)))
    }

    pub fn bind(mut self, value: Value) -> Self {
        self.values.push(value);
        self
    }

    pub fn setting(mut self, name: &'static str, value: &str) -> Self {
        self.settings.push((name, value.to_owned()));
        self
    }
}

/// For `id IN (…)`.
pub fn list(ids: &[i64]) -> String {
    Vec::from_iter(ids.iter().map(i64::to_string)).join(",")
}

pub type Row = Box<dyn Columns>;

/// Text is read as bytes, since SQLite stores whatever it is given. NULL is 0, or no bytes.
pub trait Columns: Send + Sync {
    fn integer(&self, column: usize) -> Result<i64>;
    fn bytes(&self, column: usize) -> Result<Vec<u8>>;
}

/// A pool, without its type.
pub trait Connections: Send + Sync {
    fn execute(&self, statement: Statement) -> BoxFuture<'_, Result<u64>>;
    fn fetch(&self, statement: Statement) -> BoxFuture<'_, Result<Vec<Row>>>;
    /// Changes a table, on a connection outside the pool: callers may hold all of the pool's.
    fn alter(&self, statement: Statement) -> BoxFuture<'_, Result<()>>;
}

impl<DB: Backend> Connections for Pool<DB> {
    fn execute(&self, statement: Statement) -> BoxFuture<'_, Result<u64>> {
        Box::pin(async { DB::execute_alone(&mut *acquire(self).await?, statement).await })
    }

    fn fetch(&self, statement: Statement) -> BoxFuture<'_, Result<Vec<Row>>> {
        Box::pin(async { DB::fetch_alone(&mut *acquire(self).await?, statement).await })
    }

    fn alter(&self, statement: Statement) -> BoxFuture<'_, Result<()>> {
        Box::pin(async {
            let mut connection = self.connect_options().connect().await?;
            // While a change of a table waits for an open transaction, all others wait behind it.
            // SQLite's connections have such a limit already.
            if DB::DIALECT == Dialect::MySql {
                let limit = Statement::new(format!("SET lock_wait_timeout = {LOCK_WAIT_SECONDS}"));
                DB::execute_alone(&mut connection, limit).await?;
            }
            let statement = statement.setting("lock_timeout", &format!("{LOCK_WAIT_SECONDS}s"));
            DB::execute_alone(&mut connection, statement).await?;
            Ok(connection.close().await?)
        })
    }
}

async fn acquire<DB: Backend>(pool: &Pool<DB>) -> Result<sqlx::pool::PoolConnection<DB>> {
    let cause = match pool.acquire().await {
        Ok(connection) => return Ok(connection),
        // The pool keeps to itself why its attempts failed, so one more is made to find out.
        Err(sqlx::Error::PoolTimedOut) => {
            let (options, patience) =
                (pool.connect_options(), pool.options().get_acquire_timeout());
            match tokio::time::timeout(patience, options.connect()).await {
                Ok(Ok(_)) => "the pool had no free connection in time".into(),
                Ok(Err(error)) => error.to_string(),
                Err(_) => "it does not answer".into(),
            }
        }
        Err(error) => error.to_string(),
    };
    Err(Error::Unreachable(cause))
}

impl<DB: Backend> From<Pool<DB>> for Database {
    fn from(pool: Pool<DB>) -> Self {
        Self { dialect: DB::DIALECT, connections: Arc::new(pool), search_path: None }
    }
}

/// Statements name their rows' ids, so caching them would only crowd out the application's own.
macro_rules! query {
    ($statement:expr) => {{
        let Statement { sql, values, .. } = $statement;
        let query = sqlx::query::<Self>(AssertSqlSafe(Self::DIALECT.with_placeholders(&sql)));
        values.into_iter().fold(query.persistent(false), |query, value| match value {
            Value::Integer(integer) => query.bind(integer),
            Value::Text(text) => query.bind(text),
            Value::Bytes(bytes) => query.bind(bytes),
        })
    }};
}

macro_rules! driver {
    ($database:ty, $dialect:expr $(, $method:item)*) => {
        impl Backend for $database {}

        impl Driver for $database {
            const DIALECT: Dialect = $dialect;

            fn execute(on: &mut Self::Connection, it: Statement) -> BoxFuture<'_, Result<u64>> {
                Box::pin(async move { Ok(query!(it).execute(on).await?.rows_affected()) })
            }

            fn fetch(on: &mut Self::Connection, it: Statement) -> BoxFuture<'_, Result<Vec<Row>>> {
                Box::pin(async move {
                    let rows = query!(it).fetch_all(on).await?;
                    Ok(rows.into_iter().map(|row| Box::new(row) as Row).collect())
                })
            }

            $($method)*
        }
    };
}

#[cfg(any(feature = "mysql", feature = "sqlite"))]
macro_rules! columns {
    ($row:ty) => {
        impl Columns for $row {
            fn integer(&self, column: usize) -> Result<i64> {
                let value: Option<i64> = sqlx::Row::try_get_unchecked(self, column)?;
                Ok(value.unwrap_or_default())
            }

            fn bytes(&self, column: usize) -> Result<Vec<u8>> {
                let value: Option<Vec<u8>> = sqlx::Row::try_get_unchecked(self, column)?;
                Ok(value.unwrap_or_default())
            }
        }
    };
}

#[cfg(feature = "postgres")]
driver!(
    sqlx::Postgres,
    Dialect::Postgres,
    fn execute_alone(on: &mut Self::Connection, it: Statement) -> BoxFuture<'_, Result<u64>> {
        Box::pin(postgres::execute(on, it))
    },
    fn fetch_alone(on: &mut Self::Connection, it: Statement) -> BoxFuture<'_, Result<Vec<Row>>> {
        Box::pin(postgres::fetch(on, it))
    }
);
#[cfg(feature = "mysql")]
driver!(sqlx::MySql, Dialect::MySql);
#[cfg(feature = "mysql")]
columns!(sqlx::mysql::MySqlRow);
#[cfg(feature = "sqlite")]
driver!(sqlx::Sqlite, Dialect::Sqlite);
#[cfg(feature = "sqlite")]
columns!(sqlx::sqlite::SqliteRow);
