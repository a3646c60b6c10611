//! Who should be master. Pure: it is handed the metadata, the brokers' reports and the time.
//!
//! Every `now` is the time since an origin of the caller's choice.

mod policy;
mod roster;
#[cfg(test)]
mod tests;
mod waiting;

use std::collections::BTreeMap;
use std::time::Duration;

use gimbal_proto::v1::{Code, Failure, ReplicaGroup, Report, WaitingBroker};

use crate::metadata::{Broker, Command, Metadata, Process, out_of_epochs};
use policy::{Situation, Timers};
use roster::Roster;
pub use roster::{Liveness, StreamId};
use waiting::{Waiting, keeping_its_log};

/// A broker that says nothing for this long is gone.
const SILENCE: Duration = Duration::from_secs(1);
/// For this long after an election, or after the controller's own absence, silence does not count.
const GRACE: Duration = Duration::from_millis(1500);
/// A master that has been unable to commit for longer is in doubt.
const STALL_MS: u64 = 1500;
/// A slave that saw its master make progress more recently vetoes an election.
const VETO_MS: u64 = 1000;
/// A master that still reports an older epoch this long after its election counts as stalled.
const TAKEOVER: Duration = Duration::from_secs(3);
/// The three above grow by this many syncs of the disks that would replace the master's.
const SYNCS_PER_COMMIT: u64 = 4;
/// How long suspect members wait for absent ones, whose logs may be longer.
const PATIENCE: Duration = Duration::from_secs(30);

/// What one controller leader has seen of the brokers. None of it is replicated: a new leader
/// starts with a new one.
#[derive(Debug)]
pub struct Elector {
    roster: Roster,
    timers: BTreeMap<String, Timers>,
    waiting: Waiting,
}

/// What a replica group needs now.
#[derive(Clone, Debug, PartialEq)]
#[expect(clippy::large_enum_variant, reason = "there is one for each replica group")]
pub enum Verdict {
    /// The master stays.
    Keep,
    /// There is no working master, and none can be elected yet. Says what is waited for.
    Wait(String),
    /// Wanted again and again until the metadata shows it; applying it twice is harmless.
    Propose { command: Command, reason: String },
}

impl Elector {
    pub fn new(now: Duration) -> Self {
        Self { roster: Roster::new(now), timers: BTreeMap::new(), waiting: Waiting::default() }
    }

    /// Starts a registered process's stream, which supersedes the broker's earlier ones.
    pub fn attach(&mut self, process: Process, report: Report, now: Duration) -> StreamId {
        self.roster.attach(process, report, now)
    }

    /// Returns whether the report may change a verdict. A superseded stream's is ignored.
    pub fn report(&mut self, stream: &StreamId, report: Report, now: Duration) -> bool {
        self.roster.report(stream, report, now)
    }

    /// A broker whose log does not fit has tried to register, with this first report.
    pub fn note_waiting(&mut self, report: Report, now: Duration) {
        self.waiting.note(report, now);
    }

    /// The leader before this one may have known of a waiting broker, so no group starts just yet.
    pub fn listen_for_waiting(&mut self, now: Duration) {
        self.waiting.listen_until(now + GRACE);
    }

    pub fn waiting_brokers(&self, metadata: &Metadata, now: Duration) -> Vec<WaitingBroker> {
        let mut waiting = self.waiting.list(metadata, now);
        for (name, group) in metadata.groups() {
            for Broker { process, .. } in group.brokers.values() {
                if self.roster.live(process, now).is_some_and(|it| it.report.keeps_its_log) {
                    waiting.push(keeping_its_log(process, name));
                }
            }
        }
        waiting
    }

    /// The stream broke.
    pub fn detach(&mut self, stream: &StreamId) {
        self.roster.detach(stream);
    }

    pub fn is_superseded(&self, stream: &StreamId) -> bool {
        self.roster.is_superseded(stream)
    }

    /// The caller itself was paused, so the silence that it finds proves nothing.
    pub fn resume(&mut self, now: Duration) {
        self.roster.grant_grace(now);
    }

    pub fn liveness(&self, process: &Process, now: Duration) -> Liveness {
        self.roster.liveness(process, now)
    }

    /// The process to remove, unless the id is gone already. `Unavailable` means: ask again.
    pub fn check_removal(
        &self,
        metadata: &Metadata,
        id: &str,
        now: Duration,
    ) -> Result<Option<Process>, Failure> {
        let Some((name, broker)) = metadata.broker(id) else { return Ok(None) };
        let master = metadata.groups()[name].master.as_ref();
        let keeper = master.filter(|it| it.broker != id && metadata.topic_in(name).is_some());
        let (code, message) =
            match (self.liveness(&broker.process, now), keeper.map(|it| self.liveness(it, now))) {
                (Liveness::Live, _) => (Code::InUse, format!("broker {id:?} runs; stop it first")),
                (Liveness::Unknown, _) | (_, Some(Liveness::Unknown)) => {
                    (Code::Unavailable, "it is too early to tell who runs; try again".to_owned())
                }
                (_, Some(Liveness::Gone)) => (
                    Code::BadRequest,
                    format!(
                        "broker {id:?} may have the only copy of some messages, as the master of \
                         {name} is down too; `gimbal status` shows what the election waits for"
                    ),
                ),
                _ => return Ok(Some(broker.process.clone())),
            };
        Err(Failure::new(code, message))
    }

    /// Ends a removed broker's stream, so that it registers anew if it was only paused.
    pub fn forget(&mut self, broker: &str) {
        self.roster.forget(broker);
    }

    /// Likewise for all that a recovery has displaced.
    pub fn forget_unregistered(&mut self, metadata: &Metadata) {
        self.roster.retain(|broker| metadata.broker(broker).is_some());
    }

    /// Compares wanted with actual state, for each replica group by name.
    pub fn decide(&mut self, metadata: &Metadata, now: Duration) -> BTreeMap<String, Verdict> {
        let mut verdicts = BTreeMap::new();
        self.timers.retain(|name, _| metadata.groups().contains_key(name));
        for (name, group) in metadata.groups() {
            let timers = self.timers.entry(name.clone()).or_insert(Timers::new(group.epoch, now));
            let situation = Situation { metadata, name, group, roster: &self.roster, now };
            let mut verdict = situation.judge(timers);
            if group.epoch == 0
                && let Some(obstacle) = self.waiting.obstacle_to_starting(name, metadata, now)
            {
                verdict = Verdict::Wait(obstacle);
            }
            if verdict != Verdict::Keep
                && let Some(obstacle) = self.waiting.obstacle_to_electing(group, metadata, now)
            {
                verdict = Verdict::Wait(obstacle);
            }
            if verdict != Verdict::Keep && !metadata.has_epochs_left(name) {
                verdict = Verdict::Wait(format!("an operator: {}", out_of_epochs(name)));
            }
            verdicts.insert(name.clone(), verdict);
        }
        verdicts
    }

    /// The replica groups of a view, with what is not replicated filled in.
    pub fn describe(&mut self, metadata: &Metadata, now: Duration) -> Vec<ReplicaGroup> {
        let verdicts = self.decide(metadata, now);
        let describe = |(name, verdict): (String, Verdict)| {
            let group = &metadata.groups()[&name];
            let mut view = group.view(&name);
            for (info, broker) in view.brokers.iter_mut().zip(group.brokers.values()) {
                info.live = self.roster.appears_live(&broker.process, now);
                if let Some(presence) = self.roster.presence(&broker.process).filter(|_| info.live)
                {
                    info.security_files = presence.report.security_files.clone();
                }
                let presence = self.roster.live(&broker.process, now);
                info.empty = presence.is_some_and(|it| it.report.log_end == 0);
            }
            view.waiting_for = match verdict {
                Verdict::Keep => String::new(),
                Verdict::Wait(words) => words,
                Verdict::Propose { .. } => "the controllers to record an election".to_owned(),
            };
            view
        };
        verdicts.into_iter().map(describe).collect()
    }
}
