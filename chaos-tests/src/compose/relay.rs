//! Lets the test process reach a port that is published in the engine's network namespace.

use std::fs::File;
use std::net::SocketAddr;
use std::os::fd::AsFd;
use std::path::Path;
use std::thread;

use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};
use tokio::io::{self, copy_bidirectional};
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::Builder;
use tokio::sync::oneshot;

pub(super) struct Relay {
    pub address: SocketAddr,
    _stop_on_drop: oneshot::Sender<()>,
}

impl Relay {
    pub fn start(namespace: &Path, port: u16) -> Self {
        let namespace = File::open(namespace).expect("open the engine's network namespace");
        let listener = std::net::TcpListener::bind("127.0.0.1:0").expect("bind a port");
        listener.set_nonblocking(true).expect("set up a socket");
        let (address, (stop, stopped)) = (listener.local_addr().unwrap(), oneshot::channel());
        thread::spawn(move || {
            // The listener stays where it was made. This thread's new sockets are made over there.
            move_into_link_name_space(namespace.as_fd(), Some(LinkNameSpaceType::Network))
                .expect("enter the engine's network namespace");
            let runtime = Builder::new_current_thread().enable_io().build().expect("a runtime");
            runtime.spawn(async move {
                let listener = TcpListener::from_std(listener).expect("register a socket");
                while let Ok((client, _)) = listener.accept().await {
                    tokio::spawn(carry(client, port));
                }
            });
            let _ = runtime.block_on(stopped);
        });
        Self { address, _stop_on_drop: stop }
    }
}

async fn carry(mut client: TcpStream, port: u16) -> io::Result<()> {
    let mut server = TcpStream::connect(SocketAddr::from(([127, 0, 0, 1], port))).await?;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    copy_bidirectional(&mut client, &mut server).await.map(drop)
}
