//! What a master does about damage that no replica can mend.
//!
//! It first patches its own log, which the others then copy as they would a sound one. That logs
//! nothing, since the slave that a commit waits for may be stuck at the damage; but destroyed records
//! are rebuilt only under a snapshot, for which all that is logged so far must be committed. It then
//! logs each message that a patched batch has lost. The scrub finds such batches again, so a master
//! that ends between the two steps leaves the second to its successor.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use gimbal_delivery::{Casualty, Clocks, Dispatcher};
use gimbal_proto::v1::ReplicaGroup;
use gimbal_store::{Destroyed, Diagnosis, Position, Store};

use super::ledger::Ledger;
use super::{Effect, Event};
use crate::losses;

/// How often a replica must have said that it has no sound copy.
const DENIALS: u32 = 2;
/// How long something waits for the copy of a replica that does not answer.
const PATIENCE_MS: u64 = 15 * 60_000;
/// A disk may fail to read a sector for a moment, and the patch would overwrite it.
pub(crate) const SECTOR_PATIENCE_MS: u64 = 10_000;
/// How long later timers wait for a damaged one. The replicas are asked three times meanwhile.
const TIMER_PATIENCE_MS: u64 = 5000;
const RETRY_MS: u64 = 1000;
/// In one round.
const MAX_GIVEN_UP: usize = 16;

#[derive(Default)]
pub(super) struct GivingUp {
    /// The group's other brokers.
    peers: Vec<String>,
    /// The group needs more brokers than have registered, as after a recovery.
    lacks_peers: bool,
    damages: BTreeMap<Position, Damage>,
    /// One thing is looked at at a time.
    is_looking: bool,
    next_look_ms: u64,
    next_casualties_ms: u64,
    next_diagnosis_ms: u64,
    next_snapshot_ms: u64,
    /// A peer's rebuilt batch waits for one, or the last one cannot be read any more.
    needs_snapshot: bool,
    /// It waits to be rebuilt.
    destroyed: Option<Destroyed>,
    /// The last round has left some of its index entries to the next.
    is_behind: bool,
    /// The batches whose losses are logged, or among the casualties, with their checksums.
    accounted: BTreeSet<(Position, u32)>,
    casualties: VecDeque<Casualty>,
}

struct Damage {
    found_ms: u64,
    needed_ms: Option<u64>,
    denials: BTreeMap<String, u32>,
}

/// What work in the background has found.
pub enum Finding {
    Diagnosis(Position, Diagnosis),
    /// Of the batch with this position and checksum, unless it could not be read.
    Casualties((Position, u32), Option<Vec<Casualty>>),
}

impl GivingUp {
    pub fn set_peers(&mut self, group: &ReplicaGroup, store: &Store) {
        let brokers = group.brokers.iter().filter_map(|info| info.member.as_ref());
        let others = brokers.filter(|member| member.broker != store.identity().broker);
        self.peers = others.map(|member| member.broker.clone()).collect();
        self.lacks_peers = self.peers.len() + 1 < group.min_in_sync as usize;
    }

    /// This replica has no sound copy of the damage here.
    pub fn on_denial(&mut self, position: Position, broker: String) {
        if let Some(damage) = self.damages.get_mut(&position) {
            *damage.denials.entry(broker).or_default() += 1;
        }
    }

    pub fn on_finding(
        &mut self,
        finding: Finding,
        store: &mut Store,
        now_ms: u64,
        out: &mut Vec<Effect>,
    ) {
        self.is_looking = false;
        match finding {
            Finding::Diagnosis(position, Diagnosis::Patched(patch)) => {
                out.extend(store.repair_job(position, patch).map(Effect::Sync));
            }
            Finding::Diagnosis(_, Diagnosis::Destroyed(range)) => {
                self.destroyed = Some(Destroyed::new(range));
            }
            Finding::Casualties(batch, Some(casualties)) => {
                self.accounted.insert(batch);
                self.casualties.extend(casualties);
            }
            Finding::Casualties((position, _), None) => {
                store.suspect(position);
                self.next_casualties_ms = now_ms + RETRY_MS;
            }
            Finding::Diagnosis(_, Diagnosis::Unknown) => {
                self.next_look_ms = now_ms + RETRY_MS;
            }
        }
    }

    /// `connected` are the brokers that follow this master.
    pub fn advance<'a>(
        &mut self,
        ledger: &mut Ledger,
        can_commit: bool,
        connected: impl Iterator<Item = &'a String> + Clone,
        now_ms: u64,
        out: &mut Vec<Effect>,
    ) {
        self.is_behind = false;
        self.note_damages(&ledger.store, now_ms);
        let lasting =
            self.damages.iter().filter(|(_, it)| now_ms >= it.found_ms + TIMER_PATIENCE_MS);
        ledger.lasting_damages = lasting.map(|(position, _)| *position).collect();
        self.destroyed.take_if(|it| !self.damages.contains_key(&it.range.start));
        if self.is_looking || now_ms < self.next_look_ms {
            return;
        }
        let store = &ledger.store;
        let unaccounted = store.batches_with_losses().find(|it| !self.accounted.contains(it));
        // One that cannot be read is damaged again, and must not keep that from being looked at.
        let unaccounted = unaccounted.filter(|_| now_ms >= self.next_casualties_ms);
        let look: Box<dyn FnOnce() -> Finding + Send> = if let Some(batch) = unaccounted {
            let (read, state) = (store.batch_reader(batch.0), ledger.state.freeze());
            Box::new(move || Finding::Casualties(batch, read().map(|it| state.casualties(&it))))
        } else if let Some(destroyed) = &mut self.destroyed {
            if !store.has_snapshot_from(destroyed.range.end) {
                return;
            }
            let Ok(is_complete) = store.collect_entries(destroyed) else { return };
            self.is_behind = !is_complete;
            let Some(destroyed) = self.destroyed.take_if(|_| is_complete) else { return };
            let (start, rebuild) = (destroyed.range.start, store.rebuilder(destroyed));
            Box::new(move || Finding::Diagnosis(start, rebuild()))
        } else if let Some((position, found_ms)) =
            self.first_hopeless(can_commit, connected, now_ms)
        {
            let diagnose = store.diagnoser(position, now_ms >= found_ms + SECTOR_PATIENCE_MS);
            // A patch that does not hold must not be written again without a pause.
            self.next_diagnosis_ms = now_ms + RETRY_MS;
            Box::new(move || Finding::Diagnosis(position, diagnose()))
        } else {
            return;
        };
        self.is_looking = true;
        out.push(Effect::Background(Box::new(|| Event::Found(look()))));
    }

    /// Whether [`Self::advance`] could go on at once.
    pub fn is_behind(&self) -> bool {
        self.is_behind
    }

    fn note_damages(&mut self, store: &Store, now_ms: u64) {
        let mut known = std::mem::take(&mut self.damages);
        for position in store.damaged() {
            let new = Damage { found_ms: now_ms, needed_ms: None, denials: BTreeMap::new() };
            let mut damage = known.remove(&position).unwrap_or(new);
            if store.is_needed(position) {
                damage.needed_ms.get_or_insert(now_ms);
            }
            self.damages.insert(position, damage);
        }
        while self.accounted.first().is_some_and(|(position, _)| *position < store.start()) {
            self.accounted.pop_first();
        }
    }

    /// With when it was found. A master that cannot commit may be the one that is cut off, so it
    /// waits for the silent.
    fn first_hopeless<'a>(
        &self,
        can_commit: bool,
        connected: impl Iterator<Item = &'a String> + Clone,
        now_ms: u64,
    ) -> Option<(Position, u64)> {
        if now_ms < self.next_diagnosis_ms {
            return None;
        }
        let is_hopeless = |damage: &Damage| {
            let has_denied =
                |peer: &String| damage.denials.get(peer).is_some_and(|it| *it >= DENIALS);
            let is_overdue = damage.needed_ms.is_some_and(|it| now_ms >= it + PATIENCE_MS);
            if is_overdue && can_commit {
                connected.clone().all(has_denied)
            } else {
                !self.lacks_peers && self.peers.iter().all(has_denied)
            }
        };
        let (position, damage) = self.damages.iter().find(|(_, damage)| is_hopeless(damage))?;
        Some((*position, damage.found_ms))
    }

    /// Its part that writes to the log.
    pub fn log(&mut self, dispatcher: &mut Dispatcher, ledger: &mut Ledger, clocks: Clocks) {
        let count =
            if ledger.state.is_busy() { 0 } else { self.casualties.len().min(MAX_GIVEN_UP) };
        for casualty in self.casualties.drain(..count) {
            if ledger.turn(clocks, &mut Vec::new(), |turn| dispatcher.give_up(casualty, turn))
                && let Some(loss) = ledger.state.recent_losses().next_back()
            {
                losses::log(loss);
            }
        }
    }

    pub fn ask_for_snapshot(&mut self) {
        self.needs_snapshot = true;
    }

    /// Whether a snapshot should be taken now, so that destroyed records can be rebuilt or passed.
    pub fn wants_snapshot(&self, ledger: &Ledger, now_ms: u64) -> bool {
        let is_uncovered = |it: &Destroyed| !ledger.store.has_snapshot_from(it.range.end);
        (self.needs_snapshot || self.destroyed.as_ref().is_some_and(is_uncovered))
            && ledger.is_between_snapshots()
            && now_ms >= self.next_snapshot_ms
    }

    pub fn on_snapshot(&mut self, now_ms: u64) {
        (self.needs_snapshot, self.next_snapshot_ms) = (false, now_ms + RETRY_MS);
    }
}
