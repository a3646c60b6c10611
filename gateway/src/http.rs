//! The operator's HTTP port.

use std::convert::Infallible;
use std::future::ready;
use std::time::Duration;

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

/// Serves `GET /healthz` until it is dropped: 200 and `ok`, or 503 and the reason.
pub async fn serve_http(
    listener: TcpListener,
    health: impl Fn() -> Result<(), String> + Clone + Send + Sync + 'static,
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

fn answer(request: &HttpRequest, health: impl Fn() -> Result<(), String>) -> Response<String> {
    let (status, text) = match (request.uri().path(), request.method()) {
        ("/healthz", &Method::GET | &Method::HEAD) => match health() {
            Ok(()) => (StatusCode::OK, "ok".to_owned()),
            Err(reason) => (StatusCode::SERVICE_UNAVAILABLE, reason),
        },
        ("/healthz", _) => (StatusCode::METHOD_NOT_ALLOWED, "use GET".to_owned()),
        _ => (StatusCode::NOT_FOUND, "no such page: this port serves /healthz".to_owned()),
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
        let (set_health, health) = watch::channel(Ok(()));
        tokio::spawn(serve_http(listener, move || health.borrow().clone()));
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
        set_health.send_replace(Err("no master".to_owned())).unwrap();
        assert_eq!(ask("GET /healthz").await, "503 no master");
    }
}
