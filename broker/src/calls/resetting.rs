//! An operator moves a group within a topic.

use std::sync::Arc;

use futures_util::future::try_join_all;
use gimbal_delivery::{self as delivery, CountedBy, GroupRequest, Move, Target};
use gimbal_proto::v1::reset::To;
use gimbal_proto::v1::{
    Code, Failure, QueueMove, QueueOffset, Reply, Reset, ResetCounts, ResetFilters, ResetOutcome,
};
use gimbal_store::record::{Slot, Start};

use super::definitions::{check_start, start_of};
use super::gathering::all_or_unknown;
use super::parts::{Part, Parts};
use super::sending::no_such_queue;
use super::{Calls, check_same_topic, names, operator_request, unexpected_reply};
use crate::Deadline;

impl Calls {
    pub(super) async fn reset(
        self: Arc<Self>,
        reset: Reset,
        deadline: Deadline,
    ) -> Result<Reply, Failure> {
        let Reset { topic, group, to, preview, request_id, previewed } = reset;
        names::check_group(&group)?;
        let found = self.fresh_topic(&topic, deadline).await?;
        let parts = self.parts_of(&found, deadline);
        let mut targets = targets(to, &parts)?;
        if !previewed.is_empty() {
            targets = previewed_targets(&previewed, &parts)?;
        }
        self.introduce(&group, &parts).await?;
        let ask_all = |targets: &[Option<Target>], request: Option<u64>| -> Vec<_> {
            let ask = |(part, target): (&Part, &Option<Target>)| {
                // A part that stays as it is still tells its lag.
                let (to, request) = match target {
                    Some(to) => (to.clone(), request),
                    None => (Target::Every(Start::Latest), None),
                };
                parts.if_made(parts.ask_group(part, &group, GroupRequest::Reset { to, request }))
            };
            parts.all.iter().zip(targets).map(ask).collect()
        };
        // No part is moved unless all answer, and none refuses.
        let mut replies = try_join_all(ask_all(&targets, None)).await?;
        let counts = count(&parts, &group, &targets, &replies).await?;
        if !preview {
            // It names the offsets, so that it passes nothing that is sent while it is on its way.
            for (target, reply) in targets.iter_mut().zip(&replies) {
                if let (Some(target), Some(delivery::Reply::Reset { moves, .. })) = (target, reply)
                {
                    let slots = moves.iter().map(|it| Slot { queue: it.queue, offset: it.to });
                    *target = Target::Previewed(slots.collect());
                }
            }
            let request = operator_request(request_id, &topic, &group);
            replies = all_or_unknown(ask_all(&targets, Some(request))).await?;
        }
        let mut outcome = ResetOutcome { counts: Some(counts), ..ResetOutcome::default() };
        for ((part, target), reply) in parts.all.iter().zip(&targets).zip(replies) {
            let (report, moves, lag_after) = match reply {
                Some(delivery::Reply::Reset { report, moves, lag_after }) => {
                    (report, moves, lag_after)
                }
                Some(_) => return Err(unexpected_reply()),
                None => continue,
            };
            outcome.lag_before += report.lag();
            outcome.parked_keys += report.parked_keys;
            outcome.lag_after += target.as_ref().map_or(report.lag(), |_| lag_after);
            if target.is_some() {
                outcome.moves.extend(moves.into_iter().map(|it| queue_move(&parts, part, it)));
            }
        }
        Ok(Reply::Reset(outcome))
    }

    /// A group that was made on first use may be known to other logs than this topic's.
    async fn introduce(&self, group: &str, parts: &Parts) -> Result<(), Failure> {
        let view = self.cluster.view();
        if view.replica_groups.len() == 1 || view.consumer_group(group).is_some() {
            return Ok(());
        }
        let (mut reports, _) = self.group_reports(group, parts.deadline).await?;
        let define = delivery::Request::DefineGroup(reports.swap_remove(0).1.definition);
        // Each is queued ahead of the reset, which fails if this does.
        parts.all.iter().for_each(|part| drop(part.router.ask(define.clone(), parts.deadline)));
        Ok(())
    }
}

/// What the moves of these previews would do to the messages that the group wants.
async fn count(
    parts: &Parts,
    group: &str,
    targets: &[Option<Target>],
    previews: &[Option<delivery::Reply>],
) -> Result<ResetCounts, Failure> {
    let mut asked = Vec::new();
    for ((part, target), preview) in parts.all.iter().zip(targets).zip(previews) {
        if let Some(delivery::Reply::Reset { moves, .. }) = preview {
            let moved = moves.iter().filter(|_| target.is_some());
            let places = moved.map(|it| Slot { queue: it.queue, offset: it.to }).collect();
            asked.push(parts.ask_group(part, group, GroupRequest::CountReset(places)));
        }
    }
    let mut sum = ResetCounts { exact: true, ..ResetCounts::default() };
    let mut counted_by = CountedBy::LiveFilters;
    for reply in try_join_all(asked).await? {
        let delivery::Reply::ResetCounts(part) = reply else { return Err(unexpected_reply()) };
        sum.replayed += part.replayed;
        sum.dropped += part.dropped;
        sum.to_read += part.to_read;
        sum.exact &= !part.is_upper_bound;
        counted_by = counted_by.min(part.counted_by);
    }
    sum.set_filters(match counted_by {
        CountedBy::NoFilters => ResetFilters::Unknown,
        CountedBy::LastFilters => ResetFilters::Last,
        CountedBy::LiveFilters => ResetFilters::Live,
    });
    Ok(sum)
}

/// For each part, unless it stays as it is.
fn targets(to: Option<To>, parts: &Parts) -> Result<Vec<Option<Target>>, Failure> {
    let start = match to {
        Some(To::Offset(offset)) => {
            let (chosen, slot) = slot_of(&offset, parts)?;
            let target = |index| (index == chosen).then_some(Target::One(slot));
            return Ok((0..parts.all.len()).map(target).collect());
        }
        Some(To::Start(start)) => start_of(check_start(Some(start))?),
        None => None,
    };
    let start = start.ok_or_else(|| {
        refusal("a reset names no place; give earliest, latest, a time, or a queue's offset".into())
    })?;
    Ok(vec![Some(Target::Every(start)); parts.all.len()])
}

fn previewed_targets(moves: &[QueueMove], parts: &Parts) -> Result<Vec<Option<Target>>, Failure> {
    let mut slots = vec![Vec::new(); parts.all.len()];
    for QueueMove { replica_group, queue, to, topic_created, .. } in moves {
        check_same_topic(&parts.topic, parts.created, *topic_created)?;
        let place =
            QueueOffset { replica_group: replica_group.clone(), queue: *queue, offset: *to };
        let (index, slot) = slot_of(&place, parts)?;
        slots[index].push(slot);
    }
    Ok(slots
        .into_iter()
        .map(|slots| (!slots.is_empty()).then_some(Target::Previewed(slots)))
        .collect())
}

fn slot_of(wanted: &QueueOffset, parts: &Parts) -> Result<(usize, Slot), Failure> {
    let QueueOffset { replica_group, queue, offset } = wanted;
    let queues = parts.queues;
    let count = if parts.are_dead_letters() { 1 } else { queues * parts.all.len() as u32 };
    if *queue >= count {
        return Err(no_such_queue(count));
    }
    let place = match parts.are_dead_letters() {
        true => parts.find_dead_letter(*offset),
        false => Some(((queue / queues) as usize, *offset)),
    };
    let (index, offset) = place.ok_or_else(|| {
        refusal(format!("no dead letter has offset {offset}; `gimbal topic describe` shows them"))
    })?;
    let holder = parts.all[index].replica_group();
    if !replica_group.is_empty() && replica_group != holder {
        return Err(refusal(format!(
            "that place is in replica group {holder}, not in {replica_group:?}; `gimbal topic describe` shows the queues"
        )));
    }
    Ok((index, Slot { queue: (queue % queues) as u16, offset }))
}

fn queue_move(parts: &Parts, part: &Part, Move { queue, from, to, end }: Move) -> QueueMove {
    let [from, to, end] = [from, to, end].map(|offset| part.numbering.offset(offset));
    let (replica_group, queue) = (part.replica_group().into(), part.numbering.queue(queue));
    QueueMove { replica_group, queue, from, to, end, topic_created: parts.created }
}

fn refusal(problem: String) -> Failure {
    Failure::new(Code::BadRequest, problem)
}
