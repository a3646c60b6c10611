//! An operator moves a group within a topic.

use std::collections::BTreeSet;

use gimbal_store::record::{Consumption, Reading, Record, Slot, Start, SubscriptionId, TopicId};
use gimbal_store::{Position, Seek};

use super::{Stop, classic, definitions, lag};
use crate::catalog::Topic;
use crate::{Move, Refusal, Reply, SubscriptionReport, Target, Turn};

pub(super) fn reset(
    topic: TopicId,
    group: &str,
    to: &Target,
    request: Option<u64>,
    turn: &mut Turn<'_>,
) -> Result<Reply, Stop> {
    let (group, _) = turn.state.groups.find(group).ok_or(Refusal::UnknownGroup(group.into()))?;
    let id = SubscriptionId { group, topic };
    classic::check_movable(id, turn.state)?;
    let cursors = cursors_at(topic, to, turn)?;
    let (known, ends) = (turn.state.subscriptions.get(&id), turn.state.topics[topic].ends.clone());
    let (report, unsettled) = match known {
        Some(_) => (lag::report(id, turn)?, lag::first_unsettled(id, turn)),
        None => {
            let first = definitions::first_cursors(id, None, turn)?;
            let backlog = ends.iter().zip(&first).map(|(end, offset)| end - offset).sum();
            (SubscriptionReport { backlog, ..SubscriptionReport::default() }, first)
        }
    };
    let moves = cursors.iter().map(|&Slot { queue, offset: to }| Move {
        queue,
        from: unsettled[usize::from(queue)],
        to,
        end: ends[usize::from(queue)],
    });
    let moves: Vec<_> = moves.collect();
    let is_moved = |queue: u16| cursors.binary_search_by_key(&queue, |slot| slot.queue).is_ok();
    let unread_from = |cursors: &[u64]| {
        let queues = (0..).zip(ends.iter().zip(cursors));
        queues.filter(|(queue, _)| !is_moved(*queue)).map(|(_, (end, at))| end - at).sum::<u64>()
    };
    let untouched = known.map_or(unread_from(&unsettled), |subscription| {
        let held =
            |queue| subscription.tally.by_queue.get(queue) + subscription.keys.backlogs.get(queue);
        let unmoved = (0..ends.len() as u16).filter(|queue| !is_moved(*queue));
        unmoved.map(held).sum::<u64>() + unread_from(turn.state.cursors(id))
    });
    let lag_after = untouched + moves.iter().map(|it| it.end - it.to).sum::<u64>();

    if let Some(request) = request.filter(|it| turn.state.ending(*it, turn.now_ms).is_none()) {
        if known.is_none() {
            definitions::check_room_to_subscribe(turn.state)?;
            turn.log(Record::Subscribed { subscription: id, cursors: unsettled }, &[]);
            // Where the other queues start is still for the first consumer to say.
            if cursors.len() < ends.len() {
                turn.consume(id, Consumption::Switched(Reading::OffsetsToCome));
            }
        }
        turn.consume(id, Consumption::Reset { cursors, ticket: turn.state.last_ticket, request });
    }
    Ok(Reply::Reset { report: report.into(), moves, lag_after })
}

/// In the order of their queues.
fn cursors_at(id: TopicId, to: &Target, turn: &Turn<'_>) -> Result<Vec<Slot>, Stop> {
    let topic = &turn.state.topics[id];
    let target = match *to {
        Target::Every(Start::Earliest) => Seek::Position(0),
        Target::Every(Start::Latest) => Seek::Position(Position::MAX),
        Target::Every(Start::Time(time_ms)) => Seek::Time(time_ms),
        Target::One(slot) => return Ok(vec![check_retained(topic, slot)?]),
        Target::Previewed(ref slots) => {
            let mut cursors = BTreeSet::new();
            for &Slot { queue, offset } in slots {
                // What has expired since the preview is passed, as it would have been afterwards.
                let start = topic.starts.get(usize::from(queue)).copied().unwrap_or(0);
                cursors.insert(check_retained(topic, Slot { queue, offset: offset.max(start) })?);
            }
            let mut cursors = Vec::from_iter(cursors);
            cursors.dedup_by_key(|slot| slot.queue);
            return Ok(cursors);
        }
    };
    Ok((0..).zip(turn.seek(id, target)?).map(|(queue, offset)| Slot { queue, offset }).collect())
}

fn check_retained(topic: &Topic, slot: Slot) -> Result<Slot, Refusal> {
    if slot.queue >= topic.definition.queues {
        return Err(Refusal::UnknownQueue { last: topic.definition.queues - 1 });
    }
    let (start, end) = topic.bounds(slot.queue);
    if !(start..=end).contains(&slot.offset) {
        return Err(Refusal::OffsetOutOfRange { start, end });
    }
    Ok(slot)
}
