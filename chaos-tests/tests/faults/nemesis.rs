//! Many kinds of fault, one upon another.

use std::time::Duration;

use gimbal_chaos_tests::nemesis::{self, BROKER_FLAGS, Plan};
use gimbal_chaos_tests::{Cluster, Rig};

const SEED: u64 = 1;
const SECONDS: u64 = 30;

#[test]
fn a_short_nemesis_breaks_no_promise() {
    let rig = Rig { proxies: true, disks: Rig::can_have_disks() };
    let mut cluster = Cluster::start_on(rig, &BROKER_FLAGS);
    let plot = tempfile::NamedTempFile::new().unwrap();
    let plan = Plan {
        seed: SEED,
        duration: Duration::from_secs(SECONDS),
        command: format!(
            "cargo run -p gimbal-chaos-tests --example nemesis -- --seed {SEED} --seconds {SECONDS}"
        ),
        report: Some(plot.path().to_owned()),
    };
    let report = nemesis::run(&mut cluster, &plan);
    eprintln!("{report}");
    assert!(report.elections > 0, "no fault reached the master");
    assert!(std::fs::read_to_string(plot).unwrap().contains("no violation"));
}
