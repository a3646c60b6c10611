use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use gimbal_proto::limits::MAX_FRAME_BYTES;
use gimbal_proto::v1::{Reply, Request};
use gimbal_security::Secret;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, TryAcquireError, mpsc, oneshot};
use tokio::time::Instant;

use crate::calls::{FIRST_CALL_ID, NewCall, waiting_time};
use crate::connection::{Command, Connection};
use crate::id::Ids;
use crate::link::{Dialer, Nodes};
use crate::member::{Members, farewell};
use crate::session::Batch;
use crate::{Error, ErrorKind, Result, Tls};

/// What unanswered calls may hold together.
const MAX_PENDING_BYTES: usize = 256 << 20;
/// Charged to each call for its bookkeeping, so that the number of calls is bounded too.
const CALL_OVERHEAD_BYTES: usize = 256;
const MAX_TIMEOUT: Duration = Duration::from_secs(24 * 60 * 60);

/// A connection to a cluster, which moves from broker to broker as they fail.
///
/// Clones are cheap and share the connection, as do the producers and consumers made from it. It
/// closes once all are dropped and every call is answered; before a program exits, await
/// [`close`](Self::close).
#[derive(Clone, Debug)]
pub struct Client(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    /// Bounded by `room`.
    commands: mpsc::UnboundedSender<Command>,
    room: Arc<Semaphore>,
    /// Locked until the call is queued, so that ids rise along the queue.
    next_call_id: Mutex<u64>,
    ids: Ids,
    id: String,
    members: Members,
    timeout: Duration,
    partial_lists: bool,
}

impl Client {
    /// Connects with the default settings. See [`ClientBuilder::connect`].
    pub async fn connect(addresses: impl IntoIterator<Item = impl Into<String>>) -> Result<Self> {
        Self::builder(addresses).connect().await
    }

    /// Starts the settings of a client. Each address is a broker's `host:port`; one is enough.
    /// It may also be a URL, where `https://` turns TLS on.
    pub fn builder(addresses: impl IntoIterator<Item = impl Into<String>>) -> ClientBuilder {
        ClientBuilder {
            addresses: addresses.into_iter().map(Into::into).collect(),
            timeout: Duration::from_secs(10),
            discovery: true,
            partial_lists: false,
            credentials: None,
            tls: None,
        }
    }

    /// Unique to this client and its clones. The ids of its consumers begin with it.
    pub fn id(&self) -> &str {
        &self.0.id
    }

    /// Takes this client's consumers out of their groups, ends waiting receives, and waits for
    /// every other call to be answered. Later calls, through clones too, fail as
    /// [`Closed`](ErrorKind::Closed). Shut push consumers down first, so that their work counts.
    ///
    /// After an error the client is closed all the same, and its consumers end within 30 s.
    pub async fn close(&self) -> Result<()> {
        let members = self.0.members.take_all().into_iter();
        let farewells: Vec<_> = members.map(|id| self.call_for_done(farewell(id))).collect();
        self.0.room.close();
        let _ = self.0.commands.send(Command::Close);
        self.0.commands.closed().await;
        for farewell in farewells {
            farewell.await?;
        }
        Ok(())
    }

    pub(crate) fn members(&self) -> &Members {
        &self.0.members
    }

    pub(crate) fn takes_partial_lists(&self) -> bool {
        self.0.partial_lists
    }

    pub(crate) fn new_id(&self) -> String {
        self.0.ids.next()
    }

    /// Queues the call before it returns, which is what keeps calls in order.
    pub(crate) fn call(
        &self,
        request: Request,
    ) -> impl Future<Output = Result<Reply>> + Send + use<> {
        self.call_in_order(Ok(request), Batch::default())
    }

    /// For a request that has no reply of its own.
    pub(crate) fn call_for_done(
        &self,
        request: Request,
    ) -> impl Future<Output = Result<()>> + Send + use<> {
        let reply = self.call(request);
        async {
            match reply.await? {
                Reply::Done(_) => Ok(()),
                _ => Err(Error::unreadable_answer()),
            }
        }
    }

    /// A send that is refused here holds back the later ones of its keys, like any that fails.
    pub(crate) fn call_in_order(
        &self,
        request: Result<Request>,
        batch: Batch,
    ) -> impl Future<Output = Result<Reply>> + Send + use<> {
        let is_poll = request.as_ref().is_ok_and(|request| waiting_time(request).is_some());
        let has_keys = !batch.keys.is_empty();
        let (id, outcome) = self.queue(request, batch);
        let commands = (is_poll || has_keys).then(|| self.0.commands.clone());
        let mut interest = Interest { id, is_poll, commands };
        async move {
            let outcome = outcome.await.unwrap_or_else(|_| {
                let cause = "this client was closed, or the Tokio runtime in which it connected has shut down";
                Err(Error::new(ErrorKind::OutcomeUnknown, cause))
            });
            if outcome.is_ok() {
                interest.commands = None;
            }
            drop(interest);
            outcome
        }
    }

    fn queue(
        &self,
        request: Result<Request>,
        batch: Batch,
    ) -> (u64, oneshot::Receiver<Result<Reply>>) {
        let (reply, outcome) = oneshot::channel();
        let admitted = request.and_then(|request| Ok((self.room_for(&request)?, request)));
        let now = Instant::now();
        let mut next_call_id = self.0.next_call_id.lock().expect("no holder of this lock panics");
        let id = *next_call_id;
        *next_call_id += 1;
        // If the connection's task is gone, the caller learns it from the dropped `reply`.
        match admitted {
            Ok((room, request)) => {
                let deadline = now + waiting_time(&request).unwrap_or_default() + self.0.timeout;
                let call = NewCall { request, batch, deadline, reply, room };
                let _ = self.0.commands.send(Command::Call(id, call));
            }
            Err(error) => {
                if !batch.keys.is_empty() {
                    let _ = self.0.commands.send(Command::Refused(id, batch, error.clone()));
                }
                let _ = reply.send(Err(error));
            }
        }
        (id, outcome)
    }

    fn room_for(&self, request: &Request) -> Result<OwnedSemaphorePermit> {
        let size = request.encoded_len() + CALL_OVERHEAD_BYTES;
        if size > MAX_FRAME_BYTES {
            let cause = format!("the call has {size} bytes, and the limit is {MAX_FRAME_BYTES}");
            return Err(Error::new(ErrorKind::InvalidInput, cause));
        }
        self.0.room.clone().try_acquire_many_owned(size as u32).map_err(|error| {
            if error == TryAcquireError::Closed {
                return Error::closed();
            }
            let mib = MAX_PENDING_BYTES >> 20;
            let cause = format!("this client has {mib} MiB of unanswered calls; await some first");
            Error::new(ErrorKind::Overloaded, cause)
        })
    }
}

/// Tells the connection when the application is done with a call that has not succeeded.
struct Interest {
    id: u64,
    is_poll: bool,
    /// Absent where that changes nothing.
    commands: Option<mpsc::UnboundedSender<Command>>,
}

impl Drop for Interest {
    fn drop(&mut self) {
        if let Some(commands) = &self.commands {
            let command = if self.is_poll { Command::Cancel } else { Command::Release };
            let _ = commands.send(command(self.id));
        }
    }
}

/// The settings of a [`Client`].
#[derive(Clone, Debug)]
#[must_use]
pub struct ClientBuilder {
    addresses: Vec<String>,
    timeout: Duration,
    discovery: bool,
    partial_lists: bool,
    credentials: Option<(String, Secret)>,
    tls: Option<Tls>,
}

impl ClientBuilder {
    /// Sets how long a call may take, failovers included: 10 s by default, a day at most. A receive
    /// gets its waiting time on top.
    pub fn with_timeout(self, timeout: Duration) -> Self {
        Self { timeout: timeout.min(MAX_TIMEOUT), ..self }
    }

    /// Sets whether the client also fails over to the addresses that the cluster's brokers
    /// advertise. It does by default; turn it off behind a load balancer.
    pub fn with_discovery(self, discovery: bool) -> Self {
        Self { discovery, ..self }
    }

    /// Sets whether lists of keys, dead letters and transactions do without a replica group that is
    /// down, and name it in their `missing`. By default they fail when they reach it.
    pub fn with_partial_lists(self, partial_lists: bool) -> Self {
        Self { partial_lists, ..self }
    }

    /// Signs with this access key. The secret itself is never sent.
    pub fn with_credentials(self, access_key: impl Into<String>, secret: impl AsRef<str>) -> Self {
        Self { credentials: Some((access_key.into(), Secret::new(secret.as_ref()))), ..self }
    }

    /// Encrypts every connection, and checks each broker's certificate.
    pub fn with_tls(self, tls: Tls) -> Self {
        Self { tls: Some(tls), ..self }
    }

    /// Connects to the first address that answers, and spawns the connection's task on the current
    /// Tokio runtime. If none answers it fails as [`Unavailable`](ErrorKind::Unavailable): at once
    /// if all refuse, and after about 5 s if some stay silent. If one answers that the access
    /// key is wrong, it fails as [`Unauthenticated`](ErrorKind::Unauthenticated).
    pub async fn connect(self) -> Result<Client> {
        let (ids, members) = (Ids::new(), Members::default());
        let id = format!("rust-{}-{}", std::process::id(), &ids.next()[2..22]);
        let dialer = Dialer::new(id.clone(), self.credentials, self.tls)?;
        let mut nodes = Nodes::new(&self.addresses, dialer)?;
        let link = nodes.first_link(self.timeout).await?;
        let (commands, inbox) = mpsc::unbounded_channel();
        let connection =
            Connection::new(inbox, nodes, members.clone(), self.discovery, self.timeout);
        tokio::spawn(connection.run(link));
        Ok(Client(Arc::new(Shared {
            commands,
            room: Arc::new(Semaphore::new(MAX_PENDING_BYTES)),
            next_call_id: FIRST_CALL_ID.into(),
            id,
            ids,
            members,
            timeout: self.timeout,
            partial_lists: self.partial_lists,
        })))
    }
}

pub(crate) fn millis(duration: Duration) -> u64 {
    duration.as_millis().try_into().unwrap_or(u64::MAX)
}

/// For a time that must not come early.
pub(crate) fn millis_rounded_up(duration: Duration) -> u64 {
    duration.as_nanos().div_ceil(1_000_000).try_into().unwrap_or(u64::MAX)
}

pub(crate) fn unix_ms(time: SystemTime) -> u64 {
    millis(time.duration_since(UNIX_EPOCH).unwrap_or_default())
}

pub(crate) fn from_unix_ms(unix_ms: u64) -> SystemTime {
    UNIX_EPOCH + Duration::from_millis(unix_ms)
}
