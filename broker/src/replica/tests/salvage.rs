//! A sector of a log that has no other copy is lost while its broker is down.

use gimbal_delivery::{Decision, Half};
use gimbal_store::record::{GroupDefinition, Marks, OnExhausted, Policy, Ticket};
use gimbal_store::{Disk, inspect};

use super::*;
use crate::salvage::{open_patiently, open_sole_copy};

const SECTOR_BYTES: u64 = 512;

/// A stopped broker's disk, and what was done before.
struct History {
    disk: MemoryDisk,
    /// Each body with its key, which is 0 for none.
    sent: Vec<(String, u64)>,
    acknowledged: BTreeSet<String>,
    /// The topic and the group are defined before this.
    defined_by: Position,
}

fn alone() -> Group {
    let mut group = Group::new(true, true);
    group.min_in_sync = 1;
    group.unregistered.extend([B, C]);
    group.elect(A, &[A]);
    group
}

fn to_topic(request: TopicRequest) -> Request {
    Request::Topic { topic: "t".into(), request }
}

fn history(seed: u64, segment_bytes: u64) -> History {
    let (mut random, mut group) = (fastrand::Rng::with_seed(seed), alone());
    group.replicas[A].segment_bytes = segment_bytes;
    group.poll("g");
    group.pass(200);
    let defined_by = group.replicas[A].store().written();
    let (mut sent, mut acknowledged) = (Vec::new(), BTreeSet::new());
    for step in 0..40 {
        let mut message = |key: u64, delay_ms| {
            let number = sent.len();
            let body = format!("<{number:03}{}>", "x".repeat(number * 37 % 150));
            sent.push((body.clone(), key));
            let (marks, fingerprint) = (Marks { key, tag: 0 }, [number as u8 + 1; 16]);
            Outgoing { content: body.into(), marks, fingerprint, delay_ms, ..Outgoing::default() }
        };
        let send = |messages, half| {
            to_topic(TopicRequest::Send { messages, half, sequence: None, created: 0, spot: false })
        };
        match random.u8(..10) {
            0..5 => {
                let messages = (0..random.u8(1..6)).map(|_| message(random.u64(..3), 0)).collect();
                group.ask(send(messages, None));
            }
            5 => _ = group.ask(send(vec![message(0, random.u64(1..6000))], None)),
            6 => {
                let half = Half { producer: 1, by_group: false, first_check_ms: None };
                group.ask(send(vec![message(0, 0)], Some(half)));
                group.pass(100);
                group.commit_all();
            }
            _ => {
                let caller = group.poll("g");
                group.pass(100);
                let Some(Ok(Reply::Received(got))) = group.answers.remove(&caller) else {
                    panic!()
                };
                // The rest stays out, and its keys' followers wait.
                let done = &got[..random.usize(..=got.len())];
                let body = |record| StoredRecord::parse(record).unwrap().content.into();
                acknowledged.extend(
                    done.iter().map(|it| String::from_utf8(body(&it.stored.record)).unwrap()),
                );
                let request = GroupRequest::Ack(done.iter().map(|it| it.handle).collect());
                group.ask(Request::Group { topic: "t".into(), group: "g".into(), request });
            }
        }
        group.pass(100);
        // In the middle of a segment, as after an expiry.
        if step == 25 && seed % 2 == 1 {
            group.replicas[A].ledger.freeze();
        }
    }
    group.pass(100);
    group.replicas[A].ledger.store.close().unwrap();
    let disk = group.disks[A].after_power_cut(|_| 0..0);
    History { disk, sent, acknowledged, defined_by }
}

impl Group {
    /// Returns once there is no half message, whatever its ticket.
    fn commit_all(&mut self) {
        let tickets = (1..=self.epoch).flat_map(|epoch| {
            let opening = Ticket::opening(epoch).0;
            (opening..opening + 60).map(Ticket)
        });
        for ticket in tickets {
            if self.replicas[A].state().summary(0).undecided_transactions == 0 {
                return;
            }
            let (decision, by_operator) = (Decision::Commit, true);
            self.ask(to_topic(TopicRequest::EndTransaction { ticket, decision, by_operator }));
            self.pass(100);
        }
        panic!("a half message is left");
    }

    fn restart_alone(&mut self, disk: MemoryDisk) {
        let disk = Arc::new(disk);
        let mut store = open_sole_copy(disk.clone(), owner(A), 512).unwrap();
        assert!(!store.identity().lost_synced_data);
        store.close().unwrap();
        self.epoch = self.epoch.max(store.identity().epoch);
        self.replace_disk(A, disk.after_power_cut(|_| 0..0));
        self.elect(A, &[A]);
        self.replicas[A].check_counts().unwrap();
    }
}

fn log_of(disk: &MemoryDisk) -> Vec<(String, Position, Vec<u8>)> {
    let file = |name: String| {
        let path = format!("commitlog/{name}");
        let bytes = disk.read(&path).unwrap().unwrap().into();
        (path, name.parse().unwrap(), bytes)
    };
    disk.list("commitlog").unwrap().into_iter().map(file).collect()
}

fn check_sector(history: &History, path: &str, offset: u64, original: &[u8]) {
    let disk = Arc::new(history.disk.after_power_cut(|_| 0..0));
    let hit = offset as usize..original.len().min((offset + SECTOR_BYTES) as usize);
    let file = disk.open(path).unwrap();
    file.write_at(offset, &vec![0; hit.len()]).and_then(|()| file.sync()).unwrap();
    // Every third salvage is stopped before it has rebuilt anything.
    if (offset / SECTOR_BYTES).is_multiple_of(3) {
        let damaged = disk.read(path).unwrap().unwrap();
        open_sole_copy(disk.clone(), owner(A), 512).unwrap();
        disk.replace(path, &damaged).unwrap();
    }
    // A record's fields take less than this.
    let near = &original[hit.start.saturating_sub(160)..original.len().min(hit.end + 240)];
    let is_near = |body: &str| near.windows(4).any(|it| it == &body.as_bytes()[..4]);

    let mut group = alone();
    group.restart_alone(disk.after_power_cut(|_| 0..0));
    // Leases run out, timers fire, and the scrub passes.
    group.pass(61_000);
    group.commit_all();
    group.send("after");
    let (again, all) = (group.consume("g"), group.consume("new"));
    let mut missing = 0;
    for (body, _) in &history.sent {
        let is_kept = all.contains(body);
        assert!(is_kept || is_near(body), "{body} is lost");
        assert!(!is_kept || again.contains(body) || history.acknowledged.contains(body), "{body}");
        missing += u64::from(!is_kept);
    }
    for key in 1..3 {
        let of_key = |body: &&String| history.sent.contains(&((*body).clone(), key));
        assert!([&all, &again].iter().all(|read| read.iter().filter(of_key).is_sorted()));
    }
    assert!(again.contains(&"after".into()));
    let replica = &group.replicas[A];
    let summary = replica.state().summary(0);
    assert!(missing == 0 || summary.lost_messages > 0);
    assert_eq!((summary.timers, replica.store().damaged().len()), (0, 0));
    replica.check_counts().unwrap();

    group.replicas[A].ledger.store.close().unwrap();
    assert!(inspect::<StoreError>(&*group.disks[A], |_, _, _| Ok(())).unwrap().gaps.is_empty());
    group.restart_alone(group.disks[A].after_power_cut(|_| 0..0));
    assert_eq!(group.consume("last").len(), all.len());
    assert_eq!(group.replicas[A].state().summary(0).lost_messages, summary.lost_messages);

    let end = group.replicas[A].store().end();
    group.replicas[A].ledger.store.close().unwrap();
    group.retention = Retention { age_ms: 16_000, bytes: None };
    group.restart_alone(group.disks[A].after_power_cut(|_| 0..0));
    group.send("in a later segment");
    group.pass(40_000);
    assert!(group.replicas[A].state().retained_from() >= end);
}

#[test]
fn any_lost_sector_costs_only_the_messages_in_it() {
    for seed in 0..4 {
        let history = history(seed, if seed % 4 < 2 { 1 << 20 } else { 5000 });
        for (path, start, bytes) in log_of(&history.disk) {
            for offset in (0..bytes.len() as u64).step_by(SECTOR_BYTES as usize) {
                if start + offset >= history.defined_by {
                    println!("seed {seed}, position {}", start + offset);
                    check_sector(&history, &path, offset, &bytes);
                }
            }
        }
    }
}

#[test]
fn a_log_that_has_lost_a_definition_is_left_as_it_was() {
    let disk = Arc::new(history(0, 1 << 20).disk);
    let (path, _, mut bytes) = log_of(&disk).remove(0);
    bytes[..SECTOR_BYTES as usize].fill(0);
    disk.replace(&path, &bytes).unwrap();
    let store = open_sole_copy(disk.clone(), owner(A), 512).unwrap();
    assert!(store.identity().lost_synced_data);
    assert_eq!(disk.read(&path.replace("commitlog", "damaged")).unwrap().unwrap(), bytes);
}

#[test]
fn a_redriven_letter_that_is_destroyed_is_reported() {
    let mut group = alone();
    group.replicas[A].segment_bytes = 1 << 20;
    let (on_exhausted, retry_delays_ms) = (OnExhausted::DeadLetter, vec![1]);
    let policy =
        Policy { max_attempts: 1, retry_delays_ms, on_exhausted, batch_per_key: 1, order: None };
    let (name, start) = ("g".into(), Some(Start::Earliest));
    group.ask(Request::DefineGroup(GroupDefinition { name, revision: 1, start, policy }));
    group.send("victim");
    group.poll("g");
    group.pass(61_000);
    let request =
        TopicRequest::RemoveDeadLetters { offsets: vec![0], seen: Vec::new(), redrive: true };
    group.ask(Request::Topic { topic: "%DLQ%g".into(), request });
    group.send("later");
    group.pass(200);
    group.replicas[A].ledger.freeze();
    group.pass(200);
    group.replicas[A].ledger.store.close().unwrap();

    let disk = group.disks[A].after_power_cut(|_| 0..0);
    let (path, _, mut bytes) = log_of(&disk).remove(0);
    let letter = bytes.windows(6).rposition(|it| it == b"victim").unwrap();
    bytes[letter - 100..letter + 6].fill(0);
    disk.replace(&path, &bytes).unwrap();
    group.restart_alone(disk);
    assert_eq!(group.consume("g"), ["later"]);
    assert_eq!(group.replicas[A].state().summary(0).lost_messages, 1);
}

#[test]
fn a_sector_is_given_up_only_if_it_still_fails_after_a_pause() {
    for recovers in [true, false] {
        let history = history(0, 1 << 20);
        let disk = Arc::new(history.disk);
        let (path, _, bytes) = log_of(&disk).remove(0);
        disk.spoil_sector(&path, 5000);
        let mut has_paused = false;
        let pause = || {
            has_paused = true;
            if recovers {
                disk.replace(&path, &bytes).unwrap();
            }
        };
        open_patiently(disk.clone(), owner(A), 512, pause).unwrap().close().unwrap();
        assert!(has_paused);
        assert_eq!(log_of(&disk).remove(0).2 == bytes, recovers);

        let mut group = alone();
        group.restart_alone(disk.after_power_cut(|_| 0..0));
        assert_eq!(group.replicas[A].state().summary(0).lost_messages == 0, recovers);
    }
}
