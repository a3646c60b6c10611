//! Calls about delayed and half messages.

use std::sync::Arc;

use gimbal_delivery::{self as delivery, Decision, TopicRequest, Undecided, mark};
use gimbal_proto::limits::{MAX_BATCH_MESSAGES, MAX_WAIT_MS};
use gimbal_proto::v1::{
    CheckAgain, Code, EndTransaction, Failure, ListTransactions, PollChecks, Recall, Recalled,
    Reply, Transaction, Transactions,
};
use gimbal_store::record::Ticket;
use tokio::time::Instant;

use super::handle::Codec;
use super::{Answer, Calls, done, names, stored, unexpected_reply};

impl Calls {
    pub(super) fn recall(
        self: &Arc<Self>,
        recall: Recall,
        deadline: Instant,
    ) -> Result<Answer, Failure> {
        let Recall { topic, recall_handle } = recall;
        let (ticket, due_ms, born_ms, message_id) = codec_for(&topic)?.read_recall_handle(&recall_handle).ok_or_else(|| {
            let problem = "this recall handle was not given out for this topic; pass a delayed send's handle unchanged";
            Failure::new(Code::InvalidRecallHandle, problem)
        })?;
        let recalled = Reply::Recalled(Recalled { message_id: message_id.to_owned() });
        Ok(self.ask_topic(
            topic,
            TopicRequest::Recall { ticket, due_ms, born_ms },
            deadline,
            |_| Ok(recalled),
        ))
    }

    pub(super) fn end_transaction(
        self: &Arc<Self>,
        end: EndTransaction,
        deadline: Instant,
    ) -> Result<Answer, Failure> {
        let EndTransaction { topic, transaction_id, commit, by_operator } = end;
        let ticket = ticket_of(codec_for(&topic)?, &transaction_id)?;
        let decision = if commit { Decision::Commit } else { Decision::Rollback };
        Ok(self.ask_topic(
            topic,
            TopicRequest::EndTransaction { ticket, decision, by_operator },
            deadline,
            done,
        ))
    }

    pub(super) fn poll_checks(
        self: &Arc<Self>,
        poll: PollChecks,
        deadline: Instant,
    ) -> Result<Answer, Failure> {
        let PollChecks { topic, client_id, wait_ms, reached } = poll;
        let codec = codec_for(&topic)?;
        names::check_client(&client_id)?;
        let reached = reached.iter().take(MAX_BATCH_MESSAGES);
        let request = TopicRequest::PollChecks {
            producer: mark(&client_id),
            wait_ms: wait_ms.min(MAX_WAIT_MS).into(),
            reached: reached
                .map(|it| Ok((ticket_of(codec, &it.transaction_id)?, it.checks)))
                .collect::<Result<_, _>>()?,
        };
        Ok(self.ask_topic(topic, request, deadline, move |reply| transactions(reply, codec)))
    }

    pub(super) fn list_transactions(
        self: &Arc<Self>,
        list: ListTransactions,
        deadline: Instant,
    ) -> Result<Answer, Failure> {
        let codec = codec_for(&list.topic)?;
        let after = match list.after_transaction_id.as_str() {
            "" => Ticket::default(),
            id => ticket_of(codec, id)?,
        };
        Ok(self.ask_topic(
            list.topic,
            TopicRequest::ListTransactions { after },
            deadline,
            move |reply| transactions(reply, codec),
        ))
    }

    pub(super) fn check_again(
        self: &Arc<Self>,
        check: CheckAgain,
        deadline: Instant,
    ) -> Result<Answer, Failure> {
        let ticket = ticket_of(codec_for(&check.topic)?, &check.transaction_id)?;
        Ok(self.ask_topic(check.topic, TopicRequest::CheckAgain { ticket }, deadline, done))
    }
}

fn codec_for(topic: &str) -> Result<Codec, Failure> {
    names::check_topic(topic).map(|()| Codec::for_topic(topic))
}

fn ticket_of(codec: Codec, transaction_id: &str) -> Result<Ticket, Failure> {
    codec.read_transaction_id(transaction_id).ok_or_else(|| {
        let problem = "this transaction id was not given out for this topic; pass a half message's id unchanged";
        Failure::new(Code::UnknownTransaction, problem)
    })
}

fn transactions(reply: delivery::Reply, codec: Codec) -> Result<Reply, Failure> {
    let delivery::Reply::Transactions(undecided) = reply else { return Err(unexpected_reply()) };
    let transaction = |Undecided { ticket, stored_ms, checks, exhausted, stored }| {
        let (transaction_id, message) =
            (codec.transaction_id(ticket), stored::read(&stored)?.content);
        Ok(Transaction { transaction_id, message, stored_at_ms: stored_ms, checks, exhausted })
    };
    let transactions = undecided.into_iter().map(transaction).collect::<Result<_, Failure>>()?;
    Ok(Reply::Transactions(Transactions { transactions }))
}
