//! `gimbal handover` and `gimbal force-election`.

use anyhow::{Context, Result, bail};
use gimbal_client::{Client, ReplicaGroupStatus};
use serde_json::json;

use crate::connect::ClientArgs;

#[derive(clap::Args)]
pub struct HandoverArgs {
    #[arg(long, value_name = "NAME", default_value = "g1")]
    replica_group: String,

    /// The broker to take over; by default, any that is in sync
    #[arg(long, value_name = "ID")]
    to: Option<String>,

    #[command(flatten)]
    client: ClientArgs,
}

#[derive(clap::Args)]
pub struct ForceArgs {
    #[arg(long, value_name = "NAME", default_value = "g1")]
    replica_group: String,

    /// The broker whose log becomes the truth
    #[arg(long, value_name = "ID")]
    to: String,

    /// Go ahead; without it, only say what may be lost
    #[arg(long)]
    accept_loss: bool,

    #[command(flatten)]
    client: ClientArgs,
}

pub async fn hand_over(
    HandoverArgs { replica_group, to, client: args }: HandoverArgs,
) -> Result<()> {
    let client = args.connect().await?;
    let before = find(&client, &replica_group).await?;
    print(&args, &client.hand_over(&before, to.as_deref()).await?)
}

pub async fn force(
    ForceArgs { replica_group, to, accept_loss, client: args }: ForceArgs,
) -> Result<()> {
    let client = args.connect().await?;
    let before = find(&client, &replica_group).await?;
    let Some(waiting_for) = &before.waiting_for else {
        bail!("{replica_group} has a working master; use `gimbal handover` to change it");
    };
    if !accept_loss {
        bail!(
            "{replica_group} waits for {waiting_for}.\n{}\nRun this again with --accept-loss to go ahead",
            risk(&before, &to)?
        );
    }
    print(&args, &client.force_election(&before, &to).await?)
}

fn risk(group: &ReplicaGroupStatus, id: &str) -> Result<String> {
    let broker = group.brokers.iter().find(|broker| broker.id == id);
    let broker = broker.with_context(|| {
        format!("{} has no broker {id:?}; `gimbal status` lists them", group.name)
    })?;
    let lacks = if broker.damaged {
        "has lost data that it had synced: it may lack any message or acknowledgement after the damage"
    } else if !group.in_sync.iter().any(|member| member == id) {
        "is not in sync: it lacks whatever was sent or acknowledged since it fell behind"
    } else {
        "may lack the last sends to topics with flush async"
    };
    Ok(format!(
        "{id} {lacks}. Those messages would be lost, and those acknowledged deliveries would return. \
         A broker that knows more to be committed keeps its log, and rejoins once it is emptied."
    ))
}

async fn find(client: &Client, name: &str) -> Result<ReplicaGroupStatus> {
    let group = client.status().await?.replica_groups.into_iter().find(|group| group.name == name);
    group.with_context(|| format!("there is no replica group {name:?}; `gimbal status` lists them"))
}

fn print(
    args: &ClientArgs,
    ReplicaGroupStatus { name, epoch, master, .. }: &ReplicaGroupStatus,
) -> Result<()> {
    let text = format!(
        "{} is master of {name} in epoch {epoch}.",
        master.as_deref().unwrap_or("No broker")
    );
    args.print(&json!({ "replica_group": name, "epoch": epoch, "master": master }), &text)
}
