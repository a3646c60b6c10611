//! A queue's lock under a master whose wall clock is stepped.

use std::thread::sleep;
use std::time::Duration;

use gimbal_chaos_tests::{Cluster, Faketime, Rig};
use serde_json::json;

use super::bare::{self, Bare};

#[test]
fn a_step_of_the_clock_gives_a_live_lock_to_no_other_consumer() {
    let Some(faketime) = Faketime::find() else { return };
    step_under_a_lock(Cluster::standalone_with_clock(faketime.clone(), &[]));
    step_under_a_lock(Cluster::start_with_clocks(Some(faketime), Rig::default(), &[]));
}

fn step_under_a_lock(mut cluster: Cluster) {
    let master = cluster.wait_for_master();
    cluster.run("topic create orders");
    let mut client = Bare::connect(&cluster.remoting_address(master)).unwrap();
    let mut gets_lock = |name: &str| {
        let answer = client.ask(bare::LOCK, json!({}), bare::lock(name, "orders", "billing"));
        answer.json()["lockOKMQSet"] != json!([])
    };
    assert!(gets_lock("first"));
    for seconds in [120, 86_400, -86_400, 0] {
        cluster.set_clock(master, seconds);
        sleep(Duration::from_millis(300));
        assert!(!gets_lock("second"), "the queue has two owners at {seconds:+} s");
    }
    assert!(gets_lock("first"));
}
