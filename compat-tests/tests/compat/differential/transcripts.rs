//! What the scenarios of one run saw: for each, a file of `key = value` lines.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

const ABSENT: &str = "(absent)";

/// By scenario, such as `classic/retries`, and then by key.
pub struct Transcripts(BTreeMap<String, BTreeMap<String, String>>);

impl Transcripts {
    /// Those whose names have one of the prefixes; all if there is none.
    pub fn read(directory: &Path, prefixes: &[&str]) -> Self {
        let mut scenarios = BTreeMap::new();
        for file in entries(directory).iter().flat_map(|protocol| entries(protocol)) {
            let name = file.strip_prefix(directory).unwrap().with_extension("");
            let name = name.to_str().unwrap();
            if prefixes.is_empty() || prefixes.iter().any(|prefix| name.starts_with(prefix)) {
                let text = fs::read_to_string(&file).unwrap();
                let lines = text.lines().map(|line| line.split_once(" = ").unwrap());
                let lines = lines.map(|(key, value)| (key.to_owned(), value.to_owned()));
                scenarios.insert(name.to_owned(), lines.collect());
            }
        }
        Self(scenarios)
    }

    pub fn names(&self) -> impl Iterator<Item = &String> {
        self.0.keys()
    }

    /// Each as `SCENARIO: KEY = OURS => THEIRS`.
    pub fn differences(&self, other: &Self) -> Vec<String> {
        let mut differences = Vec::new();
        for name in BTreeSet::from_iter(self.names().chain(other.names())) {
            let (Some(ours), Some(theirs)) = (self.0.get(name), other.0.get(name)) else {
                let lack = if self.0.contains_key(name) { "played" } else { "recorded" };
                differences.push(format!("{name}: it was not {lack}"));
                continue;
            };
            for key in BTreeSet::from_iter(ours.keys().chain(theirs.keys())) {
                let [ours, theirs] =
                    [ours, theirs].map(|lines| lines.get(key).map_or(ABSENT, String::as_str));
                if ours != theirs {
                    differences.push(format!("{name}: {key} = {ours} => {theirs}"));
                }
            }
        }
        differences
    }
}

/// A folder that does not exist has none.
pub fn entries(directory: &Path) -> Vec<PathBuf> {
    let listed = fs::read_dir(directory).into_iter().flatten();
    listed.map(|entry| entry.unwrap().path()).collect()
}
