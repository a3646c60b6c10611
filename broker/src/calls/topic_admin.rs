//! An operator's calls about topics.

use std::collections::BTreeSet;
use std::sync::Arc;

use futures_util::future::join_all;
use futures_util::{FutureExt, TryFutureExt};
use gimbal_delivery::{self as delivery, TopicDetails, TopicRequest};
use gimbal_proto::limits::{DEFAULT_QUEUES, MAX_QUEUES};
use gimbal_proto::v1::change_request::Change;
use gimbal_proto::v1::{
    Code, Empty, Failure, Mode, Named, Naming, Queue, Reply, Topic, TopicDescription, TopicTraffic,
};

use super::definitions::topic_definition;
use super::gathering::{all_or_unknown, gather_some_reports, is_passing, partly_done};
use super::sums::add_traffic;
use super::{BRIEFLY, Calls, check_same_topic, names, unexpected_reply};
use crate::Deadline;

impl Calls {
    pub(super) async fn create_topic(
        self: Arc<Self>,
        mut topic: Topic,
        deadline: Deadline,
    ) -> Result<Reply, Failure> {
        check_topic(&topic)?;
        if topic.queues > MAX_QUEUES {
            let problem = format!(
                "a topic has at most {MAX_QUEUES} queues; ask for fewer than {}",
                topic.queues
            );
            return Err(Failure::new(Code::BadRequest, problem));
        }
        if topic.queues == 0 {
            topic.queues = DEFAULT_QUEUES;
        }
        topic.set_naming(Naming::Settled);
        let name = topic.name.clone();
        self.cluster.change(Change::CreateTopic(topic), deadline).await?;
        self.define_topic(&name, deadline).await
    }

    pub(super) async fn update_topic(
        self: Arc<Self>,
        topic: Topic,
        deadline: Deadline,
    ) -> Result<Reply, Failure> {
        check_topic(&topic)?;
        let name = topic.name.clone();
        self.cluster.change(Change::UpdateTopic(Topic { naming: 0, ..topic }), deadline).await?;
        self.define_topic(&name, deadline).await
    }

    /// So that the logs know it, should the controllers be lost. Its next use does the same.
    pub(super) async fn define_topic(
        &self,
        name: &str,
        deadline: Deadline,
    ) -> Result<Reply, Failure> {
        let topic = self.known_topic(name, true)?;
        let deadline = deadline.within(BRIEFLY);
        let define = |replica_group: &String| {
            let define = delivery::Request::DefineTopic(topic_definition(&topic));
            self.routers.of(replica_group).ask(define, deadline)
        };
        join_all(topic.replica_groups.iter().map(define).collect::<Vec<_>>()).await;
        Ok(Reply::Topic(topic))
    }

    /// The controllers forget it last, so that a repeat still finds every part.
    pub(super) async fn delete_topic(
        self: Arc<Self>,
        Named { name, created }: Named,
        deadline: Deadline,
    ) -> Result<Reply, Failure> {
        names::check_user_topic(&name)?;
        self.require_controllers("deleting a topic", deadline).await?;
        let Ok(topic) = self.known_topic(&name, true) else { return Ok(Reply::Done(Empty {})) };
        check_same_topic(&name, topic.created, created)?;
        let parts = self.parts_of(&topic, deadline);
        let ask_all = |request: TopicRequest| -> Vec<_> {
            parts.all.iter().map(|part| parts.ask_topic(part, request.clone())).collect()
        };
        if parts.all.len() > 1 {
            let answers = join_all(ask_all(TopicRequest::Describe)).await;
            if let Some(failure) = answers.into_iter().filter_map(Result::err).find(is_passing) {
                let problem = format!("nothing is deleted until every part answers: {failure}");
                return Err(Failure::new(Code::Unavailable, problem));
            }
        }
        all_or_unknown(ask_all(TopicRequest::Delete { created: topic.created })).await?;
        self.cluster.change(Change::DeleteTopic(topic), deadline).await.map_err(partly_done)?;
        Ok(Reply::Done(Empty {}))
    }

    pub(super) async fn describe_topic(
        self: Arc<Self>,
        name: String,
        deadline: Deadline,
    ) -> Result<Reply, Failure> {
        let topic = self.fresh_topic(&name, deadline).await?;
        let parts = self.parts_of(&topic, deadline);
        let mut asked = Vec::new();
        for part in parts.all.iter().cloned() {
            let reply = parts.if_made(parts.ask_topic(&part, TopicRequest::Describe));
            asked.push((part.router.clone(), reply.map_ok(|reply| (part, reply)).boxed()));
        }
        let gathered = gather_some_reports(asked).await?;
        let mut traffic = TopicTraffic {
            topic: name,
            partial: !gathered.missing.is_empty(),
            ..TopicTraffic::default()
        };
        let (mut all_queues, mut oldest, mut readers) = (Vec::new(), Vec::new(), BTreeSet::new());
        for (part, reply) in gathered.answers {
            let TopicDetails { report, queues, oldest_ms, groups } = match reply {
                Some(delivery::Reply::Topic(details)) => details,
                Some(_) => return Err(unexpected_reply()),
                None => continue,
            };
            add_traffic(&mut traffic, &report);
            all_queues.extend((0..).zip(queues).map(|(queue, (start, end))| Queue {
                replica_group: part.replica_group().into(),
                queue: part.numbering.queue(queue),
                start: part.numbering.offset(start),
                end: part.numbering.offset(end),
            }));
            oldest.extend(oldest_ms);
            readers.extend(groups);
        }
        Ok(Reply::TopicDescription(TopicDescription {
            topic: Some(topic),
            traffic: Some(traffic),
            queues: all_queues,
            oldest_stored_at_ms: oldest.into_iter().min(),
            groups: readers.into_iter().collect(),
            missing: gathered.missing,
        }))
    }
}

fn check_topic(topic: &Topic) -> Result<(), Failure> {
    names::check_user_topic(&topic.name)?;
    if Mode::try_from(topic.acks).and(Mode::try_from(topic.flush)).is_err() {
        let problem = "acks and flush are each sync or async; choose one";
        return Err(Failure::new(Code::BadRequest, problem));
    }
    Ok(())
}
