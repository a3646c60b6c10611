//! `released-1.bin` has logs that format version 1 wrote, with every kind of record, and its snapshots
//! of their states. It is never written again.

use gimbal_store::record::Location;
use gimbal_store::{Epoch, FORMAT_VERSION, Logged, StoredRecord};

use crate::State;

/// A record as it lies in the log, its place, epoch and time, and perhaps the snapshot after it.
type Step = (Vec<u8>, Location, Epoch, u64, Option<Vec<u8>>);

/// So replicas come to one state, whichever snapshot each starts from.
#[test]
fn logs_of_version_1_lead_to_the_states_in_its_snapshots() {
    let logs: Vec<Vec<Step>> = postcard::from_bytes(include_bytes!("released-1.bin")).unwrap();
    let mut compared = 0;
    for log in logs {
        let mut state = State::default();
        for (bytes, at, epoch, time_ms, snapshot) in log {
            let record = StoredRecord::parse(&bytes.into()).unwrap().record;
            state.apply(record.clone(), Logged { at, epoch, time_ms, log_ms: None });
            let encoded = state.freeze().encode();
            if let Some(snapshot) = snapshot {
                let migrated = State::decode(1, &snapshot).unwrap();
                assert!(migrated.freeze().encode() == encoded, "after {record:?}");
                compared += 1;
            }
            state = State::decode(FORMAT_VERSION, &encoded).unwrap();
        }
    }
    assert!(compared > 100);
}
