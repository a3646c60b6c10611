//! What a consumer does with a receipt handle.

use gimbal_store::record::{Record, SubscriptionId};

use super::catalog;
use super::polls::Polls;
use crate::subscription::Standing;
use crate::{Handle, Refusal, Reply, State, Turn};

/// A repeat succeeds, since its first answer may have been lost in a failover.
pub(super) fn acknowledge(
    topic: &str,
    group: &str,
    handles: &[Handle],
    turn: &mut Turn<'_>,
    polls: &mut Polls,
) -> Result<Reply, Refusal> {
    let Some(subscription) = find(topic, group, turn.state)? else {
        return Ok(Reply::Acked((0..handles.len() as u32).collect()));
    };
    let (mut slots, mut refused) = (Vec::with_capacity(handles.len()), Vec::new());
    for (index, handle) in (0..).zip(handles) {
        match standing(subscription, *handle, turn.state) {
            Standing::Current => slots.push(handle.slot),
            Standing::Settled => {}
            Standing::Stale => refused.push(index),
        }
    }
    if !slots.is_empty() {
        turn.log(Record::Acknowledged { subscription, slots }, &[]);
        polls.subscription_changed(subscription);
    }
    Ok(Reply::Acked(refused))
}

pub(super) fn change(
    topic: &str,
    group: &str,
    handle: Handle,
    invisible_ms: u64,
    turn: &mut Turn<'_>,
    polls: &mut Polls,
) -> Result<Reply, Refusal> {
    let subscription = find(topic, group, turn.state)?
        .filter(|id| standing(*id, handle, turn.state) == Standing::Current)
        .ok_or(Refusal::StaleHandle)?;
    let until_ms = turn.now_ms + invisible_ms;
    turn.log(Record::LeaseChanged { subscription, slot: handle.slot, until_ms }, &[]);
    polls.subscription_changed(subscription);
    Ok(Reply::Done)
}

fn find(topic: &str, group: &str, state: &State) -> Result<Option<SubscriptionId>, Refusal> {
    let topic = catalog::topic_id(topic, state)?;
    let id = state.groups.ids.get(group).map(|&group| SubscriptionId { group, topic });
    Ok(id.filter(|id| state.subscriptions.contains_key(id)))
}

fn standing(id: SubscriptionId, handle: Handle, state: &State) -> Standing {
    if handle.ticket > state.last_ticket {
        return Standing::Stale;
    }
    state.subscriptions[&id].standing(handle)
}
