//! A size limit that is lowered under a log that is already there.

use gimbal_delivery::SubscriptionReport;
use gimbal_store::Disk;
use gimbal_store::record::{GroupDefinition, Marks, OnExhausted, Policy};

use super::*;

const KIB: u64 = 1 << 10;

impl Group {
    fn with_segments_of(bytes: u64) -> Self {
        let mut group = Self::new(true, true);
        group.replicas.iter_mut().for_each(|replica| replica.segment_bytes = bytes);
        group.pass(100);
        group
    }

    fn restart_with_limit(&mut self, bytes: u64) {
        self.retention.bytes = Some(bytes);
        for index in [A, B, C] {
            let segment_bytes = self.replicas[index].segment_bytes;
            let free_bytes = self.disks[index].free_bytes().unwrap();
            self.power_cut(index);
            let disk = &self.disks[index];
            disk.set_capacity(u64::MAX);
            disk.set_capacity((u64::MAX - disk.free_bytes().unwrap()).saturating_add(free_bytes));
            self.replicas[index].segment_bytes = segment_bytes;
        }
        self.elect(A, &[A, B, C]);
    }

    /// Messages of 10 KiB, which the group "stuck" has come across behind one key.
    fn send_behind_a_stuck_key(&mut self, count: usize) {
        for _ in 0..count {
            let (content, marks) = (vec![b'x'; 10 << 10].into(), Marks { key: 7, tag: 0 });
            self.send_one(Outgoing { content, marks, ..Outgoing::default() });
        }
        self.poll("stuck");
    }

    /// Too little for sends, and enough for all else.
    fn fill_disks(&mut self) {
        self.leave_free(30 << 20);
    }

    fn expired_unread(&self) -> u64 {
        self.replicas[A].state().summary(0).expired_unread
    }

    fn reply(&mut self, request: Request) -> Reply {
        let caller = self.ask(request);
        self.answers.remove(&caller).unwrap().unwrap()
    }

    fn report(&mut self) -> gimbal_delivery::GroupReport {
        match self.reply(Request::DescribeGroup { group: "stuck".into() }) {
            Reply::Group(Some(report)) => report,
            other => panic!("{other:?}"),
        }
    }

    fn remove_letters(&mut self, count: u64, redrive: bool) {
        let request = TopicRequest::RemoveDeadLetters {
            offsets: (0..count).collect(),
            seen: Vec::new(),
            redrive,
        };
        self.reply(Request::Topic { topic: "%DLQ%stuck".into(), request });
    }

    /// Gives the number of dead letters, which are more than the limit.
    fn expire_into_letters_on_full_disks() -> (Self, u64) {
        let mut group = Self::with_segments_of(400 * KIB);
        group.send_behind_a_stuck_key(60);
        group.fill_disks();
        group.restart_with_limit(256 * KIB);
        group.pass(20_000);
        let letters = group.report().dead_letters;
        assert!(letters >= 39, "{letters} dead letters are left");
        (group, letters)
    }
}

#[test]
fn a_lowered_limit_takes_only_the_long_segments_that_it_must_and_frees_them_soon() {
    // The segments have 640 and about 290 KiB.
    for (limit, kept) in [(1000, 93..94), (900, 28..31), (640, 28..31), (320, 28..31), (200, 0..1)]
    {
        let mut group = Group::with_segments_of(640 * KIB);
        (0..93).for_each(|number| _ = group.send(&format!("{number:010240}")));
        group.restart_with_limit(limit * KIB);
        group.pass(8000);
        let left = 93 - group.expired_unread();
        assert!(kept.contains(&left), "{left} messages are left within {limit} KiB");
        assert!(bytes_in(&group.disks[B], "commitlog") as u64 <= limit * KIB, "{limit} KiB");
    }
}

#[test]
fn a_full_disk_keeps_the_dead_letters_that_expiry_made_until_they_are_purged() {
    let (mut group, letters) = Group::expire_into_letters_on_full_disks();
    let refused = group.send("m");
    let Err(Denial::Blocked(why)) = &group.answers[&refused] else { panic!("not refused") };
    assert!(why.contains("dead letters of the consumer groups stuck"), "{why}");

    // A new master knows of them only from the log.
    group.restart_with_limit(256 * KIB);
    group.pass(5000);
    assert!(group.report().dead_letters >= letters);
    assert_eq!(group.expired_unread(), 0);

    let letters = group.report().dead_letters;
    group.remove_letters(letters, false);
    group.pass(90_000);
    assert!(bytes_in(&group.disks[A], "commitlog") as u64 <= 256 * KIB);
}

#[test]
fn a_few_large_dead_letters_among_many_small_messages_are_kept_too() {
    let mut group = Group::with_segments_of(700 * KIB);
    let (on_exhausted, retry_delays_ms) = (OnExhausted::DeadLetter, vec![1]);
    let policy =
        Policy { max_attempts: 1, retry_delays_ms, on_exhausted, batch_per_key: 1, order: None };
    let (name, start) = ("stuck".into(), Some(Start::Earliest));
    group.ask(Request::DefineGroup(GroupDefinition { name, revision: 1, start, policy }));
    (0..4).for_each(|number| _ = group.send(&format!("{number}{}", "x".repeat(150 << 10))));
    group.poll("stuck");
    // The letters get the next segment.
    group.send(&"x".repeat(150 << 10));
    group.pass(61_000);
    assert_eq!(group.report().dead_letters, 4);
    let to = gimbal_delivery::Target::Every(Start::Latest);
    for number in 0..1000 {
        group.send(&number.to_string());
    }
    let request = GroupRequest::Reset { to, request: Some(1 << 63) };
    group.reply(Request::Group { topic: "t".into(), group: "stuck".into(), request });
    group.fill_disks();
    group.restart_with_limit(512 * KIB);
    group.pass(20_000);
    assert_eq!(group.report().dead_letters, 4);
}

#[test]
fn the_letters_of_a_deleted_group_give_up_their_room_at_once() {
    let mut group = Group::with_segments_of(400 * KIB);
    group.send_behind_a_stuck_key(39);
    // The last of them shares a segment with the letters, so that is not empty afterwards.
    (0..3).for_each(|number| _ = group.send(&format!("{number:010240}")));
    group.fill_disks();
    group.restart_with_limit(256 * KIB);
    group.pass(61_000);
    let log_bytes = |group: &Group| bytes_in(&group.disks[A], "commitlog") as u64;
    assert!(log_bytes(&group) > 256 * KIB);
    let id = group.report().id;
    group.reply(Request::DeleteGroup { group: "stuck".into(), id });
    group.pass(8000);
    assert!(log_bytes(&group) <= 256 * KIB);
}

#[test]
fn a_refusal_says_how_much_room_sends_need() {
    let mut group = Group::with_segments_of(8 << 20);
    group.fill_disks();
    let refused = group.send("m");
    let Err(Denial::Blocked(why)) = &group.answers[&refused] else { panic!("not refused") };
    assert!(why.contains("about 48 MiB free") || why.contains("about 49 MiB free"), "{why}");
}

#[test]
fn redriven_letters_are_left_to_their_group_for_a_while() {
    let (mut group, letters) = Group::expire_into_letters_on_full_disks();
    group.remove_letters(letters, true);
    group.pass(20_000);
    assert_eq!((group.report().dead_letters, group.expired_unread()), (0, 0));
}

#[test]
fn dead_letters_that_expire_are_reported_with_their_group() {
    let mut group = Group::keeping(Retention { age_ms: 16_000, bytes: None }, true, true);
    group.send_behind_a_stuck_key(3);
    group.pass(45_000);
    assert_eq!(group.expired_unread(), 3);
    let Reply::Measured { subscriptions, .. } = group.reply(Request::Measure { after: None })
    else {
        panic!("not measured")
    };
    for reports in [subscriptions, group.report().subscriptions] {
        let expired = |it: SubscriptionReport| (it.group, it.topic, it.counts.expired);
        let rows = Vec::from_iter(reports.into_iter().map(expired));
        assert!(rows.contains(&("stuck".into(), "%DLQ%stuck".into(), 3)), "{rows:?}");
    }
}

#[test]
fn an_expiry_whose_estimate_only_just_fits_does_not_begin() {
    let mut group = Group::keeping(Retention { age_ms: 16_000, bytes: None }, true, true);
    group.replicas.iter_mut().for_each(|replica| replica.segment_bytes = 64 << 20);
    group.pass(100);
    group.send_behind_a_stuck_key(800);
    group.send(&"x".repeat(1 << 20));
    group.pass(5000);
    group.leave_free(10 << 20);
    // The letters take about 7.9 MiB.
    let surplus_bytes = group.replicas[A].store().space().spare_bytes - 8400 * KIB;
    group.leave_free((10 << 20) - surplus_bytes);
    group.pass(14_000);
    assert_eq!(group.report().dead_letters, 0);
    group.leave_free(10 << 20);
    group.pass(3000);
    assert_eq!(group.report().dead_letters, 800);
}
