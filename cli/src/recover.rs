//! `gimbal recover`.

use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use gimbal_proto::limits::MAX_FRAME_BYTES;
use gimbal_proto::v1::controller_client::ControllerClient;
use gimbal_proto::v1::{RecoverRequest, Recovery, ReplicaGroup};
use serde_json::json;
use tokio::time::{Instant, sleep, timeout};
use tonic::Code;

use crate::output;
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

    /// Go ahead; without it, only show what the brokers know
    #[arg(long)]
    yes: bool,

    /// Print JSON, for scripts
    #[arg(long)]
    json: bool,
}

pub async fn run(Args { controllers, yes, json }: Args) -> Result<()> {
    let mut plan = call(&controllers.0, Vec::new()).await?;
    if yes {
        let groups = plan.view.iter().flat_map(|view| &view.replica_groups);
        plan = call(&controllers.0, groups.flat_map(witnesses).collect()).await?;
    }
    let (view, missing) = (plan.view.unwrap_or_default(), plan.missing);
    if json {
        let groups = view.replica_groups.iter();
        let groups = groups.map(|group| json!({ "name": group.name, "brokers": witnesses(group) }));
        return output::json(&json!({
            "recovered": yes,
            "replica_groups": Vec::from_iter(groups),
            "missing": missing,
            "topics": view.topics.len(),
            "consumer_groups": view.consumer_groups.len(),
        }));
    }
    let rows = view.replica_groups.iter().map(|group| {
        [group.name.clone(), witnesses(group).join(", "), (group.min_in_sync - 1).to_string()]
    });
    let mut text = output::table(["REPLICA GROUP", "BROKERS HEARD", "MAY BE MISSING"], rows);
    text += &format!(
        "\nThey know {} and {}.\n",
        output::count(view.topics.len() as u64, "topic"),
        output::count(view.consumer_groups.len() as u64, "consumer group"),
    );
    if !missing.is_empty() {
        text += &format!("Not heard from: {}.\n", output::escape(&missing.join(", ")));
    }
    text += if yes {
        "Recovered. Each group now elects its longest log; see `gimbal status`."
    } else {
        "Nothing was changed. If more brokers of a group are missing than the table allows, its \
         newest messages may be lost.\nRun this again with --yes to go ahead."
    };
    output::line(&text)
}

fn witnesses(group: &ReplicaGroup) -> Vec<String> {
    group.brokers.iter().filter_map(|info| Some(info.member.as_ref()?.broker.clone())).collect()
}

/// Only the leader answers.
async fn call(controllers: &[String], brokers: Vec<String>) -> Result<Recovery> {
    let deadline = Instant::now() + PATIENCE;
    while Instant::now() < deadline {
        for address in controllers {
            let ask = async {
                let client = ControllerClient::connect(format!("http://{address}")).await.ok()?;
                let request = RecoverRequest { brokers: brokers.clone() };
                Some(client.max_decoding_message_size(MAX_FRAME_BYTES).recover(request).await)
            };
            match timeout(CALL_TIMEOUT, ask).await {
                Ok(Some(Ok(reply))) => return Ok(reply.into_inner()),
                Ok(Some(Err(status))) if status.code() == Code::FailedPrecondition => {
                    return Err(anyhow!("{}", status.message()));
                }
                _ => {}
            }
        }
        sleep(RETRY_AFTER).await;
    }
    bail!("no controller leads at {}; start every one of them first", controllers.join(", "))
}
