//! An order service and a stock service, each with a database of its own. Kill either at any
//! moment and start it again: the stock deducted still comes to the orders committed.
//!
//! ```sh
//! shop stock  'sqlite:stock.db?mode=rwc'  127.0.0.1:8081
//! shop outbox 'sqlite:orders.db?mode=rwc' 127.0.0.1:8081 100    # or `half`, for half messages
//! ```

mod orders;
mod stock;

use gimbal_client::{Client, HandlerError};
use gimbal_outbox::sqlx::{self, AssertSqlSafe, Executor, Pool, Row};
use gimbal_outbox::{Backend, Database, Dialect};

const TOPIC: &str = "orders";
const ITEMS: i64 = 20;
const USAGE: &str = "usage: shop stock DATABASE SERVER, or shop outbox|half DATABASE SERVER ORDERS";

type Result<T = (), E = HandlerError> = std::result::Result<T, E>;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result {
    let words = Vec::from_iter(std::env::args().skip(1));
    match Dialect::of_url(words.get(1).ok_or(USAGE)?)? {
        Dialect::Postgres => run::<sqlx::Postgres>(&words).await,
        Dialect::MySql => run::<sqlx::MySql>(&words).await,
        _ => run::<sqlx::Sqlite>(&words).await,
    }
}

async fn run<DB: Sql>(words: &[String]) -> Result {
    let [service, url, servers, rest @ ..] = words else { return Err(USAGE.into()) };
    let (pool, client) =
        (Pool::<DB>::connect(url).await?, Client::connect(servers.split(',')).await?);
    Database::from(pool.clone()).create_tables().await?;
    match (service.as_str(), rest) {
        ("stock", []) => stock::serve(pool, client).await,
        ("outbox", [count]) => orders::with_outbox(pool, client, count.parse()?).await,
        ("half", [count]) => orders::with_half_messages(pool, client, count.parse()?).await,
        _ => Err(USAGE.into()),
    }
}

/// Lets the example run on all three databases. A real service has one, and calls sqlx directly.
trait Sql: Backend {
    /// Gives the first column. The statements here hold numbers only. They are not prepared, which
    /// outside a transaction would be unsafe behind PgBouncer.
    fn run(on: &mut Self::Connection, sql: String)
    -> impl Future<Output = Result<Vec<i64>>> + Send;
}

macro_rules! sql {
    ($($database:ty),*) => {$(
        impl Sql for $database {
            async fn run(on: &mut Self::Connection, sql: String) -> Result<Vec<i64>> {
                let rows = on.fetch_all(AssertSqlSafe(sql)).await?;
                rows.iter().map(|row| Ok(row.try_get(0)?)).collect()
            }
        }
    )*};
}
sql!(sqlx::Postgres, sqlx::MySql, sqlx::Sqlite);
