//! Runs flows side by side on one cluster and one driver, and kills brokers in their midst.

use std::sync::{Condvar, Mutex, RwLock, RwLockReadGuard};
use std::thread;
use std::time::Instant;

use gimbal_chaos_tests::{BROKERS, Cluster};

use crate::driver::Driver;
use crate::flow::Flow;
use crate::language::Language;

pub struct Stage<'a> {
    pub language: Language,
    pub driver: &'a Driver,
    cluster: RwLock<Cluster>,
}

/// What happens when all flows have reached [`Flow::fault`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Faults {
    None,
    /// The master is killed, and stays down until the flows end.
    Master,
    /// One broker each time, the master if it has not had its turn. It is started again at once.
    /// Wherever a client is connected, one of these rounds takes its node away.
    EveryBroker,
}

/// A flow's name, which is also its topic's, and its steps.
pub type Script = (&'static str, fn(&Flow));

/// Where the flows wait for each other. One that has ended is not waited for.
#[derive(Default)]
pub struct Meeting {
    state: Mutex<Attendance>,
    changed: Condvar,
}

#[derive(Default)]
struct Attendance {
    running: usize,
    waiting: usize,
    wants_fault: bool,
    held: usize,
}

impl<'a> Stage<'a> {
    pub fn new(language: Language, driver: &'a Driver, cluster: Cluster) -> Self {
        let stage = Self { language, driver, cluster: RwLock::new(cluster) };
        // A cold client that starts many times at once runs into its own timeouts.
        stage.cluster().cli(&["topic", "create", "warm-up"]).success();
        driver.producer(&stage.cluster().addresses().join(";"), "warm-up").close();
        stage
    }

    pub fn cluster(&self) -> RwLockReadGuard<'_, Cluster> {
        self.cluster.read().unwrap()
    }

    /// Panics with the names of the flows that failed, once all have ended.
    pub fn play(&self, faults: Faults, scripts: &[Script]) {
        let (meeting, brokers) = (Meeting::default(), self.master_last());
        meeting.state.lock().unwrap().running = scripts.len();
        let failed: Vec<_> = thread::scope(|scope| {
            let start = |&(name, steps): &Script| {
                let (meeting, brokers) = (&meeting, &brokers);
                let run = move || {
                    let (_present, started) = (LeaveOnDrop(meeting), Instant::now());
                    steps(&Flow::new(self, meeting, faults, name, brokers));
                    eprintln!("{name} passed in {:.1?}", started.elapsed());
                };
                let thread = thread::Builder::new().name(format!("flow {name}"));
                (name, thread.spawn_scoped(scope, run).unwrap())
            };
            let flows: Vec<_> = scripts.iter().map(start).collect();
            self.direct(faults, &meeting);
            flows.into_iter().filter_map(|(name, flow)| flow.join().err().map(|_| name)).collect()
        });
        assert!(failed.is_empty(), "flows failed with faults {faults:?}: {failed:?}");
        self.cluster.write().unwrap().assert_no_crash();
    }

    fn direct(&self, faults: Faults, meeting: &Meeting) {
        let _unblock = DismissOnDrop(meeting);
        let mut killed = Vec::new();
        while let Some(wants_fault) = meeting.gather() {
            if !wants_fault {
                meeting.release();
                continue;
            }
            let mut cluster = self.cluster.write().unwrap();
            let group = cluster.wait_for_full_sync_set();
            let mut candidates = [cluster.master_of(&group)].into_iter().chain(BROKERS);
            let victim = candidates.find(|broker| !killed.contains(broker)).unwrap();
            cluster.kill(victim);
            killed.push(victim);
            // The flows go on during the election.
            meeting.release();
            cluster.wait_until_out_of_sync(victim);
            if faults == Faults::EveryBroker {
                cluster.rejoin(victim);
            }
        }
        if let (Faults::Master, [victim]) = (faults, &killed[..]) {
            self.cluster.write().unwrap().rejoin(victim);
        }
    }

    /// Node takes only the first address as its access point, so that one should stay up.
    fn master_last(&self) -> Vec<String> {
        let mut cluster = self.cluster.write().unwrap();
        let group = cluster.wait_for_full_sync_set();
        let brokers = cluster.slaves_of(&group).into_iter().chain([cluster.master_of(&group)]);
        brokers.map(|broker| cluster.address(broker)).collect()
    }
}

impl Meeting {
    pub fn attend(&self, wants_fault: bool) {
        let mut state = self.state.lock().unwrap();
        state.waiting += 1;
        state.wants_fault = wants_fault;
        self.changed.notify_all();
        let held = state.held;
        drop(self.changed.wait_while(state, |it| it.held == held && it.running > 0).unwrap());
    }

    /// Waits for all flows, and returns whether they want a fault. `None` when all have ended.
    fn gather(&self) -> Option<bool> {
        let state = self.state.lock().unwrap();
        let state = self.changed.wait_while(state, |it| it.waiting < it.running).unwrap();
        (state.running > 0).then_some(state.wants_fault)
    }

    fn release(&self) {
        self.update(|state| (state.waiting, state.held) = (0, state.held + 1));
    }

    fn update(&self, change: impl FnOnce(&mut Attendance)) {
        change(&mut self.state.lock().unwrap());
        self.changed.notify_all();
    }
}

struct LeaveOnDrop<'a>(&'a Meeting);

impl Drop for LeaveOnDrop<'_> {
    fn drop(&mut self) {
        self.0.update(|state| state.running = state.running.saturating_sub(1));
    }
}

/// If the cluster fails, the flows must not wait for it for ever.
struct DismissOnDrop<'a>(&'a Meeting);

impl Drop for DismissOnDrop<'_> {
    fn drop(&mut self) {
        self.0.update(|state| state.running = 0);
    }
}
