//! Handles the messages with one tag, and fails one of them once to show a retry.
//!
//! Start `gimbal standalone`, then run `cargo run -p gimbal-client --example push [ADDRESS]`.

use std::time::Duration;

use gimbal_client::{Client, Filter, GroupOptions, Message, Result, Start};
use tokio::sync::mpsc;

#[tokio::main]
async fn main() -> Result<()> {
    let address = std::env::args().nth(1).unwrap_or_else(|| "127.0.0.1:8081".to_owned());
    let client = Client::connect([address]).await?;
    let options = GroupOptions::default()
        .with_start(Start::Earliest)
        .with_max_attempts(3)
        .with_retry_delays([Duration::from_millis(500)]);
    client.create_group("notifier", options).await?;

    let parcels = [("parcel 1", "shipped"), ("parcel 2", "packed"), ("parcel 3", "shipped")];
    let messages = parcels.map(|(body, tag)| Message::new(body).with_tag(tag));
    client.producer("parcels").send_batch(messages.into()).await?;

    let (done, mut notified) = mpsc::unbounded_channel();
    let consumer = client
        .push_consumer("parcels", "notifier")
        .with_filter(Filter::tags("shipped"))
        .start(move |delivery| {
            let done = done.clone();
            async move {
                let parcel = str::from_utf8(delivery.message().body())?;
                if parcel == "parcel 1" && delivery.attempt() == 1 {
                    return Err("the mail server is busy".into());
                }
                println!("notified about {parcel} at attempt {}", delivery.attempt());
                Ok(done.send(())?)
            }
        })
        .await?;

    for _ in 0..2 {
        notified.recv().await;
    }
    consumer.shutdown().await?;
    client.close().await
}
