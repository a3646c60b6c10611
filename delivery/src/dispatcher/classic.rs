//! Classic consumers. `docs/classic.md` states the rules.

mod attendance;
mod consumer;
mod locks;
mod moving;
mod offsets;
mod pulls;
mod redelivery;
pub(super) mod retries;
mod skipping;
mod subgroups;

use gimbal_store::record::{
    Cause, ClientKey, GroupId, Location, Origin, QueueId, Record, Slot, TopicId,
};
use gimbal_store::{Cold, Seek, Spot};

use self::attendance::Attendance;
pub(super) use self::moving::check_movable;
pub(super) use self::offsets::{make_way, place_the_unplaced};
use self::pulls::Pulls;
pub(super) use self::skipping::skip_head;
pub(super) use self::subgroups::is_read_under_a_filter;
use super::{Decided, Settings, Stop, definitions};
use crate::{
    Bounds, CallerId, ClassicReply, CrewRequest, DEAD_LETTER_PREFIX, QueueRequest, RETRY_PREFIX,
    Refusal, Reply, Turn,
};

pub(super) struct Classic {
    attendance: Attendance,
    pulls: Pulls,
}

/// A message that a client has named by its spot.
struct Named {
    topic: TopicId,
    slot: Slot,
    at: Location,
    tag: u64,
    retry_of: Option<Origin>,
}

impl Classic {
    pub fn new(now_ms: u64) -> Self {
        Self { attendance: Attendance::new(now_ms), pulls: Pulls::default() }
    }

    pub fn adopt(&mut self, group: GroupId, client: ClientKey, now_ms: u64) {
        self.attendance.adopt(group, client, now_ms);
    }

    pub fn decide_for_crew(
        &mut self,
        caller: CallerId,
        group: &str,
        request: &CrewRequest,
        settings: &Settings,
        turn: &mut Turn<'_>,
    ) -> Decided {
        Ok(Some(match *request {
            CrewRequest::Heartbeat { ref member, line } => {
                let group = definitions::group_on_first_use(group, settings, turn)?;
                offsets::refuse_to_mix(group, turn.state)?;
                Reply::Classic(self.attendance.hear(group, member, line, turn)?)
            }
            CrewRequest::Leave { client, connection } => {
                if let Some((group, _)) = turn.state.groups.find(group) {
                    self.attendance.leave(group, client, connection, turn);
                }
                Reply::Done
            }
            CrewRequest::Watch { seen, wait_ms } => {
                self.attendance.watch(caller, group, seen, wait_ms, turn)?;
                return Ok(None);
            }
            CrewRequest::Subgroup(client) => {
                Reply::Classic(ClassicReply::Roll(subgroups::roll(group, client, turn)?))
            }
            CrewRequest::SendBack(send_back) => {
                retries::send_back(group, send_back, settings, turn)?
            }
            CrewRequest::Progress => Reply::Classic(offsets::progress(group, turn)?),
        }))
    }

    pub fn decide_for_queue(
        &mut self,
        caller: CallerId,
        topic: &str,
        group: &str,
        request: &QueueRequest,
        settings: &Settings,
        turn: &mut Turn<'_>,
    ) -> Decided {
        if let Some((group, _)) = turn.state.groups.find(group) {
            offsets::refuse_to_mix(group, turn.state)?;
        }
        // Asking for an offset, or giving up a lock, makes no group and no topic.
        if is_own_topic(topic) && turn.state.topic_id(topic).is_none() {
            match request {
                QueueRequest::Offset { subscribe: false, .. } => {
                    let offset = topic.starts_with(RETRY_PREFIX).then_some(0);
                    return Ok(Some(Reply::Classic(ClassicReply::Offset(offset))));
                }
                QueueRequest::Unlock { .. } => return Ok(Some(Reply::Done)),
                _ => {}
            }
        }
        if topic.strip_prefix(RETRY_PREFIX) == Some(group) {
            retries::subscribe(definitions::group_on_first_use(group, settings, turn)?, turn);
        }
        definitions::await_dead_letters(topic, turn)?;
        let topic = definitions::topic_id(topic, turn.state)?;
        let queues = match request {
            QueueRequest::Pull(pull) => std::slice::from_ref(&pull.from.queue),
            QueueRequest::Offset { queue, .. } => std::slice::from_ref(queue),
            QueueRequest::GiveUp { slot, .. } => std::slice::from_ref(&slot.queue),
            QueueRequest::Commit(commit) => std::slice::from_ref(&commit.slot.queue),
            QueueRequest::Lock { queues, .. } | QueueRequest::Unlock { queues, .. } => queues,
        };
        queues.iter().try_for_each(|queue| check_queue(topic, *queue, turn))?;
        Ok(Some(match *request {
            QueueRequest::Pull(ref pull) => {
                self.pulls.add(caller, topic, group, pull, settings, turn)?;
                // Only now, since a group's first pull makes its subscription.
                let id = definitions::subscription(topic, group, turn.state);
                if let Some((id, client)) = id.zip(pull.client) {
                    turn.note_puller(id, pull.from.queue, client);
                }
                return Ok(None);
            }
            QueueRequest::Offset { queue, subscribe, client } => {
                let offset =
                    offsets::query(topic, group, queue, (subscribe, client), settings, turn)?;
                Reply::Classic(ClassicReply::Offset(offset))
            }
            QueueRequest::Commit(commit) => offsets::commit(topic, group, commit, settings, turn)?,
            QueueRequest::GiveUp { client, slot, attempts } => {
                let known = definitions::subscription(topic, group, turn.state);
                skipping::give_up(known, client, slot, attempts, turn)?
            }
            QueueRequest::Lock { client, .. } => {
                let group = definitions::group_on_first_use(group, settings, turn)?;
                Reply::Classic(ClassicReply::Locked(locks::lock(
                    group, client, topic, queues, turn,
                )))
            }
            QueueRequest::Unlock { client, .. } => {
                locks::unlock(group, client, topic, queues, turn)
            }
        }))
    }

    pub fn is_shared(&self, group: GroupId, client: ClientKey, now_ms: u64) -> bool {
        self.attendance.is_shared(group, client, now_ms)
    }

    /// Call it before anything takes the changes out of the turn.
    pub fn note_changes(&mut self, turn: &Turn<'_>) {
        self.pulls.note_changes(turn);
    }

    pub fn serve(&mut self, turn: &mut Turn<'_>) {
        turn.begin_slice();
        self.attendance.end_the_silent(turn);
        self.pulls.serve(turn);
    }

    /// Says whether it has finished.
    pub fn expire(&mut self, turn: &mut Turn<'_>) -> bool {
        turn.begin_slice();
        let has_told_all = self.attendance.expire(turn);
        turn.begin_slice();
        self.pulls.expire(turn) && has_told_all
    }

    pub fn cancel(&mut self, caller: CallerId) -> bool {
        self.pulls.remove(caller).is_some() || self.attendance.cancel(caller)
    }

    pub fn warmed(&mut self) {
        self.pulls.warmed();
    }

    pub fn next_wake_ms(&self) -> Option<u64> {
        self.attendance.is_patrolling().then_some(0).or(self.pulls.next_wake_ms())
    }
}

/// Whether it holds a group's retries or dead letters, and so is made when it is first needed.
fn is_own_topic(topic: &str) -> bool {
    topic.starts_with(RETRY_PREFIX) || topic.starts_with(DEAD_LETTER_PREFIX)
}

fn check_queue(topic: TopicId, queue: u16, turn: &Turn<'_>) -> Result<(), Refusal> {
    let queues = turn.state.topics[topic].definition.queues;
    if queue < queues { Ok(()) } else { Err(Refusal::UnknownQueue { last: queues - 1 }) }
}

pub(super) fn bounds(
    topic: TopicId,
    queue: u16,
    time_ms: u64,
    turn: &Turn<'_>,
) -> Result<Reply, Stop> {
    check_queue(topic, queue, turn)?;
    let (start, end) = turn.state.topics[topic].bounds(queue);
    let at_time = turn.journal.seek(QueueId { topic, queue }, Seek::Time(time_ms))?.max(start);
    let stored = |offset| Ok::<_, Cold>(turn.entry(topic, Slot { queue, offset })?.stored_ms);
    let stored_ms = if start < end { Some((stored(start)?, stored(end - 1)?)) } else { None };
    Ok(Reply::Classic(ClassicReply::Bounds(Bounds { start, end, at_time, stored_ms })))
}

pub(super) fn view(spot: Spot, turn: &Turn<'_>) -> Result<Reply, Stop> {
    let (topic, at) = match named(spot, turn)? {
        Some(Named { topic, at, .. }) => (topic, at),
        None => withheld(spot, turn)?.ok_or(Refusal::NoSuchMessage)?,
    };
    let name = turn.state.topics[topic].definition.name.clone();
    Ok(Reply::Classic(ClassicReply::Viewed(name, at.into())))
}

/// A delayed or half message, as it was sent. Whoever makes up such a record sees only their own bytes.
fn withheld(spot: Spot, turn: &Turn<'_>) -> Result<Option<(TopicId, Location)>, Cold> {
    let Some(at) = turn.journal.find(spot)? else { return Ok(None) };
    let record = turn.journal.read(at)?.record;
    let topic = record.message_topic().filter(|topic| turn.state.topics.items.contains_key(topic));
    Ok(topic.filter(|_| !matches!(record, Record::Published { .. })).map(|topic| (topic, at)))
}

/// Of the message of which this record is a retry or a dead letter, or else its own.
pub(super) fn first_spot(at: Location, turn: &Turn<'_>) -> Option<Spot> {
    match turn.journal.read(at).ok()?.record {
        Record::Published { cause: Cause::Retried(it) | Cause::DeadLettered(it), .. } => it.first,
        _ => Some(turn.journal.spot(at)),
    }
}

/// Only a record that its queue's index points at is believed.
fn named(spot: Spot, turn: &Turn<'_>) -> Result<Option<Named>, Cold> {
    let Some(at) = turn.journal.find(spot)? else { return Ok(None) };
    turn.spend(at.length.into());
    let Record::Published { topic, slot, marks, cause, .. } = turn.journal.read(at)?.record else {
        return Ok(None);
    };
    let is_retained = turn.state.topics.items.get(&topic).is_some_and(|it| it.retains(slot));
    if !is_retained || turn.entry(topic, slot)?.at != at {
        return Ok(None);
    }
    let retry_of = if let Cause::Retried(origin) = cause { Some(origin) } else { None };
    Ok(Some(Named { topic, slot, at, tag: marks.tag, retry_of }))
}
