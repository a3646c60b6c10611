//! Calls about delayed and half messages.

use std::sync::Arc;
use std::time::Duration;

use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use gimbal_delivery::{self as delivery, Decision, TopicRequest, Undecided, mark};
use gimbal_proto::limits::{MAX_BATCH_MESSAGES, MAX_WAIT_MS};
use gimbal_proto::v1::{
    CheckAgain, Code, EndTransaction, Failure, ListTransactions, PollChecks, Recall, Recalled,
    Reply, Transaction, Transactions,
};
use gimbal_store::record::Ticket;
use tokio::time::{Instant, timeout_at};

use super::gathering::{Page, is_passing};
use super::handle::Codec;
use super::parts::{Missing, Part, Parts};
use super::topics::Use;
use super::{Answer, Calls, done, names, stored, unexpected_reply};
use crate::Deadline;

/// Once one part has answered a poll for checks, the others have this long.
const LINGER: Duration = Duration::from_millis(100);

impl Calls {
    pub(super) fn recall(
        self: &Arc<Self>,
        recall: Recall,
        deadline: Deadline,
    ) -> Result<Answer, Failure> {
        let Recall { topic, recall_handle } = recall;
        names::check_topic(&topic)?;
        self.with_parts(topic, deadline, move |parts| {
            let read = |part: &Part| parts.codec(part).read_recall_handle(&recall_handle);
            let (index, (ticket, due_ms, born_ms, message_id)) = parts.find(read).ok_or_else(|| {
                let problem = "this recall handle was not given out for this topic; pass a delayed send's handle unchanged";
                Failure::new(Code::InvalidRecallHandle, problem)
            })?;
            let recalled = Reply::Recalled(Recalled { message_id: message_id.to_owned() });
            let request = TopicRequest::Recall { ticket, due_ms, born_ms };
            Ok(parts.ask_topic(&parts.all[index], request).map(|it| it.and(Ok(recalled))).boxed())
        })
    }

    pub(super) fn end_transaction(
        self: &Arc<Self>,
        end: EndTransaction,
        deadline: Deadline,
    ) -> Result<Answer, Failure> {
        let EndTransaction { topic, transaction_id, commit, by_operator } = end;
        let decision = if commit { Decision::Commit } else { Decision::Rollback };
        self.act_on_transaction(topic, transaction_id, deadline, move |ticket| {
            TopicRequest::EndTransaction { ticket, decision, by_operator }
        })
    }

    pub(super) fn check_again(
        self: &Arc<Self>,
        check: CheckAgain,
        deadline: Deadline,
    ) -> Result<Answer, Failure> {
        self.act_on_transaction(check.topic, check.transaction_id, deadline, |ticket| {
            TopicRequest::CheckAgain { ticket }
        })
    }

    fn act_on_transaction(
        self: &Arc<Self>,
        topic: String,
        transaction_id: String,
        deadline: Deadline,
        request: impl FnOnce(Ticket) -> TopicRequest + Send + 'static,
    ) -> Result<Answer, Failure> {
        names::check_topic(&topic)?;
        self.with_parts(topic, deadline, move |parts| {
            let (index, ticket) = ticket_of(&parts, &transaction_id)?;
            Ok(parts.ask_topic(&parts.all[index], request(ticket)).map(done).boxed())
        })
    }

    pub(super) fn poll_checks(
        self: &Arc<Self>,
        poll: PollChecks,
        deadline: Deadline,
    ) -> Result<Answer, Failure> {
        let PollChecks { topic, client_id, wait_ms, reached } = poll;
        names::check_topic(&topic).and(names::check_client(&client_id))?;
        let (producer, wait_ms) = (mark(&client_id), wait_ms.min(MAX_WAIT_MS).into());
        self.route(topic, deadline, Use::POLL, move |parts| {
            let mut reports = vec![Vec::new(); parts.all.len()];
            // One that cannot be read is of a deleted topic, and its producer would repeat it for ever.
            for check in reached.iter().take(MAX_BATCH_MESSAGES) {
                if let Ok((index, ticket)) = ticket_of(&parts, &check.transaction_id) {
                    reports[index].push((ticket, check.checks));
                }
            }
            let polls = FuturesUnordered::new();
            for (part, reached) in parts.all.iter().zip(reports) {
                let poll = TopicRequest::PollChecks { producer, wait_ms, reached };
                let codec = parts.codec(part);
                polls.push(parts.ask_topic(part, poll).map(move |it| transactions(it?, codec)));
            }
            Ok(first_checks(polls).boxed())
        })
    }

    pub(super) fn list_transactions(
        self: &Arc<Self>,
        list: ListTransactions,
        deadline: Deadline,
    ) -> Result<Answer, Failure> {
        let ListTransactions { topic, after_transaction_id, partial } = list;
        names::check_topic(&topic)?;
        self.with_parts(topic, deadline, move |parts| {
            let (index, after) = match after_transaction_id.as_str() {
                "" => (0, Ticket::default()),
                id => ticket_of(&parts, id)?,
            };
            Ok(read_page(parts, index, after, Missing::new(partial)).boxed())
        })
    }
}

/// A check that is handed to a poll too late, or finds no room, comes again in 3 s at no cost.
async fn first_checks(
    mut polls: FuturesUnordered<impl Future<Output = Result<Vec<Transaction>, Failure>>>,
) -> Result<Reply, Failure> {
    let mut transactions = loop {
        match polls.next().await.expect("a topic has a part") {
            Err(failure) if is_passing(&failure) && !polls.is_empty() => {}
            outcome => break outcome?,
        }
    };
    let until = Instant::now() + LINGER;
    while let Ok(Some(outcome)) = timeout_at(until, polls.next()).await {
        transactions.extend(outcome.unwrap_or_default());
    }
    let mut page = Page::new();
    transactions.retain(|transaction| page.take(&transaction.message));
    Ok(Reply::Transactions(Transactions { transactions, missing: Vec::new() }))
}

async fn read_page(
    parts: Parts,
    mut index: usize,
    mut after: Ticket,
    mut missing: Missing,
) -> Result<Reply, Failure> {
    let (mut page, mut listed) = (Page::new(), Vec::new());
    while let Some(part) = parts.all.get(index).filter(|_| !page.is_full()) {
        let asked = parts.ask_topic(part, TopicRequest::ListTransactions { after });
        let found = match missing.or_reply(&parts, part, asked).await? {
            Some(reply) => transactions(reply, parts.codec(part))?,
            None => Vec::new(),
        };
        // Only an empty page shows that a part has no more.
        (index, after) = match found.last() {
            Some(last) if index + 1 < parts.all.len() => ticket_of(&parts, &last.transaction_id)?,
            _ => (index + 1, Ticket::default()),
        };
        listed.extend(found.into_iter().filter(|transaction| page.take(&transaction.message)));
    }
    Ok(Reply::Transactions(Transactions { transactions: listed, missing: missing.replica_groups }))
}

fn ticket_of(parts: &Parts, transaction_id: &str) -> Result<(usize, Ticket), Failure> {
    parts.find(|part| parts.codec(part).read_transaction_id(transaction_id)).ok_or_else(|| {
        let problem = "this transaction id was not given out for this topic; pass a half message's id unchanged";
        Failure::new(Code::UnknownTransaction, problem)
    })
}

fn transactions(reply: delivery::Reply, codec: Codec) -> Result<Vec<Transaction>, Failure> {
    let delivery::Reply::Transactions(undecided) = reply else { return Err(unexpected_reply()) };
    let transaction = |Undecided { ticket, stored_ms, checks, exhausted, stored, .. }| {
        let (transaction_id, message) =
            (codec.transaction_id(ticket), stored::read(&stored)?.content);
        Ok(Transaction { transaction_id, message, stored_at_ms: stored_ms, checks, exhausted })
    };
    undecided.into_iter().map(transaction).collect()
}
