//! The transactions of a classic producer group.

use bytes::Bytes;
use futures_util::FutureExt;
use gimbal_delivery::{self as delivery, Undecided, mark};
use gimbal_proto::v1::ClusterView;
use gimbal_store::record::Ticket;

use super::{Classic, Outcome};
use crate::Deadline;
use crate::calls::handle::Codec;
use crate::calls::locator::Locator;
use crate::calls::{stored, unexpected_reply};

/// A question for a producer. Its answer gives back `classic_offset` and `ticket`.
pub struct Check {
    pub topic: String,
    /// An encoded `gimbal.v1.Message`.
    pub message: Bytes,
    pub classic_offset: u64,
    pub ticket: u64,
    /// The message's own, for its offset id.
    pub record_offset: u64,
    pub stored_at_ms: u64,
    /// Those that have reached a producer so far.
    pub checks: u32,
}

impl Classic {
    /// Waits for one log's undecided transactions. `reached` has the ticket and the count of each
    /// check of the last poll that got to the producer.
    pub fn poll_checks(
        &self,
        replica_group: String,
        producer_group: &str,
        reached: &[(u64, u32)],
        wait_ms: u64,
        deadline: Deadline,
    ) -> Outcome<Vec<Check>> {
        let reached = reached.iter().map(|&(ticket, checks)| (Ticket(ticket), checks)).collect();
        let producer_group = mark(producer_group);
        let request = delivery::Request::PollGroupChecks { producer_group, wait_ms, reached };
        let cluster = self.0.cluster.clone();
        Box::pin(self.0.ask_master(&replica_group, request, deadline).map(move |reply| {
            let delivery::Reply::Transactions(due) = reply? else { return Err(unexpected_reply()) };
            let view = cluster.view();
            Ok(due.into_iter().filter_map(|it| check(it, &replica_group, &view)).collect())
        }))
    }

    /// The topic, and the transaction's id in `gimbal.v1`.
    pub fn transaction(&self, classic_offset: u64, ticket: u64) -> Option<(String, String)> {
        let Locator::Withheld { topic_created, part } = Locator::decode(classic_offset) else {
            return None;
        };
        let view = self.0.cluster.view();
        let topic = view.topics.iter().find(|topic| topic.created == topic_created)?;
        let codec = Codec::for_topic(topic.replica_groups.get(part as usize)?, topic.first_name());
        Some((topic.name.clone(), codec.transaction_id(Ticket(ticket))))
    }
}

/// One that is left out comes again, and costs no check.
fn check(undecided: Undecided, replica_group: &str, view: &ClusterView) -> Option<Check> {
    let Undecided { topic: name, ticket, stored_ms, checks, stored, spot, .. } = undecided;
    let topic = view.topic(&name)?;
    let part = topic.replica_groups.iter().position(|it| it == replica_group)? as u32;
    Some(Check {
        topic: name,
        message: stored::read(&stored).ok()?.content,
        classic_offset: Locator::Withheld { topic_created: topic.created, part }.encode(),
        ticket: ticket.0,
        record_offset: Locator::of_record(view, replica_group, spot?).encode(),
        stored_at_ms: stored_ms,
        checks,
    })
}
