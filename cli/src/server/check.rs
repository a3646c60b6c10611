//! What a server refuses before it binds a port or writes a file.

use anyhow::{Context, Result};
use gimbal_security::Peers;

use super::args::{BrokerArgs, ControllerArgs, GatewayArgs, NodeArgs, StandaloneArgs};
use super::listen::check_advertised;
use super::security::{Port, Security};

impl StandaloneArgs {
    pub fn check(&self) -> Result<()> {
        self.load().map(drop)
    }

    /// Its broker and controller meet on loopback ports, which must be no way round the keys.
    pub(super) fn load(&self) -> Result<Security> {
        self.node.load(Peers::private(), self.gateway.ports())
    }
}

impl BrokerArgs {
    pub fn check(&self) -> Result<()> {
        self.load().map(drop)
    }

    pub(super) fn load(&self) -> Result<Security> {
        check_advertised(&self.gateway.listen, &self.gateway.advertise, "--advertise")?;
        check_advertised(&self.peer_listen, &self.peer_advertise, "--peer-advertise")?;
        // Other brokers put this one in their routes, unless clients know only one address.
        if let (Some(remoting), false) = (&self.gateway.remoting, self.gateway.echo_access_point) {
            check_advertised(remoting, &self.gateway.remoting_advertise, "--remoting-advertise")?;
        }
        let mut ports = self.gateway.ports();
        ports.push(Port::Nodes("--peer-listen", &self.peer_listen));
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

impl GatewayArgs {
    fn ports(&self) -> Vec<Port<'_>> {
        let remoting = self.remoting.as_deref().map(|address| Port::Clients("--remoting", address));
        [Port::Clients("--listen", &self.listen)].into_iter().chain(remoting).collect()
    }
}

impl NodeArgs {
    fn load(&self, peers: Peers, ports: Vec<Port<'_>>) -> Result<Security> {
        let http = self.http.as_deref().map(|address| Port::Clients("--http", address));
        self.security.load(peers, ports.into_iter().chain(http))
    }
}
