//! Receives that wait for a message.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use gimbal_store::Cold;
use gimbal_store::record::{GroupId, Record, SubscriptionId, TopicId};

use super::{catalog, selection};
use crate::{Answer, CallerId, Delivery, Handle, Receive, Refusal, Release, Reply, Turn};

const MAX_POLLS: usize = 50_000;
/// How much longer than asked a receive waits while its messages are read from disk.
const COLD_PATIENCE_MS: u64 = 1000;

#[derive(Default)]
pub(super) struct Polls {
    polls: BTreeMap<CallerId, Poll>,
    /// First come, first served within a subscription.
    lines: BTreeSet<(TopicId, GroupId, CallerId)>,
    deadlines: BTreeSet<(u64, CallerId)>,
    /// When a subscription's next lease runs out.
    alarms: BTreeSet<(u64, SubscriptionId)>,
    alarm_of: BTreeMap<SubscriptionId, u64>,
    changed_topics: BTreeSet<TopicId>,
    changed: BTreeSet<SubscriptionId>,
    cold: BTreeSet<SubscriptionId>,
}

struct Poll {
    subscription: SubscriptionId,
    receive: Receive,
    deadline_ms: u64,
    extended: bool,
}

impl Polls {
    pub fn add(
        &mut self,
        caller: CallerId,
        receive: Receive,
        turn: &mut Turn<'_>,
    ) -> Result<(), Refusal> {
        if self.polls.len() >= MAX_POLLS {
            return Err(Refusal::Limit { what: "waiting receives".into(), limit: MAX_POLLS });
        }
        let subscription = catalog::admit(&receive.topic, &receive.group, turn)?;
        // At once, so that "from now on" includes a send later in this same round.
        let subscribed = catalog::subscribe(subscription, receive.start, turn).is_ok();
        if subscribed && let Some(reply) = leased_to(subscription, &receive, turn) {
            turn.answer(caller, Ok(reply));
            return Ok(());
        }
        let deadline_ms = turn.now_ms + receive.wait_ms;
        self.polls.insert(caller, Poll { subscription, receive, deadline_ms, extended: false });
        self.lines.insert((subscription.topic, subscription.group, caller));
        self.deadlines.insert((deadline_ms, caller));
        self.changed.insert(subscription);
        Ok(())
    }

    pub fn remove(&mut self, caller: CallerId) -> bool {
        let Some(poll) = self.polls.remove(&caller) else { return false };
        self.lines.remove(&(poll.subscription.topic, poll.subscription.group, caller));
        self.deadlines.remove(&(poll.deadline_ms, caller));
        true
    }

    pub fn topic_changed(&mut self, topic: TopicId) {
        self.changed_topics.insert(topic);
    }

    pub fn subscription_changed(&mut self, subscription: SubscriptionId) {
        self.changed.insert(subscription);
    }

    pub fn warmed(&mut self) {
        self.changed.append(&mut self.cold);
    }

    pub fn next_wake_ms(&self) -> Option<u64> {
        let alarm = self.alarms.first().map(|(time_ms, _)| *time_ms);
        self.deadlines.first().map(|(time_ms, _)| *time_ms).into_iter().chain(alarm).min()
    }

    pub fn serve(&mut self, turn: &mut Turn<'_>) {
        while let Some(topic) = self.changed_topics.pop_first() {
            let mut from = 0;
            while let Some(&(_, group, _)) =
                self.lines.range((topic, from, 0)..(topic + 1, 0, 0)).next()
            {
                self.changed.insert(SubscriptionId { group, topic });
                from = group + 1;
            }
        }
        let rung = self.alarms.iter().take_while(|(time_ms, _)| *time_ms <= turn.now_ms);
        self.changed.extend(rung.map(|(_, id)| *id));
        while let Some(id) = self.changed.pop_first() {
            if let Some(time_ms) = self.alarm_of.remove(&id) {
                self.alarms.remove(&(time_ms, id));
            }
            if self.serve_line(id, turn).is_err() {
                self.cold.insert(id);
            }
        }
    }

    fn serve_line(&mut self, id: SubscriptionId, turn: &mut Turn<'_>) -> Result<(), Cold> {
        let line = (id.topic, id.group, 0)..=(id.topic, id.group, CallerId::MAX);
        while let Some(&(_, _, caller)) = self.lines.range(line.clone()).next() {
            let receive = &self.polls[&caller].receive;
            catalog::subscribe(id, receive.start, turn)?;
            if let Some(reply) = leased_to(id, receive, turn) {
                turn.answer(caller, Ok(reply));
                self.remove(caller);
            } else if let Some(handout) = selection::select(id, receive, turn)? {
                turn.log(Record::HandedOut(handout), &[]);
            } else {
                if let Some(&(due_ms, _)) = turn.state.subscriptions[&id].due.first() {
                    self.alarms.insert((due_ms, id));
                    self.alarm_of.insert(id, due_ms);
                }
                break;
            }
        }
        Ok(())
    }

    pub fn expire(&mut self, turn: &mut Turn<'_>) {
        while let Some(&(_, caller)) = self.deadlines.first().filter(|it| it.0 <= turn.now_ms) {
            let poll = self.polls.get_mut(&caller).expect("every deadline is a poll's");
            if self.cold.contains(&poll.subscription) && !poll.extended {
                self.deadlines.pop_first();
                (poll.deadline_ms, poll.extended) = (turn.now_ms + COLD_PATIENCE_MS, true);
                self.deadlines.insert((poll.deadline_ms, caller));
                continue;
            }
            self.remove(caller);
            let result = Ok(Reply::Received(Vec::new()));
            turn.answers.push(Answer { caller, result, release: Release::Now });
        }
    }
}

/// What this receive, or an earlier copy of it, holds.
fn leased_to(id: SubscriptionId, receive: &Receive, turn: &Turn<'_>) -> Option<Reply> {
    let held = turn.state.subscriptions[&id].held_by(receive.request, turn.now_ms);
    let deliveries: Vec<_> = held
        .map(|(slot, open)| Delivery {
            handle: Handle { ticket: open.ticket, slot },
            attempt: open.attempt,
            at: open.at,
            record: Bytes::new(),
        })
        .collect();
    (!deliveries.is_empty()).then_some(Reply::Received(deliveries))
}
