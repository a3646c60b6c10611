//! A client's only way to the broker: who it is, whether it may, and whether there is room.

use std::future::ready;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::FutureExt;
use gimbal_broker::{Broker, Deadline, RefusedClient, Visit};
use gimbal_proto::limits::MAX_CLIENT_ID_BYTES;
use gimbal_proto::v1::{ChangeInvisible, ClientInfo, Code, Delivery, Failure, Reply, Request};
use gimbal_security::{AUTHORIZATION, Access, DATE_TIME, Denied, Identity, Need, Signed, Throttle};
use hyper::HeaderMap;
use tokio::sync::Semaphore;
use tokio::time::{Instant, timeout_at};

use crate::load::Load;
use crate::rights;
use crate::rocketmq::header;

/// Calls of one second have one signature, so a busy connection costs one HMAC a second.
const REMEMBERED_FOR: Duration = Duration::from_secs(2);
const MAX_REMEMBERED_BYTES: usize = 512;
/// Outlasts an election.
const GIVE_BACK_WITHIN: Duration = Duration::from_secs(30);
const MAX_LABEL_CHARS: usize = 32;
/// Of one connection. A few bytes ask for each, and it may take megabytes until it is read.
pub const MAX_REPORTS: usize = 8;

static UNAUTHENTICATED: Throttle = Throttle::new();
static FORBIDDEN: Throttle = Throttle::new();

/// What the calls of one connection share.
pub struct Door {
    pub broker: Broker,
    pub access: Access,
    pub load: Arc<Load>,
    pub visit: Arc<Visit>,
    pub is_tls: bool,
    /// TLS is required, and this connection is plain.
    pub lacks_tls: bool,
    pub last_proof: Mutex<Option<Proof>>,
    /// The SDK streams that it may still open.
    pub exchanges: Arc<Semaphore>,
    /// The reports that it may still have under way.
    pub reports: Semaphore,
}

pub struct Proof {
    signed: Signed,
    tolerance: Duration,
    at: Instant,
    identity: Identity,
}

/// A caller who has been let in.
#[derive(Clone)]
pub struct Gate {
    door: Arc<Door>,
    pub identity: Identity,
    /// Its number in the door's visit.
    listed: Option<usize>,
}

impl Door {
    /// Also gives the client's id. `tolerance` is how far its clock may be from this machine's.
    pub fn enter(
        self: &Arc<Self>,
        headers: &HeaderMap,
        tolerance: Duration,
    ) -> Result<(Gate, String), Failure> {
        let identity = self.identify(headers, tolerance).map_err(|denied| self.refuse(denied))?;
        let text = |name| String::from_utf8_lossy(header(headers, name));
        let mut client_id = text("x-mq-client-id").trim().to_owned();
        identity.qualify(&mut client_id);
        let label = |name| text(name).chars().take(MAX_LABEL_CHARS).collect();
        let describe = || ClientInfo {
            language: label("x-mq-language"),
            version: label("x-mq-client-version"),
            access_key: identity.key().unwrap_or_default().to_owned(),
            ..ClientInfo::default()
        };
        let fits = client_id.len() <= MAX_CLIENT_ID_BYTES;
        let listed = fits.then(|| self.visit.greet(&client_id, describe)).flatten();
        Ok((Gate { door: self.clone(), identity, listed }, client_id))
    }

    /// For a protocol with a signature of its own. `listed` is what [`Visit::greet`] gave.
    pub fn enter_as(
        self: &Arc<Self>,
        identify: impl FnOnce(&Access) -> Result<Identity, Denied>,
        listed: Option<usize>,
    ) -> Result<Gate, Failure> {
        let identity = self.check_tls().and_then(|()| identify(&self.access));
        let identity = identity.map_err(|denied| self.refuse(denied))?;
        Ok(Gate { door: self.clone(), identity, listed })
    }

    /// For a refusal that the client's library may keep from its application. What is not known is empty.
    pub fn report_refusal(&self, client_id: &str, group: &str, topic: &str, cause: &str) {
        let [client_id, group, topic, cause] = [client_id, group, topic, cause].map(str::to_owned);
        let host = self.visit.address().ip().to_string();
        self.broker.report_refusal(RefusedClient { group, topic, client_id, host, cause });
    }

    /// It checks no right.
    pub async fn report(
        self: Arc<Self>,
        request: Request,
        deadline: Deadline,
    ) -> Result<Reply, Failure> {
        let Ok(_turn) = timeout_at(deadline.at, self.reports.acquire()).await else {
            let cause = format!(
                "a connection has {MAX_REPORTS} reports under way at most; ask for fewer at once"
            );
            return Err(Failure::new(Code::Overloaded, cause));
        };
        self.broker.call(request, deadline).await
    }

    fn check_tls(&self) -> Result<(), Denied> {
        let cause = "this broker requires TLS; turn it on in the client (for `gimbal`, with --tls-ca \
                     or https://), or give the broker --require-tls=false";
        if self.lacks_tls { Err(Denied::Unauthenticated(cause.into())) } else { Ok(()) }
    }

    fn identify(&self, headers: &HeaderMap, tolerance: Duration) -> Result<Identity, Denied> {
        self.check_tls()?;
        if !self.access.is_on() {
            return Ok(Identity::default());
        }
        let text = |name| String::from_utf8_lossy(header(headers, name)).into_owned();
        let signed = Signed { authorization: text(AUTHORIZATION), date_time: text(DATE_TIME) };
        let mut last = self.last_proof.lock().expect("no holder of this lock panics");
        if let Some(proof) = &*last
            && (&proof.signed, proof.tolerance) == (&signed, tolerance)
            && proof.at.elapsed() < REMEMBERED_FOR
        {
            return proof.identity.check(Need::AnyKey).map(|()| proof.identity.clone());
        }
        let identity = self.access.identify(&signed, tolerance)?;
        if signed.authorization.len() + signed.date_time.len() <= MAX_REMEMBERED_BYTES {
            let (at, identity) = (Instant::now(), identity.clone());
            *last = Some(Proof { signed, tolerance, at, identity });
        }
        Ok(identity)
    }

    /// Logged, since several clients hide the reason from their applications.
    fn refuse(&self, denied: Denied) -> Failure {
        let (code, warnings) = match denied {
            Denied::Unauthenticated(_) => (Code::Unauthenticated, &UNAUTHENTICATED),
            Denied::Forbidden(_) => (Code::Forbidden, &FORBIDDEN),
        };
        if warnings.is_due() {
            tracing::warn!(address = %self.visit.address(), "refused a client: {denied}");
        }
        Failure::new(code, denied.to_string())
    }
}

impl Gate {
    pub fn check(&self, need: Need<'_>) -> Result<(), Failure> {
        self.identity.check(need).map_err(|denied| self.door.refuse(denied))
    }

    /// As [`Broker::call`].
    pub fn call(
        &self,
        request: Request,
        deadline: Deadline,
    ) -> impl Future<Output = Result<Reply, Failure>> + Send + use<> {
        let Door { broker, load, visit, .. } = &*self.door;
        let checked = self.check(rights::need(&request)).and_then(|()| check_in_time(deadline));
        let charge = match checked.and_then(|()| load.admit(&request)) {
            Ok(charge) => charge,
            Err(failure) => return ready(Err(failure)).left_future(),
        };
        match (self.listed, &request) {
            (Some(client), Request::Send(send)) => visit.note_send(client, &send.topic),
            (Some(client), Request::Receive(poll)) => visit.note_consumption(client, &poll.group),
            _ => {}
        }
        let poll = self.identity.key().and_then(|_| Poll::of(self, &request));
        let called = match is_report(&request) {
            true => self.door.clone().report(request, deadline).boxed().left_future(),
            false => broker.call(request, deadline).right_future(),
        };
        let finish = |reply: Result<Reply, Failure>| {
            drop(charge);
            match poll {
                Some(poll) => poll.release(reply?),
                None => reply,
            }
        };
        called.map(finish).right_future()
    }
}

/// A call that waits for messages. Its key may lose the right to them meanwhile.
struct Poll {
    gate: Gate,
    topic: String,
    /// Absent in a producer's wait for check-backs.
    group: Option<String>,
}

impl Poll {
    fn of(gate: &Gate, request: &Request) -> Option<Self> {
        let (topic, group) = match request {
            Request::Receive(receive) => (receive.topic.clone(), Some(receive.group.clone())),
            Request::PollChecks(poll) => (poll.topic.clone(), None),
            _ => return None,
        };
        Some(Self { gate: gate.clone(), topic, group })
    }

    /// What it may no longer have goes back to its group. An unreported check returns by itself.
    fn release(self, reply: Reply) -> Result<Reply, Failure> {
        let Self { gate, topic, group } = self;
        let need = match &group {
            Some(group) => Need::Consume { topic: &topic, group },
            None => Need::Send(&topic),
        };
        let Err(refusal) = gate.check(need) else { return Ok(reply) };
        if let (Reply::Received(received), Some(group)) = (reply, group) {
            for Delivery { receipt_handle, .. } in received.deliveries {
                let (topic, group) = (topic.clone(), group.clone());
                let back = ChangeInvisible { topic, group, receipt_handle, invisible_ms: 0 };
                let deadline = Deadline::after(GIVE_BACK_WITHIN);
                drop(gate.door.broker.call(Request::ChangeInvisible(back), deadline));
            }
        }
        Err(refusal)
    }
}

/// Whether the reply may be far larger than the request, though it takes nothing from a queue.
fn is_report(request: &Request) -> bool {
    matches!(
        request,
        Request::Status(_)
            | Request::ListClients(_)
            | Request::ListGroups(_)
            | Request::ListKeys(_)
            | Request::ListHotKeys(_)
            | Request::ListDeadLetters(_)
            | Request::ListTransactions(_)
            | Request::DescribeGroup(_)
            | Request::DescribeTopic(_)
            | Request::Measure(_)
            | Request::Find(_)
    )
}

/// Before any of a request is acted on, by a master, the controllers or this node.
pub fn check_in_time(deadline: Deadline) -> Result<(), Failure> {
    if Instant::now() < deadline.at {
        return Ok(());
    }
    let cause = "the request waited at this broker for too long, and had no effect; try again";
    Err(Failure::new(Code::Unavailable, cause))
}
