use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use gimbal_delivery::{Retention, Settings};
use gimbal_proto::v1::change_request::Change;
use gimbal_proto::v1::{
    ClusterView, ConsoleSession, ConsumerGroup, Failure, GroupSetting, Registration, Reply,
    Request, Topic,
};
use gimbal_security::Peers;
use gimbal_store::{MAX_SEGMENT_BYTES, OsDisk, Owner, Store, StoreError};
use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio::task::JoinSet;

use crate::Deadline;
use crate::calls::classic::Classic;
use crate::calls::{Calls, check_name, group_definition};
use crate::clock::unix_ms;
use crate::cluster::Cluster;
use crate::health::{self, Health};
use crate::losses;
use crate::peer::Local;
use crate::replica::Replica;
use crate::roster::Roster;
use crate::router::Routers;
use crate::salvage;
use crate::writer::Writer;

pub const DEFAULT_SEGMENT_BYTES: u64 = 64 << 20;
const MIN_SEGMENT_BYTES: u64 = 64 << 10;
#[cfg(any(test, feature = "simulation"))]
pub(crate) const FOR_EVER: Retention = Retention { age_ms: u64::MAX, bytes: None };
pub const MIN_RETENTION: Duration = Duration::from_secs(1);
pub const MIN_RETENTION_BYTES: u64 = 4 << 20;
const CHECK_WAITS: RangeInclusive<Duration> =
    Duration::from_millis(100)..=Duration::from_secs(24 * 60 * 60);
const MAX_NODE_NAME_BYTES: usize = 64;

/// A cheap handle to a running broker.
#[derive(Clone)]
pub struct Broker(Arc<Parts>);

struct Parts {
    calls: Arc<Calls>,
    cluster: Cluster,
    writer: Writer,
    roster: Roster,
    health: watch::Receiver<Health>,
    strandings: watch::Sender<()>,
    failure: watch::Sender<Option<BrokerError>>,
    /// They end when this is dropped.
    _tasks: JoinSet<()>,
}

pub struct BrokerConfig {
    pub id: String,
    pub replica_group: String,
    /// Each is host:port.
    pub controllers: Vec<String>,
    pub data_dir: PathBuf,
    pub peer_listener: TcpListener,
    /// Where clients and other brokers reach this one, as host:port.
    pub client_address: String,
    pub peer_address: String,
    /// Likewise for classic clients, if it serves them.
    pub remoting_address: Option<String>,
    /// For its links to controllers and other brokers.
    pub security: Peers,
    pub min_in_sync: u32,
    /// It follows the log, and never joins the sync set.
    pub observer: bool,
    /// No other broker can ever have its log, so it salvages what it could otherwise copy.
    pub is_standalone: bool,
    pub auto_create_topics: bool,
    /// 64 KiB to 1 GiB.
    pub segment_bytes: u64,
    pub transaction_checks: TransactionChecks,
    /// A segment expires at this age, or to keep the log within this size.
    pub retention_age: Duration,
    pub retention_bytes: Option<u64>,
    /// The names of the flags that were given. Only those can shorten a replica group's setting.
    pub given_flags: Vec<String>,
}

/// When a master asks a producer about an undecided transaction.
#[derive(Clone, Copy, Debug)]
pub struct TransactionChecks {
    pub first_after: Duration,
    pub interval: Duration,
    /// Only those that reached a producer count.
    pub max: u32,
}

impl Default for TransactionChecks {
    fn default() -> Self {
        Self { first_after: Duration::from_secs(6), interval: Duration::from_secs(30), max: 15 }
    }
}

impl TransactionChecks {
    pub(crate) fn into_settings(self, retention: Retention) -> Settings {
        Settings {
            default_policy: group_definition(&ConsumerGroup::default()).policy,
            first_check_ms: self.first_after.as_millis() as u64,
            check_interval_ms: self.interval.as_millis() as u64,
            max_checks: self.max,
            expiry_effort: 1 << 18,
            retention,
        }
    }
}

#[derive(Clone, Debug, thiserror::Error)]
pub enum BrokerError {
    #[error("{0}")]
    Stopped(String),
    /// It is to be started again, and is then empty.
    #[error(
        "a recovery has chosen another broker's log, so this one's is set aside in {folder} of \
         the data directory"
    )]
    Displaced { folder: String },
}

impl Broker {
    /// Opens and recovers the data directory, then joins the cluster in the background. It migrates
    /// a directory of version 1 at once, so where old nodes may run, [`crate::Upgrade`] comes first.
    pub async fn start(config: BrokerConfig) -> Result<Self, BrokerError> {
        config.check().map_err(BrokerError::Stopped)?;
        let cluster =
            Cluster::new(&config.controllers, config.data_dir.clone(), config.security.clone())?;
        let data_dir = config.data_dir.clone();
        let in_data_dir = move |error: StoreError| {
            BrokerError::Stopped(format!(
                "cannot use the data directory {}: {error}",
                data_dir.display()
            ))
        };
        let replica = config.open_replica().await.map_err(&in_data_dir)?;
        let registration = config.registration(&replica);
        let local = Arc::new(Local {
            node: replica.node().clone(),
            replica_group: config.replica_group,
            security: config.security,
            roster: Roster::new(config.id),
        });

        let failure = watch::Sender::new(None);
        let on_disk_error = {
            let failure = failure.clone();
            move |error| fail(&failure, in_data_dir(error))
        };
        let writer = Writer::start(
            replica,
            local.clone(),
            config.peer_listener,
            cluster.views(),
            on_disk_error,
        )
        .map_err(|error| {
            BrokerError::Stopped(format!("cannot start the writer thread: {error}"))
        })?;
        let routers = Routers::new(local.clone(), cluster.views(), writer.clone());
        let (health_sender, health) = watch::channel(Health::Waiting("it is starting".into()));

        let mut tasks = JoinSet::new();
        let trouble = routers.of(&local.replica_group).trouble();
        let strandings = watch::Sender::default();
        tasks.spawn(health::track(trouble, cluster.clone(), health_sender, strandings.clone()));
        tasks.spawn(cluster.keep_bearings(local.replica_group.clone()));
        tasks.spawn(cluster.clone().keep_heartbeat_file(
            config.data_dir,
            local.node.clone(),
            local.replica_group.clone(),
            writer.status(),
        ));
        tasks.spawn(cluster.clone().propose(local.replica_group.clone(), writer.status()));
        let (attachment, refused) =
            (cluster.clone().attach(registration, writer.clone()), failure.clone());
        tasks.spawn(async move { fail(&refused, attachment.await) });

        let calls = Arc::new(Calls::new(cluster.clone(), routers, config.auto_create_topics));
        tasks.spawn(calls.clone().keep_routers_connected());
        Ok(Self(Arc::new(Parts {
            calls,
            cluster,
            writer,
            roster: local.roster.clone(),
            health,
            strandings,
            failure,
            _tasks: tasks,
        })))
    }

    /// Checks the request, forwards it to the master, and holds and repeats it through elections.
    /// It answers by `deadline`, and never with `Reply::Failure`.
    ///
    /// The request is queued before this returns, so sends keep the order of their calls.
    /// Dropping the future cancels a waiting receive.
    pub fn call(
        &self,
        request: Request,
        deadline: Deadline,
    ) -> impl Future<Output = Result<Reply, Failure>> + Send + 'static + use<> {
        self.0.calls.start(request, deadline)
    }

    /// Checks the name and finds the topic; creates it where topics are made on first use.
    pub async fn topic(&self, name: &str, deadline: Deadline) -> Result<Topic, Failure> {
        self.0.calls.topic(name, deadline).await
    }

    /// Creates nothing. `None` if the topic does not exist, but its first use would create it.
    pub async fn find_topic(
        &self,
        name: &str,
        deadline: Deadline,
    ) -> Result<Option<Topic>, Failure> {
        self.0.calls.find_topic(name, deadline).await
    }

    /// For a refusal that the client's library may keep from its application.
    pub fn report_refusal(&self, client: crate::RefusedClient) {
        self.0.calls.report_refusal(client);
    }

    pub fn classic(&self) -> Classic {
        Classic::new(self.0.calls.clone())
    }

    /// The newest view that this node has; empty until it first reaches a controller.
    pub fn view(&self) -> Arc<ClusterView> {
        self.0.cluster.view()
    }

    /// Brings the view up to date, if the controllers answer in time.
    pub async fn refresh_view(&self, deadline: Deadline) {
        self.0.cluster.refresh(deadline).await;
    }

    /// Has the controllers tell every broker, in its view, of a logout from the console.
    pub async fn end_session(
        &self,
        session: ConsoleSession,
        deadline: Deadline,
    ) -> Result<(), Failure> {
        self.0.cluster.change(Change::EndSession(session), deadline).await
    }

    pub fn roster(&self) -> &Roster {
        &self.0.roster
    }

    /// What ails this broker's own replica, though it may serve.
    pub fn ailments(&self) -> Vec<String> {
        losses::ailments(&self.0.writer.status().borrow().status, unix_ms())
    }

    pub fn health(&self) -> watch::Receiver<Health> {
        self.0.health.clone()
    }

    /// The writer's longest round of the last one to two minutes.
    pub fn longest_step(&self) -> Duration {
        self.0.writer.status().borrow().longest_step
    }

    /// Ends when this node next comes to lack both a working master and a controller. The rest of
    /// the cluster may be serving then, seconds before this node counts as cut off.
    pub fn stranded(&self) -> impl Future<Output = ()> + use<> {
        let mut strandings = self.0.strandings.subscribe();
        async move { _ = strandings.changed().await }
    }

    /// Resolves if the broker stops by itself: a disk error, or a cluster that refuses it.
    pub async fn failed(&self) -> BrokerError {
        let mut failure = self.0.failure.subscribe();
        let error = failure.wait_for(Option::is_some).await.expect("this holds the sender").clone();
        // A refused broker's directory is sound, and should not look as if it had crashed.
        self.0.writer.stop().await;
        error.expect("it was waited for")
    }

    /// Hands over if it is master and another can be, syncs the log, and records a clean stop.
    pub async fn shutdown(&self) -> Result<(), BrokerError> {
        self.0.calls.hand_over_own_group().await;
        self.0.writer.stop().await;
        self.0.failure.borrow().clone().map_or(Ok(()), Err)
    }
}

fn fail(failure: &watch::Sender<Option<BrokerError>>, error: BrokerError) {
    failure.send_modify(|first| _ = first.get_or_insert(error));
}

/// For the id of a broker, or the name of a replica group.
pub fn check_node_name(what: &str, name: &str) -> Result<(), String> {
    check_name(what, name, MAX_NODE_NAME_BYTES, b"_-.")
}

impl BrokerConfig {
    pub(crate) fn check(&self) -> Result<(), String> {
        check_node_name("--id", &self.id)?;
        check_node_name("--replica-group", &self.replica_group)?;
        if self.min_in_sync == 0 {
            return Err("--min-in-sync counts the master too; give 1 or more".into());
        }
        let TransactionChecks { first_after, interval, max } = self.transaction_checks;
        if max == 0 || [first_after, interval].iter().any(|wait| !CHECK_WAITS.contains(wait)) {
            return Err("transactions need 1 check or more, with waits of 100 ms to a day; change the --transaction-* settings".into());
        }
        if self.retention_age < MIN_RETENTION {
            return Err("--retention is under a second; give a longer time, such as 72h".into());
        }
        if self.retention_bytes.is_some_and(|bytes| bytes < MIN_RETENTION_BYTES) {
            return Err("--retention-size is under 4 MiB; give more, such as 100GiB".into());
        }
        if !(MIN_SEGMENT_BYTES..=MAX_SEGMENT_BYTES).contains(&self.segment_bytes) {
            return Err(format!(
                "--segment-size is {} bytes; give 64 KiB to 1 GiB",
                self.segment_bytes
            ));
        }
        Ok(())
    }

    async fn open_replica(&self) -> Result<Replica, StoreError> {
        let data_dir = self.data_dir.clone();
        let segment_bytes = self.segment_bytes;
        let owner = Owner {
            broker: self.id.clone(),
            replica_group: self.replica_group.clone(),
            new_directory: fastrand::u64(1..),
        };
        let settings = self.transaction_checks.into_settings(Retention {
            age_ms: self.retention_age.as_millis() as u64,
            bytes: self.retention_bytes,
        });
        let open_store = if self.is_standalone { salvage::open_sole_copy } else { Store::open };
        let open = move || {
            let disk = OsDisk::lock(&data_dir)?.patient();
            let store = open_store(Arc::new(disk), owner, segment_bytes)?;
            Replica::new(store, fastrand::u64(1..), settings)
        };
        tokio::task::spawn_blocking(open).await.expect("recovery does not panic")
    }

    fn registration(&self, replica: &Replica) -> Registration {
        let is_default = |it: GroupSetting| !self.given_flags.iter().any(|name| name == it.name());
        let mut registration = replica.registration();
        for flag in &mut registration.flags {
            flag.is_default = is_default(flag.setting());
        }
        Registration {
            client_address: self.client_address.clone(),
            peer_address: self.peer_address.clone(),
            remoting_address: self.remoting_address.clone().unwrap_or_default(),
            min_in_sync: self.min_in_sync,
            min_in_sync_is_default: is_default(GroupSetting::MinInSync),
            observer: self.observer,
            ..registration
        }
    }
}
