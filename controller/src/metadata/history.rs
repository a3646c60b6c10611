//! The last elections, for operators.

use std::collections::VecDeque;

use gimbal_proto::v1::Election;

use super::Group;

const KEPT: usize = 100;

/// When and why an election was decided. It travels in the command, so applying reads no clock.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Note {
    pub at_ms: u64,
    pub reason: String,
}

/// The oldest first.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct History(VecDeque<Election>);

impl History {
    pub fn elections(&self) -> impl Iterator<Item = &Election> {
        self.0.iter()
    }

    /// `group` has just opened its epoch.
    pub fn record(&mut self, name: &str, group: &Group, note: &Note) {
        self.push(Election {
            replica_group: name.to_owned(),
            epoch: group.epoch,
            master: group.master.as_ref().map(|it| it.broker.clone()).unwrap_or_default(),
            at_ms: note.at_ms,
            reason: note.reason.clone(),
        });
    }

    pub fn push(&mut self, election: Election) {
        self.0.push_back(election);
        self.0.drain(..self.0.len().saturating_sub(KEPT));
    }
}
