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
    /// By a URL's scheme, such as `postgres://…`, or by the scheme alone. It may follow `jdbc:`.
    pub fn of_url(url: &str) -> crate::Result<Self> {
        match crate::url::split_scheme(url).0.to_lowercase().as_str() {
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

    /// Inserts a row into the inbox, or else adds a topic to the row that lacks it, and so changes
    /// one row if the message is new. It takes the consumer, the id and the topic between spaces.
    ///
    /// MySQL counts an unchanged row like an inserted one, so it cannot do this in one statement.
    pub(crate) fn record_topic(self) -> Option<String> {
        let find = match self {
            Self::Postgres => "strpos",
            Self::Sqlite => "instr",
            Self::MySql => return None,
        };
        Some(format!(
            "INSERT INTO gimbal_inbox (consumer, message_id, topics) VALUES (?, ?, ?) \
             ON CONFLICT (consumer, message_id) DO UPDATE \
             SET topics = gimbal_inbox.topics || excluded.topics, created_ms = excluded.created_ms \
             WHERE {find}(gimbal_inbox.topics, excluded.topics) = 0"
        ))
    }

    /// Gives a row if the inbox has its column `topics`.
    pub(crate) fn find_topics_column(self) -> &'static str {
        match self {
            Self::Postgres => {
                "SELECT 1 FROM pg_attribute \
                 WHERE attrelid = to_regclass('gimbal_inbox') AND attname = 'topics'"
            }
            Self::MySql => {
                "SELECT 1 FROM information_schema.columns WHERE table_schema = DATABASE() \
                 AND table_name = 'gimbal_inbox' AND column_name = 'topics'"
            }
            Self::Sqlite => "SELECT 1 FROM pragma_table_info('gimbal_inbox') WHERE name = 'topics'",
        }
    }

    pub(crate) fn add_topics_column(self) -> &'static str {
        match self {
            Self::Postgres => "ALTER TABLE gimbal_inbox ADD COLUMN topics text",
            Self::MySql => "ALTER TABLE gimbal_inbox ADD COLUMN topics MEDIUMBLOB",
            Self::Sqlite => "ALTER TABLE gimbal_inbox ADD COLUMN topics TEXT",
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
