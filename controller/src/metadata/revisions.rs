//! What has changed lately, so that a command can be refused whose author did not know of it.

use std::collections::VecDeque;
use std::io;

use gimbal_proto::consensus::revision::Subject;
use gimbal_proto::consensus::{self as schema, Revision};
use gimbal_proto::v1::{Code, Definition, Failure};

use super::{Command, Metadata};
use crate::format::Encoded;

const KEPT: usize = 1024;

/// Deletions are among them, which the revisions in the catalog cannot show.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Revisions {
    /// The oldest first.
    recent: VecDeque<Revision>,
    /// The version of the newest change that no longer fits.
    forgotten: u64,
}

impl Revisions {
    /// `command` has just led to `version`.
    pub fn record(&mut self, command: &Command, version: u64) {
        let Some(subject) = subject_of(command) else { return };
        self.recent.push_back(Revision { version, subject: Some(subject) });
        if self.recent.len() > KEPT {
            self.forgotten = self.recent.pop_front().map_or(0, |it| it.version);
        }
    }

    /// A recovery has led to `version`, with definitions that others have made.
    pub fn begin_at(&mut self, version: u64) {
        *self = Self { recent: VecDeque::new(), forgotten: version };
    }

    /// Whether the change that led to that version is known to have been of something else.
    pub fn contradict(&self, Definition { name, revision, .. }: &Definition) -> bool {
        let is_it = |it: &Revision| {
            let defined = match &it.subject {
                Some(Subject::Topic(name) | Subject::ConsumerGroup(name)) => Some(name),
                _ => None,
            };
            (it.version, defined) == (*revision, Some(name))
        };
        self.recent.front().is_some_and(|oldest| oldest.version <= *revision)
            && !self.recent.iter().any(is_it)
    }

    fn may_have_changed(&self, subject: &Subject, seen_version: u64) -> bool {
        let mut unseen = self.recent.iter().rev().take_while(|it| it.version > seen_version);
        self.forgotten > seen_version || unseen.any(|it| it.subject.as_ref() == Some(subject))
    }
}

impl Metadata {
    pub(super) fn apply_if_unchanged(
        &mut self,
        seen_version: u64,
        command: &Command,
    ) -> Result<(), Failure> {
        let subject = subject_of(command);
        let Some(subject) = subject.filter(|it| self.revisions.may_have_changed(it, seen_version))
        else {
            return self.apply(command);
        };
        // The change may be this very command's. Its repeat changes nothing, and succeeds.
        let mut trial = self.clone();
        let outcome = trial.apply(command);
        if trial.version == self.version {
            return outcome;
        }
        let what = match subject {
            Subject::Topic(name) => format!("topic {name:?}"),
            Subject::ConsumerGroup(name) => format!("consumer group {name:?}"),
            Subject::Broker(id) => format!("broker {id:?}"),
        };
        let message =
            format!("{what} has changed since this request was made; look at it, and ask again");
        Err(Failure::new(Code::Changed, message))
    }
}

fn subject_of(command: &Command) -> Option<Subject> {
    match command {
        Command::CreateTopic(topic) | Command::UpdateTopic(topic) => {
            Some(Subject::Topic(topic.name.clone()))
        }
        Command::DeleteTopic { name, .. } => Some(Subject::Topic(name.clone())),
        Command::CreateConsumerGroup(group) | Command::UpdateConsumerGroup(group) => {
            Some(Subject::ConsumerGroup(group.name.clone()))
        }
        Command::DeleteConsumerGroup(name) => Some(Subject::ConsumerGroup(name.clone())),
        Command::Register(report) => {
            Some(Subject::Broker(report.registration.as_ref()?.member.as_ref()?.broker.clone()))
        }
        Command::RemoveBroker(process) => Some(Subject::Broker(process.broker.clone())),
        // Those about a replica group name its epoch.
        Command::Start { .. }
        | Command::Elect(_)
        | Command::Force { .. }
        | Command::ChangeSyncSet(_)
        | Command::Form { .. }
        | Command::Upgrade { .. }
        | Command::Recover(_)
        | Command::EndSession(_)
        | Command::IfUnchanged { .. } => None,
    }
}

impl Encoded for Revisions {
    type Schema = schema::Revisions;

    fn to_schema(&self) -> schema::Revisions {
        schema::Revisions { recent: self.recent.clone().into(), forgotten: self.forgotten }
    }

    fn from_schema(stored: schema::Revisions) -> io::Result<Self> {
        Ok(Self { recent: stored.recent.into(), forgotten: stored.forgotten })
    }
}
