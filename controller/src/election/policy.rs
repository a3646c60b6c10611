//! The election rules, for one replica group at one moment.

use std::cmp::Reverse;
use std::time::Duration;

use super::roster::{Presence, Roster, shows_progress, shows_stall};
use super::{GRACE, Liveness, PATIENCE, SYNCS_PER_COMMIT, TAKEOVER, Verdict};
use crate::metadata::{Broker, Command, Election, Group, Metadata, Note, Process, Replica};
use gimbal_planted::Bug;
use gimbal_proto::v1::{MasterLoss, Report};

const OPERATOR: &str = "an operator's `gimbal force-election` or restore";

pub(super) struct Situation<'a> {
    pub metadata: &'a Metadata,
    pub name: &'a str,
    pub group: &'a Group,
    pub roster: &'a Roster,
    pub now: Duration,
}

#[derive(Debug)]
pub(super) struct Timers {
    epoch: u32,
    epoch_seen_at: Duration,
    /// Since when suspect members have been the only ones to choose from.
    only_suspects_since: Option<Duration>,
}

impl Timers {
    pub fn new(epoch: u32, now: Duration) -> Self {
        Self { epoch, epoch_seen_at: now, only_suspects_since: None }
    }
}

/// Why a group wants a new master.
#[derive(Clone, Copy, PartialEq)]
enum Doubt {
    Restarted,
    Disconnected,
    Silent,
    Stalled,
    Resigned,
}

impl Situation<'_> {
    pub fn judge(&self, timers: &mut Timers) -> Verdict {
        if timers.epoch != self.group.epoch {
            *timers = Timers::new(self.group.epoch, self.now);
        }
        let only_suspects_since = timers.only_suspects_since.take().unwrap_or(self.now);
        if self.group.epoch == 0 {
            return self.start();
        }
        if !self.group.witnesses.is_empty() {
            return self.conclude_recovery();
        }
        if let Some(successor) = self.successor() {
            return self.elect(successor, Doubt::Resigned, "a healthy member");
        }
        let Some(doubt) = self.doubt(self.now.saturating_sub(timers.epoch_seen_at)) else {
            return Verdict::Keep;
        };
        if doubt != Doubt::Restarted && self.is_vetoed() {
            return Verdict::Keep;
        }
        if doubt == Doubt::Stalled {
            return self.replace_stalled_master();
        }
        if let Some(candidate) = self.longest(|member| !member.suspect) {
            if let Some(member) = self.awaited_member() {
                return Verdict::Wait(format!(
                    "{} to reach the controllers",
                    member.process.broker
                ));
            }
            return self.elect(candidate, doubt, "the healthy member with the longest log");
        }
        let Some(candidate) = self.longest(|_| true) else { return self.wait_for_any_member() };
        timers.only_suspects_since = Some(only_suspects_since);
        self.elect_suspect(candidate, doubt, self.now.saturating_sub(only_suspects_since))
    }

    fn start(&self) -> Verdict {
        let members: Vec<Process> = self
            .live_slaves()
            .filter(|(_, presence)| presence.report.log_end == 0)
            .map(|(broker, _)| broker.process.clone())
            .collect();
        let (have, need) = (members.len(), self.group.min_in_sync as usize);
        if have < need {
            return Verdict::Wait(format!(
                "more brokers, since the group starts with {need} live ones and has {have}"
            ));
        }
        let master = members[0].clone();
        let reason = format!("the group starts with empty logs, led by {}", master.broker);
        let (group, note) = (self.name.to_owned(), Note::default());
        let command = Command::Start { group, master, members, note };
        Verdict::Propose { command, reason }
    }

    /// A witness that reports the new epoch has stopped writing, so its log's end is final.
    fn conclude_recovery(&self) -> Verdict {
        let epoch = self.group.epoch;
        let log_of = |witness: &Replica| {
            let process = &self.group.brokers.get(&witness.broker)?.process;
            let report = &self.roster.live(process, self.now)?.report;
            let is_witness = witness.stands_for(&process.broker, process.directory);
            (is_witness && report.epoch == epoch).then_some((report.log_epoch, report.log_end))
        };
        let witnesses = self.group.witnesses.iter();
        if let Some(Replica { broker, .. }) = witnesses.clone().find(|it| log_of(it).is_none()) {
            return Verdict::Wait(format!("{broker} to report: a recovery elects the longest log"));
        }
        let longest = witnesses.min_by_key(|it| Reverse(log_of(it))).expect("there is one");
        let broker = longest.broker.clone();
        let reason = format!("the controllers were recovered; chose {broker}: the longest log");
        let (group, note) = (self.name.to_owned(), Note::default());
        Verdict::Propose { command: Command::Force { group, epoch, broker, note }, reason }
    }

    fn doubt(&self, epoch_age: Duration) -> Option<Doubt> {
        let Some(master) = &self.group.master else { return Some(Doubt::Restarted) };
        if let Some(Presence { report, .. }) = self.roster.live(master, self.now) {
            let has_taken_over = report.epoch == self.group.epoch;
            let is_stalled = if has_taken_over {
                shows_stall(report, self.allowance_ms())
            } else {
                epoch_age > TAKEOVER.saturating_add(Duration::from_millis(self.allowance_ms()))
            };
            return is_stalled.then_some(Doubt::Stalled);
        }
        if self.roster.presence(master).is_some_and(|presence| presence.stream_broke) {
            return Some(Doubt::Disconnected);
        }
        // The slaves have watched it for longer than a new leader has, so their word needs no grace.
        let is_reported = |loss: MasterLoss| {
            self.followers().any(|report| report.master_loss == Some(loss.into()))
        };
        if is_reported(MasterLoss::Refused) {
            return Some(Doubt::Disconnected);
        }
        let is_gone = self.roster.liveness(master, self.now) == Liveness::Gone;
        (is_gone && epoch_age >= GRACE || is_reported(MasterLoss::Silent)).then_some(Doubt::Silent)
    }

    /// What the master is excused because a group without it would be as slow. That group would need
    /// `min-in-sync` brokers and could take the fastest, but its master must be a healthy member.
    fn allowance_ms(&self) -> u64 {
        let mut syncs_ms = Vec::from_iter(self.live_slaves().map(|(_, it)| it.report.sync_ms));
        syncs_ms.sort_unstable();
        syncs_ms.truncate(self.group.min_in_sync as usize);
        let successors = self.live_slaves().filter(|(slave, _)| {
            !slave.suspect && self.undamaged_members().any(|it| it.process == slave.process)
        });
        let successor_ms = successors.map(|(_, it)| it.report.sync_ms).min();
        let slowest_ms = syncs_ms.pop().max(successor_ms).unwrap_or(0);
        slowest_ms.saturating_mul(SYNCS_PER_COMMIT)
    }

    /// A member that may be about to reach a new leader, and without which the next master could not
    /// commit. Elected before, that master would first wait in vain for the old one.
    fn awaited_member(&self) -> Option<&Broker> {
        if self.can_commit_without_master() {
            return None;
        }
        let mut slaves = self.undamaged_members().filter(|member| !self.is_master(member));
        slaves.find(|it| self.roster.liveness(&it.process, self.now) == Liveness::Unknown)
    }

    fn can_commit_without_master(&self) -> bool {
        let is_live = |it: &&Broker| self.roster.live(&it.process, self.now).is_some();
        let rest = self.group.members().filter(|it| !self.is_master(it)).filter(is_live);
        rest.count() >= self.group.min_in_sync as usize
    }

    /// Who takes over from a master that asks to be replaced.
    fn successor(&self) -> Option<&Broker> {
        let report = &self.roster.live(self.group.master.as_ref()?, self.now)?.report;
        let wanted = report.resigns_for.as_ref().filter(|_| report.epoch == self.group.epoch)?;
        let is_wanted = |member: &Broker| wanted.is_empty() || *wanted == member.process.broker;
        self.longest(|member| is_wanted(member) && !member.suspect && !self.is_master(member))
    }

    fn is_vetoed(&self) -> bool {
        let allowance_ms = self.allowance_ms();
        self.followers().any(|report| shows_progress(report, allowance_ms))
    }

    /// The reports of the live slaves that are in the group's epoch.
    fn followers(&self) -> impl Iterator<Item = &Report> {
        let reports = self.live_slaves().map(|(_, presence)| &presence.report);
        reports.filter(|report| report.epoch == self.group.epoch)
    }

    fn replace_stalled_master(&self) -> Verdict {
        // A master stalls when its slaves are away. One that has only just come back is no sign
        // that the fault lies with the master.
        let settled = self.live_slaves().filter(|(_, it)| self.now >= it.live_since + GRACE);
        let has_peers = settled.count() >= self.group.min_in_sync as usize;
        let candidate = self.longest(|member| !member.suspect && !self.is_master(member));
        match candidate.filter(|_| has_peers) {
            Some(it) => self.elect(it, Doubt::Stalled, "the healthy member with the longest log"),
            None => Verdict::Wait(format!(
                "{} to commit again; replacing it takes {} other live brokers, one of them a \
                 healthy member of the sync set",
                self.master_name(),
                self.group.min_in_sync
            )),
        }
    }

    /// Any suspect may lack the newest answered sends, so only the longest log of all will do.
    fn elect_suspect(&self, candidate: &Broker, doubt: Doubt, waited: Duration) -> Verdict {
        let liveness = |member: &Broker| self.roster.liveness(&member.process, self.now);
        let absent: Vec<&Broker> =
            self.undamaged_members().filter(|member| liveness(member) != Liveness::Live).collect();
        if absent.is_empty() {
            return self.elect(candidate, doubt, "the longest log, as no member stopped cleanly");
        }
        let are_gone = absent.iter().all(|member| liveness(member) == Liveness::Gone);
        let absent = names(absent.into_iter());
        if let Some(topic) = self.metadata.topic_relying_on_memory(self.name) {
            return Verdict::Wait(format!(
                "{absent} to return: the members present stopped uncleanly, and topic {topic} \
                 (acks sync, flush async) may have answered sends that they have lost"
            ));
        }
        let seconds = PATIENCE.as_secs();
        if waited >= PATIENCE && are_gone {
            let why = format!("the longest log present, after {seconds} s without {absent}");
            return self.elect(candidate, doubt, &why);
        }
        Verdict::Wait(format!(
            "{absent} to return, for up to {seconds} s: the members present stopped uncleanly, so \
             the longest log is wanted"
        ))
    }

    fn wait_for_any_member(&self) -> Verdict {
        let members = names(self.undamaged_members().filter(|member| !member.observer));
        Verdict::Wait(if self.group.members().all(|member| member.observer) {
            format!("{OPERATOR}: no broker that may be elected is known to hold the whole log")
        } else if members.is_empty() {
            format!("{OPERATOR}: every member of the sync set has lost data that it had fsynced")
        } else {
            format!("a member of the sync set to return: {members}")
        })
    }

    fn elect(&self, candidate: &Broker, doubt: Doubt, merit: &str) -> Verdict {
        let fault = match doubt {
            Doubt::Restarted => "restarted",
            Doubt::Disconnected => "lost its connection",
            Doubt::Silent => "fell silent",
            Doubt::Stalled => "cannot commit",
            Doubt::Resigned => "handed over",
        };
        let reason =
            format!("{} {fault}; chose {}: {merit}", self.master_name(), candidate.process.broker);
        let command = Command::Elect(Election {
            group: self.name.to_owned(),
            epoch: self.group.epoch,
            sync_set_version: self.group.sync_set_version,
            candidate: candidate.process.clone(),
            candidate_is_suspect: candidate.suspect,
            // Unless the rest can commit, dropping it would only cost an electable copy.
            old_master_is_gone: matches!(doubt, Doubt::Disconnected | Doubt::Silent)
                && self.can_commit_without_master(),
            note: Note::default(),
        });
        Verdict::Propose { command, reason }
    }

    /// The live, undamaged member with the longest log; of equals, the first by id, unless its disk
    /// is slower by seconds. One that has just been made an observer may still be a member.
    fn longest(&self, is_eligible: impl Fn(&Broker) -> bool) -> Option<&Broker> {
        self.undamaged_members()
            .filter(|member| !member.observer && is_eligible(member))
            .filter_map(|it| Some((it, &self.roster.live(&it.process, self.now)?.report)))
            .min_by_key(|(_, it)| (Reverse((it.log_epoch, it.log_end)), it.sync_ms / 1000))
            .map(|(member, _)| member)
    }

    fn undamaged_members(&self) -> impl Iterator<Item = &Broker> {
        let outsiders = self.group.brokers.values().filter(|_| Bug::ElectNonMember.is_planted());
        self.group.members().chain(outsiders).filter(|member| !member.damaged)
    }

    fn live_slaves(&self) -> impl Iterator<Item = (&Broker, &Presence)> {
        let slaves = self.group.participants().filter(|broker| !self.is_master(broker));
        slaves.filter_map(|broker| Some((broker, self.roster.live(&broker.process, self.now)?)))
    }

    fn is_master(&self, broker: &Broker) -> bool {
        self.group.master.as_ref() == Some(&broker.process)
    }

    fn master_name(&self) -> String {
        let master = self.group.master.as_ref();
        master.map_or_else(|| "the master".to_owned(), |it| format!("master {}", it.broker))
    }
}

fn names<'a>(brokers: impl Iterator<Item = &'a Broker>) -> String {
    brokers.map(|broker| broker.process.broker.as_str()).collect::<Vec<_>>().join(", ")
}
