//! The commands of the log.

use std::io;

use gimbal_proto::consensus::command::Kind;
use gimbal_proto::consensus::{self as schema};
use gimbal_proto::v1::Member;

use super::{Encoded, known_version, present, required, unsupported};
use crate::metadata::{Command, Election, Note, Process};

impl Encoded for Command {
    type Schema = schema::Command;

    fn to_schema(&self) -> schema::Command {
        let kind = match self.clone() {
            Self::IfUnchanged { seen_version, command } => {
                return schema::Command { seen_version: Some(seen_version), ..command.to_schema() };
            }
            Self::Form { cluster_id } => Kind::Form(cluster_id),
            Self::Upgrade { format_version } => Kind::Upgrade(format_version),
            Self::Register(report) => Kind::Register(report),
            Self::Start { group, master, members, note } => Kind::Start(schema::StartGroup {
                group,
                master: Some(master.to_schema()),
                members: members.iter().map(Member::from).collect(),
                note: Some(note.to_schema()),
            }),
            Self::Elect(election) => Kind::Elect(schema::Elect {
                group: election.group,
                epoch: election.epoch,
                sync_set_version: election.sync_set_version,
                candidate: Some(election.candidate.to_schema()),
                candidate_is_suspect: election.candidate_is_suspect,
                old_master_is_gone: election.old_master_is_gone,
                note: Some(election.note.to_schema()),
            }),
            Self::ChangeSyncSet(change) => Kind::ChangeSyncSet(change),
            Self::CreateTopic(topic) => Kind::CreateTopic(topic),
            Self::CreateConsumerGroup(group) => Kind::CreateConsumerGroup(group),
            Self::Force { group, epoch, broker, note } => {
                Kind::Force(schema::Force { group, epoch, broker, note: Some(note.to_schema()) })
            }
            Self::Recover(view) => Kind::Recover(view),
            Self::UpdateTopic(topic) => Kind::UpdateTopic(topic),
            Self::UpdateConsumerGroup(group) => Kind::UpdateConsumerGroup(group),
            Self::DeleteTopic { name, created } => {
                Kind::DeleteTopic(schema::DeleteTopic { name, created })
            }
            Self::DeleteConsumerGroup(name) => Kind::DeleteConsumerGroup(name),
            Self::RemoveBroker(process) => Kind::RemoveBroker(process.to_schema()),
            Self::EndSession(session) => Kind::EndSession(session),
        };
        schema::Command { kind: Some(kind), seen_version: None }
    }

    fn from_schema(stored: schema::Command) -> io::Result<Self> {
        let command = match stored.kind.ok_or_else(|| unsupported("command"))? {
            Kind::Form(cluster_id) => Self::Form { cluster_id },
            Kind::Upgrade(version) => Self::Upgrade { format_version: known_version(version)? },
            Kind::Register(report) => Self::Register(report),
            Kind::Start(start) => Self::Start {
                group: start.group,
                master: required(start.master)?,
                members: start.members.iter().map(Process::from).collect(),
                note: required(start.note)?,
            },
            Kind::Elect(elect) => Self::Elect(Election {
                group: elect.group,
                epoch: elect.epoch,
                sync_set_version: elect.sync_set_version,
                candidate: Process::from(&present(elect.candidate)?),
                candidate_is_suspect: elect.candidate_is_suspect,
                old_master_is_gone: elect.old_master_is_gone,
                note: required(elect.note)?,
            }),
            Kind::ChangeSyncSet(change) => Self::ChangeSyncSet(change),
            Kind::CreateTopic(topic) => Self::CreateTopic(topic),
            Kind::CreateConsumerGroup(group) => Self::CreateConsumerGroup(group),
            Kind::Force(schema::Force { group, epoch, broker, note }) => {
                Self::Force { group, epoch, broker, note: required(note)? }
            }
            Kind::Recover(view) => Self::Recover(view),
            Kind::UpdateTopic(topic) => Self::UpdateTopic(topic),
            Kind::UpdateConsumerGroup(group) => Self::UpdateConsumerGroup(group),
            Kind::DeleteTopic(schema::DeleteTopic { name, created }) => {
                Self::DeleteTopic { name, created }
            }
            Kind::DeleteConsumerGroup(name) => Self::DeleteConsumerGroup(name),
            Kind::RemoveBroker(member) => Self::RemoveBroker(Process::from(&member)),
            Kind::EndSession(session) => Self::EndSession(session),
        };
        Ok(match stored.seen_version {
            Some(seen_version) => Self::IfUnchanged { seen_version, command: Box::new(command) },
            None => command,
        })
    }
}

impl Encoded for Process {
    type Schema = Member;

    fn to_schema(&self) -> Member {
        self.into()
    }

    fn from_schema(member: Member) -> io::Result<Self> {
        Ok(Self::from(&member))
    }
}

impl Encoded for Note {
    type Schema = schema::Note;

    fn to_schema(&self) -> schema::Note {
        schema::Note { at_ms: self.at_ms, reason: self.reason.clone() }
    }

    fn from_schema(schema::Note { at_ms, reason }: schema::Note) -> io::Result<Self> {
        Ok(Self { at_ms, reason })
    }
}
