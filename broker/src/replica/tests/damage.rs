//! The same damage on every replica.

use gimbal_delivery::Half;
use gimbal_store::Disk;
use gimbal_store::record::{LostPlace, Marks};

use super::*;

const FOR_16_S: Retention = Retention { age_ms: 16_000, bytes: None };

/// How much of the log around a message is overwritten.
#[derive(Clone, Copy, Debug)]
enum Extent {
    OneByte,
    WholeBatch,
}

const EXTENTS: [Extent; 2] = [Extent::OneByte, Extent::WholeBatch];

impl Group {
    fn send_with(&mut self, body: &str, key: u64, delay_ms: u64) {
        let (content, marks) = (body.to_owned().into(), Marks { key, tag: 0 });
        self.send_one(Outgoing { content, marks, delay_ms, ..Outgoing::default() });
    }

    /// Damages the first copy of this body, which snapshots cover by then, and restarts everything.
    fn damage(&mut self, body: &str, extent: Extent, victims: &[usize]) {
        self.fill(40);
        self.overwrite(body, extent, victims);
        [A, B, C].into_iter().for_each(|index| self.power_cut(index));
        self.elect(A, &[A, B, C]);
    }

    fn fill(&mut self, records: usize) {
        (0..records).for_each(|_| _ = self.ask(Request::DefineTopic(self.next_filler())));
        self.pass(200);
    }

    fn overwrite(&mut self, body: &str, extent: Extent, victims: &[usize]) {
        for &index in victims {
            let disk = self.disks[index].clone();
            let found = disk.list("commitlog").unwrap().into_iter().find_map(|name| {
                let path = format!("commitlog/{name}");
                let bytes = disk.read(&path).unwrap().unwrap();
                Some((path, bytes.windows(body.len()).position(|it| it == body.as_bytes())?))
            });
            let (path, offset) = found.unwrap();
            let (start, length) = match extent {
                Extent::OneByte => (offset + 1, 1),
                Extent::WholeBatch => (offset - 70, 70 + body.len()),
            };
            let file = disk.open(&path).unwrap();
            file.write_at(start as u64, &vec![b'?'; length]).and_then(|()| file.sync()).unwrap();
        }
    }

    fn next_filler(&self) -> TopicDefinition {
        let name = format!("{:0200}", self.last_id);
        TopicDefinition { name, revision: 1, queues: 1, ..Default::default() }
    }

    fn losses(&self, index: usize) -> Vec<LostPlace> {
        self.replicas[index].state().recent_losses().map(|loss| loss.place).collect()
    }

    /// Acknowledges what it reads.
    pub(super) fn consume(&mut self, group: &str) -> Vec<String> {
        let mut bodies = Vec::new();
        loop {
            let caller = self.poll(group);
            self.pass(200);
            let Some(Ok(Reply::Received(got))) = self.answers.remove(&caller) else { panic!() };
            if got.is_empty() {
                return bodies;
            }
            let contents =
                got.iter().map(|it| StoredRecord::parse(&it.stored.record).unwrap().content);
            bodies.extend(contents.map(|content| String::from_utf8(content.into()).unwrap()));
            let request = GroupRequest::Ack(got.iter().map(|it| it.handle).collect());
            self.ask(Request::Group { topic: "t".into(), group: group.into(), request });
        }
    }

    fn assert_mended(&mut self) {
        self.pass(70_000);
        assert!(self.replicas.iter().all(|replica| replica.store().damaged().len() == 0));
        self.assert_logs_equal();
        assert!(self.replicas.iter().all(|replica| replica.ledger.digests.mismatches == 0));
    }
}

#[test]
fn a_lost_timer_stops_neither_the_others_nor_retention() {
    for extent in EXTENTS {
        let mut group = Group::keeping(FOR_16_S, true, true);
        group.send_with("victim", 0, 2000);
        group.send_with("later", 0, 2100);
        group.damage("victim", extent, &[A, B, C]);
        group.pass(6000);
        assert_eq!(group.consume("g"), ["later"], "{extent:?}");
        assert!(matches!(group.losses(B)[..], [LostPlace::Delayed { .. }]));
        group.pass(25_000);
        assert!(group.replicas[A].store().start() > 0);
    }
}

#[test]
fn a_key_goes_on_behind_a_lost_message_and_a_new_replica_is_seeded_past_it() {
    for extent in EXTENTS {
        let mut group = Group::new(true, true);
        for body in ["victim", "second", "third"] {
            group.send_with(body, 7, 0);
        }
        group.poll("has it out");
        group.damage("victim", extent, &[A, B, C]);
        group.replace_disk(C, MemoryDisk::default());
        group.pass(6000);
        group.elect(A, &[A, B, C]);
        group.assert_mended();
        group.elect(C, &[A, B, C]);
        assert_eq!(
            group.losses(C),
            [LostPlace::Queued(Slot { queue: 0, offset: 0 })],
            "{extent:?}"
        );
        for name in ["has it out", "comes later"] {
            assert_eq!(group.consume(name), ["second", "third"]);
        }

        let (from, filter) = (Slot::default(), Some(FilterText::All));
        let pull =
            Pull { from, max_messages: 9, filter, client: None, wait_ms: 0, ..Pull::default() };
        let request = GroupRequest::Queue(QueueRequest::Pull(pull));
        let pulled = group.ask(Request::Group { topic: "t".into(), group: String::new(), request });
        let request = TopicRequest::ListMessages {
            from_ms: 0,
            until_ms: u64::MAX,
            browse: gimbal_delivery::Browse::From(0),
            limit: 9,
        };
        let listed = group.ask(Request::Topic { topic: "t".into(), request });
        group.pass(200);
        assert!(matches!(&group.answers[&pulled],
            Ok(Reply::Classic(ClassicReply::Pulled(it))) if (it.messages.len(), it.next) == (2, 3)));
        assert!(matches!(&group.answers[&listed], Ok(Reply::Found(found)) if found.len() == 2));
        assert_eq!(group.replicas[C].state().summary(0).lost_messages, 1);
    }
}

#[test]
fn expiry_passes_over_a_lost_follower_and_a_lost_half_message() {
    let mut group = Group::keeping(FOR_16_S, true, true);
    for body in ["first", "victim", "third"] {
        group.send_with(body, 7, 0);
    }
    let messages = vec![Outgoing { content: "half".into(), ..Outgoing::default() }];
    let half = Some(Half { producer: 1, by_group: false, first_check_ms: None });
    let request = TopicRequest::Send { messages, half, sequence: None, created: 0, spot: false };
    group.ask(Request::Topic { topic: "t".into(), request });
    group.poll("g");
    group.damage("victim", Extent::OneByte, &[A, B, C]);
    group.damage("half", Extent::OneByte, &[A, B, C]);
    group.pass(25_000);
    let state = group.replicas[A].state();
    assert!(state.retained_from() > 0);
    assert_eq!((state.summary(0).lost_messages, state.summary(0).undecided_transactions), (2, 0));
    let request = TopicRequest::ListDeadLetters { from: 0 };
    let listed = group.ask(Request::Topic { topic: "%DLQ%g".into(), request });
    group.pass(200);
    assert!(
        matches!(&group.answers[&listed], Ok(Reply::DeadLetters { letters, .. }) if letters.len() == 2)
    );
}

#[test]
fn a_silent_replica_is_waited_for_while_other_timers_fire_but_not_for_good() {
    for returns in [true, false] {
        let mut group = Group::new(true, true);
        group.send_with("victim", 0, 2000);
        group.send_with("later", 0, 2100);
        group.silent.insert(C);
        group.damage("victim", Extent::OneByte, &[A, B]);
        group.pass(10_000);
        assert_eq!(group.consume("g"), ["later"]);
        assert!(group.losses(A).is_empty());
        if returns {
            group.silent.clear();
            group.pass(5000);
            assert_eq!(group.consume("g"), ["victim"]);
        } else {
            // For as long as it follows the master, it may yet answer.
            group.pass(15 * 60_000);
            assert!(group.losses(A).is_empty());
            group.elect(A, &[A, B]);
            group.pass(15 * 60_000 + 5000);
        }
        assert_eq!(group.losses(B).len(), usize::from(!returns));
    }
}

#[test]
fn a_second_loss_in_one_batch_is_logged_too() {
    let mut group = Group::new(true, true);
    let delayed = |body: &'static str| Outgoing {
        content: body.into(),
        fingerprint: [body.len() as u8; 16],
        delay_ms: 200_000,
        ..Outgoing::default()
    };
    let messages = ["first hit", "second hit", "spared"].map(delayed).into();
    let request =
        TopicRequest::Send { messages, half: None, sequence: None, created: 0, spot: false };
    group.ask(Request::Topic { topic: "t".into(), request });
    group.damage("first hit", Extent::OneByte, &[A, B, C]);
    group.assert_mended();
    assert_eq!(group.losses(A).len(), 1);
    group.overwrite("second hit", Extent::OneByte, &[A, B, C]);
    group.pass(140_000);
    assert_eq!(group.consume("g"), ["spared"]);
    assert_eq!((group.losses(B).len(), group.replicas[B].state().summary(0).timers), (2, 0));
}

#[test]
fn damage_that_a_replica_mends_leaves_timers_in_order() {
    let mut group = Group::new(true, true);
    let bodies = ["first", "second", "third"];
    bodies.into_iter().for_each(|body| group.send_with(body, 7, 30_000));
    group.damage("first", Extent::OneByte, &[]);
    // The scrub has passed by then, so it is the timer that finds the damage.
    group.pass(20_000);
    group.overwrite("first", Extent::OneByte, &[A]);
    group.pass(15_000);
    assert_eq!(group.consume("g"), bodies);
}

#[test]
fn damage_that_stays_keeps_no_other_from_being_mended() {
    let mut group = Group::new(true, true);
    let bodies = Vec::from_iter((0..20).map(|number| format!("victim {number:02}")));
    for body in &bodies {
        group.send(body);
        group.fill(3);
    }
    group.silent.insert(C);
    bodies[..19].iter().for_each(|body| group.overwrite(body, Extent::OneByte, &[A, B]));
    group.overwrite(&bodies[19], Extent::OneByte, &[A]);
    group.pass(150_000);
    assert_eq!(group.replicas[A].store().damaged().len(), 19);
}

#[test]
fn a_master_that_lacks_a_broker_waits_for_it_to_register() {
    let mut group = Group::new(true, true);
    group.send("victim");
    group.silent.extend([B, C]);
    group.damage("victim", Extent::OneByte, &[A]);
    group.unregistered.extend([B, C]);
    group.elect(A, &[A]);
    group.pass(10_000);
    assert_eq!(group.replicas[A].store().damaged().len(), 1);
}

#[test]
fn a_master_that_is_alone_rebuilds_records_that_no_snapshot_covers() {
    let mut group = Group::new(true, true);
    group.replicas[A].segment_bytes = 1 << 20;
    ["before", "victim", "after"].into_iter().for_each(|body| _ = group.send(body));
    // The master keeps its last batches in memory.
    group.fill(300);
    group.overwrite("victim", Extent::WholeBatch, &[A]);
    [B, C].into_iter().for_each(|index| group.replace_disk(index, MemoryDisk::default()));
    let links = 0..=group.last_id;
    group.events.extend(links.map(|link| (A, Event::Closed(link))));
    group.pass(80_000);
    assert!(group.replicas[A].store().batches_with_losses().next().is_some());
    group.elect(A, &[A, B, C]);
    group.assert_mended();
    group.elect(C, &[A, B, C]);
    assert_eq!(group.consume("g"), ["before", "after"]);
}

impl Group {
    /// Every replica has a rebuilt batch, and a snapshot that covers it.
    fn with_rebuilt_batch() -> Self {
        let mut group = Self::new(true, true);
        ["before", "victim", "after"].into_iter().for_each(|body| _ = group.send(body));
        group.damage("victim", Extent::WholeBatch, &[A, B, C]);
        group.assert_mended();
        group
    }

    fn lose_snapshots(&self, index: usize) {
        let disk = &self.disks[index];
        for name in disk.list("snapshots").unwrap() {
            disk.remove(&format!("snapshots/{name}")).unwrap();
        }
        disk.sync_folder("snapshots").unwrap();
    }

    fn has_in(&self, index: usize, folder: &str, body: &str) -> bool {
        let disk = &self.disks[index];
        disk.list(folder).unwrap().into_iter().any(|name| {
            let bytes = disk.read(&format!("{folder}/{name}")).unwrap().unwrap();
            bytes.windows(body.len()).any(|it| it == body.as_bytes())
        })
    }
}

#[test]
fn a_copy_of_a_rebuilt_batch_counts_only_once_a_snapshot_covers_it() {
    let mut group = Group::with_rebuilt_batch();
    let (rebuilt, _) = group.replicas[A].store().batches_with_losses().next().unwrap();
    group.replace_disk(C, MemoryDisk::default());
    group.seeds_are_lost = true;
    group.elect(A, &[A, B, C]);
    let copy = &group.replicas[C];
    assert_eq!(copy.store().synced(), group.replicas[A].store().written());
    assert_eq!(copy.ledger.progress().synced, rebuilt);
    assert_eq!(copy.status(group.now()).log_end, rebuilt);

    group.power_cut(C);
    let store = group.replicas[C].store();
    assert_eq!((store.written(), store.identity().lost_synced_data), (rebuilt, false));
    assert!(group.has_in(C, "superseded", "after"));
    group.seeds_are_lost = false;
    group.elect(A, &[A, B, C]);
    group.power_cut(C);
    group.elect(C, &[A, B, C]);
    assert_eq!(group.consume("g"), ["before", "after"]);
}

#[test]
fn a_slave_that_gets_too_old_a_snapshot_for_a_rebuilt_batch_asks_again() {
    let mut group = Group::new(true, true);
    group.send("before");
    group.fill(10);
    let old = group.replicas[A].store().snapshot_loader()().unwrap().unwrap();
    group.send("victim");
    group.damage("victim", Extent::WholeBatch, &[A, B, C]);
    group.assert_mended();
    group.replace_disk(C, MemoryDisk::default());
    group.stale_seeds = vec![old.clone(), old];
    group.elect(A, &[A, B, C]);
    group.pass(3000);
    assert!(group.stale_seeds.is_empty());
    group.elect(C, &[A, B, C]);
    assert_eq!(group.consume("g"), ["before"]);
}

#[test]
fn a_log_that_has_lost_the_snapshots_over_a_rebuilt_batch_is_damaged() {
    for loses_checkpoint in [false, true] {
        let mut group = Group::with_rebuilt_batch();
        group.lose_snapshots(C);
        if loses_checkpoint {
            group.disks[C].remove("checkpoint").unwrap();
            group.disks[C].sync_folder("").unwrap();
        }
        group.power_cut(C);
        assert!(group.replicas[C].registration().lost_synced_data);
        assert!(group.has_in(C, "damaged", "after"));
    }
}

#[test]
fn a_master_that_has_lost_the_snapshots_over_a_rebuilt_batch_takes_another_for_a_new_slave() {
    let mut group = Group::with_rebuilt_batch();
    group.lose_snapshots(A);
    group.replace_disk(C, MemoryDisk::default());
    group.events.push_back((C, Event::View(group.view.clone())));
    group.connect(C);
    group.pass(25_000);
    assert_eq!(group.replicas[C].ledger.progress().synced, group.replicas[A].store().written());
}

#[test]
fn a_master_takes_a_snapshot_and_borrows_a_rebuilt_batch_rather_than_lose_more() {
    let mut group = Group::new(true, true);
    group.replicas.iter_mut().for_each(|replica| replica.segment_bytes = 1 << 20);
    ["before", "victim", "neighbour", "after"].into_iter().for_each(|body| _ = group.send(body));
    group.fill(300);
    group.silent.insert(A);
    group.overwrite("victim", Extent::WholeBatch, &[A, B, C]);
    group.overwrite("neighbour", Extent::WholeBatch, &[B, C]);
    group.pass(70_000);
    assert_eq!([A, B].map(|index| group.replicas[index].store().damaged().len()), [0, 1]);

    group.elect(B, &[A, B, C]);
    group.silent.clear();
    group.assert_mended();
    assert!(group.disks[B].list("damaged").unwrap().is_empty(), "it has patched its own log");
    assert_eq!(group.consume("g"), ["before", "neighbour", "after"]);
}

#[test]
fn a_slave_takes_a_snapshot_before_it_borrows_a_rebuilt_batch() {
    let mut group = Group::new(true, true);
    group.replicas.iter_mut().for_each(|replica| replica.segment_bytes = 1 << 20);
    ["before", "victim", "after"].into_iter().for_each(|body| _ = group.send(body));
    group.fill(300);
    group.overwrite("victim", Extent::WholeBatch, &[A, B, C]);
    group.assert_mended();
    [A, B, C].into_iter().for_each(|index| group.power_cut(index));
    group.elect(B, &[A, B, C]);
    assert_eq!(group.consume("g"), ["before", "after"]);
}
