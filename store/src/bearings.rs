//! What a broker keeps of its controllers' views, for when it starts without them.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;

use serde::{Deserialize, Serialize};

const PATH: &str = "cluster.json";

/// A broker can do without these, so a file that cannot be read counts as empty.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Bearings {
    /// A recovery gives it back to the group.
    pub replica_group_number: Option<u32>,
    /// The ids of the group's brokers, but for observers. A recovery asks after each.
    pub brokers: Vec<String>,
    /// The addresses of the controllers that joined after the cluster formed.
    pub added_controllers: Vec<String>,
    /// The revision and name of the topic or consumer group that changed last. Controllers that
    /// lack it run from an old copy.
    pub newest_definition: Option<(u64, String)>,
    /// The group's last forced epoch, which tells whether that is from before a recovery.
    pub forced_epoch: u32,
}

impl Bearings {
    pub fn load(data_dir: &Path) -> Self {
        let file = fs::read(data_dir.join(PATH)).unwrap_or_default();
        serde_json::from_slice(&file).unwrap_or_default()
    }

    pub fn save(&self, data_dir: &Path) -> io::Result<()> {
        let draft = data_dir.join(format!("{PATH}.tmp"));
        let mut file = File::create(&draft)?;
        file.write_all((serde_json::to_string_pretty(self)? + "\n").as_bytes())?;
        file.sync_all()?;
        fs::rename(draft, data_dir.join(PATH))?;
        File::open(data_dir)?.sync_all()
    }
}
