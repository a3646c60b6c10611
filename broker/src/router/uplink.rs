//! A router's connection to one epoch's master, in this process or another.

use std::io;

use tokio::sync::mpsc::{self, UnboundedReceiver, UnboundedSender};
use tokio::task::JoinSet;

use crate::peer::{Forward, Hello, Local, Returned};
use crate::writer::{Session, Writer};

pub(super) struct Uplink {
    pub sender: Sender,
    pub returns: UnboundedReceiver<Returned>,
}

pub(super) enum Sender {
    Local(Session),
    Remote {
        forwards: UnboundedSender<Forward>,
        /// Dropping it closes the socket, even if a frozen master has blocked a write.
        _carrier: JoinSet<io::Result<()>>,
    },
}

impl Uplink {
    pub async fn local(writer: Writer, hello: Hello) -> io::Result<Self> {
        if !writer.masters(hello.epoch).await {
            return Err(io::Error::other("it has not taken over yet"));
        }
        let (session, returns) = writer.open_session(hello.epoch);
        Ok(Self { sender: Sender::Local(session), returns })
    }

    pub async fn remote(local: &Local, address: String, hello: Hello) -> io::Result<Self> {
        let connection = local.connect(&address, hello).await?;
        let ((forwards, outgoing), (incoming, returns)) =
            (mpsc::unbounded_channel(), mpsc::unbounded_channel());
        let mut carrier = JoinSet::new();
        carrier.spawn(connection.carry(outgoing, move |returned| _ = incoming.send(returned)));
        Ok(Self { sender: Sender::Remote { forwards, _carrier: carrier }, returns })
    }
}

impl Sender {
    /// If the connection has broken, `returns` tells.
    pub fn send(&self, forward: Forward) {
        match self {
            Self::Local(session) => session.send(forward),
            Self::Remote { forwards, .. } => _ = forwards.send(forward),
        }
    }
}
