//! A message that a classic consumer sends back waits in its subscription, as any failed message
//! does. Only when it is due, and a consumer is there, is it copied to the group's retry queue. So
//! lag, lookup, expiry, dead letters and redrive are the same for both kinds of consumer.

use gimbal_store::record::{
    Cause, Consumption, GroupId, Marks, OnExhausted, Origin, Placed, QueueId, Reading, Reason,
    Record, Slot, Style, SubscriptionId,
};
use gimbal_store::{Cold, Room};
use xxhash_rust::xxh3::xxh3_64;

use super::{Named, named, offsets, redelivery};
use crate::dispatcher::selection::{Halt, MAX_OPEN};
use crate::dispatcher::sending::publish;
use crate::dispatcher::{Settings, Stop, dead_letters, definitions};
use crate::{RETRY_PREFIX, Refusal, Reply, Retry, SendBack, Turn, mark};

/// The group's reading of its retry queue.
pub(super) fn subscribe(group: GroupId, turn: &mut Turn<'_>) -> SubscriptionId {
    let name = format!("{RETRY_PREFIX}{}", turn.state.groups[group].definition.name);
    let id = SubscriptionId { group, topic: definitions::define_own_topic(name, turn) };
    if !turn.state.subscriptions.contains_key(&id) {
        turn.log(Record::Subscribed { subscription: id, cursors: vec![0] }, &[]);
    }
    if turn.state.subscriptions[&id].offsets.is_none() {
        turn.consume(id, Consumption::Switched(Reading::Offsets));
    }
    id
}

pub(super) fn send_back(
    group: &str,
    SendBack { spot, retry, max_attempts, readable_topic }: SendBack,
    settings: &Settings,
    turn: &mut Turn<'_>,
) -> Result<Reply, Stop> {
    if let Some((group, _)) = turn.state.groups.find(group) {
        offsets::refuse_to_mix(group, turn.state)?;
    }
    let named = named(spot, turn)?.ok_or(Refusal::NoSuchMessage)?;
    // A pull consumer that keeps its own offsets has left no trace yet.
    let topic = &turn.state.topics[named.topic].definition.name;
    if readable_topic == Some(mark(topic)) && named.retry_of.is_none() {
        offsets::enter(named.topic, group, (None, Reading::OffsetsToCome), settings, turn)?;
    }
    let (group, _) = turn.state.groups.find(group).ok_or(Refusal::UnknownGroup(group.into()))?;
    let (id, message, failures) = first_place(&named, group);
    match turn.state.subscriptions.get(&id) {
        // Its topic has been deleted.
        None if id.group == group && named.retry_of.is_some() => return Ok(Reply::Done),
        // Or a right to a group would be a right to read any message.
        None => return Err(Refusal::NoSuchMessage.into()),
        Some(_) if id.group != group => return Err(Refusal::NoSuchMessage.into()),
        Some(it) if it.open.len() >= MAX_OPEN => {
            return Err(Refusal::limit(MAX_OPEN, "messages that wait for a retry").into());
        }
        Some(_) => offsets::read_by_offsets(id, turn)?,
    }
    let request = request_id(id, message, turn);
    if turn.state.was_sent_back(request, turn.now_ms) {
        return Ok(Reply::Done);
    }
    let policy = &turn.state.groups[group].definition.policy;
    let queue = QueueId { topic: named.topic, queue: named.slot.queue };
    let owner = turn.state.crews.get(&group).and_then(|it| it.owner(queue, turn.now_ms));
    let (attempts, is_given_up) = match retry {
        Retry::UnlessOrderly { attempts } if owner.is_some() => (attempts.max(failures + 1), true),
        _ => (failures + 1, retry == Retry::Never),
    };
    let is_exhausted = is_given_up
        || attempts >= max_attempts.unwrap_or(policy.max_attempts)
            && policy.on_exhausted != OnExhausted::RetryForever;
    let delay_ms = match retry {
        Retry::AfterMs(delay_ms) => delay_ms,
        _ => policy.retry_delays_ms[(attempts as usize).min(policy.retry_delays_ms.len()) - 1],
    };
    let retry_ms = turn.now_ms + delay_ms;
    let is_dead = is_exhausted && !dead_letters::are_its_own(id, turn.state);
    // Read first, since nothing may be cold between the two records.
    let content = is_dead
        .then(|| turn.read_to_copy(message.at, Room::Copies))
        .transpose()?
        .map(|it| it.content);
    turn.consume(id, Consumption::SentBack { message, attempts, retry_ms, request });
    if let Some(content) = content {
        // An orderly client names the origin of what it gives up on by the message's id.
        let is_named_by_id = is_given_up && retry != Retry::Never;
        let first = super::first_spot(message.at, turn).filter(|_| !is_named_by_id);
        dead_letters::add_read(id, message.slot, Reason::Failed, &content, first, turn);
    }
    Ok(Reply::Done)
}

/// Where the message belongs, and how often it had failed. It has no key there: its consumer has
/// gone on without it.
pub(super) fn first_place(named: &Named, group: GroupId) -> (SubscriptionId, Placed, u32) {
    let (id, slot, failures) = match &named.retry_of {
        Some(origin) => (origin.subscription, origin.slot, origin.attempts),
        None => (SubscriptionId { group, topic: named.topic }, named.slot, 0),
    };
    (id, Placed { slot, at: named.at, marks: Marks { key: 0, tag: named.tag } }, failures)
}

/// One copy of a message fails once, however often and by whichever request that is reported.
pub(super) fn request_id(id: SubscriptionId, message: Placed, turn: &Turn<'_>) -> u64 {
    let parts = [id.group.into(), turn.state.subscriptions[&id].generation, message.at.position];
    xxh3_64(parts.map(u64::to_le_bytes).as_flattened())
}

pub(in crate::dispatcher) fn publish_due(id: SubscriptionId, turn: &mut Turn<'_>) -> Option<Halt> {
    turn.state.subscriptions[&id].offsets.as_ref()?;
    // A pull consumer need not send any heartbeat.
    turn.state.crews.get(&id.group).filter(|it| {
        it.has_push_consumer() || it.speaker(None).is_none_or(|it| it.style == Style::Pull)
    })?;
    if redelivery::applies(id.group, turn.state) {
        redelivery::wake_pulls(id, turn);
        return None;
    }
    loop {
        let slot = turn.state.subscriptions[&id].due_by(turn.now_ms).next()?;
        let open = turn.state.subscriptions[&id].open[&slot];
        let Ok(stored) = turn.read_to_copy(open.at, Room::Copies) else { return Some(Halt::Cold) };
        let topic_name = turn.state.topics[id.topic].definition.name.clone();
        let (attempts, reason) = (open.attempt, Reason::Failed);
        let first = super::first_spot(open.at, turn);
        let cause =
            Cause::Retried(Origin { subscription: id, topic_name, slot, attempts, reason, first });
        publish(subscribe(id.group, turn).topic, 0, open.own_marks(), cause, &stored.content, turn);
        if turn.is_tired() {
            return Some(Halt::Tired);
        }
    }
}

/// Returns what is left in the retry queue to where it came from. Says whether that is all.
pub(super) fn take_back_unread(group: GroupId, turn: &mut Turn<'_>) -> Result<bool, Cold> {
    let name = format!("{RETRY_PREFIX}{}", turn.state.groups[group].definition.name);
    let Some(topic) = turn.state.topic_id(&name) else { return Ok(true) };
    let queue = subscribe(group, turn);
    turn.await_chores(group)?;
    let (cursor, end) =
        (turn.state.subscriptions[&queue].cursors[0], turn.state.topics[topic].ends[0]);
    for offset in cursor..end {
        let entry = turn.entry(topic, Slot { queue: 0, offset })?;
        if turn.state.losses.includes(entry.at) {
            turn.consume(queue, Consumption::Committed(Slot { queue: 0, offset: offset + 1 }));
            continue;
        }
        let Record::Published { cause: Cause::Retried(origin), .. } =
            turn.journal.read(entry.at)?.record
        else {
            unreachable!("nothing else is published to a retry queue");
        };
        let Origin { subscription: id, slot, attempts, .. } = origin;
        if turn.state.subscriptions.get(&id).is_some_and(|it| !it.open.contains_key(&slot)) {
            let message = Placed { slot, at: entry.at, marks: Marks { key: 0, ..entry.marks } };
            offsets::read_by_offsets(id, turn)?;
            let request = request_id(id, message, turn);
            turn.consume(id, Consumption::SentBack { message, attempts, retry_ms: 0, request });
        }
        turn.consume(queue, Consumption::Committed(Slot { queue: 0, offset: offset + 1 }));
        turn.spend(entry.at.length.into());
        if turn.is_tired() {
            return Ok(false);
        }
    }
    Ok(true)
}
