//! Where a message is, and where it stands in each group.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use gimbal_store::record::{
    Cause, Location, Origin, Placed, Record, Slot, SubscriptionId, Ticket, Withheld,
};
use gimbal_store::{Cold, Position};

use super::unfinished::Progress;
use super::{Stop, classic, prefetch};
use crate::history::{History, Outcome};
use crate::reply::{MAX_LISTED, Page};
use crate::state::Ending;
use crate::subscription::{Open, Phase, Subscription};
use crate::transactions::Stage;
use crate::{Fate, Found, Place, Reply, Stored, Turn, effort};

/// More than a fate takes beside the names in it.
const FATE_BYTES: usize = 64;

/// `records` has the newest first, so what became of a message comes before the message.
pub(super) fn trace(
    records: &[Location],
    progress: &mut Progress,
    turn: &Turn<'_>,
) -> Result<Reply, Stop> {
    let (state, trace) = (&*turn.state, progress.get::<Trace>());
    let is_retained = |at: &Location| at.position >= state.retained_from;
    while !turn.is_tired() {
        if !trace.readers.is_empty() {
            trace.add_fate(turn)?;
            continue;
        }
        let has_room = trace.has_room_for_last();
        let Some(&at) = records.get(trace.done).filter(|_| has_room) else {
            let mut messages = std::mem::take(&mut trace.messages);
            messages.retain(|it| is_retained(&it.stored.at));
            return Ok(if has_room { Reply::Found(messages) } else { cut_short(messages) });
        };
        if is_retained(&at) {
            turn.spend(effort::RECORD + u64::from(at.length));
            let later = records[trace.done..].iter().copied().filter(is_retained);
            let stored = turn.journal.read(at).inspect_err(|_| prefetch(later, turn))?;
            trace.add(at, stored.record, turn);
        }
        trace.done += 1;
    }
    Err(Stop::Tired)
}

struct Trace {
    /// How many of the records have been read.
    done: usize,
    tickets: BTreeSet<Ticket>,
    /// The newest copy of each message, in each group that has failed it.
    copies: BTreeMap<(SubscriptionId, Slot), FailedCopy>,
    page: Page,
    messages: Vec<Found>,
    /// How many of them the page has taken.
    taken: usize,
    /// The groups in which the last message's fate is still to be found.
    readers: VecDeque<(String, SubscriptionId, Placed)>,
}

/// A dead letter, or a classic retry that has not been read.
struct FailedCopy {
    position: Position,
    /// What it tells of its original; nothing, once it has been redriven.
    fate: Option<Fate>,
}

impl Default for Trace {
    fn default() -> Self {
        let (tickets, copies, messages, readers) = Default::default();
        Self { done: 0, tickets, copies, page: Page::new(MAX_LISTED), messages, taken: 0, readers }
    }
}

impl Trace {
    /// If not, that message is left out.
    fn has_room_for_last(&mut self) -> bool {
        let Some(Found { stored, fates, .. }) = self.messages.get(self.taken) else { return true };
        let bytes = u64::from(stored.at.length) + fates.iter().map(fate_bytes).sum::<u64>();
        let has_room = self.page.take_bytes(bytes);
        self.taken += usize::from(has_room);
        self.messages.truncate(self.taken);
        has_room
    }

    fn add(&mut self, at: Location, record: Record, turn: &Turn<'_>) {
        let state = &*turn.state;
        let Some(topic) = record.message_topic().and_then(|id| state.topics.items.get(&id)) else {
            return;
        };
        let mut queued = None;
        let place = match record {
            Record::Published { topic: topic_id, slot, marks, stored_ms, cause } => {
                match cause {
                    Cause::Due { ticket, .. } | Cause::Committed { ticket } => {
                        _ = self.tickets.insert(ticket)
                    }
                    Cause::DeadLettered(Origin {
                        subscription,
                        slot: from,
                        attempts,
                        reason,
                        ..
                    }) => {
                        let is_removed = topic.removed.contains(slot.offset);
                        let fate = match is_removed {
                            true => topic.purged.contains(slot.offset).then_some(Fate::Purged),
                            false => Some(Fate::DeadLettered {
                                attempts,
                                reason,
                                offset: slot.offset,
                                version: Stored::from(at).version(),
                            }),
                        };
                        let copy = FailedCopy { position: at.position, fate };
                        self.copies.entry((subscription, from)).or_insert(copy);
                        if is_removed {
                            return;
                        }
                    }
                    // It shows as a stage of the message that it is a copy of.
                    Cause::Retried(Origin { subscription, slot: from, attempts, .. }) => {
                        let reader = SubscriptionId { topic: topic_id, ..subscription };
                        let cursor = state.subscriptions.get(&reader).map(|it| it.cursors[0]);
                        if cursor.is_some_and(|cursor| cursor <= slot.offset) {
                            let fate = Some(Fate::Ready { attempts });
                            let copy = FailedCopy { position: at.position, fate };
                            self.copies.entry((subscription, from)).or_insert(copy);
                        }
                        return;
                    }
                    Cause::Sent { .. } => {}
                }
                queued = Some((topic_id, Placed { slot, at, marks }));
                Some(Place::Queued { slot, stored_ms })
            }
            Record::Scheduled { message, due_ms, .. } => {
                withheld(message, Some(due_ms), &mut self.tickets, turn)
            }
            Record::Prepared { message, .. } => withheld(message, None, &mut self.tickets, turn),
            Record::Carried { message, due_ms } => {
                withheld(message, due_ms, &mut self.tickets, turn)
            }
            _ => None,
        };
        let Some(place) = place else { return };
        self.messages.push(Found {
            topic: topic.definition.name.clone(),
            place,
            stored: at.into(),
            spot: turn.journal.spot(at),
            fates: Vec::new(),
            is_cut: false,
        });
        if let Some((topic, message)) = queued {
            let readers = turn.readers_of(topic).into_iter();
            self.messages.last_mut().expect("it was pushed").is_cut = readers.len() > MAX_LISTED;
            let listed = readers.take(MAX_LISTED);
            self.readers.extend(listed.map(|(group, id)| (group.clone(), id, message)));
        }
    }

    fn add_fate(&mut self, turn: &Turn<'_>) -> Result<(), Cold> {
        let Some(&(_, id, message)) = self.readers.front() else { return Ok(()) };
        turn.spend(effort::CHANGE);
        let subscription = turn.state.subscriptions.get(&id);
        // One at a time, since all of them could take long.
        let mut filters = subscription.into_iter().flat_map(|it| &it.history.filter_sets).flatten();
        if let Some(filter) = filters.find(|filter| !filter.is_parsed()) {
            _ = filter.parsed(turn);
            return Ok(());
        }
        let is_there = subscription.is_some() && message.at.position >= turn.state.retained_from;
        let copy = self.copies.get(&(id, message.slot));
        let fate = is_there.then(|| fate(id, message, copy, turn)).transpose()?;
        let (group, ..) = self.readers.pop_front().expect("it has a first");
        let found = self.messages.last_mut().expect("the readers are of the last message");
        found.fates.extend(fate.map(|fate| (group, fate)));
        Ok(())
    }
}

fn fate_bytes((group, fate): &(String, Fate)) -> u64 {
    let client_id = match fate {
        Fate::InFlight { client_id: Some(client_id), .. } => client_id,
        _ => "",
    };
    (FATE_BYTES + group.len() + client_id.len()) as u64
}

pub(super) fn cut_short(mut messages: Vec<Found>) -> Reply {
    if let Some(last) = messages.last_mut() {
        last.is_cut = true;
    }
    Reply::Found(messages)
}

/// `None` if a later record tells of it. One that is not committed yet has not been searched.
fn withheld(
    Withheld { ticket, .. }: Withheld,
    due_ms: Option<u64>,
    seen: &mut BTreeSet<Ticket>,
    turn: &Turn<'_>,
) -> Option<Place> {
    seen.insert(ticket).then_some(())?;
    let ending = turn.state.ending(ticket.0, turn.now_ms);
    match (due_ms, turn.state.transactions.pending.get(&ticket)) {
        (None, Some(it)) => Some(Place::Undecided {
            ticket,
            stored_ms: it.stored_ms,
            checks: it.checks,
            exhausted: it.stage == Stage::Exhausted,
        }),
        (None, None) => (ending != Some(Ending::Done)).then_some(Place::RolledBack),
        (Some(due_ms), _) if turn.state.timers.contains(due_ms, ticket) => {
            Some(Place::Delayed { due_ms })
        }
        (Some(due_ms), _) => {
            let has_just_fired = ending.is_none() && due_ms.abs_diff(turn.wall_ms) < 60_000;
            (!has_just_fired).then_some(Place::Recalled)
        }
    }
}

fn fate(
    id: SubscriptionId,
    message: Placed,
    copy: Option<&FailedCopy>,
    turn: &Turn<'_>,
) -> Result<Fate, Cold> {
    let (subscription, slot) = (&*turn.state.subscriptions[&id], message.slot);
    let key = subscription.key_for(message.marks.key, message.slot.queue);
    let head = key.and_then(|(key, _)| subscription.keys.head(key)).filter(|head| *head != slot);
    let parked =
        head.is_some_and(|it| matches!(subscription.open[&it].phase, Phase::Parked { .. }));
    let cursor = turn.state.cursors(id)[usize::from(slot.queue)];
    Ok(match subscription.open.get(&slot) {
        Some(Open { phase: Phase::Waiting { .. }, .. }) if head.is_some() => {
            Fate::Blocked { parked }
        }
        Some(open) => fate_of_open(open, subscription, turn),
        None if slot.offset >= cursor && parked => Fate::Blocked { parked },
        None if slot.offset >= cursor && classic::is_read_under_a_filter(id, message, turn)? => {
            let history = &subscription.history;
            let of_copy = copy.filter(|it| !history.was_replayed_after(slot, it.position));
            of_copy.and_then(|it| it.fate.clone()).unwrap_or(Fate::Passed)
        }
        None if slot.offset >= cursor => Fate::Unread { ahead: slot.offset - cursor },
        None if subscription.is_follower(&message) => Fate::Blocked { parked },
        None => fate_of_settled(message, copy, &subscription.history, turn)?,
    })
}

fn fate_of_open(open: &Open, subscription: &Subscription, turn: &Turn<'_>) -> Fate {
    let (attempts, now_ms) = (open.attempt, turn.now_ms);
    match open.phase {
        Phase::Parked { reason, since_ms } => Fate::Parked { attempts, reason, since_ms },
        Phase::Leased { until_ms, .. } if until_ms > now_ms => {
            let holder = subscription.holder_of(open.ticket);
            let member = holder.and_then(|holder| subscription.members.clients.get(&holder));
            let until_ms = (until_ms != u64::MAX).then(|| turn.wall_time_of(until_ms));
            Fate::InFlight { attempts, client_id: member.map(|(id, _)| id.clone()), until_ms }
        }
        Phase::Waiting { until_ms } if until_ms > now_ms => {
            Fate::Retrying { attempts, at_ms: turn.wall_time_of(until_ms) }
        }
        _ => Fate::Ready { attempts },
    }
}

fn fate_of_settled(
    message: Placed,
    copy: Option<&FailedCopy>,
    history: &History,
    turn: &Turn<'_>,
) -> Result<Fate, Cold> {
    // A replay settles the message anew, though a copy in the retry queue is still delivered.
    if let Some(FailedCopy { position, fate: Some(fate) }) = copy
        && (matches!(fate, Fate::Ready { .. })
            || !history.was_replayed_after(message.slot, *position))
    {
        return Ok(fate.clone());
    }
    let bits = match history.outcome(message) {
        Outcome::Read(bits) if !turn.state.losses.includes(message.at) => bits,
        Outcome::BeforeStart => return Ok(Fate::BeforeStart),
        Outcome::Dropped => return Ok(Fate::Dropped),
        _ => return Ok(Fate::Passed),
    };
    let (mut may_be_wanted, mut may_be_unwanted) = (false, false);
    for set in history.sets_in(bits) {
        let filters = Vec::from_iter(set.iter().filter_map(|filter| filter.parsed(turn).ok()));
        let is_wanted = turn.is_wanted_by_any(&filters, message.at, message.marks.tag)?;
        may_be_wanted |= is_wanted;
        may_be_unwanted |= !is_wanted;
    }
    Ok(match (may_be_wanted, may_be_unwanted) {
        (true, false) => Fate::Done,
        (false, true) => Fate::Unwanted,
        _ => Fate::Passed,
    })
}
