//! Reads of one queue from an offset, which may wait for a message.

use std::collections::{BTreeMap, BTreeSet};

use gimbal_store::record::{
    Consumption, FilterText, QueueId, Record, Slot, Style, SubscriptionId, TopicId,
};
use gimbal_store::{Cold, Position, Seek};

use crate::dispatcher::definitions;
use crate::reply::Page;
use crate::{
    CallerId, ClassicReply, Filter, Pull, Pulled, RETRY_PREFIX, Refusal, Release, Reply, Signature,
    Turn,
};

const MAX_PULLS: usize = 200_000;
/// A consumer has a pull out for each of its queues. A larger message goes alone.
const MAX_PULL_BYTES: u64 = 512 << 10;
/// How much one look may do, so that it holds up nothing else, and what each step costs.
const EFFORT: usize = 1 << 14;
const PROPERTIES_COST: usize = 16;
/// How much longer than asked a pull waits for the disk.
const PATIENCE_MS: u64 = 150;

#[derive(Default)]
pub(super) struct Pulls {
    waiting: BTreeMap<CallerId, Waiting>,
    by_topic: BTreeSet<(TopicId, CallerId)>,
    deadlines: BTreeSet<(u64, CallerId)>,
    /// To be looked at in the next round.
    changed: BTreeSet<TopicId>,
    cold: BTreeSet<TopicId>,
    /// No pull is answered early until this is committed, or a failover could move its group.
    placed_at: Position,
}

pub(super) struct Waiting {
    topic: TopicId,
    /// Unless the consumer keeps its own offsets.
    subscription: Option<SubscriptionId>,
    queue: u16,
    max_messages: u32,
    filters: Vec<Filter>,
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
        turn: &mut Turn<'_>,
    ) -> Result<(), Refusal> {
        let mut waiting = Waiting::new(topic, group, pull, turn)?;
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
                self.cold.insert(topic);
            }
        }
        if self.waiting.len() >= MAX_PULLS {
            return Err(Refusal::limit(MAX_PULLS, "waiting pulls"));
        }
        self.by_topic.insert((topic, caller));
        self.deadlines.insert((waiting.deadline_ms, caller));
        self.waiting.insert(caller, waiting);
        Ok(())
    }

    pub fn remove(&mut self, caller: CallerId) -> Option<Waiting> {
        let waiting = self.waiting.remove(&caller)?;
        self.by_topic.remove(&(waiting.topic, caller));
        self.deadlines.remove(&(waiting.deadline_ms, caller));
        Some(waiting)
    }

    pub fn note_changes(&mut self, turn: &Turn<'_>) {
        self.placed_at = self.placed_at.max(turn.changes.placed_at);
        if !self.waiting.is_empty() {
            self.changed.extend(&turn.changes.topics);
            let is_reset = |id: &&SubscriptionId| {
                let offsets = turn.state.subscriptions.get(id).and_then(|it| it.offsets.as_ref());
                offsets.is_some_and(|offsets| !offsets.moved.is_empty())
            };
            let reset = turn.changes.subscriptions.iter().filter(is_reset);
            self.changed.extend(reset.map(|id| id.topic));
        }
    }

    pub fn warmed(&mut self) {
        self.changed.append(&mut self.cold);
    }

    pub fn next_wake_ms(&self) -> Option<u64> {
        self.changed.first().map(|_| 0).or(self.deadlines.first().map(|(time_ms, _)| *time_ms))
    }

    pub fn serve(&mut self, turn: &mut Turn<'_>) {
        for topic in std::mem::take(&mut self.changed) {
            let callers = self.by_topic.range((topic, 0)..=(topic, CallerId::MAX));
            for caller in Vec::from_iter(callers.map(|(_, caller)| *caller)) {
                let waiting = self.waiting.get_mut(&caller).expect("it is listed");
                turn.blame(waiting.signature);
                let looked = waiting.look(turn);
                turn.blame(None);
                match looked {
                    Ok(true) => self.remove(caller).expect("it waits").answer(caller, turn),
                    Ok(false) => {}
                    Err(Cold) => _ = self.cold.insert(topic),
                }
            }
        }
    }

    pub fn expire(&mut self, turn: &mut Turn<'_>) {
        while let Some(&(_, caller)) = self.deadlines.first().filter(|it| it.0 <= turn.now_ms) {
            self.remove(caller).expect("every deadline is a pull's").answer(caller, turn);
        }
    }
}

impl Waiting {
    fn new(topic: TopicId, group: &str, pull: &Pull, turn: &Turn<'_>) -> Result<Self, Refusal> {
        let (state, name) = (&*turn.state, &turn.state.topics[topic].definition.name);
        let crew = state.groups.find(group).and_then(|(id, _)| state.crews.get(&id));
        let texts = match &pull.filter {
            _ if name.starts_with(RETRY_PREFIX) => vec![&FilterText::All],
            Some(filter) => vec![filter],
            None => crew.map(|crew| crew.filters(name, pull.client)).unwrap_or_default(),
        };
        if texts.is_empty() {
            return Err(Refusal::NoSubscription);
        }
        let filters = texts.into_iter().map(Filter::parse).collect::<Result<_, _>>();
        let speaker = crew.and_then(|crew| crew.speaker(pull.client));
        let is_broadcast = speaker.is_some_and(|member| member.style == Style::Broadcast);
        Ok(Self {
            topic,
            subscription: definitions::subscription(topic, group, state).filter(|_| !is_broadcast),
            queue: pull.from.queue,
            max_messages: pull.max_messages,
            filters: filters.map_err(|error| Refusal::IllegalFilter(error.to_string()))?,
            so_far: Pulled { next: pull.from.offset, ..Pulled::default() },
            deadline_ms: turn.now_ms + pull.wait_ms,
            signature: turn.signature,
        })
    }

    /// Says whether it should be answered now.
    fn look(&mut self, turn: &mut Turn<'_>) -> Result<bool, Cold> {
        let Some(topic) = turn.state.topics.items.get(&self.topic) else { return Ok(true) };
        let pulled = &mut self.so_far;
        (pulled.start, pulled.end) = topic.bounds(self.queue);
        pulled.next = pulled.next.max(pulled.start);
        if let Some(place) = self.rightful_place(turn) {
            // A deposed master's log is short, and its word would move the consumer back.
            turn.log(Record::Barrier, &[]);
            (self.so_far.next, self.so_far.is_moved) = (place, true);
            return Ok(true);
        }
        match self.scan(turn) {
            Err(Cold) if self.so_far.messages.is_empty() => Err(Cold),
            _ => Ok(!self.so_far.messages.is_empty() || self.so_far.next < self.so_far.end),
        }
    }

    /// Where the consumer must go, if it cannot go on from where it is.
    fn rightful_place(&self, turn: &mut Turn<'_>) -> Option<u64> {
        let (queue, Pulled { next, start, end, .. }) = (self.queue, &self.so_far);
        let known = self.subscription.and_then(|id| Some((id, turn.state.subscriptions.get(&id)?)));
        let Some((id, subscription)) = known else { return (next > end).then_some(*start) };
        let cursor = subscription.cursors[usize::from(queue)];
        let (is_moved, is_unplaced) = subscription
            .offsets
            .as_ref()
            .map_or((false, false), |it| (it.moved.contains(&queue), it.unplaced.contains(&queue)));
        if next > end || is_moved && *next != cursor {
            return Some(cursor);
        }
        if is_moved || is_unplaced {
            turn.consume(id, Consumption::Committed(Slot { queue, offset: *next }));
        }
        None
    }

    fn scan(&mut self, turn: &Turn<'_>) -> Result<(), Cold> {
        let (pulled, removed) = (&mut self.so_far, &turn.state.topics[self.topic].removed);
        let (mut page, mut effort) = (Page::within(self.max_messages as usize, MAX_PULL_BYTES), 0);
        loop {
            pulled.next = removed.skip(pulled.next);
            if pulled.next >= pulled.end || page.is_full() || effort >= EFFORT {
                return Ok(());
            }
            let entry = turn.entry(self.topic, Slot { queue: self.queue, offset: pulled.next })?;
            let mut is_wanted = false;
            for filter in &self.filters {
                let verdict = filter.matches_tag(entry.marks.tag);
                effort += if verdict.is_some() { 1 } else { PROPERTIES_COST };
                is_wanted |= match verdict {
                    Some(verdict) => verdict,
                    None => filter.matches(&turn.journal.attributes(entry.at)?),
                };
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
        let queue = QueueId { topic: self.topic, queue: self.queue };
        is_settled.then(|| turn.journal.seek(queue, Seek::Position(committed)).ok())?
    }

    fn answer(self, caller: CallerId, turn: &mut Turn<'_>) {
        turn.answer(caller, Ok(Reply::Classic(ClassicReply::Pulled(self.so_far))));
    }
}
