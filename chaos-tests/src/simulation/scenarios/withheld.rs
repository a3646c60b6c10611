//! Many delayed and half messages, over minutes.

use std::collections::BTreeSet;

use gimbal_broker::simulation::settings;
use gimbal_delivery::{Decision, Half, Receipt, Reply, Request, Retention, TopicRequest};
use gimbal_store::record::{Ticket, TopicDefinition};

use super::SYNC;
use super::script::number_of;
use crate::simulation::application::{Kind, Number, outgoing};
use crate::simulation::{Stop, Workload, World};

const PAYMENTS: &str = "payments";

#[test]
pub fn timers_fire_once_and_not_early_under_masters_whose_clocks_differ() {
    // Shorter than the longest delays, and longer than the clocks are apart.
    let retention = Retention { age_ms: 35_000, bytes: None };
    let mut workload = Workload::steady(SYNC, 256 << 10);
    workload.settings.retention = retention;
    let mut world = World::with(1, 3, workload).warmed_up().quiet();
    let start_ms = world.clock_of(0).unix_ms;
    for hundred in 0..100 {
        (0..100).for_each(|n| _ = world.send(Kind::Delayed(start_ms + 8 * (100 * n + hundred))));
        world.pass(10);
    }

    // The second master is 30 s behind the first, and the third 30 s ahead of the second.
    let (mut latest_ms, mut checked) = (0, world.application.consumers.deliveries.len());
    for (serves_ms, next_offset_ms) in [(10_000, Some(-30_000)), (37_000, Some(0)), (34_000, None)]
    {
        let (master, checked_before) = (world.master().unwrap(), checked);
        for _ in 0..serves_ms / 10 {
            world.pass(10);
            latest_ms = world.clock_of(master).unix_ms.max(latest_ms);
            for seen in &world.application.consumers.deliveries[checked..] {
                let (kind, _) = world.application.producers.messages[&seen.number];
                assert!(matches!(kind, Kind::Delayed(due_ms) if due_ms <= latest_ms), "{kind:?}");
            }
            checked = world.application.consumers.deliveries.len();
        }
        assert!(checked > checked_before + 500, "this master fired next to nothing");
        let Some(offset_ms) = next_offset_ms else { break };
        // It dies with firings that only it has written.
        world.mute(master);
        world.pass(100);
        latest_ms = world.clock_of(master).unix_ms.max(latest_ms);
        world.stop(master, Stop::Crash);
        world.heal_network();
        world.indexes().for_each(|index| world.set_clock(index, offset_ms));
        world.wait_for_heir_of(master);
        world.start(master);
    }
    assert!(world.audit.carried.len() > 1000);
    assert!(world.finish().unwrap().messages > 10_000);
}

#[test]
fn a_hundred_undecided_among_a_hundred_thousand_wait_for_a_producer() {
    let mut world = World::of(1, SYNC, 3, 1 << 20).warmed_up().quiet();
    let [a, ..] = world.cast::<3>();
    let (name, sync_acks, sync_flush) = (PAYMENTS.into(), true, true);
    let topic = TopicDefinition {
        name,
        revision: 1,
        queues: 1,
        sync_acks,
        sync_flush,
        ..Default::default()
    };
    world.ask(a, Request::DefineTopic(topic));
    let (mut undecided, mut committed) = (BTreeSet::new(), BTreeSet::new());
    for _ in 0..100 {
        let mut halves = prepare(&mut world, 1001);
        undecided.insert(halves.swap_remove(500).0);
        decide(&mut world, &halves, &mut committed);
    }

    // Producers stay away for all the time that the checks could take, under two masters.
    let checks = settings();
    let budget_ms = checks.first_check_ms + u64::from(checks.max_checks) * checks.check_interval_ms;
    world.pass(budget_ms / 2);
    world.fail_over();
    world.pass(budget_ms / 2 + checks.check_interval_ms);

    let mut reached = Vec::new();
    while !undecided.is_empty() {
        let poll = TopicRequest::PollChecks { producer: 2, wait_ms: 1000, reached };
        let Reply::Transactions(asked) = call(&mut world, poll) else { panic!("not checks") };
        assert!(!asked.is_empty(), "{} are never checked", undecided.len());
        let halves: Vec<_> = asked.iter().map(|it| (number_of(&it.stored), it.ticket)).collect();
        assert!(halves.iter().all(|(number, _)| undecided.remove(number)), "a needless check");
        decide(&mut world, &halves, &mut committed);
        reached = asked.iter().map(|it| (it.ticket, it.checks)).collect();
    }
    let left = call(&mut world, TopicRequest::ListTransactions { after: Ticket(0) });
    assert_eq!(left, Reply::Transactions(Vec::new()));
    let mut visible: Vec<_> = world.read_on(PAYMENTS).into_iter().map(|(_, it)| it).collect();
    visible.sort_unstable();
    assert!(visible == Vec::from_iter(committed), "what is visible is not what was committed");
    world.assert_unharmed();
}

fn ask(world: &mut World, request: TopicRequest) -> u64 {
    world.ask(world.master().unwrap(), Request::Topic { topic: PAYMENTS.into(), request })
}

fn call(world: &mut World, request: TopicRequest) -> Reply {
    let call = ask(world, request);
    world.reply_to(call)
}

fn prepare(world: &mut World, count: usize) -> Vec<(Number, Ticket)> {
    let numbers: Vec<_> = (0..count).map(|_| world.next_id()).collect();
    let messages = numbers.iter().map(|number| outgoing(*number, Kind::Transactional)).collect();
    let half = Some(Half { producer: 1, by_group: false, first_check_ms: None });
    let Reply::Sent(receipts) =
        call(world, TopicRequest::Send { messages, half, sequence: None, created: 0, spot: false })
    else {
        panic!("not receipts")
    };
    let ticket = |receipt| match receipt {
        Receipt::Withheld(ticket) => ticket,
        _ => panic!("a half message was published"),
    };
    numbers.into_iter().zip(receipts.into_iter().map(ticket)).collect()
}

/// Commits one in seven, and rolls back the others.
fn decide(world: &mut World, halves: &[(Number, Ticket)], committed: &mut BTreeSet<Number>) {
    let end = |&(number, ticket): &(Number, Ticket)| {
        let commits = number.is_multiple_of(7) && committed.insert(number);
        let decision = if commits { Decision::Commit } else { Decision::Rollback };
        ask(world, TopicRequest::EndTransaction { ticket, decision, by_operator: false })
    };
    let calls: Vec<_> = halves.iter().map(end).collect();
    calls.into_iter().for_each(|call| _ = world.reply_to(call));
}
