//! Records that only some logs hold, and what crashes make of them.

use gimbal_delivery::Reply;
use gimbal_store::Disk;

use super::SYNC;
use crate::simulation::application::{PLAIN, Told};
use crate::simulation::network::Host;
use crate::simulation::{Mode, Stop, World};

#[test]
pub fn mastership_moves_back_and_forth_and_each_tail_is_cut() {
    let mut world = World::ready(SYNC).quiet();
    let [a, b, _] = world.cast();
    for (old, heir, tail) in [(a, b, 20), (b, a, 5), (a, b, 0), (b, a, 12)] {
        // An epoch without a tail has no writes at all.
        if tail > 0 {
            let kept = world.send_to(old);
            world.reply_to(kept);
        }
        world.pass(100);
        world.mute(old);
        for _ in 0..tail {
            world.send_doomed_to(old);
            world.pass(5);
        }
        assert_eq!(world.store(old).written() > world.store(heir).written(), tail > 0);
        world.stop(old, Stop::Crash);
        assert_eq!(world.wait_for_heir_of(old), heir);
        world.heal_network();
        world.start(old);
        world.wait_for("a whole group", World::is_whole);
        world.wait_for("equal logs", |world| {
            world.indexes().all(|index| log_of(world, index) == log_of(world, heir))
        });
    }
    world.assert_unharmed();
}

#[test]
pub fn a_truncation_holds_through_a_power_cut_at_each_step() {
    for stop in [Stop::WorstPowerCut, Stop::PowerCut] {
        let steps = (0..200).find(|step| rejoin_until(*step, stop)).expect("a rejoin ends");
        assert!(steps > 8, "a rejoin of {steps} disk operations has truncated nothing");
    }
}

/// Cuts the power after this many disk operations. Says whether the rejoin was over by then.
fn rejoin_until(step: u32, stop: Stop) -> bool {
    let mut world = World::of(1, SYNC, 3, 2 << 10);
    world.stop_sending();
    let mut world = world.warmed_up();
    let [b, ..] = world.cast::<3>();
    world.isolate(b);
    // One batch each, so that the tail spans segments and a new batch can end where an old one did.
    for _ in 0..100 {
        world.send_doomed_to(b);
        world.pass(5);
    }
    world.stop(b, Stop::Crash);
    let old_log = log_of(&world, b);
    let master = world.wait_for_heir_of(b);
    world.heal_network();

    world.brokers[b].on_disk_error = Some(stop);
    world.brokers[b].disk.fail_after(Some(step));
    world.start(b);
    let is_down = |world: &World| world.brokers[b].process.is_none();
    world.wait_for("the cut", |world| {
        is_down(world) || world.store(b).written() < old_log.len() as u64
    });
    let has_truncated = !is_down(&world);
    let send = world.send_to(master);
    world.reply_to(send);
    let end = world.store(master).written();
    world.wait_for("the append", |world| is_down(world) || world.store(b).synced() >= end);
    let is_over = !is_down(&world);
    world.stop(b, stop);

    world.isolate(b);
    world.start(b);
    let recovered = log_of(&world, b);
    let is_untouched = !has_truncated && old_log.starts_with(&recovered);
    assert!(
        is_untouched || log_of(&world, master).starts_with(&recovered),
        "discarded records are back after step {step}"
    );
    world.assert_unharmed();
    is_over
}

fn log_of(world: &World, index: Host) -> Vec<u8> {
    let disk = &world.brokers[index].disk;
    let names = disk.list("commitlog").unwrap().into_iter();
    names.flat_map(|name| disk.read(&format!("commitlog/{name}")).unwrap().unwrap()).collect()
}

/// The audit checks the offsets.
#[test]
fn offsets_stay_dense_and_unique_through_fifty_joint_restarts() {
    let mut world = World::ready(SYNC);
    world.is_punctual = false;
    for round in 0..50 {
        let ([a, b, c], epoch) = (world.cast(), world.epoch());
        for _ in 0..20 {
            world.send_to(a);
            world.pass(1);
        }
        let victims = if round % 2 == 0 { vec![a, b] } else { vec![a, b, c] };
        victims.iter().for_each(|index| world.stop(*index, Stop::Crash));
        victims.iter().for_each(|index| world.start(*index));
        world.wait_for("a whole group", |world| world.epoch() > epoch && world.is_whole());
        world.pass(300);
    }
    let outcome = world.finish().unwrap();
    assert!(outcome.lost_plain_sends == 0 && outcome.messages > 1000, "{outcome:?}");
}

#[test]
pub fn a_consumer_sees_nothing_that_a_power_cut_takes_back() {
    for mode in Mode::ALL {
        let mut world = World::ready(mode).quiet();
        let [a, ..] = world.cast::<3>();
        world.read_on(PLAIN);
        world.mute(a);
        let doomed = [(); 10].map(|()| world.send_to(a));
        let poll = world.poll(a, PLAIN, 100);
        world.pass(500);
        let seen = world.outcome(poll);
        assert!(seen.is_none_or(|it| *it == Ok(Reply::Received(Vec::new()))), "{seen:?}");

        world.stop(a, Stop::WorstPowerCut);
        let heir = world.wait_for_heir_of(a);
        let kept = [(); 10].map(|()| world.send_to(heir));
        world.reply_to(kept[9]);
        world.heal_network();
        world.start(a);
        world.wait_for("a whole group", World::is_whole);
        let (slots, mut numbers): (Vec<_>, Vec<_>) = world.read_on(PLAIN).into_iter().unzip();
        numbers.sort_unstable();
        assert_eq!(numbers, kept, "{mode:?}");

        // Early answers named these very offsets, so a consumer would have seen two bodies there.
        let is_reused = |send| matches!(world.application.producers.messages[send].1, Told::Queued(slot) if slots.contains(&slot));
        assert_eq!(doomed.iter().any(is_reused), !mode.sync_acks);
        let lost = world.finish().unwrap().lost_plain_sends;
        assert_eq!(lost, if mode.sync_acks { 0 } else { doomed.len() });
    }
}
