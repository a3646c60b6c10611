//! A slave's part.

use gimbal_proto::v1::MasterLoss;
use gimbal_replication::{
    Fault, HITCH_MS, LinkId, STALL_MS, Slave, Step, SyncTimer, ToMaster, ToSlave,
};
use gimbal_store::{BadBatch, Epoch, Room, StoreError};

use super::ledger::Ledger;
use super::{Effect, Now, in_background};

const TELL_TIME_EVERY_MS: u64 = 500;

pub(super) struct Following {
    link: Option<(LinkId, Slave)>,
    /// When the master was last told this node's time.
    told_ms: u64,
    /// Since when this node has been listening for the master in vain.
    silent_since_ms: u64,
    has_heard: bool,
    is_refused: bool,
    round_ms: u64,
    forced_epoch: Epoch,
    /// It has committed records that the master lacks.
    pub keeps_its_log: bool,
}

impl Following {
    pub fn new(forced_epoch: Epoch, now: Now) -> Self {
        Self {
            link: None,
            told_ms: 0,
            silent_since_ms: now.steady_ms,
            has_heard: false,
            is_refused: false,
            round_ms: now.steady_ms,
            forced_epoch,
            keeps_its_log: false,
        }
    }

    pub fn link(&self) -> Option<LinkId> {
        self.link.as_ref().map(|(link, _)| *link)
    }

    pub fn master_progress_age_ms(&self, now: Now) -> Option<u64> {
        self.link.as_ref().map(|(_, slave)| slave.master_progress_age_ms(now.steady_ms))
    }

    pub fn master_stalled_ms(&self) -> u64 {
        self.link.as_ref().map_or(0, |(_, slave)| slave.master_stalled_ms())
    }

    /// A master that has yet to speak may still be syncing its epoch.
    pub fn master_loss(&self) -> Option<MasterLoss> {
        if self.is_refused {
            return Some(MasterLoss::Refused);
        }
        (self.has_heard && self.silent_ms() >= STALL_MS).then_some(MasterLoss::Silent)
    }

    fn silent_ms(&self) -> u64 {
        self.round_ms.saturating_sub(self.silent_since_ms)
    }

    pub fn on_unreachable(&mut self, is_refused: bool) {
        self.is_refused = is_refused;
    }

    pub fn master_committed(&self) -> u64 {
        self.link.as_ref().map_or(0, |(_, slave)| slave.committed())
    }

    pub fn on_connected(&mut self, link: LinkId, now: Now, out: &mut Vec<Effect>) {
        self.is_refused = false;
        out.extend(self.link().map(Effect::Close));
        self.link = Some((link, Slave::new(now.steady_ms)));
        self.tell_time(now, out);
    }

    fn tell_time(&mut self, now: Now, out: &mut Vec<Effect>) {
        self.told_ms = now.steady_ms;
        out.extend(self.link().map(|link| Effect::ToMaster(link, ToMaster::Clock(now.unix_ms))));
    }

    pub fn on_closed(&mut self, link: LinkId) {
        self.link.take_if(|(current, _)| *current == link);
    }

    pub fn on_message(
        &mut self,
        link: LinkId,
        message: ToSlave,
        ledger: &mut Ledger,
        now: Now,
        out: &mut Vec<Effect>,
    ) -> Result<(), StoreError> {
        let Some((_, slave)) = self.link.as_mut().filter(|(current, _)| *current == link) else {
            return Ok(());
        };
        (self.has_heard, self.silent_since_ms) = (true, now.steady_ms);
        if matches!(message, ToSlave::Welcome(_) | ToSlave::StartOver) {
            ledger.discard_unwritten()?;
        }
        if let ToSlave::Welcome(master) = &message {
            ledger.drop_foreign_seed(master)?;
        }
        let (mut steps, own_log) =
            (Vec::new(), || (ledger.store.shape(), ledger.store.committed()));
        let mut result = slave.on_message(message, own_log, now.steady_ms, &mut steps);
        self.keeps_its_log |= matches!(result, Err(Fault::WouldDropCommitted { .. }));
        for step in steps {
            if let Step::TruncateAndFollow(cut) | Step::StartOver(cut) = step {
                self.keeps_its_log = false;
                match ledger.truncate(cut, self.forced_epoch) {
                    Err(error) if error.is_out_of_space() => {
                        result = Err(Fault::NoRoom);
                        break;
                    }
                    truncated => truncated?,
                }
            }
            match step {
                Step::TruncateAndFollow(from) => {
                    out.push(Effect::ToMaster(link, ToMaster::Follow { from }));
                }
                Step::StartOver(_) => {
                    ledger.start_over()?;
                    out.push(Effect::ToMaster(link, ToMaster::Follow { from: 0 }));
                }
                Step::Append(batch) if ledger.store.admits(&batch) => {
                    ledger.store.append_copy(batch)?
                }
                Step::Append(_) => {
                    result = Err(Fault::BadBatch(ledger.store.written(), BadBatch::Damaged));
                    break;
                }
                Step::Seed(snapshot) => ledger.take_seed(snapshot)?,
            }
        }
        if let Err(Fault::BadBatch(position, _)) = result {
            out.push(Effect::ToMaster(link, ToMaster::Unsound(position)));
        }
        self.close_on(result, out);
        Ok(())
    }

    pub fn finish_round(
        &mut self,
        ledger: &mut Ledger,
        syncs: &SyncTimer,
        now: Now,
        out: &mut Vec<Effect>,
    ) -> Result<(), StoreError> {
        self.forgive_own_pause(now);
        // What a full disk has refused.
        ledger.store.flush()?;
        ledger.freeze_if_needed();
        out.extend(ledger.store.sync_job().map(Effect::Sync));
        if !ledger.store.is_syncing() && self.wants_probe(syncs) {
            out.push(Effect::Sync(ledger.store.probe_job()?));
        }
        ledger.replay_if_wrong()?;
        if now.steady_ms >= self.told_ms + TELL_TIME_EVERY_MS {
            self.tell_time(now, out);
        }
        let Some((link, slave)) = &mut self.link else { return ledger.apply_committed() };
        out.extend(slave.report(ledger.condition()).map(|it| Effect::ToMaster(*link, it)));
        out.extend(slave.report_sync_time(syncs.sync_ms()).map(|it| Effect::ToMaster(*link, it)));
        if ledger.wants_seed() {
            out.extend(slave.ask_for_seed(now.steady_ms).map(|it| Effect::ToMaster(*link, it)));
        }
        out.extend(slave.acknowledge(ledger.progress()).map(|ack| Effect::ToMaster(*link, ack)));
        ledger.store.mark_committed(slave.committed());
        let store = &mut ledger.store;
        let has_copied =
            !store.awaits_snapshot() && (1..=store.synced()).contains(&slave.committed());
        // A new master's commit point is behind until its own epoch has a commit.
        if has_copied && store.last_epoch() == store.identity().epoch {
            store.end_copying()?;
        }
        // The master has a whole log, so the old one may also make way for it.
        if has_copied || store.room() < Room::Everything {
            out.extend(store.superseded_job().map(in_background));
        }
        let alive = slave.check_alive(now.steady_ms);
        self.close_on(alive, out);
        ledger.apply_committed()
    }

    /// If this node stood still, the silence was not the master's.
    fn forgive_own_pause(&mut self, now: Now) {
        if now.steady_ms >= self.round_ms + HITCH_MS {
            self.silent_since_ms = now.steady_ms;
            if let Some((_, slave)) = &mut self.link {
                slave.forgive(now.steady_ms);
            }
        }
        self.round_ms = now.steady_ms;
    }

    /// A master that does not commit is judged by this disk, and a disk that was slow keeps its
    /// broker out of the sync set. Either needs a fresh measurement.
    fn wants_probe(&self, syncs: &SyncTimer) -> bool {
        let is_master_in_doubt = self.silent_ms().max(self.master_stalled_ms()) >= HITCH_MS;
        (is_master_in_doubt || syncs.was_slow()) && syncs.may_probe(HITCH_MS)
    }

    fn close_on(&mut self, result: Result<(), Fault>, out: &mut Vec<Effect>) {
        if let Err(fault) = result {
            tracing::warn!("closing the link to the master: {fault}");
            out.extend(self.link.take().map(|(link, _)| Effect::Close(link)));
        }
    }
}
