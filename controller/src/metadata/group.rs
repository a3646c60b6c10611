use std::collections::{BTreeMap, BTreeSet};

use gimbal_planted::Bug;
use gimbal_proto::v1::{
    BrokerInfo, Failure, Flag, Member, RecoveredLog, ReplicaGroup, VersionRange,
};

use super::{Election, refusal};

/// A replica group: its master, epoch and sync set.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Group {
    pub number: u32,
    /// 0 until the group starts.
    pub epoch: u32,
    /// The epoch in which it started with empty logs; 0 if that is not known.
    pub first_epoch: u32,
    /// The last one whose master an operator or a recovery chose.
    pub forced_epoch: u32,
    /// Always a registered process.
    pub master: Option<Process>,
    pub sync_set_version: u64,
    pub sync_set: BTreeSet<Replica>,
    /// The value in force.
    pub min_in_sync: u32,
    /// What it was when the brokers last agreed. No one broker can take it below this.
    pub agreed_min_in_sync: u32,
    pub brokers: BTreeMap<String, Broker>,
    /// After a recovery the sync set is unknown, so the longest log of these brokers is elected.
    /// Version 1 did not note their directories, and has 0 for each.
    pub witnesses: BTreeSet<Replica>,
    /// What the last recovery went on from.
    pub recovered_log: Option<RecoveredLog>,
}

/// A broker as it last registered.
#[derive(Clone, Debug, PartialEq)]
pub struct Broker {
    pub process: Process,
    pub client_address: String,
    pub peer_address: String,
    /// Empty if it serves no classic clients.
    pub remoting_address: String,
    /// It may have lost writes that it had not fsynced.
    pub suspect: bool,
    /// It may have lost writes that it had fsynced.
    pub damaged: bool,
    /// It follows the log, and has no part in commits or elections.
    pub observer: bool,
    pub versions: VersionRange,
    /// Empty if it has not started since the upgrade from version 1.
    pub flags: Vec<Flag>,
    /// This process joined during a recovery, which forgets the brokers that might not agree with it.
    pub recovered: bool,
}

/// A broker's data directory, which is what belongs to a sync set.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Replica {
    pub broker: String,
    pub directory: u64,
}

/// One run of a broker, which is what is elected.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Process {
    pub broker: String,
    pub directory: u64,
    pub incarnation: u64,
}

impl Group {
    /// The sync-set members that still have the directory with which they joined.
    pub fn members(&self) -> impl Iterator<Item = &Broker> {
        self.sync_set.iter().filter_map(|replica| self.holder_of(replica))
    }

    /// The brokers that may be in the sync set.
    pub fn participants(&self) -> impl Iterator<Item = &Broker> {
        self.brokers.values().filter(|broker| !broker.observer)
    }

    /// From a recovery until its election.
    pub(super) fn is_recovering(&self) -> bool {
        !self.witnesses.is_empty() || self.epoch > 0 && self.sync_set.is_empty()
    }

    pub(super) fn start(
        &mut self,
        master: &Process,
        members: &[Process],
        after_epoch: u32,
    ) -> Result<(), Failure> {
        let sync_set = members.iter().map(Process::replica).collect();
        let still_holds = self.epoch == 0
            && members.contains(master)
            && members.iter().all(|member| self.registered(member).is_some_and(|it| !it.observer))
            && self.is_large_enough(&sync_set);
        if !still_holds {
            return Err(overtaken());
        }
        (self.epoch, self.sync_set) = (after_epoch, sync_set);
        // Nothing was ever written, so nothing can have been lost.
        members.iter().for_each(|member| self.vouch_for(member));
        self.open_epoch(master);
        Ok(())
    }

    pub(super) fn elect(&mut self, election: &Election) -> Result<(), Failure> {
        let candidate = &election.candidate;
        let still_holds = (self.epoch, self.sync_set_version)
            == (election.epoch, election.sync_set_version)
            && (self.sync_set.contains(&candidate.replica()) || Bug::ElectNonMember.is_planted())
            && self.registered(candidate).is_some_and(|broker| {
                !broker.damaged
                    && !broker.observer
                    && broker.suspect == election.candidate_is_suspect
            });
        if !still_holds {
            return Err(overtaken());
        }
        if let Some(old) = &self.master
            && election.old_master_is_gone
            && old != candidate
        {
            let mut rest = self.sync_set.clone();
            rest.remove(&old.replica());
            if self.is_large_enough(&rest) {
                self.sync_set = rest;
            }
        }
        self.vouch_for(candidate);
        self.open_epoch(candidate);
        Ok(())
    }

    /// The others may hold what it lacks, and so must join anew.
    pub(super) fn force(&mut self, epoch: u32, broker: &str) -> Result<(), Failure> {
        let chosen = self.brokers.get(broker).filter(|_| epoch == self.epoch && epoch > 0);
        let process = chosen.ok_or_else(overtaken)?.process.clone();
        self.sync_set = [process.replica()].into();
        self.witnesses.clear();
        self.vouch_for(&process);
        self.open_epoch(&process);
        Ok(())
    }

    /// The compare-and-set of a sync-set change. After it, no copy of the request can win.
    pub(super) fn claim_version(&mut self, epoch: u32, version: u64) -> Result<(), Failure> {
        if (epoch, version) != (self.epoch, self.sync_set_version) {
            return Err(refusal(format!(
                "the change is for epoch {epoch} and sync-set version {version}, but the group is \
                 at epoch {} and version {}",
                self.epoch, self.sync_set_version
            )));
        }
        if self.master.is_none() {
            return Err(refusal(format!("epoch {epoch} has no master to change its sync set")));
        }
        self.sync_set_version += 1;
        Ok(())
    }

    pub(super) fn replace_sync_set(&mut self, members: &[Member]) -> Result<(), Failure> {
        let members: Vec<Process> = members.iter().map(Process::from).collect();
        let proposed: BTreeSet<Replica> = members.iter().map(Process::replica).collect();
        if !self.master.as_ref().is_some_and(|master| proposed.contains(&master.replica())) {
            return Err(refusal("a sync set must include the master"));
        }
        if !self.is_large_enough(&proposed) {
            return Err(refusal(format!("a sync set needs at least {} brokers", self.min_in_sync)));
        }
        let mut added = proposed.difference(&self.sync_set);
        if let Some(Replica { broker, .. }) = added.find(|it| self.holder_of(it).is_none()) {
            return Err(refusal(format!(
                "broker {broker:?} cannot join the sync set: it is not registered with that data \
                 directory"
            )));
        }
        let is_observer = |it: &&Replica| self.holder_of(it).is_some_and(|it| it.observer);
        if let Some(it) = proposed.difference(&self.sync_set).find(is_observer) {
            return Err(refusal(format!("observer {:?} cannot join the sync set", it.broker)));
        }
        self.sync_set = proposed;
        members.iter().for_each(|member| self.vouch_for(member));
        Ok(())
    }

    /// The version rises with the set, so no change that the master has proposed can still win.
    pub(super) fn forget(&mut self, broker: &str) {
        self.brokers.remove(broker);
        self.witnesses.retain(|witness| witness.broker != broker);
        self.master.take_if(|master| master.broker == broker);
        if self.sync_set.iter().any(|replica| replica.broker == broker) {
            self.sync_set.retain(|replica| replica.broker != broker);
            self.sync_set_version += 1;
        }
        self.settle_min_in_sync();
    }

    pub(crate) fn view(&self, name: &str) -> ReplicaGroup {
        let info = |broker: &Broker| BrokerInfo {
            member: Some(Member::from(&broker.process)),
            client_address: broker.client_address.clone(),
            peer_address: broker.peer_address.clone(),
            remoting_address: broker.remoting_address.clone(),
            suspect: broker.suspect,
            damaged: broker.damaged,
            observer: broker.observer,
            versions: Some(broker.versions),
            flags: broker.flags.clone(),
            recovered: broker.recovered,
            ..BrokerInfo::default()
        };
        ReplicaGroup {
            name: name.to_owned(),
            number: self.number,
            epoch: self.epoch,
            forced_epoch: self.forced_epoch,
            master: self.master.as_ref().map(Member::from),
            sync_set_version: self.sync_set_version,
            sync_set: self.sync_set.iter().map(Member::from).collect(),
            min_in_sync: self.min_in_sync,
            agreed_min_in_sync: self.agreed_min_in_sync,
            brokers: self.brokers.values().map(info).collect(),
            ..ReplicaGroup::default()
        }
    }

    fn open_epoch(&mut self, master: &Process) {
        self.epoch += 1;
        self.sync_set_version += 1;
        self.master = Some(master.clone());
    }

    /// Has no effect if the broker has restarted since.
    fn vouch_for(&mut self, process: &Process) {
        if let Some(broker) = self.brokers.get_mut(&process.broker)
            && broker.process == *process
        {
            broker.suspect = false;
            broker.damaged = false;
        }
    }

    pub(super) fn is_large_enough(&self, sync_set: &BTreeSet<Replica>) -> bool {
        count_brokers(sync_set) >= self.min_in_sync as usize
    }

    pub(super) fn brokers_in_sync(&self) -> usize {
        count_brokers(&self.sync_set)
    }

    fn holder_of(&self, replica: &Replica) -> Option<&Broker> {
        self.brokers.get(&replica.broker).filter(|it| it.process.directory == replica.directory)
    }

    fn registered(&self, process: &Process) -> Option<&Broker> {
        self.brokers.get(&process.broker).filter(|broker| broker.process == *process)
    }
}

/// A broker's old and new directory count as one.
fn count_brokers(sync_set: &BTreeSet<Replica>) -> usize {
    BTreeSet::from_iter(sync_set.iter().map(|replica| &replica.broker)).len()
}

pub(crate) fn out_of_epochs(group: &str) -> String {
    format!(
        "replica group {group} has reached the last epoch, {}, and can elect no other master; move \
         its topics to a new cluster",
        u32::MAX
    )
}

fn overtaken() -> Failure {
    refusal("the replica group changed after the election was decided")
}

impl Replica {
    /// Whether this witness is that broker, on that directory.
    pub(crate) fn stands_for(&self, broker: &str, directory: u64) -> bool {
        self.broker == broker && [0, directory].contains(&self.directory)
    }
}

impl From<&Member> for Replica {
    fn from(member: &Member) -> Self {
        Self { broker: member.broker.clone(), directory: member.directory }
    }
}

impl Process {
    pub fn replica(&self) -> Replica {
        Replica { broker: self.broker.clone(), directory: self.directory }
    }
}

impl From<&Member> for Process {
    fn from(member: &Member) -> Self {
        let Member { broker, directory, incarnation } = member.clone();
        Self { broker, directory, incarnation }
    }
}

impl From<&Replica> for Member {
    fn from(replica: &Replica) -> Self {
        Self { broker: replica.broker.clone(), directory: replica.directory, incarnation: 0 }
    }
}

impl From<&Process> for Member {
    fn from(process: &Process) -> Self {
        let Process { broker, directory, incarnation } = process.clone();
        Self { broker, directory, incarnation }
    }
}
