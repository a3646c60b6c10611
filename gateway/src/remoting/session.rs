//! What a node knows of one classic connection. None of it is needed to serve another.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::hash::BuildHasher;
use std::net::SocketAddr;
use std::sync::atomic::{AtomicI32, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard};

use gimbal_broker::classic::{FilterText, Line, Queue, ReadUnder};
use tokio::sync::{Semaphore, mpsc, oneshot};
use tokio::task::AbortHandle;
use tokio::time::Instant;

use super::quirks::LONG_HOLD;
use super::repeats::Repeats;
use super::wire::{Frame, ONE_WAY};
use crate::arrival::Arrival;
use crate::gate::Door;

/// Of consumers, and likewise of producers.
pub const MAX_GROUPS: usize = 1000;
const MAX_PULLS: usize = 4096;
const MAX_READ_QUEUES: usize = 16 * MAX_PULLS;
const MAX_WARNINGS: usize = 16;

pub struct Session {
    pub door: Arc<Door>,
    /// Clients reach every node at one address, and have one connection.
    pub is_only_way_in: bool,
    /// For routes, as host:port.
    pub address: String,
    /// For offset ids, whose clients dial it.
    pub store_host: SocketAddr,
    pub line: Line,
    pub pulls: Arc<Semaphore>,
    outlet: mpsc::Sender<Frame>,
    last_opaque: AtomicI32,
    known: Mutex<Known>,
}

#[derive(Default)]
pub struct Known {
    /// From its first heartbeat on.
    pub client_id: Option<String>,
    /// Its number on the roster.
    pub listed: Option<usize>,
    pub groups: HashMap<String, Group>,
    /// By producer group and replica group.
    pub checkers: HashMap<(String, String), Task>,
    /// The correlation ids of its requests, and until when each waits.
    pub awaited_replies: HashMap<String, Instant>,
    pub reply_reader: Option<Task>,
    pub repeats: Repeats,
    /// By the hash of a group and a queue.
    read_under: HashMap<u64, ReadUnder>,
    /// Those that this node has put to the client, by their numbers.
    questions: HashMap<i32, oneshot::Sender<Frame>>,
    unsupported: BTreeSet<i32>,
}

impl Known {
    /// Names a group's reading of a queue to the next three.
    pub fn reading(&self, group: &str, queue: &Queue) -> u64 {
        self.read_under.hasher().hash_one((group, &queue.topic, queue.number))
    }

    pub fn read_under(&self, reading: u64) -> Option<ReadUnder> {
        self.read_under.get(&reading).copied()
    }

    pub fn note_pull(&mut self, reading: u64, read_under: ReadUnder) {
        if self.read_under.len() >= MAX_READ_QUEUES {
            self.read_under.clear();
        }
        self.read_under.insert(reading, read_under);
    }

    pub fn forget_pulls(&mut self, reading: u64) {
        self.read_under.remove(&reading);
    }
}

pub struct Group {
    pub _watcher: Task,
    /// By a heartbeat on this connection.
    pub is_member: bool,
    /// From that heartbeat, by topic. A log that was down may not have heard it.
    pub filters: BTreeMap<String, FilterText>,
    pub pulls: Pulls,
    /// When the client was last to be told to rebalance, after a pause.
    pub notice_due: Option<Instant>,
    /// Of an orderly consumer.
    pub attempt_counter: Option<Task>,
}

/// Those that the client sent on an earlier connection.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Pulls {
    Unknown,
    Sound,
    Stranded,
    /// Until then it is told that it has no queue, so that it takes them anew afterwards.
    Dropping(Instant),
}

/// It ends when this is dropped.
pub struct Task(AbortHandle);

/// The tasks hold their session, so they are ended from outside.
pub struct Tasks(pub Arc<Session>);

impl Session {
    pub fn new(
        door: Arc<Door>,
        is_only_way_in: bool,
        (address, store_host): (String, SocketAddr),
        outlet: mpsc::Sender<Frame>,
    ) -> Self {
        let node = crc32fast::hash(door.broker.classic().node().0.as_bytes());
        Self {
            line: Line {
                connection: fastrand::u64(..),
                door: if is_only_way_in { 0 } else { node.into() },
            },
            store_host,
            door,
            is_only_way_in,
            address,
            pulls: Arc::new(Semaphore::new(MAX_PULLS)),
            outlet,
            last_opaque: AtomicI32::new(0),
            known: Mutex::default(),
        }
    }

    pub fn known(&self) -> MutexGuard<'_, Known> {
        self.known.lock().expect("no holder of this lock panics")
    }

    pub fn listed(&self) -> Option<usize> {
        self.known().listed
    }

    /// Waits for room on the connection.
    pub async fn tell(&self, notice: Frame) {
        let opaque = self.last_opaque.fetch_add(1, Relaxed);
        _ = self.outlet.send(Frame { opaque, flag: ONE_WAY, ..notice }).await;
    }

    pub async fn ask(&self, question: Frame) -> Option<Frame> {
        let (opaque, (sender, answer)) =
            (self.last_opaque.fetch_add(1, Relaxed), oneshot::channel());
        {
            let questions = &mut self.known().questions;
            questions.retain(|_, it| !it.is_closed());
            questions.insert(opaque, sender);
        }
        self.outlet.send(Frame { opaque, ..question }).await.ok()?;
        answer.await.ok()
    }

    pub fn take_answer(&self, answer: Frame) {
        self.known().questions.remove(&answer.opaque).map(|asker| asker.send(answer));
    }

    pub fn leave_groups(&self, closed: Arrival) {
        let mut known = self.known();
        let Some(client_id) = known.client_id.clone() else { return };
        let (classic, connection) = (self.door.broker.classic(), Some(self.line.connection));
        for (name, _) in known.groups.drain().filter(|(_, group)| group.is_member) {
            drop(classic.leave(name, &client_id, connection, closed.deadline(LONG_HOLD)));
        }
    }

    pub fn warn_unsupported(&self, code: i32) {
        let unsupported = &mut self.known().unsupported;
        if unsupported.len() < MAX_WARNINGS && unsupported.insert(code) {
            let address = self.door.visit.address();
            tracing::warn!(code, %address, "a classic client sent a request that is not supported");
        }
    }
}

impl Task {
    pub fn spawn(task: impl Future<Output = ()> + Send + 'static) -> Self {
        Self(tokio::spawn(task).abort_handle())
    }
}

impl Drop for Task {
    fn drop(&mut self) {
        self.0.abort();
    }
}

impl Drop for Tasks {
    fn drop(&mut self) {
        *self.0.known() = Known::default();
    }
}
