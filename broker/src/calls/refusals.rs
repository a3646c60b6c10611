//! Tells the masters of refusals that may not reach their applications, so that `status` shows them.

use std::collections::{BTreeMap, HashMap};
use std::sync::Mutex;
use std::time::Duration;

use gimbal_delivery::{self as delivery, RefusedClient};
use gimbal_proto::v1;
use tokio::time::Instant;

use super::Calls;
use crate::Deadline;

/// Clients repeat a refused request every second or so.
const PAUSE: Duration = Duration::from_secs(10);
const MAX_PER_PAUSE: usize = 100;
const MAX_TEXT_BYTES: usize = 1024;

/// When each was last reported.
#[derive(Default)]
pub(super) struct Reported(Mutex<HashMap<RefusedClient, Instant>>);

impl Calls {
    pub fn report_refusal(&self, mut client: RefusedClient) {
        let RefusedClient { group, topic, client_id, host, cause } = &mut client;
        for text in [group, topic, client_id, host, cause] {
            text.truncate(text.floor_char_boundary(MAX_TEXT_BYTES));
        }
        let mut reported = self.reported.0.lock().expect("no holder of this lock panics");
        reported.retain(|_, at| at.elapsed() < PAUSE);
        if reported.len() < MAX_PER_PAUSE && !reported.contains_key(&client) {
            reported.insert(client.clone(), Instant::now());
            let note = delivery::Request::NoteRefusal(client);
            drop(self.ask_every_master(&note, Deadline::after(PAUSE)));
        }
    }
}

/// Every master has been told of each.
pub(super) fn merge(all: impl Iterator<Item = (RefusedClient, u64)>) -> Vec<v1::RefusedClient> {
    let rows = BTreeMap::from_iter(all).into_iter().map(|(client, last_at_ms)| {
        let RefusedClient { group, topic, client_id, host, cause } = client;
        v1::RefusedClient { group, topic, client_id, host, cause, last_at_ms }
    });
    rows.collect()
}
