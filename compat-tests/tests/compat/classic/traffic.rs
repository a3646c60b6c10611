//! Steady classic traffic: unkeyed messages for a concurrent consumer, and keyed ones for two orderly
//! consumers of one group.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use gimbal_chaos_tests::wait_for;

use super::remote::Remote;

const KINDS: [&str; 2] = ["plain", "keyed"];

pub struct Traffic {
    pub remote: Remote,
    pub name: String,
}

impl Traffic {
    /// `create` makes a topic.
    pub fn start(remote: Remote, name: &str, create: impl Fn(&str)) -> Self {
        KINDS.iter().for_each(|kind| create(&format!("{name}-{kind}")));
        remote.order(&format!("consume plain {name}-plain {name}-plain concurrent"));
        for consumer in ["keyed", "keyed"] {
            remote.order(&format!("consume {consumer} {name}-keyed {name}-keyed orderly"));
        }
        KINDS.iter().for_each(|kind| remote.order(&format!("stream {name}-{kind} {kind}")));
        Self { remote, name: name.to_owned() }
    }

    /// Until messages that are sent from now on have been consumed, and all before them.
    #[track_caller]
    pub fn wait_for_flow(&self) {
        KINDS
            .map(|kind| (kind, self.sent(kind).len() + 24))
            .into_iter()
            .for_each(|it| self.wait_for(it));
    }

    /// Nothing that was acknowledged is lost, and no queue skips a message or takes one out of order.
    #[track_caller]
    pub fn finish(&self) {
        self.remote.order("dam");
        wait_for("the producers to stop", || {
            (self.remote.events("dammed").len() == KINDS.len())
                .then_some(())
                .ok_or("they send".into())
        });
        KINDS.into_iter().for_each(|kind| self.wait_for((kind, self.sent(kind).len())));
        let (mut seen, mut newest) = (BTreeSet::new(), BTreeMap::new());
        for (_, queue, number) in self.got("keyed").into_iter().filter(|it| seen.insert(it.2)) {
            let before = newest.insert(queue, number);
            assert!(before < Some(number), "{}: {number} came after {before:?}", self.name);
        }
    }

    /// The longest that a send took since then, and that an acknowledged message waited for its
    /// consumer; each for unkeyed and for keyed messages.
    pub fn pauses(&self, since: Instant) -> [[Duration; 2]; 2] {
        let longest = |spans: Vec<(Instant, Instant)>| {
            spans.into_iter().filter(|it| it.1 > since).map(|(from, to)| to - from).max().unwrap()
        };
        let sends = KINDS
            .map(|kind| longest(self.sent(kind).windows(2).map(|it| (it[0], it[1])).collect()));
        let deliveries = KINDS.map(|kind| {
            let first =
                BTreeMap::from_iter(self.got(kind).into_iter().rev().map(|it| (it.2, it.0)));
            // From the send before, so that the producer's pause counts too.
            longest(
                (1..)
                    .zip(self.sent(kind))
                    .filter_map(|(next, sent)| Some((sent, *first.get(&next)?)))
                    .collect(),
            )
        });
        [sends, deliveries]
    }

    #[track_caller]
    fn wait_for(&self, (kind, count): (&str, usize)) {
        wait_for(&format!("{count} messages of {}-{kind}", self.name), || {
            let got = BTreeSet::from_iter(self.got(kind).into_iter().map(|it| it.2));
            let missing = (0..count).find(|number| !got.contains(number));
            missing.map_or(Ok(()), |it| Err(format!("no {it}, of {} sent", self.sent(kind).len())))
        });
    }

    /// By number.
    fn sent(&self, kind: &str) -> Vec<Instant> {
        self.remote
            .events(&format!("sent {}-{kind} ", self.name))
            .into_iter()
            .map(|it| it.0)
            .collect()
    }

    /// With the queue and the number.
    fn got(&self, kind: &str) -> Vec<(Instant, u32, usize)> {
        let read = |(time, text): (Instant, String)| {
            let (queue, number) = text.split_once(' ').unwrap();
            (time, queue.parse().unwrap(), number.parse().unwrap())
        };
        self.remote.events(&format!("got {kind} ")).into_iter().map(read).collect()
    }
}
