//! The client port, in ways that the official clients do not use it.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpStream};

use flate2::Compression;
use flate2::read::GzEncoder;
use gimbal_chaos_tests::{CONTROLLERS, Cluster, PATIENCE, STANDALONE, wait_for};
use gimbal_proto::rocketmq::*;

use crate::raw::{Raw, ack, assert_serves, message, poll, route, system};
use crate::{TOPIC, cluster};

/// The preface, and an empty SETTINGS frame.
const HTTP2_START: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\x04\0\0\0\0\0";

#[test]
fn junk_is_harmless() {
    let mut node = Cluster::standalone(&[]);
    let address = node.address(STANDALONE);
    let silent = [&b""[..], b"\x16", b"PRI * "].map(|start| connect(&address, start));

    let mut random = fastrand::Rng::with_seed(7);
    for start in [&b""[..], b"\x16\x03\x01", b"\x16\x03\x01\xff\xff", HTTP2_START] {
        for length in [0, 1, 9, 300, 100_000] {
            let mut junk = start.to_vec();
            junk.extend((0..length).map(|_| random.u8(..)));
            let socket = connect(&address, &junk);
            let _ = socket.shutdown(Shutdown::Write);
            read_until_closed(socket);
        }
    }
    let reply = read_until_closed(connect(&address, b"GET / HTTP/1.1\r\n\r\n"));
    let reply = String::from_utf8(reply).unwrap();
    assert!(reply.starts_with("HTTP/1.1 400") && reply.contains("speaks gRPC"), "{reply}");

    assert_serves(&address);
    for socket in silent {
        assert_eq!(read_until_closed(socket), b"");
    }
    node.assert_no_crash();
}

#[test]
fn a_node_that_is_cut_off_drops_its_clients_until_it_is_back() {
    let mut cluster = cluster();
    let group = cluster.wait_for_full_sync_set();
    let slaves = cluster.slaves_of(&group);
    let address = cluster.address(slaves[0]);
    let mut client = connect(&address, HTTP2_START);
    client.read_exact(&mut [0]).expect("a healthy node answers");

    let others = [&CONTROLLERS[..], &[cluster.master_of(&group), slaves[1]]].concat();
    cluster.kill_nodes(&others);
    read_until_closed(client);
    assert_eq!(read_until_closed(connect(&address, HTTP2_START)), b"");

    cluster.start_nodes(&others);
    wait_for("the node to take clients again", || {
        connect(&address, HTTP2_START).read_exact(&mut [0]).map_err(|error| error.to_string())
    });
    assert_serves(&address);
}

#[test]
fn a_route_is_one_broker_with_every_node_or_the_access_point() {
    let routed = |address: &str| {
        let reply: QueryRouteResponse = Raw::connect(address).call("QueryRoute", route(TOPIC));
        let [queue] = &reply.message_queues[..] else { panic!("{reply:?}") };
        let endpoints = queue.broker.clone().unwrap().endpoints.unwrap();
        Vec::from_iter(endpoints.addresses.iter().map(|it| format!("{}:{}", it.host, it.port)))
    };
    {
        let cluster = cluster();
        for address in cluster.addresses() {
            assert_eq!(routed(&address), cluster.addresses());
        }
    }
    let node = Cluster::standalone(&[]);
    assert_eq!(routed(&node.address(STANDALONE)), ["balancer.example:443"]);
}

#[test]
fn a_batch_repeated_through_another_node_is_stored_once() {
    let cluster = cluster();
    let nodes = Vec::from_iter(cluster.addresses().iter().map(|address| Raw::connect(address)));
    let batch = |born_at| {
        let mut plain = message("plain");
        plain.user_properties = (0..9).map(|n| (format!("p{n}"), "v".into())).collect();
        system(&mut plain).born_timestamp =
            Some(prost_types::Timestamp { seconds: born_at, nanos: 0 });
        let (mut packed, mut body) = (message("packed"), Vec::new());
        GzEncoder::new(&packed.body[..], Compression::fast()).read_to_end(&mut body).unwrap();
        packed.body = body.into();
        system(&mut packed).set_body_encoding(Encoding::Gzip);
        vec![plain, packed]
    };
    let first = nodes[0].send(batch(1));
    assert_eq!(Vec::from_iter(first.entries.iter().map(|it| &it.message_id)), ["plain", "packed"]);
    assert_eq!(nodes[1].send(batch(2)), first);

    let mut received = nodes[2].receive(poll());
    received.sort_by(|left, right| left.body.cmp(&right.body));
    assert_eq!(Vec::from_iter(received.iter().map(|it| &it.body)), ["packed", "plain"]);

    let handles = ack(&[system(&mut received[0]).receipt_handle(), "made up"]);
    let acked: AckMessageResponse = nodes[0].call("AckMessage", handles);
    let entries = acked.entries.into_iter().map(|entry| entry.status);
    let codes =
        Vec::from_iter([acked.status].into_iter().chain(entries).map(|it| it.unwrap().code));
    assert_eq!(codes, [30000, 20000, 40013]);
}

fn connect(address: &str, bytes: &[u8]) -> TcpStream {
    let mut socket = TcpStream::connect(address).unwrap();
    // Well before unanswered pings would end it, so that a close is for the reason under test.
    socket.set_read_timeout(Some(PATIENCE / 3)).unwrap();
    // The server may close before it has read everything.
    let _ = socket.write_all(bytes);
    socket
}

#[track_caller]
fn read_until_closed(mut socket: TcpStream) -> Vec<u8> {
    let mut read = Vec::new();
    if let Err(error) = socket.read_to_end(&mut read) {
        assert_eq!(error.kind(), std::io::ErrorKind::ConnectionReset, "the connection stayed open");
    }
    read
}
