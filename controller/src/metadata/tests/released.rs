//! `released-1.bin` has logs that the tests beside it wrote in format version 1, with every kind of
//! command. It is never written again: a controller replays such logs, and loads their snapshots.

use crate::encoding::decode;
use crate::metadata::{Command, Metadata};

/// Encoded commands, and the snapshot after the last.
type Log = (Vec<Vec<u8>>, Vec<u8>);

#[test]
fn logs_of_version_1_lead_to_their_snapshots() {
    let logs: Vec<Log> = decode(include_bytes!("released-1.bin")).unwrap();
    assert!(!logs.is_empty());
    for (commands, snapshot) in logs {
        let mut metadata = Metadata::default();
        for command in commands {
            // A log has the refused ones too.
            _ = metadata.apply(&decode::<Command>(&command).unwrap());
        }
        assert_eq!(metadata, decode(&snapshot).unwrap());
    }
}
