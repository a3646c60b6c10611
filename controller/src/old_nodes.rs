//! The nodes of format version 1 that still run, and so hold back the upgrade.

use std::collections::BTreeMap;
use std::time::Duration;

use gimbal_proto::v1::{Report, VERSIONS};
use tokio::time::Instant;
use tonic::Status;

use crate::metadata::MAX_BROKERS;

/// A broker without a leader calls each controller dozens of times in this long.
const QUIET: Duration = Duration::from_secs(1);
/// What each controller that does not answer adds to a broker's round of calls.
const BROKER_PATIENCE: Duration = Duration::from_millis(1500);
const MAX_NAME_CHARS: usize = 80;

pub const WHAT_TO_DO: &str = "to upgrade, stop every node of the old release and start the new \
    one on each; to go back, start the old binary on this node again";

pub struct OldNodes {
    /// Each by a name such as "broker b1".
    heard_at: BTreeMap<String, Instant>,
    listening_since: Instant,
    /// A node that is silent for this long has stopped.
    quiet: Duration,
}

impl OldNodes {
    pub fn new() -> Self {
        Self { heard_at: BTreeMap::new(), listening_since: Instant::now(), quiet: QUIET }
    }

    pub fn note(&mut self, name: &str) {
        let name = name.escape_debug().take(MAX_NAME_CHARS).collect();
        self.heard_at.insert(name, Instant::now());
        if self.heard_at.len() > MAX_BROKERS {
            self.heard_at.pop_last();
        }
    }

    /// If `first` is from an old broker, notes it and gives an answer that leaves it running.
    pub fn hold_off(&mut self, first: &Report) -> Result<(), Status> {
        let Some(registration) = &first.registration else { return Ok(()) };
        if registration.newest_version >= *VERSIONS.start() {
            return Ok(());
        }
        let id = registration.member.as_ref().map_or("", |member| &member.broker);
        self.note(&format!("broker {id}"));
        Err(Status::unavailable(
            "this controller runs a newer release, and waits until every node of the old one has \
             stopped; stop this broker, and start the new release on it",
        ))
    }

    pub fn set_silent_controllers(&mut self, count: u32) {
        self.quiet = QUIET + BROKER_PATIENCE * count;
    }

    /// The caller itself was paused, so the silence that it finds proves nothing.
    pub fn listen_anew(&mut self) {
        self.listening_since = Instant::now();
    }

    pub fn running(&self) -> Vec<String> {
        let running = self.heard_at.iter().filter(|(_, at)| at.elapsed() < self.quiet);
        running.map(|(name, _)| name.clone()).collect()
    }

    pub fn are_gone(&self) -> bool {
        self.listening_since.elapsed() >= self.quiet && self.running().is_empty()
    }
}
