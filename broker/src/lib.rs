//! A broker without its client protocols. `docs/architecture.md` follows a request through it.
//!
//! A call is checked and translated (`calls`), held and repeated until a master answers
//! (`router`), and decided by that master's `replica`, which the `writer` thread drives.

mod broker;
mod calls;
mod clock;
mod cluster;
mod deadline;
mod health;
mod losses;
mod peer;
mod replica;
mod roster;
mod router;
mod salvage;
mod setting_status;
mod usage;
mod writer;

pub use gimbal_delivery::RefusedClient;

pub use broker::{Broker, BrokerConfig, BrokerError, DEFAULT_SEGMENT_BYTES, TransactionChecks};
pub use broker::{MIN_RETENTION, MIN_RETENTION_BYTES, check_node_name};
pub use calls::classic;
pub use cluster::Upgrade;
pub use deadline::Deadline;
pub use health::Health;
pub use roster::{Roster, Stay, Visit};

/// For Gimbal's own simulator. Nothing in it is stable.
#[cfg(feature = "simulation")]
pub mod simulation {
    pub use crate::peer::forward::{Denial, LogDeadline, LogTime, Outcome};
    pub use crate::replica::pace::MAX_LINGER_MS;
    pub use crate::replica::{Effect, Event, Now, Replica, Status};
    pub use crate::router::master_clock::MasterClock;

    /// Nothing expires under these.
    pub fn settings() -> gimbal_delivery::Settings {
        crate::TransactionChecks::default().into_settings(crate::broker::FOR_EVER)
    }
}
