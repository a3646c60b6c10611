//! Answers the brokers.

use std::sync::Arc;
use std::time::Duration;

use futures_util::stream::{self, BoxStream, StreamExt};
use gimbal_proto::v1::change_request::Change;
use gimbal_proto::v1::{
    ChangeReply, ChangeRequest, ClusterView, Code, Empty, Failure, Handover, RecoverRequest,
    Recovery, Report, Testimony, Update, controller_server,
};
use prost::Message;
use tokio::sync::{Mutex, Semaphore, oneshot, watch};
use tokio::time::{sleep, timeout};
use tonic::{Request, Response, Status, Streaming};

use crate::election::{Liveness, StreamId};
use crate::leader::{Leader, note};
use crate::metadata::{Command, Process};
use crate::node::Node;
use crate::seating;
use crate::testimonies::Testimonies;

/// Leaves room for delay within the 250 ms that brokers are promised.
const KEEPALIVE: Duration = Duration::from_millis(200);
const FIRST_REPORT_TIMEOUT: Duration = Duration::from_secs(5);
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

    async fn attach(
        &self,
        request: Request<Streaming<Report>>,
    ) -> Result<Response<Self::AttachStream>, Status> {
        let leader = self.leader()?;
        let mut reports = request.into_inner();
        let Ok(Some(first)) = timeout(FIRST_REPORT_TIMEOUT, reports.next()).await else {
            return Err(Status::invalid_argument("the stream must begin with a report"));
        };
        let stream = self.while_leading(&leader, self.register(&leader, first?)).await?;
        leader.publish(&self.node);
        leader.wake();

        let (end, ending) = oneshot::channel();
        let updates = updates(leader.views(), ending);
        tokio::spawn(listen(Arc::clone(&self.node), leader, stream, reports, end));
        Ok(Response::new(updates))
    }

    async fn change(
        &self,
        request: Request<ChangeRequest>,
    ) -> Result<Response<ChangeReply>, Status> {
        let leader = self.leader()?;
        let outcome =
            self.while_leading(&leader, self.perform(&leader, request.into_inner())).await?;
        let view = Some(Arc::unwrap_or_clone(leader.publish(&self.node)));
        leader.wake();
        Ok(Response::new(ChangeReply { failure: outcome.err(), view }))
    }

    async fn testify(&self, request: Request<Testimony>) -> Result<Response<Empty>, Status> {
        if self.node.metadata.borrow().is_unused() {
            self.testimonies.lock().await.add(request.into_inner());
        }
        Ok(Response::new(Empty {}))
    }

    async fn recover(
        &self,
        request: Request<RecoverRequest>,
    ) -> Result<Response<Recovery>, Status> {
        let (leader, mut confirmed) = (self.leader()?, request.into_inner().brokers);
        self.node.catch_up().await?;
        let mut testimonies = self.testimonies.lock().await;
        let (plan, witnesses) = testimonies.plan(&self.node.metadata.borrow()).map_err(never)?;
        if !confirmed.is_empty() {
            confirmed.sort();
            if confirmed != witnesses {
                return Err(Status::failed_precondition(format!(
                    "the brokers that have called are now {}; try again",
                    witnesses.join(", ")
                )));
            }
            let view = plan.view.clone().unwrap_or_default();
            self.node.write(Command::Recover(view)).await?.map_err(never)?;
            *testimonies = Testimonies::default();
            tracing::warn!(?witnesses, "an operator has recovered the cluster from its brokers");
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
        let _one_at_a_time = leader.admission.lock().await;
        let (process, holder) = leader.observe(|elector, metadata, now| {
            let cluster_id = first.registration.as_ref().map_or(0, |it| it.cluster_id);
            if metadata.is_unused() && ![0, metadata.cluster_id()].contains(&cluster_id) {
                return Err(Status::aborted(
                    "these controllers are new, and this broker's log is of an earlier cluster; if \
                     that one's controllers are lost, run `gimbal recover`, and otherwise check \
                     --controllers",
                ));
            }
            let process = metadata.admit(&first).map_err(never)?;
            let holder = metadata.broker(&process.broker).map(|(_, it)| it.process.clone());
            if let Some(holder) = holder.as_ref().filter(|it| it.directory != process.directory) {
                check_id_is_free(holder, elector.liveness(holder, now))?;
            }
            Ok::<_, Status>((process, holder))
        })?;
        if holder.as_ref() != Some(&process) {
            self.node.write(Command::Register(first.clone())).await?.map_err(never)?;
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
        let definition = match request.change {
            Some(Change::Read(_)) => return self.node.catch_up().await.map(Ok),
            Some(Change::SyncSet(it)) => return self.node.write(Command::ChangeSyncSet(it)).await,
            Some(Change::ForceElection(Handover { replica_group: group, to: broker, epoch })) => {
                let note = note(format!("an operator forced the election of {broker}"));
                return self.node.write(Command::Force { group, epoch, broker, note }).await;
            }
            Some(Change::RemoveBroker(it)) => return self.remove_broker(leader, &it.name).await,
            Some(Change::AddController(it)) => return seating::add(&self.node, it).await,
            Some(Change::RemoveController(it)) => return seating::remove(&self.node, it.id).await,
            Some(Change::CreateTopic(topic)) => Command::CreateTopic(topic),
            Some(Change::CreateGroup(group)) => Command::CreateConsumerGroup(group),
            Some(Change::UpdateTopic(topic)) => Command::UpdateTopic(topic),
            Some(Change::UpdateGroup(group)) => Command::UpdateConsumerGroup(group),
            Some(Change::DeleteTopic(it)) => {
                Command::DeleteTopic { name: it.name, created: it.created }
            }
            Some(Change::DeleteGroup(group)) => Command::DeleteConsumerGroup(group.name),
            None => {
                let message = "the controllers do not know this change; upgrade them";
                return Ok(Err(Failure::new(Code::NotImplemented, message)));
            }
        };
        let Ok(_place) = self.definitions.try_acquire() else {
            let message = "too many topics and groups are being changed at once; try again";
            return Ok(Err(Failure::new(Code::Overloaded, message)));
        };
        self.node.write(definition).await
    }

    async fn remove_broker(
        &self,
        leader: &Leader,
        id: &str,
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
        let outcome = self.node.write(Command::RemoveBroker(process)).await?;
        if outcome.is_ok() {
            leader.observe(|elector, _, _| elector.forget(id));
            tracing::info!(broker = id, "removed a broker");
        }
        Ok(outcome)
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
    mut views: watch::Receiver<Arc<ClusterView>>,
    ending: oneshot::Receiver<Status>,
) -> BoxStream<'static, Result<Update, Status>> {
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
        Some((Ok(Update { view: view.map(Arc::unwrap_or_clone) }), Some((views, ending))))
    };
    stream::unfold(Some((views, ending)), next).boxed()
}
