//! `gimbal topic` and `gimbal group`.

use anyhow::{Result, bail};
use clap::Subcommand;
use gimbal_client::{Client, Group, GroupOptions, Mode, Start, Topic, TopicOptions};
use serde_json::{Value, json};

use crate::connect::ClientArgs;
use crate::{output, settings, values};

#[derive(Subcommand)]
pub enum TopicCommand {
    /// Create a topic; it is no error if it exists with the same settings
    Create {
        /// Letters, digits, `-` and `_`
        name: String,
        /// How many queues the topic has
        #[arg(long, value_name = "N", default_value = "8")]
        #[arg(value_parser = clap::value_parser!(u32).range(1..))]
        queues: u32,
        /// Whether a send waits for the slaves
        #[arg(long, value_name = "sync|async", default_value = "sync", value_parser = values::mode)]
        acks: Mode,
        /// Whether a send waits for fsync
        #[arg(long, value_name = "sync|async", default_value = "sync", value_parser = values::mode)]
        flush: Mode,
        #[command(flatten)]
        client: ClientArgs,
    },
    /// List the topics
    List(ClientArgs),
    /// Show one topic's settings
    Describe {
        /// The topic
        name: String,
        #[command(flatten)]
        client: ClientArgs,
    },
}

#[derive(Subcommand)]
pub enum GroupCommand {
    /// Create a consumer group; it is no error if it exists with the same settings
    Create {
        /// Letters, digits, `-` and `_`
        name: String,
        /// Where it begins in a topic that it has never read [default: earliest if the topic is under an hour old, else latest]
        #[arg(long, value_name = "earliest|latest|TIME", value_parser = values::start)]
        from: Option<Start>,
        #[arg(long, hide = true, value_name = "N", value_parser = values::not_built)]
        max_attempts: Option<String>,
        #[arg(long, hide = true, value_name = "TIMES", value_parser = values::not_built)]
        retry_delays: Option<String>,
        #[arg(long, hide = true, value_name = "ACTION", value_parser = values::not_built)]
        on_exhausted: Option<String>,
        #[command(flatten)]
        client: ClientArgs,
    },
    /// List the consumer groups
    List(ClientArgs),
}

pub async fn topic(command: TopicCommand) -> Result<()> {
    let (topic, client) = match command {
        TopicCommand::Create { name, queues, acks, flush, client } => {
            let options =
                TopicOptions::default().with_queues(queues).with_acks(acks).with_flush(flush);
            (client.connect().await?.create_topic(&name, options).await?, client)
        }
        TopicCommand::Describe { name, client } => {
            (find_topic(&client.connect().await?, &name).await?, client)
        }
        TopicCommand::List(client) => {
            let topics = client.connect().await?.topics().await?;
            let json = json!({ "topics": topics.iter().map(topic_json).collect::<Value>() });
            return print(&client, &json, &topic_table(&topics));
        }
    };
    print(&client, &topic_json(&topic), &topic_table(&[topic]))
}

pub async fn find_topic(client: &Client, name: &str) -> Result<Topic> {
    let topics = client.topics().await?;
    let Some(topic) = topics.iter().find(|topic| topic.name == name) else {
        let hint = match settings::closest(name, topics.iter().map(|it| &*it.name)) {
            Some(close) => format!("did you mean {close:?}?"),
            None => "`gimbal topic list` shows those that do".to_owned(),
        };
        bail!("topic {name:?} does not exist; {hint}");
    };
    Ok(topic.clone())
}

pub async fn group(command: GroupCommand) -> Result<()> {
    match command {
        GroupCommand::Create { name, from, client, .. } => {
            let options = from.into_iter().fold(GroupOptions::default(), GroupOptions::with_start);
            let group = client.connect().await?.create_group(&name, options).await?;
            let (json, mut text) = (group_json(&group), group_table(&[group]));
            if from.is_some() {
                text += "\nTopics that the group has already read keep their position.";
            }
            print(&client, &json, &text)
        }
        GroupCommand::List(client) => {
            let groups = client.connect().await?.groups().await?;
            let json = json!({ "groups": groups.iter().map(group_json).collect::<Value>() });
            print(&client, &json, &group_table(&groups))
        }
    }
}

fn print(client: &ClientArgs, json: &Value, text: &str) -> Result<()> {
    if client.json { output::json(json) } else { output::line(text) }
}

fn topic_json(topic: &Topic) -> Value {
    json!({
        "name": topic.name,
        "queues": topic.queues,
        "acks": topic.acks.to_string(),
        "flush": topic.flush.to_string(),
        "replica_group": topic.replica_group,
    })
}

fn topic_table(topics: &[Topic]) -> String {
    let rows = topics.iter().map(|Topic { name, queues, acks, flush, replica_group, .. }| {
        [
            name.clone(),
            queues.to_string(),
            acks.to_string(),
            flush.to_string(),
            replica_group.clone(),
        ]
    });
    output::table(["TOPIC", "QUEUES", "ACKS", "FLUSH", "REPLICA GROUP"], rows)
}

fn group_json(group: &Group) -> Value {
    json!({ "name": group.name, "from": group.start.map(start_text) })
}

fn group_table(groups: &[Group]) -> String {
    let from = |group: &Group| group.start.map_or("default".to_owned(), start_text);
    output::table(["GROUP", "FROM"], groups.iter().map(|group| [group.name.clone(), from(group)]))
}

fn start_text(start: Start) -> String {
    /// RFC 3339 ends with the year 9999.
    const LAST_SECOND: std::time::Duration = std::time::Duration::from_secs(253_402_300_799);
    match start {
        Start::Time(time) => {
            humantime::format_rfc3339_millis(time.min(std::time::UNIX_EPOCH + LAST_SECOND))
                .to_string()
        }
        named => format!("{named:?}").to_lowercase(),
    }
}
