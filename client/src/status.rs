//! The state of the cluster's nodes.

use std::ops::RangeInclusive;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use gimbal_proto::v1::{self, ClusterView, Empty, Reply, Request, StatusQuery};

use crate::{
    Client, ControllerStatus, Election, Error, RefusedClient, Result, SecurityFile, SettingStatus,
};

impl Client {
    /// The cluster as the connected broker knows it.
    pub async fn status(&self) -> Result<ClusterStatus> {
        self.view(StatusQuery { without_catalog: true }).await.map(ClusterStatus::from_wire)
    }

    /// What the connected broker's process has used. To ask a certain broker, connect to it alone
    /// with [`with_discovery(false)`](crate::ClientBuilder::with_discovery).
    pub async fn usage(&self) -> Result<Usage> {
        match self.call(Request::Usage(Empty {})).await? {
            Reply::Usage(usage) => Ok(Usage {
                cpu: Duration::from_micros(usage.cpu_micros),
                own_memory_bytes: Some(usage.own_memory_bytes).filter(|&bytes| bytes > 0),
            }),
            _ => Err(Error::unreadable_answer()),
        }
    }

    /// Has the master that `group` shows finish its work and make way for `to`, or for any broker that
    /// is in sync. Gives the group as it is afterwards.
    pub async fn hand_over(
        &self,
        group: &ReplicaGroupStatus,
        to: Option<&str>,
    ) -> Result<ReplicaGroupStatus> {
        self.change_master(Request::Handover, group, to.unwrap_or_default()).await
    }

    /// Makes `to` master of a group that has no working one. **Whatever its log lacks is lost.**
    pub async fn force_election(
        &self,
        group: &ReplicaGroupStatus,
        to: &str,
    ) -> Result<ReplicaGroupStatus> {
        self.change_master(Request::ForceElection, group, to).await
    }

    async fn change_master(
        &self,
        request: fn(v1::Handover) -> Request,
        group: &ReplicaGroupStatus,
        to: &str,
    ) -> Result<ReplicaGroupStatus> {
        let handover =
            v1::Handover { replica_group: group.name.clone(), to: to.into(), epoch: group.epoch };
        let Reply::Status(view) = self.call(request(handover)).await? else {
            return Err(Error::unreadable_answer());
        };
        let after =
            view.replica_group(&group.name).cloned().ok_or_else(Error::unreadable_answer)?;
        Ok(ReplicaGroupStatus::from_wire(after))
    }

    pub(crate) async fn view(&self, query: StatusQuery) -> Result<ClusterView> {
        match self.call(Request::Status(query)).await? {
            Reply::Status(view) => Ok(view),
            _ => Err(Error::unreadable_answer()),
        }
    }
}

/// Who leads, and who follows.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ClusterStatus {
    /// Tells one cluster from another; 0 if the broker has not reached a controller yet.
    pub cluster_id: u64,
    /// The version of the formats and protocols that the cluster uses, if the broker knows it.
    pub format_version: Option<u32>,
    /// Absent when the controllers have no leader or cannot be reached.
    pub controller_leader: Option<u64>,
    /// Sorted by name.
    pub replica_groups: Vec<ReplicaGroupStatus>,
    /// Sorted by id.
    pub controllers: Vec<ControllerStatus>,
    /// The last 100, the oldest first.
    pub elections: Vec<Election>,
    /// Sorted by id.
    pub waiting_brokers: Vec<WaitingBroker>,
    /// Up to 100, as the masters that answered know them.
    pub refused_clients: Vec<RefusedClient>,
}

/// A broker that waits for an operator, with a log that may hold what the cluster lacks.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct WaitingBroker {
    /// The id.
    pub id: String,
    /// The replica group that it names.
    pub replica_group: String,
    /// Why it cannot just join.
    pub reason: String,
    /// What an operator can do about it.
    pub next_step: String,
}

impl WaitingBroker {
    fn from_wire(wire: v1::WaitingBroker) -> Self {
        let v1::WaitingBroker { member, replica_group, reason, next_step } = wire;
        Self { id: member.unwrap_or_default().broker, replica_group, reason, next_step }
    }
}

impl ClusterStatus {
    pub(crate) fn from_wire(view: ClusterView) -> Self {
        let groups = view.replica_groups.into_iter().map(ReplicaGroupStatus::from_wire);
        let waiting = view.waiting_brokers.into_iter().map(WaitingBroker::from_wire);
        Self {
            cluster_id: view.cluster_id,
            refused_clients: view
                .refused_clients
                .into_iter()
                .map(RefusedClient::from_wire)
                .collect(),
            waiting_brokers: waiting.collect(),
            format_version: view.format_version,
            controller_leader: view.controller_leader,
            replica_groups: groups.collect(),
            controllers: view.controllers.into_iter().map(ControllerStatus::from_wire).collect(),
            elections: view.elections.into_iter().map(Election::from_wire).collect(),
        }
    }
}

/// Brokers that share one log.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ReplicaGroupStatus {
    /// The name.
    pub name: String,
    /// Rises with each election; 0 before the first.
    pub epoch: u32,
    /// The master's id.
    pub master: Option<String>,
    /// The ids of the brokers that hold every committed message.
    pub in_sync: Vec<String>,
    /// With fewer brokers in sync, sends are refused.
    pub min_in_sync: u32,
    /// What the election waits for, while there is no working master.
    pub waiting_for: Option<String>,
    /// Why sends are not served, while they are not.
    pub trouble: Option<String>,
    /// Sorted by id.
    pub brokers: Vec<BrokerStatus>,
    /// Absent while the master does not answer.
    pub summary: Option<Summary>,
    /// Those that each broker has a flag for, and the group has only one of.
    pub settings: Vec<SettingStatus>,
    /// The last 20 that damage has taken, the oldest first.
    pub lost_messages: Vec<LostMessage>,
}

/// What a replica group's log adds up to.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Summary {
    /// How far back a repeated send is recognised.
    pub duplicate_window: Duration,
    /// Messages that are not due yet.
    pub delayed_messages: u64,
    /// Transactions that wait for a decision.
    pub undecided_transactions: u64,
    /// Transactions that ran out of checks and wait for an operator.
    pub exhausted_transactions: u64,
    /// Keys that wait for an operator, over all consumer groups.
    pub parked_keys: u64,
    /// Pairs of consumer group and topic whose live members have different filters.
    pub filter_mismatches: u64,
    /// When the oldest undecided transaction was stored.
    pub oldest_undecided_at: Option<SystemTime>,
    /// Messages that expired: once for each group that missed one, or once if no group read its topic.
    pub expired_unread: u64,
    /// The size of the retained log.
    pub log_bytes: u64,
    /// Messages that were damaged on every replica.
    pub lost_messages: u64,
}

/// A message that was damaged on every replica, and has been given up.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct LostMessage {
    /// Absent for a delayed message whose record was destroyed too.
    pub topic: Option<String>,
    /// Absent for a delayed or half message.
    pub queue: Option<u32>,
    /// Absent for a delayed or half message.
    pub offset: Option<u64>,
    /// When a delayed message was due.
    pub due_at: Option<SystemTime>,
    /// Where its record lay in the replica group's log.
    pub position: u64,
    /// When it was given up.
    pub lost_at: SystemTime,
}

impl LostMessage {
    fn from_wire(lost: v1::LostMessage) -> Self {
        let time = |ms| UNIX_EPOCH + Duration::from_millis(ms);
        Self {
            topic: lost.topic,
            queue: lost.queue,
            offset: lost.offset,
            due_at: lost.due_at_ms.map(time),
            position: lost.position,
            lost_at: time(lost.lost_at_ms),
        }
    }
}

impl ReplicaGroupStatus {
    fn from_wire(group: v1::ReplicaGroup) -> Self {
        let mut in_sync: Vec<_> = group.sync_set.into_iter().map(|it| it.broker).collect();
        in_sync.sort();
        Self {
            name: group.name,
            epoch: group.epoch,
            master: group.master.map(|member| member.broker),
            in_sync,
            min_in_sync: group.min_in_sync,
            waiting_for: Some(group.waiting_for).filter(|reason| !reason.is_empty()),
            trouble: Some(group.trouble).filter(|reason| !reason.is_empty()),
            brokers: group.brokers.into_iter().map(BrokerStatus::from_wire).collect(),
            settings: group.settings.into_iter().map(SettingStatus::from_wire).collect(),
            lost_messages: group.lost_messages.into_iter().map(LostMessage::from_wire).collect(),
            summary: group.summary.map(|summary| Summary {
                duplicate_window: Duration::from_millis(summary.duplicate_window_ms),
                delayed_messages: summary.delayed_messages,
                undecided_transactions: summary.undecided_transactions,
                exhausted_transactions: summary.exhausted_transactions,
                parked_keys: summary.parked_keys,
                filter_mismatches: summary.filter_mismatches,
                oldest_undecided_at: summary
                    .oldest_undecided_at_ms
                    .map(|ms| UNIX_EPOCH + Duration::from_millis(ms)),
                expired_unread: summary.expired_unread,
                log_bytes: summary.log_bytes,
                lost_messages: summary.lost_messages,
            }),
        }
    }
}

/// A broker as it last registered.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct BrokerStatus {
    /// The id.
    pub id: String,
    /// Tells one of its data directories from another.
    pub directory: u64,
    /// Changes each time its process starts.
    pub incarnation: u64,
    /// Where clients reach it.
    pub address: String,
    /// Where other brokers reach it.
    pub peer_address: String,
    /// The format versions that it can run, if the cluster tells.
    pub versions: Option<RangeInclusive<u32>>,
    /// The controllers hear from it.
    pub live: bool,
    /// It follows the log, and never joins the sync set.
    pub observer: bool,
    /// It stopped uncleanly and has not caught up since.
    pub suspect: bool,
    /// It may have lost fsynced writes and has not caught up since.
    pub damaged: bool,
    /// It is live, and has no log.
    pub empty: bool,
    /// How many bytes of the log it is behind; absent unless it is or follows the master.
    pub lag_bytes: Option<u64>,
    /// It has no room for further sends.
    pub disk_full: bool,
    /// Its syncs take over 400 ms.
    pub disk_slow: bool,
    /// Batches of its log that are found corrupt and not mended yet.
    pub corrupt_batches: u32,
    /// How often its state has differed from the master's since its process started.
    pub state_mismatches: u32,
    /// How far its clock is ahead of the time that its replica group uses; negative if it is behind.
    pub clock_ahead_ms: Option<i64>,
    /// Its keys, secrets and certificate; empty while it is not live.
    pub security_files: Vec<SecurityFile>,
}

impl BrokerStatus {
    fn from_wire(info: v1::BrokerInfo) -> Self {
        let member = info.member.unwrap_or_default();
        let condition = info.condition.unwrap_or_default();
        Self {
            id: member.broker,
            directory: member.directory,
            incarnation: member.incarnation,
            address: info.client_address,
            peer_address: info.peer_address,
            versions: info.versions.map(|it| it.oldest..=it.newest),
            live: info.live,
            observer: info.observer,
            suspect: info.suspect,
            damaged: info.damaged,
            empty: info.empty,
            lag_bytes: info.condition.map(|it| it.lag_bytes),
            disk_full: condition.disk_full,
            disk_slow: condition.disk_slow,
            corrupt_batches: condition.corrupt_batches,
            state_mismatches: condition.state_mismatches,
            clock_ahead_ms: condition.clock_ahead_ms,
            security_files: info.security_files.into_iter().map(SecurityFile::from_wire).collect(),
        }
    }
}

/// What one broker's process has used since it started.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Usage {
    /// User and system time together.
    pub cpu: Duration,
    /// Resident memory without the page cache, where the system tells.
    pub own_memory_bytes: Option<u64>,
}
