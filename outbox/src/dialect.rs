//! All SQL that differs between databases.

/// A kind of database.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Dialect {
    /// PostgreSQL 13 or newer.
    Postgres,
    /// MySQL 8.0.13, MariaDB 10.3, or newer.
    MySql,
    /// SQLite.
    Sqlite,
}

impl Dialect {
    /// By a URL's scheme, such as `postgres://…`, or by the scheme alone.
    pub fn of_url(url: &str) -> crate::Result<Self> {
        match url.trim().split(':').next().unwrap_or_default().to_lowercase().as_str() {
            "postgres" | "postgresql" => Ok(Self::Postgres),
            "mysql" | "mariadb" => Ok(Self::MySql),
            "sqlite" => Ok(Self::Sqlite),
            _ => Err(crate::Error::InvalidInput(
                "the database's URL must look like postgres://USER:PASSWORD@HOST/NAME, \
                 mysql://USER:PASSWORD@HOST/NAME or sqlite:FILE"
                    .into(),
            )),
        }
    }

    /// The statements that create the tables and their indexes, unless they exist.
    pub fn schema(self) -> &'static str {
        match self {
            Self::Postgres => include_str!("../sql/postgres.sql"),
            Self::MySql => include_str!("../sql/mysql.sql"),
            Self::Sqlite => include_str!("../sql/sqlite.sql"),
        }
    }

    /// Unix milliseconds. All times are the database's, so the relays' clocks do not matter.
    pub(crate) fn now(self) -> &'static str {
        match self {
            Self::Postgres => "(date_part('epoch', statement_timestamp()) * 1000)::bigint",
            Self::MySql => "CAST(UNIX_TIMESTAMP(NOW(3)) * 1000 AS SIGNED)",
            Self::Sqlite => "CAST((julianday('now') - 2440587.5) * 86400000 AS INTEGER)",
        }
    }

    /// Without reading the body.
    pub(crate) fn body_bytes(self) -> &'static str {
        match self {
            Self::Postgres | Self::Sqlite => "octet_length(body)",
            Self::MySql => "body_bytes",
        }
    }

    /// For an update of rows by their ids. MySQL locks every row that it scans, and so would wait
    /// for an application's open transaction.
    pub(crate) fn outbox_by_id(self) -> &'static str {
        if self == Self::MySql { "gimbal_outbox FORCE INDEX (PRIMARY)" } else { "gimbal_outbox" }
    }

    /// Inserts no row if its key is taken, and waits for an open transaction that has inserted it.
    pub(crate) fn insert_new(self, into: &str) -> String {
        match self {
            Self::Postgres | Self::Sqlite => format!("INSERT INTO {into} ON CONFLICT DO NOTHING"),
            Self::MySql => format!("INSERT IGNORE INTO {into}"),
        }
    }

    pub(crate) fn delete_some(self, table: &str, condition: &str, limit: u64) -> String {
        let some = |id| format!("SELECT {id} FROM {table} WHERE {condition} LIMIT {limit}");
        match self {
            Self::Postgres => {
                format!("DELETE FROM {table} WHERE ctid = ANY(ARRAY({}))", some("ctid"))
            }
            Self::MySql => format!("DELETE FROM {table} WHERE {condition} LIMIT {limit}"),
            Self::Sqlite => format!("DELETE FROM {table} WHERE rowid IN ({})", some("rowid")),
        }
    }

    /// Statements are written with `?`, and hold no user's text.
    pub(crate) fn with_placeholders(self, sql: &str) -> String {
        if self != Self::Postgres {
            return sql.to_owned();
        }
        let mut pieces = sql.split('?');
        let first = pieces.next().unwrap_or_default().to_owned();
        (1..).zip(pieces).fold(first, |sql, (number, piece)| format!("{sql}${number}{piece}"))
    }
}
