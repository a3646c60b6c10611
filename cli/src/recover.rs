//! `gimbal recover`.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use gimbal_proto::limits::MAX_FRAME_BYTES;
use gimbal_proto::v1::controller_client::ControllerClient;
use gimbal_proto::v1::{ControllerTime, Empty, RecoverRequest, Recovery, ReplicaGroup};
use gimbal_security::Peers;
use serde_json::json;
use tokio::time::{Instant, sleep, timeout_at};
use tonic::Code;
use tonic::transport::Endpoint;

use crate::output;
use crate::server::PeerArgs;
use crate::values::{self, Addresses};

/// New controllers take a few seconds to elect their leader.
const PATIENCE: Duration = Duration::from_secs(10);
const CALL_TIMEOUT: Duration = Duration::from_secs(6);
const RETRY_AFTER: Duration = Duration::from_millis(200);

#[derive(clap::Args)]
pub struct Args {
    /// The new controllers, all started on empty directories
    #[arg(long, env = "GIMBAL_CONTROLLERS", value_name = "ADDR,...", value_parser = values::addresses)]
    controllers: Addresses,

    /// Every broker of the cluster, running or not; only the lost controllers knew them all
    #[arg(long, value_name = "NAME,...", value_delimiter = ',', required = true)]
    brokers: Vec<String>,

    /// Go ahead; without it, only show what the brokers know
    #[arg(long)]
    yes: bool,

    /// Go ahead even if the brokers that are missing may hold the only copy of some messages
    #[arg(long, requires = "yes")]
    accept_loss: bool,

    #[command(flatten)]
    links: PeerArgs,

    /// Print JSON, for scripts
    #[arg(long)]
    json: bool,
}

pub async fn run(Args { controllers, brokers, yes, accept_loss, links, json }: Args) -> Result<()> {
    let links = links.load()?;
    let Recovery { view, missing } = call(&links, &controllers.0, Vec::new()).await?;
    let view = view.unwrap_or_default();
    let groups = &view.replica_groups;
    let heard: Vec<_> = groups.iter().flat_map(witnesses).collect();
    let mut missing: BTreeSet<_> =
        brokers.iter().map(|it| it.trim().into()).chain(missing).collect();
    if let Some(unnamed) = heard.iter().find(|broker| !missing.contains(*broker)) {
        bail!("the broker {unnamed:?} has called, and is not in --brokers; name every one");
    }
    let sound = groups.iter().flat_map(|group| &group.brokers).filter(|info| !info.damaged);
    sound.filter_map(|info| info.member.as_ref()).for_each(|it| _ = missing.remove(&it.broker));
    // Each committed message is on min-in-sync brokers. Whose group a missing one is in is not known.
    let is_short = groups.iter().any(|group| missing.len() >= group.min_in_sync as usize);
    let mut named = view.topics.iter().flat_map(|topic| &topic.replica_groups);
    let is_heard =
        |name: &String| groups.iter().any(|it| it.name == *name && !it.brokers.is_empty());
    let may_lose = is_short || !missing.is_empty() && !named.all(is_heard);
    let only_observed = groups.iter().filter(|it| it.brokers.iter().all(|info| info.observer));
    let only_observed = Vec::from_iter(only_observed.map(|it| output::escape(&it.name)));
    let names = output::escape(&Vec::from_iter(missing.iter().cloned()).join(", "));
    let risk = format!(
        "{names} are absent, empty or damaged, and may hold the only copy of the newest messages"
    );
    if yes && may_lose && !accept_loss {
        bail!("{risk}; start them and try again, or add --accept-loss");
    }
    if yes {
        call(&links, &controllers.0, heard).await?;
    }

    if json {
        let groups = groups.iter().map(|it| json!({ "name": it.name, "brokers": witnesses(it) }));
        return output::json(&json!({
            "recovered": yes,
            "replica_groups": Vec::from_iter(groups),
            "missing": missing,
            "may_lose_messages": may_lose,
            "topics": view.topics.len(),
            "consumer_groups": view.consumer_groups.len(),
        }));
    }
    let rows = groups.iter().map(|group| [group.name.clone(), witnesses(group).join(", ")]);
    let mut text = output::table(["REPLICA GROUP", "BROKERS HEARD"], rows);
    text += &format!(
        "
They know {} and {}. Groups that were created on first use are kept too.
",
        output::count(view.topics.len() as u64, "topic"),
        output::count(view.consumer_groups.len() as u64, "consumer group"),
    );
    if may_lose {
        text += &format!(
            "{risk}.
"
        );
    } else if !missing.is_empty() {
        text += &format!(
            "Absent, empty or damaged: {names}. The others hold every message of the groups above. \
             A group that is not listed is left out, so start its brokers first.
"
        );
    }
    for name in only_observed {
        text += &format!("Only observers hold {name}; it will need `gimbal force-election`.\n");
    }
    text += if yes {
        "Recovered. Each group now elects its longest log; see `gimbal status`."
    } else {
        "Nothing was changed. Run this again with --yes to go ahead."
    };
    output::line(&text)
}

fn witnesses(group: &ReplicaGroup) -> Vec<String> {
    group.brokers.iter().filter_map(|info| Some(info.member.as_ref()?.broker.clone())).collect()
}

/// Only the leader answers.
async fn call(links: &Peers, controllers: &[String], brokers: Vec<String>) -> Result<Recovery> {
    let deadline = Instant::now() + PATIENCE;
    while Instant::now() < deadline {
        for address in controllers {
            let given_up_at = Instant::now() + CALL_TIMEOUT;
            let ask = async {
                let endpoint = Endpoint::from_shared(format!("http://{address}")).ok()?;
                let mut client = ControllerClient::new(links.channel(endpoint));
                let now = client.greet(Empty {}).await.ok()?.into_inner().time?;
                let left_ms = given_up_at.saturating_duration_since(Instant::now()).as_millis();
                let ms = now.ms.saturating_add(left_ms as u64);
                let deadline = Some(ControllerTime { ms, ..now });
                let request = RecoverRequest { brokers: brokers.clone(), deadline };
                Some(client.max_decoding_message_size(MAX_FRAME_BYTES).recover(request).await)
            };
            match timeout_at(given_up_at, ask).await {
                Ok(Some(Ok(reply))) => return Ok(reply.into_inner()),
                Ok(Some(Err(status))) if status.code() == Code::FailedPrecondition => {
                    return Err(anyhow!("{}", status.message()));
                }
                _ => {}
            }
        }
        sleep(RETRY_AFTER).await;
    }
    bail!(
        "no controller leads at {}; start every one of them first, with this release, and give their --cluster-secret-file if they have one",
        controllers.join(", ")
    )
}
