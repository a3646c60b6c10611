//! The protocols that a Gimbal broker serves. Client quirks stop here.

mod acceptor;
mod authority;
mod connection;
mod console;
mod exchange;
mod gate;
mod grpc;
mod http;
mod link;
mod load;
mod metrics;
mod presence;
mod rights;
mod rocketmq;

use std::sync::Arc;
use std::time::Duration;

use gimbal_broker::{Broker, Health};
use gimbal_proto::limits::{MAX_FRAME_BYTES, MAX_WAIT_MS};
use gimbal_proto::v1::KEEP_ACCESS_POINT;
use gimbal_security::{Access, ServerTls};
use hyper::header::HeaderValue;
use tokio::net::TcpListener;
use tokio::sync::Semaphore;

use crate::acceptor::Acceptor;
use crate::gate::Door;
use crate::grpc::{HttpRequest, HttpResponse};
pub use crate::http::{HttpConfig, HttpNode, Monitored, serve_http};
use crate::link::Link;
pub use crate::load::Limits;
use crate::load::Load;
pub use crate::metrics::Metric;
use crate::rocketmq::Clients;

/// What a node holds of RocketMQ requests that have not arrived in full, at least.
const MIN_READ_BUDGET_BYTES: usize = 2 * MAX_FRAME_BYTES;
/// How long a call is held when its client names no timeout.
const DEFAULT_HOLD: Duration = Duration::from_secs(3);
/// The longest wait for a message, and as long again for elections.
const MAX_HOLD: Duration = Duration::from_millis(2 * MAX_WAIT_MS as u64);

pub struct GatewayConfig {
    pub listener: TcpListener,
    /// Routes name the address that the client used: for load balancers, NAT and standalone.
    pub echo_access_point: bool,
    pub access: Access,
    pub tls: ServerTls,
    pub limits: Limits,
}

/// Serves RocketMQ's gRPC clients and Gimbal's SDK, with and without TLS, until it is dropped.
pub async fn serve(config: GatewayConfig, broker: Broker) {
    let GatewayConfig { listener, echo_access_point, access, tls, limits } = config;
    let mut health = broker.health();
    let port = Arc::new(Port {
        load: Arc::new(Load::new(broker.clone(), limits)),
        broker,
        echo_access_point,
        read_budget: Arc::new(Semaphore::new(limits.inflight_bytes.max(MIN_READ_BUDGET_BYTES))),
        clients: Clients::new(),
        access,
        tls,
    });
    let mut acceptor = Acceptor::new(listener, limits.connections);
    loop {
        let accepted = tokio::select! {
            socket = acceptor.accept() => Some(socket),
            Ok(()) = health.changed() => None,
        };
        // A client moves to another node only when its connection breaks.
        if *health.borrow_and_update() == Health::CutOff {
            acceptor.close_all();
        } else if let Some(socket) = accepted {
            acceptor.spawn(connection::serve(socket, port.clone()));
        }
    }
}

/// What all connections share.
struct Port {
    broker: Broker,
    echo_access_point: bool,
    read_budget: Arc<Semaphore>,
    clients: Clients,
    access: Access,
    tls: ServerTls,
    load: Arc<Load>,
}

/// What the calls of one connection have to work with.
#[derive(Clone)]
struct Gateway {
    broker: Broker,
    echo_access_point: bool,
    /// One permit is one byte.
    read_budget: Arc<Semaphore>,
    clients: Clients,
    link: Link,
    door: Arc<Door>,
}

impl Gateway {
    async fn answer(self, request: HttpRequest) -> HttpResponse {
        let uri = request.uri().clone();
        match uri.path().rsplit_once('/') {
            Some(("/apache.rocketmq.v2.MessagingService", method)) => {
                rocketmq::answer(self, method, request).await
            }
            Some(("/gimbal.v1.Broker", "Exchange")) => {
                let mut response = exchange::answer(&self.door, request);
                if self.echo_access_point {
                    response.headers_mut().insert(KEEP_ACCESS_POINT, HeaderValue::from(1));
                }
                response
            }
            _ => grpc::unknown_method(),
        }
    }
}
