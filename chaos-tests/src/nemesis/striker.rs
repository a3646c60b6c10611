//! Deals faults to a target, and lifts them.

use std::collections::BTreeMap;
use std::thread::sleep;
use std::time::{Duration, Instant};

use fastrand::Rng;
use gimbal_client::{Client, ClusterStatus};

use super::damage::{self, Rot};
use super::schedule::{Aim, Fault, Kind};
use super::{Strike, Target};
use crate::checker::replicas;
use crate::{BROKERS, CONTROLLERS, block_on, wait_for};

const CALL_TIMEOUT: Duration = Duration::from_secs(3);
const LEAP: Duration = Duration::from_millis(300);
/// From more than a lease, by way of more than the duplicate window, to a day.
const CLOCK_ERRORS: [i64; 5] = [5, 20, 120, 3600, 86_400];
/// From what no timeout notices to more than any.
const SYNC_DELAYS_MS: [u64; 5] = [600, 1100, 1700, 1700, 3000];
/// For this long after its death a controller may still show as live.
const LOOKS_LIVE: Duration = Duration::from_secs(2);

type Name = &'static str;

pub(super) struct Striker<'a> {
    pub target: &'a mut dyn Target,
    pub strikes: Vec<Strike>,
    /// As last seen.
    pub epoch: u32,
    master: Name,
    leader: Name,
    down: Vec<Name>,
    paused: Vec<Name>,
    isolated: Vec<Name>,
    /// By how many seconds each wrong clock is ahead.
    wrong_clocks: BTreeMap<Name, i64>,
    rot: Option<Rot>,
    slow: Vec<Name>,
    full: Vec<Name>,
    controller_wiped_at: Option<Instant>,
}

impl<'a> Striker<'a> {
    pub fn new(target: &'a mut dyn Target) -> Self {
        Self {
            target,
            strikes: Vec::new(),
            epoch: 0,
            master: BROKERS[0],
            leader: CONTROLLERS[0],
            down: Vec::new(),
            paused: Vec::new(),
            isolated: Vec::new(),
            wrong_clocks: BTreeMap::new(),
            rot: None,
            slow: Vec::new(),
            full: Vec::new(),
            controller_wiped_at: None,
        }
    }

    /// A fault that finds none of its victims running is left out.
    pub fn strike(&mut self, fault: &Fault) {
        let mut random = Rng::with_seed(fault.seed);
        let mut victims = self.resolve(fault.aim, &mut random);
        victims.retain(|node| match fault.kind {
            Kind::PowerCut | Kind::Partition | Kind::OneWayCut | Kind::ClockLeap => true,
            // Nothing can tell the time in a group most of whose clocks stay wrong.
            Kind::ClockStep => {
                let is_other_broker = |it: &Name| it != node && BROKERS.contains(it);
                !BROKERS.contains(node) || !self.wrong_clocks.keys().any(is_other_broker)
            }
            Kind::Isolate if self.isolated.contains(node) => false,
            _ => !self.down.contains(node) && !self.paused.contains(node),
        });
        let Some(&first) = victims.first() else { return };
        let began = Instant::now();
        match fault.kind {
            Kind::Kill | Kind::Wipe | Kind::Rot | Kind::LostMachine => self.target.kill(&victims),
            Kind::Terminate => self.target.terminate(&victims),
            Kind::PowerCut => self.target.cut_power(&victims),
            Kind::Pause | Kind::Freeze => victims.iter().for_each(|node| self.target.pause(node)),
            Kind::ClockStep => self.step_clocks(&victims, &mut random),
            Kind::ClockLeap => self.leap(&victims, &mut random),
            Kind::Isolate => self.target.isolate(first),
            Kind::Partition => self.partition(&victims),
            Kind::OneWayCut => self.cut_one_way(first, &mut random),
            Kind::Reset => self.target.reset(first),
            Kind::SlowDisks => {
                let delay_ms = SYNC_DELAYS_MS[random.usize(..SYNC_DELAYS_MS.len())];
                self.target.slow_disks(&victims, Duration::from_millis(delay_ms));
            }
            Kind::FullDisk => self.target.set_disk_full(first, true),
            Kind::Handover => {
                if let Err(refusal) = self.hand_over(first) {
                    return eprintln!("no handover to {first}: {refusal}");
                }
            }
        }
        match fault.kind {
            Kind::Wipe | Kind::LostMachine => victims.iter().for_each(|node| self.wipe(node)),
            Kind::Rot => self.rot = Some(Rot::cause(&self.target.data_dir(first), &mut random)),
            _ => {}
        }
        self.note(fault.kind, victims, began);
    }

    fn wipe(&mut self, node: Name) {
        damage::wipe(&self.target.data_dir(node));
        if CONTROLLERS.contains(&node) {
            self.controller_wiped_at = Some(Instant::now());
        }
    }

    fn note(&mut self, kind: Kind, victims: Vec<Name>, began: Instant) {
        eprintln!("nemesis: {} of {}", kind.name(), victims.join(", "));
        match kind {
            Kind::Kill
            | Kind::Terminate
            | Kind::PowerCut
            | Kind::Wipe
            | Kind::Rot
            | Kind::LostMachine => {
                self.paused.retain(|node| !victims.contains(node));
                self.down.retain(|node| !victims.contains(node));
                self.down.extend(&victims);
            }
            Kind::Pause | Kind::Freeze => self.paused.extend(&victims),
            Kind::Isolate => self.isolated.extend(&victims),
            Kind::SlowDisks => self.slow.extend(&victims),
            Kind::FullDisk => self.full.extend(&victims),
            Kind::Handover | Kind::Partition | Kind::OneWayCut | Kind::Reset => {}
            Kind::ClockStep | Kind::ClockLeap => {}
        }
        let lifted =
            matches!(kind, Kind::Handover | Kind::Reset | Kind::ClockLeap).then(Instant::now);
        self.strikes.push(Strike { kind, victims, began, lifted });
    }

    pub fn lift_all(&mut self) {
        self.target.heal();
        self.isolated.clear();
        for node in std::mem::take(&mut self.wrong_clocks).into_keys() {
            self.target.set_clock(node, 0);
        }
        if !self.slow.is_empty() {
            self.target.slow_disks(&std::mem::take(&mut self.slow), Duration::ZERO);
        }
        self.full.drain(..).for_each(|node| self.target.set_disk_full(node, false));
        self.paused.drain(..).for_each(|node| self.target.resume(node));
        if !self.down.is_empty() {
            self.target.start(&std::mem::take(&mut self.down));
        }
        for strike in &mut self.strikes {
            strike.lifted.get_or_insert_with(Instant::now);
        }
    }

    fn resolve(&self, aim: Aim, random: &mut Rng) -> Vec<Name> {
        let Self { master, leader, .. } = *self;
        let mut slaves: Vec<_> = BROKERS.into_iter().filter(|it| *it != master).collect();
        random.shuffle(&mut slaves);
        match aim {
            Aim::Master => vec![master],
            Aim::Slave => vec![slaves[0]],
            Aim::BothSlaves => slaves,
            Aim::MasterAndSlave => vec![master, slaves[0]],
            Aim::Brokers => BROKERS.into(),
            Aim::Leader => vec![leader],
            Aim::MasterAndLeader => vec![master, leader],
            Aim::SlaveAndLeader => vec![slaves[0], leader],
            Aim::Controllers => CONTROLLERS.into(),
            Aim::MastersMachine => machine_of(master),
            Aim::LeadersMachine => machine_of(leader),
            Aim::SlavesMachine => machine_of(slaves[0]),
            Aim::Everything => nodes().collect(),
        }
    }

    fn step_clocks(&mut self, victims: &[Name], random: &mut Rng) {
        let seconds = clock_error(random);
        for node in victims {
            self.target.set_clock(node, seconds);
            self.wrong_clocks.insert(node, seconds);
        }
    }

    fn leap(&mut self, victims: &[Name], random: &mut Rng) {
        let seconds = clock_error(random);
        victims.iter().for_each(|node| self.target.set_clock(node, seconds));
        sleep(LEAP);
        for node in victims {
            self.target.set_clock(node, self.wrong_clocks.get(node).copied().unwrap_or(0));
        }
    }

    fn partition(&mut self, side: &[Name]) {
        for inside in side {
            for outside in nodes().filter(|node| !side.contains(node)) {
                self.target.cut(inside, outside);
                self.target.cut(outside, inside);
            }
        }
    }

    /// Makes the victim mute or deaf: to the brokers, the controllers, one broker or everyone.
    fn cut_one_way(&mut self, victim: Name, random: &mut Rng) {
        let mut others: Vec<_> = nodes().filter(|node| *node != victim).collect();
        random.shuffle(&mut others);
        match random.u8(..4) {
            0 => others.retain(|node| BROKERS.contains(node)),
            1 => others.retain(|node| CONTROLLERS.contains(node)),
            2 => others = others.into_iter().filter(|it| BROKERS.contains(it)).take(1).collect(),
            _ => {}
        }
        let is_mute = random.bool();
        for other in others {
            let (from, to) = if is_mute { (victim, other) } else { (other, victim) };
            self.target.cut(from, to);
        }
    }

    /// Beside another fault it may rightly be refused.
    fn hand_over(&self, heir: &str) -> Result<(), String> {
        self.ask(async |client| match client.status().await?.replica_groups.first() {
            Some(group) => client.hand_over(group, Some(heir)).await.map(|_| Ok(())),
            None => Ok(Err("the broker knows no group yet".to_owned())),
        })?
    }

    /// Learns who has which role, if the cluster says, and checks the replicas' states.
    pub fn look(&mut self) -> Result<ClusterStatus, String> {
        self.target.assert_no_crash();
        let status = self.ask(async |client| client.status().await)?;
        let group = status.replica_groups.first().filter(|group| group.epoch >= self.epoch);
        let group = group.ok_or_else(|| format!("epoch {} is unknown: {status:?}", self.epoch))?;
        let mismatches = group.brokers.iter().map(|it| (it.id.as_str(), it.state_mismatches));
        let violations = replicas::check_states(mismatches);
        assert!(violations.is_empty(), "{violations:?}");

        self.epoch = group.epoch;
        let master = BROKERS.into_iter().find(|it| group.master.as_deref() == Some(it));
        self.master = master.unwrap_or(self.master);
        self.leader =
            status.controller_leader.map_or(self.leader, |id| CONTROLLERS[id as usize - 1]);
        Ok(status)
    }

    /// Waits until every controller votes under a leader, and every broker is in sync and mended.
    pub fn wait_until_whole(&mut self) {
        if let Some(wiped_at) = self.controller_wiped_at.take() {
            sleep(LOOKS_LIVE.saturating_sub(wiped_at.elapsed()));
        }
        self.rot.iter().for_each(Rot::wait_for_scrub);
        wait_for("the cluster to recover", || {
            let status = self.look()?;
            let group = &status.replica_groups[0];
            let are_sound = group.brokers.iter().all(|it| {
                let follows = it.live && it.lag_bytes.is_some();
                follows && !it.suspect && !it.damaged && it.corrupt_batches == 0
            });
            let all_vote = status.controllers.iter().all(|it| it.live && it.votes);
            let is_led = status.controller_leader.is_some() && all_vote;
            if !(is_led && are_sound && group.in_sync.len() == BROKERS.len()) {
                return Err(format!("{status:?}"));
            }
            self.rot.take_if(|rot| !rot.remains());
            self.rot.as_ref().map_or(Ok(()), |rot| Err(format!("{rot:?} is not mended")))
        });
    }

    fn ask<T>(
        &self,
        call: impl AsyncFnOnce(Client) -> gimbal_client::Result<T>,
    ) -> Result<T, String> {
        let builder =
            self.target.sign(Client::builder(self.target.addresses())).with_discovery(false);
        block_on(async { call(builder.with_timeout(CALL_TIMEOUT).connect().await?).await })
            .map_err(|error| error.to_string())
    }
}

fn clock_error(random: &mut Rng) -> i64 {
    let seconds = CLOCK_ERRORS[random.usize(..CLOCK_ERRORS.len())];
    if random.bool() { seconds } else { -seconds }
}

fn machine_of(node: Name) -> Vec<Name> {
    let mut machines = BROKERS.into_iter().zip(CONTROLLERS).map(|(it, beside)| vec![it, beside]);
    machines.find(|machine| machine.contains(&node)).expect("each node is on a machine")
}

fn nodes() -> impl Iterator<Item = Name> {
    BROKERS.into_iter().chain(CONTROLLERS)
}
