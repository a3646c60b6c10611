//! `gimbal consume`.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use futures_util::future::join_all;
use gimbal_client::{Client, Delivery, Filter, SimpleConsumer, Start};
use serde::Serialize;
use tokio::io::AsyncWriteExt;

use crate::connect::ClientArgs;
use crate::records::{MessageRecord, OriginRecord};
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

    /// Only messages with one of these tags, such as 'paid || refunded'. The group passes over what none of its members wants
    #[arg(long, value_name = "TAGS")]
    filter: Option<String>,

    /// Only messages whose properties meet this SQL92 condition, such as "amount > 100"
    #[arg(long, value_name = "EXPR", conflicts_with = "filter")]
    sql: Option<String>,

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
    let client = args.client.connect().await?;
    let filter = args.filter.as_ref().map(Filter::tags).or(args.sql.as_ref().map(Filter::sql));
    let consumer = client.simple_consumer(&args.topic, &args.group);
    let consumer = filter.into_iter().fold(consumer, SimpleConsumer::with_filter);
    let consumer = args.from.into_iter().fold(consumer, SimpleConsumer::with_start);
    let consumer = consumer.with_invisible_time(args.invisible);
    let mut signals = StopSignals::catch()?;
    let outcome = consume(&args, &client, &consumer, &mut signals).await;
    tokio::select! {
        left = client.close() => if let (Err(error), Ok(())) = (left, &outcome) {
            output::note(&format!("warning: the group may count this member for 30 s more: {error}"));
        },
        () = signals.received() => {}
    }
    outcome
}

async fn consume(
    args: &Args,
    client: &Client,
    consumer: &SimpleConsumer,
    signals: &mut StopSignals,
) -> Result<()> {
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
                return require_every_part(client, &args.topic).await;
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

/// A receive does without a replica group that is down, so silence need not mean that all was read.
async fn require_every_part(client: &Client, topic: &str) -> Result<()> {
    // The key may lack the right to ask.
    let missing = client.describe_topic(topic).await.map_or(Vec::new(), |it| it.missing);
    if !missing.is_empty() {
        bail!(
            "replica group {} does not answer, so its part of the topic may be unread; see `gimbal \
             status`, and run this again",
            output::escape(&missing.join(", "))
        );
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
            text.extend_from_slice(message.body());
        }
        text.push(b'\n');
    }
    Ok(text)
}

#[derive(Serialize)]
struct Record<'a> {
    #[serde(flatten)]
    message: MessageRecord<'a>,
    queue: u32,
    offset: u64,
    attempt: u32,
    stored_at_ms: u64,
    origin: Option<OriginRecord<'a>>,
}

impl<'a> Record<'a> {
    fn new(delivery: &'a Delivery) -> Self {
        Self {
            message: MessageRecord::new(delivery.message()),
            queue: delivery.queue(),
            offset: delivery.offset(),
            attempt: delivery.attempt(),
            stored_at_ms: output::unix_ms(delivery.stored_at()),
            origin: delivery.origin().map(OriginRecord::new),
        }
    }
}
