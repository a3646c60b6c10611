//! The operator's HTTP port: health checks, metrics and, on a broker, the console.

mod guard;
pub mod reply;

use std::convert::Infallible;
use std::future::pending;
use std::io;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bytes::Bytes;
use futures_util::future::BoxFuture;
use gimbal_broker::{Broker, Health};
use gimbal_proto::v1::ClusterView;
use gimbal_security::{Access, Alpn, ServerTls, Slot, Slots};
use http_body_util::{BodyExt, Collected};
use hyper::header::{ALLOW, AUTHORIZATION, HeaderMap, WWW_AUTHENTICATE};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, StatusCode};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Semaphore, watch};
use tokio::time::{Instant, timeout};

use self::reply::{Refusal, Response};
use crate::acceptor::Acceptor;
use crate::arrival::{Arrival, Inlet, Watch};
use crate::console::{Console, assets};
use crate::grpc::HttpRequest;
use crate::metrics::{self, Metric};

/// Replies of this size that are not read yet. A further one closes the connection of the oldest.
const MAX_LARGE_REPLIES: usize = 32;
const LARGE_REPLY_BYTES: usize = 256 << 10;
const MAX_HEAD_BYTES: usize = 64 << 10;
/// Others wait their turn.
const MAX_SCRAPES: usize = 4;
const IDLE_TIMEOUT: Duration = Duration::from_secs(10);
/// A connection is asked to end after this long, and cut after as long again: its client may have
/// stopped reading.
const LIFETIME: Duration = Duration::from_secs(120);

pub struct HttpConfig {
    pub listener: TcpListener,
    /// Not after the port was bound. Requests may have been waiting from then on.
    pub bound_at: Instant,
    /// DNS names that it answers to, besides those of the cluster's nodes.
    pub hosts: Vec<String>,
    /// A further one closes the one that has gone longest without a request, so that stalled ones
    /// never keep a health check out.
    pub connections: usize,
    pub access: Access,
    pub tls: ServerTls,
}

pub enum HttpNode {
    Broker {
        id: String,
        broker: Broker,
    },
    Controller {
        id: u64,
        state: ControllerState,
    },
    Relay(Box<dyn Monitored>),
    /// A broker or a controller that waits for an upgrade, with the reason.
    Waiting(watch::Receiver<String>),
}

/// A process beside the cluster that has only a health and some metrics.
pub trait Monitored: Send + Sync {
    fn trouble(&self) -> Option<String>;
    fn metrics(&self) -> BoxFuture<'_, Vec<(Metric, f64)>>;
}

/// Whether the controllers have a leader, and what this one knows.
pub type ControllerState = Arc<dyn Fn() -> (bool, Arc<ClusterView>) + Send + Sync>;

struct Port {
    hosts: Vec<String>,
    access: Access,
    tls: ServerTls,
    scrapes: Semaphore,
    large_replies: Slots,
    role: Role,
}

enum Role {
    Broker(Box<Console>),
    Controller(u64, ControllerState),
    Relay(Box<dyn Monitored>),
    Waiting(watch::Receiver<String>),
}

/// Serves until it is dropped.
pub async fn serve_http(config: HttpConfig, node: HttpNode) {
    let HttpConfig { listener, bound_at, hosts, connections, access, tls } = config;
    let role = match node {
        HttpNode::Broker { id, broker } => {
            Role::Broker(Box::new(Console::new(id, broker, access.clone())))
        }
        HttpNode::Controller { id, state } => Role::Controller(id, state),
        HttpNode::Relay(relay) => Role::Relay(relay),
        HttpNode::Waiting(reason) => Role::Waiting(reason),
    };
    let (scrapes, large_replies) = (Semaphore::new(MAX_SCRAPES), Slots::new(MAX_LARGE_REPLIES));
    let port = Arc::new(Port { hosts, access, tls, scrapes, large_replies, role });
    let (mut acceptor, slots) =
        (Acceptor::new(listener, bound_at, usize::MAX), Slots::new(connections));
    let mut console = pin!(async {
        match &port.role {
            Role::Broker(console) => console.run().await,
            Role::Controller(..) | Role::Relay(_) | Role::Waiting(_) => pending().await,
        }
    });
    loop {
        let (socket, watch) = tokio::select! {
            accepted = acceptor.accept() => accepted,
            () = &mut console => return,
        };
        let Some(slot) = slots.take().await.map(Arc::new) else { continue };
        let port = port.clone();
        acceptor.spawn(async move {
            if let Err(error) = slot.keep_after(port.serve(socket, watch, slot.clone())).await {
                tracing::debug!(%error, "an HTTP connection ended");
            }
        });
    }
}

impl Port {
    async fn serve(
        self: Arc<Self>,
        socket: TcpStream,
        mut watch: Watch,
        slot: Arc<Slot>,
    ) -> io::Result<()> {
        socket.set_nodelay(true)?;
        let stream =
            timeout(IDLE_TIMEOUT, watch.during(self.tls.accept(socket, Alpn::Http1))).await??;
        let lacks_tls = self.tls.is_lacking_in(&stream);
        let stream = Inlet::new(stream, watch);
        let (is_tls, intake) = (stream.is_tls(), stream.intake());
        let service = service_fn(move |request| {
            let (port, slot, arrival) = (self.clone(), slot.clone(), intake.latest());
            slot.note_use();
            async move {
                let answer = port.answer(request, is_tls, lacks_tls, arrival).await;
                let response = answer.unwrap_or_else(Refusal::into_response);
                Ok::<_, Infallible>(port.bound(response, &slot).await)
            }
        });
        let mut connection = pin!(
            http1::Builder::new()
                .timer(TokioTimer::new())
                .header_read_timeout(IDLE_TIMEOUT)
                .max_buf_size(MAX_HEAD_BYTES)
                .half_close(true)
                // Over TLS it would copy a body, and so free its slot before it has been written.
                .writev(true)
                .serve_connection(TokioIo::new(stream), service)
        );
        if let Ok(ended) = timeout(LIFETIME, connection.as_mut()).await {
            return ended.map_err(io::Error::other);
        }
        connection.as_mut().graceful_shutdown();
        timeout(LIFETIME, connection).await?.map_err(io::Error::other)
    }

    /// Has a large body hold a slot until it has been written.
    async fn bound(&self, response: Response, connection: &Slot) -> Response {
        struct Held {
            body: Bytes,
            _slot: Option<Slot>,
        }
        impl AsRef<[u8]> for Held {
            fn as_ref(&self) -> &[u8] {
                &self.body
            }
        }

        let (head, body) = response.into_parts();
        let Ok(mut body) = body.collect().await.map(Collected::to_bytes);
        if body.len() >= LARGE_REPLY_BYTES {
            let _slot = self.large_replies.take_beside(connection).await;
            body = Bytes::from_owner(Held { body, _slot });
        }
        Response::from_parts(head, body.into())
    }

    async fn answer(
        &self,
        request: HttpRequest,
        is_tls: bool,
        lacks_tls: bool,
        arrival: Arrival,
    ) -> Result<Response, Refusal> {
        let path = request.uri().path().to_owned();
        let route = path.strip_prefix("/api/");
        let (methods, is_allowed) = match route {
            Some(_) => ("POST", request.method() == Method::POST),
            None => ("GET, HEAD", matches!(*request.method(), Method::GET | Method::HEAD)),
        };
        if !is_allowed {
            let refusal = reply::text(StatusCode::METHOD_NOT_ALLOWED, format!("use {methods}"));
            return Ok(reply::with_header(refusal, ALLOW, methods));
        }
        if let "/healthz" | "/healthz/clients" = path.as_str() {
            return Ok(match self.role.trouble(path == "/healthz/clients") {
                None => reply::text(StatusCode::OK, self.role.good_health()),
                Some(reason) => reply::text(StatusCode::SERVICE_UNAVAILABLE, reason),
            });
        }

        if lacks_tls {
            return Err(Refusal::new(
                StatusCode::FORBIDDEN,
                "this node requires TLS; use https://, or behind a proxy that ends TLS, give the \
                 node --require-tls=false",
            ));
        }
        if let (Role::Waiting(reason), false) = (&self.role, path == "/metrics") {
            return Err(Refusal::new(StatusCode::SERVICE_UNAVAILABLE, reason.borrow().clone()));
        }
        if let Some(view) = self.role.view() {
            guard::check_host(request.headers(), &self.hosts, &view)?;
        }
        if path == "/metrics" {
            return Ok(self.metrics(request.headers()).await);
        }
        let Role::Broker(console) = &self.role else {
            let reason = "this port serves /healthz and /metrics; the console is on the brokers";
            return Err(Refusal::new(StatusCode::NOT_FOUND, reason));
        };
        if let Some(route) = route {
            guard::check_origin(request.headers(), &self.hosts)?;
            return console.answer(route, request, is_tls, arrival).await;
        }
        let reason = "no such page: this port serves the console at /, /metrics and /healthz";
        assets::at(&path).ok_or_else(|| Refusal::new(StatusCode::NOT_FOUND, reason))
    }

    async fn metrics(&self, headers: &HeaderMap) -> Response {
        let (key, secret) = basic_credentials(headers).unwrap_or_default();
        if let Err(denied) = self.access.monitor(&key, &secret) {
            let Refusal(status, reason) = denied.into();
            let reason = format!("{reason} (/metrics takes them by HTTP Basic authentication)");
            let challenge = "Basic realm=\"Gimbal metrics\"";
            return reply::with_header(reply::text(status, reason), WWW_AUTHENTICATE, challenge);
        }
        let _turn = self.scrapes.acquire().await;
        let text = match &self.role {
            Role::Broker(console) => metrics::of_broker(&console.id, &console.broker).await,
            Role::Controller(id, state) => {
                let (has_leader, view) = state();
                metrics::of_controller(*id, has_leader, &view)
            }
            Role::Relay(relay) => metrics::of_relay(relay.metrics().await),
            Role::Waiting(_) => metrics::of_waiting_node(),
        };
        reply::of(StatusCode::OK, "text/plain; version=0.0.4; charset=utf-8", text)
    }
}

impl Role {
    /// A restart or another node would not help with any of these, so the check still passes.
    fn good_health(&self) -> String {
        let ailments = match self {
            Self::Broker(console) => console.broker.ailments(),
            _ => Vec::new(),
        };
        if ailments.is_empty() {
            "ok".into()
        } else {
            format!("serving, but {}", ailments.join(", and "))
        }
    }

    /// A relay shows nothing but counts, so it answers to any name.
    fn view(&self) -> Option<Arc<ClusterView>> {
        match self {
            Self::Broker(console) => Some(console.broker.view()),
            Self::Controller(_, state) => Some(state().1),
            Self::Relay(_) | Self::Waiting(_) => None,
        }
    }

    /// Why a request would not be served now or, `for_clients`, why a load balancer should take
    /// clients elsewhere.
    fn trouble(&self, for_clients: bool) -> Option<String> {
        match self {
            Self::Broker(console) => trouble_of(&console.broker.health().borrow(), for_clients),
            Self::Relay(relay) => relay.trouble(),
            Self::Waiting(reason) => Some(reason.borrow().clone()),
            Self::Controller(..) if for_clients => {
                Some("this is a controller; clients connect to brokers".into())
            }
            Self::Controller(_, state) => {
                (!state().0).then(|| "the controllers have no leader".into())
            }
        }
    }
}

fn trouble_of(health: &Health, for_clients: bool) -> Option<String> {
    match health {
        Health::Serving => None,
        // Clients may stay through an election, since the node holds their requests.
        Health::Waiting(reason) => (!for_clients).then(|| reason.clone()),
        Health::CutOff(reason) => Some(reason.clone()),
    }
}

fn basic_credentials(headers: &HeaderMap) -> Option<(String, String)> {
    let (scheme, encoded) = headers.get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    let decoded = String::from_utf8(BASE64_STANDARD.decode(encoded.trim()).ok()?).ok()?;
    let (key, secret) = decoded.split_once(':').filter(|_| scheme.eq_ignore_ascii_case("basic"))?;
    Some((key.to_owned(), secret.to_owned()))
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    use super::*;

    #[tokio::test]
    async fn health_is_reported_with_its_reason() {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        let (set_leader, has_leader) = watch::channel(true);
        let (access, tls) = (Access::open(), ServerTls::self_signed());
        let state = Arc::new(move || (*has_leader.borrow(), Arc::<ClusterView>::default()));
        let config = HttpConfig {
            listener,
            bound_at: Instant::now(),
            hosts: Vec::new(),
            connections: 8,
            access,
            tls,
        };
        tokio::spawn(serve_http(config, HttpNode::Controller { id: 1, state }));
        let ask = async |line: &str| {
            let mut socket = TcpStream::connect(address).await.unwrap();
            socket.write_all(format!("{line} HTTP/1.0\r\n\r\n").as_bytes()).await.unwrap();
            let mut reply = String::new();
            socket.read_to_string(&mut reply).await.unwrap();
            let (head, body) = reply.split_once("\r\n\r\n").unwrap();
            format!("{} {body}", head.split(' ').nth(1).unwrap())
        };

        assert_eq!(ask("\0junk").await, "400 ");
        assert_eq!(ask("GET /healthz").await, "200 ok");
        assert_eq!(ask("POST /healthz").await, "405 use GET, HEAD");
        assert!(ask("GET /").await.starts_with("404"));
        assert!(ask("GET /healthz/clients").await.starts_with("503"));
        set_leader.send_replace(false);
        assert_eq!(ask("GET /healthz").await, "503 the controllers have no leader");
    }

    #[test]
    fn a_broker_keeps_its_clients_through_an_election() {
        let waiting = Health::Waiting("no master".to_owned());
        assert_eq!(trouble_of(&waiting, false).as_deref(), Some("no master"));
        assert_eq!(trouble_of(&waiting, true), None);
        assert!(trouble_of(&Health::CutOff("no controller".to_owned()), true).is_some());
    }
}
