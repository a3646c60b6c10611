//! `gimbal handover`, `gimbal force-election` and `gimbal elections`.

use anyhow::{Context, Result, bail};
use gimbal_client::{Client, ReplicaGroupStatus};
use serde_json::{Value, json};

use crate::connect::ClientArgs;
use crate::output;

#[derive(clap::Args)]
pub struct HandoverArgs {
    /// By default the only one, or that of --to
    #[arg(long, value_name = "NAME")]
    replica_group: Option<String>,

    /// The broker to take over; by default, any that is in sync
    #[arg(long, value_name = "ID")]
    to: Option<String>,

    #[command(flatten)]
    client: ClientArgs,
}

#[derive(clap::Args)]
pub struct ForceArgs {
    /// By default the only one, or that of --to
    #[arg(long, value_name = "NAME")]
    replica_group: Option<String>,

    /// The broker whose log becomes the truth
    #[arg(long, value_name = "ID")]
    to: String,

    /// Go ahead; without it, only say what may be lost
    #[arg(long)]
    accept_loss: bool,

    /// Go ahead even if that broker has no log, and so give up every message of the group
    #[arg(long, requires = "accept_loss")]
    start_empty: bool,

    #[command(flatten)]
    client: ClientArgs,
}

#[derive(clap::Args)]
pub struct ElectionsArgs {
    /// Only those of this replica group
    #[arg(long, value_name = "NAME")]
    replica_group: Option<String>,

    #[command(flatten)]
    client: ClientArgs,
}

pub async fn elections(ElectionsArgs { replica_group, client: args }: ElectionsArgs) -> Result<()> {
    let status = args.connect().await?.status().await?;
    let mut elections = status.elections;
    if let Some(name) = replica_group {
        elections.retain(|it| it.replica_group == name);
        if elections.is_empty() && status.replica_groups.iter().all(|it| it.name != name) {
            bail!("there is no replica group {name:?}; `gimbal status` lists them");
        }
    }
    let json = elections.iter().map(|it| {
        json!({
            "at_ms": output::unix_ms(it.at),
            "replica_group": it.replica_group,
            "epoch": it.epoch,
            "master": it.master,
            "reason": it.reason,
        })
    });
    let json: Value = json.collect();
    let rows = elections.into_iter().map(|it| {
        [output::time(it.at), it.replica_group, it.epoch.to_string(), it.master, it.reason]
    });
    args.print(&json, &output::table(["TIME", "REPLICA GROUP", "EPOCH", "MASTER", "REASON"], rows))
}

pub async fn hand_over(
    HandoverArgs { replica_group, to, client: args }: HandoverArgs,
) -> Result<()> {
    let client = args.connect().await?;
    let before = find(&client, replica_group, to.as_deref()).await?;
    print(&args, &client.hand_over(&before, to.as_deref()).await?)
}

pub async fn force(
    ForceArgs { replica_group, to, accept_loss, start_empty, client: args }: ForceArgs,
) -> Result<()> {
    let client = args.connect().await?;
    let before = find(&client, replica_group, Some(&to)).await?;
    let replica_group = &before.name;
    let Some(waiting_for) = &before.waiting_for else {
        bail!("{replica_group} has a working master; use `gimbal handover` to change it");
    };
    let is_empty = before.brokers.iter().any(|it| it.id == to && it.empty);
    if let Some(other) = before.brokers.iter().find(|it| is_empty && it.live && !it.empty) {
        bail!(
            "{to} has no log, and {0} has one; elect that with --to {0}, or stop it to give up \
             its messages",
            other.id
        );
    }
    if is_empty && !start_empty {
        bail!(
            "{to} has no log, so {replica_group} would begin again without any of its messages. \
             Start a broker that has them, or restore a backup and run `gimbal recover`. If there \
             is neither, add --accept-loss --start-empty"
        );
    }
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
    } else if broker.observer {
        "is an observer: it lacks whatever was sent or acknowledged and had not reached it yet"
    } else if !group.in_sync.iter().any(|member| member == id) {
        "is not in sync: it lacks whatever was sent or acknowledged since it fell behind"
    } else {
        "may lack the last sends to topics with flush async"
    };
    Ok(format!(
        "{id} {lacks}. Those messages would be lost, and those acknowledged deliveries would return. \
         A broker that returns with more keeps its log and waits, or, if that is only its last \
         moment's sends, saves them in discarded/."
    ))
}

async fn find(
    client: &Client,
    name: Option<String>,
    broker: Option<&str>,
) -> Result<ReplicaGroupStatus> {
    let mut groups = client.status().await?.replica_groups;
    match (name, broker) {
        (Some(name), _) => groups.into_iter().find(|group| group.name == name).with_context(|| {
            format!("there is no replica group {name:?}; `gimbal status` lists them")
        }),
        (None, _) if groups.len() == 1 => Ok(groups.remove(0)),
        (None, Some(id)) => groups
            .into_iter()
            .find(|group| group.brokers.iter().any(|broker| broker.id == id))
            .with_context(|| format!("there is no broker {id:?}; `gimbal status` lists them")),
        (None, None) => {
            bail!("the cluster has {} replica groups; name one with --replica-group", groups.len())
        }
    }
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
