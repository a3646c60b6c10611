//! Receives that wait for a message.

use std::collections::{BTreeMap, BTreeSet};

use gimbal_planted::Bug;
use gimbal_store::record::{ClientKey, FilterKey, GroupId, Reason, SubscriptionId, TopicId};

use super::agenda::Agenda;
use super::classic::retries;
use super::presence::{Presence, Reader};
use super::selection::{self, Halt};
use super::settling;
use crate::{
    CallerId, Delivery, Handle, Hold, Receive, Refusal, Release, Reply, Signature, Turn, effort,
};

const MAX_POLLS: usize = 50_000;
/// How much longer than asked a receive waits while the master is still looking for its messages.
/// It fits within the margin that a router leaves before a call's deadline.
const PATIENCE_MS: u64 = 150;

#[derive(Default)]
pub(super) struct Polls {
    polls: BTreeMap<CallerId, Poll>,
    /// First come, first served among the members with one filter.
    lines: BTreeSet<(TopicId, GroupId, FilterKey, CallerId)>,
    /// When each is next looked at for its deadline.
    deadlines: BTreeSet<(u64, CallerId)>,
    /// Past their deadlines, while the master is still looking for their messages.
    overdue: BTreeSet<(SubscriptionId, CallerId)>,
    /// Those with overdue receives, in which it has stopped looking.
    searched: BTreeSet<SubscriptionId>,
    by_client: BTreeSet<(ClientKey, CallerId)>,
    by_request: BTreeMap<(SubscriptionId, u64), CallerId>,
    /// When a subscription's next message falls due.
    alarms: BTreeSet<(u64, SubscriptionId)>,
    alarm_of: BTreeMap<SubscriptionId, u64>,
    changed: Agenda<SubscriptionId>,
    /// Topics whose waiting groups are still to be put among the changed, and how far that has got.
    published: Agenda<TopicId>,
    waking: Option<(TopicId, GroupId)>,
    /// The line that goes first next time, if a round ended before its turn.
    next_line: BTreeMap<SubscriptionId, FilterKey>,
}

pub(super) struct Poll {
    subscription: SubscriptionId,
    pub reader: Reader,
    pub max_messages: u32,
    pub hold: Hold,
    pub request: u64,
    deadline_ms: u64,
    signature: Option<Signature>,
}

impl Polls {
    /// A repeat is answered at once.
    pub fn add(
        &mut self,
        caller: CallerId,
        subscription: SubscriptionId,
        reader: Reader,
        receive: &Receive,
        turn: &mut Turn<'_>,
    ) -> Result<Option<Reply>, Refusal> {
        let Receive { max_messages, hold, request, wait_ms, .. } = *receive;
        if let Some(reply) = leased_to(subscription, request, turn) {
            return Ok(Some(reply));
        }
        // The earlier copy has been given up on, and a reply to it would be lost.
        if let Some(&earlier) = self.by_request.get(&(subscription, request)) {
            self.dismiss(earlier, turn);
        }
        if self.polls.len() >= MAX_POLLS {
            return Err(Refusal::limit(MAX_POLLS, "waiting receives"));
        }
        let deadline_ms = turn.now_ms + wait_ms;
        self.lines.insert((subscription.topic, subscription.group, reader.filter_key, caller));
        self.by_client.insert((reader.client, caller));
        self.polls.insert(
            caller,
            Poll {
                subscription,
                reader,
                max_messages,
                hold,
                request,
                deadline_ms,
                signature: turn.signature,
            },
        );
        self.by_request.insert((subscription, request), caller);
        self.deadlines.insert((deadline_ms, caller));
        self.changed.push(subscription);
        Ok(None)
    }

    pub fn remove(&mut self, caller: CallerId) -> bool {
        let Some(Poll { subscription, reader, request, deadline_ms, .. }) =
            self.polls.remove(&caller)
        else {
            return false;
        };
        self.lines.remove(&(subscription.topic, subscription.group, reader.filter_key, caller));
        let is_overdue = self.overdue.remove(&(subscription, caller));
        self.deadlines.remove(&(deadline_ms + if is_overdue { PATIENCE_MS } else { 0 }, caller));
        self.by_client.remove(&(reader.client, caller));
        self.by_request.remove(&(subscription, request));
        true
    }

    /// One of the client's.
    pub fn of_client(&self, client: ClientKey) -> Option<CallerId> {
        self.by_client.range((client, 0)..=(client, CallerId::MAX)).next().map(|it| it.1)
    }

    /// Those in which the client has a receive waiting, with repeats.
    pub fn awaited_by(&self, client: ClientKey) -> impl Iterator<Item = SubscriptionId> {
        let callers = self.by_client.range((client, 0)..=(client, CallerId::MAX));
        callers.map(|(_, caller)| self.polls[caller].subscription)
    }

    /// Says whether it has finished.
    pub fn dismiss_client(&mut self, client: ClientKey, turn: &mut Turn<'_>) -> bool {
        self.dismiss_all(turn, |polls| polls.of_client(client))
    }

    fn dismiss_all(
        &mut self,
        turn: &mut Turn<'_>,
        next: impl Fn(&Self) -> Option<CallerId>,
    ) -> bool {
        while let Some(caller) = next(self) {
            self.dismiss(caller, turn);
            if turn.is_tired() {
                return next(self).is_none();
            }
        }
        true
    }

    fn dismiss(&mut self, caller: CallerId, turn: &mut Turn<'_>) {
        self.remove(caller);
        turn.answer_at(Release::Now, caller, Ok(Reply::Received(Vec::new())));
    }

    pub fn take_changes(&mut self, turn: &mut Turn<'_>) {
        for id in std::mem::take(&mut turn.changes.subscriptions) {
            self.changed.push(id);
        }
        if !self.polls.is_empty() {
            turn.changes.queues.iter().for_each(|queue| self.published.push(queue.topic));
        }
    }

    pub fn look_again(&mut self, id: SubscriptionId) {
        self.changed.push(id);
    }

    pub fn warmed(&mut self) {
        self.changed.warmed();
    }

    pub fn next_wake_ms(&self) -> Option<u64> {
        if !self.changed.is_empty() || !self.published.is_empty() || self.waking.is_some() {
            return Some(0);
        }
        let alarm = self.alarms.first().map(|(time_ms, _)| *time_ms);
        let deadline = self.deadlines.first().map(|(time_ms, _)| *time_ms);
        alarm.into_iter().chain(deadline).min()
    }

    pub fn serve(&mut self, presence: &mut Presence, turn: &mut Turn<'_>) {
        turn.begin_slice();
        self.wake_waiting_groups(turn);
        turn.begin_slice();
        while let Some(&(_, id)) = self.alarms.first().filter(|it| it.0 <= turn.now_ms)
            && !turn.is_tired()
        {
            turn.spend(effort::CHANGE);
            self.set_alarm(id, None);
            self.changed.push(id);
        }
        turn.begin_slice();
        for _ in 0..self.changed.len() {
            let Some(id) = (!turn.is_tired()).then(|| self.changed.pop()).flatten() else { return };
            turn.spend(effort::CHANGE);
            let halt = self.serve_subscription(id, presence, turn);
            turn.changes.subscriptions.remove(&id);
            match halt {
                Some(Halt::Tired) => self.changed.push(id),
                Some(Halt::Cold) => self.changed.chill(id),
                _ if self.first_overdue(id).is_some() => _ = self.searched.insert(id),
                _ => {}
            }
        }
    }

    fn wake_waiting_groups(&mut self, turn: &Turn<'_>) {
        while !turn.is_tired()
            && let Some((topic, from)) = self.waking.or_else(|| Some((self.published.pop()?, 0)))
        {
            turn.spend(2 * effort::LOOKUP);
            let line = self.lines.range((topic, from, 0, 0)..(topic + 1, 0, 0, 0)).next();
            self.waking = line.map(|&(_, group, ..)| {
                self.changed.push(SubscriptionId { group, topic });
                (topic, group + 1)
            });
        }
    }

    /// Says why it should come back, if it should.
    fn serve_subscription(
        &mut self,
        id: SubscriptionId,
        presence: &mut Presence,
        turn: &mut Turn<'_>,
    ) -> Option<Halt> {
        if turn.state.is_busy_with(Some(id.group)) {
            return Some(Halt::Cold);
        }
        if !turn.state.subscriptions.contains_key(&id) {
            self.set_alarm(id, None);
            self.next_line.remove(&id);
            let first = |it: &Self| Some(*it.by_request.range((id, 0)..=(id, u64::MAX)).next()?.1);
            return (!self.dismiss_all(turn, first)).then_some(Halt::Tired);
        }
        let halts = [
            exhaust_last_chances(id, turn),
            retries::publish_due(id, turn),
            self.serve_lines(id, presence, turn),
        ];
        self.set_alarm(id, turn.state.subscriptions[&id].next_due_ms(turn.now_ms));
        [Halt::Tired, Halt::Cold].into_iter().find(|halt| halts.contains(&Some(*halt)))
    }

    /// Whether a lease or a retry has an end that is still to come.
    pub fn have_alarms(&self) -> bool {
        self.alarms.first().is_some_and(|(time_ms, _)| *time_ms != u64::MAX)
    }

    fn set_alarm(&mut self, id: SubscriptionId, time_ms: Option<u64>) {
        if let Some(earlier_ms) = self.alarm_of.remove(&id) {
            self.alarms.remove(&(earlier_ms, id));
        }
        if let Some(time_ms) = time_ms {
            self.alarms.insert((time_ms, id));
            self.alarm_of.insert(id, time_ms);
        }
    }

    /// Goes once through the subscription's lines, and says why it should come back, if it should.
    fn serve_lines(
        &mut self,
        id: SubscriptionId,
        presence: &mut Presence,
        turn: &mut Turn<'_>,
    ) -> Option<Halt> {
        // The lines before it are passed over this time, so it has to come back for them.
        let first = self.next_line.remove(&id);
        let (mut from, mut unfinished) = (first.unwrap_or(0), first.map(|_| Halt::Tired));
        let (mut has_acted, mut last_line) = (false, 0);
        let last = (id.topic, id.group, FilterKey::MAX, CallerId::MAX);
        while let Some(&(.., filter, caller)) =
            self.lines.range((id.topic, id.group, from, 0)..=last).next()
        {
            let poll = &self.polls[&caller];
            turn.blame(poll.signature);
            if let Some(reply) = leased_to(id, poll.request, turn) {
                presence.note_handout(poll.reader.client, turn.now_ms);
                let early = Bug::DeliverBeforeCommit.is_planted();
                turn.answer_at(
                    if early { Release::Now } else { Release::Committed },
                    caller,
                    Ok(reply),
                );
                self.remove(caller);
                continue;
            }
            if turn.is_tired() && has_acted {
                let others = (id.topic, id.group, last_line, CallerId::MAX)..=last;
                self.next_line.extend(self.lines.range(others).next().map(|line| (id, line.2)));
                unfinished = Some(Halt::Tired);
                break;
            }
            // A master that stood still must lease nothing to those who have given up meanwhile.
            if poll.deadline_ms + PATIENCE_MS < turn.now_ms {
                (has_acted, last_line) = (true, filter);
                self.dismiss(caller, turn);
                continue;
            }
            let (handout, halt) = selection::select(id, poll, turn);
            if handout.is_some() || halt == Some(Halt::Tired) {
                (has_acted, last_line) = (true, filter);
            }
            let found = handout.as_ref().is_some_and(|it| !it.leased.is_empty());
            if found && poll.max_messages == 0 {
                turn.answer_at(Release::Now, caller, Ok(Reply::Done));
                self.remove(caller);
                continue;
            }
            // What it sets aside or drops may be what a line that has had its turn waits for.
            let stirred = handout
                .as_ref()
                .is_some_and(|it| !it.set_aside.is_empty() || !it.dropped.is_empty());
            handout.into_iter().for_each(|handout| turn.hand_out(id, handout));
            unfinished = match halt.filter(|_| !found) {
                _ if stirred => Some(Halt::Tired),
                Some(halt) if unfinished != Some(Halt::Tired) => Some(halt),
                _ => unfinished,
            };
            if !found {
                let Some(next) = filter.checked_add(1) else { break };
                from = next;
            }
        }
        turn.blame(None);
        unfinished
    }

    /// Says whether it has finished.
    pub fn expire(&mut self, turn: &mut Turn<'_>) -> bool {
        while let Some(&(time_ms, caller)) = self.deadlines.first().filter(|it| it.0 <= turn.now_ms)
        {
            if turn.is_tired() {
                return false;
            }
            let Poll { subscription, deadline_ms, .. } = self.polls[&caller];
            if turn.now_ms < deadline_ms + PATIENCE_MS && self.is_looking(subscription) {
                turn.spend(effort::CHANGE);
                self.deadlines.remove(&(time_ms, caller));
                self.deadlines.insert((deadline_ms + PATIENCE_MS, caller));
                self.overdue.insert((subscription, caller));
            } else {
                self.dismiss(caller, turn);
            }
        }
        while let Some(&id) = self.searched.first() {
            turn.spend(effort::LOOKUP);
            let is_done = self.is_looking(id) || self.dismiss_all(turn, |it| it.first_overdue(id));
            if is_done {
                self.searched.remove(&id);
            }
            if turn.is_tired() {
                return false;
            }
        }
        true
    }

    fn first_overdue(&self, id: SubscriptionId) -> Option<CallerId> {
        self.overdue.range((id, 0)..=(id, CallerId::MAX)).next().map(|(_, caller)| *caller)
    }

    fn is_looking(&self, id: SubscriptionId) -> bool {
        self.changed.has(&id)
            || self.published.has(&id.topic)
            || self.waking.is_some_and(|(topic, from)| topic == id.topic && from <= id.group)
    }
}

/// This needs no receive: a message reaches the dead letters even if its group never comes back.
fn exhaust_last_chances(id: SubscriptionId, turn: &mut Turn<'_>) -> Option<Halt> {
    loop {
        let first = turn.state.subscriptions[&id].last_chances.get_min();
        let &(_, slot) = first.filter(|(until_ms, _)| *until_ms <= turn.now_ms)?;
        if settling::fail(id, slot, Reason::NotAcknowledged, turn).is_err() {
            return Some(Halt::Cold);
        }
        if turn.is_tired() {
            return Some(Halt::Tired);
        }
    }
}

/// What this receive, or an earlier copy of it, holds.
pub(super) fn leased_to(id: SubscriptionId, request: u64, turn: &Turn<'_>) -> Option<Reply> {
    let subscription = &turn.state.subscriptions[&id];
    let ticket = subscription.lease_of(request)?;
    let held = subscription.leased_under(ticket).filter(|(.., until_ms)| *until_ms > turn.now_ms);
    let deliveries: Vec<_> = held
        .map(|(slot, open, _)| Delivery {
            handle: Handle { ticket, slot },
            attempt: open.attempt,
            key: open.own_marks().key,
            stored: open.at.into(),
        })
        .collect();
    turn.spend(deliveries.len() as u64 * effort::LOOKUP);
    (!deliveries.is_empty()).then_some(Reply::Received(deliveries))
}
