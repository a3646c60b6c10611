//! Runs a statement on any of the databases, so that the rest of the crate is written once.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use sqlx::{AssertSqlSafe, ConnectOptions, Connection, Pool, Row as _};

use crate::{Database, Dialect, Error, Result};

/// `sqlx::Postgres`, `sqlx::MySql` or `sqlx::Sqlite`.
pub trait Backend: Driver {}

pub trait Driver: sqlx::Database {
    const DIALECT: Dialect;

    /// Gives the number of rows that it changed.
    fn execute(connection: &mut Self::Connection, it: Statement) -> BoxFuture<'_, Result<u64>>;
    fn fetch(connection: &mut Self::Connection, it: Statement) -> BoxFuture<'_, Result<Vec<Row>>>;
}

pub struct Statement {
    sql: String,
    values: Vec<Value>,
}

pub enum Value {
    Integer(Option<i64>),
    Text(Option<String>),
    Bytes(Vec<u8>),
}

impl Statement {
    pub fn new(sql: impl Into<String>) -> Self {
        Self { sql: sql.into(), values: Vec::new() }
    }

    pub fn text<'a>(self, text: impl Into<Option<&'a str>>) -> Self {
        self.bind(Value::Text(text.into().map(str::to_owned)))
    }

    pub fn bind(mut self, value: Value) -> Self {
        self.values.push(value);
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
        Box::pin(async { DB::execute(&mut *acquire(self).await?, statement).await })
    }

    fn fetch(&self, statement: Statement) -> BoxFuture<'_, Result<Vec<Row>>> {
        Box::pin(async { DB::fetch(&mut *acquire(self).await?, statement).await })
    }

    fn alter(&self, statement: Statement) -> BoxFuture<'_, Result<()>> {
        Box::pin(async {
            let mut connection = self.connect_options().connect().await?;
            DB::execute(&mut connection, Statement::new(DB::DIALECT.limit_lock_waits())).await?;
            DB::execute(&mut connection, statement).await?;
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
        Self { dialect: DB::DIALECT, connections: Arc::new(pool) }
    }
}

/// Statements name their rows' ids, so caching them would only crowd out the application's own.
macro_rules! query {
    ($statement:expr) => {{
        let Statement { sql, values } = $statement;
        let query = sqlx::query::<Self>(AssertSqlSafe(Self::DIALECT.with_placeholders(&sql)));
        values.into_iter().fold(query.persistent(false), |query, value| match value {
            Value::Integer(integer) => query.bind(integer),
            Value::Text(text) => query.bind(text),
            Value::Bytes(bytes) => query.bind(bytes),
        })
    }};
}

macro_rules! driver {
    ($database:ty, $row:ty, $dialect:expr) => {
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
        }

        impl Columns for $row {
            fn integer(&self, column: usize) -> Result<i64> {
                Ok(self.try_get_unchecked::<Option<i64>, _>(column)?.unwrap_or_default())
            }

            fn bytes(&self, column: usize) -> Result<Vec<u8>> {
                Ok(self.try_get_unchecked::<Option<Vec<u8>>, _>(column)?.unwrap_or_default())
            }
        }
    };
}

#[cfg(feature = "postgres")]
driver!(sqlx::Postgres, sqlx::postgres::PgRow, Dialect::Postgres);
#[cfg(feature = "mysql")]
driver!(sqlx::MySql, sqlx::mysql::MySqlRow, Dialect::MySql);
#[cfg(feature = "sqlite")]
driver!(sqlx::Sqlite, sqlx::sqlite::SqliteRow, Dialect::Sqlite);
