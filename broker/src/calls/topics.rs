//! Finds the parts of the topic that a call is for.

use std::collections::HashMap;
use std::sync::{Arc, MutexGuard};

use futures_util::FutureExt;
use gimbal_proto::limits::DEFAULT_QUEUES;
use gimbal_proto::v1::change_request::Change;
use gimbal_proto::v1::{
    ClusterView, Code, DEAD_LETTER_PREFIX, Failure, Naming, ReplicaGroup, Topic,
};
use tokio::sync::oneshot;

use super::parts::{Numbering, Part, Parts};
use super::{Answer, Calls, names};
use crate::Deadline;
use crate::router::{Router, stopping};

const MAX_LOOKUPS: usize = 1000;
const MAX_CALLS_PER_LOOKUP: usize = 20_000;

/// Queues a call's requests.
pub(super) trait Begin: FnOnce(Parts) -> Result<Answer, Failure> + Send + 'static {}

impl<T: FnOnce(Parts) -> Result<Answer, Failure> + Send + 'static> Begin for T {}

/// How a call stands to its topic.
#[derive(Clone, Copy)]
pub(super) struct Use {
    /// Only sending and reading make a topic, where topics are made on first use.
    pub creates: bool,
    /// It does not begin if its caller has gone.
    pub is_poll: bool,
}

impl Use {
    pub const CREATING: Self = Self { creates: true, is_poll: false };
    pub const RECEIVE: Self = Self { creates: true, is_poll: true };
    pub const POLL: Self = Self { creates: false, is_poll: true };
}

/// A call that waits for its topic to be looked up.
pub(super) struct Unresolved {
    begin: Box<dyn Begin>,
    deadline: Deadline,
    usage: Use,
    begun: oneshot::Sender<Result<Answer, Failure>>,
}

impl Calls {
    /// For a call that makes no topic.
    pub(super) fn with_parts(
        self: &Arc<Self>,
        topic: String,
        deadline: Deadline,
        begin: impl Begin,
    ) -> Result<Answer, Failure> {
        self.route(topic, deadline, Use { creates: false, is_poll: false }, begin)
    }

    /// The calls to one topic begin in their order, whether or not anybody waits for the answer.
    pub(super) fn route(
        self: &Arc<Self>,
        name: String,
        deadline: Deadline,
        usage: Use,
        begin: impl Begin,
    ) -> Result<Answer, Failure> {
        let mut unresolved = self.unresolved();
        // Even if the topic is known by now, earlier calls to it go first.
        if !unresolved.contains_key(&name)
            && let Some(parts) = self.known_parts(&name, deadline)
        {
            drop(unresolved);
            return begin(parts);
        }
        let (lookups, (begun, answer)) = (unresolved.len(), oneshot::channel());
        let call = Unresolved { begin: Box::new(begin), deadline, usage, begun };
        match unresolved.get_mut(&name) {
            Some(waiting) if waiting.len() < MAX_CALLS_PER_LOOKUP => waiting.push(call),
            None if lookups < MAX_LOOKUPS => {
                tokio::spawn(self.clone().resolve(name.clone(), deadline, usage.creates));
                unresolved.insert(name, vec![call]);
            }
            _ => {
                let problem = "too many requests wait for topics that this broker does not know; create them first";
                return Err(Failure::new(Code::Overloaded, problem));
            }
        }
        Ok(async { answer.await.map_err(|_| stopping())??.await }.boxed())
    }

    async fn resolve(self: Arc<Self>, name: String, mut deadline: Deadline, mut creates: bool) {
        loop {
            let found = match creates {
                true => self.topic(&name, deadline).await,
                false => self.fresh_topic(&name, deadline).await,
            };
            let mut unresolved = self.unresolved();
            // A send may have come behind the call that began this lookup.
            if found.is_err()
                && !creates
                && let Some(call) = unresolved[&name].iter().find(|call| call.usage.creates)
            {
                (deadline, creates) = (call.deadline, true);
                continue;
            }
            let found = found.map(|topic| self.parts_of(&topic, deadline));
            for call in unresolved.remove(&name).unwrap_or_default() {
                let Unresolved { begin, deadline, usage, begun } = call;
                if !(usage.is_poll && begun.is_closed()) {
                    _ = begun
                        .send(found.clone().and_then(|parts| begin(Parts { deadline, ..parts })));
                }
            }
            return;
        }
    }

    fn unresolved(&self) -> MutexGuard<'_, HashMap<String, Vec<Unresolved>>> {
        self.unresolved.lock().expect("no holder of this lock panics")
    }

    fn known_parts(&self, name: &str, deadline: Deadline) -> Option<Parts> {
        let view = self.cluster.view();
        match view.topic(name) {
            Some(topic) => Some(self.parts_in(&view, topic, deadline)),
            None => Some(self.parts_in(&view, &dead_letter_topic(name, &view)?, deadline)),
        }
    }

    pub(super) fn parts_of(&self, topic: &Topic, deadline: Deadline) -> Parts {
        self.parts_in(&self.cluster.view(), topic, deadline)
    }

    fn parts_in(&self, view: &ClusterView, topic: &Topic, deadline: Deadline) -> Parts {
        let part = |(index, replica_group): (u32, &String)| Part {
            router: self.routers.of(replica_group),
            number: view.replica_group(replica_group).map_or(0, |group| group.number),
            numbering: match topic.name.starts_with(DEAD_LETTER_PREFIX) {
                true => Numbering::of(view, &topic.name, replica_group),
                false => Numbering { first_queue: index * topic.queues, first_offset: 0 },
            },
        };
        let all = (0..).zip(&topic.replica_groups).map(part).collect();
        let Topic { name, created, queues, .. } = topic;
        Parts {
            topic: name.clone(),
            prefix_bytes: name.len() - topic.first_name().len(),
            created: *created,
            queues: *queues,
            all,
            deadline,
        }
    }

    pub(super) fn every_router(&self) -> Vec<Router> {
        let view = self.cluster.view();
        with_logs(&view).into_iter().map(|group| self.routers.of(&group.name)).collect()
    }

    /// Creates it, where topics are made on first use.
    pub async fn topic(&self, name: &str, deadline: Deadline) -> Result<Topic, Failure> {
        check_name(name)?;
        if let Ok(topic) = self.known_topic(name, false) {
            return Ok(topic);
        }
        let is_fresh = self.cluster.refresh(deadline).await;
        let known = || self.known_topic(name, is_fresh);
        if known().is_err() && self.would_create(name) {
            let naming = Naming::Settled.into();
            let topic =
                Topic { name: name.into(), queues: DEFAULT_QUEUES, naming, ..Topic::default() };
            let created = self.cluster.change(Change::CreateTopic(topic), deadline).await;
            if let (Err(failure), Err(_)) = (created, known()) {
                // Whatever became of the topic, the request that wanted it had no effect.
                let code = if failure.code() == Code::OutcomeUnknown {
                    Code::Unavailable
                } else {
                    failure.code()
                };
                return Err(Failure::new(
                    code,
                    format!("the topic {name:?} could not be created: {failure}"),
                ));
            }
        }
        known()
    }

    /// Creates nothing. `None` if the topic does not exist, but its first use would create it.
    pub async fn find_topic(
        &self,
        name: &str,
        deadline: Deadline,
    ) -> Result<Option<Topic>, Failure> {
        if let Some(topic) = self.cluster.view().topic(name) {
            return Ok(Some(topic.clone()));
        }
        match self.fresh_topic(name, deadline).await {
            Err(failure) if failure.code() == Code::TopicNotFound && self.would_create(name) => {
                Ok(None)
            }
            found => found.map(Some),
        }
    }

    fn would_create(&self, name: &str) -> bool {
        self.auto_create_topics && names::check_user_topic(name).is_ok()
    }

    /// For an operator, who may just have changed it through another broker, and wants none made.
    pub(super) async fn fresh_topic(
        &self,
        name: &str,
        deadline: Deadline,
    ) -> Result<Topic, Failure> {
        check_name(name)?;
        let topic = self.known_topic(name, self.cluster.refresh(deadline).await)?;
        self.find_owner(name, deadline).await?;
        Ok(topic)
    }

    pub(super) fn known_topic(&self, name: &str, is_fresh: bool) -> Result<Topic, Failure> {
        let view = self.cluster.view();
        let known = view.topic(name).cloned().or_else(|| dead_letter_topic(name, &view));
        known.ok_or_else(|| match (is_fresh, view.cluster_id) {
            (false, 0) => no_controller(),
            (false, _) => Failure::new(
                Code::TopicNotFound,
                format!("this broker knows no topic {name:?}, and no controller answers; check the name and the controllers"),
            ),
            (true, _) => Failure::new(
                Code::TopicNotFound,
                format!("there is no topic {name:?}; create it with `gimbal topic create {name}`"),
            ),
        })
    }
}

fn check_name(topic: &str) -> Result<(), Failure> {
    names::check_topic(topic)?;
    let owner = topic.strip_prefix(DEAD_LETTER_PREFIX).map_or(Ok(()), names::check_group);
    owner.map_err(|failure| Failure::new(Code::IllegalTopic, failure.message))
}

/// Every consumer group has one, with a part in each log that is made when it is first needed.
fn dead_letter_topic(name: &str, view: &ClusterView) -> Option<Topic> {
    names::check_group(name.strip_prefix(DEAD_LETTER_PREFIX)?).ok()?;
    let replica_groups: Vec<_> = with_logs(view).iter().map(|it| it.name.clone()).collect();
    let topic = Topic { name: name.into(), queues: 1, replica_groups, ..Topic::default() };
    Some(topic).filter(|topic| !topic.replica_groups.is_empty())
}

/// By number. A replica group that has never started holds nothing, and is not waited for unless
/// the whole cluster is new.
pub(super) fn with_logs(view: &ClusterView) -> Vec<&ReplicaGroup> {
    let is_new = view.replica_groups.iter().all(|group| group.epoch == 0);
    let mut groups = Vec::from_iter(view.replica_groups.iter().filter(|it| is_new || it.epoch > 0));
    groups.sort_by_key(|group| group.number);
    groups
}

pub(super) fn no_controller() -> Failure {
    Failure::new(
        Code::Unavailable,
        "this broker has not reached a controller yet; check that a majority of them runs",
    )
}
