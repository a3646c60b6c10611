//! Finding a broker that answers, and opening the stream to it.

use std::time::{Duration, SystemTime};

use gimbal_proto::address::Address;
use gimbal_proto::limits::MAX_FRAME_BYTES;
use gimbal_proto::v1::broker_client::BrokerClient;
use gimbal_proto::v1::{Answers, Calls, ClusterView, KEEP_ACCESS_POINT};
use gimbal_security::{AUTHORIZATION, Connector, DATE_TIME, Secret, Signed, check_key_name};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, timeout};
use tokio_stream::wrappers::ReceiverStream;
use tonic::Streaming;
use tonic::transport::Endpoint;

use crate::{Error, ErrorKind, Result, Tls};

/// A quiet broker is pinged after the first of these, and given up after both.
const PROBE_AFTER: Duration = Duration::from_millis(500);
const PROBE_TIMEOUT: Duration = Duration::from_secs(1);
const OPEN_TIMEOUT: Duration = Duration::from_millis(1500);
/// A broker that is still recovering its log accepts connections and stays silent.
const FIRST_LINK_PATIENCE: Duration = Duration::from_secs(5);
const PAUSE_BETWEEN_ROUNDS: Duration = Duration::from_millis(100);
const WINDOW_BYTES: u32 = 16 << 20;
const HTTP2_FRAME_BYTES: u32 = 1 << 20;

/// The addresses that a client may use.
pub(crate) struct Nodes {
    /// The given addresses, then the learnt ones.
    addresses: Vec<String>,
    given: usize,
    next: usize,
    dialer: Dialer,
}

impl Nodes {
    pub fn new(given: &[String], mut dialer: Dialer) -> Result<Self> {
        let invalid = |cause: &str| Error::new(ErrorKind::InvalidInput, cause);
        if given.is_empty() {
            return Err(invalid("no address was given; name a broker as host:port"));
        }
        let mut addresses = Vec::<Address>::new();
        for text in given {
            addresses.push(text.parse().map_err(|cause: String| invalid(&cause))?);
        }
        // A failover must not lead from a connection with TLS to one without.
        if addresses.iter().any(|address| address.uses_tls == Some(true)) {
            dialer.tls.get_or_insert_with(Tls::system_roots);
        }
        if dialer.tls.is_some() && addresses.iter().any(|it| it.uses_tls == Some(false)) {
            return Err(invalid("TLS is on, but an address starts with http://; write https://"));
        }
        let addresses = addresses.iter().map(Address::to_string).collect();
        Ok(Self { addresses, given: given.len(), next: 0, dialer })
    }

    pub fn learn(&mut self, view: &ClusterView) {
        let brokers: Vec<_> = view.replica_groups.iter().flat_map(|it| &it.brokers).collect();
        // A lone broker is already reached, and may advertise an address that means another
        // machine here, such as its loopback.
        if brokers.len() < 2 {
            return;
        }
        self.addresses.truncate(self.given);
        // An observer is at another site.
        for broker in brokers.into_iter().filter(|broker| !broker.observer) {
            if !self.addresses.contains(&broker.client_address) {
                self.addresses.push(broker.client_address.clone());
            }
        }
    }

    pub async fn first_link(&mut self, call_timeout: Duration) -> Result<Link> {
        let give_up_at = Instant::now() + FIRST_LINK_PATIENCE.min(call_timeout);
        loop {
            let started = Instant::now();
            let causes = match self.try_each().await {
                Ok(link) => return Ok(link),
                Err(refusal) if refusal.kind() == ErrorKind::Unauthenticated => {
                    return Err(refusal);
                }
                Err(causes) => causes,
            };
            let all_refused = started.elapsed() < PROBE_TIMEOUT;
            if all_refused || Instant::now() >= give_up_at {
                let advice = if causes.to_string().contains("certificate") {
                    "check that its certificate is valid and names this host, and that the client \
                     trusts its issuer (--tls-ca)"
                } else {
                    "check the address and that the broker runs"
                };
                let cause = format!("cannot reach a broker ({causes}); {advice}");
                return Err(Error::new(ErrorKind::Unavailable, cause));
            }
        }
    }

    /// Goes round the addresses, from the one after the last used, until one answers.
    /// It fails after a round in which one has refused the access key, and none has taken it.
    pub async fn next_link(&mut self) -> Result<Link> {
        loop {
            match self.try_each().await {
                Ok(link) => return Ok(link),
                Err(refusal) if refusal.kind() == ErrorKind::Unauthenticated => {
                    return Err(refusal);
                }
                Err(causes) => tracing::debug!("cannot reach a broker ({causes})"),
            }
            sleep(PAUSE_BETWEEN_ROUNDS).await;
        }
    }

    async fn try_each(&mut self) -> Result<Link> {
        let (mut causes, mut kind) = (Vec::new(), ErrorKind::Unavailable);
        for _ in 0..self.addresses.len() {
            let index = self.next % self.addresses.len();
            self.next = index + 1;
            let address = &self.addresses[index];
            match timeout(OPEN_TIMEOUT, self.dialer.open(address)).await {
                Ok(Ok(link)) => return Ok(link),
                Ok(Err(cause)) => {
                    if cause.kind() == ErrorKind::Unauthenticated {
                        kind = cause.kind();
                    }
                    causes.push(format!("{address}: {cause}"));
                }
                Err(_) => causes.push(format!("{address}: no answer")),
            }
        }
        Err(Error::new(kind, causes.join("; ")))
    }
}

/// An open Exchange stream.
pub(crate) struct Link {
    pub address: String,
    pub calls: mpsc::Sender<Calls>,
    pub answers: Streaming<Answers>,
    /// The brokers are behind a load balancer or NAT, so their own addresses are of no use.
    pub keeps_access_point: bool,
}

/// How a client introduces itself.
pub(crate) struct Dialer {
    client_id: String,
    credentials: Option<(String, Secret)>,
    tls: Option<Tls>,
}

impl Dialer {
    pub fn new(
        client_id: String,
        credentials: Option<(String, Secret)>,
        tls: Option<Tls>,
    ) -> Result<Self> {
        if let Some((key, secret)) = &credentials {
            check_key_name(key).map_err(|cause| Error::new(ErrorKind::InvalidInput, cause))?;
            if *secret == Secret::new("") {
                let cause = "the secret is empty; give the access key's";
                return Err(Error::new(ErrorKind::InvalidInput, cause));
            }
        }
        Ok(Self { client_id, credentials, tls })
    }

    fn headers(&self) -> Vec<(&'static str, String)> {
        let mut headers = vec![
            ("x-mq-client-id", self.client_id.clone()),
            ("x-mq-language", "GIMBAL".to_owned()),
            ("x-mq-client-version", env!("CARGO_PKG_VERSION").to_owned()),
        ];
        if let Some((key, secret)) = &self.credentials {
            let Signed { authorization, date_time } = Signed::new(key, secret, SystemTime::now());
            headers.extend([(AUTHORIZATION, authorization), (DATE_TIME, date_time)]);
        }
        headers
    }

    async fn open(&self, address: &str) -> Result<Link> {
        let unavailable = |cause: String| Error::new(ErrorKind::Unavailable, cause);
        let endpoint = Endpoint::from_shared(format!("http://{address}"))
            .map_err(|_| unavailable("not an address".into()))?
            .tcp_nodelay(true)
            .initial_stream_window_size(WINDOW_BYTES)
            .initial_connection_window_size(WINDOW_BYTES)
            .max_frame_size(HTTP2_FRAME_BYTES)
            .http2_keep_alive_interval(PROBE_AFTER)
            .keep_alive_timeout(PROBE_TIMEOUT)
            .keep_alive_while_idle(true);
        let channel = match &self.tls {
            Some(tls) => endpoint.connect_with_connector(Connector::Tls(tls.0.clone())).await,
            None => endpoint.connect().await,
        };
        let channel = channel.map_err(|error| unavailable(root_cause(&error)))?;
        // With room for one frame, calls gather into the next while this one is being written.
        let (calls, frames) = mpsc::channel(1);
        let mut request = tonic::Request::new(ReceiverStream::new(frames));
        for (name, value) in self.headers() {
            request.metadata_mut().insert(name, value.parse().expect("each is ASCII"));
        }
        let answers = BrokerClient::new(channel)
            .max_decoding_message_size(MAX_FRAME_BYTES)
            .exchange(request)
            .await
            .map_err(|status| match status.code() {
                tonic::Code::Unauthenticated => {
                    Error::new(ErrorKind::Unauthenticated, status.message())
                }
                tonic::Code::Unavailable => unavailable(describe(&status)),
                _ => unavailable(format!(
                    "not a broker's --listen port, or its broker is cut off from its cluster or \
                     waits for a recovery or an upgrade, and says so in its log: {}",
                    describe(&status)
                )),
            })?;
        let keeps_access_point = answers.metadata().contains_key(KEEP_ACCESS_POINT);
        let answers = answers.into_inner();
        Ok(Link { address: address.to_owned(), calls, answers, keeps_access_point })
    }
}

pub(crate) fn describe(status: &tonic::Status) -> String {
    match std::error::Error::source(status) {
        Some(source) => root_cause(source),
        None if status.message().is_empty() => status.code().description().to_owned(),
        None => status.message().to_owned(),
    }
}

fn root_cause(error: &dyn std::error::Error) -> String {
    error.source().map_or_else(|| error.to_string(), root_cause)
}
