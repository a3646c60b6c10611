//! Checks and opens the records that come with a master's reply.

use bytes::Bytes;
use gimbal_delivery::Stored;
use gimbal_proto::v1::{self, ClusterView, Code, Exhaustion, Failure, Origin};
use gimbal_store::record::{Cause, Reason, Record};
use gimbal_store::{Spot, StoredRecord};

use super::parts::Numbering;
use super::unexpected_reply;

pub(super) struct Published {
    pub content: Bytes,
    /// Both within its part.
    pub queue: u16,
    pub offset: u64,
    pub stored_ms: u64,
    /// Of a dead letter or a classic retry.
    pub origin: Option<Origin>,
    /// Of the message that such a one is a copy of.
    pub first: Option<Spot>,
}

pub(super) fn read(stored: &Stored) -> Result<StoredRecord, Failure> {
    StoredRecord::parse(&stored.record).ok_or_else(|| {
        let position = stored.at.position;
        tracing::error!(position, "the master's log holds a damaged message");
        let problem = format!("the master's log is damaged at position {position}; that message is being mended from another replica, or else given up, so try again");
        Failure::new(Code::Corrupt, problem)
    })
}

impl Published {
    pub fn read(stored: &Stored, replica_group: &str, view: &ClusterView) -> Result<Self, Failure> {
        let StoredRecord { record, content } = read(stored)?;
        let (slot, stored_ms, cause) = match record {
            Record::Published { slot, stored_ms, cause, .. } => (slot, stored_ms, cause),
            // An offset id can name a delayed or half message, which has no place yet.
            _ if record.message_topic().is_some() => {
                return Ok(Self {
                    content,
                    queue: 0,
                    offset: 0,
                    stored_ms: 0,
                    origin: None,
                    first: None,
                });
            }
            _ => return Err(unexpected_reply()),
        };
        let mut first = None;
        let origin = match cause {
            Cause::DeadLettered(origin) | Cause::Retried(origin) => {
                first = origin.first;
                let numbering = Numbering::of(view, &origin.topic_name, replica_group);
                Some(Origin {
                    topic: origin.topic_name,
                    queue: numbering.queue(origin.slot.queue),
                    offset: numbering.offset(origin.slot.offset),
                    attempts: origin.attempts,
                    exhaustion: Some(exhaustion((origin.reason, stored_ms))),
                })
            }
            _ => None,
        };
        Ok(Self { content, queue: slot.queue, offset: slot.offset, stored_ms, origin, first })
    }
}

pub(super) fn exhaustion((reason, at_ms): (Reason, u64)) -> Exhaustion {
    let reason = match reason {
        Reason::Failed | Reason::GaveUp => v1::Reason::Failed,
        Reason::NotAcknowledged => v1::Reason::NotAcknowledged,
        Reason::Skipped(_) => v1::Reason::Skipped,
        Reason::Expired => v1::Reason::Expired,
    };
    Exhaustion { reason: reason.into(), at_ms }
}
