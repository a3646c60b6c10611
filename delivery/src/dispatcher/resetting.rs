//! An operator moves a group within a topic.

use gimbal_store::record::{Consumption, Record, Slot, Start, SubscriptionId, TopicId};
use gimbal_store::{Position, Seek};

use super::{Stop, definitions, lag};
use crate::{Move, Refusal, Reply, SubscriptionReport, Target, Turn};

pub(super) fn reset(
    topic: TopicId,
    group: &str,
    to: Target,
    request: Option<u64>,
    turn: &mut Turn<'_>,
) -> Result<Reply, Stop> {
    let (group, _) = turn.state.groups.find(group).ok_or(Refusal::UnknownGroup(group.into()))?;
    let id = SubscriptionId { group, topic };
    let cursors = cursors_at(topic, to, turn)?;
    let (known, ends) = (turn.state.subscriptions.get(&id), turn.state.topics[topic].ends.clone());
    let report = known.map_or(Ok(SubscriptionReport::default()), |_| lag::report(id, turn))?;
    let unsettled = known.map_or(ends.clone(), |it| lag::first_unsettled(it));
    let moves = cursors.iter().map(|&Slot { queue, offset: to }| Move {
        queue,
        from: unsettled[usize::from(queue)],
        to,
        end: ends[usize::from(queue)],
    });
    let moves: Vec<_> = moves.collect();
    let untouched = match (to, known) {
        (Target::One(Slot { queue, .. }), Some(it)) => {
            let open = it.open.keys().filter(|slot| slot.queue == queue).count() as u64;
            let waiting = it.keys.by_id.iter().filter(|(key, _)| key.1 == queue);
            let unread = ends[usize::from(queue)] - it.cursors[usize::from(queue)];
            report
                .lag()
                .saturating_sub(unread + open + waiting.map(|(_, it)| it.backlog).sum::<u64>())
        }
        _ => 0,
    };
    let lag_after = untouched + moves.iter().map(|it| it.end - it.to).sum::<u64>();

    if let Some(request) = request.filter(|it| turn.state.ending(*it, turn.now_ms).is_none()) {
        if known.is_none() {
            definitions::check_room_to_subscribe(turn.state)?;
            turn.log(Record::Subscribed { subscription: id, cursors: ends }, &[]);
        }
        turn.consume(id, Consumption::Reset { cursors, ticket: turn.state.last_ticket, request });
    }
    Ok(Reply::Reset { report, moves, lag_after })
}

fn cursors_at(id: TopicId, to: Target, turn: &Turn<'_>) -> Result<Vec<Slot>, Stop> {
    let topic = &turn.state.topics[id];
    let target = match to {
        Target::Every(Start::Earliest) => Seek::Position(0),
        Target::Every(Start::Latest) => Seek::Position(Position::MAX),
        Target::Every(Start::Time(time_ms)) => Seek::Time(time_ms),
        Target::One(slot) => {
            let (queue, last) = (usize::from(slot.queue), topic.definition.queues - 1);
            let start = *topic.starts.get(queue).ok_or(Refusal::UnknownQueue { last })?;
            let end = topic.ends[queue];
            let is_retained = (start..=end).contains(&slot.offset);
            return is_retained
                .then(|| vec![slot])
                .ok_or(Refusal::OffsetOutOfRange { start, end }.into());
        }
    };
    Ok((0..).zip(turn.seek(id, target)?).map(|(queue, offset)| Slot { queue, offset }).collect())
}
