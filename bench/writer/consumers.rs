//! One group with all that it may have in one topic.

use gimbal_delivery::{
    GroupRequest, Hold, QueueRequest, Reply, Request, Sign, Target, TopicRequest, mark,
};
use gimbal_store::record::{FilterText, Slot, Start};

use crate::pair::Pair;
use crate::requests::*;

const UNSETTLED: u64 = 250_000;

pub fn unsettled(pair: &mut Pair) {
    let count = pair.size(UNSETTLED);
    pair.ask_all([topic("t", 16), group("g", 1, 3)]);
    pair.send_many("t", count + MAX_SEND, |_| message());
    let mut held = pair.receive_all(Hold::WhileAlive);
    assert!(held.len() as u64 >= count);
    pair.row("one client takes 250,000 messages");
    pair.look("t", "g");
    fastrand::shuffle(&mut held);
    held.truncate(MAX_SEND as usize);
    pair.beside_a_snapshot(|pair| pair.ask(to_group("t", "g", GroupRequest::Ack(held))));
    pair.row("10,000 scattered acknowledgements beside a snapshot");
    pair.receive_all(Hold::WhileAlive);
    pair.change_roles();
    pair.beside_a_snapshot(|pair| {
        pair.ask(Request::Presence { client: mark("c"), sign: Sign::Closed })
    });
    pair.row("the client leaves");
    pair.receive_all(Hold::Timed(1000));
    pair.pass(1500);
    pair.receive_all(Hold::Timed(1000));
    pair.pass(1500);
    assert!(pair.receive(Hold::WhileAlive).is_empty());
    pair.row("all the leases run out, twice, and become dead letters");
    for first in (0..count).step_by(1000) {
        let offsets = (first..first + 1000).collect();
        pair.ask(to_topic(
            "%DLQ%g",
            TopicRequest::RemoveDeadLetters { offsets, seen: Vec::new(), redrive: true },
        ));
    }
    pair.row("they are redriven");
    pair.beside_a_snapshot(|pair| pair.reset("t", "g", Target::Every(Start::Earliest)));
    pair.row("a reset");
    pair.receive_all(Hold::Timed(12 * 3_600_000));
    pair.expire();
    pair.row("they expire in flight");
    pair.send_many("t", count, |_| message());
    pair.receive_all(Hold::WhileAlive);
    pair.delete_topic("t");
    pair.row("the topic is deleted under them");
}

pub fn keys(pair: &mut Pair) {
    // With all of them, the group would read no further.
    let keys = pair.size(UNSETTLED) - 1;
    pair.ask_all([topic("t", 1), group("g", 1, 1)]);
    pair.send_many("t", 3 * keys, |number| keyed(number % keys));
    let firsts = pair.receive_all(Hold::WhileAlive);
    assert_eq!(firsts.len() as u64, keys);
    pair.row("250,000 keys are blocked in one queue");
    pair.ask_all(
        firsts.chunks(MAX_SEND as usize).map(|it| to_group("t", "g", GroupRequest::Ack(it.into()))),
    );
    pair.look("t", "g");
    let mut drained = 0;
    while let page = pair.receive(Hold::WhileAlive)
        && !page.is_empty()
    {
        drained += page.len() as u64;
        pair.ask(to_group("t", "g", GroupRequest::Ack(page)));
    }
    assert_eq!(drained, 2 * keys);
    pair.row("their 500,000 followers are drained");

    let park = |pair: &mut Pair| {
        pair.reset("t", "g", Target::Every(Start::Earliest));
        pair.receive_all(Hold::Timed(1000));
        pair.pass(1500);
        assert_eq!(pair.replica().state().summary(0).parked_keys, keys);
    };
    park(pair);
    pair.row("all are parked at once");
    for (only_parked, skip) in [(true, 0), (true, keys - 1), (false, keys - 1)] {
        let list = GroupRequest::ListKeys { only_parked, skip: skip as u32 };
        assert!(
            matches!(pair.ask(to_group("t", "g", list)), Reply::Keys { keys, .. } if !keys.is_empty())
        );
    }
    pair.row("the first and the last page of them");
    pair.look("t", "g");
    pair.change_roles();
    pair.beside_a_snapshot(|pair| pair.reset("t", "g", Target::One(Slot::default())));
    pair.row("a reset");
    park(pair);
    pair.ask(Request::Presence { client: mark("c"), sign: Sign::Closed });
    let offset = QueueRequest::Offset { queue: 0, subscribe: true, client: None };
    pair.ask(to_group("t", "g", GroupRequest::Queue(offset)));
    pair.row("classic consumers take the group over");
    park(pair);
    pair.expire();
    pair.row("the parked keys expire");
}

pub fn members(pair: &mut Pair) {
    let count = pair.size(10_000);
    let filter = |number: u64| {
        let terms = (0..5440).map(|term| format!("p{:03} = {}", 128 + term % 800, 2 + term % 8));
        FilterText::Sql(format!("a = {} OR {}", number % 32, Vec::from_iter(terms).join(" OR ")))
    };
    let client = |number: u64| member(&format!("{number:0512}"), filter(number));
    pair.ask_all([topic("t", 16), group("g", 1, 3)]);
    for first in (0..count).step_by(500) {
        let numbers = first..count.min(first + 500);
        pair.ask_all(numbers.map(|it| to_group("t", "g", GroupRequest::Subscribe(client(it)))));
    }
    pair.row("10,000 members join, with 32 filters of 64 KiB");
    pair.send_many("t", 20, |_| with_content(20, 128));
    let pass_over = |pair: &mut Pair| {
        let reply = pair.ask(to_group("t", "g", receive(client(0), Hold::WhileAlive, 0)));
        assert!(handles(reply).is_empty());
    };
    pass_over(pair);
    pair.row("all of them refuse messages with 128 properties");
    pair.look("t", "g");
    pair.change_roles();
    pass_over(pair);
    pair.row("the new master's first receive");
    pair.beside_a_snapshot(|pair| pair.pass(31_000));
    assert_eq!(pair.replica().state().summary(0).filter_mismatches, 0);
    pair.row("all fall silent");
}
