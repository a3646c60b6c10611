//! Deducts each order from the stock once, however often its message comes.

use gimbal_client::{Client, Delivery, Start};
use gimbal_outbox::Inbox;
use gimbal_outbox::sqlx::Pool;

use crate::{ITEMS, Result, Sql, TOPIC};

const GROUP: &str = "stock";

pub async fn serve<DB: Sql>(pool: Pool<DB>, client: Client) -> Result {
    create_stock(&pool).await?;
    let inbox = Inbox::new(pool.clone(), GROUP);
    let consumer =
        client.push_consumer(TOPIC, GROUP).with_start(Start::Earliest).with_concurrency(4);
    let consumer = consumer.start(move |it| deduct(pool.clone(), inbox.clone(), it)).await?;
    tokio::signal::ctrl_c().await?;
    Ok(consumer.shutdown().await?)
}

/// The message is acknowledged when this returns, and so after the commit.
async fn deduct<DB: Sql>(pool: Pool<DB>, inbox: Inbox, delivery: Delivery) -> Result {
    let numbers = str::from_utf8(delivery.message().body())?.split(' ').map(str::parse::<i64>);
    let [order, item, quantity] = numbers.collect::<Result<Vec<_>, _>>()?[..] else {
        return Err("the message is not an order".into());
    };
    let mut transaction = pool.begin().await?;
    if inbox.is_new(&mut transaction, delivery.message()).await? {
        let update =
            format!("UPDATE stock SET deducted = deducted + {quantity} WHERE item = {item}");
        DB::run(&mut transaction, update).await?;
        transaction.commit().await?;
        println!("order {order}: deducted {quantity} of item {item}");
    }
    Ok(())
}

async fn create_stock<DB: Sql>(pool: &Pool<DB>) -> Result {
    let mut connection = pool.acquire().await?;
    let table = "stock (item BIGINT PRIMARY KEY, deducted BIGINT NOT NULL)";
    DB::run(&mut connection, format!("CREATE TABLE IF NOT EXISTS {table}")).await?;
    if DB::run(&mut connection, "SELECT item FROM stock".into()).await?.is_empty() {
        let rows = Vec::from_iter((0..ITEMS).map(|item| format!("({item}, 0)"))).join(", ");
        DB::run(&mut connection, format!("INSERT INTO stock VALUES {rows}")).await?;
    }
    Ok(())
}
