//! Chooses the segments of the next expiry so that what is copied from them fits on the disks. One
//! that stopped halfway would have taken room, and freed none.

use gimbal_delivery::{Clocks, CopyEstimate, SegmentCopies, State, TimerSweep};
use gimbal_store::{Position, Space, Store};

use super::ledger::Ledger;
use super::retention::MAX_SEGMENTS;

/// What an expiry leaves to consumers, unless it frees more than it takes.
const KEPT_BYTES: u64 = 24 << 20;
/// A dead letter is at most this many times as long as the shortest message's record.
const MAX_GROWTH: u64 = 16;
const REST_MS: u64 = 500;
pub(super) const MAX_NAMED_GROUPS: usize = 5;
/// A round looks at so many topics in segments, and then at no further segment.
pub(super) const TOPICS_AT_ONCE: usize = 4096;

#[derive(Default)]
pub(super) struct ExpiryPlan {
    estimate: Option<Estimate>,
    sweep: TimerSweep,
    rests_until_ms: u64,
    /// Once a full disk has begun to lose the segments of deleted topics, it loses them all.
    is_reclaiming: bool,
    obstacle: Option<String>,
}

struct Estimate {
    copies: CopyEstimate,
    /// The segments are not due, but hold only messages that were deleted or purged.
    is_early: bool,
}

impl ExpiryPlan {
    /// Why the oldest segment stays though it is due, and what would let it go.
    pub fn obstacle(&self) -> Option<&str> {
        self.obstacle.as_deref()
    }

    pub fn is_estimating(&self) -> bool {
        self.estimate.is_some()
    }

    /// Whether it could go on at once.
    pub fn is_behind(&self) -> bool {
        self.estimate.as_ref().is_some_and(|it| it.copies.is_tired())
    }

    /// Whether expired segments should be unlinked without delay.
    pub fn wants_room(&self, ledger: &Ledger) -> bool {
        self.is_reclaiming || !ledger.space().has_plenty
    }

    /// Those of deleted topics would otherwise keep their segments.
    pub fn sweep_timers(&mut self, ledger: &mut Ledger, clocks: Clocks) {
        if !ledger.space().has_plenty {
            ledger.turn(clocks, &mut Vec::new(), |turn| self.sweep.advance(turn));
        }
    }

    /// Where the log can be cut now. `due` is where retention would cut it.
    pub fn cut(
        &mut self,
        due: Option<Position>,
        ledger: &mut Ledger,
        clocks: Clocks,
    ) -> Option<Position> {
        let from = ledger.state.retained_from();
        if self.estimate.is_none() {
            let most_bytes = |cut: Position| {
                (cut - from).saturating_mul(MAX_GROWTH * ledger.state.most_copies())
            };
            let spare_bytes = ledger.space().spare_bytes.saturating_sub(KEPT_BYTES);
            if due.is_some_and(|cut| most_bytes(cut) <= spare_bytes) {
                self.obstacle = None;
                return due;
            }
            if clocks.log_ms >= self.rests_until_ms {
                self.begin_estimate(due, ledger);
            }
        }
        let copies = &mut self.estimate.as_mut()?.copies;
        if !ledger.turn(clocks, &mut Vec::new(), |turn| copies.advance(turn)) {
            return None;
        }
        let Estimate { copies, is_early } = self.estimate.take()?;
        let spare_bytes = ledger.space().spare_bytes;
        let last_end = if is_early { worthwhile_end(&copies, from) } else { Position::MAX };
        let cut = last_that_fits(&copies, from, last_end, spare_bytes);
        self.is_reclaiming = is_early && cut.is_some();
        let first = copies.segments().next().filter(|(end, _)| cut.is_none() && *end <= last_end);
        let obstacle = first.map(|(_, copies)| describe(copies, &ledger.state));
        if let Some(obstacle) = obstacle.as_ref().filter(|_| self.obstacle.is_none()) {
            tracing::warn!("{obstacle}");
        }
        self.obstacle = obstacle;
        if cut.is_none() {
            self.rests_until_ms = clocks.log_ms + REST_MS;
        }
        cut
    }

    fn begin_estimate(&mut self, due: Option<Position>, ledger: &Ledger) {
        let (store, state) = (&ledger.store, &ledger.state);
        // What has expired already may be about to make the room.
        if store.start() < state.retained_from() && (due.is_none() || self.obstacle.is_some()) {
            return;
        }
        let ends = store.sealed_segments(state.retained_from()).map(|it| it.range.end);
        let ends = match due {
            Some(cut) => ends.take_while(|end| *end <= cut).collect(),
            None if self.wants_room(ledger) => emptied_segments(store, state),
            None => Vec::new(),
        };
        if ends.is_empty() {
            (self.obstacle, self.is_reclaiming) = (None, false);
        } else {
            let copies = CopyEstimate::new(ends.into_iter());
            self.estimate = Some(Estimate { copies, is_early: due.is_none() });
        }
    }
}

/// The ends of the oldest segments whose queues have lost all their messages there. A topic is
/// deleted with all its queues, and one that can be purged has only one.
fn emptied_segments(store: &Store, state: &State) -> Vec<Position> {
    let (mut ends, mut topics) = (Vec::new(), 0);
    for segment in store.sealed_segments(state.retained_from()).take(MAX_SEGMENTS) {
        let mut queues = store.first_queues(segment.range.start).inspect(|_| topics += 1);
        if queues.any(|(queue, offsets)| state.has_message_before(queue, offsets.end)) {
            break;
        }
        drop(queues);
        ends.push(segment.range.end);
        if topics >= TOPICS_AT_ONCE {
            break;
        }
    }
    ends
}

/// How far segments that are not due may go: they must make no dead letter, and free at least
/// twice what is carried forward.
fn worthwhile_end(copies: &CopyEstimate, from: Position) -> Position {
    let (mut carried_bytes, mut last_end) = (0, from);
    for (end, segment) in copies.segments().take_while(|(_, it)| it.letter_bytes == 0) {
        carried_bytes += segment.carried_bytes;
        if 2 * carried_bytes <= end - from {
            last_end = end;
        }
    }
    last_end
}

fn last_that_fits(
    copies: &CopyEstimate,
    from: Position,
    last_end: Position,
    spare_bytes: u64,
) -> Option<Position> {
    let (mut copied_bytes, mut cut) = (0, None);
    for (end, segment) in copies.segments().take_while(|(end, _)| *end <= last_end) {
        copied_bytes += segment.bytes();
        let Some(left_bytes) = spare_bytes.checked_sub(copied_bytes) else { break };
        if left_bytes < Space::margin_for_copies(copied_bytes) {
            break;
        }
        // One segment alone may borrow the consumers' room, if its unlinking gives that back.
        let may_borrow = cut.is_none() && left_bytes + (end - from) >= KEPT_BYTES.min(spare_bytes);
        if copied_bytes > 0 && left_bytes < KEPT_BYTES && !may_borrow {
            break;
        }
        cut = Some(end);
    }
    cut
}

fn describe(copies: &SegmentCopies, state: &State) -> String {
    let mib = copies.bytes().div_ceil(1 << 20);
    let mut groups = copies.groups(state);
    groups.truncate(MAX_NAMED_GROUPS);
    let (what, remedy) = match groups.is_empty() {
        true => ("delayed and half messages".to_owned(), "delete their topic"),
        false => (
            format!("dead letters for the consumer groups {}", groups.join(", ")),
            "have those groups settle their messages, or reset or delete them",
        ),
    };
    format!(
        "retention lacks the room to write {mib} MiB of {what} before the oldest segment goes; \
         {remedy}, or free some space"
    )
}
