//! Turns a client's call into a master's request, and the reply back. This work is done on
//! whichever node the client chose, which takes it off the master.

mod browsing;
pub mod classic;
mod consuming;
mod dead_letters;
mod definitions;
mod finding;
mod gathering;
mod group_admin;
mod handle;
mod handover;
mod keys;
mod locator;
mod measuring;
mod names;
mod namespaces;
mod parts;
mod refusals;
mod resetting;
mod sending;
mod spread_receive;
mod status;
mod stored;
mod sums;
mod topic_admin;
mod topics;
mod withheld;

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, ready};
use gimbal_delivery::{self as delivery, Refusal, mark};
use gimbal_proto::v1::change_request::Change;
use gimbal_proto::v1::{Code, DEAD_LETTER_PREFIX, Empty, Failure, Reply, Request};

pub(crate) use self::definitions::{consumer_group, group_definition, topic_definition, topic_of};
pub(crate) use self::names::check_name;
use self::refusals::Reported;
use self::spread_receive::Reclaims;
use self::topics::Unresolved;
use crate::Deadline;
use crate::cluster::Cluster;
use crate::router::{self, Asked, Router, Routers};
use crate::{roster, usage};

/// The wait for a master, by a call that is of use without one.
const BRIEFLY: Duration = Duration::from_millis(400);

pub(crate) struct Calls {
    cluster: Cluster,
    routers: Routers,
    auto_create_topics: bool,
    /// Calls to topics that are being looked up, in their order.
    unresolved: Mutex<HashMap<String, Vec<Unresolved>>>,
    reclaims: Reclaims,
    reported: Reported,
}

type Answer = BoxFuture<'static, Result<Reply, Failure>>;

impl Calls {
    pub fn new(cluster: Cluster, routers: Routers, auto_create_topics: bool) -> Self {
        Self {
            cluster,
            routers,
            auto_create_topics,
            unresolved: Mutex::default(),
            reclaims: Reclaims::default(),
            reported: Reported::default(),
        }
    }

    pub async fn keep_routers_connected(self: Arc<Self>) {
        self.routers.keep_all_connected().await;
    }

    pub fn start(self: &Arc<Self>, request: Request, deadline: Deadline) -> Answer {
        let started = match request {
            Request::Send(send) => self.send(send, deadline),
            Request::Receive(receive) if receive.topic.starts_with(DEAD_LETTER_PREFIX) => self
                .read_dead_letters(receive.topic.clone(), deadline, move |calls| {
                    calls.receive(receive.clone(), deadline)
                }),
            Request::Subscribe(subscribe) if subscribe.topic.starts_with(DEAD_LETTER_PREFIX) => {
                self.read_dead_letters(subscribe.topic.clone(), deadline, move |calls| {
                    calls.subscribe(subscribe.clone(), deadline)
                })
            }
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
            Request::Status(query) => Ok(self.clone().query_status(query, deadline).boxed()),
            Request::CreateTopic(topic) => Ok(self.clone().create_topic(topic, deadline).boxed()),
            Request::UpdateTopic(topic) => Ok(self.clone().update_topic(topic, deadline).boxed()),
            Request::DeleteTopic(it) => Ok(self.clone().delete_topic(it, deadline).boxed()),
            Request::DescribeTopic(it) => {
                Ok(self.clone().describe_topic(it.name, deadline).boxed())
            }
            Request::CreateGroup(group) => {
                Ok(self.clone().define_group(group, Change::CreateGroup, deadline).boxed())
            }
            Request::UpdateGroup(group) => {
                Ok(self.clone().define_group(group, Change::UpdateGroup, deadline).boxed())
            }
            Request::DeleteGroup(it) => Ok(self.clone().delete_group(it, deadline).boxed()),
            Request::Measure(measure) => Ok(self.clone().measure(measure, deadline).boxed()),
            Request::SettleNamespace(it) => Ok(self.clone().settle_namespace(it, deadline).boxed()),
            Request::Reset(reset) => Ok(self.clone().reset(reset, deadline).boxed()),
            Request::Find(find) => Ok(self.clone().find(find, deadline).boxed()),
            Request::RemoveBroker(it) => self.change_nodes(Change::RemoveBroker(it), deadline),
            Request::AddController(it) => self.change_nodes(Change::AddController(it), deadline),
            Request::RemoveController(it) => {
                self.change_nodes(Change::RemoveController(it), deadline)
            }
            Request::ListClients(_) => {
                let local = self.routers.local.clone();
                Ok(roster::list_clients(local, self.cluster.view(), deadline).boxed())
            }
            Request::ListBrokers(_) => {
                Ok(ready(Ok(roster::list_brokers(&self.cluster.view()))).boxed())
            }
            Request::ListGroups(list) => Ok(self.clone().list_groups(list.after, deadline).boxed()),
            Request::Usage(_) => Ok(ready(Ok(Reply::Usage(usage::measure()))).boxed()),
        };
        started.unwrap_or_else(|failure| ready(Err(failure)).boxed())
    }

    fn change_nodes(
        self: &Arc<Self>,
        change: Change,
        deadline: Deadline,
    ) -> Result<Answer, Failure> {
        let calls = self.clone();
        let changed = async move {
            calls.cluster.change(change, deadline).await?;
            calls.status(deadline).await
        };
        Ok(changed.boxed())
    }

    fn ask_master(
        &self,
        replica_group: &str,
        request: delivery::Request,
        deadline: Deadline,
    ) -> Asked {
        self.routers.of(replica_group).ask(request, deadline)
    }

    fn ask_every_master(
        &self,
        request: &delivery::Request,
        deadline: Deadline,
    ) -> Vec<(Router, Asked)> {
        let ask = |router: Router| (router.clone(), router.ask(request.clone(), deadline));
        self.every_router().into_iter().map(ask).collect()
    }

    /// Also brings the view up to date.
    async fn require_controllers(&self, work: &str, deadline: Deadline) -> Result<(), Failure> {
        if self.cluster.refresh(deadline).await {
            return Ok(());
        }
        let problem = format!("{work} needs the controllers; check that a majority of them runs");
        Err(Failure::new(Code::Unavailable, problem))
    }
}

/// The id under which a master remembers an operator's request. A client's id may be 0, for none.
fn operator_request(request_id: u64, topic: &str, group: &str) -> u64 {
    let id = if request_id == 0 { fastrand::u64(..) } else { request_id };
    // Tickets, among which it is filed, have the top bit clear.
    (id ^ mark(topic) ^ mark(group).rotate_left(1)) | 1 << 63
}

/// `seen` is the creation of the topic that an operator was shown, or 0.
fn check_same_topic(name: &str, created: u64, seen: u64) -> Result<(), Failure> {
    if seen == 0 || seen == created {
        return Ok(());
    }
    let problem =
        format!("not done: the topic {name:?} has been deleted and created anew; look at it again");
    Err(Failure::new(Code::Changed, problem))
}

fn done(outcome: Result<delivery::Reply, Failure>) -> Result<Reply, Failure> {
    outcome.map(|_| Reply::Done(Empty {}))
}

pub(crate) fn failure_of(refusal: &Refusal) -> Failure {
    let code = match refusal {
        // A router defines each topic that it knows ahead of its first request.
        Refusal::UnknownTopic(name) => {
            let problem = format!(
                "the topic {name:?} has been deleted; if `gimbal topic list` still shows it, delete it again"
            );
            return Failure::new(Code::TopicNotFound, problem);
        }
        Refusal::TooManySubscriptions(_) | Refusal::MembersDisagree => Code::InUse,
        Refusal::GroupExists(_) => Code::AlreadyExists,
        Refusal::KeepsOwnOffsets => Code::BadRequest,
        Refusal::TopicReplaced | Refusal::ClockInDoubt | Refusal::UnknownMember => {
            Code::Unavailable
        }
        Refusal::StaleHandle => Code::InvalidReceiptHandle,
        Refusal::Limit { .. } => Code::Overloaded,
        Refusal::IllegalFilter(_) => Code::IllegalFilter,
        Refusal::UnknownTransaction => Code::UnknownTransaction,
        Refusal::Committed
        | Refusal::RolledBack
        | Refusal::ChecksExhausted
        | Refusal::AlreadyPublished => Code::AlreadyDecided,
        Refusal::Late => return router::unknown(&refusal.to_string()),
        Refusal::OutOfOrder => Code::OutOfOrder,
        Refusal::SessionForgotten => Code::SessionForgotten,
        Refusal::ParkedAnew | Refusal::HeadMoved => Code::Changed,
        Refusal::UnknownOwner(_) => Code::TopicNotFound,
        Refusal::NotParked => Code::KeyNotParked,
        Refusal::UnknownGroup(_) | Refusal::NoSubscription => Code::GroupNotFound,
        Refusal::GroupInUse(_) | Refusal::MixedProtocols(_) => Code::InUse,
        Refusal::UnknownQueue { .. }
        | Refusal::OffsetOutOfRange { .. }
        | Refusal::NoSuchMessage => Code::BadRequest,
    };
    Failure::new(code, refusal.to_string())
}

fn unexpected_reply() -> Failure {
    Failure::new(
        Code::Internal,
        "the master's reply does not fit the request; check that all brokers run one release",
    )
}
