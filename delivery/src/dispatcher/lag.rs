//! How far a group is behind in a topic, and why.

use gimbal_store::Cold;
use gimbal_store::record::{Slot, SubscriptionId};

use crate::journal::every;
use crate::subscription::{Open, Phase, Subscription};
use crate::{LagCause, RETRY_PREFIX, State, SubscriptionReport, Turn};

/// Without its members.
pub(super) fn report(id: SubscriptionId, turn: &Turn<'_>) -> Result<SubscriptionReport, Cold> {
    let (topic, subscription) = (&turn.state.topics[id.topic], &*turn.state.subscriptions[&id]);
    let Subscription { cursors, keys, .. } = subscription;
    let unread = topic.ends.iter().zip(cursors).map(|(end, cursor)| end - cursor);
    let mut report = SubscriptionReport {
        group: turn.state.groups[id.group].definition.name.clone(),
        topic: topic.definition.name.clone(),
        backlog: unread.chain(keys.by_id.values().map(|key| key.backlog)).sum(),
        parked_keys: subscription.parked,
        oldest: oldest(id, turn)?,
        counts: subscription.counts,
        member_count: member_count(id, turn.state),
        ..SubscriptionReport::default()
    };
    for open in subscription.open.values() {
        match cause_of(open, subscription) {
            LagCause::InFlight => report.in_flight += 1,
            LagCause::Retrying => report.retrying += 1,
            LagCause::SetAside => report.set_aside += 1,
            LagCause::Parked => {}
            LagCause::Behind | LagCause::NoConsumer => report.backlog += 1,
        }
    }
    Ok(report)
}

fn member_count(id: SubscriptionId, state: &State) -> u32 {
    let topic = &state.topics[id.topic].definition.name;
    let classic =
        state.crews.get(&id.group).map_or(0, |crew| match topic.starts_with(RETRY_PREFIX) {
            true => crew.members.len(),
            false => crew.readers_of(topic).count(),
        });
    (state.subscriptions[&id].members.clients.len() + classic) as u32
}

fn cause_of(open: &Open, Subscription { members, .. }: &Subscription) -> LagCause {
    let has_rival = members.filters.len() > 1 && members.filters.contains_key(&open.filter);
    match open.phase {
        Phase::Leased { until_ms: 1.., .. } => LagCause::InFlight,
        Phase::Parked { .. } => LagCause::Parked,
        _ if open.attempt > 0 => LagCause::Retrying,
        _ if has_rival => LagCause::SetAside,
        _ => LagCause::Behind,
    }
}

/// Each queue's oldest offset that is not settled.
pub(super) fn first_unsettled(subscription: &Subscription) -> Vec<u64> {
    let mut offsets = subscription.cursors.clone();
    for (queue, offset) in (0..).zip(&mut offsets) {
        let in_queue = Slot { queue, offset: 0 }..Slot { queue, offset: *offset };
        *offset = subscription.open.range(in_queue).next().map_or(*offset, |(it, _)| it.offset);
    }
    for key @ (_, queue) in subscription.keys.ready.values() {
        let offset = &mut offsets[usize::from(*queue)];
        *offset = subscription.keys.by_id[key].next.min(*offset);
    }
    offsets
}

fn oldest(id: SubscriptionId, turn: &Turn<'_>) -> Result<Option<(u64, LagCause)>, Cold> {
    let (topic, subscription) = (&turn.state.topics[id.topic], &*turn.state.subscriptions[&id]);
    let slots =
        (0..).zip(first_unsettled(subscription)).map(|(queue, offset)| Slot { queue, offset });
    let stored = |slot: Slot| {
        let (start, end) =
            (topic.starts[usize::from(slot.queue)], topic.ends[usize::from(slot.queue)]);
        // A redriven letter may have outlived its first place.
        let retained = Slot { offset: slot.offset.max(start), ..slot };
        let stored_ms = (retained.offset < end).then(|| turn.entry(id.topic, retained));
        Some(stored_ms?.map(|entry| (entry.stored_ms, slot)))
    };
    let Some((stored_ms, slot)) = every(slots.filter_map(stored))?.into_iter().min() else {
        return Ok(None);
    };
    let cause =
        subscription.open.get(&slot).map_or(LagCause::Behind, |it| cause_of(it, subscription));
    let is_deserted = member_count(id, turn.state) == 0 && cause != LagCause::Parked;
    Ok(Some((stored_ms, if is_deserted { LagCause::NoConsumer } else { cause })))
}
