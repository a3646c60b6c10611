//! Push consumers come, go, crash and change their subscriptions at random, through failovers.

use std::collections::{BTreeSet, VecDeque};

use fastrand::Rng;

use super::super::classic::leave;
use super::*;

const SEEDS: u64 = 150;
const STEPS: usize = 250;
const IDS: [&str; 4] = ["a", "b", "c", "d"];
const SUBSCRIPTIONS: [&[(&str, &str)]; 6] = [
    &[("t", "x")],
    &[("t", "x"), ("u", "*")],
    &[("t", "y")],
    &[("t", "x||y")],
    &[("t", "y||z")],
    &[("t", "*")],
];

struct Process {
    reader: Reader,
    subscription: &'static [(&'static str, &'static str)],
    has_queue: bool,
    /// Pulled and not handled yet, each with its offset.
    held: VecDeque<(u64, String)>,
}

struct World {
    rig: Rig,
    random: Rng,
    processes: [Option<Process>; 4],
    sent: u64,
    /// Each with a filter that has wanted it, and has had a member, ever since it was sent.
    owed: Vec<(String, &'static str)>,
    handled: BTreeSet<String>,
}

impl World {
    fn step(&mut self) {
        let index = self.random.usize(..IDS.len());
        match self.random.u8(..100) {
            0..20 => self.send(),
            20..45 => self.pull(index),
            45..60 => self.handle(index, 1),
            60..75 => self.commit(index),
            75..85 => self.subscribe(index),
            85..89 => self.crash(index),
            89..96 => {
                let ms = self.random.choice([100, 11_000, 65_000]).unwrap();
                self.pass(ms);
            }
            96..98 => self.rig.take_snapshot(),
            _ => self.rig.fail_over(),
        }
        let live = Vec::from_iter(self.processes.iter().flatten().map(|it| it.subscription[0].1));
        self.owed.retain(|(_, filter)| live.contains(filter));
    }

    fn send(&mut self) {
        let tag = self.random.choice(["x", "y", "z"]).unwrap();
        let body = format!("{}#{tag}", self.sent);
        self.rig.send(&[&body]);
        self.sent += 1;
        let filters = self.processes.iter().flatten().map(|it| it.subscription[0].1);
        let wanting = filters.filter(|filter| *filter == "*" || filter.contains(tag));
        self.owed.extend(wanting.map(|filter| (body.clone(), filter)));
    }

    fn subscribe(&mut self, index: usize) {
        let subscription = self.random.choice(SUBSCRIPTIONS).unwrap();
        let reader = Reader::join(&mut self.rig, IDS[index], Style::Push, subscription);
        let new = Process { reader, subscription, has_queue: false, held: VecDeque::new() };
        self.processes[index].get_or_insert(new).subscription = subscription;
    }

    fn crash(&mut self, index: usize) {
        if self.processes[index].take().is_some() {
            leave(&mut self.rig, IDS[index]);
        }
    }

    fn pass(&mut self, ms: u64) {
        self.rig.pass(ms);
        for it in self.processes.iter().flatten() {
            heartbeat(&mut self.rig, it.reader.id, Style::Push, it.subscription).unwrap();
        }
    }

    /// The first of each subgroup has the one queue. Each finds that out only when it next pulls.
    fn pull(&mut self, index: usize) {
        let (earlier, rest) = self.processes.split_at_mut(index);
        let Some(process) = &mut rest[0] else { return };
        if earlier.iter().flatten().any(|it| it.subscription == process.subscription) {
            return process.drop_queue();
        }
        if !std::mem::replace(&mut process.has_queue, true) {
            process.reader.take_queue(&mut self.rig);
        }
        let pulled = process.reader.pull(&mut self.rig);
        if pulled.is_moved {
            return process.drop_queue();
        }
        for body in pulled.messages.iter().map(|(_, stored)| self.rig.body(stored)) {
            process.held.push_back((body.split('#').next().unwrap().parse().unwrap(), body));
        }
    }

    fn handle(&mut self, index: usize, most: usize) {
        let Some(Process { held, .. }) = &mut self.processes[index] else { return };
        self.handled.extend(held.drain(..most.min(held.len())).map(|(_, body)| body));
    }

    fn commit(&mut self, index: usize) {
        let Some(process) = self.processes[index].as_mut().filter(|it| it.has_queue) else {
            return;
        };
        let offset = process.held.front().map_or(process.reader.next, |(offset, _)| *offset);
        if process.reader.commit(&mut self.rig, offset) {
            process.drop_queue();
        }
    }

    fn drain(&mut self) {
        for _ in 0..6 {
            self.pass(11_000);
            for index in 0..IDS.len() {
                self.pull(index);
                self.handle(index, usize::MAX);
                self.commit(index);
            }
        }
    }
}

impl Process {
    fn drop_queue(&mut self) {
        self.has_queue = false;
        self.held.clear();
    }
}

#[test]
fn no_message_is_passed_over_while_a_member_wants_it() {
    let mut checked = 0;
    for seed in 0..SEEDS {
        let (processes, owed, handled) = Default::default();
        let mut world = World {
            rig: Rig::new(1),
            random: Rng::with_seed(seed),
            processes,
            sent: 0,
            owed,
            handled,
        };
        (0..STEPS).for_each(|_| world.step());
        world.drain();
        for (body, filter) in &world.owed {
            assert!(world.handled.contains(body), "seed {seed}: {filter} never got {body}");
        }
        checked += world.owed.len();
    }
    assert!(checked > 1000, "only {checked} messages were owed");
}
