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
use tokio::time::{sleep, timeout};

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
/// Between attempts to tell the controllers of a logout.
const LOGOUT_RETRY: Duration = Duration::from_secs(1);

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

    /// Its work between requests. Never returns.
    pub async fn run(&self) {
        let retrying = async {
            loop {
                sleep(LOGOUT_RETRY).await;
                _ = self.spread_logouts().await;
            }
        };
        tokio::join!(history::keep(&self.history, &self.broker), retrying);
    }

    async fn spread_logouts(&self) -> Result<(), Failure> {
        let deadline = Deadline::after(LOOK_TIMEOUT);
        for session in self.sessions.ended_only_here(&self.broker.view()) {
            self.broker.end_session(session, deadline).await?;
        }
        Ok(())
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
        let set_cookie = |cookie: String, answer: Value| {
            let cookie = if is_tls || is_https { cookie + "; Secure" } else { cookie };
            reply::with_header(reply::json(&answer), SET_COOKIE, &cookie)
        };
        let mut view = self.broker.view();
        // A broker that has just started should not refuse a session that it is about to know.
        if view.cluster_id == 0 && self.sessions.of(&head.headers, &view, now_s).is_err() {
            self.broker.refresh_view(Deadline::after(LOOK_TIMEOUT)).await;
            view = self.broker.view();
        }
        if route == "login" {
            // The parser's own error might quote the secret.
            let Login { access_key, secret } = Login::deserialize(read(body).await?)
                .map_err(|_| bad_request("give access_key and secret, as strings"))?;
            let cookie =
                self.sessions.begin(&access_key, &secret, &view, now_s).inspect_err(|_| {
                    static WARNINGS: Throttle = Throttle::new();
                    if WARNINGS.is_due() {
                        tracing::warn!("refused a login to the console");
                    }
                })?;
            tracing::info!(access_key, "an admin logged in to the console");
            return Ok(set_cookie(cookie, json!({})));
        }

        let session = self.sessions.of(&head.headers, &view, now_s)?;
        let body = read(body).await?;
        let answer = match route {
            "logout" => {
                let Some(session) = session else { return Ok(reply::json(&json!({}))) };
                let cookie = self.sessions.end(&session, &view);
                tracing::info!(
                    access_key = session.admin.key(),
                    "an admin logged out of the console"
                );
                let problem = self.spread_logouts().await.err().map(|failure| {
                    format!(
                        "this browser is logged out, but the other brokers could not be told, and \
                         would accept a copy of its cookie. This broker keeps trying while it \
                         runs. The cause: {failure}"
                    )
                });
                return Ok(set_cookie(cookie, json!({ "problem": problem })));
            }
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
            Request::Unpark(unpark) if unpark.seen == 0 => return Err(unseen()),
            Request::RemoveDeadLetters(remove) if remove.seen.is_empty() => return Err(unseen()),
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

/// A page that was loaded from an older broker would act on whatever is there now.
fn unseen() -> Refusal {
    bad_request("it does not name what was shown, in `seen`; reload the page")
}

fn refusal(failure: Failure) -> Refusal {
    let status = match failure.code() {
        Code::Unavailable | Code::OutcomeUnknown | Code::Overloaded => {
            StatusCode::SERVICE_UNAVAILABLE
        }
        Code::Internal | Code::Corrupt => StatusCode::INTERNAL_SERVER_ERROR,
        Code::TopicNotFound | Code::GroupNotFound => StatusCode::NOT_FOUND,
        Code::Changed | Code::KeyNotParked | Code::AlreadyDecided => StatusCode::CONFLICT,
        _ => StatusCode::BAD_REQUEST,
    };
    Refusal(status, failure.message)
}
