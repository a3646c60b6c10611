//! Calls about topics and groups.

use std::collections::BTreeMap;
use std::sync::Arc;

use gimbal_delivery as delivery;
use gimbal_proto::limits::{DEFAULT_QUEUES, MAX_QUEUES};
use gimbal_proto::v1::change_request::Change;
use gimbal_proto::v1::{
    Code, ConsumerGroup, ConsumerGroups, Failure, GroupDescription, GroupMember, Mode, Reply,
    Subscription, Topic,
};
use tokio::time::Instant;

use super::definitions::{
    check_settings, consumer_group, filter_of, group_definition, topic_definition,
};
use super::{BRIEFLY, Calls, names, unexpected_reply};

impl Calls {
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
        let topic = self.topic(&name, deadline).await?;
        // So that the log knows it, should the controllers be lost. Its first use does the same.
        let define = delivery::Request::DefineTopic(topic_definition(&topic));
        _ = self
            .ask_master(&topic.replica_groups[0], define, deadline.min(Instant::now() + BRIEFLY))
            .await;
        Ok(Reply::Topic(topic))
    }

    pub(super) async fn create_group(
        self: Arc<Self>,
        group: ConsumerGroup,
        deadline: Instant,
    ) -> Result<Reply, Failure> {
        names::check_group(&group.name)?;
        check_settings(&group)?;
        let name = group.name.clone();
        self.cluster.change(Change::CreateGroup(group.with_defaults()), deadline).await?;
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

    pub(super) async fn describe_group(
        self: Arc<Self>,
        name: String,
        deadline: Instant,
    ) -> Result<Reply, Failure> {
        names::check_group(&name)?;
        self.cluster.refresh(deadline).await;
        let mut description = GroupDescription::default();
        for reply in self
            .ask_every_master(delivery::Request::DescribeGroup { group: name.clone() }, deadline)
            .await?
        {
            let delivery::Reply::Group(report) = reply else { return Err(unexpected_reply()) };
            let Some(report) = report else { continue };
            description.group = Some(consumer_group(report.definition));
            description.subscriptions.extend(report.subscriptions.into_iter().map(subscription));
            description.dead_letters += report.dead_letters;
        }
        if description.group.is_none() {
            let problem = format!(
                "there is no consumer group {name:?}; `gimbal group list` shows those that exist"
            );
            return Err(Failure::new(Code::GroupNotFound, problem));
        }
        description.subscriptions.sort_by(|one, other| one.topic.cmp(&other.topic));
        Ok(Reply::GroupDescription(description))
    }
}

fn subscription(report: delivery::SubscriptionReport) -> Subscription {
    let delivery::SubscriptionReport {
        topic,
        backlog,
        in_flight,
        retrying,
        set_aside,
        parked_keys,
        members,
        shared_ids,
        ..
    } = report;
    let members = members.into_iter().map(|(client_id, filter)| GroupMember {
        shared: shared_ids.contains(&client_id),
        client_id,
        filter: filter_of(filter),
    });
    Subscription {
        topic,
        backlog,
        in_flight,
        retrying,
        set_aside,
        parked_keys,
        members: members.collect(),
        ..Subscription::default()
    }
}
