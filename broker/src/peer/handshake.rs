use std::io;
use std::ops::RangeInclusive;
use std::time::Duration;

use gimbal_delivery::Signature;
use gimbal_proto::v1::{ClusterView, VERSIONS};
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
    /// The sender is about to abort over this request.
    Quarantine(Signature),
}

/// The answer to a hello: the version that the connection uses, or why it is refused.
type Verdict = Result<u32, String>;

/// `None` is the hello of a later release, for a purpose that this one does not know.
impl Frame for Option<Hello> {
    fn unknown(_: &[u8]) -> Option<Self> {
        Some(None)
    }
}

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
            let versions = [VERSIONS.start(), VERSIONS.end()].map(|it| it.to_le_bytes());
            connection.stream.write_all(&[MAGIC, versions[0], versions[1]].concat()).await?;
            connection.write(Some(hello)).await?;
            connection.read::<Verdict>(MAX_HELLO_BYTES).await?.map_err(io::Error::other)?;
            Ok(connection)
        };
        timeout(PATIENCE, attempt).await?
    }

    /// Reads a peer's hello, and tells it the verdict of `admit`.
    pub async fn read_hello(
        &self,
        socket: TcpStream,
        admit: impl AsyncFnOnce(&Hello) -> Result<(), String>,
    ) -> io::Result<(Connection, Hello)> {
        let attempt = async {
            let mut connection = Connection::new(self.security.admit(socket).await?);
            if connection.stream.read_u32_le().await?.to_le_bytes() != MAGIC {
                return Err(io::Error::other(
                    "it is no Gimbal broker; clients connect to --listen",
                ));
            }
            let oldest = connection.stream.read_u32_le().await?;
            // Version 1 names no range.
            let newest = if oldest == 1 { 1 } else { connection.stream.read_u32_le().await? };
            let admitted = match common_version(oldest..=newest) {
                Ok(version) => match connection.read::<Option<Hello>>(MAX_HELLO_BYTES).await? {
                    Some(hello) => admit(&hello).await.map(|()| (version, hello)),
                    None => {
                        Err("unsupported: this broker's release does not know that purpose".into())
                    }
                },
                Err(refusal) => Err(refusal),
            };
            connection
                .write(admitted.as_ref().map(|(version, _)| *version).map_err(String::clone))
                .await?;
            Ok((connection, admitted.map_err(io::Error::other)?.1))
        };
        timeout(PATIENCE, attempt).await?
    }
}

/// The newest that both sides know.
fn common_version(theirs: RangeInclusive<u32>) -> Verdict {
    let newest = *VERSIONS.end().min(theirs.end());
    if VERSIONS.contains(&newest) && theirs.contains(&newest) {
        return Ok(newest);
    }
    Err(format!(
        "format versions {} to {} meet versions {} to {}; upgrade the older broker as its changelog says",
        theirs.start(),
        theirs.end(),
        VERSIONS.start(),
        VERSIONS.end()
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranges_of_versions_get_along_if_they_overlap() {
        let (oldest, newest) = (*VERSIONS.start(), *VERSIONS.end());
        assert_eq!(common_version(newest..=newest + 5), Ok(newest));
        assert_eq!(common_version(oldest - 1..=oldest), Ok(oldest));
        assert!(common_version(1..=oldest - 1).is_err());
        assert!(common_version(newest + 1..=newest + 2).is_err());
    }
}
