//! Chooses the messages of one receive.

use std::collections::BTreeMap;

use gimbal_store::Cold;
use gimbal_store::record::{Handout, Leased, QueueId, Slot, SubscriptionId};

use crate::{Receive, Turn};

/// A group with this many unacknowledged messages of a topic gets no new ones.
const MAX_OPEN: usize = 250_000;
/// Below the 4 MiB that some clients accept in a reply. A larger message goes alone.
const MAX_RECEIVE_BYTES: u64 = 3 << 20;

struct Basket {
    messages: Vec<Leased>,
    max_messages: usize,
    bytes: u64,
}

/// Returned messages first, then new ones in the order in which they were stored. `None` if
/// there are neither.
pub(super) fn select(
    id: SubscriptionId,
    receive: &Receive,
    turn: &Turn<'_>,
) -> Result<Option<Handout>, Cold> {
    let subscription = &turn.state.subscriptions[&id];
    let max_messages = receive.max_messages as usize;
    let mut basket = Basket { messages: Vec::new(), max_messages, bytes: 0 };
    for (_, slot) in subscription.due.iter().take_while(|(due_ms, _)| *due_ms <= turn.now_ms) {
        if !basket.add(Leased { slot: *slot, at: subscription.open[slot].at }) {
            break;
        }
    }
    let mut cursors = BTreeMap::new();
    if subscription.open.len() < MAX_OPEN
        && add_new(id, turn, &mut basket, &mut cursors).is_err()
        && basket.messages.is_empty()
    {
        return Err(Cold);
    }
    Ok((!basket.messages.is_empty()).then(|| Handout {
        subscription: id,
        ticket: turn.state.last_ticket.next(),
        request: receive.request,
        until_ms: turn.now_ms + receive.invisible_ms.max(1),
        cursors: cursors.into_iter().map(|(queue, offset)| Slot { queue, offset }).collect(),
        messages: basket.messages,
    }))
}

/// Merges the queues by position, which is fair to each and reads the log front to back.
fn add_new(
    id: SubscriptionId,
    turn: &Turn<'_>,
    basket: &mut Basket,
    cursors: &mut BTreeMap<u16, u64>,
) -> Result<(), Cold> {
    let ends = &turn.state.topics.items[id.topic as usize].ends;
    let head = |slot: Slot| {
        if slot.offset == ends[usize::from(slot.queue)] {
            return Ok(None);
        }
        let entries =
            turn.journal.entries(QueueId { topic: id.topic, queue: slot.queue }, slot.offset)?;
        let entry = entries.iter().next().expect("the index holds every published message");
        Ok(Some((entry.at.position, Leased { slot, at: entry.at })))
    };
    let mut heads = BTreeMap::new();
    for (queue, &offset) in (0..).zip(&turn.state.subscriptions[&id].cursors) {
        heads.extend(head(Slot { queue, offset })?);
    }
    while let Some((_, message)) = heads.pop_first().filter(|(_, message)| basket.add(*message)) {
        let next = Slot { offset: message.slot.offset + 1, ..message.slot };
        cursors.insert(next.queue, next.offset);
        heads.extend(head(next)?);
    }
    Ok(())
}

impl Basket {
    /// Says whether there was room.
    fn add(&mut self, message: Leased) -> bool {
        let bytes = self.bytes + u64::from(message.at.length);
        let fits = self.messages.is_empty()
            || self.messages.len() < self.max_messages && bytes <= MAX_RECEIVE_BYTES;
        if fits {
            self.messages.push(message);
            self.bytes = bytes;
        }
        fits
    }
}
