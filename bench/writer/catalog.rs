//! As many topics, queues, groups and pairs of them as a replica group may have.

use gimbal_delivery::{
    CrewRequest, GroupRequest, Hold, Outgoing, Reply, Request, Sign, Target, mark,
};
use gimbal_store::record::{FilterText, Start};

use crate::pair::Pair;
use crate::requests::*;

fn subscribe(topic: u64, group: u64, client_id: &str) -> Request {
    let request = GroupRequest::Subscribe(member(client_id, FilterText::All));
    to_group(&format!("t{topic}"), &format!("g{group}"), request)
}

/// The topic "t0" has every group, and the group "g0" every topic.
pub fn catalog(pair: &mut Pair) {
    let (topics, groups, pairs) = (pair.size(10_000), pair.size(20_000), pair.size(100_000));
    pair.ask_all((0..topics).map(|number| topic(&format!("t{number}"), 1024)));
    pair.ask_all((0..groups).map(|number| group(&format!("g{number}"), 1, 3)));
    pair.row("10,000 topics of 1,024 queues, and 20,000 groups");
    pair.ask_all((0..groups).map(|group| subscribe(0, group, "c")));
    pair.ask_all((1..topics).map(|topic| subscribe(topic, 0, "c")));
    let others = 0..pairs - groups - topics;
    pair.ask_all(others.map(|it| subscribe(1 + it % (topics - 1), 1 + it % (groups - 1), "c")));
    pair.row("one client joins 100,000 pairs of them");
    pair.send_many("t0", 100, |_| message());
    let sends = (0..topics).map(|number| send(&format!("t{number}"), vec![keyed(number)]));
    pair.beside_a_snapshot(|pair| pair.ask_all(sends));
    pair.row("a message to each topic, beside a snapshot");
    pair.ask(Request::Crew { group: "g0".into(), request: CrewRequest::Progress });
    pair.look("t0", "g0");
    pair.testify();
    pair.row("the report for a recovery of the controllers");
    pair.change_roles();
    let leave = Request::Presence { client: mark("c"), sign: Sign::Closed };
    pair.beside_a_snapshot(|pair| pair.ask(leave));
    pair.row("the client leaves");
    pair.beside_a_snapshot(Pair::expire);
    pair.row("the messages expire unread");
    let Reply::Group(Some(report)) = pair.ask(Request::DescribeGroup { group: "g0".into() }) else {
        panic!("no group")
    };
    pair.ask(Request::DeleteGroup { group: "g0".into(), id: report.id });
    pair.delete_topic("t0");
    pair.row("the largest group and topic are deleted");
    pair.restore();
    assert_eq!(pair.replica().state().topic_id("t1"), None);
    pair.row("all others turn out to be deleted after a restore");
}

/// Each segment has messages in very many queues.
pub fn queues(pair: &mut Pair) {
    let topics = pair.size(1000);
    pair.ask_all((0..topics).map(|number| topic(&format!("t{number}"), 1024)));
    for _ in 0..2 {
        for number in 0..topics {
            let in_queue = |spread| Outgoing { spread, ..message() };
            pair.ask(send(&format!("t{number}"), (0..1024).map(in_queue).collect()));
        }
    }
    pair.row("two messages in each of 1,024,000 queues");
    pair.depose(|pair| _ = pair.start(send("t0", vec![message()]), 1000));
    pair.take_answers();
    pair.row("a master is deposed, and cuts its index back");
    let middle = pair.size(32 << 20);
    pair.destroy(middle..middle + pair.size(1 << 20));
    pair.row("1 MiB of the log is destroyed on both disks");
    pair.ask_all([topic("t", 1024), group("g", 1, 3)]);
    pair.send_many("t", pair.size(1_500_000), |_| message());
    let middle_ms = pair.unix_ms();
    pair.pass(16_000);
    pair.send_many("t", pair.size(500_000), |_| message());
    pair.row("2,000,000 more in one topic");
    assert!(!pair.receive(Hold::WhileAlive).is_empty());
    pair.reset("t", "g", Target::Every(Start::Time(middle_ms)));
    pair.row("a receive from them, and a reset to a time");
    pair.look("t", "g");
    pair.change_roles();
    pair.expire();
    pair.row("all expire");
}
