use gimbal_chaos_tests::{block_on, wait_for};
use gimbal_client::{Client, HandlerError, Message};
use gimbal_outbox::{Error, HalfProducer, HalfTransaction, sqlx};

use super::servers::Product;
use super::{Shop, TOPIC, code_block};

type Producer = HalfProducer<sqlx::Postgres>;

async fn example(pool: sqlx::PgPool, client: Client) -> Result<(), HandlerError> {
    let producer = HalfProducer::new(pool.clone(), &client, "payments");

    let mut transaction = producer.begin(Message::new("1")).await?;
    sqlx::query("INSERT INTO payments (id) VALUES (1)").execute(&mut **transaction).await?;
    transaction.commit().await?;
    Ok(())
}

#[test]
fn a_message_is_published_if_and_only_if_its_transaction_commits() {
    let words = |code: &str| code.split_whitespace().collect::<String>();
    assert!(words(include_str!("sdk.rs")).contains(&words(code_block("rust", "HalfProducer"))));
    let Some(shop) = Shop::start(Product::Postgres) else { return };
    block_on(async { example(shop.pool(), shop.client.clone()).await }).unwrap();

    abandon(&shop, 2, 3);
    let producer = block_on(async { Producer::new(shop.pool(), &shop.client, TOPIC) });
    block_on(begin(&producer, 4).rollback()).unwrap();

    // PostgreSQL answers this commit with success, and rolls back.
    let mut failed = begin(&producer, 5);
    block_on(sqlx::query("SELECT 1 / 0").execute(&mut **failed)).unwrap_err();
    let committed = block_on(failed.commit());
    assert!(matches!(committed, Err(Error::Aborted)), "{committed:?}");

    let slow = begin(&producer, 6);
    wait_for("a check to wait for the transaction", || {
        let waiting =
            shop.sql("SELECT COUNT(*) FROM pg_stat_activity WHERE wait_event = 'transactionid'");
        if waiting == [0] { Err("none does".into()) } else { Ok(()) }
    });
    block_on(slow.commit()).unwrap();
    shop.assert_published(&[1, 2, 6]);

    // Its producer keeps no rows, so their absence proves nothing.
    let _foreign = block_on(shop.client.producer(TOPIC).send_half(Message::new("7"))).unwrap();
    wait_for("several checks", || {
        match block_on(shop.client.transactions(TOPIC, None)).unwrap()[0].checks {
            3.. => Ok(()),
            checks => Err(format!("{checks} so far")),
        }
    });
}

/// Leaves two messages undecided, as a producer does that dies after one commit and before another.
pub fn abandon(shop: &Shop, committed: i64, open: i64) {
    // The transactions hold both connections, so that this producer decides no check.
    let pool = sqlx::pool::PoolOptions::new().max_connections(2).connect(&shop.url);
    let pool: sqlx::PgPool = block_on(pool).unwrap();
    let producer = block_on(async { Producer::new(pool.clone(), &shop.client, TOPIC) });
    let mut transactions = [committed, open].map(|payment| begin(&producer, payment));
    block_on(sqlx::query("COMMIT").execute(&mut **transactions[0])).unwrap();
    block_on(async {
        let closed = pool.close();
        drop((producer, transactions));
        closed.await
    });
    assert_eq!(shop.undecided(), [committed, open]);
}

fn begin(producer: &Producer, payment: i64) -> HalfTransaction<sqlx::Postgres> {
    let mut transaction = block_on(producer.begin(Message::new(payment.to_string()))).unwrap();
    let insert = sqlx::query("INSERT INTO payments (id) VALUES ($1)").bind(payment);
    block_on(insert.execute(&mut **transaction)).unwrap();
    transaction
}
