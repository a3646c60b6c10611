use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use bytes::Bytes;
use tempfile::TempDir;

use super::*;
use crate::Store;
use crate::batch::Remains;
use crate::disk::numbered;
use crate::record::Record;

fn open(data_dir: &Path, broker: &str) -> Result<Store, StoreError> {
    let owner = Owner { broker: broker.into(), replica_group: "g1".into(), new_directory: 7 };
    Store::open(Arc::new(OsDisk::lock(data_dir)?), owner, 1000)
}

/// Five segments.
fn write(store: &mut Store) {
    for _ in 0..10 {
        store.stage(&Record::Checkpoint, &[7; 500], crate::Times { wall_ms: 1234, log_ms: 0 });
        store.flush().unwrap();
    }
    let sync = store.sync_job().unwrap();
    store.finish(sync.run()).unwrap();
    store.write_checkpoint().unwrap();
}

fn commit(store: &mut Store) {
    store.mark_committed(store.written());
    store.write_checkpoint().unwrap();
}

/// Lets all but the last segment expire.
fn expire(store: &mut Store) {
    for _ in 0..2 {
        let job = store.snapshot_job(1, store.committed(), store.tail().0, || Bytes::from("state"));
        store.finish(job.run()).unwrap();
    }
    let job = store.expiry_job().unwrap();
    store.finish(job.run()).unwrap();
}

/// A running broker in `b1` whose log has lost its start, and goes on beyond its snapshot.
fn running() -> (TempDir, Store) {
    let root = TempDir::new().unwrap();
    let mut store = open(&root.path().join("b1"), "b1").unwrap();
    store.registered(42, 1).unwrap();
    write(&mut store);
    commit(&mut store);
    expire(&mut store);
    write(&mut store);
    commit(&mut store);
    (root, store)
}

fn back_up(root: &TempDir, name: &str) -> Result<Manifest, BackupError> {
    Source::open(&root.path().join("b1"))?.back_up(&root.path().join(name), |_, _| {})
}

fn flip_a_bit(path: &Path) {
    let mut bytes = fs::read(path).unwrap();
    *bytes.last_mut().unwrap() ^= 1;
    fs::write(path, bytes).unwrap();
}

#[test]
fn a_backup_has_what_was_committed_even_if_that_expires_meanwhile() {
    let (root, mut store) = running();
    let [b1, backup, b2] = ["b1", "backup", "b2"].map(|name| root.path().join(name));
    let added_controllers = vec!["old:1".to_owned()];
    let brokers = vec!["b1".to_owned()];
    Bearings { replica_group_number: Some(3), brokers, added_controllers, ..Bearings::default() }
        .save(&b1)
        .unwrap();
    let committed = store.shape();
    write(&mut store);
    let source = Source::open(&b1).unwrap();
    assert_eq!((source.end(), Source::written(&b1).unwrap()), (committed.end, store.written()));
    commit(&mut store);
    expire(&mut store);
    assert!(committed.start > 0 && store.start() > committed.end);

    let manifest = source.back_up(&backup, |_, _| {}).unwrap();
    assert_eq!(verify(&backup, |_, _| {}).unwrap(), manifest);
    restore(&backup, &b2, Some("b2".into()), 9, |_, _| {}).unwrap();
    let restored = open(&b2, "b2").unwrap();
    assert_eq!(restored.start()..restored.end(), committed.start..committed.end);
    assert_eq!(restored.committed(), committed.end);
    assert!(restored.is_restored() && !store.is_restored());
    let identity = restored.identity();
    assert_eq!((identity.cluster_id, identity.directory, identity.epoch), (42, 9, 1));
    assert!(!identity.unclean_stop && !identity.lost_synced_data);
    assert_eq!(restored.snapshot_loader()().unwrap().unwrap().state, "state");
    let kept = Bearings { replica_group_number: Some(3), ..Bearings::default() };
    assert_eq!(Bearings::load(&b2), kept);
}

#[test]
fn a_backup_that_retention_overtakes_fails_and_passes_for_none() {
    let (root, mut store) = running();
    let [b1, backup] = ["b1", "backup"].map(|name| root.path().join(name));
    let mut source = Source::open(&b1).unwrap();
    let bases = numbers_in(&OsDisk::unlocked(&b1).unwrap(), log::FOLDER).unwrap();
    let (folder, range) = (b1.join(log::FOLDER), source.stretch.range.clone());
    let third = b1.join(numbered(log::FOLDER, bases[2]));
    source.stretch = Stretch::open_holding(2, folder, bases, range, None).unwrap();
    expire(&mut store);

    let outcome = source.back_up(&backup, |_, _| {});
    assert!(matches!(&outcome, Err(BackupError::Overtaken(it)) if *it == third), "{outcome:?}");
    assert!(matches!(verify(&backup, |_, _| {}), Err(BackupError::Unfinished(_))));
}

#[test]
fn what_was_interrupted_passes_for_neither_a_backup_nor_a_broker() {
    let (root, _store) = running();
    let [b1, cut, backup, b2] = ["b1", "cut", "backup", "b2"].map(|name| root.path().join(name));
    let stop_at_the_end = |done, total| assert!(done < total, "interrupted");
    let source = Source::open(&b1).unwrap();
    catch_unwind(AssertUnwindSafe(|| source.back_up(&cut, stop_at_the_end))).unwrap_err();
    assert!(matches!(verify(&cut, |_, _| {}), Err(BackupError::Unfinished(_))));
    assert!(matches!(back_up(&root, "cut"), Err(BackupError::NotEmpty(_))));

    back_up(&root, "backup").unwrap();
    catch_unwind(|| restore(&backup, &b2, None, 9, stop_at_the_end)).unwrap_err();
    assert!(matches!(open(&b2, "b1"), Err(StoreError::UnfinishedRestore)));
}

#[test]
fn damage_is_found_in_a_backup_and_in_its_source() {
    let (root, store) = running();
    let [first, last] = [store.start(), store.tail().0].map(|base| numbered(LOG_FOLDER, base));
    let remove = |path: &Path| fs::remove_file(path).unwrap();
    let rename_the_group = |path: &Path| {
        fs::write(path, fs::read_to_string(path).unwrap().replace("g1", "g2")).unwrap()
    };
    let cases = [
        (first.as_str(), flip_a_bit as fn(&Path)),
        (&first, remove),
        (&last, remove),
        (SNAPSHOT, flip_a_bit),
        (SNAPSHOT, remove),
        (MANIFEST, rename_the_group),
    ];
    for (number, (file, harm)) in cases.into_iter().enumerate() {
        let backup = root.path().join(number.to_string());
        back_up(&root, &number.to_string()).unwrap();
        harm(&backup.join(file));
        let outcome = verify(&backup, |_, _| {});
        assert!(matches!(outcome, Err(BackupError::Damaged { .. })), "{file}: {outcome:?}");
    }

    let segment = root.path().join("b1").join(numbered(log::FOLDER, store.start()));
    flip_a_bit(&segment);
    assert!(matches!(back_up(&root, "unsound"), Err(BackupError::Damaged { .. })));
    remove(&segment);
    assert!(matches!(back_up(&root, "broken"), Err(BackupError::NoWholeLog)));
}

#[test]
fn a_rebuilt_batch_is_backed_up_only_with_a_snapshot_that_covers_it() {
    let (root, mut store) = running();
    let start = store.tail().0;
    let segment = root.path().join("b1").join(numbered(log::FOLDER, start));
    let (lineage, epochs) = (store.identity().toggle_lineage(42), store.shape().epochs);
    let remains = Remains { start, starts_segment: true, lineage, epochs, entries: Vec::new() };
    fs::write(&segment, remains.rebuild(&fs::read(&segment).unwrap()).unwrap()).unwrap();
    let outcome = back_up(&root, "uncovered");
    assert!(matches!(outcome, Err(BackupError::Damaged { position, .. }) if position == start));

    expire(&mut store);
    back_up(&root, "covered").unwrap();
}
