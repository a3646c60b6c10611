//! Moves a broker's whole log out of the way, once a recovery has chosen another.
//!
//! What is moved is a data directory of its own, and nothing ever deletes it.

use std::io;

use crate::recovery::{DAMAGED_FOLDER, SUPERSEDED_FOLDER};
use crate::store::{DISCARDED_FOLDER, copying};
use crate::{Disk, checkpoint, heartbeat, identity, index, log, lookup, snapshot};

const FOLDER: &str = "set-aside";
/// It exists from the decision until all is moved, and names the folder to move to.
const ORDER: &str = "setting-aside";
const MOVED: [&str; 11] = [
    log::FOLDER,
    index::FOLDER,
    lookup::FOLDER,
    snapshot::FOLDER,
    DAMAGED_FOLDER,
    DISCARDED_FOLDER,
    SUPERSEDED_FOLDER,
    checkpoint::PATH,
    copying::PATH,
    heartbeat::PATH,
    identity::PATH,
];

/// Has the next start do it, since this one has the files open. Gives the folder.
pub(crate) fn order(disk: &dyn Disk) -> io::Result<String> {
    let taken = disk.list(FOLDER)?;
    let last = taken.iter().filter_map(|name| name.parse::<u32>().ok()).max().unwrap_or(0);
    let folder = format!("{FOLDER}/{}", u64::from(last) + 1);
    disk.replace(ORDER, folder.as_bytes())?;
    Ok(folder)
}

/// Safe to repeat after a stop at any moment.
pub(crate) fn carry_out(disk: &dyn Disk) -> io::Result<()> {
    let Some(order) = disk.read(ORDER)? else { return Ok(()) };
    let folder = String::from_utf8_lossy(&order).into_owned();
    for name in disk.list("")?.iter().filter(|name| MOVED.contains(&name.as_str())) {
        disk.rename(name, &format!("{folder}/{name}"))?;
    }
    for changed in [&folder, FOLDER, ""] {
        disk.sync_folder(changed)?;
    }
    disk.remove(ORDER)?;
    disk.sync_folder("")
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::path::Path;
    use std::sync::Arc;

    use crate::record::Record;
    use crate::{OsDisk, Owner, Store, Times};

    fn open(data_dir: &Path, new_directory: u64) -> Store {
        let owner = Owner { broker: "b1".into(), replica_group: "g1".into(), new_directory };
        Store::open(Arc::new(OsDisk::lock(data_dir).unwrap()), owner, 1000).unwrap()
    }

    #[test]
    fn each_log_is_kept_whole_even_if_a_start_is_cut_short() {
        let root = tempfile::tempdir().unwrap();
        let root = root.path();
        fs::write(root.join("gimbal.toml"), "").unwrap();
        for cluster in [1, 2] {
            let mut store = open(root, cluster);
            assert_eq!((store.end(), store.identity().directory), (0, cluster));
            store.registered(cluster, 1).unwrap();
            store.stage(&Record::Checkpoint, &[], Times { wall_ms: 1, log_ms: 0 });
            let folder = root.join(store.set_aside_at_next_start().unwrap());
            store.close().unwrap();
            fs::create_dir_all(&folder).unwrap();
            fs::rename(root.join("commitlog"), folder.join("commitlog")).unwrap();
        }
        assert_eq!(open(root, 3).cluster_id(), 0);
        assert!(root.join("gimbal.toml").exists());
        for cluster in [1, 2] {
            let kept = open(&root.join(format!("set-aside/{cluster}")), 9);
            assert_eq!((kept.cluster_id(), kept.identity().directory), (cluster, cluster));
            assert!(kept.end() > 0 && !kept.identity().unclean_stop);
        }
    }
}
