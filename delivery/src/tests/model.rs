//! Holds the dispatcher against a model that keeps one plain list of messages for each group.
//! Each failover also checks that a snapshot plus the log after it gives the master's state.

use std::collections::BTreeSet;

use fastrand::Rng;
use gimbal_store::record::{FilterText, OnExhausted, Order, Policy, Ticket};

use super::rig::*;
use crate::*;

const SEEDS: u64 = 90;
const STEPS: usize = 400;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Fate {
    Fresh,
    /// Until this time, or while this member lives.
    Out {
        until_ms: u64,
        holder: Option<usize>,
    },
    Waiting(u64),
    Parked,
    Dead,
    Acked,
}

#[derive(Debug)]
struct Entry {
    body: String,
    /// It waits for the earlier ones of the same line, unless this is empty.
    line: String,
    fate: Fate,
    attempts: u32,
    handle: Option<Handle>,
}

struct Group {
    name: &'static str,
    policy: Policy,
    queues: u16,
    /// Each with the tag that it wants, if it has a filter.
    members: Vec<(Member, Option<&'static str>)>,
    entries: Vec<Entry>,
}

impl Group {
    fn wants(&self, member: usize, body: &str) -> bool {
        self.members[member].1.is_none_or(|tag| tag == tag_of(body))
    }

    fn publish(&mut self, body: &str) {
        if (0..self.members.len()).any(|member| self.wants(member, body)) {
            let line = match (key_of(body), self.policy.order) {
                ("", Some(Order::Queue)) => format!("{}", outgoing(body, 0).spread % self.queues),
                (key, _) => key.to_owned(),
            };
            self.entries.push(Entry {
                body: body.into(),
                line,
                fate: Fate::Fresh,
                attempts: 0,
                handle: None,
            });
        }
    }

    /// The unsettled messages of this one's key, this one included.
    fn line_of(&self, index: usize) -> Vec<usize> {
        let own = &self.entries[index].line;
        let in_line = |other: &usize| {
            let Entry { line, fate, .. } = &self.entries[*other];
            if own.is_empty() {
                *other == index
            } else {
                line == own && !matches!(fate, Fate::Dead | Fate::Acked)
            }
        };
        (0..self.entries.len()).filter(in_line).collect()
    }

    fn deliverable(&self, member: usize, now: u64) -> BTreeSet<usize> {
        let is_deliverable = |index: &usize| match self.entries[*index].fate {
            Fate::Fresh => {
                let line = self.line_of(*index);
                let ahead = &line[..line.iter().position(|other| other == index).unwrap()];
                let has_key = !key_of(&self.entries[*index].body).is_empty();
                ahead.len() < if has_key { self.policy.batch_per_key as usize } else { 1 }
                    && ahead.iter().all(|it| self.entries[*it].fate == Fate::Fresh)
            }
            Fate::Out { until_ms, .. } | Fate::Waiting(until_ms) => {
                until_ms <= now && self.line_of(*index)[0] == *index
            }
            _ => false,
        };
        (0..self.entries.len())
            .filter(|index| self.wants(member, &self.entries[*index].body))
            .filter(is_deliverable)
            .collect()
    }

    fn take_back_followers(&mut self, index: usize) {
        for follower in self.line_of(index).into_iter().filter(|other| *other > index) {
            if let entry @ Entry { fate: Fate::Out { .. }, .. } = &mut self.entries[follower] {
                (entry.fate, entry.attempts, entry.handle) =
                    (Fate::Waiting(0), entry.attempts - 1, None);
            }
        }
    }

    fn is_exhausted(&self, index: usize) -> bool {
        self.policy.on_exhausted != OnExhausted::RetryForever
            && self.entries[index].attempts >= self.policy.max_attempts
            && self.line_of(index)[0] == index
    }

    fn fail(&mut self, index: usize, now: u64) {
        self.take_back_followers(index);
        let (is_exhausted, entry) = (self.is_exhausted(index), &mut self.entries[index]);
        entry.fate = match self.policy.on_exhausted {
            _ if !is_exhausted => Fate::Waiting(now + if entry.attempts == 1 { 100 } else { 300 }),
            OnExhausted::Park if !key_of(&entry.body).is_empty() => Fate::Parked,
            _ => Fate::Dead,
        };
    }

    fn end_last_attempts(&mut self, now: u64) {
        for index in 0..self.entries.len() {
            if matches!(self.entries[index].fate, Fate::Out { until_ms, .. } if until_ms <= now)
                && self.is_exhausted(index)
            {
                self.fail(index, now);
            }
        }
    }

    /// The letter goes behind those of its line that have been delivered, and ahead of the rest.
    fn redrive(&mut self, body: &str) {
        let index = self.entries.iter().position(|entry| entry.body == body).unwrap();
        let dead = self.entries.remove(index);
        let is_undelivered = |entry: &Entry| entry.line == dead.line && entry.fate == Fate::Fresh;
        let place = self.entries.iter().position(is_undelivered).unwrap_or(self.entries.len());
        let letter = Entry { fate: Fate::Waiting(0), attempts: 0, handle: None, ..dead };
        self.entries.insert(place, letter);
    }

    fn pick(&self, random: &mut Rng, is_fit: impl Fn(&Entry) -> bool) -> Option<usize> {
        random.choice(
            (0..self.entries.len())
                .filter(|index| is_fit(&self.entries[*index]))
                .collect::<Vec<_>>(),
        )
    }
}

struct World {
    rig: Rig,
    random: Rng,
    is_chilled: bool,
    groups: Vec<Group>,
    timers: Vec<(u64, Ticket, String)>,
    transactions: Vec<(Ticket, String, Option<Decision>)>,
    /// Of deliveries that a later one has replaced.
    stale: Vec<(usize, Handle)>,
    count: u64,
}

impl World {
    fn new(seed: u64) -> Self {
        let mut random = Rng::with_seed(seed);
        let queues = random.u16(1..4);
        let (mut rig, is_chilled) = (Rig::new(queues), seed.is_multiple_of(3));
        if is_chilled {
            rig.chill(seed);
        }
        let by_queue = Policy { order: Some(Order::Queue), ..policy(OnExhausted::Park, 2) };
        let kinds = [
            ("queue", by_queue, [Some("a"), Some("a")]),
            ("park", policy(OnExhausted::Park, 1), [None, None]),
            ("batch", policy(OnExhausted::DeadLetter, 3), [None, None]),
            ("forever", policy(OnExhausted::RetryForever, 2), [Some("a"), Some("a")]),
            ("split", policy(OnExhausted::Park, 1), [Some("a"), Some("b")]),
        ];
        let groups = kinds.map(|(name, policy, wanted)| {
            rig.define(name, None, policy.clone());
            let members = (0..).zip(wanted).map(|(index, tag)| {
                (member(&format!("{name} {index}"), tag.map_or(FilterText::All, tags)), tag)
            });
            Group { name, policy, queues, members: members.collect(), entries: Vec::new() }
        });
        let (timers, transactions, stale) = Default::default();
        let mut world = Self {
            rig,
            random,
            is_chilled,
            groups: groups.into(),
            timers,
            transactions,
            stale,
            count: 0,
        };
        world.keep_members();
        world
    }

    fn keep_members(&mut self) {
        for group in &self.groups {
            for (member, _) in &group.members {
                self.rig
                    .call(to_group(group.name, GroupRequest::Subscribe(member.clone())))
                    .unwrap();
            }
        }
    }

    fn new_body(&mut self) -> String {
        self.count += 1;
        let key = self.random.choice(["", "x/", "y/", "z/"]).unwrap();
        format!("{key}{}#{}", self.count, self.random.choice(["a", "a", "b", "c"]).unwrap())
    }

    fn publish(&mut self, body: &str) {
        self.groups.iter_mut().for_each(|group| group.publish(body));
    }

    fn step(&mut self) {
        let (group, member) = (self.random.usize(..self.groups.len()), self.random.usize(..2));
        match self.random.u8(..100) {
            0..8 => self.send(),
            8..14 => self.withhold(),
            14..20 => self.end_withheld(),
            20..50 => _ = self.receive(group, member),
            50..80 => self.use_handle(group),
            80..84 => self.operate(group),
            84..86 => self.restart_member(group, member),
            86..95 => {
                let ms = self.random.u64(1..700);
                self.pass(ms);
            }
            95..97 => self.rig.take_snapshot(),
            _ => self.rig.fail_over(),
        }
        self.groups.iter_mut().for_each(|group| group.end_last_attempts(self.rig.now));
        self.rig.check_counts();
    }

    fn send(&mut self) {
        let bodies: Vec<_> = (0..self.random.u8(1..5)).map(|_| self.new_body()).collect();
        assert_eq!(
            self.rig.send(&bodies),
            self.rig.send(&bodies),
            "a repeat gets the first result"
        );
        bodies.iter().for_each(|body| self.publish(body));
    }

    fn withhold(&mut self) {
        let (body, due_ms) = (self.new_body(), self.rig.now + self.random.u64(1..2000));
        if self.random.bool() {
            self.timers.push((due_ms, self.rig.schedule(&body, due_ms), body));
        } else {
            self.transactions.push((self.rig.prepare(&body), body, None));
        }
    }

    fn end_withheld(&mut self) {
        if self.random.u8(..4) == 0
            && let Some((due_ms, ticket, _)) = self.timers.pop()
        {
            assert_eq!(
                self.rig.call(to_topic("t", TopicRequest::Recall { ticket, due_ms, born_ms: 0 })),
                Ok(Reply::Done)
            );
        } else if let Some((ticket, body, first)) = self.random.choice(&mut self.transactions) {
            let decision = if self.random.bool() { Decision::Commit } else { Decision::Rollback };
            let (is_first, body) = (first.is_none(), body.clone());
            assert_eq!(
                self.rig.decide(*ticket, decision).is_ok(),
                *first.get_or_insert(decision) == decision
            );
            if is_first && decision == Decision::Commit {
                self.publish(&body);
            }
        }
    }

    fn pass(&mut self, ms: u64) {
        self.rig.pass(ms);
        self.keep_members();
        self.timers.sort();
        while self.timers.first().is_some_and(|(due_ms, ..)| *due_ms <= self.rig.now) {
            let (.., body) = self.timers.remove(0);
            self.publish(&body);
        }
    }

    fn receive(&mut self, id: usize, member: usize) -> usize {
        let (group, now) = (&mut self.groups[id], self.rig.now);
        let (max_messages, is_held) =
            (self.random.choice([1, 2, 100]).unwrap(), self.random.u8(..4) == 0);
        let hold = if is_held { Hold::WhileAlive } else { Hold::Timed(1000) };
        let receive = Receive {
            member: group.members[member].0.clone(),
            hold,
            ..self.rig.poll(max_messages)
        };
        let (expected, got) =
            (group.deliverable(member, now), self.rig.receive_with(group.name, receive.clone()));
        let count = expected.len().min(max_messages as usize);
        // A cold read may cut a receive short, but never leaves it empty.
        let least = if self.is_chilled { count.min(1) } else { count };
        assert!(
            (least..=count).contains(&got.len()),
            "{} got {got:?} of {expected:?} in {:?}",
            group.name,
            group.entries
        );
        if !got.is_empty() {
            assert_eq!(
                bodies(&self.rig.receive_with(group.name, receive)),
                bodies(&got),
                "a repeat"
            );
        }
        for Got { body, attempt, handle } in &got {
            let index = group.entries.iter().position(|entry| entry.body == *body).unwrap();
            assert!(expected.contains(&index), "{}: {body} is not deliverable", group.name);
            let mut ahead = group.line_of(index).into_iter().take_while(|other| *other != index);
            assert!(
                ahead.all(|it| group.entries[it]
                    .handle
                    .is_some_and(|it| it.ticket == handle.ticket)),
                "{body} overtook"
            );
            group.take_back_followers(index);
            let entry = &mut group.entries[index];
            entry.attempts += 1;
            assert_eq!(*attempt, entry.attempts, "{body}");
            entry.fate = Fate::Out {
                until_ms: if is_held { u64::MAX } else { now + 1000 },
                holder: is_held.then_some(member),
            };
            self.stale.extend(entry.handle.replace(*handle).map(|earlier| (id, earlier)));
        }
        got.len()
    }

    fn use_handle(&mut self, id: usize) {
        if let Some(&(id, handle)) = self.random.choice(&self.stale) {
            assert!(!self.rig.ack(self.groups[id].name, handle), "a stale handle was accepted");
        }
        let (group, now) = (&mut self.groups[id], self.rig.now);
        let Some(index) =
            group.pick(&mut self.random, |entry| matches!(entry.fate, Fate::Out { .. }))
        else {
            return;
        };
        let Entry { handle: Some(handle), fate: Fate::Out { holder, .. }, .. } =
            group.entries[index]
        else {
            unreachable!()
        };
        match self.random.u8(..10) {
            0..4 => {
                assert!(self.rig.ack(group.name, handle) && self.rig.ack(group.name, handle));
                group.entries[index].fate = Fate::Acked;
            }
            4 if holder.is_none() => {
                let invisible_ms = self.random.u64(..1500);
                self.rig.change(group.name, handle, invisible_ms).unwrap();
                group.entries[index].fate = Fate::Out { until_ms: now + invisible_ms, holder };
            }
            _ => {
                assert!(
                    self.rig.nack(group.name, handle).is_ok()
                        && self.rig.nack(group.name, handle).is_ok()
                );
                group.fail(index, now);
            }
        }
    }

    fn operate(&mut self, id: usize) {
        self.count += 1;
        let group = &mut self.groups[id];
        let letters = self.rig.dead_letters(group.name);
        let dead = group.entries.iter().filter(|entry| entry.fate == Fate::Dead);
        let mut listed: Vec<_> = letters.iter().map(|(body, ..)| body).collect();
        listed.sort();
        assert!(listed.into_iter().eq(dead.map(|entry| &entry.body).collect::<BTreeSet<_>>()));

        if let Some(index) = group.pick(&mut self.random, |entry| entry.fate == Fate::Parked) {
            let (entry, skip) = (&mut group.entries[index], self.random.bool());
            self.rig.unpark(group.name, key_of(&entry.body), skip, self.count).unwrap();
            (entry.fate, entry.attempts) = (if skip { Fate::Dead } else { Fate::Waiting(0) }, 0);
        } else if let Some((body, offset, _)) = self.random.choice(&letters) {
            // The model does not know which message has been set aside for the other member.
            if group.members[0].1 != group.members[1].1 && !key_of(body).is_empty() {
                return;
            }
            assert_eq!(self.rig.remove_dead_letters(group.name, &[*offset], true), 1);
            group.redrive(body);
        }
    }

    fn restart_member(&mut self, id: usize, member: usize) {
        self.rig.sign(&self.groups[id].members[member].0.client_id, Sign::Closed);
        self.keep_members();
        for entry in &mut self.groups[id].entries {
            if matches!(entry.fate, Fate::Out { holder, .. } if holder == Some(member)) {
                entry.fate = Fate::Out { until_ms: 0, holder: None };
            }
        }
    }

    /// With willing consumers and operators, every message ends settled, and nothing is left over.
    fn drain(&mut self) {
        self.pass(2000);
        for id in 0..self.groups.len() {
            self.groups[id].end_last_attempts(self.rig.now);
            loop {
                let group = &mut self.groups[id];
                let is_out = |entry: &Entry| matches!(entry.fate, Fate::Out { .. } | Fate::Parked);
                while let Some(index) = group.pick(&mut self.random, is_out) {
                    assert!(self.rig.ack(group.name, group.entries[index].handle.unwrap()));
                    group.entries[index].fate = Fate::Acked;
                    group.end_last_attempts(self.rig.now);
                }
                if self.receive(id, 0) + self.receive(id, 1) == 0 {
                    break;
                }
            }
            let group = &self.groups[id];
            assert!(
                group.entries.iter().all(|entry| matches!(entry.fate, Fate::Acked | Fate::Dead)),
                "{:#?}",
                group.entries
            );
            let SubscriptionReport { backlog, in_flight, retrying, set_aside, parked_keys, .. } =
                self.rig.report(group.name);
            assert_eq!([backlog, in_flight, retrying, set_aside, parked_keys], [0; 5]);
        }
        self.rig.fail_over();
    }
}

#[test]
fn the_dispatcher_does_what_the_model_does() {
    for seed in 0..SEEDS {
        let outcome = std::panic::catch_unwind(|| {
            let mut world = World::new(seed);
            (0..STEPS).for_each(|_| world.step());
            world.drain();
        });
        assert!(outcome.is_ok(), "seed {seed} failed");
    }
}
