//! A receive from a topic of several parts.
//!
//! To poll them all for messages would get several leases, of which only one is wanted. So each
//! part is asked for nothing, and says whether it has something; then one at a time is asked for
//! messages. Every question carries the receive's id, so a part that holds its lease gives that.

use std::collections::HashSet;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use gimbal_delivery::{self as delivery, Delivery, GroupRequest, Hold, Receive};
use gimbal_proto::v1::{Code, Failure};
use tokio::time::{Instant, timeout};
use xxhash_rust::xxh3::xxh3_64;

use super::gathering::is_passing;
use super::parts::{Part, Parts};
use super::unexpected_reply;
use crate::Deadline;
use crate::router::{Asked, DOWN_AFTER};

const RECLAIM_WITHIN: Duration = Duration::from_secs(24 * 60 * 60);
const MAX_RECLAIMS: usize = 10_000;

pub(super) type Lease = (Part, Vec<Delivery>);
type Outcome = Result<delivery::Reply, Failure>;

pub(super) struct SpreadReceive {
    parts: Parts,
    group: String,
    receive: Receive,
    until: Instant,
    /// For each part: whether it may hold a lease of this receive.
    in_doubt: Vec<bool>,
}

enum Seen {
    Lease(Vec<Delivery>),
    Something,
    Nothing,
    Down(Failure),
}

/// The consumers and parts for which a lease is being looked for.
#[derive(Clone, Default)]
pub(super) struct Reclaims(Arc<Mutex<HashSet<u64>>>);

impl SpreadReceive {
    /// The first questions are queued before this returns.
    pub fn start(
        parts: Parts,
        group: String,
        receive: Receive,
        reclaims: Reclaims,
    ) -> impl Future<Output = Result<Option<Lease>, Failure>> {
        let until = Instant::now() + Duration::from_millis(receive.wait_ms);
        let mut this = Self { in_doubt: vec![true; parts.all.len()], parts, group, receive, until };
        // A poll that waits does not say that it has no lease, so these do not wait.
        let glances = (0..this.in_doubt.len())
            .map(|index| this.ask_at_once(index, 0).map(move |outcome| (index, outcome)));
        let glances = glances.collect();
        async move {
            let lease = this.run(glances).await?;
            this.reclaim(&reclaims);
            Ok(lease.map(|(index, deliveries)| (this.parts.all.swap_remove(index), deliveries)))
        }
    }

    async fn run(
        &mut self,
        mut glances: FuturesUnordered<impl Future<Output = (usize, Outcome)>>,
    ) -> Result<Option<(usize, Vec<Delivery>)>, Failure> {
        let (mut ready, mut idle) = (Vec::new(), Vec::new());
        while let Some((index, outcome)) = glances.next().await {
            match self.note(index, outcome)? {
                Seen::Lease(deliveries) => return Ok(Some((index, deliveries))),
                Seen::Something => ready.push(index),
                Seen::Nothing | Seen::Down(_) => idle.push(index),
            }
        }
        // Or the part that answers last would starve.
        fastrand::shuffle(&mut ready);
        let mut watches = FuturesUnordered::new();
        loop {
            while let Some(index) = ready.pop() {
                let outcome = self.ask_at_once(index, self.receive.max_messages).await;
                match self.note(index, outcome)? {
                    Seen::Lease(deliveries) => return Ok(Some((index, deliveries))),
                    _ => idle.push(index),
                }
            }
            let wait = self.until.saturating_duration_since(Instant::now());
            if wait.is_zero() && self.in_doubt.contains(&false) {
                return Ok(None);
            }
            for index in idle.drain(..) {
                watches.push(self.ask(index, 0, wait).map(move |outcome| (index, outcome)));
            }
            let (index, outcome) = watches.next().await.expect("some part is watched");
            match self.note(index, outcome)? {
                Seen::Lease(deliveries) => return Ok(Some((index, deliveries))),
                Seen::Something => ready.push(index),
                // The wait is over, or the receive was dismissed.
                Seen::Nothing => return Ok(None),
                Seen::Down(failure) if watches.is_empty() => return Err(failure),
                Seen::Down(_) => {}
            }
        }
    }

    fn ask(&self, index: usize, max_messages: u32, wait: Duration) -> Asked {
        let wait_ms = wait.as_micros().div_ceil(1000) as u64;
        let receive = Receive { max_messages, wait_ms, ..self.receive.clone() };
        self.parts.ask_group(&self.parts.all[index], &self.group, GroupRequest::Receive(receive))
    }

    /// It waits through an election, so that a repeat finds its lease, but no longer.
    fn ask_at_once(
        &self,
        index: usize,
        max_messages: u32,
    ) -> impl Future<Output = Outcome> + use<> {
        let asked = self.ask(index, max_messages, Duration::ZERO);
        let slow = |_| Err(Failure::new(Code::OutcomeUnknown, "a master is slow; try again"));
        timeout(DOWN_AFTER, self.parts.all[index].router.clone().unless_down(asked))
            .map(move |outcome| outcome.unwrap_or_else(slow))
    }

    fn note(&mut self, index: usize, outcome: Outcome) -> Result<Seen, Failure> {
        self.in_doubt[index] = outcome.is_err();
        match outcome {
            Ok(delivery::Reply::Done) => Ok(Seen::Something),
            Ok(delivery::Reply::Received(leased)) if leased.is_empty() => Ok(Seen::Nothing),
            Ok(delivery::Reply::Received(leased)) => Ok(Seen::Lease(leased)),
            Ok(_) => Err(unexpected_reply()),
            Err(failure) if is_passing(&failure) => Ok(Seen::Down(failure)),
            Err(refusal) => Err(refusal),
        }
    }

    /// The consumer will not repeat this receive, so what a silent part holds for it would stay held
    /// for as long as the consumer lives. That is given back once the part answers. A consumer's later
    /// receives never reached the part, so one question for each is enough.
    fn reclaim(&mut self, reclaims: &Reclaims) {
        if self.receive.hold != Hold::WhileAlive {
            return;
        }
        self.parts.deadline = Deadline::after(RECLAIM_WITHIN);
        for index in (0..self.in_doubt.len()).filter(|index| self.in_doubt[*index]) {
            let (part, client) = (self.parts.all[index].clone(), &self.receive.member.client_id);
            let names = [part.replica_group(), &self.parts.topic, &self.group, client];
            let key = xxh3_64(names.join("\n").as_bytes());
            if !reclaims.begin(key) {
                continue;
            }
            let lease = GroupRequest::LeaseOf { request: self.receive.request };
            let (asked, reclaims) =
                (self.parts.ask_group(&part, &self.group, lease), reclaims.clone());
            let (parts, group) = (self.parts.clone(), self.group.clone());
            tokio::spawn(async move {
                if let Ok(delivery::Reply::Received(leased)) = asked.await {
                    for Delivery { handle, .. } in leased {
                        let nack = GroupRequest::Nack { handle, give_up: false };
                        drop(parts.ask_group(&part, &group, nack));
                    }
                }
                reclaims.keys().remove(&key);
            });
        }
    }
}

impl Reclaims {
    fn begin(&self, key: u64) -> bool {
        let mut keys = self.keys();
        keys.len() < MAX_RECLAIMS && keys.insert(key)
    }

    fn keys(&self) -> MutexGuard<'_, HashSet<u64>> {
        self.0.lock().expect("no holder of this lock panics")
    }
}
