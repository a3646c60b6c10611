//! The protocols that a Gimbal broker serves. Client quirks stop here.

mod acceptor;
mod authority;
mod connection;
mod exchange;
mod grpc;
mod http;
mod link;
mod presence;
mod rocketmq;
mod tls;

use std::sync::Arc;
use std::time::Duration;

use gimbal_broker::{Broker, Health};
use gimbal_proto::limits::MAX_WAIT_MS;
use gimbal_proto::v1::KEEP_ACCESS_POINT;
use hyper::header::HeaderValue;
use tokio::net::TcpListener;
use tokio::sync::Semaphore;

use crate::acceptor::Acceptor;
use crate::grpc::{HttpRequest, HttpResponse};
pub use crate::http::{Condition, serve_http};
use crate::link::Link;
use crate::rocketmq::Clients;
use crate::tls::Tls;

const MAX_CONNECTIONS: usize = 10_000;
/// What a node holds of RocketMQ requests that have not arrived in full.
const READ_BUDGET_BYTES: usize = 256 << 20;
/// How long a call is held when its client names no timeout.
const DEFAULT_HOLD: Duration = Duration::from_secs(3);
/// The longest wait for a message, and as long again for elections.
const MAX_HOLD: Duration = Duration::from_millis(2 * MAX_WAIT_MS as u64);

pub struct GatewayConfig {
    pub listener: TcpListener,
    /// Routes name the address that the client used: for load balancers, NAT and standalone.
    pub echo_access_point: bool,
}

/// Serves RocketMQ's gRPC clients and Gimbal's SDK, with and without TLS, until it is dropped.
pub async fn serve(config: GatewayConfig, broker: Broker) {
    let tls = Tls::self_signed();
    let mut health = broker.health();
    let read_budget = Arc::new(Semaphore::new(READ_BUDGET_BYTES));
    let gateway = Gateway {
        broker,
        echo_access_point: config.echo_access_point,
        read_budget,
        clients: Clients::new(),
        link: Link::default(),
    };
    let mut acceptor = Acceptor::new(config.listener, MAX_CONNECTIONS);
    loop {
        let accepted = tokio::select! {
            socket = acceptor.accept() => Some(socket),
            Ok(()) = health.changed() => None,
        };
        // A client moves to another node only when its connection breaks.
        if *health.borrow_and_update() == Health::CutOff {
            acceptor.close_all();
        } else if let Some(socket) = accepted {
            acceptor.spawn(connection::serve(socket, tls.clone(), gateway.clone()));
        }
    }
}

#[derive(Clone)]
struct Gateway {
    broker: Broker,
    echo_access_point: bool,
    /// One permit is one byte.
    read_budget: Arc<Semaphore>,
    clients: Clients,
    /// Each connection puts in its own.
    link: Link,
}

impl Gateway {
    async fn answer(self, request: HttpRequest) -> HttpResponse {
        let uri = request.uri().clone();
        match uri.path().rsplit_once('/') {
            Some(("/apache.rocketmq.v2.MessagingService", method)) => {
                rocketmq::answer(self, method, request).await
            }
            Some(("/gimbal.v1.Broker", "Exchange")) => {
                let mut response = exchange::answer(self.broker, request);
                if self.echo_access_point {
                    response.headers_mut().insert(KEEP_ACCESS_POINT, HeaderValue::from(1));
                }
                response
            }
            _ => grpc::unknown_method(),
        }
    }
}
