//! The counts of every topic, and the lag of every group.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use gimbal_delivery::{self as delivery, RETRY_PREFIX, SubscriptionReport, TopicReport};
use gimbal_proto::v1::{
    ClusterView, Code, Failure, GroupWithoutProgress, Measure, Measurements, Reply, TopicTraffic,
};

use super::gathering::gather_reports;
use super::sums::{Subscriptions, add_traffic, lacks_a_part};
use super::topics::no_controller;
use super::{Calls, unexpected_reply};
use crate::Deadline;
use crate::router::Router;

/// All that one master has.
#[derive(Default)]
struct Measured {
    topics: Vec<TopicReport>,
    subscriptions: Vec<SubscriptionReport>,
    without_progress: Vec<delivery::GroupWithoutProgress>,
}

impl Calls {
    pub(super) async fn measure(
        self: Arc<Self>,
        Measure { replica_group, after_group, after_topic }: Measure,
        deadline: Deadline,
    ) -> Result<Reply, Failure> {
        let view = self.cluster.view();
        let routers = match replica_group.as_str() {
            _ if view.replica_groups.is_empty() => return Err(no_controller()),
            "" => self.every_router(),
            name if view.replica_group(name).is_some() => vec![self.routers.of(name)],
            name => {
                let problem =
                    format!("there is no replica group {name:?}; `gimbal status` shows them");
                return Err(Failure::new(Code::BadRequest, problem));
            }
        };
        let asked = routers.into_iter().map(|it| (it.clone(), read_pages(it, deadline))).collect();
        let gathered = gather_reports(asked).await?;
        let groups_without_progress = match replica_group.is_empty() && after_group.is_empty() {
            true => without_progress(&gathered.answers, &view),
            false => Vec::new(),
        };
        let (mut traffic, mut sums) = (BTreeMap::new(), Subscriptions::default());
        for Measured { topics, subscriptions, .. } in gathered.answers {
            for report in topics {
                add_traffic(traffic.entry(report.name.clone()).or_default(), &report);
            }
            for report in subscriptions {
                if (&report.group, &report.topic) > (&after_group, &after_topic) {
                    sums.add(report);
                }
            }
        }
        let is_partial = |topic: &str| lacks_a_part(topic, &gathered.missing, &view);
        let topics = traffic.into_iter().map(|(topic, sum)| TopicTraffic {
            partial: is_partial(&topic),
            topic,
            ..sum
        });
        Ok(Reply::Measurements(Measurements {
            topics: topics.collect(),
            subscriptions: sums.into_sorted(is_partial),
            missing: gathered.missing,
            more: false,
            groups_without_progress,
        }))
    }
}

/// The groups that the controllers or some log know, and that read in none.
fn without_progress(logs: &[Measured], view: &ClusterView) -> Vec<GroupWithoutProgress> {
    let mut groups = BTreeMap::<&String, GroupWithoutProgress>::new();
    for created in &view.consumer_groups {
        groups.entry(&created.name).or_default();
    }
    for known in logs.iter().flat_map(|log| &log.without_progress) {
        let group = groups.entry(&known.group).or_default();
        group.member_count = group.member_count.max(known.member_count);
        group.broadcasts |= known.broadcasts;
    }
    let subscriptions = logs.iter().flat_map(|log| &log.subscriptions);
    let reading: BTreeSet<_> = subscriptions
        .filter(|it| !it.topic.starts_with(RETRY_PREFIX))
        .map(|it| &it.group)
        .collect();
    groups.retain(|name, _| !reading.contains(name));
    groups
        .into_iter()
        .map(|(name, it)| GroupWithoutProgress { group: name.clone(), ..it })
        .collect()
}

async fn read_pages(router: Router, deadline: Deadline) -> Result<Measured, Failure> {
    let (mut all, mut after) = (Measured::default(), None);
    loop {
        let page = router.ask(delivery::Request::Measure { after }, deadline).await?;
        let delivery::Reply::Measured { topics, subscriptions, without_progress, next } = page
        else {
            return Err(unexpected_reply());
        };
        all.topics.extend(topics);
        all.subscriptions.extend(subscriptions);
        all.without_progress.extend(without_progress);
        after = next;
        if after.is_none() {
            return Ok(all);
        }
    }
}
