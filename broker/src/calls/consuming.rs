//! A consumer's calls.

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use gimbal_delivery::{self as delivery, GroupRequest, Handle, Member, mark};
use gimbal_proto::limits::{
    MAX_BATCH_MESSAGES, MAX_INVISIBLE_MS, MAX_RECEIVE_MESSAGES, MAX_WAIT_MS,
};
use gimbal_proto::v1::{
    self, Ack, Acked, ChangeInvisible, Code, Confirm, DEAD_LETTER_PREFIX, Delivery, Empty, Failure,
    Hold, Nack, Presence, Receive, Received, RefusedHandle, Reply, Sign, Subscribe,
};
use tokio::time::Instant;

use super::definitions::{filter_text, start_of};
use super::handle::Codec;
use super::stored::Published;
use super::{Answer, Calls, done, names, unexpected_reply};

const REPORT_WITHIN: Duration = Duration::from_secs(30);

impl Calls {
    pub(super) fn receive(
        self: &Arc<Self>,
        receive: Receive,
        deadline: Instant,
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
        codec_for(&topic, &group)?;
        if hold != delivery::Hold::WhileAlive {
            check_invisible(invisible_ms, 1..=MAX_INVISIBLE_MS)?;
        }
        if max_messages == 0 {
            return Err(Failure::new(
                Code::BadRequest,
                "a receive asks for no message; ask for 1 or more",
            ));
        }
        let request = GroupRequest::Receive(delivery::Receive {
            request: match attempt_id.as_str() {
                "" => fastrand::u64(..),
                _ => mark(&attempt_id) ^ mark(&client_id).rotate_left(1),
            },
            member: member(client_id, filter, start)?,
            max_messages: max_messages.min(MAX_RECEIVE_MESSAGES),
            hold,
            wait_ms: wait_ms.min(MAX_WAIT_MS).into(),
            instance,
        });
        let (calls, names) = (self.clone(), (topic.clone(), group.clone()));
        Ok(self.ask_group(topic, group, request, deadline, move |reply| {
            calls.received(reply, &names.0, &names.1)
        }))
    }

    /// A damaged record holds up no other key. It is left out, the master is told to mend it, and it
    /// counts as failed, since its consumer would otherwise hold it without knowing.
    fn received(
        self: &Arc<Self>,
        reply: delivery::Reply,
        topic: &str,
        group: &str,
    ) -> Result<Reply, Failure> {
        let delivery::Reply::Received(leased) = reply else { return Err(unexpected_reply()) };
        let codec = Codec::for_receipts(topic, group);
        let (mut deliveries, mut damage) = (Vec::with_capacity(leased.len()), None);
        let mut failed_keys = Vec::new();
        for delivery::Delivery { handle, attempt, key, stored } in leased {
            if failed_keys.contains(&key) {
                continue;
            }
            match Published::read(&stored) {
                Ok(published) => deliveries.push(Delivery {
                    message: published.content,
                    receipt_handle: codec.receipt_handle(handle),
                    queue: handle.slot.queue.into(),
                    offset: handle.slot.offset,
                    attempt,
                    stored_at_ms: published.stored_ms,
                    origin: published.origin.filter(|_| topic.starts_with(DEAD_LETTER_PREFIX)),
                }),
                Err(failure) => {
                    damage = Some(failure);
                    // The failure takes back those behind it.
                    failed_keys.extend((key != 0).then_some(key));
                    let deadline = Instant::now() + REPORT_WITHIN;
                    // Both are queued at once, and need no answer.
                    drop(self.ask_every_master(
                        delivery::Request::Suspect(stored.at.position),
                        deadline,
                    ));
                    let nack = GroupRequest::Nack { handle, give_up: false };
                    drop(self.ask_group(topic.into(), group.into(), nack, deadline, done));
                }
            }
        }
        damage
            .filter(|_| deliveries.is_empty())
            .map_or(Ok(Reply::Received(Received { deliveries })), Err)
    }

    pub(super) fn subscribe(
        self: &Arc<Self>,
        subscribe: Subscribe,
        deadline: Instant,
    ) -> Result<Answer, Failure> {
        let Subscribe { topic, group, client_id, filter } = subscribe;
        codec_for(&topic, &group)?;
        Ok(self.ask_group(
            topic,
            group,
            GroupRequest::Subscribe(member(client_id, filter, None)?),
            deadline,
            done,
        ))
    }

    pub(super) fn presence(
        &self,
        presence: Presence,
        deadline: Instant,
    ) -> Result<Answer, Failure> {
        let sign = match presence.sign() {
            Sign::Alive => delivery::Sign::Alive,
            Sign::Lost => delivery::Sign::Lost,
            Sign::Closed => delivery::Sign::Closed,
        };
        names::check_client(&presence.client_id)?;
        let request = delivery::Request::Presence { client: mark(&presence.client_id), sign };
        Ok(self
            .ask_every_master(request, deadline)
            .map(|replies| replies.map(|_| Reply::Done(Empty {})))
            .boxed())
    }

    pub(super) fn confirm(
        self: &Arc<Self>,
        confirm: Confirm,
        deadline: Instant,
    ) -> Result<Answer, Failure> {
        let Confirm { topic, group, receipt_handle } = confirm;
        let ticket = read_handle(&topic, &group, &receipt_handle)?.ticket;
        Ok(self.ask_group(topic, group, GroupRequest::Confirm(ticket), deadline, done))
    }

    pub(super) fn ack(self: &Arc<Self>, ack: Ack, deadline: Instant) -> Result<Answer, Failure> {
        let Ack { topic, group, receipt_handles } = ack;
        let codec = codec_for(&topic, &group)?;
        if receipt_handles.len() > MAX_BATCH_MESSAGES {
            let problem =
                format!("an acknowledgement has at most {MAX_BATCH_MESSAGES} handles; split it");
            return Err(Failure::new(Code::RequestTooLarge, problem));
        }
        let (mut handles, mut indexes, mut refused) = (Vec::new(), Vec::new(), Vec::new());
        for (index, text) in (0..).zip(&receipt_handles) {
            match codec.read_receipt_handle(text) {
                Some(handle) => {
                    handles.push(handle);
                    indexes.push(index);
                }
                None => refused.push(RefusedHandle { index, failure: Some(foreign_handle()) }),
            }
        }
        Ok(self.ask_group(topic, group, GroupRequest::Ack(handles), deadline, move |reply| {
            let delivery::Reply::Acked(stale) = reply else { return Err(unexpected_reply()) };
            for index in stale {
                let index = *indexes.get(index as usize).ok_or_else(unexpected_reply)?;
                refused.push(RefusedHandle {
                    index,
                    failure: Some(super::failure_of(&delivery::Refusal::StaleHandle)),
                });
            }
            refused.sort_by_key(|handle| handle.index);
            Ok(Reply::Acked(Acked { refused }))
        }))
    }

    pub(super) fn nack(self: &Arc<Self>, nack: Nack, deadline: Instant) -> Result<Answer, Failure> {
        let Nack { topic, group, receipt_handle, give_up } = nack;
        let handle = read_handle(&topic, &group, &receipt_handle)?;
        Ok(self.ask_group(topic, group, GroupRequest::Nack { handle, give_up }, deadline, done))
    }

    pub(super) fn change_invisible(
        self: &Arc<Self>,
        change: ChangeInvisible,
        deadline: Instant,
    ) -> Result<Answer, Failure> {
        let ChangeInvisible { topic, group, receipt_handle, invisible_ms } = change;
        check_invisible(invisible_ms, 0..=MAX_INVISIBLE_MS)?;
        let handle = read_handle(&topic, &group, &receipt_handle)?;
        Ok(self.ask_group(
            topic,
            group,
            GroupRequest::ChangeInvisible { handle, invisible_ms },
            deadline,
            done,
        ))
    }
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

fn codec_for(topic: &str, group: &str) -> Result<Codec, Failure> {
    names::check_topic(topic)?;
    names::check_group(group)?;
    Ok(Codec::for_receipts(topic, group))
}

fn read_handle(topic: &str, group: &str, text: &str) -> Result<Handle, Failure> {
    codec_for(topic, group)?.read_receipt_handle(text).ok_or_else(foreign_handle)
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
