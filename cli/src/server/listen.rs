//! Binding ports. It comes before all else, so that a node that cannot listen leaves no files.

use std::io::ErrorKind;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, ToSocketAddrs};

use anyhow::{Result, anyhow, bail};
use tokio::net::TcpListener;
use tokio::time::Instant;

pub struct Bound {
    pub listener: TcpListener,
    pub address: SocketAddr,
    pub at: Instant,
}

impl Bound {
    pub async fn new(address: &str, flag: &str) -> Result<Self> {
        let at = Instant::now();
        let listener = TcpListener::bind(address).await.map_err(|error| match error.kind() {
            ErrorKind::AddrInUse => anyhow!(
                "cannot listen on {address}: the port is in use; \
                 stop the program that has it, or choose another with {flag}"
            ),
            _ => anyhow!("cannot listen on {address}: {error}; check {flag}"),
        })?;
        Ok(Self { address: listener.local_addr()?, listener, at })
    }

    /// Where a program on this machine reaches the port.
    pub fn local(&self) -> SocketAddr {
        let port = self.address.port();
        match self.address {
            address if !address.ip().is_unspecified() => address,
            SocketAddr::V4(_) => (Ipv4Addr::LOCALHOST, port).into(),
            SocketAddr::V6(_) => (Ipv6Addr::LOCALHOST, port).into(),
        }
    }
}

/// Others are given the address that a port listens on, unless that names no host.
pub fn check_advertised(listen: &str, given: &Option<String>, flag: &str) -> Result<()> {
    let is_unspecified = |address: SocketAddr| address.ip().is_unspecified();
    if given.is_none() && listen.to_socket_addrs().is_ok_and(|mut all| all.any(is_unspecified)) {
        bail!(
            "others cannot connect to {listen}; say where they reach this node with {flag} HOST:PORT"
        );
    }
    Ok(())
}
