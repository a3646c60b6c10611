//! Whether the log that a broker brings is one of the cluster's.

use gimbal_proto::v1::{ClusterView, Failure, RecoveredLog, Recovery, Report};

use super::recovery::EPOCH_MARGIN;
use super::{MAX_BROKERS, Metadata, refusal};

pub(crate) const OLD_COPY: &str = "it knows of changes that these controllers lack, as if they ran from an old copy of their data";
pub(crate) const REBUILD: &str = "start every controller on an empty directory, restart the brokers, \
                                  and run `gimbal recover`";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Standing {
    /// Its log is no obstacle to registering.
    Fits,
    /// Its log may be the only copy of what an operator is looking for. Says why it does not fit.
    AwaitsRecovery(&'static str),
    /// The controllers have gone back in time. To follow them would delete what they have forgotten.
    Ahead,
    /// A recovery has chosen another log, so it must set its own aside.
    Displaced,
    /// A recovery is about to elect among logs, and another directory has one under its id.
    AwaitsElection,
}

impl Metadata {
    /// `report` is the first of a stream.
    pub fn standing(&self, report: &Report) -> Standing {
        match self.standing_of_log(report) {
            Standing::Fits if self.is_behind(report) => Standing::Ahead,
            // Controllers that were never recovered have made every definition of their cluster.
            Standing::AwaitsRecovery(_) if self.deletions.is_none() && self.is_behind(report) => {
                Standing::Ahead
            }
            standing => standing,
        }
    }

    fn is_behind(&self, report: &Report) -> bool {
        let registration = report.registration.as_ref();
        let Some(registration) = registration.filter(|it| it.cluster_id == self.cluster_id) else {
            return false;
        };
        let group = self.groups.get(&registration.replica_group);
        let member = registration.member.as_ref();
        let is_in_later_epoch = group.zip(member).is_some_and(|(group, member)| {
            group.sync_set.contains(&member.into()) && report.epoch > group.epoch
        });
        // What it knows from before a recovery is of other controllers.
        let recovered_at = group.and_then(|it| it.recovered_log.as_ref()).map(|it| it.next_epoch);
        let newest = registration.newest_definition.as_ref();
        let newest = newest.filter(|it| Some(it.forced_epoch) >= recovered_at);
        is_in_later_epoch
            || newest.is_some_and(|it| it.revision > self.version || self.revisions.contradict(it))
    }

    fn standing_of_log(&self, report: &Report) -> Standing {
        let Some(registration) = &report.registration else { return Standing::Fits };
        let Some(member) = &registration.member else { return Standing::Fits };
        let is_foreign = ![0, self.cluster_id].contains(&registration.cluster_id);
        if self.displaced.contains(&member.directory) && (is_foreign || report.log_end > 0) {
            return Standing::Displaced;
        }
        if is_foreign {
            return Standing::AwaitsRecovery("its log is of another cluster");
        }
        let group = self.groups.get(&registration.replica_group);
        let registered = group.and_then(|it| it.brokers.get(&member.broker));
        let mut witnesses = group.iter().flat_map(|it| &it.witnesses);
        let witness = witnesses.find(|it| it.broker == member.broker);
        if registered.is_some_and(|it| it.process.directory == member.directory)
            || witness.is_some_and(|it| it.stands_for(&member.broker, member.directory))
        {
            return Standing::Fits;
        }
        if registration.restored && !registration.observer {
            return Standing::AwaitsRecovery("it was restored from a backup");
        }
        if report.log_end > 0 {
            if !self.knows_log(&registration.replica_group, report) {
                return Standing::AwaitsRecovery("these controllers have never known its log");
            }
            let recovered = group.and_then(|it| it.recovered_log.as_ref());
            if recovered.is_some_and(|it| may_hold_more(&member.broker, report, it)) {
                return Standing::AwaitsRecovery(
                    "its log may have messages that the recovered one lacks",
                );
            }
        }
        if witness.is_some() { Standing::AwaitsElection } else { Standing::Fits }
    }

    /// Whether the log was written in the epochs that the group has had since it started.
    pub(super) fn knows_log(&self, group: &str, report: &Report) -> bool {
        let Some(group) = self.groups.get(group) else { return false };
        (group.first_epoch.max(1)..=group.epoch).contains(&report.log_epoch)
    }

    /// Forgets the brokers of a group that has started, and has each set its log aside.
    pub(super) fn displace_group(&mut self, name: &str) {
        let Some(group) = self.groups.get_mut(name).filter(|it| it.epoch > 0) else { return };
        (group.master, group.first_epoch) = (None, 0);
        group.sync_set.clear();
        group.sync_set_version += 1;
        for broker in std::mem::take(&mut group.brokers).into_values() {
            self.displace(broker.process.directory);
        }
    }

    pub(super) fn displace(&mut self, directory: u64) {
        self.displaced.push(directory);
        self.displaced.drain(..self.displaced.len().saturating_sub(2 * MAX_BROKERS));
    }
}

/// Whether following the recovered log could cost this broker a message that was committed.
fn may_hold_more(broker: &str, report: &Report, recovered: &RecoveredLog) -> bool {
    if report.log_epoch >= recovered.next_epoch {
        return false;
    }
    // An earlier recovery lies between the two, and where that cut the log is not known.
    if report.log_epoch.saturating_add(EPOCH_MARGIN) <= recovered.log_epoch {
        return true;
    }
    let is_longer = (report.log_epoch, report.log_end) > (recovered.log_epoch, recovered.log_end);
    is_longer && !recovered.covered.iter().any(|id| id == broker)
}

/// Only one of two brokers with the same id could go on after the recovery.
pub(crate) fn check_ids_are_free(plan: &Recovery, running: &ClusterView) -> Result<(), Failure> {
    let live = running.replica_groups.iter().flat_map(|it| &it.brokers).filter(|info| info.live);
    for holder in live.filter_map(|info| info.member.as_ref()) {
        let mut groups = plan.view.iter().flat_map(|view| &view.replica_groups);
        let witness = groups.find_map(|it| it.broker(&holder.broker)?.member.as_ref());
        if witness.is_some_and(|it| it.directory != holder.directory) {
            return Err(refusal(format!(
                "broker {:?} waits with a log, and another broker runs under the same id; stop \
                 that other one, or restore with another --id, and try again",
                holder.broker
            )));
        }
    }
    Ok(())
}

/// Adds to a plan what it would cost the running cluster, of which `running` is the leader's view.
pub(crate) fn note_displaced(plan: &mut Recovery, running: &ClusterView) {
    let Some(recovered) = &plan.view else { return };
    let mut holding = Vec::new();
    for group in running.replica_groups.iter().filter(|it| it.epoch > 0) {
        let witnesses = recovered.replica_group(&group.name);
        if plan.is_partial && witnesses.is_none() {
            continue;
        }
        for info in group.brokers.iter().filter(|info| !info.empty) {
            let id = info.member.as_ref().map_or("", |member| &member.broker);
            // A backup was restored in its place.
            let is_replaced = !info.live && witnesses.is_some_and(|it| it.broker(id).is_some());
            if !is_replaced {
                plan.displaced.push(id.to_owned());
                holding.push(&group.name);
            }
        }
    }
    let passed_over = recovered.waiting_brokers.iter().filter_map(|it| it.member.as_ref());
    plan.displaced.extend(passed_over.map(|member| member.broker.clone()));
    for topic in &running.topics {
        if topic.replica_groups.iter().any(|name| holding.contains(&name)) {
            plan.displaced_topics.push(topic.name.clone());
        }
    }
}
