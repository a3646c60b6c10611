//! Refusals that a client library may keep from its application, for the operators to see.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

use crate::State;

const MAX_KEPT: usize = 100;
/// A consumer that is still refused tries again several times within this.
const KEPT_MS: u64 = 120_000;

/// Whatever is not known is empty.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct RefusedClient {
    pub group: String,
    pub topic: String,
    pub client_id: String,
    pub host: String,
    pub cause: String,
}

/// Each with the log time and the Unix time of its last refusal, the oldest first.
#[derive(Default)]
pub(crate) struct Refusals(VecDeque<(RefusedClient, u64, u64)>);

impl Refusals {
    pub fn note(&mut self, client: &RefusedClient, now_ms: u64, wall_ms: u64) {
        self.0.retain(|(known, ..)| known != client);
        self.0.push_back((client.clone(), now_ms, wall_ms));
        self.0.drain(..self.0.len().saturating_sub(MAX_KEPT));
    }
}

impl State {
    /// Each with the Unix time of its last refusal. Only a master knows of any.
    pub fn refused_clients(&self, now_ms: u64) -> Vec<(RefusedClient, u64)> {
        let recent = self.notes.refusals.0.iter().filter(|(_, at_ms, _)| at_ms + KEPT_MS > now_ms);
        recent.map(|(client, _, wall_ms)| (client.clone(), *wall_ms)).collect()
    }
}
