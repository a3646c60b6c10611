//! Opens a database by its URL. sqlx passes over the parameters that it does not know, so each is
//! first looked up here, and then applied or refused.

#[cfg(feature = "mysql")]
mod mysql;
#[cfg(feature = "postgres")]
mod postgres;
#[cfg(any(feature = "postgres", feature = "mysql"))]
mod server;

use std::time::Duration;

use sqlx::Connection;
use sqlx::pool::PoolOptions;

use crate::{Backend, Database, Dialect, Error, Result};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
const MAX_CONNECTIONS: u32 = 4;

pub fn open(url: &str) -> Result<Database> {
    let (dialect, rest) = (Dialect::of_url(url)?, split_scheme(url).1);
    match dialect {
        #[cfg(feature = "postgres")]
        Dialect::Postgres => postgres::open(rest),
        #[cfg(feature = "mysql")]
        Dialect::MySql => mysql::open(rest),
        #[cfg(feature = "sqlite")]
        Dialect::Sqlite => open_sqlite(rest),
        #[allow(unreachable_patterns)]
        _ => Err(invalid(format!("turn on gimbal-outbox's feature for {dialect:?}"))),
    }
}

/// Gives the scheme without any `jdbc:`, and what follows its colon.
pub fn split_scheme(url: &str) -> (&str, &str) {
    match url.trim().split_once(':') {
        Some((jdbc, rest)) if jdbc.eq_ignore_ascii_case("jdbc") => {
            rest.split_once(':').unwrap_or((rest, ""))
        }
        parts => parts.unwrap_or((url.trim(), "")),
    }
}

/// Here sqlx itself refuses what it does not know.
#[cfg(feature = "sqlite")]
fn open_sqlite(rest: &str) -> Result<Database> {
    let (file, query) = rest.split_once('?').unwrap_or((rest, ""));
    if file.trim_start_matches('/').is_empty() {
        return Err(invalid("the URL names no file; give sqlite:FILE"));
    }
    let mut values = std::collections::HashMap::new();
    for (name, value) in url::form_urlencoded::parse(query.as_bytes()) {
        if values.insert(name.clone(), value.clone()).is_some_and(|earlier| earlier != value) {
            return Err(invalid(format!(
                "the database's URL has two values of {name:?}; keep one"
            )));
        }
    }
    let options = format!("sqlite:{rest}").parse().map_err(|error| {
        invalid(format!(
            "the database's URL cannot be read ({error}); SQLite takes mode, cache, immutable and vfs"
        ))
    })?;
    Ok(pool::<sqlx::Sqlite>(options, CONNECT_TIMEOUT))
}

fn pool<DB: Backend>(
    options: <DB::Connection as Connection>::Options,
    timeout: Duration,
) -> Database {
    let pool = PoolOptions::<DB>::new().max_connections(MAX_CONNECTIONS).acquire_timeout(timeout);
    pool.connect_lazy_with(options).into()
}

fn invalid(cause: impl Into<String>) -> Error {
    Error::InvalidInput(cause.into())
}
