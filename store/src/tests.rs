mod files;

use std::sync::Arc;

use bytes::Bytes;

use crate::disk::{numbered, numbers_in};
use crate::record::{Cause, Marks, QueueId, Record, Slot};
use crate::*;

const SEGMENT_BYTES: u64 = 1000;
const QUEUE: QueueId = QueueId { topic: 0, queue: 0 };

fn owner(broker: &str) -> Owner {
    Owner { broker: broker.into(), replica_group: "g1".into(), new_directory: 7 }
}

fn open(disk: &Arc<impl Disk + 'static>) -> Store {
    Store::open(disk.clone(), owner("b1"), SEGMENT_BYTES).unwrap()
}

fn joined() -> (Arc<MemoryDisk>, Store) {
    let disk = Arc::new(MemoryDisk::default());
    let mut store = open(&disk);
    store.registered(42, 1).unwrap();
    (disk, store)
}

fn publish(store: &mut Store, offset: u64, body: &str, early: bool) {
    let (slot, cause) =
        (Slot { queue: 0, offset }, Cause::Sent { send: Default::default(), early });
    let record = Record::Published {
        topic: 0,
        slot,
        marks: Marks::default(),
        stored_ms: 1000 + offset,
        cause,
    };
    store.stage(&record, body.as_bytes(), Times { wall_ms: 1000 + offset, log_ms: 0 });
    store.flush().unwrap();
}

fn run_jobs(store: &mut Store) {
    loop {
        let jobs: Vec<_> = store.sync_job().into_iter().chain(store.background_jobs()).collect();
        if jobs.is_empty() {
            return;
        }
        jobs.into_iter().for_each(|job| store.finish(job.run()).unwrap());
    }
}

fn commit(store: &mut Store) {
    store.mark_committed(store.written());
    run_jobs(store);
    store.write_checkpoint().unwrap();
}

fn snapshot(store: &mut Store) {
    let job = store.snapshot_job(store.last_epoch(), store.written(), 0, || Bytes::from("state"));
    store.finish(job.run()).unwrap();
}

fn numbers(range: std::ops::Range<u64>) -> Vec<String> {
    range.map(|number| format!("message {number}")).collect()
}

fn fill(store: &mut Store, range: std::ops::Range<u64>) {
    for (offset, body) in range.clone().zip(numbers(range)) {
        publish(store, offset, &body, false);
    }
}

fn bodies(store: &mut Store) -> Vec<String> {
    let mut bodies = Vec::new();
    loop {
        match store.entries(QUEUE, bodies.len() as u64).map(|entries| entries.iter().next()) {
            Ok(None) => return bodies,
            Ok(Some(entry)) => {
                let stored = StoredRecord::parse(&store.record(entry.at)).unwrap();
                bodies.push(String::from_utf8(stored.content.to_vec()).unwrap());
            }
            Err(Cold) => run_jobs(store),
        }
    }
}

fn flip_byte(disk: &MemoryDisk, path: &str, from_end: usize) {
    let mut bytes = disk.read(path).unwrap().unwrap().to_vec();
    let index = bytes.len() - from_end;
    bytes[index] ^= 1;
    disk.replace(path, &bytes).unwrap();
}

#[test]
fn a_real_directory_is_locked_and_reopens_whole() {
    let folder = tempfile::tempdir().unwrap();
    let disk = Arc::new(OsDisk::lock(folder.path()).unwrap());
    assert!(matches!(OsDisk::lock(folder.path()), Err(StoreError::Locked)));
    let mut store = open(&disk);
    store.registered(42, 1).unwrap();
    fill(&mut store, 0..400);
    commit(&mut store);
    snapshot(&mut store);
    store.close().unwrap();
    drop((store, disk));

    let mut store = open(&Arc::new(OsDisk::lock(folder.path()).unwrap()));
    assert!(!store.identity().unclean_stop);
    assert_eq!(store.entries(QUEUE, 0).err(), Some(Cold));
    assert_eq!(store.read(0..100), Err(Cold));
    assert_eq!(bodies(&mut store), numbers(0..400));
    assert_eq!(store.read(0..100).unwrap().len(), 100);
    assert_eq!(store.seek(QUEUE, Seek::Time(1123)), Ok(123));
    assert_eq!(store.seek(QUEUE, Seek::Time(9999)), Ok(400));
    assert_eq!(store.snapshot_loader()().unwrap().unwrap().state, "state");
}

#[test]
fn a_power_cut_keeps_all_that_was_synced_and_a_prefix_of_the_rest() {
    for seed in 0..200 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (disk, mut store) = joined();
        let synced = random.u64(0..40);
        fill(&mut store, 0..synced);
        commit(&mut store);
        fill(&mut store, synced..synced + 20);

        let mut store = open(&Arc::new(disk.after_power_cut(|bytes| 0..random.usize(0..=bytes))));
        let found = bodies(&mut store);
        assert!(found.len() as u64 >= synced, "seed {seed}");
        assert_eq!(found, numbers(0..found.len() as u64), "seed {seed}");
        assert!(store.identity().unclean_stop && !store.identity().lost_synced_data);
        fill(&mut store, found.len() as u64..70);
        assert_eq!(bodies(&mut store), numbers(0..70), "seed {seed}");
    }
}

#[test]
fn a_truncated_record_never_returns() {
    for kept in 0..40 {
        let (disk, mut store) = joined();
        fill(&mut store, 0..kept);
        commit(&mut store);
        let cut = store.written();
        fill(&mut store, kept..100);
        run_jobs(&mut store);
        store.write_checkpoint().unwrap();
        assert_eq!(store.truncate(cut, false).unwrap(), 0);
        assert_eq!(bodies(&mut store), numbers(0..kept));

        store.registered(42, 2).unwrap();
        publish(&mut store, kept, "new", false);
        run_jobs(&mut store);
        let mut store = open(&Arc::new(disk.after_power_cut(|bytes| 0..bytes)));
        assert_eq!(bodies(&mut store), [numbers(0..kept), vec!["new".into()]].concat());
        assert_eq!(store.shape().epochs.last(), Some(&EpochStart { epoch: 2, position: cut }));
        assert!(!store.identity().lost_synced_data);
    }
}

#[test]
fn a_sync_from_before_a_truncation_vouches_for_nothing() {
    let (_disk, mut store) = joined();
    fill(&mut store, 0..5);
    let done = store.sync_job().unwrap().run();
    store.truncate(0, false).unwrap();
    fill(&mut store, 0..9);
    store.finish(done).unwrap();
    assert_eq!(store.synced(), 0);
}

#[test]
fn answered_sends_that_are_dropped_are_counted_and_saved() {
    let (disk, mut store) = joined();
    publish(&mut store, 0, "waits for the commit", false);
    publish(&mut store, 1, "answered early", true);
    assert_eq!(store.truncate(0, false).unwrap(), 1);
    let saved = disk.read(&format!("discarded/{}", disk.list("discarded").unwrap()[0])).unwrap();
    assert!(saved.unwrap().ends_with(b"answered early"));

    publish(&mut store, 0, "committed a moment ago", false);
    assert_eq!(store.truncate(0, true).unwrap(), 1);
}

#[test]
fn a_directory_is_nobody_s_until_it_has_joined_and_a_backup_is_none() {
    let disk = Arc::new(MemoryDisk::default());
    Store::open(disk.clone(), owner("mistyped"), SEGMENT_BYTES).unwrap().close().unwrap();
    assert_eq!(Store::open(disk, owner("b1"), SEGMENT_BYTES).unwrap().identity().broker, "b1");

    let backup = Arc::new(MemoryDisk::default());
    backup.replace("backup.json", b"{}").unwrap();
    let opened = Store::open(backup, owner("b1"), SEGMENT_BYTES);
    assert!(matches!(opened, Err(StoreError::BackupDirectory)));
}

#[test]
fn damage_to_synced_bytes_is_reported_until_a_controller_knows() {
    let (disk, mut store) = joined();
    fill(&mut store, 0..50);
    commit(&mut store);
    let segments = numbers_in(&*disk, "commitlog").unwrap();
    disk.open(&numbered("commitlog", segments[1])).unwrap().write_at(3, &[7; 60]).unwrap();

    open(&disk).close().unwrap();
    let mut store = open(&disk);
    assert!(store.identity().lost_synced_data && store.identity().unclean_stop);
    assert_eq!(numbers_in(&*disk, "damaged").unwrap(), segments[1..]);
    assert!(store.written() < segments[2]);
    store.registered(42, 1).unwrap();
    assert!(!open(&disk).identity().lost_synced_data);
}

#[test]
fn a_missing_segment_is_lost_data() {
    for missing in 0..3 {
        let (disk, mut store) = joined();
        fill(&mut store, 0..30);
        commit(&mut store);
        snapshot(&mut store);
        let start = numbers_in(&*disk, "commitlog").unwrap()[missing];
        disk.remove(&numbered("commitlog", start)).unwrap();
        let mut store = open(&disk);
        assert!(store.identity().lost_synced_data);
        assert_eq!(store.written(), start);
        assert!(store.snapshot_loader()().unwrap().is_none());
        let kept = bodies(&mut store).len() as u64;
        fill(&mut store, kept..30);
        assert_eq!(bodies(&mut store), numbers(0..30));
    }
}

#[test]
fn what_a_failed_fsync_dropped_is_written_again() {
    let (disk, mut store) = joined();
    fill(&mut store, 0..5);
    disk.fail_next_sync();
    let failed = store.sync_job().unwrap().run();
    assert!(matches!(store.finish(failed), Err(StoreError::SyncFailed(_))));
    assert!(open(&disk).identity().lost_synced_data);
    assert_eq!(bodies(&mut open(&Arc::new(disk.after_power_cut(|_| 0..0)))), numbers(0..5));
}

#[test]
fn a_read_that_keeps_failing_deep_in_a_segment_gets_it_mended() {
    let disks = [(); 2].map(|()| Arc::new(MemoryDisk::default()));
    let [mut store, peer] = disks.clone().map(|disk| {
        let mut store = Store::open(disk, owner("b1"), MAX_SEGMENT_BYTES).unwrap();
        store.registered(42, 1).unwrap();
        (0..10).for_each(|offset| publish(&mut store, offset, &"x".repeat(1 << 20), false));
        commit(&mut store);
        store
    });
    let (path, rotten) = (numbered("commitlog", 0), 9 << 20);
    disks[0].open(&path).unwrap().write_at(rotten, b"rot").unwrap();
    for _ in 0..5 {
        store.suspect(rotten);
        let job = store.scrub_job(false);
        store.suspect(rotten);
        job.into_iter().for_each(|job| store.finish(job.run()).unwrap());
    }
    let position = store.damaged().next().expect("the scrub gets that far");
    assert!(store.repair_job(position, peer.lender(0)()).is_none());
    let mended = store.repair_job(position, peer.lender(position)()).unwrap().run();
    store.finish(mended).unwrap();
    assert!(disks[0].read(&path).unwrap() == disks[1].read(&path).unwrap());
}

#[test]
fn a_log_without_its_checkpoint_is_suspect() {
    let (disk, mut store) = joined();
    fill(&mut store, 0..5);
    store.close().unwrap();
    store.end_copying().unwrap();
    disk.remove("checkpoint").unwrap();
    let store = open(&disk);
    assert!(store.identity().unclean_stop && store.is_copying());
}

#[test]
fn an_index_that_is_being_saved_is_not_saved_again_after_a_truncation() {
    let (_disk, mut store) = joined();
    fill(&mut store, 0..16);
    store.mark_committed(store.written());
    let synced = store.sync_job().unwrap().run();
    store.finish(synced).unwrap();
    let saving = store.background_jobs();
    fill(&mut store, 16..17);
    store.truncate(store.committed(), false).unwrap();
    assert_eq!((saving.len(), store.background_jobs().len()), (1, 0));
}

#[test]
fn side_files_are_rebuilt() {
    let (disk, mut store) = joined();
    fill(&mut store, 0..40);
    commit(&mut store);
    snapshot(&mut store);
    let older = store.written();
    fill(&mut store, 40..60);
    commit(&mut store);
    snapshot(&mut store);
    let indexes = numbers_in(&*disk, "index").unwrap();
    flip_byte(&disk, &numbered("index", indexes[0]), 30);
    disk.remove(&numbered("index", indexes[1])).unwrap();
    flip_byte(&disk, &numbered("snapshots", store.written()), 1);
    disk.remove("broker.json").unwrap();
    disk.remove("checkpoint").unwrap();

    let mut store = open(&disk);
    assert_eq!(bodies(&mut store), numbers(0..60));
    assert_eq!(store.snapshot_loader()().unwrap().unwrap().position, older);
    assert_eq!((store.cluster_id(), store.identity().epoch), (42, 1));
}

#[test]
fn a_directory_of_someone_else_is_refused_unharmed() {
    let (disk, mut store) = joined();
    fill(&mut store, 0..5);
    assert!(matches!(store.registered(43, 1), Err(StoreError::OtherCluster)));
    store.close().unwrap();
    let identity = String::from_utf8(disk.read("broker.json").unwrap().unwrap().into()).unwrap();
    let refusal = |broker, from, to| {
        disk.replace("broker.json", identity.replace(from, to).as_bytes()).unwrap();
        Store::open(disk.clone(), owner(broker), SEGMENT_BYTES).err().unwrap()
    };
    assert!(matches!(refusal("b2", "", ""), StoreError::OtherOwner { .. }));
    assert!(matches!(refusal("b1", "format\": 2", "format\": 9"), StoreError::OtherFormat(9)));
    assert!(matches!(refusal("b1", "42", "43"), StoreError::OtherCluster));
    disk.replace("broker.json", format!("\u{feff}{identity}").as_bytes()).unwrap();
    let mut store = open(&disk);
    assert_eq!((store.identity().cluster_id, bodies(&mut store)), (42, numbers(0..5)));
}

#[test]
fn a_small_file_that_is_damaged_is_like_a_missing_one() {
    type Harm = fn(&[u8]) -> Vec<u8>;
    let harms: [Harm; 5] = [
        |file| vec![0; file.len()],
        |file| file[..file.len() / 2].into(),
        |_| Vec::new(),
        |_| vec![0xfe; 4096],
        |_| br#"{"format": 2}"#.into(),
    ];
    for name in ["broker.json", "checkpoint"] {
        for harm in harms {
            let (disk, mut store) = joined();
            fill(&mut store, 0..5);
            store.close().unwrap();
            disk.replace(name, &harm(&disk.read(name).unwrap().unwrap())).unwrap();
            let mut store = open(&disk);
            assert_eq!(bodies(&mut store), numbers(0..5), "{name}");
            assert!(matches!(store.registered(43, 1), Err(StoreError::OtherCluster)));
            store.registered(42, 1).unwrap();
            store.close().unwrap();
            assert!(!open(&disk).identity().unclean_stop, "{name} is sound again");
        }
    }
}

#[test]
fn a_batch_is_valid_only_whole_and_in_its_place() {
    let (_disk, mut store) = joined();
    fill(&mut store, 0..1);
    let bytes = store.read(0..store.written()).unwrap();
    assert!(Batch::parse(&bytes, 0).is_ok());
    assert!(Batch::parse(&bytes, 8).is_err());
    for index in 0..bytes.len() {
        let mut damaged = bytes.to_vec();
        damaged[index] ^= 0x10;
        assert!(Batch::parse(&damaged.into(), 0).is_err(), "byte {index}");
        assert!(matches!(Batch::parse(&bytes.slice(..index), 0), Err(BadBatch::Short { .. })));
    }
}

fn snapshot_from(store: &mut Store, retained_from: Position) {
    commit(store);
    let job = store.snapshot_job(store.last_epoch(), store.written(), retained_from, Bytes::new);
    store.finish(job.run()).unwrap();
    store.expiry_job().into_iter().for_each(|job| store.finish(job.run()).unwrap());
}

/// Its first two segments are gone.
fn expired() -> (Arc<MemoryDisk>, Store, Position) {
    let (disk, mut store) = joined();
    fill(&mut store, 0..60);
    let start = store.sealed_segments(0).nth(2).unwrap().range.start;
    snapshot_from(&mut store, start);
    assert_eq!(store.start(), 0, "the older snapshot needs them");
    fill(&mut store, 60..61);
    snapshot_from(&mut store, start);
    (disk, store, start)
}

#[test]
fn an_expired_log_opens_from_its_start_with_either_snapshot() {
    let (disk, store, start) = expired();
    let (end, first) = (store.written(), store.seek(QUEUE, Seek::Position(0)));
    for folder in ["commitlog", "index"] {
        assert_eq!(numbers_in(&*disk, folder).unwrap()[0], start);
    }
    // The removals were not synced, so the files are back.
    let disk = Arc::new(disk.after_power_cut(|_| 0..0));
    disk.remove(&numbered("snapshots", end)).unwrap();
    let store = open(&disk);
    assert!(store.start() <= start && !store.identity().lost_synced_data && first != Ok(0));
    assert_eq!(store.written(), end);
    assert!(inspect::<StoreError>(&*disk, |_, _, _| Ok(())).unwrap().gaps.is_empty());
}

#[test]
fn an_expired_log_without_a_snapshot_is_set_aside_whole() {
    for lost in [&["snapshots"][..], &["snapshots", "index", ""]] {
        let (disk, _, _) = expired();
        let segments = disk.list("commitlog").unwrap();
        for folder in lost {
            for name in disk.list(folder).unwrap() {
                disk.remove(format!("{folder}/{name}").trim_start_matches('/')).unwrap();
            }
        }
        let store = open(&disk);
        assert!(store.identity().lost_synced_data && store.written() == 0);
        assert_eq!(disk.list("superseded").unwrap(), segments);
    }
}

#[test]
fn an_evicted_part_of_the_log_is_fetched_again_before_it_is_read() {
    let (_, mut store) = joined();
    let body = "x".repeat(1 << 20);
    (0..48).for_each(|offset| publish(&mut store, offset, &body, false));
    commit(&mut store);
    while let Some(job) = store.lookup_job(|_, _| ()) {
        store.finish(job.run()).unwrap();
    }
    assert_eq!(store.warm(0..100), Err(Cold));
    run_jobs(&mut store);
    assert_eq!(store.warm(0..100), Ok(()));
    assert!(store.eviction_job(64 << 20).is_none() && store.eviction_job(0).is_some());
    assert_eq!(store.warm(0..100), Err(Cold));
}

#[test]
fn a_search_finds_the_same_with_a_sound_a_damaged_or_no_lookup_file() {
    let terms: Terms = |content, show| content.split(|byte| *byte == b' ').for_each(show);
    let search = |store: &Store, term: &str, limit| {
        let found = store.searcher(terms, term.into(), |_| true, limit)();
        let body = |at| StoredRecord::parse(&store.record(at)).unwrap().content;
        Vec::from_iter(found.into_iter().map(|at| String::from_utf8(body(at).into()).unwrap()))
    };
    let make_files = |store: &mut Store| {
        while let Some(job) = store.lookup_job(terms) {
            store.finish(job.run()).unwrap();
        }
    };
    let check = |store: &Store| {
        assert_eq!(search(store, "message", 2), ["message 9999", "message 9998"]);
        assert_eq!(search(store, "message", 20_000).len(), 10_000);
        for number in ["0", "1234", "4321", "9999"] {
            assert_eq!(search(store, number, 9), [format!("message {number}")]);
        }
        assert!(search(store, "10000", 9).is_empty());
    };
    let disk = Arc::new(MemoryDisk::default());
    let mut store = Store::open(disk.clone(), owner("b1"), 400_000).unwrap();
    store.registered(42, 1).unwrap();
    fill(&mut store, 0..10_000);
    commit(&mut store);
    fill(&mut store, 10_000..10_001);
    check(&store);
    make_files(&mut store);
    assert_eq!(disk.list("lookup").unwrap().len(), 2);
    check(&store);

    let path = numbered("lookup", 0);
    let mut file = disk.read(&path).unwrap().unwrap().to_vec();
    file[100..].fill(0);
    disk.replace(&path, &file).unwrap();
    let mut store = open(&disk);
    make_files(&mut store);
    check(&store);
}
