//! Lets tonic dial and listen through Gimbal's handshakes.

use std::io;
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::future::BoxFuture;
use futures_util::stream::{self, BoxStream};
use futures_util::{FutureExt, StreamExt};
use hyper_util::rt::TokioIo;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tonic::codegen::Service;
use tonic::transport::{Channel, Endpoint, Uri};

use crate::{ClientTls, Peers, Stream};

const MAX_HANDSHAKES: usize = 1024;
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(5);
const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(20);

/// For `Endpoint::connect_with_connector`.
#[derive(Clone)]
pub enum Connector {
    Tls(ClientTls),
    Node(Peers),
}

impl Service<Uri> for Connector {
    type Response = TokioIo<Stream>;
    type Error = io::Error;
    type Future = BoxFuture<'static, io::Result<Self::Response>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, uri: Uri) -> Self::Future {
        let connector = self.clone();
        async move {
            let authority = uri.authority().ok_or(io::ErrorKind::InvalidInput)?;
            let socket = TcpStream::connect(authority.as_str()).await?;
            socket.set_nodelay(true)?;
            let stream = match connector {
                Self::Tls(tls) => tls.connect(authority.host(), socket).await,
                Self::Node(peers) => timeout(HANDSHAKE_TIMEOUT, peers.introduce(socket)).await?,
            };
            stream.map(TokioIo::new)
        }
        .boxed()
    }
}

impl Peers {
    /// A channel to a controller, which connects when it is used.
    pub fn channel(&self, endpoint: Endpoint) -> Channel {
        endpoint.connect_with_connector_lazy(Connector::Node(self.clone()))
    }

    /// The connections that prove themselves. A slow one holds up no other.
    pub fn incoming(&self, listener: TcpListener) -> BoxStream<'static, io::Result<Stream>> {
        let start = (self.clone(), listener, JoinSet::new());
        let admitted = stream::unfold(start, |(peers, listener, mut handshakes)| async move {
            let stream = next_admitted(&peers, &listener, &mut handshakes).await;
            Some((Ok(stream), (peers, listener, handshakes)))
        });
        admitted.boxed()
    }
}

async fn next_admitted(
    peers: &Peers,
    listener: &TcpListener,
    handshakes: &mut JoinSet<io::Result<Stream>>,
) -> Stream {
    loop {
        tokio::select! {
            Some(ended) = handshakes.join_next() => if let Ok(Ok(stream)) = ended {
                return stream;
            },
            accepted = listener.accept() => match accepted {
                Ok((socket, _)) if handshakes.len() < MAX_HANDSHAKES => {
                    let peers = peers.clone();
                    handshakes.spawn(async move {
                        timeout(HANDSHAKE_TIMEOUT, peers.admit(socket)).await?
                    });
                }
                Ok(_) => {}
                // Out of file descriptors, most likely, which passes.
                Err(_) => sleep(PAUSE_AFTER_ERROR).await,
            },
        }
    }
}
