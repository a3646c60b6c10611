use std::fmt::Display;
use std::path::{Path, PathBuf};

/// Why a controller cannot start, or has stopped.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ControllerError {
    #[error("controller {id} is not among its own peers; add {id}=HOST:PORT to --peers")]
    NotAPeer { id: u64 },
    #[error("the address of controller {id}, {address:?}, is not HOST:PORT; correct --peers")]
    BadAddress { id: u64, address: String },
    #[error("{path} is in use by another process; stop that one, or choose another --data-dir")]
    Locked { path: PathBuf },
    #[error("{path} is a broker's data directory; give the controller its own --data-dir")]
    BrokerDirectory { path: PathBuf },
    #[error("{path} belongs to controller {found}, not {expected}; check --id and --data-dir")]
    OtherNode { path: PathBuf, found: u64, expected: u64 },
    #[error(
        "{path} belongs to cluster {found:016x}, and the other controllers run cluster \
         {expected:016x}; check --peers and --data-dir"
    )]
    OtherCluster { path: PathBuf, found: u64, expected: u64 },
    #[error(
        "{path} has format version {found}, and this release reads versions 1 to {newest}; run \
         the release of Gimbal that wrote it"
    )]
    OtherFormat { path: PathBuf, found: u32, newest: u32 },
    #[error(
        "{path} is damaged ({cause}); if the other controllers are healthy, move this data \
         directory away and start again, and the controller copies its state from them"
    )]
    Damaged { path: PathBuf, cause: String },
    #[error("cannot use {path}: {cause}")]
    Disk { path: PathBuf, cause: String },
    #[error("the controller has stopped: {cause}")]
    Stopped { cause: String },
}

impl ControllerError {
    pub(crate) fn damaged(path: &Path, cause: impl Display) -> Self {
        Self::Damaged { path: path.to_owned(), cause: cause.to_string() }
    }

    pub(crate) fn disk(path: &Path, cause: impl Display) -> Self {
        Self::Disk { path: path.to_owned(), cause: cause.to_string() }
    }

    pub(crate) fn stopped(cause: impl Display) -> Self {
        Self::Stopped { cause: cause.to_string() }
    }
}
