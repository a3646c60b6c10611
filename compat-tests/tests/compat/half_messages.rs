//! The recipe for half messages in the manual, with the official clients and a real database.

mod java;
mod sdk;
#[allow(dead_code)]
#[path = "../../../chaos-tests/tests/faults/outbox/servers.rs"]
mod servers;

use std::collections::BTreeSet;
use std::time::Duration;

use gimbal_chaos_tests::{Cluster, STANDALONE, block_on, wait_for};
use gimbal_client::{Client, Start, TopicOptions};
use gimbal_outbox::sqlx::{self, Connection};
use gimbal_outbox::{Database, HalfProducer};

use self::java::Java;
use self::servers::{Product, Server};
use crate::language::Language;

const MANUAL: &str = include_str!("../../../docs/outbox.md");
const TOPIC: &str = "payments";
/// By the time that the Java shop dies.
const COMMITTED: [i64; 8] = [1, 4, 6, 7, 11, 12, 13, 14];

#[test]
fn classic_java_4_on_postgres() {
    a_new_process_decides_what_a_dead_one_left(Java::Classic4, Product::Postgres);
}

#[test]
fn classic_java_5_on_mysql() {
    a_new_process_decides_what_a_dead_one_left(Java::Classic5, Product::MySql);
}

#[test]
fn grpc_java_on_postgres() {
    a_new_process_decides_what_a_dead_one_left(Java::Grpc, Product::Postgres);
}

fn a_new_process_decides_what_a_dead_one_left(java: Java, product: Product) {
    let Some(mut shop) = Shop::for_java(java, product) else { return };
    java.pay_and_die(&shop);
    // Unlike a gRPC producer, a classic one starts without a broker, and must find it later.
    let starts_alone = java != Java::Grpc;
    if starts_alone {
        shop.cluster.kill(STANDALONE);
    }
    let checker = java.start(&shop, "check");
    wait_for("the checker", || {
        let log = checker.log();
        if log.contains("checking") { Ok(()) } else { Err(log) }
    });
    if starts_alone {
        shop.cluster.start_node(STANDALONE);
    }
    shop.assert_published(&COMMITTED);
}

/// Any producer of a topic may be asked, whatever its language.
#[test]
fn java_and_the_sdk_decide_for_each_other() {
    let Some(shop) = Shop::for_java(Java::Grpc, Product::Postgres) else { return };
    Java::Grpc.pay_and_die(&shop);
    let checker = block_on(async { HalfProducer::new(shop.pool(), &shop.client, TOPIC) });
    shop.wait_for_decisions();
    drop(checker);

    sdk::abandon(&shop, 21, 22);
    let _checker = Java::Grpc.start(&shop, "check");
    shop.assert_published(&[&COMMITTED[..], &[21]].concat());
}

/// A broker with the topic, and a database with the tables.
struct Shop {
    client: Client,
    url: String,
    server: Server,
    cluster: Cluster,
}

impl Shop {
    fn start(product: Product) -> Option<Self> {
        let mut cluster = Cluster::standalone(&[
            "--auto-create-topics=false",
            "--transaction-first-check=2s",
            "--transaction-check-interval=300ms",
            "--transaction-max-checks=1000",
        ]);
        let server = Server::start(product, &mut cluster)?;
        let (client, url) = (cluster.client(), server.create_database("shop"));
        block_on(client.create_topic(TOPIC, TopicOptions::default())).unwrap();
        block_on(async { Database::open(&url)?.create_tables().await }).unwrap();
        let shop = Self { client, url, server, cluster };
        shop.sql("CREATE TABLE payments (id BIGINT PRIMARY KEY)");
        Some(shop)
    }

    fn for_java(java: Java, product: Product) -> Option<Self> {
        Language::Java.toolchain().map_err(gimbal_chaos_tests::skip).ok()?;
        java.install();
        Self::start(product)
    }

    fn pool(&self) -> sqlx::PgPool {
        sqlx::PgPool::connect_lazy(&self.url).unwrap()
    }

    /// Gives the first column.
    fn sql(&self, sql: &'static str) -> Vec<i64> {
        let rows = block_on(async {
            if self.server.product == Product::Postgres {
                sqlx::query_scalar(sql).fetch_all(&self.pool()).await
            } else {
                let mut connection = sqlx::MySqlConnection::connect(&self.url).await?;
                sqlx::query_scalar(sql).fetch_all(&mut connection).await
            }
        });
        rows.unwrap()
    }

    fn undecided(&self) -> Vec<i64> {
        let pending = block_on(self.client.transactions(TOPIC, None)).unwrap();
        let mut payments = Vec::from_iter(pending.iter().map(|half| payment(&half.message)));
        payments.sort();
        payments
    }

    fn wait_for_decisions(&self) {
        wait_for("the checks", || match self.undecided() {
            payments if payments.is_empty() => Ok(()),
            payments => Err(format!("{payments:?} are undecided")),
        });
    }

    /// Exactly these payments are in the database, and each has one message with an id of its own.
    #[track_caller]
    fn assert_published(&self, payments: &[i64]) {
        self.wait_for_decisions();
        assert_eq!(self.sql("SELECT id FROM payments ORDER BY id"), payments);
        let count = block_on(self.client.describe_topic(TOPIC)).unwrap().published as usize;
        let consumer = self.client.simple_consumer(TOPIC, "reader").with_start(Start::Earliest);
        let (mut published, mut ids) = (Vec::new(), BTreeSet::new());
        wait_for("the messages", || {
            let deliveries = block_on(consumer.receive(32, Duration::from_secs(1))).unwrap();
            block_on(consumer.ack(&deliveries)).unwrap();
            for delivery in &deliveries {
                published.push(payment(delivery.message()));
                ids.insert(delivery.message().id().unwrap().to_owned());
            }
            if published.len() >= count { Ok(()) } else { Err(format!("only {published:?}")) }
        });
        published.sort();
        assert_eq!(published, payments, "the messages differ from the payments");
        assert_eq!(ids.len(), payments.len(), "two payments share a message id");
    }
}

fn payment(message: &gimbal_client::Message) -> i64 {
    str::from_utf8(message.body()).unwrap().parse().unwrap()
}

/// The manual's block of code in this language that holds `text`.
fn code_block(language: &str, text: &str) -> &'static str {
    let blocks = MANUAL.split("```").skip(1).step_by(2);
    let found =
        blocks.filter_map(|block| block.strip_prefix(language)).find(|code| code.contains(text));
    found.unwrap_or_else(|| panic!("the manual has no {language} with {text:?}"))
}
