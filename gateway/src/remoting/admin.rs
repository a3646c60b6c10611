//! The requests behind `mqadmin`'s everyday commands.

use futures_util::future::try_join_all;
use gimbal_broker::classic::{Beginning, FilterText, Queue, RETRY_PREFIX, Style};
use gimbal_proto::v1::reset::To;
use gimbal_proto::v1::start::At;
use gimbal_proto::v1::{
    Code, ConsumerGroup, Empty, ListGroups, Named, Order, QueueOffset, Reply, Request, Reset,
    Start, Topic,
};
use gimbal_security::Need;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::call::{Call, Refusal, Started, at_once, later, success};
use super::codes::result;
use super::groups::NamedQueue;
use super::quirks::{HOLD, VERSION};
use super::wire::Frame;

const READ_AND_WRITE: u32 = 6;

/// `mqadmin` finds the groups by their retry topics.
pub fn topics(call: Call) -> Started {
    let groups = call.ask(Request::ListGroups(ListGroups::default()));
    later(async move {
        let Reply::Groups(listed) = groups.await? else { return Err(Refusal::unexpected_reply()) };
        let mut names =
            Vec::from_iter(call.session.door.broker.view().topics.iter().map(|it| it.name.clone()));
        names.extend(listed.groups.iter().map(|group| format!("{RETRY_PREFIX}{}", group.name)));
        Ok(success().with_body(json!({"topicList": names})))
    })
}

pub fn update_topic(call: Call) -> Started {
    call.gate.check(Need::Admin)?;
    let (name, queues) = (call.text("topic")?.to_owned(), call.number::<u32>("writeQueueNums")?);
    if call.number::<u32>("readQueueNums")? != queues
        || call.number::<u32>("perm")? != READ_AND_WRITE
    {
        let cause = "every queue is both read and written; give equal counts, and perm 6";
        return Err(Refusal::new(result::ERROR, cause));
    }
    let created =
        call.ask(Request::CreateTopic(Topic { name: name.clone(), queues, ..Topic::default() }));
    later(async move {
        match created.await {
            Err(failure) if failure.code() != Code::AlreadyExists => return Err(failure.into()),
            _ => {}
        }
        match call.classic.queue_count(name, call.deadline(HOLD)).await? {
            count if count == queues => Ok(success()),
            count => Err(Refusal::new(
                result::ERROR,
                format!(
                    "the topic exists with {count} queues, and keeps them; create another for more"
                ),
            )),
        }
    })
}

pub fn update_group(call: Call) -> Started {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Settings {
        group_name: String,
        consume_enable: bool,
        retry_max_times: u32,
        #[serde(default)]
        consume_message_orderly: bool,
    }
    call.gate.check(Need::Admin)?;
    let Settings { group_name: name, consume_enable, retry_max_times, consume_message_orderly } =
        call.json()?;
    if !consume_enable {
        let cause = "a group cannot be switched off; stop its consumers, or take away their right";
        return Err(Refusal::new(result::ERROR, cause));
    }
    let known = call.session.door.broker.view().consumer_group(&name).cloned();
    let request = if known.is_some() { Request::UpdateGroup } else { Request::CreateGroup };
    let max_attempts = retry_max_times.saturating_add(1);
    // `mqadmin` sends false when it was told nothing, which must not undo an order that the group has learnt.
    let order = match known.as_ref().and_then(|it| it.order) {
        _ if consume_message_orderly => Some(Order::Queue.into()),
        chosen => chosen.and(Some(Order::Key.into())),
    };
    let defined =
        call.ask(request(ConsumerGroup { name, max_attempts, order, ..known.unwrap_or_default() }));
    later(async { Ok(defined.await.map(|_| success())?) })
}

pub fn topic_status(call: Call) -> Started {
    call.gate.check(Need::Admin)?;
    let topic = call.text("topic")?.to_owned();
    later(async move {
        let count = call.classic.queue_count(topic.clone(), call.deadline(HOLD)).await?;
        let queues =
            Vec::from_iter((0..count).map(|number| Queue { topic: topic.clone(), number }));
        let asked =
            queues.iter().map(|queue| call.classic.bounds(queue.clone(), 0, call.deadline(HOLD)));
        let rows = try_join_all(Vec::from_iter(asked)).await?.into_iter().map(|bounds| {
            let last_ms = bounds.stored_ms.map_or(0, |(_, last_ms)| last_ms);
            json!({"minOffset": bounds.start, "maxOffset": bounds.end, "lastUpdateTimestamp": last_ms})
        });
        Ok(offset_table(queues.into_iter().zip(rows)))
    })
}

pub fn topic_readers(call: Call) -> Started {
    let name = call.text("topic")?.to_owned();
    if let Some(group) = name.strip_prefix(RETRY_PREFIX) {
        return at_once(success().with_body(json!({"groupList": [group]})));
    }
    let described = call.ask(Request::DescribeTopic(Named { name, created: 0 }));
    later(async {
        let Reply::TopicDescription(topic) = described.await? else {
            return Err(Refusal::unexpected_reply());
        };
        Ok(success().with_body(json!({"groupList": topic.groups})))
    })
}

/// `clusterList` fails without the figures, which `gimbal status` and the metrics have instead.
pub fn runtime_info(call: Call) -> Started {
    call.gate.check(Need::Monitor)?;
    at_once(success().with_body(json!({"table": {
        "brokerVersionDesc": concat!("Gimbal-", env!("CARGO_PKG_VERSION")),
        "brokerActive": "true",
        "putTps": "NaN",
        "getTransferredTps": "NaN",
        "getTransferedTps": "NaN",
        "sendThreadPoolQueueHeadWaitTimeMills": "",
        "pageCacheLockTimeMills": "",
        "earliestMessageTimeStamp": "",
        "commitLogDiskRatio": "",
    }})))
}

pub fn connections(call: Call) -> Started {
    call.gate.check(Need::Admin)?;
    let roll =
        call.classic.roll(call.text("consumerGroup")?.to_owned(), None, 0, call.deadline(HOLD));
    let clients = call.ask(Request::ListClients(Empty {}));
    later(async {
        let (roll, Reply::Clients(connected)) = (roll.await?, clients.await?) else {
            return Err(Refusal::unexpected_reply());
        };
        let sample = roll.sample.ok_or_else(|| {
            Refusal::new(result::CONSUMER_OFFLINE, "the group has no classic consumer; start one")
        })?;
        let connections = roll.client_ids.iter().map(|id| {
            let client = connected.clients.iter().find(|client| client.client_id == *id);
            let version = client.and_then(|it| it.version.strip_prefix("classic ")?.parse().ok());
            json!({
                "clientId": id,
                "clientAddr": client.map_or("", |client| &client.address),
                "language": client.map_or("OTHER", |client| &client.language),
                "version": version.unwrap_or(VERSION),
            })
        });
        let subscriptions = sample
            .filters
            .iter()
            .map(|(topic, filter)| (topic.clone(), subscription(topic, filter)));
        Ok(success().with_body(json!({
            "connectionSet": Vec::from_iter(connections),
            "subscriptionTable": Map::from_iter(subscriptions),
            "consumeType": if sample.style == Style::Pull { "CONSUME_ACTIVELY" } else { "CONSUME_PASSIVELY" },
            "messageModel": if sample.style == Style::Broadcast { "BROADCASTING" } else { "CLUSTERING" },
            "consumeFromWhere": match sample.beginning {
                Beginning::AsTheGroup => "CONSUME_FROM_LAST_OFFSET",
                Beginning::Earliest => "CONSUME_FROM_FIRST_OFFSET",
                Beginning::OwnTime => "CONSUME_FROM_TIMESTAMP",
            },
        })))
    })
}

fn subscription(topic: &str, filter: &FilterText) -> Value {
    let (kind, text, tags) = match filter {
        FilterText::All => ("TAG", "*", Vec::new()),
        FilterText::Tags(tags) => ("TAG", tags.as_str(), tags.split("||").map(str::trim).collect()),
        FilterText::Sql(sql) => ("SQL92", sql.as_str(), Vec::new()),
    };
    json!({"topic": topic, "expressionType": kind, "subString": text, "tagsSet": tags})
}

pub fn progress(call: Call) -> Started {
    call.gate.check(Need::Admin)?;
    let rows = call.classic.progress(call.text("consumerGroup")?.to_owned(), call.deadline(HOLD));
    later(async move {
        let topic = call.optional("topic").filter(|topic| !topic.is_empty());
        let rows =
            rows.await?.into_iter().filter(|row| topic.is_none_or(|it| it == row.queue.topic));
        Ok(offset_table(rows.map(|row| {
            let offsets = json!({
                "brokerOffset": row.end, "consumerOffset": row.offset, "pullOffset": row.offset,
                "lastTimestamp": row.last_stored_ms.unwrap_or(0),
            });
            (row.queue, offsets)
        })))
    })
}

pub fn reset(call: Call) -> Started {
    let (topic, group) = (call.text("topic")?.to_owned(), call.text("group")?.to_owned());
    let (queue, offset) =
        (call.number_or::<i64>("queueId", -1)?, call.number_or::<i64>("offset", -1)?);
    let time_ms = u64::try_from(call.number::<i64>("timestamp")?).ok();
    let to = match (u32::try_from(queue), u64::try_from(offset)) {
        (Ok(queue), Ok(offset)) => {
            To::Offset(QueueOffset { queue, offset, ..QueueOffset::default() })
        }
        (Ok(_), Err(_)) => {
            return Err(Refusal::new(result::ERROR, "one queue is reset to an offset; give one"));
        }
        (Err(_), _) => {
            To::Start(Start { at: Some(time_ms.map_or(At::Latest(Empty {}), At::TimeMs)) })
        }
    };
    let reset = call.ask(Request::Reset(Reset {
        previewed: Vec::new(),
        topic: topic.clone(),
        group,
        to: Some(to),
        ..Reset::default()
    }));
    later(async move {
        let Reply::Reset(outcome) = reset.await? else { return Err(Refusal::unexpected_reply()) };
        let rows = outcome
            .moves
            .iter()
            .map(|it| (Queue { topic: topic.clone(), number: it.queue }, json!(it.to)));
        Ok(offset_table(rows))
    })
}

/// Its keys are objects, which only Java's own JSON library writes.
fn offset_table(rows: impl Iterator<Item = (Queue, Value)>) -> Frame {
    let rows = rows.map(|(queue, value)| format!("{}:{value}", json!(NamedQueue::new(queue))));
    success().with_body(format!(r#"{{"offsetTable":{{{}}}}}"#, Vec::from_iter(rows).join(",")))
}
