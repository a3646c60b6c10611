use std::io;

use rustix::io::Errno;

use crate::{FORMAT_VERSION, Position};

#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    #[error("{0}; check the disk's space, health and permissions, then start the broker again")]
    Io(io::Error),
    #[error("{0}; raise the limit on open files (ulimit -n, or LimitNOFILE in systemd)")]
    NoDescriptors(io::Error),
    #[error("fsync failed ({0}); check the disk, then start the broker again to copy from a peer")]
    SyncFailed(io::Error),
    #[error("it is in use by another process; stop that one, or choose another --data-dir")]
    Locked,
    #[error("it belongs to a controller; give the broker a --data-dir of its own")]
    ControllerDirectory,
    #[error("it is a backup; make a data directory of it with `gimbal restore`")]
    BackupDirectory,
    #[error(
        "it has format version {0}, and this program reads versions 1 to {FORMAT_VERSION}; \
         run the Gimbal release that wrote it, or choose another --data-dir"
    )]
    OtherFormat(u64),
    #[error(
        "it belongs to broker {broker:?} of replica group {replica_group:?}; \
         start it with that --id and --replica-group, or choose another --data-dir"
    )]
    OtherOwner { broker: String, replica_group: String },
    #[error(
        "it holds the log of another cluster or replica group; \
         check --controllers and --replica-group, or choose another --data-dir"
    )]
    OtherCluster,
    #[error(
        "the log is corrupt at position {0}; \
         if another replica is in sync, empty this data directory and start the broker again"
    )]
    Corrupt(Position),
    #[error(
        "it was made master while it was still copying another's log, of which it cannot use a \
         part; start it again, and elect another broker"
    )]
    HalfCopied,
    #[error("`gimbal restore` did not finish in it; empty it, and restore again")]
    UnfinishedRestore,
}

impl From<io::Error> for StoreError {
    fn from(error: io::Error) -> Self {
        if lacks_descriptors(&error) { Self::NoDescriptors(error) } else { Self::Io(error) }
    }
}

pub(crate) fn lacks_descriptors(error: &io::Error) -> bool {
    matches!(Errno::from_io_error(error), Some(Errno::MFILE | Errno::NFILE))
}

impl StoreError {
    pub fn is_out_of_space(&self) -> bool {
        matches!(self, Self::Io(error) if is_out_of_space(error))
    }
}

pub(crate) fn is_out_of_space(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded)
}
