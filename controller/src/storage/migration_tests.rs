//! `released/` has the directories of controllers of version 1 that were killed: one early in its
//! cluster's life, and at the end the leader and one that had caught up from a snapshot. They are
//! never written again.

use std::fs;
use std::io::Read;

use flate2::read::GzDecoder;
use futures_util::stream;
use gimbal_proto::v1::{Mode, VersionRange};
use openraft::RaftLogReader;
use openraft::storage::RaftStateMachine;
use tempfile::TempDir;

use super::tests::files;
use super::*;
use crate::metadata::Metadata;

const DIRECTORIES: [(&str, u64); 3] = [("early", 3), ("leader", 1), ("returned", 3)];

fn released(name: &str) -> TempDir {
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("src/storage/released").join(name);
    let packed = fs::read(source.with_extension("redb.gz")).unwrap();
    let (directory, mut database) = (TempDir::new().unwrap(), Vec::new());
    GzDecoder::new(packed.as_slice()).read_to_end(&mut database).unwrap();
    fs::write(directory.path().join("raft.redb"), database).unwrap();
    fs::copy(source.with_extension("json"), directory.path().join("controller.json")).unwrap();
    directory
}

/// The metadata after the whole log.
async fn replay(directory: &TempDir, id: u64) -> Metadata {
    let (node, mut storage) = Storage::open(directory.path(), id).unwrap();
    assert!(storage.membership().voter_ids().any(|voter| voter == node));
    assert!(storage.read_vote().await.unwrap().is_some_and(|vote| vote.committed));
    let mut machine = StateMachine::new(storage.clone()).unwrap();
    let first = machine.applied_state().await.unwrap().0.map_or(0, |last| last.index + 1);
    let entries = storage.try_get_log_entries(first..).await.unwrap();
    machine.apply(stream::iter(entries.into_iter().map(|it| Ok((it, None))))).await.unwrap();
    let metadata = machine.metadata().borrow().clone();
    assert_eq!(metadata.cluster_id(), storage.cluster_id());
    storage.close().await.unwrap();
    metadata
}

#[tokio::test]
async fn directories_of_version_1_open_whole() {
    let early = replay(&released("early"), 3).await.view();
    assert_eq!(Vec::from_iter(early.topics.iter().map(|it| &it.name)), ["gone", "orders"]);
    assert_eq!((early.consumer_groups.len(), early.replica_groups[0].epoch), (2, 2));

    let last = replay(&released("leader"), 1).await;
    assert_eq!(replay(&released("returned"), 3).await, last);
    let view = last.view();
    let ([orders], [billing]) = (&view.topics[..], &view.consumer_groups[..]) else {
        panic!("{view:?}")
    };
    assert_eq!((orders.queues, orders.flush(), billing.max_attempts), (2, Mode::Async, 263));
    let group = &view.replica_groups[0];
    assert_eq!((group.epoch, group.sync_set.len(), view.elections.len()), (3, 3, 3));
    assert_eq!(group.brokers[0].versions, Some(VersionRange { oldest: 1, newest: 1 }));
}

#[test]
fn looking_at_a_directory_of_version_1_changes_nothing() {
    for ((name, id), voters) in DIRECTORIES.into_iter().zip([3, 4, 4]) {
        let directory = released(name);
        let before = files(directory.path());
        let Ok(Found::Version1 { cluster_id, members }) = Storage::find(directory.path(), id)
        else {
            panic!("{name} is not found to be of version 1");
        };
        assert!(cluster_id != 0 && members.voter_ids().count() == voters);
        assert!(files(directory.path()) == before);
    }
}

#[tokio::test]
async fn a_migration_that_is_cut_short_or_repeated_gives_the_same() {
    for (name, id) in DIRECTORIES {
        let (whole, cut) = (released(name), released(name));
        let expected = replay(&whole, id).await;
        assert!(matches!(Storage::find(whole.path(), id), Ok(Found::Current)));
        assert_eq!(database::read(&whole.path().join("raft.redb")).unwrap().format, VERSION);
        assert_eq!(replay(&whole, id).await, expected);

        fs::copy(whole.path().join("controller.json"), cut.path().join("controller.json")).unwrap();
        assert_eq!(replay(&cut, id).await, expected);
    }
}

#[test]
fn nothing_is_migrated_until_the_identity_names_the_new_version() {
    let directory = released("leader");
    // The identity cannot be written while this is in the way.
    fs::create_dir(directory.path().join("controller.tmp")).unwrap();
    assert!(Storage::open(directory.path(), 1).is_err());
    assert_eq!(database::read(&directory.path().join("raft.redb")).unwrap().format, 1);
}
