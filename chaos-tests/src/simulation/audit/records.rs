//! Judges each record as soon as it is committed, by the world's true time.

use gimbal_delivery::Decision;
use gimbal_store::record::{
    Cause, Consumption, OnExhausted, Order, QueueId, Reason, Record, Slot, SubscriptionId, Ticket,
};

use super::archive::{BATCH_MS, Entry, Moment};
use super::{Deed, Half, Published};
use crate::simulation::World;
use crate::simulation::application::{BUSINESS, CONSUMER, Kind, Number};
use crate::simulation::clocks::unix_ms;
use crate::simulation::network::Host;

impl World {
    pub(in crate::simulation) fn judge_log_of(&mut self, index: Host) {
        let Some(process) = &self.brokers[index].process else { return };
        for entry in self.audit.archive.read(process.replica.store()) {
            tracing::debug!("decided at {:?}: {:?} {:?}", entry.at, entry.number, entry.record);
            self.judge(entry);
        }
    }

    fn judge(&mut self, Entry { record, number, at }: Entry) {
        let number = move || number.expect("the record carries a message");
        match record {
            Record::TopicDefined { topic, definition } => {
                self.audit.topics.insert(definition.name, topic);
            }
            Record::Configured(settings) => self.judge_settings(settings),
            Record::GroupDefined { group, definition } if definition.name == CONSUMER => {
                self.audit.consumer = Some(group);
            }
            Record::Subscribed { subscription, cursors } if self.is_consumer(subscription) => {
                self.audit.progress.subscribe(&cursors);
            }
            Record::Published { topic, slot, marks, cause, .. } => {
                let (number, id) = (number(), QueueId { topic, queue: slot.queue });
                let queue = &mut self.audit.queues.entry(id).or_default().messages;
                assert_eq!(slot.offset, queue.len() as u64, "the offsets of {id:?} are not dense");
                queue.push(Published { number, true_ms: at.true_ms, is_removed: false });
                self.judge_publication(number, slot, cause, at);
                if self.audit.topics.get(BUSINESS) == Some(&topic) {
                    let key = match (marks.key, self.workload.order) {
                        (0, Order::Queue) => u64::MAX - u64::from(slot.queue),
                        (key, _) => key,
                    };
                    self.audit.progress.publish(slot, number, key);
                }
            }
            Record::Scheduled { .. } => self.judge_storing(number(), at),
            Record::Prepared { message, .. } => {
                self.judge_storing(number(), at);
                let half = Half { number: number(), checked: Some(at), decision: None };
                self.audit.halves.insert(message.ticket, half);
                self.audit.undecided += 1;
            }
            Record::Checked { ticket, checks: 0, .. } => {
                self.judge_deed(Deed::CheckAgain(ticket), at);
                // The report of an earlier check may still come, and is counted.
                self.audit.halves.get_mut(&ticket).expect("it was prepared").checked = None;
            }
            Record::Checked { ticket, checks, .. } => self.judge_check(ticket, checks == 1, at),
            Record::ChecksExhausted { ticket } => self.judge_check(ticket, false, at),
            Record::RolledBack { ticket } => self.judge_decision(ticket, Decision::Rollback, at),
            Record::Consumed(id, consumption) if self.is_consumer(id) => {
                self.judge_consumption(consumption, at)
            }
            Record::DeadLetterRemoved { topic, offset, redrive } => {
                self.judge_deed(Deed::RemoveDeadLetter(offset), at);
                let letters = self.audit.queues.entry(QueueId { topic, queue: 0 }).or_default();
                let letter = &mut letters.messages[offset as usize];
                assert!(!letter.is_removed, "dead letter {offset} was removed twice");
                letter.is_removed = true;
                redrive.into_iter().for_each(|(_, it)| self.audit.progress.redrive(it.slot));
            }
            Record::Trimmed { starts } => {
                starts.into_iter().for_each(|(queue, start)| self.judge_trim(queue, start, at));
            }
            Record::Carried { message, .. } => _ = self.audit.carried.insert(message.ticket),
            Record::Crew(_, change) => self.judge_lock(change, at),
            _ => {}
        }
    }

    fn is_consumer(&self, id: SubscriptionId) -> bool {
        self.audit.consumer == Some(id.group)
    }

    /// A scenario may send messages of which the application knows nothing.
    fn kind_of(&self, number: Number) -> Option<Kind> {
        self.application.producers.messages.get(&number).map(|(kind, _)| *kind)
    }

    fn judge_storing(&mut self, number: Number, at: Moment) {
        if let Some(first) = self.audit.stored.insert(number, at) {
            panic!("message {number} is stored twice, at {} and {} ms", first.true_ms, at.true_ms);
        }
        if let Some(before) = self.application.session.predecessors.get(&number) {
            assert!(self.audit.stored.contains_key(before), "message {number} overtook {before}");
        }
        #[cfg(test)]
        if self.script.has_made(number) {
            return;
        }
        if self.kind_of(number).is_some() {
            self.judge_deed(Deed::Store(number), at);
        }
    }

    fn judge_publication(&mut self, number: Number, slot: Slot, cause: Cause, at: Moment) {
        match cause {
            Cause::Committed { ticket } => self.judge_decision(ticket, Decision::Commit, at),
            Cause::Due { .. } => {}
            Cause::DeadLettered(origin) if self.is_consumer(origin.subscription) => {
                self.judge_reason(origin.slot, origin.reason, at);
                return self.audit.progress.dead_letter(origin.slot, origin.reason, at);
            }
            Cause::DeadLettered(_) | Cause::Retried(_) => return,
            _ => self.judge_storing(number, at),
        }
        let earlier = self.audit.published.insert(number, slot);
        assert!(earlier.is_none(), "message {number} is published twice");
        if let Some(Kind::Delayed(due_ms)) = self.kind_of(number) {
            let early_ms = due_ms.saturating_sub(unix_ms(at.true_ms) + self.wall_error.ahead_ms());
            assert!(early_ms == 0, "message {number} was published {early_ms} ms early");
        }
    }

    fn judge_decision(&mut self, ticket: Ticket, decision: Decision, at: Moment) {
        let half = self.audit.halves.get_mut(&ticket).expect("it was prepared");
        let (number, earlier) = (half.number, half.decision.replace(decision));
        assert!(earlier.is_none(), "{ticket:?} is decided twice");
        self.audit.undecided -= 1;
        if decision == Decision::Rollback {
            // It may be sent anew.
            self.audit.stored.remove(&number);
        }
        if self.kind_of(number).is_some() {
            self.judge_deed(Deed::decide(ticket, decision), at);
        }
    }

    fn judge_check(&mut self, ticket: Ticket, is_first: bool, at: Moment) {
        let half = self.audit.halves.get_mut(&ticket).expect("it was prepared");
        let Some(checked) = &mut half.checked else { return };
        let waited_ms = at.true_ms - std::mem::replace(checked, at).true_ms;
        let settings = &self.workload.settings;
        let wait_ms = if is_first { settings.first_check_ms } else { settings.check_interval_ms };
        assert!(
            waited_ms >= wait_ms,
            "{ticket:?} was checked, or ran out of checks, after {waited_ms} ms of {wait_ms}"
        );
    }

    fn judge_consumption(&mut self, consumption: Consumption, at: Moment) {
        match consumption {
            Consumption::HandedOut(handout) => {
                self.audit.progress.hand_out(&handout, at);
                let asked_for = self.application.consumers.asked_for.get(&handout.request);
                // A dead letter is a copy, and waits for its original to be read from disk.
                let may_wait = self.workload.on_exhausted != OnExhausted::RetryForever;
                if !may_wait && asked_for.is_some_and(|it| handout.leased.len() < *it as usize) {
                    self.audit.progress.check_nothing_is_overdue(at);
                }
            }
            Consumption::Acknowledged { slots } => {
                for slot in slots {
                    self.judge_deed(Deed::Acknowledge(slot), at);
                    self.audit.progress.settle(slot);
                }
            }
            Consumption::Failed { slot, .. } => {
                self.judge_deed(Deed::Fail(slot), at);
                self.audit.progress.fail(slot, self.workload.retry_ms, at);
            }
            Consumption::Parked { slot, reason } => {
                self.judge_reason(slot, reason, at);
                self.audit.progress.park(slot, reason, at);
            }
            Consumption::Released { slot, request } => {
                self.judge_command(request, at);
                self.audit.progress.release(slot);
            }
            Consumption::Reset { cursors, request, .. } => {
                self.judge_command(request, at);
                cursors.into_iter().for_each(|cursor| self.audit.progress.reset(cursor));
            }
            _ => {}
        }
    }

    fn judge_reason(&mut self, slot: Slot, reason: Reason, at: Moment) {
        match reason {
            Reason::Failed => self.judge_deed(Deed::Fail(slot), at),
            Reason::Skipped(request) => self.judge_command(request, at),
            _ => {}
        }
    }

    fn judge_command(&mut self, request: u64, at: Moment) {
        self.judge_deed(Deed::Command(request), at);
        assert!(self.audit.commands.insert(request), "an operator's command acted twice");
    }

    fn judge_trim(&mut self, id: QueueId, start: u64, at: Moment) {
        let queue = self.audit.queues.entry(id).or_default();
        let lost = &queue.messages[queue.start.min(start) as usize..start as usize];
        queue.start = queue.start.max(start);
        let (retention, error) = (self.workload.settings.retention, &self.wall_error);
        // A full disk gets back early what was purged or redriven.
        let newest = lost.iter().rfind(|it| !it.is_removed);
        if let Some(newest) = newest.filter(|_| retention.bytes.is_none()) {
            let age_ms = at.true_ms - newest.true_ms;
            assert!(
                age_ms + BATCH_MS + error.ahead_ms() + error.behind_ms() >= retention.age_ms,
                "message {} expired after {age_ms} ms of {}",
                newest.number,
                retention.age_ms
            );
        }
        if self.audit.topics.get(BUSINESS) == Some(&id.topic) {
            self.audit.progress.trim(Slot { queue: id.queue, offset: start });
        } else {
            self.audit.expired_unread += lost.iter().filter(|it| !it.is_removed).count() as u64;
        }
    }
}
