//! Who is in a consumer group, and which queues they have locked.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{BoxFuture, join_all};
use gimbal_broker::Deadline;
use gimbal_broker::classic::{
    Beginning, Classic, CrewMember, FilterText, Heard, Queue, RETRY_PREFIX, Style,
};
use gimbal_proto::limits::{MAX_CLIENT_ID_BYTES, MAX_GROUP_NAME_BYTES};
use gimbal_proto::v1::ClientInfo;
use gimbal_security::{Need, Throttle};
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::time::{Instant, sleep};

use super::call::{Call, Refusal, Started, at_once, frame, later, success};
use super::codes::{notice, request, result};
use super::quirks::{self, Dialect, HOLD, LOCK_HOLD, LONG_HOLD};
use super::session::{Group, MAX_GROUPS, Pulls, Session, Task};
use super::{BROKER, orderly, route, transactions};

const WATCH: Duration = Duration::from_secs(30);
const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(200);
/// A client asks for the members once for each of its topics.
const DROPPING: Duration = Duration::from_millis(500);
const LOCK_RETRY: Duration = Duration::from_millis(500);
/// Of a heartbeat whose sender may be anyone.
const MAX_REPORTED_BYTES: usize = 64 << 10;
const NOTICE_SPREAD: Duration = Duration::from_millis(400);

static SHARED_IDS: Throttle = Throttle::new();
static REFUSALS: Throttle = Throttle::new();

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Heartbeat {
    #[serde(rename = "clientID")]
    client_id: String,
    producer_data_set: Option<Vec<Producer>>,
    consumer_data_set: Option<Vec<Consumer>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Producer {
    group_name: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Consumer {
    group_name: String,
    consume_type: Choice,
    message_model: Choice,
    consume_from_where: Option<Choice>,
    subscription_data_set: Option<Vec<Subscription>>,
}

/// The value of an enum. The C++ client gives its number.
#[derive(Deserialize)]
#[serde(untagged)]
enum Choice {
    Name(String),
    Number(u8),
}

impl Choice {
    fn is(&self, name: &str, number: u8) -> bool {
        match self {
            Self::Name(own) => own.eq_ignore_ascii_case(name),
            Self::Number(own) => *own == number,
        }
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Subscription {
    topic: String,
    sub_string: Option<String>,
    expression_type: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Locks {
    consumer_group: String,
    client_id: String,
    mq_set: Vec<NamedQueue>,
}

#[derive(Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct NamedQueue {
    broker_name: String,
    queue_id: u32,
    topic: String,
}

impl NamedQueue {
    pub fn new(Queue { topic, number }: Queue) -> Self {
        Self { broker_name: BROKER.into(), queue_id: number, topic }
    }

    pub fn queue(&self) -> Queue {
        Queue { topic: self.topic.clone(), number: self.queue_id }
    }
}

impl Subscription {
    fn filter(&self) -> FilterText {
        quirks::filter(
            self.expression_type.as_deref(),
            self.sub_string.as_deref().unwrap_or_default(),
        )
    }
}

impl Consumer {
    /// With its group.
    fn topics(&self) -> (&str, impl Iterator<Item = &str>) {
        (&self.group_name, self.subscription_data_set.iter().flatten().map(|it| it.topic.as_str()))
    }

    /// With the refusal of one of the topics that it is left without.
    fn member(
        &self,
        call: &Call,
        client_id: &str,
    ) -> Result<(CrewMember, Option<Refusal>), Refusal> {
        call.gate.check(Need::Group(&self.group_name))?;
        let subscriptions = self.subscription_data_set.iter().flatten();
        let subscriptions = subscriptions.filter(|it| !it.topic.starts_with(RETRY_PREFIX));
        // One topic that is refused must not stop the others.
        let (mut filters, mut refused) = (BTreeMap::new(), None);
        for subscription in subscriptions {
            let (group, topic, filter) =
                (&self.group_name, &subscription.topic, subscription.filter());
            let report =
                |cause: &str| call.session.door.report_refusal(client_id, group, topic, cause);
            let checked = call.check_consumer(topic, group);
            if let Err(refusal) =
                checked.and_then(|()| Ok(Classic::check_subscription(topic, &filter)?))
            {
                report(&refusal.cause);
                refused = Some(refusal);
                continue;
            }
            if let Some(absence) = call.classic.absence_of(topic) {
                report(&absence.message);
            }
            filters.insert(topic.clone(), filter);
        }
        let member = CrewMember {
            client_id: client_id.to_owned(),
            style: match &self.consume_type {
                _ if self.message_model.is("BROADCASTING", 0) => Style::Broadcast,
                kind if kind.is("CONSUME_PASSIVELY", 1) => Style::Push,
                _ => Style::Pull,
            },
            beginning: match &self.consume_from_where {
                Some(from) if from.is("CONSUME_FROM_FIRST_OFFSET", 4) => Beginning::Earliest,
                Some(from) if from.is("CONSUME_FROM_TIMESTAMP", 5) => Beginning::OwnTime,
                // Nobody can tell "from the last offset" from having chosen nothing.
                _ => Beginning::AsTheGroup,
            },
            filters,
        };
        Ok((member, refused))
    }
}

/// The client's id and its consumer groups, in a heartbeat that has been refused.
pub fn names_in(body: &[u8]) -> (String, Vec<String>) {
    let read = (body.len() <= MAX_REPORTED_BYTES).then(|| serde_json::from_slice(body).ok());
    let Some(Heartbeat { client_id, consumer_data_set, .. }) = read.flatten() else {
        return Default::default();
    };
    (client_id, consumer_data_set.into_iter().flatten().map(|it| it.group_name).collect())
}

/// Each group is joined or refused by itself.
pub fn heartbeat(call: Call) -> Started {
    let Heartbeat { client_id, producer_data_set, consumer_data_set } =
        call.json().inspect_err(|refusal| {
            if REFUSALS.is_due() {
                let address = call.session.door.visit.address();
                tracing::warn!(%address, "refused a classic client's heartbeat: {}", refusal.cause);
            }
        })?;
    let (producers, consumers) =
        (producer_data_set.unwrap_or_default(), consumer_data_set.unwrap_or_default());
    if client_id.is_empty() || client_id.len() > MAX_CLIENT_ID_BYTES || consumers.len() > MAX_GROUPS
    {
        let cause = "a client has an id of 1 to 512 bytes, and at most 1,000 groups; change that";
        return Err(Refusal::new(result::ERROR, cause));
    }
    let unmade = route::unmade_topics(&call, consumers.iter().map(Consumer::topics));
    introduce(&call, &client_id, &consumers);
    transactions::answer_for_only(&call, producers.iter().map(|it| it.group_name.as_str()))?;
    let join = |consumer: &Consumer| {
        let (group, (member, refused)) =
            (consumer.group_name.clone(), consumer.member(&call, &client_id)?);
        attend(&call, &group)?;
        call.session
            .known()
            .groups
            .entry(group.clone())
            .and_modify(|it| (it.is_member, it.filters) = (true, member.filters.clone()));
        let heard =
            call.classic.heartbeat(group.clone(), member, call.session.line, call.deadline(HOLD));
        Ok::<_, Refusal>((heard, refused))
    };
    let joins = Vec::from_iter(consumers.iter().map(|it| (it.group_name.clone(), join(it))));
    later(async move {
        route::create_for_consumers(&call, unmade).await;
        let outcomes = joins.into_iter().map(async |(group, join)| {
            let joined = async {
                let (heard, refused) = join?;
                on_heard(&call.session, &group, &client_id, heard.await?).await;
                Ok(refused)
            };
            let refused = joined.await.inspect_err(|refusal: &Refusal| {
                if !refusal.is_passing() {
                    call.session.door.report_refusal(&client_id, &group, "", &refusal.cause);
                }
            })?;
            refused.map_or(Ok(()), Err)
        });
        let outcome: Result<(), _> = join_all(Vec::from_iter(outcomes)).await.into_iter().collect();
        // Clients tell their applications nothing of this.
        outcome.map(|()| success()).inspect_err(|refusal| {
            if !refusal.is_passing() && REFUSALS.is_due() {
                tracing::warn!(client_id, "refused a classic consumer: {}", refusal.cause);
            }
        })
    })
}

/// Puts the client on the roster, and takes it out of the groups that it no longer names.
fn introduce(call: &Call, client_id: &str, consumers: &[Consumer]) {
    let (visit, mut known) = (&call.session.door.visit, call.session.known());
    known.client_id = Some(client_id.to_owned());
    known.listed = visit.greet(client_id, || ClientInfo {
        language: call.frame.language.to_owned(),
        version: format!("classic {}", call.frame.version),
        access_key: call.gate.identity.key().unwrap_or_default().to_owned(),
        ..ClientInfo::default()
    });
    for (listed, consumer) in known.listed.into_iter().cycle().zip(consumers) {
        visit.note_consumption(listed, &consumer.group_name);
    }
    let is_dropped = |name: &String, group: &mut Group| {
        group.is_member && consumers.iter().all(|it| it.group_name != *name)
    };
    for (name, _) in known.groups.extract_if(is_dropped) {
        drop(call.classic.leave(name, client_id, None, call.deadline(LONG_HOLD)));
    }
}

async fn on_heard(session: &Session, group: &str, client_id: &str, heard: Heard) {
    if heard.is_shared && SHARED_IDS.is_due() {
        tracing::warn!(
            client_id,
            group,
            "two classic consumers share one client id, and so read the same queues; give each its \
             own instanceName"
        );
    }
    let is_stranded = session.known().groups.get_mut(group).is_some_and(|it| {
        let was_unknown = it.pulls == Pulls::Unknown;
        if was_unknown {
            it.pulls = if heard.was_member { Pulls::Stranded } else { Pulls::Sound };
        }
        was_unknown && heard.was_member
    });
    if is_stranded {
        rebalance(session, group).await;
    }
}

/// From now on the connection is told when the group's members change. A client that has moved here
/// may send no heartbeat for half a minute.
pub fn attend(call: &Call, group: &str) -> Result<(), Refusal> {
    let groups = &mut call.session.known().groups;
    if groups.contains_key(group) {
        return Ok(());
    }
    if groups.len() >= MAX_GROUPS || group.is_empty() || group.len() > MAX_GROUP_NAME_BYTES {
        let cause = "a client has at most 1,000 groups, with names of 1 to 120 bytes; change that";
        return Err(Refusal::new(result::NO_GROUP, cause));
    }
    let pulls = match call.frame.code {
        _ if !(call.session.is_only_way_in && call.dialect.strands_its_pulls()) => Pulls::Sound,
        request::HEARTBEAT => Pulls::Unknown,
        // It has noticed by itself.
        request::PULL | request::LITE_PULL if call.dialect != Dialect::Go => Pulls::Sound,
        // A consumer that has just started sends a heartbeat first.
        _ => Pulls::Stranded,
    };
    let _watcher = Task::spawn(watch(call.session.clone(), call.classic.clone(), group.to_owned()));
    groups.insert(
        group.to_owned(),
        Group {
            _watcher,
            is_member: false,
            filters: BTreeMap::new(),
            pulls,
            notice_due: None,
            attempt_counter: None,
        },
    );
    Ok(())
}

/// It begins with a notice, since the members may have changed while nobody watched.
async fn watch(session: Arc<Session>, classic: Classic, group: String) {
    let mut seen = None;
    loop {
        match classic
            .roll(group.clone(), seen, WATCH.as_millis() as u64, Deadline::after(WATCH + HOLD))
            .await
        {
            Ok(roll) if seen.replace(roll.hash) != Some(roll.hash) => {
                rebalance(&session, &group).await
            }
            Ok(_) => {}
            Err(failure) => {
                sleep(if Refusal::from(failure).is_passing() { PAUSE_AFTER_FAILURE } else { WATCH })
                    .await
            }
        }
    }
}

async fn rebalance(session: &Session, group: &str) {
    session.tell(frame(notice::MEMBERS_CHANGED).with("consumerGroup", group)).await;
}

fn rebalance_after(pause: Duration, session: Arc<Session>, group: String) {
    tokio::spawn(async move {
        sleep(pause).await;
        rebalance(&session, &group).await;
    });
}

pub fn unregister(call: Call) -> Started {
    if let Some(group) = call.optional("producerGroup") {
        transactions::stop_answering(&call, group);
    }
    let Some(group) = call.optional("consumerGroup") else { return at_once(success()) };
    call.gate.check(Need::Group(group))?;
    call.session.known().groups.remove(group);
    let left =
        call.classic.leave(group.to_owned(), call.text("clientID")?, None, call.deadline(HOLD));
    later(async { Ok(left.await.map(|()| success())?) })
}

pub fn consumer_list(call: Call) -> Started {
    let ids = members(&call, call.text("consumerGroup")?.to_owned())?;
    later(async { Ok(success().with_body(json!({"consumerIdList": ids.await?}))) })
}

/// The ids of those with whom this client shares out the queues.
pub fn members(
    call: &Call,
    group: String,
) -> Result<BoxFuture<'static, Result<Vec<String>, Refusal>>, Refusal> {
    call.gate.check(Need::Group(&group))?;
    attend(call, &group)?;
    if must_drop_its_queues(&call.session, &group) {
        return Ok(Box::pin(async { Ok(vec!["another".into()]) }));
    }
    let client_id = call.session.known().client_id.clone();
    let roll = call.classic.subgroup(group, client_id.as_deref(), call.deadline(HOLD));
    Ok(Box::pin(async {
        match roll.await?.client_ids {
            // Given an empty list, Java would drop its queues.
            ids if ids.is_empty() => Err(Refusal::new(
                result::ERROR,
                "the group has no classic consumer; the broker's log says why one was refused",
            )),
            ids => Ok(ids),
        }
    }))
}

/// It then asks for each queue's offset again.
pub async fn have_it_drop_its_queues(session: &Session, group: &str) {
    let is_news = session.known().groups.get_mut(group).is_some_and(|Group { pulls, .. }| {
        // It commits once more as it drops them.
        let has_just_done_so =
            matches!(*pulls, Pulls::Dropping(until) if until + HOLD > Instant::now());
        !has_just_done_so && std::mem::replace(pulls, Pulls::Stranded) != Pulls::Stranded
    });
    if is_news {
        rebalance(session, group).await;
    }
}

fn must_drop_its_queues(session: &Arc<Session>, group: &str) -> bool {
    let mut known = session.known();
    let Some(Group { pulls, .. }) = known.groups.get_mut(group) else { return false };
    if *pulls == Pulls::Stranded {
        *pulls = Pulls::Dropping(Instant::now() + DROPPING);
        rebalance_after(DROPPING, session.clone(), group.to_owned());
    }
    matches!(*pulls, Pulls::Dropping(until) if Instant::now() < until)
}

pub fn check_filter(call: Call) -> Started {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Check {
        subscription_data: Subscription,
    }
    Classic::check_filter(&call.json::<Check>()?.subscription_data.filter())?;
    at_once(success())
}

pub fn lock_or_unlock(call: Call) -> Started {
    let Locks { consumer_group: group, client_id, mut mq_set } = call.json()?;
    mq_set.iter().try_for_each(|it| call.check_consumer(&it.topic, &group))?;
    let queues = mq_set.iter().map(NamedQueue::queue).collect();
    if call.frame.code == request::UNLOCK {
        let unlocked = call.classic.unlock(group, &client_id, queues, call.deadline(HOLD));
        return later(async { Ok(unlocked.await.map(|()| success())?) });
    }
    attend(&call, &group)?;
    let locked = call.classic.lock(group.clone(), &client_id, queues, call.deadline(LOCK_HOLD));
    later(async move {
        let locked = BTreeSet::from_iter(locked.await?);
        if !locked.is_empty() {
            orderly::watch(&call, &group, &client_id);
        }
        if locked.len() < mq_set.len() {
            // A queue's new owner often asks a moment before the old one lets go, and would wait 20 s.
            rebalance_once_after(LOCK_RETRY, &call.session, group);
        }
        mq_set.retain(|it| locked.contains(&it.queue()));
        Ok(success().with_body(json!({"lockOKMQSet": mq_set})))
    })
}

/// One notice serves all that ask for it at about the same time.
pub fn rebalance_once_after(pause: Duration, session: &Arc<Session>, group: String) {
    let (due, mut known) = (Instant::now() + pause, session.known());
    let last_due = known.groups.get_mut(&group).map(|it| &mut it.notice_due);
    let last_due =
        last_due.filter(|it| it.is_none_or(|last| last.max(due) - last.min(due) >= NOTICE_SPREAD));
    if let Some(last_due) = last_due {
        *last_due = Some(due);
        rebalance_after(pause, session.clone(), group);
    }
}
