use gimbal_store::Epoch;

use crate::Node;

/// The sync set as the controller last showed it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SyncSet {
    pub version: u64,
    pub members: Vec<Node>,
    pub min_in_sync: usize,
    /// Processes that are suspect or damaged until the master vouches for them.
    pub doubted: Vec<Node>,
    /// Brokers that follow the log, and are not to be members.
    pub observers: Vec<String>,
}

/// A change to ask of the controller, again and again, until the set's version has moved on.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Proposal {
    pub epoch: Epoch,
    pub version: u64,
    /// With an incarnation where the master vouches for it.
    pub members: Vec<Node>,
}

pub(crate) fn includes(members: &[Node], node: &Node) -> bool {
    members.iter().any(|member| member.directory == node.directory)
}
