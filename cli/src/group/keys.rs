//! `gimbal group parked` and `keys`.

use std::collections::HashSet;

use anyhow::{Result, bail};
use gimbal_broker::classic::RETRY_PREFIX;
use gimbal_client::{Client, Exhaustion, GroupDescription, KeyPage, KeyStatus};
use serde_json::{Value, json};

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

pub async fn parked(ParkedArgs { name, topic, client: args }: ParkedArgs) -> Result<()> {
    let client = args.connect().await?;
    let mut keys = Vec::new();
    let (topics, mut missing) = topics_of(&client, &name, topic.as_deref()).await?;
    for topic in topics {
        let pages = async |skip| client.parked_keys(&topic, &name, skip).await;
        keys.extend(gather(&topic, u32::MAX, &mut missing, pages).await?.0);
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
    let header = ["TOPIC", "MESSAGE GROUP", "CAUSE", "SINCE", "ATTEMPTS", "BACKLOG", "MESSAGE"];
    let json =
        json!({ "keys": keys.iter().map(Key::to_json).collect::<Value>(), "missing": missing });
    args.print(&json, &output::table(header, rows))?;
    output::refuse_partial("replica group", &missing)
}

pub async fn backlogs(BacklogArgs { name, topic, limit, client: args }: BacklogArgs) -> Result<()> {
    let client = args.connect().await?;
    let (_, mut missing) = topics_of(&client, &name, Some(&topic)).await?;
    let pages = async |skip| client.keys(&topic, &name, skip).await;
    let (keys, total) = gather(&topic, limit, &mut missing, pages).await?;
    let rows = keys.iter().map(|key| {
        [
            key.key.clone(),
            key.backlog.to_string(),
            key.attempts.to_string(),
            if key.parked.is_some() { "yes" } else { "no" }.to_owned(),
            key.message_id.clone(),
        ]
    });
    let mut text =
        output::table(["MESSAGE GROUP", "BACKLOG", "ATTEMPTS", "PARKED", "MESSAGE"], rows);
    if total > limit {
        text += &format!("\nThese are {} of {total} keys; --limit shows more.", keys.len());
    }
    let json = json!({ "keys": keys.iter().map(Key::to_json).collect::<Value>(), "total": total, "missing": missing });
    args.print(&json, &text)?;
    output::refuse_partial("replica group", &missing)
}

/// The group's topics or the one that is wanted, and the replica groups that may know of more. A
/// mistyped name must not read as "no keys".
pub async fn topics_of(
    client: &Client,
    group: &str,
    wanted: Option<&str>,
) -> Result<(Vec<String>, Vec<String>)> {
    let GroupDescription { subscriptions, missing, .. } = client.describe_group(group).await?;
    let mut topics: Vec<_> = subscriptions.into_iter().map(|it| it.topic).collect();
    let Some(wanted) = wanted else {
        // Classic consumers read their retries by offset, so no key is parked there.
        topics.retain(|topic| !topic.starts_with(RETRY_PREFIX));
        return Ok((topics, missing));
    };
    if missing.is_empty() && !topics.iter().any(|topic| topic == wanted) {
        bail!(
            "group {group} has never read topic {wanted:?}; `gimbal group describe {group}` shows its topics"
        );
    }
    Ok((vec![wanted.to_owned()], Vec::new()))
}

/// Up to `limit` keys, and how many there are. It adds to `missing`.
async fn gather(
    topic: &str,
    limit: u32,
    missing: &mut Vec<String>,
    page_after: impl AsyncFn(u32) -> gimbal_client::Result<KeyPage>,
) -> Result<(Vec<Key>, u32)> {
    let (mut keys, mut seen, mut skip) = (Vec::new(), HashSet::new(), 0);
    loop {
        let KeyPage { keys: page, total, missing: passed, .. } = page_after(skip).await?;
        missing.extend(passed);
        missing.sort();
        missing.dedup();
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
