//! After the faults: the group must come back, and must hold what the application was told.

use std::collections::{BTreeMap, BTreeSet};

use gimbal_delivery::Decision;
use gimbal_store::Disk;

use super::World;
use super::application::{BUSINESS, Kind, Number, PLAIN, Seen, Told};
use super::brokers::Broker;

/// Far more than a recovery takes; only a group that is stuck meets it.
const PATIENCE_MS: u64 = 60_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Outcome {
    pub messages: usize,
    pub epochs: u32,
    /// Answered, and gone. Whether that may be depends on their mode and on what happened.
    pub lost_plain_sends: usize,
    /// Of the whole log, which two runs of a seed share.
    pub log_digest: u64,
}

macro_rules! require {
    ($holds:expr, $($problem:tt)*) => {
        if !$holds {
            return Err(format!($($problem)*));
        }
    };
}

impl World {
    /// Lifts every fault, waits for the work to drain, and checks all but the plain sends' survival.
    pub fn finish(mut self) -> Result<Outcome, String> {
        self.calm_down();
        self.stop_sending();
        require!(
            self.pass_until(PATIENCE_MS, Self::is_whole),
            "the group does not recover: {:?}",
            self.control.group()
        );
        let has_only_those = |world: &Self| {
            world.control.group().is_some_and(|it| {
                it.brokers.len() == world.brokers.len() && it.sync_set.len() == world.brokers.len()
            })
        };
        require!(
            self.pass_until(PATIENCE_MS, has_only_those),
            "a replaced broker cannot be removed"
        );
        require!(
            self.pass_until(PATIENCE_MS, |world| world.application.is_idle()),
            "calls stay unanswered"
        );
        let published = if self.retention.is_some() {
            self.outlive_retention()?
        } else {
            self.read_everything()?
        };
        let mut stored = BTreeMap::new();
        for seen in &published {
            require!(
                stored.insert(seen.number, *seen).is_none(),
                "message {} is stored twice",
                seen.number
            );
        }
        let lost_plain_sends = self.check_sends(&stored)?;
        self.check_deliveries(&stored)?;
        require!(
            self.pass_until(PATIENCE_MS, |world| world.common_log().is_some()),
            "the replicas differ"
        );
        let differed = self.brokers.iter().position(|broker| broker.has_differed);
        require!(differed.is_none(), "the state of broker {differed:?} differed from its master's");
        let log_digest = self.common_log().expect("they agreed just now");
        Ok(Outcome {
            messages: stored.len(),
            epochs: self.control.group().map_or(0, |it| it.epoch),
            lost_plain_sends,
            log_digest,
        })
    }

    fn read_everything(&mut self) -> Result<Vec<Seen>, String> {
        require!(
            self.pass_until(PATIENCE_MS, Self::has_consumed_all),
            "a message never reaches its consumer"
        );
        [PLAIN, BUSINESS].into_iter().for_each(|topic| self.audit_topic(topic));
        require!(
            self.pass_until(PATIENCE_MS, |world| world.application.audits_done == 2),
            "the audit never ends"
        );
        self.check_offsets()?;
        Ok(self.application.audited.values().flatten().copied().collect())
    }

    /// Every message must expire in the end: acknowledged, dead-lettered in its key's order, or counted.
    fn outlive_retention(&mut self) -> Result<Vec<Seen>, String> {
        let summary = |world: &Self| {
            Some(world.brokers[world.master()?].process.as_ref()?.replica.state().summary(0))
        };
        let is_empty = |broker: &Broker| {
            broker.process.as_ref().map(|it| &it.replica).is_some_and(|it| {
                it.store().tail().1.is_none()
                    && it
                        .store()
                        .sealed_segments(it.state().retained_from())
                        .all(|it| it.newest_ms == 0)
            })
        };
        let is_over = |world: &Self| {
            world.is_whole() && world.application.is_idle() && world.brokers.iter().all(is_empty)
        };
        require!(self.pass_until(PATIENCE_MS, is_over), "messages outlive their retention");
        let (application, (_, archive)) =
            (&self.application, self.retention.as_ref().expect("it has one"));
        let (mut dead, mut newest_of_key) = (BTreeSet::new(), BTreeMap::new());
        for &number in &archive.dead_letters {
            require!(dead.insert(number), "message {number} is a dead letter twice");
            require!(
                !application.acknowledged.contains_key(&number),
                "message {number} is acknowledged and a dead letter"
            );
            if let (Kind::Ordered(key), _) = application.messages[&number] {
                let before = newest_of_key.insert(key, number).unwrap_or(0);
                require!(before < number, "message {number} was dead-lettered after {before}");
            }
        }
        let is_settled = |number: &Number| {
            application.acknowledged.contains_key(number) || dead.contains(number)
        };
        let dropped = application.deliveries.iter().find(|seen| !is_settled(&seen.number));
        require!(dropped.is_none(), "message {:?} expired in retry", dropped.map(|it| it.number));
        let unread = archive.published.iter().filter(|seen| !is_settled(&seen.number)).count();
        let counted = summary(self).map(|summary| summary.expired_unread as usize);
        // Nobody reads the dead letters.
        require!(
            counted == Some(unread + dead.len()),
            "{unread} + {} expired unread, and {counted:?} are counted",
            dead.len()
        );
        Ok(archive.published.clone())
    }

    pub fn stop_sending(&mut self) {
        self.application.is_sending = false;
    }

    fn has_consumed_all(&self) -> bool {
        let is_due = |(_, (kind, told)): &(&Number, &(Kind, Told))| {
            *kind != Kind::Plain && must_be_stored(*told)
        };
        self.application
            .messages
            .iter()
            .filter(is_due)
            .all(|(number, _)| self.application.acknowledged.contains_key(number))
    }

    /// Each queue's offsets count up from 0, with no gap and no repeat.
    fn check_offsets(&self) -> Result<(), String> {
        for (topic, seen) in &self.application.audited {
            let mut slots: Vec<_> = seen.iter().map(|it| it.handle.slot).collect();
            slots.sort_by_key(|slot| (slot.queue, slot.offset));
            for queue in slots.chunk_by(|one, other| one.queue == other.queue) {
                let odd = (0..).zip(queue).find(|(offset, slot)| slot.offset != *offset);
                require!(odd.is_none(), "the offsets of {topic} are not dense: {odd:?}");
            }
        }
        Ok(())
    }

    /// Counts the plain sends that are lost.
    fn check_sends(&self, stored: &BTreeMap<Number, Seen>) -> Result<usize, String> {
        let mut lost = Vec::new();
        for (number, &(kind, told)) in &self.application.messages {
            let found = stored.get(number);
            let is_in_place = found.is_some_and(
                |seen| !matches!(told, Told::Queued(slot) if slot != seen.handle.slot),
            );
            match kind {
                _ if told == Told::Nothing => {}
                _ if !must_be_stored(told) => {
                    require!(found.is_none(), "message {number} is visible, though it was {told:?}")
                }
                Kind::Plain => {
                    lost.extend((!is_in_place).then(|| self.application.answered[number]))
                }
                _ => require!(
                    is_in_place,
                    "message {number} ({kind:?}) is lost, though it was {told:?}"
                ),
            }
            if let (Kind::Delayed(due_ms), Some(seen)) = (kind, found) {
                require!(seen.stored_ms >= due_ms, "message {number} was published early");
            }
        }
        lost.sort_unstable();
        for of_one_master in lost.chunk_by(|one, other| one.0 == other.0) {
            let span_ms = of_one_master[of_one_master.len() - 1].1 - of_one_master[0].1;
            require!(
                span_ms <= 1000 || self.application.mode.sync_acks,
                "a failover lost {span_ms} ms of answered sends"
            );
        }
        Ok(lost.len())
    }

    fn check_deliveries(&self, stored: &BTreeMap<Number, Seen>) -> Result<(), String> {
        let application = &self.application;
        let mut deliveries = application.deliveries.clone();
        deliveries.sort_by_key(|seen| seen.handle.ticket);
        let mut newest_of_key = BTreeMap::new();
        for Seen { number, handle, call, .. } in deliveries {
            let place = stored.get(&number).map(|seen| seen.handle.slot);
            require!(
                place == Some(handle.slot),
                "a consumer saw message {number} at {:?}, and it is at {place:?}",
                handle.slot
            );
            let acknowledged = application.acknowledged.get(&number);
            require!(
                acknowledged.is_none_or(|at| call < *at),
                "message {number} came back after its acknowledgement"
            );
            if let (Kind::Ordered(key), _) = application.messages[&number] {
                let before = newest_of_key.insert(key, number).unwrap_or(0);
                require!(
                    before <= number,
                    "message {number} of key {key} was delivered after {before}"
                );
            }
        }
        Ok(())
    }

    /// The digest of the log, if every replica has the same log and the same delivery state.
    fn common_log(&self) -> Option<u64> {
        let mut digests = self.brokers.iter().map(|broker| {
            let (mut log, replica) = (0, &broker.process.as_ref()?.replica);
            // Each unlinks in its own time.
            let retained = format!("{:020}", replica.state().retained_from());
            for name in broker.disk.list("commitlog").ok()?.into_iter().filter(|it| *it >= retained)
            {
                log = xxhash_rust::xxh3::xxh3_64_with_seed(
                    &broker.disk.read(&format!("commitlog/{name}")).ok()??,
                    log,
                );
            }
            Some((log, replica.encode_state()))
        });
        let first = digests.next()??;
        digests.all(|other| other.as_ref() == Some(&first)).then_some(first.0)
    }
}

fn must_be_stored(told: Told) -> bool {
    matches!(told, Told::Queued(_) | Told::Withheld | Told::Decided(Decision::Commit))
}
