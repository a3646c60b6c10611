//! What each call needs of its key.

use gimbal_proto::v1::{
    Ack, ChangeInvisible, Confirm, EndTransaction, Nack, PollChecks, Presence, Publish, Recall,
    Receive, Request, Subscribe,
};
use gimbal_security::Need;

/// The match has no wildcard, so that no new call can be forgotten.
pub fn need(request: &Request) -> Need<'_> {
    match request {
        // A sign reaches only the key's own clients, whose ids begin with it.
        Request::ListBrokers(_) | Request::Presence(_) => Need::AnyKey,

        Request::Send(Publish { topic, .. })
        | Request::Recall(Recall { topic, .. })
        | Request::PollChecks(PollChecks { topic, .. })
        | Request::EndTransaction(EndTransaction { topic, by_operator: false, .. }) => {
            Need::Send(topic)
        }

        Request::Receive(Receive { topic, group, .. })
        | Request::Subscribe(Subscribe { topic, group, .. })
        | Request::Confirm(Confirm { topic, group, .. })
        | Request::Ack(Ack { topic, group, .. })
        | Request::Nack(Nack { topic, group, .. })
        | Request::ChangeInvisible(ChangeInvisible { topic, group, .. }) => {
            Need::Consume { topic, group }
        }

        Request::Status(_) | Request::Usage(_) | Request::Measure(_) => Need::Monitor,

        Request::EndTransaction(EndTransaction { by_operator: true, .. })
        | Request::CreateTopic(_)
        | Request::UpdateTopic(_)
        | Request::DeleteTopic(_)
        | Request::SettleNamespace(_)
        | Request::DescribeTopic(_)
        | Request::CreateGroup(_)
        | Request::UpdateGroup(_)
        | Request::DeleteGroup(_)
        | Request::DescribeGroup(_)
        | Request::ListGroups(_)
        | Request::ListKeys(_)
        | Request::ListHotKeys(_)
        | Request::Unpark(_)
        | Request::ListDeadLetters(_)
        | Request::RemoveDeadLetters(_)
        | Request::ListTransactions(_)
        | Request::CheckAgain(_)
        | Request::Reset(_)
        | Request::Find(_)
        | Request::ListClients(_)
        | Request::Handover(_)
        | Request::ForceElection(_)
        | Request::RemoveBroker(_)
        | Request::AddController(_)
        | Request::RemoveController(_) => Need::Admin,
    }
}

/// The client in whose name the call is made.
pub fn client_id(request: &mut Request) -> Option<&mut String> {
    match request {
        Request::Send(Publish { half, .. }) => half.as_mut().map(|half| &mut half.client_id),
        Request::Receive(Receive { client_id, .. })
        | Request::Subscribe(Subscribe { client_id, .. })
        | Request::Presence(Presence { client_id, .. })
        | Request::PollChecks(PollChecks { client_id, .. }) => Some(client_id),
        _ => None,
    }
}
