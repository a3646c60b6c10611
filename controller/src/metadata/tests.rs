mod changes;
mod min_in_sync;
mod recovery;
mod repeated_recovery;

use gimbal_proto::limits::{MAX_CONSUMER_GROUPS, MAX_TOPICS};
use gimbal_proto::v1::{
    ConsoleSession, ConsumerGroup, Member, Mode, Registration, Report, Start, SyncSetChange, Topic,
    VERSIONS, start,
};

use super::*;
use crate::format::{decode, encode};

pub fn process(broker: &str, directory: u64, incarnation: u64) -> Process {
    Process { broker: broker.to_owned(), directory, incarnation }
}

/// A broker on its first disk, in its first run.
pub fn first(broker: &str) -> Process {
    process(broker, 1, 1)
}

pub fn hello(process: &Process, edit: impl FnOnce(&mut Registration)) -> Report {
    let mut registration = Registration {
        newest_version: *VERSIONS.end(),
        replica_group: "g1".to_owned(),
        member: Some(process.into()),
        min_in_sync: 2,
        ..Registration::default()
    };
    edit(&mut registration);
    Report { registration: Some(registration), ..Report::default() }
}

pub fn topic(name: &str, queues: u32) -> Topic {
    Topic { name: name.to_owned(), queues, ..Topic::default() }
}

/// Cluster 7, whose group g1 is at epoch 1 and sync-set version 1, with the first as master.
pub fn started(brokers: &[&str], min_in_sync: u32) -> Metadata {
    let mut metadata = Metadata::default();
    metadata.apply(&Command::Form { cluster_id: 7 }).unwrap();
    start_group(&mut metadata, "g1", brokers, min_in_sync);
    metadata
}

fn start_group(metadata: &mut Metadata, name: &str, brokers: &[&str], min_in_sync: u32) {
    let members: Vec<Process> = brokers.iter().map(|broker| first(broker)).collect();
    for member in &members {
        register(metadata, member, |it| {
            it.replica_group = name.to_owned();
            it.min_in_sync = min_in_sync;
        });
    }
    let (master, note) = (members[0].clone(), Note::default());
    metadata.apply(&Command::Start { group: name.to_owned(), master, members, note }).unwrap();
}

fn register(metadata: &mut Metadata, process: &Process, edit: impl FnOnce(&mut Registration)) {
    metadata.apply(&Command::Register(hello(process, edit))).unwrap();
}

pub fn sync_set_change(epoch: u32, version: u64, members: &[Process]) -> Command {
    let members = members.iter().map(Member::from).collect();
    Command::ChangeSyncSet(SyncSetChange {
        replica_group: "g1".to_owned(),
        epoch,
        version,
        members,
    })
}

fn election(candidate: Process) -> Election {
    Election {
        group: "g1".to_owned(),
        epoch: 1,
        sync_set_version: 1,
        candidate,
        candidate_is_suspect: false,
        old_master_is_gone: true,
        note: Note::default(),
    }
}

pub fn sync_set(metadata: &Metadata) -> Vec<&str> {
    metadata.groups["g1"].sync_set.iter().map(|replica| replica.broker.as_str()).collect()
}

/// Suspect, and damaged.
fn flags(metadata: &Metadata, broker: &str) -> (bool, bool) {
    let broker = &metadata.groups["g1"].brokers[broker];
    (broker.suspect, broker.damaged)
}

fn refused_without_change(metadata: &mut Metadata, command: Command) -> Failure {
    let before = metadata.clone();
    let failure = metadata.apply(&command).expect_err("refused");
    assert_eq!(*metadata, before, "{command}");
    failure
}

#[test]
fn the_cluster_id_is_fixed_once() {
    let mut metadata = started(&["a", "b"], 2);
    metadata.apply(&Command::Form { cluster_id: 8 }).unwrap();
    assert_eq!(metadata, started(&["a", "b"], 2));
    assert_eq!(metadata.view().cluster_id, 7);
}

#[test]
fn a_logout_reaches_the_view_once_and_survives_a_snapshot() {
    let mut metadata = started(&["b1"], 1);
    let (session, before) = (ConsoleSession { expires_at_s: 100, nonce: 7 }, metadata.version());
    let logged: Command = decode(&encode(&Command::EndSession(session))).unwrap();
    for _ in 0..2 {
        metadata.apply(&logged).unwrap();
    }
    assert_eq!(metadata.version(), before + 1);
    let restored: Metadata = decode(&encode(&metadata)).unwrap();
    assert!(restored.view().without_catalog().ended_sessions.unwrap().contains(&session));
}

#[test]
fn brokers_that_can_never_join_are_told_why() {
    let mut metadata = started(&["a", "b"], 2);
    let in_g2 = |it: &mut Registration| it.replica_group = "g2".to_owned();
    let cases = [
        (hello(&first("c"), |it| it.cluster_id = 8), "belongs to cluster 0000000000000008"),
        (hello(&first("a"), in_g2), "registered in replica group \"g1\""),
        (hello(&first("c"), |it| it.min_in_sync = 0), "at least 1"),
        (Report { log_epoch: 1, log_end: 9, ..hello(&first("c"), in_g2) }, "has never started"),
        (hello(&process("c", 0, 1), |_| {}), "must name"),
        (hello(&first(&"c".repeat(3000)), |_| {}), "shorten"),
        (Report::default(), "first report"),
    ];
    for (report, words) in cases {
        assert!(metadata.admit(&report).unwrap_err().message.contains(words), "{words}");
        refused_without_change(&mut metadata, Command::Register(report));
    }
    let newer = hello(&first("c"), |it| it.newest_version = 99);
    assert!(metadata.admit(&newer).unwrap_err().message.contains("format version 99"));
    assert_eq!(metadata.admit(&hello(&first("c"), |it| it.cluster_id = 7)), Ok(first("c")));
}

#[test]
fn a_restart_sets_flags_that_stick() {
    // Directory, unclean stop, lost synced data; then suspect and damaged.
    let cases = [
        (1, false, false, (false, false)),
        (1, true, false, (true, false)),
        (1, false, true, (false, true)),
        (1, true, true, (true, true)),
        (2, false, false, (false, true)),
    ];
    for (directory, unclean_stop, lost_synced_data, expected) in cases {
        let mut metadata = started(&["a", "b"], 2);
        let before = metadata.groups["g1"].clone();
        register(&mut metadata, &process("b", directory, 2), |it| {
            it.unclean_stop = unclean_stop;
            it.lost_synced_data = lost_synced_data;
        });
        assert_eq!(flags(&metadata, "b"), expected);
        register(&mut metadata, &process("b", directory, 3), |_| {});
        assert_eq!(flags(&metadata, "b"), expected, "a later clean restart clears nothing");
        let after = &metadata.groups["g1"];
        assert_eq!((&after.sync_set, &after.master), (&before.sync_set, &before.master));
    }
}

#[test]
fn the_same_incarnation_registers_once() {
    let mut metadata = started(&["a", "b"], 2);
    register(&mut metadata, &first("a"), |it| it.unclean_stop = true);
    assert_eq!(metadata, started(&["a", "b"], 2));
}

#[test]
fn a_restarted_master_loses_its_epoch() {
    let mut metadata = started(&["a", "b"], 2);
    register(&mut metadata, &process("a", 1, 2), |_| {});
    assert_eq!((metadata.groups["g1"].epoch, &metadata.groups["g1"].master), (1, &None));
    refused_without_change(&mut metadata, sync_set_change(1, 1, &[first("a"), first("b")]));
}

#[test]
fn a_sync_set_change_needs_the_current_epoch_and_version() {
    let mut metadata = started(&["a", "b", "c"], 2);
    let members = [first("a"), first("b")];
    for (epoch, version) in [(0, 1), (2, 1), (1, 0), (1, 2)] {
        refused_without_change(&mut metadata, sync_set_change(epoch, version, &members));
    }
    metadata.apply(&sync_set_change(1, 1, &members)).unwrap();
    assert_eq!(sync_set(&metadata), ["a", "b"]);
    refused_without_change(&mut metadata, sync_set_change(1, 1, &members));
}

#[test]
fn a_refused_sync_set_still_raises_the_version() {
    let cases = [
        (vec![first("b"), first("c")], "include the master"),
        (vec![process("a", 2, 1), first("b")], "include the master"),
        (vec![first("a")], "at least 2"),
        (vec![first("a"), first("a")], "at least 2"),
        (vec![first("a"), process("b", 2, 1)], "not registered"),
        (vec![first("a"), process("b", 1, 2), first("d")], "not registered"),
    ];
    for (members, words) in cases {
        let mut metadata = started(&["a", "b", "c"], 2);
        register(&mut metadata, &process("b", 1, 2), |it| it.unclean_stop = true);
        let version = metadata.version;
        let failure = metadata.apply(&sync_set_change(1, 1, &members)).unwrap_err();
        assert!(failure.message.contains(words), "{failure}");
        assert_eq!((metadata.groups["g1"].sync_set_version, metadata.version), (2, version + 1));
        assert_eq!(
            (sync_set(&metadata), flags(&metadata, "b")),
            (vec!["a", "b", "c"], (true, false))
        );
    }
}

#[test]
fn only_a_vouch_for_the_current_process_clears_flags() {
    let cases = [
        (process("b", 2, 2), (false, false)),
        (process("b", 2, 0), (true, true)),
        (process("b", 2, 1), (true, true)),
        // The member whose disk is gone may stay in the set.
        (process("b", 1, 2), (true, true)),
    ];
    for (member, expected) in cases {
        let mut metadata = started(&["a", "b"], 2);
        register(&mut metadata, &process("b", 2, 2), |it| it.unclean_stop = true);
        metadata.apply(&sync_set_change(1, 1, &[first("a"), member])).unwrap();
        assert_eq!(flags(&metadata, "b"), expected);
    }
}

#[test]
fn an_election_holds_only_on_the_facts_it_was_decided_on() {
    let mut metadata = started(&["a", "b", "c", "d"], 2);
    register(&mut metadata, &process("c", 1, 2), |it| it.unclean_stop = true);
    register(&mut metadata, &process("d", 1, 2), |it| it.lost_synced_data = true);
    register(&mut metadata, &first("outsider"), |_| {});
    let stale = [
        Election { epoch: 0, ..election(first("b")) },
        Election { sync_set_version: 0, ..election(first("b")) },
        Election { candidate_is_suspect: true, ..election(first("b")) },
        election(first("c")),
        election(process("c", 1, 2)),
        election(process("d", 1, 2)),
        election(first("outsider")),
    ];
    for election in stale {
        refused_without_change(&mut metadata, Command::Elect(election));
    }
    let suspect = Election { candidate_is_suspect: true, ..election(process("c", 1, 2)) };
    metadata.apply(&Command::Elect(suspect.clone())).unwrap();
    let group = &metadata.groups["g1"];
    assert_eq!((group.epoch, group.sync_set_version), (2, 2));
    assert_eq!((&group.master, flags(&metadata, "c")), (&Some(process("c", 1, 2)), (false, false)));
    refused_without_change(&mut metadata, Command::Elect(suspect));
}

#[test]
fn an_election_drops_a_gone_master_if_enough_members_remain() {
    let cases: [(&[&str], u32, bool, &[&str]); 4] = [
        (&["a", "b", "c"], 2, true, &["b", "c"]),
        (&["a", "b", "c"], 2, false, &["a", "b", "c"]),
        (&["a", "b"], 2, true, &["a", "b"]),
        (&["a", "b"], 1, true, &["b"]),
    ];
    for (brokers, min_in_sync, old_master_is_gone, expected) in cases {
        let mut metadata = started(brokers, min_in_sync);
        let election = Election { old_master_is_gone, ..election(first("b")) };
        metadata.apply(&Command::Elect(election)).unwrap();
        assert_eq!(sync_set(&metadata), expected);
    }
}

#[test]
fn a_group_starts_once_and_from_enough_registered_brokers() {
    let start = |members: &[Process]| Command::Start {
        group: "g1".to_owned(),
        master: first("a"),
        members: members.to_vec(),
        note: Note::default(),
    };
    let mut metadata = Metadata::default();
    register(&mut metadata, &first("a"), |_| {});
    register(&mut metadata, &process("b", 1, 2), |it| it.unclean_stop = true);
    refused_without_change(&mut metadata, start(&[first("a")]));
    refused_without_change(&mut metadata, start(&[first("a"), first("b")]));
    metadata.apply(&start(&[first("a"), process("b", 1, 2)])).unwrap();
    assert_eq!(flags(&metadata, "b"), (false, false));
    refused_without_change(&mut metadata, start(&[first("a"), process("b", 1, 2)]));
}

#[test]
fn a_topic_goes_to_the_started_group_with_the_fewest_queues() {
    let failure = Metadata::default().apply(&Command::CreateTopic(topic("t", 1))).unwrap_err();
    assert_eq!(failure.code(), Code::Unavailable);

    let mut metadata = started(&["a"], 1);
    start_group(&mut metadata, "g2", &["b"], 1);
    register(&mut metadata, &first("c"), |it| it.replica_group = "g0".to_owned());
    for (name, queues, group) in [("w", 8, "g1"), ("x", 4, "g2"), ("y", 5, "g2"), ("z", 1, "g1")] {
        metadata.apply(&Command::CreateTopic(topic(name, queues))).unwrap();
        let view = metadata.view();
        let placed = view.topic(name).unwrap();
        assert_eq!((placed.replica_groups[0].as_str(), placed.revision), (group, view.version));
    }
}

#[test]
fn creating_again_succeeds_only_with_the_same_settings() {
    let group = |at| ConsumerGroup {
        name: "billing".to_owned(),
        start: Some(Start { at: Some(at) }),
        ..ConsumerGroup::default()
    };
    let cases = [
        (
            Command::CreateTopic(topic("t", 8)),
            Command::CreateTopic(Topic { flush: Mode::Async.into(), ..topic("t", 8) }),
            "queues 8, acks sync, flush sync",
        ),
        (
            Command::CreateConsumerGroup(group(start::At::Earliest(Default::default()))),
            Command::CreateConsumerGroup(group(start::At::TimeMs(5))),
            "from earliest",
        ),
    ];
    for (create, differing, words) in cases {
        let mut metadata = started(&["a"], 1);
        metadata.apply(&create).unwrap();
        let created = metadata.clone();
        metadata.apply(&create).unwrap();
        assert_eq!(metadata, created);
        let failure = refused_without_change(&mut metadata, differing);
        assert_eq!(failure.code(), Code::AlreadyExists);
        assert!(failure.message.contains(words), "{failure}");
    }
}

#[test]
fn topics_and_consumer_groups_are_limited_and_survive_a_snapshot() {
    let create_topic = |n: usize| Command::CreateTopic(topic(&n.to_string(), 1));
    let create_group = |n: usize| {
        Command::CreateConsumerGroup(ConsumerGroup { name: n.to_string(), ..Default::default() })
    };
    let mut metadata = started(&["a"], 1);
    (0..MAX_TOPICS).for_each(|n| metadata.apply(&create_topic(n)).unwrap());
    (0..MAX_CONSUMER_GROUPS).for_each(|n| metadata.apply(&create_group(n)).unwrap());
    for command in [create_topic(MAX_TOPICS), create_group(MAX_CONSUMER_GROUPS)] {
        assert!(refused_without_change(&mut metadata, command).message.contains("limit"));
    }
    metadata.apply(&create_topic(0)).unwrap();
    assert_eq!(decode::<Metadata>(&encode(&metadata)).unwrap(), metadata);
}
