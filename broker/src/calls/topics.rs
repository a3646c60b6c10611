//! Finds the replica group that a request is for.

use std::collections::HashMap;
use std::sync::{Arc, MutexGuard};

use gimbal_proto::limits::DEFAULT_QUEUES;
use gimbal_proto::v1::change_request::Change;
use gimbal_proto::v1::{ClusterView, Code, DEAD_LETTER_PREFIX, Failure, Topic};
use tokio::time::Instant;

use super::{Calls, names};
use crate::router::Job;

const MAX_LOOKUPS: usize = 1000;
const MAX_JOBS_PER_LOOKUP: usize = 20_000;

impl Calls {
    pub(super) fn route(self: &Arc<Self>, job: Job) {
        let name = job.topic().expect("only requests to a topic are routed by it");
        let mut unresolved = self.unresolved();
        let lookups = unresolved.len();
        // Even if the topic is known by now, earlier requests to it go first.
        let waiting = unresolved.get_mut(name);
        if waiting.is_none()
            && let Some(replica_group) = home_of(name, &self.cluster.view())
        {
            return self.routers.of(replica_group).submit(job);
        }
        match waiting {
            Some(waiting) if waiting.len() < MAX_JOBS_PER_LOOKUP => waiting.push(job),
            None if lookups < MAX_LOOKUPS => {
                tokio::spawn(self.clone().resolve(name.to_owned(), job.deadline()));
                unresolved.insert(name.to_owned(), vec![job]);
            }
            _ => job.finish(Err(Failure::new(
                Code::Overloaded,
                "too many requests wait for topics that this broker does not know; create them first",
            ))),
        }
    }

    async fn resolve(self: Arc<Self>, name: String, deadline: Instant) {
        let router = self
            .topic(&name, deadline)
            .await
            .map(|topic| self.routers.of(&topic.replica_groups[0]));
        let mut unresolved = self.unresolved();
        for job in unresolved.remove(&name).unwrap_or_default() {
            match &router {
                Ok(router) => router.submit(job),
                Err(failure) => job.finish(Err(failure.clone())),
            }
        }
    }

    fn unresolved(&self) -> MutexGuard<'_, HashMap<String, Vec<Job>>> {
        self.unresolved.lock().expect("no holder of this lock panics")
    }

    /// Every group has one, which its log makes when it is first needed.
    async fn dead_letter_topic(
        &self,
        name: &str,
        group: &str,
        deadline: Instant,
    ) -> Result<Topic, Failure> {
        names::check_group(group)
            .map_err(|failure| Failure::new(Code::IllegalTopic, failure.message))?;
        if self.cluster.view().replica_groups.is_empty() {
            self.cluster.refresh(deadline).await;
        }
        let view = self.cluster.view();
        match home_of(name, &view) {
            Some(home) => Ok(Topic {
                name: name.into(),
                queues: 1,
                replica_groups: vec![home.into()],
                ..Topic::default()
            }),
            None if view.replica_groups.is_empty() => Err(no_controller()),
            None => Err(Failure::new(
                Code::NotImplemented,
                "reading dead letters in a cluster of several replica groups is not built yet; they are kept meanwhile",
            )),
        }
    }

    pub async fn topic(&self, name: &str, deadline: Instant) -> Result<Topic, Failure> {
        names::check_topic(name)?;
        if let Some(group) = name.strip_prefix(DEAD_LETTER_PREFIX) {
            return self.dead_letter_topic(name, group, deadline).await;
        }
        let known = || self.cluster.view().topic(name).cloned();
        if let Some(topic) = known() {
            return Ok(topic);
        }
        let is_fresh = self.cluster.refresh(deadline).await;
        if known().is_none() && self.auto_create_topics && names::check_user_topic(name).is_ok() {
            let topic = Topic { name: name.into(), queues: DEFAULT_QUEUES, ..Topic::default() };
            let created = self.cluster.change(Change::CreateTopic(topic), deadline).await;
            if let (Err(failure), None) = (created, known()) {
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
        known().ok_or_else(|| match (is_fresh, self.cluster.view().cluster_id) {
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

fn home_of<'a>(topic: &str, view: &'a ClusterView) -> Option<&'a str> {
    match &view.replica_groups[..] {
        [only]
            if topic
                .strip_prefix(DEAD_LETTER_PREFIX)
                .is_some_and(|it| names::check_group(it).is_ok()) =>
        {
            Some(&only.name)
        }
        _ => view.topic(topic).map(|topic| topic.replica_groups[0].as_str()),
    }
}

fn no_controller() -> Failure {
    Failure::new(
        Code::Unavailable,
        "this broker has not reached a controller yet; check that a majority of them runs",
    )
}
