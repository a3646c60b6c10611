//! What a server refuses before it binds a port or writes a file.

use anyhow::{Context, Result};
use gimbal_security::Peers;

use super::args::{BrokerArgs, ControllerArgs, NodeArgs, StandaloneArgs};
use super::listen::check_advertised;
use super::security::{Port, Security};

impl StandaloneArgs {
    pub fn check(&self) -> Result<()> {
        self.load().map(drop)
    }

    /// Its broker and controller meet on loopback ports, which must be no way round the keys.
    pub(super) fn load(&self) -> Result<Security> {
        self.node.load(Peers::private(), vec![Port::Clients("--listen", &self.gateway.listen)])
    }
}

impl BrokerArgs {
    pub fn check(&self) -> Result<()> {
        self.load().map(drop)
    }

    pub(super) fn load(&self) -> Result<Security> {
        check_advertised(&self.gateway.listen, &self.gateway.advertise, "--advertise")?;
        check_advertised(&self.peer_listen, &self.peer_advertise, "--peer-advertise")?;
        let ports = vec![
            Port::Clients("--listen", &self.gateway.listen),
            Port::Nodes("--peer-listen", &self.peer_listen),
        ];
        self.node.load(self.links.load()?, ports)
    }
}

impl ControllerArgs {
    pub fn check(&self) -> Result<()> {
        self.load().map(drop)
    }

    pub(super) fn load(&self) -> Result<Security> {
        let id = self.id;
        let own = self.peers.get(&id).with_context(|| {
            format!(
                "--id {id} is not in --peers, which must list every controller, this one included"
            )
        })?;
        let port = match &self.listen {
            Some(address) => Port::Nodes("--listen", address),
            None => Port::Nodes("--peers", own),
        };
        self.node.load(self.links.load()?, vec![port])
    }
}

impl NodeArgs {
    fn load(&self, peers: Peers, ports: Vec<Port<'_>>) -> Result<Security> {
        let http = self.http.as_deref().map(|address| Port::Clients("--http", address));
        self.security.load(peers, ports.into_iter().chain(http))
    }
}
