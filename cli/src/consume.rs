//! `gimbal consume`.

use std::collections::BTreeMap;
use std::time::{Duration, Instant, UNIX_EPOCH};

use anyhow::{Context, Result, bail};
use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use futures_util::future::join_all;
use gimbal_client::{Delivery, SimpleConsumer, Start};
use serde::Serialize;
use tokio::io::AsyncWriteExt;

use crate::connect::ClientArgs;
use crate::signals::StopSignals;
use crate::{output, values};

const BATCH_MESSAGES: u64 = 256;
const LONG_POLL: Duration = Duration::from_secs(20);

#[derive(clap::Args)]
pub struct Args {
    /// The topic to read
    topic: String,

    /// The consumer group; created on first use
    #[arg(long, value_name = "NAME")]
    group: String,

    /// Exit when no message has come for this long
    #[arg(long, value_name = "TIME", value_parser = values::duration)]
    idle_exit: Option<Duration>,

    /// Exit after this many messages
    #[arg(long, value_name = "N")]
    count: Option<u64>,

    /// Where the group begins, if it has never read this topic
    #[arg(long, value_name = "earliest|latest|TIME", value_parser = values::start)]
    from: Option<Start>,

    /// How long a message that is not acknowledged stays hidden from the group
    #[arg(long, value_name = "TIME", default_value = "30s", value_parser = values::positive_duration)]
    invisible: Duration,

    #[command(flatten)]
    client: ClientArgs,
}

pub async fn run(args: Args) -> Result<()> {
    let consumer = args.client.connect().await?.simple_consumer(&args.topic, &args.group);
    let consumer = args.from.into_iter().fold(consumer, SimpleConsumer::with_start);
    let consumer = consumer.with_invisible_time(args.invisible);
    let mut signals = StopSignals::catch()?;
    let mut stdout = tokio::io::stdout();
    let mut wanted = args.count.unwrap_or(u64::MAX);
    let mut idle_since = Instant::now();
    while wanted > 0 {
        let patience = args.idle_exit.map(|limit| limit.saturating_sub(idle_since.elapsed()));
        let wait = patience.unwrap_or(LONG_POLL).min(LONG_POLL);
        let deliveries = tokio::select! {
            biased;
            () = signals.received() => break,
            deliveries = consumer.receive(wanted.min(BATCH_MESSAGES) as u32, wait) => deliveries?,
        };
        if deliveries.is_empty() {
            // The broker counts in whole milliseconds.
            let idle = idle_since.elapsed() + Duration::from_millis(1);
            if args.idle_exit.is_some_and(|limit| idle >= limit) {
                break;
            }
            continue;
        }

        let text = render(&deliveries, args.client.json)?;
        let print = async {
            stdout.write_all(&text).await?;
            stdout.flush().await
        };
        let printed = tokio::select! {
            biased;
            printed = print => printed,
            () = signals.received() => Err(std::io::ErrorKind::Interrupted.into()),
        };
        if let Err(error) = printed {
            // Should this fail too, they come back when their leases end.
            join_all(deliveries.iter().map(|it| consumer.change_invisible(it, Duration::ZERO)))
                .await;
            let left = output::count(deliveries.len() as u64, "message");
            bail!("cannot write to standard output: {error}; left {left} unacknowledged");
        }

        let acked = consumer.ack(&deliveries).await;
        let refused = acked.context("the last messages printed may be delivered again")?;
        if let Some(first) = refused.first() {
            let count = output::count(refused.len() as u64, "printed message");
            output::note(&format!("warning: {count} may be delivered again: {}", first.error));
        }
        wanted = wanted.saturating_sub(deliveries.len() as u64);
        idle_since = Instant::now();
    }
    Ok(())
}

fn render(deliveries: &[Delivery], json: bool) -> Result<Vec<u8>> {
    let mut text = Vec::new();
    for delivery in deliveries {
        let message = delivery.message();
        if json {
            serde_json::to_writer(&mut text, &Record::new(delivery))?;
        } else {
            if let Some(codec) = message.compression() {
                let id = message.id().unwrap_or_default();
                output::note(&format!("warning: the body of {id:?} is compressed with {codec}"));
            }
            text.extend_from_slice(message.body());
        }
        text.push(b'\n');
    }
    Ok(text)
}

#[derive(Serialize)]
struct Record<'a> {
    id: Option<&'a str>,
    #[serde(flatten)]
    body: Body<'a>,
    compression: Option<&'a str>,
    tag: Option<&'a str>,
    keys: Vec<&'a str>,
    properties: BTreeMap<&'a str, &'a str>,
    message_group: Option<&'a str>,
    queue: u32,
    offset: u64,
    attempt: u32,
    stored_at_ms: u128,
}

#[derive(Serialize)]
enum Body<'a> {
    #[serde(rename = "body")]
    Text(&'a str),
    #[serde(rename = "body_base64")]
    Binary(String),
}

impl<'a> Record<'a> {
    fn new(delivery: &'a Delivery) -> Self {
        let message = delivery.message();
        let stored_at = delivery.stored_at().duration_since(UNIX_EPOCH).unwrap_or_default();
        Self {
            id: message.id(),
            body: str::from_utf8(message.body())
                .map_or_else(|_| Body::Binary(BASE64.encode(message.body())), Body::Text),
            compression: message.compression(),
            tag: message.tag(),
            keys: message.keys().collect(),
            properties: message.properties().collect(),
            message_group: message.message_group(),
            queue: delivery.queue(),
            offset: delivery.offset(),
            attempt: delivery.attempt(),
            stored_at_ms: stored_at.as_millis(),
        }
    }
}
