//! Prints how long after its commit a consumer has a message: `latency POSTGRES_URL SERVER`.

use std::time::{Duration, Instant};

use gimbal_client::{Client, HandlerError, Message};
use gimbal_outbox::sqlx::PgPool;
use gimbal_outbox::{Relay, enqueue};

const MESSAGES: usize = 1000;

#[tokio::main]
async fn main() -> Result<(), HandlerError> {
    let [url, server] = &Vec::from_iter(std::env::args().skip(1))[..] else {
        return Err("usage: latency POSTGRES_URL SERVER".into());
    };
    let (pool, client) = (PgPool::connect(url).await?, Client::connect(server.split(',')).await?);
    let relay = Relay::builder(pool.clone()).start(client.clone());
    let consumer = client.simple_consumer("latency", "latency");
    let mut latencies = Vec::new();
    for number in 0..MESSAGES {
        let received = consumer.receive(1, Duration::from_secs(10));
        let mut transaction = pool.begin().await?;
        let message = Message::new(vec![b'x'; 1024]).with_message_group(format!("key-{number}"));
        let id = enqueue(&mut transaction, "latency", &message).await?;
        relay.commit(transaction).await?;
        let committed = Instant::now();
        let deliveries = received.await?;
        latencies.push(committed.elapsed().as_secs_f64() * 1000.0);
        if deliveries.first().and_then(|it| it.message().id()) != Some(&id) {
            return Err(format!("message {number} did not come").into());
        }
        consumer.ack(&deliveries).await?;
    }
    latencies.sort_by(f64::total_cmp);
    let (p50, p99) = (latencies[MESSAGES / 2], latencies[MESSAGES * 99 / 100]);
    println!("{}", serde_json::json!({ "p50": p50, "p99": p99 }));
    Ok(())
}
