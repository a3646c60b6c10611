//! Schedules two reminders, recalls one, and receives the other when it is due.
//!
//! Start `gimbal standalone`, then run `cargo run -p gimbal-client --example delayed [ADDRESS]`.

use std::time::{Duration, Instant};

use gimbal_client::{Client, Message, Result};

#[tokio::main]
async fn main() -> Result<()> {
    let address = std::env::args().nth(1).unwrap_or_else(|| "127.0.0.1:8081".to_owned());
    let client = Client::connect([address]).await?;

    let producer = client.producer("reminders");
    let (started, delay) = (Instant::now(), Duration::from_secs(2));
    producer.send(Message::new("order 1 is still unpaid").with_delay(delay)).await?;
    let second = producer.send(Message::new("order 2 is still unpaid").with_delay(delay)).await?;

    // Order 2 is paid in time.
    if let Some(handle) = &second.recall_handle {
        println!("recalled {}", producer.recall(handle).await?);
    }

    let consumer = client.simple_consumer("reminders", "mailer");
    let deliveries = consumer.receive(32, Duration::from_secs(10)).await?;
    for delivery in &deliveries {
        let body = String::from_utf8_lossy(delivery.message().body());
        println!("after {:.1?}: {body}", started.elapsed());
    }
    consumer.ack(&deliveries).await?;
    client.close().await
}
