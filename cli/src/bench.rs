//! `gimbal bench`.

mod consumers;
mod cpu;
mod load;
mod report;

use std::time::Duration;

use anyhow::{Result, bail};
use clap::value_parser;
use gimbal_client::{Client, Message, Mode, Topic, TopicOptions};

use self::consumers::Consumers;
use self::cpu::CpuMeter;
use self::load::Bodies;
use self::report::Report;
use crate::connect::ClientArgs;
use crate::signals::StopSignals;
use crate::{output, values};

/// Half of what the SDK lets a client have unanswered.
const MAX_BYTES_IN_FLIGHT: u64 = 128 << 20;

#[derive(clap::Args)]
pub struct Args {
    /// The topic to send to; created if missing
    #[arg(long, value_name = "NAME", default_value = "bench")]
    topic: String,

    /// Bytes in each body
    #[arg(long, value_name = "SIZE", default_value = "1KiB", value_parser = body_size)]
    size: usize,

    /// Messages in each send
    #[arg(long, value_name = "N", default_value = "1", value_parser = value_parser!(u64).range(1..=10_000))]
    batch: u64,

    /// Sends that may be unanswered at once
    #[arg(long, value_name = "N", default_value = "64", value_parser = value_parser!(u64).range(1..=100_000))]
    in_flight: u64,

    /// How long to send
    #[arg(long, value_name = "TIME", default_value = "10s", value_parser = values::positive_duration)]
    duration: Duration,

    /// Send this many messages, however long it takes
    #[arg(long, value_name = "N", conflicts_with = "duration", value_parser = value_parser!(u64).range(1..))]
    messages: Option<u64>,

    /// Messages per second; latency then counts from the scheduled time [default: no limit]
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..))]
    rate: Option<u64>,

    /// Whether a send waits for the slaves [default: the topic's setting, or sync]
    #[arg(long, value_name = "sync|async", value_parser = values::mode)]
    acks: Option<Mode>,

    /// Whether a send waits for fsync [default: the topic's setting, or sync]
    #[arg(long, value_name = "sync|async", value_parser = values::mode)]
    flush: Option<Mode>,

    /// Make each message due this long after it is sent
    #[arg(long, value_name = "TIME", value_parser = values::positive_duration)]
    delay: Option<Duration>,

    /// Give the messages the message groups key-0 to key-N-1, in turn
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..))]
    message_groups: Option<u64>,

    /// Also receive and acknowledge, with this many consumers
    #[arg(long, value_name = "N", default_value = "0", value_parser = value_parser!(u64).range(..=1000))]
    consumers: u64,

    /// The existing consumer group that the consumers join [default: a new one]
    #[arg(long, value_name = "NAME")]
    group: Option<String>,

    #[command(flatten)]
    client: ClientArgs,
}

fn body_size(text: &str) -> Result<usize, String> {
    match values::size(text)? {
        size if (1..=Message::MAX_BODY_BYTES as u64).contains(&size) => Ok(size as usize),
        _ => Err("it must be from 1 to 4MiB".to_owned()),
    }
}

pub async fn run(args: Args) -> Result<()> {
    if args.consumers > 0 && args.size < load::STAMP_BYTES {
        bail!("--consumers needs a --size of at least {}, for a timestamp", load::STAMP_BYTES);
    }
    if args.group.is_some() && args.consumers == 0 {
        bail!("--group names the group of the consumers; give --consumers too");
    }
    // A message's id and framing take under 64 bytes.
    if (args.size as u64 + 64) * args.batch * args.in_flight > MAX_BYTES_IN_FLIGHT {
        bail!("--size times --batch times --in-flight is over 128 MiB; lower one of them");
    }
    let client = args.client.connect().await?;
    let topic = find_or_create_topic(&client, &args).await?;
    let bodies = Bodies::new(args.size);
    let consumers = match args.consumers {
        0 => None,
        _ => Some(Consumers::start(&args, bodies.clock()).await?),
    };
    let meter = CpuMeter::start(&client).await?;

    let mut signals = StopSignals::catch()?;
    let sends = load::generate(&args, &client.producer(&args.topic), bodies, &mut signals).await?;
    let received = match consumers {
        Some(consumers) => Some(consumers.finish(sends.messages, &mut signals).await),
        None => None,
    };
    let cpu = meter.finish().await;

    let report = Report::new(&args, &topic, sends, received, cpu);
    if args.client.json {
        output::json(&report)?;
    } else {
        output::line(&report.to_text())?;
    }
    report.verdict()
}

async fn find_or_create_topic(client: &Client, args: &Args) -> Result<Topic> {
    let Some(topic) = client.topics().await?.into_iter().find(|it| it.name == args.topic) else {
        let options = TopicOptions::default()
            .with_acks(args.acks.unwrap_or(Mode::Sync))
            .with_flush(args.flush.unwrap_or(Mode::Sync));
        return Ok(client.create_topic(&args.topic, options).await?);
    };
    let Topic { name, acks, flush, .. } = &topic;
    if args.acks.is_some_and(|it| it != *acks) || args.flush.is_some_and(|it| it != *flush) {
        bail!("topic {name} exists with acks {acks} and flush {flush}; name another with --topic");
    }
    Ok(topic)
}
