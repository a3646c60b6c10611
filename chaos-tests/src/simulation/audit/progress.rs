//! Follows each of the consumer group's messages by itself. The broker keeps only cursors and
//! counts, so this shows where those go wrong.

use std::collections::{BTreeMap, BTreeSet};

use gimbal_delivery::Handle;
use gimbal_store::record::{Handout, Reason, Slot, Ticket};

use super::archive::Moment;
use crate::simulation::application::{LEASE_MS, Number, QUEUES};

#[derive(Default)]
pub struct Progress {
    queues: [Queue; QUEUES as usize],
    /// Each key's unsettled offsets. A redriven letter has lost its place.
    lines: BTreeMap<u64, BTreeSet<u64>>,
    /// Leases and retries, by the served time at which they end.
    running: BTreeSet<(u64, Slot)>,
    /// Every delivery, and when the message was next delivered without having been settled.
    pub deliveries: BTreeMap<(Ticket, Slot), (Number, Option<u64>)>,
    pub expired_unread: u64,
    unsettled: usize,
    parked: usize,
    dead_letters: usize,
}

#[derive(Default)]
struct Queue {
    messages: Vec<Message>,
    start: u64,
    cursor: u64,
}

#[derive(Clone, Copy, Debug)]
struct Message {
    number: Number,
    key: u64,
    stage: Stage,
    is_redriven: bool,
    /// Of its newest delivery since it was last settled.
    ticket: Option<Ticket>,
}

#[derive(Clone, Copy, Debug)]
enum Stage {
    /// It is ahead of the cursor, or waits behind its key.
    Unopened,
    Due,
    /// Leased, or waiting for its retry.
    Running {
        since: Moment,
        for_ms: u64,
    },
    Parked,
    Settled,
}

impl Progress {
    pub fn has_parked_keys(&self) -> bool {
        self.parked > 0
    }

    pub fn has_dead_letters(&self) -> bool {
        self.dead_letters > 0
    }

    pub fn is_settled(&self) -> bool {
        self.unsettled == 0
    }

    pub fn first_unsettled(&self) -> Option<impl std::fmt::Debug> {
        let mut messages = self.queues.iter().flat_map(|queue| &queue.messages);
        messages.find(|it| !matches!(it.stage, Stage::Settled)).copied()
    }

    pub fn publish(&mut self, slot: Slot, number: Number, key: u64) {
        let message =
            Message { number, key, stage: Stage::Settled, is_redriven: false, ticket: None };
        self.queue(slot).messages.push(message);
        self.put_in_line(slot);
    }

    pub fn subscribe(&mut self, cursors: &[u64]) {
        for (queue, cursor) in self.queues.iter_mut().zip(cursors) {
            queue.cursor = *cursor;
        }
    }

    /// What the cursor has passed is still owed, and ends as a dead letter.
    pub fn trim(&mut self, start: Slot) {
        let queue = self.queue(start);
        let unread = queue.cursor..start.offset;
        (queue.start, queue.cursor) = (queue.start.max(start.offset), unread.start.max(unread.end));
        for offset in unread {
            self.expired_unread += 1;
            self.forget(Slot { offset, ..start });
        }
    }

    pub fn hand_out(&mut self, handout: &Handout, at: Moment) {
        for cursor in &handout.cursors {
            self.queue(*cursor).cursor = cursor.offset;
        }
        for (message, _) in &handout.set_aside {
            self.check_is_owed(message.slot);
            self.set_stage(message.slot, Stage::Due);
            // Expiry has reached an original whose redriven copy is open. Only the copy is owed.
            let has_expired = message.slot.offset < self.queue(message.slot).start;
            if has_expired && self.message(message.slot).is_redriven {
                self.leave_line(message.slot);
            }
        }
        for slot in handout.leased.iter().map(|it| it.slot) {
            self.check_is_next(slot);
            self.check_has_run_out(slot, at);
            let message = self.message(slot);
            assert!(!matches!(message.stage, Stage::Parked), "{message:?} was delivered");
            let (number, earlier) = (message.number, message.ticket.replace(handout.ticket));
            if let Some(earlier) = earlier {
                self.deliveries.insert((earlier, slot), (number, Some(at.true_ms)));
            }
            self.deliveries.insert((handout.ticket, slot), (number, None));
            self.set_stage(slot, Stage::Running { since: at, for_ms: LEASE_MS });
        }
    }

    /// For a receive that had room left.
    pub fn check_nothing_is_overdue(&mut self, at: Moment) {
        if let Some(&(end_ms, slot)) = self.running.first() {
            let (message, late_ms) =
                (self.message(slot), at.served_ms.saturating_sub(end_ms + at.unserved_ms));
            assert!(late_ms == 0, "{message:?} is still held back, {late_ms} ms after its time");
        }
    }

    pub fn fail(&mut self, slot: Slot, retry_ms: u64, at: Moment) {
        self.set_stage(slot, Stage::Running { since: at, for_ms: retry_ms });
    }

    pub fn park(&mut self, slot: Slot, reason: Reason, at: Moment) {
        if reason == Reason::NotAcknowledged {
            self.check_has_run_out(slot, at);
        }
        self.set_stage(slot, Stage::Parked);
    }

    pub fn release(&mut self, slot: Slot) {
        self.set_stage(slot, Stage::Due);
    }

    pub fn dead_letter(&mut self, slot: Slot, reason: Reason, at: Moment) {
        self.check_is_next(slot);
        match reason {
            Reason::NotAcknowledged => self.check_has_run_out(slot, at),
            Reason::Expired => {
                let is_redriven = self.message(slot).is_redriven;
                assert!(
                    is_redriven || slot.offset < self.queue(slot).start,
                    "{slot:?} is retained"
                );
            }
            _ => {}
        }
        self.dead_letters += 1;
        self.settle(slot);
    }

    pub fn settle(&mut self, slot: Slot) {
        let was_redriven = std::mem::take(&mut self.message(slot).is_redriven);
        // After a reset, the original may be waiting for its turn as well.
        if was_redriven && self.is_in_line(slot) {
            self.put_in_line(slot);
        } else {
            self.forget(slot);
        }
    }

    pub fn redrive(&mut self, slot: Slot) {
        if slot.offset < self.queue(slot).cursor {
            let message = self.message(slot);
            message.is_redriven |= matches!(message.stage, Stage::Unopened | Stage::Settled);
            self.set_stage(slot, Stage::Due);
        }
    }

    pub fn reset(&mut self, cursor: Slot) {
        let queue = self.queue(cursor);
        queue.cursor = cursor.offset;
        let (start, end) = (queue.start, queue.messages.len() as u64);
        for slot in (0..end).map(|offset| Slot { offset, ..cursor }) {
            let is_open = !matches!(self.message(slot).stage, Stage::Unopened | Stage::Settled);
            if slot.offset >= cursor.offset {
                self.put_in_line(slot);
            } else if cursor.offset > start || !is_open {
                self.forget(slot);
            } else if self.message(slot).is_redriven {
                // A replay of everything keeps what has outlived its first place.
                self.leave_line(slot);
            }
        }
    }

    /// The broker confirmed this acknowledgement at this true time.
    pub fn check_acknowledgement(&self, handle: Handle, true_ms: u64) -> Result<(), String> {
        let (number, returned_ms) = self.deliveries[&(handle.ticket, handle.slot)];
        require!(
            returned_ms.is_none_or(|returned_ms| returned_ms <= true_ms),
            "message {number} came back after its acknowledgement"
        );
        Ok(())
    }

    fn check_is_owed(&mut self, slot: Slot) {
        let message = self.message(slot);
        assert!(
            !matches!(message.stage, Stage::Settled),
            "message {} came back, though it was settled or counted as expired",
            message.number
        );
    }

    fn check_is_next(&mut self, slot: Slot) {
        self.check_is_owed(slot);
        let Message { number, key, is_redriven, .. } = *self.message(slot);
        if key != 0 && !is_redriven {
            let offset = *self.lines[&key].first().expect("it is in its key's line");
            let first = self.message(Slot { offset, ..slot }).number;
            assert!(first == number, "message {number} of key {key} has overtaken {first}");
        }
    }

    fn check_has_run_out(&mut self, slot: Slot, at: Moment) {
        let Message { number, stage, .. } = *self.message(slot);
        if let Stage::Running { since, for_ms } = stage {
            let lasted_ms = at.true_ms - since.true_ms;
            assert!(
                lasted_ms >= for_ms,
                "message {number}'s lease or wait of {for_ms} ms ended after {lasted_ms} ms"
            );
        }
    }

    fn is_in_line(&mut self, slot: Slot) -> bool {
        let key = self.message(slot).key;
        key != 0 && self.lines.get(&key).is_some_and(|line| line.contains(&slot.offset))
    }

    fn put_in_line(&mut self, slot: Slot) {
        let message = self.message(slot);
        (message.is_redriven, message.ticket) = (false, None);
        let key = message.key;
        if key != 0 {
            self.lines.entry(key).or_default().insert(slot.offset);
        }
        self.set_stage(slot, Stage::Unopened);
    }

    fn leave_line(&mut self, slot: Slot) {
        let key = self.message(slot).key;
        self.lines.entry(key).or_default().remove(&slot.offset);
    }

    fn forget(&mut self, slot: Slot) {
        let message = self.message(slot);
        (message.is_redriven, message.ticket) = (false, None);
        self.leave_line(slot);
        self.set_stage(slot, Stage::Settled);
    }

    fn set_stage(&mut self, slot: Slot, stage: Stage) {
        match std::mem::replace(&mut self.message(slot).stage, stage) {
            Stage::Running { since, for_ms } => {
                self.running.remove(&(since.served_ms + for_ms, slot));
            }
            Stage::Parked => self.parked -= 1,
            Stage::Settled => self.unsettled += 1,
            Stage::Unopened | Stage::Due => {}
        }
        match stage {
            Stage::Running { since, for_ms } => {
                self.running.insert((since.served_ms + for_ms, slot));
            }
            Stage::Parked => self.parked += 1,
            Stage::Settled => self.unsettled -= 1,
            Stage::Unopened | Stage::Due => {}
        }
    }

    fn queue(&mut self, slot: Slot) -> &mut Queue {
        &mut self.queues[usize::from(slot.queue)]
    }

    fn message(&mut self, slot: Slot) -> &mut Message {
        &mut self.queue(slot).messages[slot.offset as usize]
    }
}
