use bytes::{Buf, Bytes, BytesMut};
use gimbal_planted::Bug;
use gimbal_store::{ArrivingSnapshot, BadBatch, Batch, LogShape, Position, Snapshot};

use crate::divergence::common_end;
use crate::{Condition, Fault, Progress, ToMaster, ToSlave};

const MAX_SEED_BYTES: usize = 1 << 30;
/// The master's snapshot may be too old to be of use.
const BETWEEN_SEEDS_MS: u64 = 1000;
/// A master that cannot read a snapshot sends nothing, and takes another.
const SEED_PATIENCE_MS: u64 = 10_000;
/// A master pulses ten times a second; after this much silence the link is made anew.
const DEAD_MS: u64 = 3000;
/// A smaller change of the sync time is not worth a message.
const SYNC_STEP_MS: u64 = 100;

/// A slave's side of one link.
pub struct Slave {
    /// The end of the whole batches so far; `None` before the welcome.
    end: Option<Position>,
    /// The start of a batch, and how many bytes it needs before it is parsed again.
    partial: (BytesMut, usize),
    seed: ArrivingSnapshot,
    /// When the master may next be asked for one.
    next_seed_ms: u64,
    committed: Position,
    acked: Progress,
    answer_owed: bool,
    reported: Condition,
    reported_sync_ms: u64,
    heard_ms: u64,
    /// When the master last pulsed, and for how long it had been stalled then.
    pulse: (u64, u64),
}

/// What the slave's store must do, in order.
pub enum Step {
    /// Durably drop the log from here on, then send [`ToMaster::Follow`].
    TruncateAndFollow(Position),
    /// Drop the log from here on and set the rest aside, then follow from 0: the master no longer
    /// has what would continue it.
    StartOver(Position),
    Append(Batch),
    /// Adopt it once the log has reached it, instead of replaying. An empty log begins with the first
    /// segment that it needs.
    Seed(Snapshot),
}

impl Slave {
    pub fn new(now_ms: u64) -> Self {
        Self {
            end: None,
            partial: (BytesMut::new(), 0),
            seed: ArrivingSnapshot::default(),
            next_seed_ms: 0,
            committed: 0,
            acked: Progress::default(),
            answer_owed: false,
            reported: Condition::default(),
            reported_sync_ms: 0,
            heard_ms: now_ms,
            pulse: (now_ms, 0),
        }
    }

    /// `own_log` gives this node's log, and the commit point that it knows.
    pub fn on_message(
        &mut self,
        message: ToSlave,
        own_log: impl FnOnce() -> (LogShape, Position),
        now_ms: u64,
        out: &mut Vec<Step>,
    ) -> Result<(), Fault> {
        self.heard_ms = now_ms;
        match (message, self.end) {
            (ToSlave::Welcome(theirs), None) => {
                let (ours, committed) = own_log();
                let common = if Bug::SkipTruncation.is_planted() {
                    Some(ours.end)
                } else {
                    common_end(&ours, &theirs)
                };
                // The epochs that the logs share may have expired on the master.
                let has_expired = committed <= theirs.start || ours.epochs.is_empty();
                let cut = common.unwrap_or(if has_expired { committed } else { 0 });
                if cut < committed {
                    return Err(Fault::WouldDropCommitted { cut, committed });
                }
                let starts_over = cut > 0 && (common.is_none() || cut < theirs.start);
                self.end = Some(if starts_over { 0 } else { cut });
                out.push(if starts_over {
                    Step::StartOver(cut)
                } else {
                    Step::TruncateAndFollow(cut)
                });
            }
            (ToSlave::Seed { last, bytes }, Some(end)) => {
                if !self.seed.push(&bytes, MAX_SEED_BYTES) {
                    return Err(Fault::BadSeed);
                }
                self.next_seed_ms = now_ms + if last { BETWEEN_SEEDS_MS } else { SEED_PATIENCE_MS };
                if last {
                    let snapshot = std::mem::take(&mut self.seed).decode().ok_or(Fault::BadSeed)?;
                    if end == 0 {
                        self.end = Some(snapshot.retained_from);
                    }
                    out.push(Step::Seed(snapshot));
                }
            }
            (ToSlave::Data { position, committed, report_written, bytes }, Some(end))
                if position == end + self.partial.0.len() as u64 =>
            {
                self.committed = committed;
                self.answer_owed |= report_written;
                self.take_batches(end, bytes, out)?;
            }
            (ToSlave::Pulse { committed, stalled_ms }, Some(_)) => {
                self.committed = committed;
                self.answer_owed = true;
                self.pulse = (now_ms, stalled_ms);
            }
            (ToSlave::StartOver, Some(_)) => {
                let (_, committed) = own_log();
                self.end = Some(0);
                out.push(Step::StartOver(committed));
            }
            (ToSlave::Clock(_), _) => {}
            _ => return Err(Fault::OutOfTurn),
        }
        Ok(())
    }

    fn take_batches(
        &mut self,
        mut end: Position,
        mut bytes: Bytes,
        out: &mut Vec<Step>,
    ) -> Result<(), Fault> {
        let (partial, needed) = &mut self.partial;
        if !partial.is_empty() {
            partial.extend_from_slice(&bytes);
            if partial.len() < *needed {
                return Ok(());
            }
            bytes = std::mem::take(partial).freeze();
        }
        loop {
            match Batch::parse(&bytes, end) {
                Ok(batch) => {
                    bytes.advance((batch.end() - end) as usize);
                    end = batch.end();
                    self.end = Some(end);
                    out.push(Step::Append(batch));
                }
                Err(BadBatch::Short { needed }) => {
                    self.partial = (BytesMut::from(&bytes[..]), needed);
                    return Ok(());
                }
                Err(problem) => return Err(Fault::BadBatch(end, problem)),
            }
        }
    }

    /// The master's commit point, which may lie beyond what has arrived.
    pub fn committed(&self) -> Position {
        self.committed
    }

    /// The acknowledgement that is due, if any, once every step has been carried out.
    pub fn acknowledge(&mut self, own: Progress) -> Option<ToMaster> {
        self.end?;
        let due = std::mem::take(&mut self.answer_owed) || own.synced > self.acked.synced;
        due.then(|| {
            self.acked = own;
            ToMaster::Ack(own)
        })
    }

    /// Asks only once the master is ready to hear it, and not while a seed may be on its way.
    pub fn ask_for_seed(&mut self, now_ms: u64) -> Option<ToMaster> {
        self.end?;
        (now_ms >= self.next_seed_ms).then(|| {
            self.next_seed_ms = now_ms + SEED_PATIENCE_MS;
            ToMaster::Reseed
        })
    }

    pub fn report(&mut self, condition: Condition) -> Option<ToMaster> {
        let is_news = std::mem::replace(&mut self.reported, condition) != condition;
        is_news.then_some(ToMaster::Condition(condition))
    }

    pub fn report_sync_time(&mut self, sync_ms: u64) -> Option<ToMaster> {
        if sync_ms.abs_diff(self.reported_sync_ms) < SYNC_STEP_MS {
            return None;
        }
        self.reported_sync_ms = sync_ms;
        Some(ToMaster::SyncTime(sync_ms))
    }

    /// For how long the master had been unable to commit when it last pulsed.
    pub fn master_stalled_ms(&self) -> u64 {
        self.pulse.1
    }

    /// This node stood still, which is no reason to close the link.
    pub fn forgive(&mut self, now_ms: u64) {
        self.heard_ms = now_ms;
    }

    /// How long ago the master was last seen able to commit.
    pub fn master_progress_age_ms(&self, now_ms: u64) -> u64 {
        let (pulsed_ms, stalled_ms) = self.pulse;
        (now_ms - pulsed_ms).saturating_add(stalled_ms)
    }

    pub fn check_alive(&self, now_ms: u64) -> Result<(), Fault> {
        if now_ms - self.heard_ms >= DEAD_MS { Err(Fault::Silent) } else { Ok(()) }
    }
}
