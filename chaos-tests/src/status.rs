//! What a cluster says about itself, and waiting for that to change.

use serde::Deserialize;

use crate::cluster::FIRST_GROUP;
use crate::{Cluster, commit_log, wait_for};

/// The output of `gimbal status --json`.
#[derive(Clone, Debug, Deserialize)]
pub struct Status {
    pub controller_leader: Option<u64>,
    pub replica_groups: Vec<GroupStatus>,
}

#[derive(Clone, Debug, Deserialize)]
pub struct GroupStatus {
    pub name: String,
    pub epoch: u32,
    pub master: Option<String>,
    pub in_sync: Vec<String>,
}

impl Cluster {
    /// Asks the brokers that are neither down nor paused.
    pub fn status(&self) -> Result<Status, String> {
        self.status_from(&self.answering_brokers())
    }

    pub fn status_from(&self, brokers: &[&str]) -> Result<Status, String> {
        let output = self.cli_through(brokers, &["status", "--json"], "");
        serde_json::from_str(&output.stdout).map_err(|error| format!("{error}: {output:?}"))
    }

    /// Waits until the replica group is as `wanted`, under a master that is neither down nor paused.
    #[track_caller]
    pub fn wait_for_group(
        &mut self,
        what: &str,
        wanted: impl Fn(&GroupStatus) -> bool,
    ) -> GroupStatus {
        self.wait_for_replica_group(FIRST_GROUP, what, wanted)
    }

    #[track_caller]
    pub fn wait_for_replica_group(
        &mut self,
        name: &str,
        what: &str,
        wanted: impl Fn(&GroupStatus) -> bool,
    ) -> GroupStatus {
        wait_for(what, || {
            self.assert_no_crash();
            let answering = self.answering_brokers();
            let rumour = self.group_from(name, &answering)?;
            let master = rumour.master.as_deref().filter(|master| answering.contains(master));
            // A broker that has just come back may be behind the times, so the master must agree.
            let group = self.group_from(name, &[master.ok_or_else(|| format!("{rumour:?}"))?])?;
            if group.master == rumour.master && wanted(&group) {
                Ok(group)
            } else {
                Err(format!("{group:?}"))
            }
        })
    }

    fn group_from(&mut self, name: &str, brokers: &[&str]) -> Result<GroupStatus, String> {
        let status = self.status_from(brokers)?;
        let seen = self.epochs_seen.entry(name.into()).or_default();
        let group = status.replica_groups.iter().find(|it| it.name == name && it.epoch >= *seen);
        let group = group.ok_or_else(|| format!("{name} has no epoch {seen}: {status:?}"))?;
        *seen = group.epoch;
        Ok(group.clone())
    }

    /// Returns the master's name.
    #[track_caller]
    pub fn wait_for_master(&mut self) -> &'static str {
        let group = self.wait_for_group("a master", |_| true);
        self.master_of(&group)
    }

    #[track_caller]
    pub fn wait_for_epoch_after(&mut self, epoch: u32) -> GroupStatus {
        self.wait_for_group(&format!("an epoch after {epoch}"), |group| group.epoch > epoch)
    }

    #[track_caller]
    pub fn wait_for_full_sync_set(&mut self) -> GroupStatus {
        self.wait_for_full_sync_set_of(FIRST_GROUP)
    }

    #[track_caller]
    pub fn wait_for_full_sync_set_of(&mut self, name: &str) -> GroupStatus {
        let brokers = self.candidates_of(name);
        self.wait_for_replica_group(name, "a full sync set", |group| {
            let is_ours = |member: &String| brokers.contains(&member.as_str());
            group.in_sync.len() == brokers.len() && group.in_sync.iter().all(is_ours)
        })
    }

    #[track_caller]
    pub fn wait_until_out_of_sync(&mut self, broker: &str) -> GroupStatus {
        self.wait_for_group(&format!("{broker} to leave the sync set"), |group| {
            group.in_sync.iter().all(|member| member != broker)
        })
    }

    /// Waits until every broker has the same segment files. Traffic must have stopped.
    #[track_caller]
    pub fn wait_for_identical_logs(&mut self) {
        let dirs: Vec<_> =
            self.brokers_of(FIRST_GROUP).iter().map(|broker| self.data_dir(broker)).collect();
        wait_for("identical logs", || {
            self.assert_no_crash();
            dirs.windows(2).try_for_each(|pair| commit_log::compare(&pair[0], &pair[1]))
        });
    }

    pub fn master_of(&self, group: &GroupStatus) -> &'static str {
        let mut brokers = self.brokers().into_iter();
        brokers.find(|broker| group.master.as_deref() == Some(broker)).expect("a master")
    }

    pub fn slaves_of(&self, group: &GroupStatus) -> Vec<&'static str> {
        let master = self.master_of(group);
        self.brokers_of(&group.name).into_iter().filter(|broker| *broker != master).collect()
    }

    /// Kills the master of a full sync set and waits for the next. Returns the one killed.
    #[track_caller]
    pub fn kill_master(&mut self) -> &'static str {
        let group = self.wait_for_full_sync_set();
        let master = self.master_of(&group);
        self.kill(master);
        self.wait_for_epoch_after(group.epoch);
        self.wait_until_out_of_sync(master);
        master
    }

    /// Starts a broker that has left the sync set, and waits until it is back in.
    #[track_caller]
    pub fn rejoin(&mut self, broker: &str) -> GroupStatus {
        self.start_node(broker);
        self.wait_for_full_sync_set()
    }
}
