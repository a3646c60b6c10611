//! What a snapshot holds, in postcard. Any change to these types is a new format version. They leave
//! out whatever can be worked out from the rest.

use gimbal_store::record::{
    ClientKey, CrewMember, Doubt, FilterKey, FilterText, Fingerprint, GroupDefinition, GroupId,
    GroupSettings, Location, LostPlace, Marks, QueueId, Reason, SendOutcome, Slot, SubscriptionId,
    Ticket, TopicDefinition, TopicId, Withheld,
};
use gimbal_store::{Epoch, Position};
use serde::{Deserialize, Serialize};

/// A tag is never reused.
#[derive(Clone, Copy)]
pub(super) enum Section {
    Head = 1,
    Topics = 2,
    Groups = 3,
    Subscriptions = 4,
    Crews = 5,
    Timers = 6,
    Transactions = 7,
    Sessions = 8,
    DuplicateTimes = 9,
    Duplicates = 10,
    DecisionTimes = 11,
    Decisions = 12,
    Losses = 13,
    Histories = 14,
    Purged = 15,
}

impl Section {
    pub fn with_tag(tag: u8) -> Option<Self> {
        use Section::*;
        let all = [
            Head,
            Topics,
            Groups,
            Subscriptions,
            Crews,
            Timers,
            Transactions,
            Sessions,
            DuplicateTimes,
            Duplicates,
            DecisionTimes,
            Decisions,
            Losses,
            Histories,
            Purged,
        ];
        all.into_iter().find(|section| *section as u8 == tag)
    }
}

#[derive(Serialize, Deserialize)]
pub(super) struct Head {
    pub last_ticket: Ticket,
    pub retained_from: Position,
    pub expired_unread: u64,
    pub log_ms: u64,
    pub wall_ms: u64,
    pub is_version_1: bool,
    pub openings: Vec<(Epoch, u64)>,
    pub leaps: Vec<(u64, u64)>,
    pub restored_ms: Option<u64>,
    pub next_topic: TopicId,
    pub next_group: GroupId,
    pub deleted_topics: Vec<(String, u64)>,
    pub deleted_groups: Vec<(String, u64)>,
    pub sessions_complete_from_ms: u64,
    pub settings: Option<GroupSettings>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Losses {
    pub count: u64,
    pub positions: Vec<Position>,
    /// Each with its position, its topic and when it was given up.
    pub recent: Vec<(Position, Option<String>, LostPlace, u64)>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Topic {
    pub id: TopicId,
    pub definition: TopicDefinition,
    pub starts: Vec<u64>,
    pub ends: Vec<u64>,
    pub bytes: u64,
    pub expired: u64,
    pub first_stored_ms: Option<u64>,
    /// The start and the end of each run.
    pub removed: Vec<(u64, u64)>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Group {
    pub id: GroupId,
    pub definition: GroupDefinition,
    pub created_at: Position,
    pub created_ms: u64,
    pub has_locked: bool,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Subscription {
    pub id: SubscriptionId,
    pub cursors: Vec<u64>,
    pub open: Vec<Open>,
    pub keys: Vec<Key>,
    pub last_turn: u64,
    pub skipped: Vec<(Slot, u64)>,
    pub receives: u64,
    pub members: Vec<(ClientKey, String, FilterText)>,
    pub counts: Counts,
    pub offsets: Option<Offsets>,
    pub generation: u64,
    pub leases: Vec<Lease>,
    pub lease_of_request: Vec<(u64, Ticket)>,
    pub superseded: Vec<(Ticket, Slot, Superseded)>,
    pub reset_after: Ticket,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Open {
    pub slot: Slot,
    pub at: Location,
    pub marks: Marks,
    pub attempt: u32,
    pub ticket: Ticket,
    pub filter: FilterKey,
    pub phase: Phase,
}

#[derive(Serialize, Deserialize)]
pub(super) enum Phase {
    Leased { until_ms: u64, last: bool },
    Waiting { until_ms: u64 },
    Parked { reason: Reason, since_ms: u64 },
}

#[derive(Serialize, Deserialize)]
pub(super) struct Key {
    pub key: u64,
    pub queue: u16,
    pub open: Vec<u64>,
    pub backlog: u64,
    pub next: u64,
    pub turn: Option<u64>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Counts {
    pub delivered: u64,
    pub delivered_bytes: u64,
    pub acknowledged: u64,
    pub dead_lettered: u64,
    pub expired: u64,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Offsets {
    pub unplaced: Vec<u16>,
    pub moved: Vec<u16>,
    pub doubts: Vec<(u16, Doubt)>,
    pub by_filter: Vec<(FilterText, Vec<u64>)>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Lease {
    pub ticket: Ticket,
    pub request: u64,
    pub holder: Option<ClientKey>,
    pub slots: Vec<Slot>,
}

#[derive(Serialize, Deserialize)]
pub(super) enum Superseded {
    Failed,
    Taken,
}

/// It comes after its subscription.
#[derive(Serialize, Deserialize)]
pub(super) struct History {
    pub id: SubscriptionId,
    pub filter_sets: Vec<Vec<FilterText>>,
    pub present: PresentFilters,
    pub queues: Vec<QueueHistory>,
}

#[derive(Serialize, Deserialize)]
pub(super) enum PresentFilters {
    Unknown,
    NoneYet,
    Set(u8),
}

#[derive(Serialize, Deserialize)]
pub(super) struct QueueHistory {
    pub queue: u16,
    /// Each with its end.
    pub stretches: Vec<(u64, Stretch)>,
    /// Each key with the start and the end of its range.
    pub dropped_keys: Vec<(u64, u64, u64)>,
    pub replays: Vec<(u64, Position)>,
}

#[derive(Serialize, Deserialize)]
pub(super) enum Stretch {
    Present,
    Read(u8),
    BeforeStart,
    Dropped,
    Unknown,
}

/// It comes after its topic of dead letters.
#[derive(Serialize, Deserialize)]
pub(super) struct Purged {
    pub topic: TopicId,
    /// The start and the end of each run.
    pub runs: Vec<(u64, u64)>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Crew {
    pub group: GroupId,
    pub members: Vec<(ClientKey, CrewMember)>,
    pub departed: Option<CrewMember>,
    /// Each with its owner and its end.
    pub locks: Vec<(QueueId, ClientKey, u64)>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Timer {
    pub due_ms: u64,
    pub ticket: Ticket,
    pub at: Location,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Transaction {
    pub message: Withheld,
    pub at: Location,
    pub stored_ms: u64,
    pub producer: ClientKey,
    pub by_group: bool,
    pub checks: u32,
    pub stage: Stage,
}

#[derive(Serialize, Deserialize)]
pub(super) enum Stage {
    CheckAt(u64),
    EndsAt(u64),
    Exhausted,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Session {
    pub id: u64,
    pub lowest_awaited: u64,
    pub used_ms: u64,
    pub complete_from_ms: u64,
    pub outcomes: Vec<(u64, SendOutcome)>,
}

/// It comes before the section with the window's outcomes.
#[derive(Serialize, Deserialize)]
pub(super) struct WindowTimes {
    pub outcomes: u64,
    /// From this outcome on, counted from 0, they came at this log time.
    pub marks: Vec<(u64, u64)>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Outcome(pub Fingerprint, pub u64);

/// `layout.txt` may change only with the format version, or while that is unreleased:
/// `UPDATE_EXPECT=1 scripts/test layout` writes it anew.
#[test]
fn snapshots_keep_their_layout() {
    use gimbal_store::record::{Beginning, Naming, OnExhausted, Order, Start, Style};
    let mut tracer = serde_reflection::Tracer::new(Default::default());
    macro_rules! trace {
        ($($name:ty),+) => { $(tracer.trace_simple_type::<$name>().unwrap();)+ };
    }
    trace!(
        Beginning,
        Doubt,
        LostPlace,
        Naming,
        OnExhausted,
        Order,
        Start,
        Style,
        FilterText,
        Reason,
        SendOutcome,
        Phase,
        Superseded,
        Stage
    );
    trace!(
        Head,
        Losses, Topic, Group, Subscription, Crew, Timer, Transaction, Session, WindowTimes, Outcome
    );
    trace!(PresentFilters, Stretch, History, Purged);
    let types = tracer.registry().unwrap().into_iter();
    let layout = String::from_iter(types.map(|(name, format)| format!("{name}: {format:?}\n")));
    expect_test::expect_file!["../../layout.txt"].assert_eq(&layout);
}
