//! `released-1.bin` has logs that the tests beside it wrote in format version 1, with every kind of
//! record. It is never written again: a broker replays such logs, loads the snapshots of their states,
//! and compares digests of those with brokers of other versions.

use gimbal_store::record::{Location, Record};
use gimbal_store::{Epoch, Logged};
use xxhash_rust::xxh3::xxh3_64;

use crate::State;

/// A record, its place, epoch and time, and the hash of the encoded state after it.
type Step = (Vec<u8>, Location, Epoch, u64, u64);

#[test]
fn logs_of_version_1_lead_to_the_same_snapshots() {
    let logs: Vec<Vec<Step>> = postcard::from_bytes(include_bytes!("released-1.bin")).unwrap();
    assert!(!logs.is_empty());
    for log in logs {
        let mut state = State::default();
        for (bytes, at, epoch, time_ms, hash) in log {
            let record: Record = postcard::from_bytes(&bytes).unwrap();
            assert_eq!(postcard::to_stdvec(&record).unwrap(), bytes, "{record:?}");
            state.apply(record.clone(), Logged { at, epoch, time_ms });
            let snapshot = state.freeze().encode();
            assert_eq!(xxh3_64(&snapshot), hash, "after {record:?}");
            state = State::decode(&snapshot).unwrap();
        }
    }
}
