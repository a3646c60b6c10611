//! The operator's HTTP port.

use std::convert::Infallible;
use std::future::ready;
use std::time::Duration;

use gimbal_broker::Health;
use hyper::header::{ALLOW, CACHE_CONTROL, CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Response, StatusCode};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::net::TcpListener;

use crate::acceptor::Acceptor;
use crate::grpc::HttpRequest;

const MAX_CONNECTIONS: usize = 256;
const IDLE_TIMEOUT: Duration = Duration::from_secs(10);

/// What a node says of itself. Each error is the reason.
#[derive(Clone)]
pub struct Condition {
    /// For `/healthz`: whether a request would be served now.
    pub serving: Result<(), String>,
    /// For `/healthz/clients`: whether a load balancer should leave clients here. An election does
    /// not change that, since the node holds their requests.
    pub takes_clients: Result<(), String>,
}

impl Condition {
    pub fn of_broker(health: &Health) -> Self {
        let cut_off = || Err("this broker reaches no master and no controller".to_owned());
        match health {
            Health::Serving => Self { serving: Ok(()), takes_clients: Ok(()) },
            Health::Waiting(reason) => Self { serving: Err(reason.clone()), takes_clients: Ok(()) },
            Health::CutOff => Self { serving: cut_off(), takes_clients: cut_off() },
        }
    }

    pub fn of_controller(has_leader: bool) -> Self {
        Self {
            serving: has_leader.then_some(()).ok_or("the controllers have no leader".to_owned()),
            takes_clients: Err("this is a controller; clients connect to brokers".to_owned()),
        }
    }
}

/// Serves the health checks until it is dropped: 200 and `ok`, or 503 and the reason.
pub async fn serve_http(
    listener: TcpListener,
    health: impl Fn() -> Condition + Clone + Send + Sync + 'static,
) {
    let mut acceptor = Acceptor::new(listener, MAX_CONNECTIONS);
    loop {
        let socket = acceptor.accept().await;
        let health = health.clone();
        let service =
            service_fn(move |request| ready(Ok::<_, Infallible>(answer(&request, &health))));
        let connection = http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(IDLE_TIMEOUT)
            .half_close(true)
            .serve_connection(TokioIo::new(socket), service);
        acceptor.spawn(async move {
            if let Err(error) = connection.await {
                tracing::debug!(%error, "an HTTP connection ended");
            }
        });
    }
}

fn answer(request: &HttpRequest, health: impl Fn() -> Condition) -> Response<String> {
    let verdict = match request.uri().path() {
        "/healthz" => Some(health().serving),
        "/healthz/clients" => Some(health().takes_clients),
        _ => None,
    };
    let (status, text) = match (verdict, request.method()) {
        (Some(Ok(())), &Method::GET | &Method::HEAD) => (StatusCode::OK, "ok".to_owned()),
        (Some(Err(reason)), &Method::GET | &Method::HEAD) => {
            (StatusCode::SERVICE_UNAVAILABLE, reason)
        }
        (Some(_), _) => (StatusCode::METHOD_NOT_ALLOWED, "use GET".to_owned()),
        (None, _) => (StatusCode::NOT_FOUND, "no such page: this port serves /healthz".to_owned()),
    };
    Response::builder()
        .status(status)
        .header(ALLOW, "GET, HEAD")
        .header(CACHE_CONTROL, "no-store")
        .header(CONTENT_TYPE, "text/plain; charset=utf-8")
        .header(X_CONTENT_TYPE_OPTIONS, "nosniff")
        .body(text)
        .expect("the headers are constants")
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};
    use tokio::net::TcpStream;
    use tokio::sync::watch;

    use super::*;

    #[tokio::test]
    async fn health_is_reported_with_its_reason() {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        let (set_health, health) = watch::channel(Health::Serving);
        tokio::spawn(serve_http(listener, move || Condition::of_broker(&health.borrow())));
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
        assert_eq!(ask("POST /healthz").await, "405 use GET");
        assert!(ask("GET /").await.starts_with("404"));
        set_health.send_replace(Health::Waiting("no master".to_owned()));
        assert_eq!(ask("GET /healthz").await, "503 no master");
        assert_eq!(ask("GET /healthz/clients").await, "200 ok");
        set_health.send_replace(Health::CutOff);
        assert!(ask("GET /healthz/clients").await.starts_with("503"));
    }
}
