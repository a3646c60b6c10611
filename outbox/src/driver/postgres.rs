//! Statements outside a transaction, sent so that they are safe behind a pooler such as PgBouncer.
//!
//! A pooler may give each exchange another session. sqlx prepares a statement in one exchange and
//! runs it in the next, where the session may hold another client's statement instead. So each
//! statement goes as one simple query, with its values and settings written into it. Wrapping it in
//! a transaction would do too, but then a relay that froze would keep its rows locked.

use std::fmt::Write;

use sqlx::postgres::PgRow;
use sqlx::{AssertSqlSafe, Column, Executor, PgConnection, Row as _, TypeInfo, ValueRef};

use super::{Columns, Row, Statement, Value};
use crate::Result;

pub async fn execute(connection: &mut PgConnection, statement: Statement) -> Result<u64> {
    Ok(connection.execute(AssertSqlSafe(simple_query(&statement))).await?.rows_affected())
}

pub async fn fetch(connection: &mut PgConnection, statement: Statement) -> Result<Vec<Row>> {
    let sql = format!("SET LOCAL bytea_output = hex; {}", simple_query(&statement));
    let rows = connection.fetch_all(AssertSqlSafe(sql)).await?;
    Ok(rows.into_iter().map(|row| Box::new(row) as Row).collect())
}

/// The statements of one simple query are one transaction, with which local settings end.
fn simple_query(statement: &Statement) -> String {
    let mut sql = String::new();
    for (name, value) in &statement.settings {
        // Unlike SET, it takes a list as one text. It gives no row.
        sql += &format!("SELECT WHERE set_config('{name}', {}, true) IS NULL; ", text(value));
    }
    let mut pieces = statement.sql.split('?');
    sql += pieces.next().unwrap_or_default();
    for (value, piece) in statement.values.iter().zip(pieces) {
        sql += &match value {
            Value::Integer(Some(integer)) => format!("({integer})"),
            Value::Text(Some(value)) => text(value),
            Value::Integer(None) | Value::Text(None) => "NULL".into(),
            Value::Bytes(_) => unreachable!("bodies are written in the caller's transaction"),
        };
        sql += piece;
    }
    sql
}

/// A literal that holds no quote or backslash of the value's, whatever the session's settings.
fn text(value: &str) -> String {
    let mut literal = String::from("E'");
    for character in value.chars() {
        if character.is_ascii_control() || matches!(character, '\'' | '\\') {
            write!(literal, "\\x{:02x}", u32::from(character)).expect("a string takes any text");
        } else {
            literal.push(character);
        }
    }
    literal + "'"
}

impl Columns for PgRow {
    fn integer(&self, column: usize) -> Result<i64> {
        Ok(self.try_get_unchecked::<Option<i64>, _>(column)?.unwrap_or_default())
    }

    fn bytes(&self, column: usize) -> Result<Vec<u8>> {
        let value = self.try_get_raw(column)?;
        if value.is_null() {
            return Ok(Vec::new());
        }
        let text = value.as_bytes().map_err(sqlx::Error::Decode)?;
        if self.column(column).type_info().name() != "BYTEA" {
            return Ok(text.to_vec());
        }
        // sqlx's own decoder is slow enough to hold up the relay.
        let digits = text.strip_prefix(br"\x").unwrap_or(text);
        let mut bytes = vec![0; digits.len() / 2];
        base16ct::lower::decode(digits, &mut bytes)
            .map_err(|error| sqlx::Error::Decode(error.to_string().into()))?;
        Ok(bytes)
    }
}
