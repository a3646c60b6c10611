//! Topics, groups and brokers that change or go.

use super::*;

fn on(groups: &[&str], topic: Topic) -> Command {
    let replica_groups = groups.iter().map(ToString::to_string).collect();
    Command::CreateTopic(Topic { replica_groups, ..topic })
}

/// The second time changes nothing.
fn apply_twice(metadata: &mut Metadata, command: Command) {
    let version = metadata.version;
    metadata.apply(&command).unwrap();
    let once = metadata.clone();
    metadata.apply(&command).unwrap();
    assert_eq!((&*metadata, metadata.version), (&once, version + 1), "{command}");
}

#[test]
fn a_topic_is_spread_only_over_distinct_groups_that_have_started() {
    let mut metadata = started(&["a"], 1);
    start_group(&mut metadata, "g2", &["b"], 1);
    start_group(&mut metadata, "g3", &["c"], 1);
    register(&mut metadata, &first("d"), |it| it.replica_group = "g4".to_owned());
    for (groups, words) in
        [(["g1", "g9"], "not exist"), (["g4", "g1"], "not started"), (["g1", "g1"], "twice")]
    {
        let failure = refused_without_change(&mut metadata, on(&groups, topic("t", 8)));
        assert!(failure.message.contains(words), "{failure}");
    }
    apply_twice(&mut metadata, on(&["g2", "g1"], topic("t", 8)));
    metadata.apply(&on(&[], topic("t", 8))).unwrap();
    let reordered = refused_without_change(&mut metadata, on(&["g1", "g2"], topic("t", 8)));
    assert!(reordered.message.contains("on g2, g1"), "{reordered}");
    metadata.apply(&on(&[], topic("u", 1))).unwrap();
    assert_eq!(metadata.view().topic("u").unwrap().replica_groups, ["g3"]);
}

#[test]
fn an_update_changes_only_the_modes_and_a_late_deletion_spares_a_successor() {
    let mut metadata = started(&["a"], 1);
    let empty = metadata.catalog.clone();
    metadata.apply(&on(&[], topic("t", 8))).unwrap();
    let old = metadata.view().topics.remove(0);
    let flush = Mode::Async.into();
    let update = Topic { flush, replica_groups: vec!["g9".into()], ..topic("t", 2) };
    apply_twice(&mut metadata, Command::UpdateTopic(update));
    assert_eq!(
        metadata.view().topics,
        [Topic { flush, revision: old.revision + 1, ..old.clone() }]
    );

    let delete = Command::DeleteTopic { name: "t".into(), created: old.created };
    apply_twice(&mut metadata, delete.clone());
    assert_eq!(metadata.catalog, empty);
    metadata.apply(&on(&[], topic("t", 4))).unwrap();
    metadata.apply(&delete).unwrap();
    assert_eq!(metadata.view().topics[0].created, metadata.version);
    let late = refused_without_change(&mut metadata, Command::UpdateTopic(old));
    assert_eq!(late.code(), Code::TopicNotFound);
}

#[test]
fn a_consumer_group_is_made_by_its_first_update() {
    let mut metadata = started(&["a"], 1);
    let empty = metadata.catalog.clone();
    for max_attempts in [3, 300] {
        let group = ConsumerGroup { name: "g".into(), max_attempts, ..Default::default() };
        apply_twice(&mut metadata, Command::UpdateConsumerGroup(group.clone()));
        let revised = ConsumerGroup { revision: metadata.version, ..group };
        assert_eq!(metadata.view().consumer_groups, [revised]);
    }
    apply_twice(&mut metadata, Command::DeleteConsumerGroup("g".into()));
    assert_eq!(metadata.catalog, empty);
}

#[test]
fn the_last_hundred_elections_are_kept_with_their_notes() {
    let mut metadata = started(&["a"], 1);
    let force = |epoch: u32| {
        let (group, broker, note) = ("g1".into(), "a".into(), Note::default());
        let why = Note { at_ms: epoch.into(), reason: format!("after {epoch}") };
        Command::Force { group, epoch, broker, note }.noted(why)
    };
    (1..=100).for_each(|epoch| metadata.apply(&force(epoch)).unwrap());
    refused_without_change(&mut metadata, force(100));
    let elections = metadata.view().elections;
    assert!(elections.iter().map(|it| it.epoch).eq(2..=101));
    let last = &elections[99];
    assert_eq!((&*last.master, last.at_ms, &*last.reason), ("a", 100, "after 100"));
}

#[test]
fn a_broker_is_removed_only_if_its_group_can_spare_it() {
    let remove = |broker| Command::RemoveBroker(first(broker));
    let mut metadata = started(&["a", "b", "c"], 2);
    start_group(&mut metadata, "g2", &["z"], 1);
    metadata.apply(&on(&["g1", "g2"], topic("t", 1))).unwrap();
    apply_twice(&mut metadata, remove("c"));
    assert_eq!(sync_set(&metadata), ["a", "b"]);
    refused_without_change(&mut metadata, sync_set_change(1, 1, &["a", "b", "c"].map(first)));

    register(&mut metadata, &first("outsider"), |_| {});
    for (command, words) in [
        (remove("b"), "min-in-sync of 2"),
        (remove("a"), "no other broker is master"),
        (remove("z"), "only copy of topic \"t\""),
        (Command::RemoveBroker(process("outsider", 1, 9)), "started again"),
    ] {
        let failure = refused_without_change(&mut metadata, command);
        assert!(failure.message.contains(words), "{failure}");
    }
    register(&mut metadata, &process("a", 2, 2), |_| {});
    refused_without_change(&mut metadata, remove("outsider"));
}

#[test]
fn a_group_without_topics_goes_with_its_last_broker_and_its_name_starts_afresh() {
    let mut metadata = started(&["a", "b"], 2);
    start_group(&mut metadata, "g2", &["z"], 1);
    metadata.apply(&Command::RemoveBroker(first("a"))).unwrap();
    metadata.apply(&on(&[], topic("t", 1))).unwrap();
    assert_eq!(metadata.view().topics[0].replica_groups, ["g2"]);
    metadata.apply(&Command::RemoveBroker(first("b"))).unwrap();
    assert!(metadata.view().replica_group("g1").is_none());

    start_group(&mut metadata, "g1", &["c"], 1);
    let groups = metadata.view().replica_groups;
    assert_eq!(Vec::from_iter(groups.iter().map(|it| (it.number, it.epoch))), [(2, 2), (1, 1)]);
}

#[test]
fn an_observer_neither_joins_nor_wins() {
    let mut metadata = started(&["a", "b"], 2);
    register(&mut metadata, &process("b", 1, 2), |it| it.observer = true);
    refused_without_change(&mut metadata, Command::Elect(election(process("b", 1, 2))));
    register(&mut metadata, &first("o"), |it| it.observer = true);
    let failure = metadata.apply(&sync_set_change(1, 1, &["a", "o"].map(first))).unwrap_err();
    assert!(failure.message.contains("observer"), "{failure}");
    assert_eq!(sync_set(&metadata), ["a", "b"]);
}
