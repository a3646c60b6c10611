//! Logs that turn up after a recovery has chosen one.

use gimbal_proto::v1::{Deletion, Recovery, Testimony};

use super::*;

const MONDAY: &[(&str, u64)] = &[("old", 5)];
const TUESDAY: &[(&str, u64)] = &[("old", 5), ("new", 3), ("newest", 9)];

/// Its log ends at `end`, and has a topic and a consumer group for each name, made at that version.
fn survivor(broker: &str, directory: u64, end: u64, defined: &[(&str, u64)]) -> Testimony {
    let mut view = ClusterView::default();
    for &(name, revision) in defined {
        let replica_groups = vec!["g1".into()];
        view.topics.push(Topic { created: revision, revision, replica_groups, ..topic(name, 1) });
        view.consumer_groups.push(ConsumerGroup { revision, ..group(name) });
    }
    let report = hello(&process(broker, directory, 1), |it| it.cluster_id = 7);
    let report = Report { epoch: 2, log_epoch: 2, log_end: end, ..report };
    Testimony { report: Some(report), view: Some(view), ..Testimony::default() }
}

fn restored(directory: u64, end: u64, defined: &[(&str, u64)]) -> Testimony {
    let mut it = survivor("a", directory, end, defined);
    it.report.as_mut().unwrap().registration.as_mut().unwrap().restored = true;
    it
}

fn group(name: &str) -> ConsumerGroup {
    ConsumerGroup { name: name.into(), ..ConsumerGroup::default() }
}

fn report(testimony: &Testimony) -> Report {
    testimony.report.clone().unwrap()
}

fn new_controllers() -> Metadata {
    formed_as(8)
}

fn formed_as(cluster_id: u64) -> Metadata {
    let mut metadata = Metadata::default();
    metadata.apply(&Command::Form { cluster_id }).unwrap();
    metadata.apply(&Command::Upgrade { format_version: 2 }).unwrap();
    metadata
}

fn recover(metadata: &mut Metadata, witness: &Testimony) -> Recovery {
    let plan = metadata.plan_recovery([witness].into_iter()).unwrap();
    metadata.apply(&Command::Recover(plan.view.clone().unwrap())).unwrap();
    assert_eq!(decode::<Metadata>(&encode(metadata)).unwrap(), *metadata);
    plan
}

fn recover_and_elect(metadata: &mut Metadata, witness: &Testimony) -> Recovery {
    let plan = recover(metadata, witness);
    metadata.apply(&Command::Register(report(witness))).unwrap();
    let (epoch, broker) = (metadata.groups["g1"].epoch, metadata.groups["g1"].witnesses.first());
    let broker = broker.unwrap().broker.clone();
    let force = Command::Force { group: "g1".into(), epoch, broker, note: Note::default() };
    metadata.apply(&force).unwrap();
    plan
}

fn back_at_monday() -> Metadata {
    let mut metadata = new_controllers();
    recover_and_elect(&mut metadata, &restored(1, 500, MONDAY));
    metadata
}

fn names(metadata: &Metadata) -> [Vec<&str>; 2] {
    let topics = metadata.catalog.topics().map(|it| it.name.as_str()).collect();
    [topics, metadata.catalog.consumer_groups().map(|it| it.name.as_str()).collect()]
}

#[test]
fn a_newer_log_brings_all_that_these_controllers_have_not_deleted() {
    for newer in [restored(2, 900, TUESDAY), survivor("b", 2, 900, TUESDAY)] {
        let mut metadata = back_at_monday();
        metadata.apply(&Command::DeleteTopic { name: "old".into(), created: 0 }).unwrap();
        metadata.apply(&Command::DeleteConsumerGroup("old".into())).unwrap();
        let plan = recover_and_elect(&mut metadata, &newer);
        assert_eq!(names(&metadata), [["new", "newest"]; 2]);
        assert_eq!([plan.deleted_topics, plan.deleted_groups], [["old"]; 2]);
    }
}

#[test]
fn what_was_made_again_while_a_log_was_away_does_not_delete_what_that_has() {
    for is_deleted_again in [false, true] {
        let mut metadata = back_at_monday();
        metadata.apply(&Command::CreateTopic(topic("new", 1))).unwrap();
        metadata.apply(&Command::CreateConsumerGroup(group("new"))).unwrap();
        if is_deleted_again {
            metadata.apply(&Command::DeleteTopic { name: "new".into(), created: 0 }).unwrap();
            metadata.apply(&Command::DeleteConsumerGroup("new".into())).unwrap();
        }
        recover_and_elect(&mut metadata, &restored(2, 900, TUESDAY));
        assert_eq!(metadata.catalog.topic("new", 0).unwrap().created, 3);
        assert!(metadata.catalog.consumer_group("new").unwrap().created <= 3);
    }
}

#[test]
fn a_consumer_group_that_was_deleted_and_made_again_is_told_from_the_backups() {
    let mut metadata = back_at_monday();
    metadata.apply(&Command::DeleteConsumerGroup("old".into())).unwrap();
    metadata.apply(&Command::CreateConsumerGroup(group("old"))).unwrap();
    let created = metadata.version;
    let update = ConsumerGroup { max_attempts: 3, ..group("old") };
    metadata.apply(&Command::UpdateConsumerGroup(update)).unwrap();
    assert_eq!(recover(&mut metadata, &restored(2, 500, MONDAY)).deleted_groups, ["old"]);
    assert_eq!(metadata.catalog.consumer_group("old").unwrap().created, created);
}

#[test]
fn what_only_the_newer_log_has_deleted_can_still_be_used() {
    let mut metadata = back_at_monday();
    let deleted = vec![Deletion { name: "old".into(), revision: 5 }];
    let (deleted_topics, deleted_groups) = (deleted.clone(), deleted);
    recover(&mut metadata, &Testimony { deleted_topics, deleted_groups, ..restored(2, 900, &[]) });
    assert!(metadata.catalog.topic("old", 0).unwrap().created > 5);
    assert!(metadata.catalog.consumer_group("old").unwrap().revision > 5);
}

#[test]
fn a_broker_waits_if_it_may_have_more_than_the_recovered_log() {
    let waits = |metadata: &Metadata, broker, log_epoch, log_end| {
        let report = Report { log_epoch, ..report(&survivor(broker, 9, log_end, &[])) };
        matches!(metadata.standing(&report), Standing::AwaitsRecovery(_))
    };
    let mut metadata = back_at_monday();
    let recovered = metadata.groups.get_mut("g1").unwrap().recovered_log.as_mut().unwrap();
    recovered.covered.push("covered".into());
    assert!(waits(&metadata, "b", 2, 501) && waits(&metadata, "b", 3, 400));
    assert!(!waits(&metadata, "b", 2, 500) && !waits(&metadata, "b", 1, 900));
    let since = metadata.groups["g1"].epoch;
    assert!(!waits(&metadata, "covered", 2, 501) && !waits(&metadata, "b", since, 900));

    // The controllers are lost once more, and nobody knows where the first recovery cut the log.
    let mut went_on = survivor("a", 1, 900, MONDAY);
    went_on.report = Some(Report { epoch: 1003, log_epoch: 1003, ..report(&went_on) });
    let mut metadata = new_controllers();
    recover_and_elect(&mut metadata, &went_on);
    assert!(waits(&metadata, "b", 2, 800) && !waits(&metadata, "b", 1003, 800));
}

#[test]
fn two_recoveries_of_one_cluster_do_not_write_in_the_same_epochs() {
    for witness in [restored(1, 500, MONDAY), survivor("a", 1, 500, MONDAY)] {
        let [first, second] = [8, 40_000].map(|cluster_id| {
            let mut metadata = formed_as(cluster_id);
            recover_and_elect(&mut metadata, &witness);
            metadata
        });
        for (one, other) in [(&first, &second), (&second, &first)] {
            let log_epoch = one.groups["g1"].epoch;
            let of_one = Report { log_epoch, ..report(&survivor("b", 9, 900, &[])) };
            assert!(matches!(other.standing(&of_one), Standing::AwaitsRecovery(_)));
        }
    }
}

#[test]
fn nor_do_two_recoveries_that_add_a_late_replica_group() {
    let mut late = survivor("late", 2, 500, &[]);
    late.report.as_mut().unwrap().registration.as_mut().unwrap().replica_group = "g2".into();
    let [first, second] = [8, 40_000].map(|cluster_id| {
        let mut metadata = formed_as(cluster_id);
        recover_and_elect(&mut metadata, &survivor("a", 1, 500, MONDAY));
        assert!(recover(&mut metadata, &late).is_partial);
        metadata.groups["g2"].epoch
    });
    assert!(first.abs_diff(second) > 1000);
}

#[test]
fn a_log_of_the_last_epoch_is_refused() {
    let mut witness = survivor("a", 1, 500, MONDAY);
    witness.report = Some(Report { epoch: u32::MAX, log_epoch: u32::MAX, ..report(&witness) });
    let refused = new_controllers().plan_recovery([&witness].into_iter()).unwrap_err();
    assert!(refused.message.contains("too near the last epoch"));
}

#[test]
fn a_log_that_an_earlier_recovery_passed_over_goes_on_waiting_after_the_next() {
    let (mut went_on, waiting) = (survivor("a", 1, 900, MONDAY), survivor("b", 2, 800, TUESDAY));
    went_on.report = Some(Report { epoch: 1003, log_epoch: 1003, ..report(&went_on) });
    let mut metadata = new_controllers();
    let plan = metadata.plan_recovery([&went_on, &waiting].into_iter()).unwrap();
    assert_eq!(plan.outdated, ["b"]);
    metadata.apply(&Command::Recover(plan.view.unwrap())).unwrap();
    assert!(matches!(metadata.standing(&report(&waiting)), Standing::AwaitsRecovery(_)));
}

#[test]
fn no_other_directory_passes_for_a_witness() {
    let (mut metadata, witness) = (new_controllers(), restored(1, 500, MONDAY));
    let rivals = [witness.clone(), survivor("a", 2, 900, MONDAY)];
    assert!(metadata.plan_recovery(rivals.iter()).unwrap_err().message.contains("two brokers"));

    let plan = recover(&mut metadata, &witness);
    let empty = hello(&process("a", 3, 1), |_| {});
    assert_eq!(metadata.standing(&empty), Standing::AwaitsElection);
    assert!(matches!(metadata.standing(&report(&rivals[1])), Standing::AwaitsRecovery(_)));
    assert_eq!(metadata.standing(&report(&witness)), Standing::Fits);

    metadata.apply(&Command::Register(empty)).unwrap();
    let mut running = metadata.view();
    assert_eq!(check_ids_are_free(&plan, &running), Ok(()));
    running.replica_groups[0].brokers[0].live = true;
    assert!(check_ids_are_free(&plan, &running).unwrap_err().message.contains("the same id"));
}
