//! Reads of one queue from an offset, which may wait for a message.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use gimbal_store::record::{
    FilterText, Placed, QueueId, Reading, Record, Slot, Start, Style, TopicId,
};
use gimbal_store::{Cold, Position, Seek};

use super::consumer::Consumer;
use super::subgroups::{self, Share};
use super::{moving, offsets, redelivery};
use crate::crew::CrewFilter;
use crate::dispatcher::agenda::Agenda;
use crate::dispatcher::{Settings, Stop};
use crate::reply::Page;
use crate::{
    CallerId, ClassicReply, Filter, Pull, Pulled, RETRY_PREFIX, ReadUnder, Refusal, Release, Reply,
    Signature, Turn, effort,
};

const MAX_PULLS: usize = 200_000;
/// A consumer has a pull out for each of its queues. A larger message goes alone.
const MAX_PULL_BYTES: u64 = 512 << 10;
/// How much one look may do, so that it holds up nothing else.
const EFFORT: u64 = 3 * effort::SLICE;
/// How much longer than asked a pull waits for the disk.
const PATIENCE_MS: u64 = 150;

#[derive(Default)]
pub(super) struct Pulls {
    waiting: BTreeMap<CallerId, Waiting>,
    by_queue: BTreeSet<(QueueId, CallerId)>,
    deadlines: BTreeSet<(u64, CallerId)>,
    /// Queues whose pulls are to be looked at, and how far that has got in one of them.
    changed: Agenda<QueueId>,
    looking: Option<(QueueId, CallerId)>,
    /// Single pulls that could not be looked at when their turn came.
    postponed: Agenda<CallerId>,
    /// No pull is answered early until this is committed, or a failover could move its group.
    placed_at: Position,
}

pub(super) struct Waiting {
    topic: TopicId,
    consumer: Consumer,
    takes_retries: bool,
    queue: u16,
    max_messages: u32,
    filters: Vec<Arc<Filter>>,
    /// Its `next` moves past what the filters do not want.
    so_far: Pulled,
    deadline_ms: u64,
    signature: Option<Signature>,
}

impl Pulls {
    pub fn add(
        &mut self,
        caller: CallerId,
        topic: TopicId,
        group: &str,
        pull: &Pull,
        settings: &Settings,
        turn: &mut Turn<'_>,
    ) -> Result<(), Stop> {
        let mut waiting = Waiting::new(topic, group, pull, turn)?;
        if moving::is_astray(topic, waiting.consumer, pull.read_under, turn.state) {
            waiting.begin_anew(group, pull, settings, turn)?;
            if waiting.so_far.next != pull.from.offset || waiting.so_far.is_moved {
                waiting.answer(caller, turn);
                return Ok(());
            }
        }
        redelivery::note_pull(waiting.consumer, pull.takes_retries, turn)?;
        match waiting.look(turn) {
            Ok(false) if pull.wait_ms > 0 => {}
            Ok(_) => {
                let is_placed =
                    self.placed_at.max(turn.changes.placed_at) < turn.journal.committed();
                match waiting.committed_end(pull.from.offset, turn).filter(|_| is_placed) {
                    Some(end) => {
                        let pulled = ClassicReply::Pulled(Pulled { end, ..waiting.so_far });
                        turn.answer_at(Release::Now, caller, Ok(Reply::Classic(pulled)));
                    }
                    None => waiting.answer(caller, turn),
                }
                return Ok(());
            }
            Err(Cold) => {
                waiting.deadline_ms += PATIENCE_MS;
                self.postponed.chill(caller);
            }
        }
        if self.waiting.len() >= MAX_PULLS {
            return Err(Refusal::limit(MAX_PULLS, "waiting pulls").into());
        }
        self.by_queue.insert((waiting.queue_id(), caller));
        self.deadlines.insert((waiting.deadline_ms, caller));
        self.waiting.insert(caller, waiting);
        Ok(())
    }

    pub fn remove(&mut self, caller: CallerId) -> Option<Waiting> {
        let waiting = self.waiting.remove(&caller)?;
        self.by_queue.remove(&(waiting.queue_id(), caller));
        self.deadlines.remove(&(waiting.deadline_ms, caller));
        Some(waiting)
    }

    pub fn note_changes(&mut self, turn: &Turn<'_>) {
        self.placed_at = self.placed_at.max(turn.changes.placed_at);
        if !self.waiting.is_empty() {
            turn.changes.queues.iter().for_each(|queue| self.changed.push(*queue));
        }
    }

    pub fn warmed(&mut self) {
        self.postponed.warmed();
    }

    pub fn next_wake_ms(&self) -> Option<u64> {
        if !self.changed.is_empty() || self.looking.is_some() || !self.postponed.is_empty() {
            return Some(0);
        }
        self.deadlines.first().map(|(time_ms, _)| *time_ms)
    }

    pub fn serve(&mut self, turn: &mut Turn<'_>) {
        turn.begin_slice();
        while !turn.is_tired()
            && let Some((queue, from)) = self.looking.or_else(|| Some((self.changed.pop()?, 0)))
        {
            turn.spend(effort::LOOKUP);
            let next = self.by_queue.range((queue, from)..=(queue, CallerId::MAX)).next().copied();
            self.looking = next.map(|(_, caller)| (queue, caller + 1));
            next.into_iter().for_each(|(_, caller)| self.look_again(caller, turn));
        }
        turn.begin_slice();
        while !turn.is_tired()
            && let Some(caller) = self.postponed.pop()
        {
            self.look_again(caller, turn);
        }
    }

    fn look_again(&mut self, caller: CallerId, turn: &mut Turn<'_>) {
        turn.spend(effort::CHANGE);
        let Some(waiting) = self.waiting.get_mut(&caller) else { return };
        turn.blame(waiting.signature);
        let looked = waiting.look(turn);
        turn.blame(None);
        match looked {
            Ok(true) => self.remove(caller).expect("it waits").answer(caller, turn),
            Ok(false) => {}
            Err(Cold) => self.postponed.chill(caller),
        }
    }

    /// Says whether it has finished.
    pub fn expire(&mut self, turn: &mut Turn<'_>) -> bool {
        while let Some(&(_, caller)) = self.deadlines.first().filter(|it| it.0 <= turn.now_ms) {
            if turn.is_tired() {
                return false;
            }
            self.remove(caller).expect("every deadline is a pull's").answer(caller, turn);
        }
        true
    }
}

impl Waiting {
    fn new(topic: TopicId, group: &str, pull: &Pull, turn: &Turn<'_>) -> Result<Self, Refusal> {
        let (state, name) = (&*turn.state, &turn.state.topics[topic].definition.name);
        let crew = state.groups.find(group).and_then(|(id, _)| state.crews.get(&id));
        let texts = match &pull.filter {
            _ if name.starts_with(RETRY_PREFIX) => vec![CrewFilter::new(&FilterText::All)],
            Some(filter) => vec![CrewFilter::new(filter)],
            None => crew.map(|crew| crew.filters(name, pull.client)).unwrap_or_default(),
        };
        if texts.is_empty() {
            return Err(Refusal::NoSubscription);
        }
        let filters = texts.iter().map(|text| text.parsed(turn)).collect::<Result<_, _>>();
        let consumer = Consumer::of(topic, group, pull.client, state);
        let wait_ms = match crew.is_some_and(|crew| crew.disagrees()) && consumer.is_push() {
            true => pull.wait_ms.min(subgroups::MAX_WAIT_MS),
            false => pull.wait_ms,
        };
        let redelivery = pull.read_under.and_then(|it| it.redelivery);
        let read_under = ReadUnder { redelivery, ..moving::read_under(topic, consumer, state) };
        Ok(Self {
            topic,
            consumer,
            takes_retries: pull.takes_retries,
            queue: pull.from.queue,
            max_messages: pull.max_messages,
            filters: filters.map_err(Refusal::IllegalFilter)?,
            so_far: Pulled { next: pull.from.offset, read_under, ..Pulled::default() },
            deadline_ms: turn.now_ms + wait_ms,
            signature: turn.signature,
        })
    }

    /// For a consumer whose offset is of no use here.
    fn begin_anew(
        &mut self,
        group: &str,
        pull: &Pull,
        settings: &Settings,
        turn: &mut Turn<'_>,
    ) -> Result<(), Stop> {
        let (pulled, consumer) = (&mut self.so_far, &mut self.consumer);
        (pulled.start, pulled.end) = turn.state.topics[self.topic].bounds(self.queue);
        pulled.next = pulled.start;
        turn.log(Record::Barrier, &[]);
        match consumer.style {
            // Told that it was moved, it would take the queue again at the offset in its own file.
            Some(Style::Broadcast) => {}
            None => pulled.is_moved = pulled.next != pull.from.offset,
            Some(Style::Push | Style::Pull) => {
                let beginning = (Some(Start::Earliest), Reading::Offsets);
                let id = offsets::enter(self.topic, group, beginning, settings, turn)?;
                if consumer.subscription.replace(id).is_none() && consumer.is_push() {
                    moving::move_all(id, turn);
                }
                pulled.next = moving::send_to_its_offset(id, *consumer, pull.from, turn);
                pulled.is_moved = pulled.next != pull.from.offset;
                // It goes on committing its old offset until it asks for the new one.
                if pulled.is_moved && consumer.is_push() {
                    pulled.read_under.created = u64::MAX;
                }
            }
        }
        Ok(())
    }

    fn queue_id(&self) -> QueueId {
        QueueId { topic: self.topic, queue: self.queue }
    }

    /// Says whether it should be answered now.
    fn look(&mut self, turn: &mut Turn<'_>) -> Result<bool, Cold> {
        if turn.state.is_busy_with(self.consumer.subscription.map(|id| id.group)) {
            return Err(Cold);
        }
        let Some(topic) = turn.state.topics.items.get(&self.topic) else { return Ok(true) };
        let (consumer, pulled) = (self.consumer, &mut self.so_far);
        (pulled.start, pulled.end) = topic.bounds(self.queue);
        pulled.next = pulled.next.max(pulled.start);
        let from = Slot { queue: self.queue, offset: pulled.next };
        let id = consumer.subscription.filter(|id| turn.state.subscriptions.contains_key(id));
        let place = match id {
            Some(id) => moving::correct(id, consumer, from, turn),
            None if pulled.next <= pulled.end => None,
            // It has not chosen this offset, so its file is from an earlier topic of this name.
            None if consumer.style == Some(Style::Broadcast) => Some(pulled.start),
            None => Some(pulled.end),
        };
        if let Some(place) = place {
            // A deposed master's log is short, and its word would move the consumer back.
            turn.log(Record::Barrier, &[]);
            (pulled.next, pulled.is_moved) = (place, true);
            return Ok(true);
        }
        let Some(id) = id else { return self.find(Share::All, turn) };
        if let Some(client) = consumer.client.filter(|_| self.takes_retries)
            && let Some(it) = redelivery::lease(id, client, from, pulled.read_under, turn)
        {
            pulled.messages.push((turn.journal.spot(it.at), it.at.into()));
            pulled.redelivered = Some((it.shown_offset, it.failures));
            pulled.read_under.redelivery = Some(it.ticket);
            return Ok(true);
        }
        let share = subgroups::share(id, consumer, self.queue, turn);
        // Other subgroups may have done this part of its work.
        if consumer.is_push() && subgroups::disagreeing(id, turn.state).is_some() {
            let own = turn.state.subscriptions[&id].offset_for(consumer.filter, self.queue);
            pulled.next = pulled.next.max(own);
        }
        let found = self.find(share, turn);
        moving::note_pulled(id, Slot { offset: self.so_far.next, ..from }, turn);
        found
    }

    /// Says whether it should be answered now.
    fn find(&mut self, share: Share, turn: &Turn<'_>) -> Result<bool, Cold> {
        if share == Share::Nothing {
            return Ok(false);
        }
        match self.scan(share, turn) {
            Err(Cold) if self.so_far.messages.is_empty() => Err(Cold),
            _ => Ok(!self.so_far.messages.is_empty()
                || share == Share::All && self.so_far.next < self.so_far.end),
        }
    }

    fn scan(&mut self, share: Share, turn: &Turn<'_>) -> Result<(), Cold> {
        let crew = self.consumer.subscription.and_then(|id| subgroups::disagreeing(id, turn.state));
        // A pull consumer may have gone back on purpose.
        let shared = self.consumer.subscription.filter(|id| {
            let subscription = turn.state.subscriptions.get(id);
            self.consumer.is_push() && subscription.is_some_and(|it| it.has_offsets_by_filter())
        });
        let (pulled, removed) = (&mut self.so_far, &turn.state.topics[self.topic].removed);
        let mut page = Page::within(self.max_messages as usize, MAX_PULL_BYTES);
        let tired_at = turn.state.effort() + EFFORT;
        loop {
            pulled.next = removed.skip(pulled.next);
            if pulled.next >= pulled.end || page.is_full() || turn.state.effort() >= tired_at {
                return Ok(());
            }
            let slot = Slot { queue: self.queue, offset: pulled.next };
            let entry = turn.entry(self.topic, slot)?;
            if turn.state.losses.includes(entry.at) {
                turn.spend(effort::LOOKUP);
                pulled.next += 1;
                continue;
            }
            if let (Share::RetriesOf(own), Some(crew)) = (share, crew)
                && subgroups::taker_of(crew, entry, turn)? != Some(own)
            {
                return Ok(());
            }
            let mut is_wanted = turn.is_wanted_by_any(&self.filters, entry.at, entry.marks.tag)?;
            if let Some(id) = shared.filter(|_| is_wanted) {
                let message = Placed { slot, at: entry.at, marks: entry.marks };
                is_wanted = !subgroups::is_read_under_a_filter(id, message, turn)?;
            }
            if is_wanted && !page.take(entry.at) {
                return Ok(());
            }
            pulled
                .messages
                .extend(is_wanted.then(|| (turn.journal.spot(entry.at), entry.at.into())));
            pulled.next += 1;
        }
    }

    /// The queue's committed end, if what was found from `asked` on is committed messages with no gap.
    /// Any later master would give the same, so a backlog need not wait for the commits of live sends.
    fn committed_end(&self, asked: u64, turn: &Turn<'_>) -> Option<u64> {
        let Pulled { messages, next, .. } = &self.so_far;
        let committed = turn.journal.committed();
        let is_settled =
            messages.last()?.1.at.position < committed && *next == asked + messages.len() as u64;
        is_settled.then(|| turn.journal.seek(self.queue_id(), Seek::Position(committed)).ok())?
    }

    fn answer(self, caller: CallerId, turn: &mut Turn<'_>) {
        turn.answer(caller, Ok(Reply::Classic(ClassicReply::Pulled(self.so_far))));
    }
}
