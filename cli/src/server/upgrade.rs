//! What a node does while it waits for the nodes of an old release to stop.

use std::convert::Infallible;
use std::future::pending;
use std::os::fd::AsFd;
use std::time::Duration;

use anyhow::{Context, Result};
use futures_util::future::join_all;
use gimbal_gateway::{HttpConfig, HttpNode};
use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use super::stop_requested;
use crate::output;
use crate::signals::StopSignals;

const REMIND_EVERY: Duration = Duration::from_secs(10);
/// Longer than the controllers take to migrate and to elect their leader.
const HOLD_CLIENTS: Duration = Duration::from_secs(3);
const RETRY_AFTER: Duration = Duration::from_millis(50);

pub struct Waiting {
    /// The line with the node's addresses, until it has been printed.
    started: Option<String>,
    http: Option<HttpConfig>,
}

impl Waiting {
    pub fn new(started: String, http: Option<HttpConfig>) -> Self {
        Self { started: Some(started), http }
    }

    /// Runs `wait`, which says why it waits. Gives false if the node is told to stop first.
    pub async fn during(
        &mut self,
        signals: &mut StopSignals,
        wait: impl AsyncFnOnce(&watch::Sender<String>) -> Result<()>,
    ) -> Result<bool> {
        let (reason, reasons) = watch::channel(String::new());
        tokio::select! {
            outcome = wait(&reason) => outcome.map(|()| true),
            error = self.explain(reasons) => error.map(|never| match never {}),
            () = stop_requested(signals) => Ok(false),
        }
    }

    /// The node serves now.
    pub fn end(mut self) -> Result<()> {
        self.print_started()
    }

    async fn explain(&mut self, mut reasons: watch::Receiver<String>) -> Result<Infallible> {
        // The sender outlives this.
        _ = reasons.changed().await;
        self.print_started()?;
        let health = HttpNode::Waiting(reasons.clone());
        let http = self.http.take().map(|config| gimbal_gateway::serve_http(config, health));
        let serving = join_all(http);
        let logging = async {
            loop {
                tracing::warn!("{}", *reasons.borrow_and_update());
                _ = timeout(REMIND_EVERY, reasons.changed()).await;
            }
        };
        tokio::join!(serving, logging);
        pending().await
    }

    fn print_started(&mut self) -> Result<()> {
        self.started.take().map_or(Ok(()), |line| output::line(&line))
    }
}

/// The port stays bound when this is dropped.
pub fn share(listener: &TcpListener) -> Result<TcpListener> {
    let copy = listener.as_fd().try_clone_to_owned();
    copy.and_then(|it| TcpListener::from_std(it.into())).context("cannot share a port")
}

/// While old nodes run, whoever connects is sent away, and tries one of those. Once they are gone
/// there is no better node, and a client that is sent away only backs off. So connections then stay
/// in the ports' queues for a while, and are served as soon as the broker starts.
pub async fn keep_closed(
    ports: &[TcpListener],
    mut old_nodes_run: watch::Receiver<bool>,
) -> Infallible {
    loop {
        _ = timeout(HOLD_CLIENTS, old_nodes_run.wait_for(|run| *run)).await;
        tokio::select! {
            _ = join_all(ports.iter().map(turn_away)) => {}
            Ok(()) = old_nodes_run.changed() => {}
        }
    }
}

async fn turn_away(port: &TcpListener) {
    loop {
        if port.accept().await.is_err() {
            sleep(RETRY_AFTER).await;
        }
    }
}
