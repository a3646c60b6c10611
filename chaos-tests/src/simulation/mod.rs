//! A whole replica group in one thread: the store, replication, delivery and election code that
//! ships, under a simulated disk, network and clock. A seed replays exactly.

mod application;
mod audit;
mod brokers;
mod control;
mod nemesis;
mod network;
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
        let mut world = World::new(seed, Mode::ALL[(seed % 4) as usize]);
        world.suffer(FAULTS_MS);
        let may_lose = world.may_lose_plain_sends();
        match world.finish()? {
            Outcome { lost_plain_sends: lost @ 1.., .. } if !may_lose => {
                Err(format!("{lost} answered sends are lost, which their mode does not allow"))
            }
            outcome => Ok(outcome),
        }
    });
    result.unwrap_or_else(|_| Err("an assertion failed".into())).map_err(|problem| {
        format!("{problem}\nreplay: cargo run -p gimbal-chaos-tests --example simulate -- {seed} 1 --trace")
    })
}
