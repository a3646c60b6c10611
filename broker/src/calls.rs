//! Turns a client's call into a master's request, and the reply back. This work is done on
//! whichever node the client chose, which takes it off the master.

mod admin;
mod consuming;
mod definitions;
mod handle;
mod handover;
mod names;
mod sending;
mod status;
mod stored;
mod stuck;
mod topics;
mod withheld;

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, join_all, ready};
use gimbal_delivery::{self as delivery, GroupRequest, Refusal, TopicRequest};
use gimbal_proto::v1::{Code, Empty, Failure, Reply, Request};
use tokio::time::Instant;

pub(crate) use self::definitions::{consumer_group, group_definition, topic_definition, topic_of};
pub(crate) use self::names::check_name;
use crate::cluster::Cluster;
use crate::router::{Job, Routers};
use crate::usage;

/// The wait for a master, by a call that is of use without one.
const BRIEFLY: Duration = Duration::from_millis(400);

pub(crate) struct Calls {
    cluster: Cluster,
    routers: Routers,
    auto_create_topics: bool,
    /// Requests to topics that are being looked up, in their order.
    unresolved: Mutex<HashMap<String, Vec<Job>>>,
}

type Answer = BoxFuture<'static, Result<Reply, Failure>>;

impl Calls {
    pub fn new(cluster: Cluster, routers: Routers, auto_create_topics: bool) -> Self {
        Self { cluster, routers, auto_create_topics, unresolved: Mutex::default() }
    }

    pub fn start(self: &Arc<Self>, request: Request, deadline: Instant) -> Answer {
        let started = match request {
            Request::Send(send) => self.send(send, deadline),
            Request::Receive(receive) => self.receive(receive, deadline),
            Request::Ack(ack) => self.ack(ack, deadline),
            Request::ChangeInvisible(change) => self.change_invisible(change, deadline),
            Request::Nack(nack) => self.nack(nack, deadline),
            Request::Confirm(confirm) => self.confirm(confirm, deadline),
            Request::Subscribe(subscribe) => self.subscribe(subscribe, deadline),
            Request::Presence(presence) => self.presence(presence, deadline),
            Request::Recall(recall) => self.recall(recall, deadline),
            Request::EndTransaction(end) => self.end_transaction(end, deadline),
            Request::PollChecks(poll) => self.poll_checks(poll, deadline),
            Request::ListTransactions(list) => self.list_transactions(list, deadline),
            Request::CheckAgain(check) => self.check_again(check, deadline),
            Request::ListKeys(list) => self.list_keys(list, deadline),
            Request::ListHotKeys(list) => self.list_hot_keys(list, deadline),
            Request::Unpark(unpark) => self.unpark(unpark, deadline),
            Request::ListDeadLetters(list) => self.list_dead_letters(list, deadline),
            Request::RemoveDeadLetters(remove) => self.remove_dead_letters(remove, deadline),
            Request::DescribeGroup(it) => {
                Ok(self.clone().describe_group(it.group, deadline).boxed())
            }
            Request::Handover(it) => Ok(self.clone().hand_over(it, deadline).boxed()),
            Request::ForceElection(it) => Ok(self.clone().force_election(it, deadline).boxed()),
            Request::Status(_) => Ok(self.clone().status(deadline).boxed()),
            Request::CreateTopic(topic) => Ok(self.clone().create_topic(topic, deadline).boxed()),
            Request::CreateGroup(group) => Ok(self.clone().create_group(group, deadline).boxed()),
            Request::ListGroups(_) => Ok(self.clone().list_groups(deadline).boxed()),
            Request::Usage(_) => Ok(ready(Ok(Reply::Usage(usage::measure()))).boxed()),
            _ => Err(Failure::new(Code::NotImplemented, "this call is not built yet")),
        };
        started.unwrap_or_else(|failure| ready(Err(failure)).boxed())
    }

    fn ask_topic(
        self: &Arc<Self>,
        topic: String,
        request: TopicRequest,
        deadline: Instant,
        translate: impl Translate,
    ) -> Answer {
        self.ask(delivery::Request::Topic { topic, request }, deadline, translate)
    }

    fn ask_group(
        self: &Arc<Self>,
        topic: String,
        group: String,
        request: GroupRequest,
        deadline: Instant,
        translate: impl Translate,
    ) -> Answer {
        self.ask(delivery::Request::Group { topic, group, request }, deadline, translate)
    }

    /// Queues the request for its topic's master.
    fn ask(
        self: &Arc<Self>,
        request: delivery::Request,
        deadline: Instant,
        translate: impl Translate,
    ) -> Answer {
        let (job, answer) = Job::new(request, deadline);
        self.route(job);
        answer.map(|reply| translate(reply?)).boxed()
    }

    fn ask_master(
        &self,
        replica_group: &str,
        request: delivery::Request,
        deadline: Instant,
    ) -> impl Future<Output = Result<delivery::Reply, Failure>> + use<> {
        let (job, answer) = Job::new(request, deadline);
        self.routers.of(replica_group).submit(job);
        answer
    }

    fn ask_every_master(
        &self,
        request: delivery::Request,
        deadline: Instant,
    ) -> impl Future<Output = Result<Vec<delivery::Reply>, Failure>> + use<> {
        let view = self.cluster.view();
        let answers = view
            .replica_groups
            .iter()
            .map(|group| self.ask_master(&group.name, request.clone(), deadline));
        join_all(answers.collect::<Vec<_>>()).map(|replies| replies.into_iter().collect())
    }
}

/// Turns a master's reply into a client's.
trait Translate: FnOnce(delivery::Reply) -> Result<Reply, Failure> + Send + 'static {}

impl<T: FnOnce(delivery::Reply) -> Result<Reply, Failure> + Send + 'static> Translate for T {}

fn done(_: delivery::Reply) -> Result<Reply, Failure> {
    Ok(Reply::Done(Empty {}))
}

pub(crate) fn failure_of(refusal: &Refusal) -> Failure {
    let code = match refusal {
        Refusal::UnknownTopic(_) => Code::TopicNotFound,
        Refusal::StaleHandle => Code::InvalidReceiptHandle,
        Refusal::Limit { .. } => Code::Overloaded,
        Refusal::IllegalFilter(_) => Code::IllegalFilter,
        Refusal::UnknownTransaction => Code::UnknownTransaction,
        Refusal::Committed
        | Refusal::RolledBack
        | Refusal::ChecksExhausted
        | Refusal::AlreadyPublished => Code::AlreadyDecided,
        Refusal::NotParked => Code::KeyNotParked,
        Refusal::UnknownGroup(_) => Code::GroupNotFound,
        Refusal::GroupInUse(_) => Code::InUse,
        Refusal::UnknownQueue { .. } | Refusal::OffsetOutOfRange { .. } => Code::BadRequest,
    };
    Failure::new(code, refusal.to_string())
}

fn unexpected_reply() -> Failure {
    Failure::new(
        Code::Internal,
        "the master's reply does not fit the request; check that all brokers run one release",
    )
}
