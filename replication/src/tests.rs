use std::sync::Arc;

use bytes::Bytes;
use gimbal_store::record::Record;
use gimbal_store::{EpochStart, LogShape, MemoryDisk, Owner, Room, Snapshot, Space, Store};

use crate::divergence::common_end;
use crate::*;

const A: u64 = 1;
const B: u64 = 2;
const C: u64 = 3;
const OPENING: u64 = 100;

fn node(id: u64) -> Node {
    Node { broker: format!("b{id}"), directory: id, incarnation: id * 10 }
}

fn set(version: u64, members: &[u64]) -> SyncSet {
    let members = members.iter().map(|id| Node { incarnation: 0, ..node(*id) }).collect();
    SyncSet { version, members, min_in_sync: 2, doubted: vec![], observers: vec![] }
}

fn shape(epochs: &[(u32, u64)], end: u64) -> LogShape {
    let epochs = epochs.iter().map(|&(epoch, position)| EpochStart { epoch, position }).collect();
    LogShape { epochs, start: 0, end }
}

/// Master A, whose links are named after their slaves.
struct Rig {
    master: Master,
    local: Progress,
    now: u64,
    out: Vec<Effect>,
}

impl Rig {
    fn new(members: &[u64]) -> Self {
        let local = Progress { written: OPENING, synced: OPENING };
        let master = Master::new(node(A), 5, set(1, members), local, 0);
        Self { master, local, now: 0, out: vec![] }
    }

    fn in_sync(members: &[u64]) -> Self {
        let mut rig = Self::new(members);
        for &slave in &members[1..] {
            rig.connect(slave, 50);
            rig.ack(slave, OPENING, OPENING);
        }
        rig
    }

    fn step(&mut self) {
        self.master.advance(self.local, self.now);
        let read = |range: std::ops::Range<u64>| Some(vec![0; range.count()].into());
        self.master.transmit(false, read, &mut self.out);
    }

    fn connect(&mut self, slave: u64, from: u64) {
        self.master.on_connected(slave, node(slave), LogShape::default(), &mut self.out);
        self.master.on_message(slave, ToMaster::Follow { from }, &mut self.out);
        self.step();
    }

    fn write(&mut self, written: u64, synced: u64) {
        self.local = Progress { written, synced };
        self.step();
    }

    fn ack(&mut self, slave: u64, written: u64, synced: u64) {
        self.master.on_message(slave, ToMaster::Ack(Progress { written, synced }), &mut self.out);
        self.step();
    }

    /// Lets time pass, in which the given slaves keep up.
    fn wait(&mut self, ms: u64, alive: &[u64]) {
        for _ in 0..ms / 100 {
            self.now += 100;
            self.step();
            alive.iter().for_each(|slave| self.ack(*slave, self.local.written, self.local.synced));
        }
    }

    fn proposed(&self) -> Option<Vec<u64>> {
        self.master.proposal().map(|it| it.members.iter().map(|node| node.directory).collect())
    }

    fn decide(&mut self, version: u64, members: &[u64]) {
        self.master.on_sync_set(set(version, members));
        self.step();
    }
}

#[test]
fn each_durability_waits_for_its_own_point() {
    use Durability::*;
    let mut rig = Rig::in_sync(&[A, B, C]);
    rig.write(500, 400);
    rig.ack(B, 500, 500);
    rig.ack(C, 300, 200);
    let reached = [Committed, WrittenEverywhere, SyncedHere, WrittenHere];
    assert_eq!(reached.map(|it| rig.master.reached(it)), [200, 300, 400, 500]);
    rig.ack(C, 500, 500);
    assert_eq!(rig.master.committed(), 400, "the master's own sync counts too");
}

#[test]
fn early_answers_stop_when_nothing_commits_for_a_second() {
    let mut rig = Rig::in_sync(&[A, B]);
    rig.write(200, 200);
    rig.wait(900, &[]);
    rig.write(300, 300);
    assert_eq!(rig.master.reached(Durability::WrittenHere), 300);
    rig.wait(100, &[]);
    assert_eq!(rig.master.reached(Durability::WrittenHere), OPENING);
    assert_eq!(rig.master.stalled_ms(), 1000);
}

#[test]
fn a_group_is_stuck_only_when_a_commit_takes_much_longer_than_the_last() {
    let mut rig = Rig::in_sync(&[A, B]);
    for (end, wait_ms, is_stuck) in
        [(200, 1700, true), (300, 3400, false), (400, 0, false), (500, 1000, true)]
    {
        rig.write(end, end - 100);
        rig.wait(wait_ms, &[B]);
        assert_eq!(rig.master.is_stuck(), is_stuck, "after {wait_ms} ms");
        rig.write(end, end);
        rig.ack(B, end, end);
    }
}

#[test]
fn a_needed_slave_whose_sync_hangs_is_soon_named_and_a_steadily_slow_one_is_not() {
    let mut rig = Rig::in_sync(&[A, B]);
    for (end, is_named) in [(200, true), (300, false)] {
        rig.write(end, end);
        for sync_ms in (100..=1700).step_by(100) {
            rig.master.on_message(B, ToMaster::SyncTime(sync_ms), &mut rig.out);
            rig.wait(100, &[]);
        }
        assert_eq!(matches!(rig.master.blocker(), Some(Blocker::TooFew { .. })), is_named);
        rig.ack(B, end, end);
        assert_eq!(rig.master.blocker(), None);
    }
}

#[test]
fn nobody_is_dropped_for_a_member_that_has_not_shown_up() {
    let mut rig = Rig::new(&[A, B, C]);
    rig.connect(B, 50);
    rig.master.on_closed(B);
    rig.wait(2000, &[]);
    assert_eq!(rig.proposed(), None);
}

#[test]
fn a_broker_s_old_directory_is_dropped_as_soon_as_its_new_one_connects() {
    let mut rig = Rig::new(&[A, B, C]);
    rig.connect(B, 50);
    assert_eq!(rig.proposed(), None);
    rig.master.on_connected(C, Node { directory: 9, ..node(C) }, shape(&[], 0), &mut rig.out);
    rig.step();
    assert_eq!(rig.proposed(), Some(vec![A, B]));
}

#[test]
fn a_stalled_member_is_awaited_until_the_controller_drops_it() {
    let mut rig = Rig::in_sync(&[A, B, C]);
    rig.write(200, 200);
    rig.wait(500, &[B]);
    assert_eq!((rig.proposed(), rig.master.blocker()), (None, None));
    rig.wait(5000, &[B]);
    assert_eq!(rig.proposed(), Some(vec![A, B]));
    assert!(matches!(rig.master.blocker(), Some(Blocker::AwaitingDrop { .. })));
    assert_eq!(rig.master.committed(), OPENING);
    rig.decide(2, &[A, B]);
    assert_eq!((rig.master.committed(), rig.master.blocker()), (200, None));
}

#[test]
fn the_set_never_shrinks_below_its_minimum_but_a_member_can_be_replaced() {
    let mut rig = Rig::in_sync(&[A, B]);
    rig.write(200, 200);
    rig.master.on_closed(B);
    rig.wait(2000, &[]);
    assert_eq!(rig.proposed(), None);
    assert!(matches!(rig.master.blocker(), Some(Blocker::TooFew { answering: 1, needed: 2, .. })));
    rig.connect(C, 50);
    rig.ack(C, 200, 200);
    assert_eq!((rig.proposed(), rig.master.committed()), (Some(vec![A, C]), OPENING));
    rig.decide(2, &[A, C]);
    assert_eq!(rig.master.committed(), 200);
}

#[test]
fn a_slow_slave_may_take_the_place_of_a_full_one() {
    let mut rig = Rig::in_sync(&[A, B]);
    rig.master.on_connected(C, node(C), LogShape::default(), &mut rig.out);
    rig.master.on_message(C, ToMaster::SyncTime(1700), &mut rig.out);
    rig.master.on_message(C, ToMaster::Follow { from: OPENING }, &mut rig.out);
    rig.wait(1000, &[B, C]);
    assert_eq!(rig.proposed(), None);

    let space = Space { room: Room::Upkeep, has_plenty: false, ..Space::default() };
    let full = Condition { space, ..Condition::default() };
    rig.master.on_message(B, ToMaster::Condition(full), &mut rig.out);
    rig.wait(1000, &[B, C]);
    assert_eq!(rig.proposed(), Some(vec![A, B, C]));
    rig.decide(2, &[A, B, C]);
    assert_eq!(rig.proposed(), Some(vec![A, C]));
}

#[test]
fn a_join_whose_reply_is_lost_keeps_the_joiner_awaited() {
    let mut rig = Rig::in_sync(&[A, C]);
    rig.connect(B, 50);
    rig.ack(B, OPENING, OPENING);
    assert_eq!(rig.proposed(), Some(vec![A, C, B]));
    rig.master.on_closed(B);
    rig.write(200, 200);
    rig.wait(20_000, &[C]);
    assert_eq!(rig.master.reached(Durability::WrittenEverywhere), OPENING);
    assert_eq!(rig.master.committed(), OPENING);
    rig.decide(2, &[A, C]);
    assert_eq!(rig.master.committed(), 200);
}

#[test]
fn a_slave_joins_only_with_all_that_was_committed_or_answered() {
    let mut rig = Rig::in_sync(&[A, B]);
    rig.connect(C, 50);
    rig.ack(C, OPENING, 50);
    assert_eq!(rig.proposed(), None, "it lacks the opening record");
    rig.write(400, 300);
    rig.ack(B, 400, 300);
    rig.ack(C, 200, 200);
    rig.write(600, 600);
    rig.ack(B, 600, 600);
    assert_eq!(rig.master.committed(), 300, "it is close, so the target stops moving");
    rig.ack(C, 300, 300);
    assert_eq!(rig.proposed(), None, "it lacks sends that were answered as written everywhere");
    rig.ack(C, 400, 300);
    assert_eq!(rig.proposed(), Some(vec![A, B, C]));
}

#[test]
fn a_new_master_gives_members_a_second_to_connect() {
    let mut rig = Rig::new(&[A, B, C]);
    rig.connect(B, 50);
    rig.wait(900, &[B]);
    assert_eq!((rig.proposed(), rig.master.committed()), (None, 0));
    rig.wait(100, &[B]);
    assert_eq!(rig.proposed(), Some(vec![A, B]));
}

#[test]
fn a_restarted_member_is_vouched_for_once_it_has_everything() {
    let mut rig = Rig::in_sync(&[A, B]);
    rig.master.on_sync_set(SyncSet { doubted: vec![node(B)], ..set(1, &[A, B]) });
    rig.connect(B, 50);
    assert_eq!(rig.proposed(), None);
    rig.ack(B, OPENING, OPENING);
    assert!(rig.master.proposal().unwrap().members.contains(&node(B)));
}

#[test]
fn a_master_that_was_paused_blames_no_slave() {
    let mut rig = Rig::in_sync(&[A, B, C]);
    rig.now += 5000;
    rig.ack(B, OPENING, OPENING);
    assert_eq!((rig.proposed(), rig.master.blocker()), (None, None));
}

#[test]
fn an_acknowledgement_beyond_what_was_sent_is_refused() {
    let mut rig = Rig::in_sync(&[A, B]);
    rig.ack(B, 200, 200);
    assert!(rig.out.contains(&Effect::Close(B, Fault::AckBeyondSent)));
    rig.connect(B, 200);
    rig.write(200, 200);
    assert_eq!(rig.master.committed(), OPENING);
}

#[test]
fn logs_part_where_their_newest_shared_epoch_first_ends() {
    let cases = [
        (shape(&[], 0), shape(&[(1, 0)], 90), 0),
        (shape(&[(1, 0)], 50), shape(&[(1, 0)], 90), 50),
        (shape(&[(1, 0)], 90), shape(&[(1, 0), (2, 60)], 200), 60),
        (shape(&[(1, 0), (3, 40)], 90), shape(&[(1, 0), (2, 60), (4, 70)], 80), 40),
        (shape(&[(1, 0), (2, 60), (5, 65)], 90), shape(&[(1, 0), (2, 60), (4, 70)], 80), 65),
        (shape(&[(1, 0)], 50), shape(&[(2, 0)], 90), 0),
    ];
    for (one, other, expected) in cases {
        let ends = [common_end(&one, &other), common_end(&other, &one)];
        assert_eq!(ends.map(|end| end.unwrap_or(0)), [expected; 2]);
    }
}

#[test]
fn an_epoch_that_begins_in_two_places_is_not_shared() {
    let (stale, real) = (shape(&[(1, 0), (2, 100)], 160), shape(&[(1, 0), (2, 130)], 900));
    assert_eq!([common_end(&stale, &real), common_end(&real, &stale)], [Some(100); 2]);
    let expired = LogShape { start: 140, ..shape(&[(2, 140)], 900) };
    assert_eq!(common_end(&stale, &expired), Some(160));
}

#[test]
fn a_slave_keeps_what_it_knows_committed() {
    let welcome = ToSlave::Welcome(shape(&[(1, 0), (2, 60)], 200));
    let result = Slave::new(0).on_message(welcome, || (shape(&[(1, 0)], 90), 70), 0, &mut vec![]);
    assert_eq!(result, Err(Fault::WouldDropCommitted { cut: 60, committed: 70 }));
}

#[test]
fn a_slave_finds_the_batches_however_the_bytes_are_cut() {
    let owner = Owner { broker: "b1".into(), replica_group: "g1".into(), new_directory: 1 };
    let mut store = Store::open(Arc::new(MemoryDisk::default()), owner, 1 << 20).unwrap();
    store.registered(1, 1).unwrap();
    let (mut log, mut ends) = (Vec::new(), Vec::new());
    for size in 0..50 {
        store.stage(
            &Record::EpochOpened { master: "m".repeat(size * 3) },
            &[],
            gimbal_store::Times { wall_ms: 0, log_ms: 0 },
        );
        store.flush().unwrap();
        log.extend_from_slice(&store.read(log.len() as u64..store.written()).unwrap());
        ends.push(store.written());
    }
    let feed = |log: &[u8], seed| {
        let (mut random, mut rest) = (fastrand::Rng::with_seed(seed), Bytes::from(log.to_vec()));
        let (mut slave, mut steps) = (Slave::new(0), Vec::new());
        slave.on_message(ToSlave::Welcome(store.shape()), Default::default, 0, &mut steps)?;
        while !rest.is_empty() {
            let position = (log.len() - rest.len()) as u64;
            let bytes = rest.split_to(random.usize(1..=rest.len().min(300)));
            let data = ToSlave::Data { position, committed: 0, report_written: false, bytes };
            slave.on_message(data, Default::default, 0, &mut steps)?;
        }
        let end = |step| if let Step::Append(batch) = step { Some(batch.end()) } else { None };
        Ok(steps.into_iter().filter_map(end).collect::<Vec<_>>())
    };
    (0..50).for_each(|seed| assert_eq!(feed(&log, seed), Ok(ends.clone()), "seed {seed}"));
    log[ends[9] as usize + 45] ^= 1;
    assert!(matches!(feed(&log, 0), Err(Fault::BadBatch(position, _)) if position == ends[9]));
}

#[test]
fn an_empty_slave_gets_the_snapshot_before_the_log() {
    let snapshot = Snapshot {
        format: 2,
        epoch: 5,
        position: 70,
        retained_from: 0,
        state: vec![7; 5 << 20].into(),
    };
    let mut rig = Rig::new(&[A, B]);
    rig.connect(C, 0);
    assert_eq!(rig.out.pop(), Some(Effect::LoadSeed(C)));
    rig.master.seed(C, Some((0, snapshot.encode().into())), &mut rig.out);
    let (mut slave, mut steps) = (Slave::new(0), Vec::new());
    for effect in rig.out.drain(..) {
        let Effect::Send(C, message) = effect else { panic!("{effect:?}") };
        slave.on_message(message, Default::default, 0, &mut steps).unwrap();
    }
    assert!(matches!(&steps[..], [_, Step::Seed(got)] if got.state == snapshot.state));
    rig.step();
    assert!(matches!(rig.out[..], [Effect::Send(C, ToSlave::Data { position: 0, .. })]));
}
