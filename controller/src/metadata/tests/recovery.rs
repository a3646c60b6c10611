use gimbal_proto::v1::{Definition, Deletion, ReplicaGroup, Testimony};

use super::*;

fn testimony(broker: &str, group: &str, view: ClusterView) -> Testimony {
    let report = hello(&first(broker), |it| {
        (it.cluster_id, it.replica_group, it.observer) = (7, group.into(), broker == "observer");
    });
    Testimony { report: Some(report), view: Some(view), ..Testimony::default() }
}

fn recovered(mut new: Metadata, testimonies: &[Testimony]) -> Metadata {
    let plan = new.plan_recovery(testimonies.iter()).unwrap();
    new.apply(&Command::Recover(plan.view.unwrap())).unwrap();
    new
}

fn witnesses(metadata: &Metadata) -> Vec<&str> {
    metadata.groups["g1"].witnesses.iter().map(|it| it.broker.as_str()).collect()
}

fn numbers(metadata: &Metadata) -> Vec<u32> {
    metadata.groups.values().map(|group| group.number).collect()
}

#[test]
fn a_stale_view_brings_back_nothing_that_was_deleted() {
    let mut lost = started(&["a", "b", "c"], 2);
    for name in ["deleted", "kept"] {
        lost.apply(&Command::CreateTopic(topic(name, 1))).unwrap();
    }
    let stale = lost.view();
    lost.apply(&Command::DeleteTopic { name: "deleted".into(), created: 0 }).unwrap();
    lost.apply(&Command::RemoveBroker(first("c"))).unwrap();
    let newest = lost.view();
    lost.apply(&Command::CreateTopic(topic("only-logged", 1))).unwrap();
    let restarted = ClusterView { topics: lost.view().topics, ..ClusterView::default() };

    let deletion = Deletion { name: "deleted".into(), revision: stale.topics[0].created };
    let mut testimonies = [("a", stale), ("b", newest), ("observer", restarted)]
        .map(|(broker, view)| testimony(broker, "g1", view));
    testimonies[1].deleted_topics.push(deletion);
    assert!(Metadata::default().plan_recovery(testimonies.iter()).unwrap().missing.is_empty());
    let new = recovered(Metadata::default(), &testimonies);
    assert_eq!((new.view().topics, &new.history), (lost.view().topics, &lost.history));
    assert_eq!(witnesses(&new), ["a", "b"]);
}

#[test]
fn an_old_copy_takes_no_broker_that_knows_more_however_far_it_has_gone_on() {
    let mut current = started(&["a", "b", "c"], 2);
    current.apply(&Command::Upgrade { format_version: 2 }).unwrap();
    let mut old = current.clone();
    current.apply(&Command::CreateTopic(topic("later", 1))).unwrap();
    let logged = current.view();
    let definition =
        Definition { name: "later".into(), revision: logged.topics[0].revision, forced_epoch: 0 };
    let report = hello(&first("a"), |it| {
        (it.cluster_id, it.newest_definition) = (old.cluster_id, Some(definition));
    });
    current.apply(&Command::DeleteTopic { name: "later".into(), created: 0 }).unwrap();
    assert_eq!(current.standing(&report), Standing::Fits);
    assert_eq!(old.standing(&report), Standing::Ahead);
    old.apply(&Command::CreateTopic(topic("other", 1))).unwrap();
    register(&mut old, &first("d"), |_| {});
    assert_eq!(old.standing(&report), Standing::Ahead);
    let later_epoch =
        Report { epoch: 2, ..hello(&first("a"), |it| it.cluster_id = old.cluster_id) };
    assert_eq!(old.standing(&later_epoch), Standing::Ahead);

    let mut of_new_group = Report { log_epoch: 1, log_end: 60, ..report.clone() };
    of_new_group.registration.as_mut().unwrap().replica_group = "g2".into();
    assert_eq!(old.standing(&of_new_group), Standing::Ahead);

    let testimonies = [testimony("a", "g1", logged.clone()), testimony("c", "g1", old.view())];
    let new = recovered(Metadata::default(), &testimonies);
    assert_eq!(Vec::from_iter(new.view().topics.iter().map(|it| &it.name)), ["later", "other"]);
    let mut displaced = Report { epoch: new.groups["g1"].epoch + 1, ..report };
    let registration = displaced.registration.as_mut().unwrap();
    registration.cluster_id = new.cluster_id;
    registration.newest_definition.as_mut().unwrap().revision = u64::MAX;
    assert_eq!(new.standing(&displaced), Standing::Fits, "it is from before the recovery");

    old.apply(&Command::CreateTopic(topic("later", 1))).unwrap();
    let rivals = [testimony("a", "g1", logged), testimony("c", "g1", old.view())];
    let refusal = Metadata::default().plan_recovery(rivals.iter()).unwrap_err();
    assert!(refusal.message.contains("different topics named \"later\""), "{refusal:?}");
}

#[test]
fn a_stale_log_brings_back_nothing_that_another_log_deleted() {
    let made_at = |name, created| Topic { created, revision: created + 1, ..topic(name, 1) };
    let logged = |topics| ClusterView { topics, ..ClusterView::default() };
    let deletion = |name: &str, revision| Deletion { name: name.into(), revision };
    let mut behind = logged(vec![made_at("gone", 5), made_at("again", 7)]);
    behind.consumer_groups.push(ConsumerGroup {
        name: "g".into(),
        revision: 9,
        ..Default::default()
    });
    let ahead = Testimony {
        deleted_topics: vec![deletion("gone", 5), deletion("again", 7)],
        deleted_groups: vec![deletion("g", 1 << 40)],
        ..testimony("b", "g1", logged(vec![made_at("again", 20)]))
    };
    let view = recovered(Metadata::default(), &[testimony("a", "g1", behind), ahead]).view();
    assert_eq!((view.topics, view.consumer_groups), (vec![made_at("again", 20)], vec![]));
    assert!(view.version > 1 << 40, "a log would take a new group for the deleted one");
}

#[test]
fn replica_groups_keep_their_numbers_and_no_two_share_one() {
    let numbered = |name: &str, number| ClusterView {
        replica_groups: vec![ReplicaGroup { name: name.into(), number, ..Default::default() }],
        ..ClusterView::default()
    };
    let mut new = Metadata::default();
    register(&mut new, &first("early"), |it| it.replica_group = "g4".into());
    let testimonies = [
        testimony("a", "g1", numbered("g1", 4)),
        testimony("b", "g2", ClusterView::default()),
        testimony("c", "g3", numbered("g3", 0)),
    ];
    let mut new = recovered(new, &testimonies);
    register(&mut new, &first("late"), |it| it.replica_group = "g5".into());
    assert_eq!(numbers(&new), [4, 5, 0, 6, 7]);
}

#[test]
fn a_deletion_counts_only_in_the_log_that_will_be_elected() {
    let orders = Topic { created: 5, revision: 5, ..topic("orders", 1) };
    let log = |broker, log_epoch, log_end, has_deleted| {
        let mut it = testimony(broker, "g1", ClusterView::default());
        it.report = it.report.map(|report| Report { log_epoch, log_end, ..report });
        if has_deleted {
            it.deleted_topics.push(Deletion { name: "orders".into(), revision: 5 });
        } else {
            it.view = Some(ClusterView { topics: vec![orders.clone()], ..Default::default() });
        }
        it
    };
    let survives = |logs: &[_]| !recovered(Metadata::default(), logs).view().topics.is_empty();
    assert!(survives(&[log("deposed", 1, 900, true), log("b", 2, 800, false)]));
    assert!(survives(&[log("observer", 2, 900, true), log("b", 2, 800, false)]));
    assert!(!survives(&[log("ahead", 2, 900, true), log("b", 2, 800, false)]));
}

/// Cluster `id`, in which g1 has started with "a" and "b", and holds these topics.
fn running(id: u64, topics: &[&str]) -> Metadata {
    let mut metadata = Metadata::default();
    metadata.apply(&Command::Form { cluster_id: id }).unwrap();
    metadata.apply(&Command::Upgrade { format_version: 2 }).unwrap();
    start_group(&mut metadata, "g1", &["a", "b"], 2);
    for name in topics {
        metadata.apply(&Command::CreateTopic(topic(name, 1))).unwrap();
    }
    metadata
}

/// Of a broker that has restarted, whose log defines these topics.
fn logged(broker: &Process, cluster_id: u64, group: &str, topics: &[&str]) -> Testimony {
    let report = hello(broker, |it| (it.cluster_id, it.replica_group) = (cluster_id, group.into()));
    let defined = |name: &&str| Topic {
        replica_groups: vec![group.into()],
        created: 99,
        revision: 99,
        ..topic(name, 1)
    };
    Testimony {
        report: Some(Report { epoch: 1, log_epoch: 1, log_end: 500, ..report }),
        view: Some(ClusterView {
            topics: topics.iter().map(defined).collect(),
            ..Default::default()
        }),
        ..Testimony::default()
    }
}

fn standing(metadata: &Metadata, testimony: &Testimony) -> Standing {
    metadata.standing(testimony.report.as_ref().unwrap())
}

fn topic_names(metadata: &Metadata) -> Vec<&str> {
    metadata.catalog.topics().map(|topic| topic.name.as_str()).collect()
}

#[test]
fn a_cluster_that_was_founded_by_mistake_makes_way_even_if_its_controllers_are_wiped_too() {
    let survivor = logged(&process("c", 3, 1), 7, "g1", &["orders"]);
    let founder = logged(&first("a"), 8, "g1", &[]);
    let cases = [
        (running(8, &["new"]), vec![survivor.clone()]),
        (Metadata::default(), vec![survivor.clone(), founder.clone()]),
    ];
    for (before, testimonies) in cases {
        assert!(matches!(standing(&before, &survivor), Standing::AwaitsRecovery(_)));
        let after = recovered(before, &testimonies);
        assert_eq!((after.cluster_id(), topic_names(&after)), (7, vec!["orders"]));
        assert_eq!(witnesses(&after), ["c"]);
        assert_eq!(standing(&after, &survivor), Standing::Fits);
        assert_eq!(standing(&after, &founder), Standing::Displaced);
        assert_eq!(decode::<Metadata>(&encode(&after)).unwrap(), after);
    }
    let rivals = [survivor, logged(&first("a"), 8, "g1", &["new"])];
    let refusal = Metadata::default().plan_recovery(rivals.iter()).unwrap_err();
    assert!(refusal.message.contains("several clusters have called (c, "), "{refusal}");
}

#[test]
fn a_group_that_missed_a_recovery_joins_with_its_topics_even_if_it_was_founded_anew() {
    let late = logged(&process("late", 5, 1), 7, "g2", &["refunds"]);
    for was_founded in [false, true] {
        let new = running(8, &[]);
        let mut before = recovered(new, &[logged(&process("c", 3, 1), 7, "g1", &["orders"])]);
        if was_founded {
            start_group(&mut before, "g2", &["x", "y"], 2);
        }
        assert!(matches!(standing(&before, &late), Standing::AwaitsRecovery(_)));
        let clash = logged(&process("late", 5, 1), 7, "g2", &["later"]);
        let later = Topic { replica_groups: vec!["g1".into()], ..topic("later", 1) };
        before.apply(&Command::CreateTopic(later)).unwrap();
        assert!(before.plan_recovery([clash].iter()).unwrap_err().message.contains("delete it"));

        let after = recovered(before.clone(), std::slice::from_ref(&late));
        assert_eq!(topic_names(&after), ["later", "orders", "refunds"]);
        assert_eq!((&after.groups["g1"], numbers(&after)), (&before.groups["g1"], vec![0, 1]));
        assert!(after.groups["g2"].brokers.is_empty());
        assert_eq!(standing(&after, &late), Standing::Fits);
        assert!(after.plan_recovery([&late].into_iter()).is_err(), "a repeat changes nothing");
    }
}

#[test]
fn a_restored_group_goes_on_above_its_last_epoch_and_brings_no_deleted_topic_back() {
    let mut before = running(7, &["later"]);
    before.groups.get_mut("g1").unwrap().epoch = 5000;
    before.version = 100;
    let mut restored = logged(&process("a", 2, 1), 7, "g1", &["deleted"]);
    restored.report.as_mut().unwrap().registration.as_mut().unwrap().restored = true;
    let after = recovered(before, &[restored]);
    assert_eq!((after.groups["g1"].epoch, topic_names(&after)), (6000, vec!["later"]));
    assert_eq!(standing(&after, &logged(&first("b"), 7, "g1", &[])), Standing::Displaced);
    assert_eq!(after.standing(&hello(&first("b"), |it| it.cluster_id = 7)), Standing::Fits);
}

#[test]
fn no_number_that_a_broker_reports_overflows() {
    let plan = |epoch, version, number| {
        let group = ReplicaGroup { name: "g1".into(), epoch, number, ..Default::default() };
        let view = ClusterView { version, replica_groups: vec![group], ..Default::default() };
        Metadata::default().plan_recovery([testimony("a", "g1", view)].iter())
    };
    assert!(plan(u32::MAX - 1000, 1, 0).unwrap_err().message.contains("too near the last epoch"));
    assert!(plan(1, u64::MAX, 0).unwrap_err().message.contains("no cluster reaches"));
    assert_eq!(plan(1, 1, u32::MAX).unwrap().view.unwrap().replica_groups[0].number, 0);

    let mut new = Metadata::default();
    new.apply(&Command::Recover(plan(u32::MAX - 1001, 1, 0).unwrap().view.unwrap())).unwrap();
    register(&mut new, &first("a"), |_| {});
    let force = |epoch| Command::Force {
        group: "g1".into(),
        epoch,
        broker: "a".into(),
        note: Note::default(),
    };
    new.apply(&force(u32::MAX - 1)).unwrap();
    assert!(refused_without_change(&mut new, force(u32::MAX)).message.contains("last epoch"));
}
