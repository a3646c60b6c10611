//! What a broker tells controllers that have lost their state.

use super::*;

impl Group {
    fn is_whole(&self, index: usize) -> bool {
        self.replicas[index].recovery_reporter()().is_complete
    }

    /// An empty C follows A from outside the sync set, until it has written `bytes` of its log.
    fn copy_in_part(&mut self, bytes: u64) {
        self.replace_disk(C, MemoryDisk::default());
        self.outsider = Some(C);
        self.link_breaks_after = Some((C, bytes));
        self.elect(A, &[A, B]);
        self.link_breaks_after = None;
        let [copy, log] = [C, A].map(|index| self.replicas[index].store());
        assert!(copy.written() > copy.start() && copy.written() < log.written());
    }
}

#[test]
fn a_broker_that_has_yet_to_catch_up_does_not_pass_for_whole_even_after_a_restart() {
    let mut group = Group::new(true, true);
    group.replicas.iter_mut().for_each(|replica| replica.segment_bytes = 64 << 20);
    (0..8).for_each(|number| _ = group.send(&format!("{number}{}", "x".repeat(500_000))));
    assert!([A, B, C].into_iter().all(|index| group.is_whole(index)));
    group.copy_in_part(1 << 20);
    assert!(!group.is_whole(C));
    group.power_cut(C);
    assert!(!group.is_whole(C));
    group.elect(A, &[A, B]);
    assert!(group.is_whole(C));
}

#[test]
fn a_log_that_is_short_of_its_snapshot_counts_as_empty() {
    let mut group = Group::keeping(Retention { age_ms: 16_000, bytes: None }, true, true);
    group.send("expires");
    group.pass(25_000);
    (0..8).for_each(|number| _ = group.send(&format!("{number}{}", "x".repeat(500_000))));
    assert!(group.replicas[A].store().start() > 0);
    group.copy_in_part(1 << 20);
    let (status, report) =
        (group.replicas[C].status(group.now()), group.replicas[C].recovery_reporter()());
    assert_eq!(
        [(status.log_epoch, status.log_end), (report.log_epoch, report.log_end)],
        [(0, 0); 2]
    );
}

#[test]
fn a_broker_drops_a_seed_that_its_next_master_does_not_have() {
    for age_ms in [16_000, u64::MAX] {
        let mut group = Group::keeping(Retention { age_ms, bytes: None }, true, true);
        let large = |group: &mut Group, name: &str, count: usize| {
            (0..count).for_each(|it| _ = group.send(&format!("{name}{it}{}", "x".repeat(500_000))));
        };
        group.send("old");
        group.pass(25_000);
        large(&mut group, "backed up", 4);
        group.pass(200);
        let backup = group.disks[B].after_power_cut(|_| 0..0);
        large(&mut group, "abandoned", 4);
        group.copy_in_part(1 << 20);

        group.replace_disk(B, backup);
        group.elect(B, &[B, C]);
        large(&mut group, "after the restore", 6);
        group.pass(200);
        let state_of = |index: usize| group.replicas[index].state().freeze().encode();
        assert!(state_of(C) == state_of(B), "{age_ms}");
        assert_eq!(group.replicas[B].store().committed(), group.replicas[B].store().written());
    }
}
