//! `gimbal standalone`, `gimbal controller` and `gimbal broker`.
//!
//! Each prints one line on standard output, with the addresses it bound; logs go to standard error.

mod args;
mod check;
mod limits;
mod listen;
mod reach;
mod security;
mod upgrade;

use std::os::unix::process::CommandExt;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use gimbal_broker::{Broker, BrokerConfig, BrokerError, Health};
use gimbal_controller::{Controller, ControllerConfig, ControllerError};
use gimbal_gateway::{GatewayConfig, HttpConfig, HttpNode, RemotingConfig};
use gimbal_security::Peers;
use tokio::time::sleep;

pub use self::args::{BrokerArgs, ControllerArgs, LogFormat, StandaloneArgs};
use self::args::{GatewayArgs, NodeArgs};
pub use self::listen::Bound;
pub use self::security::PeerArgs;
use self::security::Security;
use self::upgrade::{Waiting, keep_closed, share};
use crate::descriptors::{Budget, Server};
use crate::settings::Setting;
use crate::signals::StopSignals;
use crate::{logging, output, private, recover};

pub async fn controller(args: ControllerArgs) -> Result<()> {
    let mut signals = prepare(&args.node)?;
    let security = args.load()?.warned();
    let budget = Server::Controller.budget()?;
    let ControllerArgs { id, mut peers, listen, node, .. } = args;
    let own = peers.get_mut(&id).expect("it was checked");
    let bound = match &listen {
        Some(address) => Bound::new(address, "--listen").await?,
        None => Bound::new(own, "--peers or --listen").await?,
    };
    if own.ends_with(":0") {
        *own = bound.advertised();
    }
    let http = bind(&node.http, "--http").await?;
    let addresses = format!("listen={}{}", bound.address, field("http", &http));

    let config = ControllerConfig {
        id,
        peers,
        listener: bound.listener,
        data_dir: node.data_dir.clone(),
        security: security.links().admitting(budget.nodes),
    };
    let started = format!("gimbal controller {id} started: {addresses}");
    let mut waiting = Waiting::new(started, shared_http(&http, &node, &security, budget)?);
    if let Some(upgrade) = gimbal_controller::Upgrade::of(&config).await.map_err(plain)? {
        let wait = async |reason: &_| {
            upgrade.wait(share(&config.listener)?, reason).await;
            Ok(())
        };
        if !waiting.during(&mut signals, wait).await? {
            return Ok(());
        }
    }
    let controller = Controller::start(config).await.map_err(plain)?;
    let observed = controller.clone();
    let state = Arc::new(move || (observed.has_leader(), observed.view()));
    serve_http(http, &node, security, budget, HttpNode::Controller { id, state });
    private::data_dir(&node.data_dir, private::CONTROLLER);
    waiting.end()?;

    tokio::select! {
        error = controller.failed() => Err(plain(error)),
        () = stop_requested(&mut signals) => controller.shutdown().await.map_err(plain),
    }
}

pub async fn broker(args: BrokerArgs, settings: &[Setting]) -> Result<()> {
    let mut signals = prepare(&args.node)?;
    let security = args.load()?.warned();
    let budget = args.budget()?;
    let BrokerArgs { id, gateway, node, .. } = args;
    let clients = Bound::new(&gateway.listen, "--listen").await?;
    let peers = Bound::new(&args.peer_listen, "--peer-listen").await?;
    let http = bind(&node.http, "--http").await?;
    let remoting = bind(&gateway.remoting, "--remoting").await?;
    let optional = field("http", &http) + &field("remoting", &remoting);
    let addresses = format!("listen={} peer-listen={}{optional}", clients.address, peers.address);

    let config = BrokerConfig {
        id: id.clone(),
        replica_group: args.replica_group,
        controllers: args.controllers.0,
        data_dir: node.data_dir.clone(),
        client_address: gateway.advertise.clone().unwrap_or_else(|| clients.advertised()),
        peer_address: args.peer_advertise.unwrap_or_else(|| peers.advertised()),
        remoting_address: remoting
            .as_ref()
            .map(|bound| gateway.remoting_advertise.clone().unwrap_or_else(|| bound.advertised())),
        security: security.links().admitting(budget.nodes),
        peer_listener: peers.listener,
        min_in_sync: args.min_in_sync,
        observer: args.observer,
        is_standalone: false,
        auto_create_topics: gateway.auto_create_topics,
        segment_bytes: gateway.segment_size,
        retention_age: gateway.retention,
        retention_bytes: gateway.retention_size,
        given_flags: given_flags(settings),
        transaction_checks: gateway.transactions.checks(),
    };
    let mut ports = vec![share(&clients.listener)?, share(&config.peer_listener)?];
    if let Some(remoting) = &remoting {
        ports.push(share(&remoting.listener)?);
    }
    let started = format!("gimbal broker {id} started: {addresses}");
    let mut waiting = Waiting::new(started, shared_http(&http, &node, &security, budget)?);
    if let Some(upgrade) = gimbal_broker::Upgrade::of(&config, cluster_of(&node.data_dir))? {
        let closed = keep_closed(&ports, upgrade.old_nodes_run());
        let wait = async |reason: &_| {
            tokio::select! {
                outcome = upgrade.wait(reason) => Ok(outcome?),
                never = closed => match never {},
            }
        };
        if !waiting.during(&mut signals, wait).await? {
            return Ok(());
        }
    }
    let broker = Broker::start(config).await?;
    serve_clients(clients, remoting, &gateway, &security, budget, &broker);
    serve_http(
        http,
        &node,
        security,
        budget,
        HttpNode::Broker { id: id.clone(), broker: broker.clone() },
    );
    private::data_dir(&node.data_dir, private::BROKER);
    waiting.end()?;

    tokio::select! {
        error = broker.failed() => match error {
            BrokerError::Displaced { .. } => Err(start_again(&error)),
            error => Err(error.into()),
        },
        () = stop_requested(&mut signals) => Ok(broker.shutdown().await?),
    }
}

/// In this very process, so that it needs no supervisor. Returns only if that fails.
fn start_again(reason: &BrokerError) -> anyhow::Error {
    tracing::warn!("{reason}; starting again");
    let mut words = std::env::args_os();
    let name = words.next().unwrap_or_default();
    let program = std::env::current_exe().unwrap_or_else(|_| name.clone().into());
    let cause = std::process::Command::new(program).arg0(name).args(words).exec();
    anyhow!("{reason}; start the broker again, as it cannot do that itself ({cause})")
}

pub async fn standalone(args: StandaloneArgs, settings: &[Setting]) -> Result<()> {
    let StandaloneArgs { gateway, node } = &args;
    let controller_dir = node.data_dir.join("controller");
    refuse_cluster_member(&node.data_dir, &controller_dir)?;
    let mut signals = prepare(node)?;
    let security = args.load()?.warned();
    let budget = args.budget()?;
    let clients = Bound::new(&gateway.listen, "--listen").await?;
    let http = bind(&node.http, "--http").await?;
    let remoting = bind(&gateway.remoting, "--remoting").await?;
    let internal = || Bound::new("127.0.0.1:0", "the loopback interface");
    let (peers, control) = (internal().await?, internal().await?);
    let optional = field("http", &http) + &field("remoting", &remoting);
    let addresses = format!("listen={}{optional}", clients.address);

    // The broker goes first: it checks whose directory this is before anything is added to it.
    // Its lock also shows that no node of an old release runs, so neither waits to migrate.
    let broker = Broker::start(BrokerConfig {
        id: "b1".to_owned(),
        replica_group: "g1".to_owned(),
        controllers: vec![control.address.to_string()],
        data_dir: node.data_dir.clone(),
        client_address: gateway.advertise.clone().unwrap_or_else(|| clients.advertised()),
        peer_address: peers.address.to_string(),
        remoting_address: None,
        security: security.links().admitting(budget.nodes),
        peer_listener: peers.listener,
        min_in_sync: 1,
        observer: false,
        is_standalone: true,
        auto_create_topics: gateway.auto_create_topics,
        segment_bytes: gateway.segment_size,
        retention_age: gateway.retention,
        retention_bytes: gateway.retention_size,
        // The log of a cluster's backup asks for more replicas than there can be.
        given_flags: [given_flags(settings), vec!["min-in-sync".to_owned()]].concat(),
        transaction_checks: gateway.transactions.checks(),
    })
    .await?;
    let (links, controller_address) = (security.links(), control.address.to_string());
    let config = ControllerConfig {
        id: 1,
        peers: [(1, controller_address.clone())].into(),
        listener: control.listener,
        data_dir: controller_dir.clone(),
        security: security.peers.clone().admitting(budget.nodes),
    };
    let controller = match Controller::start(config).await {
        Ok(controller) => controller,
        Err(error) => {
            broker.shutdown().await.map_err(plain)?;
            let ControllerError::Damaged { cause, .. } = error else { return Err(plain(error)) };
            bail!(
                "{} is damaged ({cause}); it holds no message, so empty that one folder and start \
                 again, and it is rebuilt from the log",
                controller_dir.display()
            );
        }
    };
    serve_clients(clients, remoting, gateway, &security, budget, &broker);
    serve_http(
        http,
        node,
        security,
        budget,
        HttpNode::Broker { id: "b1".into(), broker: broker.clone() },
    );
    private::data_dir(&node.data_dir, &[private::BROKER, &["controller"]].concat());

    let mut health = broker.health();
    tokio::spawn(async move {
        if health.wait_for(|health| *health == Health::Serving).await.is_ok() {
            let _ = output::line(&format!("gimbal standalone is ready: {addresses}"));
        }
    });

    let outcome = tokio::select! {
        error = broker.failed() => return Err(error.into()),
        error = controller.failed() => Err(plain(error)),
        reason = rebuild_if_empty(&broker, &controller, &links, &controller_address) => Err(anyhow!(
            "{} does not fit the log beside it. The broker waits, since {reason}; leave an empty \
             folder in its place, and the next start rebuilds it from the log",
            controller_dir.display()
        )),
        () = stop_requested(&mut signals) => Ok(()),
    };
    let broker_stopped = broker.shutdown().await;
    outcome?;
    broker_stopped?;
    controller.shutdown().await.map_err(plain)
}

/// A standalone's log is the only copy, so an empty controller has no other to choose. Returns
/// only if the controller is not empty, with why the broker cannot join it.
async fn rebuild_if_empty(
    broker: &Broker,
    controller: &Controller,
    links: &Peers,
    address: &str,
) -> String {
    loop {
        sleep(Duration::from_millis(500)).await;
        if *broker.health().borrow() == Health::Serving {
            return std::future::pending().await;
        }
        let view = controller.view();
        let Some(waiting) = view.waiting_brokers.first() else { continue };
        if view.replica_groups.iter().any(|group| group.epoch > 0) {
            return waiting.reason.clone();
        }
        match recover::lone_broker(links, address.to_owned(), "b1").await {
            Ok(()) => tracing::warn!("the controller was empty, and is rebuilt from the log"),
            Err(error) => tracing::warn!("cannot rebuild the controller yet: {error}"),
        }
    }
}

fn given_flags(settings: &[Setting]) -> Vec<String> {
    settings.iter().filter(|it| it.place.is_some()).map(|it| it.name.clone()).collect()
}

/// A copy of one broker's log must not be served beside its cluster by mistake.
fn refuse_cluster_member(data_dir: &Path, controller_dir: &Path) -> Result<()> {
    if cluster_of(data_dir) != 0 && !controller_dir.exists() {
        bail!(
            "{} belongs to a broker of a cluster: run `gimbal broker` on it, or choose another \
             --data-dir. If it is a standalone's, or was restored from a backup of one, create the \
             empty folder {}, and start again",
            data_dir.display(),
            controller_dir.display()
        );
    }
    let identity = identity_of(data_dir);
    let names = [&identity["broker"], &identity["replica_group"]];
    if cluster_of(data_dir) != 0 && names != ["b1", "g1"] {
        bail!(
            "{} belongs to broker {} of replica group {}, and a standalone is b1 of g1; restore a \
             backup of g1 with --id b1, or run `gimbal broker` on it",
            data_dir.display(),
            names[0],
            names[1]
        );
    }
    Ok(())
}

/// Null if the file cannot be read, of which the broker says why.
fn identity_of(data_dir: &Path) -> serde_json::Value {
    let file = std::fs::read(data_dir.join("broker.json")).unwrap_or_default();
    serde_json::from_slice(&file).unwrap_or_default()
}

/// 0 if the broker has joined none.
fn cluster_of(data_dir: &Path) -> u64 {
    identity_of(data_dir)["cluster_id"].as_u64().unwrap_or(0)
}

/// These errors already spell out their sources.
fn plain(error: impl std::fmt::Display) -> anyhow::Error {
    anyhow!("{error}")
}

fn serve_clients(
    port: Bound,
    remoting: Option<Bound>,
    gateway: &GatewayArgs,
    security: &Security,
    budget: Budget,
    broker: &Broker,
) {
    let config = GatewayConfig {
        listener: port.listener,
        bound_at: remoting.as_ref().map_or(port.at, |other| other.at.min(port.at)),
        remoting: remoting.map(|bound| {
            let name = bound.by_name().filter(|_| !gateway.echo_access_point);
            let advertised = gateway.remoting_advertise.clone().or(name);
            RemotingConfig { listener: bound.listener, advertised }
        }),
        echo_access_point: gateway.echo_access_point,
        access: security.access.clone(),
        tls: security.tls.clone(),
        limits: gateway.limits.limits(budget.clients),
    };
    tokio::spawn(gimbal_gateway::serve(config, broker.clone()));
}

fn serve_http(
    port: Option<Bound>,
    args: &NodeArgs,
    security: Security,
    budget: Budget,
    node: HttpNode,
) {
    if let Some(Bound { listener, at: bound_at, .. }) = port {
        let (hosts, Security { access, tls, .. }) = (args.all_http_hosts(), security);
        tokio::spawn(gimbal_gateway::serve_http(
            HttpConfig { listener, bound_at, hosts, connections: budget.http, access, tls },
            node,
        ));
    }
}

fn shared_http(
    port: &Option<Bound>,
    args: &NodeArgs,
    security: &Security,
    budget: Budget,
) -> Result<Option<HttpConfig>> {
    let Some(port) = port else { return Ok(None) };
    Ok(Some(HttpConfig {
        bound_at: port.at,
        listener: share(&port.listener)?,
        hosts: args.all_http_hosts(),
        connections: budget.http,
        access: security.access.clone(),
        tls: security.tls.clone(),
    }))
}

async fn bind(address: &Option<String>, flag: &str) -> Result<Option<Bound>> {
    match address {
        Some(address) => Bound::new(address, flag).await.map(Some),
        None => Ok(None),
    }
}

fn field(name: &str, port: &Option<Bound>) -> String {
    port.as_ref().map(|port| format!(" {name}={}", port.address)).unwrap_or_default()
}

async fn stop_requested(signals: &mut StopSignals) {
    signals.received().await;
    tracing::info!("stopping");
}

fn prepare(node: &NodeArgs) -> Result<StopSignals> {
    logging::start(node.log_level, node.log_format);
    private::by_default();
    StopSignals::catch()
}
