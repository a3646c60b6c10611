//! Three replicas on disks in memory, with the test as their network and controller.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use gimbal_delivery::{
    ClassicReply, GroupRequest, Hold, Outgoing, Pull, QueueRequest, Receive, Reply, Retention,
    TopicRequest,
};
use gimbal_store::record::{FilterText, Location, Record, Slot, Start, TopicDefinition};
use gimbal_store::{Logged, MemoryDisk, Owner, Snapshot, StoredRecord};

use super::*;

mod damage;
mod recovery;
mod salvage;
mod size_limit;
mod space;
mod time;

const A: usize = 0;
const B: usize = 1;
const C: usize = 2;

struct Group {
    disks: Vec<Arc<MemoryDisk>>,
    replicas: Vec<Replica>,
    retention: Retention,
    min_in_sync: u32,
    master: usize,
    epoch: Epoch,
    view: Arc<ClusterView>,
    /// Each link's master and slave.
    links: BTreeMap<LinkId, (usize, usize)>,
    events: VecDeque<(usize, Event)>,
    slow_disks: BTreeSet<usize>,
    /// It follows each master from outside the sync set.
    outsider: Option<usize>,
    /// They lend nothing of their logs.
    silent: BTreeSet<usize>,
    /// The view lacks them.
    unregistered: BTreeSet<usize>,
    /// This slave hears no more once it has so many bytes of the log.
    link_breaks_after: Option<(usize, u64)>,
    /// The master's snapshots reach no slave.
    seeds_are_lost: bool,
    /// The master sends these in place of its next snapshots.
    stale_seeds: Vec<Snapshot>,
    held_syncs: Vec<(usize, Job)>,
    answers: BTreeMap<CallerId, Outcome>,
    now_ms: u64,
    clock_ahead_ms: u64,
    last_id: u64,
}

fn owner(index: usize) -> Owner {
    let new_directory = index as u64 + 1;
    Owner { broker: format!("b{index}"), replica_group: "g".into(), new_directory }
}

fn open(disk: &Arc<MemoryDisk>, index: usize, incarnation: u64, retention: Retention) -> Replica {
    let settings = crate::TransactionChecks::default().into_settings(retention);
    Replica::new(Store::open(disk.clone(), owner(index), 512).unwrap(), incarnation, settings)
        .unwrap()
}

fn sending(body: &str) -> Request {
    let fingerprint = xxhash_rust::xxh3::xxh3_128(body.as_bytes()).to_le_bytes();
    let messages =
        vec![Outgoing { fingerprint, content: body.to_owned().into(), ..Outgoing::default() }];
    let request =
        TopicRequest::Send { messages, half: None, sequence: None, created: 0, spot: false };
    Request::Topic { topic: "t".into(), request }
}

impl Group {
    /// A is master of all three, and has the topic "t".
    fn new(sync_acks: bool, sync_flush: bool) -> Self {
        Self::keeping(crate::broker::FOR_EVER, sync_acks, sync_flush)
    }

    fn keeping(retention: Retention, sync_acks: bool, sync_flush: bool) -> Self {
        let disks: Vec<_> = (0..3).map(|_| Arc::new(MemoryDisk::default())).collect();
        let mut group = Self {
            replicas: disks
                .iter()
                .enumerate()
                .map(|(index, disk)| open(disk, index, 1, retention))
                .collect(),
            disks,
            retention,
            min_in_sync: 2,
            master: A,
            epoch: 0,
            view: Arc::default(),
            links: BTreeMap::new(),
            events: VecDeque::new(),
            slow_disks: BTreeSet::new(),
            outsider: None,
            silent: BTreeSet::new(),
            unregistered: BTreeSet::new(),
            link_breaks_after: None,
            seeds_are_lost: false,
            stale_seeds: Vec::new(),
            held_syncs: Vec::new(),
            answers: BTreeMap::new(),
            now_ms: 0,
            clock_ahead_ms: 0,
            last_id: 0,
        };
        group.elect(A, &[A, B, C]);
        let name = "t".into();
        let topic = TopicDefinition {
            name,
            revision: 1,
            queues: 1,
            sync_acks,
            sync_flush,
            ..Default::default()
        };
        group.ask(Request::DefineTopic(topic));
        group
    }

    /// Only the members hear of it.
    fn elect(&mut self, master: usize, members: &[usize]) {
        (self.master, self.epoch) = (master, self.epoch + 1);
        let member = |index: &usize| {
            let Node { broker, directory, incarnation } = self.replicas[*index].node().clone();
            Member { broker, directory, incarnation }
        };
        let info = |replica: &Replica| {
            let Registration { member, flags, .. } = replica.registration();
            gimbal_proto::v1::BrokerInfo { member, flags, ..Default::default() }
        };
        let registered = [A, B, C].into_iter().filter(|it| !self.unregistered.contains(it));
        let group = ReplicaGroup {
            name: "g".into(),
            epoch: self.epoch,
            master: Some(member(&master)),
            sync_set_version: self.epoch.into(),
            sync_set: members.iter().map(member).collect(),
            min_in_sync: self.min_in_sync,
            brokers: registered.map(|index| info(&self.replicas[index])).collect(),
            ..Default::default()
        };
        let view = Arc::new(ClusterView {
            cluster_id: 9,
            replica_groups: vec![group],
            topics: vec![gimbal_proto::v1::Topic { name: "t".into(), ..Default::default() }],
            ..Default::default()
        });
        self.view = view.clone();
        let followers = Vec::from_iter(members.iter().copied().chain(self.outsider));
        self.events.extend(followers.iter().map(|index| (*index, Event::View(view.clone()))));
        followers.into_iter().filter(|it| *it != master).for_each(|slave| self.connect(slave));
        self.pass(200);
    }

    fn connect(&mut self, slave: usize) {
        self.last_id += 1;
        let (link, epoch, node) = (self.last_id, self.epoch, self.replicas[slave].node().clone());
        self.links.insert(link, (self.master, slave));
        self.events.push_back((slave, Event::MasterConnected { link, epoch }));
        self.events.push_back((self.master, Event::SlaveConnected { link, epoch, node }));
    }

    fn pass(&mut self, ms: u64) {
        for _ in 0..ms / 100 {
            self.now_ms += 100;
            self.events.extend([A, B, C].map(|index| (index, Event::Cancel(0))));
            self.settle();
        }
    }

    fn settle(&mut self) {
        let now = self.now();
        while let Some((index, event)) = self.events.pop_front() {
            let (mut effects, store) = (Vec::new(), self.replicas[index].store());
            let is_deaf = |(slave, bytes)| slave == index && store.end() - store.start() >= bytes;
            if matches!(event, Event::FromMaster(..)) && self.link_breaks_after.is_some_and(is_deaf)
            {
                continue;
            }
            self.replicas[index].handle(event, now, &mut effects).unwrap();
            self.replicas[index].finish_round(now, &mut effects).unwrap();
            effects.into_iter().for_each(|effect| self.perform(index, effect));
            if self.replicas[index].wake_in_ms(now) == Some(0) {
                self.events.push_back((index, Event::Cancel(0)));
            }
        }
    }

    fn perform(&mut self, index: usize, effect: Effect) {
        let ends = |link| self.links.get(&link).copied();
        match effect {
            Effect::Answer { caller, outcome, .. } => {
                self.answers.insert(caller, self.replicas[index].record_reader(outcome)());
            }
            Effect::ToSlave(link, it) => {
                self.events.extend(ends(link).map(|(_, to)| (to, Event::FromMaster(link, it))))
            }
            Effect::ToMaster(link, it) => {
                self.events.extend(ends(link).map(|(to, _)| (to, Event::FromSlave(link, it))))
            }
            Effect::Borrow(position) => {
                for peer in
                    [A, B, C].into_iter().filter(|it| *it != index && !self.silent.contains(it))
                {
                    let copy = self.replicas[peer].store().lender(position)();
                    let lender = format!("b{peer}");
                    self.events.push_back((index, Event::Borrowed { position, lender, copy }));
                }
            }
            Effect::Close(link) => _ = self.links.remove(&link),
            Effect::Sync(job) if self.slow_disks.contains(&index) => {
                self.held_syncs.push((index, job))
            }
            Effect::Sync(job) => self.events.push_back((index, Event::Done(job.run()))),
            Effect::Discard(_) => {}
            Effect::Background(work) => {
                let mut event = work();
                if let Event::SeedLoaded { seed: Ok(seed), .. } = &mut event {
                    let stale = self.stale_seeds.pop();
                    let stale = stale.map(|it| (it.retained_from, it.encode().into()));
                    *seed = stale.or(seed.take()).filter(|_| !self.seeds_are_lost);
                }
                self.events.push_back((index, event));
            }
        }
    }

    fn finish_syncs(&mut self) {
        self.slow_disks.clear();
        self.events
            .extend(self.held_syncs.drain(..).map(|(index, job)| (index, Event::Done(job.run()))));
        self.settle();
    }

    fn replace_disk(&mut self, index: usize, disk: MemoryDisk) {
        self.links.retain(|_, (master, slave)| *master != index && *slave != index);
        self.held_syncs.retain(|(held, _)| *held != index);
        self.slow_disks.remove(&index);
        self.last_id += 1;
        self.disks[index] = Arc::new(disk);
        self.replicas[index] = open(&self.disks[index], index, self.last_id, self.retention);
    }

    fn power_cut(&mut self, index: usize) {
        self.replace_disk(index, self.disks[index].after_power_cut(|_| 0..0));
    }

    fn ask(&mut self, request: Request) -> CallerId {
        self.ask_by(self.deadline(700), request)
    }

    fn now(&self) -> Now {
        Now { steady_ms: self.now_ms, unix_ms: self.now_ms + self.clock_ahead_ms }
    }

    /// As a router would make it now.
    fn deadline(&self, within_ms: u64) -> LogDeadline {
        let since = self.replicas[self.master].log_time(self.now()).unwrap();
        LogDeadline { since, within_ms, until_ms: since.ms + within_ms }
    }

    fn ask_by(&mut self, deadline: LogDeadline, request: Request) -> CallerId {
        self.last_id += 1;
        let caller = self.last_id;
        self.events.push_back((self.master, Event::Request { caller, deadline, request }));
        self.settle();
        caller
    }

    fn send(&mut self, body: &str) -> CallerId {
        self.ask(sending(body))
    }

    fn poll(&mut self, group: &str) -> CallerId {
        let (client_id, start) = (String::new(), Some(Start::Earliest));
        let request = GroupRequest::Receive(Receive {
            member: gimbal_delivery::Member { client_id, filter: FilterText::All, start },
            max_messages: 1000,
            hold: Hold::Timed(60_000),
            wait_ms: 0,
            request: self.last_id,
            instance: 0,
        });
        self.ask(Request::Group { topic: "t".into(), group: group.into(), request })
    }

    fn is_answered(&self, caller: CallerId) -> bool {
        matches!(self.answers.get(&caller), Some(Ok(_)))
    }

    fn read(&mut self, group: &str) -> Vec<String> {
        let mut bodies = Vec::new();
        loop {
            let caller = self.poll(group);
            let Some(Ok(Reply::Received(got))) = self.answers.remove(&caller) else {
                panic!("no answer")
            };
            if got.is_empty() {
                return bodies;
            }
            let contents =
                got.iter().map(|it| StoredRecord::parse(&it.stored.record).unwrap().content);
            bodies.extend(contents.map(|content| String::from_utf8(content.into()).unwrap()));
        }
    }

    fn assert_logs_equal(&self) {
        use gimbal_store::Disk;
        let files = |disk: &Arc<MemoryDisk>| -> Vec<_> {
            let names = disk.list("commitlog").unwrap().into_iter();
            names.map(|name| (disk.read(&format!("commitlog/{name}")).unwrap(), name)).collect()
        };
        assert!(self.disks.iter().all(|disk| files(disk) == files(&self.disks[A])));
    }
}

#[test]
fn each_mode_answers_at_its_own_point() {
    // Whether a send is answered while only the master's, or only a slave's, fsync hangs, and
    // while a slave hears nothing.
    let modes = [
        ((true, true), [false, false, false]),
        ((true, false), [true, true, false]),
        ((false, true), [false, true, true]),
        ((false, false), [true, true, true]),
    ];
    for ((sync_acks, sync_flush), expected) in modes {
        let answered = [Some(A), Some(B), None].map(|slow_disk| {
            let mut group = Group::new(sync_acks, sync_flush);
            group.slow_disks.extend(slow_disk);
            group.links.retain(|_, (_, slave)| slow_disk.is_some() || *slave != C);
            let (sent, polled) = (group.send("m"), group.poll("g"));
            let answered = group.is_answered(sent);
            assert!(!group.is_answered(polled), "a consumer saw what is not committed");
            group.finish_syncs();
            assert!(slow_disk.is_none() || group.is_answered(sent) && group.is_answered(polled));
            answered
        });
        assert_eq!(answered, expected, "acks {sync_acks}, flush {sync_flush}");
    }
}

#[test]
fn callers_that_were_answered_together_share_the_next_commit() {
    let mut group = Group::new(true, true);
    // A checkpoint is written at once, with whatever has gathered.
    group.replicas[A].segment_bytes = 1 << 20;
    let mut round = 0;
    // The first send goes alone, and the commit of the other three takes this long.
    let mut answer_three = |group: &mut Group, commit_ms: u64| {
        round += 1;
        group.pass(100);
        group.slow_disks.insert(B);
        (0..4).for_each(|number| _ = group.send(&format!("{round} {number}")));
        let (slave, first) = group.held_syncs.remove(0);
        group.events.push_back((slave, Event::Done(first.run())));
        group.settle();
        group.now_ms += commit_ms;
        group.finish_syncs();
    };
    answer_three(&mut group, 1);
    let early = ["a", "b"].map(|body| group.send(body));
    assert!(!early.iter().any(|caller| group.is_answered(*caller)));
    let third = group.send("c");
    assert!(early.iter().chain([&third]).all(|caller| group.is_answered(*caller)));

    // Those that do not come back hold up the others only briefly, and on fast disks not at all.
    for (commit_ms, wait_ms) in [(0, None), (1, Some(3)), (9, Some(4))] {
        answer_three(&mut group, commit_ms);
        let alone = group.send(&format!("alone {commit_ms}"));
        let now = Now { steady_ms: group.now_ms, unix_ms: group.now_ms };
        assert_eq!(group.replicas[A].wake_in_ms(now), wait_ms);
        assert_eq!(group.is_answered(alone), wait_ms.is_none());
        group.now_ms += wait_ms.unwrap_or(0);
        group.events.push_back((A, Event::Cancel(0)));
        group.settle();
        assert!(group.is_answered(alone));
    }
}

#[test]
fn a_pull_of_committed_messages_waits_for_no_commit_and_tells_of_none() {
    let mut group = Group::new(true, true);
    group.send("one");
    group.send("two");
    group.slow_disks.insert(B);
    group.send("uncommitted");
    let mut pull = |max_messages| {
        let (from, filter) = (Slot { queue: 0, offset: 0 }, Some(FilterText::All));
        let pull = Pull { from, max_messages, filter, client: None, wait_ms: 0, ..Pull::default() };
        let request = GroupRequest::Queue(QueueRequest::Pull(pull));
        group.ask(Request::Group { topic: "t".into(), group: String::new(), request })
    };
    let pulls = [pull(2), pull(3)];
    let seen = |group: &Group| {
        pulls.map(|caller| match group.answers.get(&caller)? {
            Ok(Reply::Classic(ClassicReply::Pulled(it))) => Some((it.messages.len(), it.end)),
            other => panic!("{other:?}"),
        })
    };
    assert_eq!(seen(&group), [Some((2, 2)), None]);
    group.finish_syncs();
    assert_eq!(seen(&group), [Some((2, 2)), Some((3, 3))]);
}

#[test]
fn an_idle_master_notices_that_its_disk_hangs() {
    let mut group = Group::new(true, true);
    let stalled_ms = |group: &Group| {
        group.replicas[A].status(Now { steady_ms: group.now_ms, unix_ms: 0 }).stalled_ms
    };
    group.pass(3000);
    assert_eq!(stalled_ms(&group), Some(0));
    group.slow_disks.insert(A);
    group.pass(3000);
    assert!(stalled_ms(&group) >= Some(2000));
}

#[test]
fn an_answered_send_outlives_a_power_cut_of_every_machine() {
    let mut group = Group::new(true, true);
    let sent = group.send("answered");
    group.slow_disks.extend([A, B, C]);
    let unsynced = group.send("unanswered");
    assert!(group.is_answered(sent) && !group.is_answered(unsynced));
    [A, B, C].into_iter().for_each(|index| group.power_cut(index));
    group.elect(C, &[A, B, C]);
    assert_eq!(group.read("g"), ["answered"]);
    group.assert_logs_equal();
}

#[test]
fn mastership_moves_back_and_forth_with_an_unreplicated_tail_each_time() {
    let mut group = Group::new(true, true);
    let mut kept = Vec::new();
    for (round, (old, new)) in [(A, B), (B, A), (A, B), (B, A)].into_iter().enumerate() {
        for number in 0..10 * (round % 2) {
            kept.push(format!("kept {round} {number}"));
            group.send(kept.last().unwrap());
        }
        group.links.clear();
        let lost: Vec<_> =
            (0..20).map(|number| group.send(&format!("lost {round} {number}"))).collect();
        group.elect(new, &[new, C]);
        group.elect(new, &[old, new, C]);
        assert!(!lost.iter().any(|caller| group.is_answered(*caller)));
        assert_eq!(group.read(&format!("audit {round}")), kept);
        group.assert_logs_equal();
    }
}

#[test]
fn a_master_without_slaves_stores_nothing_and_says_why() {
    let mut group = Group::new(false, false);
    group.links.clear();
    group.pass(1100);
    let refused = group.send("refused");
    group.pass(600);
    assert!(
        matches!(&group.answers[&refused], Err(Denial::Blocked(why)) if why.contains("min-in-sync"))
    );
    group.elect(A, &[A, B, C]);
    assert!(group.read("g").is_empty());
}

#[test]
fn a_seeded_slave_takes_over_with_the_leases_of_its_master() {
    let mut group = Group::new(true, true);
    (0..200).for_each(|number| _ = group.send(&format!("leased {number}")));
    assert_eq!(group.read("g").len(), 200);
    (0..2000).for_each(|number| _ = group.send(&format!("waiting {number}")));
    group.replace_disk(C, MemoryDisk::default());
    group.elect(A, &[A, B, C]);
    let snapshot_of =
        |index: usize| group.replicas[index].store().snapshot_loader()().unwrap().unwrap();
    assert!(snapshot_of(C).state == snapshot_of(A).state);
    group.elect(C, &[A, B, C]);
    assert_eq!(group.read("g").first().unwrap(), "waiting 0");
    group.assert_logs_equal();
}

/// Says who then reports a mismatch, and how many topics every replica ends up with.
fn after_a_stray_topic_in_the_state_of(victim: usize) -> (Vec<String>, usize) {
    let mut group = Group::new(true, true);
    group.pass(200);
    let known = group.replicas[victim].state().topics().next().unwrap().1.clone();
    let definition = TopicDefinition { name: "stray".into(), ..known };
    let logged = Logged {
        at: Location { position: 0, length: 0 },
        epoch: 1,
        time_ms: group.now_ms,
        log_ms: Some(group.now_ms),
    };
    group.replicas[victim]
        .ledger
        .state
        .apply(Record::TopicDefined { topic: 1, definition }, logged);
    (0..200).for_each(|number| _ = group.send(&number.to_string()));
    group.pass(300);

    let caller = group.ask(Request::Survey);
    let Some(Ok(Reply::Survey(survey))) = group.answers.remove(&caller) else {
        panic!("no survey")
    };
    group.power_cut(B);
    group.elect(A, &[A, B, C]);
    let state_of = |index: usize| group.replicas[index].state().freeze().encode();
    assert!(state_of(B) == state_of(A) && state_of(C) == state_of(A));
    let differed = survey.replicas.into_iter().filter(|it| it.state_mismatches > 0);
    (differed.map(|it| it.broker).collect(), group.replicas[A].state().topics().count())
}

#[test]
fn a_slave_whose_state_differs_is_found_out_and_mended_for_good() {
    assert_eq!(after_a_stray_topic_in_the_state_of(B), (vec!["b1".into()], 1));
}

#[test]
fn a_master_whose_state_differs_is_reported_by_every_slave_and_followed() {
    assert_eq!(after_a_stray_topic_in_the_state_of(A), (vec!["b1".into(), "b2".into()], 2));
}

fn bytes_in(disk: &MemoryDisk, folder: &str) -> usize {
    use gimbal_store::Disk;
    let read = |name| disk.read(&format!("{folder}/{name}")).unwrap().unwrap().len();
    disk.list(folder).unwrap().into_iter().map(read).sum()
}

#[test]
fn every_replica_stays_within_the_retention_size_and_one_that_was_away_starts_over() {
    const LIMIT: usize = 128 << 10;
    let mut group =
        Group::keeping(Retention { age_ms: u64::MAX, bytes: Some(LIMIT as u64) }, true, true);
    group.send("first");
    group.links.clear();
    group.elect(A, &[A, B]);
    let body = |number| format!("{number:01000}");
    for number in 0..400 {
        group.send(&body(number));
        for disk in &group.disks {
            let folders = ["commitlog", "index", "lookup", "snapshots"];
            let sizes = folders.map(|folder| bytes_in(disk, folder));
            assert!(sizes.iter().sum::<usize>() <= LIMIT, "{sizes:?} after {number}");
        }
    }
    group.elect(A, &[A, B, C]);
    group.power_cut(C);
    assert!(!group.replicas[C].store().identity().lost_synced_data);
    group.elect(C, &[A, B, C]);
    assert_eq!(bytes_in(&group.disks[C], "superseded"), 0);
    // A receive would write to a log that is full, and so expire more of it.
    let request = TopicRequest::ListMessages {
        from_ms: 0,
        until_ms: u64::MAX,
        browse: gimbal_delivery::Browse::From(0),
        limit: 1000,
    };
    let caller = group.ask(Request::Topic { topic: "t".into(), request });
    let Some(Ok(Reply::Found(found))) = group.answers.remove(&caller) else { panic!("no list") };
    let number = |record| String::from_utf8(StoredRecord::parse(record).unwrap().content.into());
    let kept = found.iter().map(|it| number(&it.stored.record).unwrap().parse().unwrap());
    assert_eq!(kept.collect::<Vec<usize>>(), Vec::from_iter(400 - found.len()..400));
    assert!(found.len() > 20, "only {} are kept", found.len());
}

#[test]
fn a_quiet_log_keeps_a_message_for_its_retention_and_little_longer() {
    let mut group = Group::keeping(Retention { age_ms: 16_000, bytes: None }, true, true);
    group.send(&"m".repeat(10_000));
    group.pass(15_900);
    assert_eq!(group.replicas[A].state().summary(0).expired_unread, 0);
    group.pass(2500);
    assert_eq!(group.replicas[A].state().summary(0).expired_unread, 1);
    assert!(group.disks.iter().all(|disk| bytes_in(disk, "commitlog") < 1000));
}

#[test]
fn a_clock_that_leaps_ahead_expires_nothing_if_it_is_soon_put_right() {
    let mut group = Group::keeping(Retention { age_ms: 16_000, bytes: None }, true, true);
    group.send("kept");
    group.clock_ahead_ms = 1_000_000;
    group.pass(1500);
    group.clock_ahead_ms = 0;
    group.pass(3000);
    assert_eq!(group.read("g"), ["kept"]);
}

#[test]
fn a_message_from_a_clock_that_leapt_expires_with_the_next() {
    let mut group = Group::keeping(Retention { age_ms: 16_000, bytes: None }, true, true);
    // Each leap lasts long enough to be trusted.
    group.clock_ahead_ms = 1_000_000;
    group.pass(11_000);
    group.send(&"early".repeat(200));
    group.pass(500);
    group.clock_ahead_ms = 0;
    group.pass(11_000);
    group.send(&"later".repeat(200));
    group.pass(15_000);
    assert_eq!(group.replicas[A].state().summary(0).expired_unread, 0);
    group.pass(5000);
    assert_eq!(group.replicas[A].state().summary(0).expired_unread, 2);
}

#[test]
fn a_segment_that_begins_with_a_time_to_come_still_ends() {
    let mut group = Group::keeping(Retention { age_ms: 16_000, bytes: None }, true, true);
    group.clock_ahead_ms = 1_000_000;
    group.pass(11_000);
    group.clock_ahead_ms = 0;
    // Just before the correction is trusted.
    group.pass(9500);
    group.send("early");
    group.pass(2000);
    group.send("later");
    group.pass(20_000);
    assert_eq!(group.replicas[A].state().summary(0).expired_unread, 2);
}

#[test]
fn a_group_that_settles_nothing_does_not_push_out_recent_messages() {
    let mut group =
        Group::keeping(Retention { age_ms: u64::MAX, bytes: Some(128 << 10) }, true, true);
    for sent in 1..=150 {
        group.send(&format!("{sent:01000}"));
        group.poll("failing");
        group.pass(100);
        let request = TopicRequest::ListMessages {
            from_ms: 0,
            until_ms: u64::MAX,
            browse: gimbal_delivery::Browse::From(0),
            limit: 1000,
        };
        let caller = group.ask(Request::Topic { topic: "t".into(), request });
        let Some(Ok(Reply::Found(kept))) = group.answers.remove(&caller) else { panic!("no list") };
        assert!(kept.len() >= sent.min(8), "{} of {sent} are kept", kept.len());
    }
    assert!(group.replicas[A].state().retained_from() > 0);
}
