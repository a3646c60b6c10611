//! Version 1 ignored the namespaces of gRPC clients, and kept their messages under the bare names. An
//! operator moves such topics into the namespace with their groups, or leaves them.
//!
//! The clients are refused until the topic is settled, so that comes last. Each step can be repeated.

use std::collections::BTreeSet;
use std::sync::Arc;

use futures_util::future::try_join_all;
use gimbal_delivery::{self as delivery, GroupReport, Refusal, TopicRequest};
use gimbal_proto::namespace::{SEPARATOR, qualified, unqualified};
use gimbal_proto::v1::change_request::Change;
use gimbal_proto::v1::{
    ClusterView, Code, ConsumerGroup, Failure, Named, Naming, Reply, SettleNamespace,
    SettledNamespace, Topic,
};

use super::classic::owner_of;
use super::gathering::{all_or_unknown, partly_done};
use super::{Calls, failure_of, names, unexpected_reply};
use crate::Deadline;

impl Calls {
    pub(super) async fn settle_namespace(
        self: Arc<Self>,
        SettleNamespace { topics, namespace, preview }: SettleNamespace,
        deadline: Deadline,
    ) -> Result<Reply, Failure> {
        if namespace.contains(SEPARATOR) {
            return Err(refusal(format!(
                "a namespace has no {SEPARATOR}; give the one that the clients set"
            )));
        }
        if topics.is_empty() && !preview {
            return Err(refusal(
                "this cannot be undone, so name the topics; a preview lists them".into(),
            ));
        }
        self.require_controllers("settling a topic's namespace", deadline).await?;
        let topics = chosen(&self.cluster.view(), &topics, &namespace)?;
        let groups = match namespace.is_empty() {
            true => BTreeSet::new(),
            false => self.readers(&topics, deadline).await?,
        };
        for group in &groups {
            self.check_movable(group, &topics, &namespace, deadline).await?;
        }
        if !preview {
            self.settle(&topics, &groups, &namespace, deadline).await.map_err(partly_done)?;
        }
        let bare = |name: &String| unqualified(&namespace, name);
        Ok(Reply::SettledNamespace(SettledNamespace {
            topics: topics.iter().map(|topic| bare(&topic.name)).collect(),
            groups: BTreeSet::from_iter(groups.iter().map(bare)).into_iter().collect(),
        }))
    }

    async fn settle(
        &self,
        topics: &[Topic],
        groups: &BTreeSet<String>,
        namespace: &str,
        deadline: Deadline,
    ) -> Result<(), Failure> {
        for group in groups {
            self.move_group(group, namespace, deadline).await?;
        }
        for topic in topics {
            let name = qualified(namespace, &topic.name);
            if topic.naming() == Naming::Unsettled {
                let naming = if name == topic.name { Naming::Settled } else { Naming::Moved };
                let settled = Topic { name: name.clone(), naming: naming.into(), ..topic.clone() };
                self.cluster.change(Change::UpdateTopic(settled), deadline).await?;
            }
            self.define_topic(&name, deadline).await?;
        }
        Ok(())
    }

    async fn readers(
        &self,
        topics: &[Topic],
        deadline: Deadline,
    ) -> Result<BTreeSet<String>, Failure> {
        let mut readers = BTreeSet::new();
        for topic in topics {
            let parts = self.parts_of(topic, deadline);
            let asked = parts.all.iter().map(|part| parts.ask_topic(part, TopicRequest::Describe));
            for reply in try_join_all(Vec::from_iter(asked)).await? {
                let delivery::Reply::Topic(details) = reply else { return Err(unexpected_reply()) };
                readers.extend(details.groups);
            }
        }
        Ok(readers)
    }

    /// From every log that knows the group.
    async fn reports_of(
        &self,
        group: &str,
        deadline: Deadline,
    ) -> Result<Vec<GroupReport>, Failure> {
        let describe = delivery::Request::DescribeGroup { group: group.to_owned() };
        super::group_admin::reports(try_join_all(self.ask_each_master(&describe, deadline)).await?)
    }

    async fn check_movable(
        &self,
        group: &str,
        topics: &[Topic],
        namespace: &str,
        deadline: Deadline,
    ) -> Result<(), Failure> {
        let to = qualified(namespace, group);
        if to == group {
            return Ok(());
        }
        names::check_group(&to)?;
        if self.cluster.view().consumer_group(&to).is_some() {
            return Err(failure_of(&Refusal::GroupExists(to)));
        }
        let is_inside = |topic: &String| {
            qualified(namespace, topic) == *topic
                || owner_of(topic).is_some()
                || topics.iter().any(|it| it.name == *topic)
        };
        for it in
            self.reports_of(group, deadline).await?.into_iter().flat_map(|it| it.subscriptions)
        {
            if let Some((client_id, _)) = it.members.first() {
                return Err(failure_of(&Refusal::GroupInUse(client_id.clone())));
            }
            if !is_inside(&it.topic) {
                return Err(refusal(format!(
                    "the group {group:?} also reads {:?}, and would lose its place there; move that topic too",
                    it.topic
                )));
            }
        }
        Ok(())
    }

    async fn move_group(
        &self,
        group: &str,
        namespace: &str,
        deadline: Deadline,
    ) -> Result<(), Failure> {
        let (bare, to) = (unqualified(namespace, group), qualified(namespace, group));
        if to != group {
            let rename = delivery::Request::RenameGroup { group: bare.clone(), to: to.clone() };
            all_or_unknown(self.ask_each_master(&rename, deadline)).await?;
        }
        // If a log still has the bare name, it is another group's.
        let Some(settings) = self.cluster.view().consumer_group(&bare).cloned() else {
            return Ok(());
        };
        if self.reports_of(&bare, deadline).await?.is_empty() {
            let moved = ConsumerGroup { name: to, ..settings };
            self.cluster.change(Change::CreateGroup(moved), deadline).await?;
            self.cluster
                .change(Change::DeleteGroup(Named { name: bare, created: 0 }), deadline)
                .await?;
        }
        Ok(())
    }
}

/// With no names, all that are unsettled.
fn chosen(view: &ClusterView, names: &[String], namespace: &str) -> Result<Vec<Topic>, Failure> {
    let is_unsettled = |topic: &&Topic| topic.naming() == Naming::Unsettled;
    let find = |name: &String| {
        let moved =
            view.topic(&qualified(namespace, name)).filter(|it| it.naming() == Naming::Moved);
        match moved.or(view.topic(name)) {
            Some(topic) if is_unsettled(&topic) || moved.is_some() || namespace.is_empty() => {
                Ok(topic)
            }
            Some(_) => Err(refusal(format!(
                "the topic {name:?} was created since the upgrade, or has been left where it is; only others can be moved"
            ))),
            None => Err(Failure::new(
                Code::TopicNotFound,
                format!("there is no topic {name:?}; see `gimbal topic list`"),
            )),
        }
    };
    let topics: Vec<_> = match names {
        // A classic client has always written its namespace into the name.
        [] => view
            .topics
            .iter()
            .filter(is_unsettled)
            .filter(|it| namespace.is_empty() || !it.name.contains(SEPARATOR))
            .collect(),
        _ => names.iter().map(find).collect::<Result<_, _>>()?,
    };
    for topic in &topics {
        let to = qualified(namespace, &topic.name);
        names::check_user_topic(&to)?;
        if to != topic.name && view.topic(&to).is_some() {
            let problem = format!(
                "there is a topic {to:?} already; delete it, or read {:?} to its end without a namespace and leave it",
                topic.name
            );
            return Err(Failure::new(Code::AlreadyExists, problem));
        }
    }
    Ok(topics.into_iter().cloned().collect())
}

fn refusal(problem: String) -> Failure {
    Failure::new(Code::BadRequest, problem)
}
