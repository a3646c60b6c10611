//! Answers the brokers.

use std::sync::Arc;
use std::time::Duration;

use futures_util::stream::{self, BoxStream, StreamExt, TryStreamExt};
use gimbal_proto::v1::change_request::Change;
use gimbal_proto::v1::{
    ChangeOrigin, ChangeReply, ChangeRequest, ClusterView, Code, Empty, Failure, Greeting,
    Handover, RecoverRequest, Recovery, Report, Testimony, Update, controller_server,
};
use prost::Message;
use tokio::sync::{Mutex, Semaphore, oneshot, watch};
use tokio::time::{Instant, sleep, timeout};
use tonic::{Request, Response, Status, Streaming};

use crate::clock::Clock;
use crate::election::{Liveness, StreamId};
use crate::leader::{Leader, note};
use crate::metadata::{
    Command, OLD_COPY, Process, REBUILD, Standing, check_ids_are_free, note_displaced,
};
use crate::node::Node;
use crate::seating;
use crate::testimonies::Testimonies;

/// Leaves room for delay within the 250 ms that brokers are promised.
const KEEPALIVE: Duration = Duration::from_millis(200);
const FIRST_REPORT_TIMEOUT: Duration = Duration::from_secs(5);
/// A witness calls every second.
const WITNESS_TIMEOUT: Duration = Duration::from_secs(4);
const MAX_CHANGE_BYTES: usize = 64 << 10;
/// Changes of topics and groups that may wait for the log at once. They hold up no other change.
const MAX_WAITING_DEFINITIONS: usize = 1024;

pub struct BrokerService {
    node: Arc<Node>,
    definitions: Semaphore,
    testimonies: Mutex<Testimonies>,
}

#[tonic::async_trait]
impl controller_server::Controller for BrokerService {
    type AttachStream = BoxStream<'static, Result<Update, Status>>;

    async fn greet(&self, _: Request<Empty>) -> Result<Response<Greeting>, Status> {
        let (node, leader) = (&self.node, self.leader().ok());
        let cluster_id = node.storage.cluster_id();
        let (added_controllers, is_electing) = (node.added_addresses(), node.is_electing());
        let metadata = node.metadata.borrow();
        let mut greeting = Greeting {
            id: node.id.id,
            cluster_id: Some(metadata.cluster_id()).filter(|id| *id != 0).unwrap_or(cluster_id),
            format_version: metadata.format_version(),
            old_nodes: Vec::new(),
            may_upgrade: true,
            time: leader.as_ref().and(node.clock.now()),
            is_unused: metadata.is_unused(),
            raft_cluster_id: cluster_id,
            added_controllers,
            is_electing,
        };
        // New controllers may be meant to recover a cluster whose brokers still run version 1.
        if greeting.is_unused && greeting.format_version.is_some() {
            let old_nodes = leader.as_ref().map(|leader| leader.old_nodes());
            greeting.may_upgrade = old_nodes.as_ref().is_some_and(|it| it.are_gone());
            greeting.old_nodes = old_nodes.map(|it| it.running()).unwrap_or_default();
        }
        Ok(Response::new(greeting))
    }

    async fn attach(
        &self,
        request: Request<Streaming<Report>>,
    ) -> Result<Response<Self::AttachStream>, Status> {
        let leader = self.leader()?;
        let mut reports = request.into_inner();
        let first = first_report(&mut reports).await?;
        let stream = self.while_leading(&leader, self.register(&leader, first)).await?;
        leader.publish(&self.node);
        leader.wake();

        let (end, ending) = oneshot::channel();
        let updates = updates(Arc::clone(&leader), self.node.clock.clone(), ending);
        tokio::spawn(listen(Arc::clone(&self.node), leader, stream, reports, end));
        Ok(Response::new(updates))
    }

    async fn change(
        &self,
        request: Request<ChangeRequest>,
    ) -> Result<Response<ChangeReply>, Status> {
        let leader = self.leader()?;
        let request = request.into_inner();
        let known_version = request.known_version;
        let outcome = self.while_leading(&leader, self.perform(&leader, request)).await?;
        let view = Some(leader.view_for(&leader.publish(&self.node), known_version));
        leader.wake();
        Ok(Response::new(ChangeReply { failure: outcome.err(), view }))
    }

    async fn testify(&self, request: Request<Testimony>) -> Result<Response<Empty>, Status> {
        let testimony = request.into_inner();
        let heard = testimony.report.as_ref().and_then(|report| report.heard);
        self.node.catch_up().await?;
        // An old one may lack what the broker has logged since.
        if self.node.clock.is_recent(heard) {
            self.testimonies.lock().await.add(testimony);
        }
        Ok(Response::new(Empty {}))
    }

    async fn recover(
        &self,
        request: Request<RecoverRequest>,
    ) -> Result<Response<Recovery>, Status> {
        let RecoverRequest { brokers: mut confirmed, deadline, set_aside, covered } =
            request.into_inner();
        let leader = self.leader()?;
        self.hear_again_from(&confirmed).await?;
        self.node.catch_up().await?;
        let mut testimonies = self.testimonies.lock().await;
        let _no_registration = leader.admission.lock().await;
        let (mut plan, witnesses) =
            testimonies.plan(&self.node.metadata.borrow()).map_err(never)?;
        let running = leader.publish(&self.node);
        check_ids_are_free(&plan, &running).map_err(never)?;
        note_displaced(&mut plan, &running);
        if !confirmed.is_empty() {
            confirmed.sort();
            if confirmed != witnesses {
                return Err(Status::failed_precondition(format!(
                    "the brokers that have called are now {}; try again",
                    witnesses.join(", ")
                )));
            }
            if let Some(topic) = plan.displaced_topics.first().filter(|_| !set_aside) {
                return Err(Status::failed_precondition(format!(
                    "the running cluster may hold messages of topic {topic:?}, which would be set \
                     aside; run this without --yes to see more"
                )));
            }
            if deadline.is_some_and(|at| self.node.clock.ms_since(at) != Some(0)) {
                return Err(Status::deadline_exceeded("the request came too late"));
            }
            let mut view = plan.view.clone().unwrap_or_default();
            for log in view.replica_groups.iter_mut().filter_map(|it| it.recovered_log.as_mut()) {
                log.covered.clone_from(&covered);
            }
            self.node.write(Command::Recover(view)).await?.map_err(never)?;
            *testimonies = Testimonies::default();
            tracing::warn!(?witnesses, "an operator has recovered the logs of these brokers");
            leader.observe(|elector, metadata, _| elector.forget_unregistered(metadata));
            leader.publish(&self.node);
        }
        Ok(Response::new(plan))
    }
}

impl BrokerService {
    pub fn new(node: Arc<Node>) -> Self {
        Self {
            node,
            definitions: Semaphore::new(MAX_WAITING_DEFINITIONS),
            testimonies: Mutex::default(),
        }
    }

    fn leader(&self) -> Result<Arc<Leader>, Status> {
        self.node.leader.borrow().clone().ok_or_else(|| self.node.not_leading())
    }

    /// A testimony outlives its broker by seconds, and running brokers must not make way for a log
    /// that is no longer there.
    async fn hear_again_from(&self, witnesses: &[String]) -> Result<(), Status> {
        let asked_at = Instant::now();
        while let Some(id) = { self.testimonies.lock().await.silent_since(asked_at, witnesses) } {
            if asked_at.elapsed() >= WITNESS_TIMEOUT {
                return Err(Status::failed_precondition(format!(
                    "broker {id:?} has stopped calling; start it, or try again in ten seconds to \
                     go on without it"
                )));
            }
            sleep(Duration::from_millis(20)).await;
        }
        Ok(())
    }

    async fn while_leading<T>(
        &self,
        leader: &Leader,
        work: impl Future<Output = Result<T, Status>>,
    ) -> Result<T, Status> {
        tokio::select! {
            outcome = work => outcome,
            () = leader.ended() => Err(self.node.not_leading()),
        }
    }

    async fn register(&self, leader: &Leader, first: Report) -> Result<StreamId, Status> {
        // A refusal is final, so it must not rest on what a deposed leader knows.
        self.node.catch_up().await?;
        if self.node.metadata.borrow().is_unused() {
            leader.old_nodes().hold_off(&first)?;
        }
        self.node.metadata.borrow().check_versions(&first).map_err(never)?;
        let _one_at_a_time = leader.admission.lock().await;
        // Its process may be long gone, and must not displace the one that runs now.
        if !self.node.clock.is_recent(first.heard) {
            return Err(Status::unavailable("the registration came too late; try again"));
        }
        let (process, holder) = leader.observe(|elector, metadata, now| {
            match metadata.standing(&first) {
                Standing::Fits => {}
                Standing::AwaitsRecovery(reason) => {
                    elector.note_waiting(first.clone(), now);
                    return Err(Status::aborted(format!(
                        "this broker waits, since {reason}; to have the cluster go on from that \
                         log, run `gimbal recover`, and otherwise check --controllers and --data-dir, or start \
                         it on an empty directory"
                    )));
                }
                Standing::Ahead => {
                    elector.note_waiting(first.clone(), now);
                    let message = format!("this broker waits, since {OLD_COPY}; {REBUILD}");
                    return Err(Status::aborted(message));
                }
                Standing::AwaitsElection => {
                    return Err(Status::unavailable(
                        "a recovery waits for the log that another data directory has under this \
                         broker's id; start the broker on that directory, or choose another --id",
                    ));
                }
                Standing::Displaced => {
                    return Err(Status::out_of_range("a recovery has chosen another broker's log"));
                }
            }
            let process = metadata.admit(&first).map_err(never)?;
            let holder = metadata.broker(&process.broker).map(|(_, it)| it.process.clone());
            if let Some(holder) = holder.as_ref().filter(|it| it.directory != process.directory) {
                check_id_is_free(holder, elector.liveness(holder, now))?;
            }
            Ok::<_, Status>((process, holder))
        })?;
        if holder.as_ref() != Some(&process) {
            let register = Command::Register(Report {
                heard: None,
                security_files: Vec::new(),
                ..first.clone()
            });
            self.node.write(register).await?.map_err(never)?;
            tracing::info!(broker = process.broker, "registered a broker");
        }
        Ok(leader.observe(|elector, _, now| elector.attach(process, first, now)))
    }

    async fn perform(
        &self,
        leader: &Leader,
        request: ChangeRequest,
    ) -> Result<Result<(), Failure>, Status> {
        if request.encoded_len() > MAX_CHANGE_BYTES {
            let message =
                format!("settings may take at most {MAX_CHANGE_BYTES} bytes; shorten them");
            return Ok(Err(Failure::new(Code::RequestTooLarge, message)));
        }
        // Without one, a change counts as late.
        let origin = &request.origin.unwrap_or_default();
        let definition = match request.change {
            Some(Change::Read(_)) => return self.node.catch_up().await.map(Ok),
            Some(Change::SyncSet(it)) => return self.node.write(Command::ChangeSyncSet(it)).await,
            Some(Change::EndSession(it)) => return self.node.write(Command::EndSession(it)).await,
            Some(Change::ForceElection(Handover { replica_group: group, to: broker, epoch })) => {
                self.node.check_in_time(origin).await?;
                let note = note(format!("an operator forced the election of {broker}"));
                return self.node.write(Command::Force { group, epoch, broker, note }).await;
            }
            Some(Change::RemoveBroker(it)) => {
                return self.remove_broker(leader, &it.name, origin).await;
            }
            Some(Change::AddController(it)) => return seating::add(&self.node, it, origin).await,
            Some(Change::RemoveController(it)) => {
                return seating::remove(&self.node, it.id, origin).await;
            }
            Some(Change::CreateTopic(topic)) => Command::CreateTopic(topic),
            Some(Change::CreateGroup(group)) => Command::CreateConsumerGroup(group),
            Some(Change::UpdateTopic(topic)) => Command::UpdateTopic(topic),
            Some(Change::UpdateGroup(group)) => Command::UpdateConsumerGroup(group),
            Some(Change::DeleteTopic(it)) => {
                Command::DeleteTopic { name: it.name, created: it.created }
            }
            Some(Change::DeleteGroup(group)) => Command::DeleteConsumerGroup(group.name),
            None => {
                let message = "unsupported change: the controllers do not know it; upgrade them";
                return Ok(Err(Failure::new(Code::NotImplemented, message)));
            }
        };
        let Ok(_place) = self.definitions.try_acquire() else {
            let message = "too many topics and groups are being changed at once; try again";
            return Ok(Err(Failure::new(Code::Overloaded, message)));
        };
        self.write_in_time(definition, origin).await
    }

    async fn write_in_time(
        &self,
        command: Command,
        origin: &ChangeOrigin,
    ) -> Result<Result<(), Failure>, Status> {
        let seen_version = self.node.check_in_time(origin).await?;
        self.node.write(Command::IfUnchanged { seen_version, command: Box::new(command) }).await
    }

    async fn remove_broker(
        &self,
        leader: &Leader,
        id: &str,
        origin: &ChangeOrigin,
    ) -> Result<Result<(), Failure>, Status> {
        self.node.catch_up().await?;
        let _no_registration = leader.admission.lock().await;
        let process = match leader.observe(|it, metadata, now| it.check_removal(metadata, id, now))
        {
            Ok(Some(process)) => process,
            Err(early) if early.code() == Code::Unavailable => {
                return Err(Status::unavailable(early.message));
            }
            gone_or_refused => return Ok(gone_or_refused.map(drop)),
        };
        let outcome = self.write_in_time(Command::RemoveBroker(process), origin).await?;
        if outcome.is_ok() {
            leader.observe(|elector, _, _| elector.forget(id));
            tracing::info!(broker = id, "removed a broker");
        }
        Ok(outcome)
    }
}

pub async fn first_report(reports: &mut Streaming<Report>) -> Result<Report, Status> {
    match timeout(FIRST_REPORT_TIMEOUT, reports.next()).await {
        Ok(Some(first)) => first,
        _ => Err(Status::invalid_argument("the stream must begin with a report")),
    }
}

fn never(failure: Failure) -> Status {
    Status::failed_precondition(failure.message)
}

/// A broker with a new disk may take its id back, but not from a process that still runs.
fn check_id_is_free(holder: &Process, liveness: Liveness) -> Result<(), Status> {
    let id = &holder.broker;
    match liveness {
        Liveness::Gone => Ok(()),
        Liveness::Unknown => Err(Status::unavailable(format!(
            "broker id {id:?} belongs to another data directory, whose broker may still be \
             running; try again in a moment"
        ))),
        Liveness::Live => Err(Status::failed_precondition(format!(
            "broker id {id:?} is in use by a running broker with another data directory; choose \
             another --id, or stop that broker first"
        ))),
    }
}

/// Hands a stream's reports to the elector, until either side is done with the stream.
async fn listen(
    node: Arc<Node>,
    leader: Arc<Leader>,
    stream: StreamId,
    mut reports: Streaming<Report>,
    mut end: oneshot::Sender<Status>,
) {
    let take_reports = async {
        while let Some(Ok(report)) = reports.next().await {
            if !node.clock.is_recent(report.heard) {
                continue;
            }
            let (matters, is_superseded) = leader.observe(|elector, _, now| {
                (elector.report(&stream, report, now), elector.is_superseded(&stream))
            });
            if is_superseded {
                return Status::unavailable("a newer stream of this broker has replaced this one");
            }
            if matters {
                leader.wake();
            }
        }
        Status::unavailable("the broker's reports have ended")
    };
    let status = tokio::select! {
        status = take_reports => status,
        () = leader.ended() => node.not_leading(),
        () = end.closed() => Status::cancelled("the broker has left"),
    };
    leader.observe(|elector, _, _| elector.detach(&stream));
    leader.wake();
    drop(end.send(status));
}

/// Each update is made when the connection can take it, so a slow broker skips views.
fn updates(
    leader: Arc<Leader>,
    clock: Clock,
    ending: oneshot::Receiver<Status>,
) -> BoxStream<'static, Result<Update, Status>> {
    let mut views = leader.views();
    views.mark_changed();
    let next = |state: Option<(watch::Receiver<Arc<ClusterView>>, oneshot::Receiver<Status>)>| async {
        let (mut views, mut ending) = state?;
        let view = tokio::select! {
            biased;
            status = &mut ending => {
                let status = status.unwrap_or_else(|_| Status::unavailable("the controller stops"));
                return Some((Err(status), None));
            }
            Ok(()) = views.changed() => Some(Arc::clone(&views.borrow_and_update())),
            () = sleep(KEEPALIVE) => None,
        };
        Some((Ok(view), Some((views, ending))))
    };
    let mut sent_version = None;
    let stamp = move |view: Option<Arc<ClusterView>>| {
        let view = view.map(|view| leader.view_for(&view, sent_version.replace(view.version)));
        Update { view, time: clock.now() }
    };
    stream::unfold(Some((views, ending)), next).map_ok(stamp).boxed()
}
