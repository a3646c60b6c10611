//! Gets each request to its master, wherever that is and however often it changes.

mod lane;
mod uplink;

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, OnceLock};

use gimbal_delivery::{Reply, Request};
use gimbal_proto::v1::{Code, Failure};
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::Instant;

use self::lane::Lane;
use crate::cluster::Views;
use crate::peer::Local;
use crate::writer::Writer;

/// One router for each replica group, made when it is first needed.
pub(crate) struct Routers {
    pub local: Arc<Local>,
    views: Views,
    pub writer: Writer,
    routers: Mutex<HashMap<String, Router>>,
}

#[derive(Clone)]
pub(crate) struct Router {
    orders: mpsc::UnboundedSender<Order>,
    trouble: watch::Receiver<Option<String>>,
}

#[expect(clippy::large_enum_variant, reason = "nearly every order is a job")]
enum Order {
    Submit(Job),
    Cancel(u64),
}

/// Withdraws a poll whose caller has gone, so that it takes no messages.
struct CancelOnDrop(Option<(u64, Arc<OnceLock<Router>>)>);

pub(crate) struct Job {
    /// Rises in the order of arrival, which is the order in which requests are repeated.
    id: u64,
    request: Request,
    arrived: Instant,
    deadline: Instant,
    reply: oneshot::Sender<Result<Reply, Failure>>,
    /// For a poll: where to cancel it, once its topic has been found.
    router: Option<Arc<OnceLock<Router>>>,
}

impl Routers {
    pub fn new(local: Arc<Local>, views: Views, writer: Writer) -> Self {
        Self { local, views, writer, routers: Mutex::default() }
    }

    pub fn of(&self, replica_group: &str) -> Router {
        let mut routers = self.routers.lock().expect("no holder of this lock panics");
        if let Some(router) = routers.get(replica_group) {
            return router.clone();
        }
        let (orders, receiver) = mpsc::unbounded_channel();
        let lane = Lane::new(
            replica_group.into(),
            self.local.clone(),
            self.views.clone(),
            self.writer.clone(),
        );
        let router = Router { orders, trouble: lane.trouble() };
        tokio::spawn(lane.run(receiver));
        routers.insert(replica_group.into(), router.clone());
        router
    }
}

impl Router {
    pub fn submit(&self, job: Job) {
        if let Some(router) = &job.router {
            router.get_or_init(|| self.clone());
            if job.reply.is_closed() {
                return;
            }
        }
        // If the lane has ended, dropping the job tells its caller.
        _ = self.orders.send(Order::Submit(job));
    }

    /// Why the group does not serve, if it does not.
    pub fn trouble(&self) -> watch::Receiver<Option<String>> {
        self.trouble.clone()
    }
}

impl Job {
    /// Dropping the future cancels a poll.
    pub fn new(
        mut request: Request,
        deadline: Instant,
    ) -> (Self, impl Future<Output = Result<Reply, Failure>> + use<>) {
        static NEXT_ID: AtomicU64 = AtomicU64::new(1);
        let (reply, answer) = oneshot::channel();
        let id = NEXT_ID.fetch_add(1, Ordering::Relaxed);
        let stopping =
            |_| Failure::new(Code::OutcomeUnknown, "this broker is stopping; try another");
        let router = request.wait_ms().is_some().then(Arc::default);
        let guard = CancelOnDrop(router.clone().map(|router| (id, router)));
        let answer = async move {
            let result = answer.await;
            guard.disarm();
            result.map_err(stopping)?
        };
        (Self { id, request, arrived: Instant::now(), deadline, reply, router }, answer)
    }

    pub fn topic(&self) -> Option<&str> {
        self.request.topic()
    }

    pub fn deadline(&self) -> Instant {
        self.deadline
    }

    pub fn finish(self, result: Result<Reply, Failure>) {
        // A caller that has gone wants no answer.
        _ = self.reply.send(result);
    }
}

impl CancelOnDrop {
    fn disarm(mut self) {
        self.0 = None;
    }
}

impl Drop for CancelOnDrop {
    fn drop(&mut self) {
        if let Some((id, router)) = &self.0
            && let Some(router) = router.get()
        {
            _ = router.orders.send(Order::Cancel(*id));
        }
    }
}
