//! `gimbal group parked`, `keys`, `release` and `skip`.

use std::collections::HashSet;

use anyhow::{Result, bail};
use clap::builder::NonEmptyStringValueParser;
use gimbal_broker::classic::RETRY_PREFIX;
use gimbal_client::{Client, Exhaustion, KeyPage, KeyStatus};
use serde_json::{Value, json};

use crate::confirm::Confirmation;
use crate::connect::ClientArgs;
use crate::output;

#[derive(clap::Args)]
pub struct ParkedArgs {
    /// The consumer group
    name: String,
    /// Only in this topic [default: all that the group reads]
    #[arg(long)]
    topic: Option<String>,
    #[command(flatten)]
    client: ClientArgs,
}

#[derive(clap::Args)]
pub struct BacklogArgs {
    /// The consumer group
    name: String,
    /// The topic
    #[arg(long)]
    topic: String,
    /// Show at most this many
    #[arg(long, value_name = "N", default_value = "20")]
    #[arg(value_parser = clap::value_parser!(u32).range(1..))]
    limit: u32,
    #[command(flatten)]
    client: ClientArgs,
}

#[derive(clap::Args)]
pub struct UnparkArgs {
    /// The consumer group
    name: String,
    /// The topic
    #[arg(long)]
    topic: String,
    /// The message group, as `gimbal group parked` shows it
    #[arg(long, allow_hyphen_values = true, value_parser = NonEmptyStringValueParser::new())]
    key: String,
    #[command(flatten)]
    client: ClientArgs,
}

pub async fn parked(ParkedArgs { name, topic, client: args }: ParkedArgs) -> Result<()> {
    let client = args.connect().await?;
    let mut keys = Vec::new();
    for topic in topics_of(&client, &name, topic.as_deref()).await? {
        let pages = async |skip| client.parked_keys(&topic, &name, skip).await;
        keys.extend(gather(&topic, u32::MAX, pages).await?.0);
    }
    let rows = keys.iter().map(|key| {
        [
            key.topic.clone(),
            key.key.clone(),
            key.parked.map(|it| it.reason.to_string()).unwrap_or_default(),
            key.parked.map(|it| output::time(it.at)).unwrap_or_default(),
            key.attempts.to_string(),
            key.backlog.to_string(),
            key.message_id.clone(),
        ]
    });
    let header = ["TOPIC", "KEY", "CAUSE", "SINCE", "ATTEMPTS", "BACKLOG", "MESSAGE"];
    let json = json!({ "keys": keys.iter().map(Key::to_json).collect::<Value>() });
    args.print(&json, &output::table(header, rows))
}

pub async fn backlogs(BacklogArgs { name, topic, limit, client: args }: BacklogArgs) -> Result<()> {
    let client = args.connect().await?;
    topics_of(&client, &name, Some(&topic)).await?;
    let pages = async |skip| client.keys(&topic, &name, skip).await;
    let (keys, total) = gather(&topic, limit, pages).await?;
    let rows = keys.iter().map(|key| {
        [
            key.key.clone(),
            key.backlog.to_string(),
            key.attempts.to_string(),
            if key.parked.is_some() { "yes" } else { "no" }.to_owned(),
            key.message_id.clone(),
        ]
    });
    let mut text = output::table(["KEY", "BACKLOG", "ATTEMPTS", "PARKED", "MESSAGE"], rows);
    if total > limit {
        text += &format!("\nThese are {} of {total} keys; --limit shows more.", keys.len());
    }
    let json = json!({ "keys": keys.iter().map(Key::to_json).collect::<Value>(), "total": total });
    args.print(&json, &text)
}

pub async fn release(UnparkArgs { name, topic, key, client: args }: UnparkArgs) -> Result<()> {
    let client = args.connect().await?;
    topics_of(&client, &name, Some(&topic)).await?;
    client.release_key(&topic, &name, &key).await?;
    args.print(&json!({ "released": key }), &format!("Released {key:?}; its attempts start again."))
}

pub async fn skip(args: UnparkArgs, confirmation: Confirmation) -> Result<()> {
    let UnparkArgs { name, topic, key, client: args } = args;
    let client = args.connect().await?;
    topics_of(&client, &name, Some(&topic)).await?;
    let seen = find_parked(&client, &topic, &name, &key).await?;
    let id = seen.message.id().unwrap_or_default();
    let consequence = format!(
        "This makes the failing message of {key:?} a dead letter, and group {name} gets the key's \
         later messages without it. The message's id is {id:?}."
    );
    confirmation.ask(&consequence).await?;
    client.skip_seen_key(&topic, &name, &seen).await?;
    let text = format!("The failing message of {key:?} is now a dead letter, and the key goes on.");
    args.print(&json!({ "skipped": key }), &text)
}

async fn find_parked(client: &Client, topic: &str, group: &str, key: &str) -> Result<KeyStatus> {
    let mut skip = 0;
    loop {
        let KeyPage { keys, total, .. } = client.parked_keys(topic, group, skip).await?;
        skip += keys.len() as u32;
        let is_last = keys.is_empty() || skip >= total;
        if let Some(found) = keys.into_iter().find(|status| status.key == key) {
            return Ok(found);
        }
        if is_last {
            bail!(
                "the key is not parked in this group; `gimbal group parked` shows those that are"
            );
        }
    }
}

/// The group's topics, or the one that is wanted. A mistyped name must not read as "no keys".
async fn topics_of(client: &Client, group: &str, wanted: Option<&str>) -> Result<Vec<String>> {
    let subscriptions = client.describe_group(group).await?.subscriptions;
    let topics: Vec<_> = subscriptions.into_iter().map(|it| it.topic).collect();
    match wanted {
        // Classic consumers read their retries by offset, so no key is parked there.
        None => Ok(topics.into_iter().filter(|topic| !topic.starts_with(RETRY_PREFIX)).collect()),
        Some(wanted) if topics.iter().any(|topic| topic == wanted) => Ok(vec![wanted.to_owned()]),
        Some(wanted) => bail!(
            "group {group} has never read topic {wanted:?}; `gimbal group describe {group}` shows its topics"
        ),
    }
}

/// Up to `limit` keys, and how many there are.
async fn gather(
    topic: &str,
    limit: u32,
    page_after: impl AsyncFn(u32) -> gimbal_client::Result<KeyPage>,
) -> Result<(Vec<Key>, u32)> {
    let (mut keys, mut seen, mut skip) = (Vec::new(), HashSet::new(), 0);
    loop {
        let KeyPage { keys: page, total, .. } = page_after(skip).await?;
        skip += page.len() as u32;
        let is_last = page.is_empty() || skip >= total.min(limit);
        // A key moves between pages as backlogs change.
        let unseen = page.into_iter().filter(|status| seen.insert(status.key.clone()));
        keys.extend(unseen.map(|status| Key::new(topic, status)));
        if is_last {
            keys.truncate(limit as usize);
            return Ok((keys, total));
        }
    }
}

/// A key without its message's body, which a long list could not hold.
struct Key {
    topic: String,
    key: String,
    message_id: String,
    attempts: u32,
    backlog: u64,
    parked: Option<Exhaustion>,
}

impl Key {
    fn new(topic: &str, status: KeyStatus) -> Self {
        let KeyStatus { key, message, attempts, backlog, parked, .. } = status;
        let message_id = message.id().unwrap_or_default().to_owned();
        Self { topic: topic.to_owned(), key, message_id, attempts, backlog, parked }
    }

    fn to_json(&self) -> Value {
        json!({
            "topic": self.topic,
            "key": self.key,
            "message_id": self.message_id,
            "attempts": self.attempts,
            "backlog": self.backlog,
            "cause": self.parked.map(|it| it.reason.to_string()),
            "since_ms": self.parked.map(|it| output::unix_ms(it.at)),
        })
    }
}
