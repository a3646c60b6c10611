//! A master and a slave on real files, with this program as their network, clock and controller.

use std::collections::{BTreeMap, VecDeque};
use std::fs;
use std::hint::black_box;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::time::Duration;

use gimbal_broker::DEFAULT_SEGMENT_BYTES;
use gimbal_broker::simulation::{Effect, Event, LogDeadline, Now, Outcome, Replica, settings};
use gimbal_delivery::{CallerId, Reply, Request, Retention, Settings};
use gimbal_proto::v1::{BrokerInfo, ClusterView, Registration, ReplicaGroup};
use gimbal_store::{Job, OsDisk, Owner, Store};
use rustix::time::{ClockId, clock_gettime};
use tempfile::TempDir;

const RETENTION_MS: u64 = 20 * 60_000;
/// It is never reached, but has the master keep its accounts.
const RETENTION_BYTES: u64 = 1 << 40;
/// Unix time at the start.
const START_MS: u64 = 1_800_000_000_000;
const TICK_MS: u64 = 500;
/// How many requests are given to the master before their answers are awaited.
const IN_FLIGHT: usize = 4096;

pub struct Pair {
    nodes: [Node; 2],
    master: usize,
    epoch: u32,
    link: Option<u64>,
    /// The master's syncs, while its disk hangs.
    hanging: Option<Vec<Job>>,
    answers: BTreeMap<CallerId, Outcome>,
    now_ms: u64,
    last_id: u64,
    divisor: u64,
    figures: Figures,
    pub longest: Duration,
}

struct Node {
    replica: Replica,
    inbox: VecDeque<Event>,
    directory: TempDir,
}

#[derive(Default)]
struct Figures {
    /// Of the master, and of the slave.
    longest: [Duration; 2],
    steps: u64,
    total: Duration,
}

impl Node {
    fn new(index: usize, id: u64) -> Self {
        Self::open(tempfile::tempdir().unwrap(), index, id)
    }

    fn open(directory: TempDir, index: usize, id: u64) -> Self {
        let broker = format!("b{index}");
        let owner = Owner { broker, replica_group: "g".into(), new_directory: id };
        let disk = Arc::new(OsDisk::lock(directory.path()).unwrap());
        let store = Store::open(disk, owner, DEFAULT_SEGMENT_BYTES).unwrap();
        let retention = Retention { age_ms: RETENTION_MS, bytes: Some(RETENTION_BYTES) };
        let replica = Replica::new(store, id, Settings { retention, ..settings() }).unwrap();
        Self { replica, inbox: VecDeque::new(), directory }
    }
}

impl Pair {
    pub fn new(divisor: u64) -> Self {
        let mut pair = Self {
            nodes: [Node::new(0, 1), Node::new(1, 2)],
            master: 0,
            epoch: 0,
            link: None,
            hanging: None,
            answers: BTreeMap::new(),
            now_ms: 0,
            last_id: 2,
            divisor,
            figures: Figures::default(),
            longest: Duration::ZERO,
        };
        pair.elect(0, &[0, 1]);
        pair
    }

    /// A size at its limit, unless the run was made smaller.
    pub fn size(&self, limit: u64) -> u64 {
        limit.div_ceil(self.divisor)
    }

    /// Prints the longest steps since the last row.
    pub fn row(&mut self, what: &str) {
        let Figures { longest, steps, total } = std::mem::take(&mut self.figures);
        let [master, slave, total_ms] =
            [longest[0], longest[1], total].map(|it| it.as_secs_f64() * 1000.0);
        println!("  {what:<60}{master:>10.1}{slave:>10.1}{steps:>9}{total_ms:>11.0}");
        self.longest = self.longest.max(longest[0]).max(longest[1]);
    }

    pub fn new_id(&mut self) -> u64 {
        self.last_id += 1;
        self.last_id
    }

    pub fn unix_ms(&self) -> u64 {
        self.now().unix_ms
    }

    pub fn replica(&self) -> &Replica {
        &self.nodes[self.master].replica
    }

    /// The master gets it at its next step.
    pub fn start(&mut self, request: Request, within_ms: u64) -> CallerId {
        let (caller, since) = (self.new_id(), self.replica().log_time(self.now()).unwrap());
        let deadline = LogDeadline { since, within_ms, until_ms: since.ms + within_ms };
        self.tell_master(Event::Request { caller, deadline, request });
        caller
    }

    pub fn tell_master(&mut self, event: Event) {
        self.nodes[self.master].inbox.push_back(event);
    }

    pub fn ask(&mut self, request: Request) -> Reply {
        self.ask_all([request]).remove(0)
    }

    /// None may fail.
    pub fn ask_all(&mut self, requests: impl IntoIterator<Item = Request>) -> Vec<Reply> {
        let (mut requests, mut replies) = (requests.into_iter().peekable(), Vec::new());
        while requests.peek().is_some() {
            let mut callers = Vec::new();
            for request in requests.by_ref().take(IN_FLIGHT) {
                callers.push(self.start(request, 60_000));
            }
            self.settle();
            for caller in callers {
                replies.push(self.answers.remove(&caller).expect("no answer").unwrap());
            }
        }
        replies
    }

    /// Those that nobody has asked for.
    pub fn take_answers(&mut self) -> Vec<Outcome> {
        std::mem::take(&mut self.answers).into_values().collect()
    }

    /// Meanwhile each replica's state shares its memory with a copy, as while a snapshot is saved.
    pub fn beside_a_snapshot<T>(&mut self, work: impl FnOnce(&mut Self) -> T) -> T {
        let copies = [0, 1].map(|index| self.measure(index, |node| node.replica.state().freeze()));
        let result = work(self);
        in_background(|| drop(copies));
        result
    }

    pub fn pass(&mut self, ms: u64) {
        for _ in 0..ms.div_ceil(TICK_MS) {
            self.now_ms += TICK_MS.min(ms);
            self.settle();
        }
    }

    /// Until every message that has been written so far has expired.
    pub fn expire(&mut self) {
        // A last segment without messages does not end.
        let (tail, first_message_ms) = self.replica().store().tail();
        let end = if first_message_ms.is_some() { self.replica().store().written() } else { tail };
        self.pass(RETENTION_MS * 5 / 4);
        assert!(self.replica().state().retained_from() >= end, "it has not expired");
    }

    pub fn fail_over(&mut self) {
        self.elect(1 - self.master, &[0, 1]);
    }

    /// From now on nothing is committed.
    pub fn hang_masters_disk(&mut self) {
        self.hanging.get_or_insert_default();
    }

    pub fn mend_masters_disk(&mut self) {
        for job in self.hanging.take().into_iter().flatten() {
            self.tell_master(Event::Done(job.run()));
        }
    }

    /// The slave takes over without what `work` writes, so the master must drop that and reload.
    pub fn depose(&mut self, work: impl FnOnce(&mut Self)) {
        self.link = None;
        work(self);
        self.settle();
        let successor = 1 - self.master;
        self.elect(successor, &[successor]);
        self.elect(self.master, &[0, 1]);
    }

    /// An empty slave takes the other's place, and is seeded.
    pub fn replace_slave(&mut self) {
        let slave = 1 - self.master;
        self.nodes[slave] = Node::new(slave, self.new_id());
        self.elect(self.master, &[self.master]);
        self.elect(self.master, &[0, 1]);
    }

    /// The master starts again on its log as on a backup's. The controllers know none of its topics.
    pub fn restore(&mut self) {
        let (master, id) = (self.master, self.new_id());
        let Node { replica, directory, .. } =
            std::mem::replace(&mut self.nodes[master], Node::new(master, id));
        let restored = format!(r#"{{"restored_epoch": {},"#, replica.store().last_epoch());
        replica.close().unwrap();
        let path = directory.path().join("broker.json");
        fs::write(&path, fs::read_to_string(&path).unwrap().replace('{', &restored)).unwrap();
        self.nodes[master] = Node::open(directory, master, id);
        self.elect(master, &[0, 1]);
    }

    /// What a broker tells controllers that have lost their state.
    pub fn testify(&mut self) {
        for index in 0..2 {
            let report = self.measure(index, |node| node.replica.recovery_reporter());
            assert!(in_background(report).is_complete);
        }
    }

    /// Zeroes this stretch of the log's first segment on both disks, until the master has rebuilt it.
    pub fn destroy(&mut self, range: Range<u64>) {
        for node in &self.nodes {
            let path = node.directory.path().join(format!("commitlog/{:020}", 0));
            let file = fs::OpenOptions::new().write(true).open(path).unwrap();
            file.write_all_at(&vec![0; (range.end - range.start) as usize], range.start).unwrap();
        }
        self.ask(Request::Suspect(range.start));
        self.pass(60_000);
        assert!(self.replica().state().recent_losses().next().is_some(), "nothing was given up");
    }

    fn elect(&mut self, master: usize, sync_set: &[usize]) {
        let hanging = self.hanging.take().into_iter().flatten();
        let deposed = std::mem::replace(&mut self.master, master);
        self.epoch += 1;
        let brokers = self.nodes.each_ref().map(|node| {
            let Registration { member, flags, .. } = node.replica.registration();
            BrokerInfo { member, flags, ..BrokerInfo::default() }
        });
        let group = ReplicaGroup {
            name: "g".into(),
            epoch: self.epoch,
            master: brokers[master].member.clone(),
            sync_set_version: self.epoch.into(),
            sync_set: sync_set.iter().filter_map(|it| brokers[*it].member.clone()).collect(),
            min_in_sync: 1,
            brokers: brokers.into(),
            ..ReplicaGroup::default()
        };
        let replica_groups = vec![group];
        let view = Arc::new(ClusterView { cluster_id: 1, replica_groups, ..Default::default() });
        self.nodes.iter_mut().for_each(|node| node.inbox.push_back(Event::View(view.clone())));
        self.nodes[deposed].inbox.extend(hanging.map(|job| Event::Done(job.run())));
        self.link = None;
        self.settle();
        let (link, epoch, slave) = (self.new_id(), self.epoch, &mut self.nodes[1 - master]);
        slave.inbox.push_back(Event::MasterConnected { link, epoch });
        let node = slave.replica.node().clone();
        self.tell_master(Event::SlaveConnected { link, epoch, node });
        self.link = Some(link);
        self.pass(100);
        self.pass(100);
    }

    fn now(&self) -> Now {
        Now { steady_ms: self.now_ms, unix_ms: START_MS + self.now_ms }
    }

    /// Runs steps until neither node has anything left to do at once.
    pub fn settle(&mut self) {
        let mut is_due = [true; 2];
        loop {
            for index in (0..2).filter(|index| is_due[*index]) {
                self.step(index);
            }
            let now = self.now();
            let wakes = self.nodes.each_ref().map(|node| match node.inbox.is_empty() {
                true => node.replica.wake_in_ms(now),
                false => Some(0),
            });
            // Staged records may wait a few milliseconds for company.
            let store = self.replica().store();
            let patience_ms = if store.end() > store.written() { 4 } else { 0 };
            let soonest = wakes.into_iter().flatten().min();
            let Some(wait_ms) = soonest.filter(|ms| *ms <= patience_ms) else { return };
            self.now_ms += wait_ms;
            is_due = wakes.map(|wake| wake == Some(wait_ms));
        }
    }

    /// One turn of the writer's loop. Syncs and background work have threads of their own there, so
    /// they are done after the clock has stopped.
    fn step(&mut self, index: usize) {
        let now = self.now();
        let effects = self.measure(index, |Node { replica, inbox, .. }| {
            let mut effects = Vec::new();
            while !replica.is_round_full()
                && let Some(event) = inbox.pop_front()
            {
                replica.handle(event, now, &mut effects).unwrap();
            }
            replica.finish_round(now, &mut effects).unwrap();
            black_box((replica.status(now), replica.wake_in_ms(now)));
            for effect in &mut effects {
                if let Effect::Answer { outcome, .. } = effect {
                    black_box(encode(outcome));
                }
            }
            effects
        });
        effects.into_iter().for_each(|effect| self.perform(index, effect));
    }

    fn measure<T>(&mut self, index: usize, work: impl FnOnce(&mut Node) -> T) -> T {
        let cpu_time = || Duration::try_from(clock_gettime(ClockId::ThreadCPUTime)).unwrap();
        let began = cpu_time();
        let result = work(&mut self.nodes[index]);
        let took = cpu_time() - began;
        let longest = &mut self.figures.longest[usize::from(index != self.master)];
        *longest = took.max(*longest);
        self.figures.steps += 1;
        self.figures.total += took;
        result
    }

    fn perform(&mut self, index: usize, effect: Effect) {
        let (to, event) = match effect {
            Effect::Answer { caller, outcome, .. } => {
                self.answers.insert(caller, outcome);
                return;
            }
            Effect::ToSlave(link, message) if self.link == Some(link) => {
                (1 - index, Event::FromMaster(link, message))
            }
            Effect::ToMaster(link, message) if self.link == Some(link) => {
                (1 - index, Event::FromSlave(link, message))
            }
            Effect::Close(link) => return assert_ne!(self.link, Some(link), "the link broke"),
            Effect::Sync(job) => match self.hanging.as_mut().filter(|_| index == self.master) {
                Some(jobs) => return jobs.push(job),
                None => (index, Event::Done(job.run())),
            },
            Effect::Borrow(position) => {
                let lender = &self.nodes[1 - index].replica;
                let (copy, lender) = (lender.store().lender(position)(), &lender.node().broker);
                (index, Event::Borrowed { position, lender: lender.clone(), copy })
            }
            Effect::Background(work) => (index, in_background(work)),
            Effect::Discard(garbage) => return in_background(|| drop(garbage)),
            _ => return,
        };
        self.nodes[to].inbox.push_back(event);
    }
}

/// The allocator keeps memory by thread, so this matters even though it is waited for.
fn in_background<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    std::thread::scope(|scope| scope.spawn(work).join().unwrap())
}

/// As for a router on another node.
fn encode(outcome: &mut Outcome) -> Vec<u8> {
    let mut frame = postcard::to_stdvec(outcome).unwrap();
    for stored in outcome.iter_mut().flat_map(|reply| reply.stored()) {
        frame.extend_from_slice(&stored.record);
    }
    frame
}
