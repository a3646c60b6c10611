//! Raft's votes, entries and snapshots.

use std::collections::BTreeMap;
use std::io;

use gimbal_proto::consensus::entry::Payload;
use gimbal_proto::consensus::{self as schema};
use gimbal_proto::v1::Empty;
use openraft::EntryPayload;
use openraft::impls::leader_id_adv::LeaderId;

use super::{Encoded, invalid, optional, required, unsupported};
use crate::metadata::Command;
use crate::raft::{Entry, LogId, Members, Membership, NodeId, Seat, Snapshot, SnapshotMeta, Vote};

/// Terms and indexes rise by one, so no cluster gets here, and counting on cannot overflow.
const MAX_COUNT: u64 = 1 << 63;

impl Encoded for NodeId {
    type Schema = schema::NodeId;

    fn to_schema(&self) -> schema::NodeId {
        schema::NodeId { id: self.id, directory: self.directory }
    }

    fn from_schema(schema::NodeId { id, directory }: schema::NodeId) -> io::Result<Self> {
        Ok(Self { id, directory })
    }
}

impl Encoded for Vote {
    type Schema = schema::Vote;

    fn to_schema(&self) -> schema::Vote {
        let LeaderId { term, node_id } = self.leader_id;
        schema::Vote { term, candidate: Some(node_id.to_schema()), committed: self.committed }
    }

    fn from_schema(vote: schema::Vote) -> io::Result<Self> {
        let leader_id = LeaderId { term: count(vote.term)?, node_id: required(vote.candidate)? };
        Ok(Self { leader_id, committed: vote.committed })
    }
}

impl Encoded for LogId {
    type Schema = schema::LogId;

    fn to_schema(&self) -> schema::LogId {
        let LeaderId { term, node_id } = self.leader_id;
        schema::LogId { term, leader: Some(node_id.to_schema()), index: self.index }
    }

    fn from_schema(id: schema::LogId) -> io::Result<Self> {
        let leader_id = LeaderId { term: count(id.term)?, node_id: required(id.leader)? };
        Ok(Self { leader_id, index: count(id.index)? })
    }
}

impl Encoded for Option<LogId> {
    type Schema = schema::Progress;

    fn to_schema(&self) -> schema::Progress {
        schema::Progress { last: self.as_ref().map(LogId::to_schema) }
    }

    fn from_schema(progress: schema::Progress) -> io::Result<Self> {
        optional(progress.last)
    }
}

impl Encoded for Members {
    type Schema = schema::Membership;

    fn to_schema(&self) -> schema::Membership {
        let mut membership = schema::Membership::default();
        for voters in self.get_joint_config() {
            let nodes = voters.iter().map(NodeId::to_schema).collect();
            membership.voters.push(schema::Voters { nodes });
        }
        for (node, seat) in self.nodes() {
            let Seat { address, added } = seat.clone();
            membership.seats.push(schema::Seat { node: Some(node.to_schema()), address, added });
        }
        membership
    }

    fn from_schema(membership: schema::Membership) -> io::Result<Self> {
        if membership == schema::Membership::default() {
            return Ok(Self::default());
        }
        let mut voters = Vec::new();
        for set in membership.voters {
            voters.push(set.nodes.into_iter().map(NodeId::from_schema).collect::<Result<_, _>>()?);
        }
        let mut seats = BTreeMap::<NodeId, Seat>::new();
        for schema::Seat { node, address, added } in membership.seats {
            seats.insert(required(node)?, Seat { address, added });
        }
        Self::new(voters, seats).map_err(invalid)
    }
}

impl Encoded for Entry {
    type Schema = schema::Entry;

    fn to_schema(&self) -> schema::Entry {
        let payload = match &self.payload {
            EntryPayload::Blank => Payload::Blank(Empty {}),
            EntryPayload::Normal(command) => Payload::Command(command.to_schema()),
            EntryPayload::Membership(members) => Payload::Membership(members.to_schema()),
        };
        schema::Entry { log_id: Some(self.log_id.to_schema()), payload: Some(payload) }
    }

    fn from_schema(entry: schema::Entry) -> io::Result<Self> {
        let log_id = required(entry.log_id)?;
        let payload = match entry.payload.ok_or_else(|| unsupported("log entry"))? {
            Payload::Blank(_) => EntryPayload::Blank,
            Payload::Command(command) => EntryPayload::Normal(Command::from_schema(command)?),
            Payload::Membership(members) => {
                EntryPayload::Membership(Members::from_schema(members)?)
            }
        };
        Ok(Self { log_id, payload })
    }
}

impl Encoded for Snapshot {
    type Schema = schema::Snapshot;

    fn to_schema(&self) -> schema::Snapshot {
        let SnapshotMeta { last_log_id, last_membership } = &self.meta;
        schema::Snapshot {
            last_log_id: last_log_id.as_ref().map(LogId::to_schema),
            membership_log_id: last_membership.log_id().as_ref().map(LogId::to_schema),
            membership: Some(last_membership.membership().to_schema()),
            metadata: self.snapshot.clone().into(),
        }
    }

    fn from_schema(stored: schema::Snapshot) -> io::Result<Self> {
        let last_membership =
            Membership::new(optional(stored.membership_log_id)?, required(stored.membership)?);
        let meta = SnapshotMeta { last_log_id: optional(stored.last_log_id)?, last_membership };
        Ok(Self { meta, snapshot: stored.metadata.into() })
    }
}

fn count(number: u64) -> io::Result<u64> {
    if number > MAX_COUNT {
        return Err(invalid(format!("{number} is too large for a term or an index")));
    }
    Ok(number)
}
