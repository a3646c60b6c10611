//! Rebuilds the metadata of a cluster that has lost every controller, from what its brokers know.

use std::collections::{BTreeMap, BTreeSet};

use gimbal_proto::v1::{
    BrokerInfo, ClusterView, Failure, Recovery, Registration, ReplicaGroup, Testimony,
};

use super::{Metadata, refusal};

/// The lost controllers may have gone further than any broker here has heard.
const EPOCH_MARGIN: u32 = 1000;
const VERSION_MARGIN: u64 = 1 << 32;

impl Metadata {
    /// Whether no replica group has started under these controllers.
    pub fn is_unused(&self) -> bool {
        self.groups.values().all(|group| group.epoch == 0)
    }

    /// Each group is left without a master until all its witnesses have stopped writing.
    pub(super) fn recover(&mut self, view: &ClusterView) -> Result<(), Failure> {
        if !self.is_unused() {
            return Err(in_use());
        }
        (self.cluster_id, self.version) = (view.cluster_id, view.version.max(self.version + 1));
        self.catalog.restore(view);
        for found in &view.replica_groups {
            let group = self.groups.entry(found.name.clone()).or_default();
            (group.epoch, group.min_in_sync) = (found.epoch, found.min_in_sync);
            group.witnesses = ids(found).cloned().collect();
        }
        Ok(())
    }

    pub fn plan_recovery<'a>(
        &self,
        testimonies: impl Iterator<Item = &'a Testimony>,
    ) -> Result<Recovery, Failure> {
        if !self.is_unused() {
            return Err(in_use());
        }
        let (mut clusters, mut known, mut version) = (BTreeSet::new(), BTreeSet::new(), 0);
        let mut groups = BTreeMap::<String, ReplicaGroup>::new();
        let (mut topics, mut consumer_groups) = (Vec::new(), Vec::new());
        for Testimony { report, view } in testimonies {
            let (Some(report), Some(view)) = (report, view) else { continue };
            let Registration {
                cluster_id,
                replica_group: name,
                member,
                min_in_sync,
                lost_synced_data,
                ..
            } = report.registration.clone().unwrap_or_default();
            clusters.insert(cluster_id);
            let group = groups.entry(name.clone()).or_default();
            let listed =
                member.as_ref().and_then(|it| view.replica_group(&name)?.broker(&it.broker));
            let damaged = lost_synced_data || listed.is_some_and(|it| it.damaged);
            let epoch = view.replica_group(&name).map_or(0, |it| it.epoch).max(report.epoch);
            group.epoch = group.epoch.max(epoch.saturating_add(EPOCH_MARGIN));
            (group.name, group.min_in_sync) = (name, min_in_sync);
            group.brokers.push(BrokerInfo { member, damaged, ..BrokerInfo::default() });
            known.extend(view.replica_groups.iter().flat_map(ids));
            version = version.max(view.version);
            topics.extend(&view.topics);
            consumer_groups.extend(&view.consumer_groups);
        }
        let cluster_id = match Vec::from_iter(clusters)[..] {
            [only] => only,
            [] => {
                return Err(refusal(
                    "no broker of an earlier cluster has called; start the brokers with these \
                     controllers as --controllers, and try again",
                ));
            }
            _ => {
                return Err(refusal(
                    "brokers of several clusters have called; stop those that do not belong, and \
                     try again in ten seconds",
                ));
            }
        };
        topics.sort_by_key(|topic| (&topic.name, !topic.revision));
        topics.dedup_by_key(|topic| &topic.name);
        consumer_groups.sort_by_key(|group| (&group.name, !group.revision));
        consumer_groups.dedup_by_key(|group| &group.name);
        let revisions =
            topics.iter().map(|it| it.revision).chain(consumer_groups.iter().map(|it| it.revision));
        let version = revisions.fold(version, u64::max).saturating_add(VERSION_MARGIN);
        let is_present = |id: &String| groups.values().flat_map(ids).any(|it| it == id);
        let missing = known.into_iter().filter(|id| !is_present(id)).cloned().collect();
        let view = ClusterView {
            cluster_id,
            version,
            replica_groups: groups.into_values().collect(),
            topics: topics.into_iter().cloned().collect(),
            consumer_groups: consumer_groups.into_iter().cloned().collect(),
            ..ClusterView::default()
        };
        Ok(Recovery { view: Some(view), missing })
    }
}

fn ids(group: &ReplicaGroup) -> impl Iterator<Item = &String> {
    group.brokers.iter().filter_map(|info| Some(&info.member.as_ref()?.broker))
}

fn in_use() -> Failure {
    refusal(
        "these controllers already run a cluster, so there is nothing to recover; recovery is \
         for controllers that were all started on empty directories",
    )
}
