use gimbal_store::record::{Cause, Record, Slot, TopicId};

use super::catalog;
use crate::state::unpack;
use crate::{Answer, CallerId, Outgoing, Refusal, Release, Reply, Turn};

/// Stores each message that is no repeat, and answers the caller.
pub(super) fn send(
    caller: CallerId,
    topic_name: &str,
    messages: Vec<Outgoing>,
    turn: &mut Turn<'_>,
) -> Result<TopicId, Refusal> {
    let topic = catalog::topic_id(topic_name, turn.state)?;
    let definition = &turn.state.topics.items[topic as usize].definition;
    let (queues, sync_acks, sync_flush) =
        (definition.queues, definition.sync_acks, definition.sync_flush);
    let mut release = Release::Send { sync_acks, sync_flush };
    let mut slots = Vec::with_capacity(messages.len());
    for Outgoing { fingerprint, marks, spread, content } in messages {
        let clock_ms = turn.state.elapsed_ms(turn.now_ms);
        if let Some(outcome) = turn.state.duplicates.find(&fingerprint, clock_ms) {
            release = Release::Committed;
            slots.push(unpack(outcome));
            continue;
        }
        let queue = spread % queues;
        let offset = turn.state.topics.items[topic as usize].ends[usize::from(queue)];
        let slot = Slot { queue, offset };
        let cause = Cause::Sent { fingerprint, early: !(sync_acks && sync_flush) };
        turn.log(Record::Published { topic, slot, marks, stored_ms: turn.now_ms, cause }, &content);
        slots.push(slot);
    }
    turn.answers.push(Answer { caller, result: Ok(Reply::Sent(slots)), release });
    Ok(topic)
}
