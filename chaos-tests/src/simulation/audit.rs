//! Each committed record is judged at once. After the faults the group must come back, and must
//! hold what the clients were told.

macro_rules! require {
    ($holds:expr, $($problem:tt)*) => {
        if !$holds {
            return Err(format!($($problem)*));
        }
    };
}

mod archive;
mod deeds;
mod locks;
mod progress;
mod records;

use std::collections::{BTreeMap, BTreeSet};

use gimbal_delivery::Decision;
use gimbal_store::Disk;
use gimbal_store::record::{GroupId, QueueId, Slot, Ticket, TopicId};

use self::archive::{Archive, Moment};
pub(super) use self::deeds::Deed;
use self::deeds::Deeds;
use self::locks::Locks;
use self::progress::Progress;
use super::World;
use super::application::{BUSINESS, Kind, Number, PLAIN, Seen, Told};
use super::brokers::Broker;

/// Far more than a recovery takes; only a group that is stuck meets it.
const PATIENCE_MS: u64 = 60_000;

/// What the committed log has said so far.
#[derive(Default)]
pub(super) struct Audit {
    pub archive: Archive,
    pub progress: Progress,
    pub carried: BTreeSet<Ticket>,
    pub deeds: Deeds,
    locks: Locks,
    topics: BTreeMap<String, TopicId>,
    consumer: Option<GroupId>,
    queues: BTreeMap<QueueId, Queue>,
    /// With delayed and half messages, unless they were rolled back.
    stored: BTreeMap<Number, Moment>,
    published: BTreeMap<Number, Slot>,
    halves: BTreeMap<Ticket, Half>,
    undecided: usize,
    commands: BTreeSet<u64>,
    /// Of the topics that no group reads.
    expired_unread: u64,
}

#[derive(Default)]
struct Queue {
    messages: Vec<Published>,
    start: u64,
}

struct Published {
    number: Number,
    true_ms: u64,
    /// A dead letter that was purged or redriven.
    is_removed: bool,
}

struct Half {
    number: Number,
    /// When its last check was counted, unless an operator has ever had them begin anew.
    checked: Option<Moment>,
    decision: Option<Decision>,
}

impl Audit {
    pub fn has_undecided_transactions(&self) -> bool {
        self.undecided > 0
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Outcome {
    pub messages: usize,
    pub epochs: u32,
    /// Answered, and gone. Whether that may be depends on their mode and on what happened.
    pub lost_plain_sends: usize,
    /// Of the whole log, which two runs of a seed share.
    pub log_digest: u64,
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
        self.await_consumer()?;
        if self.workload.is_forgetful() {
            self.outlive_retention()?;
        } else {
            self.read_everything()?;
        }
        require!(
            self.pass_until(PATIENCE_MS, |world| world.common_log().is_some()),
            "the replicas differ"
        );
        let differed = self.brokers.iter().position(|broker| broker.has_differed);
        require!(differed.is_none(), "the state of broker {differed:?} differed from its master's");
        let lost_plain_sends = self.check_sends()?;
        self.check_decisions()?;
        self.check_deliveries()?;
        self.check_lock_answers()?;
        let log_digest = self.common_log().expect("they agreed just now");
        Ok(Outcome {
            messages: self.audit.published.len(),
            epochs: self.control.group().map_or(0, |it| it.epoch),
            lost_plain_sends,
            log_digest,
        })
    }

    /// Every timer fires, every transaction gets decided, and every message reaches the consumer.
    fn await_consumer(&mut self) -> Result<(), String> {
        let has_published_all =
            |world: &Self| world.audit.stored.len() == world.audit.published.len();
        self.pass_until(PATIENCE_MS, |world| {
            world.is_idle() && has_published_all(world) && world.audit.progress.is_settled()
        });
        require!(self.is_idle(), "calls stay unanswered");
        let withheld = self.audit.stored.keys().find(|it| !self.audit.published.contains_key(it));
        require!(withheld.is_none(), "message {withheld:?} is withheld for good");
        let owed = self.audit.progress.first_unsettled();
        require!(owed.is_none(), "a message never reaches its consumer: {owed:?}");
        Ok(())
    }

    /// A new group must get just what was committed.
    fn read_everything(&mut self) -> Result<(), String> {
        let logged = |world: &Self, topic: &str| {
            let mut messages = Vec::new();
            for (id, queue) in &world.audit.queues {
                if world.audit.topics.get(topic) == Some(&id.topic) {
                    let slots = (0..).map(|offset| Slot { queue: id.queue, offset });
                    messages.extend(slots.zip(queue.messages.iter().map(|it| it.number)));
                }
            }
            messages
        };
        let read = |world: &Self, topic: &str| {
            let seen = world.application.consumers.audited.get(topic).into_iter().flatten();
            let mut messages: Vec<_> = seen.map(|it| (it.handle.slot, it.number)).collect();
            messages.sort_unstable();
            messages
        };
        [PLAIN, BUSINESS].into_iter().for_each(|topic| self.audit_topic(topic));
        for topic in [PLAIN, BUSINESS] {
            require!(
                self.pass_until(PATIENCE_MS, |world| read(world, topic) == logged(world, topic)),
                "a new group does not read what was committed to {topic}"
            );
        }
        Ok(())
    }

    /// Every message must expire in the end, and be counted if it was not read.
    fn outlive_retention(&mut self) -> Result<(), String> {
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
            world.is_whole() && world.is_idle() && world.brokers.iter().all(is_empty)
        };
        // What a wrong clock has stamped with a time to come expires with the next message.
        for _ in 0..4 {
            if self.wall_error.ahead_ms() > 0 && !self.pass_until(PATIENCE_MS / 4, is_over) {
                self.send(Kind::Plain);
            }
        }
        require!(self.pass_until(PATIENCE_MS, is_over), "messages outlive their retention");
        let unread = self.audit.expired_unread + self.audit.progress.expired_unread;
        let replica = &self.brokers[0].process.as_ref().expect("the group is whole").replica;
        let counted = replica.state().summary(0).expired_unread;
        require!(counted == unread, "{unread} expired unread, and {counted} are counted");
        Ok(())
    }

    /// Counts the plain sends that are lost.
    fn check_sends(&self) -> Result<usize, String> {
        let (producers, mut lost) = (&self.application.producers, Vec::new());
        for (number, &(kind, told)) in &producers.messages {
            let found = self.audit.published.get(number);
            let is_kept = match told {
                Told::Nothing => true,
                Told::NotStored => {
                    require!(found.is_none(), "message {number} is there, and was \"not stored\"");
                    true
                }
                Told::Queued(slot) => found == Some(&slot),
                // Its ticket is checked with the decisions.
                Told::Withheld => kind == Kind::Transactional || found.is_some(),
            };
            if !is_kept {
                require!(kind == Kind::Plain, "message {number} ({kind:?}, {told:?}) is lost");
                lost.push(producers.answered[number]);
            }
        }
        lost.sort_unstable();
        // A master cannot count the second of a pause that its clock does not show.
        let paused_ms = self.brokers.iter().map(|it| it.clock.missed_ms()).max().unwrap_or(0);
        for of_one_master in lost.chunk_by(|one, other| one.0 == other.0) {
            let span_ms = of_one_master[of_one_master.len() - 1].1 - of_one_master[0].1;
            require!(
                span_ms <= 1000 + paused_ms || self.workload.mode.sync_acks,
                "a failover lost {span_ms} ms of answered sends"
            );
        }
        Ok(lost.len())
    }

    fn check_decisions(&self) -> Result<(), String> {
        for (ticket, told) in &self.application.transactions.told {
            let Some(Half { decision, .. }) = self.audit.halves.get(ticket) else {
                return Err(format!("the half message of {ticket:?} is lost"));
            };
            require!(
                told.is_none() || told == decision,
                "{ticket:?} was answered {told:?}, and ended as {decision:?}"
            );
        }
        Ok(())
    }

    fn check_deliveries(&self) -> Result<(), String> {
        let (consumers, progress) = (&self.application.consumers, &self.audit.progress);
        for Seen { number, handle } in &consumers.deliveries {
            let logged = progress.deliveries.get(&(handle.ticket, handle.slot));
            require!(
                logged.is_some_and(|(logged, _)| logged == number),
                "a consumer got message {number} as {handle:?}, which is not in the log"
            );
        }
        for (handle, true_ms) in &consumers.acknowledged {
            progress.check_acknowledgement(*handle, *true_ms)?;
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
