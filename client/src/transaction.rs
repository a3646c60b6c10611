//! Deciding transactions, as their producer or as an operator.

use std::time::SystemTime;

use gimbal_proto::v1::{self, CheckAgain, EndTransaction, ListTransactions, Reply, Request};

use crate::client::from_unix_ms;
use crate::{Client, Error, Message, Result};

/// A stored message that waits for a decision. Made by
/// [`Producer::send_half`](crate::Producer::send_half).
///
/// The first decision wins: a repeat succeeds, and a contradiction fails as
/// [`AlreadyDecided`](crate::ErrorKind::AlreadyDecided). Dropping this decides nothing; the broker
/// then asks a [checker](crate::Producer::with_checker).
#[derive(Clone, Debug)]
#[must_use = "no consumer sees the message until the transaction is committed"]
pub struct Transaction {
    pub(crate) client: Client,
    pub(crate) topic: String,
    pub(crate) id: String,
    pub(crate) message_id: String,
}

impl Transaction {
    /// The id that checkers and operators see. It is valid on every broker.
    pub fn id(&self) -> &str {
        &self.id
    }

    /// The id that consumers see.
    pub fn message_id(&self) -> &str {
        &self.message_id
    }

    /// Publishes the message.
    pub fn commit(&self) -> impl Future<Output = Result<()>> + Send + use<> {
        self.client.call_for_done(decision(&self.topic, &self.id, true, Decider::Producer))
    }

    /// Discards the message.
    pub fn rollback(&self) -> impl Future<Output = Result<()>> + Send + use<> {
        self.client.call_for_done(decision(&self.topic, &self.id, false, Decider::Producer))
    }
}

/// A transaction that nobody has decided, as a checker or an operator sees it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct PendingTransaction {
    /// See [`Transaction::id`].
    pub id: String,
    /// The message that waits.
    pub message: Message,
    /// When the broker stored it.
    pub stored_at: SystemTime,
    /// The checks so far that reached a producer.
    pub checks: u32,
    /// It ran out of checks, and counts as rolled back unless an operator steps in.
    pub exhausted: bool,
}

/// Part of a topic's transactions.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct TransactionPage {
    /// Empty after the last page.
    pub transactions: Vec<PendingTransaction>,
    /// Replica groups that this page has [done without](crate::ClientBuilder::with_partial_lists).
    pub missing: Vec<String>,
}

impl TransactionPage {
    fn in_reply(reply: Reply) -> Result<Self> {
        let Reply::Transactions(list) = reply else { return Err(Error::unreadable_answer()) };
        let transactions = list.transactions.into_iter().map(PendingTransaction::from_wire);
        Ok(Self { transactions: transactions.collect::<Result<_>>()?, missing: list.missing })
    }
}

impl PendingTransaction {
    pub(crate) fn all_in(reply: Reply) -> Result<Vec<Self>> {
        Ok(TransactionPage::in_reply(reply)?.transactions)
    }

    fn from_wire(transaction: v1::Transaction) -> Result<Self> {
        Ok(Self {
            id: transaction.transaction_id,
            message: Message::decode(transaction.message)?,
            stored_at: from_unix_ms(transaction.stored_at_ms),
            checks: transaction.checks,
            exhausted: transaction.exhausted,
        })
    }
}

impl Client {
    /// Up to 1,000 of a topic's undecided and exhausted transactions, the oldest first. For the
    /// next page, pass the last one's id as `after`; the list is empty after the last page.
    pub async fn transactions(
        &self,
        topic: &str,
        after: Option<&str>,
    ) -> Result<Vec<PendingTransaction>> {
        Ok(self.list_transactions(topic, after, false).await?.transactions)
    }

    /// As [`transactions`](Self::transactions), for a client that takes
    /// [partial lists](crate::ClientBuilder::with_partial_lists).
    pub async fn transaction_page(
        &self,
        topic: &str,
        after: Option<&str>,
    ) -> Result<TransactionPage> {
        self.list_transactions(topic, after, self.takes_partial_lists()).await
    }

    async fn list_transactions(
        &self,
        topic: &str,
        after: Option<&str>,
        partial: bool,
    ) -> Result<TransactionPage> {
        let after_transaction_id = after.unwrap_or_default().to_owned();
        let list = ListTransactions { topic: topic.to_owned(), after_transaction_id, partial };
        TransactionPage::in_reply(self.call(Request::ListTransactions(list)).await?)
    }

    /// Has a producer asked about a transaction now, with a fresh count of checks.
    pub async fn check_transaction(&self, topic: &str, id: &str) -> Result<()> {
        let check = CheckAgain { topic: topic.to_owned(), transaction_id: id.to_owned() };
        self.call_for_done(Request::CheckAgain(check)).await
    }

    /// Commits as an operator, who may do so even after the transaction ran out of checks.
    pub async fn commit_transaction(&self, topic: &str, id: &str) -> Result<()> {
        self.call_for_done(decision(topic, id, true, Decider::Operator)).await
    }

    /// Rolls back as an operator.
    pub async fn rollback_transaction(&self, topic: &str, id: &str) -> Result<()> {
        self.call_for_done(decision(topic, id, false, Decider::Operator)).await
    }
}

#[derive(PartialEq)]
pub(crate) enum Decider {
    Producer,
    Operator,
}

pub(crate) fn decision(topic: &str, id: &str, commit: bool, decider: Decider) -> Request {
    Request::EndTransaction(EndTransaction {
        topic: topic.to_owned(),
        transaction_id: id.to_owned(),
        commit,
        by_operator: decider == Decider::Operator,
    })
}
