//! Calls about the cluster, its topics and its groups.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures_util::future::join_all;
use gimbal_delivery as delivery;
use gimbal_proto::limits::{DEFAULT_QUEUES, MAX_QUEUES};
use gimbal_proto::v1::change_request::Change;
use gimbal_proto::v1::{
    ClusterView, Code, ConsumerGroup, ConsumerGroups, Failure, Mode, Reply, Summary, Topic,
};
use tokio::time::Instant;

use super::definitions::{consumer_group, group_definition};
use super::{Calls, names, unexpected_reply};
use crate::router::Job;

impl Calls {
    pub(super) async fn status(self: Arc<Self>, deadline: Instant) -> Result<Reply, Failure> {
        let is_fresh = self.cluster.refresh(deadline).await;
        let mut view = ClusterView::clone(&self.cluster.view());
        view.controller_leader.take_if(|_| !is_fresh);
        let own =
            view.replica_groups.iter_mut().find(|it| it.name == self.routers.local.replica_group);
        if let (Some(group), Some(summary)) = (own, self.routers.writer.summary().await) {
            let delivery::Summary { duplicate_window_ms } = summary;
            group.summary = Some(Summary { duplicate_window_ms });
        }
        Ok(Reply::Status(view))
    }

    pub(super) async fn create_topic(
        self: Arc<Self>,
        mut topic: Topic,
        deadline: Instant,
    ) -> Result<Reply, Failure> {
        names::check_user_topic(&topic.name)?;
        if topic.queues > MAX_QUEUES {
            let problem = format!(
                "a topic has at most {MAX_QUEUES} queues; ask for fewer than {}",
                topic.queues
            );
            return Err(Failure::new(Code::BadRequest, problem));
        }
        if Mode::try_from(topic.acks).and(Mode::try_from(topic.flush)).is_err() {
            return Err(Failure::new(
                Code::BadRequest,
                "acks and flush are each sync or async; choose one",
            ));
        }
        if topic.queues == 0 {
            topic.queues = DEFAULT_QUEUES;
        }
        let name = topic.name.clone();
        self.cluster.change(Change::CreateTopic(topic), deadline).await?;
        self.topic(&name, deadline).await.map(Reply::Topic)
    }

    pub(super) async fn create_group(
        self: Arc<Self>,
        group: ConsumerGroup,
        deadline: Instant,
    ) -> Result<Reply, Failure> {
        names::check_group(&group.name)?;
        let name = group.name.clone();
        self.cluster.change(Change::CreateGroup(group), deadline).await?;
        let group =
            self.cluster.view().consumer_group(&name).cloned().ok_or_else(unexpected_reply)?;
        // "From now on" means from the group's record in each log, so that is written now.
        self.ask_every_master(delivery::Request::DefineGroup(group_definition(&group)), deadline)
            .await?;
        Ok(Reply::Group(group))
    }

    /// Groups that were created on first use are known only to the logs.
    pub(super) async fn list_groups(self: Arc<Self>, deadline: Instant) -> Result<Reply, Failure> {
        self.cluster.refresh(deadline).await;
        let mut groups = Vec::new();
        for reply in self.ask_every_master(delivery::Request::ListGroups, deadline).await? {
            let delivery::Reply::Groups(logged) = reply else { return Err(unexpected_reply()) };
            groups.extend(logged.into_iter().map(consumer_group));
        }
        groups.extend_from_slice(&self.cluster.view().consumer_groups);
        let by_name: BTreeMap<_, _> =
            groups.into_iter().map(|group| (group.name.clone(), group)).collect();
        Ok(Reply::Groups(ConsumerGroups { groups: by_name.into_values().collect() }))
    }

    async fn ask_every_master(
        &self,
        request: delivery::Request,
        deadline: Instant,
    ) -> Result<Vec<delivery::Reply>, Failure> {
        let view = self.cluster.view();
        let answers = view.replica_groups.iter().map(|group| {
            let (job, answer) = Job::new(request.clone(), deadline);
            self.routers.of(&group.name).submit(job);
            answer
        });
        join_all(answers).await.into_iter().collect()
    }
}
