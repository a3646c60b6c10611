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
const CALLS_WITHIN: Duration = Duration::from_millis(1500);
const RETRY_AFTER: Duration = Duration::from_millis(200);

#[derive(clap::Args)]
pub struct Args {
    /// The controllers; if most were lost, all started on empty directories
    #[arg(long, env = "GIMBAL_CONTROLLERS", value_name = "ADDR,...", value_parser = values::addresses)]
    controllers: Addresses,

    /// Every broker that had the data, running or not; after a restore, the restored ones
    #[arg(long, value_name = "NAME,...", value_delimiter = ',', required = true)]
    brokers: Vec<String>,

    /// Go ahead; without it, only show what the brokers know
    #[arg(long)]
    yes: bool,

    /// Go ahead even if the brokers that are missing may hold the only copy of some messages
    #[arg(long, requires = "yes")]
    accept_loss: bool,

    /// Go ahead even if running brokers have stored other messages; they keep those in set-aside/
    #[arg(long, requires = "yes")]
    set_aside: bool,

    #[command(flatten)]
    links: PeerArgs,

    /// Print JSON, for scripts
    #[arg(long)]
    json: bool,
}

pub async fn run(args: Args) -> Result<()> {
    let Args { controllers, brokers, yes, accept_loss, set_aside, links, json } = args;
    let links = links.load()?;
    let ask_for_plan = || call(&links, &controllers.0, RecoverRequest::default());
    let mut plan = ask_for_plan().await;
    // A broker that runs must not be taken for lost because it has yet to call.
    if yes && plan.as_ref().is_ok_and(|plan| heard_in(plan).len() < brokers.len()) {
        sleep(CALLS_WITHIN).await;
        plan = ask_for_plan().await;
    }
    let plan = plan?;
    let heard = heard_in(&plan);
    let Recovery {
        view,
        missing,
        is_partial,
        displaced,
        displaced_topics,
        deleted_topics,
        deleted_groups,
        has_backup,
        outdated,
    } = plan;
    let view = view.unwrap_or_default();
    let groups = &view.replica_groups;
    let mut missing: BTreeSet<_> =
        brokers.iter().map(|it| it.trim().into()).chain(missing).chain(outdated.clone()).collect();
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
    let outdated = match outdated.is_empty() {
        true => String::new(),
        false => output::escape(&format!(
            " The log of {} is from before an earlier recovery, so it counts as absent, and goes on \
             waiting.",
            output::some_of(&outdated)
        )),
    };
    let risk = format!(
        "{names} are absent, empty or damaged, and may hold the only copy of the newest messages"
    );
    if yes && may_lose && !accept_loss {
        bail!("{risk}; start them and try again, or add --accept-loss.{outdated}");
    }
    let displacement = displacement_text(&displaced, &displaced_topics);
    if yes && !displaced_topics.is_empty() && !set_aside {
        bail!(
            "{displacement} If it is lost, or consumers have read what they need of it, add --set-aside"
        );
    }
    if yes {
        // Any other broker that returns with a longer log waits, so that nothing of it is cut off.
        let mut covered = Vec::new();
        if !may_lose && !has_backup {
            let observers = groups.iter().flat_map(|it| &it.brokers).filter(|info| info.observer);
            covered.extend(observers.filter_map(|info| Some(info.member.clone()?.broker)));
            covered.extend(missing.iter().cloned());
        }
        let request = RecoverRequest { brokers: heard, deadline: None, set_aside, covered };
        call(&links, &controllers.0, request).await?;
    }

    if json {
        let groups = groups.iter().map(|it| json!({ "name": it.name, "brokers": witnesses(it) }));
        return output::json(&json!({
            "recovered": yes,
            "replica_groups": Vec::from_iter(groups),
            "missing": missing,
            "may_lose_messages": may_lose,
            "set_aside": displaced,
            "set_aside_topics": displaced_topics,
            "deleted_topics": deleted_topics,
            "deleted_consumer_groups": deleted_groups,
            "topics": view.topics.len(),
            "consumer_groups": view.consumer_groups.len(),
        }));
    }
    let rows = groups.iter().map(|group| [group.name.clone(), witnesses(group).join(", ")]);
    let mut text = output::table(["REPLICA GROUP", "BROKERS HEARD"], rows);
    let topics = output::count(view.topics.len() as u64, "topic");
    let consumer_groups = output::count(view.consumer_groups.len() as u64, "consumer group");
    text += &if is_partial {
        format!(
            "\nThe other replica groups go on. The cluster gains {topics} and {consumer_groups}.\n"
        )
    } else {
        format!(
            "\nThey know {topics} and {consumer_groups}. Groups that were created on first use are \
             kept too.\n"
        )
    };
    for (kind, names) in [("topics", &deleted_topics), ("consumer groups", &deleted_groups)] {
        if !names.is_empty() {
            let names = output::escape(&output::some_of(names));
            text += &format!(
                "These {kind} were deleted since, so what the log has of them is dropped: {names}.\n"
            );
        }
    }
    if !displaced.is_empty() {
        text += &format!("{displacement}\n");
    }
    if may_lose {
        text += &format!("{risk}.\n");
    } else if !missing.is_empty() && has_backup {
        text +=
            &format!("Absent, empty or damaged: {names}. They may hold more than the backup.\n");
    } else if !missing.is_empty() {
        text += &format!(
            "Absent, empty or damaged: {names}. The others hold every message of the groups above. \
             A group that is not listed is left out, so start its brokers first.\n"
        );
    }
    if !outdated.is_empty() {
        text += &format!("{}\n", outdated.trim_start());
    }
    for name in only_observed {
        text += &format!("Only observers hold {name}; it will need `gimbal force-election`.\n");
    }
    let loss = if may_lose { " --accept-loss" } else { "" };
    let aside = if displaced_topics.is_empty() { "" } else { " --set-aside" };
    text += &if yes {
        "Recovered. Each group now elects its longest log; see `gimbal status`.".to_owned()
    } else {
        format!("Nothing was changed. Run this again with --yes{loss}{aside} to go ahead.")
    };
    output::line(&text)
}

/// For `gimbal standalone`, whose one broker has all that its controller has lost.
pub async fn lone_broker(links: &Peers, controller: String, broker: &str) -> Result<()> {
    let request = RecoverRequest { brokers: vec![broker.to_owned()], ..RecoverRequest::default() };
    call(links, &[controller], request).await.map(drop)
}

fn displacement_text(brokers: &[String], topics: &[String]) -> String {
    let holds = match topics {
        [] => "holds no topic".to_owned(),
        _ => format!("may hold messages of {}", output::some_of(topics)),
    };
    output::escape(&format!(
        "The log of {} makes way, and {holds}. It is kept in set-aside/ of the data \
         directory, where no consumer gets it.",
        output::some_of(brokers)
    ))
}

fn heard_in(plan: &Recovery) -> Vec<String> {
    plan.view.iter().flat_map(|view| &view.replica_groups).flat_map(witnesses).collect()
}

fn witnesses(group: &ReplicaGroup) -> Vec<String> {
    group.brokers.iter().filter_map(|info| Some(info.member.as_ref()?.broker.clone())).collect()
}

/// Only the leader answers.
async fn call(links: &Peers, controllers: &[String], request: RecoverRequest) -> Result<Recovery> {
    let deadline = Instant::now() + PATIENCE;
    loop {
        let mut followers = Vec::new();
        for address in controllers {
            let given_up_at = Instant::now() + CALL_TIMEOUT;
            let ask = async {
                let endpoint = Endpoint::from_shared(format!("http://{address}")).ok()?;
                let mut client = ControllerClient::new(links.channel(endpoint));
                let greeting = client.greet(Empty {}).await.ok()?.into_inner();
                let Some(now) = greeting.time else {
                    followers.push(greeting);
                    return None;
                };
                let left_ms = given_up_at.saturating_duration_since(Instant::now()).as_millis();
                let ms = now.ms.saturating_add(left_ms as u64);
                let deadline = Some(ControllerTime { ms, ..now });
                let request = RecoverRequest { deadline, ..request.clone() };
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
        let is_late = Instant::now() >= deadline;
        let (empty, left): (Vec<_>, Vec<_>) = followers.iter().partition(|it| it.cluster_id == 0);
        // For a moment, the one that forms a new cluster looks much the same.
        let survivor = left.iter().find(|it| is_late || !it.is_unused);
        if let Some(survivor) = survivor.filter(|_| 2 * empty.len() >= controllers.len()) {
            bail!(
                "controller {} has the lost cluster's directory, and too few others do for a \
                 majority; stop it, and start it on an empty directory as well",
                survivor.id
            );
        }
        if is_late && left.len() == controllers.len() {
            bail!(
                "every controller runs, and none leads; check that they reach each other. If most \
                 have lost a file of their directory, stop them all, start them on empty \
                 directories, and run this again"
            );
        }
        if is_late {
            bail!(
                "no controller leads at {}; start every one of them first, with this release, and give their --cluster-secret-file if they have one",
                controllers.join(", ")
            );
        }
        sleep(RETRY_AFTER).await;
    }
}
