//! What is told of settled messages, and of a reset's effect, against a record of what happened.

use std::collections::BTreeSet;

use gimbal_store::record::{OnExhausted, Slot, Start};

use super::rig::*;
use crate::*;

const TAGS: [&str; 3] = ["a", "b", "c"];

/// One queue, read by one member at a time.
struct Story {
    rig: Rig,
    random: fastrand::Rng,
    bodies: Vec<String>,
    member: Member,
    held: Vec<Got>,
    /// Since the last reset that went back over it.
    acknowledged: BTreeSet<usize>,
    dropped: Vec<usize>,
}

impl Story {
    fn send(&mut self) {
        let key = ["", "", "k/", "l/"][self.random.usize(..4)];
        let body = format!("{key}{}#{}", self.bodies.len(), TAGS[self.random.usize(..3)]);
        self.rig.send(&[&body]);
        self.bodies.push(body);
    }

    fn receive(&mut self) -> usize {
        let got = self.rig.receive_as(&self.member, Hold::WhileAlive);
        self.held.extend_from_slice(&got);
        got.len()
    }

    fn acknowledge(&mut self, index: usize) {
        let handle = self.held.swap_remove(index).handle;
        assert!(self.rig.ack("g", handle));
        self.acknowledged.insert(handle.slot.offset as usize);
    }

    fn change_filter(&mut self) {
        self.rig.sign("client", Sign::Closed);
        self.held.clear();
        self.member = member("client", tags(["a", "b", "a || c"][self.random.usize(..3)]));
        self.rig.call(to_group("g", GroupRequest::Subscribe(self.member.clone()))).unwrap();
    }

    fn fates(&mut self) -> Vec<Fate> {
        let rig = &mut self.rig;
        self.bodies.iter().map(|body| rig.trace(body).pop().unwrap().fates.remove(0).1).collect()
    }

    fn reset(&mut self) -> ResetCounts {
        let to = self.random.usize(..=self.bodies.len());
        let is_open = |fate: &Fate| {
            !matches!(fate, Fate::Done | Fate::Unwanted | Fate::Dropped | Fate::Passed)
        };
        let fates = self.fates();
        self.dropped.extend((0..to).filter(|offset| is_open(&fates[*offset])));
        self.dropped.retain(|offset| *offset < to);
        self.acknowledged.retain(|offset| *offset < to);
        self.held.clear();
        let place = Slot { queue: 0, offset: to as u64 };
        let Ok(Reply::ResetCounts(counts)) =
            self.rig.call(to_group("g", GroupRequest::CountReset(vec![place])))
        else {
            panic!("no counts")
        };
        let request = Some(1 << 63 | self.rig.log_bytes());
        self.rig
            .call(to_group("g", GroupRequest::Reset { to: Target::One(place), request }))
            .unwrap();
        counts
    }

    /// Says how many fates were told, and how many were unknown.
    fn check(&mut self) -> (usize, usize) {
        let fates = self.fates();
        for (offset, fate) in fates.iter().enumerate() {
            let truth = (self.acknowledged.contains(&offset), self.dropped.contains(&offset));
            match fate {
                Fate::Done => assert_eq!(truth, (true, false), "{offset}"),
                Fate::Dropped => assert_eq!(truth, (false, true), "{offset}"),
                Fate::Passed => {}
                _ => assert_eq!(truth, (false, false), "{offset} is {fate:?}"),
            }
        }
        (fates.len(), fates.iter().filter(|fate| **fate == Fate::Passed).count())
    }
}

#[test]
fn no_fate_is_false_and_a_reset_leaves_what_its_preview_counted() {
    let (mut told, mut unknown) = (0, 0);
    for seed in 0..30 {
        println!("seed {seed}");
        let mut story = Story {
            rig: Rig::new(1),
            random: fastrand::Rng::with_seed(seed),
            bodies: Vec::new(),
            member: member("client", tags("a")),
            held: Vec::new(),
            acknowledged: BTreeSet::new(),
            dropped: Vec::new(),
        };
        story.rig.define("g", Some(Start::Earliest), policy(OnExhausted::RetryForever, 1));
        story.change_filter();
        for _ in 0..120 {
            match story.random.u8(..40) {
                0..14 => story.send(),
                14..24 => _ = story.receive(),
                24..36 if !story.held.is_empty() => {
                    let index = story.random.usize(..story.held.len());
                    story.acknowledge(index);
                }
                36 => story.change_filter(),
                37 => _ = story.reset(),
                38 => story.rig.take_snapshot(),
                39 => story.rig.fail_over(),
                _ => {}
            }
        }
        let (all, passed) = story.check();
        (told, unknown) = (told + all, unknown + passed);

        let (counts, mut read) = (story.reset(), 0);
        while story.receive() > 0 {
            read += story.held.len() as u64;
            (0..story.held.len()).for_each(|_| story.acknowledge(0));
        }
        assert_eq!((counts.to_read, counts.is_upper_bound), (read, false));
        story.check();
    }
    assert!(unknown * 5 < told, "{unknown} of {told} fates are unknown");
}

#[test]
fn a_list_that_goes_backwards_keeps_to_its_span_though_the_clock_was_set_back() {
    let mut rig = Rig::new(1);
    let start_ms = rig.now;
    for (body, after_ms) in
        [("early", 0), ("in", 100), ("late", 900), ("back in", 150), ("later", 950)]
    {
        // Log time goes on, whatever the clock shows.
        let log_ms = rig.clocks().log_ms;
        rig.now = start_ms + after_ms;
        rig.log_lag_ms = rig.now - log_ms;
        rig.send(&[body]);
    }
    let (from_ms, until_ms, browse) = (start_ms + 50, start_ms + 500, Browse::Before(u64::MAX));
    let list = TopicRequest::ListMessages { from_ms, until_ms, browse, limit: 9 };
    let Ok(Reply::Found(found)) = rig.call(to_topic("t", list)) else { panic!("no list") };
    assert_eq!(Vec::from_iter(found.iter().map(|it| rig.body(&it.stored))), ["back in", "in"]);
}
