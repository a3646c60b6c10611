//! A group's dead letters are a topic like any other, out of which an operator can take messages.

use gimbal_store::record::{
    Cause, Origin, Placed, QueueId, Reason, Record, Slot, SubscriptionId, TopicId,
};
use gimbal_store::{Cold, Entry};

use super::definitions::define_dead_letters;
use super::sending::publish;
use crate::reply::{MAX_LISTED, Page};
use crate::{DEAD_LETTER_PREFIX, Reply, State, Turn};

/// A group that fails its own dead letters retries them, since there is nowhere further to go.
pub(super) fn are_its_own(id: SubscriptionId, state: &State) -> bool {
    let owner = state.topics[id.topic].definition.name.strip_prefix(DEAD_LETTER_PREFIX);
    owner == Some(&state.groups[id.group].definition.name)
}

pub(super) fn add(
    id: SubscriptionId,
    slot: Slot,
    reason: Reason,
    turn: &mut Turn<'_>,
) -> Result<(), Cold> {
    let open = turn.state.subscriptions[&id].open[&slot];
    let content = turn.journal.read(open.at)?.content;
    let topic = define_dead_letters(&turn.state.groups[id.group].definition.name.clone(), turn);
    let topic_name = turn.state.topics[id.topic].definition.name.clone();
    let origin = Origin { subscription: id, topic_name, slot, attempts: open.attempt, reason };
    publish(topic, 0, open.marks, Cause::DeadLettered(origin), &content, turn);
    Ok(())
}

pub(super) fn list(topic: TopicId, from: u64, turn: &Turn<'_>) -> Result<Reply, Cold> {
    let (removed, end) = (&turn.state.topics[topic].removed, turn.state.topics[topic].ends[0]);
    let (mut page, mut letters, mut offset) =
        (Page::new(MAX_LISTED), Vec::new(), removed.skip(from));
    while offset < end {
        match entry(topic, offset, turn) {
            Ok(entry) if page.take(entry.at) => letters.push(entry.at.into()),
            Err(cold) if letters.is_empty() => return Err(cold),
            _ => break,
        }
        offset = removed.skip(offset + 1);
    }
    Ok(Reply::DeadLetters { letters, next: (offset < end).then_some(offset) })
}

/// All are read before any is removed, so that the count is whole.
pub(super) fn remove(
    topic: TopicId,
    offsets: &[u64],
    redrive: bool,
    turn: &mut Turn<'_>,
) -> Result<Reply, Cold> {
    let letters = &turn.state.topics[topic];
    let mut offsets = offsets.to_vec();
    offsets.sort_unstable();
    offsets.dedup();
    offsets.retain(|offset| *offset < letters.ends[0] && !letters.removed.contains(*offset));
    let target = |offset: &u64| redrive.then(|| redrive_target(topic, *offset, turn)).transpose();
    // Every cold one is asked for at once.
    let targets: Vec<_> = offsets.iter().map(target).collect();
    for (&offset, redrive) in
        offsets.iter().zip(targets.into_iter().collect::<Result<Vec<_>, _>>()?)
    {
        turn.log(Record::DeadLetterRemoved { topic, offset, redrive }, &[]);
    }
    Ok(Reply::Removed(offsets.len() as u32))
}

/// The message returns to its old place in its subscription, but is read from its newer copy.
fn redrive_target(
    topic: TopicId,
    offset: u64,
    turn: &Turn<'_>,
) -> Result<(SubscriptionId, Placed), Cold> {
    let Entry { at, marks, .. } = entry(topic, offset, turn)?;
    let Record::Published { cause: Cause::DeadLettered(origin), .. } =
        turn.journal.read(at)?.record
    else {
        unreachable!("nothing else is published to a topic of dead letters");
    };
    Ok((origin.subscription, Placed { slot: origin.slot, at, marks }))
}

fn entry(topic: TopicId, offset: u64, turn: &Turn<'_>) -> Result<Entry, Cold> {
    let entries = turn.journal.entries(QueueId { topic, queue: 0 }, offset)?;
    Ok(entries.iter().next().expect("the index holds every published message"))
}
