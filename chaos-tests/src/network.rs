//! A TCP proxy on each link between two nodes, so that a test can cut links without root.
//!
//! A cut is silent, like lost packets: bytes wait, and arrive after the heal as retransmissions do.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::sync::Arc;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::JoinSet;

use crate::client::RUNTIME;
use crate::{BROKERS, block_on};

const CHUNK_BYTES: usize = 64 << 10;

type Name = &'static str;

#[derive(Default)]
struct Faults {
    /// From whom, and to whom.
    cuts: BTreeSet<(Name, Name)>,
    resets: BTreeMap<Name, u64>,
}

/// Dropping it closes every port and connection.
#[derive(Default)]
pub(crate) struct Network {
    faults: Arc<watch::Sender<Faults>>,
    proxies: JoinSet<()>,
}

impl Network {
    /// Returns the address at which `from` reaches `to`, which listens on `address`.
    pub fn link(&mut self, from: Name, to: Name, address: &str) -> String {
        self.proxy(Some(from), to, address)
    }

    /// A broker advertises one address to all its peers, so their greetings tell the links apart.
    pub fn links_from_brokers(&mut self, to: Name, address: &str) -> String {
        self.proxy(None, to, address)
    }

    pub fn cut(&self, from: Name, to: Name) {
        self.faults.send_modify(|faults| _ = faults.cuts.insert((from, to)));
    }

    pub fn reset(&self, node: Name) {
        self.faults.send_modify(|faults| *faults.resets.entry(node).or_default() += 1);
    }

    pub fn heal(&self) {
        self.faults.send_modify(|faults| faults.cuts.clear());
    }

    fn proxy(&mut self, from: Option<Name>, to: Name, address: &str) -> String {
        let listener = block_on(TcpListener::bind("127.0.0.1:0")).expect("bind a proxy");
        let entrance = listener.local_addr().expect("a bound address").to_string();
        let (faults, address) = (self.faults.subscribe(), Arc::<str>::from(address));
        let accepting = async move {
            let mut connections = JoinSet::new();
            loop {
                let (caller, _) = listener.accept().await.expect("accept at a proxy");
                connections.spawn(carry(caller, from, to, address.clone(), faults.clone()));
                while connections.try_join_next().is_some() {}
            }
        };
        self.proxies.spawn_on(accepting, RUNTIME.handle());
        entrance
    }
}

async fn carry(
    mut caller: TcpStream,
    from: Option<Name>,
    to: Name,
    address: Arc<str>,
    faults: watch::Receiver<Faults>,
) -> io::Result<()> {
    let mut early = Vec::new();
    let from = loop {
        match from.or_else(|| broker_named_in(&early)) {
            Some(from) => break from,
            None => read_more(&mut caller, &mut early).await?,
        }
    };
    // TCP's handshake needs both directions, and a caller that gives up first was never there.
    let is_open = |it: &Faults| !it.cuts.contains(&(from, to)) && !it.cuts.contains(&(to, from));
    loop {
        tokio::select! {
            biased;
            read = read_more(&mut caller, &mut early) => read?,
            () = until(&faults, is_open) => break,
        }
    }
    let resets = |it: &Faults| [from, to].map(|node| it.resets.get(node).copied());
    let resets_before = resets(&faults.borrow());
    let mut callee = TcpStream::connect(&*address).await?;
    caller.set_nodelay(true)?;
    callee.set_nodelay(true)?;
    callee.write_all(&early).await?;

    let ((from_caller, to_caller), (from_callee, to_callee)) = (caller.split(), callee.split());
    let is_reset = |it: &Faults| resets(it) != resets_before;
    let forth = pump(from_caller, to_callee, (from, to), &faults, is_reset);
    let back = pump(from_callee, to_caller, (to, from), &faults, is_reset);
    tokio::select! {
        biased;
        () = until(&faults, is_reset) => {}
        _ = async { tokio::join!(forth, back) } => {}
    }
    Ok(())
}

async fn read_more(caller: &mut TcpStream, early: &mut Vec<u8>) -> io::Result<()> {
    if caller.read_buf(early).await? == 0 || early.len() > CHUNK_BYTES {
        return Err(io::ErrorKind::ConnectionAborted.into());
    }
    Ok(())
}

/// A greeting holds the caller's id after its length, and no other.
fn broker_named_in(greeting: &[u8]) -> Option<Name> {
    let position =
        |id: &str| memchr::memmem::find(greeting, &[&[id.len() as u8], id.as_bytes()].concat());
    BROKERS.into_iter().filter_map(|id| Some((position(id)?, id))).min().map(|(_, id)| id)
}

/// The end of a stream waits at a cut too: a node learns nothing of a death beyond it.
async fn pump(
    mut source: ReadHalf<'_>,
    mut sink: WriteHalf<'_>,
    link: (Name, Name),
    faults: &watch::Receiver<Faults>,
    is_reset: impl Fn(&Faults) -> bool,
) -> io::Result<()> {
    let mut chunk = vec![0; CHUNK_BYTES];
    loop {
        let length = source.read(&mut chunk).await.unwrap_or(0);
        // A reset and a heal may both come before the connection's task has seen the first.
        until(faults, |it| !it.cuts.contains(&link) && !is_reset(it)).await;
        if length == 0 {
            return sink.shutdown().await;
        }
        sink.write_all(&chunk[..length]).await?;
    }
}

async fn until(faults: &watch::Receiver<Faults>, holds: impl FnMut(&Faults) -> bool) {
    // It fails only when the network is dropped, which aborts the caller too.
    _ = faults.clone().wait_for(holds).await;
}

#[cfg(test)]
mod tests {
    use std::io::{ErrorKind, Read, Write};
    use std::net::{TcpListener, TcpStream};
    use std::time::Duration;

    use super::*;
    use crate::PATIENCE;

    const GREETING: &[u8] = b"GMBL\x02g1\x07\x02b2";

    /// Both ends of a connection from b2 to b1.
    fn connected(network: &mut Network) -> (TcpStream, TcpStream) {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap().to_string();
        let mut caller = TcpStream::connect(network.links_from_brokers("b1", &address)).unwrap();
        caller.write_all(GREETING).unwrap();
        let (mut callee, _) = listener.accept().unwrap();
        assert_eq!(read(&mut callee, PATIENCE).as_deref(), Ok(GREETING));
        (caller, callee)
    }

    fn read(stream: &mut TcpStream, patience: Duration) -> Result<Vec<u8>, ErrorKind> {
        stream.set_read_timeout(Some(patience)).unwrap();
        let mut bytes = [0; 64];
        let length = stream.read(&mut bytes).map_err(|error| error.kind())?;
        Ok(bytes[..length].to_vec())
    }

    #[test]
    fn a_cut_holds_one_direction_of_one_link_until_the_heal() {
        let mut network = Network::default();
        let (mut caller, mut callee) = connected(&mut network);
        network.cut("b2", "b1");
        network.cut("b1", "b3");
        caller.write_all(b"forth").unwrap();
        callee.write_all(b"back").unwrap();
        assert_eq!(read(&mut caller, PATIENCE).unwrap(), b"back");
        assert_eq!(read(&mut callee, Duration::from_millis(100)), Err(ErrorKind::WouldBlock));
        network.heal();
        assert_eq!(read(&mut callee, PATIENCE).unwrap(), b"forth");
    }

    #[test]
    fn a_reset_ends_a_connection_and_loses_what_waited() {
        let mut network = Network::default();
        let (mut caller, mut callee) = connected(&mut network);
        network.cut("b2", "b1");
        caller.write_all(b"lost").unwrap();
        network.reset("b2");
        network.heal();
        assert_eq!(read(&mut callee, PATIENCE).unwrap(), b"");
    }
}
