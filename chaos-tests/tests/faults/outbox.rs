//! The outbox, the inbox and the checker, with the same tests on each real database.

mod checker;
mod command_line;
mod inbox;
mod mysql_login;
mod pooler;
mod redis;
mod relay;
mod servers;
mod shop;
mod topics;
mod urls;

use std::time::{Duration, Instant};

use gimbal_chaos_tests::{Cluster, PATIENCE, block_on, wait_for};
use gimbal_client::{Client, Delivery, Message, Start, TopicOptions};
use gimbal_outbox::sqlx::{self, AssertSqlSafe, Connection, Executor, Pool, Row, Transaction};
use gimbal_outbox::{Backend, Database, Dialect};

use self::servers::{Product, Server, postgres_options};

const BRIEF: Duration = Duration::from_millis(20);

/// Its statements are not prepared, so they are safe behind a pooler.
trait Db: Backend {
    fn options(url: &str) -> <Self::Connection as Connection>::Options;
    /// Gives the first column.
    async fn run(on: &mut Self::Connection, sql: &str) -> sqlx::Result<Vec<i64>>;
    /// Gives the number of rows that it changed.
    async fn change(on: &mut Self::Connection, sql: &str) -> sqlx::Result<u64>;
}

macro_rules! db {
    ($database:ty, $options:expr) => {
        impl Db for $database {
            fn options(url: &str) -> <Self::Connection as Connection>::Options {
                $options(url)
            }

            async fn run(on: &mut Self::Connection, sql: &str) -> sqlx::Result<Vec<i64>> {
                on.fetch_all(AssertSqlSafe(sql)).await?.iter().map(|row| row.try_get(0)).collect()
            }

            async fn change(on: &mut Self::Connection, sql: &str) -> sqlx::Result<u64> {
                Ok(on.execute(AssertSqlSafe(sql)).await?.rows_affected())
            }
        }
    };
}
db!(sqlx::Postgres, postgres_options);
db!(sqlx::MySql, |url: &str| url.parse().unwrap());
db!(sqlx::Sqlite, |url: &str| url.parse().unwrap());

macro_rules! on_each_database {
    ($($(#[$stock:meta])? $name:ident: $database:ty = $product:expr),*) => {$(
        mod $name {
            use super::*;

            #[test]
            fn the_suite_passes() {
                suite::<$database>(|cluster| Server::start($product, cluster));
            }

            #[test]
            $(#[$stock])?
            fn the_stock_matches_the_orders_whatever_is_killed() {
                shop::run::<$database>($product);
            }
        }
    )*};
}
on_each_database!(
    #[ignore = "long: scripts/soak runs it"]
    sqlite: sqlx::Sqlite = Product::Sqlite,
    postgres: sqlx::Postgres = Product::Postgres,
    #[ignore = "long: scripts/soak runs it"]
    mysql: sqlx::MySql = Product::MySql,
    #[ignore = "long: scripts/soak runs it"]
    mariadb: sqlx::MySql = Product::MariaDb
);

/// One server and one broker serve all, each test with a database and a topic of its own.
fn suite<D: Db>(start_server: fn(&mut Cluster) -> Option<Server>) {
    let mut cluster = Cluster::standalone(&[
        "--auto-create-topics=false",
        "--transaction-first-check=200ms",
        "--transaction-check-interval=200ms",
        "--transaction-max-checks=1000",
    ]);
    let Some(mut server) = start_server(&mut cluster) else { return };
    type Test<D> = (&'static str, fn(&Stage<D>));
    let tests: [Test<D>; _] = [
        ("committed", relay::what_commits_is_published_at_once_and_pruned),
        ("late", relay::a_row_that_commits_late_is_not_passed_over),
        ("ordered", relay::keys_keep_their_order_under_several_relays_and_a_failing_broker),
        ("illegal", relay::an_illegal_row_holds_back_only_its_key_until_it_is_mended),
        ("unknown", relay::rows_wait_for_their_topic),
        ("inbox", inbox::a_message_counts_once_it_is_committed),
        ("topics", topics::one_id_in_two_topics_is_two_messages),
        ("letters", topics::a_dead_letter_counts_under_its_first_topic),
        ("statements", topics::the_documented_statements_agree_with_the_crate),
        ("checker", checker::the_first_of_a_commit_and_a_check_wins),
        ("mixed", checker::a_message_that_may_be_of_another_transaction_is_left_undecided),
    ];
    for (name, test) in tests {
        eprintln!("--- {name}");
        let stage = Stage::new(name, &server, &cluster);
        block_on(stage.database.create_tables()).unwrap();
        test(&stage);
    }
    topics::an_inbox_without_topics_gains_them::<D>(&server, &cluster);
    relay::a_send_that_times_out_is_not_overtaken::<D>(&server, &mut cluster);
    if server.product == Product::MySql {
        mysql_login::the_relay_logs_in_again_after_a_restart(&mut server, &cluster);
    }
    urls::every_parameter_is_applied_or_refused::<D>(&server, &cluster);
    command_line::run::<D>(&mut cluster, &mut server);
}

struct Stage<D: Db> {
    /// Of the database, and of a topic.
    name: &'static str,
    url: String,
    pool: Pool<D>,
    database: Database,
    client: Client,
}

impl<D: Db> Stage<D> {
    fn new(name: &'static str, server: &Server, cluster: &Cluster) -> Self {
        let (url, client) = (server.create_database(name), cluster.client());
        let pool = block_on(Pool::<D>::connect_with(D::options(&url))).unwrap();
        if D::DIALECT == Dialect::Sqlite {
            let wal = sqlx::SqlitePool::connect(&url);
            block_on(async { sqlx::query("PRAGMA journal_mode = WAL").execute(&wal.await?).await })
                .unwrap();
        }
        block_on(client.create_topic(name, TopicOptions::default())).unwrap();
        Self { name, url, database: pool.clone().into(), pool, client }
    }

    fn try_sql(&self, sql: &str) -> sqlx::Result<Vec<i64>> {
        block_on(async { D::run(&mut *self.pool.acquire().await?, sql).await })
    }

    #[track_caller]
    fn sql(&self, sql: &str) -> Vec<i64> {
        self.try_sql(sql).unwrap()
    }

    fn begin(&self) -> Transaction<'static, D> {
        block_on(self.pool.begin()).unwrap()
    }

    /// As an application in another language does.
    fn insertion(&self, key: &str, body: &str) -> String {
        let topic = self.name;
        format!(
            "INSERT INTO gimbal_outbox (topic, message_group, body) VALUES ('{topic}', '{key}', '{body}')"
        )
    }

    /// Receives and acknowledges the next `count` messages of the topic.
    #[track_caller]
    fn take(&self, count: usize) -> Vec<Delivery> {
        let consumer = self.client.simple_consumer(self.name, "reader").with_start(Start::Earliest);
        let (mut taken, began) = (Vec::new(), Instant::now());
        while taken.len() < count {
            assert!(began.elapsed() < PATIENCE, "only {} of {count} came", taken.len());
            let deliveries =
                block_on(consumer.receive((count - taken.len()) as u32, 50 * BRIEF)).unwrap();
            assert!(block_on(consumer.ack(&deliveries)).unwrap().is_empty());
            taken.extend(deliveries);
        }
        taken
    }

    #[track_caller]
    fn bodies(&self, count: usize) -> Vec<String> {
        self.take(count).iter().map(|it| text(it.message())).collect()
    }

    fn published(&self) -> u64 {
        block_on(self.client.describe_topic(self.name)).unwrap().published
    }

    #[track_caller]
    fn wait_for_backlog(
        &self,
        unsent: u64,
        failing: u64,
        set_aside: u64,
    ) -> gimbal_outbox::Backlog {
        wait_for("the backlog", || match block_on(self.database.backlog()) {
            Ok(it) if (it.unsent, it.failing, it.set_aside) == (unsent, failing, set_aside) => {
                Ok(it)
            }
            other => Err(format!("{other:?}")),
        })
    }
}

/// A message with this id, as a consumer of the topic gets it.
fn delivered(client: &Client, topic: &str, id: &str) -> Message {
    block_on(async {
        client.create_topic(topic, TopicOptions::default()).await.unwrap();
        client.producer(topic).send(Message::new("x").with_id(id)).await.unwrap();
        let consumer = client.simple_consumer(topic, "reader").with_start(Start::Earliest);
        let deliveries = consumer.receive(1, PATIENCE / 3).await.unwrap();
        consumer.ack(&deliveries).await.unwrap();
        deliveries[0].message().clone()
    })
}

fn text(message: &Message) -> String {
    String::from_utf8(message.body().to_vec()).unwrap()
}
