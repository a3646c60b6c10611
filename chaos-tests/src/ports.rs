//! Loopback ports that stay a test's own while its nodes are down.

use std::net::{Ipv4Addr, TcpListener};
use std::process;
use std::sync::atomic::{AtomicU32, Ordering};

/// All blocks end below 32768, where the ports that the system hands out by itself begin.
const FIRST_PORT: u16 = 20_000;
const BLOCK_LEN: u16 = 48;
const BLOCKS: u32 = 192;

/// A block of ports. Listening on the first one locks the block against every other test.
pub(crate) struct Ports {
    _lock: TcpListener,
    unused: std::ops::Range<u16>,
}

impl Ports {
    pub fn reserve() -> Self {
        // Moving on keeps a new cluster away from the clients of one that has just ended.
        static TRIED: AtomicU32 = AtomicU32::new(0);
        (0..BLOCKS)
            .map(|_| {
                process::id().wrapping_mul(31).wrapping_add(TRIED.fetch_add(1, Ordering::Relaxed))
            })
            .find_map(|turn| Self::lock(FIRST_PORT + (turn % BLOCKS) as u16 * BLOCK_LEN))
            .expect("a free block of ports")
    }

    fn lock(first: u16) -> Option<Self> {
        let listen = |port| TcpListener::bind((Ipv4Addr::LOCALHOST, port));
        let lock = listen(first).ok()?;
        let unused = first + 1..first + BLOCK_LEN;
        unused.clone().all(|port| listen(port).is_ok()).then_some(Self { _lock: lock, unused })
    }

    pub fn next_address(&mut self) -> String {
        format!("127.0.0.1:{}", self.unused.next().expect("a port left in the block"))
    }
}
