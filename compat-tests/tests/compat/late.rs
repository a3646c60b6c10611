//! A frozen broker wakes with requests that their clients gave up long ago.

mod wire;

use std::io::{Read, Write};
use std::net::TcpStream;
use std::thread::sleep;
use std::time::{Duration, Instant};

use gimbal_chaos_tests::{Cluster, STANDALONE, block_on, wait_for};

use self::wire::{Protocol, Wire};
use crate::{TOPIC, cluster};

const ANSWERED: &[Protocol] = &[Protocol::Grpc, Protocol::Exchange, Protocol::Classic];
/// More than their clients wait: 3 s, or 1.5 s of silence for the SDK.
const BRIEFLY: Duration = Duration::from_secs(4);
/// More than a one-way request or a change in the console is held.
const LONGER: Duration = Duration::from_secs(16);
const PAST_THE_DUPLICATE_WINDOW: Duration = Duration::from_secs(68);

#[test]
fn a_frozen_master_runs_no_request_that_was_given_up() {
    let mut cluster = cluster();
    let master = cluster.wait_for_master();
    assert_none_is_stored(&mut cluster, master, ANSWERED, BRIEFLY);
}

#[test]
fn a_frozen_slave_forwards_no_request_that_was_given_up() {
    let mut cluster = cluster();
    let group = cluster.wait_for_full_sync_set();
    let slave = cluster.slaves_of(&group)[0];
    assert_none_is_stored(&mut cluster, slave, ANSWERED, BRIEFLY);
}

#[test]
fn a_send_that_waits_for_replicas_ends_with_its_connection_unless_it_is_one_way() {
    let mut cluster = cluster();
    let group = cluster.wait_for_full_sync_set();
    let (master, slaves) = (cluster.master_of(&group), cluster.slaves_of(&group));
    let mut ways = open_and_use(&cluster, master, &[ANSWERED, &[Protocol::ClassicOneWay]].concat());
    slaves.iter().for_each(|slave| cluster.pause(slave));
    // After a second the master writes nothing more.
    sleep(Duration::from_millis(1500));
    ways.retain(|way| way.closes && way.name.contains("tls=false"));
    let ids = Vec::from_iter(ways.iter().map(|way| format!("held {}", way.name)));
    ways.iter_mut().zip(&ids).for_each(|(way, id)| way.wire.as_mut().unwrap().send(id));
    sleep(Duration::from_millis(200));
    drop(ways);
    sleep(Duration::from_millis(900));
    slaves.iter().for_each(|slave| cluster.resume(slave));
    assert_eq!(stored_among(&mut cluster, master, &ids), ids[ANSWERED.len()..]);
}

#[test]
fn neither_one_way_nor_proxied_nor_console_requests_run_late() {
    let mut node = Cluster::standalone(&[]);
    node.run("topic create orders");
    node.run("topic create refunds");
    let mut wires =
        open_and_use(&node, STANDALONE, &[Protocol::ClassicOneWay, Protocol::ClassicByProxy]);
    node.pause(STANDALONE);
    let late = send_to_frozen(&node, STANDALONE, &mut wires);
    let console = delete_in_console(&node, "refunds");
    sleep(LONGER);
    node.resume(STANDALONE);

    let answer = answer_of(console);
    assert!(answer.contains(" 503 ") && answer.contains("had no effect"), "{answer}");
    assert!(node.run("topic list").contains("refunds"));
    assert_eq!(stored_among(&mut node, STANDALONE, &late), [""; 0]);
    assert!(answer_of(delete_in_console(&node, "refunds")).contains(" 200 "));
}

#[test]
#[ignore = "long: scripts/soak runs it"]
fn a_send_that_was_repeated_elsewhere_is_stored_once_after_any_freeze() {
    for is_master in [true, false] {
        let mut cluster = cluster();
        let group = cluster.wait_for_full_sync_set();
        let slaves = cluster.slaves_of(&group);
        let frozen = if is_master { cluster.master_of(&group) } else { slaves[0] };
        let mut wires =
            open_and_use(&cluster, frozen, &[ANSWERED, &[Protocol::ClassicOneWay]].concat());
        cluster.pause(frozen);
        let (frozen_at, mut late) = (Instant::now(), send_to_frozen(&cluster, frozen, &mut wires));
        cluster.wait_until_out_of_sync(frozen);
        let mut repeats = Wire::open(&cluster, slaves[1], Protocol::Exchange, false);
        late.iter().for_each(|id| repeats.send(id));
        wait_until_written(&cluster, slaves[1], &late);
        sleep(PAST_THE_DUPLICATE_WINDOW.saturating_sub(frozen_at.elapsed()));
        cluster.resume(frozen);
        late.sort();
        assert_eq!(stored_among(&mut cluster, frozen, &late), late);
    }
}

fn assert_none_is_stored(
    cluster: &mut Cluster,
    node: &str,
    protocols: &[Protocol],
    time: Duration,
) {
    let mut wires = open_and_use(cluster, node, protocols);
    cluster.pause(node);
    let late = send_to_frozen(cluster, node, &mut wires);
    sleep(time);
    cluster.resume(node);
    assert_eq!(stored_among(cluster, node, &late), [""; 0]);
}

struct Way {
    name: String,
    protocol: Protocol,
    closes: bool,
    wire: Option<Wire>,
}

/// Shows that a send is stored on each, after it has been idle for longer than the send may take.
fn open_and_use(cluster: &Cluster, node: &str, protocols: &[Protocol]) -> Vec<Way> {
    let mut ways = Vec::new();
    for &protocol in protocols {
        for (is_tls, closes) in [(false, false), (false, true), (true, false), (true, true)] {
            let name = format!("{protocol:?} tls={is_tls} closes={closes}");
            let wire = Some(Wire::open(cluster, node, protocol, is_tls));
            ways.push(Way { name, protocol, closes, wire });
        }
    }
    sleep(BRIEFLY);
    let mut ids = Vec::new();
    for way in &mut ways {
        let id = format!("timely {}", way.name);
        way.wire.as_mut().unwrap().send(&id);
        ids.push(id);
    }
    wait_until_written(cluster, node, &ids);
    ways
}

/// On each of these connections, and on new ones, which wait in the accept queue.
fn send_to_frozen(cluster: &Cluster, node: &str, ways: &mut Vec<Way>) -> Vec<String> {
    for index in (0..ways.len()).step_by(4) {
        for closes in [false, true] {
            let protocol = ways[index].protocol;
            let name = format!("{protocol:?} new closes={closes}");
            let wire = Some(Wire::open(cluster, node, protocol, false));
            ways.push(Way { name, protocol, closes, wire });
        }
    }
    let mut ids = Vec::new();
    for way in ways {
        let id = format!("late {}", way.name);
        way.wire.as_mut().unwrap().send(&id);
        way.wire.take_if(|_| way.closes);
        ids.push(id);
    }
    ids
}

fn wait_until_written(cluster: &Cluster, node: &str, ids: &[String]) {
    wait_for("the sends to be stored", || {
        let missing = ids.iter().find(|id| !cluster.has_written(node, id.as_bytes()));
        missing.map_or(Ok(()), |id| Err(format!("{id} is not")))
    });
}

/// Sorted, and as often as each is stored, once the node serves again.
fn stored_among(cluster: &mut Cluster, node: &str, ids: &[String]) -> Vec<String> {
    cluster.wait_for_full_sync_set();
    let client = cluster.client_of(node, Duration::from_secs(50));
    block_on(client.producer(TOPIC).send(gimbal_client::Message::new("thawed"))).unwrap();
    let stored = cluster.run("consume orders --group audit --from earliest --idle-exit 2s");
    assert!(stored.contains("timely") && stored.contains("thawed"), "{stored}");
    let mut found = Vec::from_iter(stored.lines().map(str::to_owned).filter(|it| ids.contains(it)));
    found.sort();
    found
}

fn delete_in_console(node: &Cluster, topic: &str) -> TcpStream {
    let body = format!(r#"{{"delete_topic": {{"name": "{topic}"}}}}"#);
    let head = "POST /api/call HTTP/1.0\r\nContent-Type: application/json";
    let request = format!("{head}\r\nContent-Length: {}\r\n\r\n{body}", body.len());
    let mut socket = TcpStream::connect(node.http_address(STANDALONE)).unwrap();
    socket.write_all(request.as_bytes()).unwrap();
    socket
}

fn answer_of(mut socket: TcpStream) -> String {
    let mut answer = String::new();
    socket.read_to_string(&mut answer).unwrap();
    answer
}
