/// The result of a call.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call failed. No text holds a password.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A URL, name or message cannot be used.
    #[error("{0}")]
    InvalidInput(String),
    /// No connection could be made, or one broke.
    #[error("cannot reach the database: {0}; check that it runs, and its URL")]
    Unreachable(String),
    /// The tables have not been created.
    #[error("{0}; create the tables with `gimbal outbox init`")]
    MissingTable(String),
    /// The half message is rolled back. If its transaction is still open, roll that back too.
    #[error("the half message has been rolled back; roll back, and begin again with a new one")]
    Aborted,
    /// It is not known whether the transaction has committed. Its half message follows it either way.
    #[error("it is unknown whether the transaction has committed ({0}); look before repeating it")]
    OutcomeUnknown(String),
    /// The broker has not confirmed a half message, so no transaction was begun.
    #[error("{0}")]
    Broker(gimbal_client::Error),
    /// Another consumer has claimed the message, and has not finished.
    #[error("another consumer is handling this message; let it be delivered again")]
    Busy,
    /// The database refused a statement.
    #[error("{0}")]
    Database(sqlx::Error),
    /// Redis refused a command, or cannot be reached.
    #[cfg(feature = "redis")]
    #[error("Redis failed: {0}")]
    Redis(redis::RedisError),
}

impl Error {
    /// Another process has added the column first.
    pub(crate) fn is_duplicate_column(&self) -> bool {
        self.is_refusal(&["42701", "42S21"], "duplicate column name")
    }

    /// Only of SQLite.
    pub(crate) fn is_missing_topics_column(&self) -> bool {
        self.is_refusal(&[], "no column named topics") || self.is_refusal(&[], "no such column")
    }

    /// MySQL gives this the state of a syntax error.
    pub(crate) fn is_denied(&self) -> bool {
        self.is_refusal(&["42501", "42000"], "command denied")
    }

    fn is_refusal(&self, states: &[&str], text: &str) -> bool {
        let Self::Database(sqlx::Error::Database(cause)) = self else { return false };
        cause.code().is_some_and(|state| states.contains(&&*state))
            || cause.message().contains(text)
    }
}

impl From<sqlx::Error> for Error {
    fn from(error: sqlx::Error) -> Self {
        match error {
            sqlx::Error::Io(cause) => Self::Unreachable(cause.to_string()),
            sqlx::Error::Database(cause)
                if matches!(cause.code().as_deref(), Some("42P01" | "42S02"))
                    || cause.message().starts_with("no such table") =>
            {
                Self::MissingTable(cause.message().to_owned())
            }
            sqlx::Error::Database(cause) if cause.code().as_deref() == Some("3F000") => {
                Self::InvalidInput(
                    "the schema that the URL or the search path names does not exist, or this user \
                     may not use it; create it with CREATE SCHEMA, or correct its name"
                        .to_owned(),
                )
            }
            other => Self::Database(other),
        }
    }
}
