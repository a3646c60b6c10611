//! Opens a log that has no other replica, and so salvages what another would copy from its master.

use std::sync::Arc;
use std::thread::sleep;
use std::time::Duration;

use gimbal_delivery::{Salvaging, State};
use gimbal_store::{Disk, Owner, Salvage, Store, StoreError};

use crate::clock::unix_ms;
use crate::losses;
use crate::replica::SECTOR_PATIENCE_MS;

pub(crate) fn open_sole_copy(
    disk: Arc<dyn Disk>,
    owner: Owner,
    segment_bytes: u64,
) -> Result<Store, StoreError> {
    open_patiently(disk, owner, segment_bytes, || sleep(Duration::from_millis(SECTOR_PATIENCE_MS)))
}

/// If the disk fails a read, it calls `pause` and begins once more.
pub(crate) fn open_patiently(
    disk: Arc<dyn Disk>,
    owner: Owner,
    segment_bytes: u64,
    pause: impl FnOnce(),
) -> Result<Store, StoreError> {
    let mut pause = Some(pause);
    loop {
        match Store::open_whole(disk.clone(), owner.clone(), segment_bytes) {
            Err(StoreError::Corrupt(position)) => {
                tracing::error!(position, "the log is damaged; salvaging what is left of it");
            }
            opened => return opened,
        }
        let mut salvage = Salvage::open(disk.clone())?;
        let salvaging = read(&mut salvage);
        if let Some(pause) = pause.take_if(|_| salvage.has_unreadable_pages()) {
            tracing::warn!("waiting for the disk to read again, before anything is given up");
            pause();
            continue;
        }
        match salvaging.and_then(|salvaging| finish(salvage, salvaging)) {
            Err(StoreError::Corrupt(position)) => {
                tracing::error!(position, "too much of the log is gone to salvage the rest");
            }
            salvaged => salvaged?,
        }
        return Store::open(disk, owner, segment_bytes);
    }
}

/// Changes nothing.
fn read(salvage: &mut Salvage) -> Result<Salvaging, StoreError> {
    let state = match salvage.snapshot() {
        Some(it) => {
            State::decode(it.format, &it.state).map_err(|_| StoreError::Corrupt(it.position))?
        }
        None => State::default(),
    };
    let mut salvaging = Salvaging::new(state);
    salvage.read(salvaging.bounds(), &mut |salvaged| salvaging.take(salvaged))?;
    Ok(salvaging)
}

fn finish(salvage: Salvage, salvaging: Salvaging) -> Result<(), StoreError> {
    let mut taken = Vec::new();
    let state = salvaging.finish(&salvage, unix_ms(), |loss| taken.push(loss.clone()));
    salvage.finish(state.retained_from(), state.encode())?;
    taken.iter().for_each(losses::log);
    Ok(())
}
