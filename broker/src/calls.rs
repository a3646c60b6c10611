//! Turns a client's call into a master's request, and the reply back. This work is done on
//! whichever node the client chose, which takes it off the master.

mod admin;
mod consuming;
mod definitions;
mod handle;
mod names;
mod sending;
mod topics;

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, ready};
use gimbal_delivery as delivery;
use gimbal_proto::v1::{Code, Failure, Reply, Request};
use tokio::time::Instant;

pub(crate) use self::definitions::{group_definition, topic_definition};
pub(crate) use self::names::check_name;
use crate::cluster::Cluster;
use crate::router::{Job, Routers};
use crate::usage;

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
            Request::Status(_) => Ok(self.clone().status(deadline).boxed()),
            Request::CreateTopic(topic) => Ok(self.clone().create_topic(topic, deadline).boxed()),
            Request::CreateGroup(group) => Ok(self.clone().create_group(group, deadline).boxed()),
            Request::ListGroups(_) => Ok(self.clone().list_groups(deadline).boxed()),
            Request::Usage(_) => Ok(ready(Ok(Reply::Usage(usage::measure()))).boxed()),
        };
        started.unwrap_or_else(|failure| ready(Err(failure)).boxed())
    }

    /// Queues the request for its topic's master. `translate` gives `None` for a reply of the
    /// wrong kind.
    fn ask(
        self: &Arc<Self>,
        request: delivery::Request,
        deadline: Instant,
        translate: impl FnOnce(delivery::Reply) -> Option<Reply> + Send + 'static,
    ) -> Answer {
        let (job, answer) = Job::new(request, deadline);
        self.route(job);
        answer.map(|reply| translate(reply?).ok_or_else(unexpected_reply)).boxed()
    }
}

fn unexpected_reply() -> Failure {
    Failure::new(
        Code::Internal,
        "the master's reply does not fit the request; check that all brokers run one release",
    )
}
