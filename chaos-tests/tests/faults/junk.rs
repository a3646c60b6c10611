//! Something that is no peer talks to a node's ports.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpStream};
use std::time::Duration;

use gimbal_chaos_tests::{BROKERS, CONTROLLERS, Cluster, Workload};

use crate::support::assert_unharmed;

#[test]
fn junk_on_any_port_harms_nothing() {
    let mut cluster = Cluster::start();
    let workload = Workload::start(&cluster);
    let before = cluster.wait_for_full_sync_set();
    let mut addresses = CONTROLLERS.map(|controller| cluster.address(controller)).to_vec();
    for broker in BROKERS {
        addresses.push(cluster.peer_address(broker));
        addresses.push(cluster.address(broker));
        addresses.push(cluster.http_address(broker));
    }

    // These stay open and silent, and must not keep real peers out.
    let _silent: Vec<_> = addresses.iter().map(|to| TcpStream::connect(to).unwrap()).collect();
    addresses.iter().for_each(|address| write_to(address));
    workload.wait_for_progress();
    assert_eq!(cluster.wait_for_full_sync_set().epoch, before.epoch);

    let killed = cluster.kill_master();
    cluster.rejoin(killed);
    assert_unharmed(cluster, workload);
}

/// Makes one connection for each kind of junk.
pub fn write_to(address: &str) {
    let kinds = [
        Vec::new(),
        b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n".to_vec(),
        [b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n".as_slice(), &noise(1024)].concat(),
        // The start of a TLS handshake.
        [[0x16, 3, 1, 2, 0].as_slice(), &noise(512)].concat(),
        // Read as lengths, these are the largest and the smallest.
        vec![0xff; 64],
        vec![0; 64],
        noise(3),
        noise(64 << 10),
    ];
    for junk in kinds {
        let mut stream = TcpStream::connect(address).unwrap();
        stream.set_read_timeout(Some(Duration::from_millis(200))).unwrap();
        stream.set_write_timeout(Some(Duration::from_millis(200))).unwrap();
        // The node may hang up at any point.
        let _ = stream.write_all(&junk);
        let _ = stream.shutdown(Shutdown::Write);
        let _ = stream.take(1 << 20).read_to_end(&mut Vec::new());
    }
}

pub fn noise(len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    fastrand::Rng::with_seed(len as u64).fill(&mut bytes);
    bytes
}
