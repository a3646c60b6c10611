//! The inbox knows a message by its id and its topic.

use gimbal_client::GroupOptions;
use gimbal_outbox::Inbox;

use super::servers::PASSWORD;
use super::*;

const DOCS: &str = include_str!("../../../../docs/outbox.md");

async fn handle<D: Db>(pool: &Pool<D>, inbox: &Inbox, message: &Message) -> bool {
    let mut transaction = pool.begin().await.unwrap();
    let is_new = inbox.is_new(&mut transaction, message).await.unwrap();
    transaction.commit().await.unwrap();
    is_new
}

/// Each time as a consumer that has just started.
fn is_new<D: Db>(stage: &Stage<D>, message: &Message) -> bool {
    block_on(handle(&stage.pool, &Inbox::new(stage.pool.clone(), "stock"), message))
}

/// Runs the statements in one transaction, and says whether the last changed a row.
fn changes_a_row<D: Db>(stage: &Stage<D>, statements: &str) -> bool {
    let (mut transaction, mut changed) = (stage.begin(), 0);
    for sql in statements.split(';').filter(|sql| !sql.trim().is_empty()) {
        changed = block_on(D::change(&mut transaction, sql)).unwrap();
    }
    block_on(transaction.commit()).unwrap();
    changed == 1
}

fn is_new_without_topic<D: Db>(stage: &Stage<D>, id: &str) -> bool {
    let row = format!("gimbal_inbox (consumer, message_id) VALUES ('stock', '{id}')");
    match D::DIALECT {
        Dialect::MySql => changes_a_row(stage, &format!("INSERT IGNORE INTO {row}")),
        _ => changes_a_row(stage, &format!("INSERT INTO {row} ON CONFLICT DO NOTHING")),
    }
}

pub fn one_id_in_two_topics_is_two_messages<D: Db>(stage: &Stage<D>) {
    let topics = ["all-orders", "orders", "Orders", "order", "refunds"];
    let messages = topics.map(|topic| delivered(&stage.client, topic, "order-1"));
    assert_eq!(messages.each_ref().map(|it| is_new(stage, it)), [true; 5]);
    assert_eq!(messages.each_ref().map(|it| is_new(stage, it)), [false; 5]);

    // Two copies of each come at once.
    let messages = topics.map(|topic| delivered(&stage.client, topic, "order-2"));
    let inbox = Inbox::new(stage.pool.clone(), "stock");
    let copies = messages.iter().chain(&messages).map(|it| handle(&stage.pool, &inbox, it));
    let verdicts = block_on(futures_util::future::join_all(copies));
    assert!((0..5).all(|index| verdicts[index] != verdicts[index + 5]), "{verdicts:?}");

    // An id is kept from its last topic on, and not from its first.
    stage.sql("UPDATE gimbal_inbox SET created_ms = created_ms - 86400000");
    let before = stage.sql("SELECT MAX(created_ms) FROM gimbal_inbox")[0];
    assert!(is_new(stage, &delivered(&stage.client, "returns", "order-1")));
    assert!(stage.sql("SELECT MAX(created_ms) FROM gimbal_inbox")[0] >= before + 86_400_000);
}

pub fn a_dead_letter_counts_under_its_first_topic<D: Db>(stage: &Stage<D>) {
    let client = &stage.client;
    block_on(client.create_group("failing", GroupOptions::default().with_max_attempts(1))).unwrap();
    for topic in ["paid", "refunded"] {
        let message = delivered(client, topic, "order-1");
        assert!(topic != "paid" || is_new(stage, &message));
        let failing = client.simple_consumer(topic, "failing").with_start(Start::Earliest);
        let deliveries = block_on(failing.receive(1, PATIENCE / 3)).unwrap();
        block_on(failing.nack(&deliveries[0])).unwrap();
    }
    let letters = client.simple_consumer("%DLQ%failing", "mender").with_start(Start::Earliest);
    for (topic, is_unseen) in [("paid", false), ("refunded", true)] {
        let letter = block_on(letters.receive(1, PATIENCE / 3)).unwrap().remove(0);
        assert_eq!(letter.message().topic(), Some(topic));
        assert_eq!(is_new(stage, letter.message()), is_unseen);
    }
}

pub fn the_documented_statements_agree_with_the_crate<D: Db>(stage: &Stage<D>) {
    let heading = if D::DIALECT == Dialect::MySql { "-- MySQL and" } else { "-- PostgreSQL." };
    let block = DOCS.split("```sql\n").find(|block| block.starts_with(heading)).unwrap();
    let mut sql = block.split_once('\n').unwrap().1.split("```").next().unwrap().to_owned();
    if D::DIALECT == Dialect::Sqlite {
        sql = sql.replace("strpos", "instr");
    }
    let is_new_in_sql = |topic: &str, id: &str| {
        let sql = sql.replace(":id", &format!("'{id}'")).replace(":topic", &format!("' {topic} '"));
        changes_a_row(stage, &sql)
    };
    assert!(is_new_in_sql("orders", "a") && is_new_in_sql("refunds", "a"));
    assert!(!is_new_in_sql("orders", "a") && !is_new_in_sql("refunds", "a"));
    assert!(!is_new(stage, &delivered(&stage.client, "refunds", "a")));
    assert!(is_new(stage, &delivered(&stage.client, "returns", "a")));
    assert!(!is_new_in_sql("returns", "a"));

    assert!(!is_new_without_topic(stage, "a"));
    assert!(is_new_without_topic(stage, "b") && !is_new_without_topic(stage, "b"));
    assert!(!is_new_in_sql("orders", "b"));
}

pub fn an_inbox_without_topics_gains_them<D: Db>(server: &Server, cluster: &Cluster) {
    let schema = match D::DIALECT {
        Dialect::Postgres => include_str!("version-0.1/postgres.sql"),
        Dialect::MySql => include_str!("version-0.1/mysql.sql"),
        _ => include_str!("version-0.1/sqlite.sql"),
    };
    let client = cluster.client();
    let [old, order] = ["old", "both"].map(|id| delivered(&client, "orders", id));
    let refund = delivered(&client, "refunds", "both");
    let [paid, refunded, returned] =
        ["orders", "refunds", "returns"].map(|topic| delivered(&client, topic, "meanwhile"));

    for name in ["by_init", "by_use", "by_owner"] {
        eprintln!("--- {name}");
        let stage = Stage::<D>::new(name, server, cluster);
        changes_a_row(&stage, schema);
        assert!(is_new_without_topic(&stage, "old"));
        stage.sql(&stage.insertion("k", "unsent"));
        let mut url = stage.url.clone();
        if name == "by_owner" {
            let create = match server.product {
                Product::Postgres => format!("CREATE ROLE guest LOGIN PASSWORD '{PASSWORD}'"),
                Product::MySql => format!("CREATE USER guest IDENTIFIED BY '{PASSWORD}'"),
                // They check no rights here.
                Product::MariaDb | Product::Sqlite => continue,
            };
            stage.sql(&create);
            stage.sql("GRANT SELECT, INSERT, UPDATE, DELETE ON gimbal_inbox TO guest");
            url = url.replace("//app:", "//guest:");
        }
        // The handler holds the only connection.
        let pool = sqlx::pool::PoolOptions::<D>::new().max_connections(1);
        let pool = block_on(pool.connect_with(D::options(&url))).unwrap();
        let inbox = Inbox::new(pool.clone(), "stock");
        let is_new = |message| block_on(handle(&pool, &inbox, message));
        let early = Message::new("x").with_id("early");
        if name == "by_owner" {
            assert!(!is_new(&old) && is_new(&early) && !is_new(&early));
            assert!(is_new(&paid), "without the column");
            assert!(is_new(&refunded), "without the column, an id hides that of another topic");
            assert!(
                !is_new(&paid) && !is_new(&refunded) && !is_new_without_topic(&stage, "meanwhile")
            );
        }
        if name != "by_use" {
            cluster.cli(&["outbox", "init", "--database", &stage.url]).success();
            assert_eq!(stage.sql("SELECT COUNT(topics) FROM gimbal_inbox"), [0]);
        }

        if name == "by_owner" {
            assert!(
                !is_new(&paid) && !is_new(&refunded) && is_new(&returned) && !is_new(&returned)
            );
        }
        assert!(!is_new(&old));
        wait_for("the column", || {
            stage.try_sql("SELECT COUNT(topics) FROM gimbal_inbox").map_err(|it| it.to_string())
        });
        assert!(is_new(&order) && is_new(&refund) && !is_new(&order) && !is_new(&refund));
        assert!(!is_new_without_topic(&stage, "both") && is_new_without_topic(&stage, "later"));
        let relay = gimbal_outbox::Relay::builder(stage.pool.clone());
        let _relay = block_on(async { relay.start(client.clone()) });
        assert_eq!(stage.bodies(1), ["unsent"]);
    }
}
