//! From database to database, once.
//!
//! | To | Use |
//! |---|---|
//! | Send a message if and only if a transaction commits | [`enqueue`] and a [`Relay`] |
//! | Do the same with half messages | [`HalfProducer`] |
//! | Apply a message to a database once | [`Inbox`] |
//! | Act on a message outside any database | `RedisInbox`, with the feature `redis` |
//!
//! ```no_run
//! use gimbal_client::{Client, Message};
//! use gimbal_outbox::{Database, Relay, enqueue, sqlx};
//!
//! # async fn example(pool: sqlx::PgPool, client: Client) -> Result<(), Box<dyn std::error::Error>> {
//! let database = Database::from(pool.clone());
//! database.create_tables().await?;
//! let relay = Relay::builder(database).start(client);
//!
//! let mut transaction = pool.begin().await?;
//! sqlx::query("UPDATE orders SET paid = true WHERE id = 1").execute(&mut *transaction).await?;
//! enqueue(&mut transaction, "orders", &Message::new("paid").with_message_group("order-1")).await?;
//! relay.commit(transaction).await?;
//! # Ok(())
//! # }
//! ```
#![warn(missing_docs)]

#[cfg(not(any(feature = "postgres", feature = "mysql", feature = "sqlite")))]
compile_error!("turn on one of the features postgres, mysql and sqlite");

mod backlog;
mod database;
mod decisions;
mod dialect;
mod driver;
mod error;
mod half_producer;
mod inbox;
mod pruning;
mod publisher;
#[cfg(feature = "redis")]
mod redis_inbox;
mod relay;
mod row;
mod url;

pub use backlog::{Backlog, Problem};
pub use database::Database;
pub use decisions::Decisions;
pub use dialect::Dialect;
pub use driver::Backend;
pub use error::{Error, Result};
pub use half_producer::{HalfProducer, HalfTransaction};
pub use inbox::Inbox;
pub use publisher::{PublishError, Publisher};
#[cfg(feature = "redis")]
pub use redis;
#[cfg(feature = "redis")]
pub use redis_inbox::RedisInbox;
pub use relay::{Progress, Relay, RelayBuilder};
pub use row::enqueue;
pub use sqlx;

/// 32 hex digits.
fn random_id() -> String {
    let mut bytes = [0; 16];
    getrandom::fill(&mut bytes).expect("the system gives random bytes");
    format!("{:032X}", u128::from_le_bytes(bytes))
}

/// Small enough to add to any time in SQL.
fn millis(duration: std::time::Duration) -> i64 {
    duration.as_millis().min(1 << 50) as i64
}
