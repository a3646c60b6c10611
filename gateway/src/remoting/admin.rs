//! The requests behind `mqadmin`'s reports, and its reset.

use futures_util::future::try_join_all;
use gimbal_broker::classic::{Beginning, FilterText, Queue, RETRY_PREFIX, Style};
use gimbal_proto::v1::reset::To;
use gimbal_proto::v1::start::At;
use gimbal_proto::v1::{Empty, ListGroups, Named, QueueOffset, Reply, Request, Reset, Start};
use gimbal_security::Need;
use serde_json::{Map, Value, json};

use super::call::{Call, Refusal, Started, at_once, later, success};
use super::codes::result;
use super::groups::NamedQueue;
use super::quirks::{HOLD, VERSION};
use super::wire::Frame;

/// `mqadmin` finds the groups by their retry topics.
pub fn topics(call: Call) -> Started {
    later(async move {
        let groups = group_names(&call).await?;
        let mut names =
            Vec::from_iter(call.session.door.broker.view().topics.iter().map(|it| it.name.clone()));
        names.extend(groups.iter().map(|group| format!("{RETRY_PREFIX}{group}")));
        Ok(success().with_body(json!({"topicList": names})))
    })
}

pub async fn group_names(call: &Call) -> Result<Vec<String>, Refusal> {
    match call.ask(Request::ListGroups(ListGroups::default())).await? {
        Reply::Groups(listed) => Ok(listed.groups.into_iter().map(|group| group.name).collect()),
        _ => Err(Refusal::unexpected_reply()),
    }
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
    let group = call.text("consumerGroup")?.to_owned();
    let retries = (format!("{RETRY_PREFIX}{group}"), FilterText::All);
    let roll = call.classic.roll(group, None, 0, call.deadline(HOLD));
    let clients = call.ask(Request::ListClients(Empty {}));
    later(async {
        let (roll, Reply::Clients(connected)) = (roll.await?, clients.await?) else {
            return Err(Refusal::unexpected_reply());
        };
        let mut sample = roll.sample.ok_or_else(|| {
            Refusal::new(result::CONSUMER_OFFLINE, "the group has no classic consumer; start one")
        })?;
        sample.filters.extend((sample.style == Style::Push).then_some(retries));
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
    let mut reset = Reset { topic: topic.clone(), group, to: Some(to), ..Reset::default() };
    later(async move {
        let ask = async |reset| match call.ask(Request::Reset(reset)).await? {
            Reply::Reset(outcome) => Ok(outcome),
            _ => Err(Refusal::unexpected_reply()),
        };
        // The form with a queue has no such option, and always says "false".
        if queue < 0 && call.optional("isForce") == Some("false") {
            reset.previewed = ask(Reset { preview: true, ..reset.clone() }).await?.moves;
            if reset.previewed.iter().any(|it| it.to > it.from) {
                let cause = "that would skip unread messages; give an earlier time, or -f true";
                return Err(Refusal::new(result::ERROR, cause));
            }
        }
        let outcome = ask(reset).await?;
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
