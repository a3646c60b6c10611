//! The broker's link to the controllers.

mod addresses;
mod heartbeat_file;
mod readings;
mod search;
mod upgrade;

use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use gimbal_proto::limits::MAX_FRAME_BYTES;
use gimbal_proto::v1::change_request::Change;
use gimbal_proto::v1::controller_client::ControllerClient;
use gimbal_proto::v1::{
    ChangeRequest, ClusterView, Code, ControllerTime, Deletion, Empty, Failure, Registration,
    Report, Testimony,
};
use gimbal_security::Peers;
use tokio::sync::{mpsc, watch};
use tokio::task::spawn_blocking;
use tokio::time::{Instant, sleep, timeout, timeout_at};
use tokio_stream::wrappers::ReceiverStream;
use tonic::transport::{Channel, Endpoint};

use self::addresses::Addresses;
use self::readings::Readings;
pub use self::upgrade::Upgrade;
use crate::BrokerError;
use crate::Deadline;
use crate::calls::{consumer_group, topic_of};
use crate::replica::Replica;
use crate::writer::{Published, Writer};

const REPORT_EVERY: Duration = Duration::from_millis(100);
/// A leader says something five times a second.
const SILENCE: Duration = Duration::from_millis(1500);
const RETRY_AFTER: Duration = Duration::from_millis(20);
/// For a change of the sync set. On slow disks, asking again would only lengthen their queue.
const PROPOSAL_TIMEOUT: Duration = Duration::from_secs(10);
const TESTIFY_EVERY: Duration = Duration::from_secs(1);
const WARN_EVERY: Duration = Duration::from_secs(10);
const NO_ANSWER: &str =
    "the controllers do not answer in time; check that a majority of them runs, and try again";

pub(crate) type Views = watch::Receiver<Arc<ClusterView>>;

#[derive(Clone)]
pub(crate) struct Cluster {
    controllers: Addresses,
    security: Peers,
    views: watch::Sender<Arc<ClusterView>>,
    leader: watch::Sender<Option<ControllerClient<Channel>>>,
    election_seen_at: watch::Sender<Option<Instant>>,
    /// What the controllers last said, if that was to wait for a recovery.
    told_to_wait: watch::Sender<Option<String>>,
    readings: Arc<Mutex<Readings>>,
}

impl Cluster {
    pub fn new(
        addresses: &[String],
        data_dir: PathBuf,
        security: Peers,
    ) -> Result<Self, BrokerError> {
        Ok(Self {
            controllers: Addresses::new(addresses, data_dir)?,
            security,
            views: watch::Sender::default(),
            leader: watch::Sender::default(),
            election_seen_at: watch::Sender::default(),
            told_to_wait: watch::Sender::default(),
            readings: Arc::default(),
        })
    }

    pub fn view(&self) -> Arc<ClusterView> {
        self.views.borrow().clone()
    }

    pub fn views(&self) -> Views {
        self.views.subscribe()
    }

    pub fn is_attached(&self) -> bool {
        self.leader.borrow().is_some()
    }

    /// Why the controllers do not take this broker in, if they answer and do not.
    pub fn told_to_wait(&self) -> Option<String> {
        self.told_to_wait.borrow().clone()
    }

    /// When a controller last said that a leader is being elected.
    pub fn election_seen_at(&self) -> Option<Instant> {
        *self.election_seen_at.borrow()
    }

    fn publish(&self, view: ClusterView) {
        self.views.send_if_modified(|known| {
            let is_partial = view.topics_left_out.is_some();
            let is_same =
                if is_partial { view == known.without_catalog() } else { view == **known };
            if is_same || view.version < known.version {
                return false;
            }
            *known = Arc::new(if is_partial { view.with_catalog_of(known) } else { view });
            true
        });
    }

    fn note_time(&self, time: Option<ControllerTime>) {
        if let Some(time) = time {
            let version = self.view().version;
            self.readings().add(Instant::now(), time, version);
        }
    }

    fn readings(&self) -> MutexGuard<'_, Readings> {
        self.readings.lock().expect("no holder of the lock panics")
    }

    fn report(&self, published: &Published, registration: Option<Registration>) -> Report {
        let report = published.status.report(published.at.elapsed().as_millis() as u64);
        let security_files = self.security.files();
        Report { registration, heard: self.readings().last(), security_files, ..report }
    }

    /// Keeps what a restart needs to know of the views.
    pub fn keep_bearings(&self, replica_group: String) -> impl Future<Output = ()> + use<> {
        self.controllers.learn(replica_group, self.views())
    }

    /// Keeps a heartbeat going to whichever controller leads. It ends only if that one refuses
    /// this broker for good.
    pub async fn attach(self, mut registration: Registration, writer: Writer) -> BrokerError {
        let (mut status, mut warn_at) = (writer.status(), Instant::now() + SILENCE);
        loop {
            // Or a follower that answers before the leader would be blamed for a wait.
            let mut blame_at = Instant::now() + SILENCE;
            let has_waited = self.told_to_wait.borrow().is_some();
            let mut leader =
                self.find_leader(if has_waited { &mut blame_at } else { &mut warn_at }).await;
            registration.newest_definition = self.controllers.newest_definition();
            let ended = self.heartbeat(leader.client.clone(), &mut registration, &mut status).await;
            if ended.code() == tonic::Code::FailedPrecondition {
                return BrokerError::Stopped(format!(
                    "the cluster refuses this broker: {}",
                    ended.message()
                ));
            }
            if ended.code() == tonic::Code::OutOfRange
                && let Some(ordered) = writer.look(|it| it.store().set_aside_at_next_start()).await
            {
                return ordered.map_or_else(
                    |error| BrokerError::Stopped(format!("cannot set the log aside: {error}")),
                    |folder| BrokerError::Displaced { folder },
                );
            }
            let waits = ended.code() == tonic::Code::Aborted;
            self.told_to_wait.send_replace(waits.then(|| ended.message().to_owned()));
            if self.leader.send_replace(None).is_some() {
                warn_at = Instant::now() + SILENCE;
            } else if waits {
                if Instant::now() >= warn_at {
                    warn_at = Instant::now() + WARN_EVERY;
                    tracing::warn!("{}", ended.message());
                }
                let testimony = self.testimony(&registration, &writer).await;
                _ = timeout(SILENCE, leader.client.testify(testimony)).await;
                sleep(TESTIFY_EVERY).await;
            } else {
                leader.warn(ended.message(), &mut warn_at);
                sleep(RETRY_AFTER).await;
            }
        }
    }

    /// Without a report, if the writer is stuck: that is no testimony.
    async fn testimony(&self, registration: &Registration, writer: &Writer) -> Testimony {
        let Some(reporter) = writer.look(Replica::recovery_reporter).await else {
            return Testimony::default();
        };
        let logged = spawn_blocking(reporter).await.expect("a panic ends the process");
        let (topics, groups) = (logged.topics.into_values(), logged.groups.into_values());
        let mut view = ClusterView::clone(&self.view());
        // What is older and not in the view has been deleted. What the log has made by itself has
        // revision 0.
        let seen = view.version;
        view.topics.extend(topics.filter(|it| it.revision > seen).map(topic_of));
        view.consumer_groups.extend(groups.filter(|it| it.revision > seen).map(consumer_group));
        if seen == 0 {
            let remembered = self.controllers.remembered_group(&registration.replica_group);
            view.replica_groups = Vec::from_iter(remembered);
        }
        let deletions = [logged.deleted_topics, logged.deleted_groups];
        let [deleted_topics, deleted_groups] = deletions.map(|deleted| {
            deleted.into_iter().map(|(name, revision)| Deletion { name, revision }).collect()
        });
        let mut registration = registration.clone();
        // So that a recovery does not count on this broker to know everything.
        registration.lost_synced_data |= !logged.is_complete;
        let report = self.report(&writer.status().borrow(), Some(registration));
        let report = Report { log_epoch: logged.log_epoch, log_end: logged.log_end, ..report };
        Testimony {
            report: Some(report),
            view: Some(view),
            deleted_topics,
            deleted_groups,
            agreed_min_in_sync: logged.agreed_min_in_sync,
        }
    }

    /// Gives the reason why it ended.
    async fn heartbeat(
        &self,
        mut client: ControllerClient<Channel>,
        registration: &mut Registration,
        status: &mut watch::Receiver<Published>,
    ) -> tonic::Status {
        let silent = |_| tonic::Status::deadline_exceeded("it does not answer");
        let (reports, outgoing) = mpsc::channel(1);
        let mut first = Some(registration.clone());
        let reporting = async {
            // The report is made only once there is room for it, so that it is never stale.
            while let Ok(room) = reports.reserve().await {
                room.send(self.report(&status.borrow_and_update(), first.take()));
                if let Ok(Err(_)) = timeout(REPORT_EVERY, status.changed()).await {
                    // The writer has stopped. Ending the stream has a master replaced at once.
                    return;
                }
            }
            std::future::pending().await
        };
        let listening = async {
            let attach = client.attach(ReceiverStream::new(outgoing));
            let mut updates = timeout(SILENCE, attach).await.map_err(silent)??.into_inner();
            while let Some(update) = timeout(SILENCE, updates.message()).await.map_err(silent)?? {
                if let Some(view) = update.view {
                    let group = view.replica_group(&registration.replica_group);
                    let id = registration.member.as_ref().map_or("", |member| &member.broker);
                    let Some(group) = group.filter(|group| group.broker(id).is_some()) else {
                        return Err(tonic::Status::unavailable("it has forgotten this broker"));
                    };
                    // Until its group starts, a broker has nothing that ties it to a cluster.
                    if group.epoch > 0 {
                        (registration.cluster_id, registration.restored) = (view.cluster_id, false);
                    }
                    self.publish(view);
                }
                self.note_time(update.time);
                self.leader.send_if_modified(|leader| leader.replace(client.clone()).is_none());
            }
            Ok(())
        };
        tokio::select! {
            ended = listening => return ended.err().unwrap_or(tonic::Status::unavailable("it hung up")),
            () = reporting => {}
        }
        drop((reports, client));
        self.leader.send_replace(None);
        std::future::pending().await
    }

    /// Repeats the change until a leader decides it. Afterwards, `view` shows the outcome.
    pub async fn change(&self, change: Change, deadline: Deadline) -> Result<(), Failure> {
        let mut leaders = self.leader.subscribe();
        // The attempts that may have had an effect.
        let mut in_doubt = 0_u64;
        let attempts = async {
            loop {
                let leader =
                    leaders.wait_for(Option::is_some).await.expect("this holds the sender").clone();
                let mut leader = leader.expect("it was waited for");
                // A timeout lets the work go first, even if its time is over.
                if Instant::now() >= deadline.at {
                    return None;
                }
                let origin = self.readings().origin(deadline);
                let known_version = Some(self.view().version);
                let request = ChangeRequest { change: Some(change.clone()), origin, known_version };
                in_doubt += 1;
                tokio::select! {
                    reply = leader.change(request) => match reply {
                        Ok(reply) => return Some(reply.into_inner()),
                        Err(status) if status.code() == tonic::Code::DeadlineExceeded => {
                            in_doubt -= 1;
                            return None;
                        }
                        Err(_) => sleep(RETRY_AFTER).await,
                    },
                    _ = leaders.changed() => {}
                }
            }
        };
        let Ok(Some(reply)) = timeout_at(deadline.at, attempts).await else {
            let code = if in_doubt > 0 { Code::OutcomeUnknown } else { Code::Unavailable };
            let cause = self.told_to_wait().filter(|_| !self.is_attached());
            return Err(Failure::new(code, cause.as_deref().unwrap_or(NO_ANSWER)));
        };
        reply.view.into_iter().for_each(|view| self.publish(view));
        reply.failure.map_or(Ok(()), Err)
    }

    /// Brings `view` up to date, and says whether that worked. A node that has a view of its own
    /// does not wait long.
    pub async fn refresh(&self, deadline: Deadline) -> bool {
        let deadline = match (self.view().cluster_id, self.is_attached()) {
            (0, _) => deadline,
            (_, true) => deadline.within(SILENCE),
            (_, false) => return false,
        };
        self.change(Change::Read(Empty {}), deadline).await.is_ok()
    }

    /// Puts the master's sync-set changes to the controllers.
    pub async fn propose(self, replica_group: String, mut status: watch::Receiver<Published>) {
        loop {
            let wanted = status.wait_for(|it| it.status.proposal.is_some()).await;
            let Ok(wanted) = wanted.map(|it| it.status.clone()) else { return };
            let change =
                Change::SyncSet(wanted.sync_set_change(&replica_group).expect("it was waited for"));
            // The master learns the outcome from the view, whatever the reply says.
            if self.change(change, Deadline::after(PROPOSAL_TIMEOUT)).await.is_err() {
                sleep(REPORT_EVERY).await;
            }
            let decided = status.wait_for(|it| it.status.proposal != wanted.proposal);
            _ = timeout(REPORT_EVERY, decided).await;
        }
    }
}

fn client_of(controller: &Endpoint, security: &Peers) -> ControllerClient<Channel> {
    ControllerClient::new(security.channel(controller.clone()))
        .max_decoding_message_size(MAX_FRAME_BYTES)
}
