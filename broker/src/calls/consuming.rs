//! A consumer's calls.

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use gimbal_delivery::{self as delivery, GroupRequest, Handle, Member, mark};
use gimbal_proto::limits::{
    MAX_BATCH_MESSAGES, MAX_INVISIBLE_MS, MAX_RECEIVE_MESSAGES, MAX_TOPICS, MAX_WAIT_MS,
};
use gimbal_proto::v1::{
    self, Ack, Acked, ChangeInvisible, ClusterView, Code, Confirm, DEAD_LETTER_PREFIX, Delivery,
    Empty, Failure, Hold, Nack, Presence, Receive, Received, RefusedHandle, Reply, Sign, Subscribe,
    SubscribedTopics,
};

use super::definitions::{filter_text, start_of};
use super::gathering::{all_or_unknown, gather_some};
use super::handle::Codec;
use super::parts::Part;
use super::spread_receive::SpreadReceive;
use super::stored::Published;
use super::topics::Use;
use super::{Answer, Calls, done, failure_of, names, unexpected_reply};
use crate::Deadline;
use crate::router::{Asked, Router};

const REPORT_WITHIN: Duration = Duration::from_secs(30);

impl Calls {
    pub(super) fn receive(
        self: &Arc<Self>,
        receive: Receive,
        deadline: Deadline,
    ) -> Result<Answer, Failure> {
        let hold = match Hold::try_from(receive.hold) {
            Ok(Hold::Timed) => delivery::Hold::Timed(receive.invisible_ms),
            Ok(Hold::WhileAlive) => delivery::Hold::WhileAlive,
            Ok(Hold::OnceConfirmed) => delivery::Hold::OnceConfirmed(receive.invisible_ms),
            Err(_) => {
                return Err(Failure::new(
                    Code::NotImplemented,
                    "this broker does not know that hold; upgrade it",
                ));
            }
        };
        let Receive {
            topic,
            group,
            max_messages,
            invisible_ms,
            wait_ms,
            attempt_id,
            start,
            client_id,
            filter,
            instance,
            ..
        } = receive;
        check_names(&topic, &group)?;
        if hold != delivery::Hold::WhileAlive {
            check_invisible(invisible_ms, 1..=MAX_INVISIBLE_MS)?;
        }
        if max_messages == 0 {
            return Err(Failure::new(
                Code::BadRequest,
                "a receive asks for no message; ask for 1 or more",
            ));
        }
        let receive = delivery::Receive {
            request: match attempt_id.as_str() {
                "" => fastrand::u64(..),
                _ => mark(&attempt_id) ^ mark(&client_id).rotate_left(1),
            },
            member: member(client_id, filter, start)?,
            max_messages: max_messages.min(MAX_RECEIVE_MESSAGES),
            hold,
            wait_ms: wait_ms.min(MAX_WAIT_MS).into(),
            instance,
        };
        let calls = self.clone();
        self.route(topic, deadline, Use::RECEIVE, move |parts| {
            if let [only] = &parts.all[..] {
                let asked = parts.ask_group(only, &group, GroupRequest::Receive(receive));
                let received = asked.map(move |reply| match reply? {
                    delivery::Reply::Received(leased) => {
                        received(leased, &parts.all[0], &parts.topic, &group, &calls.cluster.view())
                    }
                    _ => Err(unexpected_reply()),
                });
                return Ok(received.boxed());
            }
            let (topic, reclaims) = (parts.topic.clone(), calls.reclaims.clone());
            let lease = SpreadReceive::start(parts, group.clone(), receive, reclaims);
            let received = lease.map(move |lease| match lease? {
                Some((part, leased)) => {
                    received(leased, &part, &topic, &group, &calls.cluster.view())
                }
                None => Ok(Reply::Received(Received::default())),
            });
            Ok(received.boxed())
        })
    }

    pub(super) fn subscribe(
        self: &Arc<Self>,
        subscribe: Subscribe,
        deadline: Deadline,
    ) -> Result<Answer, Failure> {
        let Subscribe { topic, group, client_id, filter } = subscribe;
        check_names(&topic, &group)?;
        let request = GroupRequest::Subscribe(member(client_id, filter, None)?);
        self.route(topic, deadline, Use::CREATING, move |parts| {
            let ask = |it: &Part| (it.router.clone(), parts.ask_group(it, &group, request.clone()));
            Ok(done_by_some(parts.all.iter().map(ask).collect()))
        })
    }

    pub(super) fn presence(
        &self,
        presence: Presence,
        deadline: Deadline,
    ) -> Result<Answer, Failure> {
        let sign = match presence.sign() {
            Sign::Alive => delivery::Sign::Alive,
            Sign::Lost => delivery::Sign::Lost,
            Sign::Closed => delivery::Sign::Closed,
        };
        names::check_client(&presence.client_id)?;
        let client = mark(&presence.client_id);
        let request = match presence.subscribed {
            Some(subscribed) => unsubscribe(client, subscribed)?,
            None => delivery::Request::Presence { client, sign },
        };
        Ok(done_by_some(self.ask_every_master(&request, deadline)))
    }

    pub(super) fn confirm(
        self: &Arc<Self>,
        confirm: Confirm,
        deadline: Deadline,
    ) -> Result<Answer, Failure> {
        let Confirm { topic, group, receipt_handle } = confirm;
        self.act_on_lease(topic, group, receipt_handle, deadline, |handle| {
            GroupRequest::Confirm(handle.ticket)
        })
    }

    pub(super) fn ack(self: &Arc<Self>, ack: Ack, deadline: Deadline) -> Result<Answer, Failure> {
        let Ack { topic, group, receipt_handles } = ack;
        check_names(&topic, &group)?;
        if receipt_handles.len() > MAX_BATCH_MESSAGES {
            let problem =
                format!("an acknowledgement has at most {MAX_BATCH_MESSAGES} handles; split it");
            return Err(Failure::new(Code::RequestTooLarge, problem));
        }
        self.with_parts(topic, deadline, move |parts| {
            let (mut unread, mut acks) = (Vec::from_iter((0..).zip(receipt_handles)), Vec::new());
            for part in &parts.all {
                let codec = Codec::for_receipts(part.replica_group(), &parts.topic, &group);
                let (mut handles, mut indexes) = (Vec::new(), Vec::new());
                unread.retain(|(index, text)| {
                    let Some(handle) = codec.read_receipt_handle(text) else { return true };
                    handles.push(handle);
                    indexes.push(*index);
                    false
                });
                if !handles.is_empty() {
                    let asked = parts.ask_group(part, &group, GroupRequest::Ack(handles));
                    acks.push(asked.map(move |reply| stale_handles(reply?, &indexes)));
                }
            }
            let foreign = |(index, _)| RefusedHandle { index, failure: Some(foreign_handle()) };
            let mut refused: Vec<_> = unread.into_iter().map(foreign).collect();
            let acked = all_or_unknown(acks).map(|stale| {
                refused.extend(stale?.into_iter().flatten());
                refused.sort_by_key(|handle| handle.index);
                Ok(Reply::Acked(Acked { refused }))
            });
            Ok(acked.boxed())
        })
    }

    pub(super) fn nack(
        self: &Arc<Self>,
        nack: Nack,
        deadline: Deadline,
    ) -> Result<Answer, Failure> {
        let Nack { topic, group, receipt_handle, give_up } = nack;
        self.act_on_lease(topic, group, receipt_handle, deadline, move |handle| {
            GroupRequest::Nack { handle, give_up }
        })
    }

    pub(super) fn change_invisible(
        self: &Arc<Self>,
        change: ChangeInvisible,
        deadline: Deadline,
    ) -> Result<Answer, Failure> {
        let ChangeInvisible { topic, group, receipt_handle, invisible_ms } = change;
        check_invisible(invisible_ms, 0..=MAX_INVISIBLE_MS)?;
        self.act_on_lease(topic, group, receipt_handle, deadline, move |handle| {
            GroupRequest::ChangeInvisible { handle, invisible_ms }
        })
    }

    fn act_on_lease(
        self: &Arc<Self>,
        topic: String,
        group: String,
        receipt_handle: String,
        deadline: Deadline,
        request: impl FnOnce(Handle) -> GroupRequest + Send + 'static,
    ) -> Result<Answer, Failure> {
        check_names(&topic, &group)?;
        self.with_parts(topic, deadline, move |parts| {
            let read = |part: &Part| {
                Codec::for_receipts(part.replica_group(), &parts.topic, &group)
                    .read_receipt_handle(&receipt_handle)
            };
            let (index, handle) = parts.find(read).ok_or_else(foreign_handle)?;
            Ok(parts.ask_group(&parts.all[index], &group, request(handle)).map(done).boxed())
        })
    }
}

/// A damaged record holds up no other key. It is left out, the master is told to mend it, and it
/// counts as failed, since its consumer would otherwise hold it without knowing.
fn received(
    leased: Vec<delivery::Delivery>,
    part: &Part,
    topic: &str,
    group: &str,
    view: &ClusterView,
) -> Result<Reply, Failure> {
    let codec = Codec::for_receipts(part.replica_group(), topic, group);
    let (mut deliveries, mut damage) = (Vec::with_capacity(leased.len()), None);
    let mut failed_keys = Vec::new();
    for delivery::Delivery { handle, attempt, key, stored } in leased {
        if failed_keys.contains(&key) {
            continue;
        }
        match Published::read(&stored, part.replica_group(), view) {
            Ok(published) => deliveries.push(Delivery {
                message: published.content,
                receipt_handle: codec.receipt_handle(handle),
                queue: part.numbering.queue(handle.slot.queue),
                offset: part.numbering.offset(handle.slot.offset),
                attempt,
                stored_at_ms: published.stored_ms,
                origin: published.origin.filter(|_| topic.starts_with(DEAD_LETTER_PREFIX)),
            }),
            Err(failure) => {
                damage = Some(failure);
                // The failure takes back those behind it.
                failed_keys.extend((key != 0).then_some(key));
                let request = GroupRequest::Nack { handle, give_up: false };
                let nack =
                    delivery::Request::Group { topic: topic.into(), group: group.into(), request };
                // Both are queued at once, and need no answer.
                for request in [delivery::Request::Suspect(stored.at.position), nack] {
                    drop(part.router.ask(request, Deadline::after(REPORT_WITHIN)));
                }
            }
        }
    }
    damage
        .filter(|_| deliveries.is_empty())
        .map_or(Ok(Reply::Received(Received { deliveries })), Err)
}

/// `indexes` has the place of each of a part's handles in the whole acknowledgement.
fn stale_handles(reply: delivery::Reply, indexes: &[u32]) -> Result<Vec<RefusedHandle>, Failure> {
    let delivery::Reply::Acked(stale) = reply else { return Err(unexpected_reply()) };
    let refused = |own: u32| {
        let index = *indexes.get(own as usize).ok_or_else(unexpected_reply)?;
        Ok(RefusedHandle { index, failure: Some(failure_of(&delivery::Refusal::StaleHandle)) })
    };
    stale.into_iter().map(refused).collect()
}

/// A replica group that is down must not fail a consumer's sign of life. It learns of the consumer
/// from the next receive.
fn done_by_some(asked: Vec<(Router, Asked)>) -> Answer {
    gather_some(asked).map(|gathered| gathered.map(|_| Reply::Done(Empty {}))).boxed()
}

fn unsubscribe(client: u64, subscribed: SubscribedTopics) -> Result<delivery::Request, Failure> {
    let SubscribedTopics { group, mut topics } = subscribed;
    names::check_group(&group)?;
    if topics.len() > MAX_TOPICS {
        let problem = format!("a consumer reads at most {MAX_TOPICS} topics; list fewer");
        return Err(Failure::new(Code::RequestTooLarge, problem));
    }
    // An illegal name is no topic's.
    topics.retain(|topic| names::check_topic(topic).is_ok());
    Ok(delivery::Request::Unsubscribe { group, client, except: topics })
}

fn member(
    client_id: String,
    filter: Option<v1::Filter>,
    start: Option<v1::Start>,
) -> Result<Member, Failure> {
    names::check_client(&client_id)?;
    if client_id.is_empty() {
        return Err(Failure::new(
            Code::BadRequest,
            "a consumer has no client id; give each one of its own",
        ));
    }
    Ok(Member {
        client_id,
        filter: filter_text(filter)?,
        start: start_of(super::definitions::check_start(start)?),
    })
}

fn check_names(topic: &str, group: &str) -> Result<(), Failure> {
    names::check_topic(topic).and(names::check_group(group))
}

fn check_invisible(invisible_ms: u64, allowed: RangeInclusive<u64>) -> Result<(), Failure> {
    if allowed.contains(&invisible_ms) {
        return Ok(());
    }
    let problem =
        format!("the invisible time is {invisible_ms} ms; give {} ms to 12 hours", allowed.start());
    Err(Failure::new(Code::IllegalInvisibleTime, problem))
}

fn foreign_handle() -> Failure {
    Failure::new(
        Code::InvalidReceiptHandle,
        "this receipt handle was not given out for this topic and group; pass a delivery's handle unchanged",
    )
}
