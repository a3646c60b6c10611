use std::collections::{BTreeMap, BTreeSet};

use gimbal_store::record::{ClientKey, Location, Ticket, TopicId, Withheld};

/// The half messages that are neither committed nor rolled back for good.
#[derive(Clone, Default)]
pub(crate) struct Transactions {
    pub pending: BTreeMap<Ticket, Transaction>,
    /// When each is to be checked.
    pub checks: BTreeSet<(Asked, u64, Ticket)>,
    /// When each that has had its last check is exhausted.
    pub endings: BTreeSet<(u64, Ticket)>,
    /// Of their records.
    pub bytes: u64,
    /// None of those times is later.
    latest_ms: u64,
}

#[derive(Clone, Copy)]
pub(crate) struct Transaction {
    pub message: Withheld,
    pub at: Location,
    pub stored_ms: u64,
    pub producer: ClientKey,
    pub by_group: bool,
    pub checks: u32,
    pub stage: Stage,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Stage {
    CheckAt(u64),
    EndsAt(u64),
    Exhausted,
}

/// Who can be asked about a transaction.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Asked {
    ProducersOf(TopicId),
    Group(ClientKey),
}

impl Transaction {
    pub fn asked(&self) -> Asked {
        if self.by_group {
            Asked::Group(self.producer)
        } else {
            Asked::ProducersOf(self.message.topic)
        }
    }
}

impl Transactions {
    pub fn insert(&mut self, transaction: Transaction) {
        let (ticket, asked) = (transaction.message.ticket, transaction.asked());
        match transaction.stage {
            Stage::CheckAt(time_ms) => _ = self.checks.insert((asked, time_ms, ticket)),
            Stage::EndsAt(time_ms) => _ = self.endings.insert((time_ms, ticket)),
            Stage::Exhausted => {}
        }
        if let Stage::CheckAt(time_ms) | Stage::EndsAt(time_ms) = transaction.stage {
            self.latest_ms = self.latest_ms.max(time_ms);
        }
        self.bytes += u64::from(transaction.at.length);
        self.pending.insert(ticket, transaction);
    }

    pub fn remove(&mut self, ticket: Ticket) -> Transaction {
        let transaction = self.pending.remove(&ticket).expect("a transaction is decided once");
        self.bytes -= u64::from(transaction.at.length);
        match transaction.stage {
            Stage::CheckAt(time_ms) => {
                _ = self.checks.remove(&(transaction.asked(), time_ms, ticket))
            }
            Stage::EndsAt(time_ms) => _ = self.endings.remove(&(time_ms, ticket)),
            Stage::Exhausted => {}
        }
        transaction
    }

    pub fn oldest_undecided_ms(&self) -> Option<u64> {
        self.pending.values().find(|it| it.stage != Stage::Exhausted).map(|it| it.stored_ms)
    }

    /// Whether one may still be waiting for its time.
    pub fn are_waiting(&self, now_ms: u64) -> bool {
        self.undecided() > 0 && self.latest_ms > now_ms
    }

    pub fn undecided(&self) -> usize {
        self.checks.len() + self.endings.len()
    }
}
