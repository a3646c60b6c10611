//! As many requests as may wait at a master.

use gimbal_broker::simulation::Event;
use gimbal_delivery::{
    CallerId, ClassicReply, Commit, CrewRequest, GroupRequest, Hold, Line, Outgoing, Pull,
    QueueRequest, Reply, Request, Sign, mark,
};
use gimbal_store::record::{Beginning, CrewMember, FilterText, Marks, Slot, Style};

use crate::pair::Pair;
use crate::requests::*;

const WAIT_MS: u64 = 20_000;

fn wanted() -> Outgoing {
    Outgoing { marks: Marks { key: 0, tag: mark("wanted") }, spread: 0, ..message() }
}

fn start_all(pair: &mut Pair, count: u64, request: impl Fn(u64) -> Request) -> Vec<CallerId> {
    let callers = (0..count).map(|number| pair.start(request(number), 60_000)).collect();
    pair.settle();
    callers
}

fn count_answers(pair: &mut Pair) -> u64 {
    pair.take_answers().into_iter().map(Result::unwrap).count() as u64
}

pub fn receives(pair: &mut Pair) {
    let (count, groups) = (pair.size(50_000), pair.size(20_000));
    let poll = |number: u64| {
        let member = member(&number.to_string(), FilterText::Tags("wanted".into()));
        to_group("t", &format!("g{}", number % groups), receive(member, Hold::WhileAlive, WAIT_MS))
    };
    pair.ask(topic("t", 16));
    start_all(pair, count, poll);
    pair.row("50,000 receives of 20,000 groups begin to wait");
    pair.ask(send("t", vec![message()]));
    assert_eq!(count_answers(pair), 0);
    pair.row("a message that none wants");
    pair.beside_a_snapshot(|pair| pair.ask(send("t", vec![wanted()])));
    assert_eq!(count_answers(pair), groups);
    pair.row("one that all want, beside a snapshot");
    pair.look("t", "g0");
    pair.pass(WAIT_MS + 500);
    assert_eq!(count_answers(pair), count - groups);
    pair.row("the others' time is up");
    start_all(pair, count, poll);
    let leave = |it: u64| Request::Presence { client: mark(&it.to_string()), sign: Sign::Closed };
    pair.ask_all((0..count).map(leave));
    pair.row("all wait again, and their clients leave");
    for caller in start_all(pair, count, poll) {
        pair.tell_master(Event::Cancel(caller));
    }
    pair.settle();
    pair.row("all wait again, and are cancelled");
    start_all(pair, count, poll);
    pair.change_roles();
    start_all(pair, count, poll);
    pair.ask(send("t", vec![message()]));
    pair.expire();
    pair.row("a message that all have passed over expires");
    start_all(pair, count, poll);
    pair.delete_topic("t");
    pair.row("the topic is deleted under them");
}

pub fn pulls(pair: &mut Pair) {
    let (count, members) = (pair.size(200_000), pair.size(100_000));
    let group_of = |number: u64| format!("g{}", number % 10);
    let client_of = |number: u64| mark(&(number % members).to_string());
    let heartbeat = |number: u64| {
        let member = CrewMember {
            client_id: number.to_string(),
            style: Style::Push,
            beginning: Beginning::Earliest,
            filters: [("t".to_owned(), FilterText::Tags("wanted".into()))].into(),
        };
        let line = Line { connection: number, door: 0 };
        Request::Crew { group: group_of(number), request: CrewRequest::Heartbeat { member, line } }
    };
    let pull = |number: u64, queue: u16, offset: u64| {
        let (from, client) = (Slot { queue, offset }, Some(client_of(number)));
        let pull = Pull {
            from,
            max_messages: 32,
            filter: None,
            client,
            wait_ms: WAIT_MS,
            ..Pull::default()
        };
        to_group("t", &group_of(number), GroupRequest::Queue(QueueRequest::Pull(pull)))
    };
    pair.ask(topic("t", 1024));
    pair.ask_all((0..members).map(heartbeat));
    pair.row("100,000 classic consumers join 10 groups");
    pair.ask_all((0..10).map(|number| {
        let lock = QueueRequest::Lock { client: client_of(number), queues: (0..1024).collect() };
        to_group("t", &group_of(number), GroupRequest::Queue(lock))
    }));
    start_all(pair, count, |number| pull(number, 0, 0));
    pair.ask(send("t", vec![wanted()]));
    assert_eq!(count_answers(pair), count);
    pair.row("200,000 pulls wait in one queue, and get a message");
    start_all(pair, count, |number| pull(number, 1 + (number % 1023) as u16, 0));
    pair.ask(send("t", vec![wanted()]));
    pair.pass(WAIT_MS + 500);
    assert_eq!(count_answers(pair), count);
    pair.row("they wait in the other queues, until their time is up");
    pair.ask(Request::Crew { group: group_of(0), request: CrewRequest::Progress });
    pair.look("t", "g0");
    start_all(pair, count, |number| pull(number, 1, 0));
    pair.change_roles();

    pair.pass(100_000);
    let roll = Request::Crew {
        group: group_of(0),
        request: CrewRequest::Watch { seen: None, wait_ms: 0 },
    };
    let Reply::Classic(ClassicReply::Roll(roll)) = pair.ask(roll) else { panic!("no roll") };
    let watch = CrewRequest::Watch { seen: Some(roll.hash), wait_ms: 50_000 };
    start_all(pair, members, |_| Request::Crew { group: group_of(0), request: watch.clone() });
    pair.beside_a_snapshot(|pair| pair.pass(25_000));
    assert_eq!(count_answers(pair), members);
    pair.row("all fall silent, and 100,000 watches hear of it");
}

pub fn subgroups(pair: &mut Pair) {
    let tags =
        |count: u64| (0..count * 40).map(|tag| format!("tag-{tag}")).collect::<Vec<_>>().join("||");
    let heartbeat = |number: u64, tags: String| {
        let member = CrewMember {
            client_id: number.to_string(),
            style: Style::Push,
            beginning: Beginning::Earliest,
            filters: [("t".to_owned(), FilterText::Tags(tags))].into(),
        };
        let line = Line { connection: number, door: 0 };
        Request::Crew { group: "g".into(), request: CrewRequest::Heartbeat { member, line } }
    };
    let each_queue = |request: fn(Option<u64>, u16) -> QueueRequest| {
        (0..32 * 1024_u64).map(move |number| {
            let client = Some(mark(&(number / 1024).to_string()));
            to_group("t", "g", GroupRequest::Queue(request(client, (number % 1024) as u16)))
        })
    };
    let commit = |client, queue| {
        QueueRequest::Commit(Commit {
            slot: Slot { queue, offset: 1 },
            client,
            ..Commit::default()
        })
    };
    pair.ask(topic("t", 1024));
    pair.send_many("t", 8 * 1024, |spread| Outgoing { spread: spread as u16, ..message() });
    pair.ask_all((0..32).map(|number| heartbeat(number, tags(32 - number))));
    pair.ask_all(each_queue(|client, queue| QueueRequest::Offset {
        queue,
        subscribe: true,
        client,
    }));
    pair.ask_all(each_queue(|client, queue| {
        QueueRequest::Pull(Pull {
            from: Slot { queue, offset: 0 },
            max_messages: 32,
            client,
            ..Pull::default()
        })
    }));
    pair.ask_all(each_queue(commit));
    pair.row("32 members with long, nested filters read 1,024 queues");
}

pub fn held(pair: &mut Pair) {
    let count = pair.size(200_000);
    let flood = |pair: &mut Pair, within_ms: u64| {
        pair.hang_masters_disk();
        for _ in 0..count {
            pair.start(send("t", vec![with_content(1000, 0)]), within_ms);
        }
        pair.settle();
    };
    pair.ask(topic("t", 16));
    flood(pair, 60_000);
    pair.mend_masters_disk();
    pair.settle();
    assert_eq!(count_answers(pair), count);
    pair.row("200,000 sends wait for a disk, and are then stored");
    flood(pair, 500);
    pair.pass(500);
    pair.mend_masters_disk();
    pair.settle();
    assert_eq!(pair.take_answers().len() as u64, count);
    pair.row("they wait until they are refused");
    pair.send_many("t", 3 * count, |_| message());
    pair.hang_masters_disk();
    for _ in 0..count / 2000 {
        pair.start(send("t", (0..MAX_SEND).map(|_| message()).collect()), 60_000);
    }
    flood(pair, 60_000);
    let tail = pair.replica().store().written() - pair.replica().store().committed();
    pair.fail_over();
    pair.row(&format!("a slave takes over with {} MiB that are not committed", tail >> 20));
    pair.send_many("t", 3 * count, |_| message());
    pair.depose(|pair| flood(pair, 60_000));
    pair.row("a master is deposed with as much, which it drops");
    pair.send_many("t", 3 * count, |_| message());
    pair.depose(|pair| {
        for _ in 0..count / 2000 {
            pair.start(send("t", (0..MAX_SEND).map(|_| message()).collect()), 60_000);
        }
    });
    pair.row("the same, in the smallest messages");
}
