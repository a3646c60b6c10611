//! Check-backs. The node that a producer is attached to polls for them, and reports which arrived.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use gimbal_store::record::{ClientKey, Record, Ticket};

use super::agenda::Agenda;
use super::patrol::Patrol;
use super::{Settings, reports};
use crate::reply::Page;
use crate::transactions::{Asked, Stage};
use crate::{CallerId, Refusal, Reply, Turn, Undecided, effort};

const MAX_POLLS: usize = 50_000;
const MAX_CHECKS_PER_POLL: usize = 64;
/// Of one line in one go, and with those that are handed out and not reported yet.
const MAX_CONSIDERED: usize = 2048;
const MAX_PASSED: usize = 8192;
const PASS_EVERY_MS: u64 = 50;
/// A check that nobody has reported by then is handed out again.
const REPORT_WITHIN_MS: u64 = 3000;

pub(super) struct Checks {
    /// First come, first served, so a topic's producers take turns.
    lines: BTreeSet<(Asked, CallerId)>,
    by_producer: BTreeSet<(Asked, ClientKey, CallerId)>,
    /// Each with its deadline.
    polls: BTreeMap<CallerId, (Asked, ClientKey, u64)>,
    deadlines: BTreeSet<(u64, CallerId)>,
    /// Handed out, and when.
    unreported: BTreeMap<Ticket, u64>,
    handed_out: VecDeque<(u64, Ticket)>,
    patrol: Patrol<Asked>,
    /// Lines that have a new poll, or may have a check that is due.
    fresh: Agenda<Asked>,
}

impl Checks {
    pub fn new(now_ms: u64) -> Self {
        Self {
            lines: BTreeSet::new(),
            by_producer: BTreeSet::new(),
            polls: BTreeMap::new(),
            deadlines: BTreeSet::new(),
            unreported: BTreeMap::new(),
            handed_out: VecDeque::new(),
            patrol: Patrol::new(PASS_EVERY_MS, now_ms),
            fresh: Agenda::default(),
        }
    }

    pub fn count(
        &mut self,
        asked: Asked,
        reached: &[(Ticket, u32)],
        settings: &Settings,
        turn: &mut Turn<'_>,
    ) {
        for &(ticket, checks) in reached {
            let transaction = turn.state.transactions.pending.get(&ticket);
            if transaction
                .filter(|it| it.asked() == asked)
                .is_some_and(|it| it.checks == checks && matches!(it.stage, Stage::CheckAt(_)))
            {
                let (checks, next_ms) = (checks + 1, turn.now_ms + settings.check_interval_ms);
                turn.log(
                    Record::Checked {
                        ticket,
                        checks,
                        next_ms,
                        last: checks >= settings.max_checks,
                    },
                    &[],
                );
                self.unreported.remove(&ticket);
            }
        }
    }

    pub fn wait(
        &mut self,
        caller: CallerId,
        asked: Asked,
        producer: ClientKey,
        deadline_ms: u64,
    ) -> Result<(), Refusal> {
        if self.polls.len() >= MAX_POLLS {
            return Err(Refusal::limit(MAX_POLLS, "producers waiting for check-backs"));
        }
        self.lines.insert((asked, caller));
        self.by_producer.insert((asked, producer, caller));
        self.polls.insert(caller, (asked, producer, deadline_ms));
        self.deadlines.insert((deadline_ms, caller));
        self.fresh.push(asked);
        Ok(())
    }

    pub fn remove(&mut self, caller: CallerId) -> bool {
        let Some((asked, producer, deadline_ms)) = self.polls.remove(&caller) else { return false };
        self.deadlines.remove(&(deadline_ms, caller));
        self.by_producer.remove(&(asked, producer, caller));
        self.lines.remove(&(asked, caller))
    }

    /// Says whether it has finished.
    pub fn serve(&mut self, turn: &mut Turn<'_>) -> bool {
        let now_ms = turn.now_ms;
        turn.begin_slice();
        let mut is_done = self.end_the_overdue(turn);
        turn.begin_slice();
        self.patrol.advance(now_ms);
        while !turn.is_tired()
            && let Some(from) = self.patrol.next.take()
        {
            turn.spend(2 * effort::LOOKUP);
            // It leaps between those that are waited for and those that have a check to come.
            let Some(&(waiting, _)) = self.lines.range((from, 0)..).next() else { break };
            let first = turn.state.transactions.checks.get_next(&(waiting, 0, Ticket(0)));
            let Some(&(asked, due_ms, _)) = first else { break };
            if asked == waiting && due_ms <= now_ms {
                self.fresh.push(asked);
            }
            self.patrol.next = if asked == waiting { asked.next() } else { Some(asked) };
        }
        is_done &= self.patrol.next.is_none();
        turn.begin_slice();
        while !turn.is_tired()
            && let Some(asked) = self.fresh.pop()
        {
            turn.spend(effort::LOOKUP);
            for (caller, (_, checks)) in self.share_out(asked, turn) {
                self.remove(caller);
                self.unreported.extend(checks.iter().map(|check| (check.ticket, now_ms)));
                self.handed_out.extend(checks.iter().map(|check| (now_ms, check.ticket)));
                turn.answer(caller, Ok(Reply::Transactions(checks)));
            }
        }
        is_done && self.fresh.is_empty()
    }

    /// Those that nobody has reported, and those whose last check has had its time.
    fn end_the_overdue(&mut self, turn: &mut Turn<'_>) -> bool {
        let now_ms = turn.now_ms;
        while !turn.is_tired() {
            let is_overdue = |(since_ms, _): &mut (u64, _)| now_ms >= *since_ms + REPORT_WITHIN_MS;
            if let Some((since_ms, ticket)) = self.handed_out.pop_front_if(is_overdue) {
                turn.spend(effort::LOOKUP);
                if self.unreported.get(&ticket) == Some(&since_ms) {
                    self.unreported.remove(&ticket);
                }
                continue;
            }
            let ending = turn.state.transactions.endings.get_min();
            let Some(&(_, ticket)) = ending.filter(|it| it.0 <= now_ms) else { return true };
            turn.log(Record::ChecksExhausted { ticket }, &[]);
        }
        false
    }

    /// Every other check goes to the producer that sent the message, which is likeliest to know.
    fn share_out(
        &self,
        asked: Asked,
        turn: &Turn<'_>,
    ) -> BTreeMap<CallerId, (Page, Vec<Undecided>)> {
        let mut shares = BTreeMap::new();
        let mut line = self.lines.range((asked, 0)..=(asked, CallerId::MAX)).peekable();
        let transactions = &turn.state.transactions;
        let due =
            transactions.checks.range((asked, 0, Ticket(0))..(asked, turn.now_ms + 1, Ticket(0)));
        let due = due.take(MAX_PASSED).inspect(|_| turn.spend(effort::LOOKUP));
        for (.., ticket) in
            due.filter(|it| !self.unreported.contains_key(&it.2)).take(MAX_CONSIDERED)
        {
            let is_full = |(_, caller): &&(Asked, CallerId)| {
                shares.get(caller).is_some_and(|(page, _): &(Page, _)| page.is_full())
            };
            while line.next_if(is_full).is_some() {}
            let Some((_, anyone)) = line.peek() else { break };
            turn.spend(effort::CHANGE);
            let transaction = &transactions.pending[ticket];
            let producer = transaction.producer;
            let sender = self
                .by_producer
                .range((asked, producer, 0)..=(asked, producer, CallerId::MAX))
                .next_back()
                .filter(|_| transaction.checks.is_multiple_of(2));
            let caller = sender.map_or(anyone, |(.., caller)| caller);
            let (page, checks) = shares
                .entry(*caller)
                .or_insert_with(|| (Page::new(MAX_CHECKS_PER_POLL), Vec::new()));
            if page.take(transaction.at) {
                let spot = Some(turn.journal.spot(transaction.at));
                checks
                    .push(crate::Undecided { spot, ..reports::undecided(transaction, turn.state) });
            }
        }
        shares
    }

    /// Says whether it has finished.
    pub fn expire(&mut self, turn: &mut Turn<'_>) -> bool {
        while let Some(&(_, caller)) = self.deadlines.first().filter(|it| it.0 <= turn.now_ms) {
            if turn.is_tired() {
                return false;
            }
            self.remove(caller);
            turn.answer(caller, Ok(Reply::Transactions(Vec::new())));
        }
        true
    }
}
