//! The brokers that wait for a recovery. While one does, empty brokers must not take its place.

use std::collections::BTreeMap;
use std::time::Duration;

use gimbal_proto::v1::{Report, WaitingBroker};

use crate::metadata::{Group, MAX_BROKERS, Metadata, OLD_COPY, Process, REBUILD, Standing};

/// Such a broker calls every second.
const KEPT_FOR: Duration = Duration::from_secs(10);

#[derive(Debug, Default)]
pub(super) struct Waiting {
    /// By broker and directory, each with when it came.
    reports: BTreeMap<(String, u64), (Report, Duration)>,
    listens_until: Duration,
}

impl Waiting {
    pub fn note(&mut self, report: Report, now: Duration) {
        self.reports.retain(|_, (_, heard_at)| now < *heard_at + KEPT_FOR);
        let member = report.registration.as_ref().and_then(|it| it.member.clone());
        if let Some(member) = member.filter(|_| self.reports.len() <= MAX_BROKERS) {
            self.reports.insert((member.broker, member.directory), (report, now));
        }
    }

    pub fn listen_until(&mut self, end: Duration) {
        self.listens_until = end;
    }

    pub fn list(&self, metadata: &Metadata, now: Duration) -> Vec<WaitingBroker> {
        let mut waiting = Vec::new();
        for (report, heard_at) in self.reports.values() {
            let (reason, next_step) = match metadata.standing(report) {
                Standing::AwaitsRecovery(reason) => (reason, "see `gimbal recover`"),
                Standing::Ahead => (OLD_COPY, REBUILD),
                _ => continue,
            };
            if now < *heard_at + KEPT_FOR
                && let Some(registration) = &report.registration
            {
                waiting.push(WaitingBroker {
                    member: registration.member.clone(),
                    replica_group: registration.replica_group.clone(),
                    reason: reason.to_owned(),
                    next_step: next_step.to_owned(),
                });
            }
        }
        waiting
    }

    /// What an election in `group` waits for. If one of its brokers knows more than the controllers,
    /// their sync set may be long outdated.
    pub fn obstacle_to_electing(
        &self,
        group: &Group,
        metadata: &Metadata,
        now: Duration,
    ) -> Option<String> {
        let is_registered = |(id, directory): &(String, u64)| {
            group.brokers.get(id).is_some_and(|it| it.process.directory == *directory)
        };
        let mut callers = self.reports.iter().filter(|(caller, _)| is_registered(caller));
        let ((id, _), _) = callers.find(|(_, (report, heard_at))| {
            now < *heard_at + KEPT_FOR && metadata.standing(report) == Standing::Ahead
        })?;
        Some(format!("a recovery of the controllers, since broker {id} knows more than they do"))
    }

    /// What `group`, which has never started, waits for. New controllers start no group at all.
    pub fn obstacle_to_starting(
        &self,
        group: &str,
        metadata: &Metadata,
        now: Duration,
    ) -> Option<String> {
        let mut waiting = self.list(metadata, now).into_iter();
        match waiting.find(|it| it.replica_group == group || metadata.is_unused()) {
            Some(WaitingBroker { member, .. }) => Some(format!(
                "`gimbal recover`, since broker {} has a log from before; to start empty instead, \
                 stop that broker",
                member?.broker
            )),
            None if now < self.listens_until => Some("any broker that has a log to call".into()),
            None => None,
        }
    }
}

/// A registered broker that does not follow the master which an operator or a recovery has chosen.
pub(super) fn keeping_its_log(process: &Process, group: &str) -> WaitingBroker {
    WaitingBroker {
        member: Some(process.into()),
        replica_group: group.to_owned(),
        reason: "its log has committed records that the master's lacks".to_owned(),
        next_step: format!(
            "while the group does not serve, `gimbal force-election --to {}` goes on from that log; \
             to do without it, move its data directory away and start it empty",
            process.broker
        ),
    }
}
