//! What a producer does with a message that is not visible yet: EndTransaction and RecallMessage.

use gimbal_proto::rocketmq::{
    Code, EndTransactionRequest, EndTransactionResponse, RecallMessageRequest,
    RecallMessageResponse, Status, TransactionResolution,
};
use gimbal_proto::v1::{EndTransaction, Recall, Reply, Request};

use super::caller::Caller;
use super::{Response, status};

pub async fn end_transaction(
    caller: Caller,
    request: EndTransactionRequest,
) -> EndTransactionResponse {
    caller.gateway.clients.note_transactional(&caller.client_id);
    let ended = async {
        match decision(caller.topic_name(request.topic.as_ref())?, request)? {
            Some(end) => caller.call(Request::EndTransaction(end)).await.map(drop),
            None => Ok(()),
        }
    };
    EndTransactionResponse::of(caller.status(ended.await.err()))
}

pub async fn recall(caller: Caller, request: RecallMessageRequest) -> RecallMessageResponse {
    let recalled = async {
        let topic = caller.topic_name(request.topic.as_ref())?;
        let recall = Recall { topic, recall_handle: request.recall_handle };
        match caller.call(Request::Recall(recall)).await? {
            Reply::Recalled(recalled) => Ok(recalled.message_id),
            _ => Err(status::unexpected_reply()),
        }
    };
    match recalled.await {
        Ok(message_id) => RecallMessageResponse { status: Some(status::ok()), message_id },
        Err(refusal) => RecallMessageResponse::of(caller.status(Some(refusal))),
    }
}

/// `None` if the producer does not know yet, which is how Go, Python and Rust answer a check.
fn decision(
    topic: String,
    request: EndTransactionRequest,
) -> Result<Option<EndTransaction>, Status> {
    let transaction_id = request.transaction_id;
    if transaction_id.trim().is_empty() {
        let cause = "the transaction id is blank: pass the one that the send returned";
        return Err(Status::new(Code::InvalidTransactionId, cause));
    }
    let commit = match TransactionResolution::try_from(request.resolution) {
        Ok(TransactionResolution::Unspecified) => return Ok(None),
        Ok(resolution) => resolution == TransactionResolution::Commit,
        Err(_) => {
            let cause = "the resolution is unknown: use COMMIT or ROLLBACK";
            return Err(Status::new(Code::BadRequest, cause));
        }
    };
    Ok(Some(EndTransaction { topic, transaction_id, commit, by_operator: false }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_commit_and_rollback_decide() {
        let commits = |id: &str, resolution| {
            let transaction_id = id.into();
            let request =
                EndTransactionRequest { transaction_id, resolution, ..Default::default() };
            decision("orders".into(), request)
                .map(|end| end.map(|it| it.commit))
                .map_err(|status| status.code)
        };
        let wanted = [Ok(None), Ok(Some(true)), Ok(Some(false)), Err(40000)];
        assert_eq!([0, 1, 2, 3].map(|resolution| commits("id", resolution)), wanted);
        assert_eq!(commits(" ", 1), Err(40008));
    }
}
