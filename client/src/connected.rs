//! Who is connected to the cluster.

use std::time::SystemTime;

use gimbal_proto::v1::{self, Empty, Reply, Request};

use crate::client::from_unix_ms;
use crate::{Client, Error, Result};

impl Client {
    /// The client connections of every broker.
    pub async fn clients(&self) -> Result<ConnectedClients> {
        let Reply::Clients(list) = self.call(Request::ListClients(Empty {})).await? else {
            return Err(Error::unreadable_answer());
        };
        let clients = list.clients.into_iter().map(ConnectedClient::from_wire).collect();
        Ok(ConnectedClients { clients, missing: list.missing })
    }
}

/// What [`Client::clients`] finds.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ConnectedClients {
    /// One for each connection.
    pub clients: Vec<ConnectedClient>,
    /// Brokers that did not answer.
    pub missing: Vec<String>,
}

/// One connection to one broker.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ConnectedClient {
    /// The id that the client chose.
    pub id: Option<String>,
    /// The broker's id.
    pub broker: String,
    /// Where the connection comes from, which behind a proxy is the proxy.
    pub address: String,
    /// As the client names it, such as `JAVA`.
    pub language: Option<String>,
    /// Of its library.
    pub version: Option<String>,
    /// The key that it signs with.
    pub access_key: Option<String>,
    /// Whether the connection is encrypted.
    pub tls: bool,
    /// When it connected.
    pub connected_at: SystemTime,
    /// The first 100 that it has sent to.
    pub topics: Vec<String>,
    /// The first 100 that it has consumed for.
    pub groups: Vec<String>,
}

impl ConnectedClient {
    fn from_wire(info: v1::ClientInfo) -> Self {
        let given = |text: String| Some(text).filter(|text| !text.is_empty());
        Self {
            id: given(info.client_id),
            broker: info.broker,
            address: info.address,
            language: given(info.language),
            version: given(info.version),
            access_key: given(info.access_key),
            tls: info.tls,
            connected_at: from_unix_ms(info.connected_at_ms),
            topics: info.topics,
            groups: info.groups,
        }
    }
}
