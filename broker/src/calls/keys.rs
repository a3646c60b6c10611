//! An operator's calls about keys that are blocked, parked or hot.

use std::cmp::Reverse;
use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::join_all;
use gimbal_delivery::{self as delivery, GroupRequest, KeyReport, Refusal, TopicRequest, mark};
use gimbal_proto::v1::{
    Code, Failure, HotKey, HotKeys, Key, Keys, ListHotKeys, ListKeys, Message, Reply, Unpark,
};
use prost::Message as _;

use super::gathering::Page;
use super::parts::{Missing, Part, Parts, place};
use super::{
    Answer, Calls, classic, done, failure_of, names, operator_request, stored, unexpected_reply,
};
use crate::Deadline;

/// As many as one master lists.
const MAX_HOT_KEYS: usize = 20;

impl Calls {
    pub(super) fn list_keys(
        self: &Arc<Self>,
        list: ListKeys,
        deadline: Deadline,
    ) -> Result<Answer, Failure> {
        names::check_topic(&list.topic).and(names::check_group(&list.group))?;
        self.with_parts(list.topic.clone(), deadline, |parts| Ok(merge_keys(parts, list).boxed()))
    }

    pub(super) fn list_hot_keys(
        self: &Arc<Self>,
        list: ListHotKeys,
        deadline: Deadline,
    ) -> Result<Answer, Failure> {
        names::check_topic(&list.topic)?;
        let missing = Missing::new(list.partial);
        self.with_parts(list.topic, deadline, |parts| Ok(merge_hot_keys(parts, missing).boxed()))
    }

    pub(super) fn unpark(
        self: &Arc<Self>,
        unpark: Unpark,
        deadline: Deadline,
    ) -> Result<Answer, Failure> {
        let Unpark { topic, group, key, skip, seen, request_id, queue } = unpark;
        names::check_topic(&topic).and(names::check_group(&group))?;
        let request = operator_request(request_id, &topic, &group);
        if let Some(number) = queue {
            if !skip || seen == 0 || !key.is_empty() {
                let problem = "a queue's head can only be skipped; name its version, and no key";
                return Err(Failure::new(Code::BadRequest, problem));
            }
            let queue = classic::Queue { topic, number };
            return Ok(self.clone().skip_head(queue, group, seen, request, deadline).boxed());
        }
        let (key, seen) = (mark(&key), Some(seen).filter(|seen| *seen != 0));
        self.with_parts(topic, deadline, move |parts| {
            let ask = |part| {
                parts.ask_group(part, &group, GroupRequest::Unpark { key, skip, request, seen })
            };
            // A dead letter is in the part where it failed, whatever its key.
            let holders = match parts.are_dead_letters() {
                true => &parts.all[..],
                false => std::slice::from_ref(&parts.all[place(key, parts.all.len())]),
            };
            let telling =
                |outcome: &Result<_, Failure>| match outcome.as_ref().map_err(Failure::code) {
                    Err(Code::TopicNotFound) => 0,
                    Err(Code::KeyNotParked) => 1,
                    Err(Code::Changed) => 2,
                    Ok(_) => 3,
                    Err(_) => 4,
                };
            let outcome = join_all(holders.iter().map(ask))
                .map(move |all| all.into_iter().max_by_key(telling).expect("a topic has a part"));
            Ok(outcome.map(done).boxed())
        })
    }

    async fn skip_head(
        self: Arc<Self>,
        queue: classic::Queue,
        group: String,
        seen: u64,
        request: u64,
        deadline: Deadline,
    ) -> Result<Reply, Failure> {
        let place = self.fresh_place(&queue, deadline).await?;
        let classic::Place { router, own } =
            place.ok_or_else(|| failure_of(&Refusal::HeadMoved))?;
        let request = GroupRequest::SkipHead { queue: own, seen, request };
        done(
            router
                .ask(delivery::Request::Group { topic: queue.topic, group, request }, deadline)
                .await,
        )
    }
}

/// One part's keys, the longest backlog first.
#[derive(Default)]
struct Column {
    waiting: VecDeque<KeyReport>,
    /// How many have been fetched or passed over.
    read: u32,
    total: u32,
}

impl Column {
    async fn fetch(
        &mut self,
        parts: &Parts,
        part: &Part,
        list: &ListKeys,
        missing: &mut Missing,
    ) -> Result<(), Failure> {
        let only_parked = list.only_parked;
        let request = match list.key.as_str() {
            "" => GroupRequest::ListKeys { only_parked, skip: self.read },
            key => GroupRequest::DescribeKey { key: mark(key), only_parked },
        };
        match missing.or_reply(parts, part, parts.ask_group(part, &list.group, request)).await? {
            Some(delivery::Reply::Keys { keys, total }) => {
                self.read = self.read.saturating_add(keys.len() as u32);
                (self.waiting, self.total) = (keys.into(), total);
            }
            Some(_) => return Err(unexpected_reply()),
            None => self.total = 0,
        }
        Ok(())
    }
}

async fn merge_keys(parts: Parts, list: ListKeys) -> Result<Reply, Failure> {
    // An only part passes over the keys itself, and its page is the answer.
    let is_spread = parts.all.len() > 1 || !list.key.is_empty();
    let mut missing = Missing::new(list.partial);
    let (read, mut skip) = if is_spread { (0, list.skip) } else { (list.skip, 0) };
    let mut columns = Vec::new();
    for part in &parts.all {
        let mut column = Column { read, ..Column::default() };
        column.fetch(&parts, part, &list, &mut missing).await?;
        columns.push(column);
    }
    let (total, mut page, mut keys) =
        (columns.iter().map(|it| it.total).sum(), Page::new(), vec![]);
    while let Some(index) = longest(&columns).filter(|_| !page.is_full()) {
        let column = &mut columns[index];
        let KeyReport { head, attempts, backlog, parked, version } =
            column.waiting.pop_front().expect("it has the longest");
        if skip > 0 {
            skip -= 1;
        } else if page.take(&head.record) {
            let (message, parked) = (stored::read(&head)?.content, parked.map(stored::exhaustion));
            keys.push(Key { message, attempts, backlog, parked, version });
        }
        if is_spread && column.waiting.is_empty() && column.read < column.total {
            column.fetch(&parts, &parts.all[index], &list, &mut missing).await?;
        }
    }
    Ok(Reply::Keys(Keys { keys, total, missing: missing.replica_groups }))
}

fn longest(columns: &[Column]) -> Option<usize> {
    let backlog = |index: usize| Some((columns[index].waiting.front()?.backlog, index));
    (0..columns.len()).filter_map(backlog).max().map(|(_, index)| index)
}

async fn merge_hot_keys(parts: Parts, mut missing: Missing) -> Result<Reply, Failure> {
    let (mut hot, mut counts) = (HotKeys::default(), BTreeMap::<_, u64>::new());
    for part in &parts.all {
        let asked = parts.ask_topic(part, TopicRequest::ListHotKeys);
        let Some(reply) = missing.or_reply(&parts, part, asked).await? else { continue };
        let delivery::Reply::HotKeys { keys, messages, span_ms } = reply else {
            return Err(unexpected_reply());
        };
        hot.messages += messages;
        hot.span_ms = hot.span_ms.max(span_ms);
        for (newest, messages) in keys {
            // Only that message could name its key.
            let Ok(newest) = stored::read(&newest) else { continue };
            let message = Message::decode(newest.content).map_err(|_| unexpected_reply())?;
            *counts.entry(message.message_group).or_default() += messages;
        }
    }
    hot.keys = counts.into_iter().map(|(key, messages)| HotKey { key, messages }).collect();
    hot.keys.sort_by_key(|key| Reverse(key.messages));
    hot.keys.truncate(MAX_HOT_KEYS);
    Ok(Reply::HotKeys(HotKeys { missing: missing.replica_groups, ..hot }))
}
