//! Reads segment files as plain bytes, with none of the code under test.

use std::fs;
use std::path::{Path, PathBuf};

/// The files in `commitlog/`, oldest first.
pub(crate) fn segments(data_dir: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(data_dir.join("commitlog")).into_iter().flatten().flatten();
    let mut paths: Vec<_> = entries.map(|entry| entry.path()).collect();
    paths.sort();
    paths
}

/// Names the first difference between the logs in two data directories.
pub(crate) fn compare(left: &Path, right: &Path) -> Result<(), String> {
    let (left_files, right_files) = (segments(left), segments(right));
    if left_files.is_empty() {
        return Err(format!("{left:?} has no segment"));
    }
    let names = |files: &[PathBuf]| -> Vec<_> {
        files.iter().filter_map(|file| Some(file.file_name()?.to_owned())).collect()
    };
    let (left_names, right_names) = (names(&left_files), names(&right_files));
    if left_names != right_names {
        return Err(format!("{left:?} has {left_names:?}, but {right:?} has {right_names:?}"));
    }
    let read = |file: &Path| fs::read(file).map_err(|error| format!("{file:?}: {error}"));
    for (left, right) in left_files.iter().zip(&right_files) {
        let (ours, theirs) = (read(left)?, read(right)?);
        if ours != theirs {
            let at = ours.iter().zip(&theirs).take_while(|(a, b)| a == b).count();
            let (ours, theirs) = (ours.len(), theirs.len());
            return Err(format!("{left:?} ({ours} bytes) and {right:?} ({theirs}) part at {at}"));
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn compare_files(left: &[(&str, &str)], right: &[(&str, &str)]) -> Result<(), String> {
        let [left, right] = [left, right].map(|files| {
            let dir = tempfile::tempdir().unwrap();
            fs::create_dir(dir.path().join("commitlog")).unwrap();
            for (name, bytes) in files {
                fs::write(dir.path().join("commitlog").join(name), bytes).unwrap();
            }
            dir
        });
        compare(left.path(), right.path())
    }

    #[test]
    fn logs_are_identical_only_with_the_same_names_and_bytes() {
        let log = [("0", "abc"), ("3", "de")];
        assert_eq!(compare_files(&log, &log), Ok(()));
        assert!(compare_files(&log, &[("0", "abc"), ("3", "dx")]).is_err());
        assert!(compare_files(&log, &[("0", "abc"), ("3", "def")]).is_err());
        assert!(compare_files(&log, &[("0", "abc"), ("4", "de")]).is_err());
        assert!(compare_files(&log, &log[..1]).is_err());
        assert!(compare_files(&[], &[]).is_err());
    }
}
