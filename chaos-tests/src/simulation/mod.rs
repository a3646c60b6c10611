//! A whole replica group in one thread: the store, replication, delivery and election code that
//! ships, under a simulated disk, network and clock. A seed replays exactly.

mod application;
mod archive;
mod audit;
mod brokers;
mod control;
mod nemesis;
mod network;
#[cfg(test)]
mod scenarios;
#[cfg(test)]
mod tests;
mod world;

use std::panic::catch_unwind;

pub use application::Mode;
pub use audit::Outcome;
pub use brokers::Stop;
pub use world::{BROKERS, World};

const FAULTS_MS: u64 = 12_000;

/// Runs one seed: faults under load, then calm, then the audit.
pub fn run(seed: u64) -> Result<Outcome, String> {
    let result = catch_unwind(|| {
        let mode = Mode::ALL[(seed % 4) as usize];
        let mut world =
            if seed / 4 % 4 == 2 { World::forgetful(seed, mode) } else { World::new(seed, mode) };
        world.suffer(FAULTS_MS);
        let memories_lost = world.nemesis.memories_lost;
        let may_lose = |epochs| {
            if mode.sync_acks { !mode.sync_flush && memories_lost >= 2 } else { epochs > 1 }
        };
        match world.finish()? {
            Outcome { lost_plain_sends: lost @ 1.., epochs, .. } if !may_lose(epochs) => {
                Err(format!("{lost} answered sends are lost, which their mode does not allow"))
            }
            outcome => Ok(outcome),
        }
    });
    result.unwrap_or_else(|_| Err("an assertion failed".into())).map_err(|problem| {
        format!("{problem}\nreplay: cargo run -p gimbal-chaos-tests --example simulate -- {seed} 1 --trace")
    })
}
