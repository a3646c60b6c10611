//! Lists a topic's messages in the order of the log, forwards or backwards.

use std::collections::BTreeMap;
use std::ops::Range;

use gimbal_store::record::{QueueId, Slot, TopicId};
use gimbal_store::{Cold, Entry, Seek};

use super::tracing::cut_short;
use crate::journal::every;
use crate::reply::{MAX_LISTED, Page};
use crate::{Browse, Found, Place, Reply, Turn, effort};

/// The messages of a topic that were stored within a span. A clock can be set back, so they need not
/// lie together.
struct Listing<'a, 't> {
    topic: TopicId,
    stored_ms: Range<u64>,
    turn: &'a Turn<'t>,
}

pub(super) fn list(
    topic: TopicId,
    stored_ms: Range<u64>,
    browse: Browse,
    limit: u32,
    turn: &Turn<'_>,
) -> Result<Reply, Cold> {
    let listing = Listing { topic, stored_ms, turn };
    let (Browse::From(position) | Browse::Before(position)) = browse;
    let is_forwards = matches!(browse, Browse::From(_));
    let next = |from: Slot| {
        let found =
            if is_forwards { listing.first_from(from)? } else { listing.last_before(from)? };
        Ok(found.map(|(slot, entry)| (entry.at.position, (slot, entry))))
    };
    let bounds = (0..).zip(turn.seek(topic, Seek::Position(position))?);
    let firsts = bounds.filter_map(|(queue, offset)| next(Slot { queue, offset }).transpose());
    let mut heads = BTreeMap::from_iter(every(firsts)?);
    let (mut page, mut messages) = (Page::new(MAX_LISTED.min(limit as usize)), Vec::new());
    while !page.is_full()
        && let Some((_, (slot, entry))) =
            if is_forwards { heads.pop_first() } else { heads.pop_last() }
    {
        if !page.take(entry.at) {
            return Ok(cut_short(messages));
        }
        messages.push(found(topic, slot, entry, turn));
        heads.extend(next(Slot { offset: slot.offset + u64::from(is_forwards), ..slot })?);
    }
    Ok(Reply::Found(messages))
}

pub(super) fn message_at(topic: TopicId, slot: Slot, turn: &Turn<'_>) -> Result<Reply, Cold> {
    let entry = turn.state.topics[topic].retains(slot).then(|| turn.entry(topic, slot));
    let entry = entry.transpose()?.filter(|entry| !turn.state.losses.includes(entry.at));
    Ok(Reply::Found(Vec::from_iter(entry.map(|entry| found(topic, slot, entry, turn)))))
}

fn found(topic: TopicId, slot: Slot, entry: Entry, turn: &Turn<'_>) -> Found {
    Found {
        topic: turn.state.topics[topic].definition.name.clone(),
        place: Place::Queued { slot, stored_ms: entry.stored_ms },
        stored: entry.at.into(),
        spot: turn.journal.spot(entry.at),
        fates: Vec::new(),
        is_cut: false,
    }
}

impl Listing<'_, '_> {
    fn first_from(&self, Slot { queue, mut offset }: Slot) -> Result<Option<(Slot, Entry)>, Cold> {
        let topic = &self.turn.state.topics[self.topic];
        loop {
            let slot = Slot { queue, offset: self.seek(queue, offset, self.stored_ms.clone())? };
            if slot.offset >= topic.bounds(queue).1 {
                return Ok(None);
            }
            offset = topic.removed.skip(slot.offset);
            if offset == slot.offset {
                let entry = self.turn.entry(self.topic, slot)?;
                if !self.turn.state.losses.includes(entry.at) {
                    return Ok(Some((slot, entry)));
                }
                offset += 1;
            }
        }
    }

    fn last_before(
        &self,
        Slot { queue, offset: mut end }: Slot,
    ) -> Result<Option<(Slot, Entry)>, Cold> {
        let topic = &self.turn.state.topics[self.topic];
        let (start, _) = topic.bounds(queue);
        while end > start {
            if let Some(run_start) = topic.removed.run_start(end - 1) {
                end = run_start;
                continue;
            }
            let slot = Slot { queue, offset: end - 1 };
            let entry = self.turn.entry(self.topic, slot)?;
            if !self.stored_ms.contains(&entry.stored_ms) {
                end = self.end_of_last_run(queue, start..slot.offset)?;
            } else if self.turn.state.losses.includes(entry.at) {
                end = slot.offset;
            } else {
                return Ok(Some((slot, entry)));
            }
        }
        Ok(None)
    }

    /// Where the last of these offsets that are within the span ends, or else their start. The index
    /// seeks only forwards, so this hops from each run of them to the next. There is mostly one.
    fn end_of_last_run(&self, queue: u16, offsets: Range<u64>) -> Result<u64, Cold> {
        let mut end = offsets.start;
        loop {
            let start = self.seek(queue, end, self.stored_ms.clone())?;
            if start >= offsets.end {
                return Ok(end);
            }
            end = offsets.end;
            for outside in [0..self.stored_ms.start, self.stored_ms.end..u64::MAX] {
                if !outside.is_empty() {
                    end = end.min(self.seek(queue, start, outside)?);
                }
            }
        }
    }

    /// The first offset from this one on that was stored within `span`.
    fn seek(&self, queue: u16, offset: u64, span: Range<u64>) -> Result<u64, Cold> {
        self.turn.spend(effort::INDEX_READ);
        let target = Seek::Span { offset, from_ms: span.start, until_ms: span.end };
        self.turn.journal.seek(QueueId { topic: self.topic, queue }, target)
    }
}
