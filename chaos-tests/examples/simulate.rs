//! Runs simulation seeds on every core: `simulate [FIRST_SEED [COUNT]] [--trace] [--records]`.
//!
//! `--trace` tells of each fault and election, and `--records` of each committed record as well.

use std::process::ExitCode;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};

use gimbal_chaos_tests::simulation;
use tracing::Level;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[derive(Default)]
struct Totals {
    messages: usize,
    elections: u64,
    failures: u64,
}

fn main() -> ExitCode {
    let (flags, numbers): (Vec<_>, Vec<_>) =
        std::env::args().skip(1).partition(|it| it == "--trace" || it == "--records");
    let (first, count) =
        match numbers.iter().map(|it| it.parse()).collect::<Result<Vec<u64>, _>>().as_deref() {
            Ok([]) => (0, 1000),
            Ok(&[first]) => (first, 1),
            Ok(&[first, count]) => (first, count),
            _ => {
                eprintln!("usage: simulate [FIRST_SEED [COUNT]] [--trace] [--records]");
                return ExitCode::from(2);
            }
        };
    if !flags.is_empty() {
        let has_records = flags.iter().any(|it| it == "--records");
        let level = if has_records { Level::DEBUG } else { Level::INFO };
        tracing_subscriber::fmt().with_max_level(level).without_time().with_target(false).init();
    }
    let (taken, totals) = (AtomicU64::new(0), Mutex::new(Totals::default()));
    let work = || {
        for index in std::iter::repeat_with(|| taken.fetch_add(1, Ordering::Relaxed))
            .take_while(|index| *index < count)
        {
            let result = simulation::run(first.wrapping_add(index));
            let mut totals = totals.lock().expect("no holder of this lock panics");
            match result {
                Ok(outcome) => {
                    totals.messages += outcome.messages;
                    totals.elections += u64::from(outcome.epochs);
                }
                Err(problem) => {
                    totals.failures += 1;
                    eprintln!("{problem}");
                }
            }
        }
    };
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    std::thread::scope(|scope| (0..cores).for_each(|_| _ = scope.spawn(work)));
    let Totals { messages, elections, failures } = *totals.lock().expect("the workers have ended");
    println!(
        "{count} seeds from {first}: {messages} messages, {elections} elections, {failures} failures"
    );
    ExitCode::from(u8::from(failures > 0))
}
