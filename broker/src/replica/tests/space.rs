//! Disks that fill.

use gimbal_store::Disk;
use gimbal_store::record::Marks;

use super::*;

const MIB: u64 = 1 << 20;
const FOR_16_S: Retention = Retention { age_ms: 16_000, bytes: None };

impl Group {
    pub(super) fn leave_free(&mut self, bytes: u64) {
        for disk in &self.disks {
            disk.set_capacity(u64::MAX);
            disk.set_capacity(u64::MAX - disk.free_bytes().unwrap() + bytes);
        }
        self.pass(300);
    }

    fn least_free(&self) -> u64 {
        self.disks.iter().map(|disk| disk.free_bytes().unwrap()).min().unwrap()
    }

    pub(super) fn send_one(&mut self, outgoing: Outgoing) -> CallerId {
        let fingerprint = u128::from(self.last_id).to_le_bytes();
        let messages = vec![Outgoing { fingerprint, ..outgoing }];
        let request =
            TopicRequest::Send { messages, half: None, sequence: None, created: 0, spot: false };
        self.ask(Request::Topic { topic: "t".into(), request })
    }

    fn refusal(&self, caller: CallerId) -> &str {
        match &self.answers[&caller] {
            Err(Denial::Blocked(why)) => why,
            other => panic!("{other:?}"),
        }
    }

    fn delete_topic(&mut self) {
        let request = TopicRequest::Delete { created: 0 };
        let deleted = self.ask(Request::Topic { topic: "t".into(), request });
        assert!(self.is_answered(deleted));
    }

    fn log_bytes(&self) -> usize {
        self.disks.iter().map(|disk| bytes_in(disk, "commitlog")).max().unwrap()
    }
}

fn large(key: u64) -> Outgoing {
    let content = vec![b'x'; MIB as usize].into();
    Outgoing { content, marks: Marks { key, tag: 0 }, ..Outgoing::default() }
}

#[test]
fn a_disk_too_full_for_consumers_is_still_freed_by_retention() {
    let mut group = Group::keeping(FOR_16_S, true, true);
    (0..5).for_each(|number| _ = group.send(&format!("{number:010000}")));
    group.leave_free(MIB / 2);
    let refused = group.poll("g");
    group.pass(25_000);
    assert!(group.refusal(refused).contains("is full"));
    assert!(group.log_bytes() < 10_000);
}

#[test]
fn dead_letters_that_do_not_fit_wait_and_leave_the_room_to_whatever_frees_space() {
    let mut group = Group::keeping(FOR_16_S, true, true);
    group.send_one(large(7));
    let names = ["g0", "g1", "g2", "g3", "g4", "g5"];
    names.into_iter().for_each(|name| _ = group.poll(name));
    group.leave_free(5 * MIB);
    group.pass(20_000);
    assert!(group.least_free() > 4 * MIB, "{} bytes are left", group.least_free());
    let refused = group.send("m");
    assert!(
        group.refusal(refused).contains("consumer groups g0, g1"),
        "{}",
        group.refusal(refused)
    );
    let received = group.poll("g0");
    assert!(group.is_answered(received));

    for name in &names[1..] {
        let to = gimbal_delivery::Target::Every(Start::Latest);
        let request = GroupRequest::Reset { to, request: Some(1 << 63 | group.last_id) };
        let reset = group.ask(Request::Group { topic: "t".into(), group: (*name).into(), request });
        assert!(group.is_answered(reset));
    }
    group.pass(3000);
    let state = group.replicas[A].state();
    assert!(state.retained_from() > MIB && state.topic_id("%DLQ%g0").is_some());
    assert_eq!(state.summary(0).expired_unread, 0);
}

#[test]
fn deleting_a_topic_frees_a_full_disk_of_its_messages_and_timers() {
    for delay_ms in [0, 1_000_000] {
        let mut group = Group::new(true, true);
        for _ in 0..3 {
            group.send_one(Outgoing { delay_ms, ..large(0) });
        }
        group.leave_free(MIB / 2);
        group.pass(3000);
        assert!(group.log_bytes() > 3 << 20 && group.least_free() > MIB / 4);
        group.delete_topic();
        group.pass(3000);
        assert!(group.log_bytes() < 10_000, "{delay_ms}: {}", group.log_bytes());
        assert_eq!(group.replicas[B].state().summary(0).timers, 0);
    }
}

#[test]
fn a_disk_that_consumers_have_filled_still_has_room_to_carry_timers_forward() {
    let mut group = Group::keeping(FOR_16_S, true, true);
    group.replicas.iter_mut().for_each(|replica| replica.segment_bytes = 64 * MIB);
    group.pass(100);
    (0..24).for_each(|_| _ = group.send_one(Outgoing { delay_ms: 1_000_000, ..large(0) }));
    (0..2).for_each(|_| _ = group.send_one(large(0)));
    let end = group.replicas[A].store().end();
    group.pass(3000);
    let mut free_bytes = 29 * MIB;
    group.leave_free(free_bytes);
    while group.replicas[A].store().room() >= Room::Consuming {
        free_bytes -= MIB / 8;
        group.leave_free(free_bytes);
    }
    group.pass(15_000);
    assert!(group.replicas[A].store().start() >= end);
    assert_eq!(group.replicas[A].state().summary(0).timers, 24);
}

#[test]
fn timers_that_fall_due_on_a_full_disk_wait_and_take_no_room_from_consumers() {
    let mut group = Group::new(true, true);
    (0..6).for_each(|_| _ = group.send_one(Outgoing { delay_ms: 2000, ..large(0) }));
    group.leave_free(5 * MIB);
    group.pass(3000);
    let received = group.poll("g");
    assert!(group.is_answered(received) && group.least_free() > 4 * MIB);
    group.leave_free(100 * MIB);
    assert_eq!(group.read("g").len(), 6);
}

#[test]
fn writes_that_a_full_disk_refuses_are_made_once_it_has_room() {
    for full in [A, B] {
        let mut group = Group::new(true, true);
        group.elect(A, &[A, B]);
        group.disks[full].set_free_bytes(Some(0));
        let waiting = group.send("one");
        group.pass(1500);
        assert!(!group.is_answered(waiting));
        group.disks[full].set_free_bytes(None);
        group.pass(1500);
        assert!(group.is_answered(waiting));
        assert_eq!(group.read("g"), ["one"]);
    }
}

#[test]
fn a_master_that_is_replaced_forgets_what_its_disk_refused() {
    let mut group = Group::new(true, true);
    group.send("kept");
    group.disks[A].set_free_bytes(Some(0));
    (0..20).for_each(|number| _ = group.send(&format!("refused {number:0100}")));
    group.pass(100);
    assert!(group.replicas[A].status(group.now()).resigns_for.is_some());
    group.elect(B, &[A, B, C]);
    group.disks[A].set_free_bytes(None);
    group.pass(1500);
    group.send("later");
    group.elect(A, &[A, B, C]);
    assert_eq!(group.read("g"), ["kept", "later"]);
    group.assert_logs_equal();
}

#[test]
fn a_full_slave_drops_its_log_once_the_master_s_fits_in_its_place() {
    let mut group = Group::keeping(FOR_16_S, true, true);
    (0..4).for_each(|_| _ = group.send_one(large(0)));
    group.pass(10_000);
    group.send("kept");
    group.disks[C].set_capacity(58 * MIB);
    group.disks[C].replace("foreign", &vec![0; 20 << 20]).unwrap();
    group.pass(200);
    group.outsider = Some(C);
    group.elect(A, &[A, B]);
    let end = group.replicas[C].store().written();
    group.send("missed");
    group.pass(1000);
    // It has room for sends again, but too little to last.
    group.disks[C].remove("foreign").unwrap();
    group.pass(1000);
    assert_eq!(group.replicas[C].store().written(), end);

    group.pass(7000);
    assert!((MIB..end).contains(&group.replicas[A].store().start()));
    group.elect(A, &[A, B]);
    group.pass(1000);
    assert!(group.replicas[C].store().space().has_plenty);
    group.outsider = None;
    group.elect(C, &[A, B, C]);
    assert_eq!(group.read("g"), ["kept", "missed"]);
}

#[test]
fn a_master_without_room_to_open_its_epoch_does_not_report_that_it_has() {
    let mut group = Group::new(true, true);
    let reported = |group: &Group| group.replicas[B].status(group.now()).report(0).epoch;
    group.send(&"x".repeat(10_000));
    // A new segment would fit in the block that a file gets for nothing.
    group.replicas[B].segment_bytes = MIB;
    group.pass(100);
    group.disks[B].set_free_bytes(Some(0));
    group.elect(B, &[A, B, C]);
    assert_eq!((group.replicas[B].store().identity().epoch, reported(&group)), (2, 1));
    group.disks[B].set_free_bytes(None);
    group.pass(3000);
    assert_eq!(reported(&group), 2);
}

#[test]
fn consumers_go_on_when_sends_stop_even_with_a_huge_segment_of_timers() {
    let disk = Arc::new(MemoryDisk::default());
    let mut store = Store::open(disk.clone(), owner(A), 1024 * MIB).unwrap();
    store.set_withheld_bytes(1024 * MIB);
    let mut room_with = |free_mib: u64| {
        disk.set_free_bytes(Some(free_mib * MIB));
        store.write_checkpoint().unwrap();
        store.room()
    };
    let first_without_sends = (0..2048).rev().map(&mut room_with).find(|it| *it < Room::Everything);
    assert_eq!(first_without_sends, Some(Room::Copies));
}
