use std::io;
use std::time::Duration;

use gimbal_proto::v1::{ClusterView, PROTOCOL_VERSION};
use gimbal_replication::Node;
use gimbal_security::Peers;
use gimbal_store::{Epoch, Position};
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::timeout;

use super::Connection;
use super::framing::Frame;
use crate::Roster;

const MAGIC: [u8; 4] = *b"GMBL";
const MAX_HELLO_BYTES: usize = 4096;
const PATIENCE: Duration = Duration::from_secs(2);

/// This broker, as it introduces itself.
pub(crate) struct Local {
    pub node: Node,
    pub replica_group: String,
    pub security: Peers,
    pub roster: Roster,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Hello {
    pub purpose: Purpose,
    pub cluster_id: u64,
    /// The group and epoch whose master is wanted.
    pub replica_group: String,
    pub epoch: Epoch,
    pub node: Node,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Purpose {
    Replicate,
    Forward,
    /// The peer's committed log from here on, in one frame. Any replica answers.
    Borrow(Position),
    /// Its clients, in one frame. Any broker answers.
    ListClients,
}

/// The master's answer to a hello; a refusal says why.
type Verdict = Result<(), String>;

impl Frame for Hello {}
impl Frame for Verdict {}

impl Local {
    /// The address of a group's master, and what to say to it.
    pub fn hello(
        &self,
        purpose: Purpose,
        view: &ClusterView,
        group: &str,
    ) -> Option<(String, Hello)> {
        let group = view.replica_group(group)?;
        let address = group.broker(&group.master.as_ref()?.broker)?.peer_address.clone();
        let (cluster_id, replica_group) = (view.cluster_id, group.name.clone());
        Some((
            address,
            Hello {
                purpose,
                cluster_id,
                replica_group,
                epoch: group.epoch,
                node: self.node.clone(),
            },
        ))
    }

    pub async fn connect(&self, address: &str, hello: Hello) -> io::Result<Connection> {
        let attempt = async {
            let socket = TcpStream::connect(address).await?;
            let mut connection = Connection::new(self.security.introduce(socket).await?);
            connection.stream.write_all(&[MAGIC, PROTOCOL_VERSION.to_le_bytes()].concat()).await?;
            connection.write(hello).await?;
            connection.read::<Verdict>(MAX_HELLO_BYTES).await?.map_err(io::Error::other)?;
            Ok(connection)
        };
        timeout(PATIENCE, attempt).await?
    }

    /// Reads a peer's hello, and tells it the verdict of `admit`.
    pub async fn read_hello(
        &self,
        socket: TcpStream,
        admit: impl AsyncFnOnce(&Hello) -> Verdict,
    ) -> io::Result<(Connection, Hello)> {
        let attempt = async {
            let mut connection = Connection::new(self.security.admit(socket).await?);
            if connection.stream.read_u32_le().await?.to_le_bytes() != MAGIC {
                return Err(io::Error::other(
                    "it is no Gimbal broker; clients connect to --listen",
                ));
            }
            let admitted = match connection.stream.read_u32_le().await? {
                PROTOCOL_VERSION => {
                    let hello = connection.read(MAX_HELLO_BYTES).await?;
                    admit(&hello).await.map(|()| hello)
                }
                version => Err(format!(
                    "protocol version {version} meets version {PROTOCOL_VERSION}; run one release on both"
                )),
            };
            connection.write(admitted.as_ref().map(drop).map_err(String::clone)).await?;
            Ok((connection, admitted.map_err(io::Error::other)?))
        };
        timeout(PATIENCE, attempt).await?
    }
}
