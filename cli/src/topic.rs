//! `gimbal topic`.

use anyhow::{Result, bail};
use clap::Subcommand;
use gimbal_client::{Client, Mode, Topic, TopicOptions};
use serde_json::{Value, json};

use crate::connect::ClientArgs;
use crate::{output, settings, values};

#[derive(Subcommand)]
pub enum Command {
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
    /// Show the message groups that were sent to most in the last minute or two
    HotKeys {
        /// The topic
        name: String,
        #[command(flatten)]
        client: ClientArgs,
    },
}

pub async fn run(command: Command) -> Result<()> {
    let (topic, client) = match command {
        Command::Create { name, queues, acks, flush, client } => {
            let options =
                TopicOptions::default().with_queues(queues).with_acks(acks).with_flush(flush);
            (client.connect().await?.create_topic(&name, options).await?, client)
        }
        Command::Describe { name, client } => {
            (find(&client.connect().await?, &name).await?, client)
        }
        Command::HotKeys { name, client } => return hot_keys(&name, &client).await,
        Command::List(client) => {
            let topics = client.connect().await?.topics().await?;
            let json = json!({ "topics": topics.iter().map(topic_json).collect::<Value>() });
            return client.print(&json, &topic_table(&topics));
        }
    };
    client.print(&topic_json(&topic), &topic_table(&[topic]))
}

pub async fn find(client: &Client, name: &str) -> Result<Topic> {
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

async fn hot_keys(name: &str, args: &ClientArgs) -> Result<()> {
    let client = args.connect().await?;
    find(&client, name).await?;
    let hot = client.hot_keys(name).await?;
    let keys = hot.keys.iter().map(|it| json!({ "key": it.key, "messages": it.messages }));
    let json = json!({
        "messages": hot.messages,
        "span_ms": hot.span.as_millis() as u64,
        "keys": keys.collect::<Value>(),
    });
    let rows = hot.keys.iter().map(|it| {
        let share = 100.0 * it.messages as f64 / hot.messages.max(1) as f64;
        [it.key.clone(), it.messages.to_string(), format!("{share:.1}%")]
    });
    let text = format!(
        "{} with a message group in the last {} s\n{}",
        output::count(hot.messages, "message"),
        hot.span.as_secs_f64().ceil(),
        output::table(["KEY", "AT LEAST", "SHARE"], rows),
    );
    args.print(&json, &text)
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
