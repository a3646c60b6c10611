//! The task behind a push consumer: it receives, runs handlers and settles, all within its limits.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, HashSet, VecDeque};
use std::mem::take;
use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Fuse, FusedFuture};
use tokio::task::{self, JoinError, JoinSet};

use super::HandlerError;
use super::broker::Broker;
use crate::{Delivery, ErrorKind, Result};

type Handled = Result<(), HandlerError>;
type Handler = dyn Fn(Delivery) -> BoxFuture<'static, Handled> + Send + Sync;
/// Messages of one receive that must be handled one after another. Never empty.
type Run = VecDeque<Delivery>;

pub(super) struct Limits {
    pub concurrency: usize,
    pub prefetch: usize,
}

pub(super) struct Worker {
    broker: Broker,
    handler: Arc<Handler>,
    limits: Limits,
    /// Messages that were received and are not settled yet.
    held: usize,
    waiting: VecDeque<Run>,
    handlers: JoinSet<Handled>,
    /// The first message of each is with a handler.
    running: HashMap<task::Id, Run>,
    /// After an outage the broker may deliver anew what a handler still has, and that must wait.
    running_keys: HashSet<String>,
    to_ack: Vec<Delivery>,
    to_nack: Vec<Delivery>,
}

impl Worker {
    pub fn new(broker: Broker, handler: Arc<Handler>, limits: Limits) -> Self {
        Self {
            broker,
            handler,
            limits,
            held: 0,
            waiting: VecDeque::new(),
            handlers: JoinSet::new(),
            running: HashMap::new(),
            running_keys: HashSet::new(),
            to_ack: Vec::new(),
            to_nack: Vec::new(),
        }
    }

    pub async fn run(mut self, first: Vec<Delivery>) -> Result<()> {
        self.accept(first);
        let mut receiving = Fuse::terminated();
        // One round at a time: outcomes gather into the next while this one is on its way.
        let mut settling = Fuse::terminated();
        let mut lost_at_shutdown = Ok(());
        loop {
            self.start_handlers();
            if receiving.is_terminated()
                && let Some(room) = self.room_to_fill()
            {
                receiving = self.broker.clone().receive(room as u32).boxed().fuse();
            }
            let count = self.to_ack.len() + self.to_nack.len();
            if settling.is_terminated() && count > 0 {
                let round =
                    self.broker.clone().settle(take(&mut self.to_ack), take(&mut self.to_nack));
                settling = round.map(move |outcome| (count, outcome)).boxed().fuse();
            }
            // With nothing held there is room, so only a shutdown leaves no receive.
            if self.held == 0 && receiving.is_terminated() {
                return lost_at_shutdown.and(self.broker.consumer.member.leave().await);
            }
            tokio::select! {
                received = &mut receiving => match received {
                    Ok(deliveries) => self.accept(deliveries),
                    Err(error) if error.kind() == ErrorKind::Closed => return Err(error),
                    Err(_) => {}
                },
                Some(outcome) = self.handlers.join_next_with_id() => {
                    self.finished(outcome);
                    while let Some(outcome) = self.handlers.try_join_next_with_id() {
                        self.finished(outcome);
                    }
                }
                (count, outcome) = &mut settling => {
                    self.held -= count;
                    match outcome {
                        Ok(()) => {}
                        Err(error) if error.kind() == ErrorKind::Closed => return Err(error),
                        Err(error) if self.broker.is_stopping() => lost_at_shutdown = Err(error),
                        Err(error) => tracing::warn!("a push consumer cannot settle: {error}"),
                    }
                }
            }
        }
    }

    /// While handlers have work, it waits for room enough to make a receive worth its cost.
    fn room_to_fill(&self) -> Option<usize> {
        let Limits { concurrency, prefetch } = self.limits;
        let room = (concurrency + prefetch).saturating_sub(self.held);
        let is_worthwhile = self.waiting.is_empty() || room >= prefetch / 2;
        (room > 0 && is_worthwhile && !self.broker.is_stopping()).then_some(room)
    }

    fn accept(&mut self, deliveries: Vec<Delivery>) {
        self.held += deliveries.len();
        // The broker orders a key within its queue.
        let mut places = HashMap::new();
        for delivery in deliveries {
            let key = delivery.message().message_group().map(str::to_owned);
            match key.map(|key| places.entry((key, delivery.queue()))) {
                Some(Entry::Occupied(place)) => {
                    let run: &mut Run = &mut self.waiting[*place.get()];
                    run.push_back(delivery);
                    continue;
                }
                Some(Entry::Vacant(place)) => _ = place.insert(self.waiting.len()),
                None => {}
            }
            self.waiting.push_back([delivery].into());
        }
    }

    fn start_handlers(&mut self) {
        while self.handlers.len() < self.limits.concurrency
            && let Some(index) = self
                .waiting
                .iter()
                .position(|run| key_of(run).is_none_or(|key| !self.running_keys.contains(key)))
        {
            let run = self.waiting.remove(index).expect("it was found just now");
            self.running_keys.extend(key_of(&run).map(str::to_owned));
            let (handler, delivery) = (self.handler.clone(), run[0].clone());
            let task = self.handlers.spawn(async move { handler(delivery).await });
            self.running.insert(task.id(), run);
        }
    }

    fn finished(&mut self, outcome: Result<(task::Id, Handled), JoinError>) {
        let (task, handled) =
            outcome.unwrap_or_else(|panic| (panic.id(), Err(panic.to_string().into())));
        let mut run = self.running.remove(&task).expect("every handler has a run");
        key_of(&run).map(|key| self.running_keys.remove(key));
        let delivery = run.pop_front().expect("a run is never empty");
        match handled {
            Ok(()) => {
                self.to_ack.push(delivery);
                self.waiting.extend(Some(run).filter(|rest| !rest.is_empty()));
            }
            Err(error) => {
                let id = delivery.message().id().unwrap_or_default();
                tracing::warn!("the handler failed on message {id:?}: {error}");
                self.to_nack.push(delivery);
                // The broker takes back the rest of the run with it.
                self.held -= run.len();
            }
        }
    }
}

fn key_of(run: &Run) -> Option<&str> {
    run[0].message().message_group()
}
