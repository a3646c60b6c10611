//! Clocks that step, and requests that come late.

use gimbal_store::Disk as _;

use super::*;

const DAY_MS: u64 = 86_400_000;

fn leased(group: &mut Group) -> usize {
    let poll = group.poll("g");
    match &group.answers[&poll] {
        Ok(Reply::Received(deliveries)) => deliveries.len(),
        other => panic!("{other:?}"),
    }
}

#[test]
fn a_step_of_every_clock_ends_no_lease_and_empties_no_window() {
    let mut group = Group::new(true, true);
    group.send("once");
    assert_eq!(leased(&mut group), 1);
    group.clock_ahead_ms = DAY_MS;
    group.pass(20_000);
    group.send("once");
    assert_eq!(leased(&mut group), 0);
}

#[test]
fn a_lease_keeps_its_length_through_a_corrected_clock_and_a_failover() {
    let mut group = Group::new(true, true);
    group.clock_ahead_ms = DAY_MS;
    group.pass(11_000);
    group.send("held");
    assert_eq!(leased(&mut group), 1);
    group.clock_ahead_ms = 0;
    group.pass(30_000);
    group.elect(B, &[A, B, C]);
    group.pass(29_700);
    assert_eq!(leased(&mut group), 0);
    group.pass(1200);
    assert_eq!(leased(&mut group), 1);
}

#[test]
fn a_request_of_an_earlier_epoch_keeps_its_time_and_gets_no_more() {
    let mut group = Group::new(true, true);
    // The log rests, so the next master goes on from a time long before this deadline's.
    group.pass(100_000);
    let deadline = LogDeadline { until_ms: u64::MAX, ..group.deadline(3000) };
    group.elect(B, &[A, B, C]);
    group.pass(2500);
    let held = group.ask_by(deadline, sending("held"));
    group.pass(500);
    let late = group.ask_by(deadline, sending("late"));
    assert!(group.is_answered(held));
    assert_eq!(group.answers[&late], Err(Denial::Late));
    assert_eq!(group.read("g"), ["held"]);
}

#[test]
fn the_wait_after_a_leap_outlasts_elections_and_then_ends() {
    let mut group = Group::keeping(Retention { age_ms: 160_000, bytes: None }, true, true);
    let expired = |group: &Group| group.replicas[group.master].state().summary(0).expired_unread;
    group.send("old");
    group.clock_ahead_ms = DAY_MS;
    group.pass(11_000);
    for master in [B, C] {
        group.power_cut(master);
        group.elect(master, &[A, B, C]);
        group.pass(8000);
        assert_eq!(expired(&group), 0);
    }
    group.pass(5000);
    assert_eq!(expired(&group), 1);
}

#[test]
fn a_restored_log_gets_its_whole_retention_again_under_any_master() {
    let mut group = Group::keeping(Retention { age_ms: 16_000, bytes: None }, true, true);
    let expired = |group: &Group| group.replicas[group.master].state().summary(0).expired_unread;
    group.send("old");
    group.pass(200);
    let identity = group.disks[A].read("broker.json").unwrap().unwrap();
    let restored = String::from_utf8_lossy(&identity).replace('{', r#"{"restored_epoch": 1,"#);
    group.disks[A].replace("broker.json", restored.as_bytes()).unwrap();
    group.clock_ahead_ms = 4 * DAY_MS;
    group.power_cut(A);
    group.replace_disk(B, MemoryDisk::default());
    group.replace_disk(C, MemoryDisk::default());
    // As a recovery does.
    group.elect(A, &[A]);
    for master in [A, B, C] {
        group.elect(master, &[A, B, C]);
        group.pass(4800);
        assert_eq!(expired(&group), 0);
        group.power_cut(master);
    }
    group.elect(A, &[A, B, C]);
    group.pass(4000);
    assert_eq!(expired(&group), 1);
}

#[test]
fn a_request_that_a_master_aborted_over_is_refused_by_the_next() {
    let mut group = Group::new(true, true);
    group.events.push_back((B, Event::Quarantine(sending("fatal").signature())));
    group.elect(B, &[B, C]);
    let (fatal, other) = (group.send("fatal"), group.send("other"));
    assert_eq!(group.answers[&fatal], Err(Denial::Quarantined));
    assert!(group.is_answered(other));
}

#[test]
fn a_takeover_that_a_full_disk_puts_off_still_knows_a_leap_for_one() {
    let mut group = Group::new(true, true);
    let delayed = Outgoing { delay_ms: 3_600_000, content: "later".into(), ..Outgoing::default() };
    group.send_one(delayed);
    group.pass(1000);
    group.disks[B].set_free_bytes(Some(0));
    group.elect(B, &[A, B, C]);
    group.pass(500);
    assert!(group.replicas[B].log_time(group.now()).is_none());
    group.clock_ahead_ms = DAY_MS;
    group.disks[B].set_free_bytes(None);
    group.pass(1500);
    [A, C].into_iter().for_each(|slave| group.connect(slave));
    group.pass(3000);
    assert!(group.read("g").is_empty());
}
