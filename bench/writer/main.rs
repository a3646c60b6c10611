//! Finds the longest step of a broker's writer thread, with its state at each limit of
//! `docs/limits.md`. `bench/run --only writer` runs it; `docs/performance.md` has the method.
//!
//! Arguments: a part of the names of the cases to run, and a number to divide their sizes by.

#[path = "../../cli/src/allocator.rs"]
mod allocator;
mod catalog;
mod consumers;
mod pair;
mod producers;
mod requests;
mod waiting;

use std::process::ExitCode;
use std::time::Duration;

use self::pair::Pair;

const LONGEST_STEP: Duration = Duration::from_millis(20);

type Case = fn(&mut Pair);

const CASES: [(&str, Case); 14] = [
    ("unsettled", consumers::unsettled),
    ("keys", consumers::keys),
    ("members", consumers::members),
    ("receives", waiting::receives),
    ("pulls", waiting::pulls),
    ("subgroups", waiting::subgroups),
    ("held", waiting::held),
    ("catalog", catalog::catalog),
    ("queues", catalog::queues),
    ("timers", producers::timers),
    ("transactions", producers::transactions),
    ("window", producers::window),
    ("sessions", producers::sessions),
    ("large", producers::large),
];

fn main() -> ExitCode {
    let mut arguments = std::env::args().skip(1);
    let wanted = arguments.next().unwrap_or_default();
    let chosen = Vec::from_iter(CASES.iter().filter(|(name, _)| name.contains(&wanted)));
    let divisor = arguments.next().map_or(Some(1), |text| text.parse().ok().filter(|it| *it > 0));
    let Some(divisor) = divisor.filter(|_| !chosen.is_empty()) else {
        let names = CASES.map(|(name, _)| name).join(", ");
        eprintln!("usage: writer_steps [CASE [DIVISOR]]; the cases are {names}");
        return ExitCode::FAILURE;
    };
    allocator::purge_in_the_background().expect("a thread starts");
    println!("{:<62}{:>10}{:>10}{:>9}{:>11}", "", "master ms", "slave ms", "steps", "total ms");
    let mut longest = Duration::ZERO;
    for (name, case) in chosen {
        println!("{name}");
        let mut pair = Pair::new(divisor);
        case(&mut pair);
        longest = longest.max(pair.longest);
    }
    println!("longest step: {:.1} ms", longest.as_secs_f64() * 1000.0);
    if longest > LONGEST_STEP {
        eprintln!("a step took more than {LONGEST_STEP:?} of CPU");
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}
