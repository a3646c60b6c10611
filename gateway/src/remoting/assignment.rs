//! The queues of a consumer that leaves the rebalancing to its broker. It gets those that it would have
//! picked itself, and pulls from them.

use gimbal_broker::classic::Queue;
use serde::Deserialize;
use serde_json::json;

use super::call::{Call, Refusal, Started, later, success};
use super::codes::result;
use super::groups::{self, NamedQueue};
use super::quirks::HOLD;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Question {
    topic: String,
    consumer_group: String,
    client_id: String,
    strategy_name: String,
    message_model: String,
}

pub fn assign(call: Call) -> Started {
    let Question { topic, consumer_group, client_id, strategy_name, message_model } =
        call.json()?;
    call.check_consumer(&topic, &consumer_group)?;
    let share = match strategy_name.as_str() {
        "AVG" => in_blocks,
        "AVG_BY_CIRCLE" => in_turn,
        _ => {
            let cause =
                "a broker knows the strategies AVG and AVG_BY_CIRCLE; rebalance in the client";
            return Err(Refusal::new(result::NOT_SUPPORTED, cause));
        }
    };
    let members = groups::members(&call, consumer_group)?;
    let count = call.classic.queue_count(topic.clone(), call.deadline(HOLD));
    later(async move {
        let (mut members, count) = (members.await?, count.await?);
        members.sort_unstable();
        let numbers = match members.iter().position(|id| *id == client_id) {
            _ if message_model == "BROADCASTING" => Vec::from_iter(0..count),
            Some(place) => share(place as u32, members.len() as u32, count),
            None => Vec::new(),
        };
        let assignments = numbers.into_iter().map(|number| {
            let queue = NamedQueue::new(Queue { topic: topic.clone(), number });
            json!({"messageQueue": queue, "mode": "PULL"})
        });
        Ok(success().with_body(json!({"messageQueueAssignments": Vec::from_iter(assignments)})))
    })
}

/// The first members get one more.
fn in_blocks(place: u32, members: u32, queues: u32) -> Vec<u32> {
    let start = |place: u32| place * (queues / members) + place.min(queues % members);
    (start(place)..start(place + 1)).collect()
}

fn in_turn(place: u32, members: u32, queues: u32) -> Vec<u32> {
    (place..queues).step_by(members as usize).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_queue_goes_to_the_member_that_the_client_would_pick() {
        assert_eq!([0, 1, 2].map(|it| in_blocks(it, 3, 8)), [&[0, 1, 2][..], &[3, 4, 5], &[6, 7]]);
        assert_eq!([0, 1, 2].map(|it| in_turn(it, 3, 8)), [&[0, 3, 6][..], &[1, 4, 7], &[2, 5]]);
        assert_eq!([0, 1, 2].map(|it| in_blocks(it, 3, 2)), [&[0][..], &[1], &[]]);
    }
}
