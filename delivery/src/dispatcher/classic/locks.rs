//! The locks of orderly consumers. Every grant and renewal is a record, so a deposed master gives
//! none, and a new one knows them all.

use gimbal_store::record::{ClientKey, CrewChange, GroupId, QueueId, Record, TopicId};

use super::subgroups;
use crate::{Reply, Turn, effort};

/// Gives the queues that the client has now.
pub(super) fn lock(
    group: GroupId,
    client: ClientKey,
    topic: TopicId,
    queues: &[u16],
    turn: &mut Turn<'_>,
) -> Vec<u16> {
    let (crew, name) = (turn.state.crews.get(&group), &turn.state.topics[topic].definition.name);
    let granted = select(group, topic, queues, turn, |owners| {
        let mut rivals = owners.iter().filter(|&&owner| {
            owner != client
                && !crew.is_some_and(|it| subgroups::read_apart(it, name, [owner, client]))
        });
        if !owners.contains(&client) {
            return rivals.next().is_none();
        }
        // Of two owners whose filters have become the same, one keeps it.
        let is_member = |owner| crew.is_some_and(|it| it.members.contains_key(owner));
        !is_member(&client) || rivals.all(|rival| *rival > client || !is_member(rival))
    });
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
        let own = select(group, topic, queues, turn, |owners| owners.contains(&client));
        if !own.is_empty() {
            turn.log(Record::Crew(group, CrewChange::UnlockedBy(client, own)), &[]);
        }
    }
    Reply::Done
}

fn select(
    group: GroupId,
    topic: TopicId,
    queues: &[u16],
    turn: &Turn<'_>,
    fits: impl Fn(&[ClientKey]) -> bool,
) -> Vec<QueueId> {
    let crew = turn.state.crews.get(&group);
    let fits = |queue: &QueueId| {
        let owners = Vec::from_iter(crew.into_iter().flat_map(|it| it.owners(*queue, turn.now_ms)));
        turn.spend(owners.len() as u64 * effort::LOOKUP);
        fits(&owners)
    };
    queues.iter().map(|&queue| QueueId { topic, queue }).filter(fits).collect()
}
