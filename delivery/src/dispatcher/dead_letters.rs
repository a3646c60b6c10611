//! A group's dead letters are a topic like any other, out of which an operator can take messages.

use gimbal_store::record::{
    Cause, Order, Origin, Placed, Reason, Record, Slot, SubscriptionId, TopicId,
};
use gimbal_store::{Cold, Entry, Room};

use super::definitions::define_dead_letters;
use super::sending::publish;
use super::unfinished::Progress;
use super::{Stop, prefetch};
use crate::reply::{MAX_LISTED, Page};
use crate::subscription::QUEUE_KEY;
use crate::{DEAD_LETTER_PREFIX, Reply, State, Stored, Turn, effort};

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
    let needed = match reason {
        // These two are how space is freed.
        Reason::Expired | Reason::Skipped(_) => Room::Settling,
        Reason::Failed | Reason::GaveUp | Reason::NotAcknowledged => Room::Copies,
    };
    let at = turn.state.subscriptions[&id].open[&slot].at;
    let content = turn.read_to_copy(at, needed)?.content;
    add_read(id, slot, reason, &content, super::classic::first_spot(at, turn), turn);
    Ok(())
}

pub(super) fn add_read(
    id: SubscriptionId,
    slot: Slot,
    reason: Reason,
    content: &[u8],
    first: Option<gimbal_store::Spot>,
    turn: &mut Turn<'_>,
) {
    let open = turn.state.subscriptions[&id].open[&slot];
    let topic = define_dead_letters(&turn.state.groups[id.group].definition.name.clone(), turn);
    let topic_name = turn.state.topics[id.topic].definition.name.clone();
    let origin =
        Origin { subscription: id, topic_name, slot, attempts: open.attempt, reason, first };
    publish(topic, 0, open.own_marks(), Cause::DeadLettered(origin), content, turn);
}

pub(super) fn list(topic: TopicId, from: u64, turn: &Turn<'_>) -> Result<Reply, Cold> {
    let (removed, end) = (&turn.state.topics[topic].removed, turn.state.topics[topic].ends[0]);
    let mut offset = removed.skip(from.max(turn.state.topics[topic].starts[0]));
    let (mut page, mut letters) = (Page::new(MAX_LISTED), Vec::new());
    while offset < end {
        match entry(topic, offset, turn) {
            Ok(entry) if page.take(entry.at) => letters.push(entry.at.into()),
            Err(cold) if letters.is_empty() => return Err(cold),
            _ => break,
        }
        offset = removed.skip(offset + 1);
    }
    Ok(Reply::DeadLetters { letters, next: (offset < end).then_some(offset), end })
}

#[derive(Default)]
struct Removing {
    done: usize,
    count: u32,
    without_topic: u32,
}

pub(super) fn remove(
    topic: TopicId,
    offsets: &[u64],
    seen: &[u64],
    redrive: bool,
    progress: &mut Progress,
    turn: &mut Turn<'_>,
) -> Result<Reply, Stop> {
    let Removing { done, count, without_topic } = progress.get();
    for (index, &offset) in offsets.iter().enumerate().skip(*done) {
        *done = index;
        if turn.is_tired() {
            return Err(Stop::Tired);
        }
        turn.spend(effort::LOOKUP);
        let letters = &turn.state.topics[topic];
        let retained = letters.starts[0]..letters.ends[0];
        if !retained.contains(&offset) || letters.removed.contains(offset) {
            continue;
        }
        // The group may have been deleted and made anew, with other letters at the same offsets.
        if let Some(&version) = seen.get(index)
            && version != Stored::from(entry(topic, offset, turn)?.at).version()
        {
            continue;
        }
        let redrive =
            redrive.then(|| redrive_target(topic, offset, turn)).transpose().inspect_err(|_| {
                let rest = offsets[index..].iter().filter(|offset| retained.contains(offset));
                prefetch(rest.map_while(|offset| Some(entry(topic, *offset, turn).ok()?.at)), turn);
            })?;
        // A letter whose topic has been deleted has nowhere to go, and stays.
        if redrive.is_some_and(|(id, _)| !turn.state.subscriptions.contains_key(&id)) {
            *without_topic += 1;
            continue;
        }
        turn.spend(redrive.map_or(0, |(_, message)| message.at.length.into()));
        turn.log(Record::DeadLetterRemoved { topic, offset, redrive }, &[]);
        *count += 1;
    }
    Ok(Reply::Removed { count: *count, without_topic: *without_topic })
}

/// The message returns to its old place in its subscription, but is read from its newer copy.
fn redrive_target(
    topic: TopicId,
    offset: u64,
    turn: &Turn<'_>,
) -> Result<(SubscriptionId, Placed), Cold> {
    let Entry { at, mut marks, .. } = entry(topic, offset, turn)?;
    let Record::Published { cause: Cause::DeadLettered(origin), .. } =
        turn.journal.read(at)?.record
    else {
        unreachable!("nothing else is published to a topic of dead letters");
    };
    // Where each queue's messages go out one at a time, a letter is one of them.
    let subscription = turn.state.subscriptions.get(&origin.subscription);
    if marks.key == 0
        && subscription.is_some_and(|subscription| subscription.offsets.is_none())
        && turn.state.groups[origin.subscription.group].order() == Order::Queue
    {
        marks.key = QUEUE_KEY;
    }
    Ok((origin.subscription, Placed { slot: origin.slot, at, marks }))
}

fn entry(topic: TopicId, offset: u64, turn: &Turn<'_>) -> Result<Entry, Cold> {
    turn.entry(topic, Slot { queue: 0, offset })
}
