//! How much of the log is dead letters, and other copies that expiry has made. A size limit gives
//! them room, since expiring them in turn would lose the messages that they were made to save.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use gimbal_delivery::State;
use gimbal_store::record::TopicId;
use gimbal_store::{Position, Room, SealedSegment, Store};

use super::expiry_plan::{MAX_NAMED_GROUPS, TOPICS_AT_ONCE};

/// A redriven letter is read from where it lies, so its group gets this long to settle it.
const REDRIVE_MS: u64 = 60_000;
/// Letters that take less than this part of a segment are not worth keeping track of.
const MIN_SHARE: u64 = 16;

#[derive(Default)]
pub(super) struct Copies {
    /// What this master's expiry has written, by the segment that holds it.
    written: BTreeMap<Position, u64>,
    /// What the indexes show, which a new master knows too. By segment.
    letters: BTreeMap<Position, Letters>,
    /// The segments before this have been looked at.
    seen_to: Position,
    obstacle: Option<String>,
}

struct Letters {
    offsets: Vec<(TopicId, Range<u64>)>,
    /// An estimate, unless the segment has no other messages.
    bytes: u64,
    kept_until_ms: u64,
}

impl Copies {
    pub fn add(&mut self, segment: Position, bytes: u64) {
        *self.written.entry(segment).or_default() += bytes;
    }

    /// The dead letters that keep the log above its limit, and what would let them go.
    pub fn obstacle(&self) -> Option<&str> {
        self.obstacle.as_deref()
    }

    /// The bytes that `limit` must give room to.
    pub fn measure(
        &mut self,
        limit: Option<u64>,
        store: &Store,
        state: &State,
        room: Room,
        now_ms: u64,
    ) -> u64 {
        let (from, (tail, _)) = (state.retained_from(), store.tail());
        self.written = self.written.split_off(&from);
        self.letters = self.letters.split_off(&from);
        self.obstacle = None;
        let Some(limit) = limit else { return 0 };
        self.find_letters(store, state);

        let (mut letter_bytes, mut groups) = (0, BTreeSet::new());
        for (segment, letters) in &mut self.letters {
            if letters.offsets.iter().all(|(topic, _)| state.dead_letters_in(*topic).is_none()) {
                // Their groups were deleted.
                continue;
            }
            let mut offsets = letters.offsets.iter();
            let kept = offsets.find(|it| state.has_dead_letter_among(it.0, it.1.clone()));
            if let Some((group, _)) = kept.and_then(|(topic, _)| state.dead_letters_in(*topic)) {
                letters.kept_until_ms = now_ms + REDRIVE_MS;
                groups.insert(group);
            }
            if now_ms < letters.kept_until_ms {
                letter_bytes += letters.bytes.max(self.written.get(segment).map_or(0, |it| *it));
            }
        }
        // A new master takes the segments that it has yet to look at to be like the others.
        let seen_share = (self.seen_to - from + 1) as f64 / (tail - from + 1) as f64;
        letter_bytes = (letter_bytes as f64 / seen_share) as u64;
        letter_bytes += self.written.get(&tail).map_or(0, |it| *it);

        if room == Room::Everything {
            return letter_bytes.max(self.written.values().sum());
        }
        if store.end() - from > limit && letter_bytes > limit / 2 && !groups.is_empty() {
            let groups = Vec::from_iter(groups.into_iter().take(MAX_NAMED_GROUPS));
            self.obstacle = Some(format!(
                "the dead letters of the consumer groups {} keep the log above --retention-size; \
                 redrive and consume them, or purge them, or free some space",
                groups.join(", ")
            ));
        }
        // Nothing but letters that can still be had may keep a disk full.
        letter_bytes
    }

    fn find_letters(&mut self, store: &Store, state: &State) {
        self.seen_to = self.seen_to.max(state.retained_from());
        let mut effort = 0;
        for SealedSegment { range, messages, .. } in store.sealed_segments(self.seen_to) {
            if effort >= TOPICS_AT_ONCE {
                break;
            }
            let (mut offsets, mut count, mut by_mean) = (Vec::new(), 0, 0);
            effort += 1;
            // A topic of dead letters has one queue.
            for (queue, run) in store.first_queues(range.start) {
                effort += 1;
                let length = run.end - run.start;
                if let Some((_, mean_bytes)) = state.dead_letters_in(queue.topic) {
                    count += length;
                    by_mean += length * mean_bytes;
                    offsets.push((queue.topic, run));
                }
            }
            let segment_bytes = range.end - range.start;
            let bytes = if count == messages { segment_bytes } else { by_mean.min(segment_bytes) };
            let written = self.written.get(&range.start).map_or(0, |it| *it);
            if count > 0 && bytes.max(written) >= segment_bytes / MIN_SHARE {
                self.letters.insert(range.start, Letters { offsets, bytes, kept_until_ms: 0 });
            }
            self.seen_to = range.end;
        }
    }
}
