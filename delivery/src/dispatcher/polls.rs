//! Receives that wait for a message.

use std::collections::{BTreeMap, BTreeSet};

use gimbal_planted::Bug;
use gimbal_store::record::{
    ClientKey, Consumption, FilterKey, GroupId, Reason, SubscriptionId, TopicId,
};

use super::classic::retries;
use super::presence::{Presence, Reader};
use super::selection::{self, Halt};
use super::settling;
use crate::{CallerId, Delivery, Handle, Hold, Receive, Refusal, Release, Reply, Signature, Turn};

const MAX_POLLS: usize = 50_000;
/// How much longer than asked a receive waits while the master is still looking for its messages.
/// It fits within the margin that a router leaves before a call's deadline.
const PATIENCE_MS: u64 = 150;
/// Of those whose last attempt ran out, in one round.
const MAX_EXHAUSTED_BYTES: u64 = 1 << 20;

#[derive(Default)]
pub(super) struct Polls {
    polls: BTreeMap<CallerId, Poll>,
    /// First come, first served among the members with one filter.
    lines: BTreeSet<(TopicId, GroupId, FilterKey, CallerId)>,
    deadlines: BTreeSet<(u64, CallerId)>,
    overdue: BTreeSet<CallerId>,
    by_request: BTreeMap<(SubscriptionId, u64), CallerId>,
    /// When a subscription's next message falls due.
    alarms: BTreeSet<(u64, SubscriptionId)>,
    alarm_of: BTreeMap<SubscriptionId, u64>,
    /// To be looked at in the next round.
    pub changed: BTreeSet<SubscriptionId>,
    cold: BTreeSet<SubscriptionId>,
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
        self.changed.insert(subscription);
        Ok(None)
    }

    pub fn remove(&mut self, caller: CallerId) -> bool {
        let Some(Poll { subscription, reader, request, deadline_ms, .. }) =
            self.polls.remove(&caller)
        else {
            return false;
        };
        self.lines.remove(&(subscription.topic, subscription.group, reader.filter_key, caller));
        self.deadlines.remove(&(deadline_ms, caller));
        self.overdue.remove(&caller);
        self.by_request.remove(&(subscription, request));
        true
    }

    pub fn clients(&self) -> impl Iterator<Item = ClientKey> {
        self.polls.values().map(|poll| poll.reader.client)
    }

    pub fn dismiss_client(&mut self, client: ClientKey, turn: &mut Turn<'_>) {
        let callers = self.polls.iter().filter(|(_, poll)| poll.reader.client == client);
        for caller in callers.map(|(caller, _)| *caller).collect::<Vec<_>>() {
            self.dismiss(caller, turn);
        }
    }

    fn dismiss_subscription(&mut self, id: SubscriptionId, turn: &mut Turn<'_>) {
        let waiting = self.by_request.range((id, 0)..=(id, u64::MAX)).map(|(_, caller)| *caller);
        waiting.collect::<Vec<_>>().into_iter().for_each(|caller| self.dismiss(caller, turn));
        self.set_alarm(id, None);
    }

    fn dismiss(&mut self, caller: CallerId, turn: &mut Turn<'_>) {
        self.remove(caller);
        turn.answer_at(Release::Now, caller, Ok(Reply::Received(Vec::new())));
    }

    pub fn take_changes(&mut self, turn: &mut Turn<'_>) {
        self.changed.extend(std::mem::take(&mut turn.changes.subscriptions));
        while let Some(topic) = turn.changes.topics.pop_first() {
            let mut from = 0;
            while let Some(&(_, group, ..)) =
                self.lines.range((topic, from, 0, 0)..(topic + 1, 0, 0, 0)).next()
            {
                self.changed.insert(SubscriptionId { group, topic });
                from = group + 1;
            }
        }
    }

    pub fn warmed(&mut self) {
        self.changed.extend(std::mem::take(&mut self.cold));
    }

    pub fn next_wake_ms(&self) -> Option<u64> {
        let alarm = self.alarms.first().map(|(time_ms, _)| *time_ms);
        let deadline = self.deadlines.first().map(|(time_ms, _)| *time_ms);
        [alarm, deadline, self.changed.first().map(|_| 0)].into_iter().flatten().min()
    }

    pub fn serve(&mut self, presence: &mut Presence, turn: &mut Turn<'_>) {
        self.dismiss_the_abandoned(turn);
        self.take_changes(turn);
        let rung = self.alarms.iter().take_while(|(time_ms, _)| *time_ms <= turn.now_ms);
        self.changed.extend(rung.map(|(_, id)| *id));
        for id in std::mem::take(&mut self.changed) {
            if !turn.state.subscriptions.contains_key(&id) {
                self.dismiss_subscription(id, turn);
                continue;
            }
            let halts = [
                exhaust_last_chances(id, turn),
                retries::publish_due(id, turn),
                self.serve_lines(id, presence, turn),
            ];
            turn.changes.subscriptions.remove(&id);
            if halts.contains(&Some(Halt::Tired)) {
                self.changed.insert(id);
            } else if halts.contains(&Some(Halt::Cold)) {
                self.cold.insert(id);
            }
            self.set_alarm(id, turn.state.subscriptions[&id].next_due_ms(turn.now_ms));
        }
    }

    /// A master that stood still must lease nothing to those who have given up meanwhile.
    fn dismiss_the_abandoned(&mut self, turn: &mut Turn<'_>) {
        let is_abandoned = |deadline_ms: u64| deadline_ms + PATIENCE_MS < turn.now_ms;
        let waiting =
            self.deadlines.iter().take_while(|(deadline_ms, _)| is_abandoned(*deadline_ms));
        let overdue = self.overdue.iter().filter(|it| is_abandoned(self.polls[it].deadline_ms));
        for caller in Vec::from_iter(waiting.map(|(_, caller)| caller).chain(overdue).copied()) {
            self.dismiss(caller, turn);
        }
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
        let (mut from, mut unfinished) = (0, None);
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
            let (handout, halt) = selection::select(id, poll, turn);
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
            handout
                .into_iter()
                .for_each(|handout| turn.consume(id, Consumption::HandedOut(handout)));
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

    pub fn expire(&mut self, turn: &mut Turn<'_>) {
        let now_ms = turn.now_ms;
        while let Some(&(_, caller)) = self.deadlines.first().filter(|it| it.0 <= now_ms) {
            self.deadlines.pop_first();
            self.overdue.insert(caller);
        }
        let is_over = |caller: &&CallerId| {
            let Poll { subscription, deadline_ms, .. } = &self.polls[caller];
            let is_being_looked_for =
                self.cold.contains(subscription) || self.changed.contains(subscription);
            !is_being_looked_for || now_ms >= deadline_ms + PATIENCE_MS
        };
        for caller in self.overdue.iter().filter(is_over).copied().collect::<Vec<_>>() {
            self.dismiss(caller, turn);
        }
    }
}

/// This needs no receive: a message reaches the dead letters even if its group never comes back.
fn exhaust_last_chances(id: SubscriptionId, turn: &mut Turn<'_>) -> Option<Halt> {
    let mut bytes = 0;
    while bytes < MAX_EXHAUSTED_BYTES {
        let subscription = &turn.state.subscriptions[&id];
        let &(_, slot) =
            subscription.last_chances.first().filter(|(until_ms, _)| *until_ms <= turn.now_ms)?;
        bytes += u64::from(subscription.open[&slot].at.length);
        if settling::fail(id, slot, Reason::NotAcknowledged, turn).is_err() {
            return Some(Halt::Cold);
        }
    }
    Some(Halt::Tired)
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
            key: open.marks.key,
            stored: open.at.into(),
        })
        .collect();
    (!deliveries.is_empty()).then_some(Reply::Received(deliveries))
}
