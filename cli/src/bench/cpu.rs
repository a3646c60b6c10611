//! The CPU time that all brokers spend during a run.

use std::time::Duration;

use anyhow::Result;
use futures_util::future::join_all;
use gimbal_client::{BrokerStatus, Client, Usage};

use crate::connect::ClientArgs;

const ASK_TIMEOUT: Duration = Duration::from_secs(2);

pub struct CpuMeter<'a> {
    args: &'a ClientArgs,
    client: Client,
    before: Vec<Reading>,
}

struct Reading {
    broker: BrokerStatus,
    usage: Option<Usage>,
}

pub struct BrokerCost {
    pub id: String,
    /// Absent if the broker was out of reach at either end, or restarted in between.
    pub cpu: Option<Duration>,
    pub own_memory_bytes: Option<u64>,
}

impl<'a> CpuMeter<'a> {
    pub async fn start(client: &Client, args: &'a ClientArgs) -> Result<Self> {
        Ok(Self { args, client: client.clone(), before: read_all(client, args).await? })
    }

    pub async fn finish(self) -> Vec<BrokerCost> {
        let after = read_all(&self.client, self.args).await.unwrap_or_default();
        let costs = self.before.into_iter().map(|before| {
            let same_process = |it: &&Reading| it.broker.incarnation == before.broker.incarnation;
            let usage = after.iter().find(same_process).and_then(|after| after.usage);
            BrokerCost {
                id: before.broker.id,
                cpu: usage
                    .zip(before.usage)
                    .and_then(|(end, start)| end.cpu.checked_sub(start.cpu)),
                own_memory_bytes: usage.and_then(|usage| usage.own_memory_bytes),
            }
        });
        costs.collect()
    }
}

async fn read_all(client: &Client, args: &ClientArgs) -> Result<Vec<Reading>> {
    let groups = client.status().await?.replica_groups;
    let brokers: Vec<_> = groups.into_iter().flat_map(|group| group.brokers).collect();
    // A lone broker may advertise an address that does not work from here.
    let alone = brokers.len() == 1;
    let readings = brokers.into_iter().map(|broker| async move {
        let usage =
            if alone { client.usage().await.ok() } else { ask(&broker.address, args).await.ok() };
        Reading { broker, usage }
    });
    Ok(join_all(readings).await)
}

async fn ask(address: &str, args: &ClientArgs) -> Result<Usage> {
    let builder = args.builder([address])?.with_discovery(false).with_timeout(ASK_TIMEOUT);
    Ok(builder.connect().await?.usage().await?)
}
