//! Sends the steps of two refunds without waiting, and receives each refund's steps in order.
//!
//! Start `gimbal standalone`, then run `cargo run -p gimbal-client --example ordered [ADDRESS]`.

use std::time::Duration;

use gimbal_client::{Client, Message, Result};

#[tokio::main]
async fn main() -> Result<()> {
    let address = std::env::args().nth(1).unwrap_or_else(|| "127.0.0.1:8081".to_owned());
    let client = Client::connect([address]).await?;

    let producer = client.producer("refunds");
    let mut sends = Vec::new();
    for refund in ["refund-1", "refund-2"] {
        for step in ["requested", "approved", "paid"] {
            let message = Message::new(format!("{refund} is {step}")).with_message_group(refund);
            sends.push(producer.send(message));
        }
    }
    for send in sends {
        send.await?;
    }

    let consumer = client.simple_consumer("refunds", "payouts");
    loop {
        // A key's next message comes only once the one before is acknowledged.
        let deliveries = consumer.receive(32, Duration::from_secs(1)).await?;
        if deliveries.is_empty() {
            return client.close().await;
        }
        for delivery in &deliveries {
            println!("{}", String::from_utf8_lossy(delivery.message().body()));
        }
        consumer.ack(&deliveries).await?;
    }
}
