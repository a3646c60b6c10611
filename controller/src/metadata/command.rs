use std::fmt;

use gimbal_proto::v1::{ClusterView, ConsoleSession, ConsumerGroup, Report, SyncSetChange, Topic};

use super::{Note, Process};

/// One entry of the controllers' log.
#[derive(Clone, Debug, PartialEq)]
pub enum Command {
    /// Names the cluster. Only the first has an effect.
    Form {
        cluster_id: u64,
    },
    /// Raises the cluster's format version.
    Upgrade {
        format_version: u32,
    },
    /// The first report of a broker's stream.
    Register(Report),
    /// Opens the first epoch, if every one of the empty `members` is still the registered process.
    Start {
        group: String,
        master: Process,
        members: Vec<Process>,
        note: Note,
    },
    Elect(Election),
    ChangeSyncSet(SyncSetChange),
    CreateTopic(Topic),
    CreateConsumerGroup(ConsumerGroup),
    /// An operator ends `epoch`, and makes a broker master whatever its log lacks.
    Force {
        group: String,
        epoch: u32,
        broker: String,
        note: Note,
    },
    /// Takes over the cluster of lost controllers, or some replica groups of this one.
    Recover(ClusterView),
    UpdateTopic(Topic),
    /// Creates the group if need be.
    UpdateConsumerGroup(ConsumerGroup),
    /// Spares a later topic of the name, unless `created` is 0.
    DeleteTopic {
        name: String,
        created: u64,
    },
    DeleteConsumerGroup(String),
    /// Forgets a broker, if this is still its registered process.
    RemoveBroker(Process),
    /// An admin has logged out of the console.
    EndSession(ConsoleSession),
    /// Refused if it would change a topic, a consumer group or a broker that has changed after
    /// `seen_version`.
    IfUnchanged {
        seen_version: u64,
        command: Box<Command>,
    },
}

/// A compare-and-set: it takes effect only if the facts that it was decided on still hold.
#[derive(Clone, Debug, PartialEq)]
pub struct Election {
    pub group: String,
    /// The epoch that the election ends.
    pub epoch: u32,
    pub sync_set_version: u64,
    pub candidate: Process,
    pub candidate_is_suspect: bool,
    /// Takes the old master out of the sync set, provided that enough members remain.
    pub old_master_is_gone: bool,
    pub note: Note,
}

impl Command {
    /// Says when and why, if this elects a master.
    pub fn noted(mut self, new: Note) -> Self {
        if let Self::Start { note, .. }
        | Self::Elect(Election { note, .. })
        | Self::Force { note, .. } = &mut self
        {
            *note = new;
        }
        self
    }
}

impl fmt::Display for Command {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, formatter)
    }
}
