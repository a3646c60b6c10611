mod chores;

use std::cell::Cell;
use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use gimbal_planted::Bug;
use gimbal_store::record::{
    Cause, Consumption, CrewChange, Fingerprint, GroupDefinition, GroupId, GroupSettings, QueueId,
    Reason, Record, SendId, SendOutcome, Slot, SubscriptionId, Ticket, TopicDefinition, TopicId,
    Withheld,
};
use gimbal_store::{Entries, Epoch, Logged, Position};
use imbl::OrdMap;
use serde::{Deserialize, Serialize};

use self::chores::Chore;
use crate::catalog::{Catalog, Group, Topic};
use crate::clock::Clock;
use crate::crew::Crew;
use crate::effort;
use crate::history::History;
use crate::losses::Losses;
use crate::notes::Notes;
use crate::producers::Producers;
use crate::subscription::Subscription;
use crate::subscriptions::Subscriptions;
use crate::timers::{Timer, Timers};
use crate::transactions::{Stage, Transaction, Transactions};
use crate::window::{Decisions, Duplicates, FLOOR_MS, fingerprint_of};

/// Marks an outcome in the duplicate window as a ticket rather than a slot.
const WITHHELD: u64 = 1 << 63;

/// All that follows from the log. Applying a record reads no clock and no setting, so every
/// replica arrives at the same state.
#[derive(Default)]
pub struct State {
    pub(crate) topics: Catalog<Topic>,
    pub(crate) groups: Catalog<Group>,
    pub(crate) subscriptions: Subscriptions,
    pub(crate) crews: OrdMap<GroupId, Arc<Crew>>,
    /// Those whose members have different filters.
    disagreeing_crews: u64,
    /// No lock of any crew ends later.
    pub(crate) locked_until_ms: u64,
    pub(crate) timers: Timers,
    pub(crate) transactions: Transactions,
    pub(crate) last_ticket: Ticket,
    /// Nothing here refers to a record before this.
    pub(crate) retained_from: Position,
    pub(crate) expired_unread: u64,
    pub(crate) losses: Losses,
    pub(crate) duplicates: Duplicates,
    pub(crate) decisions: Decisions,
    pub(crate) producers: Producers,
    pub(crate) clock: Clock,
    pub(crate) settings: Option<GroupSettings>,
    chores: VecDeque<Chore>,
    // The rest is this node's own, and no part of what replicas agree on.
    pub(crate) notes: Notes,
    effort: Cell<u64>,
    garbage: Vec<Box<dyn Send>>,
}

/// The state at one position, cheap to take, to be encoded off the loop.
pub struct FrozenState(pub(crate) State);

/// What an operator should know at a glance.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Summary {
    /// How far back a repeated send is recognised.
    pub duplicate_window_ms: u64,
    pub timers: u64,
    pub undecided_transactions: u64,
    pub exhausted_transactions: u64,
    pub parked_keys: u64,
    /// Subscriptions whose members have different filters.
    pub filter_mismatches: u64,
    pub oldest_undecided_ms: Option<u64>,
    /// Once for each group that missed it, or once if no group read its topic.
    pub expired_unread: u64,
    /// To damage that no replica could mend.
    pub lost_messages: u64,
}

/// How a ticket, or an operator's request, ended.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Ending {
    Done,
    /// Rolled back or recalled. A send that was born no later is a stray copy of the withdrawn one.
    /// A rollback has 0, since the producer is asked about a stray half message.
    Withdrawn {
        born_ms: u64,
    },
}

impl State {
    pub fn apply(&mut self, record: Record, logged: Logged) {
        self.begin_to_apply(record, logged);
        self.catch_up(u64::MAX);
        self.garbage.clear();
    }

    /// Leaves whatever may take long to [`Self::catch_up`] and [`Self::take_garbage`].
    pub fn begin_to_apply(&mut self, record: Record, logged: Logged) {
        if self.is_busy() && !self.can_overtake(&record) {
            self.catch_up(u64::MAX);
        }
        self.spend(effort_of(&record) + u64::from(logged.at.length) / 2);
        if self.clock.is_version_1
            && let Some(log_ms) = logged.log_ms
        {
            self.leave_version_1(log_ms);
        }
        self.clock.advance(logged, matches!(record, Record::EpochOpened { .. }));
        match record {
            Record::EpochOpened { .. } => {
                self.last_ticket = Ticket::opening(logged.epoch).max(self.last_ticket)
            }
            Record::TopicDefined { topic, definition } => self.define_topic(topic, definition),
            Record::GroupDefined { group, definition } => {
                self.define_group(group, definition, logged)
            }
            Record::Subscribed { subscription, cursors } => {
                let mut new = Subscription::new(cursors);
                if self.keeps_history() {
                    new.history = History::starting_at(&new.cursors).into();
                    self.spend(new.history.queues.len() as u64 * effort::LOOKUP);
                }
                self.subscriptions.insert(subscription, new);
            }
            Record::Published { topic, slot, stored_ms, cause, .. } => {
                let topic = self.topic_mut(topic);
                topic.bytes += u64::from(logged.at.length);
                topic.ends[usize::from(slot.queue)] = slot.offset + 1;
                topic.first_stored_ms.get_or_insert(stored_ms);
                self.retire(cause, slot);
            }
            Record::Consumed(id, consumption) => self.consume(id, consumption, logged),
            Record::Scheduled { message, send, due_ms, is_relative } => {
                let ticket = message.ticket;
                self.last_ticket = ticket;
                let outcome = if is_relative {
                    SendOutcome::Delayed { ticket, due_ms }
                } else {
                    SendOutcome::Withheld(ticket)
                };
                self.remember(send, outcome);
                self.timers.insert(Timer { due_ms, ticket: message.ticket, at: logged.at });
            }
            Record::Recalled { ticket, due_ms, born_ms } => {
                self.timers.remove(due_ms, ticket);
                self.end(ticket.0, Ending::Withdrawn { born_ms });
            }
            Record::Prepared { message, send, producer, by_group, check_ms } => {
                self.last_ticket = message.ticket;
                self.remember(send, SendOutcome::Withheld(message.ticket));
                let (at, stored_ms, stage) = (logged.at, logged.time_ms, Stage::CheckAt(check_ms));
                self.transactions.insert(Transaction {
                    message,
                    at,
                    stored_ms,
                    producer,
                    by_group,
                    checks: 0,
                    stage,
                });
            }
            Record::Checked { ticket, checks, next_ms, last } => {
                let stage = if last { Stage::EndsAt(next_ms) } else { Stage::CheckAt(next_ms) };
                let transaction = self.transactions.remove(ticket);
                self.transactions.insert(Transaction { checks, stage, ..transaction });
            }
            Record::ChecksExhausted { ticket } => {
                let transaction = self.transactions.remove(ticket);
                self.transactions.insert(Transaction { stage: Stage::Exhausted, ..transaction });
            }
            Record::RolledBack { ticket } => {
                self.transactions.remove(ticket);
                self.end(ticket.0, Ending::Withdrawn { born_ms: 0 });
            }
            Record::DeadLetterRemoved { topic, offset, redrive } => {
                self.topic_mut(topic).removed.insert(offset);
                if let Some((subscription, message)) = redrive {
                    self.change(subscription, |it| {
                        it.record_redrive(message.slot);
                        it.redrive(message)
                    });
                } else if self.keeps_history() {
                    self.topic_mut(topic).purged.insert(offset);
                }
            }
            Record::Checkpoint | Record::Digest(_) | Record::Barrier | Record::Tick => {}
            Record::Restored => self.clock.restored_ms = Some(logged.time_ms),
            Record::Configured(settings) => self.settings = Some(settings),
            Record::Repeated { number, receipt } => {
                self.producers.note(number, receipt, self.clock.log_ms)
            }
            Record::TimersDropped { due_ms, ticket, dropped } => {
                self.timers.remove_marked(due_ms, ticket, &dropped)
            }
            Record::Lost { position, topic, place } => {
                self.lose(position, topic, place, logged.time_ms)
            }
            Record::Trimmed { starts } => {
                self.chores.push_back(Chore::Trim { starts: starts.into(), done: 0, group: 0 })
            }
            Record::Carried { message: Withheld { ticket, .. }, due_ms: Some(due_ms) } => {
                self.timers.remove(due_ms, ticket);
                self.timers.insert(Timer { due_ms, ticket, at: logged.at });
            }
            Record::Carried { message, due_ms: None } => {
                let transaction = self.transactions.remove(message.ticket);
                self.transactions.insert(Transaction { at: logged.at, ..transaction });
            }
            Record::Expired { retained_from } => {
                self.retained_from = retained_from;
                self.losses.forget_before(retained_from);
                self.chores.push_back(Chore::Unskip(SubscriptionId { group: 0, topic: 0 }));
            }
            Record::TopicDeleted { topic } => self.delete_topic(topic),
            Record::GroupDeleted { group } => {
                let GroupDefinition { name, revision, .. } = self.groups[group].definition.clone();
                self.groups.remove(name, revision);
                self.chores.push_back(Chore::DeleteGroup(group));
                self.disband(group);
            }
            Record::Crew(group, CrewChange::Disbanded) => self.disband(group),
            Record::Crew(group, change) => {
                if matches!(change, CrewChange::Locked(..)) && !self.clock.is_version_1 {
                    self.note_lock(group);
                }
                let (now_ms, is_version_1) = (self.clock.log_ms, self.clock.is_version_1);
                let spent =
                    self.change_crew(group, |crew| crew.apply(change, now_ms, is_version_1));
                self.spend(spent);
            }
        }
    }

    /// Moves what version 1 timed by its own count of the milliseconds to log time.
    fn leave_version_1(&mut self, log_ms: u64) {
        let counted_ms = std::mem::replace(&mut self.clock.log_ms, log_ms);
        let convert = |time_ms: u64| (time_ms + log_ms).saturating_sub(counted_ms);
        self.duplicates.convert_times(convert);
        self.decisions.convert_times(convert);
        self.locked_until_ms = 0;
        for group in Vec::from_iter(self.crews.keys().copied()) {
            self.change_crew(group, |crew| crew.convert_times(convert));
            if self.crews[&group].locks().next().is_some() {
                self.note_lock(group);
            }
        }
    }

    fn note_lock(&mut self, group: GroupId) {
        if !self.groups[group].has_locked {
            self.groups.get_mut(group).expect("it was just read").has_locked = true;
        }
    }

    fn consume(&mut self, id: SubscriptionId, consumption: Consumption, logged: Logged) {
        match &consumption {
            Consumption::HandedOut(handout) => self.last_ticket = handout.ticket,
            Consumption::Released { request, .. } | Consumption::Reset { request, .. } => {
                self.end(*request, Ending::Done)
            }
            Consumption::SentBack { request, .. } => {
                self.note_duplicate(fingerprint_of(*request), 0)
            }
            // A group has a crew, if only an empty one, while it reads any topic by offsets.
            Consumption::Switched(_) => _ = self.crews.entry(id.group).or_default(),
            _ => {}
        }
        let (topic, keeps_history) = (&self.topics[id.topic], self.keeps_history());
        let crew = self.crews.get(&id.group).map(|crew| &**crew);
        let (sweep, spent) = self.subscriptions.change(id, |subscription| {
            let is_join = matches!(consumption, Consumption::Joined { .. });
            if keeps_history {
                subscription.record(&consumption, topic, crew, logged.at.position);
            }
            let sweep = subscription.apply(consumption, &topic.starts, logged.time_ms);
            if keeps_history && is_join {
                subscription.record_members();
            }
            sweep
        });
        self.spend(spent);
        self.chores.extend(sweep.map(|sweep| Chore::Sweep(id, sweep)));
    }

    /// Version 1 kept none, and its records must lead to the state that its snapshots hold.
    fn keeps_history(&self) -> bool {
        !self.clock.is_version_1
    }

    /// Its timers do not name it, and are dropped as they are read.
    fn delete_topic(&mut self, topic: TopicId) {
        let TopicDefinition { name, created, .. } = self.topics[topic].definition.clone();
        self.topics.remove(name, created);
        self.chores.push_back(Chore::DeleteTopic(topic));
    }

    /// Ends whatever a published message was until now.
    fn retire(&mut self, cause: Cause, slot: Slot) {
        match cause {
            Cause::Sent { send, .. } => self.remember(send, SendOutcome::Queued(slot)),
            Cause::Due { ticket, due_ms } => self.timers.remove(due_ms, ticket),
            Cause::Committed { .. } if Bug::CommitTwice.is_planted() => {}
            Cause::Committed { ticket } => {
                self.transactions.remove(ticket);
                self.end(ticket.0, Ending::Done);
            }
            Cause::DeadLettered(origin) => {
                if let Reason::Skipped(request) = origin.reason {
                    self.end(request, Ending::Done);
                }
                self.change(origin.subscription, |it| it.dead_letter(origin.slot, origin.reason));
            }
            Cause::Retried(origin) => {
                self.change(origin.subscription, |it| it.pass_to_retry_queue(origin.slot))
            }
        }
    }

    fn remember(&mut self, SendId { fingerprint, number }: SendId, outcome: SendOutcome) {
        if let Some(number) = number {
            self.producers.note(number, outcome, self.clock.log_ms);
        }
        let Some(fingerprint) = fingerprint else { return };
        match outcome {
            SendOutcome::Queued(slot) => {
                self.note_duplicate(fingerprint, slot.offset << 16 | u64::from(slot.queue))
            }
            SendOutcome::Withheld(ticket) => self.note_duplicate(fingerprint, WITHHELD | ticket.0),
            SendOutcome::Delayed { ticket, due_ms } => {
                self.note_duplicate(fingerprint, WITHHELD | ticket.0);
                self.note_duplicate(fingerprint_of(ticket.0), due_ms);
            }
        }
    }

    fn note_duplicate(&mut self, fingerprint: Fingerprint, outcome: u64) {
        self.duplicates.insert(fingerprint, outcome, self.clock.log_ms, self.window_floor_ms());
    }

    /// Version 1 had none, and its records must lead to the state that its snapshots hold.
    fn window_floor_ms(&self) -> Option<u64> {
        (!self.clock.is_version_1).then_some(FLOOR_MS)
    }

    fn end(&mut self, id: u64, ending: Ending) {
        let outcome = match ending {
            Ending::Done => 0,
            Ending::Withdrawn { born_ms } => born_ms.saturating_add(1),
        };
        self.decisions.insert(
            fingerprint_of(id),
            outcome,
            self.clock.log_ms,
            self.window_floor_ms(),
        );
    }

    fn define_topic(&mut self, id: TopicId, definition: TopicDefinition) {
        match self.topics.get_mut(id) {
            Some(topic) => {
                assert_eq!(definition.queues, topic.definition.queues, "a topic keeps its queues");
                let old = std::mem::replace(&mut topic.definition, definition.clone());
                if old.name != definition.name {
                    self.topics.rename(old.name, old.created, definition.name);
                }
            }
            None => self.topics.add(definition.name.clone(), Topic::new(definition)),
        }
    }

    fn define_group(&mut self, id: GroupId, definition: GroupDefinition, logged: Logged) {
        match self.groups.get_mut(id) {
            Some(group) => {
                let old = std::mem::replace(&mut group.definition, definition.clone());
                if old.name != definition.name {
                    self.groups.rename(old.name, old.revision, definition.name);
                }
            }
            None => {
                let (created_at, created_ms) = (logged.at.position, logged.time_ms);
                self.groups.add(
                    definition.name.clone(),
                    Group { definition, created_at, created_ms, has_locked: false },
                );
            }
        }
    }

    fn topic_mut(&mut self, id: TopicId) -> &mut Topic {
        let shared = self.topics.items.get_mut(&id).expect("a record names only topics that exist");
        if Arc::strong_count(shared) > 1 {
            let copied_bytes = 16
                * (shared.ends.len() + shared.removed.runs.len() + shared.purged.runs.len()) as u64;
            self.effort.set(self.effort.get() + effort::CHANGE + copied_bytes);
        }
        Arc::make_mut(shared)
    }

    fn change<T>(&mut self, id: SubscriptionId, change: impl FnOnce(&mut Subscription) -> T) -> T {
        let (result, spent) = self.subscriptions.change(id, change);
        self.spend(spent);
        result
    }

    pub(crate) fn change_crew<T>(
        &mut self,
        group: GroupId,
        change: impl FnOnce(&mut Crew) -> T,
    ) -> T {
        let crew = Arc::make_mut(self.crews.entry(group).or_default());
        self.disagreeing_crews -= u64::from(crew.disagrees());
        let result = change(crew);
        self.disagreeing_crews += u64::from(crew.disagrees());
        self.locked_until_ms = self.locked_until_ms.max(crew.locked_until_ms());
        result
    }

    fn disband(&mut self, group: GroupId) {
        self.notes.retry_takers.remove(&group);
        let Some(crew) = self.crews.remove(&group) else { return };
        self.disagreeing_crews -= u64::from(crew.disagrees());
        // Its ended locks may be many.
        if crew.locked_until_ms() > 0 {
            self.discard(crew);
        }
    }

    /// All the work that has been done with this state. See [`effort`].
    pub fn effort(&self) -> u64 {
        self.effort.get()
    }

    pub(crate) fn spend(&self, effort: u64) {
        self.effort.set(self.effort.get() + effort);
    }

    pub(crate) fn discard(&mut self, garbage: impl Send + 'static) {
        self.garbage.push(Box::new(garbage));
    }

    /// What takes too long to free on the thread that owns the state.
    pub fn take_garbage(&mut self) -> Vec<Box<dyn Send>> {
        std::mem::take(&mut self.garbage)
    }

    /// What this send was answered before. A message that was rolled back or recalled may be sent anew.
    pub(crate) fn first_receipt(
        &self,
        fingerprint: &Fingerprint,
        born_ms: u64,
        now_ms: u64,
    ) -> Option<SendOutcome> {
        let outcome = self.duplicates.find(fingerprint, now_ms)?;
        if outcome & WITHHELD == 0 {
            return Some(SendOutcome::Queued(Slot {
                queue: outcome as u16,
                offset: outcome >> 16,
            }));
        }
        let ticket = Ticket(outcome & !WITHHELD);
        match self.ending(ticket.0, now_ms) {
            Some(Ending::Withdrawn { born_ms: last }) if !(1..=last).contains(&born_ms) => None,
            _ => Some(match self.duplicates.find(&fingerprint_of(ticket.0), now_ms) {
                Some(due_ms) => SendOutcome::Delayed { ticket, due_ms },
                None => SendOutcome::Withheld(ticket),
            }),
        }
    }

    pub(crate) fn was_sent_back(&self, request: u64, now_ms: u64) -> bool {
        self.duplicates.find(&fingerprint_of(request), now_ms).is_some()
    }

    pub(crate) fn ending(&self, id: u64, now_ms: u64) -> Option<Ending> {
        let outcome = self.decisions.find(&fingerprint_of(id), now_ms)?;
        Some(outcome.checked_sub(1).map_or(Ending::Done, |born_ms| Ending::Withdrawn { born_ms }))
    }

    pub fn summary(&self, now_ms: u64) -> Summary {
        let undecided = self.transactions.undecided();
        Summary {
            duplicate_window_ms: self.duplicates.span_ms(now_ms),
            timers: self.timers.count as u64,
            undecided_transactions: undecided as u64,
            exhausted_transactions: (self.transactions.pending.len() - undecided) as u64,
            parked_keys: self.subscriptions.parked_keys,
            filter_mismatches: self.subscriptions.mismatches + self.disagreeing_crews,
            oldest_undecided_ms: self.transactions.oldest_undecided_ms(),
            expired_unread: self.expired_unread,
            lost_messages: self.losses.count,
        }
    }

    /// The Unix time of the last record; 0 in an empty log.
    pub fn last_record_ms(&self) -> u64 {
        self.clock.wall_ms
    }

    /// How much more wall time than log time has passed since the last record.
    pub fn unlogged_leap_ms(&self, wall_ms: u64, log_ms: u64) -> u64 {
        self.clock.leap_to(wall_ms, log_ms)
    }

    /// The wall times to which the log has leapt ahead by more than `span_ms`.
    pub fn leaps_beyond(&self, span_ms: u64) -> impl Iterator<Item = u64> {
        let leaps = self.clock.leaps.iter();
        leaps.filter(move |(leap_ms, _)| *leap_ms > span_ms).map(|(_, to_ms)| *to_ms)
    }

    /// The wall time at which the log last went on from a backup.
    pub fn restored_ms(&self) -> Option<u64> {
        self.clock.restored_ms
    }

    /// The log time at which a new master begins, if the last one has been silent for `silent_ms`.
    pub fn resume_log_time(&self, wall_ms: u64, silent_ms: u64) -> u64 {
        self.clock.resume(wall_ms, silent_ms)
    }

    /// What a log time that the master of `epoch` told is on today's clock.
    pub fn carry_over(&self, epoch: Epoch, log_ms: u64) -> u64 {
        self.clock.carry_over(epoch, log_ms)
    }

    /// Whether no master has written to the log since version 1 did.
    pub fn is_version_1(&self) -> bool {
        self.clock.is_version_1
    }

    /// Whether all of a window has run out since the last record. Until the log says so, a new master
    /// would go on from a time at which it had not.
    pub(crate) fn has_a_window_drained(&self, now_ms: u64) -> bool {
        let has_ended = |end_ms: u64| (self.clock.log_ms + 1..=now_ms).contains(&end_ms);
        [self.duplicates.end_ms(), self.decisions.end_ms()].into_iter().flatten().any(has_ended)
    }

    /// Sends must wait, or a window would have to forget what a client may still repeat.
    pub fn is_window_full(&self, now_ms: u64) -> bool {
        self.duplicates.is_full(now_ms) || self.decisions.is_full(now_ms)
    }

    pub fn retained_from(&self) -> Position {
        self.retained_from
    }

    /// What retention has to keep, however old it is.
    pub fn withheld_bytes(&self) -> u64 {
        self.timers.bytes + self.transactions.bytes
    }

    pub(crate) fn subscriptions_of(
        &self,
        group: GroupId,
    ) -> impl Iterator<Item = (SubscriptionId, &Subscription)> {
        let all =
            SubscriptionId { group, topic: 0 }..=SubscriptionId { group, topic: TopicId::MAX };
        self.subscriptions.range(all).map(|(id, it)| (*id, &**it))
    }

    pub fn topic_id(&self, name: &str) -> Option<TopicId> {
        self.topics.ids.get(name).copied()
    }

    pub fn group_id(&self, name: &str) -> Option<GroupId> {
        self.groups.ids.get(name).copied()
    }

    pub fn topics(&self) -> impl Iterator<Item = (TopicId, &TopicDefinition)> {
        self.topics.items.iter().map(|(id, topic)| (*id, &topic.definition))
    }

    pub fn groups(&self) -> impl Iterator<Item = (GroupId, &GroupDefinition)> {
        self.groups.items.iter().map(|(id, group)| (*id, &group.definition))
    }

    /// None until a master of version 2 has heard from every broker.
    pub fn settings(&self) -> Option<GroupSettings> {
        self.settings
    }

    pub fn freeze(&self) -> FrozenState {
        FrozenState(Self {
            topics: self.topics.clone(),
            groups: self.groups.clone(),
            subscriptions: self.subscriptions.clone(),
            crews: self.crews.clone(),
            disagreeing_crews: self.disagreeing_crews,
            locked_until_ms: self.locked_until_ms,
            timers: self.timers.clone(),
            transactions: self.transactions.clone(),
            last_ticket: self.last_ticket,
            retained_from: self.retained_from,
            expired_unread: self.expired_unread,
            losses: self.losses.clone(),
            duplicates: self.duplicates.freeze(),
            decisions: self.decisions.freeze(),
            producers: self.producers.freeze(),
            clock: self.clock.clone(),
            settings: self.settings,
            chores: self.chores.clone(),
            notes: Notes::default(),
            effort: Cell::new(0),
            garbage: Vec::new(),
        })
    }

    /// Names the first count that differs from what it counts. It takes long, and is for tests.
    pub fn check_counts<'a>(
        &self,
        entries: impl Fn(QueueId, u64) -> Entries<'a>,
    ) -> Result<(), String> {
        let mut whole = self.freeze().0;
        whole.catch_up(u64::MAX);
        for (id, subscription) in whole.subscriptions.iter() {
            let topic = id.topic;
            let counted = subscription
                .check_counts(|Slot { queue, offset }| entries(QueueId { topic, queue }, offset));
            counted.map_err(|problem| format!("{id:?}: {problem}"))?;
        }
        let (halves, sessions) = (self.transactions.pending.values(), &self.producers.sessions);
        let undecided =
            self.transactions.pending.values().filter(|it| it.stage != Stage::Exhausted).count();
        let outcomes = sessions.values().map(|session| session.outcomes.len()).sum::<usize>();
        let disagreeing = self.crews.values().filter(|crew| crew.disagrees()).count() as u64;
        let checks = [
            ("subscriptions", self.subscriptions.are_counted_right()),
            ("crews", self.disagreeing_crews == disagreeing),
            ("timers", self.timers.count == self.timers.iter().count()),
            (
                "timers' bytes",
                self.timers.bytes
                    == self.timers.iter().map(|it| u64::from(it.at.length)).sum::<u64>(),
            ),
            (
                "half messages' bytes",
                self.transactions.bytes == halves.map(|it| u64::from(it.at.length)).sum::<u64>(),
            ),
            ("undecided transactions", self.transactions.undecided() == undecided),
            ("sessions", self.producers.by_use.len() == sessions.len()),
            ("sessions' outcomes", self.producers.outcomes == outcomes),
        ];
        match checks.iter().find(|(_, holds)| !holds) {
            Some((what, _)) => Err(format!("the {what} are miscounted")),
            None => Ok(()),
        }
    }
}

/// Beside its bytes, and what it does to a subscription or a crew.
fn effort_of(record: &Record) -> u64 {
    effort::RECORD
        + match record {
            Record::Scheduled { .. } | Record::Recalled { .. } | Record::Carried { .. } => {
                effort::TIMER
            }
            Record::Published { cause: Cause::Sent { .. }, .. } | Record::Consumed(..) => 0,
            // Most of it is the faults of new pages.
            Record::Subscribed { cursors, .. } => effort::REQUEST + 32 * cursors.len() as u64,
            Record::TopicDefined { definition, .. } => {
                effort::REQUEST + 16 * u64::from(definition.queues)
            }
            _ => 2 * effort::CHANGE,
        }
}

impl FrozenState {
    pub fn retained_from(&self) -> Position {
        self.0.retained_from
    }

    pub fn definitions(
        &self,
    ) -> (BTreeMap<TopicId, TopicDefinition>, BTreeMap<GroupId, GroupDefinition>) {
        let topics = self.0.topics().map(|(id, it)| (id, it.clone()));
        (topics.collect(), self.0.groups().map(|(id, it)| (id, it.clone())).collect())
    }

    /// The names and revisions of the topics, and of the groups, that were deleted last.
    pub fn deletions(&self) -> [Vec<(String, u64)>; 2] {
        [&self.0.topics.deleted, &self.0.groups.deleted].map(|deleted| deleted.clone().into())
    }
}
