//! The controllers' view, with what each master knows of its group.

use std::sync::Arc;

use futures_util::future::join_all;
use gimbal_delivery::{self as delivery, Loss, RefusedClient, Survey};
use gimbal_proto::v1::{
    ClusterView, Condition, Failure, LostMessage, ReplicaGroup, Reply, StatusQuery, Summary,
};
use gimbal_store::record::LostPlace;

use super::parts::Numbering;
use super::{BRIEFLY, Calls, refusals};
use crate::{Deadline, setting_status};

impl Calls {
    pub(super) async fn status(self: Arc<Self>, deadline: Deadline) -> Result<Reply, Failure> {
        self.query_status(StatusQuery { without_catalog: true }, deadline).await
    }

    pub(super) async fn query_status(
        self: Arc<Self>,
        query: StatusQuery,
        deadline: Deadline,
    ) -> Result<Reply, Failure> {
        let is_fresh = self.cluster.refresh(deadline).await;
        let known = self.cluster.view();
        let mut view = if query.without_catalog {
            known.without_catalog()
        } else {
            ClusterView::clone(&known)
        };
        view.controller_leader.take_if(|_| !is_fresh);
        // This much it knows without the controllers.
        let local = &self.routers.local;
        for info in view.replica_groups.iter_mut().flat_map(|group| &mut group.brokers) {
            if info.member.as_ref().is_some_and(|member| member.broker == local.node.broker) {
                info.security_files = local.security.files();
            }
        }
        let deadline = deadline.within(BRIEFLY);
        let surveys = view.replica_groups.iter_mut().map(|group| self.survey(group, deadline));
        let refused = join_all(surveys).await;
        view.refused_clients = refusals::merge(refused.into_iter().flatten());
        Ok(Reply::Status(view))
    }

    /// Gives the refused clients that its master knows of.
    async fn survey(
        &self,
        group: &mut ReplicaGroup,
        deadline: Deadline,
    ) -> Vec<(RefusedClient, u64)> {
        group.settings = setting_status::of(group, None);
        if group.master.is_none() {
            group.trouble = format!("it has no master, and waits for {}", group.waiting_for);
            return Vec::new();
        }
        let asked = self.ask_master(&group.name, delivery::Request::Survey, deadline).await;
        let Ok(delivery::Reply::Survey(Survey {
            losses,
            summary,
            log_bytes,
            trouble,
            replicas,
            settings,
            refused,
        })) = asked
        else {
            let seen = self.routers.of(&group.name).trouble().borrow().clone();
            group.trouble = seen.unwrap_or("its master does not answer".into());
            return Vec::new();
        };
        group.settings = setting_status::of(group, Some(&settings));
        group.summary = Some(summary_of(summary, log_bytes));
        group.trouble = trouble.unwrap_or_default();
        let view = self.cluster.view();
        group.lost_messages =
            losses.into_iter().map(|it| lost_message(it, &group.name, &view)).collect();
        for info in &mut group.brokers {
            let id = info.member.as_ref().map(|member| &member.broker);
            info.condition =
                replicas.iter().find(|it| Some(&it.broker) == id).map(|it| Condition {
                    lag_bytes: it.lag_bytes,
                    disk_full: it.is_full,
                    disk_slow: it.is_slow,
                    corrupt_batches: it.corrupt_batches,
                    state_mismatches: it.state_mismatches,
                    clock_ahead_ms: it.clock_ahead_ms,
                });
        }
        refused
    }
}

fn lost_message(loss: Loss, replica_group: &str, view: &ClusterView) -> LostMessage {
    let Loss { position, topic, place, at_ms } = loss;
    let numbering = Numbering::of(view, topic.as_deref().unwrap_or_default(), replica_group);
    let mut lost = LostMessage { topic, position, lost_at_ms: at_ms, ..LostMessage::default() };
    match place {
        LostPlace::Queued(slot) => {
            lost.queue = Some(numbering.queue(slot.queue));
            lost.offset = Some(numbering.offset(slot.offset));
        }
        LostPlace::Delayed { due_ms, .. } => lost.due_at_ms = Some(due_ms),
        LostPlace::Half(_) | LostPlace::Unknown => {}
    }
    lost
}

fn summary_of(summary: delivery::Summary, log_bytes: u64) -> Summary {
    Summary {
        duplicate_window_ms: summary.duplicate_window_ms,
        delayed_messages: summary.timers,
        undecided_transactions: summary.undecided_transactions,
        exhausted_transactions: summary.exhausted_transactions,
        parked_keys: summary.parked_keys,
        filter_mismatches: summary.filter_mismatches,
        oldest_undecided_at_ms: summary.oldest_undecided_ms,
        expired_unread: summary.expired_unread,
        lost_messages: summary.lost_messages,
        log_bytes,
    }
}
