//! `gimbal status`.

mod losses;
mod security;
mod settings;

use std::ops::RangeInclusive;

use anyhow::{Result, bail};
use gimbal_client::{BrokerStatus, ClusterStatus, ControllerStatus, ReplicaGroupStatus, Summary};
use serde_json::{Value, json};

use crate::connect::ClientArgs;
use crate::{output, refused};

#[derive(clap::Args)]
pub struct Args {
    /// Also fail, with the reason, unless every replica group serves sends
    #[arg(long)]
    check: bool,

    #[command(flatten)]
    client: ClientArgs,
}

pub async fn run(Args { check, client }: Args) -> Result<()> {
    let asked = async { anyhow::Ok(client.connect().await?.status().await?) };
    let status = asked.await.map_err(with_advice)?;
    if client.json {
        output::json(&to_json(&status))?;
    } else {
        output::line(&to_text(&status))?;
    }
    if check { check_serving(&status) } else { Ok(()) }
}

/// A broker that can serve nobody closes its connections, so that clients go to another.
fn with_advice(error: anyhow::Error) -> anyhow::Error {
    let kind = error.downcast_ref::<gimbal_client::Error>().map(gimbal_client::Error::kind);
    if kind != Some(gimbal_client::ErrorKind::Unavailable) {
        return error;
    }
    anyhow::anyhow!(
        "{error}. A broker that is cut off, or waits for `gimbal recover`, takes no client; \
         `gimbal health` on its machine says which. If machines were lost, see Disasters in the \
         manual"
    )
}

/// A group whose master does not answer has that as its trouble.
fn check_serving(status: &ClusterStatus) -> Result<()> {
    if status.replica_groups.is_empty() {
        bail!("this broker knows of no replica group; check that it reaches the controllers");
    }
    let mut problems = Vec::new();
    for group in &status.replica_groups {
        if let Some(reason) = &group.trouble {
            problems.push(format!("replica group {} is not serving: {reason}", group.name));
        }
    }
    if !problems.is_empty() {
        bail!(problems.join("\n"));
    }
    Ok(())
}

fn to_json(status: &ClusterStatus) -> Value {
    let broker = |broker: &BrokerStatus| {
        json!({
            "id": broker.id,
            "address": broker.address,
            "peer_address": broker.peer_address,
            "versions": versions_json(&broker.versions),
            "live": broker.live,
            "observer": broker.observer,
            "suspect": broker.suspect,
            "damaged": broker.damaged,
            "empty": broker.empty,
            "lag_bytes": broker.lag_bytes,
            "disk_full": broker.disk_full,
            "disk_slow": broker.disk_slow,
            "corrupt_batches": broker.corrupt_batches,
            "state_mismatches": broker.state_mismatches,
            "clock_ahead_ms": broker.clock_ahead_ms,
            "security_files": security::to_json(&broker.security_files, broker.live),
        })
    };
    let groups = status.replica_groups.iter().map(|group| {
        json!({
            "name": group.name,
            "epoch": group.epoch,
            "master": group.master,
            "in_sync": group.in_sync,
            "min_in_sync": group.min_in_sync,
            "settings": settings::to_json(&group.settings),
            "waiting_for": group.waiting_for,
            "trouble": group.trouble,
            "lost_messages": losses::to_json(&group.lost_messages),
            "summary": group.summary.map(|summary| json!({
                "duplicate_window_ms": summary.duplicate_window.as_millis() as u64,
                "delayed_messages": summary.delayed_messages,
                "undecided_transactions": summary.undecided_transactions,
                "exhausted_transactions": summary.exhausted_transactions,
                "parked_keys": summary.parked_keys,
                "filter_mismatches": summary.filter_mismatches,
                "oldest_undecided_at_ms": summary.oldest_undecided_at.map(output::unix_ms),
                "expired_unread": summary.expired_unread,
                "log_bytes": summary.log_bytes,
                "lost_messages": summary.lost_messages,
            })),
            "brokers": group.brokers.iter().map(broker).collect::<Value>(),
        })
    });
    let controller = |it: &ControllerStatus| {
        json!({
            "id": it.id,
            "address": it.address,
            "votes": it.votes,
            "live": it.live,
            "versions": versions_json(&it.versions),
            "security_files": security::to_json(&it.security_files, it.live),
        })
    };
    let waiting = status.waiting_brokers.iter().map(|it| {
        json!({
            "id": it.id,
            "replica_group": it.replica_group,
            "reason": it.reason,
            "next_step": it.next_step,
        })
    });
    json!({
        "refused_clients": refused::to_json(&status.refused_clients),
        "waiting_brokers": waiting.collect::<Value>(),
        "format_version": status.format_version,
        "controller_leader": status.controller_leader,
        "controllers": status.controllers.iter().map(controller).collect::<Value>(),
        "replica_groups": groups.collect::<Value>(),
    })
}

fn versions_json(versions: &Option<RangeInclusive<u32>>) -> Value {
    json!(versions.as_ref().map(|it| json!({ "oldest": it.start(), "newest": it.end() })))
}

fn versions_text(versions: &Option<RangeInclusive<u32>>) -> String {
    match versions {
        None => "unknown".to_owned(),
        Some(it) if it.start() == it.end() => it.start().to_string(),
        Some(it) => format!("{}-{}", it.start(), it.end()),
    }
}

fn to_text(status: &ClusterStatus) -> String {
    let leader = match status.controller_leader {
        Some(id) => format!("Controller leader: {id}"),
        None => "Controller leader: none in reach, so this is what the broker last knew".to_owned(),
    };
    let version = status.format_version.map_or("unknown".into(), |version| version.to_string());
    let mut sections =
        vec![format!("Format version: {version}\n{leader}{}", controllers_text(status))];
    for waiting in &status.waiting_brokers {
        sections.push(output::escape(&format!(
            "Alert: broker {} of {} waits, since {}; {}",
            waiting.id, waiting.replica_group, waiting.reason, waiting.next_step
        )));
    }
    sections.extend(status.replica_groups.iter().map(group_text));
    sections.extend(security::alerts_text(status));
    sections.extend(refused::to_text(&status.refused_clients));
    sections.join("\n\n")
}

/// A lone controller needs no table.
fn controllers_text(status: &ClusterStatus) -> String {
    match status.controllers.as_slice() {
        [] => return String::new(),
        [lone] => return format!(" (versions: {})", versions_text(&lone.versions)),
        _ => {}
    }
    let rows = status.controllers.iter().map(|it| {
        let role = match status.controller_leader {
            Some(leader) if leader == it.id => "leader",
            _ if it.votes => "voter",
            _ => "learner",
        };
        let state = match status.controller_leader {
            None => "unknown",
            Some(_) if it.live => "live",
            Some(_) => "down",
        };
        [&it.id.to_string(), role, state, &it.address, &versions_text(&it.versions)]
            .map(str::to_owned)
    });
    format!("\n{}", output::table(["CONTROLLER", "ROLE", "STATE", "ADDRESS", "VERSIONS"], rows))
}

fn group_text(group: &ReplicaGroupStatus) -> String {
    let ReplicaGroupStatus { name, epoch, min_in_sync, .. } = group;
    let master = group.master.as_ref().map_or("no master".into(), |id| format!("master {id}"));
    let in_sync = group.in_sync.len();
    let mut text = format!(
        "Replica group {name}: {master}, epoch {epoch}, {in_sync} in sync (minimum {min_in_sync})\n"
    );
    if let Some(reason) = &group.trouble {
        text += &format!("Not serving: {reason}\n");
    }
    if let Some(reason) = group.waiting_for.as_ref().filter(|_| group.master.is_some()) {
        text += &format!("The election waits for: {reason}\n");
    }
    text += &settings::in_force_text(&group.settings);
    if let Some(summary) = group.summary {
        text += &summary_text(&summary);
    }
    text += &losses::to_text(group);
    text += &settings::alerts_text(&group.settings);
    let rows = group.brokers.iter().map(|broker| {
        let role = match &group.master {
            Some(master) if *master == broker.id => "master",
            _ if broker.observer => "observer",
            _ => "slave",
        };
        let in_sync = if group.in_sync.contains(&broker.id) { "yes" } else { "no" };
        let mut state = vec![if broker.live { "live" } else { "down" }];
        state.extend(broker.suspect.then_some("suspect"));
        state.extend(broker.damaged.then_some("damaged"));
        state.extend(broker.empty.then_some("empty"));
        state.extend(broker.disk_full.then_some("disk full"));
        state.extend(broker.disk_slow.then_some("disk slow"));
        state.extend((broker.corrupt_batches > 0).then_some("mending its log"));
        state.extend((broker.state_mismatches > 0).then_some("state differed"));
        let clock = broker.clock_ahead_ms.and_then(wrong_clock_text);
        state.extend(clock.as_deref());
        let lag = broker.lag_bytes.map_or("-".into(), output::size);
        let (state, versions) = (state.join(", "), versions_text(&broker.versions));
        [&broker.id, role, in_sync, &lag, &state, &broker.address, &broker.peer_address, &versions]
            .map(str::to_owned)
    });
    text + &output::table(
        ["BROKER", "ROLE", "IN SYNC", "LAG", "STATE", "ADDRESS", "PEER ADDRESS", "VERSIONS"],
        rows,
    )
}

/// A smaller difference may be the network's.
fn wrong_clock_text(ahead_ms: i64) -> Option<String> {
    let (seconds, way) =
        (ahead_ms.unsigned_abs() / 1000, if ahead_ms > 0 { "ahead" } else { "behind" });
    (seconds >= 2).then(|| format!("clock {seconds} s {way}"))
}

fn summary_text(summary: &Summary) -> String {
    let oldest = summary.oldest_undecided_at.map(|at| format!(" (the oldest {})", output::ago(at)));
    let mut text = format!(
        "Log: {}\nDuplicate window: {:.0?}\nWaiting: {}, {}{}\n",
        output::size(summary.log_bytes),
        summary.duplicate_window,
        output::count(summary.delayed_messages, "delayed message"),
        output::count(summary.undecided_transactions, "undecided transaction"),
        oldest.unwrap_or_default(),
    );
    if summary.expired_unread > 0 {
        text += &format!("Expired unread: {}\n", output::count(summary.expired_unread, "message"));
    }
    let alerts = [
        (summary.parked_keys, "parked key", "; see `gimbal group parked NAME`"),
        (
            summary.exhausted_transactions,
            "exhausted transaction",
            "; see `gimbal transaction list TOPIC --exhausted`",
        ),
        (
            summary.filter_mismatches,
            "subscription",
            " whose members have different filters; see `gimbal group describe NAME`",
        ),
    ];
    for (number, noun, rest) in alerts.into_iter().filter(|(number, ..)| *number > 0) {
        text += &format!("Alert: {}{rest}\n", output::count(number, noun));
    }
    text
}
