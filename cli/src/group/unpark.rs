//! `gimbal group release` and `skip`. Each acts on one message, which it names to the master.

use anyhow::{Context, Result, bail};
use clap::ArgGroup;
use clap::builder::NonEmptyStringValueParser as NonEmpty;
use gimbal_client::{Client, KeyPage, KeyStatus, Search};
use serde_json::json;

use super::keys::topics_of;
use crate::confirm::Confirmation;
use crate::connect::ClientArgs;
use crate::output;

#[derive(clap::Args)]
pub struct ReleaseArgs {
    #[command(flatten)]
    target: Target,

    /// The parked key, as `gimbal group parked` shows it
    #[arg(long, visible_alias = "key", value_name = "KEY", allow_hyphen_values = true, value_parser = NonEmpty::new())]
    message_group: String,
}

#[derive(clap::Args)]
#[command(group = ArgGroup::new("what").args(["message_group", "queue"]).required(true))]
pub struct SkipArgs {
    #[command(flatten)]
    target: Target,

    /// The parked key, as `gimbal group parked` shows it
    #[arg(long, visible_alias = "key", value_name = "KEY", allow_hyphen_values = true, value_parser = NonEmpty::new())]
    message_group: Option<String>,

    /// The stalled queue of classic consumers, as `gimbal group describe` shows it
    #[arg(long, value_name = "N")]
    queue: Option<u32>,

    /// Only if the head of --queue has this offset
    #[arg(long, value_name = "N", conflicts_with = "message_group")]
    offset: Option<u64>,

    #[command(flatten)]
    confirmation: Confirmation,
}

#[derive(clap::Args)]
struct Target {
    /// The consumer group
    name: String,

    /// The topic
    #[arg(long)]
    topic: String,

    /// Only if the failing message has this id, which makes the command safe to run again
    #[arg(long, allow_hyphen_values = true, value_parser = NonEmpty::new())]
    id: Option<String>,

    #[command(flatten)]
    client: ClientArgs,
}

pub async fn release(ReleaseArgs { target, message_group: key }: ReleaseArgs) -> Result<()> {
    let client = target.client.connect().await?;
    let seen = target.find_parked(&client, &key).await?;
    client.release_seen_key(&target.topic, &target.name, &seen).await?;
    let id = seen.message.id().unwrap_or_default();
    let text = format!("Released {key:?}; the attempts of message {id:?} start again.");
    target.client.print(&json!({ "released": key, "message_id": id }), &text)
}

pub async fn skip(args: SkipArgs) -> Result<()> {
    let SkipArgs { target, message_group, queue, offset, confirmation } = args;
    let client = target.client.connect().await?;
    match (message_group, queue) {
        (Some(key), _) => target.skip_in_key(&client, &key, confirmation).await,
        (None, Some(queue)) => target.skip_in_queue(&client, queue, offset, confirmation).await,
        (None, None) => unreachable!("the parser requires one of them"),
    }
}

impl Target {
    async fn skip_in_key(
        &self,
        client: &Client,
        key: &str,
        confirmation: Confirmation,
    ) -> Result<()> {
        let (seen, group) = (self.find_parked(client, key).await?, &self.name);
        let id = seen.message.id().unwrap_or_default();
        let consequence = format!(
            "This makes message {id:?} of {key:?} a dead letter, and group {group} gets the key's \
             later messages without it."
        );
        confirmation.ask(&consequence).await?;
        client.skip_seen_key(&self.topic, group, &seen).await?;
        let text = format!("Message {id:?} of {key:?} is now a dead letter, and the key goes on.");
        self.client.print(&json!({ "skipped": key, "message_id": id }), &text)
    }

    async fn skip_in_queue(
        &self,
        client: &Client,
        queue: u32,
        offset: Option<u64>,
        confirmation: Confirmation,
    ) -> Result<()> {
        let Self { name: group, topic, .. } = self;
        let description = client.describe_group(group).await?;
        let subscription = description.subscriptions.iter().find(|it| it.topic == *topic);
        let Some(seen) = subscription.and_then(|it| it.queues.iter().find(|it| it.queue == queue))
        else {
            output::refuse_partial("replica group", &description.missing)?;
            bail!(
                "no classic consumers of group {group} read queue {queue} of {topic:?}; \
                 `gimbal group describe {group}` shows their queues"
            );
        };
        let Some(head) = seen.head else {
            bail!(
                "not done: queue {queue} has not stood still at one message for 15 s; look at it again \
                 with `gimbal group describe {group}`"
            );
        };
        if offset.is_some_and(|offset| offset != head) {
            bail!("not done: the head of queue {queue} is now at offset {head}; look at it again");
        }
        let found = client.find(Search::at(topic, queue, head)).await?.messages.pop();
        let message = found.context("not done: the head of the queue has just expired")?.message;
        let id = message.id().unwrap_or_default();
        if self.id.as_ref().is_some_and(|wanted| wanted != id) {
            bail!("not done: the head of queue {queue} is now message {id:?}; look at it again");
        }
        let consequence = format!(
            "This makes message {id:?}, at offset {head} of queue {queue}, a dead letter, and group \
             {group} goes on behind it. Later messages that its consumer has handled come again."
        );
        confirmation.ask(&consequence).await?;
        client.skip_seen_head(topic, group, seen).await?;
        let text = format!("Message {id:?} is now a dead letter, and queue {queue} goes on.");
        self.client.print(&json!({ "queue": queue, "offset": head, "message_id": id }), &text)
    }

    async fn find_parked(&self, client: &Client, key: &str) -> Result<KeyStatus> {
        topics_of(client, &self.name, Some(&self.topic)).await?;
        let KeyPage { keys, missing, .. } = client.parked_key(&self.topic, &self.name, key).await?;
        let is_meant =
            |parked: &&KeyStatus| self.id.is_none() || parked.message.id() == self.id.as_deref();
        if let Some(parked) = keys.iter().find(is_meant) {
            return Ok(parked.clone());
        }
        output::refuse_partial("replica group", &missing)?;
        match keys.first() {
            Some(other) => bail!(
                "not done: the key is now parked at message {:?}; look at it with `gimbal group parked`",
                other.message.id().unwrap_or_default()
            ),
            None => bail!(
                "the message group {key:?} is not parked in this group; `gimbal group parked` shows those \
                 that are, and `gimbal find` the message group of a business key"
            ),
        }
    }
}
