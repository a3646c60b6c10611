use std::io::{Read, Write};
use std::net::TcpStream;
use std::thread;

use gimbal_chaos_tests::{CONTROLLERS, Cluster, Verdict, Workload, wait_for};
use gimbal_client::{Mode, TopicOptions};

/// The smallest segments, so that a short test has many of them, and snapshots.
pub const SMALL_SEGMENTS: [&str; 2] = ["--segment-size", "64KiB"];

/// Every combination of `acks` and `flush`, the default first.
pub const MODES: [(Mode, Mode); 4] = [
    (Mode::Sync, Mode::Sync),
    (Mode::Sync, Mode::Async),
    (Mode::Async, Mode::Sync),
    (Mode::Async, Mode::Async),
];

pub fn workload_per_mode(cluster: &Cluster) -> [Workload; 4] {
    MODES.map(|(acks, flush)| {
        let options = TopicOptions::default().with_acks(acks).with_flush(flush);
        Workload::start_on(cluster, &format!("acks-{acks}-flush-{flush}"), options)
    })
}

pub fn finish_all(workloads: [Workload; 4]) -> [Verdict; 4] {
    thread::scope(|scope| {
        let finishing = workloads.map(|workload| scope.spawn(|| workload.finish()));
        finishing.map(|thread| thread.join().expect("finish a workload"))
    })
}

/// The end of most tests: clients noticed nothing, and all replicas agree.
#[track_caller]
pub fn assert_unharmed(mut cluster: Cluster, workload: Workload) {
    workload.finish().assert_flawless();
    cluster.wait_for_full_sync_set();
    cluster.wait_for_identical_logs();
}

/// Kills the master while `heir` is the only other member of the sync set.
pub fn fail_over_to(cluster: &mut Cluster, heir: &str) {
    let group = cluster.wait_for_full_sync_set();
    let master = cluster.master_of(&group);
    if master == heir {
        return;
    }
    let rival = cluster.slaves_of(&group).into_iter().find(|slave| *slave != heir).unwrap();
    cluster.kill(rival);
    cluster.wait_until_out_of_sync(rival);
    cluster.kill(master);
    cluster.start_node(rival);
    let elected = cluster.wait_for_epoch_after(group.epoch);
    assert_eq!(cluster.master_of(&elected), heir, "a broker outside the sync set was elected");
    cluster.wait_until_out_of_sync(master);
    cluster.rejoin(master);
}

pub fn wait_for_leader(cluster: &Cluster, other_than: Option<&str>) -> &'static str {
    wait_for("a leading controller", || {
        let status = cluster.status()?;
        let leader = status.controller_leader.map(|id| CONTROLLERS[id as usize - 1]);
        leader.filter(|leader| Some(*leader) != other_than).ok_or_else(|| format!("{status:?}"))
    })
}

/// How often these nodes have logged the words.
pub fn count_in_logs(cluster: &Cluster, nodes: &[&str], words: &str) -> usize {
    nodes.iter().map(|node| cluster.log(node).matches(words).count()).sum()
}

pub fn get(address: &str, path: &str) -> Result<String, String> {
    let mut reply = String::new();
    let mut socket = TcpStream::connect(address).map_err(|error| error.to_string())?;
    socket.write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes()).unwrap();
    socket.read_to_string(&mut reply).unwrap();
    Ok(reply)
}

pub fn copy_folder(from: &std::path::Path, to: &std::path::Path) {
    let copied = std::process::Command::new("cp").arg("-aT").args([from, to]).status();
    assert!(copied.unwrap().success());
}
