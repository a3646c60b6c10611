//! Replicas are equal: in their bytes, and in the state that they fold from them.

use std::path::PathBuf;

use super::Violation;
use crate::commit_log;

/// Traffic must have stopped, so that all that is written is committed.
pub(crate) fn check_logs(data_dirs: &[PathBuf]) -> Vec<Violation> {
    let differences =
        data_dirs.windows(2).filter_map(|pair| commit_log::compare(&pair[0], &pair[1]).err());
    differences.map(|difference| Violation::LogsDiffer { difference }).collect()
}

/// Takes each broker's `state_mismatches`. A restart clears them, so they are checked between faults.
pub(crate) fn check_states<'a>(mismatches: impl Iterator<Item = (&'a str, u32)>) -> Vec<Violation> {
    let differing = mismatches.filter(|(_, count)| *count > 0);
    differing.map(|(broker, _)| Violation::StateDiffered { broker: broker.to_owned() }).collect()
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn one_other_byte_in_any_replica_is_a_violation() {
        for odd in [None, Some(0), Some(1), Some(2)] {
            let root = tempfile::tempdir().unwrap();
            let dirs = [0, 1, 2].map(|replica| {
                let dir = root.path().join(replica.to_string());
                fs::create_dir_all(dir.join("commitlog")).unwrap();
                let bytes = if odd == Some(replica) { "abd" } else { "abc" };
                fs::write(dir.join("commitlog/0"), bytes).unwrap();
                dir
            });
            let differ = matches!(check_logs(&dirs)[..], [Violation::LogsDiffer { .. }, ..]);
            assert_eq!(differ, odd.is_some(), "{odd:?}");
        }
    }

    #[test]
    fn a_state_mismatch_is_a_violation() {
        let violations = check_states([("b1", 0), ("b2", 1)].into_iter());
        assert_eq!(violations, [Violation::StateDiffered { broker: "b2".into() }]);
    }
}
