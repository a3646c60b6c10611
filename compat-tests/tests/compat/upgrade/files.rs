//! Every byte of a data directory, to show that a node has left it alone.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

pub struct Files {
    directory: PathBuf,
    /// A folder has no bytes.
    contents: BTreeMap<PathBuf, Option<Vec<u8>>>,
}

impl Files {
    pub fn read(directory: &Path) -> Self {
        let mut contents = BTreeMap::new();
        let mut folders = vec![directory.to_owned()];
        while let Some(folder) = folders.pop() {
            for entry in fs::read_dir(folder).unwrap() {
                let path = entry.unwrap().path();
                if path.is_dir() {
                    folders.push(path.clone());
                    contents.insert(path, None);
                } else {
                    let bytes = fs::read(&path).unwrap();
                    contents.insert(path, Some(bytes));
                }
            }
        }
        Self { directory: directory.to_owned(), contents }
    }

    #[track_caller]
    pub fn assert_unchanged(&self) {
        let now = Self::read(&self.directory).contents;
        for path in self.contents.keys().chain(now.keys()) {
            assert!(self.contents.get(path) == now.get(path), "{} has changed", path.display());
        }
    }
}
