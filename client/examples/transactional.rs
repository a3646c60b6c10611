//! Ties messages to a ledger: one is committed, one rolled back, and one left to the checker.
//!
//! Start `gimbal standalone`, then run `cargo run -p gimbal-client --example transactional [ADDRESS]`.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use gimbal_client::{Client, Message, Resolution, Result};

#[tokio::main]
async fn main() -> Result<()> {
    let address = std::env::args().nth(1).unwrap_or_else(|| "127.0.0.1:8081".to_owned());
    let client = Client::connect([address]).await?;

    // Stands for a database, which knows whether each order's payment went through.
    let ledger = Arc::new(Mutex::new(HashMap::new()));
    let record = |order: &str, is_paid| ledger.lock().unwrap().insert(order.to_owned(), is_paid);
    let checked_ledger = ledger.clone();
    let producer = client.producer("payments").with_checker(move |pending| {
        let order = pending.message.property("order").unwrap_or_default();
        let resolution = match checked_ledger.lock().unwrap().get(order) {
            Some(true) => Resolution::Commit,
            Some(false) => Resolution::Rollback,
            // The database transaction may still be open.
            None => Resolution::Unknown,
        };
        println!("asked about order {order}: {resolution:?}");
        async move { resolution }
    });
    let paid = |order| Message::new(format!("order {order} is paid")).with_property("order", order);

    let transaction = producer.send_half(paid("1")).await?;
    record("1", true);
    transaction.commit().await?;

    let transaction = producer.send_half(paid("2")).await?;
    record("2", false);
    transaction.rollback().await?;

    // As if the process died before it could commit. The broker asks after 6 s.
    let _undecided = producer.send_half(paid("3")).await?;
    record("3", true);

    let consumer = client.simple_consumer("payments", "shipping");
    for _ in 0..2 {
        let deliveries = consumer.receive(1, Duration::from_secs(20)).await?;
        for delivery in &deliveries {
            println!("received {}", String::from_utf8_lossy(delivery.message().body()));
        }
        consumer.ack(&deliveries).await?;
    }
    client.close().await
}
