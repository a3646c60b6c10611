use std::collections::BTreeSet;
use std::sync::Arc;

use gimbal_store::record::{
    Consumption, CrewChange, CrewMember, GroupId, Location, QueueId, Record, Slot, Style,
    SubscriptionId, TopicId,
};
use gimbal_store::{Cold, Entries, Entry, Logged, Position, Room, Seek, Spot, StoredRecord, Times};

use crate::{
    Answer, Attributes, CallerId, Filter, Refusal, Release, Reply, Signature, State, effort,
};

/// The master's log, in memory: no call waits for a disk. What is appended can be read at once.
pub trait Journal {
    fn append(&mut self, record: &Record, content: &[u8], now: Times) -> Logged;
    fn committed(&self) -> Position;
    /// Some of a queue's entries from `offset` on; none only at the queue's end.
    fn entries(&self, queue: QueueId, offset: u64) -> Result<Entries<'_>, Cold>;
    /// The offset of a queue's first message at or after `target`.
    fn seek(&self, queue: QueueId, target: Seek) -> Result<u64, Cold>;
    fn read(&self, at: Location) -> Result<StoredRecord, Cold>;
    /// Whether the last read of it was cold because of damage that no replica has mended in time.
    fn stays_damaged(&self, _at: Location) -> bool {
        false
    }
    /// Of the message that the record carries.
    fn attributes(&self, at: Location) -> Result<Attributes, Cold>;
    /// What the fullest disk of the sync set has space for.
    fn room(&self) -> Room {
        Room::Everything
    }
    /// What may be written there in order to free more.
    fn spare_bytes(&self) -> u64 {
        u64::MAX
    }
    /// It is about to be read.
    fn prefetch(&self, at: Location);
    /// Says which request a panic would be due to from now on, if any.
    fn blame(&self, _request: Option<Signature>) {}
    fn spot(&self, at: Location) -> Spot;
    /// See [`gimbal_store::Store::find`].
    fn find(&self, spot: Spot) -> Result<Option<Location>, Cold>;
}

/// What a master's clocks show.
#[derive(Clone, Copy, Debug)]
pub struct Clocks {
    pub log_ms: u64,
    /// The Unix time that the master trusts.
    pub wall_ms: u64,
    /// Timers are due up to this Unix time. It may lag `wall_ms` while that is in doubt.
    pub due_ms: u64,
    /// The clocks have leapt, and it is too soon to tell whether that lasts.
    pub is_in_doubt: bool,
}

/// All that a decision may use.
pub struct Turn<'a> {
    pub(crate) state: &'a mut State,
    pub(crate) journal: &'a mut dyn Journal,
    /// Log time, on which every duration runs.
    pub(crate) now_ms: u64,
    pub(crate) wall_ms: u64,
    pub(crate) due_ms: u64,
    pub(crate) is_clock_in_doubt: bool,
    answers: &'a mut Vec<Answer>,
    pub(crate) changes: Changes,
    /// Of the request that is being worked on.
    pub(crate) signature: Option<Signature>,
    /// What each kind of work may do in this turn, and the effort at which the present one stops.
    pub(crate) slice: u64,
    tired_at: u64,
}

/// What the records of a turn have touched, and so which waiting receives may be served.
#[derive(Default)]
pub(crate) struct Changes {
    pub queues: BTreeSet<QueueId>,
    pub subscriptions: BTreeSet<SubscriptionId>,
    /// The published messages that have a message group.
    pub keyed: Vec<(TopicId, u64, Location)>,
    /// Of the last record that may settle where a classic group starts in a queue.
    pub placed_at: Position,
    /// A record was left applied in part, so something may have come to wait for it.
    pub has_left_chores: bool,
}

impl<'a> Turn<'a> {
    pub fn new(
        state: &'a mut State,
        journal: &'a mut dyn Journal,
        clocks: Clocks,
        answers: &'a mut Vec<Answer>,
    ) -> Self {
        let Clocks { log_ms: now_ms, wall_ms, due_ms, is_in_doubt: is_clock_in_doubt } = clocks;
        Self {
            slice: effort::SLICE,
            tired_at: state.effort() + effort::SLICE,
            state,
            journal,
            now_ms,
            wall_ms,
            due_ms,
            is_clock_in_doubt,
            answers,
            changes: Changes::default(),
            signature: None,
        }
    }

    /// Cuts work into other slices than [`effort::SLICE`], so that a test needs little to fill one.
    pub fn with_slice(mut self, slice: u64) -> Self {
        self.slice = slice;
        self.begin_slice();
        self
    }

    pub(crate) fn begin_slice(&mut self) {
        self.tired_at = self.state.effort() + self.slice;
    }

    /// What `work` spends counts against the present slice too.
    pub(crate) fn in_own_slice<T>(&mut self, work: impl FnOnce(&mut Self) -> T) -> T {
        let tired_at = self.tired_at;
        self.begin_slice();
        let result = work(self);
        self.tired_at = tired_at;
        result
    }

    pub(crate) fn spend(&self, effort: u64) {
        self.state.spend(effort);
    }

    pub(crate) fn is_tired(&self) -> bool {
        self.state.effort() >= self.tired_at
    }

    /// Goes on with the records that are applied in steps, until the slice ends.
    pub(crate) fn catch_up(&mut self) {
        self.state.catch_up(self.tired_at);
    }

    /// Waits, as for the disk, until the group's state can be read again.
    pub(crate) fn await_chores(&self, group: GroupId) -> Result<(), Cold> {
        if self.state.is_busy_with(Some(group)) { Err(Cold) } else { Ok(()) }
    }

    /// The only way in which a decision changes the state.
    pub(crate) fn log(&mut self, record: Record, content: &[u8]) {
        if let Record::Consumed(
            id,
            Consumption::Joined { .. }
            | Consumption::Left { .. }
            | Consumption::Reset { .. }
            | Consumption::Switched(_),
        ) = record
        {
            self.log_passed(id);
        }
        if let Record::Consumed(id, consumption) = &record {
            self.note_movement(*id, consumption);
        }
        let now = Times { wall_ms: self.wall_ms, log_ms: self.now_ms };
        let logged = self.journal.append(&record, content, now);
        self.note_changes(&record, logged.at);
        self.state.begin_to_apply(record, logged);
        self.catch_up();
        self.changes.has_left_chores |= self.state.is_busy();
    }

    fn note_changes(&mut self, record: &Record, at: Location) {
        if self.may_place(record) {
            self.changes.placed_at = at.position;
        }
        let (state, changes) = (&*self.state, &mut self.changes);
        let known = changes.subscriptions.len();
        changes.subscriptions.extend(record.subscription());
        match *record {
            Record::Published { topic, slot, marks, .. } => {
                changes.queues.insert(QueueId { topic, queue: slot.queue });
                changes.keyed.extend((marks.key != 0).then_some((topic, marks.key, at)));
            }
            Record::Consumed(
                SubscriptionId { topic, .. },
                Consumption::Reset { ref cursors, .. },
            ) => {
                changes.queues.extend(cursors.iter().map(|it| QueueId { topic, queue: it.queue }));
            }
            Record::Consumed(
                SubscriptionId { topic, .. },
                Consumption::Moved(Slot { queue, .. }),
            ) => {
                changes.queues.insert(QueueId { topic, queue });
            }
            // The receives that wait in the deleted ones are dismissed.
            Record::TopicDeleted { topic } => {
                changes.subscriptions.extend(state.subscriptions.of_topic(topic))
            }
            Record::GroupDeleted { group } => {
                changes.subscriptions.extend(state.subscriptions_of(group).map(|it| it.0))
            }
            // Retries may have been waiting for someone to take them.
            Record::Crew(group, CrewChange::Joined(_, CrewMember { style, .. }))
                if state.crews.get(&group).is_none_or(|crew| {
                    !crew.has_push_consumer() && (style == Style::Push || !crew.has_pull_consumer())
                }) =>
            {
                changes.subscriptions.extend(state.subscriptions_of(group).map(|it| it.0))
            }
            _ => {}
        }
        state.spend((changes.subscriptions.len() - known) as u64 * effort::LOOKUP);
    }

    fn may_place(&self, record: &Record) -> bool {
        match record {
            // It stands for all that the last master left uncommitted.
            Record::EpochOpened { .. } => true,
            Record::Consumed(id, Consumption::Committed(Slot { queue, .. })) => {
                let offsets = self.state.subscriptions.get(id).and_then(|it| it.offsets.as_ref());
                offsets.is_some_and(|it| it.moved.contains(queue) || it.unplaced.contains(queue))
            }
            _ => false,
        }
    }

    /// Reads a message in order to write a copy of it. That waits, as for a cold read, while the
    /// disks have less than the `needed` room, or no space for the copy.
    pub(crate) fn read_to_copy(&self, at: Location, needed: Room) -> Result<StoredRecord, Cold> {
        if !self.has_room_to_copy(at, needed) {
            return Err(Cold);
        }
        self.journal.read(at)
    }

    pub(crate) fn has_room_to_copy(&self, at: Location, needed: Room) -> bool {
        self.journal.room() >= needed && self.journal.spare_bytes() >= u64::from(at.length)
    }

    /// Of a retained message.
    pub(crate) fn entry(
        &self,
        topic: TopicId,
        Slot { queue, offset }: Slot,
    ) -> Result<Entry, Cold> {
        self.spend(effort::INDEX_READ);
        let entries = self.journal.entries(QueueId { topic, queue }, offset)?;
        Ok(entries.iter().next().expect("the index holds every retained message"))
    }

    pub(crate) fn blame(&mut self, request: Option<Signature>) {
        self.signature = request;
        self.journal.blame(request);
    }

    /// When a log time is expected to come, as a Unix time.
    pub(crate) fn wall_time_of(&self, log_ms: u64) -> u64 {
        self.wall_ms + log_ms.saturating_sub(self.now_ms)
    }

    /// `attributes` keeps those of the message, once they had to be read.
    pub(crate) fn is_wanted(
        &self,
        filter: &Filter,
        at: Location,
        tag: u64,
        attributes: &mut Option<Attributes>,
    ) -> Result<bool, Cold> {
        self.spend(effort::VISIT);
        if let Some(verdict) = filter.matches_tag(tag) {
            return Ok(verdict);
        }
        let attributes = match attributes {
            Some(attributes) => attributes,
            None => {
                self.spend(effort::RECORD + u64::from(at.length) / 4);
                let read = self.journal.attributes(at)?;
                self.spend(read.properties.len() as u64 * effort::LOOKUP);
                attributes.insert(read)
            }
        };
        self.spend(filter.effort());
        Ok(filter.matches(attributes))
    }

    pub(crate) fn is_wanted_by_any(
        &self,
        filters: &[Arc<Filter>],
        at: Location,
        tag: u64,
    ) -> Result<bool, Cold> {
        let mut attributes = None;
        for filter in filters {
            if self.is_wanted(filter, at, tag, &mut attributes)? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// The topic's subscriptions, in the order of their groups' names.
    pub(crate) fn readers_of(&self, topic: TopicId) -> Vec<(&String, SubscriptionId)> {
        let ids = self.state.subscriptions.of_topic(topic);
        let mut readers =
            Vec::from_iter(ids.map(|id| (&self.state.groups[id.group].definition.name, id)));
        self.spend(2 * readers.len() as u64 * effort::LOOKUP);
        readers.sort_unstable();
        readers
    }

    /// Each queue's first retained offset at or after `target`.
    pub(crate) fn seek(&self, topic: TopicId, target: Seek) -> Result<Vec<u64>, Cold> {
        let seek = |(queue, start): (u16, &u64)| match target {
            Seek::Position(0) => Ok(*start),
            _ => {
                self.spend(effort::INDEX_READ);
                Ok(self.journal.seek(QueueId { topic, queue }, target)?.max(*start))
            }
        };
        every((0..).zip(&self.state.topics[topic].starts).map(seek))
    }

    pub(crate) fn consume(&mut self, subscription: SubscriptionId, consumption: Consumption) {
        self.log(Record::Consumed(subscription, consumption), &[]);
    }

    pub(crate) fn answer(&mut self, caller: CallerId, result: Result<Reply, Refusal>) {
        self.answer_at(Release::Committed, caller, result);
    }

    pub(crate) fn answer_at(
        &mut self,
        release: Release,
        caller: CallerId,
        result: Result<Reply, Refusal>,
    ) {
        self.spend(effort::CHANGE);
        self.answers.push(Answer { caller, result, release });
    }
}

/// Goes on past a cold read, so that all are fetched together.
pub(crate) fn every<T>(reads: impl Iterator<Item = Result<T, Cold>>) -> Result<Vec<T>, Cold> {
    reads.collect::<Vec<_>>().into_iter().collect()
}
