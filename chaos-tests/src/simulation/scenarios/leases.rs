//! Consumers that miss a reply, or come back too late.

use std::collections::BTreeMap;

use gimbal_delivery::{Delivery, GroupRequest, Receive, Reply};

use super::SYNC;
use super::script::{number_of, of_witnesses};
use crate::simulation::World;
use crate::simulation::application::{BUSINESS, Kind, Number, PLAIN};

const CLIENT_TIMEOUT_MS: u64 = 3000;
const INVISIBLE_MS: u64 = 60_000;
const KEYS: std::ops::Range<u64> = 100..108;
const PER_KEY: usize = 50;

/// A receive that is under way. Without a reply it is repeated at its timeout.
struct Asking {
    receive: Receive,
    call: Option<u64>,
    asked_ms: u64,
}

#[test]
pub fn a_lost_receive_reply_holds_its_keys_only_until_it_is_asked_for_again() {
    let mut world = World::ready(SYNC).quiet();
    world.drain(BUSINESS);
    let mut sent = BTreeMap::<u64, Vec<Number>>::new();
    for key in KEYS.flat_map(|key| [key; PER_KEY]) {
        sent.entry(key).or_default().push(world.send(Kind::Ordered(key)));
    }
    world.wait_for("the sends", |world| world.is_idle());

    let clients = ["first", "second", "third", "fourth"];
    let mut members = clients.map(|client| world.ask_anew(client));
    let mut moved_ms: BTreeMap<_, _> = KEYS.map(|key| (key, world.now_ms)).collect();
    let mut handled = BTreeMap::<u64, Vec<Number>>::new();
    let (mut replies, mut longest_ms) = (0_u32, 0);
    while !moved_ms.is_empty() {
        world.pass(1);
        let waited_ms = world.now_ms - moved_ms.values().min().unwrap();
        assert!(waited_ms <= CLIENT_TIMEOUT_MS + 2000, "a key is frozen: {moved_ms:?}");
        longest_ms = longest_ms.max(waited_ms);
        for (client, member) in clients.iter().zip(&mut members) {
            let Some(call) = member.call.filter(|call| world.outcome(*call).is_some()) else {
                if world.now_ms >= member.asked_ms + CLIENT_TIMEOUT_MS {
                    *member = world.ask_with(member.receive.clone());
                }
                continue;
            };
            let deliveries = deliveries_in(world.reply_to(call));
            // A key that loses two replies in a row waits for two timeouts, so none does.
            let is_repeat = deliveries.iter().any(|it| moved_ms[&it.key] + 2000 < world.now_ms);
            if !deliveries.is_empty() && !is_repeat {
                replies += 1;
                if replies.is_multiple_of(10) {
                    member.call = None;
                    // The repeat then goes to a master that never saw the original.
                    if replies == 100 {
                        world.fail_over();
                    }
                    continue;
                }
            }
            for delivery in &deliveries {
                assert_eq!(delivery.attempt, 1, "a lost reply cost an attempt");
                let of_key = handled.entry(delivery.key).or_default();
                of_key.push(number_of(&delivery.stored));
                moved_ms.insert(delivery.key, world.now_ms);
                if of_key.len() == PER_KEY {
                    moved_ms.remove(&delivery.key);
                }
            }
            assert_eq!(world.refusals_of(BUSINESS, &deliveries), [0_u32; 0]);
            *member = world.ask_anew(client);
        }
    }
    assert!(replies > 100 && longest_ms >= CLIENT_TIMEOUT_MS, "{replies} replies, {longest_ms} ms");
    assert_eq!(handled, sent);
    world.assert_unharmed();
}

#[test]
fn a_consumer_that_slept_past_its_lease_is_refused_and_the_effect_happens_once() {
    for wakes_before_its_rival_acks in [true, false] {
        let mut world = World::ready(SYNC).quiet();
        world.drain(PLAIN);
        let send = world.send_to(world.master().unwrap());
        let take = |world: &mut World, client, hold_ms| {
            let receive = GroupRequest::Receive(world.receive_as(client, 1, hold_ms));
            deliveries_in(world.request(of_witnesses(PLAIN, receive)))
        };
        let slept_on = take(&mut world, "sleeper", 2000);
        assert_eq!(take(&mut world, "rival", INVISIBLE_MS), [], "a message has two owners");
        world.pass(2000);
        let taken = take(&mut world, "rival", INVISIBLE_MS);
        let seen = slept_on.iter().chain(&taken).map(|it| (number_of(&it.stored), it.attempt));
        assert_eq!(Vec::from_iter(seen), [(send, 1), (send, 2)]);

        // Each keeps its effect only if its acknowledgement is accepted.
        let mut turns = [(slept_on, false), (taken, true)];
        turns.rotate_left(usize::from(!wakes_before_its_rival_acks));
        for (deliveries, is_accepted) in turns {
            world.wait_for("a whole group", World::is_whole);
            world.fail_over();
            assert_eq!(world.refusals_of(PLAIN, &deliveries).is_empty(), is_accepted);
        }
        world.pass(INVISIBLE_MS);
        assert_eq!(world.read_on(PLAIN), []);
        world.assert_unharmed();
    }
}

impl World {
    fn ask_anew(&mut self, client: &str) -> Asking {
        let receive = self.receive_as(client, 2, INVISIBLE_MS);
        self.ask_with(receive)
    }

    fn ask_with(&mut self, receive: Receive) -> Asking {
        let request = of_witnesses(BUSINESS, GroupRequest::Receive(receive.clone()));
        let call = Some(self.ask(self.master().unwrap(), request));
        Asking { receive, call, asked_ms: self.now_ms }
    }

    fn refusals_of(&mut self, topic: &str, deliveries: &[Delivery]) -> Vec<u32> {
        let ack = GroupRequest::Ack(deliveries.iter().map(|it| it.handle).collect());
        match self.request(of_witnesses(topic, ack)) {
            Reply::Acked(refused) => refused,
            other => panic!("an acknowledgement was answered {other:?}"),
        }
    }

    /// Settles what the application has sent so far.
    fn drain(&mut self, topic: &str) {
        loop {
            let call = self.poll(self.master().unwrap(), topic, 200);
            let deliveries = deliveries_in(self.reply_to(call));
            if deliveries.is_empty() {
                return;
            }
            self.refusals_of(topic, &deliveries);
        }
    }
}

fn deliveries_in(reply: Reply) -> Vec<Delivery> {
    let Reply::Received(deliveries) = reply else { panic!("a receive was answered {reply:?}") };
    deliveries
}
