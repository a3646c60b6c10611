//! The name server's part.

use std::time::Duration;

use gimbal_broker::Deadline;
use gimbal_broker::classic::owner_of;
use gimbal_proto::limits::DEFAULT_QUEUES;
use gimbal_proto::v1::{BrokerInfo, Code, Failure, Request, Topic};
use gimbal_security::Need;
use serde_json::{Value, json};

use super::call::{Call, Refusal, Started, at_once, later, success};
use super::codes::result;
use super::quirks::{Dialect, HOLD};
use super::session::Session;
use super::{BROKER, CLUSTER, groups};
use crate::gate::check_in_time;

/// A producer that finds no route asks for this one, and sends by it.
pub const TEMPLATE_TOPIC: &str = "TBW102";
const TRACE_TOPIC: &str = "RMQ_SYS_TRACE_TOPIC";
pub const REPLY_TOPIC: &str = "DefaultCluster_REPLY_TOPIC";
const READ: u8 = 4;
const WRITE: u8 = 2;
const INHERIT: u8 = 1;

pub fn route(call: Call) -> Started {
    let topic = call.text("topic")?.to_owned();
    later(async move {
        let queues = queue_count(&call, &topic).await?;
        let inherit = if topic == TEMPLATE_TOPIC { INHERIT } else { 0 };
        let mut names =
            vec![(BROKER.to_owned(), call.session.address.clone(), READ | WRITE | inherit)];
        // A send is retried under another broker name, if there is one. These lead to the same queues,
        // and a key's hash picks the same one under each.
        let others = fellows(&call.session).into_iter().filter(|_| owner_of(&topic).is_none());
        let others = others.filter(|(id, _)| id != call.classic.node().0);
        names.extend(
            others.map(|(id, address)| (format!("{BROKER}-{id}"), address, WRITE | inherit)),
        );
        let brokers = names.iter().map(|(name, address, _)| broker(name, address));
        let queues = names.iter().map(|(name, _, perm)| {
            json!({
                "brokerName": name, "readQueueNums": queues, "writeQueueNums": queues,
                "perm": perm, "topicSysFlag": 0,
            })
        });
        Ok(success().with_body(json!({
            "brokerDatas": Vec::from_iter(brokers),
            "queueDatas": Vec::from_iter(queues),
            "filterServerTable": {},
        })))
    })
}

async fn queue_count(call: &Call, topic: &str) -> Result<u32, Refusal> {
    let (classic, deadline) = (&call.classic, call.deadline(HOLD));
    if topic == TEMPLATE_TOPIC {
        let cause = "topics are not created on first use; create it with `gimbal topic create`";
        return classic
            .creates_topics()
            .then_some(DEFAULT_QUEUES)
            .ok_or(Refusal::new(result::NO_TOPIC, cause));
    }
    match classic.queue_count(topic.to_owned(), deadline).await {
        Err(failure) if failure.code() != Code::TopicNotFound => Err(failure.into()),
        // `createTopic` finds the brokers by the route of the cluster's or a broker's name.
        Err(_)
            if is_built_in(topic)
                || is_for_replies(topic)
                || [CLUSTER, BROKER].contains(&topic) =>
        {
            Ok(1)
        }
        // Its consumers do not start without a route. For other clients, asking creates nothing.
        Err(_) if call.dialect == Dialect::Go && may_create(call, topic) => {
            check_in_time(deadline)?;
            call.session.door.broker.topic(topic, deadline).await?;
            Ok(classic.queue_count(topic.to_owned(), deadline).await?)
        }
        count => Ok(count?),
    }
}

/// The topics that new consumers subscribe to and may create, each with its group. One that is
/// deleted under a running consumer stays deleted.
pub fn unmade_topics<'a>(
    call: &Call,
    consumers: impl Iterator<Item = (&'a str, impl Iterator<Item = &'a str>)>,
) -> Vec<(String, String)> {
    let (view, mut unmade) = (call.session.door.broker.view(), Vec::new());
    for (group, topics) in consumers {
        for topic in topics.filter(|it| owner_of(it).is_none() && view.topic(it).is_none()) {
            let is_new = call
                .session
                .known()
                .groups
                .get(group)
                .is_none_or(|it| !it.filters.contains_key(topic));
            if is_new && may_create(call, topic) && call.check_consumer(topic, group).is_ok() {
                unmade.push((topic.to_owned(), group.to_owned()));
            }
        }
    }
    unmade
}

/// Or a consumer that starts before its producer would wait half a minute for the next route. If this
/// fails, it does wait.
pub async fn create_for_consumers(call: &Call, unmade: Vec<(String, String)>) {
    for (topic, group) in unmade {
        let queues = if is_built_in(&topic) { 1 } else { DEFAULT_QUEUES };
        if create(&call.session, &topic, queues, call.deadline(HOLD)).await.is_ok() {
            // Its first rebalance fetches the route, and only the next one uses it.
            for pause_ms in [100, 1500] {
                let pause = Duration::from_millis(pause_ms);
                groups::rebalance_once_after(pause, &call.session, group.clone());
            }
        }
    }
}

fn may_create(call: &Call, topic: &str) -> bool {
    let is_known = call.gate.identity.key().is_some() || !call.session.door.access.is_on();
    is_known
        && call.gate.identity.check(Need::Topic(topic)).is_ok()
        && call.classic.creates_topics()
}

/// The live brokers of this node's replica group that a client can dial, with their addresses.
pub fn fellows(session: &Session) -> Vec<(String, String)> {
    let (view, classic) = (session.door.broker.view(), session.door.broker.classic());
    let group = view.replica_group(classic.node().1).filter(|_| !session.is_only_way_in);
    let serves = |it: &&BrokerInfo| it.live && !it.observer && !it.remoting_address.is_empty();
    let brokers = group.into_iter().flat_map(|group| &group.brokers).filter(serves);
    brokers
        .filter_map(|it| Some((it.member.clone()?.broker, it.remoting_address.clone())))
        .collect()
}

/// Clients count on these two, so they are made on first use everywhere.
pub fn is_built_in(topic: &str) -> bool {
    [TRACE_TOPIC, REPLY_TOPIC].contains(&topic)
}

/// A client in a namespace puts that in front of the name. All replies share one topic.
pub fn is_for_replies(topic: &str) -> bool {
    topic.strip_suffix(REPLY_TOPIC).is_some_and(|before| before.is_empty() || before.ends_with('%'))
}

pub async fn create(
    session: &Session,
    name: &str,
    queues: u32,
    deadline: Deadline,
) -> Result<(), Failure> {
    let broker = &session.door.broker;
    if broker.view().topic(name).is_some() {
        return Ok(());
    }
    check_in_time(deadline)?;
    let topic = Topic { name: name.into(), queues, ..Topic::default() };
    match broker.call(Request::CreateTopic(topic), deadline).await {
        Err(failure) if failure.code() != Code::AlreadyExists => Err(failure),
        _ => Ok(()),
    }
}

pub fn cluster(call: Call) -> Started {
    at_once(success().with_body(json!({
        "brokerAddrTable": {BROKER: broker(BROKER, &call.session.address)},
        "clusterAddrTable": {CLUSTER: [BROKER]},
    })))
}

/// Whichever node it is, it is id 0, since clients send only to that.
fn broker(name: &str, address: &str) -> Value {
    json!({"cluster": CLUSTER, "brokerName": name, "brokerAddrs": {"0": address}})
}
