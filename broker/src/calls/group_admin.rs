//! An operator's calls about consumer groups. One that was made on first use is known only to the
//! logs that it has read from.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures_util::TryFutureExt;
use futures_util::future::try_join_all;
use gimbal_delivery::{self as delivery, GroupReport, Refusal};
use gimbal_proto::v1::change_request::Change;
use gimbal_proto::v1::{
    Code, ConsumerGroup, ConsumerGroups, Empty, Failure, GroupDescription, Named, Reply,
};
use gimbal_store::record::GroupDefinition;
use gimbal_store::record::{Order, Start};

use super::definitions::{check_settings, consumer_group, group_definition};
use super::gathering::{all_or_unknown, gather_some, gather_some_reports, partly_done};
use super::sums::{Subscriptions, lacks_a_part};
use super::{Calls, failure_of, names, unexpected_reply};
use crate::Deadline;
use crate::router::Asked;
use crate::router::Router;

impl Calls {
    /// `change` creates or updates it.
    pub(super) async fn define_group(
        self: Arc<Self>,
        mut group: ConsumerGroup,
        change: fn(ConsumerGroup) -> Change,
        deadline: Deadline,
    ) -> Result<Reply, Failure> {
        names::check_group(&group.name)?;
        check_settings(&group)?;
        let name = group.name.clone();
        // A client that does not know this setting must not undo it.
        group.order =
            group.order.or(self.cluster.view().consumer_group(&name).and_then(|it| it.order));
        self.cluster.change(change(group.with_defaults()), deadline).await?;
        let group = self.cluster.view().consumer_group(&name).cloned();
        let group = group.ok_or_else(|| failure_of(&Refusal::UnknownGroup(name)))?;
        let definition = group_definition(&group);
        // "From now on" means from the group's record in each log, so that cannot be left for later.
        let needs_every_log = definition.start == Some(Start::Latest);
        let define = delivery::Request::DefineGroup(definition);
        if needs_every_log {
            try_join_all(self.ask_each_master(&define, deadline)).await.map_err(partly_done)?;
        } else {
            gather_some(self.ask_every_master(&define, deadline)).await.map_err(partly_done)?;
        }
        Ok(Reply::Group(group))
    }

    /// The controllers forget it last, so that it is listed until a repeat has finished the job.
    pub(super) async fn delete_group(
        self: Arc<Self>,
        Named { name, created }: Named,
        deadline: Deadline,
    ) -> Result<Reply, Failure> {
        names::check_group(&name)?;
        self.require_controllers("deleting a group", deadline).await?;
        // Each master refuses too, but by then another would have forgotten the group's progress.
        let describe = delivery::Request::DescribeGroup { group: name.clone() };
        let (routers, asked): (Vec<_>, Vec<_>) =
            self.ask_every_master(&describe, deadline).into_iter().unzip();
        let replies = try_join_all(asked).await.map_err(|failure| {
            let problem = format!("nothing is deleted until every master answers: {failure}");
            Failure::new(Code::Unavailable, problem)
        })?;
        let (mut deletions, mut is_the_one_seen) = (Vec::new(), created == 0);
        for (router, reply) in routers.iter().zip(replies) {
            let Some(GroupReport { id, created_ms, subscriptions, .. }) = report_in(reply)? else {
                continue;
            };
            // Another log may have come to know the same group since.
            is_the_one_seen |= created_ms <= created;
            if let Some((client_id, _)) = subscriptions.into_iter().flat_map(|it| it.members).next()
            {
                return Err(failure_of(&Refusal::GroupInUse(client_id)));
            }
            deletions.push((router, delivery::Request::DeleteGroup { group: name.clone(), id }));
        }
        if !is_the_one_seen && !deletions.is_empty() {
            let problem = format!(
                "not done: the group {name:?} has been deleted and created anew; look at it again"
            );
            return Err(Failure::new(Code::Changed, problem));
        }
        let asked = deletions.into_iter().map(|(router, delete)| router.ask(delete, deadline));
        all_or_unknown(asked.collect()).await?;
        let forget = Change::DeleteGroup(Named { name, created: 0 });
        self.cluster.change(forget, deadline).await.map_err(partly_done)?;
        Ok(Reply::Done(Empty {}))
    }

    pub(super) async fn list_groups(
        self: Arc<Self>,
        after: String,
        deadline: Deadline,
    ) -> Result<Reply, Failure> {
        self.cluster.refresh(deadline).await;
        let ask = |router: Router| (router.clone(), read_groups(router, deadline));
        let gathered =
            gather_some_reports(self.every_router().into_iter().map(ask).collect()).await?;
        let mut groups = Vec::from_iter(gathered.answers.into_iter().flatten().map(consumer_group));
        groups.extend_from_slice(&self.cluster.view().consumer_groups);
        groups.retain(|group| group.name > after);
        let by_name: BTreeMap<_, _> =
            groups.into_iter().map(|group| (group.name.clone(), group)).collect();
        let groups = by_name.into_values().collect();
        Ok(Reply::Groups(ConsumerGroups { groups, missing: gathered.missing, more: false }))
    }

    pub(super) async fn describe_group(
        self: Arc<Self>,
        name: String,
        deadline: Deadline,
    ) -> Result<Reply, Failure> {
        names::check_group(&name)?;
        self.cluster.refresh(deadline).await;
        let (reports, missing) = self.group_reports(&name, deadline).await?;
        let newest = reports.iter().map(|(_, it)| &it.definition).max_by_key(|it| it.revision);
        let mut description = GroupDescription {
            group: newest.cloned().map(consumer_group),
            is_ordered_by_queue: reports.iter().any(|(_, it)| it.order == Order::Queue),
            ..GroupDescription::default()
        };
        let (view, mut sums) = (self.cluster.view(), Subscriptions::default());
        for (replica_group, report) in reports {
            description.dead_letters += report.dead_letters;
            description.created = description.created.max(report.created_ms);
            for mut subscription in report.subscriptions {
                sums.add_queues(&mut subscription, &replica_group, &view);
                sums.add(subscription);
            }
        }
        let subscriptions = sums.into_sorted(|topic| lacks_a_part(topic, &missing, &view));
        Ok(Reply::GroupDescription(GroupDescription { subscriptions, missing, ..description }))
    }

    /// At least one, each with its replica group; and the replica groups that did not answer.
    pub(super) async fn group_reports(
        &self,
        name: &str,
        deadline: Deadline,
    ) -> Result<(Vec<(String, GroupReport)>, Vec<String>), Failure> {
        let describe = delivery::Request::DescribeGroup { group: name.into() };
        let asked =
            self.ask_every_master(&describe, deadline).into_iter().map(|(router, asked)| {
                let replica_group = router.replica_group().to_owned();
                (router, asked.map_ok(move |reply| (replica_group, reply)))
            });
        let gathered = gather_some_reports(asked.collect()).await?;
        let mut reports = Vec::new();
        for (replica_group, reply) in gathered.answers {
            reports.extend(report_in(reply)?.map(|report| (replica_group, report)));
        }
        match (reports.is_empty(), gathered.missing.first()) {
            (false, _) => Ok((reports, gathered.missing)),
            (true, None) => Err(failure_of(&Refusal::UnknownGroup(name.into()))),
            (true, Some(silent)) => Err(Failure::new(
                Code::Unavailable,
                format!(
                    "replica group {silent} does not answer, and no other knows a consumer group {name:?}; check `gimbal status`"
                ),
            )),
        }
    }

    pub(super) fn ask_each_master(
        &self,
        request: &delivery::Request,
        deadline: Deadline,
    ) -> Vec<Asked> {
        self.ask_every_master(request, deadline).into_iter().map(|(_, asked)| asked).collect()
    }
}

pub(super) fn reports(replies: Vec<delivery::Reply>) -> Result<Vec<GroupReport>, Failure> {
    replies.into_iter().filter_map(|reply| report_in(reply).transpose()).collect()
}

fn report_in(reply: delivery::Reply) -> Result<Option<GroupReport>, Failure> {
    match reply {
        delivery::Reply::Group(report) => Ok(report),
        _ => Err(unexpected_reply()),
    }
}

async fn read_groups(router: Router, deadline: Deadline) -> Result<Vec<GroupDefinition>, Failure> {
    let (mut all, mut next_page) = (Vec::new(), Some(0));
    while let Some(from) = next_page {
        let page = router.ask(delivery::Request::ListGroups { from }, deadline).await?;
        let delivery::Reply::Groups { groups, next } = page else { return Err(unexpected_reply()) };
        all.extend(groups);
        next_page = next;
    }
    Ok(all)
}
