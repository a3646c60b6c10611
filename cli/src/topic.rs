//! `gimbal topic`.

mod describe;
mod namespace;

use anyhow::{Result, bail};
use clap::{ArgGroup, Subcommand};
use gimbal_client::{Client, Mode, Topic, TopicOptions};
use serde_json::{Value, json};

use crate::confirm::Confirmation;
use crate::connect::ClientArgs;
use crate::values::{self, Names};
use crate::{output, settings};

#[derive(Subcommand)]
pub enum Command {
    /// Create a topic; it is no error if it exists with the same settings
    Create(CreateArgs),
    /// Change how early a topic's sends are answered
    Update(UpdateArgs),
    /// Delete a topic with its messages
    Delete {
        /// The topic
        name: String,
        #[command(flatten)]
        confirmation: Confirmation,
        #[command(flatten)]
        client: ClientArgs,
    },
    /// Move topics from format version 1 into the namespace of their gRPC clients, or leave them
    Namespace(namespace::Args),
    /// List the topics
    List(ClientArgs),
    /// Show a topic's settings, queues, retained messages and readers
    Describe {
        /// The topic
        name: String,
        #[command(flatten)]
        client: ClientArgs,
    },
    /// Show the message groups that were sent to most in the last minute or two
    HotKeys {
        /// The topic
        name: String,
        #[command(flatten)]
        client: ClientArgs,
    },
}

#[derive(clap::Args)]
pub struct CreateArgs {
    /// Letters, digits, `-` and `_`
    name: String,
    /// How many queues the topic has in each of its replica groups
    #[arg(long, value_name = "N", default_value = "8")]
    #[arg(value_parser = clap::value_parser!(u32).range(1..))]
    queues: u32,
    /// Whether a send waits for the slaves
    #[arg(long, value_name = "sync|async", default_value = "sync", value_parser = values::mode)]
    acks: Mode,
    /// Whether a send waits for fsync
    #[arg(long, value_name = "sync|async", default_value = "sync", value_parser = values::mode)]
    flush: Mode,
    /// The replica groups that hold it, for good [default: the least loaded one]
    #[arg(long, value_name = "NAME,...", value_parser = values::names)]
    replica_groups: Option<Names>,
    /// Spread it over all replica groups that there are now
    #[arg(long, conflicts_with = "replica_groups")]
    spread: bool,
    #[command(flatten)]
    client: ClientArgs,
}

#[derive(clap::Args)]
#[command(group = ArgGroup::new("change").args(["acks", "flush"]).required(true).multiple(true))]
pub struct UpdateArgs {
    /// The topic
    name: String,
    /// Whether a send waits for the slaves
    #[arg(long, value_name = "sync|async", value_parser = values::mode)]
    acks: Option<Mode>,
    /// Whether a send waits for fsync
    #[arg(long, value_name = "sync|async", value_parser = values::mode)]
    flush: Option<Mode>,
    #[command(flatten)]
    client: ClientArgs,
}

pub async fn run(command: Command) -> Result<()> {
    match command {
        Command::Create(args) => create(args).await,
        Command::Update(args) => update(args).await,
        Command::Delete { name, confirmation, client } => {
            delete(&name, confirmation, &client).await
        }
        Command::Namespace(args) => namespace::run(args).await,
        Command::Describe { name, client } => describe::run(&name, &client).await,
        Command::HotKeys { name, client } => hot_keys(&name, &client).await,
        Command::List(client) => {
            let topics = client.connect().await?.topics().await?;
            let json = json!({ "topics": topics.iter().map(topic_json).collect::<Value>() });
            client.print(&json, &topic_table(&topics))
        }
    }
}

async fn create(args: CreateArgs) -> Result<()> {
    let client = args.client.connect().await?;
    let mut replica_groups = args.replica_groups.map_or(Vec::new(), |Names(names)| names);
    if args.spread {
        let all = client.status().await?.replica_groups.into_iter();
        replica_groups.extend(all.filter(|group| group.epoch > 0).map(|group| group.name));
    }
    let options = TopicOptions::default()
        .with_queues(args.queues)
        .with_acks(args.acks)
        .with_flush(args.flush)
        .with_replica_groups(replica_groups);
    let topic = client.create_topic(&args.name, options).await?;
    args.client.print(&topic_json(&topic), &topic_table(&[topic]))
}

async fn update(UpdateArgs { name, acks, flush, client: args }: UpdateArgs) -> Result<()> {
    let client = args.connect().await?;
    let before = find(&client, &name).await?;
    let (acks, flush) = (acks.unwrap_or(before.acks), flush.unwrap_or(before.flush));
    let topic = client.update_topic(&name, acks, flush).await?;
    let (json, mut text) = (topic_json(&topic), topic_table(&[topic]));
    if [acks, flush].contains(&Mode::Async) {
        text += "\nWith async, some failures lose the last second of answered sends.";
    }
    args.print(&json, &text)
}

async fn delete(name: &str, confirmation: Confirmation, args: &ClientArgs) -> Result<()> {
    let client = args.connect().await?;
    let topic = find(&client, name).await?;
    let mut consequence = format!("This deletes topic {name} for good, with ");
    // A topic can be deleted while its master is down.
    match client.describe_topic(name).await.ok().filter(|it| it.missing.is_empty()) {
        None => consequence += "all its messages, which could not be counted.",
        Some(it) => {
            let retained = output::count(it.retained, "retained message");
            consequence += &format!("{retained} and any that are delayed or undecided.");
            if !it.groups.is_empty() {
                consequence += &format!(" It is read by {}.", output::some_of(&it.groups));
            }
        }
    }
    confirmation.ask(&consequence).await?;
    client.delete_seen_topic(&topic).await?;
    args.print(&json!({ "deleted": name }), &format!("Deleted topic {name}."))
}

pub async fn find(client: &Client, name: &str) -> Result<Topic> {
    let topics = client.topics().await?;
    let Some(topic) = topics.iter().find(|topic| topic.name == name) else {
        let hint = settings::hint("topic", name, topics.iter().map(|it| &*it.name));
        bail!("topic {name:?} does not exist; {hint}");
    };
    Ok(topic.clone())
}

async fn hot_keys(name: &str, args: &ClientArgs) -> Result<()> {
    let client = args.connect().await?;
    find(&client, name).await?;
    let hot = client.hot_keys(name).await?;
    let keys = hot.keys.iter().map(|it| json!({ "key": it.key, "messages": it.messages }));
    let json = json!({
        "messages": output::unless_unknown(hot.messages, !hot.missing.is_empty()),
        "span_ms": hot.span.as_millis() as u64,
        "keys": keys.collect::<Value>(),
        "missing": hot.missing,
    });
    let rows = hot.keys.iter().map(|it| {
        let share = 100.0 * it.messages as f64 / hot.messages.max(1) as f64;
        [it.key.clone(), it.messages.to_string(), format!("{share:.1}%")]
    });
    if hot.messages == 0 && !hot.missing.is_empty() {
        args.print(&json, &output::none_or_unknown("", &hot.missing))?;
        return output::refuse_partial("replica group", &hot.missing);
    }
    let text = format!(
        "{}{} with a message group in the last {} s\n{}",
        if hot.missing.is_empty() { "" } else { "At least " },
        output::count(hot.messages, "message"),
        hot.span.as_secs_f64().ceil(),
        output::table(["MESSAGE GROUP", "AT LEAST", "SHARE"], rows),
    );
    args.print(&json, &text)?;
    output::refuse_partial("replica group", &hot.missing)
}

fn topic_json(topic: &Topic) -> Value {
    json!({
        "name": topic.name,
        "queues": topic.queues,
        "acks": topic.acks.to_string(),
        "flush": topic.flush.to_string(),
        "replica_groups": topic.replica_groups,
    })
}

fn topic_table(topics: &[Topic]) -> String {
    let rows = topics.iter().map(|Topic { name, queues, acks, flush, replica_groups, .. }| {
        [
            name.clone(),
            queues.to_string(),
            acks.to_string(),
            flush.to_string(),
            replica_groups.join(","),
        ]
    });
    output::table(["TOPIC", "QUEUES", "ACKS", "FLUSH", "REPLICA GROUPS"], rows)
}
