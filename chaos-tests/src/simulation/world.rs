use std::collections::BTreeMap;
use std::ops::Range;

use fastrand::Rng;

use super::application::Application;
use super::audit::Audit;
use super::brokers::{Broker, TICK_MS};
use super::calls::Calls;
use super::clocks::WallError;
use super::control::Control;
use super::nemesis::Nemesis;
use super::network::Network;
use super::{Mode, Workload};

pub(super) const MAX_LATENCY_MS: u64 = 80;

/// Those of [`World::new`].
pub const BROKERS: [usize; 3] = [0, 1, 2];

type Action = Box<dyn FnOnce(&mut World)>;

/// Everything happens as an action at some millisecond, and all chance comes from one generator.
pub struct World {
    /// The true time.
    pub(super) now_ms: u64,
    pub(super) random: Rng,
    pub(super) brokers: Vec<Broker>,
    pub(super) wall_error: WallError,
    pub(super) network: Network,
    pub(super) control: Control,
    pub(super) workload: Workload,
    pub(super) application: Application,
    pub(super) calls: Calls,
    pub(super) nemesis: Nemesis,
    pub(super) audit: Audit,
    /// No message or decision takes unusually long, so that a time limit can be checked.
    pub(super) is_punctual: bool,
    #[cfg(test)]
    pub(super) script: super::scenarios::Script,
    agenda: BTreeMap<(u64, u64), Action>,
    last_id: u64,
}

impl World {
    /// The brokers are starting, and the application sends its plain messages in `mode`.
    pub fn new(seed: u64, mode: Mode) -> Self {
        Self::of(seed, mode, BROKERS.len(), 1 << Rng::with_seed(!seed).u32(10..16))
    }

    pub(super) fn of(seed: u64, mode: Mode, brokers: usize, segment_bytes: u64) -> Self {
        Self::with(seed, brokers, Workload::steady(mode, segment_bytes))
    }

    pub(super) fn with(seed: u64, brokers: usize, workload: Workload) -> Self {
        let mut world = Self {
            now_ms: 0,
            random: Rng::with_seed(seed),
            brokers: (0..brokers).map(Broker::new).collect(),
            wall_error: WallError::default(),
            network: Network::default(),
            control: Control::new(workload.mode),
            workload,
            application: Application::default(),
            calls: Calls::default(),
            nemesis: Nemesis::default(),
            audit: Audit::default(),
            is_punctual: false,
            #[cfg(test)]
            script: Default::default(),
            agenda: BTreeMap::new(),
            last_id: 0,
        };
        world.note(format_args!("{:?}", world.workload));
        world.indexes().for_each(|index| world.start(index));
        world.every(20, Self::hold_elections);
        world.every(TICK_MS, |world| world.indexes().for_each(|index| world.tick(index)));
        world.every(200, Self::remove_retired);
        world.every(25, Self::use_cluster);
        world
    }

    pub(super) fn indexes(&self) -> Range<usize> {
        0..self.brokers.len()
    }

    pub(super) fn next_id(&mut self) -> u64 {
        self.last_id += 1;
        self.last_id
    }

    /// Actions of one millisecond keep their order.
    pub(super) fn after(&mut self, delay_ms: u64, action: impl FnOnce(&mut Self) + 'static) {
        let id = self.next_id();
        self.agenda.insert((self.now_ms + delay_ms, id), Box::new(action));
    }

    fn every(&mut self, period_ms: u64, action: fn(&mut Self)) {
        self.after(period_ms, move |world| {
            action(world);
            world.every(period_ms, action);
        });
    }

    pub fn pass(&mut self, ms: u64) {
        let end_ms = self.now_ms + ms;
        while let Some(next) = self.agenda.first_entry().filter(|next| next.key().0 <= end_ms) {
            let ((time_ms, _), action) = next.remove_entry();
            self.now_ms = time_ms;
            action(self);
        }
        self.now_ms = end_ms;
    }

    /// Says whether it came to hold in time.
    pub fn pass_until(&mut self, limit_ms: u64, holds: impl Fn(&Self) -> bool) -> bool {
        let end_ms = self.now_ms + limit_ms;
        while !holds(self) && self.now_ms < end_ms {
            self.pass(50);
        }
        holds(self)
    }

    /// Mostly short, and now and then long.
    pub(super) fn latency_ms(&mut self) -> u64 {
        let limit = if self.is_late(50) { MAX_LATENCY_MS } else { 4 };
        self.random.u64(..limit)
    }

    pub(super) fn is_late(&mut self, one_in: u8) -> bool {
        !self.is_punctual && self.random.u8(..one_in) == 0
    }

    pub(super) fn note(&self, what: impl std::fmt::Display) {
        tracing::info!("{:>6} ms: {what}", self.now_ms);
    }
}
