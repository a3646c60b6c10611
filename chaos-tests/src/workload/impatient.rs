//! Clients that give up soon and go on, and a consumer that takes its time. What a frozen node or a
//! stepped clock does shows only in calls that overlap it.

use std::time::{Duration, Instant};

use fastrand::Rng;
use gimbal_client::Client;
use tokio::time::sleep;

use super::{GROUPS, LEASE, Workload};
use crate::client::ImpatientClients;
use crate::recorder::Reader;
use crate::{Payload, Recorder};

/// No repeat begins later, so each ends well within the duplicate window.
const REPEAT_WITHIN: Duration = Duration::from_secs(10);
const MAX_PAUSE_MS: u64 = 600;
const PIPELINED: usize = 3;
const KEYS: u64 = 2;

/// A way to one broker.
#[derive(Clone)]
enum Route {
    Sdk(Client),
    Classic(String),
}

impl Workload {
    pub(crate) fn add_impatient(
        &mut self,
        clients: ImpatientClients,
        classic_addresses: Vec<String>,
    ) {
        let by_sdk: Vec<_> = clients.of_one_broker.into_iter().map(Route::Sdk).collect();
        let classic: Vec<_> = classic_addresses.into_iter().map(Route::Classic).collect();
        for (producer, routes) in (0..).zip([by_sdk.clone(), by_sdk, classic.clone(), classic]) {
            let recorder = self.recorder.clone();
            if !routes.is_empty() {
                self.producers
                    .spawn(move |turn| repeat(recorder.clone(), routes.clone(), producer, turn));
            }
        }
        for (producer, client) in clients.of_all_brokers.into_iter().enumerate() {
            let recorder = self.recorder.clone();
            self.producers
                .spawn(move |turn| pipeline(recorder.clone(), client.clone(), producer, turn));
        }
        let reader = Reader::new(&self.recorder, &self.client, GROUPS[0], LEASE);
        self.consumers.spawn(move |_| reader.clone().consume_slowly());
    }
}

/// Sends a chosen id until a broker answers, and then once more, as if that answer had been lost.
/// Each try goes through the next broker, from another client, so only the duplicate window helps.
async fn repeat(recorder: Recorder, routes: Vec<Route>, producer: u64, turn: u64) {
    let mut random = Rng::with_seed(producer << 32 | turn);
    let payload = Payload::new(format!("repeated-p{producer}-{turn}"));
    let key = format!("repeated{producer}-{}", random.u64(..KEYS));
    recorder.note_key(&key, &payload);
    let (began, mut answers) = (Instant::now(), 0);
    for route in routes.iter().cycle().skip(random.usize(..routes.len())) {
        let outcome = match route {
            Route::Sdk(client) => recorder.try_keyed(client, &key, &payload).await,
            Route::Classic(address) => recorder.try_classic(address, &key, &payload).await,
        };
        answers += u8::from(outcome.receipt().is_some());
        if answers == 2 {
            break;
        }
        sleep(Duration::from_millis(random.u64(..MAX_PAUSE_MS))).await;
        if began.elapsed() > REPEAT_WITHIN {
            break;
        }
    }
}

/// Leaves ids and repeats to the SDK, and so relies on its session.
async fn pipeline(recorder: Recorder, client: Client, producer: usize, turn: u64) {
    let payloads =
        (0..PIPELINED).map(|n| Payload::new(format!("pipelined-p{producer}-{turn}-{n}")));
    let key = format!("pipelined{producer}-{}", turn % KEYS);
    recorder.send_pipelined(&client, &key, payloads.collect()).await;
    sleep(Duration::from_millis(MAX_PAUSE_MS / 2)).await;
}
