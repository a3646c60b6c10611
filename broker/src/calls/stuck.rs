//! An operator's calls about messages that are stuck: blocked and hot keys, and dead letters.

use std::sync::Arc;

use gimbal_delivery::{self as delivery, GroupRequest, KeyReport, TopicRequest, mark};
use gimbal_proto::limits::MAX_REMOVED_DEAD_LETTERS;
use gimbal_proto::v1::{
    Code, DEAD_LETTER_PREFIX, DeadLetter, DeadLetters, Failure, HotKey, HotKeys, Key, Keys,
    ListDeadLetters, ListHotKeys, ListKeys, Message, RemoveDeadLetters, Removed, Reply, Unpark,
};
use prost::Message as _;
use tokio::time::Instant;

use super::stored::{self, Published};
use super::{Answer, Calls, done, names, unexpected_reply};

impl Calls {
    pub(super) fn list_keys(
        self: &Arc<Self>,
        list: ListKeys,
        deadline: Instant,
    ) -> Result<Answer, Failure> {
        let ListKeys { topic, group, only_parked, skip } = list;
        names::check_topic(&topic).and(names::check_group(&group))?;
        Ok(self.ask_group(
            topic,
            group,
            GroupRequest::ListKeys { only_parked, skip },
            deadline,
            |reply| {
                let delivery::Reply::Keys { keys, total } = reply else {
                    return Err(unexpected_reply());
                };
                let key = |KeyReport { head, attempts, backlog, parked }| {
                    Ok(Key {
                        message: stored::read(&head)?.content,
                        attempts,
                        backlog,
                        parked: parked.map(stored::exhaustion),
                    })
                };
                Ok(Reply::Keys(Keys {
                    keys: keys.into_iter().map(key).collect::<Result<_, Failure>>()?,
                    total,
                }))
            },
        ))
    }

    pub(super) fn list_hot_keys(
        self: &Arc<Self>,
        list: ListHotKeys,
        deadline: Instant,
    ) -> Result<Answer, Failure> {
        names::check_topic(&list.topic)?;
        Ok(self.ask_topic(list.topic, TopicRequest::ListHotKeys, deadline, |reply| {
            let delivery::Reply::HotKeys { keys, messages, span_ms } = reply else {
                return Err(unexpected_reply());
            };
            let key = |(newest, messages)| {
                let message = Message::decode(stored::read(&newest)?.content)
                    .map_err(|_| unexpected_reply())?;
                Ok(HotKey { key: message.message_group, messages })
            };
            let keys = keys.into_iter().map(key).collect::<Result<_, Failure>>()?;
            Ok(Reply::HotKeys(HotKeys { keys, messages, span_ms }))
        }))
    }

    pub(super) fn unpark(
        self: &Arc<Self>,
        unpark: Unpark,
        deadline: Instant,
    ) -> Result<Answer, Failure> {
        let Unpark { topic, group, key, skip } = unpark;
        names::check_topic(&topic).and(names::check_group(&group))?;
        // Tickets, among which it is filed, have the top bit clear.
        let request = fastrand::u64(1 << 63..);
        Ok(self.ask_group(
            topic,
            group,
            GroupRequest::Unpark { key: mark(&key), skip, request },
            deadline,
            done,
        ))
    }

    pub(super) fn list_dead_letters(
        self: &Arc<Self>,
        list: ListDeadLetters,
        deadline: Instant,
    ) -> Result<Answer, Failure> {
        let request = TopicRequest::ListDeadLetters { from: list.from_offset };
        Ok(self.ask_topic(dead_letter_topic(&list.group)?, request, deadline, |reply| {
            let delivery::Reply::DeadLetters { letters, next, end } = reply else {
                return Err(unexpected_reply());
            };
            let letter = |Published { content, offset, origin, .. }| DeadLetter {
                offset,
                message: content,
                origin,
            };
            let letters = letters
                .iter()
                .map(|it| Published::read(it).map(letter))
                .collect::<Result<_, _>>()?;
            Ok(Reply::DeadLetters(DeadLetters { letters, next_offset: next, end_offset: end }))
        }))
    }

    pub(super) fn remove_dead_letters(
        self: &Arc<Self>,
        remove: RemoveDeadLetters,
        deadline: Instant,
    ) -> Result<Answer, Failure> {
        let RemoveDeadLetters { group, offsets, redrive } = remove;
        if offsets.len() > MAX_REMOVED_DEAD_LETTERS {
            let problem = format!(
                "one call removes at most {MAX_REMOVED_DEAD_LETTERS} dead letters; split it"
            );
            return Err(Failure::new(Code::RequestTooLarge, problem));
        }
        let request = TopicRequest::RemoveDeadLetters { offsets, redrive };
        Ok(self.ask_topic(dead_letter_topic(&group)?, request, deadline, |reply| match reply {
            delivery::Reply::Removed(count) => Ok(Reply::Removed(Removed { count })),
            _ => Err(unexpected_reply()),
        }))
    }
}

fn dead_letter_topic(group: &str) -> Result<String, Failure> {
    names::check_group(group).map(|()| format!("{DEAD_LETTER_PREFIX}{group}"))
}
