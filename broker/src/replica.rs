//! One replica: a store, its delivery state, and the part that it plays in the current epoch.
//!
//! It is handed events and the time, and returns effects; its only I/O is the store's disk.

mod agreement;
mod answers;
mod copies;
mod digests;
mod expiry_plan;
mod following;
mod full_disks;
mod giving_up;
mod intake;
mod journal;
mod leading;
mod ledger;
mod loading;
mod log_time;
mod mending;
pub(crate) mod pace;
pub(crate) mod quarantine;
mod queue_starts;
mod recovery_report;
mod reprieve;
mod restored;
mod retention;
mod searching;
mod status;
#[cfg(test)]
mod tests;
mod throttle;
mod waiting;
mod wall_clock;

use std::sync::Arc;

use bytes::Bytes;
use gimbal_delivery::{CallerId, Lifetime, Reply, Request, Settings, Signature, State};
use gimbal_proto::v1::{ClusterView, Member, Registration, ReplicaGroup, VERSIONS};
use gimbal_replication::{LinkId, Node, SyncSet, SyncTimer, ToMaster, ToSlave};
use gimbal_store::record::Location;
use gimbal_store::{Done, Epoch, Job, Position, Room, Store, StoreError};

use self::following::Following;
use self::giving_up::Finding;
pub(crate) use self::giving_up::SECTOR_PATIENCE_MS;
use self::intake::Intake;
pub(crate) use self::leading::HANDOVER_MS;
use self::leading::{LastMaster, Leading};
use self::ledger::Ledger;
use self::loading::FinishedLoad;
use self::mending::Mending;
use self::quarantine::Quarantine;
use self::searching::{Search, Searches};
pub use self::status::Status;
use self::status::member_of;
use crate::peer::{Denial, LogDeadline, LogTime, Outcome};

const CHECKPOINT_MS: u64 = 100;
/// How much of its newest log a master leaves in the page cache, even if nobody reads it.
const CACHED_BYTES: u64 = 256 << 20;

pub struct Replica {
    node: Node,
    /// As this broker's flags have them. A master applies what the whole group agrees on.
    settings: Settings,
    /// Its own flag, which the group's size limit may cut down.
    segment_bytes: u64,
    ledger: Ledger,
    role: Role,
    syncs: SyncTimer,
    mending: Mending,
    searches: Searches,
    checkpoint_ms: u64,
    last_master: LastMaster,
    quarantine: Quarantine,
    /// The disk had no room for what acting on it takes.
    postponed_view: Option<Arc<ClusterView>>,
    /// It makes this node master, which begins once the whole log is applied.
    promotion: Option<Arc<ClusterView>>,
    was_full: bool,
    intake: Intake,
}

enum Role {
    Idle,
    Master(Box<Leading>),
    Slave(Box<Following>),
}

#[derive(Clone, Copy)]
pub struct Now {
    /// For timeouts, and to advance the log time: it never jumps.
    pub steady_ms: u64,
    /// This machine's own, which may be wrong.
    pub unix_ms: u64,
}

pub enum Event {
    View(Arc<ClusterView>),
    Request {
        caller: CallerId,
        deadline: LogDeadline,
        request: Request,
    },
    Cancel(CallerId),
    /// Drain, and ask to be replaced, perhaps by this broker.
    Resign(Option<String>),
    SlaveConnected {
        link: LinkId,
        epoch: Epoch,
        node: Node,
    },
    FromSlave(LinkId, ToMaster),
    MasterConnected {
        link: LinkId,
        epoch: Epoch,
    },
    /// A try to connect has failed, perhaps since nothing listens on the master's port.
    MasterUnreachable {
        epoch: Epoch,
        is_refused: bool,
    },
    FromMaster(LinkId, ToSlave),
    Closed(LinkId),
    Done(Done),
    Loaded(Box<FinishedLoad>),
    /// Another replica has aborted over this request.
    Quarantine(Signature),
    /// A broker's copy of the log from this position on; empty if it has no sound one.
    Borrowed {
        position: Position,
        lender: String,
        copy: Bytes,
    },
    Found(Finding),
    SeedLoaded {
        link: LinkId,
        /// Encoded, with where it needs the log from.
        seed: Result<Option<(Position, Bytes)>, StoreError>,
        /// The newest snapshot is gone or damaged.
        is_stale: bool,
    },
    Searched {
        caller: CallerId,
        lifetime: Lifetime,
        found: Vec<Location>,
    },
}

pub enum Effect {
    /// If `cold`, it lacks records that may have to come from disk: see [`Replica::record_reader`].
    Answer {
        caller: CallerId,
        outcome: Outcome,
        cold: bool,
    },
    ToSlave(LinkId, ToSlave),
    ToMaster(LinkId, ToMaster),
    Close(LinkId),
    /// Ask the group's other brokers for their copy of the log from here on.
    Borrow(Position),
    /// The commit path waits for it, so it must not queue behind other work.
    Sync(Job),
    Background(Box<dyn FnOnce() -> Event + Send>),
    /// Drop it on another thread.
    Discard(Box<dyn Send>),
}

impl Replica {
    pub fn new(store: Store, incarnation: u64, settings: Settings) -> Result<Self, StoreError> {
        let identity = store.identity();
        let node =
            Node { broker: identity.broker.clone(), directory: identity.directory, incarnation };
        Ok(Self {
            node,
            settings,
            segment_bytes: store.segment_bytes(),
            ledger: Ledger::load(store)?,
            role: Role::Idle,
            syncs: SyncTimer::default(),
            mending: Mending::default(),
            searches: Searches::default(),
            checkpoint_ms: 0,
            last_master: LastMaster::default(),
            quarantine: Quarantine::default(),
            postponed_view: None,
            promotion: None,
            was_full: false,
            intake: Intake::default(),
        })
    }

    pub fn node(&self) -> &Node {
        &self.node
    }

    pub fn store(&self) -> &Store {
        &self.ledger.store
    }

    /// Completes a cold answer when it is called, which waits for the disk.
    pub fn record_reader(&self, outcome: Outcome) -> impl FnOnce() -> Outcome + Send + use<> {
        answers::record_reader(outcome, self.store())
    }

    /// Whether the next event should wait until [`Self::finish_round`] has been called.
    pub fn is_round_full(&self) -> bool {
        self.intake.is_full()
    }

    /// After an error the replica must not be used again.
    pub fn handle(
        &mut self,
        event: Event,
        now: Now,
        out: &mut Vec<Effect>,
    ) -> Result<(), StoreError> {
        self.intake.count(&event);
        let (ledger, current) = (&mut self.ledger, self.node.directory);
        let epoch_now = ledger.store.identity().epoch;
        match (event, &mut self.role) {
            (Event::View(view), _) => return self.take_view(view, now, out),
            (Event::Borrowed { position, lender, copy }, role) => {
                match (ledger.store.repair_job(position, copy), role) {
                    (Some(job), _) => out.push(Effect::Sync(job)),
                    (None, Role::Master(leading)) => match ledger.store.take_wish_for_snapshot() {
                        true => leading.giving_up.ask_for_snapshot(),
                        false => leading.giving_up.on_denial(position, lender),
                    },
                    (None, _) => {}
                }
            }
            (Event::Found(finding), Role::Master(leading)) => {
                leading.giving_up.on_finding(finding, &mut ledger.store, now.steady_ms, out)
            }
            (Event::Request { caller, deadline, request }, Role::Master(_)) => {
                self.on_request(caller, deadline, request, now, out);
            }
            (Event::Loaded(load), _) => ledger.on_loaded(*load)?,
            (Event::Quarantine(signature), _) => self.quarantine.add(signature, now.steady_ms),
            (Event::Searched { caller, lifetime, found }, role) => {
                self.searches.on_done();
                if let Role::Master(leading) = role {
                    leading.on_request(caller, Request::Trace(found), lifetime, out);
                }
            }
            (Event::Done(done), role) => {
                let was_scrubbing = !ledger.store.is_scrub_done();
                ledger.store.finish(done)?;
                self.mending.on_done(was_scrubbing, ledger, now);
                if let Role::Master(leading) = role {
                    leading.dispatcher.warmed();
                }
            }
            (Event::Resign(successor), Role::Master(leading)) => leading.resign(successor, now),
            (Event::Cancel(caller), Role::Master(leading)) => leading.cancel(caller),
            (Event::SlaveConnected { link, epoch, node }, Role::Master(leading))
                if epoch == epoch_now && node.directory != current =>
            {
                leading.on_connected(link, node, ledger.store.shape());
            }
            (Event::FromSlave(link, message), Role::Master(leading)) => {
                leading.on_message(link, message, now)
            }
            (Event::SeedLoaded { link, seed, is_stale }, Role::Master(leading)) => {
                if is_stale {
                    leading.giving_up.ask_for_snapshot();
                }
                leading.seed(link, seed?);
            }
            (Event::Closed(link), Role::Master(leading)) => leading.on_closed(link),
            (Event::MasterConnected { link, epoch }, Role::Slave(following))
                if epoch == epoch_now =>
            {
                following.on_connected(link, now, out);
            }
            (Event::MasterUnreachable { epoch, is_refused }, Role::Slave(following))
                if epoch == epoch_now =>
            {
                following.on_unreachable(is_refused);
            }
            (Event::FromMaster(link, message), Role::Slave(following)) => {
                self.last_master.hear(&message, now);
                following.on_message(link, message, ledger, now, out)?;
            }
            (Event::Closed(link), Role::Slave(following)) => following.on_closed(link),
            (Event::SlaveConnected { link, .. } | Event::MasterConnected { link, .. }, _) => {
                out.push(Effect::Close(link));
            }
            // Meant for a part that this node no longer plays.
            _ => {}
        }
        Ok(())
    }

    fn on_request(
        &mut self,
        caller: CallerId,
        deadline: LogDeadline,
        request: Request,
        now: Now,
        out: &mut Vec<Effect>,
    ) {
        let (Role::Master(leading), ledger) = (&mut self.role, &mut self.ledger) else { return };
        let lifetime = log_time::lifetime(deadline, &ledger.state);
        let outcome = match request {
            _ if leading.is_late(lifetime, now) => Err(Denial::Late),
            _ if self.quarantine.holds(&request, now.steady_ms) => Err(Denial::Quarantined),
            Request::Suspect(position) => {
                ledger.store.suspect(position);
                Ok(Reply::Done)
            }
            Request::Survey => Ok(Reply::Survey(leading.survey(ledger, now))),
            Request::Resign { epoch, successor } => {
                if epoch == ledger.store.identity().epoch {
                    leading.resign(successor, now);
                }
                Ok(Reply::Done)
            }
            Request::Search { topic, term, limit } => {
                return self.searches.add(Search { caller, topic, term, limit, lifetime }, out);
            }
            request => return leading.on_request(caller, request, lifetime, out),
        };
        out.push(Effect::Answer { caller, outcome, cold: false });
    }

    /// Leaves an epoch that the view shows to be over, and syncs the new one, which on a slow disk
    /// takes seconds. Handling the view does so too, but then takes up the new part at a stale time.
    pub fn enter_epoch<'a>(
        &mut self,
        view: &'a ClusterView,
        out: &mut Vec<Effect>,
    ) -> Result<Option<&'a ReplicaGroup>, StoreError> {
        // A recovery has replaced this directory's cluster, as the controllers are about to say.
        if ![0, view.cluster_id].contains(&self.store().cluster_id()) {
            return Ok(None);
        }
        let identity = self.ledger.store.identity();
        let known_epoch = identity.epoch;
        let group = view.replica_group(&identity.replica_group);
        // Until its group starts, a directory belongs to no cluster.
        let Some(group) = group.filter(|it| it.epoch >= known_epoch.max(1)) else {
            return Ok(None);
        };
        if group.epoch > known_epoch || group.master.is_none() {
            self.step_down(out)?;
        }
        self.ledger.store.registered(view.cluster_id, group.epoch)?;
        Ok(Some(group))
    }

    fn take_view(
        &mut self,
        view: Arc<ClusterView>,
        now: Now,
        out: &mut Vec<Effect>,
    ) -> Result<(), StoreError> {
        (self.postponed_view, self.promotion) = (None, None);
        match self.on_view(&view, now, out) {
            Err(error) if error.is_out_of_space() => self.postponed_view = Some(view),
            taken => taken?,
        }
        Ok(())
    }

    fn on_view(
        &mut self,
        view: &Arc<ClusterView>,
        now: Now,
        out: &mut Vec<Effect>,
    ) -> Result<(), StoreError> {
        let Some(group) = self.enter_epoch(view, out)? else { return Ok(()) };
        match (&mut self.role, group.master.as_ref().map(node_of)) {
            (Role::Master(leading), _) => {
                leading.on_sync_set(sync_set_of(group));
                leading.on_flags(group, &self.ledger);
            }
            (Role::Idle, Some(master)) if master == self.node => {
                let mut is_ready = self.ledger.apply_everything()?;
                if is_ready && self.store().is_restored() {
                    let clocks = self.last_master.clocks(group, self.state(), now);
                    restored::write_first_records(view, &mut self.ledger, clocks)?;
                    is_ready = false;
                }
                if !is_ready {
                    self.promotion = Some(view.clone());
                    return Ok(());
                }
                let leading = Leading::open(
                    master,
                    group,
                    self.settings.clone(),
                    &self.last_master,
                    &mut self.ledger,
                    now,
                )?;
                // Only now: a full disk may put the takeover off.
                self.last_master = LastMaster::default();
                self.role = Role::Master(Box::new(leading));
                tracing::info!(
                    epoch = group.epoch,
                    position = self.store().written(),
                    "now master"
                );
            }
            (Role::Idle, Some(master)) if master.broker != self.node.broker => {
                self.role = Role::Slave(Box::new(Following::new(group.forced_epoch, now)));
                tracing::info!(epoch = group.epoch, master = master.broker, "now slave");
            }
            _ => {}
        }
        Ok(())
    }

    /// Unanswered requests are dropped; their routers repeat them to the next master.
    fn step_down(&mut self, out: &mut Vec<Effect>) -> Result<(), StoreError> {
        match std::mem::replace(&mut self.role, Role::Idle) {
            Role::Master(leading) => {
                self.last_master = leading.as_last_master();
                out.extend(leading.links().map(Effect::Close));
                out.push(Effect::Discard(leading));
                self.ledger.flush()?;
            }
            Role::Slave(following) => out.extend(following.link().map(Effect::Close)),
            Role::Idle => {}
        }
        self.ledger.discard_unwritten()
    }

    /// Acts on all the events since the last round together, which is what makes batches.
    pub fn finish_round(&mut self, now: Now, out: &mut Vec<Effect>) -> Result<(), StoreError> {
        if let Some(view) = self.promotion.take() {
            self.take_view(view, now, out)?;
        }
        self.fit_segments();
        let ledger = &mut self.ledger;
        self.syncs.advance(ledger.store.is_syncing(), now.steady_ms);
        match &mut self.role {
            Role::Master(leading) => leading.finish_round(ledger, &self.syncs, now, out)?,
            Role::Slave(following) => following.finish_round(ledger, &self.syncs, now, out)?,
            Role::Idle => out.extend(ledger.store.sync_job().map(Effect::Sync)),
        }
        self.syncs.advance(ledger.store.is_syncing(), now.steady_ms);
        let mut jobs = ledger.store.background_jobs();
        jobs.extend(ledger.store.expiry_job());
        jobs.extend(ledger.store.lookup_job(searching::terms));
        self.searches.start(ledger, out);
        jobs.extend(ledger.snapshot_job());
        let is_slave = matches!(self.role, Role::Slave(_));
        jobs.extend(ledger.store.eviction_job(if is_slave { 0 } else { CACHED_BYTES }));
        jobs.extend(self.mending.scrub_job(&mut ledger.store, now));
        out.extend(jobs.into_iter().map(in_background));
        out.extend(ledger.load_job());
        out.extend(ledger.take_garbage().into_iter().map(Effect::Discard));
        self.intake.on_round(is_slave, ledger);
        self.mending.ask_peers(ledger, now, out);
        if now.steady_ms >= self.checkpoint_ms + CHECKPOINT_MS {
            self.checkpoint_ms = now.steady_ms;
            ledger.store.set_withheld_bytes(ledger.state.withheld_bytes());
            ledger.store.write_checkpoint()?;
            self.on_space_measured(now, out)?;
        }
        Ok(())
    }

    fn on_space_measured(&mut self, now: Now, out: &mut Vec<Effect>) -> Result<(), StoreError> {
        let space = self.store().space();
        if !self.was_full && space.room < Room::Everything {
            self.was_full = true;
            tracing::warn!("the disk is full");
        } else if self.was_full && space.has_plenty {
            self.was_full = false;
            tracing::info!("the disk has room again");
        }
        match self.postponed_view.take_if(|_| space.room > Room::Nothing) {
            Some(view) => self.take_view(view, now, out),
            None => Ok(()),
        }
    }

    fn fit_segments(&mut self) {
        let in_force = match &self.role {
            Role::Master(leading) => Some(leading.agreement.in_force()),
            _ => self.ledger.state.settings(),
        };
        let limit = in_force.map_or(self.settings.retention, agreement::retention_of).bytes;
        let largest = limit.map_or(u64::MAX, |limit| limit / retention::MIN_SEGMENTS);
        self.ledger.store.set_segment_bytes(self.segment_bytes.min(largest));
    }

    /// In how many milliseconds another round is wanted, if no event comes before.
    pub fn wake_in_ms(&self, now: Now) -> Option<u64> {
        match &self.role {
            Role::Master(leading) => leading.wake_in_ms(&self.ledger, now),
            Role::Slave(_) => self.ledger.is_behind().then_some(0),
            Role::Idle => (self.promotion.is_some() && !self.ledger.is_loading()).then_some(0),
        }
    }

    /// Only a master has one.
    pub fn log_time(&self, now: Now) -> Option<LogTime> {
        let Role::Master(leading) = &self.role else { return None };
        Some(LogTime { epoch: self.store().identity().epoch, ms: leading.log_ms(now) })
    }

    pub fn status(&self, now: Now) -> Status {
        let (store, (log_epoch, log_end)) = (self.store(), self.ledger.usable_log());
        let log = Status {
            cluster_id: store.identity().cluster_id,
            epoch: store.identity().epoch,
            log_epoch,
            log_end,
            is_full: store.room() < Room::Everything,
            is_damaged: store.damaged().len() > 0,
            last_loss: self.state().recent_losses().next_back().cloned(),
            sync_ms: self.syncs.sync_ms(),
            ..Status::default()
        };
        match &self.role {
            Role::Idle => Status { is_taking_over: self.is_taking_over(), ..log },
            Role::Master(leading) => Status {
                master_committed: leading.master.committed(),
                stalled_ms: Some(leading.master.stalled_ms()),
                blocker: leading.master.blocker().map(ToString::to_string),
                resigns_for: leading.resigns_for(store),
                proposal: leading.master.proposal().cloned(),
                ..log
            },
            Role::Slave(following) => Status {
                is_slave: true,
                master_committed: following.master_committed(),
                master_progress_age_ms: following.master_progress_age_ms(now),
                master_stalled_ms: following.master_stalled_ms(),
                master_loss: following.master_loss(),
                keeps_its_log: following.keeps_its_log,
                ..log
            },
        }
    }

    /// It is elected and has synced its epoch, but still applies its log or has no room to open.
    fn is_taking_over(&self) -> bool {
        let identity = self.store().identity();
        let postponed = self.postponed_view.as_ref();
        let group = postponed.and_then(|view| view.replica_group(&identity.replica_group));
        let is_elected = |it: &ReplicaGroup| {
            it.epoch == identity.epoch
                && it.master.as_ref().map(node_of).as_ref() == Some(&self.node)
        };
        self.promotion.is_some() || group.is_some_and(is_elected)
    }

    /// All that the replica knows of it, with every flag as given. Take it before the first view.
    pub fn registration(&self) -> Registration {
        let identity = self.store().identity();
        Registration {
            oldest_version: *VERSIONS.start(),
            newest_version: *VERSIONS.end(),
            cluster_id: self.store().cluster_id(),
            replica_group: identity.replica_group.clone(),
            member: Some(member_of(&self.node)),
            unclean_stop: identity.unclean_stop,
            lost_synced_data: identity.lost_synced_data,
            restored: self.store().is_restored(),
            flags: agreement::flags_of(&self.settings),
            ..Registration::default()
        }
    }

    /// See [`gimbal_delivery::Turn::with_slice`].
    #[cfg(any(test, feature = "simulation"))]
    pub fn with_slice(mut self, slice: u64) -> Self {
        self.ledger.slice = slice;
        self
    }

    #[cfg(feature = "simulation")]
    pub fn encode_state(&self) -> Bytes {
        self.ledger.state.freeze().encode()
    }

    #[cfg(feature = "simulation")]
    pub fn state_mismatches(&self) -> u32 {
        self.ledger.digests.mismatches
    }

    /// Names the first count in the state that differs from what it counts.
    #[cfg(any(test, feature = "simulation"))]
    pub fn check_counts(&self) -> Result<(), String> {
        // The old state may name what has been cut off the log.
        if self.ledger.is_loading() {
            return Ok(());
        }
        self.ledger.state.check_counts(|queue, offset| self.store().peek_entries(queue, offset))
    }

    pub fn state(&self) -> &State {
        &self.ledger.state
    }

    /// No sync may be under way.
    pub fn close(mut self) -> Result<(), StoreError> {
        self.ledger.store.close()
    }
}

fn in_background(job: Job) -> Effect {
    Effect::Background(Box::new(|| Event::Done(job.run())))
}

fn node_of(member: &Member) -> Node {
    Node {
        broker: member.broker.clone(),
        directory: member.directory,
        incarnation: member.incarnation,
    }
}

fn sync_set_of(group: &ReplicaGroup) -> SyncSet {
    let doubted = group.brokers.iter().filter(|info| info.suspect || info.damaged);
    let observers = group.brokers.iter().filter(|info| info.observer);
    SyncSet {
        version: group.sync_set_version,
        members: group.sync_set.iter().map(node_of).collect(),
        min_in_sync: group.min_in_sync as usize,
        doubted: doubted.filter_map(|info| info.member.as_ref().map(node_of)).collect(),
        observers: observers
            .filter_map(|info| Some(info.member.as_ref()?.broker.clone()))
            .collect(),
    }
}
