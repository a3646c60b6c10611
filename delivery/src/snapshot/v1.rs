//! Reads a snapshot of format version 1, which was the whole state in postcard. Where a part is laid
//! out as one of today's rows, that row stands for it.

use std::collections::BTreeMap;

use gimbal_store::Position;
use gimbal_store::record::{
    ClientKey, FilterKey, FilterText, Fingerprint, Location, Slot, SubscriptionId, Ticket, Withheld,
};
use gimbal_store::v1::{GroupDefinition, TopicDefinition};
use serde::Deserialize;

use super::{rows, schema};

const CHUNK_OUTCOMES: u64 = 4096;

/// The fields with an underscore follow from the others.
#[derive(Deserialize)]
struct State {
    topics: Catalog<Topic>,
    groups: Catalog<Group>,
    subscriptions: Vec<Subscription>,
    crews: Vec<schema::Crew>,
    timers: Vec<Vec<schema::Timer>>,
    _timer_count: u64,
    _timer_bytes: u64,
    transactions: Vec<Transaction>,
    _checks: Vec<(Asked, u64, Ticket)>,
    _endings: Vec<(u64, Ticket)>,
    _transaction_bytes: u64,
    last_ticket: Ticket,
    retained_from: Position,
    expired_unread: u64,
    duplicates: Window,
    decisions: Window,
    elapsed_ms: u64,
    last_record_ms: u64,
}

#[derive(Deserialize)]
struct Catalog<T> {
    items: Vec<T>,
    _ids: Vec<(String, u32)>,
    next_id: u32,
    deleted: Vec<(String, u64)>,
}

#[derive(Deserialize)]
struct Topic {
    id: u32,
    definition: TopicDefinition,
    starts: Vec<u64>,
    ends: Vec<u64>,
    bytes: u64,
    expired: u64,
    first_stored_ms: Option<u64>,
    removed: Vec<(u64, u64)>,
}

#[derive(Deserialize)]
struct Group {
    id: u32,
    definition: GroupDefinition,
    created_at: Position,
    created_ms: u64,
}

#[derive(Deserialize)]
struct Subscription {
    id: SubscriptionId,
    cursors: Vec<u64>,
    open: Vec<schema::Open>,
    keys: Vec<schema::Key>,
    _ready: Vec<(u64, u64, u16)>,
    last_turn: u64,
    _due: Vec<(FilterKey, u64, Slot)>,
    _last_chances: Vec<(u64, Slot)>,
    _parked: u64,
    receives: u64,
    clients: Vec<(ClientKey, String, FilterKey)>,
    /// Each with the number of its clients.
    filters: BTreeMap<FilterKey, (FilterText, u64)>,
    counts: schema::Counts,
    /// The unplaced queues, and the moved ones.
    offsets: Option<(Vec<u16>, Vec<u16>)>,
    generation: u64,
    /// Each with the number of messages that it holds.
    leases: Vec<(schema::Lease, u64)>,
    lease_of_request: Vec<(u64, Ticket)>,
    superseded: Vec<(Ticket, Slot, schema::Superseded)>,
    reset_after: Ticket,
}

#[derive(Deserialize)]
struct Transaction {
    _ticket: Ticket,
    message: Withheld,
    _fingerprint: Fingerprint,
    at: Location,
    stored_ms: u64,
    producer: ClientKey,
    by_group: bool,
    checks: u32,
    stage: schema::Stage,
}

#[derive(Deserialize)]
#[expect(dead_code, reason = "it is only passed over")]
enum Asked {
    ProducersOf(u32),
    Group(ClientKey),
}

#[derive(Deserialize)]
struct Window {
    /// The first may begin with outcomes that have left the window.
    chunks: Vec<Vec<schema::Outcome>>,
    first: u64,
    next: u64,
    marks: Vec<(u64, u64)>,
}

pub(super) fn decode(bytes: &[u8]) -> postcard::Result<crate::State> {
    let old: State = postcard::from_bytes(bytes)?;
    let mut state = crate::State::default();
    state.restore_head(schema::Head {
        settings: None,
        last_ticket: old.last_ticket,
        retained_from: old.retained_from,
        expired_unread: old.expired_unread,
        log_ms: old.elapsed_ms,
        wall_ms: old.last_record_ms,
        is_version_1: true,
        openings: Vec::new(),
        leaps: Vec::new(),
        restored_ms: None,
        next_topic: old.topics.next_id,
        next_group: old.groups.next_id,
        deleted_topics: old.topics.deleted,
        deleted_groups: old.groups.deleted,
        sessions_complete_from_ms: 0,
    });
    for Topic { id, definition, starts, ends, bytes, expired, first_stored_ms, removed } in
        old.topics.items
    {
        let definition = definition.into();
        state.restore_topic(schema::Topic {
            id,
            definition,
            starts,
            ends,
            bytes,
            expired,
            first_stored_ms,
            removed,
        });
    }
    for Group { id, definition, created_at, created_ms } in old.groups.items {
        let (definition, has_locked) = (definition.into(), false);
        state.restore_group(schema::Group { id, definition, created_at, created_ms, has_locked });
    }
    old.subscriptions.into_iter().for_each(|old| state.restore_subscription(old.into()));
    old.crews.into_iter().for_each(|row| state.restore_crew(row));
    old.timers.into_iter().flatten().for_each(|row| state.restore_timer(row));
    for Transaction { message, at, stored_ms, producer, by_group, checks, stage, .. } in
        old.transactions
    {
        state.restore_transaction(schema::Transaction {
            message,
            at,
            stored_ms,
            producer,
            by_group,
            checks,
            stage,
        });
    }
    state.duplicates = old.duplicates.convert();
    state.decisions = old.decisions.convert();
    Ok(state)
}

impl From<Subscription> for schema::Subscription {
    fn from(old: Subscription) -> Self {
        let with_text = |(key, client_id, filter)| (key, client_id, old.filters[&filter].0.clone());
        Self {
            id: old.id,
            cursors: old.cursors,
            open: old.open,
            keys: old.keys,
            last_turn: old.last_turn,
            skipped: Vec::new(),
            receives: old.receives,
            members: old.clients.into_iter().map(with_text).collect(),
            counts: old.counts,
            offsets: old.offsets.map(|(unplaced, moved)| schema::Offsets {
                unplaced,
                moved,
                doubts: Vec::new(),
                by_filter: Vec::new(),
            }),
            generation: old.generation,
            leases: old.leases.into_iter().map(|(lease, _)| lease).collect(),
            lease_of_request: old.lease_of_request,
            superseded: old.superseded,
            reset_after: old.reset_after,
        }
    }
}

impl Window {
    fn convert<const WINDOW_MS: u64, const CAPACITY: u64>(
        self,
    ) -> crate::window::Window<WINDOW_MS, CAPACITY> {
        let renumber = |(from, since_ms): (u64, u64)| (from.saturating_sub(self.first), since_ms);
        let marks = self.marks.into_iter().map(renumber).collect();
        let mut window =
            rows::empty_window(schema::WindowTimes { outcomes: self.next - self.first, marks });
        let gone = (self.first % CHUNK_OUTCOMES) as usize;
        for schema::Outcome(key, value) in self.chunks.into_iter().flatten().skip(gone) {
            window.push(key, value);
        }
        window
    }
}
