//! Saves orders, and tells the stock service of each one that commits.

use std::time::Duration;

use futures_util::future::join_all;
use gimbal_client::{Client, Message};
use gimbal_outbox::sqlx::{Pool, Transaction};
use gimbal_outbox::{Database, HalfProducer, Relay, enqueue};
use tokio::time::sleep;

use crate::{ITEMS, Result, Sql, TOPIC};

/// It divides `ITEMS`, so that all orders of one item are placed by one clerk, in turn.
const CLERKS: i64 = 4;

pub async fn with_outbox<DB: Sql>(pool: Pool<DB>, client: Client, count: i64) -> Result {
    let relay = Relay::builder(pool.clone()).with_lease(Duration::from_secs(2)).start(client);
    place_all(&pool, count, async |order| {
        let mut transaction = pool.begin().await?;
        order.save(&mut transaction).await?;
        enqueue(&mut transaction, TOPIC, &order.message()).await?;
        if order.is_declined() {
            return Ok(transaction.rollback().await?);
        }
        Ok(relay.commit(transaction).await?)
    })
    .await?;
    // A service would run on. This one ends, so it first lets the relay finish.
    let database = Database::from(pool);
    while !database.backlog().await.is_ok_and(|backlog| backlog.unsent == 0) {
        sleep(Duration::from_millis(50)).await;
    }
    relay.shutdown().await;
    Ok(())
}

pub async fn with_half_messages<DB: Sql>(pool: Pool<DB>, client: Client, count: i64) -> Result {
    let producer = HalfProducer::new(pool.clone(), &client, TOPIC);
    place_all(&pool, count, async |order| {
        let mut transaction = producer.begin(order.message()).await?;
        order.save(&mut transaction).await?;
        if order.is_declined() {
            return Ok(transaction.rollback().await?);
        }
        Ok(transaction.commit().await?)
    })
    .await?;
    // A service would run on. This one ends, so it first lets the checker finish.
    while client.transactions(TOPIC, None).await?.iter().any(|it| !it.exhausted) {
        sleep(Duration::from_millis(50)).await;
    }
    Ok(())
}

/// Places orders 1 to `count`, going on from those that the database has.
async fn place_all<DB: Sql>(
    pool: &Pool<DB>,
    count: i64,
    place: impl AsyncFn(Order) -> Result,
) -> Result {
    let table = "orders (id BIGINT PRIMARY KEY, item BIGINT NOT NULL, quantity BIGINT NOT NULL)";
    DB::run(&mut *pool.acquire().await?, format!("CREATE TABLE IF NOT EXISTS {table}")).await?;
    let go_on = async |clerk: i64| -> Result {
        let newest = format!(
            "SELECT id FROM orders WHERE id > 0 AND id % {CLERKS} = {clerk} ORDER BY id DESC LIMIT 1"
        );
        let done = DB::run(&mut *pool.acquire().await?, newest).await?.pop().unwrap_or(0);
        for id in (done + 1..=count).filter(|id| id % CLERKS == clerk) {
            place(Order(id)).await?;
        }
        Ok(())
    };
    let work = async |clerk| {
        while let Err(error) = go_on(clerk).await {
            eprintln!("an order failed, and is tried again: {error}");
            sleep(Duration::from_millis(200)).await;
        }
    };
    join_all((0..CLERKS).map(work)).await;
    println!("Placed orders 1 to {count}; every seventh was declined and rolled back.");
    Ok(())
}

struct Order(i64);

impl Order {
    fn item_and_quantity(&self) -> (i64, i64) {
        (self.0 % ITEMS, 1 + self.0 % 3)
    }

    fn is_declined(&self) -> bool {
        self.0 % 7 == 0
    }

    fn message(&self) -> Message {
        let (item, quantity) = self.item_and_quantity();
        Message::new(format!("{} {item} {quantity}", self.0))
            .with_message_group(format!("item-{item}"))
    }

    async fn save<DB: Sql>(&self, transaction: &mut Transaction<'_, DB>) -> Result {
        let (item, quantity) = self.item_and_quantity();
        let insert = format!("INSERT INTO orders VALUES ({}, {item}, {quantity})", self.0);
        DB::run(transaction, insert).await.map(drop)
    }
}
