//! The locks of orderly consumers. Every grant and renewal is a record, so a deposed master gives
//! none, and a new one knows them all.

use gimbal_store::record::{ClientKey, CrewChange, GroupId, QueueId, Record, TopicId};

use crate::{Reply, Turn};

/// Gives the queues that the client has now.
pub(super) fn lock(
    group: GroupId,
    client: ClientKey,
    topic: TopicId,
    queues: &[u16],
    turn: &mut Turn<'_>,
) -> Vec<u16> {
    let granted = select(group, topic, queues, turn, |owner| owner.is_none_or(|it| it == client));
    let numbers = granted.iter().map(|it| it.queue).collect();
    if !granted.is_empty() {
        turn.log(Record::Crew(group, CrewChange::Locked(client, granted)), &[]);
    }
    numbers
}

pub(super) fn unlock(
    group: &str,
    client: ClientKey,
    topic: TopicId,
    queues: &[u16],
    turn: &mut Turn<'_>,
) -> Reply {
    if let Some((group, _)) = turn.state.groups.find(group) {
        let own = select(group, topic, queues, turn, |owner| owner == Some(client));
        if !own.is_empty() {
            turn.log(Record::Crew(group, CrewChange::Unlocked(own)), &[]);
        }
    }
    Reply::Done
}

fn select(
    group: GroupId,
    topic: TopicId,
    queues: &[u16],
    turn: &Turn<'_>,
    fits: impl Fn(Option<ClientKey>) -> bool,
) -> Vec<QueueId> {
    let (crew, clock_ms) = (turn.state.crews.get(&group), turn.now_ms);
    let queues = queues.iter().map(|&queue| QueueId { topic, queue });
    queues.filter(|queue| fits(crew.and_then(|crew| crew.owner(*queue, clock_ms)))).collect()
}
