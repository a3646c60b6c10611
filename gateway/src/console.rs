//! What the console's pages ask of the broker that served them, under `/api/`.

pub mod assets;
mod history;
mod json;
mod session;

use std::sync::Mutex;
use std::time::Duration;

use gimbal_broker::{Broker, Deadline};
use gimbal_proto::v1::{Code, Failure, Request};
use gimbal_security::{Access, Throttle};
use http_body_util::{BodyExt, Limited};
use hyper::StatusCode;
use hyper::body::Incoming;
use hyper::header::{ORIGIN, SET_COOKIE};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::Semaphore;
use tokio::time::timeout;

use self::history::{History, Subject};
use self::session::{Session, Sessions};
use crate::arrival::Arrival;
use crate::gate::check_in_time;
use crate::grpc::HttpRequest;
use crate::http::reply::{self, Refusal, Response};
use crate::metrics::unix_ms;

const MAX_BODY_BYTES: usize = 64 << 10;
const BODY_TIMEOUT: Duration = Duration::from_secs(10);
/// Others wait their turn, which bounds the memory that replies take.
const MAX_CALLS: usize = 16;
/// Short, since a page should appear during an election too.
const LOOK_TIMEOUT: Duration = Duration::from_secs(3);
/// For changes, and for searches, which may read cold files.
const WORK_TIMEOUT: Duration = Duration::from_secs(15);

pub struct Console {
    pub id: String,
    pub broker: Broker,
    sessions: Sessions,
    history: Mutex<History>,
    turns: Semaphore,
}

#[derive(Deserialize)]
struct Login {
    access_key: String,
    secret: String,
}

impl Console {
    pub fn new(id: String, broker: Broker, access: Access) -> Self {
        let (sessions, turns) = (Sessions::new(access), Semaphore::new(MAX_CALLS));
        Self { id, broker, sessions, history: Mutex::default(), turns }
    }

    /// Never returns.
    pub async fn keep_history(&self) {
        history::keep(&self.history, &self.broker).await
    }

    pub async fn answer(
        &self,
        route: &str,
        request: HttpRequest,
        is_tls: bool,
        arrival: Arrival,
    ) -> Result<Response, Refusal> {
        let (head, body) = request.into_parts();
        let now_s = unix_ms() / 1000;
        // A proxy may have ended the TLS.
        let is_https =
            head.headers.get(ORIGIN).is_some_and(|it| it.as_bytes().starts_with(b"https:"));
        let set_cookie = |cookie: String| {
            let cookie = if is_tls || is_https { cookie + "; Secure" } else { cookie };
            reply::with_header(reply::json(&json!({})), SET_COOKIE, &cookie)
        };
        if route == "login" {
            // The parser's own error might quote the secret.
            let Login { access_key, secret } = Login::deserialize(read(body).await?)
                .map_err(|_| bad_request("give access_key and secret, as strings"))?;
            let cookie = self.sessions.begin(&access_key, &secret, now_s).inspect_err(|_| {
                static WARNINGS: Throttle = Throttle::new();
                if WARNINGS.is_due() {
                    tracing::warn!("refused a login to the console");
                }
            })?;
            tracing::info!(access_key, "an admin logged in to the console");
            return Ok(set_cookie(cookie));
        }

        let session = self.sessions.of(&head.headers, now_s)?;
        let body = read(body).await?;
        let answer = match route {
            "logout" => return Ok(set_cookie(self.sessions.end(session))),
            "session" => json!({ "broker": self.id, "access_key": key_of(&session) }),
            "history" => {
                let is_blank = body.as_object().is_some_and(|it| it.is_empty());
                let subject =
                    if is_blank { Ok(Subject::Cluster) } else { Subject::deserialize(body) };
                let subject = subject.map_err(bad_request)?;
                self.history.lock().expect("nothing panics under it").report(&subject)
            }
            "call" => self.call(&body, key_of(&session), arrival).await?,
            _ => return Err(Refusal::new(StatusCode::NOT_FOUND, "the console has no such route")),
        };
        Ok(reply::json(&answer))
    }

    async fn call(
        &self,
        call: &Value,
        access_key: Option<&str>,
        arrival: Arrival,
    ) -> Result<Value, Refusal> {
        let request = json::request_of(call).map_err(bad_request)?;
        let (wait, is_change) = match &request {
            Request::Status(_)
            | Request::Measure(_)
            | Request::ListGroups(_)
            | Request::ListClients(_)
            | Request::ListHotKeys(_)
            | Request::DescribeGroup(_)
            | Request::DescribeTopic(_) => (LOOK_TIMEOUT, false),
            Request::Find(_)
            | Request::ListKeys(_)
            | Request::ListDeadLetters(_)
            | Request::ListTransactions(_) => (WORK_TIMEOUT, false),
            Request::Reset(reset) => (WORK_TIMEOUT, !reset.preview),
            Request::Unpark(_)
            | Request::RemoveDeadLetters(_)
            | Request::EndTransaction(_)
            | Request::CheckAgain(_)
            | Request::DeleteTopic(_)
            | Request::DeleteGroup(_) => (WORK_TIMEOUT, true),
            _ => return Err(bad_request("the console does not make it; use the gimbal command")),
        };
        let _turn = self.turns.acquire().await;
        let deadline = if is_change { arrival.deadline(wait) } else { Deadline::after(wait) };
        check_in_time(deadline).map_err(refusal)?;
        if is_change {
            tracing::info!(access_key, %call, "the console asks for a change");
        }
        let reply = self.broker.call(request, deadline).await.map_err(refusal)?;
        Ok(json::of_reply(reply))
    }
}

fn key_of(session: &Option<Session>) -> Option<&str> {
    session.as_ref().map(|session| session.admin.key())
}

async fn read(body: Incoming) -> Result<Value, Refusal> {
    let read = timeout(BODY_TIMEOUT, Limited::new(body, MAX_BODY_BYTES).collect()).await;
    let read =
        read.map_err(|_| Refusal::new(StatusCode::REQUEST_TIMEOUT, "the body did not come"))?;
    let body = read.map_err(|_| {
        let reason = format!("the body is cut short, or over {} KiB", MAX_BODY_BYTES >> 10);
        Refusal::new(StatusCode::PAYLOAD_TOO_LARGE, reason)
    })?;
    serde_json::from_slice(&body.to_bytes()).map_err(bad_request)
}

fn bad_request(cause: impl std::fmt::Display) -> Refusal {
    Refusal::new(StatusCode::BAD_REQUEST, format!("this request is not understood: {cause}"))
}

fn refusal(failure: Failure) -> Refusal {
    let status = match failure.code() {
        Code::Unavailable | Code::OutcomeUnknown | Code::Overloaded => {
            StatusCode::SERVICE_UNAVAILABLE
        }
        Code::Internal | Code::Corrupt => StatusCode::INTERNAL_SERVER_ERROR,
        Code::TopicNotFound | Code::GroupNotFound => StatusCode::NOT_FOUND,
        Code::Changed => StatusCode::CONFLICT,
        _ => StatusCode::BAD_REQUEST,
    };
    Refusal(status, failure.message)
}
