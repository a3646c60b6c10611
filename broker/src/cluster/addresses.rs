//! Where a broker looks for the controllers' leader.

use std::path::PathBuf;
use std::sync::Arc;

use gimbal_proto::v1::{BrokerInfo, ClusterView, Definition, Member, ReplicaGroup};
use gimbal_store::Bearings;
use tokio::sync::watch;
use tokio::task::spawn_blocking;
use tonic::transport::Endpoint;

use super::Views;
use crate::BrokerError;

/// The controllers of the settings, and those that were added to the cluster later.
#[derive(Clone)]
pub(super) struct Addresses {
    configured: Arc<[String]>,
    data_dir: Arc<PathBuf>,
    bearings: watch::Sender<Bearings>,
}

impl Addresses {
    pub fn new(configured: &[String], data_dir: PathBuf) -> Result<Self, BrokerError> {
        if let Some(address) = configured.iter().find(|address| endpoint(address).is_none()) {
            let problem = format!("{address:?} in --controllers is no address; give host:port");
            return Err(BrokerError::Stopped(problem));
        }
        if configured.is_empty() {
            return Err(BrokerError::Stopped(
                "--controllers is empty; give host:port of each".into(),
            ));
        }
        let bearings = watch::Sender::new(Bearings::load(&data_dir));
        Ok(Self { configured: configured.into(), data_dir: Arc::new(data_dir), bearings })
    }

    pub fn endpoints(&self) -> Vec<Endpoint> {
        let bearings = self.bearings.borrow();
        let added = bearings.added_controllers.iter().filter(|it| !self.configured.contains(it));
        self.configured.iter().chain(added).filter_map(|address| endpoint(address)).collect()
    }

    /// What the broker remembers of its replica group from before it started.
    pub fn remembered_group(&self, name: &str) -> Option<ReplicaGroup> {
        let bearings = self.bearings.borrow();
        let info = |id: &String| BrokerInfo {
            member: Some(Member { broker: id.clone(), ..Member::default() }),
            ..BrokerInfo::default()
        };
        Some(ReplicaGroup {
            name: name.to_owned(),
            number: bearings.replica_group_number?,
            brokers: bearings.brokers.iter().map(info).collect(),
            ..ReplicaGroup::default()
        })
    }

    pub fn newest_definition(&self) -> Option<Definition> {
        let bearings = self.bearings.borrow();
        let (revision, name) = bearings.newest_definition.clone()?;
        Some(Definition { name, revision, forced_epoch: bearings.forced_epoch })
    }

    /// Each controller names the added ones. It may be behind, so none is dropped until a view says so.
    pub fn take_hint(&self, added: &[String]) {
        for address in added {
            self.bearings.send_modify(|Bearings { added_controllers: known, .. }| {
                if !known.iter().any(|it| it == address) {
                    known.push(address.to_owned());
                }
            });
        }
    }

    /// Follows the views, and keeps on disk what a restart needs of them.
    pub fn learn(
        &self,
        replica_group: String,
        mut views: Views,
    ) -> impl Future<Output = ()> + use<> {
        let Self { data_dir, bearings, .. } = self.clone();
        let mut saved = bearings.borrow().clone();
        async move {
            while views.changed().await.is_ok() {
                let seen = bearings_in(&views.borrow_and_update(), &replica_group);
                bearings.send_replace(seen.clone());
                if seen == saved {
                    continue;
                }
                let data_dir = data_dir.clone();
                let saving = spawn_blocking(move || seen.save(&data_dir).map(|()| seen));
                match saving.await {
                    Ok(Ok(seen)) => saved = seen,
                    Ok(Err(error)) => {
                        tracing::warn!(%error, "cannot write cluster.json; keep --controllers current")
                    }
                    Err(_stopping) => return,
                }
            }
        }
    }
}

fn bearings_in(view: &ClusterView, replica_group: &str) -> Bearings {
    let added = view.controllers.iter().filter(|controller| controller.added);
    let group = view.replica_group(replica_group);
    let participants = group.iter().flat_map(|it| &it.brokers).filter(|info| !info.observer);
    let topics = view.topics.iter().map(|it| (it.revision, &it.name));
    let newest = topics.chain(view.consumer_groups.iter().map(|it| (it.revision, &it.name))).max();
    Bearings {
        newest_definition: newest.map(|(revision, name)| (revision, name.clone())),
        forced_epoch: group.map_or(0, |group| group.forced_epoch),
        replica_group_number: group.map(|group| group.number),
        brokers: participants.filter_map(|info| Some(info.member.clone()?.broker)).collect(),
        added_controllers: added.map(|controller| controller.address.clone()).collect(),
    }
}

fn endpoint(address: &str) -> Option<Endpoint> {
    Endpoint::from_shared(format!("http://{address}")).ok()
}
