use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::{Disk, Epoch, FORMAT_VERSION, KNOWN_FORMATS, OsDisk, StoreError};

pub(crate) const PATH: &str = "broker.json";
/// A file that exists for as long as a restore is unfinished.
pub(crate) const RESTORING: &str = "restoring";

/// Whose data directory this is, and what it has promised.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Identity {
    /// Raised before the first byte of a newer format is stored, so that older releases refuse the
    /// whole directory.
    pub(crate) format: u8,
    pub broker: String,
    pub replica_group: String,
    /// 0 until a controller has accepted the directory.
    pub cluster_id: u64,
    pub directory: u64,
    /// The node acts in no lower epoch.
    pub epoch: Epoch,
    pub(crate) running: bool,
    /// These two stay set, across restarts too, until the controllers have been told.
    pub unclean_stop: bool,
    pub lost_synced_data: bool,
    /// The last epoch in the backup that this directory was made from.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) restored_epoch: Option<Epoch>,
}

/// Who is opening a data directory.
#[derive(Clone)]
pub struct Owner {
    pub broker: String,
    pub replica_group: String,
    /// A random id, used if the directory has none.
    pub new_directory: u64,
}

/// The format version of a broker's data directory, or `None` for a new one. It changes nothing.
pub fn format_of(data_dir: &Path) -> Result<Option<u8>, StoreError> {
    if !data_dir.exists() {
        return Ok(None);
    }
    let disk = OsDisk::unlocked(data_dir)?;
    Ok(Identity::read(&disk)?.map(|identity| identity.format))
}

impl Identity {
    /// A file that cannot be understood counts as missing, unless it names a format that is unknown.
    pub(crate) fn read(disk: &dyn Disk) -> Result<Option<Self>, StoreError> {
        #[derive(Deserialize)]
        struct AnyFormat {
            format: u64,
        }

        if disk.read(RESTORING)?.is_some() {
            return Err(StoreError::UnfinishedRestore);
        }
        let Some(file) = disk.read(PATH)? else { return Ok(None) };
        let json = file.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&file);
        let Ok(AnyFormat { format }) = serde_json::from_slice(json) else { return Ok(None) };
        if !u8::try_from(format).is_ok_and(|format| KNOWN_FORMATS.contains(&format)) {
            return Err(StoreError::OtherFormat(format));
        }
        Ok(serde_json::from_slice(json).ok())
    }

    pub(crate) fn load(disk: &dyn Disk, owner: Owner) -> Result<Self, StoreError> {
        let found = Self::read(disk)?;
        if found.is_none() && disk.read(crate::backup::MANIFEST)?.is_some() {
            return Err(StoreError::BackupDirectory);
        }
        if found.is_none() && disk.read(PATH)?.is_some() {
            tracing::warn!("{PATH} is damaged; keeping the log, and joining as a new replica");
        }
        let is_owner =
            |it: &Self| it.broker == owner.broker && it.replica_group == owner.replica_group;
        // A start with a wrong name, which the controllers refused, must not claim the directory.
        let Some(found) = found.filter(|it| is_owner(it) || it.cluster_id != 0) else {
            return Ok(Self {
                format: FORMAT_VERSION,
                broker: owner.broker,
                replica_group: owner.replica_group,
                cluster_id: 0,
                directory: owner.new_directory,
                epoch: 0,
                running: false,
                unclean_stop: false,
                lost_synced_data: false,
                restored_epoch: None,
            });
        };
        if !is_owner(&found) {
            let Self { broker, replica_group, .. } = found;
            return Err(StoreError::OtherOwner { broker, replica_group });
        }
        if found.format < FORMAT_VERSION {
            tracing::info!(
                "migrating the data directory to format version {FORMAT_VERSION}, after which older releases refuse it"
            );
        }
        let unclean_stop = found.unclean_stop || found.running;
        Ok(Self { format: FORMAT_VERSION, unclean_stop, ..found })
    }

    pub(crate) fn save(&self, disk: &dyn Disk) -> Result<(), StoreError> {
        let mut text = serde_json::to_vec_pretty(self).expect("plain data encodes");
        text.push(b'\n');
        Ok(disk.replace(PATH, &text)?)
    }

    /// Turns a cluster id into the lineage that this group's batches carry, and back: a log whose
    /// identity file is lost still names its cluster.
    pub(crate) fn toggle_lineage(&self, value: u64) -> u64 {
        toggle_lineage(&self.replica_group, value)
    }
}

pub(crate) fn toggle_lineage(replica_group: &str, value: u64) -> u64 {
    value ^ u64::from(crc32fast::hash(replica_group.as_bytes()))
}
