//! A master's two queues: requests that it cannot decide yet, and answers that it cannot give yet.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use gimbal_delivery::{Answer, CallerId, Lifetime, Release, Request, State};
use gimbal_replication::{Durability, Master};
use gimbal_store::Position;

const MAX_HELD_REQUESTS: usize = 200_000;
const MAX_HELD_BYTES: usize = 256 << 20;
const MAX_PASSED_LOOKS: usize = 256;
const DURABILITIES: [Durability; 4] = [
    Durability::Committed,
    Durability::WrittenEverywhere,
    Durability::SyncedHere,
    Durability::WrittenHere,
];

/// In the order of their arrival.
#[derive(Default)]
pub(super) struct Held {
    /// Sends that need room in the duplicate window, which can wait while the others go on.
    windowed: BTreeMap<CallerId, (Request, Lifetime)>,
    others: BTreeMap<CallerId, (Request, Lifetime)>,
    /// Those of `others` that only report.
    looks: BTreeSet<CallerId>,
    deadlines: BTreeSet<(u64, CallerId)>,
    bytes: usize,
}

impl Held {
    /// Says whether there was room.
    pub fn push(&mut self, caller: CallerId, request: Request, lifetime: Lifetime) -> bool {
        // A router sends each definition once, ahead of the requests that need it.
        let is_definition = matches!(request, Request::DefineTopic(_) | Request::DefineGroup(_));
        let is_too_large = request.is_send() && self.bytes >= MAX_HELD_BYTES;
        let queue = if request.needs_window() { &mut self.windowed } else { &mut self.others };
        if !is_definition && (queue.len() >= MAX_HELD_REQUESTS || is_too_large) {
            return false;
        }
        self.bytes += request.attached_bytes();
        if request.is_look() {
            self.looks.insert(caller);
        }
        queue.insert(caller, (request, lifetime));
        self.deadlines.insert((lifetime.until_ms, caller));
        true
    }

    pub fn remove(&mut self, caller: CallerId) -> Option<(Request, Lifetime)> {
        let (request, lifetime) =
            self.windowed.remove(&caller).or_else(|| self.others.remove(&caller))?;
        self.deadlines.remove(&(lifetime.until_ms, caller));
        self.bytes -= request.attached_bytes();
        self.looks.remove(&caller);
        Some((request, lifetime))
    }

    pub fn first(&self, has_window_room: bool) -> Option<CallerId> {
        let send = self.windowed.keys().next().filter(|_| has_window_room);
        send.into_iter().chain(self.others.keys().next()).min().copied()
    }

    pub fn pop(&mut self, has_window_room: bool) -> Option<(CallerId, (Request, Lifetime))> {
        let caller = self.first(has_window_room)?;
        Some((caller, self.remove(caller)?))
    }

    /// The first one that only reports, and that the state can answer as it is.
    pub fn first_look(&self, state: &State) -> Option<CallerId> {
        let mut looks = self.looks.iter().copied().take(MAX_PASSED_LOOKS);
        looks.find(|caller| state.knows_the_names_in(&self.others[caller].0))
    }

    /// One whose lifetime ends by this log time.
    pub fn pop_ending_by(&mut self, log_ms: u64) -> Option<CallerId> {
        let &(_, caller) = self.deadlines.first().filter(|(until_ms, _)| *until_ms <= log_ms)?;
        self.remove(caller).map(|_| caller)
    }
}

/// One queue for each durability, each in the order of the log.
#[derive(Default)]
pub(super) struct Unreleased([VecDeque<(Position, Answer)>; 4]);

impl Unreleased {
    /// `end` is the end of the log that the answer follows from.
    pub fn push(&mut self, answer: Answer, end: Position) {
        let (durability, position) = match answer.release {
            Release::Now => return self.0[0].push_front((0, answer)),
            Release::Committed => (Durability::Committed, end),
            Release::Send { sync_acks, sync_flush } => match (sync_acks, sync_flush) {
                (true, true) => (Durability::Committed, end),
                (true, false) => (Durability::WrittenEverywhere, end),
                (false, true) => (Durability::SyncedHere, end),
                (false, false) => (Durability::WrittenHere, end),
            },
        };
        self.0[durability as usize].push_back((position, answer));
    }

    pub fn awaits(&self, durability: Durability) -> bool {
        !self.0[durability as usize].is_empty()
    }

    pub fn pop_released(&mut self, master: &Master) -> Option<Answer> {
        DURABILITIES.into_iter().find_map(|durability| {
            let reached = master.reached(durability);
            let queue = &mut self.0[durability as usize];
            queue.pop_front_if(|(position, _)| *position <= reached).map(|(_, answer)| answer)
        })
    }
}
