//! `gimbal group`.

mod describe;
mod keys;

use anyhow::Result;
use clap::{Subcommand, value_parser};
use gimbal_client::{Group, GroupOptions, OnExhausted, Start};
use serde_json::{Value, json};

use crate::connect::ClientArgs;
use crate::output;
use crate::values::{self, Durations};

#[derive(Subcommand)]
pub enum Command {
    /// Create a consumer group; it is no error if it exists with the same settings
    Create(CreateArgs),
    /// List the consumer groups
    List(ClientArgs),
    /// Show a group's settings, and its backlog and members in each topic
    Describe {
        /// The consumer group
        name: String,
        #[command(flatten)]
        client: ClientArgs,
    },
    /// List the keys that wait for an operator because a message ran out of attempts
    Parked(keys::ParkedArgs),
    /// List the keys with the longest backlogs
    Keys(keys::BacklogArgs),
    /// Give a parked key's failing message fresh attempts
    Release(keys::UnparkArgs),
    /// Make a parked key's failing message a dead letter, so that the key goes on
    Skip(keys::UnparkArgs),
}

#[derive(clap::Args)]
pub struct CreateArgs {
    /// Letters, digits, `-` and `_`
    name: String,

    /// Where it begins in a topic that it has never read [default: earliest if the topic is under an hour old, else latest]
    #[arg(long, value_name = "earliest|latest|TIME", value_parser = values::start)]
    from: Option<Start>,

    /// Deliveries of one message, the first included [default: 17]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    max_attempts: Option<u32>,

    /// The wait after each reported failure; the last one repeats [default: from 10s to 2h]
    #[arg(long, value_name = "TIME,...", value_parser = values::durations)]
    retry_delays: Option<Durations>,

    /// What becomes of a message that runs out of attempts; one without a message group is never parked
    #[arg(long, value_name = "park|dead-letter|retry-forever", value_parser = values::on_exhausted)]
    #[arg(default_value = "park")]
    on_exhausted: OnExhausted,

    /// How many messages of one message group a receive may get
    #[arg(long, value_name = "N", default_value = "1", value_parser = value_parser!(u32).range(1..))]
    batch_per_key: u32,

    #[command(flatten)]
    client: ClientArgs,
}

pub async fn run(command: Command) -> Result<()> {
    match command {
        Command::Create(args) => create(args).await,
        Command::List(client) => {
            let groups = client.connect().await?.groups().await?;
            let json = json!({ "groups": groups.iter().map(settings_json).collect::<Value>() });
            client.print(&json, &settings_table(&groups))
        }
        Command::Describe { name, client } => describe::run(&name, &client).await,
        Command::Parked(args) => keys::parked(args).await,
        Command::Keys(args) => keys::backlogs(args).await,
        Command::Release(args) => keys::release(args).await,
        Command::Skip(args) => keys::skip(args).await,
    }
}

async fn create(args: CreateArgs) -> Result<()> {
    let mut options = GroupOptions::default()
        .with_on_exhausted(args.on_exhausted)
        .with_batch_per_key(args.batch_per_key);
    options = args.from.into_iter().fold(options, GroupOptions::with_start);
    options = args.max_attempts.into_iter().fold(options, GroupOptions::with_max_attempts);
    if let Some(Durations(delays)) = args.retry_delays {
        options = options.with_retry_delays(delays);
    }
    let group = args.client.connect().await?.create_group(&args.name, options).await?;
    let (json, mut text) = (settings_json(&group), settings_table(&[group]));
    if args.from.is_some() {
        text += "\nTopics that the group has already read keep their position.";
    }
    args.client.print(&json, &text)
}

fn settings_json(group: &Group) -> Value {
    let delays = group.retry_delays.iter().map(|delay| delay.as_millis() as u64);
    json!({
        "name": group.name,
        "from": group.start.map(start_text),
        "max_attempts": group.max_attempts,
        "retry_delays_ms": delays.collect::<Value>(),
        "on_exhausted": group.on_exhausted.to_string(),
        "batch_per_key": group.batch_per_key,
    })
}

fn settings_table(groups: &[Group]) -> String {
    let rows = groups.iter().map(|group| {
        let delays =
            group.retry_delays.iter().map(|it| humantime::format_duration(*it).to_string());
        [
            group.name.clone(),
            group.start.map_or("default".to_owned(), start_text),
            group.max_attempts.to_string(),
            group.on_exhausted.to_string(),
            group.batch_per_key.to_string(),
            delays.collect::<Vec<_>>().join(",").replace(' ', ""),
        ]
    });
    output::table(["GROUP", "FROM", "ATTEMPTS", "THEN", "BATCH PER KEY", "RETRY DELAYS"], rows)
}

fn start_text(start: Start) -> String {
    match start {
        Start::Time(time) => output::time(time),
        named => format!("{named:?}").to_lowercase(),
    }
}
