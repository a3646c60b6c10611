//! `gimbal bench`.

mod consumers;
mod cpu;
mod load;
mod report;

use std::time::Duration;

use anyhow::{Result, bail};
use clap::value_parser;
use futures_util::future::try_join_all;
use gimbal_client::{Client, Message, Mode, Topic, TopicOptions};

use self::consumers::Consumers;
use self::cpu::CpuMeter;
use self::load::Bodies;
use self::report::Report;
use crate::connect::ClientArgs;
use crate::progress::Progress;
use crate::signals::StopSignals;
use crate::{output, values};

/// Half of what the SDK lets a client have unanswered.
const MAX_BYTES_IN_FLIGHT: u64 = 128 << 20;
/// Their polls and acknowledgements share one connection.
const MAX_CONSUMERS: u64 = 10_000;
const TOPICS_AT_ONCE: usize = 16;

#[derive(clap::Args)]
pub struct Args {
    /// The topic to send to; created if missing
    #[arg(long, value_name = "NAME", default_value = "bench")]
    topic: String,

    /// Send to this many topics in turn, named TOPIC-0 and so on, each with its own consumers
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..=10_000))]
    topics: Option<u64>,

    /// The queues of each topic that is created
    #[arg(long, value_name = "N", default_value = "8", value_parser = value_parser!(u32).range(1..))]
    queues: u32,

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

    /// Give the messages the business keys PREFIX0, PREFIX1 and so on
    #[arg(long, value_name = "PREFIX")]
    key_prefix: Option<String>,

    /// Also receive and acknowledge, with this many consumers for each topic
    #[arg(long, value_name = "N", default_value = "0", value_parser = value_parser!(u64).range(..=1000))]
    consumers: u64,

    /// The existing consumer group that the consumers join; with --topics, NAME-0 and so on [default: a new one for each topic]
    #[arg(long, value_name = "NAME")]
    group: Option<String>,

    #[command(flatten)]
    client: ClientArgs,
}

impl Args {
    /// One name for each topic.
    fn numbered(&self, name: &str) -> Vec<String> {
        match self.topics {
            Some(count) => (0..count).map(|index| format!("{name}-{index}")).collect(),
            None => vec![name.to_owned()],
        }
    }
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
    if args.consumers * args.topics.unwrap_or(1) > MAX_CONSUMERS {
        bail!("--consumers times --topics is over {MAX_CONSUMERS}; lower one of them");
    }
    let client = args.client.connect().await?;
    let topics = find_or_create_topics(&client, &args).await?;
    let (bodies, mut signals) = (Bodies::new(args.size), StopSignals::catch()?);
    let clock = bodies.clock();
    let reader = match args.consumers {
        0 => None,
        _ => Some(args.client.connect().await?),
    };
    let report = measure(&args, &client, reader.as_ref(), &topics, bodies, &mut signals).await;
    if let Some(reader) = reader {
        // Should this fail, the consumers' membership runs out.
        let _ = reader.close().await;
        if args.group.is_none() {
            delete_groups(&client, &consumers::groups(&args, clock)).await;
        }
    }

    let report = report?;
    if args.client.json {
        output::json(&report)?;
    } else {
        output::line(&report.to_text())?;
    }
    report.verdict()
}

async fn measure(
    args: &Args,
    client: &Client,
    reader: Option<&Client>,
    topics: &[Topic],
    bodies: Bodies,
    signals: &mut StopSignals,
) -> Result<Report> {
    let producers: Vec<_> = topics.iter().map(|topic| client.producer(&topic.name)).collect();
    let consumers = match reader {
        Some(reader) => Some(Consumers::start(args, reader, bodies.clock()).await?),
        None => None,
    };
    let meter = CpuMeter::start(client, &args.client).await?;
    let sends = load::generate(args, &producers, bodies, signals).await?;
    let received = match consumers {
        Some(consumers) => Some(consumers.finish(sends.messages, signals).await),
        None => None,
    };
    Ok(Report::new(args, &topics[0], sends, received, meter.finish().await))
}

/// The run's own groups would otherwise lag behind every later run, and raise alerts.
async fn delete_groups(client: &Client, groups: &[String]) {
    let mut progress = Progress::items("Groups deleted");
    for (index, some) in groups.chunks(TOPICS_AT_ONCE).enumerate() {
        if let Err(error) = try_join_all(some.iter().map(|group| client.delete_group(group))).await
        {
            let left = output::some_of(&groups[index * TOPICS_AT_ONCE..]);
            return output::note(&format!(
                "warning: {error}; remove {left} with `gimbal group delete`"
            ));
        }
        progress.update((index * TOPICS_AT_ONCE + some.len()) as u64, Some(groups.len() as u64));
    }
}

async fn find_or_create_topics(client: &Client, args: &Args) -> Result<Vec<Topic>> {
    let (known, names) = (client.topics().await?, args.numbered(&args.topic));
    let (mut topics, mut progress) = (Vec::new(), Progress::items("Topics"));
    for names_now in names.chunks(TOPICS_AT_ONCE) {
        let ready = names_now.iter().map(|name| find_or_create_topic(client, args, &known, name));
        topics.extend(try_join_all(ready).await?);
        progress.update(topics.len() as u64, Some(names.len() as u64));
    }
    Ok(topics)
}

async fn find_or_create_topic(
    client: &Client,
    args: &Args,
    known: &[Topic],
    name: &str,
) -> Result<Topic> {
    let Some(topic) = known.iter().find(|it| it.name == name).cloned() else {
        let options = TopicOptions::default()
            .with_queues(args.queues)
            .with_acks(args.acks.unwrap_or(Mode::Sync))
            .with_flush(args.flush.unwrap_or(Mode::Sync));
        return Ok(client.create_topic(name, options).await?);
    };
    let Topic { name, acks, flush, .. } = &topic;
    if args.acks.is_some_and(|it| it != *acks) || args.flush.is_some_and(|it| it != *flush) {
        bail!("topic {name} exists with acks {acks} and flush {flush}; name another with --topic");
    }
    Ok(topic)
}
