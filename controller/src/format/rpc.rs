//! Raft's requests and replies.

use std::io;

use gimbal_proto::consensus::append_reply::Outcome;
use gimbal_proto::consensus::request::Kind;
use gimbal_proto::consensus::take_over_reply::Refusal;
use gimbal_proto::consensus::{self as schema};
use gimbal_proto::v1::Empty;
use openraft::raft::{
    AppendEntriesRequest, AppendEntriesResponse, TransferLeaderRequest, VoteRequest, VoteResponse,
};

use super::{Encoded, decode, optional, required, unsupported};
use crate::metadata::Metadata;
use crate::network::{Rpc, TakeOverReply};
use crate::raft::{Entry, LogId, Snapshot, Types, Vote};

impl Encoded for Rpc {
    type Schema = schema::Request;

    fn to_schema(&self) -> schema::Request {
        let kind = match self {
            Self::Append(append) => Kind::Append(schema::Append {
                vote: Some(append.vote.to_schema()),
                previous: append.prev_log_id.as_ref().map(LogId::to_schema),
                entries: append.entries.iter().map(Entry::to_schema).collect(),
                committed: append.leader_commit.as_ref().map(LogId::to_schema),
            }),
            Self::PreVote(request) => Kind::PreVote(request.to_schema()),
            Self::Vote(request) => Kind::Vote(request.to_schema()),
            Self::Snapshot(vote, snapshot) => Kind::Snapshot(schema::InstallSnapshot {
                vote: Some(vote.to_schema()),
                snapshot: Some(snapshot.to_schema()),
            }),
            Self::TakeOver(request) => Kind::TakeOver(schema::TakeOver {
                vote: Some(request.from_leader().to_schema()),
                successor: Some(request.to_node_id().to_schema()),
                last_log_id: request.last_log_id().map(LogId::to_schema),
            }),
        };
        schema::Request { kind: Some(kind) }
    }

    fn from_schema(request: schema::Request) -> io::Result<Self> {
        Ok(match request.kind.ok_or_else(|| unsupported("request"))? {
            Kind::Append(append) => {
                let entries = append.entries.into_iter().map(Entry::from_schema);
                Self::Append(AppendEntriesRequest {
                    vote: required(append.vote)?,
                    prev_log_id: optional(append.previous)?,
                    entries: entries.collect::<Result<_, _>>()?,
                    leader_commit: optional(append.committed)?,
                })
            }
            Kind::PreVote(request) => Self::PreVote(VoteRequest::from_schema(request)?),
            Kind::Vote(request) => Self::Vote(VoteRequest::from_schema(request)?),
            Kind::Snapshot(install) => {
                let snapshot: Snapshot = required(install.snapshot)?;
                // Raft would stop at one that it cannot install.
                decode::<Metadata>(&snapshot.snapshot)?;
                Self::Snapshot(required(install.vote)?, snapshot)
            }
            Kind::TakeOver(request) => Self::TakeOver(TransferLeaderRequest::new(
                required(request.vote)?,
                required(request.successor)?,
                optional(request.last_log_id)?,
            )),
        })
    }
}

impl Encoded for AppendEntriesResponse<Types> {
    type Schema = schema::AppendReply;

    fn to_schema(&self) -> schema::AppendReply {
        let outcome = match self {
            Self::Success => Outcome::Success(Empty {}),
            Self::PartialSuccess(last) => Outcome::PartialSuccess(last.to_schema()),
            Self::Conflict => Outcome::Conflict(Empty {}),
            Self::HigherVote(vote) => Outcome::HigherVote(vote.to_schema()),
        };
        schema::AppendReply { outcome: Some(outcome) }
    }

    fn from_schema(reply: schema::AppendReply) -> io::Result<Self> {
        Ok(match reply.outcome.ok_or_else(|| unsupported("reply"))? {
            Outcome::Success(_) => Self::Success,
            Outcome::PartialSuccess(progress) => Self::PartialSuccess(optional(progress.last)?),
            Outcome::Conflict(_) => Self::Conflict,
            Outcome::HigherVote(vote) => Self::HigherVote(Vote::from_schema(vote)?),
        })
    }
}

impl Encoded for VoteRequest<Types> {
    type Schema = schema::VoteRequest;

    fn to_schema(&self) -> schema::VoteRequest {
        schema::VoteRequest {
            vote: Some(self.vote.to_schema()),
            last_log_id: self.last_log_id.as_ref().map(LogId::to_schema),
            is_take_over: self.leadership_transfer,
        }
    }

    fn from_schema(request: schema::VoteRequest) -> io::Result<Self> {
        Ok(Self {
            vote: required(request.vote)?,
            last_log_id: optional(request.last_log_id)?,
            leadership_transfer: request.is_take_over,
        })
    }
}

impl Encoded for VoteResponse<Types> {
    type Schema = schema::VoteReply;

    fn to_schema(&self) -> schema::VoteReply {
        schema::VoteReply {
            vote: Some(self.vote.to_schema()),
            granted: self.vote_granted,
            last_log_id: self.last_log_id.as_ref().map(LogId::to_schema),
        }
    }

    fn from_schema(reply: schema::VoteReply) -> io::Result<Self> {
        Ok(Self {
            vote: required(reply.vote)?,
            vote_granted: reply.granted,
            last_log_id: optional(reply.last_log_id)?,
        })
    }
}

impl Encoded for TakeOverReply {
    type Schema = schema::TakeOverReply;

    fn to_schema(&self) -> schema::TakeOverReply {
        let refusal = match self {
            Self::Agreed => None,
            Self::OtherVote(vote) => Some(Refusal::OtherVote(vote.to_schema())),
            Self::ShorterLog(last) => Some(Refusal::ShorterLog(last.to_schema())),
        };
        schema::TakeOverReply { refusal }
    }

    fn from_schema(reply: schema::TakeOverReply) -> io::Result<Self> {
        Ok(match reply.refusal {
            None => Self::Agreed,
            Some(Refusal::OtherVote(vote)) => Self::OtherVote(Vote::from_schema(vote)?),
            Some(Refusal::ShorterLog(progress)) => Self::ShorterLog(optional(progress.last)?),
        })
    }
}
