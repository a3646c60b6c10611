//! Sends three orders and consumes them.
//!
//! Start `gimbal standalone`, then run `cargo run -p gimbal-client --example orders [ADDRESS]`.

use std::time::Duration;

use gimbal_client::{Client, Message, Result, TopicOptions};

#[tokio::main]
async fn main() -> Result<()> {
    let address = std::env::args().nth(1).unwrap_or_else(|| "127.0.0.1:8081".to_owned());
    let client = Client::connect([address]).await?;
    client.create_topic("orders", TopicOptions::default()).await?;

    let producer = client.producer("orders");
    for order in 1..=3 {
        let message = Message::new(format!("order {order} is paid")).with_tag("paid");
        let receipt = producer.send(message).await?;
        println!("sent {} to queue {}", receipt.message_id, receipt.queue);
    }

    let consumer = client.simple_consumer("orders", "billing");
    loop {
        let deliveries = consumer.receive(32, Duration::from_secs(1)).await?;
        if deliveries.is_empty() {
            return client.close().await;
        }
        for delivery in &deliveries {
            println!("received {}", String::from_utf8_lossy(delivery.message().body()));
        }
        for refused in consumer.ack(&deliveries).await? {
            eprintln!("a message will come again: {}", refused.error);
        }
    }
}
