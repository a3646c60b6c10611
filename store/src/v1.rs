//! Reads what format version 1 wrote. Only the types that have changed since stand here.

use std::ops::Range;

use serde::Deserialize;

use crate::index::{self, Stamps};
use crate::record::{
    self, ClientKey, Consumption, CrewChange, Digest, Fingerprint, GroupId, Marks, Naming,
    OnExhausted, Placed, Policy, QueueId, Reason, SendId, Slot, Start, SubscriptionId, Ticket,
    TopicId,
};
use crate::{Entry, EpochStart, Position};

pub(crate) const BATCH_HEADER_BYTES: usize = 40;
/// Its records name no format.
pub(crate) const RECORD_FORMAT: u8 = 0;

#[derive(Deserialize)]
enum Record {
    EpochOpened { master: String },
    TopicDefined { topic: TopicId, definition: TopicDefinition },
    GroupDefined { group: GroupId, definition: GroupDefinition },
    Subscribed { subscription: SubscriptionId, cursors: Vec<u64> },
    Published { topic: TopicId, slot: Slot, marks: Marks, stored_ms: u64, cause: Cause },
    Consumed(SubscriptionId, Consumption),
    Scheduled { message: Withheld, due_ms: u64 },
    Recalled { ticket: Ticket, due_ms: u64, born_ms: u64 },
    Prepared { message: Withheld, producer: ClientKey, by_group: bool, check_ms: u64 },
    Checked { ticket: Ticket, checks: u32, next_ms: u64, last: bool },
    ChecksExhausted { ticket: Ticket },
    RolledBack { ticket: Ticket },
    DeadLetterRemoved { topic: TopicId, offset: u64, redrive: Option<(SubscriptionId, Placed)> },
    Checkpoint,
    Digest(#[expect(dead_code, reason = "it is of an encoding that is made no more")] Digest),
    Trimmed { starts: Vec<(QueueId, u64)> },
    Carried { message: Withheld, due_ms: Option<u64> },
    Expired { retained_from: Position },
    TopicDeleted { topic: TopicId },
    GroupDeleted { group: GroupId },
    Crew(GroupId, CrewChange),
    Barrier,
}

#[derive(Deserialize)]
enum Cause {
    Sent { fingerprint: Fingerprint, early: bool },
    Due { ticket: Ticket, due_ms: u64 },
    Committed { ticket: Ticket },
    DeadLettered(Origin),
    Retried(Origin),
}

#[derive(Deserialize)]
struct Origin {
    subscription: SubscriptionId,
    topic_name: String,
    slot: Slot,
    attempts: u32,
    reason: Reason,
}

#[derive(Deserialize)]
struct Withheld(record::Withheld, Fingerprint);

#[derive(Deserialize)]
pub struct TopicDefinition {
    name: String,
    revision: u64,
    created: u64,
    replica_groups: Vec<String>,
    queues: u16,
    sync_acks: bool,
    sync_flush: bool,
}

#[derive(Deserialize)]
pub struct GroupDefinition {
    name: String,
    revision: u64,
    start: Option<Start>,
    max_attempts: u32,
    retry_delays_ms: Vec<u64>,
    on_exhausted: OnExhausted,
    batch_per_key: u32,
}

impl From<TopicDefinition> for record::TopicDefinition {
    fn from(old: TopicDefinition) -> Self {
        let TopicDefinition {
            name,
            revision,
            created,
            replica_groups,
            queues,
            sync_acks,
            sync_flush,
        } = old;
        let naming = Naming::Unsettled;
        Self { name, revision, created, replica_groups, queues, sync_acks, sync_flush, naming }
    }
}

impl From<GroupDefinition> for record::GroupDefinition {
    fn from(old: GroupDefinition) -> Self {
        let GroupDefinition { max_attempts, retry_delays_ms, on_exhausted, batch_per_key, .. } =
            old;
        let policy =
            Policy { max_attempts, retry_delays_ms, on_exhausted, batch_per_key, order: None };
        Self { name: old.name, revision: old.revision, start: old.start, policy }
    }
}

/// Gives the record at the front of `bytes`, and the rest.
pub(crate) fn decode_record(bytes: &[u8]) -> Option<(record::Record, &[u8])> {
    let (old, content) = postcard::take_from_bytes::<Record>(bytes).ok()?;
    Some((old.into(), content))
}

impl From<Record> for record::Record {
    fn from(old: Record) -> Self {
        match old {
            Record::EpochOpened { master } => Self::EpochOpened { master },
            Record::TopicDefined { topic, definition } => {
                Self::TopicDefined { topic, definition: definition.into() }
            }
            Record::GroupDefined { group, definition } => {
                Self::GroupDefined { group, definition: definition.into() }
            }
            Record::Subscribed { subscription, cursors } => {
                Self::Subscribed { subscription, cursors }
            }
            Record::Published { topic, slot, marks, stored_ms, cause } => {
                Self::Published { topic, slot, marks, stored_ms, cause: cause.into() }
            }
            Record::Consumed(subscription, consumption) => {
                Self::Consumed(subscription, consumption)
            }
            Record::Scheduled { message: Withheld(message, fingerprint), due_ms } => {
                Self::Scheduled { message, send: send_id(fingerprint), due_ms, is_relative: false }
            }
            Record::Recalled { ticket, due_ms, born_ms } => {
                Self::Recalled { ticket, due_ms, born_ms }
            }
            Record::Prepared {
                message: Withheld(message, fingerprint),
                producer,
                by_group,
                check_ms,
            } => {
                Self::Prepared { message, send: send_id(fingerprint), producer, by_group, check_ms }
            }
            Record::Checked { ticket, checks, next_ms, last } => {
                Self::Checked { ticket, checks, next_ms, last }
            }
            Record::ChecksExhausted { ticket } => Self::ChecksExhausted { ticket },
            Record::RolledBack { ticket } => Self::RolledBack { ticket },
            Record::DeadLetterRemoved { topic, offset, redrive } => {
                Self::DeadLetterRemoved { topic, offset, redrive }
            }
            Record::Checkpoint => Self::Checkpoint,
            Record::Digest(_) | Record::Barrier => Self::Barrier,
            Record::Trimmed { starts } => Self::Trimmed { starts },
            Record::Carried { message: Withheld(message, _), due_ms } => {
                Self::Carried { message, due_ms }
            }
            Record::Expired { retained_from } => Self::Expired { retained_from },
            Record::TopicDeleted { topic } => Self::TopicDeleted { topic },
            Record::GroupDeleted { group } => Self::GroupDeleted { group },
            Record::Crew(group, change) => Self::Crew(group, change),
        }
    }
}

impl From<Cause> for record::Cause {
    fn from(old: Cause) -> Self {
        match old {
            Cause::Sent { fingerprint, early } => Self::Sent { send: send_id(fingerprint), early },
            Cause::Due { ticket, due_ms } => Self::Due { ticket, due_ms },
            Cause::Committed { ticket } => Self::Committed { ticket },
            Cause::DeadLettered(origin) => Self::DeadLettered(origin.into()),
            Cause::Retried(origin) => Self::Retried(origin.into()),
        }
    }
}

impl From<Origin> for record::Origin {
    fn from(Origin { subscription, topic_name, slot, attempts, reason }: Origin) -> Self {
        Self { subscription, topic_name, slot, attempts, reason, first: None }
    }
}

fn send_id(fingerprint: Fingerprint) -> SendId {
    SendId { fingerprint: Some(fingerprint), number: None }
}

/// The head of an index file.
#[derive(Deserialize)]
pub(crate) struct Directory {
    range: Range<Position>,
    lineage: Option<u64>,
    epochs: Vec<EpochStart>,
    newest_ms: u64,
    runs: Vec<(QueueId, Run)>,
    entries_checksum: u32,
}

#[derive(Deserialize)]
struct Run {
    segment: Position,
    first_offset: u64,
    first_entry: usize,
    count: usize,
    last: Entry,
}

impl From<Directory> for index::Directory {
    fn from(old: Directory) -> Self {
        let Directory { range, lineage, epochs, newest_ms, runs, entries_checksum } = old;
        let convert = |(queue, Run { segment, first_offset, first_entry, count, last })| {
            // Finding the true bounds would mean reading every entry at the start.
            let stamps = Stamps {
                oldest_ms: None,
                newest_ms: newest_ms.max(last.stored_ms),
                is_unordered: true,
            };
            (queue, index::Run { segment, first_offset, first_entry, count, last, stamps })
        };
        let runs = runs.into_iter().map(convert).collect();
        Self { range, lineage, epochs, newest_ms, runs, entries_checksum }
    }
}
