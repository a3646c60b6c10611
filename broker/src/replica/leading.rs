//! A master's part.

use std::collections::BTreeMap;

use bytes::Bytes;
use gimbal_delivery::{
    Answer, CallerId, Clocks, Dispatcher, Lifetime, Release, ReplicaReport, Request, Settings,
    State, Survey,
};
use gimbal_planted::Bug;
use gimbal_proto::v1::ReplicaGroup;
use gimbal_replication::{
    self as replication, Condition, Durability, HITCH_MS, LinkId, Master, Node, SyncSet, SyncTimer,
    ToMaster, ToSlave,
};
use gimbal_store::record::Record;
use gimbal_store::{LogShape, Position, Room, Space, Store, StoreError};

use super::agreement::Agreement;
use super::answers::{HOT_READ_BYTES, with_records};
use super::copies::Copies;
use super::expiry_plan::ExpiryPlan;
use super::full_disks::{self, FullDisks};
use super::giving_up::GivingUp;
use super::ledger::Ledger;
use super::log_time::LogClock;
use super::pace::Pace;
use super::queue_starts::QueueStarts;
use super::reprieve::Reprieve;
use super::throttle::Throttle;
use super::waiting::{Held, Unreleased};
use super::wall_clock::{Offset, WallClock, offset_of};
use super::{Effect, Event, Now, retention, sync_set_of};
use crate::peer::Denial;

/// What may be uncommitted on a disk that is all but full.
const UPKEEP_BYTES: u64 = 256 << 10;
const RETENTION_EVERY_MS: u64 = 100;
/// A master answers this much before a deadline, so that its answer or its reason arrives in time.
const RETURN_MARGIN_MS: u64 = 200;
/// In one round: requests that are taken up or refused, and what is answered. An answer counts 1, and
/// so does each of its records and each KiB of those.
const MAX_ROUND_REQUESTS: usize = 4096;
const MAX_RELEASED: u64 = 2048;
const PROBE_MS: u64 = 1000;
/// Well within the 3 s for which RocketMQ clients wait, so that a handover that fails costs no request.
/// Slow disks are given their allowance on top.
pub(crate) const HANDOVER_MS: u64 = 2000;

pub(super) struct Leading {
    pub master: Master,
    pub dispatcher: Dispatcher,
    pub agreement: Agreement,
    log_clock: LogClock,
    wall_clock: WallClock,
    held: Held,
    unreleased: Unreleased,
    pace: Pace,
    throttle: Throttle,
    reprieve: Reprieve,
    copies: Copies,
    expiry_plan: ExpiryPlan,
    /// Of the expiry that is about to begin.
    queue_starts: Option<QueueStarts>,
    full_disks: FullDisks,
    pub giving_up: GivingUp,
    /// When retention was last looked at, and where the last segment began then.
    retention_seen: (u64, Position),
    /// With their brokers.
    links: BTreeMap<LinkId, String>,
    replication: Vec<replication::Effect>,
    answers: Vec<Answer>,
    /// In a handover: the successor, or "" for any, and when to give up and serve again.
    resigning: Option<(String, u64)>,
    /// The election that it asked for may come even after it has given up waiting.
    has_resigned: bool,
    /// The last round has left answers or refusals to the next.
    has_answers_left: bool,
}

/// What a node knows of the time of the master that it may succeed.
#[derive(Default)]
pub(super) struct LastMaster {
    heard_ms: Option<u64>,
    wall_clock: Option<Offset>,
}

impl LastMaster {
    pub fn hear(&mut self, message: &ToSlave, now: Now) {
        self.heard_ms = Some(now.steady_ms);
        if let ToSlave::Clock(unix_ms) = *message {
            self.wall_clock = Some(offset_of(unix_ms, now.steady_ms));
        }
    }

    /// The time with which this node would go on as master.
    pub fn clocks(&self, group: &ReplicaGroup, state: &State, now: Now) -> Clocks {
        let (log_clock, wall_clock) = self.resume_clocks(group, state, now);
        clocks(&log_clock, &wall_clock, now)
    }

    fn resume_clocks(
        &self,
        group: &ReplicaGroup,
        state: &State,
        now: Now,
    ) -> (LogClock, WallClock) {
        let silent_ms = self.heard_ms.map_or(0, |heard_ms| now.steady_ms - heard_ms);
        let mut log_clock = LogClock::resume(state, now, silent_ms);
        let mut wall_clock = WallClock::resume(self.wall_clock, state.last_record_ms(), now);
        wall_clock.advance(now, group.sync_set.len().saturating_sub(1));
        log_clock.advance(now);
        (log_clock, wall_clock)
    }
}

impl Leading {
    /// The state must cover the whole log.
    pub fn open(
        me: Node,
        group: &ReplicaGroup,
        own_settings: Settings,
        last_master: &LastMaster,
        ledger: &mut Ledger,
        now: Now,
    ) -> Result<Self, StoreError> {
        ledger.slaves_space = Space::default();
        let set = sync_set_of(group);
        let agreement = Agreement::new(own_settings, group, &ledger.store, &ledger.state);
        let (log_clock, wall_clock) = last_master.resume_clocks(group, &ledger.state, now);
        let clocks = clocks(&log_clock, &wall_clock, now);
        let migrates = ledger.state.is_version_1();
        let dispatcher = ledger.turn(clocks, &mut Vec::new(), |turn| {
            Dispatcher::open(me.broker.clone(), agreement.for_dispatcher(), turn)
        });
        if migrates {
            // The replicas have come here from different snapshots, and compare their states at once.
            ledger.log_checkpoint(clocks)?;
        }
        ledger.flush()?;
        ledger.require_written()?;
        ledger.store.end_copying()?;
        let epoch = ledger.store.last_epoch();
        let mut giving_up = GivingUp::default();
        giving_up.set_peers(group, &ledger.store);
        Ok(Self {
            master: Master::new(me, epoch, set, ledger.progress(), now.steady_ms),
            dispatcher,
            log_clock,
            wall_clock,
            held: Held::default(),
            unreleased: Unreleased::default(),
            pace: Pace::default(),
            throttle: Throttle::default(),
            agreement,
            reprieve: Reprieve::default(),
            copies: Copies::default(),
            expiry_plan: ExpiryPlan::default(),
            queue_starts: None,
            full_disks: FullDisks::default(),
            giving_up,
            retention_seen: (now.steady_ms, 0),
            links: BTreeMap::new(),
            replication: Vec::new(),
            answers: Vec::new(),
            resigning: None,
            has_resigned: false,
            has_answers_left: false,
        })
    }

    pub fn links(&self) -> impl Iterator<Item = LinkId> {
        self.links.keys().copied()
    }

    pub fn as_last_master(&self) -> LastMaster {
        LastMaster { heard_ms: None, wall_clock: self.wall_clock.trusted() }
    }

    pub fn log_ms(&self, now: Now) -> u64 {
        self.log_clock.at(now)
    }

    pub fn is_late(&self, lifetime: Lifetime, now: Now) -> bool {
        self.log_ms(now) > lifetime.until_ms && !Bug::ActOnLateRequests.is_planted()
    }

    fn clocks(&self, now: Now) -> Clocks {
        clocks(&self.log_clock, &self.wall_clock, now)
    }

    pub fn on_request(
        &mut self,
        caller: CallerId,
        request: Request,
        lifetime: Lifetime,
        out: &mut Vec<Effect>,
    ) {
        self.pace.on_request();
        if !self.held.push(caller, request, lifetime) {
            out.push(Effect::Answer { caller, outcome: Err(Denial::Overloaded), cold: false });
        }
    }

    pub fn cancel(&mut self, caller: CallerId) {
        self.held.remove(caller);
        self.dispatcher.cancel(caller);
    }

    pub fn resign(&mut self, successor: Option<String>, now: Now) {
        let until_ms = now.steady_ms + HANDOVER_MS + self.master.allowance_ms();
        self.resigning.get_or_insert((successor.unwrap_or_default(), until_ms));
    }

    /// Only once every member has the whole log, so that no mode loses anything.
    pub fn resigns_for(&self, store: &Store) -> Option<String> {
        let (successor, _) = self.resigning.as_ref()?;
        // What its disk refuses has not been answered.
        let end = if store.refuses_writes() { store.written() } else { store.end() };
        (self.master.committed() == end).then(|| successor.clone())
    }

    pub fn on_sync_set(&mut self, set: SyncSet) {
        let known = self.master.sync_set();
        if set.version > known.version && set.members != known.members {
            let members = Vec::from_iter(set.members.iter().map(|it| &it.broker));
            tracing::info!(?members, "the sync set changed");
        }
        self.master.on_sync_set(set);
    }

    pub fn on_flags(&mut self, group: &ReplicaGroup, ledger: &Ledger) {
        self.giving_up.set_peers(group, &ledger.store);
        self.agreement.update(group, &ledger.state);
        self.dispatcher.reconfigure(self.agreement.for_dispatcher());
    }

    pub fn on_connected(&mut self, link: LinkId, node: Node, log: LogShape) {
        tracing::info!(slave = node.broker, "a slave connected");
        self.links.insert(link, node.broker.clone());
        self.master.on_connected(link, node, log, &mut self.replication);
    }

    pub fn on_message(&mut self, link: LinkId, message: ToMaster, now: Now) {
        if let (ToMaster::Clock(unix_ms), Some(broker)) = (&message, self.links.get(&link)) {
            self.wall_clock.on_slave(broker, *unix_ms, now);
            self.advance_clocks(now);
            if self.wall_clock.trusted().is_some() {
                let time = ToSlave::Clock(self.wall_clock.now_ms(now));
                self.replication.push(replication::Effect::Send(link, time));
            }
        }
        self.master.on_message(link, message, &mut self.replication);
    }

    pub fn seed(&mut self, link: LinkId, snapshot: Option<(Position, Bytes)>) {
        self.master.seed(link, snapshot, &mut self.replication);
    }

    pub fn on_closed(&mut self, link: LinkId) {
        if let Some(broker) = self.links.remove(&link) {
            self.wall_clock.on_slave_gone(&broker);
        }
        self.master.on_closed(link);
    }

    pub fn finish_round(
        &mut self,
        ledger: &mut Ledger,
        syncs: &SyncTimer,
        now: Now,
        out: &mut Vec<Effect>,
    ) -> Result<(), StoreError> {
        let written = ledger.store.written();
        self.has_answers_left = false;
        self.master.set_sync_time(syncs.sync_ms());
        self.master.set_own_space(ledger.store.space());
        self.master.advance(ledger.progress(), now.steady_ms);
        self.advance_clocks(now);
        self.resigning.take_if(|(_, until_ms)| now.steady_ms >= *until_ms);
        ledger.slaves_space = self.full_disks.advance(&self.master, now.steady_ms);
        if let Some(successor) = self.full_disks.successor(&self.master, now.steady_ms) {
            tracing::warn!(successor, "handing over, because this broker's disk is full");
            self.resign(Some(successor), now);
        }
        let answered = self.release(&ledger.store, out);
        self.pace.on_answered(answered, now.steady_ms);
        self.throttle.note(self.master.committed(), now.steady_ms);
        // Asked before the requests use up the room, or a flood of them would starve all else.
        let can_decide = self.can_decide(ledger);
        if can_decide {
            if let Some(settings) = self.agreement.unlogged(&ledger.state) {
                ledger.log(Record::Configured(settings), self.clocks(now));
            }
            let clocks = self.clocks(now);
            self.giving_up.log(&mut self.dispatcher, ledger, clocks);
            self.clear_expiring(ledger, now);
        }
        self.cover_destroyed_records(ledger, can_decide, now)?;
        self.decide(ledger, can_decide, now, out);
        if self.is_stopped_by_a_full_disk(ledger) {
            self.report(ledger, now);
        }
        if can_decide {
            self.expire_segments(ledger, now);
            let most =
                if self.expiry_plan.wants_room(ledger) { Room::Copies } else { Room::Everything };
            let room = ledger.space().room.min(most);
            ledger.log_checkpoints(self.agreement.retention(), room, now, self.clocks(now))?;
        }
        let can_commit = self.master.blocker().is_none();
        self.giving_up.advance(ledger, can_commit, self.links.values(), now.steady_ms, out);
        self.refuse_overdue(ledger, now, out);

        let report_written = self.unreleased.awaits(Durability::WrittenEverywhere);
        if self.write_in_ms(&ledger.store, now) == Some(0) {
            ledger.flush()?;
        }
        if ledger.store.written() > written {
            self.pace.on_written(ledger.store.written(), report_written, now.steady_ms);
            self.master.advance(ledger.progress(), now.steady_ms);
        }
        let store = &mut ledger.store;
        store.mark_committed(self.master.committed());
        self.sync_or_probe(store, syncs, out)?;
        self.master.on_expired(store.start(), &mut self.replication);
        self.master.transmit(report_written, |range| store.read(range).ok(), &mut self.replication);
        self.pass_on_replication(store, out);
        self.has_resigned |= self.resigns_for(store).is_some();
        self.release(store, out);
        Ok(())
    }

    fn cover_destroyed_records(
        &mut self,
        ledger: &mut Ledger,
        can_decide: bool,
        now: Now,
    ) -> Result<(), StoreError> {
        if !self.giving_up.wants_snapshot(ledger, now.steady_ms) {
            return Ok(());
        }
        self.giving_up.on_snapshot(now.steady_ms);
        if ledger.store.committed() == ledger.store.end() {
            // A checkpoint might never commit, since a slave may be stuck at the damage.
            ledger.freeze();
        } else if can_decide {
            ledger.log_checkpoint(self.clocks(now))?;
        }
        Ok(())
    }

    fn advance_clocks(&mut self, now: Now) {
        self.log_clock.advance(now);
        self.wall_clock.advance(now, self.master.sync_set().members.len().saturating_sub(1));
    }

    fn write_in_ms(&self, store: &Store, now: Now) -> Option<u64> {
        let due_in_ms = self.pace.due_in_ms(store, &self.master, &self.unreleased, now.steady_ms);
        due_in_ms.filter(|_| !store.refuses_writes())
    }

    /// Gives out the answers that need wait no longer, and counts them.
    fn release(&mut self, store: &Store, out: &mut Vec<Effect>) -> usize {
        let before = out.len();
        let (mut hot_bytes, mut released) = (HOT_READ_BYTES, 0);
        while released < MAX_RELEASED
            && let Some(mut answer) = self.unreleased.pop_released(&self.master)
        {
            let records = answer.result.iter_mut().flat_map(|reply| reply.stored());
            released += 1 + records.map(|it| 1 + u64::from(it.at.length >> 10)).sum::<u64>();
            out.push(with_records(answer, store, &mut hot_bytes));
        }
        self.has_answers_left |= released >= MAX_RELEASED;
        out.len() - before
    }

    fn clear_expiring(&mut self, ledger: &mut Ledger, now: Now) {
        if self.dispatcher.is_expiring() {
            let before = ledger.store.end();
            ledger.turn(self.clocks(now), &mut self.answers, |turn| {
                self.dispatcher.clear_expiring(turn)
            });
            self.copies.add(ledger.store.tail().0, ledger.store.end() - before);
        }
    }

    fn expire_segments(&mut self, ledger: &mut Ledger, now: Now) {
        if ledger.state.is_busy() {
            return;
        }
        if self.queue_starts.is_some() {
            return self.begin_expiry(ledger, now);
        }
        self.expiry_plan.sweep_timers(ledger, self.clocks(now));
        let ((seen_ms, seen_tail), (tail, _)) = (self.retention_seen, ledger.store.tail());
        let is_time = tail != seen_tail || now.steady_ms >= seen_ms + RETENTION_EVERY_MS;
        if self.dispatcher.is_expiring() || !is_time && !self.expiry_plan.is_estimating() {
            return;
        }
        self.retention_seen = (now.steady_ms, tail);
        let clocks = self.clocks(now);
        let retention = self.reprieve.temper(self.agreement.retention(), ledger, clocks);
        let (store, state) = (&ledger.store, &ledger.state);
        let room = ledger.space().room;
        let copied_bytes = self.copies.measure(retention.bytes, store, state, room, now.steady_ms);
        let due = retention::due(
            retention,
            store,
            state,
            room,
            copied_bytes,
            self.wall_clock.due_ms(now),
        );
        if let Some(cut) = self.expiry_plan.cut(due, ledger, self.clocks(now)) {
            self.queue_starts = Some(QueueStarts::new(ledger.state.retained_from(), cut));
            self.begin_expiry(ledger, now);
        }
    }

    fn begin_expiry(&mut self, ledger: &mut Ledger, now: Now) {
        let finished = self.queue_starts.take_if(|starts| starts.advance(&ledger.store));
        if let Some(QueueStarts { cut, starts, .. }) = finished {
            ledger.turn(self.clocks(now), &mut self.answers, |turn| {
                self.dispatcher.retain_from(cut, starts, turn)
            });
        }
    }

    fn sync_or_probe(
        &mut self,
        store: &mut Store,
        syncs: &SyncTimer,
        out: &mut Vec<Effect>,
    ) -> Result<(), StoreError> {
        if store.is_syncing() {
            return Ok(());
        }
        let sync = store.sync_job();
        // The last probe is over, and no longer counts as a stall.
        self.master.set_probing(false);
        // Before a slave is blamed for a late commit, this disk must show that it is still faster.
        let idle_ms = if self.master.stalled_ms() >= HITCH_MS { HITCH_MS } else { PROBE_MS };
        let is_probe = sync.is_none() && syncs.may_probe(idle_ms);
        self.master.set_probing(is_probe);
        if let Some(job) = if is_probe { Some(store.probe_job()?) } else { sync } {
            out.push(Effect::Sync(job));
        }
        Ok(())
    }

    fn lack_of_room(&self, store: &Store, needed: Room) -> Option<String> {
        let obstacle = self.expiry_plan.obstacle().or(self.copies.obstacle());
        full_disks::lack_of_room(needed, &self.master, store, obstacle)
    }

    pub fn survey(&self, ledger: &Ledger, now: Now) -> Survey {
        let report = |broker: &String, lag_bytes, condition: Condition| ReplicaReport {
            broker: broker.clone(),
            lag_bytes,
            is_full: condition.space.room < Room::Everything,
            is_slow: self.master.has_slow_disk(broker),
            corrupt_batches: condition.corrupt_batches,
            state_mismatches: condition.state_mismatches,
            clock_ahead_ms: self.wall_clock.ahead_ms(broker),
        };
        let mut own = report(&ledger.store.identity().broker, 0, ledger.condition());
        own.clock_ahead_ms = self
            .wall_clock
            .trusted()
            .map(|trusted| offset_of(now.unix_ms, now.steady_ms) - trusted);
        let slaves = self.master.slaves().map(|(node, lag, condition)| {
            let mut slave = report(&node.broker, lag, condition);
            slave.is_full |= self.master.is_out_of_room(node);
            slave
        });
        // A slave that can write nothing also looks silent.
        let no_room = self.lack_of_room(&ledger.store, Room::Upkeep);
        let blocker = self.master.blocker().map(ToString::to_string);
        let stall = self.master.is_stuck().then(|| {
            "nothing has been committed for over a second; check the replicas' disks".into()
        });
        Survey {
            summary: ledger.state.summary(self.log_ms(now)),
            log_bytes: ledger.store.written() - ledger.store.start(),
            trouble: no_room
                .or(blocker)
                .or(self.lack_of_room(&ledger.store, Room::Everything))
                .or(stall),
            replicas: slaves.chain([own]).collect(),
            losses: ledger.state.recent_losses().cloned().collect(),
            settings: self.agreement.in_force(),
            refused: ledger.state.refused_clients(self.log_ms(now)),
        }
    }

    fn can_decide(&self, ledger: &Ledger) -> bool {
        let (store, room) = (&ledger.store, ledger.space().room);
        let max_uncommitted_bytes =
            if room >= Room::Copies { self.throttle.limit_bytes() } else { UPKEEP_BYTES };
        let committed = self.master.committed().max(store.committed());
        self.master.blocker().is_none()
            && self.wall_clock.trusted().is_some()
            && self.resigning.is_none()
            && !self.full_disks.holds_requests()
            && room >= Room::Upkeep
            && store.end() - committed < max_uncommitted_bytes
    }

    fn decide(&mut self, ledger: &mut Ledger, can_serve: bool, now: Now, out: &mut Vec<Effect>) {
        let clocks = self.clocks(now);
        let (tired_at, mut requests) =
            (ledger.state.effort() + ledger.slice, 0..MAX_ROUND_REQUESTS);
        while self.can_decide(ledger)
            && self.dispatcher.takes_requests()
            && ledger.state.effort() < tired_at
            && requests.next().is_some()
            && let Some((caller, (mut request, mut lifetime))) =
                self.held.pop(!ledger.state.is_window_full(clocks.log_ms))
        {
            let denial = if self.is_late(lifetime, now) {
                Some(Denial::Late)
            } else {
                self.lack_of_room(&ledger.store, request.needed_room()).map(Denial::Blocked)
            };
            if let Some(denial) = denial {
                out.push(Effect::Answer { caller, outcome: Err(denial), cold: false });
                continue;
            }
            if let Some(wait_ms) = request.wait_ms() {
                let left_ms = lifetime.until_ms.saturating_sub(clocks.log_ms + RETURN_MARGIN_MS);
                *wait_ms = left_ms.min(*wait_ms);
            }
            if Bug::ActOnLateRequests.is_planted() {
                lifetime = Lifetime { since_ms: clocks.log_ms, until_ms: u64::MAX };
            }
            ledger.turn(clocks, &mut self.answers, |turn| {
                self.dispatcher.handle(caller, &request, lifetime, turn)
            });
        }
        ledger.turn(clocks, &mut self.answers, |turn| {
            if can_serve {
                self.dispatcher.serve(turn);
            }
            self.has_answers_left |= !self.dispatcher.expire(turn);
        });
        let end = ledger.store.end();
        for mut answer in self.answers.drain(..) {
            if self.has_resigned && answer.release != Release::Now {
                answer.release = Release::Committed;
            }
            self.unreleased.push(answer, end);
        }
    }

    fn is_stopped_by_a_full_disk(&self, ledger: &Ledger) -> bool {
        ledger.space().room < Room::Everything
            && !self.can_decide(ledger)
            && self.wall_clock.trusted().is_some()
            && self.resigning.is_none()
            && !self.full_disks.holds_requests()
    }

    /// Answers the requests that only report, which an operator needs most while nothing else works.
    /// The log's tail may not commit until there is room, so the counts do not wait for it. A list of
    /// messages does, if it has one from there.
    fn report(&mut self, ledger: &mut Ledger, now: Now) {
        let (clocks, tired_at) = (self.clocks(now), ledger.state.effort() + ledger.slice);
        while ledger.state.effort() < tired_at
            && let Some(caller) = self.held.first_look(&ledger.state)
        {
            let (request, lifetime) = self.held.remove(caller).expect("it is held");
            ledger.turn(clocks, &mut self.answers, |turn| {
                self.dispatcher.handle(caller, &request, lifetime, turn)
            });
        }
        ledger.turn(clocks, &mut self.answers, |turn| self.dispatcher.serve_looks(turn));
        let committed = self.master.committed().max(ledger.store.committed());
        for mut answer in self.answers.drain(..) {
            let mut records = answer.result.iter_mut().flat_map(|reply| reply.stored());
            let is_committed = records.all(|stored| stored.at.position < committed);
            drop(records);
            if is_committed {
                answer.release = Release::Now;
            }
            self.unreleased.push(answer, ledger.store.end());
        }
    }

    fn refuse_overdue(&mut self, ledger: &Ledger, now: Now, out: &mut Vec<Effect>) {
        let store = &ledger.store;
        let until_ms = self.log_ms(now) + RETURN_MARGIN_MS;
        for _ in 0..MAX_ROUND_REQUESTS {
            let Some(caller) = self.held.pop_ending_by(until_ms) else { return };
            let reason = match self.master.blocker() {
                _ if let Some(reason) = self.lack_of_room(store, Room::Upkeep) => reason,
                Some(blocker) => blocker.to_string(),
                None if let Some(reason) = self.lack_of_room(store, Room::Everything) => reason,
                None if self.resigning.is_some() => "the master is handing over; try again".into(),
                None if ledger.state.is_window_full(self.log_ms(now)) => {
                    "sends come faster than their repeats could be told; send less, or try again"
                        .into()
                }
                None => "the replicas' disks cannot keep up; send less, or try again".into(),
            };
            out.push(Effect::Answer { caller, outcome: Err(Denial::Blocked(reason)), cold: false });
        }
        self.has_answers_left = true;
    }

    fn pass_on_replication(&mut self, store: &mut Store, out: &mut Vec<Effect>) {
        for effect in self.replication.drain(..) {
            out.push(match effect {
                replication::Effect::Send(link, message) => Effect::ToSlave(link, message),
                replication::Effect::Close(link, fault) => {
                    tracing::warn!("closing the link to a slave: {fault}");
                    if let Some(broker) = self.links.remove(&link) {
                        self.wall_clock.on_slave_gone(&broker);
                    }
                    Effect::Close(link)
                }
                replication::Effect::Suspect(position) => {
                    store.suspect(position);
                    continue;
                }
                replication::Effect::LoadSeed(link) => load_seed(link, store),
            });
        }
    }

    pub fn wake_in_ms(&self, ledger: &Ledger, now: Now) -> Option<u64> {
        if self.has_answers_left || self.giving_up.is_behind() {
            return Some(0);
        }
        if self.is_stopped_by_a_full_disk(ledger)
            && (self.dispatcher.has_looks_left() || self.held.first_look(&ledger.state).is_some())
        {
            return Some(0);
        }
        let has_requests =
            self.held.first(!ledger.state.is_window_full(self.log_ms(now))).is_some();
        // What waits for room would be due at once, again and again.
        let has_room = ledger.space().room >= Room::Consuming;
        let can_expire = self.expiry_plan.is_behind() || self.queue_starts.is_some();
        let wake_ms = match has_requests || can_expire || self.dispatcher.has_looks_left() {
            true => Some(0),
            false => self.dispatcher.next_wake_ms().filter(|_| has_room),
        };
        let wake_ms = wake_ms.filter(|_| self.can_decide(ledger));
        let decide_in_ms = wake_ms.map(|wake_ms| wake_ms.saturating_sub(self.log_ms(now)));
        decide_in_ms.into_iter().chain(self.write_in_ms(&ledger.store, now)).min()
    }
}

fn load_seed(link: LinkId, store: &Store) -> Effect {
    let (load, newest) = (store.snapshot_loader(), store.snapshot_position());
    Effect::Background(Box::new(move || {
        let found = load();
        let is_stale = found.iter().flatten().next().map_or(0, |it| it.position) < newest;
        let seed = found.map(|found| found.map(|it| (it.retained_from, it.encode().into())));
        Event::SeedLoaded { link, seed, is_stale }
    }))
}

fn clocks(log_clock: &LogClock, wall_clock: &WallClock, now: Now) -> Clocks {
    Clocks {
        log_ms: log_clock.at(now),
        wall_ms: wall_clock.now_ms(now),
        due_ms: wall_clock.due_ms(now),
        is_in_doubt: wall_clock.is_in_doubt(),
    }
}
