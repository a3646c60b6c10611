use super::*;

const SEEDS: u64 = 200;

fn seeds_hold(seeds: impl Iterator<Item = u64>) {
    let outcomes: Vec<_> =
        seeds.map(|seed| run(seed).unwrap_or_else(|it| panic!("{it}"))).collect();
    let elections: u32 = outcomes.iter().map(|outcome| outcome.epochs).sum();
    let messages: usize = outcomes.iter().map(|outcome| outcome.messages).sum();
    assert!(elections as usize > 4 * outcomes.len() && messages > 100 * outcomes.len());
}

#[test]
fn the_first_half_of_the_seeds_hold() {
    seeds_hold(0..SEEDS / 2);
}

#[test]
fn the_second_half_of_the_seeds_hold() {
    seeds_hold(SEEDS / 2..SEEDS);
}

#[test]
fn a_seed_replays_exactly() {
    assert_eq!(run(7), run(7));
    assert_ne!(run(7), run(11));
}

#[cfg(debug_assertions)]
#[test]
fn every_planted_bug_is_caught() {
    for bug in gimbal_planted::Bug::ALL {
        let search = std::thread::spawn(move || {
            bug.plant();
            (0..2 * SEEDS).find_map(|seed| run(seed).err())
        });
        let problem = search.join().unwrap().unwrap_or_else(|| panic!("{bug:?} goes unnoticed"));
        println!("{bug:?}: {problem}");
    }
}

/// Which modes lose an answered send when the failure strikes at its worst moment: while every fsync
/// is slow, and perhaps while the master is ahead of its slaves too.
fn modes_that_lose(fail: impl Fn(&mut World, usize)) -> [bool; 4] {
    Mode::ALL.map(|mode| {
        let moments = [(true, false), (false, true), (true, true)].map(|(slow_disks, ahead)| {
            let mut world = World::new(1, mode);
            assert!(world.pass_until(5000, World::is_whole));
            world.pass(1000);
            let master = world.master().unwrap();
            BROKERS
                .into_iter()
                .filter(|_| slow_disks)
                .for_each(|index| world.stall_syncs(index, 900));
            if ahead {
                world.mute(master);
            }
            world.pass(800);
            fail(&mut world, master);
            world.finish().unwrap().lost_plain_sends > 0
        });
        moments.contains(&true)
    })
}

fn stop_all(world: &mut World, stop: Stop) {
    BROKERS.into_iter().for_each(|index| world.stop(index, stop));
}

/// It stays away until another has taken over.
fn lose_master(world: &mut World, master: usize, stop: Stop) {
    world.stop(master, stop);
    assert!(world.pass_until(10_000, |world| world.master().is_some_and(|now| now != master)));
}

// The rows of the table in docs/durability.md. Its columns are in the order of `Mode::ALL`.

#[test]
fn a_clean_stop_loses_nothing() {
    let lost = modes_that_lose(|world, master| {
        world.heal_network();
        world.hand_over(None);
        // Before the heir serves, since a master that stops cleanly would first hand over too.
        let has_handed_over = (0..3000).any(|_| {
            world.pass(1);
            world.master() != Some(master)
        });
        assert!(has_handed_over);
        stop_all(world, Stop::Clean);
    });
    assert_eq!(lost, [false; 4]);
}

#[test]
fn a_crash_of_every_process_loses_nothing() {
    assert_eq!(modes_that_lose(|world, _| stop_all(world, Stop::Crash)), [false; 4]);
}

#[test]
fn a_crash_of_the_master_s_process_loses_only_with_async_acks() {
    let lost = modes_that_lose(|world, master| lose_master(world, master, Stop::Crash));
    assert_eq!(lost, [false, false, true, true]);
}

#[test]
fn a_crash_of_the_master_s_system_loses_only_with_async_acks() {
    let lost = modes_that_lose(|world, master| lose_master(world, master, Stop::WorstPowerCut));
    assert_eq!(lost, [false, false, true, true]);
}

#[test]
fn a_power_cut_of_every_machine_loses_only_with_async_flush() {
    assert_eq!(
        modes_that_lose(|world, _| stop_all(world, Stop::WorstPowerCut)),
        [false, true, false, true]
    );
}

#[test]
fn the_loss_of_the_master_s_machine_loses_only_with_async_acks() {
    let lost = modes_that_lose(|world, master| lose_master(world, master, Stop::DiskLost));
    assert_eq!(lost, [false, false, true, true]);
}

#[test]
fn the_loss_of_every_disk_but_one_loses_only_with_async_acks() {
    let lost = modes_that_lose(|world, master| {
        [master, (master + 1) % 3].into_iter().for_each(|index| world.stop(index, Stop::DiskLost));
    });
    assert_eq!(lost, [false, false, true, true]);
}
