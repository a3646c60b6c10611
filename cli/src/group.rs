//! `gimbal group`.

mod describe;
mod keys;
mod queues;
mod reset;
mod unpark;

use anyhow::{Context, Result, bail};
use clap::{Subcommand, value_parser};
use gimbal_client::{Client, Group, GroupList, GroupOptions, OnExhausted, Order, Start};
use serde_json::{Value, json};

use crate::confirm::Confirmation;
use crate::connect::ClientArgs;
use crate::values::{self, Durations};
use crate::{output, settings};

#[derive(Subcommand)]
pub enum Command {
    /// Create a consumer group; it is no error if it exists with the same settings
    Create(SettingsArgs),
    /// Change the settings that are given, and keep the others
    Update(SettingsArgs),
    /// Delete a group with its progress and dead letters, once its consumers have stopped
    Delete {
        /// The consumer group
        name: String,
        #[command(flatten)]
        confirmation: Confirmation,
        #[command(flatten)]
        client: ClientArgs,
    },
    /// List the consumer groups
    List(ClientArgs),
    /// Show a group's settings, and its lag and members in each topic
    Describe {
        /// The consumer group
        name: String,
        #[command(flatten)]
        client: ClientArgs,
    },
    /// Have a group read a topic from another time or offset, also under live consumers
    Reset(reset::Args),
    /// List the keys that wait for an operator because a message ran out of attempts
    Parked(keys::ParkedArgs),
    /// List the keys with the longest backlogs
    Keys(keys::BacklogArgs),
    /// Give a parked key's failing message fresh attempts
    Release(unpark::ReleaseArgs),
    /// Make a dead letter of the message that holds up a parked key, or a classic consumer's queue
    Skip(unpark::SkipArgs),
}

#[derive(clap::Args)]
pub struct SettingsArgs {
    /// Letters, digits, `-` and `_`
    name: String,

    /// Where it begins in a topic that it has never read [new: earliest if the topic is under an hour old, else latest]
    #[arg(long, value_name = "earliest|latest|TIME", value_parser = values::start)]
    from: Option<Start>,

    /// Deliveries of one message, the first included [new: 17]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    max_attempts: Option<u32>,

    /// The wait after each reported failure; the last one repeats [new: from 10s to 2h]
    #[arg(long, value_name = "TIME,...", value_parser = values::durations)]
    retry_delays: Option<Durations>,

    /// What becomes of a message that runs out of attempts; one without a message group is never parked [new: park]
    #[arg(long, value_name = "park|dead-letter|retry-forever", value_parser = values::on_exhausted)]
    on_exhausted: Option<OnExhausted>,

    /// How many messages of one message group a receive may get [new: 1]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    batch_per_key: Option<u32>,

    /// With `queue`, messages without a message group keep their order within each queue [new: key, until it has had an orderly classic consumer]
    #[arg(long, value_name = "key|queue", value_parser = values::order)]
    order: Option<Order>,

    #[command(flatten)]
    client: ClientArgs,
}

impl SettingsArgs {
    fn is_empty(&self) -> bool {
        self.from.is_none()
            && self.max_attempts.or(self.batch_per_key).is_none()
            && self.retry_delays.is_none()
            && self.on_exhausted.is_none()
            && self.order.is_none()
    }

    fn laid_over(&self, mut options: GroupOptions) -> GroupOptions {
        options = self.from.into_iter().fold(options, GroupOptions::with_start);
        options = self.max_attempts.into_iter().fold(options, GroupOptions::with_max_attempts);
        options = self.on_exhausted.into_iter().fold(options, GroupOptions::with_on_exhausted);
        options = self.batch_per_key.into_iter().fold(options, GroupOptions::with_batch_per_key);
        options = self.order.into_iter().fold(options, GroupOptions::with_order);
        let delays = self.retry_delays.iter().map(|Durations(delays)| delays.clone());
        delays.fold(options, GroupOptions::with_retry_delays)
    }

    fn print(&self, group: Group, note: &str) -> Result<()> {
        let (json, mut text) = (settings_json(&group), settings_table(&[group]));
        if self.from.is_some() {
            text += "\nTopics that the group has already read keep their position.";
        }
        self.client.print(&json, &(text + note))
    }
}

pub async fn run(command: Command) -> Result<()> {
    match command {
        Command::Create(args) => create(args).await,
        Command::Update(args) => update(args).await,
        Command::Delete { name, confirmation, client } => {
            delete(&name, confirmation, &client).await
        }
        Command::List(client) => {
            let GroupList { groups, missing, .. } = client.connect().await?.list_groups().await?;
            let list: Value = groups.iter().map(settings_json).collect();
            client
                .print(&json!({ "groups": list, "missing": missing }), &settings_table(&groups))?;
            output::refuse_partial("replica group", &missing)
        }
        Command::Describe { name, client } => describe::run(&name, &client).await,
        Command::Reset(args) => reset::run(args).await,
        Command::Parked(args) => keys::parked(args).await,
        Command::Keys(args) => keys::backlogs(args).await,
        Command::Release(args) => unpark::release(args).await,
        Command::Skip(args) => unpark::skip(args).await,
    }
}

pub async fn find(client: &Client, name: &str) -> Result<Group> {
    let GroupList { groups, missing, .. } = client.list_groups().await?;
    let Some(group) = groups.iter().find(|group| group.name == name) else {
        if !missing.is_empty() {
            bail!(
                "no answer from replica group {}, and no other knows a consumer group {name:?}; see `gimbal status`",
                missing.join(", ")
            );
        }
        let hint = settings::hint("group", name, groups.iter().map(|it| &*it.name));
        bail!("there is no consumer group {name:?}; {hint}");
    };
    Ok(group.clone())
}

async fn create(args: SettingsArgs) -> Result<()> {
    let options = args.laid_over(GroupOptions::default());
    args.print(args.client.connect().await?.create_group(&args.name, options).await?, "")
}

async fn update(args: SettingsArgs) -> Result<()> {
    if args.is_empty() {
        bail!("give a setting to change, such as --max-attempts; --help lists them");
    }
    let client = args.client.connect().await?;
    let before = find(&client, &args.name).await?;
    let group = client.update_group(&args.name, args.laid_over(before.options())).await?;
    let note = match group.batch_per_key.max(before.batch_per_key) > 1 && group != before {
        true => "\nRestart its RocketMQ push consumers, which retry a key's batch by themselves.",
        false => "",
    };
    args.print(group, note)
}

async fn delete(name: &str, confirmation: Confirmation, args: &ClientArgs) -> Result<()> {
    let client = args.connect().await?;
    find(&client, name).await?;
    let description = client.describe_group(name).await?;
    output::refuse_partial("replica group", &description.missing)
        .context("nothing is deleted, since the group could not be counted")?;
    let lag = description.subscriptions.iter().map(|it| it.lag()).sum();
    let consequence = format!(
        "This deletes group {name} for good, with {} and its place in {}, where it has not \
         settled {}.",
        output::count(description.dead_letters, "dead letter"),
        output::count(description.subscriptions.len() as u64, "topic"),
        output::count(lag, "message"),
    );
    confirmation.ask(&consequence).await?;
    client.delete_seen_group(&description).await?;
    args.print(&json!({ "deleted": name }), &format!("Deleted group {name}."))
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
        "order": group.order.map(|order| order.to_string()),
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
            group.order.map_or("default".to_owned(), |order| order.to_string()),
            delays.collect::<Vec<_>>().join(",").replace(' ', ""),
        ]
    });
    output::table(
        ["GROUP", "FROM", "ATTEMPTS", "THEN", "BATCH PER KEY", "ORDER", "RETRY DELAYS"],
        rows,
    )
}

fn start_text(start: Start) -> String {
    match start {
        Start::Time(time) => output::time(time),
        named => format!("{named:?}").to_lowercase(),
    }
}
