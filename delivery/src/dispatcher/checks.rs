//! Check-backs. The node that a producer is attached to polls for them, and reports which arrived.

use std::collections::{BTreeMap, BTreeSet};

use gimbal_store::record::{ClientKey, Record, Ticket};

use super::{Settings, reports};
use crate::reply::Page;
use crate::transactions::{Asked, Stage};
use crate::{CallerId, Refusal, Reply, Turn, Undecided};

const MAX_POLLS: usize = 50_000;
const MAX_CHECKS_PER_POLL: usize = 64;
/// Of one line, and of those that end, in one pass.
const MAX_CONSIDERED: usize = 4096;
const PASS_EVERY_MS: u64 = 50;
/// A check that nobody has reported by then is handed out again.
const REPORT_WITHIN_MS: u64 = 3000;

#[derive(Default)]
pub(super) struct Checks {
    /// First come, first served, so a topic's producers take turns.
    lines: BTreeMap<Asked, BTreeMap<CallerId, ClientKey>>,
    polls: BTreeMap<CallerId, (Asked, u64)>,
    deadlines: BTreeSet<(u64, CallerId)>,
    /// Handed out, and when.
    unreported: BTreeMap<Ticket, u64>,
    last_pass_ms: u64,
    /// Lines that have a new poll.
    fresh: BTreeSet<Asked>,
}

impl Checks {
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
        self.lines.entry(asked).or_default().insert(caller, producer);
        self.polls.insert(caller, (asked, deadline_ms));
        self.deadlines.insert((deadline_ms, caller));
        self.fresh.insert(asked);
        Ok(())
    }

    pub fn remove(&mut self, caller: CallerId) -> bool {
        let Some((asked, deadline_ms)) = self.polls.remove(&caller) else { return false };
        self.deadlines.remove(&(deadline_ms, caller));
        let line = self.lines.get_mut(&asked).expect("every poll is in a line");
        line.remove(&caller);
        if line.is_empty() {
            self.lines.remove(&asked);
        }
        true
    }

    pub fn serve(&mut self, turn: &mut Turn<'_>) {
        let now_ms = turn.now_ms;
        if now_ms.abs_diff(self.last_pass_ms) >= PASS_EVERY_MS {
            self.last_pass_ms = now_ms;
            self.unreported.retain(|_, since_ms| now_ms.abs_diff(*since_ms) < REPORT_WITHIN_MS);
            let ended = turn
                .state
                .transactions
                .endings
                .iter()
                .take_while(|(time_ms, _)| *time_ms <= now_ms);
            for ticket in ended.take(MAX_CONSIDERED).map(|(_, ticket)| *ticket).collect::<Vec<_>>()
            {
                turn.log(Record::ChecksExhausted { ticket }, &[]);
            }
            if !turn.state.transactions.checks.is_empty() {
                self.fresh.extend(self.lines.keys());
            }
        }
        while let Some(asked) = self.fresh.pop_first() {
            for (caller, (_, checks)) in self.share_out(asked, turn) {
                self.remove(caller);
                self.unreported.extend(checks.iter().map(|check| (check.ticket, now_ms)));
                turn.answer(caller, Ok(Reply::Transactions(checks)));
            }
        }
    }

    /// Every other check goes to the producer that sent the message, which is likeliest to know.
    fn share_out(
        &self,
        asked: Asked,
        turn: &Turn<'_>,
    ) -> BTreeMap<CallerId, (Page, Vec<Undecided>)> {
        let mut shares = BTreeMap::new();
        let Some(line) = self.lines.get(&asked) else { return shares };
        let transactions = &turn.state.transactions;
        let due =
            transactions.checks.range((asked, 0, Ticket(0))..(asked, turn.now_ms + 1, Ticket(0)));
        let mut due = due.filter(|(.., ticket)| !self.unreported.contains_key(ticket)).peekable();
        if due.peek().is_none() {
            return shares;
        }
        let callers: BTreeMap<_, _> =
            line.iter().map(|(caller, producer)| (*producer, *caller)).collect();
        for (.., ticket) in due.take(MAX_CONSIDERED) {
            let transaction = &transactions.pending[ticket];
            let sender =
                callers.get(&transaction.producer).filter(|_| transaction.checks.is_multiple_of(2));
            let anyone = line.keys().find(|caller| {
                shares.get(caller).is_none_or(|(page, _): &(Page, _)| !page.is_full())
            });
            let Some(caller) = sender.or(anyone) else { continue };
            let (page, checks) = shares
                .entry(*caller)
                .or_insert_with(|| (Page::new(MAX_CHECKS_PER_POLL), Vec::new()));
            if page.take(transaction.at) {
                checks.push(reports::undecided(transaction, turn.state));
            }
        }
        shares
    }

    pub fn expire(&mut self, turn: &mut Turn<'_>) {
        while let Some(&(_, caller)) = self.deadlines.first().filter(|it| it.0 <= turn.now_ms) {
            self.remove(caller);
            turn.answer(caller, Ok(Reply::Transactions(Vec::new())));
        }
    }
}
